/* Reports, strict mode, the sync callback and replay. */
#include "binding.h"

static PyObject *sync_listener; /* the package's function, which finds the device's own callback */

/* An exception cannot undo a sync, so it is reported as one in a finalizer would be. */
static void on_sync(void *context, sm_device *device, const sm_sync_event *event) {
    (void)context;
    PyGILState_STATE state;
    if (!smi_py_enter(&state))
        return;
    PyObject *result = PyObject_CallFunction(
        sync_listener, "sNKiO", sm_device_name(device), smi_py_hash(event->hash),
        (unsigned long long)event->step, (int)event->cause, event->compiled ? Py_True : Py_False);
    if (!result)
        PyErr_WriteUnraisable(sync_listener);
    Py_XDECREF(result);
    PyGILState_Release(state);
}

static PyObject *listen_to_syncs(sm_device *device, bool enabled, PyObject *listener) {
    if (!sync_listener)
        sync_listener = Py_NewRef(listener);
    return smi_py_none(sm_set_sync_callback(device, enabled ? on_sync : NULL, NULL));
}

static void destroy_replay(PyObject *capsule) {
    sm_replay_destroy(PyCapsule_GetPointer(capsule, SMI_PY_REPLAY));
}

static PyObject *end_capture(smi_py_call *call, sm_device *device, size_t count,
                             const sm_tensor *inputs) {
    sm_replay *replay;
    smi_py_block(call);
    if (!smi_py_succeeded(smi_py_unblock(call, sm_capture_end(device, count, inputs, &replay))))
        return NULL;
    PyObject *capsule = PyCapsule_New(replay, SMI_PY_REPLAY, destroy_replay);
    if (!capsule)
        sm_replay_destroy(replay);
    return capsule;
}

#define FUNCTIONS(X)                                                                               \
    X(listen_to_syncs, "vbO", listen_to_syncs(P(0), B(1), OBJECT(2)))                              \
    X(explain_compile, "vbh", TEXT(sm_explain_compile(P(0), B(1) ? &H(2) : NULL, &call.text)))     \
    X(set_strict, "vbu", STATUS(sm_set_strict(P(0), OPTIONS(sm_strict_options, B(1), U(2)))))      \
    X(set_speculation, "vb", STATUS(sm_set_speculation(P(0), B(1))))                               \
    X(live_tensor_report, "v", TEXT(sm_live_tensor_report(P(0), &call.text)))                      \
    X(capture_begin, "v", STATUS(sm_capture_begin(P(0))))                                          \
    X(capture_end, "vT", end_capture(&call, P(0), COUNT(1), TS(1)))                                \
    X(replay_run, "cT", STATUS(BLOCKING(sm_replay_run(P(0), COUNT(1), TS(1)))))

SMI_PY_TABLE(smi_py_capture_functions, FUNCTIONS);
