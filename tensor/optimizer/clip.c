/* Gradient clipping, by the joint norm and by value. The zeros of an input that the loss does not
 * use pass through as they are, so that an optimizer still knows them. */
#include "base/limits.h"
#include "tensor/ops/compose.h"
#include "tensor/optimizer/optimizer.h"

/* Added to the norm before dividing by it, as PyTorch does. */
static const double NORM_EPSILON = 1e-6;

/* The gradients' nodes, for the caller to free; NULL after a failure. */
static smi_node **take_gradients(smi_call *call, size_t count, const sm_tensor *gradients,
                                 double bound) {
    smi_builder *builder = &call->builder;
    if (count == 0 || count > SMI_MAX_HANDLES)
        smi_build_fail(builder, SM_ERROR_ARGUMENT, "expected 1 to %d gradients, got %zu",
                       SMI_MAX_HANDLES, count);
    if (!(bound >= 0))
        smi_build_fail(builder, SM_ERROR_ARGUMENT, "the bound must be 0 or more, got %g", bound);
    smi_node **nodes = smi_build_allocate(builder, count, sizeof *nodes);
    if (nodes && smi_call_operands(call, count, gradients, nodes))
        for (size_t index = 0; index < count; index++)
            smi_require(builder, nodes[index], SMI_FLOAT);
    if (builder->status == SM_OK)
        return nodes;
    smi_free(nodes);
    return NULL;
}

static sm_status return_gradients(smi_call *call, size_t count, smi_node **nodes,
                                  sm_tensor *gradients) {
    sm_status status =
        smi_call_return_all(call, count <= SMI_MAX_HANDLES ? count : 0, nodes, gradients);
    smi_free(nodes);
    return status;
}

static smi_node *joint_norm(smi_builder *builder, size_t count, smi_node *const *nodes) {
    sm_dtype dtype = SM_F32;
    for (size_t index = 0; index < count; index++)
        dtype = smi_dtype_promote(dtype, (sm_dtype)nodes[index]->dtype);
    smi_node *total = NULL;
    for (size_t index = 0; index < count; index++) {
        smi_axes all = (1U << nodes[index]->rank) - 1;
        smi_node *wide = smi_widen(builder, nodes[index]);
        smi_node *sum =
            smi_reduce(builder, SMI_OP_REDUCE_SUM, smi_multiply(builder, wide, wide), all);
        sum = smi_convert(builder, smi_squeeze(builder, sum, all), dtype);
        total = index > 0 ? smi_add(builder, total, sum) : sum;
    }
    return smi_unary(builder, SMI_OP_SQRT, total);
}

static void scale_to_norm(smi_builder *builder, size_t count, smi_node **nodes, smi_node *norm,
                          double max_norm) {
    smi_node *ratio = smi_divide(builder, smi_number(builder, (sm_dtype)norm->dtype, max_norm),
                                 smi_binary_constant(builder, SMI_OP_ADD, norm, NORM_EPSILON));
    smi_node *factor = smi_binary_constant(builder, SMI_OP_MINIMUM, ratio, 1);
    for (size_t index = 0; index < count; index++) {
        if (smi_is_unreached(nodes[index]))
            continue;
        smi_node *wide = smi_widen(builder, nodes[index]);
        smi_node *scaled = smi_multiply(builder, wide, smi_convert_like(builder, factor, wide));
        nodes[index] = smi_convert_like(builder, scaled, nodes[index]);
    }
}

sm_tensor sm_clip_grad_norm(size_t count, sm_tensor *gradients, double max_norm) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "clip_grad_norm");
    smi_node **nodes = take_gradients(&call, count, gradients, max_norm);
    smi_node *norm = nodes ? joint_norm(builder, count, nodes) : NULL;
    if (norm)
        scale_to_norm(builder, count, nodes, norm, max_norm);
    sm_tensor result = smi_call_wrap(&call, norm);
    if (!gradients || count == 0 || count > SMI_MAX_HANDLES) {
        smi_free(nodes);
        return smi_call_return(&call, NULL);
    }
    return return_gradients(&call, count, nodes, gradients) == SM_OK ? result : gradients[0];
}

sm_status sm_clip_grad_value(size_t count, sm_tensor *gradients, double limit) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "clip_grad_value");
    smi_node **nodes = take_gradients(&call, count, gradients, limit);
    for (size_t index = 0; nodes && index < count; index++) {
        if (smi_is_unreached(nodes[index]))
            continue;
        smi_node *high = smi_number(builder, (sm_dtype)nodes[index]->dtype, limit);
        smi_node *raised = smi_binary(builder, SMI_OP_MAXIMUM, nodes[index],
                                      smi_unary(builder, SMI_OP_NEGATE, high));
        nodes[index] = smi_binary(builder, SMI_OP_MINIMUM, raised, high);
    }
    return return_gradients(&call, count, nodes, gradients);
}
