/* The fused op gives the gradients of q, k and v from that of the output. Any other gradient, and
 * one that comes through the log-sum-exp, takes the whole matrix of scores. */
#include "tensor/gradient/attention.h"

#include "ir/attention.h"

static bool wants_scale_or_bias(const smi_backward *backward) {
    for (size_t index = SMI_ATTENTION_SCALE; index < backward->node->operand_count; index++)
        if (smi_backward_wants(backward, index))
            return true;
    return false;
}

void smi_backward_attention(const smi_backward *backward) {
    smi_builder *builder = backward->builder;
    smi_node *node = backward->node, *incoming = backward->gradient;
    smi_node *logsumexp = NULL, *of_logsumexp = NULL, *gradients[SMI_ATTENTION_MAX_OPERANDS];
    if (node->op == SMI_OP_ATTENTION_FORWARD) {
        incoming = smi_backward_result(backward, 0);
        if (!incoming)
            incoming = smi_constant(builder, smi_node_result_type(node, 0), 0);
        logsumexp = smi_result(builder, node, 1);
        of_logsumexp = smi_backward_result(backward, 1);
    }
    if (of_logsumexp || wants_scale_or_bias(backward))
        smi_attention_gradients(builder, node, incoming, of_logsumexp, gradients);
    if (!of_logsumexp)
        smi_attention_backward(builder, node, incoming, logsumexp, gradients);
    for (size_t index = 0; index < node->operand_count; index++)
        SMI_PASS(backward, index, gradients[index]);
}
