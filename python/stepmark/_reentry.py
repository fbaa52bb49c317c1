"""Refuses a gradient that would have to pass through NumPy or `math`.

In `np.exp(x) * x`, the value of `x` leaves the graph and comes back as a constant, so half of the
gradient is missing. Reading a value is always allowed, since that is how a loss is logged. But host
data that comes back after a read gets a gradient rule that raises. The rule is only called if a
loss depends on that data and the gradient is asked of something behind the read.

Data is taken to come from a read on either of these grounds:

- It says so. NumPy passes a `_derived.Array` on to its views and results, with the read's `Source`.
- It is new since the read, which was in the same line, the same `forward`, or the same function
  under `grad`.
"""

from __future__ import annotations

import math
import sys
from _thread import get_ident
from _weakref import ReferenceType  # weakref.ref, without the time that its module takes to import
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from types import BuiltinFunctionType, FrameType
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from . import _core, _dtypes, _ops

if TYPE_CHECKING:
    from ._tensor import Tensor

_MESSAGE = (
    "the gradient would be incomplete: the loss uses a value that left the graph, for NumPy or "
    "Python, and came back as a constant. Compute it with stepmark's functions; or if it is meant "
    "as a constant, or only for a log, read stop_gradient(x)"
)

# A source holds a tensor's history, so a list of a million logged arrays must not hold them all.
_MOST_SOURCES = 16
# Between a line of the user's and the read, a library such as SciPy has a few frames of its own.
_MOST_FRAMES = 12
# Of one container in a variable. A data set in a list would make every read slow.
_MOST_ITEMS = 256


def _refuse(outputs: list[Tensor], operands: list[Tensor]) -> list[Tensor | None]:
    raise RuntimeError(_MESSAGE)


def _pass_on(outputs: list[Tensor], operands: list[Tensor]) -> list[Tensor | None]:
    return [outputs[1], operands[1]]


def _guarded(tensor: Tensor, origins: Iterable[Tensor | None]) -> Tensor:
    """The same value and gradient, except that a gradient towards `origins` is refused."""
    origins = [x for x in origins if x is not None and x.device is tensor.device]
    if not origins or not _dtypes.isdtype(tensor.dtype, _dtypes.FLOATING):
        return tensor
    gate = _core.custom_gradient(_ops.zeros((), device=tensor.device), origins, _refuse, True)
    return _core.custom_gradient(tensor, (tensor, gate), _pass_on, True)


# ---- Data that knows where it came from ----


class Source:
    """A tensor that was read, until the next mark or gradient puts its value in the past."""

    def __init__(self, x: Tensor, *, holds: bool = True) -> None:
        """A watched tensor is never held, since a copy would keep its old value in memory."""
        self._device = x.device
        self._time = self._now()
        self._tensor: Callable[[], Tensor | None] = ReferenceType(x)
        if holds and not x.is_watched:
            value = x.copy()
            self._tensor = lambda: value
        if holds:
            if len(_sources) == _MOST_SOURCES and (oldest := _sources[0]()):
                oldest._tensor = lambda: None
            _sources.append(ReferenceType(self))

    def tensor(self) -> Tensor | None:
        x = self._tensor() if self._now() == self._time else None
        try:
            return x if x is not None and _core.needs_gradient(x) else None
        except Exception:  # A failed run or a discard took its value, and not the array's.
            return None

    def _now(self) -> tuple[int, int]:
        return _core.step_count(self._device._handle), _core.gradients_taken()


_sources: deque[ReferenceType[Source]] = deque(maxlen=_MOST_SOURCES)


def _bases(value: Any) -> Iterator[Any]:
    """Any object and, for an array, those that it is a view of. None of its own code is run."""
    numpy = sys.modules.get("numpy")
    yield value
    while numpy and issubclass(type(value), numpy.ndarray) and value.base is not None:
        value = value.base
        yield value


# ---- Data that is new since a read ----


class _Read(NamedTuple):
    tensor: Callable[[], Tensor | None]
    reaches_numbers: bool  # whether Python floats may have come from it, as well as arrays


class _Function:
    """A call of a function under `grad`."""

    def __init__(self, arguments: list[Tensor], frame: FrameType) -> None:
        self.arguments, self.frame = arguments, frame
        self.reads: list[_Read] = []
        self.known: dict[int, object] = {}  # what its code could see at the first read


class _Thread:
    def __init__(self) -> None:
        self.functions: list[_Function] = []
        self.last_read: _Read | None = None
        self.places: dict[tuple[int, int], int] = {}  # of that read: by `_place`, how far on


_threads: dict[int, _Thread] = {}  # those with a read that host data might come from, or in `grad`


def _settle(thread: _Thread) -> None:
    """Python floats are only looked at while a read is open, since that slows tracing down."""
    if not thread.functions and not thread.last_read:
        _threads.pop(get_ident(), None)
    _core.report_floats(thread.last_read is not None or any(f.reads for f in thread.functions))


@contextmanager
def differentiating(arguments: list[Tensor]) -> Iterator[None]:
    """Surrounds the call of a function whose gradient with respect to these will be taken."""
    thread = _threads.setdefault(get_ident(), _Thread())
    thread.functions.append(_Function(arguments, sys._getframe(2)))
    try:
        yield
    finally:
        thread.functions.pop()
        _settle(thread)


def _user_frames(until: FrameType | None = None) -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame and frame is not until:
        if frame.f_globals.get("__package__") != __package__:
            yield frame
        frame = frame.f_back


def _place(frame: FrameType) -> tuple[int, int]:
    """The frame and its line. The whole of a module's `forward` counts as line 0."""
    return id(frame), 0 if frame.f_code.co_name == "forward" else frame.f_lineno


def _variables(frame: FrameType, with_assigned: bool) -> list[object]:
    code = frame.f_code
    assigned = (
        () if with_assigned else code.co_varnames[code.co_argcount + code.co_kwonlyargcount :]
    )
    own = [value for name, value in frame.f_locals.items() if name not in assigned]
    return own + [frame.f_globals[name] for name in code.co_names if name in frame.f_globals]


def _visible(frames: Iterable[FrameType], with_assigned: bool = True) -> dict[int, object]:
    """The variables of some frames, and their attributes and items, by `id`."""
    values: list[Any] = []
    for frame in frames:
        for value in _variables(frame, with_assigned):
            inner = value if isinstance(value, dict | list | tuple) else _attributes(value)
            items = inner.values() if isinstance(inner, Mapping) else inner
            values += [value, *islice(items, _MOST_ITEMS)]
    return {id(base): base for value in values for base in _bases(value)}


def _attributes(value: object) -> Mapping[str, Any]:
    try:
        return cast("Mapping[str, Any]", object.__getattribute__(value, "__dict__"))
    except AttributeError:
        return {}


def _is_among(value: object, known: dict[int, object]) -> bool:
    if isinstance(value, list | tuple) and id(value) not in known:
        return all(type(part) in (bool, int) or _is_among(part, known) for part in value)
    if type(value) is float and any(_has_literal(frame, value) for frame in _frames_near()):
        return True
    return any(id(base) in known for base in _bases(value))


def _frames_near() -> Iterator[FrameType]:
    """With the package's own, whose functions have literals too."""
    frame: FrameType | None = sys._getframe()
    for _ in range(2 * _MOST_FRAMES):
        if frame := frame and frame.f_back:
            yield frame


def _has_literal(frame: FrameType, number: float) -> bool:
    groups = (each if type(each) is tuple else (each,) for each in frame.f_code.co_consts)
    return any(literal is number for group in groups for literal in group)


def _uses_math(frame: FrameType) -> bool:
    named = map(frame.f_globals.get, frame.f_code.co_names)
    owners = (each.__self__ if type(each) is BuiltinFunctionType else each for each in named)
    return any(owner is math for owner in owners)


def note_read(x: Tensor, *, as_array: bool) -> None:
    """Called for each read that hands the user's code floats."""
    if not _core.needs_gradient(x):
        return
    thread = _threads.get(get_ident()) or _Thread()
    frames = list(islice(_user_frames(), _MOST_FRAMES))
    is_input = x.is_watched or any(x is each for f in thread.functions for each in f.arguments)
    # A number that was computed is as a rule a loss, on its way to a log.
    reaches_numbers = is_input or (not as_array and any(map(_uses_math, frames[:1])))
    if not as_array and not reaches_numbers:
        return
    for function in thread.functions:
        if not function.reads:
            function.known = _visible(_user_frames(function.frame))
        function.reads.append(_Read(x.copy().copy, reaches_numbers))
    thread.last_read = _Read(Source(x, holds=False).tensor, reaches_numbers)
    thread.places = {_place(frame): frame.f_lasti for frame in frames}
    _threads[get_ident()] = thread
    _settle(thread)


def _reads_behind(value: object, thread: _Thread) -> list[_Read]:
    reads = [
        read
        for function in thread.functions
        if function.reads and not _is_among(value, function.known)
        for read in function.reads
    ]
    if thread.last_read:
        frames = list(islice(_user_frames(), _MOST_FRAMES))
        went_on = [f.f_lasti >= thread.places.get(_place(f), sys.maxsize) for f in frames]
        if went_on and went_on[0]:
            if not _is_among(value, _visible(frames[:1], with_assigned=_place(frames[0])[1] > 0)):
                reads.append(thread.last_read)
        elif not any(on and not _place(f)[1] for f, on in zip(frames, went_on, strict=True)):
            thread.last_read = None
            _settle(thread)
    return [read for read in reads if read.reaches_numbers or type(value) is not float]


def entered(tensor: Tensor, value: object) -> Tensor:
    """`tensor`, which was just made from `value`: host data, or a tensor read as a number."""
    if isinstance(value, _core.TensorBase):
        return _guarded(tensor, [cast("Tensor", value)] if _core.needs_gradient(value) else [])
    derived = sys.modules.get("stepmark._derived")
    arrays = [base for base in _bases(value) if type(base) is derived.Array] if derived else []
    origins = [source.tensor() for array in arrays if (source := array._stepmark_source)]
    if (thread := _threads.get(get_ident())) and _dtypes.isdtype(tensor.dtype, _dtypes.FLOATING):
        origins += [read.tensor() for read in _reads_behind(value, thread)]
    return _guarded(tensor, origins) if origins else tensor


_core.set_entry_listener(entered)
