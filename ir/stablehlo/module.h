/* A flat graph as a StableHLO module. */
#ifndef SMI_IR_STABLEHLO_MODULE_H
#define SMI_IR_STABLEHLO_MODULE_H

#include "base/text.h"
#include "ir/graph.h"
#include "ir/origin.h"

/* Whether an op can be written. A composite that cannot must be decomposed first. */
bool smi_stablehlo_has(smi_op op);

/* `graph` has only such ops, and a node for each input and scalar. The module is named for `hash`.
 * `origins` is NULL, or has an entry for each of the nodes that those of `graph` stand for. */
sm_status smi_stablehlo_write(smi_text *text, const smi_graph *graph, sm_hash hash,
                              smi_origin *const *origins);

#endif
