"""Seeing and steering how steps are captured: reports, strict mode and callbacks."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from . import _core
from ._devices import DeviceLike, handle_of, resolve
from ._graph import CAUSES, hash_halves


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
