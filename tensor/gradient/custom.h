/* Aliases that carry a gradient rule: a composition's own, or a user's. */
#ifndef SMI_TENSOR_GRADIENT_CUSTOM_H
#define SMI_TENSOR_GRADIENT_CUSTOM_H

#include "tensor/call.h"
#include "tensor/gradient/backward.h"

static inline bool smi_has_custom_rule(const smi_node *node) {
    return node->op == SMI_OP_ALIAS && node->operand_count > 1;
}

static inline bool smi_has_user_rule(const smi_node *node) {
    return smi_has_custom_rule(node) && node->attribute_count == 0;
}

void smi_backward_composition(const smi_backward *backward);

/* Unlocks the device while the user's rule runs. */
void smi_backward_user(smi_call *call, const smi_backward *backward);

#endif
