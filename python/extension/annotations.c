/* Name scopes, source locations, and Python objects as metadata. The package puts a prefix of its
 * own on every key, so a pointer found under one is always an object. */
#include "binding.h"

static PyObject *locate; /* gives the caller's file and line; NULL unless they are wanted */
static _Thread_local bool thread_has_source;

static PyObject *set_locator(PyObject *function) {
    PyObject *previous = locate ? locate : Py_NewRef(Py_None);
    locate = function == Py_None ? NULL : Py_NewRef(function);
    return previous;
}

bool smi_py_note_source(void) {
    if (!locate && !thread_has_source)
        return true;
    thread_has_source = locate != NULL;
    if (!locate)
        return smi_py_succeeded(sm_set_source(NULL, 0));
    const char *file;
    int line;
    PyObject *place = PyObject_CallNoArgs(locate);
    bool ok = place && PyArg_ParseTuple(place, "yi", &file, &line) &&
              smi_py_succeeded(sm_set_source(file, line));
    Py_XDECREF(place);
    return ok;
}

static PyObject *set_metadata(sm_tensor tensor, const char *key, PyObject *value) {
    PyObject *held = value == Py_None ? NULL : Py_NewRef(value);
    sm_status status = sm_set_metadata(tensor, key, held, smi_py_drop);
    if (status != SM_OK)
        Py_XDECREF(held);
    return smi_py_none(status);
}

static PyObject *object_or_none(void *pointer) {
    return Py_NewRef(pointer ? pointer : Py_None);
}

/* None unless the tensor is all that keeps the object. A tensor whose run failed has none. */
static PyObject *owned_metadata(sm_tensor tensor, const char *key) {
    bool is_owned = sm_check(tensor) == SM_OK && sm_owns_metadata(tensor, key);
    return object_or_none(is_owned ? sm_metadata(tensor, key) : NULL);
}

#define FUNCTIONS(X)                                                                               \
    X(scope_begin, "s", STATUS(sm_scope_begin(S(0))))                                              \
    X(scope_end, "", STATUS(sm_scope_end()))                                                       \
    X(set_locator, "O", set_locator(OBJECT(0)))                                                    \
    X(set_metadata, "tsO", set_metadata(T(0), S(1), OBJECT(2)))                                    \
    X(metadata, "ts",                                                                              \
      smi_py_succeeded(sm_check(T(0))) ? object_or_none(sm_metadata(T(0), S(1))) : NULL)           \
    X(owned_metadata, "ts", owned_metadata(T(0), S(1)))                                            \
    X(graph_metadata, "gus", object_or_none(sm_graph_metadata(P(0), U(1), S(2))))

SMI_PY_TABLE(smi_py_annotation_functions, FUNCTIONS);
