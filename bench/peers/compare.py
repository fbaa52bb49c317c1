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
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

from report import STEPMARK, TILES, Entry, Results, Run, chart, figure_of, markdown
from run import ALL_WORKLOAD_NAMES, PEERS, WORKLOAD_NAMES

HERE = Path(__file__).resolve().parent

RIVALS = {
    "trace": ("torch-lazy",),
    "trace-replay": ("jax",),
    "mlp": ("torch-eager", "jax"),
    "cnn": ("torch-eager", "jax"),
    "gpt": ("torch-eager", "torch-compile"),
    "adamw": ("torch-eager", "jax"),
    "norm": ("torch-eager", "jax", "torch-compile"),
    **dict.fromkeys(("matmul", "primes", "decode", "thin", "transposed"), ("torch-eager", "jax")),
}
"""The peers that come closest; torch-eager for the rest. `trace` measures the cost of an op call,
so its rival is the one that also records every call."""

GROWTH = (
    *(("mlp", "batch", 50), ("cnn", "batch", 6), ("gpt", "batch", 4)),
    *(("trace", "depth", 100), ("gpt", "depth", 4)),
)
"""Workloads, what is made ten times as large, and the steps to run."""


class RunError(Exception):
    """A run that gave no figure worth comparing."""


def run_program(command: list[str], options: argparse.Namespace, **variables: str) -> Run:
    try:
        done = subprocess.run(
            command,
            capture_output=True,
            text=True,
            timeout=options.timeout,
            env=os.environ | variables,
        )
    except subprocess.TimeoutExpired:
        raise RunError(f"no result in {options.timeout:g} s") from None
    except OSError as error:
        raise RunError(str(error)) from None
    if done.returncode != 0:
        raise RunError((done.stderr.strip() or f"status {done.returncode}").splitlines()[-1])
    run: Run = json.loads(done.stdout.splitlines()[-1])
    return run


def run_once(name: str, workload: str, options: argparse.Namespace, *extra: str) -> Run:
    if name in (STEPMARK, TILES):
        command = [str(options.bench), "--device", options.device]
    else:
        command = [sys.executable, "-B", str(HERE / "run.py"), "--peer", name]
    command += ["--workload", workload, "--limit", str(options.limit), *extra]
    run = run_program(command, options, **({"STEPMARK_CC": "off"} if name == TILES else {}))
    if run.get("vector_isa") == "INVALID_VEC_ISA":
        raise RunError("Inductor fell back to scalar code, so its time would flatter Stepmark")
    if run["capped"] and workload == "churn":
        raise RunError("--limit cut the run short, so its total means nothing")
    print(f"{workload}: {name} {figure_of(run):g} ms", file=sys.stderr, flush=True)
    return run


def run_round(workload: str, entries: dict[str, Entry], options: argparse.Namespace) -> None:
    """Runs each of the others once, between runs of Stepmark."""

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
    for peer in entries:
        if peer in (STEPMARK, TILES) or (theirs := measure(peer)) is None:
            continue
        after = measure(STEPMARK)
        if before is not None and after is not None:
            entries[peer].ratios.append(theirs / statistics.mean([before, after]))
        before = after
    if TILES in entries:
        measure(TILES)


def measure_stepmark_alone(results: Results, options: argparse.Namespace) -> None:
    """The machine's limits, and the growth of time and memory with the work."""
    results.limits = run_program([str(options.bench.with_name("machine-limits"))], options)
    for workload, what, steps in GROWTH:
        if workload in options.workloads:
            plain, scaled = (
                run_once(STEPMARK, workload, options, f"--steps={steps}", f"--{what}-scale={scale}")
                for scale in (1, 10)
            )
            results.growth.append((plain, scaled))


def processor_name() -> str:
    info = Path("/proc/cpuinfo")
    for line in info.read_text().splitlines() if info.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


def save(results: Results, folder: Path) -> None:
    (folder / "results.json").write_text(json.dumps(asdict(results), indent=1) + "\n")
    (folder / "results.md").write_text(markdown(results))
    (folder / "ratios.svg").write_text(chart(results))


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
    add("--rounds", type=int, default=3, help="runs of each peer, at most (default 3)")
    add("--minutes", type=float, default=6, help="start no round that would end later (default 6)")
    add("--device", default="cpu", help="Stepmark's device (default cpu)")
    add("--limit", type=float, default=240, help="seconds of stepping in one run (default 240)")
    add("--timeout", type=float, default=900, help="seconds for one whole run (default 900)")
    add("--output", type=Path, metavar="FOLDER", help="also write JSON, Markdown and SVG there")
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
    if options.output:
        try:
            options.output.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            parser.error(str(error))
        if not os.access(options.output, os.W_OK):
            parser.error(f"cannot write to {options.output}")
    return options


def run_rounds(results: Results, options: argparse.Namespace, deadline: float) -> None:
    for _ in range(options.rounds):
        start = time.monotonic()
        for workload, entries in results.workloads.items():
            run_round(workload, entries, options)
            if options.output:  # After each workload, so that an interruption loses little.
                save(results, options.output)
        if 2 * time.monotonic() - start > deadline:
            return


def main() -> int:
    options = parse_options()
    deadline = time.monotonic() + 60 * options.minutes
    results, on_cpu = Results(processor_name()), options.device.startswith("cpu")
    for workload in options.workloads:
        peers = options.peers or RIVALS.get(workload, ("torch-eager",))
        tiles = [TILES] if on_cpu else []
        results.workloads[workload] = {name: Entry() for name in (STEPMARK, *tiles, *peers)}
    try:
        if on_cpu:
            measure_stepmark_alone(results, options)
    except RunError as error:
        sys.exit(f"bench/compare: {error}")
    run_rounds(results, options, deadline)

    print(markdown(results), end="")
    errors = [
        f"{workload} on {name}: {entry.error}"
        for workload, entries in results.workloads.items()
        for name, entry in entries.items()
        if entry.error
    ]
    for line in errors:
        print(line, file=sys.stderr)
    return 1 if errors else 0


if __name__ == "__main__":
    sys.exit(main())
