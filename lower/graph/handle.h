/* What is behind an sm_graph. Handles are counted atomically, and need no lock. */
#ifndef SMI_LOWER_GRAPH_HANDLE_H
#define SMI_LOWER_GRAPH_HANDLE_H

#include "lower/graph/record.h"

#include <stepmark/backend.h>
#include <stepmark/graph.h>

/* One with no references borrows its members, and must never reach a user, who may retain it. */
struct sm_graph {
    smi_graph *flat;
    smi_origin **origins;     /* of each node, or NULL */
    smi_graph_record *record; /* or NULL */
    atomic_size_t references;
    struct smi_overlay *overlay;   /* or NULL */
    struct smi_body *_Atomic body; /* NULL until the graph is called */
    bool holds_rules;              /* those of the overlay */
};

/* Retains `flat` and each of `origins`, which may be NULL. */
sm_status smi_graph_handle_create(smi_graph *flat, smi_origin *const *origins, sm_graph **handle);

/* A handle on the graph and the annotations of another, with no record. */
sm_status smi_graph_handle_copy(const sm_graph *original, sm_graph **handle);

struct smi_flattener;
struct smi_traced_graph;

/* Takes over `traced`, even if it fails. */
sm_status smi_graph_handle_adopt(struct smi_traced_graph *traced, sm_graph **handle);

/* A handle on what a flattener holds, to which no nodes can be added afterwards. */
sm_status smi_graph_handle_flattened(struct smi_flattener *flattener, sm_graph **handle);

/* The handle's graph as a body, which is made at the first call, and borrowed. */
sm_status smi_graph_handle_body(const sm_graph *handle, struct smi_body **body);

/* For a new handle that goes to the user: keeps the users' rules in it from ending. */
void smi_graph_handle_hold_rules(sm_graph *handle);

struct smi_annotated_graph smi_graph_annotated(const sm_graph *handle);

static inline bool smi_graph_is_annotated(const sm_graph *handle) {
    return handle->origins || handle->overlay;
}

/* What its origins and overlay take; 0 for NULL. */
size_t smi_graph_annotation_bytes(const sm_graph *handle);

/* As sm_graph_release, but leaves destructors for later, and so is safe under a lock. */
void smi_graph_handle_release(sm_graph *handle);

#endif
