/* The per-kernel records of a compiled graph. They are made at its first profiled run. */
#ifndef SMI_LOWER_GRAPH_TIMINGS_H
#define SMI_LOWER_GRAPH_TIMINGS_H

#include "base/events.h"
#include "base/vector.h"
#include "lower/graph/handle.h"

#include <stepmark/profile.h>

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

void smi_timings_free(smi_timings *timings); /* ignores NULL */

/* Takes in the kernel events of one run, once the timings are made. */
void smi_timings_add_run(smi_graph_record *record, const smi_event_log *run);

#endif
