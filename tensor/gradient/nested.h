/* The gradients of the ops that take bodies. */
#ifndef SMI_TENSOR_GRADIENT_NESTED_H
#define SMI_TENSOR_GRADIENT_NESTED_H

#include "device_arena/api/call.h"
#include "ir/outline.h"
#include "tensor/gradient/backward.h"

/* Differentiates a region whose first `count` placeholders have an entry in `gradients`. Each
 * result has a seed. An entry that is set on the way in asks for that placeholder's gradient, and
 * on the way out is that gradient, or NULL if the results do not use it. */
typedef void smi_region_reversal(smi_call *call, const smi_region *region, smi_node *const *seeds,
                                 size_t count, smi_node **gradients);

/* The rule of a call. It differentiates the body with `reverse`, which is what runs this rule. */
void smi_backward_call(smi_call *call, const smi_backward *backward, smi_region_reversal *reverse);

#endif
