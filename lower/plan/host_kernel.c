/* Runs a custom op's kernel, on row-major copies of whichever operands lie otherwise. */
#include "lower/plan/host_kernel.h"

#include <string.h>

static smi_type type_of(const smi_strided *view) {
    return (smi_type){view->dtype, view->rank, view->dims};
}

/* The scratch that an operand's copy takes; none if it is row-major as it lies. */
static size_t copy_bytes(const smi_strided *view) {
    int64_t strides[SM_MAX_RANK];
    smi_type_strides(type_of(view), strides);
    for (int axis = 0; axis < view->rank; axis++)
        if (view->dims[axis] > 1 && view->strides[axis] != strides[axis])
            return smi_round_up(smi_type_bytes(type_of(view)), SMI_ALIGNMENT);
    return 0;
}

static void pack(const smi_strided *view, const char *first, char *packed) {
    int64_t width = (int64_t)sm_dtype_size(view->dtype), point[SM_MAX_RANK] = {0}, offset = 0;
    int rank = view->rank;
    int64_t piece = view->strides[rank - 1] == 1 ? view->dims[--rank] : 1;
    for (int64_t at = 0, size = smi_type_size(type_of(view)); at < size; at += piece) {
        memcpy(packed + at * width, first + offset * width, (size_t)(piece * width));
        for (int axis = rank; axis-- > 0;) {
            offset += view->strides[axis];
            if (++point[axis] < view->dims[axis])
                break;
            offset -= view->strides[axis] * view->dims[axis];
            point[axis] = 0;
        }
    }
}

static sm_array array_at(const smi_strided *view, void *const *arguments) {
    char *base = arguments[view->argument];
    return smi_array_of(type_of(view), base + view->offset * (int64_t)sm_dtype_size(view->dtype));
}

void smi_host_kernel_run(const smi_kernel *kernel, void *const *arguments, void *scratch,
                         sm_execution *execution) {
    const sm_custom_op *op = smi_custom_find(smi_custom_name(kernel->attributes));
    sm_custom_call call = smi_custom_call(op, kernel->attribute_count, kernel->attributes);
    char *unused = scratch;
    for (int i = 0; i < kernel->operand_count; i++) {
        const smi_strided *view = &kernel->operands[i];
        sm_array input = array_at(view, arguments);
        if (copy_bytes(view) > 0) {
            pack(view, input.data, unused);
            input.data = unused;
            unused += copy_bytes(view);
        }
        call.inputs[call.input_count++] = input;
    }
    sm_array result = array_at(kernel->results, arguments);
    smi_custom_run(op, &call, &result, execution);
}

size_t smi_host_kernel_scratch_bytes(const smi_kernel *kernel) {
    size_t bytes = 0;
    for (int i = 0; i < kernel->operand_count; i++)
        bytes += copy_bytes(&kernel->operands[i]);
    return bytes;
}
