"""A gradient that would pass through the host or another device is an error. Logging is not."""

import math
import pickle

import numpy as np
import pytest

import stepmark as sm

DETOURS = [
    "np.exp(x) * x",
    "x * np.tanh(2 * x)",
    "(np.sin(x) + 1) * x",
    "np.sum(x) * x",
    "np.mean(x * x) * x",
    "sm.asarray(np.asarray(x)) * x",
    "sm.asarray(np.asarray(x + 1)[::-1]) * x",
    "sm.asarray(np.asarray(x, dtype=np.float64), dtype=x.dtype) * x",
    "np.exp(np.asarray(x)) * x",
    "np.where(x > 0, x, 0) * x",
    "sm.from_dlpack(np.from_dlpack(x)) * x",
    "sm.asarray(x.tolist()) * x",
    "math.exp(x) * x",
    "x / tanh(x)",
    "float(x) * x",
    "x ** (x.item() + 1)",
    "sm.full(1, math.exp(x)) * x",
    "sm.where(x > 0, math.exp(x), x)",
    "sm.random.normal(1, std=x) * x",
    "sm.asarray(sm.asarray(x, device='ref') * 2, device='cpu') * x",
    "(2 * x).to_device('ref').to_device('cpu:1').to_device('cpu') * x",
]


@pytest.mark.parametrize("detour", DETOURS)
def test_a_detour_through_the_host_fails_the_gradient(detour):
    function = eval(f"lambda x: sm.sum({detour})", {**globals(), "tanh": math.tanh})
    with pytest.raises(RuntimeError, match=r"(incomplete|another device).*stop_gradient"):
        sm.grad(function)(sm.ones(1))
    x = sm.watch(sm.ones(1))
    loss = function(x)
    assert math.isfinite(loss)
    with pytest.raises(RuntimeError, match=r"incomplete|another device"):
        sm.optim.SGD([x], lr=1).minimize(loss)
    assert x.tolist() == [1]


def test_a_detour_over_several_lines_fails_the_gradient():
    def through_math(x):
        scale = math.sqrt(sm.sum(x * x))
        return x / scale

    def through_numpy(x):
        hidden = np.asarray(2 * x)
        hidden = np.exp(hidden)
        return x * hidden

    for function in (through_math, through_numpy):
        with pytest.raises(RuntimeError, match="incomplete"):
            sm.grad(function)(sm.asarray(1.0))


def test_a_detour_within_forward_fails_the_gradient_and_a_log_there_does_not():
    class Scaled(sm.nn.Module):
        def __init__(self):
            self.log_scale, self.half = sm.nn.Parameter(sm.zeros(())), 1 / 2
            self.inner = sm.nn.Sequential(lambda x: x * 2.0)

        def forward(self, x, uses_it):
            scale = math.exp(self.log_scale)
            x = self.inner(x) * self.half * self.log_scale
            return x * scale if uses_it else x

    model = Scaled()
    for _ in range(2):
        assert sm.gradients(model(sm.ones(()), False), model.log_scale).item() == 1
        with pytest.raises(RuntimeError, match="incomplete"):
            sm.gradients(model(sm.ones(()), True), model.log_scale)


def test_a_constant_on_purpose_is_no_error():
    x = sm.asarray(1.0)
    assert sm.grad(lambda x: np.exp(sm.stop_gradient(x)) * x)(x).item() == pytest.approx(math.e)
    assert sm.grad(lambda x: x / sm.abs(2 * x).item())(x).item() == 0.5
    assert sm.grad(lambda x: x * int(x + 1) * np.greater(x, 0) * bool(x))(x).item() == 2


def test_only_a_gradient_that_needs_the_detour_fails():
    x, w = sm.watch(sm.asarray(0.0)), sm.watch(sm.asarray(3.0))
    loss = np.exp(x) * w * w
    assert sm.gradients(loss, w).item() == 6
    with pytest.raises(RuntimeError, match="incomplete"):
        sm.gradients(loss, x)


LOGS = [
    "float(loss)",
    "loss.item()",
    "f'{loss:.3f}'",
    "'%g' % loss",
    "math.exp(loss)",
    "np.isfinite(loss)",
    "str(np.exp(loss))",
    "np.asarray(loss)",
    "np.abs(w).max()",
    "w.tolist()",
    "loss.to_device('ref')",
]


@pytest.mark.parametrize("log", LOGS)
def test_logging_changes_no_gradient(log):
    decay, target = 1 / 4, np.float32([[1, 2]])
    logged = eval(f"lambda loss, w: {log}")
    lines = []

    def function(w):
        loss = sm.sum(w * w)
        lines.append(logged(loss, w))
        return 0.5 * loss + decay * sm.sum(w * target[0]) / len(target)

    assert sm.grad(function)(sm.ones(2)).tolist() == [1.25, 1.5]
    w = sm.watch(sm.ones(2))
    for _ in range(2):
        loss = function(w) * (1 / len(target)) + sm.sum(sm.asarray(np.zeros(2, np.float32)) * w)
        assert sm.gradients(loss, w).tolist() == [1.25, 1.5]


def test_a_logged_loss_can_be_scaled_by_a_computed_number():
    def function(x, parts):
        loss = x * x
        parts.append(float(loss))
        return loss * (1 / len(parts))

    assert sm.grad(function)(sm.asarray(3.0), [0.0]).item() == 3


@pytest.mark.parametrize("marks", [False, True])
def test_a_snapshot_from_an_earlier_step_is_a_constant(marks):
    w = sm.watch(sm.asarray([1.0]))
    optimizer, snapshot = sm.optim.SGD([w], lr=0.25), np.array(w)
    optimizer.minimize(sm.sum(w * w))
    if marks:
        sm.mark_step()
    assert sm.gradients(sm.sum((w - snapshot) ** 2), w).tolist() == [-1]


def test_an_array_restores_a_parameter_that_has_failed_since(counted):
    w = sm.watch(sm.asarray([1.0]))
    saved = np.asarray(w)
    w.assign(w[sm.asarray([5])])
    with pytest.raises(IndexError):
        w.tolist()
    assert w.assign(sm.asarray(saved)).tolist() == [1]


def test_what_numpy_makes_of_a_parameter_is_an_ordinary_array():
    w = sm.watch(sm.asarray([1.0, 4.0]))
    root = np.sqrt(w)
    assert repr(root) == "array([1., 2.], dtype=float32)"
    assert type(np.asarray(w)) is type(pickle.loads(pickle.dumps(root))) is np.ndarray
    assert type(np.all(root > 0)) is np.bool_
    assert (f"{np.sum(w):.1f}", str(np.max(w)), root.tolist()) == ("5.0", "4.0", [1, 2])
    assert not np.asarray(w).flags.writeable
    total = np.zeros(2, np.float32)
    assert np.add(total, w, out=total) is total


def test_logged_arrays_hold_few_tensors():
    w = sm.watch(sm.ones(2))
    before = len(sm.live_tensors())
    arrays = [np.asarray(w * i) for i in range(40)]
    assert len(sm.live_tensors()) <= before + 16
    del arrays
    assert len(sm.live_tensors()) <= before
