/* The public calls that ask a device what it holds and what it has done. */
#include "device_arena/api/device_call.h"
#include "device_arena/trace/explain.h"
#include "device_arena/trace/sync.h"

#include <stepmark/device.h>

const char *sm_device_name(sm_device *device) {
    smi_call call;
    smi_call_begin_on(&call, "device_name", device);
    return smi_call_end(&call) == SM_OK ? smi_device_name(device) : NULL;
}

uint64_t sm_step_count(sm_device *device) {
    smi_call call;
    uint64_t step = smi_call_begin_on(&call, "step_count", device) ? device->trace.step : 0;
    smi_call_end(&call);
    return step;
}

size_t sm_synced_hashes(sm_device *device, uint64_t step, sm_hash *hashes, size_t capacity) {
    smi_call call;
    size_t count = 0;
    if (smi_call_begin_on(&call, "synced_hashes", device) &&
        smi_build_try(&call.builder, smi_require_array(hashes, capacity)))
        count = smi_hash_log_list(device->trace.hash_log, step, hashes, capacity);
    smi_call_end(&call);
    return count;
}

size_t sm_live_tensors(sm_device *device, sm_tensor *tensors, size_t capacity) {
    smi_call call;
    size_t count = 0;
    if (smi_call_begin_on(&call, "live_tensors", device) &&
        smi_build_try(&call.builder, smi_require_array(tensors, capacity))) {
        smi_handles *handles = &device->trace.handles;
        for (const smi_handle *live = NULL; (live = smi_handle_next_live(handles, live)); count++)
            if (count < capacity)
                tensors[count].id = smi_handle_id(handles, live);
    }
    smi_call_end(&call);
    return count;
}

int64_t sm_counter(sm_device *device, const char *name) {
    smi_counter counter = name ? smi_counter_find(name) : SMI_COUNTER_COUNT;
    if (counter == SMI_COUNTER_COUNT)
        return -1;
    smi_call call;
    int64_t value = -1;
    /* Tracing an op should not pay for a counter, so that one is worked out here. */
    if (smi_call_begin_on(&call, "counter", device))
        value = counter == SMI_COUNTER_BYTES_IN_NODES
                    ? (int64_t)smi_trace_bytes(&device->trace)
                    : smi_counter_get(smi_trace_counters(&device->trace), counter);
    smi_call_end(&call);
    return value;
}

sm_status sm_explain_compile(sm_device *device, const sm_hash *hash, char **text) {
    smi_call call;
    if (!smi_call_begin_text(&call, "explain_compile", device, text))
        return smi_call_end(&call);
    const smi_cache *cache = &device->runtime.cache;
    if (hash || cache->by_use)
        smi_build_try(&call.builder, smi_explain(cache, hash ? *hash : cache->last_compiled, text));
    else
        smi_build_fail(&call.builder, SM_ERROR_STATE, "%s has compiled nothing",
                       smi_device_name(device));
    return smi_call_end(&call);
}

static sm_status find_graph(const smi_cache *cache, sm_hash hash, sm_graph **graph) {
    if (!graph)
        return smi_fail(SM_ERROR_ARGUMENT, "the result pointer is NULL");
    smi_cache_entry *entry;
    SMI_TRY(smi_cache_require(cache, hash, &entry));
    SMI_TRY(smi_graph_handle_copy(entry->synced, graph));
    smi_graph_handle_hold_rules(*graph);
    (*graph)->record = smi_graph_record_retain(entry->programs->record);
    return SM_OK;
}

sm_status sm_synced_graph(sm_device *device, sm_hash hash, sm_graph **graph) {
    if (graph)
        *graph = NULL;
    smi_call call;
    if (smi_call_begin_on(&call, "synced_graph", device))
        smi_build_try(&call.builder, find_graph(&device->runtime.cache, hash, graph));
    return smi_call_end(&call);
}

static sm_status compile_ahead(smi_trace *trace, const sm_graph *graph) {
    if (!graph)
        return smi_fail(SM_ERROR_ARGUMENT, "the graph is NULL");
    sm_graph *copy;
    SMI_TRY(smi_graph_handle_copy(graph, &copy));
    sm_status status = smi_sync_compile(trace, copy);
    smi_graph_handle_release(copy);
    return status;
}

sm_status sm_compile(sm_device *device, const sm_graph *graph) {
    smi_call call;
    if (smi_call_begin_on(&call, "compile", device))
        smi_build_try(&call.builder, compile_ahead(&device->trace, graph));
    return smi_call_end(&call);
}
