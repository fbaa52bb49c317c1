"""Times greedy decoding of GPT-2 by examples/gpt2.py and by transformers on eager PyTorch.

Each run is a process of its own, on two cores, and the two alternate. It generates once to warm up,
and is then timed on the whole of one call: the prompt and the new tokens.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from run import isolate

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
PROMPT = [464, 1266, 835, 284, 2193, 703, 257, 17050, 2499, 318]
"""The example's own prompt, as tokens."""

Decoder = Callable[[int], list[int]]


def stepmark_decoder(folder: Path) -> Decoder:
    gpt2 = import_module("gpt2")
    model = gpt2.load_model(folder)
    return lambda count: list(gpt2.generate(model, PROMPT, count))


def transformers_decoder(folder: Path) -> Decoder:
    import torch
    from transformers import GPT2LMHeadModel

    model = GPT2LMHeadModel.from_pretrained(folder).eval()

    def decode(count: int) -> list[int]:
        with torch.inference_mode():
            tokens = model.generate(torch.tensor([PROMPT]), max_new_tokens=count, do_sample=False)
        return list(tokens[0, len(PROMPT) :].tolist())

    return decode


DECODERS = {"stepmark": stepmark_decoder, "transformers": transformers_decoder}


def measure(name: str, folder: Path, count: int) -> None:
    with tempfile.TemporaryDirectory() as cache:
        isolate(cache)
        decode = DECODERS[name](folder)
        decode(count)
        start = time.perf_counter()
        tokens = decode(count)
        print(json.dumps({"ms": (time.perf_counter() - start) * 1e3 / count, "tokens": tokens}))


def compare(folder: Path, count: int, rounds: int) -> None:
    command = [sys.executable, "-B", __file__, f"--model={folder}", f"--tokens={count}", "--only"]
    ratios = []
    for _ in range(rounds):
        ours, theirs = (json.loads(subprocess.check_output([*command, name])) for name in DECODERS)
        if ours["tokens"] != theirs["tokens"]:
            sys.exit("the two gave different tokens")
        ratios.append(theirs["ms"] / ours["ms"])
        print(f"ms a token: stepmark {ours['ms']:.2f}, transformers {theirs['ms']:.2f}", flush=True)
    print(f"ratio {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


def main() -> None:
    sys.path.insert(0, str(EXAMPLES))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai-community/gpt2", help="a folder or a hub name")
    parser.add_argument("--tokens", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=DECODERS, help="time one of them on a folder, as JSON")
    options = parser.parse_args()
    if options.tokens < 1 or options.rounds < 1:
        parser.error("--tokens and --rounds must be positive")
    if options.only:
        measure(options.only, Path(options.model), options.tokens)
    else:
        compare(import_module("gpt2").find_model(options.model), options.tokens, options.rounds)


if __name__ == "__main__":
    main()
