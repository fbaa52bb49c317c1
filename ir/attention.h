/* Attention's ops: tracing them, and writing them in the other primitives. */
#ifndef SMI_IR_ATTENTION_H
#define SMI_IR_ATTENTION_H

#include "ir/build.h"

/* The result of attention_forward on q, k, v, the scale and perhaps a bias. */
smi_node *smi_attention_forward(smi_builder *builder, size_t count, smi_node *const *operands,
                                bool causal);

/* The gradients of q, k and v by one fused op. `node` is any attention op, and `logsumexp` may be
 * NULL if it is not known. */
void smi_attention_backward(smi_builder *builder, const smi_node *node, smi_node *incoming,
                            smi_node *logsumexp, smi_node *gradients[3]);

/* The gradients of all operands of a forward op, in primitives, from those of its two results.
 * `of_logsumexp` may be NULL. */
void smi_attention_gradients(smi_builder *builder, const smi_node *node, smi_node *incoming,
                             smi_node *of_logsumexp, smi_node **gradients);

/* smi_decompose for an attention op. One that gives a tuple becomes its form with one result, which
 * a back end of the first opset may claim, and that form becomes primitives. */
void smi_attention_decompose(smi_builder *builder, const smi_node *node, smi_node **values);

#endif
