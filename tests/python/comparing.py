"""Strategies for arrays, and comparing a call with the same call on a reference library."""

import array_api_strict as strict
import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import stepmark as sm

FLOATS = ["float32", "float64"]
SIGNED = ["int8", "int16", "int32", "int64"]
UNSIGNED = ["uint8", "uint16", "uint32", "uint64"]
INTEGERS = SIGNED + UNSIGNED
NUMBERS = FLOATS + INTEGERS
ALL = [*NUMBERS, "bool"]

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, np.inf, -np.inf, np.nan]


def shapes(min_dims=0, min_side=0):
    return hnp.array_shapes(min_dims=min_dims, max_dims=4, min_side=min_side, max_side=4)


@st.composite
def arrays(draw, dtypes=ALL, shape=None, special=False):
    """Small whole numbers and quarters, so that sums are exact in any order."""
    dtype = np.dtype(draw(st.sampled_from(dtypes)))
    shape = draw(shapes()) if shape is None else shape
    generator = np.random.default_rng(draw(st.integers(0, 999)))
    if dtype.kind != "f":
        return np.asarray(
            generator.integers(
                0 if dtype.kind == "b" else -9, 2 if dtype.kind == "b" else 10, shape
            )
        ).astype(dtype)
    values = generator.integers(-16, 17, shape) / 4
    if special:
        values = np.where(generator.random(shape) < 0.4, generator.choice(SPECIAL, shape), values)
    return np.asarray(values, dtype)


def assert_same(found, expected):
    if isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
        return
    expected = np.from_dlpack(expected) if hasattr(expected, "_array") else np.asarray(expected)
    assert (found.shape, found.dtype.name) == (expected.shape, expected.dtype.name)
    if expected.dtype.kind == "f":
        tolerance = 8 * np.finfo(expected.dtype).eps
        np.testing.assert_allclose(np.asarray(found), expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(np.asarray(found), expected)


def converted(xp, value):
    if isinstance(value, list):
        return [converted(xp, each) for each in value]
    return xp.asarray(value) if isinstance(value, np.ndarray) else value


def check(function, *arguments, reference=strict):
    """Calls `function(xp, ...)` with each library's version of the NumPy arrays."""
    with np.errstate(all="ignore"):
        expected = function(reference, *(converted(reference, each) for each in arguments))
    assert_same(function(sm, *(converted(sm, each) for each in arguments)), expected)


def check_call(name, *arguments, **keywords):
    def call(xp, *values):
        own = {key: converted(xp, value) for key, value in keywords.items()}
        if own.get("dtype"):
            own["dtype"] = getattr(xp, own["dtype"])
        return getattr(xp, name)(*values, **own)

    check(call, *arguments)


def step():
    sm.mark_step()
    sm.sync()
    sm.wait()
