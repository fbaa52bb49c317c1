/* Discarding: back to each tensor's last computed value. */
#include "device_arena/trace/discard.h"

static bool loses_work(const smi_handle *handle) {
    return smi_handle_is_tensor(handle) && !smi_node_is_computed(handle->node);
}

/* The node that a tensor gets in place of its pending work; NULL if memory runs out. */
static smi_node *make_replacement(smi_trace *trace, const smi_handle *handle,
                                  smi_failure *discarded) {
    smi_value *value = handle->fallback ? smi_value_retain(handle->fallback)
                                        : smi_value_create(smi_node_type(handle->node));
    if (!value)
        return NULL;
    if (!handle->fallback)
        value->failure = smi_failure_retain(discarded);
    smi_node *node = smi_node_create(&trace->nodes, SMI_OP_INPUT, value->type, 0, NULL, 0, NULL);
    if (!node) {
        smi_value_release(&trace->runtime->pool, value);
        return NULL;
    }
    node->value = value;
    if (!handle->watched)
        return node;
    smi_node *leaf = smi_handle_make_leaf(&trace->handles, handle, node, 0);
    smi_node_release(&trace->nodes, node);
    return leaf;
}

/* Replaces the pending work of every tensor, or of none. */
static sm_status restore_tensors(smi_trace *trace, smi_failure *discarded) {
    smi_handle *handles = trace->handles.entries.items;
    size_t count = trace->handles.entries.count;
    smi_node **replacements = smi_allocate_zeroed(count, sizeof(smi_node *));
    if (!replacements)
        return SM_ERROR_MEMORY;
    bool complete = true;
    for (size_t i = 0; complete && i < count; i++) {
        if (loses_work(&handles[i])) {
            replacements[i] = make_replacement(trace, &handles[i], discarded);
            complete = replacements[i] != NULL;
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (replacements[i] && complete)
            smi_handle_set_node(&trace->handles, &handles[i], replacements[i]);
        if (replacements[i])
            smi_node_release(&trace->nodes, replacements[i]);
    }
    smi_free(replacements);
    return complete ? SM_OK : SM_ERROR_MEMORY;
}

static void drop_cuts(smi_trace *trace, smi_failure *discarded) {
    while (trace->cuts.first) {
        smi_cut *cut = trace->cuts.first;
        smi_cut_remove(&trace->cuts, cut);
        /* No tensor has these values any more, but the history of a computed node may. */
        for (uint32_t i = 0; i < cut->run->graph->output_count; i++)
            cut->run->outputs[i]->failure = smi_failure_retain(discarded);
        smi_cut_free(&trace->runtime->pool, cut);
    }
}

sm_status smi_discard(smi_trace *trace) {
    smi_error_set("the tensor's work was discarded before it had ever been computed");
    smi_failure *discarded = smi_failure_capture(SM_ERROR_STATE);
    sm_status status = restore_tensors(trace, discarded);
    if (status == SM_OK) {
        drop_cuts(trace, discarded);
        smi_effects_drop_all(&trace->effects, &trace->nodes);
        trace->discards++;
    }
    smi_failure_release(discarded);
    return status;
}

sm_status smi_discard_effects(smi_trace *trace) {
    if (trace->effects.count > 0)
        SMI_TRY(smi_trace_cut_effects(trace, SM_CAUSE_SYNC));
    for (smi_cut *cut = trace->cuts.first; cut; cut = cut->next)
        if (cut->run->has_effects)
            smi_execute_abandon(cut->run);
    return SM_OK;
}
