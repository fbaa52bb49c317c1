/* The module stepmark._mpi. It holds the MPI library, and takes the core and the means of binding
 * from stepmark._core, so that only a program that imports it loads MPI. */
#include "binding.h"
#include "mpi/group.h"

#include <stepmark/mpi.h>

static const char GROUP[] = "stepmark.mpi_group";

/* Closing is collective, so it is never left to a finalizer. A closed group loses its name. */
static PyObject *open_group(smi_py_call *call, PyObject *handle, sm_mpi_options options) {
    MPI_Comm communicator;
    if (handle != Py_None) {
        long number = PyLong_AsLong(handle);
        int has_started, has_ended;
        MPI_Initialized(&has_started);
        MPI_Finalized(&has_ended);
        if (PyErr_Occurred())
            return NULL;
        if (!has_started || has_ended)
            return PyErr_Format(PyExc_RuntimeError, "got a communicator, but MPI is not running");
        communicator = MPI_Comm_f2c((MPI_Fint)number);
        options.communicator = &communicator;
    }
    sm_mpi_group *group;
    smi_py_block(call);
    if (!smi_py_succeeded(smi_py_unblock(call, sm_mpi_open(&options, &group))))
        return NULL;
    return Py_BuildValue("Nii", PyCapsule_New(group, GROUP, NULL), sm_mpi_rank(group),
                         sm_mpi_size(group));
}

static sm_mpi_group *group_of(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, GROUP))
        return PyCapsule_GetPointer(capsule, GROUP);
    PyErr_SetString(PyExc_ValueError, "the group is closed");
    return NULL;
}

static PyObject *close_group(smi_py_call *call, PyObject *capsule) {
    if (!PyCapsule_IsValid(capsule, GROUP))
        return Py_NewRef(Py_None);
    sm_mpi_group *group = group_of(capsule);
    PyCapsule_SetName(capsule, NULL);
    smi_py_block(call);
    bool ok = smi_py_succeeded(smi_py_unblock(call, sm_mpi_close(group)));
    /* Closing goes on after a signal's handler has raised. */
    return ok && !PyErr_Occurred() ? Py_NewRef(Py_None) : NULL;
}

static int abort_job(MPI_Comm self, int key, void *value, void *state) {
    (void)self, (void)key, (void)value, (void)state;
    return MPI_Abort(MPI_COMM_WORLD, 1);
}

/* Put off until MPI_Finalize, so that the exit handlers run and files are flushed first. If nobody
 * finalizes MPI, the launcher ends the job when this process exits. */
static PyObject *abort_at_finalize(void) {
    int has_ended;
    smi_mpi_lock();
    MPI_Finalized(&has_ended);
    if (!has_ended)
        smi_mpi_at_finalize(abort_job);
    smi_mpi_unlock();
    return Py_NewRef(Py_None);
}

/* For a closed group the library refuses the NULL, and the exception is set already. */
#define G(n) group_of(OBJECT(n))

#define FUNCTIONS(X)                                                                               \
    X(open, "Our", open_group(&call, OBJECT(0), *OPTIONS(sm_mpi_options, NULL, U(1), R(2))))       \
    X(close, "O", close_group(&call, OBJECT(0)))                                                   \
    X(abort_at_finalize, "", abort_at_finalize())                                                  \
    X(all_reduce, "Ot", TENSOR(sm_mpi_all_reduce(G(0), T(1))))                                     \
    X(broadcast, "Oti", TENSOR(sm_mpi_broadcast(G(0), T(1), I(2) == (int)I(2) ? (int)I(2) : -1)))  \
    X(all_gather, "Ot", TENSOR(sm_mpi_all_gather(G(0), T(1))))                                     \
    X(set_tag, "Ot", STATUS(sm_mpi_set_tag(G(0), T(1))))                                           \
    X(average_gradients, "OTo",                                                                    \
      smi_py_wrap_all(sm_mpi_average_gradients(G(0), COUNT(1), TS(1), T(2)), COUNT(1), TS(1)))

SMI_PY_TABLE(smi_py_mpi_functions, FUNCTIONS);

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "stepmark._mpi",
    .m_doc = "The MPI library's functions, with positional arguments.",
    .m_size = -1,
    .m_methods = smi_py_mpi_functions,
};

PyMODINIT_FUNC PyInit__mpi(void);

PyMODINIT_FUNC PyInit__mpi(void) {
    return PyModule_Create(&definition);
}
