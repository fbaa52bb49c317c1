"""Python numbers and integers beside floats. tests/interop compares more with PyTorch."""

import numpy as np
import pytest

import stepmark as sm


@pytest.mark.parametrize("dtype", [sm.float16, sm.bfloat16, sm.float32])
def test_a_mask_a_count_or_a_number_keeps_a_floats_dtype(dtype):
    x, mask = sm.ones(2, dtype=dtype), sm.asarray([0, 1])
    for result in (x * mask, x / sm.sum(mask), 0.5 * x, x * np.float32(0.5), np.int64(2) * x):
        assert result.dtype is dtype
    assert (mask / 2).dtype is (mask * 0.5).dtype is (mask / sm.sum(mask)).dtype is sm.float32


def test_a_number_is_not_first_rounded_to_a_half_type():
    small, large = sm.asarray(2**-7, dtype=sm.float16), sm.asarray(30000, dtype=sm.float16)
    assert (small * 65536).item() == (np.float32(65536) * small).item() == 512
    assert (large / 100000).item() == np.float16(0.3)
    assert (70000 - large).item() == 40000
    assert sm.grad(lambda x: x * 65536 * 2**-10)(small).item() == 64
    small *= 65536
    assert small.item() == 512


def test_a_replayed_step_does_not_round_its_number_either():
    scale = sm.replayed(lambda x, factor: x * factor)
    small = sm.asarray(2**-7, dtype=sm.float16)
    assert [scale(small, factor).item() for factor in (65536, 2**17, 65536.0)] == [512, 1024, 512]


def test_a_comparison_rounds_a_number_to_a_float_but_never_an_integer_tensor():
    assert sm.asarray(0.1, dtype=sm.float16) == 0.1
    assert sm.asarray(2**24 + 1) > 2.0**24
    assert not sm.isin(sm.asarray(256, dtype=sm.bfloat16), sm.asarray([257, 1]))


def test_clipping_integers_to_floats_gives_floats():
    assert sm.clip(sm.asarray([0, 1]), min=0.5).tolist() == [0.5, 1]
