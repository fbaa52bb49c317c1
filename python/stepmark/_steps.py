"""The life of a step: trace, mark, sync, wait. `device=None` is the default device."""

from __future__ import annotations

from . import _core
from ._devices import DeviceLike, handle_of
from ._tensor import Tensor


def mark_step(device: DeviceLike = None) -> None:
    """Ends a step: cuts the pending work of every tensor that still exists into one graph."""
    _core.mark_step(handle_of(device))


def sync(device: DeviceLike = None) -> None:
    """Hashes each cut graph, finds or compiles its program, and queues it without waiting."""
    _core.sync(handle_of(device))


def sync_tensors(*tensors: Tensor) -> None:
    """Syncs what these tensors of one device need, marked or not, and no more."""
    _core.sync_tensors(tensors)


def wait(device: DeviceLike = None) -> None:
    """Waits for the queued runs; syncs nothing. After a KeyboardInterrupt the runs go on."""
    _core.wait(handle_of(device))


def discard(device: DeviceLike = None) -> None:
    """Drops all work not yet queued. Each tensor gets its last computed value back, or fails."""
    _core.discard(handle_of(device))


def step_count(device: DeviceLike = None) -> int:
    """The number of marks so far, which is also the number of the step being traced."""
    return _core.step_count(handle_of(device))


def synced_hashes(step: int = -1, device: DeviceLike = None) -> list[str]:
    """The hashes of a step's early reads and of its cut. Step -1 is the last one marked."""
    step += step_count(device) if step < 0 else 0
    return _core.synced_hashes(handle_of(device), step) if step >= 0 else []


def live_tensors(device: DeviceLike = None) -> list[Tensor]:
    """New objects for the device's live tensors, oldest first. Assigning to one changes both."""
    return _core.live_tensors(handle_of(device))


def counters(device: DeviceLike = None) -> dict[str, int]:
    """Such as "compiles" and "bytes_in_use". Those that runs count are complete after `wait`."""
    return dict(_core.counters(handle_of(device)))
