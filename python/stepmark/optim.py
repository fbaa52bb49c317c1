"""Optimizers with PyTorch's update rules, and gradient clipping."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Self

from . import _core
from ._dtypes import float32, float64
from ._exchange import asarray
from ._module import Parameter
from ._tensor import Tensor
from ._trees import Tree, leaves_of, named_leaves

__all__ = ["SGD", "AdamW", "Optimizer", "clip_grad_norm", "clip_grad_value"]


def _fixed(name: str) -> Any:
    """An option that can be read. Setting it fails, where an attribute would have no effect."""
    return property(lambda optimizer: optimizer._options[name])


class Optimizer:
    """Updates a tree of tensors, such as a module's `parameters()`, in place.

    `lr` may be set to a number or a tensor before any step, which compiles nothing. The other
    options are fixed. A parameter that is frozen, or that the loss does not use, sits a step out
    with its state. Deep-copy or pickle an optimizer in one call with its model, and the copy trains
    the model's copy.
    """

    def __init__(self, parameters: Tree, lr: float | Tensor, **options: Any) -> None:
        if not isinstance(lr, Tensor) and not lr >= 0:
            raise ValueError(f"got lr={lr}; expected 0 or more")
        self.lr = lr
        self._options = options
        named = named_leaves(parameters)
        self._paths, self._parameters = list(named), list(named.values())
        positions = [str(position) for position in range(len(named))]
        self._has_names = isinstance(parameters, Mapping) or self._paths not in (positions, [""])
        # A tensor that was never watched is trained through `grad`, and is not frozen.
        self._can_freeze = [x.is_watched or isinstance(x, Parameter) for x in self._parameters]
        self._handle = self._create()

    def _create(self) -> _core.Capsule:
        raise NotImplementedError(f"{type(self).__name__} has no update rule")

    def _names(self) -> list[str]:
        return self._paths if self._has_names else []

    def _rate(self) -> Tensor:
        first = self._parameters[0]
        own = self.lr.dtype if isinstance(self.lr, Tensor) else float32
        dtype = float64 if first.dtype is float64 else own
        return asarray(self.lr, dtype=dtype, device=first.device)

    def _is_frozen(self, place: int) -> bool:
        return self._can_freeze[place] and not self._parameters[place].is_watched

    def step(self, gradients: Tree, /) -> None:
        """Takes a tree like that of the parameters, which may lack the frozen ones or have more."""
        named = named_leaves(gradients)
        if missing := [
            path
            for place, path in enumerate(self._paths)
            if path not in named and not self._is_frozen(place)
        ]:
            raise KeyError(f"step: there is no gradient for {missing}")
        _core.optimizer_step(self._handle, [named.get(path) for path in self._paths], self._rate())

    def minimize(self, loss: Tensor, /, *, max_norm: float | None = None) -> None:
        """Steps along the gradient of a loss, clipped to `max_norm`.

        No gradient outlives the call, so none becomes an output of the step. A loss that reaches no
        parameter is an error.
        """
        bound = math.inf if max_norm is None else max_norm
        _core.optimizer_minimize(self._handle, loss, self._rate(), bound)

    def state_dict(self) -> dict[str, Tensor]:
        """The state tensors themselves, by names such as "blocks.0.weight.exp_avg".

        The parameters of a flat list have no names, and go by position: "0.exp_avg".
        """
        return dict(_core.optimizer_state(self._handle))

    def load_state_dict(self, state: Mapping[str, object], /) -> None:
        """Assigns all the state, by name or else by position, or after an error none of it."""
        own = self.state_dict()
        unknown = sorted(state.keys() - own)
        by_position = all(key.rpartition(".")[0].isdigit() for key in unknown)
        if len(state) != len(own) or not by_position:
            missing = sorted(own.keys() - state)
            raise KeyError(f"load_state_dict: missing {missing}, unknown {unknown}")
        device = self._parameters[0].device
        values = [
            asarray(value, dtype=own[key].dtype if key in own else None, device=device)
            for key, value in state.items()
        ]
        _core.optimizer_load_state(self._handle, list(state), values)

    def __copy__(self) -> Self:
        """Shares the parameters and their state, as any shallow copy does."""
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        attributes = {name: value for name, value in vars(self).items() if name != "_handle"}
        return attributes, self.state_dict()

    def __setstate__(self, saved: tuple[dict[str, Any], dict[str, Tensor]]) -> None:
        attributes, state = saved
        vars(self).update(attributes)
        self._handle = self._create()
        self.load_state_dict(state)


class SGD(Optimizer):
    momentum = _fixed("momentum")
    weight_decay = _fixed("weight_decay")
    nesterov = _fixed("nesterov")

    def __init__(
        self,
        parameters: Tree,
        lr: float | Tensor = 1e-3,
        *,
        momentum: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(
            parameters, lr, momentum=momentum, weight_decay=weight_decay, nesterov=nesterov
        )

    def _create(self) -> _core.Capsule:
        options = (self.momentum, self.weight_decay, self.nesterov)
        return _core.sgd_create(self._parameters, self._names(), *options)


class AdamW(Optimizer):
    betas = _fixed("betas")
    eps = _fixed("eps")
    weight_decay = _fixed("weight_decay")

    def __init__(
        self,
        parameters: Tree,
        lr: float | Tensor = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        first, second = betas
        super().__init__(parameters, lr, betas=(first, second), eps=eps, weight_decay=weight_decay)

    def _create(self) -> _core.Capsule:
        options = (*self.betas, self.eps, self.weight_decay)
        return _core.adamw_create(self._parameters, self._names(), *options)


def _leaves_to_clip(function: str, gradients: Tree) -> list[Tensor]:
    leaves = leaves_of(gradients)
    if any(x.is_watched or isinstance(x, Parameter) for x in leaves):
        raise TypeError(f"{function}: got a parameter or a watched tensor; expected its gradient")
    return leaves


def clip_grad_norm(gradients: Tree, max_norm: float) -> tuple[Tree, Tensor]:
    """Scales the gradients, in place, to a joint L2 norm of at most `max_norm`.

    Returns them, and the norm that they had.
    """
    leaves = _leaves_to_clip("clip_grad_norm", gradients)
    clipped, norm = _core.clip_grad_norm(leaves, max_norm)
    for gradient, value in zip(leaves, clipped, strict=True):
        gradient.assign(value)
    return gradients, norm


def clip_grad_value(gradients: Tree, limit: float) -> Tree:
    """Clamps every element of the gradients, in place, to [-limit, limit]. Returns them."""
    leaves = _leaves_to_clip("clip_grad_value", gradients)
    for gradient, value in zip(leaves, _core.clip_grad_value(leaves, limit), strict=True):
        gradient.assign(value)
    return gradients
