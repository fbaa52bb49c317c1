/* The record of what a graph was compiled to: its kernels and, from its first profiled run on,
 * their timings. Records are counted atomically, and need no lock. */
#ifndef SMI_LOWER_GRAPH_RECORD_H
#define SMI_LOWER_GRAPH_RECORD_H

#include "base/events.h"
#include "base/vector.h"
#include "ir/graph.h"
#include "ir/origin.h"

#include <stepmark/graph.h>
#include <stepmark/profile.h>

/* A program and its graph handles share one. It holds no user pointer. */
typedef struct smi_graph_record {
    atomic_size_t references;
    size_t bytes; /* of the one block that holds this and its kernels */
    size_t kernel_count;
    sm_kernel_info *kernels; /* their nodes are those of the graph as traced */
    uint64_t flops, planned_bytes;
    struct smi_timings *_Atomic timings; /* NULL before the first profiled run */
    /* The record of the first program with the same hash, if this is a later one. That record
     * keeps `run_count` and `cause` for both. */
    struct smi_graph_record *first;
    _Atomic uint64_t run_count;
    _Atomic sm_cause cause;
} smi_graph_record;

smi_graph_record *smi_graph_record_retain(smi_graph_record *record);
void smi_graph_record_release(smi_graph_record *record); /* ignores NULL */

static inline smi_graph_record *smi_graph_record_tally(smi_graph_record *record) {
    return record->first ? record->first : record;
}

/* Only the names, FLOPs and bytes may be read directly, since they never change. */
typedef struct smi_timings {
    size_t bytes;                       /* of this, with its labels */
    SMI_VECTOR(sm_dispatch) dispatches; /* of the latest run; none if memory ran out */
    sm_kernel_record kernels[];
} smi_timings;

/* The record's timings, made if need be from the traced graph and its origins, which may be NULL.
 * For the thread that is running the program. NULL if memory runs out. */
const smi_timings *smi_timings_of(smi_graph_record *record, const smi_graph *graph,
                                  smi_origin *const *origins);

/* Takes in the kernel events of one run, once the timings are made. */
void smi_timings_add_run(smi_graph_record *record, const smi_event_log *run);

#endif
