/* The operands and layouts of layers. */
#include "tensor/nn/layer.h"

#include "base/limits.h"

smi_node *smi_layer_input(smi_call *call, sm_tensor x) {
    return smi_require(&call->builder, smi_call_operand(call, x), SMI_FLOAT);
}

smi_node *smi_layer_operand(smi_call *call, const char *name, sm_tensor tensor, const smi_node *x) {
    smi_node *node = x ? smi_call_operand(call, tensor) : NULL;
    if (node && node->dtype != x->dtype)
        return smi_build_fail(
            &call->builder, SM_ERROR_DTYPE, "the %s is %s, but the input is %s; expected one dtype",
            name, smi_type_name(smi_node_type(node)).text, smi_type_name(smi_node_type(x)).text);
    return node;
}

smi_node *smi_layer_optional(smi_call *call, const char *name, sm_tensor tensor, const smi_node *x,
                             int rank, const int64_t *dims) {
    smi_node *node = tensor.id ? smi_layer_operand(call, name, tensor, x) : NULL;
    smi_type expected = {SM_NO_DTYPE, rank, dims};
    if (node && !smi_same_shape(smi_node_type(node), expected))
        return smi_build_fail(&call->builder, SM_ERROR_SHAPE,
                              "the %s is %s; expected the shape %s for the input %s", name,
                              smi_type_name(smi_node_type(node)).text, smi_type_name(expected).text,
                              smi_type_name(smi_node_type(x)).text);
    return node;
}

smi_node *smi_layer_affine(smi_builder *builder, smi_node *x, smi_node *weight, smi_node *bias) {
    x = smi_widen(builder, x);
    if (weight)
        x = smi_multiply(builder, x, smi_widen(builder, weight));
    return bias ? smi_add(builder, x, smi_widen(builder, bias)) : x;
}

smi_node *smi_channels_last(smi_builder *builder, smi_node *x) {
    return x ? smi_move_axis(builder, x, 1, x->rank - 1) : NULL;
}

smi_node *smi_channels_first(smi_builder *builder, smi_node *x) {
    return x ? smi_move_axis(builder, x, x->rank - 1, 1) : NULL;
}

enum { HEIGHT_AXIS = 1 << 1 };

smi_node *smi_to_image(smi_builder *builder, smi_node *x) {
    x = smi_channels_last(builder, x);
    return x && x->rank == 3 ? smi_expand(builder, x, HEIGHT_AXIS) : x;
}

smi_node *smi_from_image(smi_builder *builder, smi_node *image, int spatial_rank) {
    if (spatial_rank == 1)
        image = smi_squeeze(builder, image, HEIGHT_AXIS);
    return smi_channels_first(builder, image);
}

bool smi_layer_pair(smi_builder *builder, const char *name, const int64_t *given, int spatial_rank,
                    int64_t pair[2]) {
    for (int axis = 0; axis < spatial_rank; axis++) {
        if (given[axis] < 0 || given[axis] > SMI_MAX_ELEMENTS)
            return smi_build_fail(builder, SM_ERROR_ARGUMENT,
                                  "the %s must lie in [0, %lld], got %lld", name,
                                  (long long)SMI_MAX_ELEMENTS, (long long)given[axis]);
        if (given[axis] > 0)
            pair[2 - spatial_rank + axis] = given[axis];
    }
    return builder->status == SM_OK;
}

smi_node *smi_less_maximum(smi_builder *builder, smi_node *x, smi_axes axes) {
    smi_node *maximum = smi_reduce(builder, SMI_OP_REDUCE_MAX, x, axes);
    return smi_subtract(builder, x, smi_stop_gradient(builder, maximum));
}
