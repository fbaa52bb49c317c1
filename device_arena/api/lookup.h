/* What the files of this folder may do in an op call, and the ops may not: reach the device and its
 * handles. */
#ifndef SMI_DEVICE_ARENA_API_LOOKUP_H
#define SMI_DEVICE_ARENA_API_LOOKUP_H

#include "device_arena/api/call.h"
#include "device_arena/device.h"

/* As smi_call_device, but never an occasion for an automatic cut. */
bool smi_call_lock(smi_call *call, sm_device *device);

/* A tensor's entry, even if its value is an error. It is valid until the call makes a handle. */
smi_handle *smi_call_handle(smi_call *call, sm_tensor tensor);

/* The same for a node's handle. */
smi_handle *smi_call_node_handle(smi_call *call, uint64_t id);

/* Tells a capture, if one is in progress, what the call does with a tensor. NULL is ignored. */
static inline void smi_call_note_use(const smi_call *call, smi_handle *handle, smi_use use) {
    if (handle && SMI_UNLIKELY(call->device->trace.capture))
        smi_capture_note_use(call->device->trace.capture, call->thread, handle, use);
}

/* As smi_handle_unshare. False after a failure. */
bool smi_call_unshare(smi_call *call, smi_handle *handle);

/* Syncs and waits for a node that the caller has retained, and gives its value, which may have
 * failed. Suspends. NULL after a failure. */
smi_value *smi_call_compute(smi_call *call, smi_node *node);

/* Begins a call that is about a device as a whole, and makes no node. False after a failure. */
static inline bool smi_call_begin_on(smi_call *call, const char *name, sm_device *device) {
    smi_call_begin(call, name)->status = SM_OK; /* it can do without an origin */
    return smi_call_lock(call, device);
}

/* The same for one that gives a text. */
static inline bool smi_call_begin_text(smi_call *call, const char *name, sm_device *device,
                                       char **text) {
    if (text)
        *text = NULL;
    if (smi_call_begin_on(call, name, device) && !text)
        smi_build_fail(&call->builder, SM_ERROR_ARGUMENT, "the result pointer is NULL");
    return call->builder.status == SM_OK;
}

#endif
