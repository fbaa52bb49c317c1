/* DLPack capsules of host memory, with and without a version.
 *
 * Whoever takes a capsule's tensor renames the capsule and calls the deleter later, from any
 * thread. A capsule that still has its first name calls the deleter itself. Importing leaves that
 * to the capsule, which a tensor that borrows the memory keeps to itself.
 */
#include "binding.h"

#include <dlpack/dlpack.h>

static const char unversioned_name[] = "dltensor", versioned_name[] = "dltensor_versioned";

static const uint8_t kinds[] = {
    [SM_BOOL] = kDLBool, [SM_U8] = kDLUInt,   [SM_U16] = kDLUInt,    [SM_U32] = kDLUInt,
    [SM_U64] = kDLUInt,  [SM_I8] = kDLInt,    [SM_I16] = kDLInt,     [SM_I32] = kDLInt,
    [SM_I64] = kDLInt,   [SM_F16] = kDLFloat, [SM_BF16] = kDLBfloat, [SM_F32] = kDLFloat,
    [SM_F64] = kDLFloat,
};

/* ---- Exporting ---- */

typedef struct {
    DLManagedTensor unversioned;
    DLManagedTensorVersioned versioned;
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

static void delete_unversioned(DLManagedTensor *self) {
    free_export(self->manager_ctx);
}

static void delete_versioned(DLManagedTensorVersioned *self) {
    free_export(self->manager_ctx);
}

static void destroy_capsule(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, versioned_name))
        delete_versioned(PyCapsule_GetPointer(capsule, versioned_name));
    else if (PyCapsule_IsValid(capsule, unversioned_name))
        delete_unversioned(PyCapsule_GetPointer(capsule, unversioned_name));
}

/* `memory` holds the bytes of `source`, as a Mapping or as a copy in a bytearray. */
static PyObject *to_dlpack(sm_tensor source, PyObject *memory, bool with_version) {
    exported *self = PyMem_Calloc(1, sizeof *self);
    if (!self || PyObject_GetBuffer(memory, &self->view, PyBUF_SIMPLE) < 0) {
        PyMem_Free(self);
        return PyErr_Occurred() ? NULL : PyErr_NoMemory();
    }
    sm_dtype dtype = sm_dtype_of(source);
    DLTensor tensor = {.data = self->view.buf,
                       .device = {kDLCPU, 0},
                       .ndim = (int32_t)sm_shape(source, self->shape, SM_MAX_RANK),
                       .dtype = {kinds[dtype], (uint8_t)(CHAR_BIT * sm_dtype_size(dtype)), 1},
                       .shape = self->shape,
                       .strides = self->strides};
    for (int64_t axis = tensor.ndim - 1, stride = 1; axis >= 0; stride *= self->shape[axis--])
        self->strides[axis] = stride;
    uint64_t flags = (self->view.readonly ? DLPACK_FLAG_BITMASK_READ_ONLY : 0) |
                     (PyByteArray_Check(memory) ? DLPACK_FLAG_BITMASK_IS_COPIED : 0);
    self->unversioned = (DLManagedTensor){tensor, self, delete_unversioned};
    self->versioned = (DLManagedTensorVersioned){
        {DLPACK_MAJOR_VERSION, 0}, self, delete_versioned, flags, tensor};
    PyObject *capsule = with_version
                            ? PyCapsule_New(&self->versioned, versioned_name, destroy_capsule)
                            : PyCapsule_New(&self->unversioned, unversioned_name, destroy_capsule);
    if (!capsule)
        free_export(self);
    return capsule;
}

/* ---- Importing ---- */

static const DLTensor *tensor_in(PyObject *capsule) {
    if (!PyCapsule_IsValid(capsule, versioned_name)) {
        const DLManagedTensor *unversioned = PyCapsule_GetPointer(capsule, unversioned_name);
        return unversioned ? &unversioned->dl_tensor : NULL;
    }
    const DLManagedTensorVersioned *versioned = PyCapsule_GetPointer(capsule, versioned_name);
    if (versioned->version.major == DLPACK_MAJOR_VERSION)
        return &versioned->dl_tensor;
    PyErr_Format(PyExc_BufferError, "from_dlpack: got DLPack %u; expected 1",
                 versioned->version.major);
    return NULL;
}

static sm_dtype dtype_of(const DLTensor *tensor) {
    for (sm_dtype dtype = SM_BOOL; dtype <= SM_F64 && tensor->dtype.lanes == 1; dtype++)
        if (kinds[dtype] == tensor->dtype.code &&
            CHAR_BIT * sm_dtype_size(dtype) == tensor->dtype.bits)
            return dtype;
    return SM_NO_DTYPE;
}

static PyObject *from_dlpack(sm_device *device, PyObject *capsule, bool borrows) {
    const DLTensor *tensor = tensor_in(capsule);
    if (!tensor)
        return NULL;
    sm_dtype dtype = dtype_of(tensor);
    if (tensor->device.device_type != kDLCPU || dtype == SM_NO_DTYPE || tensor->ndim < 0 ||
        tensor->ndim > SM_MAX_RANK)
        return PyErr_Format(PyExc_BufferError,
                            "from_dlpack: got device type %d, type code %d of %d bits and rank %d; "
                            "expected host memory, a real dtype and at most %d axes",
                            tensor->device.device_type, tensor->dtype.code, tensor->dtype.bits,
                            tensor->ndim, SM_MAX_RANK);

    Py_ssize_t shape[SM_MAX_RANK], strides[SM_MAX_RANK], size = (Py_ssize_t)sm_dtype_size(dtype);
    Py_buffer view = {.buf = tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL,
                      .len = size,
                      .itemsize = size,
                      .ndim = tensor->ndim,
                      .format = "B",
                      .shape = shape,
                      .strides = strides};
    for (int axis = tensor->ndim - 1; axis >= 0; axis--) {
        shape[axis] = tensor->shape[axis];
        strides[axis] = tensor->strides ? tensor->strides[axis] * size : view.len;
        if (__builtin_mul_overflow(view.len, shape[axis], &view.len))
            return PyErr_NoMemory();
    }
    sm_dims dims = {(size_t)tensor->ndim, tensor->shape};
    return borrows ? smi_py_borrow(device, dtype, dims, &view, capsule)
                   : smi_py_from_buffer(device, dtype, dims, &view);
}

#define FUNCTIONS(X)                                                                               \
    X(to_dlpack, "tOb", to_dlpack(T(0), OBJECT(1), B(2)))                                          \
    X(from_dlpack, "vOb", from_dlpack(P(0), OBJECT(1), B(2)))

SMI_PY_TABLE(smi_py_dlpack_functions, FUNCTIONS);
