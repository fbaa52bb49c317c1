/* Gradients that do not follow a value's own history: stopped ones, and those with a custom rule.
 */
#include "tensor/gradient/custom.h"

#include "base/limits.h"
#include "ir/retrace.h"
#include "lower/backend/custom.h"
#include "tensor/gradient/masks.h"
#include "tensor/ops/compose.h"

#include <stepmark/gradient.h>
#include <stepmark/tensor.h>

sm_tensor sm_stop_gradient(sm_tensor x) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "stop_gradient");
    return smi_call_return(&call, smi_stop_gradient(builder, smi_call_operand(&call, x)));
}

/* An untracked value gets its rule too, since its graph may be applied to watched tensors. */
smi_node *smi_with_rule(smi_builder *builder, smi_gradient_kind rule, smi_node *value,
                        smi_node *input, smi_node *saved, smi_axes axes) {
    if (!value || builder->no_gradient || !smi_dtype_in((sm_dtype)value->dtype, SMI_FLOAT))
        return value;
    return smi_build_rule(builder, rule, axes, NULL, saved ? 3 : 2,
                          (smi_node *[]){value, input, saved});
}

void smi_backward_composition(const smi_backward *backward) {
    static smi_node *(*const rules[SMI_GRADIENT_END])(const smi_backward *) = {
#define X(id, name, saves) [SMI_GRADIENT_##id] = smi_##name##_rule,
        SMI_NAMED_RULES(X)
#undef X
    };
    smi_gradient_kind kind = smi_gradient_kind_of(backward->node);
    if (smi_gradient_is_named(kind)) {
        SMI_PASS(backward, SMI_RULE_INPUT,
                 smi_keep_mask(backward->builder, backward->gradient, smi_backward_axes(backward),
                               rules[kind](backward)));
        return;
    }
    if (backward->builder->status != SM_OK)
        return;
    smi_build_fail(
        backward->builder, SM_ERROR_GRADIENT, "the gradient of an applied graph's %s %s",
        smi_type_name(smi_node_type(backward->node)).text,
        kind == SMI_GRADIENT_LOST
            ? "has a rule that needs a tensor which is not in that graph; take the graph "
              "before any read, and let its outputs use each of the rule's inputs"
            : "has a custom rule, which is not stored in graph text and does not outlive "
              "its destructor; take the graph with sm_graph_of before the mark");
    smi_origin_extend_error(backward->node->origin);
}

/* The alias of `value` and `inputs`. */
static smi_node *user_alias(smi_call *call, sm_tensor value, size_t count, const sm_tensor *inputs,
                            smi_user_rule *rule) {
    smi_builder *builder = &call->builder;
    smi_node *node = smi_require(builder, smi_call_operand(call, value), SMI_FLOAT);
    if (!node)
        return NULL;
    if (count == 0 || count > SMI_MAX_HANDLES)
        return smi_build_fail(builder, SM_ERROR_ARGUMENT, "expected 1 to %d inputs, got %zu",
                              SMI_MAX_HANDLES, count);
    smi_node **operands = smi_build_allocate(builder, count + 1, sizeof *operands);
    if (!operands)
        return NULL;
    operands[0] = smi_node_skip_aliases(node);
    smi_node *alias = NULL;
    if (smi_call_operands(call, count, inputs, operands + 1))
        alias = smi_build_rule(builder, SMI_GRADIENT_CUSTOM, 0, rule, count + 1, operands);
    smi_free(operands);
    return alias;
}

sm_tensor sm_custom_gradient(sm_tensor value, size_t count, const sm_tensor *inputs,
                             sm_gradient_rule rule, void *user, sm_destructor destructor) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "custom_gradient");
    smi_user_rule *made = smi_user_rule_create(rule, user);
    smi_build_try(builder, made ? SM_OK : SM_ERROR_MEMORY);
    smi_node *alias = user_alias(&call, value, count, inputs, made);
    if (!rule)
        alias = smi_build_fail(builder, SM_ERROR_ARGUMENT, "the rule is NULL");
    sm_tensor result = smi_call_wrap(&call, alias);
    if (made) {
        smi_user_rule_own(made, result.id ? destructor : NULL);
        made->attachment.detach(&made->attachment);
    }
    return smi_call_return_wrapped(&call, result);
}

/* The registered op of a custom node, if it has a gradient; or else NULL. */
static const sm_custom_op *differentiable_op(const smi_node *node) {
    const sm_custom_op *op = node->op == SMI_OP_CUSTOM
                                 ? smi_custom_find(smi_custom_name(smi_node_attributes(node)))
                                 : NULL;
    return op && op->gradient ? op : NULL;
}

bool smi_has_user_rule(const smi_node *node) {
    return smi_has_rule(node) ? smi_user_rule_of(node) != NULL : differentiable_op(node) != NULL;
}

/* The operand that is a user's rule's first input. */
static size_t first_input(const smi_node *node) {
    return node->op == SMI_OP_ALIAS ? SMI_RULE_INPUT : 0;
}

/* Passes on what a user's rule wrote for the wanted inputs. */
static void collect(smi_call *call, const smi_backward *backward, const sm_tensor *gradients) {
    smi_builder *builder = backward->builder;
    size_t first = first_input(backward->node);
    for (size_t operand = first; operand < backward->node->operand_count; operand++) {
        sm_tensor written = gradients[operand - first];
        if (!written.id || !smi_backward_wants(backward, operand))
            continue;
        smi_node *gradient = smi_call_operand(call, written);
        if (!gradient)
            return;
        smi_type type = smi_node_type(smi_backward_operand(backward, operand));
        if (!smi_same_type(smi_node_type(gradient), type)) {
            smi_build_fail(builder, SM_ERROR_GRADIENT,
                           "a custom rule gave %s for its input %zu, which is %s",
                           smi_type_name(smi_node_type(gradient)).text, operand - first,
                           smi_type_name(type).text);
            return;
        }
        /* The builder's own alias keeps the node when the rule's temporaries end. */
        smi_backward_pass(backward, operand,
                          smi_build(builder, SMI_OP_ALIAS, type, 1, &gradient, 0, NULL));
    }
}

static sm_custom_call describe_use(const sm_custom_op *op, const smi_node *node) {
    sm_custom_call use = smi_custom_call(op, node->attribute_count, smi_node_attributes(node));
    use.input_count = node->operand_count;
    for (size_t i = 0; i < use.input_count; i++)
        use.inputs[i] = smi_array_of(smi_node_type(smi_node_operands(node)[i]), NULL);
    return use;
}

/* Unlocks the device around the rule. False after a failure. */
static bool run_rule(smi_call *call, const smi_backward *backward, sm_tensor *inputs,
                     sm_tensor *gradients) {
    smi_builder *builder = backward->builder;
    const smi_user_rule *rule = smi_user_rule_of(backward->node);
    const sm_custom_op *op = differentiable_op(backward->node);
    sm_custom_call use = op ? describe_use(op, backward->node) : (sm_custom_call){0};
    size_t first = first_input(backward->node), count = backward->node->operand_count - first;
    sm_tensor output = smi_call_wrap(call, backward->node);
    sm_tensor output_gradient = smi_call_wrap(call, backward->gradient);
    for (size_t index = 0; index < count; index++)
        inputs[index] = smi_call_wrap(call, smi_backward_operand(backward, first + index));
    if (builder->status != SM_OK)
        return false;

    smi_call_suspend(call);
    sm_status status =
        op ? op->gradient(&use, output, output_gradient, inputs, gradients)
           : rule->function(rule->context, output, output_gradient, count, inputs, gradients);
    smi_call_resume(call);
    if (status != SM_OK)
        smi_build_fail(builder, status, "a custom rule failed with status %d", (int)status);
    return status == SM_OK;
}

void smi_backward_user(smi_call *call, const smi_backward *backward) {
    size_t count = backward->node->operand_count - first_input(backward->node);
    sm_tensor *handles = smi_build_allocate(backward->builder, 2 * count, sizeof *handles);
    if (!handles)
        return;
    uint64_t step = smi_call_step(call);
    sm_lifetime_begin();
    if (run_rule(call, backward, handles, handles + count) && smi_call_step(call) == step)
        collect(call, backward, handles + count);
    smi_call_suspend(call);
    sm_status ended = sm_lifetime_end(0, NULL);
    smi_call_resume(call);
    if (ended != SM_OK)
        smi_build_fail(backward->builder, ended,
                       "a custom rule ended a lifetime scope not its own");
    if (smi_call_step(call) != step)
        smi_build_fail(backward->builder, SM_ERROR_GRADIENT,
                       "the step was marked while a custom rule ran, which ends all history");
    smi_free(handles);
}
