/* Looking at tensors' pending work without cutting it. */
#include "device_arena/cut.h"
#include "device_arena/growth.h"
#include "tensor/call.h"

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
    if (nodes && smi_call_operands(&call, count, tensors, nodes)) {
        smi_cut_flatten_nodes(call.device, count, nodes);
        if (smi_build_try(builder, smi_cut_trace(call.device, graph)))
            smi_graph_handle_hold_rules(*graph);
    }
    smi_free(nodes);
    return smi_call_end(&call);
}

int64_t sm_pending_ops(sm_tensor tensor) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "pending_ops");
    smi_node *node = smi_call_operand(&call, tensor);
    int64_t count = 0;
    if (node) {
        smi_flatten_begin(&call.device->flattener, builder->pool);
        count = smi_growth_add_pending(call.device, node);
        smi_build_try(builder, call.device->flattener.writer.status);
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
