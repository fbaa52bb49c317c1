"""Gradients, of traced values and of functions."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import CodeType, FunctionType
from typing import Any

from . import _core, _reentry
from ._creation import zeros_like
from ._module import Module, watch
from ._tensor import Tensor
from ._trees import Tree, leaves_of, named_leaves, with_leaves

# A function that closes over nothing cannot keep a step's tensors alive. One copy of each is kept,
# so that the graphs in a device's cache can go on calling it.
_LASTING_RULES: dict[tuple[CodeType, int], Callable[..., list[Tensor | None]]] = {}


def unwatch(x: Tensor, /) -> Tensor:
    """Stops watching a tensor, which freezes a parameter. Returns it."""
    _core.unwatch(x)
    return x


class _Scopes(threading.local):
    """Those of this thread, which a replayed step depends on."""

    no_grad_depth = 0


scopes = _Scopes()


@contextmanager
def no_grad() -> Iterator[None]:
    """What this thread traces inside is a constant to gradients, and keeps no history."""
    _core.no_grad_begin()
    scopes.no_grad_depth += 1
    try:
        yield
    finally:
        scopes.no_grad_depth -= 1
        _core.no_grad_end()


def gradients(outputs: Tree, inputs: Tree, /, *, output_gradients: Tree = None) -> Tree:
    """The gradient of a loss with respect to a tree of watched tensors, as a tree like it.

    With `output_gradients`, a tree like `outputs`, it is the vector-Jacobian product.
    """
    if output_gradients is None:
        return with_leaves(inputs, _core.grad(outputs, leaves_of(inputs)))
    values, weights = named_leaves(outputs), named_leaves(output_gradients)
    if len(values) != len(weights):
        raise ValueError(f"got {len(weights)} output gradients for {len(values)} outputs")
    if values.keys() == weights.keys():
        weights = {path: weights[path] for path in values}
    elif isinstance(outputs, Mapping) and isinstance(output_gradients, Mapping):
        raise KeyError(f"got output gradients for {list(weights)}; expected {list(values)}")
    return with_leaves(inputs, _core.vjp(values.values(), weights.values(), leaves_of(inputs)))


def custom_gradient(
    value: Tensor, inputs: Sequence[Tensor], rule: Callable[..., Sequence[Tensor | None]], /
) -> Tensor:
    """`value`, with a gradient that goes to `inputs` by `rule(gradient, value, *inputs)`.

    The rule returns one tensor, or None for zeros, for each input.
    """

    def call_rule(outputs: list[Tensor], operands: list[Tensor]) -> list[Tensor | None]:
        results = rule(outputs[1], outputs[0], *operands)
        if not isinstance(results, list | tuple) or len(results) != len(operands):
            raise TypeError(f"a gradient rule must return a list or tuple of {len(operands)}")
        return list(results)

    plain = isinstance(rule, FunctionType) and not (
        rule.__closure__ or rule.__defaults__ or rule.__kwdefaults__ or rule.__dict__
    )
    if not plain:
        return _core.custom_gradient(value, inputs, call_rule, False)
    lasting = _LASTING_RULES.setdefault((rule.__code__, id(rule.__globals__)), call_rule)
    return _core.custom_gradient(value, inputs, lasting, True)


def _to_both(outputs: list[Tensor], operands: list[Tensor]) -> list[Tensor | None]:
    return [outputs[1], outputs[1]]


def _tap(argument: Tree | Module) -> tuple[Tree | Module, Tree]:
    """The argument to pass on, and the watched tensors that get its gradient.

    Nothing flows back through a watched tensor, so watching the argument itself would hide it from
    an enclosing gradient. Its stand-in sends the gradient both to it and to a watched tensor
    whose value is never used.
    """
    if isinstance(argument, Module):
        return argument, argument.parameters()
    originals = leaves_of(argument)
    taps = [watch(zeros_like(x)) for x in originals]
    pairs = zip(originals, taps, strict=True)
    stand_ins = [_core.custom_gradient(x, (x, tap), _to_both, True) for x, tap in pairs]
    return with_leaves(argument, stand_ins), with_leaves(argument, taps)


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., tuple[Any, Tree]]:
    """A function that returns the result of `function`, a loss, and the loss's gradient.

    The gradient is with respect to the positional argument `argnums`, or a tuple for several. For a
    tree of float tensors it is a tree like it, and for a module it is like its `parameters()`.
    With `has_aux`, `function` returns a pair, of which the first is the loss.
    """
    positions = [argnums] if isinstance(argnums, int) else list(argnums)

    def evaluate(*arguments: Any, **keywords: Any) -> tuple[Any, Tree]:
        passed, inputs = list(arguments), []
        for position in positions:
            if not -len(passed) <= position < len(passed):
                raise TypeError(f"argnums has {position}, but there are {len(passed)} arguments")
            passed[position], watched = _tap(passed[position])
            inputs.append(watched)
        trees = [passed[each] for each in positions if not isinstance(passed[each], Module)]
        with _reentry.differentiating(leaves_of(trees)):
            result = function(*passed, **keywords)
        if has_aux and not isinstance(result, tuple | list):
            raise TypeError("with has_aux the function must return a pair")
        found = gradients(result[0] if has_aux else result, tuple(inputs))
        return result, found[0] if isinstance(argnums, int) else found

    return evaluate


def grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, *, has_aux: bool = False
) -> Callable[..., Tree]:
    """As `value_and_grad`, without the loss: the gradient, or with `has_aux` (gradient, aux)."""
    both = value_and_grad(function, argnums, has_aux=has_aux)

    def evaluate(*arguments: Any, **keywords: Any) -> Tree:
        result, gradient = both(*arguments, **keywords)
        return (gradient, result[1]) if has_aux else gradient

    return evaluate
