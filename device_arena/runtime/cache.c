/* The program cache: a table by hash, and a list by last use. */
#include "device_arena/runtime/cache.h"

#include "base/environment.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/os.h"

#include <inttypes.h>

enum {
    /* A loop needs a few graphs, such as one to train and one to evaluate, however large. */
    LEAST_ENTRIES = 4,
    MOST_PROGRAMS_OF_ENTRY = 16,
    /* A smaller program adds little to the peak, and compile reports compare with its graph. */
    LARGE_PROGRAM_RATIO = 4,
    /* Programs of many sizes that come and go leave holes of a third of the heap. It is trimmed
     * whenever this much has been evicted, which takes many milliseconds to compile. */
    TRIMMED_BYTES = 4 << 20,
};

smi_cache_entry *smi_cache_find(const smi_cache *cache, sm_hash hash) {
    smi_cache_entry *entry;
    HASH_FIND(hh, cache->table, &hash, sizeof hash, entry);
    return entry;
}

sm_status smi_cache_require(const smi_cache *cache, sm_hash hash, smi_cache_entry **entry) {
    *entry = smi_cache_find(cache, hash);
    if (*entry)
        return SM_OK;
    return smi_fail(SM_ERROR_ARGUMENT,
                    "graph %016" PRIx64 "%016" PRIx64
                    " is not in the cache of %s: it was never compiled there, or has been evicted",
                    hash.high, hash.low, cache->target->name);
}

/* Drops the programs from `*first` on. */
static void drop_programs(smi_cache *cache, smi_program **first) {
    while (*first) {
        smi_program *program = *first;
        *first = program->next;
        cache->bytes -= program->bytes;
        smi_program_release(cache->target, program);
    }
}

/* Gives an entry the graph that it shows to users, or NULL, in place of the one that it had. */
static void set_synced(smi_cache *cache, smi_cache_entry *entry, sm_graph *synced) {
    sm_graph *old = entry->synced;
    size_t gained = smi_graph_annotation_bytes(synced), lost = smi_graph_annotation_bytes(old);
    cache->bytes += gained - lost;
    smi_counter_add(&cache->target->counters, SMI_COUNTER_BYTES_IN_PROGRAMS,
                    (int64_t)gained - (int64_t)lost);
    entry->synced = sm_graph_retain(synced);
    smi_graph_handle_release(old);
}

static void remove_entry(smi_cache *cache, smi_cache_entry *entry) {
    HASH_DEL(cache->table, entry);
    DL_DELETE(cache->by_use, entry);
    drop_programs(cache, &entry->programs);
    set_synced(cache, entry, NULL);
    smi_free(entry);
}

size_t smi_cache_max_bytes(const smi_cache *cache) {
    if (cache->max_mebibytes > 0)
        return (size_t)cache->max_mebibytes << 20;
    int64_t data = smi_counter_get(&cache->target->counters, SMI_COUNTER_BYTES_PEAK);
    return (size_t)SMI_MAX(data / 2, (int64_t)SMI_PROGRAM_CACHE_MEBIBYTES << 20);
}

static bool is_over_limit(const smi_cache *cache) {
    int64_t entries = HASH_COUNT(cache->table);
    return entries > cache->max_entries ||
           (entries > LEAST_ENTRIES && cache->bytes > smi_cache_max_bytes(cache));
}

static void evict(smi_cache *cache, smi_cache_entry *entry) {
    int64_t count = smi_counter_add(&cache->target->counters, SMI_COUNTER_CACHE_EVICTIONS, 1);
    cache->evicted[count % SMI_REMEMBERED_EVICTIONS] = entry->hash;
    size_t before = cache->bytes;
    remove_entry(cache, entry);
    cache->untrimmed_bytes += before - cache->bytes;
}

/* Comes after a compile, which has by then reused what it could of the evicted memory. */
static void trim_heap(smi_cache *cache) {
    if (cache->untrimmed_bytes >= TRIMMED_BYTES) {
        cache->untrimmed_bytes = 0;
        smi_os_trim_heap();
    }
}

/* A loop's first step has constants, such as an optimizer's zeros, where the others have inputs. */
static bool is_first_step_of(const smi_program *program, const smi_graph *graph) {
    return program->run_count == 1 && program->graph->output_count == graph->output_count &&
           program->graph->input_count < graph->input_count;
}

/* At the bytes for each node of the largest program, in which fixed costs weigh least. */
static size_t expected_bytes(const smi_cache *cache, const smi_graph *graph) {
    const smi_program *largest = NULL;
    for (const smi_cache_entry *entry = cache->by_use; entry; entry = entry->next)
        if (!largest || entry->programs->graph->node_count > largest->graph->node_count)
            largest = entry->programs;
    if (!largest || largest->graph->node_count == 0)
        return 0;
    return SMI_MIN(largest->bytes / largest->graph->node_count * graph->node_count, largest->bytes);
}

/* The entry that should give way to a program of `graph`, or NULL. */
static smi_cache_entry *find_displaced(const smi_cache *cache, const smi_graph *graph) {
    size_t limit = smi_cache_max_bytes(cache);
    for (smi_cache_entry *entry = cache->by_use; entry; entry = entry->next)
        if (entry->programs->bytes > limit / LARGE_PROGRAM_RATIO && !entry->programs->next &&
            !entry->was_evicted && is_first_step_of(entry->programs, graph))
            return entry;
    bool is_full = HASH_COUNT(cache->table) > LEAST_ENTRIES &&
                   cache->bytes + expected_bytes(cache, graph) > limit;
    return is_full ? cache->by_use : NULL;
}

void smi_cache_make_room(smi_cache *cache, const smi_graph *graph) {
    for (smi_cache_entry *entry; (entry = find_displaced(cache, graph));)
        evict(cache, entry);
}

/* An entry with no program yet; NULL if memory runs out. */
static smi_cache_entry *add_entry(smi_cache *cache, sm_hash hash, sm_graph *synced) {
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
    set_synced(cache, entry, synced);
    entry->serial = ++cache->last_serial;
    for (size_t i = 0; i < SMI_REMEMBERED_EVICTIONS; i++)
        entry->was_evicted |= smi_same_hash(cache->evicted[i], hash);
    return entry;
}

static void note_use(smi_cache *cache, smi_cache_entry *entry, sm_graph *synced) {
    DL_DELETE(cache->by_use, entry);
    DL_APPEND(cache->by_use, entry);
    if (smi_graph_is_annotated(synced) || smi_graph_is_annotated(entry->synced))
        set_synced(cache, entry, synced);
}

smi_program *smi_cache_use(smi_cache *cache, sm_hash hash, sm_graph *synced,
                           const smi_graph *graph) {
    smi_cache_entry *entry = smi_cache_find(cache, hash);
    smi_program **link = entry ? &entry->programs : NULL;
    while (link && *link && !smi_graph_equal((*link)->graph, graph))
        link = &(*link)->next;
    smi_program *program = link ? *link : NULL;
    if (!program)
        return NULL;
    *link = program->next;
    LL_PREPEND(entry->programs, program);
    note_use(cache, entry, synced);
    return program;
}

sm_status smi_cache_insert(smi_cache *cache, const sm_sync_event *event, sm_graph *synced,
                           smi_program *program) {
    smi_cache_entry *entry = smi_cache_find(cache, event->hash);
    if (entry && !smi_graph_equal(entry->synced->flat, synced->flat)) { /* a collision */
        remove_entry(cache, entry);
        entry = NULL;
    }
    if (!entry && !(entry = add_entry(cache, event->hash, synced)))
        return SM_ERROR_MEMORY;
    entry->is_recompile = entry->programs != NULL;
    entry->compile = *event;
    entry->extra_outputs = program->graph->output_count - synced->flat->output_count;
    LL_PREPEND(entry->programs, program);
    cache->bytes += program->bytes;
    cache->last_compiled = event->hash;
    note_use(cache, entry, synced);

    smi_program **surplus = &entry->programs;
    for (int i = 0; *surplus && i < MOST_PROGRAMS_OF_ENTRY; i++)
        surplus = &(*surplus)->next;
    drop_programs(cache, surplus);
    while (is_over_limit(cache))
        evict(cache, cache->by_use);
    trim_heap(cache);
    return SM_OK;
}

sm_status smi_cache_open(smi_cache *cache, smi_target *target) {
    *cache = (smi_cache){.target = target, .max_entries = SMI_MAX_CACHED_PROGRAMS};
    SMI_TRY(smi_environment_integer("STEPMARK_PROGRAM_CACHE", 1, INT32_MAX, &cache->max_entries));
    return smi_environment_integer("STEPMARK_PROGRAM_CACHE_MIB", 1, INT32_MAX,
                                   &cache->max_mebibytes);
}

void smi_cache_close(smi_cache *cache) {
    while (cache->by_use)
        remove_entry(cache, cache->by_use);
}
