"""Ordinary programs whose time or memory could grow faster than their job.

Each is written once, against the few calls in which Stepmark and eager PyTorch differ. It takes a
scale, which multiplies its number of positions, terms or steps, and returns a number that both
libraries must agree on.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

Tensor = Any


class Library:
    """What a program needs beyond the ops that the two libraries spell alike."""

    ops: Any
    layers: Any

    def __init__(self) -> None:
        self.random = np.random.default_rng(1)

    def normal(self, *shape: int, scale: float = 1) -> Tensor:
        values = self.random.standard_normal(shape, dtype=np.float32)
        values *= scale
        return self.ops.asarray(values)

    def integers(self, limit: int, *shape: int) -> Tensor:
        return self.ops.asarray(self.random.integers(limit, size=shape))

    def weight(self, *shape: int) -> Tensor:
        return self.watch(self.normal(*shape, scale=shape[0] ** -0.5))

    def gradient_size(self, loss: Tensor, *inputs: Tensor) -> float:
        return self.size_of(self.gradients(loss, list(inputs)))

    def size_of(self, tensors: list[Tensor]) -> float:
        """The sum of squares, read after the tensors have been computed in a step of their own."""
        self.end_step()
        return float(sum(self.ops.sum(each * each) for each in tensors))

    def watch(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def gradients(self, loss: Tensor, inputs: list[Tensor]) -> list[Tensor]:
        raise NotImplementedError

    def minimizer(self, parameters: list[Tensor]) -> Callable[[Tensor], None]:
        """A function that takes a step of AdamW down a loss."""
        raise NotImplementedError

    def end_step(self) -> None:
        raise NotImplementedError

    def replayed(self, function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
        raise NotImplementedError


class Stepmark(Library):
    def __init__(self) -> None:
        import stepmark

        super().__init__()
        self.ops, self.layers = stepmark, stepmark.nn

    def watch(self, x: Tensor) -> Tensor:
        return self.ops.watch(x)

    def gradients(self, loss: Tensor, inputs: list[Tensor]) -> list[Tensor]:
        return list(self.ops.gradients(loss, inputs))

    def minimizer(self, parameters: list[Tensor]) -> Callable[[Tensor], None]:
        return functools.partial(self.ops.optim.AdamW(parameters, 1e-3, weight_decay=0).minimize)

    def end_step(self) -> None:
        self.ops.mark_step()
        self.ops.sync()

    def replayed(self, function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
        return functools.partial(self.ops.replayed(function))


class Torch(Library):
    def __init__(self) -> None:
        import torch

        super().__init__()
        self.ops, self.layers = torch, torch.nn.functional

    def watch(self, x: Tensor) -> Tensor:
        return x.requires_grad_()

    def gradients(self, loss: Tensor, inputs: list[Tensor]) -> list[Tensor]:
        return list(self.ops.autograd.grad(loss, inputs))

    def minimizer(self, parameters: list[Tensor]) -> Callable[[Tensor], None]:
        optimizer = self.ops.optim.AdamW(parameters, 1e-3, weight_decay=0)

        def minimize(loss: Tensor) -> None:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

        return minimize

    def end_step(self) -> None:
        """Eager ops have run already."""

    def replayed(self, function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
        return function


# ---- One long step. Each loss is made in a function, so that no intermediate is still held. ----


def lookups(lib: Library, scale: int) -> float:
    """A recurrent net that looks up a 20,000x256 table at 200 positions; its gradient."""
    table, w = lib.weight(20_000, 256), lib.weight(256, 256)
    tokens = lib.integers(len(table), 200 * scale, 16)

    def loss() -> Tensor:
        h = lib.ops.zeros((16, 256))
        for position in range(len(tokens)):
            h = lib.ops.tanh(table[tokens[position]] + h @ w)
        return lib.ops.sum(h)

    return lib.gradient_size(loss(), table, w)


def shared_weight(lib: Library, scale: int) -> float:
    """The gradient of a 1024x1024 weight that is used 200 times."""
    w, x = lib.weight(1024, 1024), lib.normal(8, 1024)

    def loss() -> Tensor:
        h = x
        for _ in range(200 * scale):
            h = lib.ops.tanh(h @ w + x)
        return lib.ops.sum(h)

    return lib.gradient_size(loss(), w)


def micro_batches(lib: Library, scale: int) -> float:
    """The gradients of 200 micro-batches of a two-layer net, added in one step."""
    parameters = [lib.weight(1024, 1024), lib.weight(1024), lib.weight(1024, 10)]
    batches = [(lib.normal(8, 1024), lib.integers(10, 8)) for _ in range(200 * scale)]

    def gradients(x: Tensor, labels: Tensor) -> list[Tensor]:
        hidden = lib.layers.relu(x @ parameters[0] + parameters[1])
        return lib.gradients(lib.layers.cross_entropy(hidden @ parameters[2], labels), parameters)

    sums = gradients(*batches[0])
    for batch in batches[1:]:
        sums = [total + term for total, term in zip(sums, gradients(*batch), strict=True)]
    return lib.size_of(sums)


def parts(lib: Library, scale: int) -> float:
    """The sum of 32 products of 1024x16 by 16x256."""
    w, inputs = lib.normal(16, 256), [lib.normal(1024, 16) for _ in range(32 * scale)]
    return float(sum(lib.ops.sum(x @ w) for x in inputs))


def windows(lib: Library, scale: int) -> float:
    """The gradient of the 1,000 overlapping windows x[i : i + 3] of 256 columns."""
    count = 1000 * scale
    x = lib.watch(lib.normal(count + 2, 256))
    loss = sum(lib.ops.sum(lib.ops.tanh(x[i : i + 3])) for i in range(count))
    return lib.gradient_size(loss, x)


def writes(lib: Library, scale: int) -> float:
    """The gradient through 5,000 writes x[i] = v of rows of 16."""
    v, weights = lib.watch(lib.normal(16)), lib.normal(5000 * scale, 16)

    def loss() -> Tensor:
        x = lib.ops.zeros(weights.shape)
        for i in range(len(x)):
            x[i] = v
        return lib.ops.sum(x * weights)

    return lib.gradient_size(loss(), v)


def small_parameters(lib: Library, scale: int) -> float:
    """Three steps of AdamW on 50,000 parameters of 16 floats."""
    parameters = [lib.weight(16) for _ in range(50_000 * scale)]
    minimize = lib.minimizer(parameters)
    for _ in range(3):
        loss = lib.ops.sum(lib.ops.tanh(lib.ops.stack(parameters)))
        minimize(loss)
        lib.end_step()
    return float(loss.item())


# ---- Loops ----


def lstm(lib: Library, scale: int) -> float:
    """400 steps of an LSTM of 8,320 parameters, on random lengths of 20 to 399."""
    w, u, b = parameters = [lib.weight(32, 128), lib.weight(32, 128), lib.weight(128)]
    minimize, sigmoid, tanh = lib.minimizer(parameters), lib.layers.sigmoid, lib.ops.tanh

    def loss_of(sequence: Tensor) -> Tensor:
        h = c = lib.ops.zeros((4, 32))
        for position in range(len(sequence)):
            gates = sequence[position] @ w + h @ u + b
            c = sigmoid(gates[:, :32]) * c + sigmoid(gates[:, 32:64]) * tanh(gates[:, 64:96])
            h = sigmoid(gates[:, 96:]) * tanh(c)
        return lib.ops.mean((h - 0.5) * (h - 0.5))

    for _ in range(400 * scale):
        loss = loss_of(lib.normal(int(lib.random.integers(20, 400)), 4, 32))
        minimize(loss)
        lib.end_step()
    return float(loss.item())


def random_rows(lib: Library, scale: int) -> float:
    """300 products of 100 to 2,000 rows, at random, with an 8x8192 weight."""
    w, total = lib.normal(8, 8192), 0.0
    for _ in range(300 * scale):
        y = lib.normal(int(lib.random.integers(100, 2001)), 8) @ w
        lib.end_step()
        total += float(y[0, 0])
    return total


def unmarked(lib: Library, scale: int) -> float:
    """400 steps of an MLP of 19,000 parameters, which read the loss and are never marked."""
    parameters = [lib.weight(64, 256), lib.weight(256), lib.weight(256, 10)]
    minimize, x, labels = lib.minimizer(parameters), lib.normal(32, 64), lib.integers(10, 32)
    total = 0.0
    for _ in range(400 * scale):
        logits = lib.layers.relu(x @ parameters[0] + parameters[1]) @ parameters[2]
        loss = lib.layers.cross_entropy(logits, labels)
        minimize(loss)
        total += loss.item()
    return total


def kept_losses(lib: Library, scale: int) -> float:
    """2,000 unmarked steps of a small MLP, whose losses are kept and read only at the end."""
    parameters = [lib.weight(64, 32), lib.weight(32, 10)]
    minimize, x, labels = lib.minimizer(parameters), lib.normal(32, 64), lib.integers(10, 32)
    losses = []
    for _ in range(2000 * scale):
        loss = lib.layers.cross_entropy(lib.ops.tanh(x @ parameters[0]) @ parameters[1], labels)
        minimize(loss)
        losses.append(loss)
    return float(sum(loss.item() for loss in losses))


def evaluation(lib: Library, scale: int) -> float:
    """A watched model's hits on 500 batches of 512x512, counted with no mark and no read."""
    w, hits = lib.weight(512, 10), lib.ops.zeros(())
    for _ in range(500 * scale):
        guesses = lib.ops.argmax(lib.normal(512, 512) @ w, axis=1)
        hits = hits + lib.ops.sum(guesses == lib.integers(10, 512))
    return float(hits)


def simulation(lib: Library, scale: int) -> float:
    """50,000 steps of 64 springs, with no mark and no read."""
    x, v = lib.normal(64), lib.normal(64)
    for _ in range(50_000 * scale):
        v = v - 0.01 * x
        x = x + 0.01 * v
    return float(lib.ops.sum(x * x + v * v))


def batches(lib: Library, scale: int) -> float:
    """1,000 steps that each take data[i : i + 16] with a new Python integer."""
    data, w = lib.normal(1000 * scale + 16, 64), lib.normal(64, 64)
    total = lib.ops.zeros(())
    for i in range(1000 * scale):
        total = total + lib.ops.sum(lib.ops.abs(data[i : i + 16] @ w))
        lib.end_step()
    return float(total)


def generate(lib: Library, scale: int) -> float:
    """The same 16 tokens generated 30 times, with a read of each and no marks."""
    table, w = lib.normal(256, 64), lib.normal(64, 64, scale=1 / 8)
    for _ in range(30 * scale):
        tokens, h = [0], lib.ops.zeros((1, 64))
        for _ in range(16):
            h = lib.ops.tanh(table[lib.ops.asarray(tokens[-1:])] + h @ w)
            tokens.append(int(lib.ops.argmax((h @ w) @ table.T)))
    return sum(tokens)


def new_shapes(lib: Library, scale: int) -> float:
    """A replayed function that meets 1,000 shapes, each once."""
    step = lib.replayed(lambda x: lib.ops.sum(lib.ops.tanh(x) * x))
    return sum(float(step(lib.normal(1 + length))) for length in range(1000 * scale))


PROGRAMS = {
    program.__name__.replace("_", "-"): program
    for program in (
        *(lookups, shared_weight, micro_batches, parts, windows, writes, small_parameters),
        *(lstm, random_rows, unmarked, kept_losses, evaluation, simulation),
        *(batches, generate, new_shapes),
    )
}
LIBRARIES = {"stepmark": Stepmark, "torch": Torch}
