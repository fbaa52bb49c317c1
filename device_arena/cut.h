/* Cuts. A cut is pending work closed into a flat graph, together with the values that it reads and
 * promises. It waits on its device until it is synced, and then serves as the record of its run.
 * Everything here needs the device's lock. */
#ifndef SMI_DEVICE_ARENA_CUT_H
#define SMI_DEVICE_ARENA_CUT_H

#include "device_arena/value.h"

/* A live tensor as it was when one of the cut's outputs became its value. */
typedef struct {
    uint64_t id, version;
    uint32_t output;
} smi_cut_host;

typedef struct smi_cut {
    struct smi_cut *previous, *next;
    sm_cause cause;
    uint64_t step;
    smi_step_settings settings;
    bool has_effects;
    bool needed; /* working state of a read or an explicit sync */

    sm_graph *trace; /* the graph that is hashed, with its annotations */
    sm_hash hash;
    bool has_hash;
    smi_graph *graph; /* the one that runs: the trace's, but for outputs that speculation adds */
    smi_origin **origins;          /* the trace's */
    smi_value **inputs, **outputs; /* referenced while waiting, and pinned once queued */
    uint64_t *scalars;
    size_t host_count;
    smi_cut_host *hosts;

    /* Set when the cut is queued. */
    struct smi_program *program;
    sm_buffer *buffers; /* the inputs', and then the outputs' */
    sm_buffer workspace;
    void *scratch; /* a larger block for the queue to take over, or NULL */

    /* Set by the run. */
    smi_failure *failure;
    uint32_t index_fault;
} smi_cut;

/* The outputs follow the inputs in one array, of this length. */
static inline size_t smi_cut_value_count(const smi_cut *cut) {
    return (size_t)cut->graph->input_count + cut->graph->output_count;
}

/* Cuts the pending work of some nodes, and with it that of each live tensor whose node lies inside.
 * All of these have values afterwards. Does nothing if no work is pending. */
sm_status smi_cut_nodes(sm_device *device, sm_cause cause, size_t count, smi_node *const *nodes);

/* The same for the effects that no cut has taken. */
sm_status smi_cut_effects(sm_device *device, sm_cause cause);

/* Cuts all effects and the pending work of all live tensors, ends their history, and advances the
 * step. */
sm_status smi_cut_step(sm_device *device);

/* These two leave in the flattener the graph that the two above would cut, and change nothing. */
void smi_cut_flatten_nodes(sm_device *device, size_t count, smi_node *const *nodes);
void smi_cut_flatten_step(sm_device *device);

/* A handle on the flattener's graph. */
sm_status smi_cut_trace(sm_device *device, sm_graph **trace);

/* A cut with new values for its outputs, and room for the rest. It retains both graphs. */
sm_status smi_cut_create(sm_device *device, sm_cause cause, sm_graph *trace, smi_graph *graph,
                         size_t host_capacity, smi_cut **result);

/* Lists a live tensor whose value is one of the outputs. */
void smi_cut_add_host(sm_device *device, smi_cut *cut, const smi_handle *host, uint32_t output);

/* Puts a complete cut at the end of the waiting list. */
void smi_cut_append(sm_device *device, smi_cut *cut);

/* Hashes a cut, unless that has been done. */
sm_hash smi_cut_hash(sm_device *device, smi_cut *cut);

/* Takes a cut off the waiting list. Its outputs are no longer waiting. */
void smi_cut_remove(sm_device *device, smi_cut *cut);

/* Frees a cut that is in no list. */
void smi_cut_free(sm_device *device, smi_cut *cut);

#endif
