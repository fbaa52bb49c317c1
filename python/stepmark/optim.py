"""Optimizers with PyTorch's update rules, and gradient clipping."""

from __future__ import annotations

from collections.abc import Mapping

from . import _core
from ._dtypes import float64
from ._exchange import asarray
from ._module import load_state
from ._tensor import Tensor
from ._trees import Tree, leaves_of, named_leaves, with_leaves

__all__ = ["SGD", "AdamW", "Optimizer", "clip_grad_norm", "clip_grad_value"]


class Optimizer:
    """Updates a tree of tensors, such as a module's `parameters()`, in place.

    `lr` may be set to a number or a tensor before any step, which compiles nothing.
    """

    _handle: _core.Capsule

    def __init__(self, parameters: Tree, lr: float | Tensor) -> None:
        if not isinstance(lr, Tensor) and not lr >= 0:
            raise ValueError(f"got lr={lr}; expected 0 or more")
        self.lr = lr
        named = named_leaves(parameters)
        self._names, self._parameters = list(named), list(named.values())

    def step(self, gradients: Tree, /) -> None:
        """Takes a tree like that of the parameters, and ignores any further gradients in it."""
        named = named_leaves(gradients)
        if missing := [name for name in self._names if name not in named]:
            raise KeyError(f"step: there is no gradient for {missing}")
        self._apply([named[name] for name in self._names])

    def minimize(self, loss: Tensor, /, *, max_norm: float | None = None) -> None:
        """Steps along the gradient of a loss, clipped to `max_norm`.

        No gradient outlives the call, so none becomes an output of the step.
        """
        gradients = _core.grad(loss, self._parameters)
        self._apply(gradients if max_norm is None else _core.clip_grad_norm(gradients, max_norm)[0])

    def _apply(self, gradients: list[Tensor]) -> None:
        first = self._parameters[0]
        dtype = float64 if first.dtype is float64 else None
        rate = self.lr if isinstance(self.lr, Tensor) else float(self.lr)
        _core.optimizer_step(
            self._handle, gradients, asarray(rate, dtype=dtype, device=first.device)
        )

    def state_dict(self) -> dict[str, Tensor]:
        """The state tensors themselves, by names such as "0.exp_avg"."""
        return dict(_core.optimizer_state(self._handle))

    def load_state_dict(self, state: Mapping[str, object], /) -> None:
        load_state(self.state_dict(), state, strict=True)


class SGD(Optimizer):
    def __init__(
        self,
        parameters: Tree,
        lr: float | Tensor = 1e-3,
        *,
        momentum: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(parameters, lr)
        self._handle = _core.sgd_create(self._parameters, momentum, weight_decay, nesterov)


class AdamW(Optimizer):
    def __init__(
        self,
        parameters: Tree,
        lr: float | Tensor = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(parameters, lr)
        first, second = betas
        self._handle = _core.adamw_create(self._parameters, first, second, eps, weight_decay)


def clip_grad_norm(gradients: Tree, max_norm: float) -> tuple[Tree, Tensor]:
    """The gradients, scaled to a joint L2 norm of at most `max_norm`, and their norm before."""
    clipped, norm = _core.clip_grad_norm(leaves_of(gradients), max_norm)
    return with_leaves(gradients, clipped), norm


def clip_grad_value(gradients: Tree, limit: float) -> Tree:
    """The gradients, with every element clamped to [-limit, limit]."""
    return with_leaves(gradients, _core.clip_grad_value(leaves_of(gradients), limit))
