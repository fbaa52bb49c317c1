/* The public ways into a device's cache: taking a graph out, and compiling one ahead. */
#include "device_arena/cache.h"
#include "device_arena/explain.h"
#include "device_arena/speculation.h"

static sm_status find_graph(sm_device *device, sm_hash hash, sm_graph **graph) {
    smi_cache_entry *entry;
    SMI_TRY(smi_cache_require(device, hash, &entry));
    SMI_TRY(smi_graph_handle_copy(entry->trace, graph));
    smi_graph_handle_hold_rules(*graph);
    bool runs_widened = entry->widened && (smi_speculation_is_on(device) || !entry->plain);
    (*graph)->record =
        smi_graph_record_retain((runs_widened ? entry->widened : entry->plain)->record);
    return SM_OK;
}

sm_status sm_synced_graph(sm_device *device, sm_hash hash, sm_graph **graph) {
    if (!graph)
        return smi_report("synced_graph",
                          smi_fail(SM_ERROR_ARGUMENT, "the result pointer is NULL"));
    *graph = NULL;
    SMI_TRY(smi_report("synced_graph", smi_device_lock(device)));
    sm_status status = find_graph(device, hash, graph);
    smi_device_unlock(device);
    return smi_report("synced_graph", status);
}

static sm_status compile_ahead(sm_device *device, const sm_graph *graph) {
    if (!graph)
        return smi_fail(SM_ERROR_ARGUMENT, "the graph is NULL");
    sm_graph *trace;
    SMI_TRY(smi_graph_handle_copy(graph, &trace));
    sm_sync_event event = {sizeof event, smi_graph_hash(trace->flat), device->step, SM_CAUSE_NONE};
    smi_program *program;
    sm_status status = smi_cache_get(device, &event, trace, trace->flat, &program);
    smi_graph_handle_release(trace);
    if (status == SM_OK && event.compiled && device->settings.explains)
        smi_explain_on_stderr(device, event.hash);
    return status;
}

sm_status sm_compile(sm_device *device, const sm_graph *graph) {
    SMI_TRY(smi_report("compile", smi_device_lock(device)));
    sm_status status = compile_ahead(device, graph);
    smi_device_unlock(device);
    return smi_report("compile", status);
}
