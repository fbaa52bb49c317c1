/* The gradient of a call is another call. Its body takes the first one's operands and the gradients
 * of its results, computes the first body again, and differentiates that. So equal calls have equal
 * gradients, which again share one body, and a second derivative needs nothing more. Once both
 * calls are inlined, the compiler merges the repeated work with the original. */
#include "tensor/gradient/nested.h"

#include "ir/retrace.h"
#include "lower/backend/custom.h"
#include "tensor/gradient/masks.h"

typedef struct {
    smi_node **placeholders; /* for the operands, and then for the seeds */
    smi_node **seeds;        /* the latter, with the masks that they came with */
    smi_node **gradients;    /* by operand */
    smi_node **results;      /* of the first body that have a seed, and later of the second */
    smi_region region;
} derivation;

/* Traces the call's body on new placeholders, as a region with those results that have a seed. */
static bool trace_forward(const smi_backward *backward, derivation *work) {
    smi_builder *builder = backward->builder;
    const smi_node *call = backward->node;
    smi_region *region = &work->region;
    uint32_t result_count = smi_node_result_count(call);
    for (size_t i = 0; i < call->operand_count; i++)
        work->placeholders[region->placeholder_count++] = smi_backward_operand(backward, i);
    for (uint32_t i = 0; i < result_count; i++)
        if (smi_backward_result(backward, i))
            work->placeholders[region->placeholder_count++] = smi_backward_result(backward, i);
    smi_make_placeholders(builder, region->placeholder_count, work->placeholders);
    for (size_t i = 0; i < call->operand_count; i++)
        work->gradients[i] = smi_backward_wants(backward, i) ? work->placeholders[i] : NULL;
    region->outside_serial = builder->pool->last_serial;
    smi_annotated_graph body = smi_annotated(&smi_node_body(call, 0)->traced);
    smi_node **outputs = smi_retrace(builder, &body, work->placeholders);
    for (uint32_t i = 0; outputs && i < result_count; i++) {
        const smi_node *seed = smi_backward_result(backward, i);
        if (!seed)
            continue;
        smi_node *placeholder = work->placeholders[call->operand_count + region->result_count];
        work->seeds[region->result_count] = smi_keep_mask(builder, seed, 0, placeholder);
        work->results[region->result_count++] = outputs[i];
    }
    smi_free(outputs);
    return builder->status == SM_OK;
}

void smi_backward_call(smi_call *call, const smi_backward *backward, smi_region_reversal *reverse) {
    smi_builder *builder = backward->builder;
    size_t count = backward->node->operand_count;
    size_t most = count + smi_node_result_count(backward->node);
    smi_node **room = smi_build_allocate(builder, 4 * most, sizeof(smi_node *));
    if (!room)
        return;
    derivation work = {room, room + most, room + 2 * most, room + 3 * most};
    work.region = (smi_region){.placeholders = work.placeholders,
                               .results = work.results,
                               .has_effect = smi_node_has_effect};
    /* In a no-gradient scope it is the new call that is a barrier, and not what is inside. */
    bool no_gradient = builder->no_gradient;
    builder->no_gradient = false;
    if (trace_forward(backward, &work))
        reverse(call, &work.region, work.seeds, count, work.gradients);
    builder->no_gradient = no_gradient;

    work.region.result_count = 0;
    for (size_t i = 0; i < count; i++)
        if (work.gradients[i])
            work.results[work.region.result_count++] = work.gradients[i];
    smi_node *derived =
        work.region.result_count > 0 ? smi_build_outlined_call(builder, &work.region) : NULL;
    /* A mask comes out of the body with its condition, which the placeholders let anyone compute.
     */
    for (uint32_t i = 0, result = 0; derived && i < count; i++)
        if (work.gradients[i])
            smi_backward_pass(backward, i,
                              smi_keep_mask(builder, work.gradients[i], 0,
                                            smi_result(builder, derived, result++)));
    smi_free(room);
}
