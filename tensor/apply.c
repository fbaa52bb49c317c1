/* Applying a flat graph to tensors, by tracing its nodes again or by calling it. */
#include "device_arena/api/call.h"
#include "ir/retrace.h"
#include "lower/backend/custom.h"

#include <stepmark/export.h>
#include <stepmark/nested.h>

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

/* Traces a graph on its arguments. Gives the outputs, for the caller to free. */
typedef smi_node **tracing(smi_call *call, const sm_graph *graph, smi_node *const *arguments);

static smi_node **trace_nodes(smi_call *call, const sm_graph *graph, smi_node *const *arguments) {
    if (!smi_build_try(&call->builder, smi_refuse_effects_in_bodies(graph->flat)))
        return NULL;
    smi_annotated_graph whole = smi_graph_annotated(graph);
    smi_node **results = smi_retrace(&call->builder, &whole, arguments);
    if (results)
        list_effects(call, graph->flat, results + graph->flat->output_count);
    return results;
}

static smi_node **trace_call(smi_call *call, const sm_graph *graph, smi_node *const *arguments) {
    smi_builder *builder = &call->builder;
    const smi_graph *flat = graph->flat;
    smi_body *body;
    if (!smi_build_try(builder, smi_refuse_effects(flat)) || flat->output_count == 0 ||
        !smi_build_try(builder, smi_graph_handle_body(graph, &body)))
        return NULL;
    smi_node *tuple =
        smi_build_call(builder, body, (size_t)flat->input_count + flat->scalar_count, arguments);
    smi_node **results = smi_build_allocate(builder, flat->output_count, sizeof(smi_node *));
    for (uint32_t i = 0; results && i < flat->output_count; i++)
        results[i] = smi_result(builder, tuple, i);
    return results;
}

static sm_status trace(const char *name, tracing *way, const sm_graph *graph, sm_device *device,
                       size_t argument_count, const sm_tensor *arguments, size_t output_count,
                       sm_tensor *outputs) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, name);
    if (!graph) {
        smi_build_fail(builder, SM_ERROR_ARGUMENT, "the graph is NULL");
        return smi_call_return_all(&call, output_count, NULL, outputs);
    }
    const smi_graph *flat = graph->flat;
    expect_count(builder, "arguments", argument_count,
                 (size_t)flat->input_count + flat->scalar_count);
    expect_count(builder, "outputs", output_count, flat->output_count);
    if (smi_call_device(&call, device))
        smi_build_try(builder, smi_require_array(outputs, output_count));
    smi_node **taken = take_arguments(&call, flat, argument_count, arguments);
    smi_node **results = builder->status == SM_OK ? way(&call, graph, taken) : NULL;
    sm_status status = smi_call_return_all(&call, output_count, results, outputs);
    smi_free(taken);
    smi_free(results);
    return status;
}

sm_status sm_graph_apply(const sm_graph *graph, sm_device *device, size_t argument_count,
                         const sm_tensor *arguments, size_t output_count, sm_tensor *outputs) {
    return trace("graph_apply", trace_nodes, graph, device, argument_count, arguments, output_count,
                 outputs);
}

sm_status sm_graph_call(const sm_graph *graph, sm_device *device, size_t argument_count,
                        const sm_tensor *arguments, size_t output_count, sm_tensor *outputs) {
    return trace("graph_call", trace_call, graph, device, argument_count, arguments, output_count,
                 outputs);
}
