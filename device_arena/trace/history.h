/* When history ends, and what is kept so that a gradient can still tell that it would be partial.
 *
 *   A read           drops untracked history, and logs who used what, in case of a late sm_watch.
 *   An automatic cut severs the history for which no gradient can be asked any more.
 *   A mark           severs all history.
 *
 * Everything here needs the device's lock.
 */
#ifndef SMI_DEVICE_ARENA_TRACE_HISTORY_H
#define SMI_DEVICE_ARENA_TRACE_HISTORY_H

#include "device_arena/trace/summary.h"
#include "ir/flatten.h"

/* The serials of a node and of one of its operands. */
typedef struct {
    uint64_t user, operand;
} smi_edge;

/* A zeroed one is ready for use. */
typedef struct {
    smi_summarizer summarizer;
    SMI_VECTOR(smi_edge) dropped_uses; /* the latest of this step */
} smi_history;

void smi_history_free(smi_history *history);

/* Before a cut that is not a mark drops the untracked history in the flattener's graph. */
sm_status smi_history_log_uses(smi_history *history, const smi_flattener *flattener);

/* Calls `visit` for each logged use behind the nodes with these serials. */
typedef void smi_use_visitor(void *context, uint64_t user, uint64_t operand);
sm_status smi_history_visit_uses(const smi_history *history, size_t count, const uint64_t *serials,
                                 smi_use_visitor *visit, void *context);

/* A mark takes two calls, so that a failure changes nothing. The first comes before its cut. The
 * second comes in any case, and severs only if the cut was made. */
sm_status smi_history_prepare_mark(smi_history *history, smi_handles *handles,
                                   smi_summary_moment moment);
void smi_history_finish_mark(smi_history *history, smi_handles *handles, bool is_cut);

/* The summary for a copy of a node on another device, for the caller to release; NULL if empty. */
sm_status smi_history_summarize_copy(smi_history *history, smi_handles *handles, smi_node *node,
                                     smi_summary_moment moment, smi_summary **summary);

/* After an automatic cut. Without memory, more history is kept. */
void smi_history_sever_spent(smi_history *history, smi_handles *handles, smi_summary_moment moment);

#endif
