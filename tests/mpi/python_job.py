"""What each rank of a job checks of the Python package."""

import sys

import numpy as np
import pytest

import stepmark as sm

assert "libmpi" not in open("/proc/self/maps").read()  # noqa: SIM115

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

    other = mpi.Group()
    with pytest.raises(RuntimeError, match=r"rank 0 has all_gather.*rank 1 has all_reduce"):
        (other.all_reduce if other.rank else other.all_gather)(x).tolist()
    with pytest.raises(RuntimeError, match="different collectives"):
        other.close()

with pytest.raises(ValueError, match="closed"):
    group.all_reduce(x)
sys.stdout.write("passed\n")
