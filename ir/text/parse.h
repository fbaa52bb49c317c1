/* Reads what ir/print.h writes. */
#ifndef SMI_IR_TEXT_PARSE_H
#define SMI_IR_TEXT_PARSE_H

#include "ir/graph.h"
#include "ir/origin.h"

/* Gives a verified graph, and an origin or NULL for each of its nodes, for smi_origins_free. A
 * failure's message starts with a line and a column. */
sm_status smi_graph_parse(const char *text, size_t bytes, smi_graph **graph, smi_origin ***origins);

#endif
