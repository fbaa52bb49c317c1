/* The nodes that tensors hold: how many a cut would free, and which are of no use any more.
 * Everything here needs the device's lock, and cannot fail: without memory, less is found. */
#ifndef SMI_DEVICE_ARENA_TRACE_BACKLOG_H
#define SMI_DEVICE_ARENA_TRACE_BACKLOG_H

#include "device_arena/trace/handles.h"

typedef struct {
    /* What lies behind the live tensors, and would be freed by a cut. */
    int64_t nodes, bytes;
    uint32_t depth; /* of the longest chain of ops */

    /* What would outlast the cut: the history that gradients may need, and temporaries' work. */
    int64_t pinned_nodes;

    /* What the cut would compute. */
    int64_t results, result_bytes;
} smi_backlog;

/* These two take time in proportion to the tensors and the nodes. */
smi_backlog smi_backlog_measure(smi_handles *handles);

/* Frees the history of computed nodes that only stops and leaves lead to, where no gradient goes. A
 * loop that carries `stop_gradient(state)` would otherwise hold every turn. */
void smi_backlog_drop_dead_history(smi_handles *handles);

/* The nodes whose serials are above `after` and at most `last`. */
typedef struct {
    uint64_t after, last;
} smi_serial_range;

/* Whether a node was computed from one in the range, whether or not gradients would flow there. */
bool smi_backlog_descends(smi_node_pool *nodes, smi_node *node, smi_serial_range range);

#endif
