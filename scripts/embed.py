"""Joins text files into one C string: embed.py SYMBOL OUTPUT INPUT..."""

import sys
from pathlib import Path


def main(symbol: str, output: str, *inputs: str) -> None:
    data = b"".join(Path(name).read_bytes() for name in inputs) + b"\0"
    lines = (",".join(map(str, data[at : at + 24])) for at in range(0, len(data), 24))
    Path(output).write_text(f"const char {symbol}[] = {{\n" + ",\n".join(lines) + "};\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
