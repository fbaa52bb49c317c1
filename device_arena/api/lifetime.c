/* When tensors end: keeping, releasing, and lifetime scopes. */
#include "device_arena/api/device_call.h"
#include "device_arena/api/error_tensor.h"
#include "device_arena/api/thread.h"

#include <stepmark/tensor.h>

sm_tensor sm_keep(sm_tensor tensor) {
    smi_call call;
    smi_builder *builder = smi_call_begin_without_nodes(&call, "keep");
    smi_handle *handle = smi_call_handle(&call, tensor);
    if (handle && handle->keeps == 0)
        smi_call_note_use(&call, handle, SMI_USE_KEEP);
    if (handle && handle->keeps == SMI_MAX_KEEPS)
        smi_build_fail(builder, SM_ERROR_LIMIT, "the tensor has been kept %u times", SMI_MAX_KEEPS);
    else if (handle && handle->keeps++ == 0)
        smi_handle_make_live(&call.device->trace.handles, handle);
    return smi_call_return_argument(&call, tensor);
}

void sm_release(sm_tensor tensor) {
    if (smi_is_error_tensor(tensor))
        return;
    smi_call call;
    smi_call_begin_without_nodes(&call, "release");
    smi_handle *handle = smi_call_handle(&call, tensor);
    if (handle && (handle->keeps == 0 || --handle->keeps == 0))
        smi_handle_free(&call.device->trace.handles, handle);
    smi_call_return_argument(&call, tensor);
}

void sm_lifetime_begin(void) {
    smi_thread_current()->lifetime_depth++;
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
            smi_handle_end_scope(&device->trace.handles, list, depth, count, survivors);
        pthread_mutex_unlock(&device->lock.mutex);
    }
    smi_origin_run_destructors();
    return SM_OK;
}
