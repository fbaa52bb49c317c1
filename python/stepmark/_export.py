"""Data out of tensors: Python values, NumPy and DLPack."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

from . import _core, _dtypes, _reentry
from ._exchange import DLPACK_CPU, DLPACK_VERSION, refuse_sharing

if TYPE_CHECKING:
    from types import EllipsisType

    from numpy.typing import NDArray

    from ._tensor import Tensor

DLPACK_EXTENSION = 12


def dlpack_device(x: Tensor) -> tuple[int, int]:
    backend, _, index = x.device.name.partition(":")
    return (DLPACK_CPU, 0) if backend in ("cpu", "ref") else (DLPACK_EXTENSION, int(index))


def _memory(
    x: Tensor, copy: bool | None, error: type[Exception]
) -> tuple[Tensor, _core.Mapping | bytearray]:
    """The present value, which no other thread can assign to, and its bytes or a copy of them."""
    x = x.copy()
    if not copy and dlpack_device(x)[0] == DLPACK_CPU:
        return x, _core.map(x, False)
    refuse_sharing(f"reading a tensor on {x.device.name}", copy, error)
    return x, _core.read(x)


def to_numpy(
    x: Tensor, dtype: Any = None, copy: bool | None = None, kind: Any = None
) -> NDArray[Any]:
    """`kind` is a subclass of NumPy's array, or None for that itself."""
    import numpy

    if x.dtype is _dtypes.bfloat16:  # which NumPy lacks
        refuse_sharing("converting bfloat16", copy)
        x = _core.astype(x, _dtypes.float32)
    x, memory = _memory(x, copy, ValueError)
    array: NDArray[Any]
    if kind is None:
        array = numpy.frombuffer(memoryview(memory), x.dtype.name).reshape(x.shape)
    else:  # not as a view, which numpy.asarray would drop from its result's bases
        array = kind(x.shape, x.dtype.name, buffer=memory)
    if dtype is None or array.dtype == dtype:
        return array
    refuse_sharing(f"converting to {dtype}", copy)
    return array.astype(dtype)


def for_numpy(x: Tensor, dtype: Any, copy: bool | None) -> NDArray[Any]:
    """As `to_numpy`, for an array that the user's code may compute with and bring back."""
    if not _core.needs_gradient(x):
        return to_numpy(x, dtype, copy)
    from ._derived import Array

    _reentry.note_read(x, as_array=True)
    array = cast("Array", to_numpy(x, dtype, copy, Array))
    array._stepmark_source = _reentry.Source(x)
    return array


def result_wrapper(x: Tensor) -> Callable[..., Any]:
    """What NumPy passes its results through, if `x` was an operand and has such a function."""
    if not _core.needs_gradient(x):
        raise AttributeError("__array_wrap__")
    from ._derived import wrap

    return lambda result, *details: wrap(result, _reentry.Source(x))


def to_dlpack(
    x: Tensor,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | EllipsisType | None,
) -> _core.Capsule:
    if dl_device is not None and tuple(dl_device) != (DLPACK_CPU, 0):
        raise BufferError("__dlpack__: tensors are exported to host memory only, dl_device=(1, 0)")
    _reentry.note_read(x, as_array=True)
    with_version = max_version is not None and max_version[0] >= DLPACK_VERSION[0]
    if copy is ... and with_version:
        return _core.to_dlpack(x, _core.map(x, True), with_version)
    if copy is ... or not with_version:  # Such a consumer cannot be told that memory is read-only.
        refuse_sharing("__dlpack__ with no max_version", copy is not False, BufferError)
        copy = True
    return _core.to_dlpack(*_memory(x, copy, BufferError), with_version)


_STRUCT_FORMATS = dict(zip(_dtypes.BY_NAME.values(), "?BHIQbhiqeffd", strict=True))


def item(x: Tensor) -> Any:
    import struct

    if x.size != 1:
        raise ValueError(f"got a tensor of shape {x.shape}; expected one element")
    dtype = x.dtype
    data = _core.read(x)
    if dtype is _dtypes.bfloat16:  # the upper half of a float32
        data = bytearray(struct.pack("I", struct.unpack("H", data)[0] << 16))
    return _core.in_default_float_mode(struct.unpack, (_STRUCT_FORMATS[dtype], data))[0]
