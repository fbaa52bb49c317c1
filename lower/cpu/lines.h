/* A strided operand seen as lines along one axis, numbered in row-major order of the others. */
#ifndef SMI_LOWER_CPU_LINES_H
#define SMI_LOWER_CPU_LINES_H

#include "lower/cpu/routine.h"

static inline int64_t smi_strided_size(const smi_strided *operand) {
    return smi_type_size((smi_type){operand->dtype, operand->rank, operand->dims});
}

/* The offset of a line's first element, in elements. */
static inline int64_t smi_line_offset(const smi_strided *operand, int along, int64_t line) {
    int64_t offset = operand->offset;
    for (int axis = operand->rank - 1; axis >= 0; axis--) {
        if (axis != along) {
            offset += line % operand->dims[axis] * operand->strides[axis];
            line /= operand->dims[axis];
        }
    }
    return offset;
}

static inline char *smi_line_address(const smi_cpu_frame *frame, const smi_strided *operand,
                                     int along, int64_t line) {
    return (char *)frame->arguments[operand->argument] +
           smi_line_offset(operand, along, line) * (int64_t)sm_dtype_size(operand->dtype);
}

/* A kernel's result, with the strides that its being contiguous implies. */
static inline smi_strided smi_kernel_result(const smi_kernel *kernel) {
    smi_strided result = kernel->results[0];
    smi_type_strides((smi_type){result.dtype, result.rank, kernel->results->dims}, result.strides);
    return result;
}

#endif
