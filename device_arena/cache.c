/* The program cache: a table by hash, and a list by last use. */
#include "device_arena/cache.h"

#include "base/environment.h"
#include "base/error.h"
#include "base/limits.h"
#include "device_arena/profile/observer.h"

#include <inttypes.h>

smi_cache_entry *smi_cache_find(const sm_device *device, sm_hash hash) {
    smi_cache_entry *entry;
    HASH_FIND(hh, device->cache->table, &hash, sizeof hash, entry);
    return entry;
}

sm_status smi_cache_require(const sm_device *device, sm_hash hash, smi_cache_entry **entry) {
    *entry = smi_cache_find(device, hash);
    if (*entry)
        return SM_OK;
    return smi_fail(SM_ERROR_ARGUMENT,
                    "graph %016" PRIx64 "%016" PRIx64
                    " is not in the cache of %s: it was never compiled there, or has been evicted",
                    hash.high, hash.low, device->name);
}

bool smi_cache_has_counted(const sm_device *device, sm_hash hash) {
    const smi_cache_entry *entry = smi_cache_find(device, hash);
    bool found = entry && entry->counted;
    for (size_t i = 0; !found && i < device->cache->counted.count; i++)
        found = smi_same_hash(device->cache->counted.items[i], hash);
    return found;
}

static void remove_entry(sm_device *device, smi_cache_entry *entry) {
    HASH_DEL(device->cache->table, entry);
    DL_DELETE(device->cache->by_use, entry);
    smi_program_release(device, entry->plain);
    smi_program_release(device, entry->widened);
    smi_graph_handle_release(entry->trace);
    smi_free(entry->wanted);
    smi_free(entry);
}

static void evict(sm_device *device, smi_cache_entry *entry) {
    int64_t count = smi_counter_add(&device->counters, SMI_COUNTER_CACHE_EVICTIONS, 1);
    device->cache->evicted[count % SMI_REMEMBERED_EVICTIONS] = entry->hash;
    remove_entry(device, entry);
}

/* An entry with no program yet; NULL if memory runs out. */
static smi_cache_entry *add_entry(sm_device *device, sm_hash hash, sm_graph *trace) {
    smi_cache *cache = device->cache;
    smi_cache_entry *entry = smi_allocate_zeroed(1, sizeof *entry);
    if (!entry)
        return NULL;
    entry->hash = hash;
    HASH_ADD(hh, cache->table, hash, sizeof hash, entry);
    if (!entry->hh.tbl) {
        smi_free(entry);
        return NULL;
    }
    DL_APPEND(cache->by_use, entry);
    entry->trace = sm_graph_retain(trace);
    entry->serial = ++cache->last_serial;
    for (size_t i = 0; i < SMI_REMEMBERED_EVICTIONS; i++)
        entry->was_evicted |= smi_same_hash(cache->evicted[i], hash);
    return entry;
}

static sm_status compile(sm_device *device, smi_cache_entry *entry, smi_graph *graph,
                         smi_program **slot) {
    smi_program *program;
    uint64_t start = smi_observe_start();
    SMI_TRY(
        smi_program_compile(device, graph, entry->plain ? entry->plain : entry->widened, &program));
    smi_observe_compile(device, entry->hash, start);
    smi_program_release(device, *slot);
    *slot = program;
    device->cache->last_compiled = entry->hash;
    smi_counter_add(&device->counters, SMI_COUNTER_COMPILES, 1);
    return SM_OK;
}

static void note_use(smi_cache *cache, smi_cache_entry *entry, sm_graph *trace) {
    DL_DELETE(cache->by_use, entry);
    DL_APPEND(cache->by_use, entry);
    if (smi_graph_is_annotated(trace) || smi_graph_is_annotated(entry->trace)) {
        sm_graph *old = entry->trace;
        entry->trace = sm_graph_retain(trace);
        smi_graph_handle_release(old);
    }
}

sm_status smi_cache_get(sm_device *device, sm_sync_event *event, sm_graph *trace, smi_graph *graph,
                        smi_program **program) {
    smi_cache *cache = device->cache;
    bool counts = event->cause != SM_CAUSE_NONE && device->settings.strict.max_graphs > 0;
    bool is_one_more = counts && !smi_cache_has_counted(device, event->hash);
    if (is_one_more && !smi_vector_reserve(&cache->counted, 1))
        return SM_ERROR_MEMORY;
    smi_cache_entry *entry = smi_cache_find(device, event->hash);
    if (entry && !smi_graph_equal(entry->trace->flat, trace->flat)) { /* a collision */
        remove_entry(device, entry);
        entry = NULL;
    }
    if (!entry && !(entry = add_entry(device, event->hash, trace)))
        return SM_ERROR_MEMORY;

    bool is_plain = graph == trace->flat;
    smi_program **slot = is_plain ? &entry->plain : &entry->widened;
    event->compiled = !*slot || (!is_plain && !smi_graph_equal((*slot)->graph, graph));
    sm_status status = event->compiled ? compile(device, entry, graph, slot) : SM_OK;
    if (status != SM_OK && !entry->plain && !entry->widened)
        remove_entry(device, entry);
    SMI_TRY(status);

    *program = *slot;
    if (event->compiled)
        entry->compile = *event;
    if (event->cause != SM_CAUSE_NONE) {
        smi_counter_add(&device->counters, SMI_COUNTER_CACHE_HITS, !event->compiled);
        smi_graph_record_tally((*slot)->record)->cause = event->cause;
    }
    if (is_one_more)
        cache->counted.items[cache->counted.count++] = event->hash;
    entry->counted |= counts;
    note_use(cache, entry, trace);
    if (HASH_COUNT(cache->table) > cache->capacity)
        evict(device, cache->by_use);
    return SM_OK;
}

sm_status smi_cache_open(sm_device *device) {
    device->cache = smi_allocate_zeroed(1, sizeof *device->cache);
    if (!device->cache)
        return SM_ERROR_MEMORY;
    device->cache->capacity = SMI_MAX_CACHED_PROGRAMS;
    return smi_environment_integer("STEPMARK_PROGRAM_CACHE", 1, INT32_MAX,
                                   &device->cache->capacity);
}

void smi_cache_close(sm_device *device) {
    while (device->cache && device->cache->by_use)
        remove_entry(device, device->cache->by_use);
    if (device->cache)
        smi_vector_free(&device->cache->counted);
    smi_free(device->cache);
    device->cache = NULL;
}
