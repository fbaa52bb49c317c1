/* One walk lists the nodes, operands first. A set of ends for each then flows along that list. */
#include "device_arena/trace/flow.h"

#include "ir/gradient_rule.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_WORDS = 1 << 22 }; /* of all the sets together: 32 MiB, during the capture only */

static bool is_float(const smi_node *node) {
    return node->dtype == SMI_TUPLE || smi_dtype_in((sm_dtype)node->dtype, SMI_FLOAT);
}

static bool is_end(const smi_flow *flow, const smi_node *node) {
    return is_float(node) && (node->serial < flow->first_serial || node->op == SMI_OP_INPUT ||
                              node->flags & SMI_NODE_LEAF);
}

/* What came before the step has values, so the walk ends there or just behind an alias. */
static uint32_t operands_in_step(const smi_node *node) {
    bool stops = !is_float(node) || node->value || node->flags & SMI_NODE_LEAF;
    return stops ? 0 : node->operand_count;
}

static uint32_t operands_before_barrier(const smi_node *node) {
    return node->flags & SMI_NODE_BARRIER ? 0 : operands_in_step(node);
}

static bool list_node(void *context, smi_node *node) {
    smi_flow *flow = context;
    node->position = (uint32_t)flow->order.count;
    return smi_vector_push(&flow->order, node) &&
           (!is_end(flow, node) || smi_vector_push(&flow->ends, node));
}

static smi_node_walk_steps steps_of(const smi_flow *flow) {
    return (smi_node_walk_steps){flow->passes_barriers ? operands_in_step : operands_before_barrier,
                                 list_node};
}

static uint64_t *set_of(const smi_flow *flow, const smi_node *node) {
    return flow->sets + node->position * flow->words;
}

static void fill_sets(const smi_flow *flow) {
    size_t bit = 0;
    for (size_t i = 0; i < flow->order.count; i++) {
        const smi_node *node = flow->order.items[i];
        uint64_t *set = set_of(flow, node);
        if (is_end(flow, node)) {
            set[bit / 64] = UINT64_C(1) << bit % 64;
            bit = (bit + 1) % (64 * flow->words);
            continue;
        }
        uint32_t passed =
            flow->passes_barriers ? operands_in_step(node) : operands_before_barrier(node);
        /* A rule sends its gradient to its inputs, and none through its value. */
        for (uint32_t j = smi_has_rule(node) ? SMI_RULE_INPUT : 0; j < passed; j++)
            for (size_t word = 0; word < flow->words; word++)
                set[word] |= set_of(flow, smi_node_operands(node)[j])[word];
    }
}

sm_status smi_flow_find(smi_flow *flow, smi_node_pool *nodes, uint64_t serial,
                        const smi_node_list *roots) {
    flow->first_serial = serial + 1;
    smi_node_walk_stack stack = {0};
    uint64_t visit = ++nodes->last_visit;
    bool is_listed = true;
    for (size_t i = 0; is_listed && i < roots->count; i++)
        is_listed = smi_node_walk(&stack, visit, roots->items[i], steps_of(flow), flow);
    smi_vector_free(&stack);
    if (!is_listed || flow->ends.count == 0)
        return is_listed ? SM_OK : SM_ERROR_MEMORY;
    flow->words = SMI_MIN((flow->ends.count + 63) / 64, MOST_WORDS / flow->order.count + 1);
    flow->sets = smi_allocate_zeroed(flow->order.count * flow->words, sizeof *flow->sets);
    if (!flow->sets)
        return SM_ERROR_MEMORY;
    fill_sets(flow);
    return SM_OK;
}

void smi_flow_free(smi_flow *flow) {
    smi_vector_free(&flow->ends);
    smi_vector_free(&flow->order);
    smi_free(flow->sets);
}

size_t smi_flow_next_end(const smi_flow *flow, const smi_node *root, size_t index) {
    while (index < flow->ends.count) {
        uint64_t rest = set_of(flow, root)[index / 64 % flow->words] >> index % 64;
        if (rest & 1)
            return index;
        index += rest ? 1 : 64 - index % 64;
    }
    return flow->ends.count;
}

bool smi_flow_is_same(const smi_flow *flow, const smi_node *a, const smi_node *b) {
    return !flow->sets ||
           memcmp(set_of(flow, a), set_of(flow, b), flow->words * sizeof *flow->sets) == 0;
}

sm_status smi_flow_summarize(smi_history *history, smi_handles *handles, const smi_node_list *ends,
                             smi_summary_moment moment, smi_summary **summary) {
    *summary = NULL;
    if (ends->count == 0)
        return SM_OK;
    smi_node *user = smi_node_create(handles->nodes, SMI_OP_INPUT, (smi_type){SM_F32, 0, NULL},
                                     ends->count, ends->items, 0, NULL);
    if (!user)
        return SM_ERROR_MEMORY;
    user->flags = SMI_NODE_TRACKED;
    sm_status status = smi_history_summarize_copy(history, handles, user, moment, summary);
    smi_node_release(handles->nodes, user);
    return status;
}

static int compare_tensors(const void *left, const void *right) {
    const smi_dependency *a = left, *b = right;
    return (a->tensor > b->tensor) - (a->tensor < b->tensor);
}

bool smi_flow_leads_to(const smi_summary *summary, uint64_t tensor) {
    return summary && (summary->dependencies[0].tensor == 0 ||
                       bsearch(&(smi_dependency){tensor}, summary->dependencies, summary->count,
                               sizeof(smi_dependency), compare_tensors));
}
