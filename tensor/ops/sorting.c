/* Sorting, and searching what is sorted. */
#include "tensor/ops/arguments.h"

#include <stepmark/ops.h>

static smi_node *sorting_order(smi_builder *builder, smi_node *x, int axis, bool descending) {
    smi_type type = {SM_I64, x->rank, smi_node_dims(x)};
    return smi_build(builder, SMI_OP_ARGSORT, type, 1, &x, 2, (int64_t[]){axis, descending});
}

sm_tensor sm_argsort(sm_tensor x, int64_t axis, bool descending) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "argsort");
    smi_node *node = smi_call_operand(&call, x);
    int along;
    bool sound = smi_axis_of(builder, node, axis, &along);
    return smi_call_return(&call, sound ? sorting_order(builder, node, along, descending) : NULL);
}

sm_tensor sm_sort(sm_tensor x, int64_t axis, bool descending) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "sort");
    smi_node *node = smi_call_operand(&call, x);
    int along;
    if (!smi_axis_of(builder, node, axis, &along))
        return smi_call_return(&call, NULL);
    smi_node *order = sorting_order(builder, node, along, descending);
    return smi_call_return(&call, smi_take_along_axis(builder, node, order, along));
}

sm_status sm_top_k(sm_tensor x, int64_t k, int64_t axis, bool largest, sm_tensor *values,
                   sm_tensor *positions) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "top_k");
    smi_node *node = smi_call_operand(&call, x);
    smi_node *results[2] = {0};
    int along;
    smi_check_pointer(builder, "values", values);
    smi_check_pointer(builder, "positions", positions);
    if (smi_axis_of(builder, node, axis, &along)) {
        int64_t dims[SM_MAX_RANK];
        smi_copy_words(dims, smi_node_dims(node), node->rank);
        dims[along] = SMI_MIN(SMI_MAX(k, 0), dims[along]); /* the op's rule refuses any other k */
        smi_type types[] = {{(sm_dtype)node->dtype, node->rank, dims}, {SM_I64, node->rank, dims}};
        smi_node *both = smi_build_tuple(builder, SMI_OP_TOP_K, 2, types, 1, &node, 3,
                                         (int64_t[]){along, largest, k});
        results[0] = smi_result(builder, both, 0);
        results[1] = smi_result(builder, both, 1);
    }
    sm_tensor tensors[2];
    sm_status status = smi_call_return_all(&call, 2, results, tensors);
    if (values)
        *values = tensors[0];
    if (positions)
        *positions = tensors[1];
    return status;
}

/* Whether the element at `probe` stays in front of a value that is inserted. NaN is greatest. */
static smi_node *stays_in_front(smi_builder *builder, smi_node *sorted, smi_node *probe,
                                smi_node *values, bool right) {
    smi_node *element = smi_take(builder, sorted, probe, 0);
    smi_node *in_order =
        smi_compare(builder, right ? SMI_OP_LESS_EQUAL : SMI_OP_LESS, element, values);
    in_order = smi_binary(builder, SMI_OP_OR, in_order, smi_is_nan(builder, values));
    return right ? in_order
                 : smi_replace_where(builder, smi_is_nan(builder, element), false, in_order);
}

/* A binary search, unrolled: the number of rounds depends on the length alone. Each value's answer
 * lies in [low, low + remaining]. */
static smi_node *search(smi_builder *builder, smi_node *sorted, smi_node *values, bool right) {
    if (sorted->rank != 1)
        return smi_build_fail(builder, SM_ERROR_SHAPE, "got %s to search; expected a vector",
                              SMI_TYPE_OF(sorted));
    int64_t count = smi_node_size(values);
    smi_node *flat = smi_reshape(builder, values, 1, &count);
    smi_node *low = smi_constant(builder, (smi_type){SM_I64, 1, &count}, 0);
    for (int64_t remaining = smi_node_size(sorted); remaining > 0; remaining /= 2) {
        int64_t half = (remaining + 1) / 2;
        smi_node *probe = smi_binary_constant(builder, SMI_OP_ADD, low, (double)(half - 1));
        low = smi_select(builder, stays_in_front(builder, sorted, probe, flat, right),
                         smi_binary_constant(builder, SMI_OP_ADD, probe, 1), low);
    }
    return smi_reshape(builder, low, values->rank, smi_node_dims(values));
}

sm_tensor sm_searchsorted(sm_tensor sorted, sm_tensor values, bool right) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "searchsorted");
    smi_node *nodes[2];
    bool sound = smi_call_operands(&call, 2, (sm_tensor[]){sorted, values}, nodes);
    return smi_call_return(&call, sound ? search(builder, nodes[0], nodes[1], right) : NULL);
}
