"""Programs written by habit give the values of the plain program on `ref`, or a clear error.

A program is a random list of actions. The plain run does only what changes values, and marks after
each action. The other run also marks, reads, replays, saves and resumes wherever the program says,
even in the middle of a forward pass. `STEPMARK_TEST_SEEDS` sets the number of programs.
"""

import os
import random
import threading
from typing import NamedTuple

import numpy as np
import pytest

import stepmark as sm
from stepmark import nn

SEEDS = range(int(os.environ.get("STEPMARK_TEST_SEEDS", 40)))
ACTIONS = 40

HARMLESS = ("read", "read a weight", "sync")
MARKS = ("mark", "mark in another thread", "replay something else")


class Action(NamedTuple):
    name: str
    arguments: tuple = ()
    is_replayed: bool = False
    inside: str | None = None  # what happens between two layers
    after: tuple = ()


def program(seed):
    chance = random.Random(seed)
    style = chance.choice(["minimize", "step", "accumulate", "carry"])
    replay_share, rate_is_argument = chance.choice([0, 0.5, 1, 1]), chance.random() < 0.5
    for _ in range(ACTIONS):
        x = np.float32(
            [[chance.gauss(0, 1) for _ in range(3)] for _ in range(chance.choice([4, 4, 5]))]
        )
        rate = chance.choice([0.0, 0.01, chance.random() / 20])
        name, *arguments = chance.choices(
            [
                (style, x, rate if rate_is_argument else None),
                ("evaluate", x),
                ("average", chance.choice([0.5, 0.9])),
                ("set_mode", chance.random() < 0.6),
                ("set_rate", rate),
                ("set_dropout", chance.choice([0.0, 0.25])),
                ("set_frozen", chance.random() < 0.5),
            ],
            [20, 5, 3, 1, 1, 1, 1],
        )[0]
        inside = chance.choices([None, *HARMLESS, *MARKS], [200, 8, 8, 8, 1, 1, 1])[0]
        after = chance.choices([*HARMLESS, *MARKS, "resume"], [4, 2, 4, 8, 2, 2, 1], k=2)
        is_replayed = chance.random() < replay_share and not name.startswith("set")
        yield Action(name, tuple(arguments), is_replayed, inside, after[: chance.randrange(3)])


class Model(nn.Module):
    def __init__(self):
        self.first = nn.Linear(3, 5, bias=False)
        self.norm, self.dropout, self.last = nn.BatchNorm(5), nn.Dropout(0.25), nn.Linear(5, 1)


@sm.replayed
def something_else(x):
    return x + 1


def interrupt(habit, value, weight):
    if habit == "read":
        value.tolist()
    elif habit == "read a weight":
        np.asarray(weight)
    elif habit == "sync":
        sm.sync()
    elif habit == "mark":
        sm.mark_step()
    elif habit == "mark in another thread":
        thread = threading.Thread(target=sm.mark_step)
        thread.start()
        thread.join()
    elif habit == "replay something else":
        something_else(sm.asarray([1.0]))


class Job:
    def __init__(self, seed):
        sm.random.seed(seed)
        self.uses_adam = seed % 2
        self.model = Model()
        self.optimizer = self.make_optimizer(self.model.parameters(), 0.02)
        self.mean = self.model.last.weight.copy() * 1
        self.carried, self.total, self.updates = sm.zeros(5), sm.zeros(()), 0

    def make_optimizer(self, parameters, rate):
        if self.uses_adam:
            return sm.optim.AdamW(parameters, rate, eps=1e-3)
        return sm.optim.SGD(parameters, rate, momentum=0.8, weight_decay=0.01)

    def loss(self, x, inside, carries=False):
        model = self.model
        hidden = sm.tanh(model.norm(model.first(x)))
        interrupt(inside, hidden, model.last.weight)
        if carries:
            hidden = hidden + self.carried
            self.carried = sm.stop_gradient(sm.mean(hidden, axis=0)) / 2
        return sm.mean(sm.square(model.last(model.dropout(hidden)) - x[:, :1]))

    def finish(self, loss, rate, gradients=None):
        if rate is not None:
            self.optimizer.lr = rate
        if gradients is None:
            self.optimizer.minimize(loss, max_norm=1.0)
        else:
            self.optimizer.step(gradients)
        self.updates += 1
        self.total = self.total + loss / self.updates
        return loss

    def minimize(self, x, rate, inside):
        return self.finish(self.loss(x, inside), rate)

    def carry(self, x, rate, inside):
        return self.finish(self.loss(x, inside, carries=True), rate)

    def step(self, x, rate, inside):
        loss, gradients = sm.value_and_grad(lambda _: self.loss(x, inside))(self.model)
        return self.finish(loss, rate, gradients)

    def accumulate(self, x, rate, inside):
        parameters = self.model.parameters()
        gradients = sm.gradients(self.loss(x[:3], None), parameters)
        loss = self.loss(x[1:], inside)
        for name, gradient in sm.gradients(loss, parameters).items():
            gradients[name] += gradient
        return self.finish(loss, rate, gradients)

    def evaluate(self, x, inside):
        with sm.no_grad():
            return self.loss(x, inside)

    def average(self, decay, inside):
        with sm.no_grad():
            self.mean = decay * self.mean + (1 - decay) * self.model.last.weight
        interrupt(inside, self.mean, self.model.last.weight)

    def set_mode(self, is_training, _):
        self.model.train(is_training)

    def set_rate(self, rate, _):
        self.optimizer.lr = rate

    def set_dropout(self, p, _):
        self.model.dropout.p = p

    def set_frozen(self, is_frozen, _):
        (sm.unwatch if is_frozen else sm.watch)(self.model.first.weight)

    def resume(self, folder):
        """Goes on with new objects, whose optimizer lists the parameters in another order."""
        old, draws = self.model, sm.random.get_state()
        sm.save(folder / "model.safetensors", old.state_dict())
        sm.save(folder / "optimizer.safetensors", self.optimizer.state_dict())
        self.model = Model().train(old.training)
        self.model.dropout.p = old.dropout.p
        self.model.load_state_dict(sm.load(folder / "model.safetensors"))
        parameters = dict(reversed(self.model.parameters().items()))
        self.optimizer = self.make_optimizer(parameters, self.optimizer.lr)
        self.optimizer.load_state_dict(sm.load(folder / "optimizer.safetensors"))
        self.set_frozen(not old.first.weight.is_watched, None)
        sm.random.set_state(draws)

    def state(self):
        own = {"mean": self.mean, "carried": self.carried, "total": self.total}
        return {**self.model.state_dict(), **own, "updates": sm.asarray(self.updates)}


def perform(function, job, action):
    arguments = [sm.asarray(x) if isinstance(x, np.ndarray) else x for x in action.arguments]
    return function(job, *arguments, action.inside)


def run_plainly(seed):
    sm.set_default_device("ref")
    try:
        job, losses = Job(seed), []
        for action in program(seed):
            losses.append(perform(getattr(Job, action.name), job, action._replace(inside=None)))
            sm.mark_step()
            sm.sync()
        return losses, job.state()
    finally:
        sm.set_default_device("cpu")


def run_by_habit(seed, folder):
    """The losses, and the final state; or None for that, if an error ended the program."""
    job, losses, replayed = Job(seed), [], {}
    for action in program(seed):
        function = getattr(Job, action.name)
        if action.is_replayed:
            function = replayed.setdefault(action.name, sm.replayed(function))
        try:
            losses.append(perform(function, job, action))
        except RuntimeError as error:
            is_excused = action.inside in MARKS and action.name not in ("evaluate", "average")
            if not is_excused or "mark" not in str(error):
                raise
            return losses, None
        for habit in action.after:
            if habit == "resume":
                job.resume(folder)
            else:
                interrupt(habit, job.total, job.model.first.weight)
    return losses, job.state()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_program_written_by_habit_gives_the_plain_values_or_an_error(seed, tmp_path, counted):
    expected_losses, expected_state = run_plainly(seed)
    losses, state = run_by_habit(seed, tmp_path)
    for number, (got, expected) in enumerate(zip(losses, expected_losses, strict=False)):
        if expected is not None:
            assert got.item() == pytest.approx(expected.item(), rel=1e-3), f"action {number}"
    for name, expected in expected_state.items() if state else ():
        np.testing.assert_allclose(state[name], expected, rtol=1e-3, atol=1e-5, err_msg=name)


def test_the_programs_do_replay_and_some_end_in_an_error(tmp_path, counted):
    """So that the property above cannot hold by falling back, or by failing, every time."""
    states = [run_by_habit(seed, tmp_path)[1] for seed in range(12)]
    assert 6 <= sum(state is not None for state in states) < 12
    assert counted("replays") >= 40
