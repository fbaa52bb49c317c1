/* The list of waiting cuts, and the handing of a cut's run to the runtime.
 *
 * For sm_discard, a tensor holds its last computed value, its fallback, until a newer one is
 * queued. The runtime is told that this reference ends with the run, so the run can still reuse the
 * old value's buffer.
 */
#include "device_arena/trace/cut.h"

sm_status smi_cut_create(smi_pool *pool, sm_graph *synced, smi_graph *graph, size_t holder_capacity,
                         smi_cut **result) {
    smi_cut *cut = smi_allocate(
        sizeof *cut + holder_capacity * (sizeof(smi_cut_holder) + sizeof(smi_replacement)), 1);
    if (!cut)
        return SM_ERROR_MEMORY;
    *cut = (smi_cut){.holders = (smi_cut_holder *)(cut + 1)};
    cut->replacements = (smi_replacement *)(cut->holders + holder_capacity);
    sm_status status = smi_run_create(pool, synced, graph, &cut->run);
    if (status != SM_OK) {
        smi_free(cut);
        return status;
    }
    for (uint32_t i = 0; i < graph->output_count; i++)
        cut->run->outputs[i]->promiser = cut;
    *result = cut;
    return SM_OK;
}

void smi_cut_free(smi_pool *pool, smi_cut *cut) {
    smi_run_free(pool, cut->run);
    smi_free(cut);
}

void smi_cut_add_holder(smi_cut *cut, const smi_handles *handles, const smi_handle *holder,
                        uint32_t output) {
    cut->holders[cut->holder_count++] =
        (smi_cut_holder){smi_handle_id(handles, holder), holder->version, output};
}

void smi_cut_append(smi_cut_list *list, smi_cut *cut) {
    DL_APPEND(list->first, cut);
    list->count++;
    list->ever_added++;
}

void smi_cut_remove(smi_cut_list *list, smi_cut *cut) {
    DL_DELETE(list->first, cut);
    list->count--;
    for (uint32_t i = 0; i < cut->run->graph->output_count; i++)
        cut->run->outputs[i]->promiser = NULL;
}

static void need(const smi_value *value) {
    smi_cut *cut = value->promiser;
    if (cut)
        cut->is_needed = true;
}

smi_cut *smi_cut_oldest_needed(const smi_cut_list *list, size_t count, smi_node *const *nodes) {
    for (size_t i = 0; i < count; i++)
        need(smi_node_resolve(nodes[i])->value);
    smi_cut *oldest = NULL, *cut = list->first;
    bool before_effects = false;
    for (size_t left = list->count; left > 0; left--) {
        cut = cut->prev; /* of the first, the last */
        if (!cut->is_needed && !(before_effects && cut->run->has_effects))
            continue;
        cut->is_needed = false;
        before_effects |= cut->run->has_effects;
        oldest = cut;
        for (uint32_t i = 0; i < cut->run->graph->input_count; i++)
            need(cut->run->inputs[i]);
    }
    return oldest;
}

/* The holder's tensor, if the cut's output is to become its last computed value. */
static smi_handle *advancing_tensor(smi_handles *handles, const smi_cut_holder *holder) {
    smi_handle *handle = smi_handle_find(handles, holder->id);
    return handle && holder->version >= handle->fallback_version ? handle : NULL;
}

sm_status smi_cut_queue(smi_cut_list *list, smi_cut *cut, smi_handles *handles,
                        smi_runtime *runtime, smi_program *program, sm_sync_event *event) {
    size_t count = 0;
    for (size_t i = 0; i < cut->holder_count; i++) {
        const smi_handle *handle = advancing_tensor(handles, &cut->holders[i]);
        if (handle && handle->fallback)
            cut->replacements[count++] =
                (smi_replacement){handle->fallback, cut->holders[i].output};
    }
    SMI_TRY(smi_bind(&runtime->pool, &runtime->queue, cut->run, program, count, cut->replacements));
    smi_cut_remove(list, cut);
    for (size_t i = 0; i < cut->holder_count; i++) {
        smi_handle *handle = advancing_tensor(handles, &cut->holders[i]);
        smi_value *output = cut->run->outputs[cut->holders[i].output];
        if (handle)
            smi_handle_set_fallback(handles, handle,
                                    smi_node_is_computed(handle->node) ? NULL : output,
                                    cut->holders[i].version);
    }
    *event = smi_runtime_enqueue(runtime, cut->run);
    smi_free(cut);
    return SM_OK;
}
