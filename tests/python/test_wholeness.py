"""A gradient is whole or an error, and a parameter that it does not reach is left alone."""

import copy
import threading

import pytest

import stepmark as sm
from stepmark import nn, optim


def parameter(value):
    return sm.watch(sm.asarray([float(value)]))


def call_a_replayed_function():
    sm.replayed(lambda x: x + 1)(sm.ones((1,)))


def mark_on_another_thread():
    thread = threading.Thread(target=sm.mark_step)
    thread.start()
    thread.join()


every_mark = pytest.mark.parametrize(
    "mark", [sm.mark_step, call_a_replayed_function, mark_on_another_thread]
)


@every_mark
def test_a_mark_inside_grad_is_an_error(mark):
    def fourth_power(p):
        square = p * p
        mark()
        return sm.sum(square * square)

    with pytest.raises(RuntimeError, match=r"ended at a mark.*stop_gradient"):
        sm.grad(fourth_power)(sm.asarray([2.0]))


@every_mark
def test_a_mark_between_two_layers_is_an_error_for_the_first_alone(mark):
    first, second = nn.Linear(2, 2), nn.Linear(2, 1)
    hidden = first(sm.ones((1, 2)))
    mark()
    loss = sm.sum(second(hidden))
    with pytest.raises(RuntimeError, match="mark"):
        sm.gradients(loss, [first.parameters(), second.parameters()])
    assert sm.gradients(loss, second.weight).tolist() == hidden.tolist()


def test_a_read_does_not_hide_a_late_watch():
    x = sm.asarray([2.0])
    square = x * x
    assert square.tolist() == [4]
    sm.watch(x)
    with pytest.raises(RuntimeError, match="watched after"):
        sm.gradients(sm.sum(square), x)


def test_state_that_is_carried_past_an_update_is_a_constant():
    weight, state = parameter(2), sm.ones((1,))
    optimizer = optim.SGD([weight], lr=0.25)
    for _ in range(3):
        state = state * weight
        optimizer.minimize(sm.sum(state))
        sm.mark_step()
    assert weight.item() == 2 - (1 + 2 + 2 * 1.75) / 4


def test_a_frozen_model_that_loads_the_trained_one_is_a_constant():
    model = nn.Linear(1, 1, bias=False)
    target = copy.deepcopy(model)
    sm.unwatch(target.weight)
    x = sm.ones((1, 1))
    for _ in range(2):
        target.load_state_dict(model.state_dict())
        assert sm.gradients(sm.sum(model(x) - target(x)), model.weight).item() == 1
        sm.mark_step()


def test_running_statistics_do_not_tie_accumulated_batches_together():
    model = nn.Sequential(nn.Linear(1, 1), nn.BatchNorm(1))
    x = sm.asarray([[1.0], [2.0]])
    for is_training in (True, True, False):
        gradients = sm.gradients(sm.sum(model.train(is_training)(x)), model.parameters())
        assert gradients["1.bias"].item() == 2
        sm.mark_step()


def test_output_gradients_go_to_the_outputs_of_their_names():
    x, one, zero = parameter(1), sm.ones((1,)), sm.zeros((1,))
    outputs = {"a": x * 2, "b": x * 3}
    assert sm.gradients(outputs, x, output_gradients={"b": one, "a": zero}).item() == 3
    with pytest.raises(KeyError, match="'c'"):
        sm.gradients(outputs, x, output_gradients={"a": one, "c": zero})


# ---- Parameters that the loss does not use ----


def add_to_zeros(gradients):
    total = sm.zeros((1,))
    for gradient in gradients:
        sm.mark_step()
        total += gradient / len(gradients)
    return total


@pytest.mark.parametrize(
    "average",
    [
        add_to_zeros,
        lambda gradients: sum(gradients) / 2,
        lambda gradients: 0.5 * (gradients[0] + gradients[1]),
        lambda gradients: sm.mean(sm.stack(gradients), axis=0),
    ],
)
def test_a_parameter_decays_only_if_one_of_the_averaged_losses_uses_it(average):
    used, sometimes, unused = parameters = [parameter(4) for _ in range(3)]
    batches = [sm.gradients(sm.sum(x), parameters) for x in (used + sometimes, used * 1)]
    optimizer = optim.SGD(parameters, lr=1.0, weight_decay=0.25)
    optimizer.step([average(list(each)) for each in zip(*batches, strict=True)])
    assert [used.item(), sometimes.item(), unused.item()] == [2, 2.5, 4]


def train_two_heads(wrap, *, updates_inside):
    heads = [parameter(64), parameter(64)]
    totals = [sm.zeros((1,)) for _ in heads]
    optimizer = optim.SGD(heads, lr=1.0, weight_decay=0.5)

    def accumulate(head):
        for total, gradient in zip(totals, sm.gradients(sm.sum(head * 2), heads), strict=True):
            total += gradient

    def update():
        optimizer.step(totals)
        for total in totals:
            total.assign(sm.zeros((1,)))

    def finish():
        accumulate(heads[0])
        update()

    adds = [wrap(lambda head=head: accumulate(head)) for head in heads]
    ends = [wrap(finish)] if updates_inside else [adds[0], wrap(update)]
    history = []
    for first in (0, 0, 0, 1, 1, 0, 0, 1):
        for step in (adds[first], *ends):
            step()
        history.append([head.item() for head in heads])
    return history


@pytest.mark.parametrize("updates_inside", [False, True])
def test_replayed_accumulation_skips_what_tracing_skips(updates_inside):
    traced = train_two_heads(lambda step: step, updates_inside=updates_inside)
    assert [second for _, second in traced] == [64, 64, 64, 30, 13, 13, 13, 4.5]
    assert train_two_heads(sm.replayed, updates_inside=updates_inside) == traced
