/* Compile reports. They are worked out when asked for, so a compile pays nothing for them. */
#include "device_arena/trace/explain.h"

#include "base/error.h"
#include "ir/difference.h"

#include <inttypes.h>
#include <stdio.h>

static const smi_cache_entry *find_nearest(const smi_cache *cache, const smi_graph *graph,
                                           uint64_t before_serial) {
    const smi_cache_entry *nearest = NULL;
    size_t least = SIZE_MAX;
    for (const smi_cache_entry *entry = cache->by_use; entry; entry = entry->next) {
        if (entry->serial >= before_serial)
            continue;
        size_t distance = smi_graph_distance(entry->synced->flat, graph);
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

void smi_explain_difference(const smi_cache *cache, smi_text *text, sm_hash hash,
                            const sm_graph *graph) {
    const smi_cache_entry *own = smi_cache_find(cache, hash);
    const smi_cache_entry *nearest =
        find_nearest(cache, graph->flat, own ? own->serial : UINT64_MAX);
    if (!nearest) {
        smi_text_append(text, "there is no earlier graph in the cache");
        return;
    }
    smi_graph_difference(text, smi_graph_annotated(nearest->synced), smi_graph_annotated(graph));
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
    case SM_CAUSE_AUTOMATIC: return "for an automatic cut";
    }
    return "";
}

sm_status smi_explain(const smi_cache *cache, sm_hash hash, char **result) {
    smi_cache_entry *entry;
    SMI_TRY(smi_cache_require(cache, hash, &entry));
    smi_text text = {0};
    smi_text_format(&text, "step %" PRIu64 " on %s compiled ", entry->compile.step,
                    cache->target->name);
    append_hash(&text, hash);
    smi_text_format(&text, " %s: ", describe_cause(entry->compile.cause));
    if (entry->is_recompile)
        smi_text_format(
            &text,
            "it is the same graph, and speculative sync now keeps %u more of its values "
            "for the rest of the step",
            entry->extra_outputs);
    else if (entry->was_evicted)
        smi_text_format(&text,
                        "it had been evicted from the cache, which holds %" PRId64
                        " graphs and %zu MiB; STEPMARK_PROGRAM_CACHE and "
                        "STEPMARK_PROGRAM_CACHE_MIB raise those",
                        cache->max_entries, smi_cache_max_bytes(cache) >> 20);
    else
        smi_explain_difference(cache, &text, hash, entry->synced);
    return smi_text_finish(&text, result);
}

void smi_explain_on_stderr(const smi_cache *cache, sm_hash hash) {
    char *text;
    if (smi_explain(cache, hash, &text) != SM_OK)
        return;
    (void)fprintf(stderr, "stepmark: %s\n", text);
    smi_free(text);
}
