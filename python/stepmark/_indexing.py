"""NumPy's indexing, and assignment as its inverse.

The extension handles basic keys: integers, slices, `...` and None. A key that holds an array is
split in two. Its basic part gives a view that keeps every axis, so an integer is a window of length
1. A gather then takes the axes of all the arrays and integers from that view.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _core, _dtypes, _ops
from ._exchange import NESTED, asarray, operand
from ._replay_tape import StandIn, open_tapes

if TYPE_CHECKING:
    from ._tensor import Tensor

Shape = tuple[int, ...]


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


def _entries(x: Tensor, key: Any) -> tuple[Any, ...]:
    return tuple(_entry(x, item) for item in (key if isinstance(key, tuple) else (key,)))


def _pick(entry: Any, axis: int, length: int) -> tuple[Any, slice]:
    """For an integer or an array: what the gather takes from the view, and the view's slice."""
    if isinstance(entry, _core.TensorBase):
        return entry, slice(None)
    for index in map(int, entry.extremes) if isinstance(entry, _HostArray) else [entry]:
        if not -length <= index < length:
            raise IndexError(f"index {index} is out of range on axis {axis}, of length {length}")
    if isinstance(entry, _HostArray):
        return entry.tensor, slice(None)
    return 0, slice(entry % length, entry % length + 1)


class _Selection:
    """The elements of a tensor that a key with arrays picks."""

    def __init__(self, x: Tensor, entries: tuple[Any, ...]) -> None:
        if any(map(_is_mask, entries)):
            raise IndexError("a boolean index gives a shape that depends on the data; use where")
        shape = x.shape
        named = sum(entry is not None and entry is not ... for entry in entries)
        if named > len(shape):
            raise IndexError(f"got {named} indices for a tensor of shape {shape}")
        if sum(entry is ... for entry in entries) > 1:
            raise IndexError("an index can hold only one ellipsis")

        basic, positions = [], []
        self.picks: dict[int, Any] = {}  # by axis of the view: 0 for an integer, or an index tensor
        axis = view_axis = 0
        for position, entry in enumerate(entries):
            part = entry
            if entry is not None and entry is not ... and not isinstance(entry, slice):
                positions.append(position)
                self.picks[view_axis], part = _pick(entry, axis, shape[axis])
            basic.append(part)
            covered = len(shape) - named if entry is ... else 1
            axis += 0 if entry is None else covered
            view_axis += covered
        self.basic_key = tuple(basic)
        self.view = _core.basic_index(x, self.basic_key)
        self.place = min(self.picks)  # of the indices' axes in the result, unless they go first
        # Only an ellipsis of no axes parts the picks without the gather seeing it.
        self.picks_go_first = positions[-1] - positions[0] >= len(positions)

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
        kept = [length for axis, length in enumerate(self.view.shape) if axis not in self.picks]
        return (*kept[:place], *picked, *kept[place:])


class _Window(NamedTuple):
    """The part of a key whose positions are inputs of a captured step, and the key that is left."""

    axes: list[int]
    starts: list[Tensor]
    lengths: list[int]
    key: tuple[Any, ...]


def _moving_span(entry: Any, length: int) -> tuple[Any, int, Any] | None:
    """The start and the length of what a stand-in picks on an axis, and what picks it from that."""
    if isinstance(entry, StandIn):
        return (entry, 1, 0) if isinstance(entry, int) and 0 <= entry < length else None
    if not isinstance(entry, slice) or not isinstance(entry.start, StandIn):
        return None
    start, stop = entry.start, entry.stop
    is_inside = isinstance(start, int) and isinstance(stop, int) and 0 <= start < stop <= length
    return (start, int(stop - start), slice(None, None, entry.step)) if is_inside else None


def _window(x: Tensor, key: Any) -> _Window | None:
    """So that x[i] and x[i : i + n] can be replayed for another i. Other keys look at the value."""
    entries = list(key) if isinstance(key, tuple) else [key]
    if not all(each is None or each is ... or isinstance(each, int | slice) for each in entries):
        return None
    shape, axis, window = x.shape, 0, _Window([], [], [], ())
    named = sum(entry is not None and entry is not ... for entry in entries)
    for position, entry in enumerate(entries):
        goes_up = not isinstance(entry, slice) or entry.step is None or entry.step > 0
        if goes_up and 0 <= axis < len(shape) and (span := _moving_span(entry, shape[axis])):
            start, length, entries[position] = span
            window.axes.append(axis)
            window.starts.append(asarray(start, device=x.device))
            window.lengths.append(length)
        axis += len(shape) - named if entry is ... else entry is not None
    return window._replace(key=tuple(entries)) if window.axes else None


def get(x: Tensor, key: Any) -> Tensor:
    if open_tapes and (window := _window(x, key)):
        x, key = _core.dynamic_slice(x, *window[:3]), window.key
    if (part := _core.basic_index(x, key)) is not NotImplemented:
        return part
    entries = _entries(x, key)
    if (part := _core.basic_index(x, entries)) is not NotImplemented:
        return part
    selection = _Selection(x, entries)
    indices = selection.indices(x)
    part = _core.gather(selection.view, list(selection.picks), indices)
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


def _fit(value: Tensor, shape: Shape) -> Tensor:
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
    value = operand(new, x)
    if open_tapes and (window := _window(x, key)):
        part = updated(_core.dynamic_slice(x, *window[:3]), window.key, value)
        return _core.dynamic_update_slice(x, part, window.axes, window.starts)
    if (result := _core.basic_update(x, key, value)) is not NotImplemented:
        return result
    entries = _entries(x, key)
    if (result := _core.basic_update(x, entries, value)) is not NotImplemented:
        return result
    value = _core.astype(value, x.dtype)
    if len(entries) == 1 and _is_mask(entries[0]):
        return _set_masked(x, entries[0], value)

    selection = _Selection(x, entries)
    indices = selection.indices(x)
    value = _fit(value, selection.result_shape(indices))
    if move := selection.misplaced_axes(indices):
        value = _ops.moveaxis(value, move[1], move[0])
    view = _core.scatter(selection.view, value, list(selection.picks), indices)
    return _core.basic_update(x, selection.basic_key, view)
