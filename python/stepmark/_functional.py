"""Layers as functions of their parameters, with PyTorch's semantics and layouts."""

from __future__ import annotations

import math
from typing import Any, Literal

from . import _core
from ._tensor import Tensor

Pair = int | tuple[int, int]

_REDUCTIONS = ("mean", "sum", "none")


def per_axis(name: str, value: Pair, rank: int, least: int = 1) -> tuple[int, ...]:
    """A value for each of `rank` axes. The library would take a zero for the default."""
    values = tuple(value) if isinstance(value, tuple | list) else (value,) * rank
    if len(values) != rank or min(values) < least:
        raise ValueError(f"got {name}={value}; expected {least} or more, for {rank}-D")
    return values


def gelu(x: Tensor, /, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    if approximate not in ("none", "tanh"):
        raise ValueError(f'gelu: got approximate={approximate!r}; expected "none" or "tanh"')
    return _core.gelu(x) if approximate == "none" else _core.gelu_tanh(x)


def cross_entropy(
    logits: Tensor,
    labels: Tensor,
    *,
    reduction: Literal["mean", "sum", "none"] = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0,
) -> Tensor:
    """The loss of logits [N, classes, ...] against integer labels [N, ...]."""
    if reduction not in _REDUCTIONS:
        raise ValueError(f"cross_entropy: got reduction={reduction!r}; expected {_REDUCTIONS}")
    ignoring = (ignore_index is not None, ignore_index or 0)
    kind = _REDUCTIONS.index(reduction)
    return _core.cross_entropy(logits, labels, kind, *ignoring, label_smoothing)


def layer_norm(
    x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, *, eps: float = 1e-5
) -> Tensor:
    """Normalizes over as many last axes as the weight has, or over the last."""
    return _core.layer_norm(x, weight, bias, eps)


def rms_norm(x: Tensor, weight: Tensor | None = None, *, eps: float = 1e-5) -> Tensor:
    return _core.rms_norm(x, weight, eps)


def batch_norm(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalizes each channel of x [N, C, ...]. In training it assigns the running statistics."""
    return _core.batch_norm(x, running_mean, running_var, weight, bias, training, eps, momentum)


def _spacing(rank: int, stride: Pair, padding: Pair, dilation: Pair, groups: int) -> list[Any]:
    return [
        per_axis("stride", stride, rank),
        per_axis("padding", padding, rank, least=0),
        per_axis("dilation", dilation, rank),
        *per_axis("groups", groups, 1),
    ]


def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlation of x [N, C, L] with weight [out, C / groups, K]."""
    return _core.conv1d(x, weight, bias, *_spacing(1, stride, padding, dilation, groups))


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlation of x [N, C, H, W] with weight [out, C / groups, KH, KW]."""
    return _core.conv2d(x, weight, bias, *_spacing(2, stride, padding, dilation, groups))


def _window(rank: int, size: Pair, stride: Pair | None, padding: Pair) -> list[tuple[int, ...]]:
    return [
        per_axis("kernel_size", size, rank),
        per_axis("stride", size if stride is None else stride, rank),
        per_axis("padding", padding, rank, least=0),
    ]


def max_pool1d(
    x: Tensor, kernel_size: int, *, stride: int | None = None, padding: int = 0
) -> Tensor:
    """Of x [N, C, L]. The stride is by default the window's size."""
    return _core.max_pool1d(x, *_window(1, kernel_size, stride, padding))


def max_pool2d(
    x: Tensor, kernel_size: Pair, *, stride: Pair | None = None, padding: Pair = 0
) -> Tensor:
    """Of x [N, C, H, W]. The stride is by default the window's size."""
    return _core.max_pool2d(x, *_window(2, kernel_size, stride, padding))


def avg_pool1d(
    x: Tensor, kernel_size: int, *, stride: int | None = None, padding: int = 0
) -> Tensor:
    """As `max_pool1d`. The padding counts as zeros."""
    return _core.avg_pool1d(x, *_window(1, kernel_size, stride, padding))


def avg_pool2d(
    x: Tensor, kernel_size: Pair, *, stride: Pair | None = None, padding: Pair = 0
) -> Tensor:
    """As `max_pool2d`. The padding counts as zeros."""
    return _core.avg_pool2d(x, *_window(2, kernel_size, stride, padding))


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    causal: bool = False,
    mask: Tensor | None = None,
    scale: float | None = None,
) -> Tensor:
    """softmax(scale * query @ key.mT + mask) @ value, of [batch, heads, length, width].

    A bool mask is true where a key is seen. Keys and values may have fewer heads.
    """
    if scale is None:
        scale = 1 / math.sqrt(max(math.prod(query.shape[-1:]), 1))
    return _core.attention(query, key, value, causal, mask, scale)
