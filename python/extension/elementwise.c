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
        return is_float(partner) ? partner : SM_F32;
    return partner == SM_BOOL && !PyBool_Check(number) ? SM_I64 : partner;
}

static PyObject *operand_beside(PyObject *value, PyObject *partner) {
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

PyObject *smi_py_operand(PyObject *value, PyObject *partner) {
    PyObject *operand = operand_beside(value, partner);
    return PyFloat_Check(value) ? smi_py_entered(operand, value) : operand;
}

/* A quotient is a float, so an integer in it need not fit its partner's dtype: bytes / 256. */
static PyObject *operand_of(smi_py_binary_op *op, PyObject *value, PyObject *partner) {
    int is_integer = op == sm_divide ? PyObject_IsInstance(value, (PyObject *)&PyLong_Type) : false;
    if (is_integer <= 0)
        return is_integer < 0 ? NULL : smi_py_operand(value, partner);
    /* A product, since float() would tie a captured step to this one value of a stand-in. */
    PyObject *one = PyFloat_FromDouble(1), *real = one ? PyNumber_Multiply(value, one) : NULL;
    Py_XDECREF(one);
    PyObject *operand = real ? operand_beside(real, partner) : NULL;
    Py_XDECREF(real);
    return operand;
}

static bool is_half(sm_dtype dtype) {
    return dtype == SM_F16 || dtype == SM_BF16;
}

static bool compares(smi_py_binary_op *op) {
    return op == sm_equal || op == sm_not_equal || op == sm_less || op == sm_less_equal ||
           op == sm_greater || op == sm_greater_equal;
}

/* Whether a value is a number of any library, and not an array. -1 after a failure. */
static int is_number(PyObject *value) {
    if (PyFloat_Check(value) || PyLong_Check(value))
        return true;
    PyObject *numbers = PyImport_ImportModule("numbers");
    PyObject *real = numbers ? PyObject_GetAttrString(numbers, "Real") : NULL;
    int found = real ? PyObject_IsInstance(value, real) : -1;
    Py_XDECREF(real);
    Py_XDECREF(numbers);
    return found;
}

typedef sm_tensor unary_op(sm_tensor x);

/* x ** 0.5, which differs from the root at -0 and at minus infinity. */
static sm_tensor half_power(sm_tensor x) {
    sm_lifetime_begin();
    sm_tensor zero = sm_zeros(sm_device_of(x), sm_dtype_of(x), SM_NO_DIMS);
    sm_tensor root = sm_sqrt(sm_add(sm_where(sm_isinf(x), sm_abs(x), x), zero));
    (void)sm_lifetime_end(1, &root);
    return root;
}

/* The op that gives this power with one rounding, or NULL. The product x * x * x has two, and is
 * less accurate than the general power. */
static unary_op *exact_power(sm_dtype dtype, PyObject *exponent) {
    bool is_whole = PyLong_CheckExact(exponent);
    if (is_whole ? dtype == SM_BOOL : !PyFloat_CheckExact(exponent) || !is_float(dtype))
        return NULL;
    int overflow;
    double power = is_whole ? (double)PyLong_AsLongAndOverflow(exponent, &overflow)
                            : PyFloat_AsDouble(exponent);
    if (is_whole && overflow)
        return NULL;
    if (power == 1 || power == 2)
        return power == 1 ? sm_positive : sm_square;
    return !is_float(dtype) ? NULL : power == -1 ? sm_reciprocal : power == 0.5 ? half_power : NULL;
}

/* A new reference to the exponent. The stand-in for a number of a captured step gives way to that
 * number if it is one of those above, since the graph then depends on it. */
static PyObject *settle_exponent(PyObject *exponent) {
    if (PyLong_Check(exponent) || PyFloat_Check(exponent) ||
        !PyObject_HasAttrString(exponent, "_plain_if_among"))
        return Py_NewRef(exponent);
    return PyObject_CallMethod(exponent, "_plain_if_among", "iiid", 1, 2, -1, 0.5);
}

static PyObject *apply(smi_py_binary_op *op, PyObject *tensor, PyObject *value, bool is_left) {
    sm_tensor own, converted;
    if (op == sm_pow && is_left && smi_py_unwrap(tensor, &own)) {
        PyObject *exponent = settle_exponent(value);
        if (!exponent)
            return NULL;
        unary_op *power = exact_power(sm_dtype_of(own), exponent);
        Py_DECREF(exponent);
        if (power)
            return smi_py_entered(smi_py_wrap(power(own)), value);
    }
    PyObject *other = operand_of(op, value, tensor);
    if (!other || !smi_py_unwrap(other, &converted) || !smi_py_unwrap(tensor, &own))
        return other;
    PyObject *result = smi_py_wrap(is_left ? op(own, converted) : op(converted, own));
    Py_DECREF(other);
    return result;
}

/* A Tensor in another dtype. Takes over the reference, and passes on anything but a Tensor. */
static PyObject *retyped(PyObject *tensor, sm_dtype dtype) {
    sm_tensor handle;
    if (!tensor || !smi_py_unwrap(tensor, &handle))
        return tensor;
    PyObject *result = smi_py_wrap(sm_astype(handle, dtype));
    Py_DECREF(tensor);
    return result;
}

/* The op on a tensor and a value that is none. A number is not rounded to fit the tensor: in f16,
 * 2^-7 * 65536 is 512, though 65536 is infinite there. A comparison does round it to a float
 * tensor's dtype, so that a tensor made of 0.1 equals 0.1. */
static PyObject *apply_weakly(smi_py_binary_op *op, PyObject *tensor, sm_tensor handle,
                              PyObject *value, bool is_left) {
    sm_dtype dtype = sm_dtype_of(handle), working = SM_F32;
    int widens = false;
    if (dtype == SM_NO_DTYPE)
        return smi_py_none(sm_check(handle));
    if (is_half(dtype) && !compares(op) && op != sm_nextafter && op != sm_logical_and &&
        op != sm_logical_or && op != sm_logical_xor) {
        widens = is_number(value);
    } else if (!is_float(dtype) && sm_dtype_size(dtype) > 2 && compares(op)) {
        widens = PyObject_IsInstance(value, (PyObject *)&PyFloat_Type);
        working = SM_F64;
    }
    if (widens <= 0)
        return widens < 0 ? NULL : apply(op, tensor, value, is_left);
    PyObject *wide = retyped(Py_NewRef(tensor), working);
    PyObject *result = wide ? apply(op, wide, value, is_left) : NULL;
    Py_XDECREF(wide);
    return is_half(dtype) ? retyped(result, dtype) : result;
}

PyObject *smi_py_binary(smi_py_binary_op *op, PyObject *a, PyObject *b) {
    sm_tensor left, right;
    if (!smi_py_note_source())
        return NULL;
    bool has_left = smi_py_unwrap(a, &left), has_right = smi_py_unwrap(b, &right);
    if (has_left && has_right)
        return smi_py_wrap(op(left, right));
    if (has_left || has_right)
        return has_left ? apply_weakly(op, a, left, b, true) : apply_weakly(op, b, right, a, false);
    return Py_NewRef(Py_NotImplemented);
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
