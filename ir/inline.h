/* Replaces calls by copies of their bodies. */
#ifndef SMI_IR_INLINE_H
#define SMI_IR_INLINE_H

#include "ir/graph.h"

/* Gives `graph` itself if it has no children. Otherwise it gives a graph with no calls, and without
 * the work that only unused results needed, in which the source of a body's node is the outermost
 * call. Either way the caller releases `*result`. */
sm_status smi_graph_inline(smi_graph *graph, smi_graph **result);

#endif
