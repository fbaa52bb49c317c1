"""Optimizer state: whose it is, when it moves, and how it is saved, loaded and copied."""

import copy
import pickle
from pathlib import Path

import pytest

import stepmark as sm
from comparing import step
from stepmark import nn, optim

CHECKPOINTS = Path(__file__).parents[1] / "checkpoints"
OPTIMIZERS = {
    "sgd": lambda parameters: optim.SGD(parameters, 0.1, momentum=0.9, weight_decay=0.1),
    "adamw": lambda parameters: optim.AdamW(parameters, 0.1, weight_decay=0.1),
}
each_optimizer = pytest.mark.parametrize("kind", OPTIMIZERS)


def values(tensors):
    return {name: x.tolist() for name, x in tensors.items()}


class Pair(nn.Module):
    def __init__(self):
        self.used, self.other = nn.Parameter(sm.ones(2)), nn.Parameter(sm.ones(2))

    def forward(self, *, both=True):
        loss = sm.sum(self.used * self.used)
        return loss + sm.sum(sm.sin(self.other)) if both else loss


@pytest.mark.parametrize("names", [("w2", "w1"), ("1", "0")])
def test_state_follows_names_when_a_file_reorders_the_parameters(names, tmp_path):
    steep, shallow = names

    def train(parameters, state=None):
        optimizer = optim.SGD(parameters, 1, momentum=0.9)
        if state:
            optimizer.load_state_dict(state)
        optimizer.step(sm.grad(lambda p: 100 * p[steep] + p[shallow])(parameters))
        return optimizer

    parameters = {name: sm.ones(()) for name in names}
    sm.save(tmp_path / "state", train(parameters).state_dict())
    sm.save(tmp_path / "parameters", parameters)
    parameters = sm.load(tmp_path / "parameters")
    assert list(parameters) == [shallow, steep]
    train(parameters, sm.load(tmp_path / "state"))
    assert values(parameters) == {shallow: pytest.approx(-1.9), steep: -289}


@pytest.mark.parametrize("saved_as", [dict, lambda named: list(named.values())])
def test_counts_of_steps_follow_their_parameters(saved_as):
    first, second = Pair(), Pair()
    original = OPTIMIZERS["adamw"](saved_as(first.parameters()))
    for both in (True, False, False):
        original.minimize(first(both=both))
    second.load_state_dict(first.state_dict())
    named = second.parameters()
    resumed = OPTIMIZERS["adamw"](dict(reversed(named.items())) if saved_as is dict else named)
    resumed.load_state_dict(original.state_dict())
    original.minimize(first())
    resumed.minimize(second())
    assert values(second.parameters()) == values(first.parameters())


def noisy_steps(parameters, optimizer, count):
    """The training that the files in tests/checkpoints were taken from."""
    for _ in range(count):
        noise = sm.random.uniform(3, device="ref")
        terms = [sm.sum(x * x * noise) * (k + 1) for k, x in enumerate(parameters.values())]
        optimizer.minimize(terms[0] + terms[1] + terms[2])
        sm.mark_step("ref")


@each_optimizer
@pytest.mark.parametrize("names", ["cab", "201"])
def test_a_stored_checkpoint_with_positional_keys_resumes_exactly(kind, names):
    stored, metadata = sm.load_with_metadata(CHECKPOINTS / f"{kind}.safetensors", device="ref")

    def part(prefix):
        return {key.removeprefix(prefix): x for key, x in stored.items() if key.startswith(prefix)}

    parameters = dict(zip(names, map(nn.Parameter, part("start/").values()), strict=True))
    optimizer = OPTIMIZERS[kind](parameters)
    optimizer.load_state_dict(part("state/"))
    sm.random.set_state((int(metadata["seed"]), int(metadata["counter"])), device="ref")
    noisy_steps(parameters, optimizer, 3)
    assert list(values(parameters).values()) == list(values(part("end/")).values())


@each_optimizer
def test_state_that_does_not_fit_changes_nothing(kind):
    model = Pair()
    optimizer = OPTIMIZERS[kind](model.parameters())
    before = values(optimizer.state_dict())
    state = {name: x + 1 for name, x in optimizer.state_dict().items()}
    last = next(name for name in reversed(state) if name != "step")
    with pytest.raises(ValueError, match=last):
        optimizer.load_state_dict(state | {last: sm.ones(3)})
    with pytest.raises(KeyError, match="renamed"):
        optimizer.load_state_dict({k.replace("other", "renamed"): x for k, x in state.items()})
    assert values(optimizer.state_dict()) == before


@each_optimizer
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_made_with_its_model_trains_that_model_alone(kind, clone):
    model = Pair()
    optimizer = OPTIMIZERS[kind](model.parameters())
    optimizer.minimize(model())
    optimizer.minimize(model(both=False))
    optimizer.lr = 0.3
    twin, twin_optimizer = clone((model, optimizer))
    before = values(model.parameters()), values(optimizer.state_dict())
    twin_optimizer.minimize(twin())
    assert (values(model.parameters()), values(optimizer.state_dict())) == before
    copy.copy(optimizer).minimize(model())
    assert values(twin.parameters()) == values(model.parameters()) != before[0]
    assert values(twin_optimizer.state_dict()) == values(optimizer.state_dict())


def test_an_option_that_is_fixed_cannot_be_set_to_no_effect():
    optimizer = OPTIMIZERS["adamw"](Pair().parameters())
    assert (optimizer.betas, optimizer.weight_decay) == ((0.9, 0.999), 0.1)
    with pytest.raises(AttributeError):
        optimizer.weight_decay = 0


STYLES = {
    "minimize": lambda optimizer, model, both: optimizer.minimize(model(both=both), max_norm=9),
    "step": lambda optimizer, model, both: optimizer.step(
        optim.clip_grad_value(sm.grad(lambda model: model(both=both))(model), 9)
    ),
}


@each_optimizer
@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("why", ["unused", "frozen"])
def test_a_parameter_sits_steps_out_as_if_they_never_were(kind, style, why):
    def train(pauses):
        model = Pair()
        optimizer = OPTIMIZERS[kind](model.parameters())
        for is_paused in pauses:
            if why == "frozen":
                (sm.unwatch if is_paused else sm.watch)(model.other)
            STYLES[style](optimizer, model, why == "frozen" or not is_paused)
            step()
        return model

    paused = train([True, False, True, True, False])
    assert paused.other.tolist() == train([False] * 2).other.tolist()
    assert paused.used.tolist() == train([False] * 5).used.tolist()


@pytest.mark.parametrize("form", [dict, lambda named: list(named.values())])
def test_a_replayed_step_skips_the_parameters_that_a_traced_one_does(form):
    def train(wrap):
        model = Pair()
        optimizer = OPTIMIZERS["adamw"](form(model.parameters()))
        update = wrap(lambda both: optimizer.minimize(model(both=both), max_norm=1))
        for both in (False, False, False, True, True, False, True):
            update(both)
        optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
        for change in (sm.unwatch, sm.unwatch, sm.watch):
            change(model.other)
            update(True)
        return values(model.parameters()), values(optimizer.state_dict())

    assert train(sm.replayed) == train(lambda function: function)


def test_a_step_with_an_unused_parameter_compiles_once(counted):
    model = Pair()
    optimizer = optim.AdamW(model.parameters(), eps=3e-8)
    step()
    before = counted("compiles")
    for _ in range(3):
        optimizer.minimize(model(both=False) * 3)
        step()
    assert counted("compiles") - before == 1


def test_an_unused_tensor_of_a_tree_given_to_grad_sits_out():
    tree = {"used": sm.ones(()), "other": sm.ones(())}
    optim.AdamW(tree, 0.5, weight_decay=1).step(sm.grad(lambda p: 0 * p["used"])(tree))
    assert values(tree) == {"used": 0.5, "other": 1}


def test_a_gradient_of_zeros_is_not_an_unused_parameter():
    w = nn.Parameter(sm.ones(()))
    optim.AdamW([w], 0.5, weight_decay=1).minimize(sm.round(w))
    assert w.item() == 0.5


def test_a_missing_gradient_is_an_error_unless_its_parameter_is_frozen():
    with pytest.raises(KeyError, match="b"):
        optim.SGD({"a": sm.ones(1), "b": sm.ones(1)}).step({"a": sm.ones(1)})


@each_optimizer
def test_a_loss_that_reaches_no_parameter_is_an_error(kind):
    model = Pair()
    optimizer = OPTIMIZERS[kind](model.parameters())
    for loss in (Pair()(), sm.stop_gradient(model()), sm.asarray(model().item())):
        with pytest.raises(RuntimeError, match="reaches no parameter"):
            optimizer.minimize(loss)
    assert model.used.tolist() == [1, 1]


def test_clipping_as_a_statement_clips():
    gradients = {"a": sm.asarray([3.0]), "b": [sm.asarray([-4.0])]}
    optim.clip_grad_value(gradients, 3.5)
    assert gradients["b"][0].item() == -3.5
    gradients["b"][0] -= 0.5
    optim.clip_grad_norm(gradients, 1.0)
    assert gradients["a"].item() == pytest.approx(0.6)
    with pytest.raises(TypeError, match="expected its gradient"):
        optim.clip_grad_norm(Pair().parameters(), 1.0)


def test_a_tied_weight_loads_under_any_or_all_of_its_names():
    model = nn.Sequential(nn.Embedding(1, 1), nn.Linear(1, 1, bias=False))
    model[1].weight = model[0].weight
    for value, names in enumerate((["0.weight", "1.weight"], ["0.weight"], ["1.weight"])):
        model.load_state_dict({name: [[value]] for name in names})
        assert model[0].weight.item() == value
    with pytest.raises(ValueError, match="tied, but differ"):
        model.load_state_dict({"0.weight": [[7.0]], "1.weight": [[8.0]]})
    with pytest.raises(KeyError, match="missing"):
        model.load_state_dict({})
    assert model[0].weight.item() == 2
