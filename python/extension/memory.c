/* Data in and out through the buffer protocol. A Mapping is a hold on a tensor's bytes. */
#include "binding.h"

typedef struct {
    PyObject base;
    sm_mapping *mapping;
    void *data;
    Py_ssize_t bytes;
    bool is_writable;
} mapping_object;

static PyTypeObject *mapping_type;

static int get_buffer(PyObject *self, Py_buffer *view, int flags) {
    const mapping_object *mapping = (mapping_object *)self;
    return PyBuffer_FillInfo(view, self, mapping->data, mapping->bytes, !mapping->is_writable,
                             flags);
}

static void destroy(PyObject *self) {
    sm_unmap(((mapping_object *)self)->mapping);
    PyObject_Free(self);
    Py_DECREF(mapping_type);
}

bool smi_py_add_mapping_type(PyObject *module) {
    static PyType_Slot slots[] = {
        {Py_bf_getbuffer, (void *)get_buffer}, {Py_tp_dealloc, (void *)destroy}, {0}};
    static PyType_Spec spec = {"stepmark._core.Mapping", sizeof(mapping_object), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    mapping_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return mapping_type && PyModule_AddType(module, mapping_type) == 0;
}

static Py_ssize_t bytes_of(sm_tensor tensor) {
    return (Py_ssize_t)sm_size(tensor) * (Py_ssize_t)sm_dtype_size(sm_dtype_of(tensor));
}

static PyObject *map(smi_py_call *call, sm_tensor tensor, bool is_writable) {
    mapping_object *self = (mapping_object *)PyType_GenericAlloc(mapping_type, 0);
    if (!self)
        return NULL;
    self->bytes = bytes_of(tensor);
    self->is_writable = is_writable;
    smi_py_block(call);
    sm_status status = is_writable ? sm_map_writable(tensor, &self->data, &self->mapping)
                                   : sm_map(tensor, (const void **)&self->data, &self->mapping);
    if (smi_py_succeeded(smi_py_unblock(call, status)) && self->bytes != bytes_of(tensor))
        PyErr_SetString(PyExc_BufferError, "another thread assigned to the tensor meanwhile");
    if (PyErr_Occurred())
        Py_CLEAR(self);
    return (PyObject *)self;
}

static PyObject *read_bytes(smi_py_call *call, sm_tensor tensor) {
    Py_ssize_t bytes = bytes_of(tensor);
    PyObject *array = PyByteArray_FromStringAndSize(NULL, bytes);
    if (!array)
        return NULL;
    char *data = PyByteArray_AsString(array);
    smi_py_block(call);
    if (!smi_py_succeeded(smi_py_unblock(call, sm_read(tensor, data, (size_t)bytes))))
        Py_CLEAR(array);
    return array;
}

static bool has_room(Py_ssize_t bytes, sm_dtype dtype, sm_dims shape) {
    double needed = (double)sm_dtype_size(dtype);
    for (size_t i = 0; shape.values && i < shape.count; i++)
        needed *= (double)shape.values[i];
    return needed <= (double)bytes;
}

PyObject *smi_py_from_buffer(sm_device *device, sm_dtype dtype, sm_dims shape, Py_buffer *view) {
    if (!has_room(view->len, dtype, shape))
        return PyErr_Format(PyExc_ValueError, "%zd bytes are too few for the shape", view->len);
    if (view->len == 0 || PyBuffer_IsContiguous(view, 'C'))
        return smi_py_wrap(sm_from_host(device, dtype, shape, view->buf));
    void *packed = PyMem_Malloc((size_t)view->len);
    PyObject *tensor = packed ? NULL : PyErr_NoMemory();
    if (packed && PyBuffer_ToContiguous(packed, view, view->len, 'C') == 0)
        tensor = smi_py_wrap(sm_from_host(device, dtype, shape, packed));
    PyMem_Free(packed);
    return tensor;
}

static PyObject *from_host(sm_device *device, sm_dtype dtype, sm_dims shape, PyObject *object) {
    Py_buffer view;
    if (PyObject_GetBuffer(object, &view, PyBUF_SIMPLE) < 0)
        return NULL;
    PyObject *tensor = smi_py_from_buffer(device, dtype, shape, &view);
    PyBuffer_Release(&view);
    return tensor;
}

PyObject *smi_py_borrow(sm_device *device, sm_dtype dtype, sm_dims shape, Py_buffer *view,
                        PyObject *owner) {
    if (view->len == 0 || !has_room(view->len, dtype, shape))
        return smi_py_from_buffer(device, dtype, shape, view);
    if (!PyBuffer_IsContiguous(view, 'C'))
        return PyErr_Format(PyExc_BufferError, "copy=False needs a contiguous, row-major array");
    sm_tensor tensor =
        sm_from_memory(device, dtype, shape, view->buf, smi_py_drop, Py_NewRef(owner));
    sm_status status = sm_check(tensor);
    if (status == SM_OK)
        return smi_py_wrap(tensor);
    if (status == SM_ERROR_ARGUMENT || status == SM_ERROR_UNSUPPORTED)
        PyErr_Format(PyExc_BufferError, "copy=False cannot be met: %s", sm_error_message());
    else
        (void)smi_py_succeeded(status);
    Py_DECREF(owner);
    return NULL;
}

/* A memoryview keeps the object's memory where it is, even that of a bytearray. */
static PyObject *from_memory(sm_device *device, sm_dtype dtype, sm_dims shape, PyObject *object) {
    PyObject *owner = PyMemoryView_FromObject(object), *tensor = NULL;
    Py_buffer view;
    if (owner && PyObject_GetBuffer(owner, &view, PyBUF_STRIDES) == 0) {
        tensor = smi_py_borrow(device, dtype, shape, &view, owner);
        PyBuffer_Release(&view);
    }
    Py_XDECREF(owner);
    return tensor;
}

#define FUNCTIONS(X)                                                                               \
    X(from_host, "vydO", from_host(P(0), Y(1), D(2), OBJECT(3)))                                   \
    X(from_memory, "vydO", from_memory(P(0), Y(1), D(2), OBJECT(3)))                               \
    X(map, "tb", map(&call, T(0), B(1)))                                                           \
    X(read, "t", read_bytes(&call, T(0)))                                                          \
    X(to_device, "tv", BLOCKING_TENSOR(sm_to_device(T(0), P(1))))

SMI_PY_TABLE(smi_py_memory_functions, FUNCTIONS);
