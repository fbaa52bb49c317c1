/* A run: a graph, with the values that it reads and those that it is to compute. Its maker fills it
 * in and may hold it for a while. Once it is queued it is the runtime's. */
#ifndef SMI_DEVICE_ARENA_RUNTIME_RUN_H
#define SMI_DEVICE_ARENA_RUNTIME_RUN_H

#include "base/limits.h"
#include "device_arena/runtime/program.h"
#include "device_arena/runtime/value.h"

#include <stepmark/profile.h>

/* What the user has set for steps, and each run takes a copy of. */
typedef struct {
    char name[SMI_MAX_NAME_BYTES];
    sm_nan_check nan_check;
} smi_run_options;

typedef struct smi_run {
    sm_graph *synced; /* the graph that is hashed, with its annotations */
    smi_graph *graph; /* the one that runs: the same, perhaps with extra outputs */
    sm_hash hash;     /* zero until smi_run_hash */
    bool has_effects;
    uint64_t step, discards; /* the marks and the discards before it */
    sm_cause cause;
    smi_run_options options;
    smi_value **inputs, **outputs; /* referenced until the run is queued, and pinned from then on */
    uint64_t *scalars;

    /* Set when it is bound. */
    smi_program *program;
    sm_buffer *buffers; /* the inputs', and then the outputs' */
    sm_buffer workspace;
    void *scratch; /* a larger block for the queue to take over, or NULL */

    /* What its execution has to report, or NULL. */
    smi_failure *failure, *fault;
    struct smi_run *next; /* in the queue */
} smi_run;

/* A run with new values for its outputs, and room for its inputs and scalars. It retains both
 * graphs. */
sm_status smi_run_create(smi_pool *pool, sm_graph *synced, smi_graph *graph, smi_run **result);

void smi_run_free(smi_pool *pool, smi_run *run);

/* Hashes the synced graph, unless that has been done. */
sm_hash smi_run_hash(smi_run *run, smi_counters *counters);

/* The outputs follow the inputs in one array, of this length. */
static inline size_t smi_run_value_count(const smi_run *run) {
    return (size_t)run->graph->input_count + run->graph->output_count;
}

static inline const smi_origin *smi_run_origin(const smi_run *run, uint32_t position) {
    return run->synced->origins ? run->synced->origins[position] : NULL;
}

#endif
