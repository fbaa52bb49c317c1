/* Changing what a tensor stands for: assigning to it, and watching it. */
#include "device_arena/api/device_call.h"
#include "device_arena/trace/sync.h"

#include <stepmark/gradient.h>
#include <stepmark/tensor.h>

/* The node that a target is to get, retained; NULL after a failure. */
static smi_node *prepare(smi_call *call, sm_tensor target, smi_node *value) {
    const smi_handle *handle = smi_call_handle(call, target);
    value = smi_call_hand_on(call, value);
    if (!handle || !value)
        return NULL;
    if (value->dtype != handle->node->dtype)
        return smi_build_fail(&call->builder, SM_ERROR_DTYPE,
                              "got %s for a target of %s; expected the same dtype",
                              smi_type_name(smi_node_type(value)).text,
                              smi_type_name(smi_node_type(handle->node)).text);
    if (!handle->watched)
        return smi_node_retain(value);
    smi_node *leaf = smi_handle_make_leaf(&call->device->trace.handles, handle, value, 0);
    smi_build_try(&call->builder, leaf ? SM_OK : SM_ERROR_MEMORY);
    return leaf;
}

bool smi_call_assign(smi_call *call, size_t count, const sm_tensor *targets,
                     smi_node *const *values) {
    smi_node *one;
    smi_node **nodes = count == 1 ? &one : smi_build_allocate(&call->builder, count, sizeof one);
    size_t prepared = 0;
    while (prepared < count && call->builder.status == SM_OK &&
           (nodes[prepared] = prepare(call, targets[prepared], values[prepared])))
        prepared++;
    for (size_t i = 0; i < prepared; i++) {
        if (prepared == count) {
            smi_handle *target = smi_call_handle(call, targets[i]);
            smi_handle_set_node(&call->device->trace.handles, target, nodes[i]);
            smi_call_note_use(call, target, SMI_USE_ASSIGN);
            if (target->watched)
                smi_pacer_note_update(&call->device->trace.pacer, target, false);
        }
        smi_node_release(call->builder.pool, nodes[i]);
    }
    if (nodes != &one)
        smi_free(nodes);
    return call->builder.status == SM_OK;
}

void smi_call_note_optimizer(smi_call *call, sm_tensor first) {
    smi_handle *handle = smi_call_handle(call, first);
    if (!handle)
        return;
    handle->pace.leads_optimizer = true;
    smi_pacer_note_setup(&call->device->trace.pacer, handle);
}

void smi_call_note_update(smi_call *call, sm_tensor first) {
    smi_handle *handle = smi_call_handle(call, first);
    if (handle)
        smi_pacer_note_update(&call->device->trace.pacer, handle, true);
}

sm_status smi_call_end_update(smi_call *call) {
    if (call->builder.status == SM_OK && call->device->trace.pacer.is_due) {
        smi_builder_end(&call->builder); /* or its nodes would count as still in use */
        smi_sync_after_update(&call->device->trace);
    }
    return smi_call_end(call);
}

sm_status sm_assign(sm_tensor target, sm_tensor value) {
    smi_call call;
    smi_call_begin(&call, "assign");
    smi_call_handle(&call, target);
    smi_node *node = smi_call_operand(&call, value);
    smi_call_assign(&call, 1, &target, &node);
    return smi_call_end_update(&call);
}

static sm_status watch(sm_device *device, smi_handle *handle) {
    const smi_node *node = handle->node;
    SMI_TRY(smi_handle_unshare(&device->trace.handles, handle));
    SMI_TRY(smi_dtype_require((sm_dtype)node->dtype, SMI_FLOAT));
    bool only_queried = handle->used_serial == node->serial && !(node->flags & SMI_NODE_USED);
    smi_node *leaf = smi_handle_make_leaf(&device->trace.handles, handle, handle->node,
                                          only_queried ? 0 : handle->used_serial);
    if (!leaf)
        return SM_ERROR_MEMORY;
    smi_handle_set_node(&device->trace.handles, handle, leaf);
    smi_node_release(&device->trace.nodes, leaf);
    handle->watched = true;
    smi_pacer_note_setup(&device->trace.pacer, handle);
    return SM_OK;
}

sm_tensor sm_watch(sm_tensor tensor) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "watch");
    smi_handle *handle = smi_call_handle(&call, tensor);
    smi_call_note_use(&call, handle, SMI_USE_WATCH);
    if (handle && !handle->watched)
        smi_build_try(builder, watch(call.device, handle));
    return smi_call_return_argument(&call, tensor);
}

sm_tensor sm_unwatch(sm_tensor tensor) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "unwatch");
    smi_handle *handle = smi_call_handle(&call, tensor);
    smi_call_note_use(&call, handle, SMI_USE_WATCH);
    if (handle && handle->watched) {
        /* The node under the leaf may have a history of its own, which the leaf was hiding. */
        smi_node *node = smi_node_resolve(handle->node);
        if (node->flags & SMI_NODE_TRACKED)
            node = smi_stop_gradient(builder, node);
        if (node) {
            smi_handle_set_node(&call.device->trace.handles, handle, node);
            handle->watched = false;
        }
    }
    return smi_call_return_argument(&call, tensor);
}
