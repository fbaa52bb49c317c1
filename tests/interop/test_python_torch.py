"""The Python package against PyTorch: gradients, layers, optimizers and DLPack."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from scipy import special

import stepmark as sm
from stepmark import nn

seeded = settings(max_examples=10, derandomize=True, database=None, deadline=None)


def assert_close(found, expected):
    np.testing.assert_allclose(np.asarray(found), expected.detach().numpy(), rtol=1e-9, atol=1e-10)


def compare_gradients(ours, theirs, shapes, seed=0):
    """The value, and the gradient of a random weighting of it, for operands in (0.1, 0.9)."""
    generator = np.random.default_rng(seed)
    arrays = [generator.uniform(0.1, 0.9, shape) for shape in shapes]
    leaves = [torch.tensor(array, requires_grad=True) for array in arrays]
    expected = theirs(*leaves)
    weights = generator.normal(size=tuple(expected.shape))
    (expected * torch.tensor(weights)).sum().backward()

    def loss(tensors):
        value = ours(*tensors)
        return sm.sum(value * weights), value

    gradients, value = sm.grad(loss, has_aux=True)([sm.asarray(array) for array in arrays])
    assert_close(value, expected)
    for gradient, leaf in zip(gradients, leaves, strict=True):
        assert_close(gradient, leaf.grad)


UNARY = "abs acos asin asinh atan atanh cos cosh erf exp expm1 log log10 log1p log2 negative "
UNARY += "reciprocal rsqrt sin sinh sqrt square tan tanh"
BINARY = "add atan2 divide hypot logaddexp maximum minimum multiply pow remainder subtract"


@pytest.mark.parametrize("name", UNARY.split() + BINARY.split())
@seeded
@given(hnp.mutually_broadcastable_shapes(num_shapes=2, max_dims=3), st.integers(0, 99))
def test_elementwise_gradients(name, drawn, seed):
    shapes = drawn.input_shapes[: 2 if name in BINARY.split() else 1]
    compare_gradients(getattr(sm, name), getattr(torch, name), shapes, seed)


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "max", "min", "var", "std"])
@seeded
@given(hnp.array_shapes(min_side=2, max_side=4), st.integers(-1, 0), st.booleans())
def test_reduction_gradients(name, shape, axis, keep):
    options = {"correction": 1} if name in ("var", "std") else {}
    theirs = getattr(torch, {"max": "amax", "min": "amin"}.get(name, name))
    compare_gradients(
        lambda x: getattr(sm, name)(x, axis=axis, keepdims=keep, **options),
        lambda x: theirs(x, axis, keepdim=keep),
        [shape],
    )


def assigned(x, y):
    x = x * 1
    x[1:, ::2] = y
    x[[0, 2], [1, 1]] = y * y
    return x


LABELS = [2, 0, 1, 1]
SEEN = np.array([True, False, True, True, False])
IMAGES = (2, 4, 7, 6)
CASES = {
    "indexing": (lambda x: x[[0, 0, 2], None, 1::2] ** 2, None, [(3, 4)]),
    "assignment": (assigned, None, [(3, 4), (2,)]),
    "matmul": (lambda a, b: a @ b.mT, None, [(2, 1, 3, 4), (5, 2, 4)]),
    "clip": (lambda x: sm.clip(x, max=0.5), lambda x: x.clamp(max=0.5), [(9,)]),
    "sort": (sm.sort, lambda x: x.sort().values, [(2, 5)]),
    "cumulative_prod": (sm.cumulative_prod, lambda x: x.cumprod(0), [(5,)]),
    "concat": (lambda *x: sm.concat(x), lambda *x: torch.cat(x), [(2, 3), (1, 3)]),
    "linear": (nn.linear, F.linear, [(2, 3, 4), (5, 4), (5,)]),
    "gelu": (nn.gelu, F.gelu, [(7,)]),
    "silu": (nn.silu, F.silu, [(7,)]),
    "log_softmax": (lambda x: nn.log_softmax(x, axis=0), lambda x: x.log_softmax(0), [(3, 4)]),
    "embedding": (
        lambda w: nn.embedding(sm.asarray(LABELS), w),
        lambda w: F.embedding(torch.tensor(LABELS), w),
        [(3, 2)],
    ),
    "cross_entropy": (
        lambda x: nn.cross_entropy(x, sm.asarray(LABELS), ignore_index=0, label_smoothing=0.1),
        lambda x: F.cross_entropy(x, torch.tensor(LABELS), ignore_index=0, label_smoothing=0.1),
        [(4, 3)],
    ),
    "layer_norm": (
        lambda x, w, b: nn.layer_norm(x, w, b, eps=0),
        lambda x, w, b: F.layer_norm(x, (3, 4), w, b, 0),
        [(2, 3, 4), (3, 4), (3, 4)],
    ),
    "rms_norm": (nn.rms_norm, lambda x, w: F.rms_norm(x, (4,), w, 1e-5), [(3, 4), (4,)]),
    "batch_norm": (
        lambda x, w, b: nn.batch_norm(x, None, None, w, b, training=True, eps=0.01),
        lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True, eps=0.01),
        [IMAGES, (4,), (4,)],
    ),
    "conv1d": (nn.conv1d, F.conv1d, [(2, 3, 8), (4, 3, 2), (4,)]),
    "conv2d": (
        lambda *x: nn.conv2d(*x, stride=(2, 1), padding=(0, 2), dilation=(1, 2), groups=2),
        lambda *x: F.conv2d(*x, stride=(2, 1), padding=(0, 2), dilation=(1, 2), groups=2),
        [IMAGES, (6, 2, 3, 2), (6,)],
    ),
    "max_pool": (
        lambda x: nn.max_pool2d(x, (3, 2), stride=(1, 2), padding=(1, 0)),
        lambda x: F.max_pool2d(x, (3, 2), (1, 2), (1, 0)),
        [IMAGES],
    ),
    "avg_pool": (lambda x: nn.avg_pool1d(x, 3), lambda x: F.avg_pool1d(x, 3), [(2, 2, 7)]),
    "causal_attention": (
        lambda *x: nn.attention(*x, causal=True),
        lambda *x: F.scaled_dot_product_attention(*x, is_causal=True),
        [(2, 2, 5, 3)] * 3,
    ),
    "masked_attention": (
        lambda *x: nn.attention(*x, mask=sm.asarray(SEEN), scale=0.7),
        lambda *x: F.scaled_dot_product_attention(*x, torch.tensor(SEEN[None]), scale=0.7),
        [(2, 2, 5, 3)] * 3,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_gradients(name):
    ours, theirs, shapes = CASES[name]
    compare_gradients(ours, theirs or ours, shapes)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1, "nesterov": True}),
        ("AdamW", {}),
        ("AdamW", {"betas": (0.0, 0.9), "eps": 1e-3, "weight_decay": 0.0}),
    ],
)
def test_a_model_with_the_same_state_trains_alike(name, options):
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(2, 3, 3, bias=False), torch.nn.BatchNorm2d(3), torch.nn.Linear(2, 4)
    theirs = torch.nn.Sequential(*layers)
    ours = nn.Sequential(nn.Conv2d(2, 3, 3, bias=False), nn.BatchNorm(3), nn.Linear(2, 4))
    state = {k: v for k, v in theirs.state_dict().items() if "tracked" not in k}
    ours.load_state_dict(state)
    our_optimizer = getattr(sm.optim, name)(ours.parameters(), 0.05, **options)
    their_optimizer = getattr(torch.optim, name)(theirs.parameters(), 0.05, **options)
    for x in torch.randn(5, 8, 2, 4, 4):
        our_optimizer.minimize(sm.mean(sm.sin(ours(sm.from_dlpack(x)))), max_norm=0.1)
        sm.mark_step()
        their_optimizer.zero_grad()
        theirs(x).sin().mean().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.1)
        their_optimizer.step()
    for key, value in ours.state_dict().items():
        np.testing.assert_allclose(np.asarray(value), state[key].numpy(), atol=1e-5)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "bfloat16", "float32"])
def test_dlpack_goes_both_ways(dtype):
    original = torch.arange(24).reshape(2, 3, 4).to(getattr(torch, dtype)).permute(2, 0, 1)[1:]
    tensor = sm.from_dlpack(original)
    assert tensor.dtype is getattr(sm, dtype)
    exported, again = (torch.from_dlpack(tensor, copy=False) for _ in range(2))
    assert exported.data_ptr() == again.data_ptr()
    tensor[...] = 0
    assert not sm.any(tensor)
    del tensor
    assert torch.equal(exported, original)


@pytest.mark.parametrize("export", [torch.from_dlpack, torch.as_tensor, torch.asarray])
def test_writing_to_an_export_changes_no_tensor(export):
    x = sm.asarray([1.0, 2.0])
    before, pending = x.copy(), x * 2
    assert export(x).add_(1).tolist() == [2, 3]
    assert (x.tolist(), before.tolist(), pending.tolist()) == ([1, 2], [1, 2], [2, 4])


def test_memory_crosses_to_pytorch_and_back_without_a_copy():
    original = torch.arange(6.0)[1:]
    borrowed = sm.from_dlpack(original, copy=False)
    assert np.asarray(borrowed).ctypes.data == original.data_ptr()
    torch.from_dlpack(borrowed).add_(1)
    assert original.tolist() == [1, 2, 3, 4, 5]
    x = sm.asarray([1.0, 2.0])
    address = np.asarray(x).ctypes.data
    assert torch.from_dlpack(x).data_ptr() == address


def test_a_gradient_through_scipy_or_pytorch_is_an_error():
    for detour in (special.expit, special.softmax, lambda x: torch.from_dlpack(x).exp()):
        with pytest.raises(RuntimeError, match="incomplete"):
            sm.grad(lambda x, detour=detour: sm.sum(sm.asarray(detour(x)) * x))(sm.ones(2))
