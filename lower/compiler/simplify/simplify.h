/* Graph-to-graph simplification, which changes no bit of any result. */
#ifndef SMI_LOWER_COMPILER_SIMPLIFY_SIMPLIFY_H
#define SMI_LOWER_COMPILER_SIMPLIFY_SIMPLIFY_H

#include "ir/graph.h"

/* The result's `sources` are positions in `graph`. Fusion relies on its form:
 * - Every node is needed, and none but an output is empty; such an output is a constant.
 * - Outputs are distinct nodes, and none is an input.
 * - Every reduction folds at least two elements.
 * - The step of a slice is 1 along an axis of length 1. */
sm_status smi_simplify(const smi_graph *graph, smi_graph **simplified);

#endif
