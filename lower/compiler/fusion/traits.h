/* Facts about each node that follow from its operands. Fusion walks the graph backward, so it
 * needs these worked out beforehand. */
#ifndef SMI_LOWER_COMPILER_FUSION_TRAITS_H
#define SMI_LOWER_COMPILER_FUSION_TRAITS_H

#include "lower/compiler/fusion/box.h"

typedef struct {
    uint32_t consumers; /* operand positions that name it */
    uint32_t output;    /* its number as an output, or SMI_NO_NODE */
    uint32_t uniform;   /* the constant or scalar that it is or views, or SMI_NO_NODE */
    /* A reduction from which it follows element by element, or SMI_NO_NODE. */
    uint32_t reduction;
    /* What a kernel would have to load to compute this node again. For a few cheap ops on one
     * other value of the same size, that is the other value, and `cost` counts the ops. It is
     * SMI_NO_NODE if nothing of that size is needed, and the node itself if it is not worth
     * computing again. */
    uint32_t recompute_from;
    uint8_t cost;
    /* A family is a node, its head, and all that follow from it alone by elementwise ops, as an
     * activation and its slope do. `next_member` leads from the head to the last member, and from
     * there back to the first. */
    uint32_t head, next_member;
    uint32_t shared_members; /* of a head */
    bool follows_product; /* it could be in the epilogue of a contraction that nothing else uses */
    bool is_boundary;     /* a kernel of its own must store it; see boundaries.c */
    bool is_running_sum;  /* a boundary to which its consumer adds the next term */
} smi_traits;

/* Whether a member has several readers and is not computed again for them. */
static inline bool smi_is_shared_member(const smi_traits *traits, uint32_t position) {
    return traits[position].recompute_from == position && traits[position].consumers > 1;
}

/* An entry for each node of a simplified graph, to be freed by smi_free; NULL if memory runs out.
 */
smi_traits *smi_traits_find(const smi_graph *graph);

/* Whether an op is a matmul or a convolution, which can take an epilogue. */
bool smi_is_contraction(smi_op op);

/* Whether an op gives its first operand with some of the elements changed. */
bool smi_is_update(smi_op op);

#endif
