/* The notation in which bind_ops.py binds the listed ops. These are the package's public functions
 * themselves, since a Python frame would cost more than tracing the op does. */
#ifndef SMI_PYTHON_LISTED_H
#define SMI_PYTHON_LISTED_H

#include "elementwise.h"

#define SMI_PY_UNPACK(...) __VA_ARGS__

/* Either operand may be a Python number or a foreign array. */
#define SMI_PY_BINARY_FUNCTION(name)                                                               \
    static PyObject *bind_##name(PyObject *module, PyObject *const *objects, Py_ssize_t count) {   \
        (void)module;                                                                              \
        return smi_py_binary_function(#name, sm_##name, objects, count);                           \
    }

/* As SMI_PY_FUNCTION. An argument that is left out keeps its object of `initial`, which is NULL
 * where the expression supplies the default. */
#define SMI_PY_KEYWORD_FUNCTION(name, signature, format, names, initial, ...)                      \
    static PyObject *bind_##name(PyObject *module, PyObject *positional, PyObject *named) {        \
        (void)module;                                                                              \
        static char *keywords[] = {SMI_PY_UNPACK names, NULL};                                     \
        PyObject *objects[SMI_PY_MOST_ARGUMENTS] = {SMI_PY_UNPACK initial};                        \
        if (!PyArg_ParseTupleAndKeywords(positional, named, format ":" #name, keywords,            \
                                         &objects[0], &objects[1], &objects[2], &objects[3],       \
                                         &objects[4], &objects[5], &objects[6], &objects[7]))      \
            return NULL;                                                                           \
        smi_py_call call;                                                                          \
        PyObject *result = NULL;                                                                   \
        if (smi_py_call_begin(&call, #name, signature, objects, sizeof(signature) - 1))            \
            result = __VA_ARGS__;                                                                  \
        return smi_py_call_end(&call, result);                                                     \
    }
_Static_assert(SMI_PY_MOST_ARGUMENTS == 8, "SMI_PY_KEYWORD_FUNCTION names each argument's place");

#define SMI_PY_KEYWORDS(name, doc)                                                                 \
    {#name, (PyCFunction)(void (*)(void))bind_##name, METH_VARARGS | METH_KEYWORDS, doc},

/* For a call that writes `count` results to call.results. */
#define TUPLE(count, ...) (ROOM(count) ? smi_py_tuple(RESULTS(__VA_ARGS__)) : NULL)

/* Takes over the list, which may be NULL. */
static inline PyObject *smi_py_tuple(PyObject *list) {
    PyObject *tuple = list ? PyList_AsTuple(list) : NULL;
    Py_XDECREF(list);
    return tuple;
}

/* The functions of stepmark._ops and stepmark._nn_ops. */
extern PyMethodDef smi_py_ops[], smi_py_nn_ops[];

#endif
