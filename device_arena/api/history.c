/* The tracer's knowledge of history, for gradients. */
#include "device_arena/api/history.h"

#include "device_arena/device.h"

uint64_t smi_call_mark_serial(const smi_call *call) {
    return call->device->trace.mark_serial;
}

smi_node *smi_call_leaf_of(const smi_call *call, uint64_t id) {
    const smi_handle *handle = smi_handle_find(&call->device->trace.handles, id);
    return handle && handle->watched ? handle->node : NULL;
}

bool smi_call_was_used_unwatched(const smi_call *call, const smi_node *leaf) {
    const smi_handle *handle = smi_handle_find(&call->device->trace.handles,
                                               (uint64_t)smi_node_attributes(leaf)[SMI_LEAF_OWNER]);
    return handle && handle->was_used_unwatched;
}

void smi_call_visit_severed(const smi_call *call, const smi_node *severed,
                            smi_severance_visitor *visit, void *context) {
    smi_trace *trace = &call->device->trace;
    const smi_summary *summary = smi_summary_of(severed);
    for (size_t i = 0; i < summary->count; i++) {
        smi_dependency dependency = summary->dependencies[i];
        const smi_node *leaf = smi_call_leaf_of(call, dependency.tensor);
        if (dependency.tensor == 0)
            visit(context, NULL, SMI_SEVERED_BY_OTHER_THREAD);
        else if (leaf && smi_dependency_is_present(&trace->handles, dependency))
            visit(context, leaf, summary->is_of_copy ? SMI_SEVERED_BY_COPY : SMI_SEVERED_BY_MARK);
        else if (leaf && dependency.serial == 0 && summary->step == trace->step)
            visit(context, leaf, SMI_SEVERED_AFTER_UPDATE);
    }
}

void smi_call_visit_dropped(smi_call *call, size_t count, const uint64_t *serials,
                            smi_dropped_visitor *visit, void *context) {
    smi_build_try(&call->builder, smi_history_visit_uses(&call->device->trace.history, count,
                                                         serials, visit, context));
}

void smi_call_note_loss(smi_call *call, smi_node *loss) {
    if (call->device->trace.capture)
        smi_capture_note_loss(call->device->trace.capture, call->thread, loss);
}

void smi_call_note_gradient(smi_call *call, uint64_t serial_before, sm_tensor tensor,
                            smi_node *output, const smi_node *leaf) {
    smi_pacer_note_gradient(&call->device->trace.pacer,
                            &(smi_pacer_gradient){serial_before, tensor.id, output, leaf});
}
