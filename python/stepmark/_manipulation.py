"""Functions that convert, rearrange, pick and order elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Literal

from . import _core, _ops
from ._devices import DeviceLike
from ._dtypes import DType, Number, iinfo, is_integer, isdtype
from ._exchange import asarray, operand, operands
from ._ops import reshape, sort
from ._tensor import Tensor

Axes = int | Sequence[int]


def only_axis(function: str, x: Tensor, axis: int | None) -> int:
    """The standard lets some functions omit the axis of a vector."""
    if axis is None and x.ndim != 1:
        raise ValueError(f"{function}: got shape {x.shape} and no axis; expected a vector")
    return axis or 0


def astype(x: Tensor, dtype: DType, /, *, copy: bool = True, device: DeviceLike = None) -> Tensor:
    return asarray(x, dtype=dtype, device=device, copy=copy or None)


def where(condition: Tensor, x1: Tensor | Number, x2: Tensor | Number, /) -> Tensor:
    return _core.where(condition, *operands(x1, x2, asarray(condition).device))


def clip(
    x: Tensor, /, min: Tensor | Number | None = None, max: Tensor | Number | None = None
) -> Tensor:
    if min is not None and max is not None:
        return _core.clip(x, operand(min, x), operand(max, x))
    least, greatest = _range_of(x.dtype)
    return clip(x, least if min is None else min, greatest if max is None else max)


def _range_of(dtype: DType) -> tuple[float, float]:
    if isdtype(dtype, "integral"):
        return iinfo(dtype).min, iinfo(dtype).max
    return -math.inf, math.inf


# ---- Shapes ----


def expand_dims(x: Tensor, /, axis: Axes = 0) -> Tensor:
    try:
        return _core.expand_dims(x, axis)
    except ValueError:
        if isinstance(axis, int) and not -x.ndim - 1 <= axis <= x.ndim:
            raise IndexError(f"expand_dims: axis {axis} is out of range for {x.shape}") from None
        raise


def broadcast_arrays(*arrays: Tensor) -> tuple[Tensor, ...]:
    return tuple(_core.broadcast_arrays(arrays))


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    result = []
    for lengths in zip_longest(*map(reversed, shapes), fillvalue=1):
        longer = set(lengths) - {1}
        if len(longer) > 1 or min(lengths) < 0:
            raise ValueError(f"broadcast_shapes: {shapes} do not broadcast")
        result.append(longer.pop() if longer else 1)
    return tuple(reversed(result))


def concat(arrays: Sequence[Tensor], /, *, axis: int | None = 0) -> Tensor:
    if axis is None:
        return _core.concat([reshape(array, -1) for array in arrays], 0)
    return _core.concat(arrays, axis)


def _length(function: str, x: Tensor, axis: int) -> int:
    if not -x.ndim <= axis < x.ndim:
        raise ValueError(f"{function}: axis {axis} is out of range for shape {x.shape}")
    return x.shape[axis]


def unstack(x: Tensor, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    return tuple(_core.unstack(x, axis, _length("unstack", x, axis)))


def split(x: Tensor, parts: Axes, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """Cuts an axis into this many equal parts, or into parts of these lengths."""
    if is_integer(parts):
        count, length = int(parts), _length("split", x, axis)
        if count < 1 or length % count:
            raise ValueError(f"split: a length of {length} has no {count} equal parts")
        parts = [length // count] * count
    return tuple(_core.split(x, parts, axis))


def roll(x: Tensor, /, shift: Axes, *, axis: Axes | None = None) -> Tensor:
    if axis is None:
        return reshape(_core.roll(reshape(x, -1), shift, 0), x.shape)
    return _core.roll(x, shift, axis)


def repeat(x: Tensor, repeats: int, /, *, axis: int | None = None) -> Tensor:
    """`repeats` is one integer, since an array of them makes the shape depend on the data."""
    return _core.repeat(reshape(x, -1) if axis is None else x, repeats, axis or 0)


def pad(x: Tensor, widths: Sequence[tuple[int, int]], /, *, value: float = 0) -> Tensor:
    """Adds elements before and after each axis: `widths` has one pair for each."""
    if isinstance(value, int) and float(value) != value:  # The library takes a double.
        raise ValueError(f"pad: got value={value}; expected one that a float64 holds")
    before, after = [pair[0] for pair in widths], [pair[1] for pair in widths]
    return _core.pad(x, range(x.ndim), before, after, value)


# ---- Picking and ordering ----


def take(x: Tensor, indices: Tensor, /, *, axis: int | None = None) -> Tensor:
    return _core.take(x, indices, only_axis("take", x, axis))


def dynamic_slice(x: Tensor, start: Tensor | int, length: int, /, *, axis: int = 0) -> Tensor:
    """`length` elements from `start`, which is an input: moving the window compiles nothing."""
    return _core.dynamic_slice(x, axis, [asarray(start, device=x.device)], length)


def dynamic_update_slice(
    x: Tensor, update: Tensor, start: Tensor | int, /, *, axis: int = 0
) -> Tensor:
    """The value of `x` with `update` written from `start`, which is an input of the graph."""
    return _core.dynamic_update_slice(x, update, axis, [asarray(start, device=x.device)])


def scatter_add(x: Tensor, indices: Tensor, updates: Tensor, /, *, axis: int = 0) -> Tensor:
    """The value of `x` with `updates` added where `take` would read. Repeats add up."""
    return _core.scatter_add(x, updates, axis, [indices])


def searchsorted(
    x1: Tensor,
    x2: Tensor | Number,
    /,
    *,
    side: Literal["left", "right"] = "left",
    sorter: Tensor | None = None,
) -> Tensor:
    if side not in ("left", "right"):
        raise ValueError(f'searchsorted: got side={side!r}; expected "left" or "right"')
    ordered = x1 if sorter is None else take(x1, sorter)
    return _core.searchsorted(*operands(ordered, x2), side == "right")


def isin(x1: Tensor | Number, x2: Tensor | Number, /, *, invert: bool = False) -> Tensor:
    """Whether each element of `x1` equals any of `x2`, by a sort and a binary search."""
    elements, members = operands(x1, x2)
    if members.size == 0:
        return _ops.broadcast_to(asarray(invert, device=elements.device), elements.shape)
    ordered = sort(reshape(members, -1))
    nearest = take(ordered, _ops.minimum(searchsorted(ordered, elements), members.size - 1))
    return nearest != elements if invert else nearest == elements
