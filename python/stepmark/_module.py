"""Modules: objects whose attributes hold parameters, buffers and other modules."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Self

from . import _core, _ops
from ._dtypes import FLOATING, isdtype
from ._exchange import asarray
from ._tensor import Tensor


def watch(x: Tensor, /) -> Tensor:
    """Lets `gradients` be taken with respect to a float tensor, from its next use. Returns it."""
    if not isdtype(x.dtype, FLOATING):  # The library would report this only at the next mark.
        raise TypeError(f"watch: got {x.dtype}; expected a floating dtype")
    _core.watch(x)
    return x


class Parameter(Tensor):
    """A watched tensor with the value of a float tensor. A module trains those that it holds."""

    __slots__ = ()
    __module__ = "stepmark.nn"

    def __init__(self, value: Tensor, /) -> None:
        watch(self)


def _members(
    value: object, path: str, seen: set[int], *, every_path: bool = False
) -> Iterator[tuple[str, Tensor | Module]]:
    """The tensors and modules in a value.

    One that is shared comes once, under its first path, unless `every_path` is asked for.
    """
    if not isinstance(value, Tensor | Module | dict | list | tuple) or id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, Tensor | Module):
        yield path, value
    if not isinstance(value, Tensor):
        held = vars(value) if isinstance(value, Module) else value
        for key, child in held.items() if isinstance(held, dict) else enumerate(held):
            name = f"{path}.{key}" if path else str(key)
            yield from _members(child, name, seen, every_path=every_path)
    if every_path:
        seen.remove(id(value))


class Module:
    """The base of layers and models. Calling one calls its `forward`.

    Its attributes may hold tensors and modules, also within lists, tuples and dicts. A tensor that
    is no `Parameter` is a buffer: it is saved, but not trained.
    """

    __module__ = "stepmark.nn"
    training = True

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.forward(*arguments, **keywords)

    def modules(self) -> dict[str, Module]:
        """This module, under "", and all within it, by their paths."""
        return {path: each for path, each in _members(self, "", set()) if isinstance(each, Module)}

    def state_dict(self) -> dict[str, Tensor]:
        """The parameters and buffers themselves, by paths such as "blocks.0.weight"."""
        return {path: each for path, each in _members(self, "", set()) if isinstance(each, Tensor)}

    def parameters(self) -> dict[str, Parameter]:
        """Those to train: the parameters that `unwatch` has not frozen."""
        state = self.state_dict().items()
        return {path: x for path, x in state if isinstance(x, Parameter) and x.is_watched}

    def load_state_dict(self, state: Mapping[str, object], /, *, strict: bool = True) -> None:
        """Assigns all the values, or after an error none.

        A tied tensor may come under any of its paths, or with one value under several. `strict`
        wants every tensor, and no other name.
        """
        members = _members(self, "", set(), every_path=True)
        targets = {path: each for path, each in members if isinstance(each, Tensor)}
        given = {id(targets[path]) for path in state if path in targets}
        missing = sorted(path for path, x in self.state_dict().items() if id(x) not in given)
        unknown = sorted(state.keys() - targets)
        if strict and (missing or unknown):
            raise KeyError(f"load_state_dict: missing {missing}, unknown {unknown}")
        for path, value in _checked_values(targets, state).items():
            targets[path].assign(_ops.stop_gradient(value))

    def train(self, mode: bool = True) -> Self:
        """Switches dropout and batch normalization to training, here and in all modules within."""
        for module in self.modules().values():
            module.training = mode
        return self

    def eval(self) -> Self:
        return self.train(False)


def _checked_values(
    targets: Mapping[str, Tensor], state: Mapping[str, object]
) -> dict[str, Tensor]:
    """The values that `state` has for the targets, in their dtypes and on their devices."""
    values: dict[str, Tensor] = {}
    first_paths: dict[int, str] = {}
    for path, target in targets.items():
        if path not in state:
            continue
        value = asarray(state[path], dtype=target.dtype, device=target.device, copy=True)
        if value.shape != target.shape:
            raise ValueError(
                f"load_state_dict: got shape {value.shape} for {path!r}; expected {target.shape}"
            )
        first = first_paths.setdefault(id(target), path)
        if first == path:
            values[path] = value
        elif state[first] is not state[path] and _core.read(values[first]) != _core.read(value):
            raise ValueError(f"load_state_dict: {first!r} and {path!r} are tied, but differ")
    return values
