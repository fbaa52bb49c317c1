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

/* What a node was traced with that is no number. */
typedef struct {
    uint32_t node;
    smi_user_rule *rule;
} smi_overlay_link;

typedef struct smi_overlay {
    atomic_size_t references;
    smi_graph *extras;    /* or NULL */
    smi_origin **origins; /* of the extra nodes, or NULL */
    size_t link_count, detour_count, barrier_count;
    const smi_overlay_link *links; /* in the order of their nodes */
    const smi_detour *detours;
    const uint32_t *barriers; /* the nodes from no-gradient scopes, in order */
} smi_overlay;

/* A flat graph with what its trace knew. It borrows all three, and the last two may be NULL. */
typedef struct smi_annotated_graph {
    const smi_graph *graph;
    smi_origin *const *origins;
    const smi_overlay *overlay;
} smi_annotated_graph;

/* A zeroed writer is empty. It borrows what it is given, and keeps its memory when cleared. */
typedef struct {
    smi_graph_writer extras;
    SMI_VECTOR(smi_origin *) origins; /* one for each extra node */
    SMI_VECTOR(smi_overlay_link) links;
    SMI_VECTOR(smi_detour) detours;
    SMI_VECTOR(uint32_t) barriers;
} smi_overlay_writer;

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

/* The graph's nodes and the extra ones. The next four take a number below this. */
uint32_t smi_annotated_count(const smi_annotated_graph *whole);
smi_graph_node smi_annotated_node(const smi_annotated_graph *whole, uint32_t number);
smi_origin *smi_annotated_origin(const smi_annotated_graph *whole, uint32_t number);
bool smi_annotated_is_barrier(const smi_annotated_graph *whole, uint32_t number);
const smi_overlay_link *smi_annotated_link(const smi_annotated_graph *whole, uint32_t number);

#endif
