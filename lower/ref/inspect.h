/* Interpreting a graph in order to look at every node's value. */
#ifndef SMI_LOWER_REF_INSPECT_H
#define SMI_LOWER_REF_INSPECT_H

#include "lower/ref/evaluate.h"

/* Called after each node, while its operands can still be read. A failure ends the inspection. */
typedef sm_status smi_ref_visitor(void *context, const smi_ref_run *run);

/* Reads the inputs, in host memory, and the scalars of `bindings`, and writes no output. The values
 * lie in the execution's scratch. The graph's custom ops must be registered. */
sm_status smi_ref_inspect(smi_graph *graph, const sm_bindings *bindings, sm_execution *execution,
                          smi_ref_visitor *visit, void *context);

#endif
