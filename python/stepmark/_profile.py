"""Where a step's time goes, and where its numbers go wrong."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from . import _core
from ._devices import DeviceLike, handle_of, opened_devices
from ._files import Path
from ._tensor import Tensor

_NAN_CHECKS = ("off", "results", "all")


class Profile:
    """What `profile` recorded. It can be read once that block has ended."""

    __module__ = "stepmark"
    _handle: _core.Capsule = None

    def _finished(self) -> _core.Capsule:
        if self._handle is None:
            raise RuntimeError("the profile is still recording")
        return self._handle

    def summary(self) -> str:
        """A table of the kernels by total time, with each one's share, GFLOP/s and GB/s."""
        return _core.profile_summary(self._finished())

    def save(self, path: Path) -> None:
        """Writes a Chrome trace, which Perfetto opens."""
        _core.profile_save(self._finished(), path)

    def values(self) -> list[tuple[str, int, Tensor]]:
        """The name, the step and the value of everything that was logged, in order."""
        return _core.profile_values(self._finished(), handle_of(None))

    @property
    def dropped(self) -> int:
        """The number of events that did not fit."""
        return _core.profile_dropped(self._finished())


@contextmanager
def profile(
    path: Path | None = None, *, values: str | None = None, max_bytes: int = 0
) -> Iterator[Profile]:
    """Records every device. At the end it waits for the queued runs, and saves to `path`.

    `values` logs the value of each node whose "scope/op" starts with it, which is slow.
    """
    recording = Profile()
    _core.profile_begin(max_bytes, values is not None, values or "")
    try:
        yield recording
        for device in opened_devices():
            _core.wait(device._handle)
    finally:
        recording._handle = _core.profile_end()
    if path is not None:
        recording.save(path)


def set_step_name(name: str | None, device: DeviceLike = None) -> None:
    """Names, in profiles, the steps that are cut from now on."""
    _core.set_step_name(handle_of(device), name or "")


def set_nan_check(check: Literal["off", "results", "all"], device: DeviceLike = None) -> None:
    """Has a sync, wait or read raise FloatingPointError for an op that makes a NaN or an infinity.

    "results" overlooks those that reach no result. Checking is slow.
    """
    if check not in _NAN_CHECKS:
        raise ValueError(f"set_nan_check: got {check!r}; expected one of {_NAN_CHECKS}")
    _core.set_nan_check(handle_of(device), _NAN_CHECKS.index(check))
