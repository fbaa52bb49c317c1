"""Times single ops, with nothing to fuse, in Stepmark's Python package and in eager PyTorch.

Each run is a process of its own, on two cores, and the two alternate. A time covers one whole step,
waited for. The ratio is PyTorch's time over Stepmark's: above 1, Stepmark wins.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

from report import ratio_cells
from run import isolate, time_steps

SECONDS = 0.5
"""For each op in each run."""

Steps = dict[str, Callable[[], object]]


def make_steps(library: Any, layers: Any, top_k: Any) -> Steps:
    """The two libraries spell these calls alike."""
    import numpy as np

    random = np.random.default_rng(1)

    def normal(*shape: int, dtype: str = "float32") -> Any:
        return library.asarray(random.standard_normal(shape).astype(dtype))

    x, doubles, halves = (normal(2048, 1024, dtype=f"float{bits}") for bits in (32, 64, 16))
    logits, table = normal(16, 50257), normal(50257, 256)
    tokens = library.asarray(random.integers(len(table), size=8192))
    images, filters = normal(16, 64, 28, 28), normal(64, 64, 3, 3)
    return {
        "exp, 2048x1024": lambda: library.exp(x),
        "exp, 2048x1024 f64": lambda: library.exp(doubles),
        "add, 2048x1024 f16": lambda: halves + halves,
        "sum of all, 2048x1024": lambda: library.sum(x),
        "concat, two of 2048x1024": lambda: library.concat([x, x], axis=1),
        "sort, 2048x1024": lambda: library.sort(x),
        "top 50, 16x50257": lambda: top_k(logits, 50),
        "embedding, 8192 rows of 256": lambda: layers.embedding(tokens, table),
        "conv2d, 16x64x28x28 by 64x64x3x3": lambda: layers.conv2d(images, filters),
    }


def stepmark_steps() -> Steps:
    import stepmark as sm
    from peer_stepmark import finish_step

    def run(trace: Callable[[], object]) -> object:
        result = trace()  # held, so that the step computes it
        finish_step()
        return result

    return {name: partial(run, trace) for name, trace in make_steps(sm, sm.nn, sm.top_k).items()}


def torch_steps() -> Steps:
    import torch

    return make_steps(torch, torch.nn.functional, torch.topk)


CONTENDERS = {"stepmark": stepmark_steps, "torch": torch_steps}


def median_ms(step: Callable[[], object]) -> float:
    def without_result() -> None:
        step()

    return float(time_steps(without_result, sys.maxsize, SECONDS)["median_step_ms"])


def measure(contender: str) -> None:
    with tempfile.TemporaryDirectory() as cache:
        isolate(cache)
        print(json.dumps({op: median_ms(step) for op, step in CONTENDERS[contender]().items()}))


def compare(rounds: int) -> None:
    command = [sys.executable, "-B", __file__, "--only"]
    pairs = [
        [json.loads(subprocess.check_output([*command, name])) for name in CONTENDERS]
        for _ in range(rounds)
    ]
    for op in pairs[0][0]:
        ratio, spread = ratio_cells([theirs[op] / ours[op] for ours, theirs in pairs])
        own_ms = statistics.median(ours[op] for ours, _ in pairs)
        print(f"{op:34}{own_ms:8.2f} ms, ratio {ratio}  {spread}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=CONTENDERS, help="time one of them, as JSON")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be positive")
    if options.only:
        measure(options.only)
    else:
        compare(options.rounds)


if __name__ == "__main__":
    main()
