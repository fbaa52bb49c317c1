"""Prints libabigail's description of the ABI that the public headers declare, and compares two.

A release build has no debug information, and the library's own types are no part of its ABI. So
what is described is a stand-in: each prototype of the headers with an empty body. The compiler
holds the real functions to those prototypes, and a test holds the real exports to their names.
"""

import re
import subprocess
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from headers import FOLDERS, Header, headers_in

# What MPI_Comm is depends on the MPI, and only a pointer to one crosses the API.
MPI_STAND_IN = "typedef struct mpi_communicator *MPI_Comm;\n"
WITHOUT_THE_MACHINE = [
    "--no-architecture",
    "--no-comp-dir-path",
    "--no-corpus-path",
    "--no-elf-needed",
    "--no-parameter-names",
    "--no-show-locs",
]
# Indentation, and attributes that are the same throughout, are a third of the text.
NOISE = r"^ +| (access='public'|visibility='default'|mangled-name='\w+')"


def describe(headers: list[Header]) -> str:
    lines = [f"#include <{header.name}>" for header in headers]
    lines += [f"{line} {{}}" for header in headers for line in header.functions().values()]
    files = {header.name: header.text for header in headers}
    files |= {"mpi.h": MPI_STAND_IN, "api.c": "\n".join(lines) + "\n"}
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text(text)
        build = ["gcc", "-std=c11", "-g", "-w", "-I.", "-shared", "-fPIC", "api.c", "-o", "api.so"]
        subprocess.run(build, cwd=folder, check=True)
        # Types are named by their hashes, so that an addition changes few lines.
        command = ["abidw", *WITHOUT_THE_MACHINE, "--type-id-style", "hash", "api.so"]
        description = subprocess.check_output(command, cwd=folder, text=True)
    return re.sub(NOISE, "", description, flags=re.MULTILINE)


def without_appended_fields(description: str, baseline: str) -> str:
    """Cuts each struct that starts with `size` back to the size that it has in the baseline.

    A field that was put into a struct's padding stays, and rightly counts as a break: an older
    caller's `size` covers it, though that caller never set it.
    """
    sizes = {
        struct.get("name"): struct.attrib["size-in-bits"]
        for struct in ElementTree.fromstring(baseline).iter("class-decl")
        if struct.find("data-member[1]/var-decl[@name='size']") is not None
    }
    root = ElementTree.fromstring(description)
    for struct in root.iter("class-decl"):
        size = sizes.get(struct.get("name"))
        if size and int(struct.attrib["size-in-bits"]) > int(size):
            struct.set("size-in-bits", size)
            for member in struct.findall("data-member"):
                if int(member.attrib["layout-offset-in-bits"]) >= int(size):
                    struct.remove(member)
    return ElementTree.tostring(root, encoding="unicode")


def breaks(baseline: str, description: str) -> str:
    """What abidiff finds changed, other than by additions; "" if nothing."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "old").write_text(baseline)
        Path(folder, "new").write_text(without_appended_fields(description, baseline))
        command = ["abidiff", "--no-added-syms", "--no-default-suppression", "old", "new"]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    return result.stdout + result.stderr or "abidiff failed" if result.returncode else ""


if __name__ == "__main__":
    print(describe(headers_in(*FOLDERS)), end="")
