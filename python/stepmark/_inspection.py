"""The array API standard's inspection namespace."""

from __future__ import annotations

from . import _dtypes
from ._devices import Device, DeviceLike, available_devices, default_device
from ._dtypes import DType

MAX_RANK = 8


class Info:
    """What `__array_namespace_info__()` returns."""

    def capabilities(self) -> dict[str, bool | int]:
        return {
            "boolean indexing": False,
            "data-dependent shapes": False,
            "max dimensions": MAX_RANK,
        }

    def default_device(self) -> Device:
        return default_device()

    def devices(self) -> tuple[Device, ...]:
        return tuple(map(Device, available_devices()))

    def default_dtypes(self, *, device: DeviceLike = None) -> dict[str, DType]:
        integer = _dtypes.int64
        return {"real floating": _dtypes.float32, "integral": integer, "indexing": integer}

    def dtypes(
        self, *, device: DeviceLike = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        """The standard's own dtypes, which leaves out the half types."""
        return {
            name: dtype
            for name, dtype in _dtypes.BY_NAME.items()
            if "float16" not in name and (kind is None or _dtypes.isdtype(dtype, kind))
        }
