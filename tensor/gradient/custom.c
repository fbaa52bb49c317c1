/* Gradients that do not follow a value's own history: stopped ones, and those with a custom rule.
 *
 * A composition's rule sits in its alias's attributes, which never reach a flat graph. A user's
 * rule has a context to destroy, so it sits in the metadata of its alias's origin.
 */
#include "tensor/gradient/custom.h"

#include "base/limits.h"
#include "tensor/ops/compose.h"

#include <stepmark/gradient.h>
#include <stepmark/tensor.h>
#include <string.h>

static const char RULE_KEY[] = "stepmark.gradient_rule";

typedef struct {
    sm_gradient_rule function;
    void *context;
    sm_destructor destructor;
} user_rule;

sm_tensor sm_stop_gradient(sm_tensor x) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "stop_gradient");
    return smi_call_return(&call, smi_stop_gradient(builder, smi_call_operand(&call, x)));
}

smi_node *smi_with_rule(smi_builder *builder, smi_rule rule, smi_node *value, smi_node *input,
                        smi_node *saved, smi_axes axes) {
    if (!value || !(value->flags & SMI_NODE_TRACKED) || builder->no_gradient)
        return value;
    _Static_assert(sizeof rule <= sizeof(int64_t), "a rule must fit in an attribute");
    int64_t attributes[SMI_RULE_ATTRIBUTES] = {[SMI_RULE_AXES] = axes};
    memcpy(&attributes[SMI_RULE_FUNCTION], &rule, sizeof rule);
    smi_node *operands[] = {value, input, saved};
    return smi_build(builder, SMI_OP_ALIAS, smi_node_type(value), saved ? 3 : 2, operands,
                     SMI_RULE_ATTRIBUTES, attributes);
}

void smi_backward_composition(const smi_backward *backward) {
    smi_rule rule;
    memcpy(&rule, &smi_node_attributes(backward->node)[SMI_RULE_FUNCTION], sizeof rule);
    SMI_PASS(backward, SMI_RULE_INPUT, rule(backward));
}

static void destroy_rule(void *pointer) {
    user_rule *rule = pointer;
    if (rule->destructor)
        rule->destructor(rule->context);
    smi_free(rule);
}

/* The alias of `value` and `inputs`. */
static smi_node *user_alias(smi_call *call, sm_tensor value, size_t count,
                            const sm_tensor *inputs) {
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
        alias = smi_build(builder, SMI_OP_ALIAS, smi_node_type(node), count + 1, operands, 0, NULL);
    smi_free(operands);
    return alias;
}

/* Gives the alias a rule with no destructor yet. */
static user_rule *attach_rule(smi_builder *builder, smi_node *alias, user_rule contents) {
    user_rule *rule = alias ? smi_build_allocate(builder, 1, sizeof *rule) : NULL;
    if (!rule)
        return NULL;
    *rule = contents;
    if (smi_build_try(builder,
                      smi_origin_set_metadata(&alias->origin, RULE_KEY, rule, destroy_rule)))
        return rule;
    smi_free(rule);
    return NULL;
}

sm_tensor sm_custom_gradient(sm_tensor value, size_t count, const sm_tensor *inputs,
                             sm_gradient_rule rule, void *user, sm_destructor destructor) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "custom_gradient");
    smi_node *alias = user_alias(&call, value, count, inputs);
    if (!rule)
        alias = smi_build_fail(builder, SM_ERROR_ARGUMENT, "the rule is NULL");
    user_rule *attached = attach_rule(builder, alias, (user_rule){rule, user, NULL});
    sm_tensor result = smi_call_wrap(&call, attached ? alias : NULL);
    if (attached && result.id)
        attached->destructor = destructor;
    return smi_call_return_wrapped(&call, result);
}

/* Passes on what a user's rule wrote for the wanted inputs. */
static void collect(smi_call *call, const smi_backward *backward, const sm_tensor *gradients) {
    smi_builder *builder = backward->builder;
    for (size_t operand = 1; operand < backward->node->operand_count; operand++) {
        sm_tensor written = gradients[operand - 1];
        if (!written.id || !smi_backward_wants(backward, operand))
            continue;
        smi_node *gradient = smi_call_operand(call, written);
        if (!gradient)
            return;
        smi_type type = smi_node_type(smi_backward_operand(backward, operand));
        if (!smi_same_type(smi_node_type(gradient), type)) {
            smi_build_fail(
                builder, SM_ERROR_GRADIENT, "a custom rule gave %s for its input %zu, which is %s",
                smi_type_name(smi_node_type(gradient)).text, operand - 1, smi_type_name(type).text);
            return;
        }
        /* The builder's own alias keeps the node when the rule's temporaries end. */
        smi_backward_pass(backward, operand,
                          smi_build(builder, SMI_OP_ALIAS, type, 1, &gradient, 0, NULL));
    }
}

/* Unlocks the device around the rule. False after a failure. */
static bool run_rule(smi_call *call, const smi_backward *backward, sm_tensor *inputs,
                     sm_tensor *gradients) {
    smi_builder *builder = backward->builder;
    const user_rule *stored = smi_origin_metadata(backward->node->origin, RULE_KEY);
    if (!stored)
        return smi_build_fail(builder, SM_ERROR_GRADIENT, "a custom rule's metadata was removed");
    user_rule rule = *stored;
    size_t count = backward->node->operand_count - 1;
    sm_tensor output = smi_call_wrap(call, backward->node);
    sm_tensor output_gradient = smi_call_wrap(call, backward->gradient);
    for (size_t index = 0; index < count; index++)
        inputs[index] = smi_call_wrap(call, smi_backward_operand(backward, index + 1));
    if (builder->status != SM_OK)
        return false;

    smi_call_suspend(call);
    sm_status status =
        rule.function(rule.context, output, output_gradient, count, inputs, gradients);
    smi_call_resume(call);
    if (status != SM_OK)
        smi_build_fail(builder, status, "a custom rule failed with status %d", (int)status);
    return status == SM_OK;
}

void smi_backward_user(smi_call *call, const smi_backward *backward) {
    size_t count = backward->node->operand_count - 1;
    sm_tensor *handles = smi_build_allocate(backward->builder, 2 * count, sizeof *handles);
    if (!handles)
        return;
    uint64_t step = call->device->step;
    sm_lifetime_begin();
    if (run_rule(call, backward, handles, handles + count) && call->device->step == step)
        collect(call, backward, handles + count);
    smi_call_suspend(call);
    sm_status ended = sm_lifetime_end(0, NULL);
    smi_call_resume(call);
    if (ended != SM_OK)
        smi_build_fail(backward->builder, ended,
                       "a custom rule ended a lifetime scope not its own");
    if (call->device->step != step)
        smi_build_fail(backward->builder, SM_ERROR_GRADIENT,
                       "the step was marked while a custom rule ran, which ends all history");
    smi_free(handles);
}
