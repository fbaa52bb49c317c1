/* Pairs the nodes of two flat graphs, and finds the difference that best explains the others. */
#ifndef SMI_IR_ALIGNMENT_H
#define SMI_IR_ALIGNMENT_H

#include "ir/overlay.h"

typedef enum { SMI_BEFORE, SMI_AFTER } smi_side;

typedef enum {
    SMI_CHANGE_ORDER,    /* nothing that an output depends on */
    SMI_CHANGE_OUTPUTS,  /* `side` has more; its node, if there is one, is the first of them */
    SMI_CHANGE_EXTRA_OP, /* the node of `side` has no counterpart */
    SMI_CHANGE_OP,       /* the two nodes are different ops */
    SMI_CHANGE_OPERAND_COUNT,
    SMI_CHANGE_WIRING, /* operand `slot` of `user`, or output `slot` if there is no user */
    SMI_CHANGE_ATTRIBUTES,
    SMI_CHANGE_TYPE,
    SMI_CHANGE_BODY, /* body `slot` of the two nodes */
} smi_change_kind;

typedef struct {
    smi_change_kind kind;
    uint32_t nodes[2]; /* by side */
    smi_side side;
    uint32_t user, slot; /* `user` is in the later graph */
} smi_change;

/* `graphs` is indexed by side. Fails only for want of memory. */
sm_status smi_graphs_align(const smi_annotated_graph graphs[2], smi_change *change);

/* A hash of a node's op, type and attributes, but not of the number of an input, a scalar or a
 * body. */
uint64_t smi_node_fingerprint(const smi_graph_node *node);

#endif
