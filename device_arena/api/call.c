/* The frame of a public op. Every traced op passes through here, so the sound path is kept short.
 */
#include "device_arena/api/call.h"

#include "device_arena/api/error_tensor.h"
#include "device_arena/api/lookup.h"
#include "device_arena/api/thread.h"

#include <string.h>

smi_builder *smi_call_begin(smi_call *call, const char *name) {
    smi_thread *thread = smi_thread_current();
    *call = (smi_call){.name = name, .thread = thread};
    if (SMI_UNLIKELY(thread->origin_is_stale))
        call->builder.status = smi_thread_refresh_origin(thread);
    call->builder.origin = smi_origin_retain(thread->origin);
    call->builder.no_gradient = thread->no_gradient_depth > 0;
    return &call->builder;
}

bool smi_call_device(smi_call *call, sm_device *device) {
    bool is_first = !call->device;
    return smi_call_lock(call, device) &&
           (!is_first || !device->trace.pacer.is_due || smi_call_cut(call));
}

const smi_node *smi_call_peek(smi_call *call, sm_tensor tensor) {
    smi_handle *handle = smi_call_handle(call, tensor);
    smi_call_note_use(call, handle, SMI_USE_SHAPE);
    return handle ? handle->node : NULL;
}

bool smi_call_is_watched(smi_call *call, sm_tensor tensor) {
    smi_handle *handle = smi_call_handle(call, tensor);
    smi_call_note_use(call, handle, SMI_USE_GRADIENT);
    return handle && handle->watched;
}

smi_node *smi_call_operand(smi_call *call, sm_tensor tensor) {
    smi_handle *handle = smi_call_source(call, tensor);
    if (!handle)
        return NULL;
    const smi_value *value = smi_node_resolve(handle->node)->value;
    if (value && (!smi_build_try(&call->builder, smi_value_check(value)) ||
                  (SMI_UNLIKELY(value->writers > 0) && !smi_call_unshare(call, handle))))
        return NULL;
    handle->used_serial = handle->node->serial;
    smi_call_note_use(call, handle, SMI_USE_VALUE);
    return handle->node;
}

bool smi_call_operands(smi_call *call, size_t count, const sm_tensor *tensors, smi_node **nodes) {
    if (call->builder.status == SM_OK)
        call->builder.status = smi_require_array(tensors, count);
    for (size_t i = 0; i < count && call->builder.status == SM_OK; i++)
        nodes[i] = smi_call_operand(call, tensors[i]);
    return call->builder.status == SM_OK;
}

uint64_t smi_call_step(const smi_call *call) {
    return call->device->trace.step;
}

sm_random_state smi_call_random_state(const smi_call *call) {
    return call->device->trace.random;
}

void smi_call_count_draw(smi_call *call) {
    call->device->trace.random.counter++;
}

bool smi_call_reserve_effects(smi_call *call, size_t count) {
    bool has_room = count == 0 || smi_vector_reserve(&call->device->trace.effects, count);
    return smi_build_try(&call->builder, has_room ? SM_OK : SM_ERROR_MEMORY);
}

void smi_call_add_effect(smi_call *call, smi_node *node) {
    smi_effects *effects = &call->device->trace.effects;
    effects->items[effects->count++] = smi_node_retain(node);
}

smi_node *smi_call_hand_on(smi_call *call, smi_node *node) {
    if (SMI_UNLIKELY(!node))
        return smi_build_fail(&call->builder, SM_ERROR_INTERNAL, "the op has no result");
    /* An untracked float is stopped too, since its graph may be applied to watched tensors. */
    bool leaks_history = call->builder.no_gradient && !(node->flags & SMI_NODE_BARRIER) &&
                         smi_dtype_in((sm_dtype)node->dtype, SMI_FLOAT);
    return leaks_history ? smi_stop_gradient(&call->builder, node) : node;
}

/* Makes sure that `count` temporaries can be made. Returns their list, or 0 after a failure. */
static uint32_t reserve_temporaries(smi_call *call, size_t count) {
    if (SMI_UNLIKELY(call->builder.status != SM_OK))
        return 0;
    if (SMI_UNLIKELY(!smi_thread_list(call->thread, call->device)) &&
        !smi_build_try(&call->builder, smi_thread_create_list(call->thread, call->device)))
        return 0;
    return smi_build_try(&call->builder, smi_handles_reserve(&call->device->trace.handles, count))
               ? smi_thread_list(call->thread, call->device)
               : 0;
}

bool smi_call_reserve(smi_call *call, size_t count) {
    return reserve_temporaries(call, count) != 0;
}

sm_tensor smi_call_wrap(smi_call *call, smi_node *node) {
    node = smi_call_hand_on(call, node);
    if (node &&
        SMI_UNLIKELY(smi_growth_is_suspect(&call->device->trace.growth, call->builder.pool)) &&
        call->builder.status == SM_OK)
        call->builder.status = smi_growth_check(&call->device->trace.growth);
    uint32_t list = reserve_temporaries(call, 1);
    if (!list)
        return (sm_tensor){0};
    smi_pacer *pacer = &call->device->trace.pacer;
    if (SMI_UNLIKELY(call->builder.pool->node_count > pacer->watch_above))
        smi_pacer_note_op(pacer, node);
    smi_handle *handle = smi_handle_new_temporary(&call->device->trace.handles, list,
                                                  call->thread->lifetime_depth, node);
    return (sm_tensor){smi_handle_id(&call->device->trace.handles, handle)};
}

/* An index fault comes long after its op was traced, and should name what the user called. */
static void name_indexing_nodes(const smi_call *call) {
    for (smi_node *node = call->builder.made; node; node = node->next)
        if (SMI_UNLIKELY(smi_op_takes_indices((smi_op)node->op)) && call->name &&
            strcmp(call->name, smi_ops[node->op].name) != 0)
            smi_origin_name_call(&node->origin, call->name);
}

sm_status smi_call_end_quietly(smi_call *call) {
    if (call->builder.status == SM_OK)
        name_indexing_nodes(call);
    smi_builder_end(&call->builder);
    if (call->builder.origin)
        smi_origin_release(call->builder.origin);
    if (call->device)
        smi_device_unlock(call->device);
    return call->builder.status;
}

sm_status smi_call_end(smi_call *call) {
    /* An error that is passed on names its op already. */
    return smi_report(call->passed_on.id ? NULL : call->name, smi_call_end_quietly(call));
}

sm_tensor smi_call_return(smi_call *call, smi_node *result) {
    sm_tensor tensor = smi_call_wrap(call, result);
    sm_status status = smi_call_end_quietly(call);
    if (status == SM_OK)
        return tensor;
    if (!call->passed_on.id)
        smi_error_set("%s: %s", call->name, smi_error_text());
    smi_error_make_pending(status);
    return call->passed_on.id ? call->passed_on : smi_error_tensor_create(status);
}

sm_status smi_call_return_all(smi_call *call, size_t count, smi_node *const *results,
                              sm_tensor *tensors) {
    if (call->builder.status == SM_OK)
        call->builder.status = smi_require_array(tensors, count);
    size_t made = 0;
    while (made < count && call->builder.status == SM_OK) {
        tensors[made] = smi_call_wrap(call, results[made]);
        made += call->builder.status == SM_OK;
    }
    while (call->builder.status != SM_OK && made > 0)
        smi_handle_free(&call->device->trace.handles,
                        smi_handle_find(&call->device->trace.handles, tensors[--made].id));

    sm_status status = smi_call_end(call);
    if (status != SM_OK && tensors) {
        sm_tensor error = call->passed_on.id ? call->passed_on : smi_error_tensor_create(status);
        for (size_t i = 0; i < count; i++)
            tensors[i] = error;
    }
    return status;
}

void smi_call_suspend(smi_call *call) {
    smi_lock_suspend(&call->device->lock);
}

void smi_call_resume(smi_call *call) {
    smi_lock_resume(&call->device->lock);
}
