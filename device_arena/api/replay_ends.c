#include "device_arena/api/replay_ends.h"

#include "device_arena/trace/flow.h"

typedef struct {
    sm_replay *replay;
    smi_trace *trace;
    const smi_holders *holders;
} finder;

static uint64_t owner_of(const smi_node *node) {
    return node->flags & SMI_NODE_LEAF ? (uint64_t)smi_node_attributes(node)[SMI_LEAF_OWNER] : 0;
}

/* Adds the tensors that an end stands for. If it is from before the step, and is not the leaf of
 * one of them, it is also listed in `carried`. */
static sm_status add_end(finder *state, smi_node *end, smi_node_list *carried) {
    sm_replay *replay = state->replay;
    const smi_handle *owner = smi_handle_find(&state->trace->handles, owner_of(end));
    bool is_argument_leaf = owner && smi_holders_is_argument(state->holders, owner_of(end));
    if (owner_of(end) && !smi_node_predates(state->trace->capture, end) && !is_argument_leaf) {
        smi_replay_end after = {SMI_FROM_TENSOR, .is_after = true, .which = owner_of(end)};
        bool is_present = owner && owner->node == end && owner->kind == SMI_HANDLE_LIVE;
        return !is_present || smi_vector_push(&replay->ends, after) ? SM_OK : SM_ERROR_MEMORY;
    }
    const smi_value *value = smi_node_resolve(end)->value;
    bool is_carried = carried && end->flags & SMI_NODE_TRACKED;
    for (const smi_holder *each = value ? smi_holders_first(state->holders, value) : NULL; each;
         each = smi_holders_next(state->holders, each)) {
        smi_replay_end before = {each->kind, each->state == SMI_HOLDER_CHANGED,
                                 .which = each->which};
        is_carried &= each->id != owner_of(end);
        if (each->state <= SMI_HOLDER_CHANGED && !smi_vector_push(&replay->ends, before))
            return SM_ERROR_MEMORY;
    }
    return !is_carried || smi_vector_push(carried, end) ? SM_OK : SM_ERROR_MEMORY;
}

/* Lengthens a range, which ends where the replay's ends do, by those of a root. */
static sm_status add_ends(finder *state, const smi_flow *flow, const smi_node *root,
                          smi_end_range *range, smi_node_list *carried) {
    for (size_t i = 0; (i = smi_flow_next_end(flow, root, i)) < flow->ends.count; i++)
        SMI_TRY(add_end(state, flow->ends.items[i], carried));
    range->count = state->replay->ends.count - range->first;
    return SM_OK;
}

static sm_status record_ends(finder *state, const smi_flow *flow, const smi_node_list *roots,
                             smi_node_list *carried) {
    sm_replay *replay = state->replay;
    smi_node *const *nodes = roots->items;
    for (size_t i = 0; i < replay->updates.count; i++) {
        smi_replay_update *update = &replay->updates.items[i];
        update->ends.first = replay->ends.count;
        /* Neighbours, such as the gradients of one loss, mostly have the same. */
        if (i > 0 && smi_flow_is_same(flow, nodes[i], nodes[i - 1]))
            update->ends = update[-1].ends;
        else
            SMI_TRY(add_ends(state, flow, nodes[i], &update->ends, NULL));
    }
    replay->ends_of_losses.first = replay->ends.count;
    for (size_t i = replay->updates.count; i < roots->count; i++)
        SMI_TRY(add_ends(state, flow, nodes[i], &replay->ends_of_losses, carried));
    return SM_OK;
}

/* A gradient that went on into earlier work is whole, but is in no later step's graph. */
static sm_status check_carried(finder *state, const smi_node_list *carried) {
    smi_trace *trace = state->trace;
    smi_summary *summary;
    SMI_TRY(smi_flow_summarize(&trace->history, &trace->handles, carried,
                               (smi_summary_moment){trace->step, trace->mark_serial}, &summary));
    bool leaves_step = false;
    for (size_t i = 0; summary && i < summary->count; i++) {
        const smi_handle *handle =
            smi_handle_find(&state->trace->handles, summary->dependencies[i].tensor);
        leaves_step |= handle && (handle->uses & SMI_USE_GRADIENT) == SMI_USE_GRADIENT;
    }
    smi_summary_release(summary);
    return leaves_step
               ? smi_fail(SM_ERROR_STATE, "a gradient flows into work from before the capture")
               : SM_OK;
}

/* The node of each update's target, and then the losses. */
static sm_status list_roots(const finder *state, smi_node_list *roots) {
    const smi_node_list *losses = &state->trace->capture->losses;
    for (size_t i = 0; i < state->replay->updates.count; i++) {
        uint64_t target = state->replay->updates.items[i].target.id;
        if (!smi_vector_push(roots, smi_handle_find(&state->trace->handles, target)->node))
            return SM_ERROR_MEMORY;
    }
    for (size_t i = 0; i < losses->count; i++)
        if (!smi_vector_push(roots, losses->items[i]))
            return SM_ERROR_MEMORY;
    return SM_OK;
}

sm_status smi_replay_find_ends(sm_replay *replay, smi_trace *trace, const smi_holders *holders) {
    finder state = {replay, trace, holders};
    smi_node_list roots = {0}, carried = {0};
    /* A no-gradient scope makes every op a barrier, and a run outside it would not. Those that the
     * step asked for cannot be told from them. A step with gradients is not run outside it. */
    smi_flow flow = {.passes_barriers = replay->in_no_gradient_scope && !replay->differentiates};
    sm_status status = list_roots(&state, &roots);
    if (status == SM_OK)
        status = smi_flow_find(&flow, &trace->nodes, trace->capture->start.serial, &roots);
    if (status == SM_OK)
        status = record_ends(&state, &flow, &roots, &carried);
    if (status == SM_OK)
        status = check_carried(&state, &carried);
    smi_flow_free(&flow);
    smi_vector_free(&roots);
    smi_vector_free(&carried);
    return status;
}
