"""Name scopes, source locations and metadata. None of them enters a graph's hash."""

from __future__ import annotations

import gc
import os
import sys
import weakref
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


class _Box:
    def __init__(self, value: object) -> None:
        self.value = value


class _Note:
    """What a node holds for an object.

    The collector cannot see through a node, so it could never free an object that holds its own
    tensor. While it runs, therefore, a tensor that alone keeps a note alive holds the note's box in
    the note's place.
    """

    def __init__(self, x: Tensor, key: str, value: object) -> None:
        self.tensor, self.key = weakref.ref(x), key
        self.held: _Box | None = _Box(value)
        self.box = weakref.ref(self.held)


_notes: weakref.WeakSet[_Note] = weakref.WeakSet()
_OLDEST_GENERATION = 2


def _around_collection(phase: str, details: dict[str, int]) -> None:
    for note in list(_notes) if details["generation"] == _OLDEST_GENERATION else ():
        x = note.tensor()
        if phase == "stop":
            note.held = note.box()
            if x is not None:
                x._notes = []
        elif x is not None and _core.owned_metadata(x, note.key) is note:
            x._notes.append(note.held)
            note.held = None


def value_of(note: _Note | None) -> Any:
    box = note and note.box()
    return box and box.value


def set_metadata(x: Tensor, key: str, value: object, /) -> None:
    """Attaches any object to the node that computes the tensor's present value; None removes it."""
    note = None if value is None else _Note(x, KEY_PREFIX + key, value)
    _core.set_metadata(x, KEY_PREFIX + key, note)
    if note:
        x._notes = getattr(x, "_notes", [])
        _notes.add(note)
        if _around_collection not in gc.callbacks:
            gc.callbacks.append(_around_collection)


def get_metadata(x: Tensor, key: str, /) -> Any:
    """The object under this key, or None."""
    return value_of(_core.metadata(x, KEY_PREFIX + key))
