/* Dead-code removal, as the last step of writing a graph. */
#ifndef SMI_IR_PRUNE_H
#define SMI_IR_PRUNE_H

#include "ir/graph.h"

/* As smi_graph_finish, but with only the outputs, the nodes in `kept`, and what those need. The
 * writer's nodes must have sources. */
sm_status smi_graph_finish_pruned(smi_graph_writer *writer, size_t kept_count, const uint32_t *kept,
                                  smi_graph **pruned);

#endif
