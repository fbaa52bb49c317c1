"""One captured call of a function: what it assumed, what it did, and how to do that again.

The library records the step's graph, and guards the tensors. This adds the Python around it. A
`Snapshot` guards what the function can reach. A `Tape` holds the rest, in two halves. The first
tests the call's inputs and makes tensors of its numbers. The second, which follows the run, builds
the result and repeats what the function stored in variables and attributes.
"""

from __future__ import annotations

import gc
import math
import operator
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from . import _core
from ._devices import Device, resolve
from ._replay_guards import MISSING, Place, Snapshot
from ._replay_inputs import (
    CONSTANTS,
    Call,
    Inputs,
    Loan,
    entries,
    is_tuple,
    items_of,
    make_tuple,
    without_stand_ins,
)
from ._replay_tape import StandIn, Tape, UnreplayableError, is_number, open_tapes, position_on
from ._tensor import Tensor, _rebuild

# Code with one of these names could tell a stand-in from a number.
_NEEDS_TRUE_NUMBERS = frozenset({"type", "Decimal", "json", "dump", "dumps"})


def devices_of(tensors: Iterable[Tensor]) -> set[Device]:
    """But for those that hold an error, which is raised only if the step uses them."""
    names = set()
    for x in tensors:
        with suppress(Exception):
            names.add(_core.device_of(x))
    return set(map(Device, names))


def _reason(answer: object) -> str | None:
    """The extension answers a refusal with the library's message."""
    return re.sub(r"^\w+: ", "", answer) if isinstance(answer, str) else None


def _accept(answer: object) -> None:
    if reason := _reason(answer):
        raise UnreplayableError(reason)


def _bytes_of(x: Tensor) -> int:
    return math.prod(x.shape) * x.dtype.itemsize


class Capture:
    """Made before the call that it is to capture. It can run once `record` has said so."""

    def __init__(
        self, function: Callable[..., Any], call: Call, is_input: Callable[[str, object], bool]
    ) -> None:
        objects = (call.inputs.parts[position] for position in call.inputs.objects)
        roots = {f"the {type(x).__name__} #{i}": x for i, x in enumerate(objects)}
        if call.arguments and any(x is call.arguments[0] for x in roots.values()):
            roots = {"self": call.arguments[0], **roots}
        self.snapshot = Snapshot({"the function": function, **roots}, is_input)
        inputs = self._inputs(call)
        self._form = inputs.form
        self._tape = Tape(len(inputs.parts))
        tensors = [*self.snapshot.tensors, *(inputs.parts[each] for each in inputs.tensors)]
        self.devices = devices_of(tensors) or {resolve(None)}
        self.device = next(iter(self.devices))
        self.bytes = self.snapshot.array_bytes
        self._replay: Any = None
        self._tensors: list[int] = []  # on the tape: the inputs of the graph that are given
        self._numbers: list[int] = []  # and those that are made of numbers
        self._middle = self._result = 0  # where its second half begins, and the result
        self._outputs: list[tuple[Tensor, Tensor]] = []  # that a run assigns to, each with a blank

    def _inputs(self, call: Call) -> Inputs:
        """The call's, and then what the places that vary hold now."""
        inputs = call.inputs.continued()
        for place in self.snapshot.inputs:
            inputs.add(place.read())
        return inputs

    # ---- Replaying ----

    def prepare(self, call: Call) -> list[Any]:
        """The first half of the tape. Raises UnreplayableError unless the guards hold."""
        self.snapshot.check()
        inputs = self._inputs(call)
        if inputs.form != self._form:
            names = ", ".join(place.name for place in self.snapshot.inputs)
            raise UnreplayableError(f"there is another type or shape in {names}")
        values = inputs.parts
        try:
            self._tape.run(values, self._middle)
        except (ArithmeticError, ValueError) as error:  # which tracing raises in its proper place
            raise UnreplayableError(f"a number is out of range: {error}") from None
        return values

    def run(self, values: list[Any]) -> Any:
        """Raises UnreplayableError, having done nothing, unless the library's guards hold too."""
        tensors, numbers = list(map(values.__getitem__, self._tensors)), []
        for position in self._numbers:
            numbers.append(values[position])
            values[position] = None
        step = _core.step_count(self.device._handle)
        try:
            answer = _core.replay_run(self._replay, tensors, numbers)
        except BaseException:
            # As when a traced step fails to sync: the step is marked, and its Python has run.
            if _core.step_count(self.device._handle) != step:
                with suppress(Exception):
                    self._finish(values)
            raise
        if answer is not None:
            _accept(answer)
        return self._finish(values)

    def _finish(self, values: list[Any]) -> Any:
        self._tape.run(values, len(self._tape))
        for output, blank in self._outputs:  # or it would hold the result's memory
            output.assign(blank)
        return values[self._result]

    # ---- Capturing ----

    def begin(self) -> None:
        """Raises UnreplayableError if the call cannot be captured."""
        if len(self.devices) > 1:
            raise UnreplayableError("it reaches tensors on several devices")
        _accept(_core.capture_begin(self.device._handle))

    def record(self, function: Callable[..., Any], call: Call) -> tuple[Any, str | None]:
        """Calls the function and marks its step. Gives its result, and any reason not to replay."""
        recorder = _Recorder(self.snapshot, self._inputs(call), self._tape)
        try:
            result, reason = recorder.call(function, call)
        except BaseException:
            with suppress(Exception):
                _core.capture_end(self.device._handle, [], [])
            raise
        self._middle, self._result = recorder.middle, recorder.result
        self._tensors, self._numbers = recorder.tensors, list(self._tape.tensors)
        self.bytes += recorder.pinned_bytes
        parts, outputs = recorder.inputs.parts, recorder.outputs
        del recorder

        numbers = [self._tape.tensors.pop(position) for position in self._numbers]
        tensors = [parts[position] for position in self._tensors]
        self._replay = _core.capture_end(self.device._handle, tensors, numbers)
        if devices_of(outputs) - self.devices:
            reason = "it makes tensors on another device"
        if reason := reason or _reason(self._replay):
            return result, reason

        # A run assigns to every tensor that the step made. So the caller gets new ones, as from a
        # replay, and none of the step's own may be left.
        self._outputs = [(x, _core.from_host(x.device._handle, x.dtype, 0, b"")) for x in outputs]
        values = parts.copy()
        self._tape.run(values, self._middle)
        result = self._finish(values)
        return result, self._account()

    def _account(self) -> str | None:
        held, results = _core.replay_info(self._replay)
        self.bytes += held
        if results > len(self._outputs):
            gc.collect()
            if _core.replay_info(self._replay)[1] > len(self._outputs):
                return "it keeps a new tensor in a place that cannot be seen"
        return None


class _Recorder:
    """Calls the function, and writes on the tape what it depends on and what it leaves behind."""

    def __init__(self, snapshot: Snapshot, inputs: Inputs, tape: Tape) -> None:
        self._snapshot, self.inputs, self._tape = snapshot, inputs, tape
        can_tell = not _NEEDS_TRUE_NUMBERS.isdisjoint(snapshot.names)
        self._loan = Loan(inputs, tape, pins_numbers=can_tell)
        self._positions = dict(inputs.positions)  # on the tape, by id
        self._building: set[int] = set()
        self.tensors: list[int] = []
        self.outputs: list[Tensor] = []
        self.middle = self.result = self.pinned_bytes = 0

    def call(self, function: Callable[..., Any], call: Call) -> tuple[Any, str | None]:
        snapshot, loan = self._snapshot, self._loan
        logged = {name: len(log) for name, log in snapshot.logs.items() if isinstance(log, list)}
        open_tapes.add(self._tape)
        arguments, keywords = loan.lend_arguments(call)
        originals = [place.read() for place in snapshot.inputs]
        lent = [loan.lend(x, p.name) for p, x in zip(snapshot.inputs, originals, strict=True)]
        for place, value in zip(snapshot.inputs, lent, strict=True):
            place.write(value)
        result, reason = None, None
        try:
            result = function(*arguments, **keywords)
        finally:
            open_tapes.remove(self._tape)
            stores = [(place, new) for place, _, new in snapshot.changes()]
            for place, original, value in zip(snapshot.inputs, originals, lent, strict=True):
                if place.read() is value:
                    place.write(original)
                else:
                    stores.append((place, place.read()))
            written = loan.take_back()
            try:
                self._guard_inputs()
                self._check_logs(logged)
                self._record_effects(result, stores, written)
            except UnreplayableError as error:
                reason = str(error)
            result = self._take_stand_ins_from(result, stores, written)
        return result, reason

    def _take_stand_ins_from(
        self, result: object, stores: list[tuple[Place, Any]], written: dict[int, Any]
    ) -> Any:
        restore = partial(without_stand_ins, seen=set(), old=self._snapshot.reached)
        for place, value in stores:
            if value is not MISSING:
                place.write(restore(value))
        containers = [self.inputs.parts[position] for position in written]
        containers += (*self._snapshot.reshaped().values(), *self._snapshot.logs.values())
        for container in containers:
            restore(container)
        return restore(result)

    def _guard_inputs(self) -> None:
        """Another object can take an input's place only if the step knew it by that place alone."""
        reached, tensors = self._snapshot.reached, set(self.inputs.tensors)
        free = []
        for position in sorted(set(self.inputs.positions.values()) - set(self.inputs.objects)):
            part = self.inputs.parts[position]
            is_tensor = position in tensors
            if id(part) in reached:
                complaint = "an input was an object that it also reaches in another way"
            elif is_tensor and _core.pending_ops(part) > 0:
                complaint = "it assigns to an input, and that is another tensor now"
                self.pinned_bytes += _bytes_of(part)
            else:
                free.append(position)
                self.tensors += [position] * is_tensor
                continue
            self._tape.guard(position, partial(operator.is_, part), complaint)
        self._tape.add(partial(_require_unreached, reached), *free)
        self.middle = len(self._tape)

    def _check_logs(self, lengths: dict[str, int]) -> None:
        for name, length in lengths.items():
            if _holds_data(self._snapshot.logs[name][length:], set()):
                raise UnreplayableError(f"it appends tensors or its inputs to {name}")

    def _record_effects(
        self, result: object, stores: list[tuple[Place, Any]], written: dict[int, Any]
    ) -> None:
        tape = self._tape
        for name in self._snapshot.reshaped():
            raise UnreplayableError(f"it adds to {name}, removes from it or writes into it")
        self.result = self._build(result, "returns")
        for place, value in stores:
            tape.add(place.write, self._build(value, f"sets {place.name} to"))
        for position, new in written.items():
            if new is None:
                raise UnreplayableError("it changes the length or the keys of an input")
            for key, value in new.items():
                value_position = self._build(value, f"sets {key!r} in an input to")
                tape.add(_set_entry, position, tape.constant(key), value_position)

    def _build(self, value: Any, action: str) -> int:
        """Adds the steps that make an object like this one after a run, and gives its position."""
        if type(value) in CONSTANTS or is_number(value):
            return position_on(self._tape, value)
        if id(value) in self._building:
            raise UnreplayableError(f"it {action} an object that holds itself")
        if id(value) not in self._positions:
            self._building.add(id(value))
            self._positions[id(value)] = self._build_new(value, action)
            self._building.remove(id(value))
        return self._positions[id(value)]

    def _build_new(self, value: Any, action: str) -> int:
        tape, kind = self._tape, type(value)
        if id(value) in self._snapshot.reached:
            return tape.constant(value)
        if isinstance(value, Tensor) and not kind.__dictoffset__:
            self.outputs.append(Tensor(value))
            return tape.add(partial(_rebuild, kind, value.is_watched, self.outputs[-1]))
        if is_tuple(value):
            return tape.add(partial(make_tuple, kind), *(self._build(x, action) for x in value))
        if (items := items_of(value)) is not None and not hasattr(kind, "default_factory"):
            children = entries(items)
            positions = [self._build(child, action) for child in children.values()]
            return tape.add(partial(_make_container, kind, list(children)), *positions)
        what = "nothing" if value is MISSING else f"a new {kind.__name__}"
        raise UnreplayableError(f"it {action} {what}, which a replay cannot do")


def _require_unreached(reached: set[int], *inputs: object) -> None:
    if not reached.isdisjoint(map(id, inputs)):
        raise UnreplayableError("an input is an object that it also reaches in another way")


def _holds_data(tree: Any, seen: set[int]) -> bool:
    if isinstance(tree, Tensor | StandIn):
        return True
    items = tree if is_tuple(tree) else items_of(tree)
    if items is None or id(tree) in seen:
        return False
    seen.add(id(tree))
    return any(_holds_data(child, seen) for child in entries(items).values())


def _set_entry(container: object, key: object, value: object) -> None:
    items_of(container)[key] = value


def _make_container(kind: Any, keys: list[object], *children: object) -> object:
    if kind is list:
        return list(children)
    container = kind.__new__(kind)
    items_of(container).update(zip(keys, children, strict=True))
    return container
