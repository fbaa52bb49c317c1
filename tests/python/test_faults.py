"""A bad index is reported to the loop, and what came from it is never saved."""

import math

import pytest

import stepmark as sm
from stepmark import nn, optim


def marked(function):
    def step(*arguments):
        function(*arguments)
        sm.mark_step()
        sm.sync()

    return step


@pytest.mark.parametrize("make_step", [marked, sm.replayed])
def test_a_bad_label_stops_the_loop_and_spares_the_checkpoint(make_step, tmp_path):
    model, path = nn.Linear(2, 3), tmp_path / "model.safetensors"
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    step = make_step(lambda y: optimizer.minimize(nn.cross_entropy(model(sm.ones((1, 2))), y)))
    sm.save(path, model.state_dict())
    good = path.read_bytes()

    def train(labels):
        for label in labels:
            step(sm.asarray([label]))

    with pytest.raises(IndexError, match="cross_entropy"):
        train([1, 1, 7] + [1] * 20)
    for _ in range(3):
        train([1])
        with pytest.raises(IndexError, match="cross_entropy"):
            sm.save(path, model.state_dict())
    assert path.read_bytes() == good

    model.load_state_dict(sm.load(path))
    train([1])
    sm.save(path, model.state_dict())
    assert path.read_bytes() != good


def test_a_draw_from_nan_logits_is_an_error():
    with pytest.raises(IndexError, match="categorical, of NaN"):
        sm.random.categorical(sm.asarray([[0.0, 1.0], [math.nan, 1.0]])).tolist()
