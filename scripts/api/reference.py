"""Prints docs/api.md: the headers' comments as prose, above the declarations that they describe."""

import re
import textwrap

from headers import FOLDERS, Header, headers_in

# In the order in which a newcomer needs them. Any other header comes last.
ORDER = """stepmark core device tensor ops ops/creation ops/elementwise ops/manipulation
    ops/indexing ops/reduction gradient random nn optimizer files node graph capture export profile
    native backend tracer custom mpi""".split()  # noqa: SIM905

INTRODUCTION = """# C API reference

<!-- Made from the headers by `scripts/renew reference`. Edit those, and not this. -->

Every public declaration, by header. [`stepmark.h`](#stepmarkstepmarkh) gives the rules for threads,
blocking, ownership and errors that hold wherever nothing else is said."""

# What serves the compiler and not the reader. Of a macro with two forms, the one for C is shown.
PLUMBING = re.compile(
    r"^#ifdef __cplusplus\n.*?^#else\n|^#(if|else|endif|include)[^\n]*\n"
    r"|^(#define )?(STEPMARK_\w+_H|SM_(BEGIN|END)_DECLARATIONS)\n|^#define SM_API[^\n]*\n",
    re.MULTILINE | re.DOTALL,
)
COMMENT = re.compile(r"^/\*(.*?)\*/\n", re.MULTILINE | re.DOTALL)
CODE = re.compile(r"(`[^`]*`|<stepmark/[\w/.]+>|\b[A-Za-z]+_\w+(?:\([\w, ]*\))?|\bNULL\b)")


def prose(comment: str) -> str:
    """Markdown, with the names as code and all else as plain text."""
    parts = CODE.split(re.sub(r"^ \*( |$)", "", comment, flags=re.MULTILINE).strip())
    parts[::2] = [re.sub(r"([*_<\[\\])", r"\\\1", plain) for plain in parts[::2]]
    parts[1::2] = [f"`{code.strip('`')}`" for code in parts[1::2]]
    return "".join(parts)


def declarations(code: str) -> str:
    """Drops SM_API, and keeps the continued lines aligned."""
    code = re.sub(
        r"^SM_API ([^;]*;)",
        lambda found: found[1].replace("\n" + " " * len("SM_API "), "\n"),
        code,
        flags=re.MULTILINE,
    )
    return f"```c\n{code.strip()}\n```" if code.strip() else ""


def section(header: Header) -> list[str]:
    parts = COMMENT.split(PLUMBING.sub("", header.text))
    parts[::2] = map(declarations, parts[::2])
    parts[1::2] = map(prose, parts[1::2])
    return [f"## {header.name}", *filter(None, parts)]


def place(header: Header) -> int:
    name = header.name.removeprefix("stepmark/").removesuffix(".h")
    return ORDER.index(name) if name in ORDER else len(ORDER)


def reference() -> str:
    headers = sorted(headers_in(*FOLDERS), key=place)
    links = [
        f"[{header.name.removeprefix('stepmark/')}](#{re.sub('[/.]', '', header.name)})"
        for header in headers
    ]
    parts = [INTRODUCTION, textwrap.fill(" · ".join(links), 100)]
    return "\n\n".join(parts + [part for header in headers for part in section(header)]) + "\n"


if __name__ == "__main__":
    print(reference(), end="")
