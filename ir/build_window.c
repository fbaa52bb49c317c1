/* Dynamic slices and their updates: how to build them, and the gather or scatter that each equals.
 */
#include "ir/build.h"

static smi_node *build(smi_builder *builder, smi_op op, smi_type type, size_t count,
                       smi_node **operands, smi_axes axes, smi_node *const *starts) {
    for (int i = 0; i < __builtin_popcount(axes); i++)
        operands[count++] = starts[i];
    return smi_build(builder, op, type, count, operands, 1, &(int64_t){axes});
}

smi_node *smi_dynamic_slice(smi_builder *builder, smi_node *x, smi_axes axes,
                            smi_node *const *starts, const int64_t *lengths) {
    if (!x || axes == 0)
        return x;
    smi_node *operands[1 + SM_MAX_RANK] = {x};
    smi_type type = {(sm_dtype)x->dtype, x->rank, lengths};
    return build(builder, SMI_OP_DYNAMIC_SLICE, type, 1, operands, axes, starts);
}

smi_node *smi_dynamic_update_slice(smi_builder *builder, smi_node *base, smi_node *update,
                                   smi_axes axes, smi_node *const *starts) {
    if (!base || axes == 0)
        return base ? update : NULL;
    smi_node *operands[2 + SM_MAX_RANK] = {base, update};
    return build(builder, SMI_OP_DYNAMIC_UPDATE_SLICE, smi_node_type(base), 2, operands, axes,
                 starts);
}

/* A start as an i64 that counts from the beginning of its axis. It is capped at the axis's length,
 * so that adding a coordinate cannot wrap. */
static smi_node *from_beginning(smi_builder *builder, smi_node *start, int64_t length) {
    bool is_unsigned = smi_dtype_in((sm_dtype)start->dtype, SMI_UNSIGNED);
    start = smi_convert(builder, start, SM_I64);
    smi_node *end = smi_constant_like(builder, start, (double)length);
    smi_node *is_negative = smi_binary_constant(builder, SMI_OP_LESS, start, 0);
    smi_node *is_inside = smi_binary(builder, SMI_OP_LESS, start, end);
    smi_node *capped = smi_select(builder, is_inside, start, end);
    /* An unsigned start that has turned negative was far past the end. */
    return smi_select(builder, is_negative, is_unsigned ? end : smi_add(builder, start, end),
                      capped);
}

smi_node *smi_decompose_window(smi_builder *builder, const smi_node *node) {
    bool updates = node->op == SMI_OP_DYNAMIC_UPDATE_SLICE;
    smi_node *const *operands = smi_node_operands(node), *whole = operands[0];
    smi_axes axes = (smi_axes)smi_node_attributes(node)[0];
    smi_type type = smi_node_type(updates ? operands[1] : node);
    type.dtype = SM_I64;
    smi_node *indices[SM_MAX_RANK] = {0};
    for (int axis = 0, count = 0; axis < type.rank; axis++) {
        if (!smi_axes_has(axes, axis))
            continue;
        smi_node *start =
            from_beginning(builder, operands[1 + updates + count], smi_node_dims(whole)[axis]);
        indices[count++] = smi_add(builder, start, smi_coordinates(builder, type, axis));
    }
    return updates ? smi_scatter(builder, SMI_OP_SCATTER, whole, operands[1], axes, indices)
                   : smi_gather(builder, whole, axes, indices);
}
