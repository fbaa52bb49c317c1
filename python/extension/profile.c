/* Profiles, as capsules, and the NaN check. */
#include "binding.h"

static void free_profile(PyObject *capsule) {
    sm_profile_destroy(PyCapsule_GetPointer(capsule, SMI_PY_PROFILE));
}

static PyObject *stop_profile(smi_py_call *call) {
    sm_profile *profile;
    smi_py_block(call);
    if (!smi_py_succeeded(smi_py_unblock(call, sm_profile_end(&profile))))
        return NULL;
    PyObject *capsule = PyCapsule_New(profile, SMI_PY_PROFILE, free_profile);
    if (!capsule)
        sm_profile_destroy(profile);
    return capsule;
}

/* For each value its name, its step and a tensor on `device`. */
static PyObject *logged_values(const sm_profile *profile, sm_device *device) {
    size_t count = sm_profile_values(profile, NULL, 0);
    sm_logged_value *values = PyMem_Calloc(count, sizeof *values);
    if (!values)
        return PyErr_NoMemory();
    sm_profile_values(profile, values, count);
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++) {
        const sm_array *array = &values[i].array;
        sm_tensor tensor =
            sm_from_host(device, array->dtype, (sm_dims){array->rank, array->dims}, array->data);
        smi_py_append(&list,
                      Py_BuildValue("NKN", smi_py_string(values[i].name),
                                    (unsigned long long)values[i].step, smi_py_wrap(tensor)));
    }
    PyMem_Free(values);
    return list;
}

#define FUNCTIONS(X)                                                                               \
    X(profile_begin, "ubs",                                                                        \
      STATUS(sm_profile_begin(OPTIONS(sm_profile_options, U(0), B(1) ? S(2) : NULL))))             \
    X(profile_end, "", stop_profile(&call))                                                        \
    X(profile_summary, "f", TEXT(sm_profile_summary(P(0), &call.text)))                            \
    X(profile_dropped, "f", PyLong_FromUnsignedLongLong(sm_profile_dropped(P(0))))                 \
    X(profile_values, "fv", logged_values(P(0), P(1)))                                             \
    X(set_step_name, "vs", STATUS(sm_set_step_name(P(0), *S(1) ? S(1) : NULL)))                    \
    X(set_nan_check, "vi", STATUS(sm_set_nan_check(P(0), (sm_nan_check)I(1))))

SMI_PY_TABLE(smi_py_profile_functions, FUNCTIONS);
