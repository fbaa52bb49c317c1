"""Steps, graphs, reports, annotations, replay and profiles."""

import argparse
import gc
import json
import os
import shutil
import sys
import weakref

import numpy as np
import pytest

import stepmark as sm
from comparing import step


def test_repr_tells_of_pending_work_without_forcing_it(counted):
    x = sm.asarray([1.0, 2.0]) * 3
    assert repr(x) == "Tensor(shape=(2,), dtype=float32, device='cpu:0', pending)"
    assert counted("graphs_hashed") == 0
    step()
    assert repr(x).endswith("synced)")
    never = x + 1
    sm.discard()
    assert "discarded" in repr(never)
    assert len(sm.live_tensors()) >= 2
    step()


def test_numbers_are_inputs_and_only_variables_are_outputs(counted):
    x = sm.asarray(np.ones(37, np.float32))
    hashes = set()
    for factor in (0.5, 0, 1, -1):
        x = sm.tanh(x * factor + 1) - 1
        step()
        hashes.update(sm.synced_hashes())
    assert (len(hashes), counted("compiles"), counted("kernels_run")) == (1, 1, 4)
    info = sm.synced_graph(hashes.pop()).info
    assert (len(info.outputs), len(info.scalars), info.run_count, info.cause) == (1, 3, 4, "mark")


def test_a_tensor_lives_as_long_as_its_object(counted):
    before = len(sm.live_tensors())
    x = sm.asarray(np.ones(13)) + 1
    assert [each.shape for each in sm.live_tensors()[before:]] == [(13,)]
    assert "f64[13]" in sm.live_tensor_report()
    del x
    assert (len(sm.live_tensors()), counted("bytes_in_use")) == (before, 0)


def test_a_recompile_report_names_the_python_line(counted):
    for length in (41, 42):
        with sm.source_locations(), sm.scope("batch"):
            line = sys._getframe().f_lineno + 1
            x = sm.asarray(np.ones(length))
            x = sm.cosh(sm.sum(x))
        step()
    report = sm.explain_compile()
    assert "f64[41], now f64[42]" in report
    assert f"test_steps.py:{line}" in report
    assert report == sm.explain_compile(sm.synced_hashes()[0])
    assert {node.file for node in sm.graph_of(x + 1).nodes if node.op == "add"} == {""}


def test_any_object_is_metadata_for_as_long_as_its_node_lives():
    class Note:
        pass

    x, note = sm.exp(sm.ones(3)), Note()
    alive = weakref.ref(note)
    sm.set_metadata(x, "note", note)
    graph = sm.graph_of(x)
    assert sm.get_metadata(x, "note") is graph.metadata(graph.info.outputs[0], "note") is note
    assert sm.get_metadata(x, "other") is None
    del note, x
    assert alive()
    del graph
    assert not alive()


@pytest.mark.parametrize(
    "holder", [None, sm.Tensor, sm.negative, lambda x: sm.graph_of(-x), lambda x: x]
)
@pytest.mark.parametrize("make", [sm.asarray, lambda data: sm.watch(sm.asarray(data) * 1)])
def test_metadata_that_holds_its_own_tensor_is_collected_once_nothing_can_reach_it(make, holder):
    x, note = make([1.0, 2.0]), argparse.Namespace()
    note.tensor, alive = x, weakref.ref(note)
    sm.set_metadata(x, "note", note)
    held = holder(x) if holder else None
    del x, note
    gc.collect()
    if holder:
        assert sm.get_metadata(alive().tensor, "note") is alive()
        del held
        gc.collect()
    assert alive() is None


def test_a_graph_describes_stores_and_applies_itself():
    x = sm.asarray([1.0, 4.0])
    with sm.scope("outer"), sm.scope("inner"):
        graph = sm.graph_of(sm.sqrt(x) * 2)
    (root,) = (node for node in graph.nodes if node.op == "sqrt")
    assert (root.scope, root.shape, root.dtype) == ("outer/inner", (2,), sm.float32)
    again = sm.Graph.from_text(graph.to_text())
    assert (again.hash, again.diff(graph)) == (graph.hash, None)
    assert again(sm.asarray([9.0, 16.0]), sm.asarray(10.0))[0].tolist() == [30, 40]
    assert "stablehlo.sqrt" in graph.to_stablehlo()
    graph.compile()
    (kernel,) = sm.synced_graph(graph.hash).kernels
    assert graph.info.outputs[0] in kernel.nodes


def test_a_graph_draws_itself_in_a_notebook(monkeypatch):
    graph = sm.graph_of(sm.tanh(sm.asarray([1.0])))
    assert shutil.which("dot"), "this test needs Graphviz"
    drawing = graph._repr_mimebundle_()["image/svg+xml"]
    assert "<svg" in drawing
    assert "tanh" in drawing
    monkeypatch.setenv("PATH", "")
    assert "Graphviz is missing" in graph._repr_mimebundle_()["text/plain"]


def test_the_sync_callback_sees_each_graph(counted):
    events = []
    sm.set_sync_callback(events.append)
    for _ in range(2):
        sm.asinh(sm.asarray(np.ones(43))).tolist()
    sm.set_sync_callback(None)
    sm.ones(1).tolist()
    assert [(event.cause, event.compiled) for event in events] == [("read", True), ("read", False)]
    assert events[0].hash == sm.synced_hashes(sm.step_count())[0]


def test_strict_mode_refuses_an_early_read():
    sm.set_strict(forbid_early_reads=True)
    try:
        with pytest.raises(RuntimeError):
            float(sm.ones(1))
    finally:
        sm.set_strict()
    assert float(sm.ones(1)) == 1


def test_a_profile_names_scopes_and_logs_values(tmp_path, counted):
    with sm.profile(tmp_path / "trace.json", values="probe") as recording:
        with sm.scope("probe"):
            x = sm.sqrt(sm.asarray([4.0, 9.0]))
        sm.set_step_name("warm-up")
        sm.mark_step()
        sm.set_step_name(None)
        sm.sync()
    assert "probe" in recording.summary()
    assert "warm-up" in json.dumps(json.loads((tmp_path / "trace.json").read_text()))
    logged = {name: value.tolist() for name, _, value in recording.values()}
    assert (logged["probe/sqrt"], recording.dropped) == (x.tolist(), 0)


def test_the_nan_check_names_the_op():
    sm.set_nan_check("all")
    try:
        with pytest.raises(FloatingPointError, match="log"):
            sm.log(sm.asarray([-1.0])).tolist()
    finally:
        sm.set_nan_check("off")


@pytest.mark.parametrize("at_rest", [True, False])
def test_a_forked_child_can_use_the_device_whatever_it_was_doing(at_rest):
    device = sm.Device("ref:7")
    x = sm.ones((100, 100), device=device)
    product = x @ x @ x
    sm.mark_step(device)
    sm.sync(device)
    if at_rest:
        sm.wait(device)
    if (child := os.fork()) == 0:
        is_right = False
        try:
            is_right = float(sm.asarray(1.0, device=device) + 1) == 2
            is_right &= not at_rest or float(product[0, 0]) == 10_000
        finally:
            os._exit(not is_right)
    assert os.waitpid(child, 0)[1] == 0
    assert float(product[0, 0]) == 10_000
