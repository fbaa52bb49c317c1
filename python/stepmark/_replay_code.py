"""Reading a function's bytecode for the names that it can use."""

from __future__ import annotations

import functools
import re
import types
from collections.abc import Iterator
from typing import Any, NamedTuple


class Code(NamedTuple):
    """What a function's code, with the code nested in it, refers to."""

    names: frozenset[str]
    variables: dict[str, set[tuple[str, ...]]]  # with the attributes taken, as in np.random.rand
    logs: frozenset[str]  # variables that it only appends to or counts up
    imports: frozenset[str]


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _word(instruction: Any) -> str:
    """`x = np.pi` gives the words "<np .pi >x", which a regular expression can then search."""
    match instruction.opname:
        case "LOAD_GLOBAL" | "LOAD_DEREF" | "LOAD_NAME" | "LOAD_CLASSDEREF":
            return f"<{instruction.argval}"
        case "STORE_GLOBAL" | "STORE_DEREF" | "DELETE_GLOBAL" | "DELETE_DEREF":
            return f">{instruction.argval}"
        case "LOAD_ATTR" | "LOAD_METHOD" | "STORE_ATTR" | "IMPORT_FROM":
            return f".{instruction.argval}"
        case "IMPORT_NAME":
            return f"import:{instruction.argval}"
        case "LOAD_CONST" | "LOAD_SMALL_INT":
            return "CONST"
        case "BINARY_OP" | "BINARY_SUBSCR":
            return "+=" if instruction.argrepr == "+=" else "OP"
        case "COMPARE_OP" | "CONTAINS_OP" if not {"<", ">"} & set(instruction.argrepr):
            return "EQUAL"
    return str(instruction.opname)


# The words of `v.append`, `v += 1` and `v[0] += 1`. If some Python compiles them otherwise, such a
# variable is guarded like any other.
_LOGGING = r"<(\w+) (?:\.append|CONST \+= >\1|CONST COPY COPY OP CONST \+= SWAP SWAP STORE_SUBSCR) "


@functools.lru_cache(maxsize=1024)
def read_code(code: types.CodeType) -> Code:
    import dis

    codes = list(_nested(code))
    instructions = (each for part in codes for each in dis.get_instructions(part))
    words = "".join(f"{_word(each)} " for each in instructions if each.opname != "EXTENDED_ARG")
    variables: dict[str, set[tuple[str, ...]]] = {}
    for name, chain in re.findall(r"[<>](\w+)((?: \.\w+)*)", re.sub(_LOGGING, "", words)):
        variables.setdefault(name, set()).add(tuple(chain.split(" .")[1:]))
    names = [name for part in codes for name in (*part.co_names, *part.co_consts)]
    names += ["__eq__"] * ("EQUAL" in words)
    return Code(
        frozenset(name for name in names if isinstance(name, str)),
        variables,
        frozenset(re.findall(_LOGGING, words)).difference(variables),
        frozenset(re.findall(r"import:(\S+)", words)),
    )
