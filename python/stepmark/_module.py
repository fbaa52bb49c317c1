"""Modules: objects whose attributes hold parameters, buffers and other modules."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Self

from . import _core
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


def _members(value: object, path: str, seen: set[int]) -> Iterator[tuple[str, Tensor | Module]]:
    """The tensors and modules in a value. One that is shared comes once, under its first path."""
    if not isinstance(value, Tensor | Module | dict | list | tuple) or id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, Tensor | Module):
        yield path, value
    if isinstance(value, Tensor):
        return
    held = vars(value) if isinstance(value, Module) else value
    for key, child in held.items() if isinstance(held, dict) else enumerate(held):
        yield from _members(child, f"{path}.{key}" if path else str(key), seen)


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
        """Assigns all the values, or after an error none. `strict` wants the very same names."""
        load_state(self.state_dict(), state, strict)

    def train(self, mode: bool = True) -> Self:
        """Switches dropout and batch normalization to training, here and in all modules within."""
        for module in self.modules().values():
            module.training = mode
        return self

    def eval(self) -> Self:
        return self.train(False)


def load_state(targets: Mapping[str, Tensor], state: Mapping[str, object], strict: bool) -> None:
    if strict and targets.keys() != state.keys():
        missing, unknown = sorted(targets.keys() - state), sorted(state.keys() - targets)
        raise KeyError(f"load_state_dict: missing {missing}, unknown {unknown}")
    values = {
        name: asarray(state[name], dtype=target.dtype, device=target.device, copy=True)
        for name, target in targets.items()
        if name in state
    }
    for name, value in values.items():
        if value.shape != targets[name].shape:
            raise ValueError(
                f"load_state_dict: got shape {value.shape} for {name!r}; "
                f"expected {targets[name].shape}"
            )
    for name, value in values.items():
        targets[name].assign(value)
