"""Data types, and what the array API standard asks about them."""

from __future__ import annotations

import builtins
from typing import NamedTuple, TypeGuard

from . import _core


class DType:
    """A tensor's element type. Each exists once, as `stepmark.float32` and so on."""

    __slots__ = ("_code", "_kind", "itemsize", "name")

    def __init__(self, name: str, code: int, kind: str, itemsize: int) -> None:
        self.name = name
        self.itemsize = itemsize
        self._code = code
        self._kind = kind

    def __repr__(self) -> str:
        return f"stepmark.{self.name}"

    def __reduce__(self) -> str:
        return self.name


BOOL, SIGNED, UNSIGNED, FLOATING = "bool", "signed integer", "unsigned integer", "real floating"

bool = DType("bool", 1, BOOL, 1)
uint8 = DType("uint8", 2, UNSIGNED, 1)
uint16 = DType("uint16", 3, UNSIGNED, 2)
uint32 = DType("uint32", 4, UNSIGNED, 4)
uint64 = DType("uint64", 5, UNSIGNED, 8)
int8 = DType("int8", 6, SIGNED, 1)
int16 = DType("int16", 7, SIGNED, 2)
int32 = DType("int32", 8, SIGNED, 4)
int64 = DType("int64", 9, SIGNED, 8)
float16 = DType("float16", 10, FLOATING, 2)
bfloat16 = DType("bfloat16", 11, FLOATING, 2)
float32 = DType("float32", 12, FLOATING, 4)
float64 = DType("float64", 13, FLOATING, 8)

BY_NAME = {name: value for name, value in globals().items() if isinstance(value, DType)}
BY_CODE = {dtype._code: dtype for dtype in BY_NAME.values()}

Number = builtins.bool | int | float

_KINDS = {
    **{kind: (kind,) for kind in (BOOL, SIGNED, UNSIGNED, FLOATING, "complex floating")},
    "integral": (SIGNED, UNSIGNED),
    "numeric": (SIGNED, UNSIGNED, FLOATING),
}
_FRACTION_BITS = {float16: 10, bfloat16: 7, float32: 23, float64: 52}


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


def dtype_of(value: DType | _core.TensorBase) -> DType:
    return value if isinstance(value, DType) else BY_CODE[_core.dtype_of(value)]


def is_integer(value: object) -> TypeGuard[int]:
    """Whether this is one integer, of Python or of an array library."""
    return hasattr(value, "__index__") and getattr(value, "ndim", 0) == 0


def default_for(number: Number) -> DType:
    if isinstance(number, builtins.bool):
        return bool
    return int64 if hasattr(number, "__index__") else float32


def finfo(type: DType | _core.TensorBase, /) -> FloatInfo:
    """The limits of a floating dtype."""
    dtype = dtype_of(type)
    if dtype._kind != FLOATING:
        raise TypeError(f"finfo: got {dtype}; expected a floating dtype")
    bits, fraction = 8 * dtype.itemsize, _FRACTION_BITS[dtype]
    top_exponent = 2 ** (bits - fraction - 2) - 1
    greatest = (2 - 2.0**-fraction) * 2.0**top_exponent
    return FloatInfo(bits, 2.0**-fraction, greatest, -greatest, 2.0 ** (1 - top_exponent), dtype)


def iinfo(type: DType | _core.TensorBase, /) -> IntegerInfo:
    """The limits of an integer dtype."""
    dtype = dtype_of(type)
    if not isdtype(dtype, "integral"):
        raise TypeError(f"iinfo: got {dtype}; expected an integer dtype")
    bits = 8 * dtype.itemsize
    least = -(1 << bits - 1) if dtype._kind == SIGNED else 0
    return IntegerInfo(bits, least + (1 << bits) - 1, least, dtype)


def isdtype(dtype: DType, kind: DType | str | tuple[DType | str, ...]) -> builtins.bool:
    """Whether `dtype` is this dtype, of this kind, such as "integral", or any of a tuple."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if isinstance(kind, DType):
        return dtype is kind
    if kind not in _KINDS:
        raise ValueError(f"isdtype: got the kind {kind!r}; expected one of {list(_KINDS)}")
    return dtype._kind in _KINDS[kind]


def result_type(*arrays_and_dtypes: DType | _core.TensorBase | Number) -> DType:
    """The dtype that the arguments promote to. Python numbers are weak."""
    dtypes = [dtype_of(each) for each in arrays_and_dtypes if not isinstance(each, int | float)]
    if not dtypes:
        raise ValueError("result_type: expected at least one tensor or dtype")
    result = dtypes[0]
    for dtype in dtypes[1:]:
        result = BY_CODE[_core.result_type(result, dtype)]
    for number in arrays_and_dtypes:
        if isinstance(number, int | float):
            result = BY_CODE[_core.weak_dtype(number, result)]
    return result


def can_cast(from_: DType | _core.TensorBase, to: DType, /) -> builtins.bool:
    """Whether `from_` promotes to `to`."""
    return result_type(from_, to) is to
