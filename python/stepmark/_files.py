"""Weight files: a .npy file is one tensor, and a safetensors file a dict of them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from . import _core
from ._devices import DeviceLike, handle_of
from ._tensor import Tensor

Path = str | os.PathLike[str]

_NPY_MAGIC = b"\x93NUMPY"
_ZERO = b"\xc0\x80"  # how the library's strings hold U+0000


def _encoded(texts: Iterable[object]) -> list[bytes]:
    encoded = []
    for text in texts:
        if not isinstance(text, str):
            raise TypeError(f"save: got {type(text)} in the names or the metadata; expected a str")
        encoded.append(text.encode().replace(b"\0", _ZERO))
    return encoded


def _decoded(text: bytes) -> str:
    return text.replace(_ZERO, b"\0").decode()


def _is_npy(path: Path) -> bool:
    if os.fsdecode(path).endswith(".npy"):
        return True
    if not os.path.isfile(path):  # opening a pipe would wait, and the library says what is wrong
        return False
    with open(path, "rb") as file:
        return file.read(len(_NPY_MAGIC)) == _NPY_MAGIC


def load_with_metadata(path: Path, *, device: DeviceLike = None) -> tuple[Any, dict[str, str]]:
    """As `load`, and the file's metadata."""
    if _is_npy(path):
        return _core.npy_load(handle_of(device), path), {}
    tensors, metadata = _core.safetensors_load(handle_of(device), path)
    named = {_decoded(name): tensor for name, tensor in tensors}
    return named, {_decoded(key): _decoded(value) for key, value in metadata}


def load(path: Path, *, device: DeviceLike = None) -> Any:
    """The Tensor of a .npy file, or a safetensors file's dict of them."""
    return load_with_metadata(path, device=device)[0]


def save(
    path: Path, tensors: Tensor | Mapping[str, Tensor], *, metadata: Mapping[str, str] | None = None
) -> None:
    """Saves a tensor as .npy, or a dict as safetensors. The file is replaced atomically.

    The suffix of another format, such as .npz or .pt, is refused.
    """
    name = os.fsdecode(path)
    if isinstance(tensors, Mapping):
        if name.endswith(".npy"):
            raise TypeError(f"save: got a dict for {name}; a .npy file holds one tensor")
        pairs = metadata or {}
        keys, values = _encoded(pairs.keys()), _encoded(pairs.values())
        _core.safetensors_save(path, _encoded(tensors.keys()), tensors.values(), keys, values)
    elif metadata or name.endswith(".safetensors"):
        raise TypeError(f"save: got one tensor for {name}; safetensors and metadata need a dict")
    else:
        _core.npy_save(path, tensors)
