/* Tracing a body in place.
 *
 * A parameter is an alias of its argument, and the body is ordinary work on it until the end of the
 * call outlines that work. A tensor that is read in between, or that is kept afterwards, therefore
 * simply has its value.
 */
#include "device_arena/api/call.h"
#include "ir/outline.h"
#include "lower/backend/custom.h"

#include <stepmark/nested.h>

/* The nodes of one or more tensors, for the caller to free. */
static smi_node **take(smi_call *call, const char *what, size_t count, const sm_tensor *tensors) {
    if (count == 0)
        smi_build_fail(&call->builder, SM_ERROR_ARGUMENT, "got no %s; expected one or more", what);
    smi_node **nodes = smi_build_allocate(&call->builder, count, sizeof(smi_node *));
    if (nodes)
        smi_call_operands(call, count, tensors, nodes);
    return nodes;
}

sm_status sm_body_begin(size_t count, const sm_tensor *arguments, sm_tensor *parameters) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "body_begin");
    smi_node **nodes = take(&call, "arguments", count, arguments);
    smi_make_placeholders(builder, count, nodes);
    sm_status status = smi_call_return_all(&call, count, nodes, parameters);
    smi_free(nodes);
    return status;
}

/* Finds where the body began. Its parameters were made right after that, in their order. */
static void find_beginning(smi_builder *builder, smi_region *region) {
    for (size_t i = 0; i < region->placeholder_count && builder->status == SM_OK; i++) {
        const smi_node *node = region->placeholders[i];
        bool is_parameter = smi_node_is_placeholder(node);
        if (is_parameter && i == 0)
            region->outside_serial = (uint64_t)smi_node_attributes(node)[SMI_PLACEHOLDER_AFTER];
        if (!is_parameter || node->serial != region->outside_serial + 1 + i)
            smi_build_fail(builder, SM_ERROR_STATE,
                           "parameter %zu is not what sm_body_begin gave; a body may not mark the "
                           "step, nor assign to a parameter or watch one",
                           i);
    }
}

sm_status sm_body_end(size_t count, const sm_tensor *parameters, size_t result_count,
                      const sm_tensor *results, sm_tensor *outputs) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "body_end");
    smi_node **placeholders = take(&call, "parameters", count, parameters);
    smi_node **nodes = take(&call, "results", result_count, results);
    smi_region region = {0, count, placeholders, result_count, nodes, smi_node_has_effect};
    if (placeholders)
        find_beginning(builder, &region);
    smi_node *tuple = smi_build_outlined_call(builder, &region);
    for (uint32_t i = 0; tuple && i < result_count; i++)
        nodes[i] = smi_result(builder, tuple, i);
    sm_status status = smi_call_return_all(&call, result_count, nodes, outputs);
    smi_free(placeholders);
    smi_free(nodes);
    return status;
}
