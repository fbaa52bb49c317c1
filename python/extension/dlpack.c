/* DLPack capsules of host memory, with and without a version.
 *
 * Whoever takes a capsule's tensor renames the capsule and calls the deleter later, from any
 * thread. A capsule that still has its first name calls the deleter itself. Importing copies, so it
 * leaves that to the capsule.
 */
#include "binding.h"

/* The layouts that DLPack 1 fixes. */
enum { DL_MAJOR_VERSION = 1, DL_CPU = 1, DL_READ_ONLY = 1 << 0, DL_IS_COPIED = 1 << 1 };
enum { DL_INT = 0, DL_UINT = 1, DL_FLOAT = 2, DL_BFLOAT = 4, DL_BOOL = 6 };

typedef struct {
    void *data;
    int32_t device_type, device_id, rank;
    uint8_t kind, bits;
    uint16_t lanes;
    int64_t *shape, *strides; /* in elements; no strides means row-major */
    uint64_t byte_offset;
} dl_tensor;

typedef struct dl_unversioned {
    dl_tensor tensor;
    void *context;
    void (*deleter)(struct dl_unversioned *self);
} dl_unversioned;

typedef struct dl_versioned {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct dl_versioned *self);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

static const char unversioned_name[] = "dltensor", versioned_name[] = "dltensor_versioned";

static const uint8_t kinds[] = {
    [SM_BOOL] = DL_BOOL, [SM_U8] = DL_UINT,   [SM_U16] = DL_UINT,    [SM_U32] = DL_UINT,
    [SM_U64] = DL_UINT,  [SM_I8] = DL_INT,    [SM_I16] = DL_INT,     [SM_I32] = DL_INT,
    [SM_I64] = DL_INT,   [SM_F16] = DL_FLOAT, [SM_BF16] = DL_BFLOAT, [SM_F32] = DL_FLOAT,
    [SM_F64] = DL_FLOAT,
};

/* ---- Exporting ---- */

typedef struct {
    dl_unversioned unversioned;
    dl_versioned versioned;
    int64_t shape[SM_MAX_RANK], strides[SM_MAX_RANK];
    Py_buffer view;
} exported;

static void free_export(exported *self) {
    PyGILState_STATE state;
    if (!smi_py_enter(&state)) /* a consumer may outlive the interpreter */
        return;
    PyBuffer_Release(&self->view);
    PyMem_Free(self);
    PyGILState_Release(state);
}

static void delete_unversioned(dl_unversioned *self) {
    free_export(self->context);
}

static void delete_versioned(dl_versioned *self) {
    free_export(self->context);
}

static void destroy_capsule(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, versioned_name))
        delete_versioned(PyCapsule_GetPointer(capsule, versioned_name));
    else if (PyCapsule_IsValid(capsule, unversioned_name))
        delete_unversioned(PyCapsule_GetPointer(capsule, unversioned_name));
}

/* `memory` holds the bytes of `source`: its own if it is read-only, and otherwise a copy. */
static PyObject *to_dlpack(sm_tensor source, PyObject *memory, bool with_version) {
    exported *self = PyMem_Calloc(1, sizeof *self);
    if (!self || PyObject_GetBuffer(memory, &self->view, PyBUF_SIMPLE) < 0) {
        PyMem_Free(self);
        return PyErr_Occurred() ? NULL : PyErr_NoMemory();
    }
    sm_dtype dtype = sm_dtype_of(source);
    dl_tensor tensor = {.data = self->view.buf,
                        .device_type = DL_CPU,
                        .rank = (int32_t)sm_shape(source, self->shape, SM_MAX_RANK),
                        .kind = kinds[dtype],
                        .bits = (uint8_t)(CHAR_BIT * sm_dtype_size(dtype)),
                        .lanes = 1,
                        .shape = self->shape,
                        .strides = self->strides};
    for (int64_t axis = tensor.rank - 1, stride = 1; axis >= 0; stride *= self->shape[axis--])
        self->strides[axis] = stride;
    uint64_t flags = self->view.readonly ? DL_READ_ONLY : DL_IS_COPIED;
    self->unversioned = (dl_unversioned){tensor, self, delete_unversioned};
    self->versioned = (dl_versioned){DL_MAJOR_VERSION, 0, self, delete_versioned, flags, tensor};
    PyObject *capsule = with_version
                            ? PyCapsule_New(&self->versioned, versioned_name, destroy_capsule)
                            : PyCapsule_New(&self->unversioned, unversioned_name, destroy_capsule);
    if (!capsule)
        free_export(self);
    return capsule;
}

/* ---- Importing ---- */

static const dl_tensor *tensor_in(PyObject *capsule) {
    if (!PyCapsule_IsValid(capsule, versioned_name)) {
        const dl_unversioned *unversioned = PyCapsule_GetPointer(capsule, unversioned_name);
        return unversioned ? &unversioned->tensor : NULL;
    }
    const dl_versioned *versioned = PyCapsule_GetPointer(capsule, versioned_name);
    if (versioned->major == DL_MAJOR_VERSION)
        return &versioned->tensor;
    PyErr_Format(PyExc_BufferError, "from_dlpack: got DLPack %u; expected 1", versioned->major);
    return NULL;
}

static sm_dtype dtype_of(const dl_tensor *tensor) {
    for (sm_dtype dtype = SM_BOOL; dtype <= SM_F64 && tensor->lanes == 1; dtype++)
        if (kinds[dtype] == tensor->kind && CHAR_BIT * sm_dtype_size(dtype) == tensor->bits)
            return dtype;
    return SM_NO_DTYPE;
}

static PyObject *from_dlpack(sm_device *device, PyObject *capsule) {
    const dl_tensor *tensor = tensor_in(capsule);
    if (!tensor)
        return NULL;
    sm_dtype dtype = dtype_of(tensor);
    if (tensor->device_type != DL_CPU || dtype == SM_NO_DTYPE || tensor->rank < 0 ||
        tensor->rank > SM_MAX_RANK)
        return PyErr_Format(PyExc_BufferError,
                            "from_dlpack: got device type %d, type code %d of %d bits and rank %d; "
                            "expected host memory, a real dtype and at most %d axes",
                            tensor->device_type, tensor->kind, tensor->bits, tensor->rank,
                            SM_MAX_RANK);

    Py_ssize_t shape[SM_MAX_RANK], strides[SM_MAX_RANK], size = (Py_ssize_t)sm_dtype_size(dtype);
    Py_buffer view = {.buf = tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL,
                      .len = size,
                      .itemsize = size,
                      .ndim = tensor->rank,
                      .format = "B",
                      .shape = shape,
                      .strides = strides};
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        shape[axis] = tensor->shape[axis];
        strides[axis] = tensor->strides ? tensor->strides[axis] * size : view.len;
        if (__builtin_mul_overflow(view.len, shape[axis], &view.len))
            return PyErr_NoMemory();
    }
    return smi_py_from_buffer(device, dtype, (sm_dims){(size_t)tensor->rank, tensor->shape}, &view);
}

#define FUNCTIONS(X)                                                                               \
    X(to_dlpack, "tOb", to_dlpack(T(0), OBJECT(1), B(2)))                                          \
    X(from_dlpack, "vO", from_dlpack(P(0), OBJECT(1)))

SMI_PY_TABLE(smi_py_dlpack_functions, FUNCTIONS);
