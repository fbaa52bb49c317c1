"""The array that NumPy gets of a tensor that needs a gradient. See _reentry.py."""

from __future__ import annotations

from typing import Any

import numpy

from ._reentry import Source


class Array(numpy.ndarray[Any, Any]):
    """An ordinary array, except that it tells its views and results which read they came from."""

    _stepmark_source: Source | None

    def __array_finalize__(self, parent: object) -> None:
        self._stepmark_source = getattr(parent, "_stepmark_source", None)

    def __array_wrap__(self, result: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return wrap(result, self._stepmark_source)

    def __repr__(self) -> str:
        return repr(self.view(numpy.ndarray))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.view(numpy.ndarray).__reduce_ex__(protocol)


def wrap(result: Any, source: Source | None) -> Any:
    """What one of NumPy's functions returns. Only floats can carry a gradient."""
    if result.dtype.kind != "f":
        plain = result.view(numpy.ndarray)
        return plain if plain.ndim else plain[()]
    array = result.view(Array)
    array._stepmark_source = source
    return array
