/* From the library's results and errors to Python's. */
#include "binding.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static PyObject *exception_for(sm_status status) {
    switch (status) {
    case SM_ERROR_ARGUMENT:
    case SM_ERROR_SHAPE:
    case SM_ERROR_DEVICE:
    case SM_ERROR_LIMIT:
    case SM_ERROR_FORMAT: return PyExc_ValueError;
    case SM_ERROR_DTYPE: return PyExc_TypeError;
    case SM_ERROR_MEMORY: return PyExc_MemoryError;
    case SM_ERROR_INDEX: return PyExc_IndexError;
    case SM_ERROR_UNSUPPORTED: return PyExc_NotImplementedError;
    case SM_ERROR_IO: return PyExc_OSError;
    case SM_ERROR_NUMERIC: return PyExc_FloatingPointError;
    case SM_ERROR_INTERRUPTED: return PyExc_InterruptedError;
    case SM_OK:
    case SM_ERROR_HANDLE:
    case SM_ERROR_STATE:
    case SM_ERROR_GRADIENT:
    case SM_ERROR_BACKEND:
    case SM_ERROR_INTERNAL: break;
    }
    return PyExc_RuntimeError;
}

bool smi_py_succeeded(sm_status status) {
    if (status == SM_OK)
        return true;
    sm_clear_error(); /* or the next mark would raise it again */
    if (!PyErr_Occurred())
        PyErr_Format(exception_for(status), "%s", sm_error_message());
    return false;
}

PyObject *smi_py_none(sm_status status) {
    return smi_py_succeeded(status) ? Py_NewRef(Py_None) : NULL;
}

void smi_py_append(PyObject **list, PyObject *item) {
    if (*list && (!item || PyList_Append(*list, item) < 0))
        Py_CLEAR(*list);
    Py_XDECREF(item);
}

PyObject *smi_py_wrap_all(sm_status status, size_t count, const sm_tensor *handles) {
    if (!smi_py_succeeded(status))
        return NULL;
    PyObject *list = PyList_New(0);
    for (size_t i = 0; i < count; i++) {
        if (list)
            smi_py_append(&list, smi_py_wrap(handles[i]));
        else
            sm_release(sm_keep(handles[i]));
    }
    return list;
}

PyObject *smi_py_results(const smi_py_call *call, sm_status status) {
    return smi_py_wrap_all(status, call->result_count, call->results);
}

/* A name that a C caller gave, or a message that was cut short, need not be UTF-8. */
PyObject *smi_py_string(const char *text) {
    return text ? PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace")
                : Py_NewRef(Py_None);
}

PyObject *smi_py_text(const smi_py_call *call, sm_status status) {
    return smi_py_succeeded(status) ? smi_py_string(call->text) : NULL;
}

PyObject *smi_py_hash(sm_hash hash) {
    char digits[2 * sizeof hash + 1];
    (void)snprintf(digits, sizeof digits, "%016" PRIx64 "%016" PRIx64, hash.high, hash.low);
    return PyUnicode_FromString(digits);
}

PyObject *smi_py_dims(sm_dims dims) {
    PyObject *tuple = PyTuple_New((Py_ssize_t)dims.count);
    for (size_t i = 0; tuple && i < dims.count; i++) {
        PyObject *value = PyLong_FromLongLong(dims.values[i]);
        if (!value || PyTuple_SetItem(tuple, (Py_ssize_t)i, value) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}
