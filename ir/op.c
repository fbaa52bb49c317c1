/* The op table as data, and facts that several layers derive from an op. */
#include "ir/op.h"

#include <string.h>

enum { APPROXIMATE, EXACT };

const smi_op_info smi_ops[SMI_OP_END] = {
#define X(id, number, name, arity, dtypes, cost, accuracy)                                         \
    [number] = {name, SMI_CLASS_ELEMENTWISE, dtypes, arity, cost, (accuracy) == EXACT},
    SMI_ELEMENTWISE_OPS(X)
#undef X
#define X(id, number, name, op_class, dtypes) [number] = {name, SMI_CLASS_##op_class, dtypes},
        SMI_STRUCTURAL_OPS(X)
#undef X
};

smi_convolution smi_convolution_from(const int64_t *attributes) {
    smi_convolution convolution;
    memcpy(&convolution, attributes, sizeof convolution);
    return convolution;
}

int64_t smi_convolution_length(const smi_convolution *convolution, int axis, int64_t input,
                               int64_t filter) {
    int64_t span, room;
    if (convolution->stride[axis] < 1 ||
        __builtin_mul_overflow(filter - 1, convolution->dilation[axis], &span) ||
        __builtin_add_overflow(input, convolution->pad_before[axis], &room) ||
        __builtin_add_overflow(room, convolution->pad_after[axis], &room) || span < 0 ||
        room <= span)
        return -1;
    return (room - span - 1) / convolution->stride[axis] + 1;
}

smi_op smi_op_combiner(smi_op op) {
    if (op == SMI_OP_REDUCE_MAX)
        return SMI_OP_MAXIMUM;
    if (op == SMI_OP_REDUCE_MIN)
        return SMI_OP_MINIMUM;
    return op == SMI_OP_REDUCE_PRODUCT || op == SMI_OP_SCAN_PRODUCT ? SMI_OP_MULTIPLY : SMI_OP_ADD;
}

uint64_t smi_op_identity(smi_op combiner, sm_dtype dtype) {
    if (combiner == SMI_OP_MAXIMUM)
        return smi_bits_lowest(dtype);
    if (combiner == SMI_OP_MINIMUM)
        return smi_bits_highest(dtype);
    return smi_bits_from_integer(dtype, combiner == SMI_OP_MULTIPLY);
}
