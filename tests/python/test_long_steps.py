"""Random long steps of slices, writes, lookups and sums, which the compiler does in place."""

import os
import random

import numpy as np
import pytest

import stepmark as sm

SEEDS = range(int(os.environ.get("STEPMARK_TEST_SEEDS", "20")))
ROWS, WIDTH, LENGTH = 24, 40, 60


def program(xp, seed, x, w):
    """A function that is linear in `x`, written once for NumPy and for Stepmark."""
    choose = random.Random(seed)
    states, sums, parts = [x, x * 2], [0, 0, 0], [x[:2]]

    def place():
        first = choose.randrange(ROWS - 2)
        return choose.choice([slice(first, first + 2), slice(first, first + 3, 2), slice(None, 2)])

    def indices():
        return xp.asarray([choose.randrange(ROWS) for _ in range(2)])

    def write(change):
        which, where = choose.randrange(2), place()
        state = states[which] * 1 if xp is np else sm.asarray(states[which], copy=True)
        state[where] = change(state[where])
        states[which] = state

    def add_to_sum(which, term):
        sums[which] = term + sums[which] if choose.random() < 0.3 else sums[which] + term

    moves = [
        lambda: parts.append(choose.choice(states)[place()]),
        lambda: parts.append(choose.choice(states)[indices()]),
        lambda: parts.append(choose.choice(states).T[:, place()].T),
        lambda: parts.append(
            xp.reshape(choose.choice(states), (-1, 2, WIDTH))[choose.randrange(9)]
        ),
        lambda: parts.append(choose.choice(parts[-3:]) @ w),
        lambda: parts.append(choose.choice(parts) - parts[-1] * 0.5),
        lambda: write(lambda old: choose.choice(parts[-3:])),
        lambda: write(lambda old: old + parts[-1]),
        lambda: write(lambda old: old @ w),
        lambda: add_to_sum(0, xp.sum(parts[-1] @ w)),
        lambda: add_to_sum(1, parts[-1] @ w),
        lambda: add_to_sum(1, choose.choice(parts)),
        lambda: add_to_sum(2, xp.sum(choose.choice(states) @ w, axis=0)),
    ]
    weights = [choose.random() ** 2 for _ in moves]
    for move in choose.choices(moves, weights, k=LENGTH):
        move()
    return xp.sum((sums[0] + sums[1] + sums[2] + parts[-1]) @ w) + xp.sum(states[0] @ w - states[1])


@pytest.mark.parametrize("seed", SEEDS)
def test_the_value_and_the_gradient_are_those_of_numpy(seed):
    generator = np.random.default_rng(seed)
    x, direction = generator.standard_normal((2, ROWS, WIDTH))
    w = generator.standard_normal((WIDTH, WIDTH)) / WIDTH**0.5
    value, gradient = sm.value_and_grad(lambda x: program(sm, seed, x, sm.asarray(w)))(
        sm.asarray(x)
    )
    sm.mark_step()
    assert float(value) == pytest.approx(program(np, seed, x, w), rel=1e-9)
    slope = np.sum(np.asarray(gradient) * direction)
    assert slope == pytest.approx(program(np, seed, direction, w), rel=1e-9)
