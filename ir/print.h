/* A flat graph as text. */
#ifndef SMI_IR_PRINT_H
#define SMI_IR_PRINT_H

#include "base/text.h"
#include "ir/overlay.h"

enum { SMI_LATEST_TEXT_VERSION = 2 };

/* Writes the oldest version that can say it all, so that older releases read what they can. */
void smi_graph_print(smi_text *text, smi_annotated_graph whole);

/* For people to read: a node's op, with the number of an input or a scalar; and its other
 * attributes, such as "axes 0,2" or a constant's value, which is nothing if it has none. */
void smi_print_title(smi_text *text, const smi_graph_node *node);
void smi_print_settings(smi_text *text, const smi_graph_node *node);

#endif
