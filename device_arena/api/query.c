/* What is known of a tensor without computing it. */
#include "device_arena/api/device_call.h"

#include <stepmark/gradient.h>
#include <stepmark/tensor.h>

typedef struct {
    sm_device *device;
    smi_type type;
    int64_t dims[SM_MAX_RANK];
    bool is_pending, is_watched, needs_gradient;
} facts;

/* `use` is the fact that the caller wants, if a replay must check it. */
static sm_status look_up(const char *function, sm_tensor tensor, smi_use use, facts *found) {
    smi_call call;
    smi_call_begin(&call, function);
    /* Not as an operand, since asking is no use that would make a later sm_watch late. */
    smi_handle *handle = smi_call_handle(&call, tensor);
    smi_call_note_use(&call, handle, use);
    smi_node *node = handle ? handle->node : NULL;
    const smi_value *value = node ? smi_node_resolve(node)->value : NULL;
    *found = (facts){0};
    if (node && (!value || smi_build_try(&call.builder, smi_value_check(value)))) {
        found->device = call.device;
        found->type = (smi_type){(sm_dtype)node->dtype, node->rank, found->dims};
        smi_copy_words(found->dims, smi_node_dims(node), node->rank);
        found->is_pending = !smi_node_is_computed(node);
        found->is_watched = handle->watched;
        found->needs_gradient = node->flags & SMI_NODE_TRACKED;
    }
    return smi_call_end(&call);
}

sm_status sm_check(sm_tensor tensor) {
    facts found;
    sm_status status = look_up("check", tensor, SMI_USE_NONE, &found);
    if (status != SM_OK)
        sm_clear_error();
    return status;
}

sm_device *sm_device_of(sm_tensor tensor) {
    facts found;
    look_up("device_of", tensor, SMI_USE_NONE, &found);
    return found.device;
}

sm_dtype sm_dtype_of(sm_tensor tensor) {
    facts found;
    look_up("dtype_of", tensor, SMI_USE_NONE, &found);
    return found.type.dtype;
}

size_t sm_shape(sm_tensor tensor, int64_t *lengths, size_t capacity) {
    facts found;
    if (smi_report("shape", smi_require_array(lengths, capacity)) != SM_OK)
        return 0;
    look_up("shape", tensor, SMI_USE_SHAPE, &found);
    smi_copy_words(lengths, found.dims, (int)SMI_MIN((size_t)found.type.rank, capacity));
    return (size_t)found.type.rank;
}

int64_t sm_length(sm_tensor tensor, int64_t axis) {
    facts found;
    int resolved;
    if (look_up("length", tensor, SMI_USE_SHAPE, &found) != SM_OK ||
        smi_report("length", smi_axis_resolve(axis, found.type.rank, &resolved)) != SM_OK)
        return -1;
    return found.dims[resolved];
}

int64_t sm_size(sm_tensor tensor) {
    facts found;
    return look_up("size", tensor, SMI_USE_SHAPE, &found) == SM_OK ? smi_type_size(found.type) : -1;
}

bool sm_is_pending(sm_tensor tensor) {
    facts found;
    look_up("is_pending", tensor, SMI_USE_NONE, &found);
    return found.is_pending;
}

bool sm_is_watched(sm_tensor tensor) {
    facts found;
    look_up("is_watched", tensor, SMI_USE_STATUS, &found);
    return found.is_watched;
}

bool sm_needs_gradient(sm_tensor tensor) {
    facts found;
    look_up("needs_gradient", tensor, SMI_USE_GRADIENT, &found);
    return found.needs_gradient;
}
