/* A flat graph as text. */
#ifndef SMI_IR_PRINT_H
#define SMI_IR_PRINT_H

#include "base/text.h"
#include "ir/graph.h"
#include "ir/origin.h"

/* `origins` has an entry for each node, or is NULL. */
void smi_graph_print(smi_text *text, const smi_graph *graph, smi_origin *const *origins);

#endif
