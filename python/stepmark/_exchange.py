"""Data into tensors: Python values, NumPy and DLPack.

NumPy is imported on first use, since that takes longer than importing all of this package.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from . import _core, _dtypes, _ops, _reentry
from ._devices import DeviceLike, handle_of, resolve
from ._dtypes import DType
from ._replay_tape import StandIn

if TYPE_CHECKING:
    from ._tensor import Tensor

DLPACK_CPU = 1
DLPACK_VERSION = (1, 0)
NESTED = (list, tuple, range)


def refuse_sharing(function: str, copy: bool | None, error: type[Exception] = ValueError) -> None:
    if copy is not None and not copy:
        raise error(f"{function}: copy=False was asked for, but this takes a copy")


def _leaf_types(nested: Sequence[object]) -> set[type]:
    types = set(map(type, nested))
    if any(issubclass(each, StandIn) for each in types):
        types = {part.__class__ for part in nested}
    if any(issubclass(each, NESTED) for each in types):
        types.update(*(_leaf_types(part) for part in nested if isinstance(part, NESTED)))
    return {each for each in types if not issubclass(each, NESTED)}


def _tensors_in(nested: object) -> Iterator[Tensor]:
    if isinstance(nested, _core.TensorBase):
        yield cast("Tensor", nested)
    elif isinstance(nested, NESTED):
        for part in nested:
            yield from _tensors_in(part)


def _stack(nested: object, dtype: DType | None, partner: Tensor) -> Tensor:
    if isinstance(nested, NESTED):
        return _ops.stack([_stack(part, dtype, partner) for part in nested])
    if dtype is None:
        return operand(nested, partner)
    return asarray(nested, dtype=dtype, device=partner.device)


def from_host(obj: object, dtype: DType | None, device: DeviceLike) -> Tensor:
    """A tensor of anything but a tensor. Even a number becomes data, and not a graph's scalar."""
    leaf_types = _leaf_types(obj) if isinstance(obj, NESTED) else {type(obj)}
    if any(issubclass(each, _core.TensorBase) for each in leaf_types):
        # NumPy would read them, which splits the step and loses their gradients.
        return asarray(_stack(obj, dtype, next(_tensors_in(obj))), device=device)
    import numpy

    is_python = leaf_types <= {bool, int, float}
    if is_python and dtype is not None and dtype is not _dtypes.bfloat16:
        # At once, so that no 64-bit integer is rounded.
        array = _core.in_default_float_mode(numpy.asarray, (obj, dtype.name))
    else:
        array = numpy.asarray(memoryview(obj) if isinstance(obj, bytes) else obj)
    own = _dtypes.BY_NAME.get(array.dtype.name)
    if own is None:
        raise TypeError(f"asarray: got elements of {array.dtype}; expected real numbers or bools")
    if is_python and dtype is None and own is _dtypes.float64:
        own = _dtypes.float32
    packed = _core.in_default_float_mode(numpy.ascontiguousarray, (array, own.name)).reshape(-1)
    tensor = _core.from_host(handle_of(device), own, array.shape, packed.view(numpy.uint8))
    return _reentry.entered(tensor if dtype in (None, own) else _core.astype(tensor, dtype), obj)


def _borrow(obj: Any, dtype: DType | None, device: DeviceLike) -> Tensor:
    """`asarray` with `copy=False`, for which the standard wants a ValueError."""
    import numpy

    try:
        if hasattr(obj, "__dlpack__") and not isinstance(obj, numpy.ndarray):
            tensor = from_dlpack(obj, device=device, copy=False)
        else:
            array = numpy.asarray(memoryview(obj))
            own = _dtypes.BY_NAME[array.dtype.name]
            refuse_sharing("asarray", array.dtype.isnative)
            tensor = _core.from_memory(handle_of(device), own, array.shape, array)
            tensor = _reentry.entered(tensor, obj)
    except BufferError as error:
        raise ValueError(f"asarray: {error}") from None
    except (TypeError, KeyError):
        raise ValueError(
            f"asarray: copy=False was asked for, but {type(obj)} is no buffer of real numbers"
        ) from None
    refuse_sharing("asarray", dtype in (None, tensor.dtype))
    return tensor


def asarray(
    obj: object,
    /,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    copy: bool | None = None,
) -> Tensor:
    """A tensor of a number, nested sequences, a buffer, a NumPy array or another tensor.

    Python floats give float32, and ints int64. Host data is copied, unless `copy` is False: see
    `from_dlpack`.
    """
    if dtype is not None and not isinstance(dtype, DType):
        raise TypeError(f"asarray: got dtype={dtype!r}; expected one such as stepmark.float32")
    if isinstance(obj, _core.TensorBase):
        tensor = cast("Tensor", obj)
        if device is not None and resolve(device) is not tensor.device:
            tensor = tensor.to_device(device)
        if dtype not in (None, tensor.dtype):
            tensor = _core.astype(tensor, dtype)
        if tensor is obj:
            return tensor.copy() if copy else tensor
        refuse_sharing("asarray", copy)
        return tensor
    if copy is not None and not copy:
        return _borrow(obj, dtype, device)
    if isinstance(obj, StandIn):
        direct = dtype if obj.__class__ in (int, float) else None  # an input cannot be a cast
        tensor = obj._to_tensor(lambda number: asarray(number, dtype=direct, device=device))
        return asarray(tensor, dtype=dtype)
    if type(obj) in (bool, int, float):
        number = cast("float", obj)
        if dtype is not None and _dtypes.isdtype(dtype, "integral"):
            number = int(number)
        scalar = _core.scalar(handle_of(device), dtype or _dtypes.default_for(number), number)
        return _reentry.entered(scalar, number) if type(number) is float else scalar
    return from_host(obj, dtype, device)


def foreign_operand(value: object, partner: Tensor) -> Any:
    """What an operator makes of a value that is neither a tensor nor a Python number."""
    if isinstance(value, StandIn) and issubclass(value.__class__, int | float):
        like = partial(_ops.zeros, (), dtype=partner.dtype, device=partner.device)
        return value._to_tensor(lambda number: _core.operand(number, like()))
    if not hasattr(value, "__array__"):
        return NotImplemented
    import numbers

    # Beside a float, one of NumPy's scalars is a number like any other.
    is_weak = isinstance(value, numbers.Real) and _dtypes.isdtype(partner.dtype, _dtypes.FLOATING)
    return asarray(value, dtype=partner.dtype if is_weak else None, device=partner.device)


def operand(value: object, partner: Tensor) -> Tensor:
    """A tensor of anything that `asarray` takes, with Python numbers promoted weakly."""
    result = _core.operand(value, partner)
    if result is not NotImplemented:
        return result
    is_weak = _dtypes.isdtype(partner.dtype, _dtypes.FLOATING) or (
        isinstance(value, NESTED)
        and _leaf_types(value) <= {bool, int}
        and _dtypes.isdtype(partner.dtype, "integral")
    )
    return asarray(value, dtype=partner.dtype if is_weak else None, device=partner.device)


def operands(first: object, second: object, device: DeviceLike = None) -> tuple[Tensor, Tensor]:
    """Two tensors. If both are Python numbers, the one of the higher kind gives the dtype."""

    def strength(value: object) -> int:
        return {bool: 0, int: 1, float: 2}.get(
            value.__class__, 3 + isinstance(value, _core.TensorBase)
        )

    swaps = strength(second) > strength(first)
    strong, weak = (second, first) if swaps else (first, second)
    leader = asarray(strong, device=None if isinstance(strong, _core.TensorBase) else device)
    follower = operand(weak, leader)
    return (follower, leader) if swaps else (leader, follower)


def from_dlpack(x: Any, /, *, device: DeviceLike = None, copy: bool | None = None) -> Tensor:
    """A tensor holding a copy of an array that speaks DLPack.

    With `copy=False` it borrows the array's memory instead, and never writes to it. A run reads
    that memory as it is then, so sync and wait before changing it.
    """
    if isinstance(x, _core.TensorBase):
        return asarray(x, device=device, copy=copy)
    borrows = copy is not None and not copy
    options: dict[str, object] = {"copy": False} if borrows else {}
    if x.__dlpack_device__()[0] != DLPACK_CPU:
        refuse_sharing("from_dlpack", copy, BufferError)
        options["dl_device"] = (DLPACK_CPU, 0)
    try:
        capsule = x.__dlpack__(max_version=DLPACK_VERSION, **options)
    except TypeError:  # a producer from before DLPack 1
        capsule = x.__dlpack__()
    return _reentry.entered(_core.from_dlpack(handle_of(device), capsule, borrows), x)
