"""Graphs keep their gradients, and functions can be one node of a graph."""

import gc
import weakref
from typing import NamedTuple

import numpy as np
import pytest

import stepmark as sm
from stepmark import nn


def synced(y):
    graph_hash = sm.graph_of(y).hash
    sm.sync_tensors(y)
    sm.mark_step()
    return sm.synced_graph(graph_hash)


ROUTES = {
    "pending": sm.graph_of,
    "synced": synced,
    "text": lambda y: sm.Graph.from_text(sm.graph_of(y).to_text()),
}


def slope_through(graph, at):
    slopes = [sm.grad(lambda x, use=use: sm.sum(use(x)[0]))(at) for use in (graph, graph.call)]
    assert slopes[0].tolist() == slopes[1].tolist()
    return slopes[0].tolist()


@pytest.mark.parametrize("route", ROUTES)
def test_the_graph_of_a_stopped_product_differentiates_as_it_was_traced(route):
    x = sm.asarray([3.0])
    assert slope_through(ROUTES[route](x * sm.stop_gradient(x)), x) == [3]


def test_a_custom_rule_survives_in_a_graph_but_not_in_its_text():
    x = sm.asarray([1.25])

    def traced():
        return sm.custom_gradient(sm.round(x), [x], lambda gradient, value, x: [5 * gradient])

    assert slope_through(sm.graph_of(traced()), x) == [5]
    graph = synced(traced())
    assert slope_through(graph, x) == [5]
    graph_hash = graph.hash
    del graph
    sm.mark_step()
    assert slope_through(sm.synced_graph(graph_hash), x) == [5]
    with pytest.raises(RuntimeError, match="not stored in graph text"):
        slope_through(ROUTES["text"](traced()), x)


def test_the_cache_does_not_keep_what_a_rule_closes_over():
    class Context:
        factor = 5

    def traced(x, context):
        return sm.custom_gradient(sm.floor(x), [x], lambda g, *_: [context.factor * g])

    x, context = sm.asarray([1.25]), Context()
    alive, y = weakref.ref(context), traced(x, context)
    graph = sm.graph_of(y)
    del context
    sm.mark_step()
    sm.sync()
    assert slope_through(graph, x) == [5]
    del graph
    sm.mark_step()
    gc.collect()
    assert alive() is None


class Pair(NamedTuple):
    total: sm.Tensor
    note: str


def test_an_outlined_function_takes_and_returns_trees_with_other_things_in_them():
    @sm.outlined
    def combine(terms, power, *, scale):
        return {"pair": Pair(scale * (terms["a"] + terms["b"][0]) ** power, "sum"), "none": None}

    a, b = sm.asarray([1.0]), sm.asarray([2.0])
    result = combine({"a": a, "b": [b]}, 2, scale=b)
    graph = sm.graph_of(result["pair"].total)
    (call,) = (number for number, node in enumerate(graph.nodes) if node.op == "call")
    assert "add" in [node.op for node in graph.body(call).nodes]
    assert (result["pair"].total.item(), result["pair"].note, result["none"]) == (18, "sum", None)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm, self.drop = nn.Linear(4, 4), nn.BatchNorm(4), nn.Dropout(0.25)

    def forward(self, x):
        return x + self.drop(nn.gelu(self.norm(self.linear(x))))


class OutlinedBlock(Block):
    forward = sm.outlined(Block.forward)


def train(block):
    sm.random.seed(0)
    model = nn.Sequential(*(block() for _ in range(3)))
    optimizer = sm.optim.AdamW(model.parameters(), lr=0.05)
    for _ in range(4):
        optimizer.minimize(sm.mean(model(sm.random.normal((8, 4))) ** 2))
        sm.mark_step()
        sm.sync()
    return {name: np.asarray(value) for name, value in model.state_dict().items()}


def test_outlined_blocks_with_state_and_dropout_train_as_plain_ones():
    found, expected = train(OutlinedBlock), train(Block)
    for name in expected:
        if not name.endswith("linear.bias"):  # batch norm leaves it a gradient of rounding errors
            np.testing.assert_allclose(
                found[name], expected[name], atol=0.02 * ("mean" in name) + 1e-4
            )


def test_a_graph_that_is_called_many_times_is_there_once():
    x = sm.asarray([0.5])
    graph, y = sm.graph_of(sm.cos(x)), x
    for _ in range(50):
        (y,) = graph.call(y)
    assert sm.graph_of(y).to_text().count("cos") == 1
    assert y.item() == pytest.approx(0.739085)


def test_a_body_may_not_assign_to_its_argument_or_mark():
    x = sm.asarray([1.0])
    for misuse in (lambda x: x.assign(2 * x), lambda x: sm.mark_step()):
        with pytest.raises(RuntimeError, match="may not mark the step, nor assign"):
            sm.outlined(lambda x, misuse=misuse: (misuse(x), -x))(x)
    with pytest.raises(ValueError, match="got no results"):
        sm.outlined(lambda x: None)(x)
    assert x.tolist() == [1]


@pytest.mark.parametrize("wrap", [lambda f: f, sm.outlined], ids=["plain", "outlined"])
def test_a_parameter_that_only_an_unused_result_needs_does_not_decay(wrap):
    used, flat, stopped, unused = (sm.watch(sm.asarray([1.5])) for _ in range(4))
    inner = wrap(lambda x: (x * used * sm.floor(flat) * sm.stop_gradient(stopped), x * unused))
    optimizer = sm.optim.AdamW([used, flat, stopped, unused], lr=0.1, weight_decay=0.5)
    optimizer.minimize(sm.sum(wrap(lambda x: inner(x))(sm.asarray([2.0]))[0]))
    assert [used.item() < 1.4, flat.item() < 1.5] == [True, True]
    assert [stopped.item(), unused.item()] == [1.5, 1.5]


def test_a_gradient_behind_a_mark_or_a_copy_is_refused_through_a_call_too():
    w = sm.watch(sm.asarray([2.0]))
    hidden = w * w
    sm.mark_step()
    with pytest.raises(RuntimeError, match="ended at a mark"):
        sm.gradients(sm.sum(sm.outlined(lambda x: x * hidden)(w)), w)
    round_trip = sm.outlined(lambda x: x * (2 * x).to_device("ref").to_device(x.device))
    with pytest.raises(RuntimeError, match="copy to another device"):
        sm.gradients(sm.sum(round_trip(w)), w)


@pytest.mark.parametrize("style", ["marked", "unmarked", "replayed"])
def test_a_loop_of_outlined_layers_learns_as_the_plain_one_and_stops_compiling(style):
    def losses(wrap):
        sm.random.seed(1)
        layers = [nn.Linear(4, 4) for _ in range(3)]
        optimizer = sm.optim.SGD([layer.parameters() for layer in layers], lr=0.1)
        block = wrap(lambda x, layer: nn.dropout(nn.gelu(layer(x)), 0.1))

        def step(x):
            for layer in layers:
                x = block(x, layer)
            loss = sm.mean((x - 1) ** 2)
            optimizer.minimize(loss)
            return loss

        run, found, compiles = sm.replayed(step) if style == "replayed" else step, [], []
        for _ in range(14):
            loss = run(sm.asarray(np.ones((2, 4), np.float32)))
            if style == "marked":
                sm.mark_step()
            found.append(float(loss))
            compiles.append(sm.counters()["compiles"])
        assert compiles[-1] == compiles[-5]
        return found

    np.testing.assert_allclose(losses(sm.outlined), losses(lambda f: f), rtol=1e-4)
