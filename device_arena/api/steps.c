/* The public calls of a step's life: mark, sync, wait and discard. */
#include "device_arena/api/device_call.h"
#include "device_arena/api/thread.h"
#include "device_arena/trace/discard.h"
#include "device_arena/trace/sync.h"

#include <stepmark/device.h>

static sm_status mark(const smi_call *call) {
    smi_trace *trace = &call->device->trace;
    bool must_sync = trace->cuts.count >= SMI_MAX_WAITING_CUTS;
    SMI_TRY(smi_sync_oldest(trace, SMI_MAX_WAITING_CUTS - 1));
    uint32_t temporaries = smi_thread_list(call->thread, call->device);
    if (temporaries)
        smi_handle_free_list(&trace->handles, temporaries);
    SMI_TRY(smi_trace_mark(trace));
    if (!must_sync)
        return SM_OK;
    /* A loop that only marks has no other call that could tell it. */
    smi_runtime_retire(trace->runtime);
    return smi_runtime_take_report(trace->runtime);
}

sm_status sm_mark_step(sm_device *device) {
    smi_call call;
    if (smi_call_begin_on(&call, "mark_step", device))
        smi_build_try(&call.builder, mark(&call));
    smi_call_end(&call);
    return smi_error_take_pending();
}

sm_status sm_sync(sm_device *device) {
    smi_call call;
    if (smi_call_begin_on(&call, "sync", device)) {
        smi_runtime_retire(&device->runtime);
        if (smi_build_try(&call.builder, smi_sync_oldest(&device->trace, 0)))
            smi_build_try(&call.builder, smi_runtime_take_report(&device->runtime));
    }
    return smi_call_end(&call);
}

sm_status sm_wait(sm_device *device) {
    smi_call call;
    if (smi_call_begin_on(&call, "wait", device) &&
        smi_build_try(&call.builder,
                      smi_sync_await(&device->trace, device->runtime.queue.timeline.queued)))
        smi_build_try(&call.builder, smi_runtime_take_report(&device->runtime));
    return smi_call_end(&call);
}

sm_status sm_discard(sm_device *device) {
    smi_call call;
    if (smi_call_begin_on(&call, "discard", device))
        smi_build_try(&call.builder, smi_discard(&device->trace));
    return smi_call_end(&call);
}
