/* The registered custom ops, and the running of their kernels. */
#ifndef SMI_LOWER_BACKEND_CUSTOM_H
#define SMI_LOWER_BACKEND_CUSTOM_H

#include "lower/backend/backend.h"

#include <stepmark/custom.h>

/* The op of this name, or NULL. It lasts as long as the process. */
const sm_custom_op *smi_custom_find(const char *name);

/* Whether a node is anything but a custom op that is not registered. */
bool smi_custom_is_known(const smi_graph_node *node);

/* The effect of a node or a kernel; none unless it is a registered custom op that has one. */
sm_effect smi_effect_of(smi_op op, const int64_t *attributes);

static inline bool smi_graph_has_effect_at(const smi_graph *graph, uint32_t position) {
    return graph->heads[position].op == SMI_OP_CUSTOM &&
           smi_effect_of(SMI_OP_CUSTOM, smi_graph_at(graph, position).attributes) != SM_EFFECT_NONE;
}

struct smi_node;
bool smi_node_has_effect(const struct smi_node *node);

/* An effect runs exactly once and is an output of its step, which a node in a body cannot be. These
 * fail if a graph that is to be a body has one, and if any of a graph's bodies has one. */
sm_status smi_refuse_effects(const smi_graph *body);
sm_status smi_refuse_effects_in_bodies(const smi_graph *graph);

/* A use of `op` with no inputs yet, and the parameters among a node's attributes. */
sm_custom_call smi_custom_call(const sm_custom_op *op, int attribute_count,
                               const int64_t *attributes);

/* Runs the op's shape rule, and checks what it gives. */
sm_status smi_custom_shape(const sm_custom_op *op, const sm_custom_call *call, sm_array *result);

/* Runs the op's kernel, and leaves a failure in the execution's status. */
void smi_custom_run(const sm_custom_op *op, const sm_custom_call *call, const sm_array *result,
                    sm_execution *execution);

#endif
