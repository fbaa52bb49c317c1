"""The Tensor class. Its arithmetic and comparison operators are those of its base, in C."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self, TypeVar

from . import _core, _dtypes, _exchange, _export, _indexing, _ops, _reentry
from ._devices import Device, DeviceLike, handle_of
from ._dtypes import DType

if TYPE_CHECKING:
    from types import EllipsisType, ModuleType

    from numpy.typing import NDArray

API_VERSION = "2025.12"


def _in_place(name: str) -> Callable[[Tensor, _core.Operand], Tensor]:
    op = getattr(_ops, name)

    def update(self: Tensor, other: _core.Operand) -> Tensor:
        result = op(self, other)
        if result.shape != self.shape:
            raise ValueError(f"{name} in place: would change shape {self.shape} to {result.shape}")
        return self.assign(result)

    return update


class Tensor(_core.TensorBase):
    """A lazy array. `Tensor(t)` is another tensor with the value of `t`; `asarray` takes data.

    No two tensors alias: indexing gives a value, and not a view. Item assignment and `+=` point
    this object at a new value. While the object exists, each step computes its pending work.
    """

    __slots__ = ("__weakref__", "_notes")  # the second is for _annotations.py
    _notes: list[object]
    __module__ = "stepmark"
    __array_priority__ = 100  # so that `array + tensor` is left to the tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return _core.shape_of(self)

    @property
    def ndim(self) -> int:
        return len(_core.shape_of(self))

    @property
    def size(self) -> int:
        return math.prod(_core.shape_of(self))

    @property
    def dtype(self) -> DType:
        return _dtypes.BY_CODE[_core.dtype_of(self)]

    @property
    def device(self) -> Device:
        return Device(_core.device_of(self))

    @property
    def is_pending(self) -> bool:
        """Whether the value still needs a sync."""
        return _core.is_pending(self)

    @property
    def is_watched(self) -> bool:
        """Whether `gradients` can be taken with respect to it."""
        return _core.is_watched(self)

    @property
    def T(self) -> Tensor:
        if self.ndim != 2:
            raise ValueError(f"T: got shape {self.shape}; expected a matrix (mT takes a stack)")
        return self.mT

    @property
    def mT(self) -> Tensor:
        return _ops.matrix_transpose(self)

    def __repr__(self) -> str:
        """Never computes or waits, and so shows no elements."""
        name = type(self).__name__
        try:
            state = "pending" if self.is_pending else "synced"
        except Exception as error:  # whatever a failed run left, or a discard
            return f"{name}(failed: {error})"
        where = self.device.name
        return f"{name}(shape={self.shape}, dtype={self.dtype.name}, device={where!r}, {state})"

    def __format__(self, spec: str) -> str:
        return format(_export.item(self), spec) if spec else repr(self)

    # ---- Values ----

    def copy(self) -> Tensor:
        """A tensor that later assignments to this one leave alone. No data moves."""
        return Tensor(self)

    def to_device(self, device: DeviceLike, /, *, stream: None = None) -> Tensor:
        """The same value on a device. For another device this waits, and no gradient can pass."""
        if stream is not None:
            raise ValueError("to_device: there are no streams")
        return _core.to_device(self, handle_of(device))

    def __copy__(self) -> Self:
        return _rebuild(type(self), self.is_watched, self)

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        x = self.copy()  # which no other thread can assign to
        data = (x.device, x.dtype, x.shape, bytes(_core.read(x)))
        return _unpickle, (type(self), self.is_watched, *data)

    __iadd__ = _in_place("add")
    __isub__ = _in_place("subtract")
    __imul__ = _in_place("multiply")
    __itruediv__ = _in_place("divide")
    __ifloordiv__ = _in_place("floor_divide")
    __imod__ = _in_place("remainder")
    __ipow__ = _in_place("pow")
    __imatmul__ = _in_place("matmul")
    __iand__ = _in_place("bitwise_and")
    __ior__ = _in_place("bitwise_or")
    __ixor__ = _in_place("bitwise_xor")
    __ilshift__ = _in_place("bitwise_left_shift")
    __irshift__ = _in_place("bitwise_right_shift")

    # ---- Indexing ----

    def __getitem__(self, key: Any, /) -> Tensor:
        return _indexing.get(self, key)

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError("a tensor of rank 0 has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return _indexing.rows(self, len(self))

    # ---- Reads: each syncs what it needs, and waits ----

    def __contains__(self, value: _core.Operand, /) -> bool:
        return bool(_ops.any(_ops.equal(self, value)))

    def item(self) -> Any:
        """The only element, as a Python bool, int or float."""
        _reentry.note_read(self, as_array=False)
        return _export.item(self)

    def tolist(self) -> Any:
        _reentry.note_read(self, as_array=self.ndim > 0)
        return _core.in_default_float_mode(_export.to_numpy(self).tolist, ())

    def __bool__(self) -> bool:
        return bool(_export.item(self))

    def __int__(self) -> int:
        return int(_export.item(self))

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        if self.ndim != 0 or not _dtypes.isdtype(self.dtype, "integral"):
            raise TypeError(f"got {self!r} as an index; expected an integer of rank 0")
        return int(_export.item(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return _export.for_numpy(self, dtype, copy)

    __array_wrap__ = property(_export.result_wrapper)

    def __dlpack__(
        self,
        /,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | EllipsisType | None = ...,
    ) -> Any:
        """A consumer that passes `copy`, as NumPy does, shares memory that is marked read-only.

        PyTorch passes none and ignores that mark. It gets memory that no other tensor can see.
        """
        if stream is not None:
            raise ValueError("__dlpack__: host memory has no streams")
        return _export.to_dlpack(self, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _export.dlpack_device(self)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, API_VERSION):
            raise ValueError(f"got API version {api_version!r}; expected {API_VERSION!r}")
        return sys.modules["stepmark"]


_Kind = TypeVar("_Kind", bound=Tensor)


def _rebuild(kind: type[_Kind], is_watched: bool, value: Tensor) -> _Kind:
    tensor = kind.__new__(kind, value)
    if is_watched:
        _core.watch(tensor)
    return tensor


def _unpickle(kind: type[Tensor], is_watched: bool, device: Device, *contents: Any) -> Tensor:
    return _rebuild(kind, is_watched, _core.from_host(device._handle, *contents))


_core.register_tensor(Tensor, _exchange.foreign_operand, _indexing.updated)
