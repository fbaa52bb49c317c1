"""Compares Stepmark with its peers. A ratio is their time over its own: above 1, Stepmark wins.

Times on a shared machine drift, so every run of a peer lies between two runs of Stepmark, and is
set against their mean. The spread is the least and the greatest ratio over the rounds.
"""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from run import ALL_WORKLOAD_NAMES, PEERS, WORKLOAD_NAMES

HERE = Path(__file__).resolve().parent
STEPMARK = "stepmark"

USUAL_PEERS = ("torch-eager", "torch-compile", "jax")
PEERS_OF = {"trace": ("torch-eager", "torch-lazy", "jax", "jax-eager")}
"""`trace` measures the cost of an op call, so its rivals are those that also see every call."""

Run = dict[str, Any]
"""One line of JSON from stepmark-bench or run.py."""


class RunError(Exception):
    """A run that gave no figure worth comparing."""


@dataclass
class Entry:
    """All the runs of one contender on one workload."""

    runs: list[Run] = field(default_factory=list)
    ratios: list[float] = field(default_factory=list)
    error: str | None = None


def figure_of(run: Run) -> float:
    """`churn` never reaches a steady state, so it is judged by its total from cold."""
    return float(run["total_ms" if run["workload"] == "churn" else "median_step_ms"])


def run_once(name: str, workload: str, options: argparse.Namespace) -> Run:
    if name == STEPMARK:
        command = [str(options.bench), "--device", options.device]
    else:
        command = [sys.executable, "-B", str(HERE / "run.py"), "--peer", name]
    command += ["--workload", workload, "--limit", str(options.limit)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=options.timeout)
    except subprocess.TimeoutExpired:
        raise RunError(f"no result in {options.timeout:g} s") from None
    except OSError as error:
        raise RunError(str(error)) from None
    if done.returncode != 0:
        raise RunError((done.stderr.strip() or f"status {done.returncode}").splitlines()[-1])

    run: Run = json.loads(done.stdout.splitlines()[-1])
    if run.get("vector_isa") == "INVALID_VEC_ISA":
        raise RunError("Inductor fell back to scalar code, so its time would flatter Stepmark")
    if run["capped"] and workload == "churn":
        raise RunError("--limit cut the run short, so its total means nothing")
    print(f"{workload}: {name} {figure_of(run):g} ms", file=sys.stderr, flush=True)
    return run


def compare(workload: str, options: argparse.Namespace) -> dict[str, Entry]:
    peers = options.peers or PEERS_OF.get(workload, USUAL_PEERS)
    entries = {name: Entry() for name in (STEPMARK, *peers)}

    def measure(name: str) -> float | None:
        entry = entries[name]
        if entry.error or entries[STEPMARK].error:
            return None
        try:
            entry.runs.append(run_once(name, workload, options))
        except RunError as error:
            entry.error = str(error)
            return None
        return figure_of(entry.runs[-1])

    before = measure(STEPMARK)
    for peer in list(peers) * options.rounds:
        if (theirs := measure(peer)) is None:
            continue
        after = measure(STEPMARK)
        if before is not None and after is not None:
            entries[peer].ratios.append(theirs / statistics.mean([before, after]))
        before = after
    return entries


def row_of(workload: str, name: str, entry: Entry) -> list[str]:
    if entry.error or not entry.runs:
        return [workload, name, "failed" if entry.error else "not run", "", "", "", ""]
    ratios = entry.ratios
    return [
        workload,
        name,
        f"{statistics.median(map(figure_of, entry.runs)):.4g}",
        f"{statistics.median(ratios):.2f}" if ratios else "",
        f"{min(ratios):.2f} to {max(ratios):.2f}" if len(ratios) > 1 else "",
        f"{statistics.median(run['first_step_ms'] for run in entry.runs):.1f}",
        str(max(run["peak_rss_mb"] for run in entry.runs)),
    ]


def print_table(results: dict[str, dict[str, Entry]]) -> None:
    """In Markdown, aligned so that it also reads in a terminal."""
    header = ["Workload", "Runs on", "Step, ms", "Ratio", "Spread", "First step, ms", "Peak MiB"]
    rows = [row_of(workload, *item) for workload in results for item in results[workload].items()]
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in [header, ["-" * width for width in widths], *rows]:
        print("|", " | ".join(map(str.ljust, row, widths)), "|")
    if "churn" in results:
        print("\nFor churn the time is the total of all steps, from cold.")


def processor_name() -> str:
    info = Path("/proc/cpuinfo")
    for line in info.read_text().splitlines() if info.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


def write_json(path: Path, results: dict[str, dict[str, Entry]]) -> None:
    document = {
        "processor": processor_name(),
        "workloads": {
            workload: {name: asdict(entry) for name, entry in entries.items()}
            for workload, entries in results.items()
        },
    }
    path.write_text(json.dumps(document, indent=1) + "\n")


def list_of(choices: Sequence[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = list(dict.fromkeys(text.split(",")))
        if unknown := [name for name in names if name not in choices]:
            raise argparse.ArgumentTypeError(f"'{unknown[0]}' is not among {', '.join(choices)}")
        return names

    return parse


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/compare", description=__doc__)
    add = parser.add_argument
    workloads, peers = ",".join(WORKLOAD_NAMES), ",".join(PEERS)
    choices = ",".join(ALL_WORKLOAD_NAMES)
    add("--workloads", type=list_of(ALL_WORKLOAD_NAMES), default=workloads, help=f"of {choices}")
    add("--peers", type=list_of(list(PEERS)), help=f"of {peers}; by default each workload's rivals")
    add("--rounds", type=int, default=3, help="runs of each peer (default 3)")
    add("--device", default="cpu", help="Stepmark's device (default cpu)")
    add("--limit", type=float, default=240, help="seconds of stepping in one run (default 240)")
    add("--timeout", type=float, default=900, help="seconds for one whole run (default 900)")
    add("--json", type=Path, metavar="FILE", help="also write every run to this file")
    add(
        "--bench",
        type=Path,
        default=HERE.parents[1] / "build/bench/stepmark-bench",
        metavar="PROGRAM",
        help="another build of stepmark-bench",
    )
    add("--check-options", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not (options.rounds > 0 and options.limit > 0 and options.timeout > 0):
        parser.error("--rounds, --limit and --timeout must be positive")
    if options.check_options:
        parser.exit()
    if options.json and (options.json.is_dir() or not os.access(options.json.parent, os.W_OK)):
        parser.error(f"cannot write {options.json}")
    return options


def main() -> int:
    options = parse_options()
    results: dict[str, dict[str, Entry]] = {}
    for workload in options.workloads:
        results[workload] = compare(workload, options)
        if options.json:  # After each workload, so that an interruption loses little.
            write_json(options.json, results)

    print(f"{processor_name()}\n")
    print_table(results)
    errors = [
        f"{workload} on {name}: {entry.error}"
        for workload, entries in results.items()
        for name, entry in entries.items()
        if entry.error
    ]
    for error in errors:
        print(error, file=sys.stderr)
    return 1 if errors else 0


if __name__ == "__main__":
    sys.exit(main())
