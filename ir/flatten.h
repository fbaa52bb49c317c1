/* Turns traced nodes into a flat graph.
 *
 * Nodes are numbered by a depth-first walk from the roots, operands left to right, so the graph
 * does not depend on the order in which they were made. Aliases vanish, and those that change a
 * gradient go to the overlay. A node with a value, or an input node without one, becomes an input;
 * nodes that share a value become the same input.
 *
 * A tuple brings all of its results with it, whether or not the roots need them.
 */
#ifndef SMI_IR_FLATTEN_H
#define SMI_IR_FLATTEN_H

#include "ir/overlay.h"
#include "ir/walk.h"

/* In a traced node's position: the rest is its place in the flattener's `extras`. */
#define SMI_EXTRA_NODE (UINT32_C(1) << 31)

/* A zeroed flattener is ready for use, and keeps its memory from one graph to the next. Its lists
 * borrow their nodes, and last until the next begin. */
typedef struct smi_flattener {
    smi_graph_writer writer;
    uint64_t visit;
    smi_node_walk_stack stack;
    /* By position. A tuple, which can never be given a value, also stands in for those of its
     * results that have no node, or whose node has a value already. */
    SMI_VECTOR(smi_node *) nodes;
    SMI_VECTOR(smi_node *) inputs;  /* by input number */
    SMI_VECTOR(smi_node *) scalars; /* by scalar number */
    bool has_origins;
    SMI_VECTOR(smi_node *) extras; /* the aliases for the overlay */
    smi_overlay_writer overlay;
} smi_flattener;

void smi_flatten_begin(smi_flattener *flattener, smi_node_pool *pool);

/* Adds what `root` needs, and returns its position, or SMI_NO_NODE after a failure. The caller
 * names the outputs and finishes the graph through `writer`. */
uint32_t smi_flatten(smi_flattener *flattener, smi_node *root);

/* Notes that an output was asked for through `alias`, which stands for that output's node. */
void smi_flatten_output_alias(smi_flattener *flattener, uint32_t output, smi_node *alias);

/* Makes any node the graph's next input, so that the walk stops there. */
void smi_flatten_as_input(smi_flattener *flattener, smi_node *node);

/* The graph, with its origins and its overlay. No more nodes can be added afterwards. */
sm_status smi_flatten_finish(smi_flattener *flattener, smi_traced_graph *traced);

/* For a cut. The library's rule on an untracked value that gets computed can never run, and lets go
 * of its inputs, or it would keep their history alive. The first does that for the outputs that
 * were asked for. The second is for all, between giving the outputs values and dropping their
 * history. */
void smi_flatten_drop_idle_output_rules(const smi_flattener *flattener, smi_node_pool *pool);
void smi_flatten_drop_idle_rules(const smi_flattener *flattener, smi_node_pool *pool);

/* The memory that it keeps for its largest lists. */
size_t smi_flattener_bytes(const smi_flattener *flattener);

void smi_flattener_free(smi_flattener *flattener);

/* For a traced node with bodies that gets this number: links it to them, and gives the attributes
 * with which it is to be written to `graph`. A failure is kept by that writer. */
void smi_flatten_bodies(smi_flattener *flattener, smi_graph_writer *graph, uint32_t number,
                        const smi_node *node, int64_t attributes[SMI_MAX_ATTRIBUTES]);

/* The node whose position stands for the value of a node that has been walked. */
static inline const smi_node *smi_flatten_value_of(const smi_node *node) {
    while (node->op == SMI_OP_ALIAS && node->position & SMI_EXTRA_NODE)
        node = smi_node_operands(node)[0];
    return node;
}

/* How many of a node's operands, from the first, its value needs. */
static inline uint32_t smi_flatten_needed_operands(const smi_node *node) {
    if (node->value)
        return 0;
    return node->op == SMI_OP_ALIAS || node->op == SMI_OP_RESULT ? 1 : node->operand_count;
}

/* Whether an alias changes how gradients flow from the graph's outputs to its arguments. */
static inline bool smi_flatten_keeps_alias(const smi_node *alias) {
    const smi_node *below = smi_node_operands(alias)[0];
    /* A watched tensor that is an argument is what gradients are for. Further in, it ends a flow.
     */
    if (alias->flags & SMI_NODE_LEAF)
        return below->flags & SMI_NODE_TRACKED && !below->value;
    if (alias->flags & SMI_NODE_BARRIER)
        return smi_dtype_in((sm_dtype)alias->dtype, SMI_FLOAT);
    /* The library's rule for a computed value belongs to the work that is behind the argument. */
    return smi_has_rule(alias) && !(smi_gradient_is_named(smi_gradient_kind_of(alias)) &&
                                    smi_node_resolve((smi_node *)below)->value);
}

#endif
