"""Rank 1 raises while rank 0 is busy for good. MPI is started and ended as mpi4py does it."""

import atexit
import ctypes
import signal

import stepmark as sm
from stepmark import mpi

MPI_THREAD_SERIALIZED = 2

library = ctypes.CDLL(mpi._mpi.__file__)
library.MPI_Init_thread(None, None, MPI_THREAD_SERIALIZED, ctypes.byref(ctypes.c_int()))
atexit.register(library.MPI_Finalize)

with mpi.Group() as group:
    assert group.all_reduce(sm.ones(1)).tolist() == [2]
    if group.rank == 1:
        raise ZeroDivisionError
    signal.pause()
