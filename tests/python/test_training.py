"""Gradients, modules, optimizers and draws. tests/interop compares them with PyTorch's."""

import copy
import pickle

import numpy as np
import pytest

import stepmark as sm
from comparing import step
from stepmark import nn


def test_a_gradient_has_the_form_of_its_argument():
    def loss(tree, scale):
        return sm.sum(tree["a"] * tree["b"][0]) * scale, "aux"

    x = sm.asarray([1.0, 2.0])
    tree = {"a": x, "b": (x + 2, x)}
    (value, aux), found = sm.value_and_grad(loss, (0, 1), has_aux=True)(tree, sm.asarray(2.0))
    assert (value.item(), aux, found[1].item()) == (22, "aux", 11)
    assert [found[0]["a"].tolist(), *(g.tolist() for g in found[0]["b"])] == [
        [6, 8],
        [2, 4],
        [0, 0],
    ]


def test_gradients_nest_and_keep_their_variables_apart():
    x = sm.asarray(3.0)
    assert sm.grad(sm.grad(sm.grad(lambda x: x * x * x)))(x).item() == 6
    assert sm.grad(lambda x: sm.grad(lambda y: y * y)(2 * x))(x).item() == 4
    assert sm.grad(lambda x: x * sm.grad(lambda y: x + y)(x))(x).item() == 1


def test_watching_vector_jacobian_products_and_no_grad():
    x = sm.watch(sm.asarray([1.0, 2.0]))
    assert sm.gradients(x * x, x, output_gradients=sm.asarray([1.0, 10.0])).tolist() == [2, 40]
    with sm.no_grad():
        constant = x * 1
    assert sm.gradients(sm.sum(constant * x + sm.stop_gradient(x)), x).tolist() == [1, 2]


def test_a_rule_of_ones_own_and_its_errors():
    def through(rule):
        return sm.grad(lambda x: 3 * sm.custom_gradient(sm.round(x), [x], rule))(sm.asarray(1.2))

    assert through(lambda gradient, value, x: [gradient + value]).item() == 4
    assert through(lambda *_: [None]).item() == 0
    with pytest.raises(ZeroDivisionError):
        through(lambda *_: 1 / 0)
    with pytest.raises(TypeError, match="expected a Tensor"):
        through(lambda *_: [1])
    step()


@pytest.mark.parametrize("style", ["minimize", "value_and_grad", "early_read"])
def test_an_ordinary_loop_learns_and_stops_compiling(style, counted):
    sm.random.seed(0)
    model = nn.Sequential(nn.Linear(2, 16), nn.relu, nn.Dropout(0.1), nn.Linear(16, 2))
    optimizer = sm.optim.AdamW(model.parameters())
    generator = np.random.default_rng(0)

    def loss_of(model, x, y):
        return nn.cross_entropy(model(x), y)

    for i in range(100):
        batch = generator.normal(size=(64, 2)).astype(np.float32)
        x, y = sm.asarray(batch), sm.asarray((batch.prod(1) > 0).astype(np.int64))
        optimizer.lr = 0.05 * 0.98**i
        if style == "value_and_grad":
            loss, gradients = sm.value_and_grad(loss_of)(model, x, y)
            optimizer.step(gradients)
        else:
            loss = loss_of(model, x, y)
            if style == "early_read":
                loss.item()
            optimizer.minimize(loss, max_norm=1)
        sm.mark_step()
        assert loss.item() < 1
        if i == 3:
            settled = counted("compiles"), counted("bytes_in_use")
    assert (counted("compiles"), counted("bytes_in_use")) == settled
    assert style == "early_read" or counted("compiles") <= 2
    corners = sm.asarray([[1.0, 1.0], [1.0, -1.0], [-1.0, 1.0], [-1.0, -1.0]])
    assert (np.asarray(nn.softmax(model.eval()(corners)))[range(4), [1, 0, 0, 1]] > 0.9).all()


class Tied(nn.Module):
    def __init__(self):
        self.first = nn.Linear(2, 2, bias=False)
        self.rest = {"norm": nn.BatchNorm(2), "again": [self.first, self.first.weight]}

    def forward(self, x):
        return self.rest["norm"](self.first(self.first(x)))


def test_a_module_lists_each_tensor_once():
    model = Tied()
    assert list(model.parameters()) == ["first.weight", "rest.norm.weight", "rest.norm.bias"]
    assert list(model.state_dict())[3:] == ["rest.norm.running_mean", "rest.norm.running_var"]
    assert not any(module.training for module in model.eval().modules().values())
    twin = copy.deepcopy(model)
    assert twin.first.weight is twin.rest["again"][1] is not model.first.weight
    assert list(twin.parameters()) == list(model.parameters())


def test_a_frozen_parameter_is_saved_and_copied_but_not_trained():
    model = nn.Sequential(nn.Linear(1, 1), nn.relu)
    sm.unwatch(model[0].bias)
    for each in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert list(each.state_dict()) == ["0.weight", "0.bias"]
        assert list(sm.grad(lambda model: sm.sum(model(sm.ones(1))))(each)) == ["0.weight"]


def test_a_bad_state_dict_changes_nothing():
    model = nn.Linear(1, 1)
    before = model.weight.item()
    with pytest.raises(KeyError, match="bias"):
        model.load_state_dict({"weight": [[5.0]]})
    with pytest.raises(ValueError, match="bias"):
        model.load_state_dict({"weight": [[5.0]], "bias": [1.0, 2.0]})
    assert model.weight.item() == before
    model.load_state_dict({"weight": [[5.0]], "other": 0}, strict=False)
    assert model.weight.item() == 5


@pytest.mark.parametrize("make", [sm.optim.AdamW, lambda p: sm.optim.SGD(p, momentum=0.9)])
def test_training_resumes_from_a_checkpoint_exactly(make, tmp_path):
    x = sm.random.normal((8, 2))

    def advance(model, optimizer):
        for _ in range(2):
            optimizer.minimize(sm.sum(sm.tanh(model(x))))
            step()
        return [value.tolist() for value in model.state_dict().values()]

    pairs = [(model, make(model.parameters())) for model in (Tied(), Tied())]
    advance(*pairs[0])
    for saved, restored in zip(*pairs, strict=True):
        sm.save(tmp_path / "state", saved.state_dict())
        restored.load_state_dict(sm.load(tmp_path / "state"))
    assert advance(*pairs[0]) == advance(*pairs[1])


def test_clipping():
    gradients = {"a": sm.asarray([3.0]), "b": sm.asarray([-4.0])}
    clipped, norm = sm.optim.clip_grad_norm(gradients, 1)
    assert (norm.item(), clipped["b"].item()) == (5, pytest.approx(-0.8))
    assert sm.optim.clip_grad_value(clipped, 0.5)["b"].item() == -0.5


def test_draws_repeat_from_a_state_and_respect_their_bounds():
    def draw():
        return [
            sm.random.uniform(50, low=2, high=3).tolist(),
            sm.random.integers(50, low=-2, high=1).tolist(),
            sm.random.bernoulli(sm.asarray([0.0, 1.0])).tolist(),
            sm.random.categorical(sm.asarray([-sm.inf, 0.0])).item(),
        ]

    sm.random.seed(2**64 - 1)
    uniform, integers, *certain = first = draw()
    assert all(2 <= value < 3 for value in uniform)
    assert (set(integers), certain) == ({-2, -1, 0}, [[False, True], 1])
    assert sm.random.get_state() == (2**64 - 1, 4)
    assert draw() != first
    sm.random.set_state((2**64 - 1, 0))
    assert draw() == first
