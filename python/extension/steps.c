/* Devices, and the life of a step. The package never closes a device. */
#include "binding.h"

/* A capsule and the device's full name. */
static PyObject *open_device(smi_py_call *call, const char *name) {
    sm_device *device;
    smi_py_block(call);
    if (!smi_py_succeeded(smi_py_unblock(call, sm_device_open(name, &device))))
        return NULL;
    return Py_BuildValue("Ns", PyCapsule_New(device, SMI_PY_DEVICE, NULL), sm_device_name(device));
}

/* Each of these lists may change between counting it and fetching it. */
static size_t least(size_t a, size_t b) {
    return a < b ? a : b;
}

static PyObject *available_devices(void) {
    size_t count = sm_available_devices(NULL, 0);
    sm_device_info *devices = PyMem_Calloc(count, sizeof *devices);
    if (!devices)
        return PyErr_NoMemory();
    count = least(count, sm_available_devices(devices, count));
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++)
        smi_py_append(&list,
                      Py_BuildValue("sN", devices[i].name, smi_py_string(devices[i].description)));
    PyMem_Free(devices);
    return list;
}

static PyObject *synced_hashes(sm_device *device, uint64_t step) {
    size_t count = sm_synced_hashes(device, step, NULL, 0);
    sm_hash *hashes = PyMem_Calloc(count, sizeof *hashes);
    if (!hashes)
        return PyErr_NoMemory();
    count = least(count, sm_synced_hashes(device, step, hashes, count));
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++)
        smi_py_append(&list, smi_py_hash(hashes[i]));
    PyMem_Free(hashes);
    return list;
}

/* The handles are borrowed, so all are kept before an allocation can start the collector. */
static PyObject *live_tensors(smi_py_call *call, sm_device *device) {
    size_t count = sm_live_tensors(device, NULL, 0);
    sm_tensor *tensors = smi_py_room(call, count);
    if (!tensors)
        return NULL;
    count = least(count, sm_live_tensors(device, tensors, count));
    for (size_t i = 0; i < count; i++)
        sm_keep(tensors[i]);
    PyObject *list = PyList_New(0);
    for (size_t i = 0; i < count; i++) {
        if (list)
            smi_py_append(&list, smi_py_wrap_live(tensors[i]));
        sm_release(tensors[i]);
    }
    return list;
}

static PyObject *counters(sm_device *device) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && sm_counter_name(i); i++)
        smi_py_append(&list, Py_BuildValue("sL", sm_counter_name(i),
                                           (long long)sm_counter(device, sm_counter_name(i))));
    return list;
}

#define FUNCTIONS(X)                                                                               \
    X(device_open, "s", open_device(&call, S(0)))                                                  \
    X(available_devices, "", available_devices())                                                  \
    X(mark_step, "v", STATUS(BLOCKING(sm_mark_step(P(0)))))                                        \
    X(sync, "v", STATUS(BLOCKING(sm_sync(P(0)))))                                                  \
    X(sync_tensors, "T", STATUS(BLOCKING(sm_sync_tensors(COUNT(0), TS(0)))))                       \
    X(wait, "v", STATUS(BLOCKING(sm_wait(P(0)))))                                                  \
    X(discard, "v", STATUS(sm_discard(P(0))))                                                      \
    X(step_count, "v", PyLong_FromUnsignedLongLong(sm_step_count(P(0))))                           \
    X(synced_hashes, "vu", synced_hashes(P(0), U(1)))                                              \
    X(live_tensors, "v", live_tensors(&call, P(0)))                                                \
    X(counters, "v", counters(P(0)))

SMI_PY_TABLE(smi_py_step_functions, FUNCTIONS);
