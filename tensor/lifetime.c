/* When tensors end: keeping, releasing, lifetime scopes, and the mark. */
#include "device_arena/sync.h"
#include "tensor/call.h"
#include "tensor/error_tensor.h"
#include "tensor/thread.h"

#include <stepmark/device.h>
#include <stepmark/tensor.h>

sm_tensor sm_keep(sm_tensor tensor) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "keep");
    builder->status = SM_OK; /* making no node, it can do without an origin */
    smi_handle *handle = smi_call_handle(&call, tensor);
    if (handle && handle->keeps == SMI_MAX_KEEPS)
        smi_build_fail(builder, SM_ERROR_LIMIT, "the tensor has been kept %u times", SMI_MAX_KEEPS);
    else if (handle && handle->keeps++ == 0)
        smi_handle_make_live(call.device, handle);
    return smi_call_return_argument(&call, tensor);
}

void sm_release(sm_tensor tensor) {
    if (smi_is_error_tensor(tensor))
        return;
    smi_call call;
    smi_call_begin(&call, "release")->status = SM_OK;
    smi_handle *handle = smi_call_handle(&call, tensor);
    if (handle && (handle->keeps == 0 || --handle->keeps == 0))
        smi_handle_free(call.device, handle);
    smi_call_return_argument(&call, tensor);
}

void sm_lifetime_begin(void) {
    smi_thread_current()->lifetime_depth++;
}

/* Depths never fall along a list of temporaries, so those of the innermost scope are at its end. */
static void end_scope_on(sm_device *device, uint32_t list, uint32_t depth, size_t count,
                         const sm_tensor *survivors) {
    smi_handle *handles = device->handles.entries.items;
    uint32_t outside = handles[list].previous;
    while (outside != list && handles[outside].lifetime >= depth)
        outside = handles[outside].previous;
    for (size_t i = 0; i < count; i++) {
        smi_handle *survivor = smi_handle_find(device, survivors[i].id);
        if (survivor)
            survivor->survives = true;
    }
    for (uint32_t place = handles[list].previous; place != outside;) {
        smi_handle *handle = &handles[place];
        place = handle->previous;
        if (handle->survives)
            handle->lifetime = depth - 1;
        else
            smi_handle_free(device, handle);
    }
    for (size_t i = 0; i < count; i++) {
        smi_handle *survivor = smi_handle_find(device, survivors[i].id);
        if (survivor)
            survivor->survives = false;
    }
}

sm_status sm_lifetime_end(size_t count, const sm_tensor *survivors) {
    smi_thread *thread = smi_thread_current();
    if (thread->lifetime_depth == 0)
        return smi_report("lifetime_end", smi_fail(SM_ERROR_STATE, "no lifetime scope is open"));
    SMI_TRY(smi_report("lifetime_end", smi_require_array(survivors, count)));
    uint32_t depth = thread->lifetime_depth--;
    for (unsigned i = 0; i < SMI_MAX_DEVICES; i++) {
        sm_device *device = thread->temporaries[i].opening ? smi_device_lock_number(i + 1) : NULL;
        if (!device)
            continue;
        uint32_t list = smi_thread_list(thread, device);
        if (list)
            end_scope_on(device, list, depth, count, survivors);
        pthread_mutex_unlock(&device->lock);
    }
    smi_origin_run_destructors();
    return SM_OK;
}

static sm_status mark(sm_device *device) {
    SMI_TRY(smi_sync_oldest(device, SMI_MAX_WAITING_CUTS - 1));
    uint32_t list = smi_thread_list(smi_thread_current(), device);
    if (list)
        smi_handle_free_list(device, list);
    return smi_cut_step(device);
}

sm_status sm_mark_step(sm_device *device) {
    sm_status status = smi_device_lock(device);
    if (status == SM_OK) {
        status = mark(device);
        smi_device_unlock(device);
    }
    smi_report("mark_step", status);
    return smi_error_take_pending();
}
