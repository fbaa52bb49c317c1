/* Finds the parts of an attention kernel among its operands and results. */
#include "lower/plan/attention.h"

/* Divides the one result of attention_gradient into the three that lie end to end in it. */
static void unpack_gradients(const smi_kernel *kernel, smi_strided *parts) {
    int64_t offset = kernel->results->offset;
    for (int i = SMI_ATTENTION_Q; i <= SMI_ATTENTION_V; i++) {
        const smi_strided *like = &kernel->operands[i];
        smi_type type = {like->dtype, like->rank, like->dims};
        parts[i] = (smi_strided){.argument = kernel->results->argument,
                                 .dtype = type.dtype,
                                 .rank = type.rank,
                                 .offset = offset};
        smi_copy_words(parts[i].dims, type.dims, type.rank);
        smi_type_strides(type, parts[i].strides);
        offset += smi_type_size(type);
    }
}

smi_attention_kernel smi_attention_kernel_of(const smi_kernel *kernel) {
    const smi_strided *operands = kernel->operands;
    smi_attention_kernel parts = {.is_gradient = smi_op_is_attention_gradient(kernel->op),
                                  .is_causal = kernel->attributes[0] != 0,
                                  .q = &operands[SMI_ATTENTION_Q],
                                  .k = &operands[SMI_ATTENTION_K],
                                  .v = &operands[SMI_ATTENTION_V],
                                  .scale = &operands[SMI_ATTENTION_SCALE]};
    if ((uint32_t)kernel->operand_count > smi_attention_bias_place(kernel->op))
        parts.bias = &operands[kernel->operand_count - 1];
    if (parts.is_gradient)
        parts.incoming = &operands[SMI_ATTENTION_INCOMING];
    if (kernel->op == SMI_OP_ATTENTION_FORWARD && kernel->result_count > 1)
        parts.logsumexp = &kernel->results[1];
    if (kernel->op == SMI_OP_ATTENTION_BACKWARD)
        parts.logsumexp = &operands[SMI_ATTENTION_LOGSUMEXP];
    if (kernel->op == SMI_OP_ATTENTION_GRADIENT)
        unpack_gradients(kernel, parts.results);
    else
        for (int i = 0; i < (parts.is_gradient ? 3 : 1); i++)
            parts.results[i] = kernel->results[i];
    return parts;
}

bool smi_is_empty_attention(const smi_graph *graph, uint32_t position) {
    smi_graph_node node = smi_graph_at(graph, position);
    for (int i = SMI_ATTENTION_Q; smi_op_is_attention(node.op) && i <= SMI_ATTENTION_V; i++)
        if (smi_type_size(smi_graph_type(graph, node.operands[i])) == 0)
            return true;
    return false;
}
