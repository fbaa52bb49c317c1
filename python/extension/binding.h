/* What the files of stepmark._core share, and the notation of their tables.
 *
 * A row of a table binds one function: its name, one letter for each argument, and the expression
 * that gives the result. Arguments are positional; names and defaults are the Python package's.
 *
 *     X(reshape, "td", TENSOR(sm_reshape(T(0), D(1))))
 *
 *   t  a tensor                     i  an integer, I(n)           s  a string, S(n)
 *   o  a tensor or None, T(n)       u  an unsigned one, U(n)      p  a path, S(n)
 *   T  tensors, COUNT(n), TS(n)     r  a real number, R(n)        S  strings, COUNT(n), SS(n)
 *   d  dims, D(n)                   b  a truth value, B(n)        v  a device, P(n)
 *   a  axes, or None for all, D(n)  h  a hash, H(n)               g  a graph, P(n)
 *   y  a dtype, Y(n)                z  an optimizer, P(n)         c  a replay, P(n)
 *   O  any object, OBJECT(n)                                      f  a profile, P(n)
 *
 *   B  bytes objects, as S
 *   w  a tensor, or a number or an array that joins the first argument, T(n)
 *   Y  a dtype, or None for float32, Y(n)
 *   V  a Device, its name, or None for the default one, P(n)
 *
 * Unless it says otherwise, a function that fails returns NULL or false with an exception set.
 * Those marked SM_API also serve stepmark._mpi.
 */
#ifndef SMI_PYTHON_BINDING_H
#define SMI_PYTHON_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stepmark/stepmark.h>

/* ---- Arguments ---- */

enum { SMI_PY_MOST_ARGUMENTS = 8 };

typedef struct {
    union {
        sm_tensor tensor;
        sm_hash hash;
        int64_t integer;
        double real;
        void *pointer;
    };
    size_t count; /* of the array at `pointer` */
} smi_py_argument;

typedef struct {
    smi_py_argument arguments[SMI_PY_MOST_ARGUMENTS];
    PyObject *owned[2 * SMI_PY_MOST_ARGUMENTS + 1]; /* what the arguments and results point into */
    size_t owned_count;
    const char *signature;
    PyObject *const *objects;
    sm_tensor *results;
    size_t result_count;
    char *text;
    sm_graph *graph;
    PyThreadState *thread; /* while the GIL is released */
} smi_py_call;

/* An object that is NULL is skipped. Whether or not this succeeds, smi_py_call_end must follow. */
SM_API bool smi_py_call_begin(smi_py_call *call, const char *name, const char *signature,
                              PyObject *const *objects, Py_ssize_t count);

/* Takes over the result, which may be NULL, and gives the one to return. */
SM_API PyObject *smi_py_call_end(smi_py_call *call, PyObject *result);

/* Room for a call's results. The library refuses the NULL of a failure. */
sm_tensor *smi_py_room(smi_py_call *call, size_t count);

#define SMI_PY_DEVICE "stepmark.device"
#define SMI_PY_GRAPH "stepmark.graph"
#define SMI_PY_OPTIMIZER "stepmark.optimizer"
#define SMI_PY_REPLAY "stepmark.replay"
#define SMI_PY_PROFILE "stepmark.profile"

#define T(n) (call.arguments[n].tensor)
#define H(n) (call.arguments[n].hash)
#define I(n) (call.arguments[n].integer)
#define R(n) (call.arguments[n].real)
#define P(n) (call.arguments[n].pointer)
#define COUNT(n) (call.arguments[n].count)
#define U(n) ((uint64_t)I(n))
#define B(n) (I(n) != 0)
#define Y(n) ((sm_dtype)I(n))
#define D(n) ((sm_dims){COUNT(n), P(n)})
#define S(n) ((const char *)P(n))
#define SS(n) ((const char *const *)P(n))
#define TS(n) ((sm_tensor *)P(n))
#define OBJECT(n) (objects[n])
#define OPTIONS(type, ...) (&(type){.size = sizeof(type), __VA_ARGS__})

/* ---- Results ---- */

/* Whether the status is SM_OK. If not, the library's pending error becomes the exception, unless a
 * callback has raised one already. */
SM_API bool smi_py_succeeded(sm_status status);

SM_API PyObject *smi_py_none(sm_status status);

/* A Tensor that keeps the handle, or the exception for an error tensor. */
SM_API PyObject *smi_py_wrap(sm_tensor handle);

/* The same for a live tensor, even one whose value is an error. */
PyObject *smi_py_wrap_live(sm_tensor handle);

/* A list of them. Every handle is kept or, if it is a temporary, released. */
SM_API PyObject *smi_py_wrap_all(sm_status status, size_t count, const sm_tensor *handles);

PyObject *smi_py_results(const smi_py_call *call, sm_status status);
PyObject *smi_py_text(const smi_py_call *call, sm_status status);
PyObject *smi_py_string(const char *text);
PyObject *smi_py_hash(sm_hash hash);
PyObject *smi_py_dims(sm_dims dims);
PyObject *smi_py_wrap_graph(sm_graph *graph); /* takes over a reference */

/* Appends an item, whose reference it takes over. If the item is NULL or cannot be added, the list
 * is dropped and becomes NULL. */
void smi_py_append(PyObject **list, PyObject *item);

/* Release the GIL for a call that signals may interrupt, and take it back. */
SM_API void smi_py_block(smi_py_call *call);
SM_API sm_status smi_py_unblock(const smi_py_call *call, sm_status status);
PyObject *smi_py_unblock_tensor(const smi_py_call *call, sm_tensor result);

/* The sm_blocking_callback, for an op that turns out to make an automatic cut. */
void smi_py_without_gil(void (*work)(void *context), void *context);

#define TENSOR(...) smi_py_wrap(__VA_ARGS__)
#define STATUS(...) smi_py_none(__VA_ARGS__)
#define ROOM(count) smi_py_room(&call, count)
#define RESULTS(...) smi_py_results(&call, __VA_ARGS__) /* those written to ROOM */
#define TEXT(...) smi_py_text(&call, __VA_ARGS__)       /* that written to &call.text */
#define BLOCKING(...) (smi_py_block(&call), smi_py_unblock(&call, __VA_ARGS__))
#define BLOCKING_TENSOR(...) (smi_py_block(&call), smi_py_unblock_tensor(&call, __VA_ARGS__))

/* ---- Tensors ---- */

/* False, with no exception, for an object that is not a tensor. */
bool smi_py_unwrap(PyObject *object, sm_tensor *handle);

/* A Tensor holding a copy of the view, which may have strides. */
PyObject *smi_py_from_buffer(sm_device *device, sm_dtype dtype, sm_dims shape, Py_buffer *view);

/* A Tensor that reads the view's own memory, and holds `owner` for as long as it may; or a
 * BufferError that says why it cannot. */
PyObject *smi_py_borrow(sm_device *device, sm_dtype dtype, sm_dims shape, Py_buffer *view,
                        PyObject *owner);

/* A new temporary with the same value and history. */
static inline sm_tensor smi_py_alias(sm_tensor tensor) {
    return sm_to_device(tensor, sm_device_of(tensor));
}

/* Takes over a result, which may be NULL, that was made from a Python float or from a tensor read
 * as one. Gives the tensor to go on with, which may refuse a gradient that the number has lost. */
PyObject *smi_py_entered(PyObject *result, PyObject *number);

/* Gives the library the caller's file and line, if the package has asked for that. */
bool smi_py_note_source(void);

/* ---- Callbacks ---- */

/* Takes the GIL on any thread, for PyGILState_Release to give back. False, with no exception, if
 * the interpreter is exiting: the caller must then leave Python alone. */
bool smi_py_enter(PyGILState_STATE *state);

/* Registers the exit handler that smi_py_enter depends on. */
bool smi_py_close_gate_at_exit(void);

/* An sm_destructor for a reference to an object. */
void smi_py_drop(void *object);

/* ---- Tables ---- */

#define SMI_PY_FUNCTION(name, signature, ...)                                                      \
    static PyObject *bind_##name(PyObject *module, PyObject *const *objects, Py_ssize_t count) {   \
        (void)module;                                                                              \
        smi_py_call call;                                                                          \
        PyObject *result = NULL;                                                                   \
        if (smi_py_call_begin(&call, #name, signature, objects, count))                            \
            result = __VA_ARGS__;                                                                  \
        return smi_py_call_end(&call, result);                                                     \
    }

#define SMI_PY_FASTCALL(name, doc)                                                                 \
    {#name, (PyCFunction)(void (*)(void))bind_##name, METH_FASTCALL, doc},
#define SMI_PY_METHOD(name, ...) SMI_PY_FASTCALL(name, NULL)

#define SMI_PY_TABLE(table, ROWS)                                                                  \
    ROWS(SMI_PY_FUNCTION)                                                                          \
    PyMethodDef table[] = {ROWS(SMI_PY_METHOD){0}}

extern PyMethodDef smi_py_tensor_functions[], smi_py_op_functions[], smi_py_training_functions[],
    smi_py_step_functions[], smi_py_graph_functions[], smi_py_memory_functions[],
    smi_py_dlpack_functions[], smi_py_file_functions[], smi_py_annotation_functions[],
    smi_py_capture_functions[], smi_py_profile_functions[], smi_py_indexing_functions[],
    smi_py_entry_functions[];

/* Each of these adds a type to the module. */
bool smi_py_add_tensor_type(PyObject *module);
bool smi_py_add_mapping_type(PyObject *module);

#endif
