"""The ordinary patterns of training raise nothing, learn, and give the same when replayed."""

import copy
import logging
import math

import numpy as np
import pytest

import stepmark as sm
from stepmark import nn

STEPS = 24


def batches():
    generator = np.random.default_rng(0)
    for _ in range(STEPS):
        x = generator.normal(size=(16, 3)).astype(np.float32)
        yield sm.asarray(x), sm.asarray(x @ np.float32([[1], [-2], [0.5]]))


def make(*middle):
    model = nn.Sequential(nn.Linear(3, 8), *middle, sm.tanh, nn.Linear(8, 1))
    return model, sm.optim.AdamW(model.parameters(), lr=0.05)


def error(prediction, y):
    return sm.mean(sm.square(prediction - y))


def truncated_back_propagation(step):
    model, cell = nn.Linear(8, 1), nn.Linear(11, 8)
    optimizer = sm.optim.AdamW([model.parameters(), cell.parameters()], lr=0.05)

    @step
    def update(x, y, hidden):
        for _ in range(2):
            hidden = sm.tanh(cell(sm.concat([x, hidden], axis=1)))
        loss = error(model(hidden), y)
        optimizer.minimize(loss, max_norm=5.0)
        return loss, hidden

    hidden = sm.zeros((16, 8))
    for x, y in batches():
        loss, hidden = update(x, y, hidden)
        yield loss


def gradient_accumulation(step):
    model, optimizer = make()
    sums = {name: sm.zeros_like(x) for name, x in model.parameters().items()}

    @step
    def add(x, y):
        loss = error(model(x), y)
        for name, gradient in sm.gradients(loss / 2, model.parameters()).items():
            sums[name] += gradient
        return loss

    @step
    def update():
        optimizer.step(sums)
        for total in sums.values():
            total.assign(sm.zeros_like(total))

    for x, y in batches():
        add(x[:8], y[:8])
        yield add(x[8:], y[8:])
        update()


def evaluation_in_between(step):
    model, optimizer = make(nn.BatchNorm(8), nn.Dropout(0.1))
    update = step(lambda x, y: optimizer.minimize(error(model(x), y)))
    evaluate = step(lambda x, y: error(model(x), y))  # with no no_grad, as is often forgotten
    for x, y in batches():
        update(x, y)
        model.eval()
        yield evaluate(x, y)
        model.train()


def schedule(step):
    model, optimizer = make()

    @step
    def update(x, y, number):
        loss = error(model(x), y)
        optimizer.minimize(loss * min(1, (number + 1) / 4))
        return loss

    for number, (x, y) in enumerate(batches()):
        optimizer.lr = 0.05 * (1 + math.cos(math.pi * number / STEPS))
        yield update(x, y, number)


def moving_average(step):
    model, optimizer = make()
    average = copy.deepcopy(model)

    @step
    def update(x, y):
        optimizer.minimize(error(model(x), y))
        for mean, weight in zip(
            average.parameters().values(), model.parameters().values(), strict=True
        ):
            mean.assign(0.5 * mean + 0.5 * weight)
        return error(average(x), y)

    for x, y in batches():
        yield update(x, y)


def target_network(step):
    model, optimizer = make()
    target = copy.deepcopy(model)

    @step
    def update(x, y):
        with sm.no_grad():
            goal = y + 0.1 * target(-x)
        loss = error(model(x), goal)
        optimizer.minimize(loss)
        return loss

    for number, (x, y) in enumerate(batches()):
        yield update(x, y)
        if number % 5 == 4:
            target.load_state_dict(model.state_dict())


def alternating_players(step):
    generator, generator_optimizer = make()
    critic = nn.Sequential(nn.Linear(1, 4), sm.tanh, nn.Linear(4, 1))
    critic_optimizer = sm.optim.SGD(critic.parameters(), lr=0.01)

    @step
    def update(x, y):
        fake = generator(x)
        critic_optimizer.minimize(error(critic(y), 1) + error(critic(sm.stop_gradient(fake)), 0))
        for weight in critic.state_dict().values():
            sm.unwatch(weight)
        loss = error(fake, y)
        generator_optimizer.minimize(loss + 0.1 * error(critic(fake), 1))
        for weight in critic.state_dict().values():
            sm.watch(weight)
        return loss

    for x, y in batches():
        yield update(x, y)


def fine_tuning(step):
    model, optimizer = make()

    @step
    def update(x, y):
        loss = error(model(x), y)
        optimizer.minimize(loss)
        return loss

    start = sm.unwatch(model[0].weight).tolist()
    for number, (x, y) in enumerate(batches()):
        if number == 6:
            assert model[0].weight.tolist() == start
            sm.watch(model[0].weight)
        yield update(x, y)
    assert model[0].weight.tolist() != start


def logging_inside_the_step(step):
    model, optimizer = make()
    norms = []

    @step
    def update(x, y):
        loss = error(model(x), y)
        logging.getLogger(__name__).debug(f"loss {loss:.3f}")
        gradients = sm.gradients(loss, model.parameters())
        norms.append(float(sm.optim.clip_grad_norm(gradients, 5.0)[1]))
        optimizer.step(gradients)
        return loss

    for x, y in batches():
        yield update(x, y)
    assert len(norms) == STEPS


def running_metrics(step):
    model, optimizer = make()
    metrics = {"loss": sm.zeros(()), "batches": 0}

    @step
    def update(x, y):
        loss = error(model(x), y)
        optimizer.minimize(loss)
        metrics["loss"] = metrics["loss"] + loss
        metrics["batches"] = metrics["batches"] + 1

    for x, y in batches():
        update(x, y)
        if metrics["batches"] == 4:
            yield metrics["loss"] / 4
            metrics.update(loss=sm.zeros(()), batches=0)


def marked(function):
    def step(*arguments):
        result = function(*arguments)
        sm.mark_step()
        sm.sync()
        return result

    return step


@pytest.mark.parametrize(
    "pattern",
    [
        truncated_back_propagation,
        gradient_accumulation,
        evaluation_in_between,
        schedule,
        moving_average,
        target_network,
        alternating_players,
        fine_tuning,
        logging_inside_the_step,
        running_metrics,
    ],
)
def test_an_ordinary_pattern_raises_nothing_and_learns(pattern, counted):
    def losses(step):
        sm.random.seed(0)
        return [loss.item() for loss in list(pattern(step))]

    expected = losses(marked)
    assert expected[-1] < expected[0] / 2
    assert losses(sm.replayed) == pytest.approx(expected, rel=1e-4)
    assert counted("replays") >= STEPS - 4 or pattern is logging_inside_the_step
    if pattern is not truncated_back_propagation:  # which it is the marks that truncate
        assert losses(lambda function: function) == pytest.approx(expected, rel=1e-4)
