/* Turns traced nodes into a flat graph.
 *
 * Nodes are numbered by a depth-first walk from the roots, operands left to right, so the graph
 * does not depend on the order in which they were made. Aliases vanish. A node with a value, or an
 * input node without one, becomes an input; nodes that share a value become the same input.
 *
 * A tuple brings all of its results with it, whether or not the roots need them.
 */
#ifndef SMI_IR_FLATTEN_H
#define SMI_IR_FLATTEN_H

#include "ir/graph.h"
#include "ir/node.h"

/* The first member of every smi_value, by which a flattening knows a value it has met. */
typedef struct {
    uint64_t visit;
    uint32_t position;
} smi_value_mark;

typedef struct {
    smi_node *node;
    uint32_t next_operand;
} smi_flatten_frame;

/* A zeroed flattener is ready for use, and keeps its memory from one graph to the next. Its lists
 * borrow their nodes, and last until the next begin. */
typedef struct {
    smi_graph_writer writer;
    uint64_t visit;
    SMI_VECTOR(smi_flatten_frame) stack;
    /* By position. A tuple, which can never be given a value, also stands in for those of its
     * results that have no node, or whose node has a value already. */
    SMI_VECTOR(smi_node *) nodes;
    SMI_VECTOR(smi_node *) inputs;  /* by input number */
    SMI_VECTOR(smi_node *) scalars; /* by scalar number */
    bool has_origins;
} smi_flattener;

void smi_flatten_begin(smi_flattener *flattener, smi_node_pool *pool);

/* Adds what `root` needs, and returns its position, or SMI_NO_NODE after a failure. The caller
 * names the outputs and finishes the graph through `writer`. */
uint32_t smi_flatten(smi_flattener *flattener, smi_node *root);

/* The origin of each node so far, retained; NULL if none has one. */
sm_status smi_flatten_origins(const smi_flattener *flattener, smi_origin ***origins);
void smi_origins_free(smi_origin **origins, size_t count);

void smi_flattener_free(smi_flattener *flattener);

#endif
