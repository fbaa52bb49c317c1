"""Generates text with OpenAI's GPT-2, and first fine-tunes it on a text file if asked to.

    python examples/gpt2.py --prompt "The compiler" --tokens 50
    python examples/gpt2.py --model FOLDER --fine-tune book.txt --steps 10

Needs huggingface_hub and tokenizers. In shapes, B is the batch, L the length of the new tokens, S
the length of the cache, W the width, H the number of heads and V the size of the vocabulary.
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import stepmark as sm
from stepmark import Tensor, nn

DEFAULT_MODEL = "openai-community/gpt2"
FILES = ["config.json", "model.safetensors", "tokenizer.json"]


class Cache:
    """One layer's keys and values, [1, H, S, W / H]. The shape is fixed, and so is the graph."""

    def __init__(self, heads: int, length: int, width: int) -> None:
        self.keys, self.values = (sm.zeros((1, heads, length, width // heads)) for _ in range(2))

    def attend(self, query: Tensor, key: Tensor, value: Tensor, positions: Tensor) -> Tensor:
        start = positions[0]
        self.keys.assign(sm.dynamic_update_slice(self.keys, key, start, axis=2))
        self.values.assign(sm.dynamic_update_slice(self.values, value, start, axis=2))
        seen = sm.arange(self.keys.shape[2]) <= positions[:, None]  # [L, S]
        return nn.attention(query, self.keys, self.values, mask=seen)


class Block(nn.Module):
    def __init__(self, width: int, heads: int, epsilon: float) -> None:
        self.heads = heads
        self.ln_1 = nn.LayerNorm(width, eps=epsilon)
        self.attn = {"c_attn": nn.Linear(width, 3 * width), "c_proj": nn.Linear(width, width)}
        self.ln_2 = nn.LayerNorm(width, eps=epsilon)
        self.mlp = {"c_fc": nn.Linear(width, 4 * width), "c_proj": nn.Linear(4 * width, width)}

    def forward(self, x: Tensor, positions: Tensor, cache: Cache | None) -> Tensor:
        batch, length, _ = x.shape
        query, key, value = (  # each [B, H, L, W / H]
            sm.permute_dims(sm.reshape(part, (batch, length, self.heads, -1)), (0, 2, 1, 3))
            for part in sm.split(self.attn["c_attn"](self.ln_1(x)), 3, axis=-1)
        )
        if cache is None:
            mixed = nn.attention(query, key, value, causal=True)
        else:
            mixed = cache.attend(query, key, value, positions)
        x = x + self.attn["c_proj"](sm.reshape(sm.permute_dims(mixed, (0, 2, 1, 3)), x.shape))
        hidden = nn.gelu(self.mlp["c_fc"](self.ln_2(x)), approximate="tanh")  # [B, L, 4 W]
        return sm.add(x, self.mlp["c_proj"](hidden))


class GPT2(nn.Module):
    """The attributes are named as the checkpoint names its tensors."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.width, self.heads, self.context = (
            config[f"n_{k}"] for k in ("embd", "head", "positions")
        )
        epsilon = config["layer_norm_epsilon"]
        self.wte = nn.Embedding(config["vocab_size"], self.width)
        self.wpe = nn.Embedding(self.context, self.width)
        self.h = [Block(self.width, self.heads, epsilon) for _ in range(config["n_layer"])]
        self.ln_f = nn.LayerNorm(self.width, eps=epsilon)

    def features(self, tokens: Tensor, start: int = 0, caches: Sequence[Cache] = ()) -> Tensor:
        """From tokens [B, L] to [B, L, W]. `start` is an input of the graph, as any number is."""
        positions = sm.arange(tokens.shape[1]) + start
        x = self.wte(tokens) + self.wpe(positions)
        for index, block in enumerate(self.h):
            with sm.scope(f"h{index}"):
                x = block(x, positions, caches[index] if caches else None)
        return self.ln_f.forward(x)

    def logits(self, features: Tensor) -> Tensor:
        return nn.linear(features, self.wte.weight)  # [..., V]

    def forward(self, tokens: Tensor) -> Tensor:
        return self.logits(self.features(tokens))


def find_model(name: str) -> Path:
    """The folder itself, or a download of that repository from the Hugging Face hub."""
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=FILES))


def load_model(folder: Path) -> GPT2:
    model = GPT2(json.loads((folder / "config.json").read_text()))
    saved = sm.load(folder / "model.safetensors")
    saved = {name.removeprefix("transformer."): tensor for name, tensor in saved.items()}
    # The checkpoint has a linear layer's weight as [in, out]. The random initial values were only
    # traced, and are never computed.
    model.load_state_dict(
        {
            name: saved[name].T if ".c_" in name and name.endswith("weight") else saved[name]
            for name in model.state_dict()
        }
    )
    del saved
    sm.mark_step()
    sm.sync()
    return model


def generate(model: GPT2, prompt: Sequence[int], count: int) -> Iterator[int]:
    """Greedy decoding: one step for the prompt, and then one graph for every further token."""
    if not prompt or len(prompt) + count > model.context:
        raise ValueError(f"the prompt must not be empty, nor the text over {model.context} tokens")
    caches = [Cache(model.heads, len(prompt) + count, model.width) for _ in model.h]
    tokens, start = sm.asarray([list(prompt)]), 0
    for _ in range(count):
        length = tokens.shape[1]
        with sm.no_grad():
            tokens = sm.argmax(model.logits(model.features(tokens, start, caches)[:, -1:]), axis=-1)
        start += length
        sm.mark_step()
        yield tokens.item()


def fine_tune(
    model: GPT2, text: Sequence[int], steps: int, length: int, rate: float
) -> Iterator[float]:
    """AdamW on one window of the text after another. Yields each step's loss."""
    windows = (len(text) - 1) // length
    if windows < 1 or length > model.context:
        raise ValueError(f"the text must be longer than {length} tokens, and that fit the context")
    optimizer = sm.optim.AdamW(model.parameters(), lr=rate)
    sm.mark_step()
    for step in range(steps):
        start = step % windows * length
        window = sm.asarray(text[start : start + length + 1])
        loss = nn.cross_entropy(model(window[None, :-1])[0], window[1:])
        optimizer.minimize(loss)
        sm.mark_step()
        yield loss.item()


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--model", default=DEFAULT_MODEL, help=f"a folder or a name on the hub ({DEFAULT_MODEL})")
    add("--device", default="cpu", help="(cpu)")
    add("--prompt", default="The best way to learn how a compiler works is")
    add("--tokens", type=positive, default=50, help="how many to generate (50)")
    add("--fine-tune", type=Path, metavar="FILE", help="a UTF-8 text to train on first")
    add("--steps", type=positive, default=5, help="of fine-tuning (5)")
    add("--length", type=positive, default=64, help="tokens in one step of fine-tuning (64)")
    add("--rate", type=float, default=5e-5, help="the learning rate (5e-5)")
    return parser.parse_args()


def run(options: argparse.Namespace) -> None:
    from tokenizers import Tokenizer

    sm.set_default_device(options.device)
    folder = find_model(options.model)
    tokenizer = Tokenizer.from_str((folder / "tokenizer.json").read_text(encoding="utf-8"))
    model = load_model(folder)
    if options.fine_tune:
        text = tokenizer.encode(options.fine_tune.read_text(encoding="utf-8")).ids
        for step, loss in enumerate(
            fine_tune(model, text, options.steps, options.length, options.rate)
        ):
            print(f"step {step}: loss {loss:.4f}", file=sys.stderr)

    prompt = tokenizer.encode(options.prompt).ids
    started = time.perf_counter()
    tokens = list(generate(model, prompt, options.tokens))
    speed = len(tokens) / (time.perf_counter() - started)
    print(tokenizer.decode(prompt + tokens))
    print(f"{speed:.1f} tokens a second", file=sys.stderr)


if __name__ == "__main__":
    try:
        run(parse_options())
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"gpt2.py: {error}")
