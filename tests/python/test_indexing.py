"""Indexing and item assignment are NumPy's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import stepmark as sm
from comparing import arrays, assert_same, converted, shapes

at_length = settings(max_examples=settings().max_examples * 6)


@st.composite
def indexed(draw):
    """An array and a key of slices, integers, index arrays, new axes and perhaps an ellipsis."""
    shape = draw(shapes())
    picked = draw(hnp.array_shapes(min_dims=0, max_dims=2, max_side=3))
    key = []
    for length in shape:
        choices = [st.slices(length)]
        if length:
            position = st.integers(-length, length - 1)
            own = hnp.broadcastable_shapes(picked, max_dims=len(picked), max_side=1) | st.just(
                picked
            )
            choices += [position, hnp.arrays(np.int64, own, elements=position)]
        key.append(draw(st.one_of(choices)))
    start = draw(st.integers(0, len(key)))
    if draw(st.booleans()):
        key[start : draw(st.integers(start, len(key)))] = [...]
    elif draw(st.booleans()):
        del key[start:]
    for _ in range(draw(st.integers(0, 2))):
        key.insert(draw(st.integers(0, len(key))), None)
    own_key = tuple(converted(sm, key)) if draw(st.booleans()) else tuple(key)
    return np.arange(np.prod(shape, dtype=int)).reshape(shape), tuple(key), own_key


@at_length
@given(indexed())
def test_indexing(case):
    x, key, own_key = case
    assert_same(sm.asarray(x)[own_key], x[key])


@at_length
@given(indexed(), st.data())
def test_assignment(case, data):
    x, key, own_key = case
    shape = np.shape(x[key])
    value = data.draw(
        st.just(-7) | arrays(["int32"], shape[data.draw(st.integers(0, len(shape))) :])
    )
    tensor = sm.asarray(x)
    tensor[own_key] = converted(sm, value)
    x[key] = value
    assert_same(tensor, x)


def test_an_ellipsis_of_no_axes_parts_two_arrays():
    x = np.arange(24).reshape(2, 3, 4)
    key = (slice(None), [0, 1, 2], ..., [3, 2, 1])
    tensor = sm.asarray(x)
    assert_same(tensor[key], x[key])
    tensor[key] = x[key] = -x[key]
    assert_same(tensor, x)


def test_a_mask_can_be_assigned_through():
    x = sm.asarray([[1.0, -2.0], [-3.0, 4.0]])
    x[x < 0] = 0
    x[[False, True]] = [5, 6]
    assert x.tolist() == [[1, 0], [5, 6]]


def test_assigned_numbers_keep_their_precision():
    x = sm.zeros(2, dtype=sm.float64)
    x[:] = [0.1, 0.2]
    assert (x.tolist(), x[:: -(10**30)].tolist()) == ([0.1, 0.2], [0.2])


def test_an_index_is_a_value_and_not_a_view():
    x = sm.zeros(3)
    part = x[:2]
    x[0] = 1
    x[1:] += 2
    assert (part.tolist(), [element.item() for element in x]) == ([0, 0], [1, 2, 2])


@pytest.mark.parametrize(
    "statement",
    [
        "x[0][1] = 5",
        "x[0][1] += 5",
        "x.T[0] = 1",
        "x[:1][:, 0] = 1",
        "x[[0]][0] = 1",
        "sm.reshape(x, -1)[0] = 1",
        "x[0].assign(sm.ones(2))",
        "for row in x: row[0] = 1",
        "for row in x[:1]: row += 1",
        "for i, row in enumerate(x): row[i] = 1",
        "for row, other in zip(x, x): row -= other",
    ],
)
def test_a_write_that_would_be_lost_is_an_error(statement):
    x = sm.zeros((2, 2))
    with pytest.raises(ValueError, match="would be lost"):
        exec(statement, {"x": x, "sm": sm})
    assert x.tolist() == [[0, 0], [0, 0]]


def test_a_write_that_can_be_read_takes_effect():
    x, holder = sm.zeros((2, 2)), {"x": sm.zeros(2)}
    x[0] += 1
    x[1, :1] -= 1
    holder["x"][1] = 3
    row = x[0]
    row[1] = 5
    sm.live_tensors()[-1][0] = 4
    assert (x.tolist(), row.tolist(), holder["x"].tolist()) == ([[1, 1], [-1, 0]], [4, 5], [0, 3])
    assert sm.nn.Parameter(row).assign(holder["x"]).tolist() == [0, 3]
    kept, total = [], 0
    for each in x:
        each *= 2
        kept.append(each)
    for each in x:
        each += 1
        total += sm.sum(each)
    assert (sm.stack(kept).tolist(), total.item()) == ([[2, 2], [-2, 0]], 5)


@pytest.mark.parametrize(
    "key",
    [
        *(3, -4, [0, 3], (0, np.array([-3])), (0, 0, 0), (..., ...), 1.5, "a", [0.5]),
        *([True, False, True], ([0, 1], [0, 1, 1])),
    ],
    ids=repr,
)
def test_a_bad_key_is_an_index_error(key):
    with pytest.raises(IndexError):
        sm.zeros((3, 2))[key]


def test_a_tensor_index_out_of_range_is_reported_by_the_read():
    picked = sm.ones(2)[sm.asarray([0, 5])]
    for _ in range(2):
        with pytest.raises(IndexError, match="out of range"):
            picked.tolist()


def test_a_tensor_index_moves_without_compiling(counted):
    x = sm.arange(11) * 2
    sm.sync_tensors(x)
    assert [x[sm.asarray(i)].item() for i in range(5)] == [0, 2, 4, 6, 8]
    assert counted("compiles") == 2


@pytest.mark.parametrize(
    "key",
    [
        "i",
        "i - 7",
        "np.int64(i)",
        "i : i + 3",
        "i + 4 : i : -2",
        ":2, i",
        "i, None, 1:",
        "..., i : i + 4 : 3",
        "i, [0, 2]",
    ],
)
def test_a_python_position_moves_without_compiling(key, counted):
    expected = np.arange(13 * 11.0).reshape(13, 11)
    x = sm.asarray(expected)
    for i in range(7):
        if i == 1:
            compiles = counted("compiles")
        place = eval(f"np.s_[{key}]")
        assert_same(x[place] * 2, expected[place] * 2)
        x[place] = expected[place] = -i
        assert_same(x, expected)
    assert counted("compiles") == compiles


def test_a_window_feeds_a_product_without_a_copy():
    data, weight = sm.asarray(np.ones((64, 256))), sm.asarray(np.ones((256, 8)))
    graph = sm.graph_of(data[16:32] @ weight)
    graph.compile()
    assert len(sm.synced_graph(graph.hash).kernels) == 1


def test_a_slice_with_an_open_end_needs_no_input():
    x = sm.asarray(np.ones((4, 4)))
    assert sm.graph_of(x[1:, :2], x[::-1], x[-2:], x[0:4]).info.scalars == []


@given(indexed())
def test_the_gradient_of_an_index_counts_what_it_picks(case):
    x, key, own_key = case
    expected = np.zeros(x.shape)
    np.add.at(expected.reshape(-1), np.reshape(x[key], -1), 1)
    assert_same(sm.grad(lambda x: sm.sum(x[own_key]))(sm.asarray(x, dtype=sm.float64)), expected)


def test_a_bad_basic_key_raises_at_once_and_writes_nothing():
    x = sm.zeros((3, 2))
    for key, error in (
        (10**30, IndexError),
        ((0, -3), IndexError),
        (slice(0, 2, 0), ValueError),
        (slice(0.5, 2), TypeError),
        ((None,) * 7, ValueError),
    ):
        with pytest.raises(error):
            x[key]
        with pytest.raises(error):
            x[key] = 1
    with pytest.raises(ValueError, match="broadcast"):
        x[1] = sm.ones(3)
    with pytest.raises(ValueError, match="device"):
        x[:] = sm.ones(2, device="ref")
    assert not sm.any(x)
