"""Runs clang-tidy on all the C sources of a build folder, in parallel: tidy.py FOLDER

The SIMD sources are compiled once for each instruction set, and clang-tidy would check every copy.
This checks each file once, as it is compiled for AVX2 where there is a choice.
"""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def one_command_per_file(build: Path) -> dict[Path, dict[str, str]]:
    commands: dict[Path, dict[str, str]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["directory"], entry["file"]).resolve()
        is_ours = entry["file"].startswith("../") and "/subprojects/" not in entry["file"]
        if is_ours and (source not in commands or "-DSMI_ISA=avx2" in entry["command"]):
            commands[source] = entry
    return commands


def is_clean(database: str, source: Path) -> bool:
    command = ["clang-tidy", "--quiet", "-p", database, str(source)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    commands = one_command_per_file(Path(sys.argv[1]))
    with tempfile.TemporaryDirectory() as database, ThreadPoolExecutor(os.cpu_count()) as pool:
        Path(database, "compile_commands.json").write_text(json.dumps(list(commands.values())))
        clean = list(pool.map(lambda source: is_clean(database, source), commands))
    print(f"clang-tidy: {sum(clean)} of {len(clean)} files are clean")
    return 0 if clean and all(clean) else 1


if __name__ == "__main__":
    sys.exit(main())
