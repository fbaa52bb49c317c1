"""Stepmark through its Python package. Every step is traced anew, as an ordinary loop is."""

import itertools
from collections.abc import Callable

import stepmark as sm
import workloads as wl
from stepmark import Tensor, nn

Tensors = dict[str, Tensor]


def linear(p: Tensors, name: str, x: Tensor) -> Tensor:
    return nn.linear(x, p[f"{name}.w"], p[f"{name}.b"])


def layer_norm(p: Tensors, name: str, x: Tensor) -> Tensor:
    return nn.layer_norm(x, p[f"{name}.g"], p[f"{name}.b"], eps=wl.NORM_EPS)


def mlp(p: Tensors, x: Tensor) -> Tensor:
    x = nn.relu(linear(p, "fc1", x))
    x = nn.relu(linear(p, "fc2", x))
    return linear(p, "fc3", x)


def cnn(p: Tensors, x: Tensor) -> Tensor:
    for name in ("conv1", "conv2"):
        x = nn.max_pool2d(nn.relu(nn.conv2d(x, p[f"{name}.w"], p[f"{name}.b"], padding=1)), 2)
    return linear(p, "fc", sm.reshape(sm.permute_dims(x, (0, 2, 3, 1)), (len(x), -1)))


def gpt(p: Tensors, tokens: Tensor) -> Tensor:
    batch, length = tokens.shape
    x = nn.embedding(tokens, p["wte"]) + p["wpe"][:length]
    for i in range(wl.LAYERS):
        q, k, v = (
            sm.permute_dims(sm.reshape(part, (batch, length, wl.HEADS, -1)), (0, 2, 1, 3))
            for part in sm.split(linear(p, f"{i}.qkv", layer_norm(p, f"{i}.ln1", x)), 3, axis=-1)
        )
        heads = sm.permute_dims(nn.attention(q, k, v, causal=True), (0, 2, 1, 3))
        x = x + linear(p, f"{i}.proj", sm.reshape(heads, x.shape))
        hidden = linear(p, f"{i}.up", layer_norm(p, f"{i}.ln2", x))
        x = x + linear(p, f"{i}.down", nn.gelu(hidden, approximate="tanh"))
    return nn.linear(layer_norm(p, "lnf", x), p["wte"])


def trace(x: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    for _ in range(wl.TRACE_ROUNDS):
        x = sm.tanh(x * a + b) - c
    return x


def norm(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return nn.softmax(nn.gelu(nn.layer_norm(x, w, b, eps=wl.NORM_EPS), approximate="tanh"))


def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


MODELS = {"mlp": mlp, "cnn": cnn, "gpt": gpt}
KERNELS: dict[str, Callable[..., Tensor]] = {"trace": trace, "norm": norm, "matmul": matmul}


def upload(array: wl.Array) -> Tensor:
    return sm.asarray(array.transpose(0, 3, 1, 2) if array.ndim == 4 else array)


def finish_step() -> None:
    sm.mark_step()
    sm.sync()
    sm.wait()


def adamw(parameters: Tensors | Tensor) -> sm.optim.AdamW:
    betas = (wl.BETA1, wl.BETA2)
    return sm.optim.AdamW(parameters, wl.LR, betas=betas, eps=wl.EPS, weight_decay=wl.WEIGHT_DECAY)


def training_step(workload: wl.Workload, params: Tensors, mode: str) -> wl.Step:
    model = MODELS[workload.kind]
    optimizer = adamw({name: sm.watch(p) for name, p in params.items()})
    stream = itertools.cycle([(upload(x), upload(y)) for x, y in workload.batches])

    def loss_of(x: Tensor, y: Tensor) -> Tensor:
        return nn.cross_entropy(sm.reshape(model(params, x), (y.size, -1)), sm.reshape(y, -1))

    def step() -> float:
        loss = loss_of(*next(stream))
        optimizer.minimize(loss)
        finish_step()
        return float(loss)

    # The last step is always read, so that the total time includes all the work.
    periods = {"read-always": 1, "read-tenth": 10, "read-never": workload.steps}
    numbers = itertools.count(1)

    def unmarked_step() -> float | None:
        loss = loss_of(*next(stream))
        optimizer.minimize(loss)
        return None if next(numbers) % periods[mode] else float(loss)

    return step if mode == "marked" else unmarked_step


def adamw_step(tensors: Tensors) -> wl.Step:
    optimizer = adamw(tensors["param"])

    def step() -> None:
        optimizer.step(tensors["grad"])
        finish_step()

    return step


def kernel_step(kind: str, tensors: Tensors) -> wl.Step:
    def step() -> None:
        result = KERNELS[kind](**tensors)
        if kind == "trace":
            tensors["x"] = result
        finish_step()

    return step


def describe(mode: str) -> dict[str, str]:
    return {"version": sm.__version__}


def build(workload: wl.Workload, mode: str) -> wl.Step:
    tensors = {name: upload(array) for name, array in workload.arrays.items()}
    if workload.kind in MODELS:
        step = training_step(workload, tensors, mode)
    elif mode != "marked":
        raise ValueError(f"only {', '.join(MODELS)} run without marks")
    elif workload.kind == "adamw":
        step = adamw_step(tensors)
    else:
        step = kernel_step(workload.kind, tensors)
    if mode == "marked":
        finish_step()
    return step
