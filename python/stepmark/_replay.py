"""`replayed`: decides whether a call is replayed, captured or only traced, and keeps captures.

All three give the same values. A capture is filed under the form of the call's arguments, and is
used when its guards hold.
"""

from __future__ import annotations

import functools
import threading
import weakref
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from . import _core
from ._devices import Device, resolve
from ._replay_capture import Capture, devices_of
from ._replay_guards import Unwalked
from ._replay_inputs import CONSTANTS, Call, Loan, is_data
from ._replay_tape import UnreplayableError, is_number

# What one function keeps. The least recently used capture goes first, and the newest always stays.
MOST_CAPTURES = 64
MOST_BYTES = 64 << 20
MOST_CAPTURES_OF_A_FORM = 8  # since a call tests their guards one after the other

# A capture costs much more than tracing. Once this many have gone unused, each further one doubles
# the number of calls that are only traced before the next, up to the longest pause.
PATIENCE = 16
LONGEST_PAUSE = 256

_Result = TypeVar("_Result")


class _Thread(threading.local):
    is_in_step = False


_thread = _Thread()


@dataclass(eq=False)
class _Entry:
    form: tuple[object, ...]
    capture: Capture
    objects: list[object] = field(default_factory=list)  # whose ids are in the form; weak if can be
    was_used: bool = False


class _Replays(Unwalked):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._lock = threading.Lock()
        self._entries: dict[_Entry, None] = {}  # least recently used first
        self._by_form: dict[tuple[object, ...], list[_Entry]] = {}  # most recently used first
        self._varying: set[str] = set()  # places that have held one tensor or number, then another
        self._unused = self._pause = 0
        self._devices: set[Device] = set()  # that the last capture found
        self._why_none = "it was the first"  # if a call finds no capture of its form
        self.counts: Counter[str] = Counter()
        self.last_reason = ""

    def __call__(self, call: Call) -> Any:
        if not self._lock.acquire(blocking=False):
            return self._trace(call, "another thread was calling it")
        try:
            return self._dispatch(call)
        finally:
            self._lock.release()

    def _dispatch(self, call: Call) -> Any:
        form = tuple(call.inputs.form)
        reasons = []
        for rank, entry in enumerate(self._by_form.get(form, ())[:]):
            if self._pause > 0 and rank > 0 and not entry.was_used:  # or each would slow tracing
                continue
            try:
                result = entry.capture.run(entry.capture.prepare(call))
            except UnreplayableError as error:
                reasons.append(str(error))
            else:
                self._note_use(entry)
                return result
        if self._pause > 0:
            self._pause -= 1
            return self._trace(call, None)
        return self._capture(call, form, reasons[0] if reasons else self._why_none)

    def _note(self, outcome: str, reason: str | None) -> None:
        self.counts[outcome] += 1
        if reason is not None:
            self.last_reason = f"{outcome} because {reason}"

    def _note_use(self, entry: _Entry) -> None:
        self.counts["replayed"] += 1
        if not entry.was_used:
            entry.was_used = True
            self._unused, self._pause = max(min(self._unused, PATIENCE) - 2, 0), 0
        if entry in self._entries and next(reversed(self._entries)) is not entry:
            self._remove(entry)
            self._insert(entry)

    def inline(self, call: Call) -> Any:
        if not call.inputs.arrays:
            return self._function(*call.arguments, **call.keywords)
        loan = Loan(call.inputs)
        arguments, keywords = loan.lend_arguments(call)
        try:
            return self._function(*arguments, **keywords)
        finally:
            loan.take_back()

    def _trace(self, call: Call, reason: str | None) -> Any:
        self._note("traced", reason)
        devices = devices_of(map(call.inputs.parts.__getitem__, call.inputs.tensors))
        result = self.inline(call)
        for device in devices | self._devices or {resolve(None)}:
            _core.mark_step(device._handle)
            _core.sync(device._handle)
        return result

    def _capture(self, call: Call, form: tuple[object, ...], reason: str) -> Any:
        self._unused += 1
        if self._unused > PATIENCE:
            self._pause = min(1 << min(self._unused - PATIENCE, 16), LONGEST_PAUSE)
        for entry in self._by_form.get(form, ())[:]:
            if self._learn_from(entry.capture):
                self._remove(entry)
        try:
            capture = Capture(self._function, call, self._is_input)
            self._devices = capture.devices
            capture.begin()
        except UnreplayableError as error:
            refusal: str | None = str(error)
            capture = None
        if capture is None:
            return self._trace(call, refusal)
        result, refusal = capture.record(self._function, call)
        self._note("traced" if refusal else "captured", refusal or reason)
        if self._learn_from(capture) or refusal:
            self._why_none = "the step before it set up or replaced what it reaches"
        else:
            self._why_none = "its arguments' form, the default device or no_grad had changed"
            self._keep(_Entry(form, capture), call)
        _core.sync(capture.device._handle)
        return result

    def _is_input(self, name: str, value: object) -> bool:
        """An optimizer's rate is expected to change. Any other place must show that it does."""
        return (name in self._varying or name.endswith(".lr")) and is_data(value)

    def _learn_from(self, capture: Capture) -> bool:
        """Notes the places that vary. Tells if the capture needs an object that was replaced."""
        is_obsolete = False
        for place, old, new in capture.snapshot.changes():
            if is_data(old) and is_data(new):
                self._varying.add(place.name)
                is_obsolete = True
            is_obsolete |= type(old) not in CONSTANTS and not is_number(old)
        return is_obsolete

    def _keep(self, entry: _Entry, call: Call) -> None:
        forget = functools.partial(_forget, weakref.ref(self), weakref.ref(entry))
        for position in call.inputs.objects:
            try:
                entry.objects.append(weakref.ref(call.inputs.parts[position], forget))
            except TypeError:
                entry.objects.append(call.inputs.parts[position])
        self._insert(entry)
        for surplus in self._by_form[entry.form][MOST_CAPTURES_OF_A_FORM:]:
            self._remove(surplus)
        entries = list(self._entries)
        while len(entries) > MOST_CAPTURES or (len(entries) > 1 and self.bytes() > MOST_BYTES):
            self._remove(entries.pop(0))

    def _insert(self, entry: _Entry) -> None:
        self._entries[entry] = None
        self._by_form.setdefault(entry.form, []).insert(0, entry)

    def _remove(self, entry: _Entry) -> None:
        self._entries.pop(entry, None)
        if others := [each for each in self._by_form.pop(entry.form, ()) if each is not entry]:
            self._by_form[entry.form] = others

    def bytes(self) -> int:
        return sum(entry.capture.bytes for entry in list(self._entries))

    def report(self) -> str:
        counts = (f"{self.counts[each]} {each}" for each in ("replayed", "captured", "traced"))
        kept = f"Captures kept: {len(self._entries)}, of {self.bytes()} bytes."
        last = f" The last that was not replayed was {self.last_reason}." if self.counts else ""
        logs = {name for entry in list(self._entries) for name in entry.capture.snapshot.logs}
        skipped = f" Replays add nothing to {', '.join(sorted(logs))}." if logs else ""
        return f"Calls: {', '.join(counts)}.{last} {kept}{skipped}"


def _forget(replays: weakref.ref[_Replays], entry: weakref.ref[_Entry], _: object) -> None:
    """An object among the arguments is gone, so no call can have that form again."""
    if (owner := replays()) and (stale := entry()):
        owner._remove(stale)


def replayed(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """Makes each call of a function or method one whole step, marked and synced.

    The step is traced once and then replayed, with the values that tracing it again would give. It
    is captured again when something that it depends on has changed, and simply traced if it cannot
    be replayed; `explain_replay` says why. Arrays among the arguments arrive as tensors.
    """
    replays = _Replays(function)

    @functools.wraps(function)
    def step(*arguments: Any, **keywords: Any) -> Any:
        if _thread.is_in_step:  # of which this call is then a part
            return replays.inline(Call(arguments, keywords))
        _thread.is_in_step = True
        try:
            return replays(Call(arguments, keywords))
        finally:
            _thread.is_in_step = False

    vars(step)["_replays"] = replays
    return step


def explain_replay(function: Callable[..., Any]) -> str:
    """How the calls of a `replayed` function have gone, and why the last one was not a replay."""
    replays = getattr(function, "_replays", None)
    if not isinstance(replays, _Replays):
        raise TypeError(f"explain_replay: got {function!r}; expected a result of replayed")
    return replays.report()
