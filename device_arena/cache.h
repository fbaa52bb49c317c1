/* What a device knows of the graphs that it has met, by synced hash; the least recently used are
 * evicted. A cache serves one opening of one back end, so the graph that runs is a program's whole
 * key. Everything here needs the device's lock. */
#ifndef SMI_DEVICE_ARENA_CACHE_H
#define SMI_DEVICE_ARENA_CACHE_H

#include "base/hash_table.h"
#include "device_arena/program.h"

typedef struct smi_cache_entry {
    sm_hash hash;
    sm_graph *trace; /* the latest */
    /* Of the graph as it is, and with the outputs that speculation adds. One may be NULL. */
    smi_program *plain, *widened;
    bool *wanted; /* for each node, whether speculation is to keep it; or NULL */

    sm_sync_event compile; /* the latest of either program */
    uint64_t serial;       /* order of first compile */
    bool was_evicted;      /* and then compiled again */
    bool counted;          /* known to be among the cache's `counted` */

    struct smi_cache_entry *prev, *next;
    UT_hash_handle hh;
} smi_cache_entry;

enum { SMI_REMEMBERED_EVICTIONS = 256 };

typedef struct smi_cache {
    smi_cache_entry *table;
    smi_cache_entry *by_use; /* least recent first */
    int64_t capacity;
    uint64_t last_serial;
    sm_hash last_compiled;
    /* The graphs synced since strict mode's limit was set, evicted or not; empty with no limit. */
    SMI_VECTOR(sm_hash) counted;
    sm_hash evicted[SMI_REMEMBERED_EVICTIONS];
} smi_cache;

static inline bool smi_same_hash(sm_hash a, sm_hash b) {
    return a.low == b.low && a.high == b.high;
}

sm_status smi_cache_open(sm_device *device);
void smi_cache_close(sm_device *device);

/* NULL if the hash is not there. Does not count as a use. */
smi_cache_entry *smi_cache_find(const sm_device *device, sm_hash hash);

/* The same, for a hash from the user. */
sm_status smi_cache_require(const sm_device *device, sm_hash hash, smi_cache_entry **entry);

/* Whether a graph counts against strict mode's limit already. */
bool smi_cache_has_counted(const sm_device *device, sm_hash hash);

/* Finds or compiles the program of `graph`, which is that of `trace` or a widening of it, and sets
 * `event->compiled`. The program is borrowed until the next call. A failure changes nothing. */
sm_status smi_cache_get(sm_device *device, sm_sync_event *event, sm_graph *trace, smi_graph *graph,
                        smi_program **program);

#endif
