/* The tracer of one device: the work that has been recorded and not yet run, the tensors that stand
 * for it, and the closing of that work into cuts. Everything here needs the device's lock. */
#ifndef SMI_DEVICE_ARENA_TRACE_TRACE_H
#define SMI_DEVICE_ARENA_TRACE_TRACE_H

#include "device_arena/trace/capture.h"
#include "device_arena/trace/cut.h"
#include "device_arena/trace/effects.h"
#include "device_arena/trace/growth.h"
#include "device_arena/trace/hash_log.h"
#include "device_arena/trace/history.h"
#include "device_arena/trace/pacer.h"
#include "device_arena/trace/speculation.h"
#include "device_arena/trace/strict.h"

#include <stepmark/random.h>

/* What the user has chosen, through the API or the environment. */
typedef struct {
    bool speculates, explains;
    smi_run_options run;
    sm_sync_callback sync_callback;
    void *sync_context;
} smi_trace_settings;

typedef struct {
    smi_node_pool nodes;
    smi_handles handles;
    smi_effects effects;
    smi_flattener flattener;
    smi_cut_list cuts;

    uint64_t step;
    uint64_t mark_serial; /* the last node made before this step */
    sm_random_state random;
    uint64_t discards, random_resets;
    smi_capture *capture; /* the one in progress, or NULL */

    smi_trace_settings settings;
    smi_history history;
    size_t least_nodes; /* held after any early cut since dead history was last dropped */
    smi_pacer pacer;
    smi_growth growth;
    smi_speculation speculation;
    smi_strict strict;
    smi_hash_log *hash_log;
    uint64_t span_end, span_serial; /* the time, and the last node made, at the last span's end */

    smi_runtime *runtime;
    sm_device *device; /* only to be passed to the sync callback */
} smi_trace;

/* The tracer may have been closed before, or be zeroed. */
sm_status smi_trace_open(smi_trace *trace, smi_runtime *runtime, sm_device *device,
                         unsigned device_number);
void smi_trace_close(smi_trace *trace);

static inline smi_counters *smi_trace_counters(const smi_trace *trace) {
    return &trace->runtime->target.counters;
}

/* The host memory that nodes and handles take. */
size_t smi_trace_bytes(const smi_trace *trace);

/* Before a very large graph is compiled, frees the memory in which it was traced and flattened. */
void smi_trace_yield_memory(smi_trace *trace, const smi_graph *graph);

/* Never under the NaN check, for which a kept value would hide the op that made it. */
static inline bool smi_trace_speculates(const smi_trace *trace) {
    return trace->settings.speculates && trace->settings.run.nan_check == SM_NAN_CHECK_OFF;
}

/* Ends a span of the profile that began at smi_recording_now. The time since the span before it
 * counts as tracing if nodes were made in it. */
void smi_trace_end_span(smi_trace *trace, const char *name, uint64_t step, uint64_t start);

/* A cut of the present step, which is in no list yet. */
sm_status smi_trace_new_cut(smi_trace *trace, sm_cause cause, sm_graph *synced, smi_graph *graph,
                            size_t holder_capacity, smi_cut **cut);

/* Cuts the pending work of some nodes, and with it that of each live tensor whose node lies inside.
 * All of these have values afterwards. Does nothing if no work is pending. */
sm_status smi_trace_cut_nodes(smi_trace *trace, sm_cause cause, size_t count,
                              smi_node *const *nodes);

/* The same for the effects that no cut has taken. */
sm_status smi_trace_cut_effects(smi_trace *trace, sm_cause cause);

/* Cuts all effects and the pending work of all live tensors, ends their history, and advances the
 * step. */
sm_status smi_trace_mark(smi_trace *trace);

/* The same cut, within the step. History for which a gradient can still be asked is kept. */
sm_status smi_trace_cut_automatically(smi_trace *trace);

/* These two leave in the flattener the graph that smi_trace_cut_nodes or smi_trace_mark would cut,
 * and change nothing. */
void smi_trace_flatten_nodes(smi_trace *trace, size_t count, smi_node *const *nodes);
void smi_trace_flatten_step(smi_trace *trace);

#endif
