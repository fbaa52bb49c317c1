"""NumPy's indexing, as a slice, a reshape and a gather; and assignment, as their inverses.

The slice keeps every axis: an integer is a window of length 1. The reshape adds the new axes. If
the key holds an array, the gather then takes the axes of all its arrays and integers.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _core, _dtypes, _ops
from ._exchange import NESTED, asarray, operand

if TYPE_CHECKING:
    from ._tensor import Tensor

Shape = tuple[int, ...]

_OPEN_END = -(1 << 63)  # of a descending slice that includes element 0


class _HostArray(NamedTuple):
    """An index array whose elements are known now, so that its line can be told of a bad one."""

    tensor: Tensor
    extremes: tuple[int, int]


def _entry(x: Tensor, item: Any) -> Any:
    """None, Ellipsis, a slice, an int, a tensor or a _HostArray."""
    if item is None or item is ... or isinstance(item, slice) or type(item) is int:
        return item
    if not isinstance(item, _core.TensorBase | bool):
        if _dtypes.is_integer(item):
            return operator.index(item)
        if not isinstance(item, NESTED) and not hasattr(item, "__array__"):
            raise IndexError(f"got {item!r}; expected integers, slices, ..., None or arrays")
    is_empty_list = isinstance(item, NESTED) and not item
    index = asarray(item, dtype=_dtypes.int64 if is_empty_list else None, device=x.device)
    if _dtypes.isdtype(index.dtype, _dtypes.FLOATING):
        raise IndexError(f"got an index of {index.dtype}; expected integers")
    if isinstance(item, _core.TensorBase) or index.is_pending or index.size == 0 or _is_mask(index):
        return index
    import numpy

    values = numpy.asarray(item)
    return _HostArray(index, (values.min(), values.max()))


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, _core.TensorBase) and _dtypes.dtype_of(entry) is _dtypes.bool


def _entries(x: Tensor, key: Any) -> list[Any]:
    return [_entry(x, item) for item in (key if isinstance(key, tuple) else (key,))]


class _Selection:
    """The elements of a tensor that a key picks."""

    def __init__(self, x: Tensor, entries: list[Any]) -> None:
        self.window: tuple[list[int], list[int], list[int], list[int]] = ([], [], [], [])
        self.sliced_shape: list[int] = []
        self.view_shape: list[int] = []
        self.kept_shape: list[int] = []  # of the axes that no integer or array takes
        self.picks: dict[int, Any] = {}  # for each other axis of the view, 0 or an index tensor
        self.place = 0  # in `kept_shape`, of the first pick

        if any(map(_is_mask, entries)):
            raise IndexError("a boolean index gives a shape that depends on the data; use where")
        ellipses = sum(entry is ... for entry in entries)
        if ellipses > 1:
            raise IndexError("an index can hold only one ellipsis")
        self.shape = x.shape
        used = sum(entry is not None for entry in entries) - ellipses
        if used > len(self.shape):
            raise IndexError(f"got {used} indices for a tensor of shape {self.shape}")

        positions = []
        for position, entry in enumerate(entries if ellipses else [*entries, ...]):
            if entry is None:
                self.view_shape.append(1)
                self.kept_shape.append(1)
            elif entry is ...:
                for _ in range(len(self.shape) - used):
                    self.kept_shape.append(self._slice(slice(None)))
            elif isinstance(entry, slice):
                self.kept_shape.append(self._slice(entry))
            else:
                positions.append(position)
                self._pick(entry)
        # Only an ellipsis of no axes parts the picks without the gather seeing it.
        self.picks_go_first = bool(positions) and positions[-1] - positions[0] >= len(positions)
        self.has_arrays = any(not isinstance(pick, int) for pick in self.picks.values())

    def _slice(self, entry: slice) -> int:
        axis = len(self.sliced_shape)
        chosen = range(self.shape[axis])[entry]
        if chosen != range(self.shape[axis]):
            if len(chosen) == 1:  # whose step may be too large for the library
                chosen = range(chosen.start, chosen.start + 1)
            stop = _OPEN_END if chosen.stop < 0 else chosen.stop
            bounds = (chosen.start, stop, chosen.step) if chosen else (0, 0, 1)
            for column, value in zip(self.window, (axis, *bounds), strict=True):
                column.append(value)
        self.sliced_shape.append(len(chosen))
        self.view_shape.append(len(chosen))
        return len(chosen)

    def _pick(self, entry: Any) -> None:
        axis = len(self.sliced_shape)
        if not self.picks:
            self.place = len(self.kept_shape)
        if isinstance(entry, int):
            self._check(axis, entry)
            self.picks[len(self.view_shape)] = 0
            self._slice(slice(entry, entry + 1 or None))
            return
        if isinstance(entry, _HostArray):
            self._check(axis, *entry.extremes)
            entry = entry.tensor
        self.picks[len(self.view_shape)] = entry
        self._slice(slice(None))

    def _check(self, axis: int, *indices: int) -> None:
        for index in map(int, indices):
            if not -self.shape[axis] <= index < self.shape[axis]:
                raise IndexError(f"index {index} is out of range on axis {axis} of {self.shape}")

    def slice_of(self, x: Tensor) -> Tensor:
        return _core.slice(x, *self.window) if self.window[0] else x

    def indices(self, x: Tensor) -> list[Tensor]:
        zero = _ops.zeros((), dtype=_dtypes.int64, device=x.device)
        indices = [zero if isinstance(pick, int) else pick for pick in self.picks.values()]
        try:
            _core.broadcast_arrays(indices)
        except ValueError as error:
            raise IndexError(f"the index arrays do not fit each other: {error}") from None
        return indices

    def misplaced_axes(self, indices: list[Tensor]) -> tuple[range, range] | None:
        """Where the gather puts the axes of the indices, and where NumPy does, if they differ."""
        axes = list(self.picks)
        if not self.picks_go_first or axes[-1] - axes[0] >= len(axes):
            return None
        rank = max(index.ndim for index in indices)
        return range(self.place, self.place + rank), range(rank)

    def result_shape(self, indices: list[Tensor]) -> Shape:
        place = 0 if self.picks_go_first else self.place
        picked = _core.broadcast_arrays(indices)[0].shape
        return (*self.kept_shape[:place], *picked, *self.kept_shape[place:])


def get(x: Tensor, key: Any) -> Tensor:
    selection = _Selection(x, _entries(x, key))
    part = selection.slice_of(x)
    if not selection.has_arrays:
        return _ops.reshape(part, selection.kept_shape)
    indices = selection.indices(x)
    part = _core.gather(_ops.reshape(part, selection.view_shape), list(selection.picks), indices)
    move = selection.misplaced_axes(indices)
    return _ops.moveaxis(part, *move) if move else part


def rows(x: Tensor, count: int) -> Iterator[Tensor]:
    """x[0], x[1] and so on, for a loop. One that assigns to them and moves on would lose writes."""
    written: list[Tensor] = []  # the row before, if the loop left a write in it
    for index in range(count):
        row = [get(x, index)]
        yield row[0]
        holders = _core.holders_of_unread(row)
        is_dropped = bool(written) and _core.holders_of_unread(written) == 0
        if is_dropped or (index == count - 1 and holders == 1):  # the loop's variable alone
            raise ValueError(
                "the loop assigned to a row and never used it, so the write would be lost: "
                "a row is a new value, not a view. Assign to x[i] instead"
            )
        written = [] if holders is None else row


def _fit(value: Tensor, shape: Shape | list[int]) -> Tensor:
    """Broadcasts a value, which as in NumPy may have extra leading axes of length 1."""
    extra = value.ndim - len(shape)
    return _ops.broadcast_to(_ops.squeeze(value, range(extra)) if extra > 0 else value, shape)


def _set_masked(x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    if mask.shape != x.shape[: mask.ndim]:
        raise IndexError(f"got a mask of shape {mask.shape} for a tensor of shape {x.shape}")
    rest = x.shape[mask.ndim :]
    if any(length != 1 for length in value.shape[: max(value.ndim - len(rest), 0)]):
        raise IndexError("a value for each true element has a shape that depends on the data")
    return _core.where(_ops.reshape(mask, mask.shape + (1,) * len(rest)), _fit(value, rest), x)


def updated(x: Tensor, key: Any, new: object) -> Tensor:
    """The value that `x` has after `x[key] = new`."""
    value = _core.astype(operand(new, x), x.dtype)
    entries = _entries(x, key)
    if len(entries) == 1 and _is_mask(entries[0]):
        return _set_masked(x, entries[0], value)

    selection = _Selection(x, entries)
    if selection.has_arrays:
        indices = selection.indices(x)
        value = _fit(value, selection.result_shape(indices))
        if move := selection.misplaced_axes(indices):
            value = _ops.moveaxis(value, move[1], move[0])
        view = _ops.reshape(selection.slice_of(x), selection.view_shape)
        part = _core.scatter(view, value, list(selection.picks), indices)
    else:
        part = _fit(value, selection.kept_shape)
    part = _ops.reshape(part, selection.sliced_shape)
    return _core.update_slice(x, part, *selection.window) if selection.window[0] else part
