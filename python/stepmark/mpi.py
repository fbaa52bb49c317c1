"""Collectives for data-parallel training. Importing this needs a package built with MPI."""

from __future__ import annotations

import atexit
import ctypes
import os
import sys
from types import TracebackType
from typing import Protocol, Self

from . import _core
from ._devices import DeviceLike
from ._exchange import asarray
from ._tensor import Tensor
from ._trees import Tree, leaves_of, with_leaves

# The extension below must use the one copy of the library that is inside _core.
ctypes.CDLL(_core.__file__, os.RTLD_GLOBAL | os.RTLD_NOLOAD)
try:
    from . import _mpi
except ImportError as error:
    raise ImportError(
        "stepmark.mpi needs MPI: install it (libopenmpi-dev on Debian), and then stepmark again"
    ) from error

__all__ = ["Group"]


class Communicator(Protocol):
    """What mpi4py's communicators offer."""

    def py2f(self) -> int: ...


class Group:
    """The ranks of a communicator, by default all. Every rank makes it, and every rank closes it.

    As a context manager it closes on success only: an exception that ends this process while
    the group is open ends the whole job.
    """

    def __init__(
        self,
        communicator: Communicator | None = None,
        *,
        bucket_bytes: int | None = None,
        timeout: float | None = None,
    ) -> None:
        handle = None if communicator is None else communicator.py2f()
        self._handle, self.rank, self.size = _mpi.open(handle, bucket_bytes or 0, timeout or 0)
        if self.size > 1:
            atexit.register(self._end_job_if_failed)

    def close(self) -> None:
        """Syncs the marked steps, and waits for them and for the other ranks."""
        atexit.unregister(self._end_job_if_failed)
        _mpi.close(self._handle)

    def _end_job_if_failed(self) -> None:
        """mpi4py finalizes MPI at exit, which would wait for ranks that may never come."""
        if hasattr(sys, "last_value"):  # which an exception that nobody caught leaves behind
            _mpi.abort_at_finalize()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if kind is None:
            self.close()

    def set_tag(self, tag: int | Tensor, /, *, device: DeviceLike = None) -> None:
        """Tags the collectives from now on, as with the step's number. Ranks' tags must agree."""
        _mpi.set_tag(self._handle, asarray(tag, device=device))

    def all_reduce(self, x: Tensor, /) -> Tensor:
        """The sum of every rank's `x`."""
        return _mpi.all_reduce(self._handle, x)

    def broadcast(self, x: Tensor, /, root: int = 0) -> Tensor:
        """The `x` of rank `root`."""
        return _mpi.broadcast(self._handle, x, root)

    def all_gather(self, x: Tensor, /) -> Tensor:
        """Every rank's `x`, stacked by rank along a new first axis."""
        return _mpi.all_gather(self._handle, x)

    def average_gradients(self, gradients: Tree, /, weight: float | Tensor | None = None) -> Tree:
        """The mean of each gradient over the ranks, weighted by such as their batch sizes."""
        leaves = leaves_of(gradients)
        if not leaves:
            return gradients
        share = None if weight is None else asarray(weight, device=leaves[0].device)
        return with_leaves(gradients, _mpi.average_gradients(self._handle, leaves, share))
