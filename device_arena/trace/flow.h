/* Where a gradient could flow in a captured step, whatever is watched.
 *
 * A replay's results have no history, but must be left with the summary that a mark would have
 * given them. That depends on what the step's inputs carry at each run, so a capture records only
 * the shape of the flow: for each result, the *ends* at which a gradient would leave the step.
 *
 * Everything here needs the device's lock.
 */
#ifndef SMI_DEVICE_ARENA_TRACE_FLOW_H
#define SMI_DEVICE_ARENA_TRACE_FLOW_H

#include "device_arena/trace/capture.h"
#include "device_arena/trace/history.h"

/* A zeroed one is ready for smi_flow_find. */
typedef struct {
    bool passes_barriers; /* for the caller to set */
    smi_node_list ends;   /* floats from before the step, data given to it, and leaves made in it */
    smi_node_list order;
    uint64_t *sets; /* of bits, `words` for each node of `order` */
    size_t words;
    uint64_t first_serial;
} smi_flow;

/* Walks from the roots back to the nodes up to `serial`. No other walk may come between this and
 * the questions below. */
sm_status smi_flow_find(smi_flow *flow, smi_node_pool *nodes, uint64_t serial,
                        const smi_node_list *roots);
void smi_flow_free(smi_flow *flow);

/* The first end from this index on that a root reaches, or the number of ends. In a huge step some
 * ends share a bit, and then count as reached together. */
size_t smi_flow_next_end(const smi_flow *flow, const smi_node *root, size_t index);

/* Whether two roots reach the same ends. */
bool smi_flow_is_same(const smi_flow *flow, const smi_node *a, const smi_node *b);

/* One summary of what is behind some tracked nodes, for the caller to release; NULL if empty. */
sm_status smi_flow_summarize(smi_history *history, smi_handles *handles, const smi_node_list *ends,
                             smi_summary_moment moment, smi_summary **summary);

/* Whether a gradient for this tensor would go on behind such a summary, which may be NULL. */
bool smi_flow_leads_to(const smi_summary *summary, uint64_t tensor);

#endif
