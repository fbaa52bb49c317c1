/* A value's type: a dtype and a shape. */
#ifndef SMI_IR_TYPE_H
#define SMI_IR_TYPE_H

#include "ir/dtype.h"

#include <stdatomic.h>

/* Borrows its lengths. */
typedef struct {
    sm_dtype dtype;
    int rank;
    const int64_t *dims;
} smi_type;

/* The type of a node with several results has this in place of a dtype, and their number as its one
 * length. It is part of stored hashes, so it never changes. */
#define SMI_TUPLE ((sm_dtype)255)

/* Borrows `count`. */
static inline smi_type smi_tuple_type(const int64_t *count) {
    return (smi_type){SMI_TUPLE, 1, count};
}

/* How many results a tuple has; 0 for any other type. */
static inline uint32_t smi_tuple_length(smi_type type) {
    return type.dtype == SMI_TUPLE ? (uint32_t)type.dims[0] : 0;
}

/* A set of axes, a bit each. */
typedef uint32_t smi_axes;

static inline bool smi_axes_has(smi_axes axes, int axis) {
    return axes >> axis & 1U;
}

/* Whether just one of an axis and the next is in the set. This tests one bit, since GCC 12 at -O1
 * miscompiles the comparison of two. */
static inline bool smi_axes_part_after(smi_axes axes, int axis) {
    return smi_axes_has(axes ^ axes >> 1, axis);
}

static inline int64_t smi_type_size(smi_type type) {
    int64_t size = 1;
    for (int axis = 0; axis < type.rank; axis++)
        size *= type.dims[axis];
    return size;
}

static inline size_t smi_type_bytes(smi_type type) {
    return (size_t)smi_type_size(type) * sm_dtype_size(type.dtype);
}

static inline bool smi_same_shape(smi_type a, smi_type b) {
    if (a.rank != b.rank)
        return false;
    for (int axis = 0; axis < a.rank; axis++)
        if (a.dims[axis] != b.dims[axis])
            return false;
    return true;
}

static inline bool smi_same_type(smi_type a, smi_type b) {
    return a.dtype == b.dtype && smi_same_shape(a, b);
}

/* Copies a few lengths or attributes. The fence keeps the loop from becoming a call to memcpy,
 * which would cost more than the one or two words that tracing an op usually copies. */
static inline void smi_copy_words(int64_t *to, const int64_t *from, int count) {
    for (int i = 0; i < count; i++) {
        to[i] = from[i];
        atomic_signal_fence(memory_order_acq_rel);
    }
}

static inline sm_array smi_array_of(smi_type type, void *data) {
    sm_array array = {.dtype = type.dtype, .rank = (size_t)type.rank, .data = data};
    smi_copy_words(array.dims, type.dims, type.rank);
    return array;
}

static inline smi_type smi_array_type(const sm_array *array) {
    return (smi_type){array->dtype, (int)array->rank, array->dims};
}

/* Row-major strides, in elements. */
void smi_type_strides(smi_type type, int64_t strides[SM_MAX_RANK]);

/* Checks the dtype, the rank, each length and the number of elements. */
sm_status smi_type_check(smi_type type);

/* The same for a user's shape; `*type` then borrows its values. */
sm_status smi_type_from_dims(sm_dtype dtype, sm_dims shape, smi_type *type);

/* Check a user's axis or list of axes against a rank, and count negative ones from the end. */
sm_status smi_axis_resolve(int64_t axis, int rank, int *resolved);
sm_status smi_axes_resolve(sm_dims axes, int rank, smi_axes *resolved);

/* A type as text, such as "f32[8,128]", or "[8,128]" if it has no dtype. Returned by value, so that
 * `smi_type_name(type).text` can be an argument of smi_fail. */
typedef struct {
    char text[8 + 21 * SM_MAX_RANK];
} smi_type_text;

smi_type_text smi_type_name(smi_type type);

#endif
