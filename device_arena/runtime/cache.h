/* A device's programs, by the hash of the graph that was synced. It is bounded by a count and by
 * bytes, and evicts what was used longest ago. Everything here needs the device's lock.
 *
 * The graph that runs may have more outputs than the one that was synced, so a hash can have
 * several programs. A cache serves one opening of one back end, so that graph is their whole key.
 */
#ifndef SMI_DEVICE_ARENA_RUNTIME_CACHE_H
#define SMI_DEVICE_ARENA_RUNTIME_CACHE_H

#include "base/hash_table.h"
#include "device_arena/runtime/program.h"

#include <stepmark/capture.h>

typedef struct smi_cache_entry {
    sm_hash hash;
    sm_graph *synced;      /* with the annotations of its latest sync */
    smi_program *programs; /* one or more, the one used last first */

    sm_sync_event compile;  /* the latest, of any of them */
    uint32_t extra_outputs; /* of that program */
    bool is_recompile;      /* that was not the entry's first */
    uint64_t serial;        /* order of first compile */
    bool was_evicted;       /* and then compiled again */

    struct smi_cache_entry *prev, *next;
    UT_hash_handle hh;
} smi_cache_entry;

enum { SMI_REMEMBERED_EVICTIONS = 256 };

typedef struct {
    smi_target *target;
    smi_cache_entry *table;
    smi_cache_entry *by_use; /* least recent first */
    int64_t max_entries;
    int64_t max_mebibytes; /* 0 for the default, which grows with the device's data */
    size_t bytes;
    size_t untrimmed_bytes; /* evicted since the heap was last trimmed */
    uint64_t last_serial;
    sm_hash last_compiled;
    sm_hash evicted[SMI_REMEMBERED_EVICTIONS];
} smi_cache;

static inline bool smi_same_hash(sm_hash a, sm_hash b) {
    return a.low == b.low && a.high == b.high;
}

sm_status smi_cache_open(smi_cache *cache, smi_target *target);
void smi_cache_close(smi_cache *cache);

/* The most bytes of programs that it holds at present. */
size_t smi_cache_max_bytes(const smi_cache *cache);

/* NULL if the hash is not there. Does not count as a use. */
smi_cache_entry *smi_cache_find(const smi_cache *cache, sm_hash hash);

/* The same, for a hash from the user. */
sm_status smi_cache_require(const smi_cache *cache, sm_hash hash, smi_cache_entry **entry);

/* The program of `graph`, which is `synced` but for extra outputs; or NULL. It counts as a use, and
 * is borrowed until the next insertion. */
smi_program *smi_cache_use(smi_cache *cache, sm_hash hash, sm_graph *synced,
                           const smi_graph *graph);

/* A compile is the peak of a loop's memory, so room for the program of `graph` is made before it.
 * Any large program that seems to have been that loop's first step goes too, as it would never run
 * again. */
void smi_cache_make_room(smi_cache *cache, const smi_graph *graph);

/* Takes over a new program, which `event` compiled. After a failure it is still the caller's. */
sm_status smi_cache_insert(smi_cache *cache, const sm_sync_event *event, sm_graph *synced,
                           smi_program *program);

#endif
