"""What each rank of a job checks of the Python package."""

import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import stepmark as sm

assert "libmpi" not in Path("/proc/self/maps").read_text()

from stepmark import mpi  # noqa: E402

with mpi.Group(timeout=60) as group:
    assert group.size == 2
    x = sm.asarray([float(group.rank), 3.0])
    assert group.all_reduce(x).tolist() == [1, 6]
    assert group.broadcast(x, root=1).tolist() == [1, 3]
    assert group.all_gather(x).tolist() == [[0, 3], [1, 3]]
    assert sm.grad(lambda y: sm.sum(group.all_reduce(y)))(x).tolist() == [2, 2]

    means = group.average_gradients({"w": x, "b": [x * 2]}, weight=1 + 2 * group.rank)
    np.testing.assert_array_equal(
        [means["w"].tolist(), means["b"][0].tolist()], [[0.75, 3], [1.5, 6]]
    )
    with pytest.raises(ValueError, match="root"):
        group.broadcast(x, root=2**32)

    def differs(x):
        first, second = group.all_gather(x).tolist()
        return first != second

    assert not differs(sm.nn.Linear(8, 8).weight)
    assert differs(sm.nn.dropout(sm.ones(64), 0.5))
    sm.random.seed(0)
    assert not differs(sm.nn.dropout(sm.ones(64), 0.5))

    # Rank 1 alone meets a new shape and captures again, which is no skipped step.
    mean_of = sm.replayed(lambda rows: group.average_gradients(sm.mean(rows)))
    for length in (2, 2, 2 + group.rank, 2):
        assert mean_of(sm.ones(length) * group.rank).tolist() == 0.5

    other = mpi.Group()
    with pytest.raises(RuntimeError, match=r"rank 0 has all_gather.*rank 1 has all_reduce"):
        (other.all_reduce if other.rank else other.all_gather)(x).tolist()
    with pytest.raises(RuntimeError, match="different collectives"):
        other.close()

    other = mpi.Group()
    other.set_tag(5 + other.rank)
    other.all_reduce(x)
    sm.mark_step()
    with pytest.raises(RuntimeError, match=r"rank 0 .* tag 5 .*rank 1 .* tag 6"):
        other.close()

    # A step that was quick before waits for rank 1, which comes only once rank 0 is interrupted.
    for _ in range(3):
        group.all_reduce(x).tolist()
    total, flag = group.all_reduce(x), Path(sys.argv[1])
    if group.rank == 0:
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            total.tolist()
        flag.touch()
    while not flag.exists():
        time.sleep(0.01)
    assert total.tolist() == [1, 6]

with pytest.raises(ValueError, match="closed"):
    group.all_reduce(x)
sys.stdout.write("passed\n")
