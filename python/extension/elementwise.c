/* Binary ops on Python operands, and the weak promotion of Python numbers. */
#include "elementwise.h"

PyObject *smi_py_convert_foreign;

static bool is_float(sm_dtype dtype) {
    return dtype == SM_F16 || dtype == SM_BF16 || dtype == SM_F32 || dtype == SM_F64;
}

static PyObject *integer_scalar(sm_device *device, sm_dtype dtype, PyObject *number) {
    int64_t value =
        dtype == SM_U64 ? (int64_t)PyLong_AsUnsignedLongLong(number) : PyLong_AsLongLong(number);
    if (PyErr_Occurred())
        return NULL;
    sm_tensor scalar = sm_scalar_int(device, dtype, value);
    if (sm_check(scalar) == SM_ERROR_ARGUMENT)
        return PyErr_Format(PyExc_OverflowError, "%s", sm_error_message());
    return smi_py_wrap(scalar);
}

PyObject *smi_py_scalar(sm_device *device, sm_dtype dtype, PyObject *number) {
    if (PyLong_Check(number) && !is_float(dtype))
        return integer_scalar(device, dtype, number);
    double value = PyFloat_AsDouble(number);
    return PyErr_Occurred() ? NULL : smi_py_wrap(sm_scalar(device, dtype, value));
}

sm_dtype smi_py_weak_dtype(PyObject *number, sm_dtype partner) {
    if (PyFloat_Check(number))
        return is_float(partner) ? partner : sm_result_type(partner, SM_F32);
    return partner == SM_BOOL && !PyBool_Check(number) ? SM_I64 : partner;
}

PyObject *smi_py_operand(PyObject *value, PyObject *partner) {
    sm_tensor handle;
    if (smi_py_unwrap(value, &handle))
        return Py_NewRef(value);
    if (!smi_py_unwrap(partner, &handle))
        return Py_NewRef(Py_NotImplemented);
    if (!PyFloat_Check(value) && !PyLong_Check(value))
        return PyObject_CallFunctionObjArgs(smi_py_convert_foreign, value, partner, NULL);
    sm_dtype dtype = sm_dtype_of(handle);
    return dtype == SM_NO_DTYPE
               ? smi_py_none(sm_check(handle))
               : smi_py_scalar(sm_device_of(handle), smi_py_weak_dtype(value, dtype), value);
}

/* A quotient is a float, so an integer in it need not fit its partner's dtype: bytes / 256. */
static PyObject *operand_of(smi_py_binary_op *op, PyObject *value, PyObject *partner) {
    if (op != sm_divide || !PyLong_Check(value))
        return smi_py_operand(value, partner);
    PyObject *real = PyNumber_Float(value);
    PyObject *operand = real ? smi_py_operand(real, partner) : NULL;
    Py_XDECREF(real);
    return operand;
}

PyObject *smi_py_binary(smi_py_binary_op *op, PyObject *a, PyObject *b) {
    sm_tensor left, right;
    if (!smi_py_note_source())
        return NULL;
    bool has_left = smi_py_unwrap(a, &left);
    if (smi_py_unwrap(b, &right) && has_left)
        return smi_py_wrap(op(left, right));
    PyObject *other = has_left ? operand_of(op, b, a) : operand_of(op, a, b);
    if (!other || !smi_py_unwrap(other, has_left ? &right : &left))
        return other;
    PyObject *result = smi_py_wrap(op(left, right));
    Py_DECREF(other);
    return result;
}

PyObject *smi_py_binary_function(const char *name, smi_py_binary_op *op, PyObject *const *objects,
                                 Py_ssize_t count) {
    if (count != 2)
        return PyErr_Format(PyExc_TypeError, "%s: got %zd arguments; expected 2", name, count);
    PyObject *result = smi_py_binary(op, objects[0], objects[1]);
    if (result != Py_NotImplemented)
        return result;
    Py_DECREF(result);
    return PyErr_Format(PyExc_TypeError,
                        "%s: got %R and %R; expected a Tensor with a Tensor, an array or a number",
                        name, Py_TYPE(objects[0]), Py_TYPE(objects[1]));
}
