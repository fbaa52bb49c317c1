"""Forked workers, as a data loader starts them in each epoch."""

import multiprocessing

import pytest

import stepmark as sm

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

FORK = multiprocessing.get_context("fork")
INHERITED = {}


def load_row(index):
    return (INHERITED["data"][index] + INHERITED["epochs"]).tolist()


def test_a_pool_that_is_forked_just_after_each_sync_has_every_tensor():
    INHERITED.update(data=sm.reshape(sm.arange(8.0), (4, 2)), epochs=sm.zeros(()))
    for epoch in range(1, 4):
        INHERITED["epochs"] += sm.min(sm.sign(sm.ones((256, 256)) @ sm.ones((256, 256))))
        sm.mark_step()
        sm.sync()
        with FORK.Pool(2) as pool:
            rows = pool.map_async(load_row, range(4)).get(timeout=60)
        assert rows == [[2 * i + epoch, 2 * i + 1 + epoch] for i in range(4)]
    INHERITED.clear()


def draw(device, seed=None):
    if seed is not None:
        sm.random.seed(seed, device=device)
    return tuple(sm.random.uniform((4,), device=device).tolist())


def draw_in_child(*arguments):
    with FORK.Pool(1) as pool:
        return pool.apply_async(draw, arguments).get(timeout=60)


@pytest.mark.parametrize("device", ["cpu", "cpu:41"], ids=["inherited", "opened in the child"])
def test_workers_draw_numbers_of_their_own_unless_seeded_alike(device):
    sm.random.seed(3)
    assert len({draw_in_child(device), draw_in_child(device), draw("cpu")}) == 3
    assert draw_in_child(device, 5) == draw("cpu", 5)
