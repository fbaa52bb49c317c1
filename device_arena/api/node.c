/* The public view of nodes: walking them, and their metadata. Users never see an
 * alias, only the node that it stands for. */
#include "device_arena/api/device_call.h"

#include <stepmark/node.h>

static uint32_t operand_count(const smi_node *node) {
    return smi_node_has_marker(node) ? 0 : node->operand_count;
}

static smi_node *begin_on_node(smi_call *call, const char *name, sm_node node) {
    smi_call_begin(call, name);
    const smi_handle *handle = smi_call_node_handle(call, node.id);
    return handle ? handle->node : NULL;
}

static smi_node *begin_on_tensor(smi_call *call, const char *name, sm_tensor tensor) {
    smi_call_begin(call, name);
    const smi_handle *handle = smi_call_handle(call, tensor);
    return handle ? smi_node_resolve(handle->node) : NULL;
}

static sm_status return_node(smi_call *call, smi_node *node, sm_node *result) {
    if (result)
        *result = (sm_node){0};
    else
        smi_build_fail(&call->builder, SM_ERROR_ARGUMENT, "the result pointer is NULL");
    if (node && result &&
        smi_build_try(&call->builder, smi_handles_reserve(&call->device->trace.handles, 1)))
        result->id = smi_handle_id(
            &call->device->trace.handles,
            smi_handle_new_node(&call->device->trace.handles, smi_node_resolve(node)));
    return smi_call_end(call);
}

sm_status sm_node_of(sm_tensor tensor, sm_node *node) {
    smi_call call;
    smi_call_begin(&call, "node_of");
    smi_handle *handle = smi_call_handle(&call, tensor);
    return return_node(&call, handle && smi_call_unshare(&call, handle) ? handle->node : NULL,
                       node);
}

void sm_node_release(sm_node node) {
    smi_call call;
    smi_call_begin_without_nodes(&call, "node_release");
    smi_handle *handle = smi_call_node_handle(&call, node.id);
    if (handle)
        smi_handle_free(&call.device->trace.handles, handle);
    smi_call_end(&call);
}

const char *sm_node_op(sm_node node) {
    smi_call call;
    const smi_node *found = begin_on_node(&call, "node_op", node);
    const char *name = NULL;
    if (found)
        name = smi_ops[found->value && operand_count(found) == 0 ? SMI_OP_INPUT : found->op].name;
    smi_call_end(&call);
    return name;
}

size_t sm_node_operand_count(sm_node node) {
    smi_call call;
    const smi_node *found = begin_on_node(&call, "node_operand_count", node);
    size_t count = found ? operand_count(found) : 0;
    smi_call_end(&call);
    return count;
}

sm_status sm_node_operand(sm_node node, size_t index, sm_node *operand) {
    smi_call call;
    smi_node *found = begin_on_node(&call, "node_operand", node);
    if (found && index >= operand_count(found))
        found =
            smi_build_fail(&call.builder, SM_ERROR_ARGUMENT,
                           "got operand %zu of a node that has %u", index, operand_count(found));
    return return_node(&call, found ? smi_node_operands(found)[index] : NULL, operand);
}

size_t sm_node_tensors(sm_node node, sm_tensor *tensors, size_t capacity) {
    smi_call call;
    const smi_node *found = begin_on_node(&call, "node_tensors", node);
    size_t count = 0;
    if (found && smi_build_try(&call.builder, smi_require_array(tensors, capacity))) {
        const smi_handles *handles = &call.device->trace.handles;
        for (const smi_handle *holder = NULL;
             (holder = smi_handle_next_holder(handles, found, holder)); count++)
            if (count < capacity)
                tensors[count].id = smi_handle_id(handles, holder);
    }
    smi_call_end(&call);
    return count;
}

static bool has_key(smi_call *call, const char *key) {
    if (!key)
        smi_build_fail(&call->builder, SM_ERROR_ARGUMENT, "the key is NULL");
    return key != NULL;
}

static sm_status set_metadata(smi_call *call, smi_node *node, const char *key, void *pointer,
                              sm_destructor destructor) {
    if (node && has_key(call, key))
        smi_build_try(&call->builder,
                      smi_origin_set_metadata(&node->origin, key, pointer, destructor));
    return smi_call_end(call);
}

static void *get_metadata(smi_call *call, const smi_node *node, const char *key) {
    void *pointer = node && has_key(call, key) ? smi_origin_metadata(node->origin, key) : NULL;
    smi_call_end(call);
    return pointer;
}

sm_status sm_node_set_metadata(sm_node node, const char *key, void *pointer,
                               sm_destructor destructor) {
    smi_call call;
    return set_metadata(&call, begin_on_node(&call, "node_set_metadata", node), key, pointer,
                        destructor);
}

sm_status sm_set_metadata(sm_tensor tensor, const char *key, void *pointer,
                          sm_destructor destructor) {
    smi_call call;
    return set_metadata(&call, begin_on_tensor(&call, "set_metadata", tensor), key, pointer,
                        destructor);
}

void *sm_node_metadata(sm_node node, const char *key) {
    smi_call call;
    return get_metadata(&call, begin_on_node(&call, "node_metadata", node), key);
}

void *sm_metadata(sm_tensor tensor, const char *key) {
    smi_call call;
    return get_metadata(&call, begin_on_tensor(&call, "metadata", tensor), key);
}

bool sm_owns_metadata(sm_tensor tensor, const char *key) {
    smi_call call;
    smi_call_begin(&call, "owns_metadata");
    const smi_handle *handle = smi_call_handle(&call, tensor);
    const smi_node *node =
        handle && has_key(&call, key) && handle->keeps <= 1 ? handle->node : NULL;
    while (node && node->references == 1 && node->op == SMI_OP_ALIAS)
        node = smi_node_operands(node)[0];
    bool owns = node && node->references == 1 && smi_origin_owns_metadata(node->origin, key);
    smi_call_end(&call);
    return owns;
}
