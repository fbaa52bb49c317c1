"""Random draws. Each device has a seed and a counter, and a new draw compiles nothing."""

from __future__ import annotations

from . import _core
from ._creation import Shape
from ._devices import DeviceLike, handle_of
from ._dtypes import DType, float32, int64
from ._exchange import asarray
from ._tensor import Tensor

__all__ = [
    "bernoulli",
    "categorical",
    "get_state",
    "integers",
    "normal",
    "seed",
    "set_state",
    "uniform",
]


def seed(value: int, /, *, device: DeviceLike = None) -> None:
    set_state((value, 0), device=device)


def get_state(*, device: DeviceLike = None) -> tuple[int, int]:
    """The seed, and the number of draws since."""
    return _core.random_get_state(handle_of(device))


def set_state(state: tuple[int, int], /, *, device: DeviceLike = None) -> None:
    _core.random_set_state(handle_of(device), *state)


def uniform(
    shape: Shape = (),
    *,
    low: float = 0,
    high: float = 1,
    dtype: DType = float32,
    device: DeviceLike = None,
) -> Tensor:
    """Floats in [low, high)."""
    return _core.random_uniform(handle_of(device), dtype, shape, low, high)


def normal(
    shape: Shape = (),
    *,
    mean: float = 0,
    std: float = 1,
    dtype: DType = float32,
    device: DeviceLike = None,
) -> Tensor:
    return _core.random_normal(handle_of(device), dtype, shape, mean, std)


def integers(
    shape: Shape = (), *, low: int = 0, high: int, dtype: DType = int64, device: DeviceLike = None
) -> Tensor:
    """Integers in [low, high)."""
    return _core.random_integers(handle_of(device), dtype, shape, low, high)


def bernoulli(
    probability: Tensor | float, shape: Shape | None = None, *, device: DeviceLike = None
) -> Tensor:
    """Bools, each true with its probability. The shape is by default the probability's."""
    chance = asarray(
        probability * 1.0 if probability.__class__ is int else probability, device=device
    )
    return _core.random_bernoulli(chance, chance.shape if shape is None else shape)


def categorical(logits: Tensor, /) -> Tensor:
    """One index for each row, drawn with the probabilities softmax(logits)."""
    return _core.random_categorical(logits)
