/* Strict mode, which turns surprises into errors. Everything here needs the device's lock. */
#ifndef SMI_DEVICE_ARENA_TRACE_STRICT_H
#define SMI_DEVICE_ARENA_TRACE_STRICT_H

#include "device_arena/runtime/cache.h"
#include "ir/node.h"

typedef struct {
    sm_strict_options options;
    SMI_VECTOR(sm_hash) graphs; /* synced since `max_graphs` was set, evicted or not */
} smi_strict;

/* Fails if these nodes may not be cut ahead of the mark that ends `step`. */
sm_status smi_strict_check_read(const smi_strict *strict, uint64_t step, size_t count,
                                smi_node *const *nodes);

/* Fails if a graph that is to be synced would be one too many, and otherwise makes room for it. */
sm_status smi_strict_check_graph(smi_strict *strict, const smi_cache *cache, sm_hash hash,
                                 const sm_graph *graph);

/* Counts it once it is queued, with no suspension since the check. */
void smi_strict_count_graph(smi_strict *strict, sm_hash hash);

#endif
