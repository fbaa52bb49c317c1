/* A device's compiled programs, of which the least recently used are evicted. A cache serves one
 * opening of one back end, so the graph is its whole key. Everything here needs the device's lock.
 */
#ifndef SMI_DEVICE_ARENA_CACHE_H
#define SMI_DEVICE_ARENA_CACHE_H

#include "device_arena/context.h"

/* Holds no user pointer. Counted: the cache has one reference, and each queued run another. */
typedef struct smi_program {
    size_t references;
    sm_hash hash;
    smi_graph *graph; /* as traced */
    sm_graph claimed; /* as the back end was given it */
    sm_compilation compilation;
    smi_graph_record *record;
    void *executable;
    int64_t matmul_count;
    struct smi_failure **failures; /* a place for each node, for the run in progress */
} smi_program;

sm_status smi_cache_open(sm_device *device);
void smi_cache_close(sm_device *device);

/* Finds or compiles a graph's program, borrowed until the next call. A failure leaves no entry. */
sm_status smi_cache_get(sm_device *device, smi_graph *graph, sm_hash hash, smi_program **program);

void smi_program_release(sm_device *device, smi_program *program);

#endif
