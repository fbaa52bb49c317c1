"""Mixed dtypes, Python numbers and edge cases against PyTorch."""

import itertools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import stepmark as sm
from stepmark import nn

HALVES = ["float16", "bfloat16"]
FLOATS = [*HALVES, "float32", "float64"]
DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", *FLOATS]
BINARY = "add subtract multiply divide floor_divide remainder pow maximum atan2 less equal"


def pair(values, dtype):
    theirs = torch.tensor(values).to(getattr(torch, dtype))
    return sm.from_dlpack(theirs.clone()), theirs


def assert_same(ours, theirs, case=None):
    assert f"torch.{ours.dtype.name}" == str(theirs.dtype), case
    found = torch.tensor(ours.tolist(), dtype=theirs.dtype).reshape(ours.shape)
    torch.testing.assert_close(found, theirs.detach(), equal_nan=True, msg=lambda m: f"{case} {m}")


@pytest.mark.parametrize("name", BINARY.split())
def test_mixed_dtypes(name):
    for case in itertools.product(DTYPES[1:], DTYPES):
        if name == "subtract" and "bool" in case:  # which PyTorch refuses
            continue
        (a, x), (b, y) = pair([5, 3], case[0]), pair([2, 3], case[1])
        theirs = torch.eq if name == "equal" else getattr(torch, name)
        assert_same(getattr(sm, name)(a, b), theirs(x, y), case)


@pytest.mark.parametrize("dtype", DTYPES)
def test_joining_choosing_and_functions_of_floats(dtype):
    a, x = pair([1, 4], dtype)
    assert_same(sm.sqrt(a), x.sqrt())
    if dtype != "bool":
        assert_same(sm.clip(a, 1.5, 3), x.clamp(1.5, 3))
    for other in DTYPES:
        b, y = pair([0, 3], other)
        assert_same(sm.concat([a, b]), torch.cat([x, y]), other)
        assert_same(sm.where(b != 0, a, b), torch.where(y != 0, x, y), other)


FORMULAS = [
    lambda x, n: x + n,
    lambda x, n: x * n,
    lambda x, n: x / n,
    lambda x, n: n / x,
    lambda x, n: x**n,
    lambda x, n: x < n,
    lambda x, n: x == n,
]


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_numbers_beside_a_tensor(dtype):
    a, x = pair([0.1, 2] if dtype in FLOATS else [1, 2], dtype)
    numbers = [2, 0.1, *([np.float32(0.5), np.int64(2)] if dtype in FLOATS else [])]
    for (place, formula), number in itertools.product(enumerate(FORMULAS), numbers):
        assert_same(formula(a, number), formula(x, np.asarray(number).item()), (place, number))


@pytest.mark.parametrize("dtype", HALVES)
def test_a_number_is_not_rounded_to_a_half_type(dtype):
    a, x = pair([2**-7, 0.3, 30000, -60000], dtype)
    for formula, number in itertools.product(FORMULAS[:5], [65536, 100000, 1e-9, 1.001]):
        assert_same(formula(a, number), formula(x.float(), number).to(x.dtype), number)
    assert (a * 65536).tolist() == (x * 65536).tolist()
    assert (a / 100000).tolist() == (x / 100000).tolist()


@pytest.mark.parametrize("dtype", HALVES)
def test_half_types_do_not_overflow_on_the_way(dtype):
    a, x = pair([[60000, 60000, -60000, -59000]], dtype)
    wide = x.float()
    assert_same(sm.sum(a), wide.sum().to(x.dtype))
    assert_same(sm.mean(sm.abs(a)), wide.abs().mean().to(x.dtype))
    assert_same(sm.std(a), wide.std(correction=0).to(x.dtype))
    assert_same(sm.vecdot(a, sm.full_like(a, 2)), (2 * wide).sum(1).to(x.dtype))
    assert_same(nn.layer_norm(a), F.layer_norm(wide, (4,)).to(x.dtype))
    assert_same(sm.optim.clip_grad_norm([a.copy()], 1)[1], wide.norm())


def test_pytorchs_flushing_to_zero_changes_no_value():
    def compute():
        product, listed = sm.ones(2) * 1e-40, sm.asarray([1e-40])
        return product.tolist(), listed.item(), sm.asarray([1e-40], dtype=sm.float32).item()

    expected = compute()
    assert torch.set_flush_denormal(True)
    try:
        found = compute()
    finally:
        torch.set_flush_denormal(False)
    assert found == expected
    assert found[1] > 0


@pytest.mark.parametrize(("size", "stride", "padding"), [(3, 2, 1), (2, 1, 1), (4, 3, 2)])
def test_max_pooling_of_minus_infinity(size, stride, padding):
    a, x = pair([[[-math.inf, -math.inf, -math.inf, 1, -math.inf, -math.inf]]], "float32")
    F.max_pool1d(x.requires_grad_(), size, stride, padding).sum().backward()
    found = sm.grad(lambda a: sm.sum(nn.max_pool1d(a, size, stride=stride, padding=padding)))(a)
    assert_same(found, x.grad)


def test_an_empty_batch_through_batch_norm():
    ours, theirs = nn.BatchNorm(2), torch.nn.BatchNorm1d(2)
    assert_same(ours(sm.zeros((0, 2, 3))), theirs(torch.zeros(0, 2, 3)))
    assert_same(ours.running_mean, theirs.running_mean)
    assert_same(ours.running_var, theirs.running_var)


@pytest.mark.parametrize(("name", "options"), [("SGD", {"momentum": 0.9}), ("AdamW", {})])
def test_parameters_that_are_used_now_and_then(name, options):
    ours = {key: nn.Parameter(sm.ones(2, dtype=sm.float64)) for key in "cab"}
    theirs = {key: torch.ones(2, dtype=torch.float64, requires_grad=True) for key in "cab"}
    our_optimizer = getattr(sm.optim, name)(ours, 0.1, weight_decay=0.1, **options)
    their_optimizer = getattr(torch.optim, name)(theirs.values(), 0.1, weight_decay=0.1, **options)
    for used in ("c", "ca", "abc", "b", "cb", "a", "abc"):
        our_optimizer.minimize(sum(sm.sum(sm.sin(ours[key])) for key in used))
        sm.mark_step()
        their_optimizer.zero_grad()
        sum(theirs[key].sin().sum() for key in used).backward()
        their_optimizer.step()
    for key, value in ours.items():
        assert_same(value, theirs[key], key)
