/* Walks over the nodes that handles hold. */
#include "device_arena/trace/backlog.h"

#include "ir/gradient_rule.h"
#include "ir/walk.h"

/* ---- The history that gradients can reach ---- */

typedef struct {
    smi_handles *handles;
    smi_node_walk_stack stack;
    uint64_t visit;
    SMI_VECTOR(smi_node *) ends; /* of that history: leaves, rules and untracked nodes */
    SMI_VECTOR(smi_node *) dead;
    smi_backlog counts;
} survey;

static void free_survey(survey *state) {
    smi_vector_free(&state->stack);
    smi_vector_free(&state->ends);
    smi_vector_free(&state->dead);
}

static int64_t add_bytes(int64_t total, const smi_node *node) {
    size_t bytes = smi_type_bytes(smi_node_type(node));
    return __builtin_add_overflow(total, bytes, &total) ? INT64_MAX : total;
}

static bool count_node(void *context, smi_node *node) {
    smi_backlog *counts = &((survey *)context)->counts;
    counts->nodes++;
    if (node->value && !node->first_holder)
        counts->bytes = add_bytes(counts->bytes, node);
    return true;
}

static bool passes_gradient(const smi_node *node) {
    return (node->flags & (SMI_NODE_TRACKED | SMI_NODE_LEAF | SMI_NODE_SEVERED)) ==
           SMI_NODE_TRACKED;
}

/* A rule passes none through its value, and so counts as an end. Its inputs are visited apart. */
static uint32_t operands_of_gradient(const smi_node *node) {
    return passes_gradient(node) && !smi_has_rule(node) ? node->operand_count : 0;
}

static bool note_history(void *context, smi_node *node) {
    survey *state = context;
    return count_node(state, node) && (operands_of_gradient(node) == node->operand_count ||
                                       smi_vector_push(&state->ends, node));
}

static bool visit_operands(survey *state, const smi_node *node, uint32_t first,
                           smi_node_walk_steps steps) {
    for (uint32_t i = first; i < node->operand_count; i++)
        if (!smi_node_walk(&state->stack, state->visit, smi_node_operands(node)[i], steps, state))
            return false;
    return true;
}

/* Visits it from every tensor, and lists where it ends. */
static bool visit_history(survey *state) {
    smi_handles *handles = state->handles;
    const smi_node_walk_steps steps = {operands_of_gradient, note_history};
    state->visit = ++handles->nodes->last_visit;
    for (const smi_handle *tensor = NULL; (tensor = smi_handle_next_tensor(handles, tensor));)
        if (!smi_node_walk(&state->stack, state->visit, tensor->node, steps, state))
            return false;
    for (size_t i = 0; i < state->ends.count; i++)
        if (passes_gradient(state->ends.items[i]) &&
            !visit_operands(state, state->ends.items[i], SMI_RULE_INPUT, steps))
            return false;
    return true;
}

/* ---- Dead history ---- */

static uint32_t pending_operands(const smi_node *node) {
    return node->value ? 0 : node->operand_count;
}

static bool list_if_dead(void *context, smi_node *node) {
    return !node->value || node->operand_count == 0 ||
           smi_vector_push(&((survey *)context)->dead, node);
}

void smi_backlog_drop_dead_history(smi_handles *handles) {
    survey state = {handles};
    bool has_room = visit_history(&state);
    for (size_t i = 0; has_room && i < state.ends.count; i++)
        has_room = visit_operands(&state, state.ends.items[i], 0,
                                  (smi_node_walk_steps){pending_operands, list_if_dead});
    /* One may be held only by another's history. */
    for (size_t i = 0; i < state.dead.count; i++)
        smi_node_retain(state.dead.items[i]);
    for (size_t i = 0; i < state.dead.count; i++) {
        smi_node_drop_history(handles->nodes, state.dead.items[i]);
        smi_node_release(handles->nodes, state.dead.items[i]);
    }
    free_survey(&state);
}

/* ---- What a cut would free ---- */

/* A cut gives a value to each node that a live tensor holds, and to no other. */
static uint32_t operands_after_cut(const smi_node *node) {
    return node->first_holder || node->flags & SMI_NODE_LEAF ? 0 : pending_operands(node);
}

static bool count_pinned(survey *state) {
    bool has_room = visit_history(state);
    for (size_t i = 0; has_room && i < state->ends.count; i++)
        has_room = operands_after_cut(state->ends.items[i]) == 0 ||
                   visit_operands(state, state->ends.items[i], 0,
                                  (smi_node_walk_steps){operands_after_cut, count_node});
    return has_room;
}

static uint32_t all_operands(const smi_node *node) {
    return node->operand_count;
}

/* A node's position holds its depth meanwhile. */
static bool count_with_depth(void *context, smi_node *node) {
    smi_backlog *counts = &((survey *)context)->counts;
    node->position = 0;
    for (uint32_t i = 0; i < node->operand_count; i++)
        node->position = SMI_MAX(node->position, smi_node_operands(node)[i]->position + 1);
    counts->depth = SMI_MAX(counts->depth, node->position);
    return count_node(context, node);
}

static bool count_all(survey *state) {
    state->visit = ++state->handles->nodes->last_visit;
    for (const smi_handle *live = NULL; (live = smi_handle_next_live(state->handles, live));) {
        const smi_node *node = smi_node_resolve(live->node);
        if (!node->value) {
            state->counts.results++;
            state->counts.result_bytes = add_bytes(state->counts.result_bytes, node);
        }
        if (!smi_node_walk(&state->stack, state->visit, live->node,
                           (smi_node_walk_steps){all_operands, count_with_depth}, state))
            return false;
    }
    return true;
}

smi_backlog smi_backlog_measure(smi_handles *handles) {
    survey state = {handles};
    bool is_whole = count_pinned(&state);
    smi_backlog pinned = state.counts;
    state.counts = (smi_backlog){0};
    is_whole = is_whole && count_all(&state);
    free_survey(&state);
    smi_backlog backlog = state.counts;
    backlog.nodes = is_whole ? SMI_MAX(backlog.nodes - pinned.nodes, 0) : 0;
    backlog.bytes = is_whole ? SMI_MAX(backlog.bytes - pinned.bytes, 0) : 0;
    backlog.pinned_nodes = pinned.nodes;
    return backlog;
}

/* ---- Descent ---- */

/* Operands are older than their users, so only nodes newer than the range are gone into. */
bool smi_backlog_descends(smi_node_pool *nodes, smi_node *node, smi_serial_range range) {
    SMI_VECTOR(smi_node *) stack = {0};
    uint64_t visit = ++nodes->last_visit;
    bool found = false, has_room = smi_vector_push(&stack, node);
    while (has_room && !found && stack.count > 0) {
        const smi_node *user = stack.items[--stack.count];
        for (uint32_t i = 0; i < user->operand_count; i++) {
            smi_node *operand = smi_node_operands(user)[i];
            found |= operand->serial > range.after && operand->serial <= range.last;
            if (operand->serial > range.last && operand->visit != visit)
                has_room &= smi_vector_push(&stack, operand);
            operand->visit = visit;
        }
    }
    smi_vector_free(&stack);
    return found;
}
