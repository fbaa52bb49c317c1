/* Reads what ir/print.h writes. */
#ifndef SMI_IR_TEXT_PARSE_H
#define SMI_IR_TEXT_PARSE_H

#include "ir/overlay.h"

/* Gives a verified graph, for the caller to free. A failure's message starts with a line and a
 * column. */
sm_status smi_graph_parse(const char *text, size_t bytes, smi_traced_graph *traced);

#endif
