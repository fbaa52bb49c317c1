"""The extension's private functions, which check their own arguments."""

from collections.abc import Callable
from typing import Any, ClassVar, Self, SupportsFloat, TypeAlias, final

from ._tensor import Tensor

Capsule: TypeAlias = Any
Operand: TypeAlias = TensorBase | SupportsFloat

version: str

class TensorBase:
    __hash__: ClassVar[None]  # type: ignore[assignment]
    def __new__(cls, value: TensorBase, /) -> Self: ...
    def assign(self, value: Tensor, /) -> Self:
        """Points this tensor at a value of the same dtype and device; the shape may change."""

    def __setitem__(self, key: Any, value: object, /) -> None: ...
    def __neg__(self) -> Tensor: ...
    def __pos__(self) -> Tensor: ...
    def __abs__(self) -> Tensor: ...
    def __invert__(self) -> Tensor: ...
    def __add__(self, other: Operand, /) -> Tensor: ...
    def __radd__(self, other: Operand, /) -> Tensor: ...
    def __sub__(self, other: Operand, /) -> Tensor: ...
    def __rsub__(self, other: Operand, /) -> Tensor: ...
    def __mul__(self, other: Operand, /) -> Tensor: ...
    def __rmul__(self, other: Operand, /) -> Tensor: ...
    def __truediv__(self, other: Operand, /) -> Tensor: ...
    def __rtruediv__(self, other: Operand, /) -> Tensor: ...
    def __floordiv__(self, other: Operand, /) -> Tensor: ...
    def __rfloordiv__(self, other: Operand, /) -> Tensor: ...
    def __mod__(self, other: Operand, /) -> Tensor: ...
    def __rmod__(self, other: Operand, /) -> Tensor: ...
    def __pow__(self, other: Operand, /) -> Tensor: ...
    def __rpow__(self, other: Operand, /) -> Tensor: ...
    def __matmul__(self, other: Operand, /) -> Tensor: ...
    def __rmatmul__(self, other: Operand, /) -> Tensor: ...
    def __and__(self, other: Operand, /) -> Tensor: ...
    def __rand__(self, other: Operand, /) -> Tensor: ...
    def __or__(self, other: Operand, /) -> Tensor: ...
    def __ror__(self, other: Operand, /) -> Tensor: ...
    def __xor__(self, other: Operand, /) -> Tensor: ...
    def __rxor__(self, other: Operand, /) -> Tensor: ...
    def __lshift__(self, other: Operand, /) -> Tensor: ...
    def __rlshift__(self, other: Operand, /) -> Tensor: ...
    def __rshift__(self, other: Operand, /) -> Tensor: ...
    def __rrshift__(self, other: Operand, /) -> Tensor: ...
    def __lt__(self, other: Operand, /) -> Tensor: ...
    def __le__(self, other: Operand, /) -> Tensor: ...
    def __gt__(self, other: Operand, /) -> Tensor: ...
    def __ge__(self, other: Operand, /) -> Tensor: ...
    def __eq__(self, other: Operand, /) -> Tensor: ...  # type: ignore[override]
    def __ne__(self, other: Operand, /) -> Tensor: ...  # type: ignore[override]

@final
class Mapping:
    def __buffer__(self, flags: int, /) -> memoryview: ...

# annotations.c
scope_begin: Callable[..., None]
scope_end: Callable[..., None]
set_locator: Callable[..., Any]
set_metadata: Callable[..., Any]
metadata: Callable[..., Any]
owned_metadata: Callable[..., Any]
graph_metadata: Callable[..., Any]

# capture.c
listen_to_syncs: Callable[..., Any]
explain_compile: Callable[..., str]
set_strict: Callable[..., None]
set_speculation: Callable[..., None]
live_tensor_report: Callable[..., str]
pending_ops: Callable[..., int]
capture_begin: Callable[..., str | None]
capture_end: Callable[..., Any]
replay_run: Callable[..., str | None]
replay_info: Callable[..., tuple[int, int]]

# dlpack.c
to_dlpack: Callable[..., Capsule]
from_dlpack: Callable[..., Tensor]

# entry.c
set_entry_listener: Callable[..., None]
report_floats: Callable[..., None]

# files.c
safetensors_load: Callable[..., tuple[list[tuple[bytes, Tensor]], list[tuple[bytes, bytes]]]]
safetensors_save: Callable[..., None]
npy_load: Callable[..., Tensor]
npy_save: Callable[..., None]

# graphs.c
synced_graph: Callable[..., Capsule]
graph_of: Callable[..., Capsule]
compile: Callable[..., None]
graph_hash: Callable[..., str]
graph_describe: Callable[..., Any]
graph_node: Callable[..., Any]
graph_kernel: Callable[..., Any]
graph_to_text: Callable[..., str]
graph_from_text: Callable[..., Capsule]
graph_to_dot: Callable[..., str]
graph_to_stablehlo: Callable[..., str]
graph_diff: Callable[..., str | None]
graph_apply: Callable[..., list[Tensor]]
graph_call: Callable[..., list[Tensor]]
graph_body: Callable[..., Capsule]
body_begin: Callable[..., list[Tensor]]
body_end: Callable[..., list[Tensor]]

# indexing.c: NotImplemented unless the key is basic
basic_index: Callable[..., Tensor]
basic_update: Callable[..., Tensor]

# memory.c
from_host: Callable[..., Tensor]
from_memory: Callable[..., Tensor]
map: Callable[..., Mapping]
read: Callable[..., bytearray]
to_device: Callable[..., Tensor]

# ops.c
arange: Callable[..., Tensor]
eye: Callable[..., Tensor]
astype: Callable[..., Tensor]
clip: Callable[..., Tensor]
where: Callable[..., Tensor]
dynamic_slice: Callable[..., Tensor]
dynamic_update_slice: Callable[..., Tensor]
take: Callable[..., Tensor]
gather: Callable[..., Tensor]
scatter: Callable[..., Tensor]
scatter_add: Callable[..., Tensor]
searchsorted: Callable[..., Tensor]
expand_dims: Callable[..., Tensor]
concat: Callable[..., Tensor]
roll: Callable[..., Tensor]
repeat: Callable[..., Tensor]
pad: Callable[..., Tensor]
sum: Callable[..., Tensor]
prod: Callable[..., Tensor]
cumulative_sum: Callable[..., Tensor]
cumulative_prod: Callable[..., Tensor]
diff: Callable[..., Tensor]
tensordot: Callable[..., Tensor]
random_uniform: Callable[..., Tensor]
random_normal: Callable[..., Tensor]
random_integers: Callable[..., Tensor]
random_bernoulli: Callable[..., Tensor]
random_categorical: Callable[..., Tensor]
gelu: Callable[..., Tensor]
gelu_tanh: Callable[..., Tensor]
cross_entropy: Callable[..., Tensor]
layer_norm: Callable[..., Tensor]
rms_norm: Callable[..., Tensor]
batch_norm: Callable[..., Tensor]
attention: Callable[..., Tensor]
conv1d: Callable[..., Tensor]
conv2d: Callable[..., Tensor]
max_pool1d: Callable[..., Tensor]
avg_pool1d: Callable[..., Tensor]
max_pool2d: Callable[..., Tensor]
avg_pool2d: Callable[..., Tensor]
meshgrid: Callable[..., list[Tensor]]
broadcast_arrays: Callable[..., list[Tensor]]
split: Callable[..., list[Tensor]]
unstack: Callable[..., list[Tensor]]
random_get_state: Callable[..., tuple[int, int]]
random_set_state: Callable[..., None]

# profile.c
profile_begin: Callable[..., None]
profile_end: Callable[..., Any]
profile_summary: Callable[..., str]
profile_save: Callable[..., None]
profile_dropped: Callable[..., int]
profile_values: Callable[..., list[tuple[str, int, Tensor]]]
set_step_name: Callable[..., None]
set_nan_check: Callable[..., None]

# steps.c
device_open: Callable[..., tuple[Capsule, str]]
available_devices: Callable[..., list[tuple[str, str]]]
mark_step: Callable[..., None]
sync: Callable[..., None]
sync_tensors: Callable[..., None]
wait: Callable[..., None]
discard: Callable[..., None]
step_count: Callable[..., int]
synced_hashes: Callable[..., list[str]]
live_tensors: Callable[..., list[Tensor]]
counters: Callable[..., list[tuple[str, int]]]

# tensor.c
register_tensor: Callable[..., None]
operand: Callable[..., Tensor]
scalar: Callable[..., Tensor]
holders_of_unread: Callable[..., int | None]
shape_of: Callable[..., tuple[int, ...]]
dtype_of: Callable[..., int]
device_of: Callable[..., str]
is_pending: Callable[..., bool]
needs_gradient: Callable[..., bool]
is_watched: Callable[..., bool]
weak_dtype: Callable[..., int]
result_type: Callable[..., int]
in_default_float_mode: Callable[..., Any]

# training.c
watch: Callable[..., None]
unwatch: Callable[..., None]
no_grad_begin: Callable[..., None]
no_grad_end: Callable[..., None]
grad: Callable[..., list[Tensor]]
vjp: Callable[..., list[Tensor]]
gradients_taken: Callable[..., int]
custom_gradient: Callable[..., Tensor]
sgd_create: Callable[..., Capsule]
adamw_create: Callable[..., Capsule]
optimizer_step: Callable[..., None]
optimizer_minimize: Callable[..., None]
optimizer_load_state: Callable[..., None]
optimizer_state: Callable[..., list[tuple[str, Tensor]]]
clip_grad_norm: Callable[..., tuple[list[Tensor], Tensor]]
clip_grad_value: Callable[..., list[Tensor]]
