"""Functions that are traced as one node, with a graph of its own."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

from . import _core
from ._tensor import Tensor

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def _map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """Goes into dicts, lists and tuples, and leaves all else that is no tensor as it is."""
    if isinstance(value, Tensor):
        return function(value)
    if type(value) is dict:
        return {key: _map_tensors(function, child) for key, child in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_map_tensors(function, child) for child in value)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(_map_tensors(function, child) for child in value)
    return value


def _tensors_in(value: Any) -> list[Tensor]:
    found: list[Tensor] = []
    _map_tensors(found.append, value)
    return found


def _with_tensors(value: Any, tensors: list[Tensor]) -> Any:
    remaining = iter(tensors)
    return _map_tensors(lambda _: next(remaining), value)


def outlined(function: Callable[Parameters, Result], /) -> Callable[Parameters, Result]:
    """A function like `function`, whose work is one `call` node of the step's graph.

    Calls that do the same work on the same types share one body. Values and gradients are those of
    `function`, which runs in every call. It takes and returns one or more tensors, alone or in
    dicts, lists and tuples, and may use any other tensor too. It may not assign to its arguments or
    mark the step.
    """

    @functools.wraps(function)
    def call(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        parameters = _core.body_begin(_tensors_in((arguments, keywords)))
        passed, passed_keywords = _with_tensors((arguments, keywords), parameters)
        result = function(*passed, **passed_keywords)
        return cast(Result, _with_tensors(result, _core.body_end(parameters, _tensors_in(result))))

    return call
