/* The rare paths of finding an op call's device and handles. */
#include "device_arena/api/lookup.h"

#include "device_arena/api/error_tensor.h"
#include "device_arena/trace/sync.h"

#include <stdatomic.h>
#include <stepmark/device.h>

bool smi_call_lock(smi_call *call, sm_device *device) {
    if (call->builder.status != SM_OK)
        return false;
    if (call->device && call->device != device)
        smi_build_fail(&call->builder, SM_ERROR_DEVICE, "got a tensor on another device, %s",
                       smi_device_name(call->device));
    else if (!call->device && smi_build_try(&call->builder, smi_device_lock(device))) {
        call->device = device;
        call->builder.pool = &device->trace.nodes;
    }
    return call->builder.status == SM_OK;
}

static _Atomic(sm_blocking_callback) blocking_callback;

void sm_set_blocking_callback(sm_blocking_callback callback) {
    atomic_store(&blocking_callback, callback);
}

typedef struct {
    sm_device *device;
    sm_status status;
} automatic_cut;

static void make_cut(void *context) {
    automatic_cut *cut = context;
    cut->status = smi_device_lock(cut->device);
    if (cut->status != SM_OK)
        return;
    cut->status = smi_sync_automatically(&cut->device->trace);
    smi_device_unlock(cut->device);
}

/* The call leaves its device altogether, since an interpreter that is exiting may end the thread in
 * the callback. */
bool smi_call_cut(smi_call *call) {
    sm_blocking_callback callback = atomic_load(&blocking_callback);
    if (!callback)
        return smi_build_try(&call->builder, smi_sync_automatically(&call->device->trace));
    automatic_cut cut = {call->device, SM_OK};
    pthread_mutex_unlock(&call->device->lock.mutex);
    call->device = NULL;
    callback(make_cut, &cut);
    return smi_build_try(&call->builder, cut.status) && smi_call_lock(call, cut.device);
}

static void fail_stale(smi_call *call, uint64_t id) {
    smi_build_fail(&call->builder, SM_ERROR_HANDLE,
                   id == 0 ? "the handle is zeroed; expected one from the library"
                           : "the handle is stale: it was released, its device was closed, or it "
                             "was a temporary that ended at a mark or with its scope (sm_keep "
                             "prevents that)");
}

/* Two devices are never locked at once, so this one is left while the other is looked at. */
static void fail_foreign(smi_call *call, uint64_t id) {
    smi_lock_suspend(&call->device->lock);
    sm_device *other = smi_device_lock_number(smi_id_device(id));
    if (other && smi_handle_find(&other->trace.handles, id))
        smi_build_fail(&call->builder, SM_ERROR_DEVICE,
                       "got tensors on %s and %s; expected one device",
                       smi_device_name(call->device), smi_device_name(other));
    else
        fail_stale(call, id);
    if (other)
        pthread_mutex_unlock(&other->lock.mutex);
    smi_lock_resume(&call->device->lock);
}

void smi_call_refuse_id(smi_call *call, uint64_t id) {
    if (smi_is_error_tensor((sm_tensor){id})) {
        call->builder.status = smi_error_tensor_raise((sm_tensor){id});
        call->passed_on.id = id;
    } else if (call->device && call->device->number != smi_id_device(id)) {
        fail_foreign(call, id);
    } else {
        fail_stale(call, id);
    }
}
