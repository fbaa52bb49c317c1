/* Applying a flat graph to tensors, by tracing its nodes again. */
#include "device_arena/api/call.h"
#include "ir/retrace.h"
#include "lower/backend/custom.h"

#include <stepmark/export.h>

static void expect_count(smi_builder *builder, const char *what, size_t got, size_t expected) {
    if (got != expected)
        smi_build_fail(builder, SM_ERROR_ARGUMENT, "got %zu %s; the graph has %zu", got, what,
                       expected);
}

/* The arguments' nodes, for the caller to free. */
static smi_node **take_arguments(smi_call *call, const smi_graph *graph, size_t count,
                                 const sm_tensor *arguments) {
    smi_builder *builder = &call->builder;
    smi_node **nodes = smi_build_allocate(builder, count, sizeof(smi_node *));
    if (!nodes || !smi_call_operands(call, count, arguments, nodes))
        return nodes;
    for (uint32_t position = 0; position < graph->node_count; position++) {
        smi_graph_node node = smi_graph_at(graph, position);
        if (!smi_op_is_argument(node.op))
            continue;
        size_t number = smi_graph_argument_number(graph, &node);
        smi_type given = smi_node_type(nodes[number]);
        if (!smi_same_type(given, node.type))
            smi_build_fail(
                builder, given.dtype == node.type.dtype ? SM_ERROR_SHAPE : SM_ERROR_DTYPE,
                "argument %zu (%s %d) is %s; expected %s", number, smi_ops[node.op].name,
                (int)node.attributes[0], smi_type_name(given).text, smi_type_name(node.type).text);
    }
    return nodes;
}

/* Either all of a graph's effects are listed, or none. What could still fail is reserved first. */
static void list_effects(smi_call *call, const smi_graph *graph, smi_node *const *nodes) {
    size_t count = 0;
    for (uint32_t position = 0; position < graph->node_count; position++)
        count += smi_graph_has_effect_at(graph, position);
    if (count == 0 || !smi_call_reserve(call, graph->output_count) ||
        !smi_call_reserve_effects(call, count))
        return;
    for (uint32_t position = 0; position < graph->node_count; position++)
        if (smi_graph_has_effect_at(graph, position))
            smi_call_add_effect(call, nodes[position]);
}

sm_status sm_graph_apply(const sm_graph *graph, sm_device *device, size_t argument_count,
                         const sm_tensor *arguments, size_t output_count, sm_tensor *outputs) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "graph_apply");
    if (!graph) {
        smi_build_fail(builder, SM_ERROR_ARGUMENT, "the graph is NULL");
        return smi_call_return_all(&call, output_count, NULL, outputs);
    }
    const smi_graph *flat = graph->flat;
    expect_count(builder, "arguments", argument_count,
                 (size_t)flat->input_count + flat->scalar_count);
    expect_count(builder, "outputs", output_count, flat->output_count);
    smi_call_device(&call, device);
    smi_node **taken = take_arguments(&call, flat, argument_count, arguments);
    smi_annotated_graph whole = smi_graph_annotated(graph);
    smi_node **results = smi_retrace(builder, &whole, taken);
    if (results && smi_build_try(builder, smi_require_array(outputs, output_count)))
        list_effects(&call, flat, results + output_count);
    sm_status status = smi_call_return_all(&call, output_count, results, outputs);
    smi_free(taken);
    smi_free(results);
    return status;
}
