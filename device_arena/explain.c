/* Compile reports. They are worked out when asked for, so a compile pays nothing for them. */
#include "device_arena/explain.h"

#include "device_arena/cache.h"
#include "ir/difference.h"

#include <inttypes.h>
#include <stdio.h>

static const smi_cache_entry *find_nearest(const sm_device *device, const smi_graph *graph,
                                           uint64_t before_serial) {
    const smi_cache_entry *nearest = NULL;
    size_t least = SIZE_MAX;
    for (const smi_cache_entry *entry = device->cache->by_use; entry; entry = entry->next) {
        if (entry->serial >= before_serial)
            continue;
        size_t distance = smi_graph_distance(entry->trace->flat, graph);
        if (distance <= least) { /* of equals, the one used last */
            nearest = entry;
            least = distance;
        }
    }
    return nearest;
}

static void append_hash(smi_text *text, sm_hash hash) {
    smi_text_format(text, "graph %016" PRIx64 "%016" PRIx64, hash.high, hash.low);
}

void smi_explain_difference(const sm_device *device, smi_text *text, sm_hash hash,
                            const sm_graph *trace) {
    const smi_cache_entry *own = smi_cache_find(device, hash);
    const smi_cache_entry *nearest =
        find_nearest(device, trace->flat, own ? own->serial : UINT64_MAX);
    if (!nearest) {
        smi_text_append(text, "there is no earlier graph in the cache");
        return;
    }
    smi_graph_difference(text, nearest->trace->flat, nearest->trace->origins, trace->flat,
                         trace->origins);
    smi_text_append(text, "; the nearest earlier one is ");
    append_hash(text, nearest->hash);
    smi_text_format(text, " of step %" PRIu64, nearest->compile.step);
}

static const char *describe_cause(sm_cause cause) {
    switch (cause) {
    case SM_CAUSE_NONE: return "ahead of its sync";
    case SM_CAUSE_MARK: return "for its mark";
    case SM_CAUSE_READ: return "for an early read";
    case SM_CAUSE_SYNC: return "for sm_sync_tensors";
    case SM_CAUSE_REPLAY: return "for a replay";
    }
    return "";
}

static sm_status explain(const sm_device *device, sm_hash hash, char **result) {
    smi_cache_entry *entry;
    SMI_TRY(smi_cache_require(device, hash, &entry));
    smi_text text = {0};
    smi_text_format(&text, "step %" PRIu64 " on %s compiled ", entry->compile.step, device->name);
    append_hash(&text, hash);
    smi_text_format(&text, " %s: ", describe_cause(entry->compile.cause));
    if (entry->widened)
        smi_text_format(
            &text,
            "it is the same graph, and speculative sync now keeps %u more of its values "
            "for the rest of the step",
            entry->widened->graph->output_count - entry->trace->flat->output_count);
    else if (entry->was_evicted)
        smi_text_format(&text,
                        "it had been evicted from the cache, which holds %" PRId64
                        " graphs; STEPMARK_PROGRAM_CACHE raises that",
                        device->cache->capacity);
    else
        smi_explain_difference(device, &text, hash, entry->trace);
    return smi_text_finish(&text, result);
}

void smi_explain_on_stderr(const sm_device *device, sm_hash hash) {
    char *text;
    if (explain(device, hash, &text) != SM_OK)
        return;
    (void)fprintf(stderr, "stepmark: %s\n", text);
    smi_free(text);
}

sm_status sm_explain_compile(sm_device *device, const sm_hash *hash, char **text) {
    if (!text)
        return smi_report("explain_compile",
                          smi_fail(SM_ERROR_ARGUMENT, "the result pointer is NULL"));
    *text = NULL;
    SMI_TRY(smi_report("explain_compile", smi_device_lock(device)));
    sm_status status = !hash && !device->cache->by_use
                           ? smi_fail(SM_ERROR_STATE, "%s has compiled nothing", device->name)
                           : explain(device, hash ? *hash : device->cache->last_compiled, text);
    smi_device_unlock(device);
    return smi_report("explain_compile", status);
}
