"""Measures how time and memory grow with the job, in Stepmark and in eager PyTorch.

Each program runs at its usual size and at ten times that, in a process of its own on two cores.
A ratio is Stepmark's figure over PyTorch's: below 1, Stepmark needs less.
"""

import argparse
import importlib
import json
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from report import table
from run import isolate

MOST_MEMORY_RATIO, FREE_MIB = 1.5, 64
"""Stepmark may add that many times PyTorch's memory, or that many MiB."""

RESULT_TOLERANCE = 1e-2
"""Relative. It catches a program that computes something else, not a rounding."""


class Run(NamedTuple):
    mib: float
    seconds: float
    result: float


def programs() -> Any:
    """The module imports NumPy, which must wait until the process is isolated."""
    return importlib.import_module("growth_programs")


def status_mib(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field + ":")) / 1024


def measure(library_name: str, program_name: str, scale: int) -> Run:
    library = programs().LIBRARIES[library_name]()
    weight = library.weight(8, 8)  # One small step loads what any program needs.
    library.minimizer([weight])(library.ops.sum(weight @ weight))
    library.size_of([library.normal(1)])

    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
    resident, start = status_mib("VmRSS"), time.perf_counter()
    result = programs().PROGRAMS[program_name](library, scale)
    return Run(status_mib("VmHWM") - resident, time.perf_counter() - start, float(result))


def run_apart(library: str, program: str, scale: int, timeout: float) -> Run | str:
    """The figures of a new process, or why there are none."""
    command = [sys.executable, __file__, "--measure", library, program, str(scale)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=False)
    except subprocess.TimeoutExpired:
        return f"{library} ran past {timeout:g} s"
    if done.returncode != 0:
        reason = done.stderr.strip().splitlines()[-1:] or [f"status {done.returncode}"]
        return f"{library} failed: {reason[0]}"
    return Run(*json.loads(done.stdout))


def fault_of(ours: Run | str, theirs: Run | str) -> str:
    if isinstance(ours, str):
        return ours
    if isinstance(theirs, str):
        return theirs
    if not math.isclose(ours.result, theirs.result, rel_tol=RESULT_TOLERANCE):
        return f"the results differ: {ours.result:g} and {theirs.result:g}"
    return "too much memory" if ours.mib > max(MOST_MEMORY_RATIO * theirs.mib, FREE_MIB) else ""


def cells(ours: Run | str, theirs: Run | str, field: str, digits: int) -> list[str]:
    a, b = (getattr(run, field, None) for run in (ours, theirs))
    figures = ["" if figure is None else f"{figure:,.{digits}f}" for figure in (a, b)]
    return [*figures, f"{a / b:.2f}" if a is not None and b else ""]


def compare(program: str, scales: list[int], timeout: float) -> list[list[str]]:
    """A row for each scale. Its last cell is empty unless something is wrong."""
    rows, first_seconds = [], None
    for scale in scales:
        ours, theirs = (run_apart(name, program, scale, timeout) for name in ("stepmark", "torch"))
        growth = ""
        if isinstance(ours, Run):
            first_seconds = first_seconds or ours.seconds
            growth = f"{ours.seconds / first_seconds:.1f}"
        figures = [*cells(ours, theirs, "mib", 0), *cells(ours, theirs, "seconds", 2)]
        rows.append([program, str(scale), *figures, growth, fault_of(ours, theirs)])
        print(*rows[-1], file=sys.stderr, flush=True)
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", help="names, separated by commas; all by default")
    parser.add_argument("--scales", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--timeout", type=float, default=900, help="seconds for one run")
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        library, program, scale = options.measure
        with tempfile.TemporaryDirectory() as cache_dir:
            isolate(cache_dir)
            print(json.dumps(measure(library, program, int(scale))))
        return 0

    known = list(programs().PROGRAMS)
    names = options.programs.split(",") if options.programs else known
    if not set(names) <= set(known) or min(options.scales) < 1:
        parser.error(f"expected scales of 1 or more, and programs among {', '.join(known)}")
    rows = [row for name in names for row in compare(name, options.scales, options.timeout)]
    header = "Program|Scale|MiB|PyTorch|Ratio|Seconds|PyTorch|Ratio|Growth|Fault"
    print(table(header, rows), end="")
    return any(row[-1] for row in rows)


if __name__ == "__main__":
    sys.exit(main())
