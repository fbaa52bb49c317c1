/* Checking and naming types and axes. */
#include "ir/type.h"

#include "base/error.h"
#include "base/limits.h"

#include <inttypes.h>
#include <stdio.h>

void smi_type_strides(smi_type type, int64_t strides[SM_MAX_RANK]) {
    int64_t stride = 1;
    for (int axis = type.rank - 1; axis >= 0; axis--) {
        strides[axis] = stride;
        stride *= type.dims[axis];
    }
}

static sm_status check_rank(size_t rank) {
    if (rank > SM_MAX_RANK)
        return smi_fail(SM_ERROR_LIMIT, "rank %zu is over the limit of %d", rank, SM_MAX_RANK);
    return SM_OK;
}

sm_status smi_type_check(smi_type type) {
    if (!smi_dtype_in(type.dtype, SMI_ANY_DTYPE))
        return smi_dtype_require(type.dtype, SMI_ANY_DTYPE);
    SMI_TRY(check_rank((size_t)type.rank));
    /* An empty tensor is held to the limit too, or its strides could overflow. */
    int64_t size = 1;
    for (int axis = 0; axis < type.rank; axis++) {
        if (type.dims[axis] < 0)
            return smi_fail(SM_ERROR_SHAPE, "%s has a negative length", smi_type_name(type).text);
        if (__builtin_mul_overflow(size, SMI_MAX(type.dims[axis], 1), &size) ||
            size > SMI_MAX_ELEMENTS)
            return smi_fail(SM_ERROR_LIMIT,
                            "the size of %s overflows the limit of %" PRId64 " elements",
                            smi_type_name(type).text, SMI_MAX_ELEMENTS);
    }
    return SM_OK;
}

sm_status smi_type_from_dims(sm_dtype dtype, sm_dims shape, smi_type *type) {
    if (shape.count == SIZE_MAX)
        return smi_fail(SM_ERROR_ARGUMENT, "got SM_ALL_AXES; expected a shape");
    SMI_TRY(check_rank(shape.count));
    if (shape.count > 0 && !shape.values)
        return smi_fail(SM_ERROR_ARGUMENT, "the shape's values are NULL");
    *type = (smi_type){dtype, (int)shape.count, shape.values};
    return smi_type_check(*type);
}

sm_status smi_axis_resolve(int64_t axis, int rank, int *resolved) {
    if (axis < -rank || axis >= rank)
        return smi_fail(SM_ERROR_SHAPE, "axis %" PRId64 " is out of range for rank %d", axis, rank);
    *resolved = (int)(axis < 0 ? axis + rank : axis);
    return SM_OK;
}

sm_status smi_axes_resolve(sm_dims axes, int rank, smi_axes *resolved) {
    if (axes.count == SIZE_MAX) {
        *resolved = (1U << rank) - 1;
        return SM_OK;
    }
    if (axes.count > 0 && !axes.values)
        return smi_fail(SM_ERROR_ARGUMENT, "the axes' values are NULL");
    *resolved = 0;
    for (size_t i = 0; i < axes.count; i++) {
        int axis;
        SMI_TRY(smi_axis_resolve(axes.values[i], rank, &axis));
        if (smi_axes_has(*resolved, axis))
            return smi_fail(SM_ERROR_SHAPE, "axis %d is named twice", axis);
        *resolved |= 1U << axis;
    }
    return SM_OK;
}

smi_type_text smi_type_name(smi_type type) {
    smi_type_text name;
    const char *dtype = type.dtype == SMI_TUPLE ? "tuple" : sm_dtype_name(type.dtype);
    size_t length = (size_t)snprintf(name.text, sizeof name.text, "%s[", dtype ? dtype : "");
    for (int axis = 0; axis < SMI_MIN(type.rank, SM_MAX_RANK); axis++)
        length += (size_t)snprintf(name.text + length, sizeof name.text - length, "%s%" PRId64,
                                   axis ? "," : "", type.dims[axis]);
    (void)snprintf(name.text + length, sizeof name.text - length, "]");
    return name;
}
