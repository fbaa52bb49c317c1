"""Seeing and steering how steps are captured: reports, strict mode, callbacks and replay."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from . import _core
from ._devices import Device, DeviceLike, handle_of, resolve
from ._exchange import from_host
from ._graph import CAUSES, hash_halves
from ._tensor import Tensor
from ._trees import Tree, leaves_of, map_leaves


def explain_compile(hash: str | None = None, device: DeviceLike = None) -> str:
    """Why the graph of this hash, or else the latest, was compiled.

    It names Python files and lines for what was traced under `source_locations`.
    """
    halves = (0, 0) if hash is None else hash_halves(hash)
    return _core.explain_compile(handle_of(device), hash is not None, halves)


def live_tensor_report(device: DeviceLike = None) -> str:
    """A table of the live tensors: type, bytes, pending work and name scope."""
    return _core.live_tensor_report(handle_of(device))


def set_strict(
    *, forbid_early_reads: bool = False, max_graphs: int = 0, device: DeviceLike = None
) -> None:
    """Makes errors of a read of unmarked work, and of more graphs than this from now on.

    With no arguments it switches both off.
    """
    _core.set_strict(handle_of(device), forbid_early_reads, max_graphs)


def set_speculation(enabled: bool, device: DeviceLike = None) -> None:
    """Whether an early read keeps the values that the rest of its step used the last time."""
    _core.set_speculation(handle_of(device), enabled)


class SyncEvent(NamedTuple):
    hash: str
    step: int
    cause: str | None
    compiled: bool


_callbacks: dict[str, Callable[[SyncEvent], object] | None] = {}


def _announce(device_name: str, hash: str, step: int, cause: int, compiled: bool) -> None:
    if callback := _callbacks.get(device_name):
        callback(SyncEvent(hash, step, CAUSES[cause], compiled))


def set_sync_callback(
    callback: Callable[[SyncEvent], object] | None, device: DeviceLike = None
) -> None:
    """Calls back on each graph that is synced. Its exceptions go to `sys.unraisablehook`."""
    _callbacks[resolve(device).name] = callback
    _core.listen_to_syncs(handle_of(device), callback is not None, _announce)


def _computed(value: object, device: Device) -> Tensor:
    """A replay's inputs must be data, so even a number is uploaded."""
    if not isinstance(value, Tensor):
        return _computed(from_host(value, None, device), device)
    if value.is_pending:
        _core.sync_tensors([value])
    return value


def _stand_in(x: Tensor) -> Tensor:
    """The same data as a value of its own. A graph has one input for a value, so it could not tell
    an argument from the same tensor passed twice, or also reached as a variable."""
    if x.is_watched:
        raise ValueError(
            "replayed: an argument is watched; let the function reach it as a variable"
        )
    return _core.from_host(x.device._handle, x.dtype, x.shape, _core.read(x))


def _capture(
    function: Callable[..., Tree], arguments: list[Tensor], device: Device
) -> tuple[_core.Capsule, Tree]:
    """The replay, and the tensors to which each of its runs gives the results."""
    _core.mark_step(device._handle)
    inputs = [_stand_in(x) for x in arguments]
    _core.capture_begin(device._handle)
    try:
        result = function(*inputs)
        if any(x.is_pending for x in inputs):
            raise ValueError("replayed: the function assigned to an argument; return the value")
        if result is not None:
            leaves_of(result)  # refuses anything that a replay could not renew
            result = map_leaves(Tensor, result)
    except BaseException:
        with suppress(Exception):
            _core.capture_end(device._handle, inputs)
        raise
    replay = _core.capture_end(device._handle, inputs)
    _core.sync(device._handle)
    return replay, result


def replayed(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """Makes a function one whole step, which is traced once and then replayed, marked and synced.

    The arguments are tensors, arrays or numbers, and reach the function as tensors that it may not
    assign to, with the dtypes that `asarray` gives them: a float is a float32, whatever it meets.
    Each new set of shapes and dtypes is traced anew. It returns a tree of tensors, or None. A
    replay repeats the assignments and draws fresh random numbers, but runs no Python: every other
    number is fixed.
    """
    replays: dict[object, tuple[_core.Capsule, Tree]] = {}

    @functools.wraps(function)
    def step(*arguments: Any) -> Tree:
        device = resolve(next((x.device for x in arguments if isinstance(x, Tensor)), None))
        inputs = [_computed(argument, device) for argument in arguments]
        key = (device, *((x.dtype, x.shape) for x in inputs))
        if key in replays:
            _core.replay_run(replays[key][0], inputs)
        else:
            replays[key] = _capture(function, inputs, device)
        result = replays[key][1]
        return None if result is None else map_leaves(Tensor, result)

    return step
