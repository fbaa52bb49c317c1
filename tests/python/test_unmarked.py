"""Loops as people write them, with no mark; and marked ones, which must be left alone.

All run on one device, so each also follows whatever the one before has taught it.
"""

import contextlib
import itertools
import json
import sys
import threading

import numpy as np
import pytest

import stepmark as sm
from stepmark import nn

MIB = 1 << 20
SETTLED = 5
"""A training loop compiles nothing after this many turns."""


@pytest.fixture
def events(counted):
    """Everything that is synced during the test."""
    sm.mark_step()  # The step before may have been large, which would raise the allowances.
    seen = []
    sm.set_sync_callback(seen.append)
    yield seen
    sm.set_sync_callback(None)


def causes(events):
    return {event.cause for event in events}


def advance(loop, turns):
    assert sum(1 for _ in itertools.islice(loop, turns)) == turns


def assert_settles(loop, events, first, further):
    """After the first turns no graph is new, and no more memory is held."""
    advance(loop, first)
    known, start = {event.hash for event in events}, len(events)
    held = []
    for _ in range(2):
        advance(loop, further)
        sm.wait()
        held.append(sm.counters()["bytes_in_use"])
    assert "automatic" in causes(events[start:])
    assert [event for event in events[start:] if event.compiled or event.hash not in known] == []
    return held[1] - held[0]


random = np.random.default_rng(0)


def normal(*shape):
    return sm.asarray(0.3 * random.standard_normal(shape, dtype=np.float32))


def weights():
    return [normal(8, 16), normal(16, 8)]


def watched():
    return [sm.watch(w) for w in weights()]


def forward(parameters, x):
    return sm.tanh(x @ parameters[0]) @ parameters[1]


def loss_of(parameters, x=None):
    return sm.mean((forward(parameters, normal(4, 8) if x is None else x) - 1) ** 2)


def descend(parameters, gradients):
    return [w - 0.1 * g for w, g in zip(parameters, gradients, strict=True)]


# ---- Three kinds of model, with the loss read in every way ----


def mlp():
    parameters = [normal(16, 12), normal(16), normal(5, 16)]

    def logits():
        return nn.linear(nn.relu(nn.linear(normal(6, 12), *parameters[:2])), parameters[2])

    return parameters, logits


def cnn():
    parameters = [normal(3, 1, 3, 3), normal(3), normal(5, 12)]

    def logits():
        x = nn.max_pool2d(nn.relu(nn.conv2d(normal(6, 1, 4, 4), *parameters[:2], padding=1)), 2)
        return nn.linear(sm.reshape(x, (6, -1)), parameters[2])

    return parameters, logits


def gpt():
    table, qkv, gain, bias, up = parameters = [
        normal(*shape) for shape in [(5, 8), (24, 8), (8,), (8,), (8, 8)]
    ]

    def logits():
        x = nn.embedding(sm.asarray(random.integers(5, size=(2, 1, 3))), table)
        q, k, v = sm.split(nn.linear(nn.layer_norm(x, gain, bias), qkv), 3, axis=-1)
        x = x + nn.attention(q, k, v, causal=True)
        return sm.reshape(nn.linear(x + nn.gelu(nn.linear(x, up)), table), (6, 5))

    return parameters, logits


def training(model, losses, period, reads_first=False, marks=False):
    """Each turn is a function's, so its variables are gone unless it reads."""
    random.bit_generator.state = np.random.default_rng(1).bit_generator.state
    parameters, logits_of = model()
    optimizer = sm.optim.AdamW([sm.watch(w) for w in parameters], 0.01)

    def turn(reads):
        logits = logits_of()
        loss = nn.cross_entropy(logits, sm.asarray(random.integers(5, size=6)))
        if reads and reads_first:
            losses.append(float(loss))
        optimizer.minimize(loss)
        if marks:
            sm.mark_step()
            sm.sync()
        if reads and not reads_first:
            losses.append(float(loss))

    for number in itertools.count(1):
        yield turn(number % period == 0)


@pytest.mark.parametrize("model", [mlp, cnn, gpt])
@pytest.mark.parametrize(
    ("period", "reads_first"), [(1, False), (1, True), (10, False), (25, False)]
)
def test_training_settles_in_five_turns_on_the_marked_losses(events, model, period, reads_first):
    unmarked, marked = [], []
    loop = training(model, unmarked, period, reads_first)
    assert assert_settles(loop, events, SETTLED, 10) <= 0
    del loop
    advance(training(model, marked, period, reads_first, marks=True), 25)
    assert len(unmarked) == 25 // period
    np.testing.assert_allclose(unmarked, marked, rtol=1e-5)


@pytest.mark.parametrize("model", [mlp, cnn, gpt])
@pytest.mark.parametrize(
    ("period", "reads_first"), [(1, False), (1, True), (10, False), (10, True)]
)
def test_a_settled_loop_computes_nothing_twice(events, counted, model, period, reads_first):
    loop = training(model, [], period, reads_first)
    advance(loop, 21)
    before = counted("nodes_recomputed"), counted("compiles")
    advance(loop, 20)
    assert (counted("nodes_recomputed"), counted("compiles")) == before


# ---- Other ways to train. Each yields its loss. ----


def in_place():
    parameters = watched()
    while True:
        loss = loss_of(parameters)
        for w, g in zip(parameters, sm.gradients(loss, parameters), strict=True):
            w -= 0.1 * g
        yield loss


def watching_anew(scope=contextlib.nullcontext):
    parameters = watched()
    while True:
        loss = loss_of(parameters)
        gradients = sm.gradients(loss, parameters)
        with scope():
            parameters = descend(parameters, gradients)
        parameters = [sm.watch(w) for w in parameters]
        yield loss


def watching_anew_without_history():
    return watching_anew(sm.no_grad)


def functional():
    parameters = weights()
    while True:
        loss, gradients = sm.value_and_grad(loss_of)(parameters)
        parameters = descend(parameters, gradients)
        yield loss


def functional_with_optimizer():
    parameters = weights()
    optimizer = sm.optim.AdamW(parameters)
    while True:
        loss, gradients = sm.value_and_grad(loss_of)(parameters)
        optimizer.step(gradients)
        yield loss


def adversarial(critic_updates=1):
    generator, critic = watched(), watched()
    optimizers = sm.optim.AdamW(generator), sm.optim.AdamW(critic)
    while True:
        for _ in range(critic_updates):
            fake = sm.stop_gradient(forward(generator, normal(4, 8)))
            optimizers[1].minimize(loss_of(critic) - loss_of(critic, fake))
        loss = loss_of(critic, forward(generator, normal(4, 8)))
        optimizers[0].minimize(loss)
        yield loss


def five_critic_updates():
    return adversarial(5)


def accumulating(count=4):
    parameters = watched()
    optimizer = sm.optim.SGD(parameters)
    while True:
        sums = [sm.zeros_like(w) for w in parameters]
        for _ in range(count):
            loss = loss_of(parameters)
            sums = [a + g for a, g in zip(sums, sm.gradients(loss, parameters), strict=True)]
        optimizer.step(sums)
        yield loss


def averaging(updates=1):
    parameters, total = watched(), 0
    optimizer, average = sm.optim.SGD(parameters), weights()
    while True:
        for _ in range(updates):
            loss = loss_of(parameters)
            optimizer.minimize(loss)
        average = [0.9 * a + 0.1 * w for a, w in zip(average, parameters, strict=True)]
        total = total + loss
        yield loss


def truncated():
    parameters, state = watched(), normal(4, 8)
    optimizer = sm.optim.SGD(parameters)
    while True:
        state = forward(parameters, forward(parameters, sm.stop_gradient(state)))
        loss = sm.sum(state)
        optimizer.minimize(loss)
        yield loss


TRAINING = [
    *(in_place, watching_anew, watching_anew_without_history, functional),
    *(functional_with_optimizer, adversarial, five_critic_updates, accumulating),
    *(averaging, truncated),
]


@pytest.mark.parametrize("program", TRAINING)
@pytest.mark.parametrize("use", [id, float])
def test_a_loop_settles_and_holds_no_more_as_it_goes(events, program, use):
    assert assert_settles(map(use, program()), events, SETTLED, 10) <= 0


@pytest.mark.parametrize("program", TRAINING)
def test_automatic_cuts_change_no_loss(events, program):
    def losses(marks):
        random.bit_generator.state = np.random.default_rng(2).bit_generator.state
        kept = []
        for loss in itertools.islice(program(), 8):
            kept.append(loss)
            if marks:
                sm.mark_step()
        return [float(loss) for loss in kept]

    np.testing.assert_allclose(losses(False), losses(True), rtol=1e-4)


def test_losses_that_are_kept_hold_only_themselves(events):
    kept = []
    assert assert_settles(map(kept.append, in_place()), events, SETTLED, 10) <= 10 * 4


def test_a_short_loop_that_ended_in_a_mark_does_not_slow_the_next(events):
    for program in (in_place, functional):
        advance(program(), 12)
        sm.mark_step()
        assert_settles(averaging(), events, SETTLED, 3)
        sm.mark_step()
        assert_settles(watching_anew(), events, SETTLED, 3)


def test_a_loop_that_marks_only_its_epochs_is_cut_at_each_update(events):
    loop = in_place()
    advance(loop, 20)
    sm.mark_step()
    sm.sync()
    events.clear()
    assert_settles(loop, events, 3, 5)
    assert len(events) == 12


# ---- Loops with no update ----

BATCH = np.ones((MIB // 32, 8), np.float32)


def counting(parameters, total):
    return total + sm.sum(sm.argmax(forward(parameters, sm.asarray(BATCH)[:4]), axis=1) == 1)


def adding(parameters, total):
    return total + sm.stop_gradient(loss_of(parameters, sm.asarray(BATCH)[:4]))


def appending(parameters, results):
    with sm.no_grad():
        return [*(results or []), loss_of(parameters, sm.asarray(BATCH)[:4])]


def reading_something_else(parameters, total):
    large = normal(1, 8) * sm.ones(BATCH.shape)
    total = total + sm.sum(large * large)
    float(large[0, 0])
    return total


@pytest.mark.parametrize("turn", [counting, adding, appending, reading_something_else])
def test_evaluation_holds_a_bounded_number_of_batches(events, counted, turn):
    parameters, result, most = watched(), 0, 0
    for _ in range(300):
        result = turn(parameters, result)
        most = max(most, counted("bytes_in_use") + counted("bytes_pooled"))
    assert most < 48 * MIB
    assert len({event.hash for event in events}) <= 5


def test_a_simulation_that_keeps_its_trajectory_runs_on_a_few_graphs(events):
    x, v, trajectory = sm.ones(()), sm.zeros(()), []
    for _ in range(36_000):
        v = v - 0.001 * x
        x = x + 0.001 * v
        trajectory.append(x)
    assert len(events) > 3 >= len({event.hash for event in events})
    assert float(trajectory[-1]) == pytest.approx(np.cos(36), abs=1e-2)


def test_a_stopped_state_that_is_carried_holds_no_earlier_turns(events, counted):
    parameters, state, held = watched(), normal(256, 8), []
    for _ in range(200):
        state = forward(parameters, sm.stop_gradient(state))
        float(sm.sum(state))
        held.append(counted("bytes_in_use"))
    assert max(held) < 20 * state.size * 4


# ---- Repeated reads ----


@pytest.mark.parametrize("caches", [False, True])
@pytest.mark.parametrize("marks", [False, True])
@pytest.mark.parametrize("scope", [contextlib.nullcontext, sm.no_grad])
def test_generating_the_same_tokens_again_compiles_nothing(counted, caches, marks, scope):
    table, query, key = (sm.watch(normal(rows, 8)) for rows in (16, 8, 8))

    def generate():
        tokens, keys, read = sm.asarray([1]), sm.zeros((0, 8)), []
        for _ in range(16):
            x = table[tokens[-1:] if caches else tokens]
            keys = sm.concat([keys, x @ key]) if caches else x @ key
            token = sm.argmax(sm.tanh(nn.softmax(x @ query @ keys.T) @ keys)[-1] @ table.T)
            tokens = sm.concat([tokens, token[None]])
            if marks:
                sm.mark_step()
            read.append(int(token))
        return read

    with scope():
        first = generate()
        compiles = counted("compiles")
        assert generate() == generate() == first
    assert counted("compiles") == compiles
    assert counted("nodes_recomputed") == 0


@pytest.mark.parametrize("seed", range(30))
def test_any_repeated_sequence_of_reads_settles_and_repeats_no_work(events, counted, seed):
    w = sm.watch(normal(4, 4)) if seed % 2 else normal(4, 4)

    def run():
        choose, values = np.random.default_rng(seed), [normal(4, 4)]
        for _ in range(30):
            a, b = (values[choose.integers(len(values))] for _ in range(2))
            values.append(sm.tanh(a @ w) + b.T)
            if len(values) > 3 and choose.random() < 0.6:
                del values[choose.integers(len(values))]
            if choose.random() < 0.3:
                float(sm.sum(values[choose.integers(len(values))]))
            if seed % 2 and choose.random() < 0.1:
                values.append(sm.gradients(sm.sum(values[-1]), w))
        float(sm.sum(values[-1]))

    run(), run()
    before = counted("compiles"), counted("nodes_recomputed")
    run(), run()
    assert (counted("compiles"), counted("nodes_recomputed")) == before
    assert seed % 2 or before[1] == 0  # Only a gradient can come back to what nothing holds.


# ---- Marked programs ----


def nested_gradients():
    x = normal(4)
    while True:
        third = sm.grad(lambda x: sm.sum(sm.sin(x)))
        for _ in range(3):
            third = sm.grad(lambda x, inner=third: sm.sum(inner(x)))
        x = x - 0.1 * third(x)
        yield x


def learning_to_learn():
    parameters = watched()
    optimizer = sm.optim.AdamW(parameters)
    while True:
        adapted = parameters
        for _ in range(5):
            adapted = descend(adapted, sm.grad(loss_of)(adapted))
        optimizer.minimize(loss_of(adapted))
        yield


def wide_initialization():
    while True:
        yield [sm.random.normal((4,)) * 0.02 + 1 for _ in range(8000)]


def loading():
    while True:
        yield [sm.astype(sm.asarray(BATCH), sm.float16) for _ in range(80)]


def large_micro_batches():
    parameters = watched()
    optimizer = sm.optim.SGD(parameters)
    while True:
        optimizer.minimize(sum(loss_of(parameters, sm.asarray(BATCH)[:4] / 2) for _ in range(80)))
        yield


@pytest.mark.parametrize(
    "program",
    [
        *TRAINING,
        *(lambda: averaging(2), lambda: accumulating(200), large_micro_batches),
        *(nested_gradients, learning_to_learn, wide_initialization, loading),
    ],
)
def test_a_marked_program_gets_one_cut_for_each_mark(events, program):
    for _ in itertools.islice(program(), 3):
        sm.mark_step()
        sm.sync()
    assert [event.cause for event in events] == ["mark"] * 3


@pytest.mark.parametrize("marks_setup", [False, True])
def test_a_marked_step_of_five_updates_is_whole_once_there_has_been_a_mark(events, marks_setup):
    parameters = watched()
    optimizer = sm.optim.AdamW(parameters)
    if marks_setup:
        sm.mark_step()
    for step in range(3):
        for _ in range(5):
            optimizer.minimize(loss_of(parameters))
        sm.mark_step()
        sm.sync()
        if step == 0 and not marks_setup:
            events.clear()
    assert causes(events) == {"mark"}


# ---- What an automatic cut must not change ----


def test_a_gradient_reaches_back_over_the_cuts_of_another_loop(events):
    x = sm.watch(sm.asarray(2.0))
    y, loop = x, in_place()
    for _ in range(8):
        y = sm.sin(y) + y
        next(loop)
    assert "automatic" in causes(events)
    value, slope = 2.0, 1.0
    for _ in range(8):
        value, slope = np.sin(value) + value, slope * (np.cos(value) + 1)
    assert float(sm.gradients(y, x)) == pytest.approx(slope, abs=1e-6)
    assert float(y) == pytest.approx(value)


@pytest.mark.parametrize("seed", range(20))
def test_cuts_and_reads_at_any_point_change_no_gradient(events, seed):
    """History is freed behind stops and rules, and must stay wherever a gradient can go."""

    def run(interruption):
        choose = np.random.default_rng(seed)
        w = sm.watch(sm.asarray(choose.normal(size=(3, 3))))
        values = [w @ w, sm.tanh(w)]
        for _ in range(60):
            a, b = (values[choose.integers(len(values))] for _ in range(2))
            op = [sm.tanh, nn.softmax, nn.gelu, sm.stop_gradient][choose.integers(4)]
            values = [*values[-3:], op(sm.sin(a @ w)) + 0.5 * b]
            interruption(values[-1])
        first = sm.gradients(sm.sum(values[-1] ** 2), w)
        interruption(first)
        return np.asarray(first), np.asarray(sm.gradients(sm.sum(first**2), w))

    loop, expected = in_place(), run(id)
    for interruption in (np.asarray, lambda _: next(loop)):
        np.testing.assert_allclose(run(interruption), expected, rtol=1e-7, atol=1e-10)
    assert "automatic" in causes(events)


def test_a_gradient_through_replaced_parameters_stays_an_error(events):
    parameters = watched()
    optimizer, stale = sm.optim.SGD(parameters), loss_of(parameters)
    for _ in range(6):
        optimizer.minimize(loss_of(parameters))
        with pytest.raises(RuntimeError, match="was assigned"):
            sm.gradients(stale * 2, parameters)
    assert "automatic" in causes(events)


def test_a_bad_label_is_reported_by_a_loop_that_never_reads(events):
    parameters = watched()
    optimizer = sm.optim.SGD(parameters)
    with pytest.raises(IndexError, match="cross_entropy"):
        for _ in range(20):
            logits = forward(parameters, normal(2, 8))
            optimizer.minimize(nn.cross_entropy(logits, sm.asarray([0, 8])))
    sm.discard()
    with contextlib.suppress(IndexError):
        sm.wait()


def test_reports_say_which_cuts_were_automatic(events, counted, tmp_path):
    parameters = [sm.watch(normal(8, 3)), sm.watch(normal(3, 7))]
    optimizer, step = sm.optim.SGD(parameters), sm.step_count()
    with sm.profile() as profile:
        for _ in range(6):
            optimizer.minimize(loss_of(parameters))
    profile.save(tmp_path / "trace.json")
    spans = [
        each.get("name")
        for each in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    ]
    assert counted("automatic_cuts") == spans.count("automatic cut") == 4
    assert {(event.cause, event.step) for event in events} == {("automatic", step)}
    assert "automatic cut" in sm.explain_compile(events[-1].hash)
    assert sm.step_count() == step


def test_other_threads_run_while_an_op_makes_an_automatic_cut(counted):
    """With so long an interval, the other thread runs only where this one lets go of the GIL."""
    x = normal(4, 8)
    parameters, ticks, stop = watched(), [], threading.Event()
    optimizer = sm.optim.SGD(parameters)

    def tick():
        while not stop.wait(0.0001):
            ticks.append(None)

    interval, other = sys.getswitchinterval(), threading.Thread(target=tick)
    sys.setswitchinterval(1000)
    try:
        other.start()
        ticks.clear()
        for _ in range(20_000):
            optimizer.minimize(loss_of(parameters, x))
            if ticks:
                break
        assert ticks and counted("automatic_cuts") > 0
    finally:
        sys.setswitchinterval(interval)
        stop.set()
        other.join()
