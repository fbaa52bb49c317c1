/* TensorBase: one keep on a handle, the operators, and assignment. The package's Tensor adds the
 * rest. */
#include "elementwise.h"

#include <fenv.h>

typedef struct {
    PyObject base;
    sm_tensor handle;
    bool shares_handle;    /* with another owner, who sees what is assigned to it */
    bool has_unread_write; /* nothing has used it since it was last assigned to */
} tensor_object;

static PyTypeObject *base_type, *result_type;

/* The package's function of a tensor, a key and a value, which gives the value after the write. */
static PyObject *updated;

static sm_tensor handle_of(PyObject *tensor) {
    ((tensor_object *)tensor)->has_unread_write = false;
    return ((tensor_object *)tensor)->handle;
}

bool smi_py_unwrap(PyObject *object, sm_tensor *handle) {
    if (!Py_IS_TYPE(object, result_type) && !PyObject_TypeCheck(object, base_type))
        return false;
    *handle = handle_of(object);
    return true;
}

/* Keeps first, since allocating can run a finalizer that marks the step. */
static PyObject *wrap_as(PyTypeObject *type, sm_tensor handle, bool checked) {
    sm_keep(handle);
    sm_status status = checked ? sm_check(handle) : SM_OK;
    PyObject *tensor = smi_py_succeeded(status) ? PyType_GenericAlloc(type, 0) : NULL;
    if (tensor)
        ((tensor_object *)tensor)->handle = handle;
    else
        sm_release(handle);
    return tensor;
}

PyObject *smi_py_wrap(sm_tensor handle) {
    return wrap_as(result_type, handle, true);
}

PyObject *smi_py_wrap_live(sm_tensor handle) {
    PyObject *tensor = wrap_as(result_type, handle, false);
    if (tensor)
        ((tensor_object *)tensor)->shares_handle = true;
    return tensor;
}

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    sm_tensor source;
    if (PyTuple_Size(arguments) == 1 && !(keywords && PyDict_Size(keywords)) &&
        smi_py_unwrap(PyTuple_GetItem(arguments, 0), &source))
        return wrap_as(type, smi_py_alias(source), true);
    return PyErr_Format(PyExc_TypeError, "%R takes one Tensor; stepmark.asarray takes data", type);
}

static void destroy(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    sm_release(handle_of(self));
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

/* ---- Assignment ---- */

/* Whether a variable of the calling function holds the object; -1 after an error. */
static int is_local_variable(PyObject *object) {
    PyObject *frame = (PyObject *)PyEval_GetFrame();
    if (!frame)
        return false;
    PyObject *variables = PyObject_GetAttrString(frame, "f_locals");
    PyObject *values = variables ? PyMapping_Values(variables) : NULL;
    int found = values ? false : -1;
    for (Py_ssize_t i = 0; !found && i < PyList_Size(values); i++)
        found = PyList_GetItem(values, i) == object;
    Py_XDECREF(values);
    Py_XDECREF(variables);
    return found;
}

/* Nothing aliases, so a write to an object that only the running statement holds, as in
 * x[0][1] = 5, would be lost with it. From Python 3.14 a statement may borrow a variable's
 * reference, so a count of 1 alone does not settle it. */
static bool can_be_written(PyObject *self) {
    if (Py_REFCNT(self) > 1 || ((tensor_object *)self)->shares_handle)
        return true;
    int is_variable = is_local_variable(self);
    if (is_variable == 0)
        PyErr_SetString(PyExc_ValueError,
                        "this assigns to a temporary tensor, so the write would be lost: x[0] and "
                        "x.T are new values, not views. Write x[0, 1] = v for x[0][1] = v");
    return is_variable > 0;
}

static bool write_value(PyObject *self, PyObject *value) {
    sm_tensor handle;
    if (!smi_py_unwrap(value, &handle))
        return PyErr_Format(PyExc_TypeError, "assign: got %R; expected a Tensor", Py_TYPE(value));
    if (!smi_py_note_source() || !smi_py_succeeded(sm_assign(handle_of(self), handle)))
        return false;
    ((tensor_object *)self)->has_unread_write = true;
    return true;
}

/* A new parameter may be given its value on the way to its variable. */
static PyObject *assign(PyObject *self, PyObject *value) {
    bool may_write = Py_REFCNT(self) > 1 || sm_is_watched(handle_of(self)) || can_be_written(self);
    return may_write && write_value(self, value) ? Py_NewRef(self) : NULL;
}

static int assign_item(PyObject *self, PyObject *key, PyObject *item) {
    if (!item) {
        PyErr_SetString(PyExc_TypeError, "a tensor's elements cannot be deleted");
        return -1;
    }
    PyObject *value =
        can_be_written(self) ? PyObject_CallFunctionObjArgs(updated, self, key, item, NULL) : NULL;
    bool ok = value && write_value(self, value);
    Py_XDECREF(value);
    return ok ? 0 : -1;
}

/* For a list of one tensor: if nothing has used that since it was assigned to, how many others hold
 * it; or else None. An argument's own reference would count differently in each Python. */
static PyObject *holders_of_unread(PyObject *list) {
    PyObject *tensor = PyList_GetItem(list, 0);
    if (!tensor)
        return NULL;
    bool is_unread =
        PyObject_TypeCheck(tensor, base_type) && ((tensor_object *)tensor)->has_unread_write;
    return is_unread ? PyLong_FromSsize_t(Py_REFCNT(tensor) - 1) : Py_NewRef(Py_None);
}

/* ---- Operators ---- */

/* clang-format off */
#define UNARY_OPERATORS(X)                                                                         \
    X(negative, negative) X(positive, positive) X(absolute, abs) X(invert, bitwise_invert)

#define BINARY_OPERATORS(X)                                                                        \
    X(add, add) X(subtract, subtract) X(multiply, multiply) X(true_divide, divide)                 \
    X(floor_divide, floor_divide) X(remainder, remainder) X(matrix_multiply, matmul)               \
    X(and, bitwise_and) X(or, bitwise_or) X(xor, bitwise_xor) X(lshift, bitwise_left_shift)        \
    X(rshift, bitwise_right_shift)
/* clang-format on */

#define DEFINE_UNARY(slot, op)                                                                     \
    static PyObject *operator_##slot(PyObject *x) {                                                \
        return smi_py_note_source() ? smi_py_wrap(sm_##op(handle_of(x))) : NULL;                   \
    }
#define DEFINE_BINARY(slot, op)                                                                    \
    static PyObject *operator_##slot(PyObject *a, PyObject *b) {                                   \
        return smi_py_binary(sm_##op, a, b);                                                       \
    }
UNARY_OPERATORS(DEFINE_UNARY)
BINARY_OPERATORS(DEFINE_BINARY)

static PyObject *operator_power(PyObject *a, PyObject *b, PyObject *modulus) {
    return modulus == Py_None ? smi_py_binary(sm_pow, a, b) : Py_NewRef(Py_NotImplemented);
}

static PyObject *compare(PyObject *a, PyObject *b, int relation) {
    static smi_py_binary_op *const ops[] = {
        [Py_LT] = sm_less,      [Py_LE] = sm_less_equal, [Py_EQ] = sm_equal,
        [Py_NE] = sm_not_equal, [Py_GT] = sm_greater,    [Py_GE] = sm_greater_equal,
    };
    return smi_py_binary(ops[relation], a, b);
}

bool smi_py_add_tensor_type(PyObject *module) {
#define SLOT(slot, op) {Py_nb_##slot, (void *)operator_##slot},
    static PyMethodDef methods[] = {
        {"assign", assign, METH_O,
         "assign($self, value, /)\n--\n\n"
         "Points this tensor at a value of the same dtype and device; the shape may change."},
        {0},
    };
    static PyType_Slot slots[] = {
        {Py_tp_methods, methods},
        {Py_mp_ass_subscript, (void *)assign_item},
        {Py_tp_new, (void *)create},
        {Py_tp_dealloc, (void *)destroy},
        {Py_tp_richcompare, (void *)compare},
        {Py_nb_power, (void *)operator_power},
        UNARY_OPERATORS(SLOT) BINARY_OPERATORS(SLOT){0},
    };
    static PyType_Spec spec = {"stepmark._core.TensorBase", sizeof(tensor_object), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
    base_type = result_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return base_type && PyModule_AddType(module, base_type) == 0;
}

/* ---- Functions ---- */

static PyObject *register_tensor(PyObject *type, PyObject *convert_foreign, PyObject *update) {
    if (!PyType_Check(type) || !PyType_IsSubtype((PyTypeObject *)type, base_type))
        return PyErr_Format(PyExc_TypeError, "%R does not derive from TensorBase", type);
    result_type = (PyTypeObject *)Py_NewRef(type);
    smi_py_convert_foreign = Py_NewRef(convert_foreign);
    updated = Py_NewRef(update);
    Py_RETURN_NONE;
}

static PyObject *shape_of(sm_tensor tensor) {
    int64_t lengths[SM_MAX_RANK];
    return smi_py_dims((sm_dims){sm_shape(tensor, lengths, SM_MAX_RANK), lengths});
}

/* NumPy and CPython convert floats in the thread's mode, which another library may have changed. */
static PyObject *in_default_float_mode(PyObject *function, PyObject *arguments) {
    fenv_t callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    PyObject *result = PyObject_CallObject(function, arguments);
    fesetenv(&callers);
    return result;
}

/* A query of a tensor whose run failed would only leave the error pending. */
#define QUERY(...) (smi_py_succeeded(sm_check(T(0))) ? __VA_ARGS__ : NULL)

#define FUNCTIONS(X)                                                                               \
    X(register_tensor, "OOO", register_tensor(OBJECT(0), OBJECT(1), OBJECT(2)))                    \
    X(operand, "Ot", smi_py_operand(OBJECT(0), OBJECT(1)))                                         \
    X(scalar, "vyO", smi_py_scalar(P(0), Y(1), OBJECT(2)))                                         \
    X(holders_of_unread, "O", holders_of_unread(OBJECT(0)))                                        \
    X(shape_of, "t", QUERY(shape_of(T(0))))                                                        \
    X(dtype_of, "t", QUERY(PyLong_FromLong(sm_dtype_of(T(0)))))                                    \
    X(device_of, "t", QUERY(smi_py_string(sm_device_name(sm_device_of(T(0))))))                    \
    X(is_pending, "t", QUERY(PyBool_FromLong(sm_is_pending(T(0)))))                                \
    X(needs_gradient, "t", QUERY(PyBool_FromLong(sm_needs_gradient(T(0)))))                        \
    X(is_watched, "t", QUERY(PyBool_FromLong(sm_is_watched(T(0)))))                                \
    X(in_default_float_mode, "OO", in_default_float_mode(OBJECT(0), OBJECT(1)))                    \
    X(weak_dtype, "Oy", PyLong_FromLong(smi_py_weak_dtype(OBJECT(0), Y(1))))                       \
    X(result_type, "yy", PyLong_FromLong(sm_result_type(Y(0), Y(1))))

SMI_PY_TABLE(smi_py_tensor_functions, FUNCTIONS);
