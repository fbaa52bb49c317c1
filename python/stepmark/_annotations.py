"""Name scopes, source locations and metadata. None of them enters a graph's hash."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from . import _core
from ._tensor import Tensor

KEY_PREFIX = "python:"
"""Keeps objects apart from the pointers that C code attaches."""


@contextmanager
def scope(name: str) -> Iterator[None]:
    """Names the nodes that this thread traces inside. Nested names are joined by "/"."""
    _core.scope_begin(name)
    try:
        yield
    finally:
        _core.scope_end()


def _caller() -> tuple[bytes, int]:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return os.fsencode(frame.f_code.co_filename), frame.f_lineno or 0


@contextmanager
def source_locations() -> Iterator[None]:
    """Gives each node traced inside, by any thread, the Python file and line that made it.

    Graphs, reports, profiles and index errors then name them. It slows tracing down.
    """
    previous = _core.set_locator(_caller)
    try:
        yield
    finally:
        _core.set_locator(previous)


def set_metadata(x: Tensor, key: str, value: object, /) -> None:
    """Attaches any object to the node that computes the tensor's present value; None removes it.

    The collector cannot see through a node, so an object that holds `x` keeps both for good.
    """
    _core.set_metadata(x, KEY_PREFIX + key, value)


def get_metadata(x: Tensor, key: str, /) -> Any:
    """The object under this key, or None."""
    return _core.metadata(x, KEY_PREFIX + key)
