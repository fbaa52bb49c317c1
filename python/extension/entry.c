/* Tells the package's _reentry module of the numbers from which tensors are made. */
#include "binding.h"

static PyObject *listener; /* of a tensor and that number; it gives the tensor to go on with */
static _Thread_local bool reports_floats;

PyObject *smi_py_entered(PyObject *result, PyObject *number) {
    sm_tensor handle;
    bool is_reported = PyFloat_Check(number) ? reports_floats : smi_py_unwrap(number, &handle);
    if (!is_reported || !listener || !result || !smi_py_unwrap(result, &handle))
        return result;
    PyObject *reported = PyObject_CallFunctionObjArgs(listener, result, number, NULL);
    Py_DECREF(result);
    return reported;
}

#define FUNCTIONS(X)                                                                               \
    X(set_entry_listener, "O", (listener = Py_NewRef(OBJECT(0)), STATUS(SM_OK)))                   \
    X(report_floats, "b", (reports_floats = B(0), STATUS(SM_OK)))

SMI_PY_TABLE(smi_py_entry_functions, FUNCTIONS);
