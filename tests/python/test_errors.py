"""Errors come at the line that made them; waits let other threads run, and signals end them."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import stepmark as sm
from comparing import step

MISTAKES = [
    ("x + sm.ones(4)", ValueError, r"add: .*\[2,3\].*\[4\]"),
    ("x + 'a'", TypeError, "unsupported operand"),
    ("sm.add(1, 2)", TypeError, "expected a Tensor"),
    ("x & x", TypeError, "bitwise_and"),
    ("(x > 0) + (x > 0)", TypeError, "add"),
    ("x + sm.ones(3, device='ref')", ValueError, "device"),
    ("x.__iadd__(sm.ones((4, 2, 3)))", ValueError, "shape"),
    ("x.__iadd__(sm.ones(3, dtype=sm.float64))", TypeError, "dtype"),
    ("sm.sum(x, axis=2)", ValueError, "axis"),
    ("sm.sum(x, axis=0.5)", TypeError, "integer"),
    ("sm.tanh([1])", TypeError, "expected a Tensor"),
    ("sm.zeros(-1)", ValueError, "zeros"),
    ("sm.zeros(None)", TypeError, "zeros"),
    ("sm.split(x, None)", TypeError, "split"),
    ("sm.zeros((1,) * 9)", ValueError, "zeros"),
    ("sm.zeros(2**70)", OverflowError, "too big"),
    ("sm.zeros(1, dtype='float32')", TypeError, "dtype"),
    ("sm.zeros(1, device='abacus')", ValueError, "unknown device"),
    ("sm.asarray([1j])", TypeError, "complex"),
    ("sm.asarray([1], dtype=float)", TypeError, "stepmark.float32"),
    ("sm.broadcast_shapes((2,), (3,))", ValueError, "broadcast"),
    ("sm.pad(x, [(1, 1)] * 2, value=2**62 + 1)", ValueError, "pad"),
    ("sm.optim.SGD(x, lr=-1)", ValueError, "lr"),
    ("sm.nn.max_pool2d(x[None], 2)", ValueError, "N, C, H, W"),
    ("sm.Tensor([1])", TypeError, "asarray"),
    ("bool(x)", ValueError, "one element"),
    ("hash(x)", TypeError, "unhashable"),
    ("sm.watch(sm.arange(2))", TypeError, "watch"),
    ("sm.gradients(sm.sum(x), x)", RuntimeError, "not watched"),
    ("sm.synced_graph('0' * 32)", Exception, "cache"),
    ("sm.nn.conv1d(x[None], x[None], stride=0)", ValueError, "stride"),
]


@pytest.mark.parametrize(("code", "error", "message"), MISTAKES, ids=[row[0] for row in MISTAKES])
def test_a_mistake_raises_at_once_and_only_once(code, error, message):
    x = sm.ones((2, 3))
    with pytest.raises(error, match=message):
        eval(code)
    step()
    assert x.tolist() == [[1] * 3] * 2


@pytest.mark.parametrize("wait", ["wait", "read"])
def test_another_thread_runs_during_a_wait_and_its_signal_ends_it(wait):
    """The reference interpreter would need hours, so the child ends only if both hold."""
    program = f"""
import os, signal, threading, stepmark as sm
signal.signal(signal.SIGINT, signal.default_int_handler)
x = sm.ones((2000, 2000), device="ref")
for _ in range(100):
    x = x @ x
sm.sync_tensors(x)
threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    sm.wait("ref") if {wait == "wait"} else x.tolist()
except KeyboardInterrupt:
    print("interrupted", x.shape)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"interrupted (2000, 2000)\n", b"")


@pytest.mark.parametrize("wait", ['sm.wait("ref")', "float(x[0, 0])"])
def test_a_daemon_thread_in_a_wait_does_not_crash_the_exit(wait):
    """C's exit handler outlasts Python, and several of the wait's checks for a signal."""
    program = f"""
import ctypes, threading, time, stepmark as sm
x = sm.ones((2000, 2000), device="ref")
for _ in range(100):
    x = x @ x
sm.sync_tensors(x)
threading.Thread(target=lambda: {wait}, daemon=True).start()
time.sleep(0.005)
libc = ctypes.CDLL(None)
libc.__cxa_atexit(libc.usleep, ctypes.c_void_p(300_000), None)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")


def test_threads_trace_read_and_step():
    def work(index):
        own = sm.zeros(8, device=f"cpu:{index + 1}")
        for i in range(20):
            own += (sm.asarray(i) * index).item()
            sm.mark_step(own.device)
            sm.sync(own.device)
        return own[0].item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [0, 190, 380, 570]


def test_the_tools_are_imported_on_first_use():
    program = """
import sys, stepmark as sm
print([name for name in ("_graph", "_replay") if f"stepmark.{name}" in sys.modules])
from stepmark import *
print(replayed is sm._replay.replayed, Graph is sm._graph.Graph, hasattr(sm, "absent"))
"""
    assert subprocess.check_output([sys.executable, "-c", program]) == b"[]\nTrue True False\n"


def test_importing_and_tracing_need_no_numpy():
    program = "import sys, stepmark as sm; print((sm.ones(1) + 1).item(), 'numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program]) == b"2.0 False\n"
