/* A masked gradient is a select, one side of which is zeros marked SMI_NODE_UNREACHED. */
#include "tensor/gradient/masks.h"

/* How far to look behind sums, and how many nested masks to keep. It holds a rule's cost constant,
 * and is past what a formula inside a `where` needs. */
enum { MOST_STEPS = 16 };

typedef struct {
    smi_node *condition; /* NULL if there is no mask */
    bool chosen_if;
} mask;

smi_node *smi_mask_gradient(smi_builder *builder, smi_node *condition, bool chosen_if,
                            smi_node *gradient) {
    smi_node *absent = smi_constant_like(builder, gradient, 0);
    if (absent)
        absent->flags |= SMI_NODE_UNREACHED;
    return chosen_if ? smi_select(builder, condition, gradient, absent)
                     : smi_select(builder, condition, absent, gradient);
}

static mask own_mask(const smi_node *node) {
    smi_node *const *operands = smi_node_operands(node);
    if (node->op != SMI_OP_SELECT || node->operand_count != 3 ||
        !((operands[1]->flags | operands[2]->flags) & SMI_NODE_UNREACHED))
        return (mask){0};
    return (mask){operands[0], operands[2]->flags & SMI_NODE_UNREACHED};
}

/* The mask that all the terms of a gradient share. */
static mask shared_mask(const smi_node *gradient) {
    const smi_node *terms[MOST_STEPS + 2] = {gradient};
    mask shared = {0};
    size_t count = 1;
    for (int steps = 0; count > 0 && steps < MOST_STEPS; steps++) {
        const smi_node *term = terms[--count];
        bool keeps_zeros =
            term->op == SMI_OP_ADD || term->op == SMI_OP_NEGATE || term->op == SMI_OP_CONVERT;
        if (keeps_zeros && term->operand_count > 0) {
            for (uint32_t i = 0; i < term->operand_count; i++)
                terms[count++] = smi_node_operands(term)[i];
            continue;
        }
        mask found = own_mask(term);
        if (!found.condition || (shared.condition && (found.condition != shared.condition ||
                                                      found.chosen_if != shared.chosen_if)))
            return (mask){0};
        shared = found;
    }
    return count == 0 ? shared : (mask){0};
}

static bool is_constant_along(const smi_node *condition, smi_axes axes) {
    if (condition->op == SMI_OP_BROADCAST && condition->operand_count > 0)
        condition = smi_node_operands(condition)[0];
    for (int axis = 0; axis < condition->rank; axis++)
        if (smi_axes_has(axes, axis) && smi_node_dims(condition)[axis] != 1)
            return false;
    return true;
}

/* The gradient under its own mask, which may have masks in turn; or NULL. */
static const smi_node *under_mask(const smi_node *gradient) {
    mask own = own_mask(gradient);
    return own.condition ? smi_node_operands(gradient)[own.chosen_if ? 1 : 2] : NULL;
}

smi_node *smi_keep_mask(smi_builder *builder, const smi_node *gradient, smi_axes axes,
                        smi_node *result) {
    for (int steps = 0; gradient && result && steps < MOST_STEPS; steps++) {
        mask found = shared_mask(gradient);
        if (found.condition && is_constant_along(found.condition, axes))
            result = smi_mask_gradient(builder, found.condition, found.chosen_if, result);
        gradient = under_mask(gradient);
    }
    return result;
}

static bool hands_mask_on(const smi_node *node) {
    smi_op op = (smi_op)node->op;
    return op == SMI_OP_ADD || op == SMI_OP_SUBTRACT || op == SMI_OP_NEGATE ||
           op == SMI_OP_CONVERT || op == SMI_OP_RESHAPE || op == SMI_OP_TRANSPOSE ||
           op == SMI_OP_CONCATENATE || op == SMI_OP_REDUCE_SUM ||
           (op == SMI_OP_ALIAS && !smi_has_rule(node));
}

/* Whether a rule at or behind a node would use a mask. Moving one for a product's sake would only
 * turn a view of its gradient into a copy. */
static bool needs_mask(const smi_node *node) {
    const smi_node *behind[MOST_STEPS] = {node};
    size_t count = 1;
    for (size_t next = 0; next < count; next++) {
        node = behind[next];
        if ((node->flags & (SMI_NODE_TRACKED | SMI_NODE_LEAF)) != SMI_NODE_TRACKED)
            continue;
        if (hands_mask_on(node))
            for (uint32_t i = 0; i < node->operand_count && count < MOST_STEPS; i++)
                behind[count++] = smi_node_operands(node)[i];
        else if (smi_has_rule(node) || smi_ops[node->op].op_class == SMI_CLASS_ELEMENTWISE)
            return true;
    }
    return count == MOST_STEPS;
}

void smi_pass_moved(const smi_backward *backward, size_t operand, smi_moving_rule *rule,
                    const void *context) {
    if (!smi_backward_wants(backward, operand))
        return;
    const smi_node *gradient = backward->gradient;
    smi_node *result = rule(backward, context, backward->gradient);
    for (int steps = 0; gradient && result && steps < MOST_STEPS; steps++) {
        mask found = shared_mask(gradient);
        if (found.condition && needs_mask(smi_backward_operand(backward, operand)))
            result = smi_mask_gradient(backward->builder, rule(backward, context, found.condition),
                                       found.chosen_if, result);
        gradient = under_mask(gradient);
    }
    smi_backward_pass(backward, operand, result);
}
