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
    if (node->op != SMI_OP_SELECT || node->operand_count == 0 ||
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

smi_node *smi_keep_mask(smi_builder *builder, const smi_node *gradient, smi_axes axes,
                        smi_node *result) {
    for (int steps = 0; result && steps < MOST_STEPS; steps++) {
        mask found = shared_mask(gradient);
        if (found.condition && is_constant_along(found.condition, axes))
            result = smi_mask_gradient(builder, found.condition, found.chosen_if, result);
        if (!own_mask(gradient).condition)
            break;
        gradient = smi_node_operands(gradient)[found.chosen_if ? 1 : 2];
    }
    return result;
}
