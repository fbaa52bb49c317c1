/* The ops through which a missing gradient stays missing. */
#include "ir/unreached.h"

static bool is_unreached(const smi_node *node) {
    return node->flags & SMI_NODE_UNREACHED;
}

static bool is_view(const smi_node *node) {
    return smi_ops[node->op].op_class == SMI_CLASS_VIEW;
}

bool smi_node_is_zeros(const smi_node *node) {
    while (node->op == SMI_OP_ALIAS || (!node->value && is_view(node)))
        node = smi_node_operands(node)[0];
    if (node->op == SMI_OP_SCALAR)
        return smi_node_attributes(node)[SMI_SCALAR_BITS] == 0;
    return is_unreached(node) || (node->op == SMI_OP_CONSTANT && smi_node_attributes(node)[0] == 0);
}

void smi_node_forget_zeros(smi_node *node) {
    node->flags &= (uint8_t)~SMI_NODE_UNREACHED;
    if (smi_node_is_zeros(node))
        node->op = SMI_OP_INPUT;
}

static bool has_only_zeros(const smi_node *node) {
    for (uint32_t i = 0; i < node->operand_count; i++)
        if (!smi_node_is_zeros(smi_node_operands(node)[i]))
            return false;
    return true;
}

bool smi_node_stays_unreached(smi_node_pool *pool, const smi_node *node) {
    smi_op op = (smi_op)node->op;
    if (op == SMI_OP_ADD || op == SMI_OP_SUBTRACT || op == SMI_OP_CONCATENATE) {
        pool->last_zeros_test = node->serial;
        return has_only_zeros(node);
    }
    bool follows_first = is_view(node) || op == SMI_OP_ALIAS || op == SMI_OP_CONVERT ||
                         op == SMI_OP_NEGATE || op == SMI_OP_DIVIDE || op == SMI_OP_REDUCE_SUM;
    return op == SMI_OP_MULTIPLY || (follows_first && is_unreached(smi_node_operands(node)[0]));
}
