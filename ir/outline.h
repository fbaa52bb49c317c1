/* Closing traced work into a body, and tracing the ops that take bodies. */
#ifndef SMI_IR_OUTLINE_H
#define SMI_IR_OUTLINE_H

#include "ir/build.h"
#include "ir/overlay.h"

/* Replaces each node by a placeholder that has its value, for a body to be traced on. */
void smi_make_placeholders(smi_builder *builder, size_t count, smi_node **nodes);

/* The work from some placeholders to some results. Any node will do for one, such as an input with
 * no value: the body has an input in its place, and nothing that lies behind it. */
typedef struct {
    uint64_t outside_serial; /* nodes up to this one were there before, and are no part of it */
    size_t placeholder_count;
    smi_node *const *placeholders;
    size_t result_count;
    smi_node *const *results;
    bool (*has_effect)(const smi_node *node); /* such a node stays outside, where it runs once */
} smi_region;

typedef SMI_VECTOR(smi_node *) smi_node_list;

/* The region as a body, for the caller to release; NULL after a failure. `inputs` gets the node for
 * each of the body's inputs: the placeholders, and then what the region closes over. That is all
 * from before it, and its own data, numbers and watched tensors. So the body depends on no value.
 *
 * All of its random draws share one input for the seed, and one for the counter of the first draw,
 * to which the body adds. A loop can then carry that counter. */
smi_body *smi_outline(smi_builder *builder, const smi_region *region, smi_node_list *inputs);

/* Outlines a region, and calls it on the nodes that its inputs stand for. Gives the tuple. */
smi_node *smi_build_outlined_call(smi_builder *builder, const smi_region *region);

#endif
