/* An overlay: what differentiation needs to know of a trace, beyond its flat graph.
 *
 * A flat graph says only what is computed, so that `x * stop_gradient(x)` and `x * x` are one
 * program. The overlay lies beside it, outside the hash, and no back end sees it. For the first:
 *
 *     %0 = input             the flat graph
 *     %1 = multiply %0 %0
 *     %2 = alias "stop" %0   an extra node, numbered on from the graph's
 *     operand 1 of %1 is %2  a detour
 *
 * Extra nodes are the aliases, and any work that only a rule's inputs need. They may refer to nodes
 * with higher numbers, but never in a circle. An overlay is immutable and holds no tensor data.
 *
 * Calls that share a child of the flat graph may differ in their gradients, so the overlay also
 * links each to its body as that was traced, with an overlay of its own.
 */
#ifndef SMI_IR_OVERLAY_H
#define SMI_IR_OVERLAY_H

#include "ir/gradient_rule.h"
#include "ir/graph.h"

/* An edge of the flat graph that was traced through an alias of the node at its far end. */
typedef struct {
    uint32_t user; /* a node of the graph, or SMI_NO_NODE for the outputs */
    uint32_t slot; /* which operand or output */
    uint32_t via;  /* the alias, counted from the first extra node */
} smi_detour;

typedef struct smi_body smi_body;

/* What a node was traced with that is no number. Those that it lacks are NULL. */
typedef struct {
    uint32_t node;
    smi_user_rule *rule;
    smi_body *bodies[SMI_MAX_OP_BODIES];
} smi_overlay_link;

typedef struct smi_overlay {
    atomic_size_t references;
    smi_graph *extras;    /* or NULL */
    smi_origin **origins; /* of the extra nodes, or NULL */
    size_t link_count, detour_count, barrier_count;
    const smi_overlay_link *links; /* in the order of their nodes */
    const smi_detour *detours;
    /* Where runs of nodes from no-gradient scopes begin and end, by turns. The last may not end. */
    const uint32_t *barriers;
    bool has_rules; /* of users, here or in a body */
} smi_overlay;

/* A flat graph with what its trace knew. It borrows all three, and the last two may be NULL. */
typedef struct smi_annotated_graph {
    const smi_graph *graph;
    smi_origin *const *origins;
    const smi_overlay *overlay;
} smi_annotated_graph;

/* The same, owning all three. */
typedef struct smi_traced_graph {
    smi_graph *flat;
    smi_origin **origins;
    smi_overlay *overlay;
} smi_traced_graph;

static inline smi_annotated_graph smi_annotated(const smi_traced_graph *traced) {
    return (smi_annotated_graph){traced->flat, traced->origins, traced->overlay};
}

/* Leaves it zeroed, and ignores one that is. */
void smi_traced_graph_free(smi_traced_graph *traced);

/* A graph for nodes to take as a body. It is immutable. */
struct smi_body {
    smi_attachment attachment; /* stands for one reference, and a hold on its users' rules */
    atomic_size_t references;
    smi_traced_graph traced;
    sm_hash hash;     /* of the flat graph */
    sm_hash identity; /* of that and of what its text says about gradients */
    int depth;        /* 1 if it has no bodies of its own */
    uint64_t size;    /* as smi_graph_size, but with the extra nodes too */
};

/* Takes over `traced`, even if it fails. No body can be made that nests too deeply or is too large,
 * so whatever visits bodies may recurse, and may visit one at each of its uses. */
sm_status smi_body_create(smi_traced_graph traced, smi_body **body);
smi_body *smi_body_retain(smi_body *body);
void smi_body_release(smi_body *body); /* ignores NULL */

static inline smi_body *smi_node_body(const smi_node *node, int index) {
    return (smi_body *)smi_node_attachment(node, index);
}

/* A zeroed writer is empty. It borrows what it is given, and keeps its memory when cleared. */
typedef struct {
    smi_graph_writer extras;
    SMI_VECTOR(smi_origin *) origins; /* one for each extra node */
    SMI_VECTOR(smi_overlay_link) links;
    SMI_VECTOR(smi_detour) detours;
    SMI_VECTOR(uint32_t) barriers;
} smi_overlay_writer;

/* For a node that is about to be written to `graph` and takes the bodies of `link`: adds them to
 * that graph's children, and puts their numbers at the end of `attributes`. */
void smi_link_children(smi_graph_writer *graph, const smi_overlay_link *link, smi_op op,
                       int attribute_count, int64_t *attributes);

/* Whether a node would pass a gradient on, so that it matters if it is from a no-gradient scope. */
static inline bool smi_can_be_barrier(smi_op op, sm_dtype dtype, uint32_t operand_count) {
    return operand_count > 0 && (dtype == SMI_TUPLE || smi_dtype_in(dtype, SMI_FLOAT)) &&
           op != SMI_OP_BITCAST && op != SMI_OP_RESULT && op != SMI_OP_ALIAS;
}

/* For each node in order, says whether it is from such a scope. False if memory runs out. */
static inline bool smi_overlay_write_barrier(smi_overlay_writer *writer, uint32_t number,
                                             smi_graph_head head, bool is_barrier) {
    return is_barrier == writer->barriers.count % 2 ||
           !smi_can_be_barrier((smi_op)head.op, (sm_dtype)head.dtype, head.operand_count) ||
           smi_vector_push(&writer->barriers, number);
}

/* `*overlay` is NULL if there is nothing to say. */
sm_status smi_overlay_create(const smi_overlay_writer *writer, smi_overlay **overlay);
void smi_overlay_writer_clear(smi_overlay_writer *writer);
void smi_overlay_writer_free(smi_overlay_writer *writer);

/* These four ignore NULL. */
smi_overlay *smi_overlay_retain(smi_overlay *overlay);
void smi_overlay_release(smi_overlay *overlay);

/* Keeps those of the users' rules that have not ended from ending, and undoes that. */
void smi_overlay_hold_rules(const smi_overlay *overlay);
void smi_overlay_let_go_of_rules(const smi_overlay *overlay);

/* The graph's nodes and the extra ones. The next ones take a number below this. */
uint32_t smi_annotated_count(const smi_annotated_graph *whole);
smi_graph_node smi_annotated_node(const smi_annotated_graph *whole, uint32_t number);
smi_origin *smi_annotated_origin(const smi_annotated_graph *whole, uint32_t number);
bool smi_annotated_is_barrier(const smi_annotated_graph *whole, uint32_t number);
const smi_overlay_link *smi_annotated_link(const smi_annotated_graph *whole, uint32_t number);

#endif
