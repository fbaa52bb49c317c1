"""Reductions, scans and products."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import cast

from . import _core
from ._dtypes import DType, is_integer
from ._manipulation import Axes, concat, only_axis
from ._tensor import Tensor


def _accumulate(
    op: Callable[..., Tensor], x: Tensor, dtype: DType | None, *arguments: object
) -> Tensor:
    """Integers wrap, so narrowing the library's 64-bit result equals working in `dtype`."""
    if dtype is None:
        return op(x, *arguments)
    return _core.astype(op(_core.astype(x, dtype), *arguments), dtype)


def sum(
    x: Tensor, /, *, axis: Axes | None = None, dtype: DType | None = None, keepdims: bool = False
) -> Tensor:
    return _accumulate(_core.sum, x, dtype, axis, keepdims)


def prod(
    x: Tensor, /, *, axis: Axes | None = None, dtype: DType | None = None, keepdims: bool = False
) -> Tensor:
    return _accumulate(_core.prod, x, dtype, axis, keepdims)


def cumulative_sum(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Tensor:
    axis = only_axis("cumulative_sum", x, axis)
    return _accumulate(_core.cumulative_sum, x, dtype, axis, include_initial)


def cumulative_prod(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Tensor:
    axis = only_axis("cumulative_prod", x, axis)
    return _accumulate(_core.cumulative_prod, x, dtype, axis, include_initial)


def diff(
    x: Tensor,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    parts = [part for part in (prepend, x, append) if part is not None]
    return _core.diff(concat(parts, axis=axis), axis, n)


def tensordot(
    x1: Tensor, x2: Tensor, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2
) -> Tensor:
    if not is_integer(axes):
        return _core.tensordot(x1, x2, *cast("tuple[Axes, Axes]", axes))
    if not 0 <= axes <= x1.ndim:
        raise ValueError(f"tensordot: got axes={axes} for shape {x1.shape}")
    return _core.tensordot(x1, x2, range(-axes, 0), range(axes))
