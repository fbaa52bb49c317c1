"""Lazy tensors that follow the array API standard. Each distinct step is compiled once."""

import typing as _typing
from math import e, inf, nan, pi

from . import _core, _inspection, _ops, _tensor, nn, optim, random
from ._creation import (
    arange,
    empty_like,
    eye,
    full,
    full_like,
    meshgrid,
    ones_like,
    zeros_like,
)
from ._devices import Device, available_devices, default_device, set_default_device
from ._dtypes import (
    DType,
    bfloat16,
    bool,
    can_cast,
    finfo,
    float16,
    float32,
    float64,
    iinfo,
    int8,
    int16,
    int32,
    int64,
    isdtype,
    result_type,
    uint8,
    uint16,
    uint32,
    uint64,
)
from ._exchange import asarray, from_dlpack
from ._files import load, load_with_metadata, save
from ._gradient import custom_gradient, grad, gradients, no_grad, unwatch, value_and_grad
from ._manipulation import (
    astype,
    broadcast_arrays,
    broadcast_shapes,
    clip,
    concat,
    dynamic_slice,
    dynamic_update_slice,
    expand_dims,
    isin,
    pad,
    repeat,
    roll,
    scatter_add,
    searchsorted,
    split,
    take,
    unstack,
    where,
)
from ._module import watch
from ._nested import outlined
from ._ops import *  # noqa: F403
from ._reduction import (
    cumulative_prod,
    cumulative_sum,
    diff,
    prod,
    sum,
    tensordot,
)
from ._steps import (
    counters,
    discard,
    live_tensors,
    mark_step,
    step_count,
    sync,
    sync_tensors,
    synced_hashes,
    wait,
)
from ._tensor import Tensor

# Most programs use none of these modules, which take as long to import as all of the others.
if _typing.TYPE_CHECKING:
    from ._annotations import get_metadata, scope, set_metadata, source_locations
    from ._capture import (
        SyncEvent,
        explain_compile,
        live_tensor_report,
        set_speculation,
        set_strict,
        set_sync_callback,
    )
    from ._graph import Graph, GraphInfo, Kernel, Node, graph_of, synced_graph
    from ._profile import Profile, profile, set_nan_check, set_step_name
    from ._replay import explain_replay, replayed
else:

    def __getattr__(name: str) -> object:
        if name in __all__:
            from importlib import import_module

            for module in ("._annotations", "._graph", "._capture", "._profile", "._replay"):
                if name in (names := vars(import_module(module, __name__))):
                    return globals().setdefault(name, names[name])
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__version__ = _core.version
__array_api_version__ = _tensor.API_VERSION
__array_namespace_info__ = _inspection.Info

newaxis = None

__all__ = [
    "DType",
    "Device",
    "Graph",
    "GraphInfo",
    "Kernel",
    "Node",
    "Profile",
    "SyncEvent",
    "Tensor",
    "arange",
    "asarray",
    "astype",
    "available_devices",
    "bfloat16",
    "bool",
    "broadcast_arrays",
    "broadcast_shapes",
    "can_cast",
    "clip",
    "concat",
    "counters",
    "cumulative_prod",
    "cumulative_sum",
    "custom_gradient",
    "default_device",
    "diff",
    "discard",
    "dynamic_slice",
    "dynamic_update_slice",
    "e",
    "empty_like",
    "expand_dims",
    "explain_compile",
    "explain_replay",
    "eye",
    "finfo",
    "float16",
    "float32",
    "float64",
    "from_dlpack",
    "full",
    "full_like",
    "get_metadata",
    "grad",
    "gradients",
    "graph_of",
    "iinfo",
    "inf",
    "int8",
    "int16",
    "int32",
    "int64",
    "isdtype",
    "isin",
    "live_tensor_report",
    "live_tensors",
    "load",
    "load_with_metadata",
    "mark_step",
    "meshgrid",
    "nan",
    "newaxis",
    "nn",
    "no_grad",
    "ones_like",
    "optim",
    "outlined",
    "pad",
    "pi",
    "prod",
    "profile",
    "random",
    "repeat",
    "replayed",
    "result_type",
    "roll",
    "save",
    "scatter_add",
    "scope",
    "searchsorted",
    "set_default_device",
    "set_metadata",
    "set_nan_check",
    "set_speculation",
    "set_step_name",
    "set_strict",
    "set_sync_callback",
    "source_locations",
    "split",
    "step_count",
    "sum",
    "sync",
    "sync_tensors",
    "synced_graph",
    "synced_hashes",
    "take",
    "tensordot",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unstack",
    "unwatch",
    "value_and_grad",
    "wait",
    "watch",
    "where",
    "zeros_like",
]
__all__ += [name for name in vars(_ops) if not name.startswith("_")]
