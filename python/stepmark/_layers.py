"""Layers that own their parameters, initialized as PyTorch's are, on the default device."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from . import _functional as functional
from . import _nn_ops, random
from ._creation import Shape
from ._functional import Pair, per_axis
from ._module import Module, Parameter
from ._ops import ones, zeros
from ._tensor import Tensor


def _weight_and_bias(shape: tuple[int, ...], bias: bool) -> tuple[Parameter, Parameter | None]:
    bound = 1 / math.sqrt(max(math.prod(shape[1:]), 1))
    weight = Parameter(random.uniform(shape, low=-bound, high=bound))
    return weight, Parameter(random.uniform(shape[0], low=-bound, high=bound)) if bias else None


class Linear(Module):
    def __init__(self, in_features: int, out_features: int, *, bias: bool = True) -> None:
        self.weight, self.bias = _weight_and_bias((out_features, in_features), bias)

    def forward(self, x: Tensor) -> Tensor:
        return _nn_ops.linear(x, self.weight, self.bias)


class Embedding(Module):
    def __init__(self, count: int, width: int) -> None:
        self.weight = Parameter(random.normal((count, width)))

    def forward(self, indices: Tensor) -> Tensor:
        return _nn_ops.embedding(indices, self.weight)


class _Conv(Module):
    _rank: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        *,
        stride: Pair = 1,
        padding: Pair = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"{groups} groups do not divide both numbers of channels")
        window = per_axis("kernel_size", kernel_size, self._rank)
        shape = (out_channels, in_channels // groups, *window)
        self.weight, self.bias = _weight_and_bias(shape, bias)
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups

    def forward(self, x: Tensor) -> Tensor:
        convolve: Callable[..., Tensor] = (functional.conv1d, functional.conv2d)[self._rank - 1]
        return convolve(
            x,
            self.weight,
            self.bias,
            stride=self.stride,
            padding=self.padding,
            dilation=self.dilation,
            groups=self.groups,
        )


class Conv1d(_Conv):
    _rank = 1


class Conv2d(_Conv):
    _rank = 2


class LayerNorm(Module):
    def __init__(self, shape: Shape, *, eps: float = 1e-5) -> None:
        self.weight, self.bias = Parameter(ones(shape)), Parameter(zeros(shape))
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x, self.weight, self.bias, eps=self.eps)


class RMSNorm(Module):
    def __init__(self, shape: Shape, *, eps: float = 1e-5) -> None:
        self.weight = Parameter(ones(shape))
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        return functional.rms_norm(x, self.weight, eps=self.eps)


class BatchNorm(Module):
    def __init__(self, channels: int, *, momentum: float = 0.1, eps: float = 1e-5) -> None:
        self.weight, self.bias = Parameter(ones(channels)), Parameter(zeros(channels))
        self.running_mean, self.running_var = zeros(channels), ones(channels)
        self.momentum, self.eps = momentum, eps

    def forward(self, x: Tensor) -> Tensor:
        tensors = (self.running_mean, self.running_var, self.weight, self.bias)
        return functional.batch_norm(
            x, *tensors, training=self.training, momentum=self.momentum, eps=self.eps
        )


class Dropout(Module):
    def __init__(self, p: float = 0.5) -> None:
        self.p = p

    def forward(self, x: Tensor) -> Tensor:
        return _nn_ops.dropout(x, self.p, training=self.training)


class Sequential(Module):
    """Applies modules, or plain functions such as `relu`, in turn. Paths are as in "0.weight"."""

    def __init__(self, *layers: Callable[[Tensor], Tensor]) -> None:
        self._count = len(layers)
        vars(self).update((str(index), layer) for index, layer in enumerate(layers))

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int, /) -> Any:
        return getattr(self, str(range(self._count)[index]))

    def forward(self, x: Tensor) -> Tensor:
        for index in range(self._count):
            x = getattr(self, str(index))(x)
        return x
