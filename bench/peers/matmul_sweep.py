"""Compares Stepmark's f32 matrix products with NumPy's and PyTorch's over a sweep of shapes.

Each contender runs in a process of its own on the same two cores, in turn, for some rounds, and
its best median counts. A time covers one whole call, waited for. The ratio is the faster peer's
time over Stepmark's: above 1, Stepmark wins.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

CORES = 2
LEAST_REPEATS = 5
PEERS = ("numpy", "torch")

ALL_LAYOUTS = ("nn", "nt", "tn", "tt")
SWEEP: dict[str, list[tuple[tuple[int, int, int], tuple[str, ...]]]] = {
    "square": [((1024, 1024, 1024), ALL_LAYOUTS), ((256, 256, 256), ("nn",))],
    "layers": [
        (shape, ALL_LAYOUTS[:3])
        for shape in (
            (128, 256, 784),
            (784, 256, 128),
            (1024, 384, 128),
            (1024, 128, 512),
            (128, 512, 1024),
        )
    ],
    "primes": [((509, 521, 523), ALL_LAYOUTS), ((211, 1031, 97), ("nn", "tt"))],
    "batch-1": [((1, 3072, 768), ("nn", "nt")), ((1, 768, 3072), ("nn", "nt"))],
    "thin": [
        ((4, 3072, 768), ("nn", "nt")),
        ((16, 3072, 768), ("nn", "nt")),
        ((3072, 4, 768), ("nn", "tn")),
        ((2048, 2048, 8), ("nn",)),
        ((8, 8, 100_000), ("nt", "tn")),
        ((1, 1, 1_000_000), ("nn",)),
    ],
}
"""Groups of (M, N, K) with their layouts. An operand marked t is stored transposed."""


def time_peer(peer: str, line: str, seconds: float) -> float:
    import numpy as np

    *lengths, layout = line.split()
    rows, columns, depth = map(int, lengths)
    generator = np.random.default_rng(0)

    def operand(shape: tuple[int, int], letter: str) -> Any:
        stored: Any = generator.standard_normal(shape[::-1] if letter == "t" else shape, np.float32)
        if peer == "torch":
            import torch

            stored = torch.from_numpy(stored).clone()
        return stored.T if letter == "t" else stored

    a, b = operand((rows, depth), layout[0]), operand((depth, columns), layout[1])
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) <= LEAST_REPEATS or time.perf_counter() < deadline:
        start = time.perf_counter()
        _ = a @ b
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def run_contender(command: list[str], lines: list[str]) -> list[float]:
    # These would keep OpenBLAS from choosing its best kernels.
    hidden = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    done = subprocess.run(
        command, input="\n".join(lines) + "\n", env=environment, text=True, stdout=subprocess.PIPE
    )
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} ended with status {done.returncode}")
    return [float(word) for word in done.stdout.split()]


def compare(options: argparse.Namespace) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    lines = [
        f"{rows} {columns} {depth} {layout}"
        for group in options.group or SWEEP
        for (rows, columns, depth), layouts in SWEEP[group]
        for layout in layouts
    ]
    commands = {"stepmark": [str(options.program)]}
    commands |= {peer: [sys.executable, "-B", __file__, "--peer", peer] for peer in PEERS}
    best = {name: [float("inf")] * len(lines) for name in commands}
    for _ in range(options.rounds):
        for name, command in commands.items():
            times = run_contender([*command, "--seconds", str(options.seconds)], lines)
            best[name] = [min(pair) for pair in zip(best[name], times, strict=True)]

    print(f"{'M N K layout':<20}", *(f"{name + ' us':>12}" for name in commands), "  ratio")
    ratios = []
    for index, line in enumerate(lines):
        ratios.append(min(best[peer][index] for peer in PEERS) / best["stepmark"][index])
        cells = (f"{best[name][index] * 1e6:12.1f}" for name in commands)
        print(f"{line:<20}", *cells, f"{ratios[-1]:7.2f}")
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=Path("build/bench/matmul-sweep"))
    parser.add_argument("--group", action="append", choices=SWEEP, help="all, if none is given")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.1, help="for each product in a round")
    parser.add_argument("--peer", choices=PEERS, help="only time this one, on lines from the input")
    options = parser.parse_args()
    if options.peer:
        for line in sys.stdin:
            print(time_peer(options.peer, line, options.seconds))
    elif options.rounds < 1:
        parser.error("--rounds must be at least 1")
    elif not options.program.is_file():
        parser.error(f"{options.program} does not exist; build it, or give --program")
    else:
        compare(options)


if __name__ == "__main__":
    main()
