/* Letting go of the GIL for a wait, and taking it in the library's callbacks.
 *
 * Once Python has begun to finalize, only the finalizing thread may ask for the GIL, but a daemon
 * thread can be in the library at any time. So callbacks pass a gate, which an exit handler closes
 * before finalization begins. The handler lets those that are past the gate get the GIL first.
 */
#include "binding.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

static atomic_bool is_closed;
static atomic_int entering; /* threads that are past the gate and do not have the GIL yet */
static _Thread_local bool is_finalizing_thread;

bool smi_py_enter(PyGILState_STATE *state) {
    atomic_fetch_add(&entering, 1);
    bool may_enter = (!atomic_load(&is_closed) || is_finalizing_thread) && Py_IsInitialized();
    if (may_enter)
        *state = PyGILState_Ensure();
    atomic_fetch_sub(&entering, 1);
    return may_enter;
}

static PyObject *close_gate(PyObject *self, PyObject *unused) {
    (void)self, (void)unused;
    is_finalizing_thread = true;
    atomic_store(&is_closed, true);
    PyThreadState *thread = PyEval_SaveThread();
    while (atomic_load(&entering) > 0)
        sched_yield();
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

/* The threads that were entering do not exist in a forked child. */
static void forget_other_threads(void) {
    atomic_store(&entering, 0);
}

bool smi_py_close_gate_at_exit(void) {
    static PyMethodDef handler = {"close_gate", close_gate, METH_NOARGS, NULL};
    if (pthread_atfork(NULL, NULL, forget_other_threads) != 0)
        return PyErr_NoMemory();
    PyObject *module = PyImport_ImportModule("atexit");
    PyObject *result =
        module ? PyObject_CallMethod(module, "register", "N", PyCFunction_New(&handler, NULL))
               : NULL;
    bool ok = result != NULL;
    Py_XDECREF(result);
    Py_XDECREF(module);
    return ok;
}

void smi_py_drop(void *object) {
    PyGILState_STATE state;
    if (!smi_py_enter(&state))
        return;
    Py_DECREF(object);
    PyGILState_Release(state);
}

/* A handler's exception stays set, for smi_py_succeeded to find. */
static bool signal_handler_raised(void *unused) {
    (void)unused;
    PyGILState_STATE state;
    if (!smi_py_enter(&state))
        return false;
    bool raised = PyErr_Occurred() || PyErr_CheckSignals() < 0;
    PyGILState_Release(state);
    return raised;
}

void smi_py_block(smi_py_call *call) {
    sm_set_interrupt_callback(signal_handler_raised, NULL);
    call->thread = PyEval_SaveThread();
}

sm_status smi_py_unblock(const smi_py_call *call, sm_status status) {
    PyEval_RestoreThread(call->thread);
    return status;
}

/* The op may have been called with the GIL, without it, or on a thread that Python never saw. */
void smi_py_without_gil(void (*work)(void *context), void *context) {
    PyGILState_STATE state;
    if (!smi_py_enter(&state)) {
        work(context);
        return;
    }
    smi_py_call call;
    smi_py_block(&call);
    work(context);
    smi_py_unblock(&call, SM_OK);
    PyGILState_Release(state);
}

PyObject *smi_py_unblock_tensor(const smi_py_call *call, sm_tensor result) {
    smi_py_unblock(call, SM_OK);
    return smi_py_wrap(result);
}
