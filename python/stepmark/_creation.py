"""The array API standard's creation functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from . import _core, _dtypes, _ops
from ._devices import DeviceLike, handle_of
from ._dtypes import DType, Number, float32
from ._exchange import asarray
from ._ops import ones, zeros
from ._tensor import Tensor

Shape = int | Sequence[int]


def full(
    shape: Shape, fill_value: Number, *, dtype: DType | None = None, device: DeviceLike = None
) -> Tensor:
    return _ops.broadcast_to(asarray(fill_value, dtype=dtype, device=device), shape)


def zeros_like(x: Tensor, /, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    return zeros(x.shape, dtype=dtype or x.dtype, device=device or x.device)


def ones_like(x: Tensor, /, *, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    return ones(x.shape, dtype=dtype or x.dtype, device=device or x.device)


def full_like(
    x: Tensor, /, fill_value: Number, *, dtype: DType | None = None, device: DeviceLike = None
) -> Tensor:
    return full(x.shape, fill_value, dtype=dtype or x.dtype, device=device or x.device)


# Zeros cost nothing until they are computed.
empty_like = zeros_like


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
) -> Tensor:
    if stop is None:
        start, stop = 0, start
    is_whole = all(hasattr(number, "__index__") for number in (start, stop, step))
    dtype = dtype or (_dtypes.int64 if is_whole else float32)
    if is_whole and dtype.itemsize == 8 and max(abs(start), abs(stop)) > 2**53:
        # The library takes doubles, which cannot hold these bounds.
        count = len(range(int(start), int(stop), int(step)))
        offsets = arange(count, dtype=_dtypes.int64, device=device) * int(step)
        return _core.astype(offsets, dtype) + int(start)
    return _core.arange(handle_of(device), dtype, start, stop, step)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DType | None = None,
    device: DeviceLike = None,
) -> Tensor:
    columns = n_rows if n_cols is None else n_cols
    return _core.eye(handle_of(device), dtype or float32, n_rows, columns, k)


def meshgrid(*arrays: Tensor, indexing: Literal["xy", "ij"] = "xy") -> tuple[Tensor, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f'meshgrid: got indexing={indexing!r}; expected "xy" or "ij"')
    return tuple(_core.meshgrid(arrays, indexing == "xy"))
