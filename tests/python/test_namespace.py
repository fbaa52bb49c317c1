"""The namespace gives what array-api-strict gives, or NumPy where the standard is silent."""

import inspect
import operator
import pickle
from pathlib import Path

import array_api_strict as strict
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import stepmark as sm
from comparing import (
    ALL,
    FLOATS,
    INTEGERS,
    NUMBERS,
    SIGNED,
    UNSIGNED,
    arrays,
    assert_same,
    check,
    check_call,
    shapes,
)

# There are many of these functions, and they share their broadcasting and promotion.
each_briefly = settings(max_examples=settings().max_examples // 2)


def table(**rows):
    kinds = {
        "floats": FLOATS,
        "numbers": NUMBERS,
        "integers": INTEGERS,
        "bools": ["bool"],
        "anything": ALL,
    }
    pairs = [(name, kinds[kind]) for kind, names in rows.items() for name in names.split()]
    return pytest.mark.parametrize(("name", "dtypes"), pairs, ids=[name for name, _ in pairs])


def axes_of(x):
    return st.none() | hnp.valid_tuple_axes(x.ndim)


def axis_of(x):
    return st.integers(-x.ndim, x.ndim - 1)


def draw_operands(data, dtypes, count=2, **options):
    """Of shapes that broadcast, and dtypes between which the standard defines promotion."""
    families = [FLOATS, UNSIGNED, SIGNED + UNSIGNED[:-1], ["bool"]]
    family = data.draw(st.sampled_from([each for each in families if each[0] in dtypes]))
    drawn = data.draw(hnp.mutually_broadcastable_shapes(num_shapes=count, max_dims=3, min_side=0))
    return [data.draw(arrays(family, shape, **options)) for shape in drawn.input_shapes]


def test_every_name_of_the_standard_is_there_with_its_parameters():
    left_out = "complex64 complex128 conj real imag nonzero unique_all unique_counts "
    left_out += "unique_inverse unique_values"
    names = {name for name in strict.__all__ if "strict" not in name.lower() and name[0] != "_"}
    assert names - set(sm.__all__) - {"linalg", "fft"} == set(left_out.split())
    for name in names & set(sm.__all__):
        if inspect.isfunction(theirs := getattr(strict, name)):
            ours = inspect.signature(getattr(sm, name)).parameters
            for key, parameter in inspect.signature(theirs).parameters.items():
                assert parameter.kind != parameter.KEYWORD_ONLY or key in ours, (name, key)
    assert sm.zeros(1).__array_namespace__(api_version=strict.__array_api_version__) is sm
    with pytest.raises(ValueError, match="2021"):
        sm.zeros(1).__array_namespace__(api_version="2021.12")
    info = sm.__array_namespace_info__()
    assert list(info.dtypes(kind="unsigned integer")) == UNSIGNED
    assert sm.zeros((1,) * info.capabilities()["max dimensions"]).device is info.default_device()


@table(
    floats="acos acosh asin asinh atan atanh cos cosh exp expm1 log log1p log2 log10 reciprocal "
    "signbit sin sinh sqrt tan tanh",
    numbers="abs ceil floor isfinite isinf isnan negative positive round sign square trunc",
    integers="bitwise_invert",
    bools="logical_not",
)
@each_briefly
@given(data=st.data())
def test_unary_functions(name, dtypes, data):
    check_call(name, data.draw(arrays(dtypes, special=True)))


@table(
    floats="atan2 copysign divide hypot logaddexp nextafter pow",
    numbers="add subtract multiply maximum minimum remainder less less_equal greater greater_equal",
    integers="bitwise_and bitwise_or bitwise_xor",
    bools="logical_and logical_or logical_xor",
    anything="equal not_equal",
)
@each_briefly
@given(data=st.data())
def test_binary_functions_broadcast_and_promote(name, dtypes, data):
    check_call(name, *draw_operands(data, dtypes, special=True))


@table(numbers="floor_divide", integers="pow bitwise_left_shift bitwise_right_shift")
@given(data=st.data())
def test_binary_functions_of_small_positive_numbers(name, dtypes, data):
    a, b = draw_operands(data, dtypes)
    check_call(name, a, np.asarray(b % 4 + 1))


@table(
    numbers="add sub mul floordiv mod lt le gt ge eq ne",
    floats="truediv pow",
    integers="and_ or_ xor",
)
@each_briefly
@given(data=st.data())
def test_operators_take_python_numbers_weakly(name, dtypes, data):
    x = data.draw(arrays(dtypes))
    number = data.draw(st.sampled_from([1, 3, 0.5, -2.0] if x.dtype.kind == "f" else [1, 3]))
    op = getattr(operator, name)
    check(lambda xp, x: (op(x, number), op(number, x), op(x, x)), x)
    if in_place := getattr(operator, "i" + name.rstrip("_"), None):
        check(lambda xp, x: in_place(xp.asarray(x, copy=True), number), x)


def test_numbers_of_a_higher_kind_and_out_of_range():
    small = sm.asarray([1, 2], dtype=sm.uint8)
    assert (small * 0.5).dtype is sm.result_type(small, 0.5) is sm.float32
    assert (sm.asarray([1]) * 0.1).tolist() == [np.float32(0.1).item()]
    assert (sm.asarray([True]) + 2).dtype is sm.int64
    assert (sm.asarray([0], dtype=sm.uint64) + (2**64 - 1)).item() == 2**64 - 1
    assert (sm.asarray([0]) + (2**62 + 1)).item() == 2**62 + 1
    assert ((small / 256).tolist(), (512 / small).tolist()) == ([1 / 256, 2 / 256], [512, 256])
    assert sm.where(small > 1, 1, 0.5).dtype is sm.where(small > 1, 0, np.float32(2)).dtype
    for number in (256, -1, 2**70):
        with pytest.raises(OverflowError):
            small + number


@pytest.mark.parametrize("device", ["ref", "cpu"])
@pytest.mark.parametrize("dtype", [sm.float16, sm.float32, sm.float64])
@pytest.mark.parametrize("exponent", [1, 2, 2.0, -1, 0.5])
def test_a_power_that_one_rounding_gives_is_no_general_power(exponent, dtype, device):
    values = [0.0, -0.0, 0.1, 1.7, 300, -3, np.inf, -np.inf, np.nan]
    x = sm.asarray(values, dtype=dtype, device=device)
    assert "pow" not in [node.op for node in sm.graph_of(x**exponent).nodes]
    general = sm.asarray(exponent, dtype=dtype, device=device)
    ours, theirs = np.asarray(x**exponent), np.asarray(x**general)
    np.testing.assert_array_equal(ours, theirs, strict=True)
    assert (np.signbit(ours) == np.signbit(theirs))[~np.isnan(theirs)].all()
    slopes = [sm.grad(lambda x, p: sm.sum(x**p))(x[:4], p) for p in (exponent, general)]
    np.testing.assert_allclose(*slopes, rtol=4 * sm.finfo(dtype).eps)


def test_a_square_keeps_the_dtype_that_a_power_has():
    x = sm.asarray([-3, 100], dtype=sm.int8)
    assert ((x**2).tolist(), (x**2.0).tolist(), (x**-1).tolist()) == ([9, 16], [9, 10000], [0, 0])
    assert (sm.asarray([True]) ** 2).dtype is sm.int64


def test_numpy_operands_join_from_either_side():
    x = sm.asarray([1.0, 2.0])
    for other in (np.float32(2), np.full(2, 2, np.float32)):
        assert_same(other * x, np.float32([2, 4]))
        assert_same(x - other, np.float32([-1, 0]))


@table(numbers="sum prod max min", floats="mean var std", anything="all any count_nonzero")
@given(data=st.data(), keepdims=st.booleans())
def test_reductions(name, dtypes, data, keepdims):
    shape = data.draw(shapes(min_side=name in ("max", "min", "mean", "var", "std")))
    x = data.draw(arrays(dtypes, shape))
    x = np.asarray(x % 2 + 1).round() if name == "prod" and x.ndim < 4 else x
    x = np.asarray(np.sign(x)) if name == "prod" and x.ndim == 4 else x
    check_call(name, np.asarray(x), axis=data.draw(axes_of(x)), keepdims=keepdims)


@given(data=st.data(), flag=st.booleans())
def test_functions_along_one_axis(data, flag):
    x = data.draw(arrays(NUMBERS, data.draw(shapes(min_dims=1, min_side=1))))
    axis = data.draw(axis_of(x))
    dtype = data.draw(st.sampled_from([None, "float64" if x.dtype.kind == "f" else "int8"]))
    for name in ("argmax", "argmin"):
        check_call(name, x, axis=axis, keepdims=flag)
        check_call(name, x, keepdims=flag)
    for name in ("cumulative_sum", "cumulative_prod"):
        check_call(name, x, axis=axis, include_initial=flag, dtype=dtype)
    check_call("sum", x, axis=axis, dtype=dtype)
    for name in ("sort", "argsort"):
        check_call(name, x, axis=axis, descending=flag)
    check_call("diff", x, axis=axis, n=1 + flag, prepend=x, append=x if flag else None)
    check_call("take", x, np.array([0, -1, 0]), axis=axis)
    check_call("take_along_axis", x, np.argsort(x, axis), axis=axis)
    check_call("unstack", x, axis=axis)
    check_call("stack", [x, x], axis=axis)
    check_call("moveaxis", x, axis, 0)


@given(data=st.data(), x=arrays(), count=st.integers(0, 3))
def test_rearranging(data, x, count):
    axis = data.draw(st.none() | axis_of(x)) if x.ndim else None
    check_call("concat", [x, x], axis=axis)
    check_call("repeat", x, count, axis=axis)
    check_call("flip", x, axis=data.draw(axes_of(x)))
    check_call("roll", x, data.draw(st.integers(-5, 5)), axis=axis)
    check_call("tile", x, (count, 2))
    check_call("reshape", x, (1, x.size))
    check_call("permute_dims", x, tuple(data.draw(st.permutations(range(x.ndim)))))
    check_call("expand_dims", x, axis=data.draw(st.integers(-x.ndim - 1, x.ndim)))
    check_call("expand_dims", x, axis=(0, -1))
    check_call("permute_dims", x, tuple(range(-1, -x.ndim - 1, -1)))
    check_call("squeeze", x[None], axis=0)
    check_call("broadcast_to", x, (count, *x.shape))
    if x.ndim >= 2:
        check_call("tril", x, k=count - 1)
        check_call("triu", x, k=count - 1)
        check(lambda xp, x: x.mT, x)
    if x.ndim:
        assert_same(sm.pad(sm.asarray(x), [(count, 1)] * x.ndim), np.pad(x, (count, 1)))


@given(data=st.data())
def test_selecting(data):
    a, b, c = draw_operands(data, NUMBERS, 3)
    check_call("where", np.asarray(c > 0), a, b)
    check_call("where", np.asarray(c > 0), 1, b)
    check_call("broadcast_arrays", a, b, c)
    assert sm.broadcast_shapes(a.shape, b.shape, c.shape) == np.broadcast(a, b, c).shape
    check_call("searchsorted", np.sort(a.ravel()), 1)
    for bounds in ({"min": 1}, {"max": 3}, {"min": 1, "max": 3}, {}):
        check_call("clip", a, **bounds)
    side = data.draw(st.sampled_from(["left", "right"]))
    check_call("searchsorted", a.ravel(), b.ravel(), side=side, sorter=np.argsort(a.ravel()))


@given(data=st.data(), invert=st.booleans())
def test_membership(data, invert):
    a, b = draw_operands(data, ALL, special=True)
    check(lambda xp, a, b: xp.isin(a, b, invert=invert), a, b, reference=np)
    check(lambda xp, a: (xp.isin(a, 1), xp.isin(1, a)), a, reference=np)
    assert (1 in sm.asarray(a)) == (1 in a)


@given(data=st.data(), dtype=st.sampled_from(NUMBERS))
def test_products(data, dtype):
    drawn = data.draw(hnp.mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=2))
    a, b = (data.draw(arrays([dtype], shape)) for shape in drawn.input_shapes)
    check(lambda xp, a, b: a @ b, a, b)
    check_call("vecdot", a, a)
    check_call("tensordot", a, a, axes=a.ndim)
    check_call("tensordot", a, a, axes=((0,), (0,)))


@given(shape=shapes(), dtype=st.sampled_from(NUMBERS), bounds=st.tuples(*[st.integers(0, 9)] * 3))
def test_creation(shape, dtype, bounds):
    start, stop, step = bounds
    for name in ("zeros", "ones"):
        check_call(name, shape, dtype=dtype)
        check_call(name + "_like", np.ones(shape, dtype))
    check_call("full", shape, start, dtype=dtype)
    check_call("full_like", np.ones(shape, dtype), start)
    check_call("arange", start, stop, step + 1, dtype=dtype)
    check_call("arange", 2**60 + start, 2**60 - stop, -step - 1)
    check_call("linspace", start, stop, step, dtype="float64", endpoint=bool(start % 2))
    check_call("eye", start, stop, k=step - 4, dtype=dtype)
    check_call("meshgrid", np.arange(start), np.arange(stop), indexing=["xy", "ij"][step % 2])


@given(x=arrays(), dtype=st.sampled_from([*ALL, "float16"]))
def test_conversion(x, dtype):
    x = np.asarray(abs(x))
    assert_same(sm.astype(sm.asarray(x), getattr(sm, dtype)), x.astype(dtype))


def test_facts_about_dtypes():
    for name in [*FLOATS, "float16"]:
        theirs = np.finfo(name)
        expected = (theirs.bits, theirs.eps, theirs.max, theirs.min, theirs.smallest_normal)
        assert sm.finfo(getattr(sm, name))[:5] == expected
    for name in INTEGERS:
        assert sm.iinfo(getattr(sm, name))[1:3] == (np.iinfo(name).max, np.iinfo(name).min)
        for other in INTEGERS:
            pair = getattr(sm, name), getattr(sm, other)
            assert sm.result_type(*pair).name == np.result_type(name, other).name
            assert sm.can_cast(*pair) == np.can_cast(name, other)
    assert sm.isdtype(sm.bfloat16, ("bool", "numeric"))
    assert not sm.isdtype(sm.bool, "integral")


def test_functions_beyond_the_standard():
    x = sm.asarray([3.0, 1.0, 4.0, 1.5])
    assert [part.tolist() for part in sm.top_k(x, 2)] == [[4, 3], [2, 0]]
    assert [part.tolist() for part in sm.split(x, [1, 3])] == [[3], [1, 4, 1.5]]
    assert [part.tolist() for part in sm.split(x, np.int64(2))] == [[3, 1], [4, 1.5]]
    assert sm.dynamic_slice(x, 1, 2).tolist() == [1, 4]
    assert sm.dynamic_update_slice(x, sm.zeros(2), sm.asarray(2)).tolist() == [3, 1, 0, 0]
    assert sm.scatter_add(x, sm.asarray([1, 1]), sm.ones(2)).tolist() == [3, 3, 4, 1.5]
    assert sm.fma(x, 2, x).tolist() == [9, 3, 12, 4.5]
    assert sm.bitcast(x, sm.uint32)[1].item() == 0x3F800000
    assert sm.where(x > 2, 1, 0.5).tolist() == [1, 0.5, 1, 0.5]


def test_a_listed_op_has_the_signature_and_docstring_of_its_line():
    package = Path(sm.__file__).parent
    for stub, namespace in (("_ops.pyi", sm), ("_nn_ops.pyi", sm.nn)):
        declared = {"__package__": "stepmark"}
        source = (package / stub).read_text().replace("from ._core import Operand", "")
        exec("from __future__ import annotations\n" + source, declared)
        for name, line in declared.items():
            if inspect.isfunction(line):
                line.__annotations__.clear()
                bound = getattr(namespace, name)
                assert name in namespace.__all__
                assert inspect.signature(bound) == inspect.signature(line)
                assert bound.__doc__ == (line.__doc__ or f"Traces sm_{name}.")
                assert pickle.loads(pickle.dumps(bound)) is bound


def test_a_listed_op_takes_its_arguments_as_a_python_function_would():
    x = sm.asarray([[3.0, 1.0], [0.0, 2.0]])
    assert sm.top_k(x, 1, axis=0, largest=False)[0].tolist() == [[0, 1]]
    assert sm.nn.linear(weight=x, x=x).tolist() == (x @ x.T).tolist()
    assert sm.ones(shape=1, device="ref").device is sm.Device("ref")
    for call in (
        lambda: sm.tril(x, 1),
        lambda: sm.tril(x=x),
        lambda: sm.tril(x, diagonal=1),
        lambda: sm.reshape(x, 4, shape=4),
        lambda: sm.reshape(x),
        lambda: sm.fma(x, "1", 2),
        lambda: sm.zeros(1, dtype="float32"),
    ):
        with pytest.raises(TypeError):
            call()
