/* The depth-first walk over traced nodes. It keeps its marks in the nodes, and does not recurse. */
#ifndef SMI_IR_WALK_H
#define SMI_IR_WALK_H

#include "base/compiler.h"
#include "base/vector.h"
#include "ir/node.h"

typedef struct {
    smi_node *node;
    uint32_t next_operand;
} smi_node_walk_frame;

typedef SMI_VECTOR(smi_node_walk_frame) smi_node_walk_stack;

typedef struct {
    /* How many of a node's operands, from the first, the walk goes into. */
    uint32_t (*needed_operands)(const smi_node *node);
    /* Deals with a node whose needed operands have been dealt with. False ends the walk. */
    bool (*finish)(void *context, smi_node *node);
} smi_node_walk_steps;

/* Finishes `root` and what it needs, operands from left to right, and marks each node with `visit`.
 * Nodes that have that mark already are left out. False if `finish` said so or memory ran out.
 * Every step is cut by this loop, so it is inlined together with its steps. */
SMI_INLINE bool smi_node_walk(smi_node_walk_stack *stack, uint64_t visit, smi_node *root,
                              smi_node_walk_steps steps, void *context) {
    stack->count = 0;
    smi_node_walk_frame frame = {root, 0};
    while (root->visit != visit) {
        smi_node *node = frame.node;
        uint32_t count = steps.needed_operands(node);
        smi_node *const *operands = smi_node_operands(node);
        while (frame.next_operand < count && operands[frame.next_operand]->visit == visit)
            frame.next_operand++;
        if (frame.next_operand < count) {
            if (!smi_vector_push(stack, frame))
                return false;
            frame = (smi_node_walk_frame){operands[frame.next_operand], 0};
            continue;
        }
        if (!steps.finish(context, node))
            return false;
        node->visit = visit;
        if (stack->count > 0)
            frame = stack->items[--stack->count];
    }
    return true;
}

#endif
