"""Neural networks: modules, layers, and the same layers as functions."""

from ._core import relu, sigmoid, silu
from ._functional import (
    attention,
    avg_pool,
    batch_norm,
    conv,
    cross_entropy,
    dropout,
    embedding,
    gelu,
    layer_norm,
    linear,
    log_softmax,
    max_pool,
    rms_norm,
    softmax,
)
from ._layers import BatchNorm, Conv, Dropout, Embedding, LayerNorm, Linear, RMSNorm, Sequential
from ._module import Module, Parameter

__all__ = [
    "BatchNorm",
    "Conv",
    "Dropout",
    "Embedding",
    "LayerNorm",
    "Linear",
    "Module",
    "Parameter",
    "RMSNorm",
    "Sequential",
    "attention",
    "avg_pool",
    "batch_norm",
    "conv",
    "cross_entropy",
    "dropout",
    "embedding",
    "gelu",
    "layer_norm",
    "linear",
    "log_softmax",
    "max_pool",
    "relu",
    "rms_norm",
    "sigmoid",
    "silu",
    "softmax",
]
