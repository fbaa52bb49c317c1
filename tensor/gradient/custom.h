/* Aliases that carry a gradient rule: a composition's own, or a user's. */
#ifndef SMI_TENSOR_GRADIENT_CUSTOM_H
#define SMI_TENSOR_GRADIENT_CUSTOM_H

#include "device_arena/api/call.h"
#include "tensor/gradient/backward.h"

/* Whether the node's gradient is for a user's function to give: that of an alias or a custom op. */
bool smi_has_user_rule(const smi_node *node);

void smi_backward_composition(const smi_backward *backward);

/* Unlocks the device while the user's rule runs. */
void smi_backward_user(smi_call *call, const smi_backward *backward);

#endif
