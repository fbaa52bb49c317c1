/* Saying why a graph was compiled. Everything here needs the device's lock. */
#ifndef SMI_DEVICE_ARENA_TRACE_EXPLAIN_H
#define SMI_DEVICE_ARENA_TRACE_EXPLAIN_H

#include "base/text.h"
#include "device_arena/runtime/cache.h"

/* Appends how a graph differs from the nearest one that came into the cache before it. */
void smi_explain_difference(const smi_cache *cache, smi_text *text, sm_hash hash,
                            const sm_graph *graph);

/* The whole report on a graph of the cache, for the caller to free. */
sm_status smi_explain(const smi_cache *cache, sm_hash hash, char **result);

void smi_explain_on_stderr(const smi_cache *cache, sm_hash hash);

#endif
