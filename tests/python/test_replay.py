"""A `replayed` function gives what tracing it would, and is replayed wherever that is possible."""

import copy
import dataclasses
import functools
import gc
import itertools
import json
import math
import queue
import random
import re
import threading
import types
import weakref
from typing import NamedTuple

import numpy as np
import pytest

import stepmark as sm
from stepmark import _replay, nn


def marked(function):
    """What `replayed` must be equal to."""

    def step(*arguments, **keywords):
        result = function(*arguments, **keywords)
        sm.mark_step()
        sm.sync()
        return result

    return step


def values(tree):
    """Something that can be compared: every type, dtype and element."""
    if isinstance(tree, sm.Tensor):
        return type(tree), tree.dtype, tree.is_watched, str(tree.tolist())
    if isinstance(tree, list | tuple):
        return type(tree), [values(child) for child in tree]
    if isinstance(tree, dict):
        return type(tree), [(key, values(child)) for key, child in tree.items()]
    if dataclasses.is_dataclass(tree):
        return type(tree), values(vars(tree))
    return type(tree), repr(tree)


def compare(program):
    """Runs `program(wrap)` traced and replayed. Gives the number of replays."""
    sm.random.seed(1)
    expected = values(program(marked))
    sm.random.seed(1)
    before = sm.counters()["replays"]
    assert values(program(sm.replayed)) == expected
    return sm.counters()["replays"] - before


def compare_calls(function, *calls):
    def program(wrap):
        step = wrap(function)
        return [step(*arguments) for arguments in calls]

    return compare(program)


def calls_of(step):
    """How many were replayed, captured and traced."""
    return tuple(map(int, re.findall(r"\d+", sm.explain_replay(step))[:3]))


def vector(*elements, dtype=sm.float32):
    return sm.asarray(list(elements), dtype=dtype)


def network():
    layers = nn.Linear(4, 8), nn.BatchNorm(8), nn.Dropout(0.25), nn.Linear(8, 1)
    return nn.Sequential(*layers)


X = np.linspace(-1, 2, 12, dtype=np.float32).reshape(3, 4)


# ---- Numbers ----


@pytest.mark.parametrize("kind", [float, np.float64, np.float32])
def test_a_rate_that_is_an_argument_is_captured_once_for_each_shape(kind):
    def program(wrap):
        model, traces = network(), []
        optimizer = sm.optim.AdamW(model.parameters())

        @wrap
        def update(x, rate):
            traces.append(x.shape)
            loss = sm.mean(sm.square(model(x) - sm.asarray([0.5])) * 2)
            optimizer.lr = rate
            optimizer.minimize(loss)
            return {"loss": loss}

        data = sm.random.normal((9, 4))
        losses = [update(data[: 3 + i % 2] * i, kind(0.1 / (i + 1))) for i in range(9)]
        assert wrap is marked or len(traces) == (2 if kind is float else 3)
        return losses, optimizer.lr, model.state_dict()

    assert compare(program) >= 6


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: sm.sum(x[:n]),
        lambda x, n: x + 1 if n > 3 else x - 1,
        lambda x, n: x + 1 if n - 2 else x - 1,
        lambda x, n: x * math.cos(n),
        lambda x, n: x + sm.random.normal((8,), std=n),
        lambda x, n: sm.optim.clip_grad_norm([x * 1], n)[0],
        lambda x, n: x * sum(range(n)),
        lambda x, n: x * {2: 10, 5: 20}[n],
        lambda x, n: x * len([0] * n),
        lambda x, n: x * len(f"{10**n}"),
        lambda x, n: x * n.bit_length(),
        lambda x, n: x * max(n, 3),
        lambda x, n: x * sm.asarray(np.arange(8, dtype=np.float32) * n),
        lambda x, n: x * sm.asarray([n, 0.5] * 4),
        lambda x, n: x * (type(n) is int) * n,
        lambda x, n: x * len(json.dumps(10**n)),
        lambda x, n: sm.reshape(x[: 2 * (n - 1)], (n - 1, 2)),
        lambda x, n: x**n,
        lambda x, n: x * 2 ** (n - 3),
    ],
)
def test_a_number_that_python_looks_at_is_guarded(function):
    x = sm.arange(8, dtype=sm.float32)
    assert compare_calls(function, *((x, n) for n in (2, 5, 2, 5))) >= 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x * n,
        lambda x, n: n / (x + 1),
        lambda x, n: x / n,
        lambda x, n: sm.maximum(x, n),
        lambda x, n: x < n,
        lambda x, n: sm.where(x > 1, n, x),
        lambda x, n: sm.where(x > 1, n, 0),
        lambda x, n: sm.clip(x * n, min=n),
        lambda x, n: (x + 0.5) * n + np.float32(2) * n,
        lambda x, n: sm.asarray(n) + 1,
        lambda x, n: sm.full((2,), n),
        lambda x, n: x * (1 + n * n) + abs(-n),
        lambda x, n: x * np.sqrt(n),
        lambda x, n: x * n if isinstance(n, int | float) and n > 0 else x,
        lambda x, n: (x + 1, n + 1, [n]),
    ],
)
def test_a_number_that_only_meets_tensors_is_an_input_with_its_usual_dtype(function):
    dtypes = [sm.uint8, sm.int64, sm.float16, sm.bfloat16, sm.float32, sm.float64]
    for dtype, numbers in itertools.product(dtypes, [(3, 7, 11), (0.1, 0.5, 70000.3)]):
        x = vector(0, 1, 2, dtype=dtype)
        assert compare_calls(function, *((x, n) for n in numbers)) == 2, (dtype, numbers)


def test_a_power_is_guarded_only_where_it_is_another_op():
    x = sm.linspace(0.1, 7, 50)
    exponents = (2.0, 2.5, 3.5, 0.5, 2.0, 1.5, 0.5)
    assert compare_calls(lambda x, p: x**p, *((x, p) for p in exponents)) == 4


def test_a_position_in_a_key_is_an_input():
    def program(wrap):
        data, cache = sm.reshape(sm.arange(40), (2, 10, 2)), sm.zeros((8, 2), dtype=sm.int64)

        @wrap
        def step(i):
            cache[i] = data[1, i] + sm.sum(data[..., i : i + 3 : 2, :])
            cache[i : i + 1, 0] += 1
            return data[None, :, i + 1]

        seen = [step(i) for i in (0, 1, 2, 3, 7, -1)]
        with pytest.raises(IndexError):
            step(8)
        return seen, cache

    assert compare(program) == 4


def test_a_number_that_fails_raises_as_it_would_and_spoils_nothing():
    step = sm.replayed(lambda x, n: x + n + 6 // n)
    x = vector(1, dtype=sm.uint8)
    assert step(x, 2).item() == 6
    with pytest.raises(ZeroDivisionError):
        step(x, 0)
    with pytest.raises(OverflowError):
        step(x, 300)
    assert step(x, 3).item() == 6
    assert calls_of(step)[0] == 1


def test_zeros_of_two_signs_and_numbers_of_two_types_are_told_apart():
    calls = [(vector(1, dtype=sm.int32), n) for n in (0.0, -0.0, 0, False, math.nan, math.nan)]
    assert compare_calls(lambda x, n: (x * n, x * math.copysign(1, n)), *calls) == 1


# ---- What the function reaches ----


def test_a_tensor_that_python_read_is_guarded():
    def program(wrap):
        c = sm.asarray(2.0)
        sm.mark_step()
        step = wrap(lambda x, n: x * float(c) * n.tolist()[0])
        x, n = vector(1), vector(1)
        results = [step(x, n), step(x, n)]
        c += 1
        return *results, step(x, n), step(x, n), step(x, vector(5))

    assert compare(program) == 2


def test_modes_rates_and_frozen_layers_are_honoured():
    def program(wrap):
        model = network()
        optimizer = sm.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

        @wrap
        def update(x):
            loss = sm.mean(sm.square(model(x)))
            optimizer.minimize(loss)
            return loss

        changes = [
            lambda: setattr(optimizer, "lr", 0),
            lambda: setattr(optimizer, "lr", 0.01),
            model.eval,
            model.train,
            lambda: setattr(model[2], "p", 0.5),
            lambda: sm.unwatch(model[0].weight),
            lambda: sm.watch(model[0].weight),
            lambda: setattr(model, "2", nn.relu),
        ]
        seen = []
        for change in changes:
            seen += [update(sm.asarray(X)) for _ in range(2)]
            change()
        return seen, update(sm.asarray(X)), model.state_dict()

    assert compare(program) >= 10


def test_a_schedule_that_sets_the_rate_between_calls_captures_nothing():
    def program(wrap):
        w = nn.Parameter(vector(1, 2))
        optimizer = sm.optim.SGD([w], lr=0.5)
        update = wrap(lambda: optimizer.minimize(sm.sum(w * w)))
        for step in range(6):
            optimizer.lr = 0.1 / (step + 1)
            update()
        return w

    assert compare(program) == 5


SCALE = 1.0
SETTINGS = types.ModuleType("settings")


def scaled(x):
    return x * SCALE * SETTINGS.gain


class Slotted:
    __slots__ = ("shift",)
    factor = 1

    @property
    def offset(self):
        return self.shift * self.factor


def test_variables_attributes_items_and_arrays_are_guarded():
    def program(wrap):
        global SCALE
        SCALE, SETTINGS.gain, Slotted.factor = 1.0, 1, 1
        bias, options, mask, slotted = vector(1, 1), {"signs": [1]}, np.ones(2, "f4"), Slotted()
        slotted.shift, activation = 1, sm.abs

        @wrap
        def step(x):
            y = activation(scaled(x) + bias) * math.prod(options["signs"]) + slotted.offset
            return y * sm.asarray(mask)

        def twice():
            return [step(vector(1, 2)), step(vector(3, 4))]

        seen = twice()
        SCALE = 2.0
        seen += twice()
        SETTINGS.gain = 3
        seen += twice()
        bias = vector(5, 6)
        seen += twice()
        activation = sm.negative
        seen += twice()
        options["signs"][0] = -1
        seen += twice()
        options["signs"].append(2)
        seen += twice()
        mask[1] = 7
        seen += twice()
        slotted.shift = 4
        seen += twice()
        Slotted.factor = 5
        return seen + twice()

    assert compare(program) == 10


def test_the_attributes_of_a_tensor_are_guarded():
    class Scaled(sm.Tensor):
        pass

    def program(wrap):
        x, step = Scaled(vector(1)), wrap(lambda x: x * x.scale)
        return [step(x) for x.scale in (2, 2, 3, 4)]

    assert compare(program) == 2


def test_a_function_that_is_outlined_can_be_replayed():
    def program(wrap):
        w = nn.Parameter(vector(1, 2))
        block = sm.outlined(lambda x, n: nn.dropout(sm.tanh(x * w * n), 0.25))
        step = wrap(lambda x, n: sm.gradients(sm.sum(block(block(x, n), n + 1)), w))
        return [step(vector(i, 1), i / 4) for i in range(4)]

    assert compare(program) == 3


def test_a_variable_that_has_changed_once_becomes_an_input():
    def program(wrap):
        step = wrap(lambda x: x * temperature + noise)
        seen = []
        for i in range(8):
            temperature, noise = 1 / (i + 1), vector(i)
            seen.append(step(vector(1)))
        return seen

    assert compare(program) == 6


def test_state_that_the_code_never_names_is_not_guarded():
    @dataclasses.dataclass
    class Model(nn.Module):
        inner: nn.Module
        history: list
        shuffler: random.Random

        def forward(self, x):
            return self.inner(x)

    model = Model(nn.Linear(4, 1), [], random.Random(0))
    step = sm.replayed(
        sm.no_grad()(lambda x: sm.sum(model(x)) * np.float32(sm.random.seed is None))
    )
    for model.epoch in range(2):
        model.history.append(step(X).item())
    model.epoch += 1
    step(X)
    assert calls_of(step) == (2, 1, 0)


@pytest.mark.parametrize(
    "source", ["random", "numpy", "generator", "iterator", "queue", "step", "imported", "alias"]
)
def test_a_step_that_uses_hidden_state_is_traced(source):
    def imported():
        from random import random

        return random()

    def program(wrap):
        random.seed(0)
        np.random.seed(0)
        generator, iterator = np.random.default_rng(0), iter(range(9))
        first, waiting = sm.step_count(), queue.SimpleQueue()
        for number in range(3):
            waiting.put(number)
        draw = {
            "random": lambda: random.random(),
            "numpy": lambda: np.random.rand(),
            "generator": lambda: generator.normal(),
            "iterator": lambda: next(iterator),
            "queue": lambda: waiting.get(),
            "step": lambda: sm.step_count() - first,
            "imported": imported,
            "alias": lambda: [np][0].random.rand(),
        }[source]
        step = wrap(lambda x: x + draw())
        seen = [step(vector(1)) for _ in range(3)]
        assert wrap is marked or "cannot be seen" in sm.explain_replay(step)
        return seen

    assert compare(program) == 0


def test_the_default_device_is_guarded():
    step = sm.replayed(lambda: sm.ones(2) * 2)
    try:
        for name in ("cpu:0", "ref:0", "cpu:0", "ref:0"):
            sm.set_default_device(name)
            assert step().device.name == name
    finally:
        sm.set_default_device("cpu")
    assert calls_of(step) == (2, 2, 0)


def test_a_tensor_on_another_device_is_never_stale():
    far = sm.asarray([1.0], device="ref")
    fetch = sm.replayed(lambda x: x + far.to_device("cpu"))
    change = sm.replayed(lambda x: (x + 1, far.assign(far + 1))[0])
    seen = [(change(vector(0)), fetch(vector(0)).item())[1] for _ in range(3)]
    assert seen == [2, 3, 4]


def test_a_gradient_in_a_no_grad_scope_fails_as_it_would():
    w = nn.Parameter(vector(3))
    step = sm.replayed(lambda: sm.gradients(sm.sum(w * w), w))
    assert [step().item(), step().item()] == [6, 6]
    with sm.no_grad(), pytest.raises(RuntimeError, match="no-gradient"):
        step()


def test_a_gradient_through_a_replayed_result_fails_as_after_tracing():
    body, head = nn.Linear(4, 4), nn.Linear(4, 1)
    features, optimizer = sm.replayed(body), sm.optim.SGD(head.parameters(), lr=0.1)
    update = sm.replayed(lambda h: optimizer.minimize(sm.sum(head(h))))
    slope = sm.replayed(lambda h: sm.gradients(sm.sum(body(h)), body.weight))
    with sm.no_grad():
        constant = features(sm.asarray(X))
    for _ in range(3):
        slope(constant)
        h = features(sm.asarray(X))
        update(h)
        with pytest.raises(RuntimeError, match="mark"):
            sm.gradients(sm.sum(head(h)), body.weight)
        with pytest.raises(RuntimeError, match="mark"):
            slope(h)
    assert [calls_of(step)[0] for step in (features, update, slope)] == [2, 2, 2]


def test_a_gradient_that_flows_out_of_the_step_is_whole():
    def program(wrap):
        w = nn.Parameter(vector(2))
        slope = wrap(lambda h: sm.gradients(sm.sum(h * w), w))
        return [slope(h()) for h in [lambda: w * w, lambda: vector(4), w.copy] * 2]

    assert compare(program) == 1


def test_a_parameter_that_the_loss_does_not_use_sits_out_replayed_steps_too():
    def program(wrap):
        weights = {name: nn.Parameter(vector(1, 2)) for name in "ab"}
        optimizer = sm.optim.AdamW(weights, lr=0.1, weight_decay=0.5)
        slopes = wrap(lambda name: sm.gradients(sm.sum(sm.square(weights[name])), weights))
        update = wrap(optimizer.step)
        for name in "aabbab":
            update(slopes(name))
        return weights, optimizer.state_dict()

    assert compare(program) == 8


# ---- What the function stores ----


class Accumulator:
    def __init__(self):
        self.total, self.pair, self.count = vector(0), (vector(0), vector(1)), 0

    def add(self, x):
        self.total = self.total + x
        self.pair = (self.pair[1], self.pair[0] + self.pair[1])
        self.count += 1
        self.mean = self.total / self.count
        return self.total


def test_attributes_that_a_method_sets_are_set_by_each_replay():
    def program(wrap):
        kind = type("Wrapped", (Accumulator,), {"add": wrap(Accumulator.add)})
        first, second = kind(), kind()
        held = first.total
        totals = [first.add(vector(1)) for _ in range(8)]
        assert totals[-1] is first.total
        assert [total.item() for total in totals[:3]] == [1, 2, 3]
        first.total = vector(100)
        return held, totals, first.add(vector(1)), second.add(x=vector(5)), vars(first)

    assert compare(program) >= 6


def test_a_variable_that_the_step_counts_and_uses_is_counted():
    def program(wrap):
        count, hidden = 0, vector(1)

        @wrap
        def step(x):
            nonlocal count, hidden
            count += 1
            hidden = sm.tanh(hidden + x / count)

        for _ in range(6):
            step(vector(1))
        return count, hidden

    assert compare(program) == 4


def test_a_step_may_switch_modes():
    def program(wrap):
        model = network()
        evaluate = wrap(lambda x: model.eval()(x))
        train = wrap(lambda x: model.train()(x))
        steps = [evaluate, train] * 4
        return [(step(sm.asarray(X)), model[2].training) for step in steps]

    assert compare(program) >= 4


def test_python_that_only_keeps_a_log_runs_when_the_step_is_traced():
    count, counts, shapes = 0, {"calls": 0}, []

    @sm.replayed
    def step(x):
        nonlocal count
        count += 1
        counts["calls"] += 1
        shapes.append(x.shape)
        return x + 1

    assert [step(vector(i)).item() for i in range(3)] == [1, 2, 3]
    assert (count, counts, shapes) == (1, {"calls": 1}, [(1,)])
    assert sm.explain_replay(step).endswith("Replays add nothing to count, counts, shapes.")


COUNTING_STEPS = {
    "direct": "n += 1; return x * (0.5 / n)",
    "used_first": "y = x * (n + 1); n += 1; return y",
    "branch": "n += 1; return x * 2 if n % 3 == 0 else x + 1",
    "helper": "n += 1; return x * rate()",
    "helper_counts": "tick(); return x * (0.5 / n)",
    "helpers": "tick(); return x * rate()",
    "comprehension": "n += 1; return [x * n for _ in range(2)]",
    "item": "box[0] += 1; return x * box[0]",
    "item_in_helper": "box[0] += 1; return x * first()",
    "alias": "box[0] += 1; return x * alias[0]",
    "length": "box.append(0); return x * len(box)",
    "length_in_helper": "box.append(0); return x * length()",
}

COUNTING_PROGRAM = """
def program(wrap):
    {outer} n, box, alias = 0, [0], None
    alias = box
    def tick():
        {inner} n; n += 1
    def step(x):
        {inner} n; {body}
    rate, first, length = lambda: 0.5 / n, lambda: box[0], lambda: len(box)
    step = wrap(step)
    return [step(vector(i + 1)) for i in range(8)], n, box
"""


@pytest.mark.parametrize("scope", ["global", "nonlocal"])
@pytest.mark.parametrize("use", COUNTING_STEPS)
def test_a_counter_that_the_step_also_uses_counts_every_call(scope, use):
    outer = "global n, box, alias;" if scope == "global" else "pass;"
    variables = {"vector": vector}
    exec(COUNTING_PROGRAM.format(outer=outer, inner=scope, body=COUNTING_STEPS[use]), variables)
    compare(variables["program"])


@pytest.mark.parametrize("what", ["tensor", "argument", "number", "item", "attribute"])
def test_results_that_a_step_collects_are_all_there(what):
    def program(wrap):
        log, owner = [], types.SimpleNamespace(log=[])
        step = wrap(
            {
                "tensor": lambda x, n: log.append({"y": x * n}),
                "argument": lambda x, n: (log.append(x), x + 1),
                "number": lambda x, n: (log.append(n), x + 1),
                "item": lambda x, n: log.append((x * n).item()),
                "attribute": lambda x, n: (owner.log.append(n), x + 1),
            }[what]
        )
        return [step(vector(i), i / 2) for i in range(4)], log, owner.log

    assert compare(program) == 0


def test_state_that_is_made_on_first_use_is_carried():
    class Lazy(nn.Module):
        layer = None

        def forward(self, x):
            self.layer = self.layer or nn.Linear(x.shape[1], 2)
            self.layer.bias += 1
            return self.layer(x)

    def program(wrap):
        step = wrap(Lazy())
        return [step(sm.asarray(X)) for _ in range(4)]

    assert compare(program) == 2


def test_a_new_object_that_a_step_stores_holds_plain_numbers():
    model = nn.Module()
    sm.replayed(lambda p: setattr(model, "layer", nn.Dropout(p / 2)))(0.5)
    assert (type(model.layer.p), model.layer.p) == (float, 0.25)


def test_a_tensor_that_escapes_unseen_is_never_overwritten():
    found = []
    keep = functools.lru_cache(lambda key: found[0])  # whose cache is hidden in C
    step = sm.replayed(lambda x: (found.insert(0, x * 2), keep(0), found.clear(), x + 1)[-1])
    assert [step(vector(i)).item() for i in (1, 2, 3)] == [2, 3, 4]
    assert keep(0).item() == 2


# ---- Arguments and results ----


class Batch(NamedTuple):
    x: sm.Tensor
    weight: float


@dataclasses.dataclass
class Output:
    loss: sm.Tensor
    name: str


def test_trees_keywords_and_constants_go_in_and_come_out():
    def function(batch, *, extras, mode="sum", dtype=sm.float32):
        y = sm.astype(batch.x * batch.weight + extras["terms"][1], dtype)
        return Output(getattr(sm, mode)(y), mode), {"y": [y, y, None], "same": batch.x}

    def program(wrap):
        step, seen = wrap(function), []
        for i in range(8):
            extras = {"terms": [None, vector(i, 1)]}
            options = {"mode": "max", "dtype": sm.float64} if i % 2 else {}
            batch = Batch(vector(1, i), i / 2)
            seen.append(step(batch, extras=extras, **options))
            assert seen[-1][1]["same"] is batch.x
        return seen

    assert compare(program) == 6


def test_methods_and_slices_among_the_arguments_go_by_value():
    def program(wrap):
        model, step = nn.Linear(4, 1), wrap(lambda forward, x, rows: forward(x[rows]))
        return [step(model.forward, sm.asarray(X), slice(rows)) for rows in (1, 2, 1, 2)]

    assert compare(program) == 2


def test_arrays_arrive_as_tensors_and_the_caller_keeps_them():
    step = sm.replayed(lambda batch: sm.sum(batch["x"]) * batch["n"])
    for n in range(1, 4):
        batch = {"x": X * n, "n": n}
        assert step(batch).item() == pytest.approx(X.sum() * n * n)
        assert (type(batch["x"]), type(batch["n"])) == (np.ndarray, int)
    assert calls_of(step) == (2, 1, 0)


def test_a_step_may_write_into_its_arguments():
    def function(state, cache, x):
        state["h"] = state["h"] + x
        state["step"] += 1
        cache += state["h"] * state["step"]

    def program(wrap):
        step, state, cache, other = (
            wrap(function),
            {"h": vector(0), "step": 0},
            vector(0),
            vector(9),
        )
        for i in range(4):
            step(state, cache, vector(i))
        step(state, other, vector(1))
        return state, cache, other

    assert compare(program) == 3


def test_arguments_are_told_from_equal_and_identical_tensors():
    def program(wrap):
        x = vector(1)
        combine = wrap(lambda a, b: (x.assign(x + 1), a + 10 * b + 100 * x)[1])
        y, z = vector(2), vector(3)
        calls = [(y, y), (y, z), (z, y), (x, y), (y, y.copy()), (x.copy(), y), (y, z), (x, x)]
        shared = wrap(lambda a, b: a + 10 * b)
        return [combine(*call) for call in calls], shared(y, y.copy()), shared(y, z)

    assert compare(program) >= 3


def test_parameters_can_be_arguments():
    def function(parameters, x):
        gradients = sm.gradients(sm.sum(sm.square(parameters["w"] * x)), parameters)
        return {"w": nn.Parameter(parameters["w"] - 0.1 * gradients["w"])}

    def program(wrap):
        step, parameters = wrap(function), {"w": nn.Parameter(vector(1, 2))}
        for _ in range(4):
            parameters = step(parameters, vector(1, 0.5))
        with pytest.raises(RuntimeError, match="not watched"):
            step({"w": sm.unwatch(nn.Parameter(vector(1, 2)))}, vector(1, 1))
        return parameters

    assert compare(program) == 3


def test_a_step_can_read_a_copy_of_the_model_that_it_updates():
    def program(wrap):
        model = nn.Linear(4, 1)
        target, optimizer = copy.deepcopy(model), sm.optim.SGD(model.parameters(), lr=0.1)

        @wrap
        def update(x):
            optimizer.minimize(sm.mean(sm.square(model(x) - sm.stop_gradient(target(x)) - 1)))

        for step in range(7):
            update(sm.asarray(X))
            if step == 3:
                target.load_state_dict(model.state_dict())
        return model.state_dict()

    assert compare(program) == 5


def test_a_replayed_function_inside_another_is_part_of_its_step():
    def program(wrap):
        inner = wrap(lambda x: x * gain)
        outer, seen = wrap(lambda x: inner(x) + 1), []
        for gain in (2, 2, 3, 3):  # noqa: B007
            seen.append(outer(vector(1)))
        return seen

    assert compare(program) == 2


def test_threads_can_share_a_function():
    step, wrong = sm.replayed(lambda x, n: x * n), []

    def work(first):
        wrong.extend(n for n in range(first, first + 60) if step(vector(2), n).item() != 2 * n)

    threads = [threading.Thread(target=work, args=(1000 * i,)) for i in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (wrong, sum(calls_of(step))) == ([], 180)


# ---- Falling back, and limits ----


def test_a_step_that_reads_its_own_work_is_traced_and_says_so():
    step = sm.replayed(lambda x: x * float(x + 1))
    assert [step(vector(i)).item() for i in range(3)] == [0, 2, 6]
    assert "traced because the step was split by a read" in sm.explain_replay(step)


def test_a_new_capture_says_what_has_changed():
    model = network().train()
    step = sm.replayed(lambda x, n: model(x)[:n])
    for n in (1, 2):
        step(X, n)
    assert "captured because Python looks at argument 1" in sm.explain_replay(step)
    model[2].eval()
    step(X, 2)
    assert "captured because model.2.training has changed" in sm.explain_replay(step)
    with pytest.raises(TypeError, match="expected a result of replayed"):
        sm.explain_replay(model)


def test_an_exception_ends_the_capture_and_leaves_plain_numbers():
    optimizer = sm.optim.SGD([nn.Parameter(vector(1))], lr=0.5)

    @sm.replayed
    def step(rate):
        optimizer.lr = rate
        raise KeyError

    with pytest.raises(KeyError):
        step(0.25)
    assert type(optimizer.lr) is float
    assert compare_calls(lambda x: x * 2, (vector(1),), (vector(2),)) == 1


def test_guards_that_always_fail_lead_to_few_captures_and_replays_resume():
    step, x = sm.replayed(lambda x, n: x * math.cos(n)), vector(1)
    for n in range(400):
        step(x, n)
    assert calls_of(step)[1] <= _replay.PATIENCE + 9
    for _ in range(_replay.LONGEST_PAUSE + 3):
        step(x, -1)
    assert calls_of(step)[0] > 0


def test_captures_are_bounded_by_count_and_by_bytes(counted, monkeypatch):
    monkeypatch.setattr(_replay, "MOST_CAPTURES", 4)
    step, live = sm.replayed(lambda x: x + 1), len(sm.live_tensors())
    for length in range(1, 13):
        step(np.zeros(length)), step(np.zeros(length))
    assert "Captures kept: 4," in sm.explain_replay(step)
    assert len(sm.live_tensors()) <= live + 2 * 4

    monkeypatch.setattr(_replay, "MOST_BYTES", 1 << 20)
    step = sm.replayed(lambda x: x + sm.sum(sm.asarray(np.ones(100_000, np.float32))))
    for length in range(1, 5):
        step(np.zeros(length, np.float32))
    assert "Captures kept: 2," in sm.explain_replay(step)


def test_a_capture_holds_neither_its_last_result_nor_its_object():
    class Model(nn.Module):
        def __init__(self):
            self.weight = nn.Parameter(vector(1))

        @sm.replayed
        def forward(self, x):
            return sm.ones(1 << 18) * self.weight * x

    model = Model()
    sm.wait()
    before = sm.counters()["bytes_in_use"]
    assert [sm.max(model(i)).item() for i in range(3)] == [0, 1, 2]
    sm.mark_step()
    sm.sync()
    sm.wait()
    assert sm.counters()["bytes_in_use"] < before + (1 << 19)
    weight = weakref.ref(model.weight)
    del model
    gc.collect()
    assert weight() is None
