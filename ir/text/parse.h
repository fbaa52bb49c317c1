/* Reads what ir/print.h writes. */
#ifndef SMI_IR_TEXT_PARSE_H
#define SMI_IR_TEXT_PARSE_H

#include "ir/overlay.h"

/* Gives a verified graph, an origin or NULL for each of its nodes, for smi_origins_free, and its
 * overlay or NULL. A failure's message starts with a line and a column. */
sm_status smi_graph_parse(const char *text, size_t bytes, smi_graph **graph, smi_origin ***origins,
                          smi_overlay **overlay);

#endif
