/* A flat graph as text. */
#ifndef SMI_IR_PRINT_H
#define SMI_IR_PRINT_H

#include "base/text.h"
#include "ir/graph.h"
#include "ir/origin.h"

enum { SMI_GRAPH_TEXT_VERSION = 1 };

/* `origins` has an entry for each node, or is NULL. */
void smi_graph_print(smi_text *text, const smi_graph *graph, smi_origin *const *origins);

/* For people to read: a node's op, with the number of an input or a scalar; and its other
 * attributes, such as "axes 0,2" or a constant's value, which is nothing if it has none. */
void smi_print_title(smi_text *text, const smi_graph_node *node);
void smi_print_settings(smi_text *text, const smi_graph_node *node);

#endif
