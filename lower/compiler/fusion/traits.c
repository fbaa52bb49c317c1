/* The forward analysis behind fusion's choices. */
#include "lower/compiler/fusion/traits.h"

enum {
    /* The greatest cost in the op table that counts as cheap: a maximum's, but not a division's. */
    MAX_CHEAP_COST = 4,
    /* About as many cheap ops as run in the time that storing and loading an element takes. */
    MAX_RECOMPUTED_OPS = 6,
};

bool smi_is_update(smi_op op) {
    return op == SMI_OP_UPDATE_SLICE || op == SMI_OP_DYNAMIC_UPDATE_SLICE || op == SMI_OP_SCATTER ||
           op == SMI_OP_SCATTER_ADD;
}

bool smi_is_contraction(smi_op op) {
    return op == SMI_OP_MATMUL || op == SMI_OP_CONVOLUTION ||
           op == SMI_OP_CONVOLUTION_INPUT_GRADIENT || op == SMI_OP_CONVOLUTION_FILTER_GRADIENT;
}

/* Computing a node again pays if the value that it starts from is no wider, and is likely to be
 * stored anyway. */
static bool is_worth_loading(const smi_graph *graph, const smi_traits *traits,
                             uint32_t recompute_from, sm_dtype instead) {
    smi_graph_node node = smi_graph_at(graph, recompute_from);
    return sm_dtype_size(node.type.dtype) <= sm_dtype_size(instead) &&
           (node.op == SMI_OP_INPUT || traits[recompute_from].consumers > 1);
}

static void find_recompute_source(const smi_graph *graph, const smi_graph_node *node,
                                  const smi_traits *traits, smi_traits *own) {
    uint32_t recompute_from = SMI_NO_NODE;
    int cost = 1;
    for (uint32_t i = 0; i < node->operand_count; i++) {
        const smi_traits *operand = &traits[node->operands[i]];
        cost += operand->cost;
        if (operand->recompute_from == SMI_NO_NODE)
            continue;
        if (recompute_from != SMI_NO_NODE && recompute_from != operand->recompute_from)
            return;
        recompute_from = operand->recompute_from;
    }
    if (cost <= MAX_RECOMPUTED_OPS &&
        (recompute_from == SMI_NO_NODE ||
         is_worth_loading(graph, traits, recompute_from, node->type.dtype))) {
        own->recompute_from = recompute_from;
        own->cost = (uint8_t)cost;
    }
}

static void analyze_view(const smi_graph_node *view, const smi_traits *operand, smi_traits *own) {
    own->uniform = operand->uniform;
    bool same_elements = view->op != SMI_OP_SLICE && (operand->cost > 0 || own->consumers == 1);
    if (view->op == SMI_OP_BROADCAST) {
        own->recompute_from = SMI_NO_NODE;
    } else if (same_elements || operand->recompute_from == SMI_NO_NODE) {
        own->recompute_from = operand->recompute_from;
        own->cost = operand->cost;
    }
}

static void join_family(const smi_graph_node *node, uint32_t position, smi_traits *traits) {
    uint32_t head = SMI_NO_NODE;
    for (uint32_t i = 0; i < node->operand_count; i++) {
        const smi_traits *operand = &traits[node->operands[i]];
        if (operand->uniform != SMI_NO_NODE)
            continue;
        if (head != SMI_NO_NODE && head != operand->head)
            return;
        head = operand->head;
    }
    if (head == SMI_NO_NODE)
        return;
    smi_traits *own = &traits[position];
    own->head = head;
    own->next_member = traits[head].next_member;
    traits[head].next_member = position;
    traits[head].shared_members += smi_is_shared_member(traits, position);
}

static void analyze(const smi_graph *graph, uint32_t position, smi_traits *traits) {
    smi_graph_node node = smi_graph_at(graph, position);
    smi_op_class op_class = smi_ops[node.op].op_class;
    smi_traits *own = &traits[position];
    own->follows_product = smi_is_contraction(node.op);
    if (op_class == SMI_CLASS_REDUCE)
        own->reduction = position;
    if (node.op == SMI_OP_CONSTANT || node.op == SMI_OP_SCALAR)
        own->uniform = position;
    if (op_class == SMI_CLASS_LEAF && node.op != SMI_OP_INPUT)
        own->recompute_from = SMI_NO_NODE;
    if (op_class == SMI_CLASS_VIEW)
        analyze_view(&node, &traits[node.operands[0]], own);
    if (op_class == SMI_CLASS_ELEMENTWISE && smi_ops[node.op].cost <= MAX_CHEAP_COST)
        find_recompute_source(graph, &node, traits, own);
    if (op_class == SMI_CLASS_ELEMENTWISE)
        join_family(&node, position, traits);
    if (op_class != SMI_CLASS_ELEMENTWISE && node.op != SMI_OP_RESHAPE)
        return;
    for (uint32_t i = 0; i < node.operand_count; i++) {
        const smi_traits *operand = &traits[node.operands[i]];
        if (operand->reduction != SMI_NO_NODE)
            own->reduction = operand->reduction;
        if (operand->follows_product && operand->consumers == 1)
            own->follows_product = true;
    }
}

smi_traits *smi_traits_find(const smi_graph *graph) {
    smi_traits *traits = smi_allocate(graph->node_count, sizeof *traits);
    if (!traits)
        return NULL;
    for (uint32_t position = 0; position < graph->node_count; position++)
        traits[position] = (smi_traits){.output = SMI_NO_NODE,
                                        .uniform = SMI_NO_NODE,
                                        .reduction = SMI_NO_NODE,
                                        .recompute_from = position,
                                        .head = position,
                                        .next_member = SMI_NO_NODE};
    for (uint32_t i = 0; i < graph->operand_count; i++)
        traits[graph->operands[i]].consumers++;
    for (uint32_t i = 0; i < graph->output_count; i++)
        traits[graph->outputs[i]].output = i;
    for (uint32_t position = 0; position < graph->node_count; position++)
        analyze(graph, position, traits);
    return traits;
}
