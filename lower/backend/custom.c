/* The registry of custom ops, and the calls into their shape rules and kernels. */
#include "lower/backend/custom.h"

#include "base/error.h"
#include "base/registry.h"
#include "base/sized.h"
#include "ir/node.h"

#include <string.h>

_Static_assert(SM_CUSTOM_NAME_WORDS * sizeof(int64_t) == SMI_MAX_NAME_BYTES &&
                   SM_CUSTOM_NAME_WORDS + SM_MAX_CUSTOM_PARAMETERS <= SMI_MAX_ATTRIBUTES,
               "a node's attributes must hold a name and the parameters");

static smi_registry registry = SMI_REGISTRY(sm_custom_op, "custom op", SMI_MAX_CUSTOM_OPS);

static sm_status register_op(const sm_custom_op *given) {
    sm_custom_op op;
    SMI_TRY(smi_sized_read(&op, sizeof op, given, "op"));
    if (!op.shape || !op.kernel)
        return smi_fail(SM_ERROR_ARGUMENT, "expected an op with a shape rule and a kernel");
    if ((unsigned)op.effect > SM_EFFECT_LATE)
        return smi_fail(SM_ERROR_ARGUMENT, "there is no effect number %d", (int)op.effect);
    return smi_registry_add(&registry, &op);
}

sm_status sm_custom_register(const sm_custom_op *op) {
    return smi_report("custom_register", register_op(op));
}

const sm_custom_op *smi_custom_find(const char *name) {
    return smi_registry_find(&registry, name, strlen(name));
}

bool smi_custom_is_known(const smi_graph_node *node) {
    return node->op != SMI_OP_CUSTOM || smi_custom_find(smi_custom_name(node->attributes));
}

sm_effect smi_effect_of(smi_op op, const int64_t *attributes) {
    const sm_custom_op *custom =
        op == SMI_OP_CUSTOM ? smi_custom_find(smi_custom_name(attributes)) : NULL;
    return custom ? custom->effect : SM_EFFECT_NONE;
}

bool smi_node_has_effect(const smi_node *node) {
    return smi_effect_of((smi_op)node->op, smi_node_attributes(node)) != SM_EFFECT_NONE;
}

/* NOLINTBEGIN(misc-no-recursion): as deep as bodies may nest. */
sm_status smi_refuse_effects(const smi_graph *body) {
    for (uint32_t position = 0; position < body->node_count; position++)
        if (smi_graph_has_effect_at(body, position))
            return smi_fail(SM_ERROR_UNSUPPORTED,
                            "the custom op %s has an effect, and so cannot be inside a body; apply "
                            "its graph instead of calling it",
                            smi_custom_name(smi_graph_at(body, position).attributes));
    return smi_refuse_effects_in_bodies(body);
}

sm_status smi_refuse_effects_in_bodies(const smi_graph *graph) {
    for (uint32_t i = 0; i < graph->child_count; i++)
        SMI_TRY(smi_refuse_effects(graph->children[i].graph));
    return SM_OK;
}
/* NOLINTEND(misc-no-recursion) */

sm_custom_call smi_custom_call(const sm_custom_op *op, int attribute_count,
                               const int64_t *attributes) {
    int count = attribute_count - SM_CUSTOM_NAME_WORDS;
    sm_custom_call call = {.size = sizeof call, .user = op->user, .parameter_count = (size_t)count};
    smi_copy_words(call.parameters, attributes + SM_CUSTOM_NAME_WORDS, count);
    return call;
}

sm_status smi_custom_shape(const sm_custom_op *op, const sm_custom_call *call, sm_array *result) {
    *result = (sm_array){0};
    smi_error_set("its shape rule gave no reason");
    SMI_TRY(op->shape(call, result));
    smi_type type;
    sm_status status =
        smi_type_from_dims(result->dtype, (sm_dims){result->rank, result->dims}, &type);
    if (status != SM_OK)
        return smi_fail(status, "its shape rule gave a bad type: %s", smi_error_text());
    if (op->effect != SM_EFFECT_NONE && smi_type_size(type) == 0)
        return smi_fail(SM_ERROR_SHAPE, "its shape rule gave %s; an effect's result is never empty",
                        smi_type_name(type).text);
    return SM_OK;
}

static sm_status run_checked(const sm_custom_op *op, const sm_custom_call *call,
                             const sm_array *result, sm_execution *execution) {
    sm_custom_call types = *call;
    for (size_t i = 0; i < types.input_count; i++)
        types.inputs[i].data = NULL;
    sm_array expected;
    SMI_TRY(smi_custom_shape(op, &types, &expected));
    if (!smi_same_type(smi_array_type(result), smi_array_type(&expected)))
        return smi_fail(SM_ERROR_SHAPE, "the graph has it give %s, but its shape rule says %s",
                        smi_type_name(smi_array_type(result)).text,
                        smi_type_name(smi_array_type(&expected)).text);
    smi_error_set("its kernel gave no reason");
    return op->kernel(call, result, execution);
}

static sm_status call_effect(const sm_custom_op *op, const sm_custom_call *call,
                             const sm_array *result, sm_execution *execution) {
    execution->effects_begun++;
    execution->is_in_effect = true;
    sm_status status = run_checked(op, call, result, execution);
    execution->is_in_effect = false;
    return status;
}

static bool follows_faults(const sm_execution *execution) {
    return execution && execution->is_in_effect && execution->fault_hooks;
}

bool sm_execution_has_faulty_input(sm_execution *execution) {
    return follows_faults(execution) && execution->fault_hooks->has_faulty_input(execution);
}

sm_status sm_execution_report_faulty_result(sm_execution *execution, const char *message) {
    if (!follows_faults(execution) || !message)
        return smi_fail(SM_ERROR_ARGUMENT, "expected the execution of an effect, and a message");
    return execution->fault_hooks->report_faulty_result(execution, message);
}

struct smi_effect_result {
    struct smi_effect_result *next;
    char bytes[];
};

static sm_status run_effect(const sm_custom_op *op, const sm_custom_call *call,
                            const sm_array *result, sm_execution *execution) {
    size_t bytes = smi_type_bytes(smi_array_type(result));
    if (execution->first_result) {
        memcpy(result->data, execution->first_result->bytes, bytes);
        execution->first_result = execution->first_result->next;
        return SM_OK;
    }
    sm_execution *run = execution->inspected;
    if (!run)
        return call_effect(op, call, result, execution);
    struct smi_effect_result *kept = smi_scratch_allocate(run->scratch, sizeof *kept + bytes,
                                                          _Alignof(struct smi_effect_result));
    if (!kept)
        return SM_ERROR_MEMORY;
    run->inspection_met_fault = execution->index_fault != SMI_NO_NODE;
    run->status = call_effect(op, call, result, run);
    SMI_TRY(run->status);
    kept->next = NULL;
    memcpy(kept->bytes, result->data, bytes);
    *(run->first_result ? &run->last_result->next : &run->first_result) = kept;
    run->last_result = kept;
    return SM_OK;
}

void smi_custom_run(const sm_custom_op *op, const sm_custom_call *call, const sm_array *result,
                    sm_execution *execution) {
    execution->status = op->effect == SM_EFFECT_NONE ? run_checked(op, call, result, execution)
                                                     : run_effect(op, call, result, execution);
    if (execution->status != SM_OK)
        smi_error_set("the custom op \"%s\": %s", op->name, smi_error_text());
}
