/* Computes only the window of a value that a dynamic slice reads. */
#ifndef SMI_LOWER_COMPILER_SIMPLIFY_PUSHDOWN_H
#define SMI_LOWER_COMPILER_SIMPLIFY_PUSHDOWN_H

#include "ir/graph.h"

/* Replaces a simplified graph by one with the same results, or leaves it if there is nothing to
 * gain. The caller releases `*graph` either way. */
sm_status smi_push_down_slices(smi_graph **graph);

#endif
