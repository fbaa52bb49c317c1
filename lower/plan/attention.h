/* The kernel of any of the four attention ops, in the one form that back ends work from. */
#ifndef SMI_LOWER_PLAN_ATTENTION_H
#define SMI_LOWER_PLAN_ATTENTION_H

#include "lower/plan/plan.h"

typedef struct {
    bool is_gradient, is_causal;
    const smi_strided *q, *k, *v, *scale;
    /* Each is NULL if the kernel has none. The log-sum-exp is a result of the forward pass, and an
     * operand of the gradient. */
    const smi_strided *bias, *incoming, *logsumexp;
    smi_strided results[3]; /* the output, or the gradients of q, k and v; each is contiguous */
} smi_attention_kernel;

/* Borrows from `kernel`. */
smi_attention_kernel smi_attention_kernel_of(const smi_kernel *kernel);

/* Whether a node is attention with an empty operand. No kernel has one, and the results need not be
 * zeros, so a back end declines the node and gets its decomposition. */
bool smi_is_empty_attention(const smi_graph *graph, uint32_t position);

#endif
