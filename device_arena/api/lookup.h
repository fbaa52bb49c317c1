/* Finding the device and the handles of an op call. This is for the files of this folder: the ops
 * see only call.h. Every traced op comes this way, so the sound path is inline. */
#ifndef SMI_DEVICE_ARENA_API_LOOKUP_H
#define SMI_DEVICE_ARENA_API_LOOKUP_H

#include "device_arena/api/call_state.h"
#include "device_arena/device.h"

/* Locks the call's device, unless it has done so. False after a failure. */
bool smi_call_lock(smi_call *call, sm_device *device);

/* Fails the call, with the reason why an id is not that of a handle of its device. */
SMI_COLD void smi_call_refuse_id(smi_call *call, uint64_t id);

static inline smi_handle *smi_call_find(smi_call *call, uint64_t id, bool of_tensor) {
    if (SMI_UNLIKELY(call->builder.status != SM_OK))
        return NULL;
    if (!call->device && (call->device = smi_device_lock_number(smi_id_device(id))))
        call->builder.pool = &call->device->trace.nodes;
    smi_handle *handle = call->device ? smi_handle_find(&call->device->trace.handles, id) : NULL;
    if (handle && smi_handle_is_tensor(handle) == of_tensor)
        return handle;
    smi_call_refuse_id(call, id);
    return NULL;
}

/* A tensor's entry, even if its value is an error. It is valid until the call makes a handle. */
static inline smi_handle *smi_call_handle(smi_call *call, sm_tensor tensor) {
    return smi_call_find(call, tensor.id, true);
}

/* The same for a node's handle. */
static inline smi_handle *smi_call_node_handle(smi_call *call, uint64_t id) {
    return smi_call_find(call, id, false);
}

/* Makes the automatic cut that is due. It comes as a call takes its device, while that has borrowed
 * no node yet. False after a failure. */
SMI_COLD bool smi_call_cut(smi_call *call);

/* As smi_call_handle, for a tensor whose value is to be used. An automatic cut may come first. */
static inline smi_handle *smi_call_source(smi_call *call, sm_tensor tensor) {
    bool is_first = !call->device;
    smi_handle *handle = smi_call_handle(call, tensor);
    if (!handle || !is_first || !SMI_UNLIKELY(call->device->trace.pacer.is_due))
        return handle;
    return smi_call_cut(call) ? smi_call_handle(call, tensor) : NULL;
}

/* Tells a capture, if one is in progress, what the call does with a tensor. NULL is ignored. */
static inline void smi_call_note_use(const smi_call *call, smi_handle *handle, smi_use use) {
    if (handle && SMI_UNLIKELY(call->device->trace.capture))
        smi_capture_note_use(call->device->trace.capture, call->thread, handle, use);
}

/* As smi_handle_unshare. False after a failure. */
static inline bool smi_call_unshare(smi_call *call, smi_handle *handle) {
    return smi_build_try(&call->builder, smi_handle_unshare(&call->device->trace.handles, handle));
}

#endif
