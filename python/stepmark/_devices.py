"""Devices, and which one is the default."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import TYPE_CHECKING

from . import _core


class Device:
    """A context on "cpu", "cpu:1", "ref" or "vulkan". It stays open until the process ends."""

    __slots__ = ("_handle", "name")
    _handle: _core.Capsule
    name: str

    def __new__(cls, name: str) -> Device:
        if name not in _opened:
            device = super().__new__(cls)
            device._handle, device.name = _core.device_open(name)
            _opened[name] = _opened.setdefault(device.name, device)
        return _opened[name]

    if not TYPE_CHECKING:  # for which every attribute would then exist

        def __getattr__(self, attribute: str) -> _core.Capsule:
            """Opens it again after a fork: the same context, or a new one if that was closed."""
            if attribute != "_handle":
                raise AttributeError(f"'Device' object has no attribute {attribute!r}")
            self._handle, _ = _core.device_open(self.name)
            return self._handle

    def __repr__(self) -> str:
        return f"Device({self.name!r})"

    def __reduce__(self) -> tuple[type[Device], tuple[str]]:
        return Device, (self.name,)


DeviceLike = Device | str | None

_opened: dict[str, Device] = {}
_default_name = "cpu"


def resolve(device: DeviceLike) -> Device:
    if isinstance(device, Device):
        return device
    return Device(_default_name if device is None else device)


def handle_of(device: DeviceLike) -> _core.Capsule:
    return resolve(device)._handle


def default_device() -> Device:
    """The device that `device=None` stands for. It is "cpu" at first."""
    return resolve(None)


def set_default_device(device: Device | str) -> None:
    """Changes the default device, for all threads."""
    global _default_name
    _default_name = resolve(device).name


def available_devices() -> dict[str, str]:
    """The name and the description of each device that can be opened."""
    return dict(_core.available_devices())


def opened_devices() -> set[Device]:
    return set(_opened.values())


def _forget_handles() -> None:
    for device in opened_devices():
        with suppress(AttributeError):
            del device._handle


os.register_at_fork(after_in_child=_forget_handles)
