"""Writes the C that binds the ops of some lists: bind_ops.py OUTPUT LIST...

A list, such as stepmark/_ops.pyi, is a type stub. Each function in it becomes one of the extension
that has the same signature and docstring, and calls the library's function of that name with `sm_`
in front. The arguments keep their order, except that a device and its dtype go first.
"""

import ast
import json
import sys
from pathlib import Path
from typing import NamedTuple

# For each annotation, its letter in the notation of extension/binding.h and what C is given.
TYPES = {
    "Tensor": ("t", "T({n})"),
    "Tensor | None": ("o", "T({n})"),
    "Operand": ("w", "T({n})"),
    "Sequence[Tensor]": ("T", "COUNT({n}), TS({n})"),
    "bool": ("b", "B({n})"),
    "int": ("i", "I({n})"),
    "float": ("r", "R({n})"),
    "Axes": ("d", "D({n})"),
    "Shape": ("d", "D({n})"),
    "Sequence[int]": ("d", "D({n})"),
    "Axes | None": ("a", "D({n})"),
    "int | None": ("a", "D({n})"),
    "DType": ("y", "Y({n})"),
    "DType | None": ("Y", "Y({n})"),
    "DeviceLike": ("V", "P({n})"),
    "_Unused": ("O", ""),
}


class Parameter(NamedTuple):
    name: str
    letter: str
    argument: str  # as a C expression
    initial: str  # the object that stands in for an argument that is left out


def parameter(n: int, declared: ast.arg, default: ast.expr | None) -> Parameter:
    annotation = ast.unparse(declared.annotation) if declared.annotation else None
    if annotation not in TYPES:
        raise ValueError(f"got {ast.unparse(declared)}; expected one of the types {list(TYPES)}")
    letter, template = TYPES[annotation]
    argument = template.format(n=n)
    if default is None:
        return Parameter(declared.arg, letter, argument, "NULL")
    value = ast.literal_eval(default)
    if value is None or isinstance(value, bool):
        return Parameter(declared.arg, letter, argument, f"Py_{value}")
    literal = f"SM_DIMS({value})" if letter in "ad" else value
    return Parameter(declared.arg, letter, f"OBJECT({n}) ? {argument} : {literal}", "NULL")


def parameters_of(declared: ast.arguments) -> list[Parameter]:
    if declared.vararg or declared.kwarg or None in declared.kw_defaults:
        raise ValueError("expected no *args or **kwargs, and a default for each keyword")
    positional = declared.posonlyargs + declared.args
    required = len(positional) - len(declared.defaults)
    defaults = [*[None] * required, *declared.defaults, *declared.kw_defaults]
    pairs = zip(positional + declared.kwonlyargs, defaults, strict=True)
    return [parameter(n, *pair) for n, pair in enumerate(pairs)]


def result_of(op: ast.FunctionDef, parameters: list[Parameter]) -> str:
    """The C expression that calls the library and gives the Python result."""
    ordered = sorted(parameters, key=lambda each: {"V": 0, "Y": 1}.get(each.letter, 2))
    arguments = [each.argument for each in ordered if each.argument]
    match op.returns:
        case ast.Name("Tensor"):
            return f"TENSOR(sm_{op.name}({', '.join(arguments)}))"
        case ast.Subscript(ast.Name("tuple"), ast.Tuple(results)) if all(
            ast.unparse(result) == "Tensor" for result in results
        ):
            arguments += [f"&call.results[{i}]" for i in range(len(results))]
            return f"TUPLE({len(results)}, sm_{op.name}({', '.join(arguments)}))"
    raise ValueError("expected a result of Tensor, or a tuple of a fixed number of them")


def keyword_format(declared: ast.arguments) -> str:
    """As PyArg_ParseTupleAndKeywords takes it."""
    optional = len(declared.defaults)
    required = len(declared.posonlyargs + declared.args) - optional
    keywords = len(declared.kwonlyargs)
    rest = "O" * optional + ("$" + "O" * keywords if keywords else "")
    return "O" * required + (f"|{rest}" if rest else "")


def docstring(op: ast.FunctionDef) -> str:
    """As a C string. It begins with the signature, in the form that `inspect` reads."""
    untyped = ast.parse(f"def f({ast.unparse(op.args)}): ...")
    for node in ast.walk(untyped):
        if isinstance(node, ast.arg):
            node.annotation = None
    signature = ast.unparse(untyped).removeprefix("def f").partition(":\n")[0]
    text = ast.get_docstring(op) or f"Traces sm_{op.name}."
    return json.dumps(f"{op.name}{signature}\n--\n\n{text}", ensure_ascii=False)


def binding(op: ast.FunctionDef) -> tuple[str, str]:
    """The op's C function, and its row of the module's table."""
    parameters = parameters_of(op.args)
    letters = "".join(each.letter for each in parameters)
    result = result_of(op, parameters)
    if len(op.args.posonlyargs) == len(parameters) and not op.args.defaults:
        row = f"SMI_PY_FASTCALL({op.name}, {docstring(op)})"
        if letters == "ww":
            return f"SMI_PY_BINARY_FUNCTION({op.name})", row
        return f'SMI_PY_FUNCTION({op.name}, "{letters}", {result})', row
    nameless = len(op.args.posonlyargs)
    names = ['""'] * nameless + [f'"{each.name}"' for each in parameters[nameless:]]
    function = (
        f'SMI_PY_KEYWORD_FUNCTION({op.name}, "{letters}", "{keyword_format(op.args)}",\n'
        f"    ({', '.join(names)}), ({', '.join(each.initial for each in parameters)}),\n"
        f"    {result})"
    )
    return function, f"SMI_PY_KEYWORDS({op.name}, {docstring(op)})"


def table(path: Path) -> str:
    functions, rows = [], []
    for op in ast.parse(path.read_text(encoding="utf-8")).body:
        if isinstance(op, ast.FunctionDef):
            try:
                function, row = binding(op)
            except ValueError as error:
                sys.exit(f"{path}:{op.lineno}: {op.name}: {error}")
            functions.append(function)
            rows.append(row)
    return "\n".join([*functions, f"PyMethodDef smi_py{path.stem}[] = {{", *rows, "{0}};"])


def main(output: str, *lists: str) -> None:
    parts = ['/* Written by bind_ops.py. */\n#include "listed.h"', *map(table, map(Path, lists))]
    Path(output).write_text("\n\n".join(parts) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
