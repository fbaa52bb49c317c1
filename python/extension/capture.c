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

/* The message, if the status is the library's refusal to capture; otherwise None or a failure. */
static PyObject *refusal(sm_status status) {
    if (status != SM_ERROR_STATE && status != SM_ERROR_ARGUMENT)
        return smi_py_none(status);
    sm_clear_error();
    return smi_py_string(sm_error_message());
}

typedef struct {
    size_t count;
    sm_tensor *items;
} input_list;

/* The tensors of argument 1, and then temporaries for those in a list, which is emptied. The list
 * holds the numbers of a step: if they were still live at its mark, they would become outputs. */
static bool gather_inputs(smi_py_call *call, PyObject *numbers, input_list *inputs) {
    const smi_py_argument *tensors = &call->arguments[1];
    Py_ssize_t number_count = PyList_Size(numbers);
    if (number_count < 0)
        return false;
    inputs->count = tensors->count + (size_t)number_count;
    inputs->items = smi_py_room(call, inputs->count);
    if (!inputs->items)
        return false;
    for (size_t i = 0; i < tensors->count; i++)
        inputs->items[i] = ((const sm_tensor *)tensors->pointer)[i];
    for (Py_ssize_t i = 0; i < number_count; i++) {
        sm_tensor number = {0};
        smi_py_unwrap(PyList_GetItem(numbers, i), &number);
        inputs->items[tensors->count + (size_t)i] = smi_py_alias(number);
    }
    return PyList_SetSlice(numbers, 0, number_count, NULL) == 0;
}

/* A replay, or the reason why there is none. */
static PyObject *end_capture(smi_py_call *call, sm_device *device, PyObject *numbers) {
    input_list inputs;
    sm_replay *replay;
    if (!gather_inputs(call, numbers, &inputs)) {
        sm_capture_end(device, 0, NULL, NULL);
        return NULL;
    }
    smi_py_block(call);
    sm_status status =
        smi_py_unblock(call, sm_capture_end(device, inputs.count, inputs.items, &replay));
    if (status != SM_OK)
        return refusal(status);
    PyObject *capsule = PyCapsule_New(replay, SMI_PY_REPLAY, destroy_replay);
    if (!capsule)
        sm_replay_destroy(replay);
    return capsule;
}

/* None, or the reason why the run was rejected. */
static PyObject *run_replay(smi_py_call *call, sm_replay *replay, PyObject *numbers) {
    input_list inputs;
    if (!gather_inputs(call, numbers, &inputs))
        return NULL;
    if (sm_replay_check(replay, inputs.count, inputs.items) != SM_OK)
        return smi_py_string(sm_error_message());
    smi_py_block(call);
    return smi_py_none(smi_py_unblock(call, sm_replay_run(replay, inputs.count, inputs.items)));
}

static PyObject *replay_info(const sm_replay *replay) {
    sm_replay_info info = {sizeof info};
    if (!smi_py_succeeded(sm_replay_describe(replay, &info)))
        return NULL;
    return Py_BuildValue("nn", (Py_ssize_t)info.bytes, (Py_ssize_t)info.result_count);
}

#define FUNCTIONS(X)                                                                               \
    X(listen_to_syncs, "vbO", listen_to_syncs(P(0), B(1), OBJECT(2)))                              \
    X(explain_compile, "vbh", TEXT(sm_explain_compile(P(0), B(1) ? &H(2) : NULL, &call.text)))     \
    X(set_strict, "vbu", STATUS(sm_set_strict(P(0), OPTIONS(sm_strict_options, B(1), U(2)))))      \
    X(set_speculation, "vb", STATUS(sm_set_speculation(P(0), B(1))))                               \
    X(live_tensor_report, "v", TEXT(sm_live_tensor_report(P(0), &call.text)))                      \
    X(pending_ops, "t", PyLong_FromLongLong(sm_pending_ops(T(0))))                                 \
    X(capture_begin, "v", refusal(sm_capture_begin(P(0))))                                         \
    X(capture_end, "vTO", end_capture(&call, P(0), OBJECT(2)))                                     \
    X(replay_run, "cTO", run_replay(&call, P(0), OBJECT(2)))                                       \
    X(replay_info, "c", replay_info(P(0)))

SMI_PY_TABLE(smi_py_capture_functions, FUNCTIONS);
