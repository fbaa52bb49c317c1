/* From Python objects to C arguments, by the letters that binding.h lists. */
#include "elementwise.h"

#include <string.h>

static PyObject *own(smi_py_call *call, PyObject *object) {
    if (object)
        call->owned[call->owned_count++] = object;
    return object;
}

/* Memory that lasts as long as the call. No element is larger than 64 bits. */
static void *allocate(smi_py_call *call, size_t count) {
    if (count > PY_SSIZE_T_MAX / sizeof(uint64_t))
        return PyErr_NoMemory();
    PyObject *bytes =
        own(call, PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)(count * sizeof(uint64_t))));
    return bytes ? PyByteArray_AsString(bytes) : NULL;
}

sm_tensor *smi_py_room(smi_py_call *call, size_t count) {
    call->result_count = count;
    return call->results = allocate(call, count);
}

static bool refuse(const char *name, PyObject *object, const char *expected) {
    PyErr_Format(PyExc_TypeError, "%s: got %R; expected %s", name, Py_TYPE(object), expected);
    return false;
}

/* The three kinds of element that an array can have. */
typedef bool element_parser(const char *name, PyObject *object, void *elements, size_t index);

static bool parse_tensor(const char *name, PyObject *object, void *elements, size_t index) {
    return smi_py_unwrap(object, (sm_tensor *)elements + index) || refuse(name, object, "a Tensor");
}

static bool parse_integer(const char *name, PyObject *object, void *elements, size_t index) {
    if (!PyIndex_Check(object))
        return refuse(name, object, "an integer");
    ((int64_t *)elements)[index] = PyLong_AsLongLong(object);
    return !PyErr_Occurred();
}

static bool parse_string(const char *name, PyObject *object, void *elements, size_t index) {
    if (!PyUnicode_Check(object))
        return refuse(name, object, "a str");
    Py_ssize_t bytes;
    const char *text = ((const char **)elements)[index] = PyUnicode_AsUTF8AndSize(object, &bytes);
    if (text && strlen(text) != (size_t)bytes)
        PyErr_Format(PyExc_ValueError, "%s: %R holds a null character", name, object);
    return !PyErr_Occurred();
}

static bool parse_bytes(const char *name, PyObject *object, void *elements, size_t index) {
    if (!PyBytes_Check(object))
        return refuse(name, object, "bytes");
    return PyBytes_AsStringAndSize(object, &((char **)elements)[index], NULL) == 0;
}

/* Takes over `tuple`, which keeps the elements alive even if the GIL is released. */
static bool parse_array(smi_py_call *call, const char *name, PyObject *tuple, element_parser *parse,
                        smi_py_argument *argument) {
    if (!own(call, tuple))
        return false;
    argument->count = (size_t)PyTuple_Size(tuple);
    argument->pointer = allocate(call, argument->count);
    for (size_t i = 0; argument->pointer && i < argument->count; i++)
        if (!parse(name, PyTuple_GetItem(tuple, (Py_ssize_t)i), argument->pointer, i))
            return false;
    return argument->pointer != NULL;
}

static bool parse_dims(smi_py_call *call, const char *name, PyObject *object,
                       smi_py_argument *argument) {
    PyObject *tuple = PySequence_Check(object) ? PySequence_Tuple(object) : PyTuple_Pack(1, object);
    return parse_array(call, name, tuple, parse_integer, argument);
}

static bool parse_dtype(const char *name, PyObject *object, smi_py_argument *argument) {
    PyObject *code = PyObject_GetAttrString(object, "_code");
    if (!code) {
        PyErr_Clear();
        return refuse(name, object, "a dtype such as stepmark.float32");
    }
    bool ok = parse_integer(name, code, &argument->integer, 0);
    Py_DECREF(code);
    return ok;
}

static bool parse_unsigned(PyObject *object, smi_py_argument *argument) {
    PyObject *integer = PyNumber_Index(object);
    if (integer)
        argument->integer = (int64_t)PyLong_AsUnsignedLongLong(integer);
    Py_XDECREF(integer);
    return !PyErr_Occurred();
}

static bool parse_path(smi_py_call *call, PyObject *object, smi_py_argument *argument) {
    PyObject *bytes;
    if (!PyUnicode_FSConverter(object, (void *)&bytes))
        return false;
    argument->pointer = PyBytes_AsString(own(call, bytes));
    return true;
}

static bool parse_capsule(PyObject *object, const char *kind, smi_py_argument *argument) {
    argument->pointer = PyCapsule_GetPointer(object, kind);
    return argument->pointer != NULL;
}

static bool parse_operand(smi_py_call *call, const char *name, PyObject *object, PyObject *partner,
                          smi_py_argument *argument) {
    PyObject *operand = own(call, smi_py_operand(object, partner));
    return operand && (smi_py_unwrap(operand, &argument->tensor) ||
                       refuse(name, object, "a Tensor, an array or a number"));
}

/* The package knows which devices are open, and which is the default. */
static bool parse_device(smi_py_call *call, PyObject *object, smi_py_argument *argument) {
    static PyObject *handle_of;
    if (!handle_of) {
        PyObject *devices = PyImport_ImportModule("stepmark._devices");
        handle_of = devices ? PyObject_GetAttrString(devices, "handle_of") : NULL;
        Py_XDECREF(devices);
    }
    PyObject *handle = handle_of ? PyObject_CallFunctionObjArgs(handle_of, object, NULL) : NULL;
    return own(call, handle) && parse_capsule(handle, SMI_PY_DEVICE, argument);
}

static bool parse(smi_py_call *call, const char *name, char letter, PyObject *object,
                  PyObject *first, smi_py_argument *argument) {
    *argument = (smi_py_argument){0};
    switch (letter) {
    case 't': return parse_tensor(name, object, &argument->tensor, 0);
    case 'o': return object == Py_None || parse_tensor(name, object, &argument->tensor, 0);
    case 'w': return parse_operand(call, name, object, first, argument);
    case 'T': return parse_array(call, name, PySequence_Tuple(object), parse_tensor, argument);
    case 'd': return parse_dims(call, name, object, argument);
    case 'a':
        argument->count = SM_ALL_AXES.count;
        return object == Py_None || parse_dims(call, name, object, argument);
    case 'y': return parse_dtype(name, object, argument);
    case 'Y':
        argument->integer = SM_F32;
        return object == Py_None || parse_dtype(name, object, argument);
    case 'i': return parse_integer(name, object, &argument->integer, 0);
    case 's': return parse_string(name, object, (void *)&argument->pointer, 0);
    case 'S': return parse_array(call, name, PySequence_Tuple(object), parse_string, argument);
    case 'B': return parse_array(call, name, PySequence_Tuple(object), parse_bytes, argument);
    case 'p': return parse_path(call, object, argument);
    case 'v': return parse_capsule(object, SMI_PY_DEVICE, argument);
    case 'V': return parse_device(call, object, argument);
    case 'g': return parse_capsule(object, SMI_PY_GRAPH, argument);
    case 'z': return parse_capsule(object, SMI_PY_OPTIMIZER, argument);
    case 'c': return parse_capsule(object, SMI_PY_REPLAY, argument);
    case 'f': return parse_capsule(object, SMI_PY_PROFILE, argument);
    case 'h': return PyArg_Parse(object, "(KK)", &argument->hash.high, &argument->hash.low);
    case 'u': return parse_unsigned(object, argument);
    case 'r': argument->real = PyFloat_AsDouble(object); break;
    case 'b': argument->integer = PyObject_IsTrue(object); break;
    default: break;
    }
    return !PyErr_Occurred();
}

bool smi_py_call_begin(smi_py_call *call, const char *name, const char *signature,
                       PyObject *const *objects, Py_ssize_t count) {
    call->owned_count = 0;
    call->text = NULL;
    call->signature = signature;
    call->objects = objects;
    if ((size_t)count != strlen(signature)) {
        PyErr_Format(PyExc_TypeError, "%s: got %zd arguments; expected %zu", name, count,
                     strlen(signature));
        return false;
    }
    for (Py_ssize_t i = 0; i < count; i++)
        if (objects[i] &&
            !parse(call, name, signature[i], objects[i], objects[0], &call->arguments[i]))
            return false;
    return smi_py_note_source();
}

PyObject *smi_py_call_end(smi_py_call *call, PyObject *result) {
    for (size_t i = 0; result && call->signature[i]; i++)
        if (call->signature[i] == 'r' && call->objects[i] && !PyFloat_Check(call->objects[i]))
            result = smi_py_entered(result, call->objects[i]);
    while (call->owned_count > 0)
        Py_DecRef(call->owned[--call->owned_count]);
    sm_text_free(call->text);
    return result;
}
