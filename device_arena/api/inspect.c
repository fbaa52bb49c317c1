/* Looking at pending work without cutting it. */
#include "base/text.h"
#include "device_arena/api/device_call.h"

#include <inttypes.h>
#include <stepmark/export.h>

sm_status sm_graph_of(size_t count, const sm_tensor *tensors, sm_graph **graph) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "graph_of");
    if (graph)
        *graph = NULL;
    if (!graph || count == 0)
        smi_build_fail(builder, SM_ERROR_ARGUMENT,
                       graph ? "got no tensors; expected one or more"
                             : "the result pointer is NULL");
    smi_node **nodes = smi_build_allocate(builder, count, sizeof(smi_node *));
    if (graph && nodes && smi_call_operands(&call, count, tensors, nodes)) {
        smi_trace_flatten_nodes(&call.device->trace, count, nodes);
        if (smi_build_try(builder,
                          smi_graph_handle_flattened(&call.device->trace.flattener, graph)))
            smi_graph_handle_hold_rules(*graph);
    }
    smi_free(nodes);
    return smi_call_end(&call);
}

/* If an operand of the graph is an argument that was watched, or has a summary or one of the
 * library's rules behind it, replaces that argument by the alias that a gradient must meet. */
static void find_history(const smi_flattener *flattener, smi_node *operand, smi_node **arguments) {
    while (operand->op == SMI_OP_ALIAS &&
           (smi_flatten_keeps_alias(operand) ||
            !(operand->flags & (SMI_NODE_LEAF | SMI_NODE_SEVERED) || smi_has_rule(operand))))
        operand = smi_node_operands(operand)[0];
    const smi_graph graph = smi_graph_written(&flattener->writer);
    smi_graph_node node = smi_graph_at(&graph, smi_node_resolve(operand)->position);
    if (operand->op == SMI_OP_ALIAS && smi_op_is_argument(node.op))
        arguments[smi_graph_argument_number(&graph, &node)] = operand;
}

/* The inputs and then the scalars that `roots` depend on, for the caller to free. */
static smi_node **list_arguments(smi_call *call, size_t count, smi_node *const *roots,
                                 size_t argument_count) {
    const smi_flattener *flattener = &call->device->trace.flattener;
    smi_trace_flatten_nodes(&call->device->trace, count, roots);
    size_t input_count = flattener->inputs.count, total = input_count + flattener->scalars.count;
    if (smi_build_try(&call->builder, flattener->writer.status) && argument_count != total)
        smi_build_fail(&call->builder, SM_ERROR_ARGUMENT, "got %zu arguments; the graph has %zu",
                       argument_count, total);
    smi_node **found = smi_build_allocate(&call->builder, argument_count, sizeof(smi_node *));
    for (size_t i = 0; found && i < argument_count; i++)
        found[i] = i < input_count ? flattener->inputs.items[i]
                                   : flattener->scalars.items[i - input_count];
    for (size_t position = 0; found && position < flattener->nodes.count; position++) {
        const smi_node *node = flattener->nodes.items[position];
        for (uint32_t i = 0; i < smi_flatten_needed_operands(node); i++)
            find_history(flattener, smi_node_operands(node)[i], found);
    }
    return found;
}

sm_status sm_pending_arguments(size_t count, const sm_tensor *tensors, size_t argument_count,
                               sm_tensor *arguments) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "pending_arguments");
    if (count == 0)
        smi_build_fail(builder, SM_ERROR_ARGUMENT, "got no tensors; expected one or more");
    smi_node **roots = smi_build_allocate(builder, count, sizeof(smi_node *)), **found = NULL;
    if (roots && smi_call_operands(&call, count, tensors, roots))
        found = list_arguments(&call, count, roots, argument_count);
    sm_status status = smi_call_return_all(&call, argument_count, found, arguments);
    smi_free(roots);
    smi_free(found);
    return status;
}

/* Adds a node to the flattening in progress, and returns how many pending ops that brought. */
static int64_t add_pending(smi_flattener *flattener, smi_node *node) {
    size_t before = flattener->nodes.count - flattener->inputs.count;
    smi_flatten(flattener, node);
    return (int64_t)(flattener->nodes.count - flattener->inputs.count - before);
}

int64_t sm_pending_ops(sm_tensor tensor) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "pending_ops");
    smi_node *node = smi_call_operand(&call, tensor);
    int64_t count = 0;
    if (node) {
        smi_flatten_begin(&call.device->trace.flattener, builder->pool);
        count = add_pending(&call.device->trace.flattener, node);
        smi_build_try(builder, call.device->trace.flattener.writer.status);
    }
    return smi_call_end(&call) == SM_OK ? count : -1;
}

sm_status sm_scope_of(sm_tensor tensor, char **text) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "scope_of");
    if (text)
        *text = NULL;
    else
        smi_build_fail(builder, SM_ERROR_ARGUMENT, "the result pointer is NULL");
    const smi_handle *handle = smi_call_handle(&call, tensor);
    if (handle && text) {
        const smi_origin *origin = smi_node_resolve(handle->node)->origin;
        *text = smi_duplicate_string(origin ? origin->scope : "");
        smi_build_try(builder, *text ? SM_OK : SM_ERROR_MEMORY);
    }
    return smi_call_end(&call);
}

static void append_row(smi_text *text, smi_flattener *flattener, smi_node *node) {
    smi_type type = smi_node_type(node);
    smi_text_format(text, "%-24s %14zu  ", smi_type_name(type).text, smi_type_bytes(type));
    if (!node->value)
        smi_text_format(text, "%-9s %10" PRId64, "pending", add_pending(flattener, node));
    else
        smi_text_format(text, "%-9s %10d",
                        node->value->promiser  ? "marked"
                        : node->value->failure ? "failed"
                                               : "computed",
                        0);
    if (node->origin && *node->origin->scope) {
        smi_text_append(text, "  ");
        smi_text_append_quoted(text, node->origin->scope);
    }
    smi_text_append(text, "\n");
}

/* Work that several tensors share is counted for the first, so the column adds up. */
static sm_status write_report(smi_trace *trace, char **result) {
    smi_text text = {0};
    smi_text_format(&text, "%-24s %14s  %-9s %10s  %s\n", "type", "bytes", "state", "ops", "scope");
    smi_flattener *flattener = &trace->flattener;
    smi_flatten_begin(flattener, &trace->nodes);
    size_t count = 0, bytes = 0;
    for (smi_handle *handle = NULL; (handle = smi_handle_next_live(&trace->handles, handle));
         count++) {
        append_row(&text, flattener, smi_node_resolve(handle->node));
        bytes += smi_type_bytes(smi_node_type(handle->node));
    }
    smi_text_format(&text, "live tensors: %zu, bytes: %zu, pending ops: %zu\n", count, bytes,
                    flattener->nodes.count - flattener->inputs.count);
    text.failed |= flattener->writer.status != SM_OK;
    return smi_text_finish(&text, result);
}

sm_status sm_live_tensor_report(sm_device *device, char **text) {
    smi_call call;
    if (smi_call_begin_text(&call, "live_tensor_report", device, text))
        smi_build_try(&call.builder, write_report(&device->trace, text));
    return smi_call_end(&call);
}
