"""Neural networks: modules, layers, and the same layers as functions."""

from . import _nn_ops
from ._functional import (
    attention,
    avg_pool1d,
    avg_pool2d,
    batch_norm,
    conv1d,
    conv2d,
    cross_entropy,
    gelu,
    layer_norm,
    max_pool1d,
    max_pool2d,
    rms_norm,
)
from ._layers import (
    BatchNorm,
    Conv1d,
    Conv2d,
    Dropout,
    Embedding,
    LayerNorm,
    Linear,
    RMSNorm,
    Sequential,
)
from ._module import Module, Parameter
from ._nn_ops import *  # noqa: F403

__all__ = [
    "BatchNorm",
    "Conv1d",
    "Conv2d",
    "Dropout",
    "Embedding",
    "LayerNorm",
    "Linear",
    "Module",
    "Parameter",
    "RMSNorm",
    "Sequential",
    "attention",
    "avg_pool1d",
    "avg_pool2d",
    "batch_norm",
    "conv1d",
    "conv2d",
    "cross_entropy",
    "gelu",
    "layer_norm",
    "max_pool1d",
    "max_pool2d",
    "rms_norm",
]
__all__ += [name for name in vars(_nn_ops) if not name.startswith("_")]
