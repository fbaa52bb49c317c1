"""Reads the public headers, for the API reference, the ABI check and the tests."""

import re
from dataclasses import dataclass
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
FOLDERS = (SOURCE / "include", SOURCE / "mpi/include")
FUNCTION = re.compile(r"^SM_API\s+([^;(]*?\b(sm_\w+)\([^;]*\));", re.MULTILINE)


@dataclass(frozen=True)
class Header:
    name: str  # as it is included
    text: str

    def functions(self) -> dict[str, str]:
        """The prototype of each function, by its name."""
        return {name: prototype for prototype, name in FUNCTION.findall(self.text)}


def headers_in(*folders: Path) -> list[Header]:
    return [
        Header(str(path.relative_to(folder)), path.read_text())
        for folder in folders
        for path in sorted(folder.rglob("*.h"))
    ]
