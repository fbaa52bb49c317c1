/* The way out of a step that cannot be synced: back to each tensor's last computed value. */
#include "device_arena/cut.h"
#include "device_arena/effects.h"

#include <stepmark/device.h>

static bool loses_work(const smi_handle *handle) {
    return smi_handle_is_tensor(handle) && !smi_node_is_computed(handle->node);
}

/* The node that a tensor gets in place of its pending work; NULL if memory runs out. */
static smi_node *make_replacement(sm_device *device, const smi_handle *handle,
                                  smi_failure *discarded) {
    smi_value *value = handle->fallback ? smi_value_retain(handle->fallback)
                                        : smi_value_create(smi_node_type(handle->node));
    if (!value)
        return NULL;
    if (!handle->fallback)
        value->failure = smi_failure_retain(discarded);
    smi_node *node = smi_node_create(&device->nodes, SMI_OP_INPUT, value->type, 0, NULL, 0, NULL);
    if (!node) {
        smi_value_release(device, value);
        return NULL;
    }
    node->value = value;
    if (!handle->watched)
        return node;
    smi_node *leaf = smi_handle_make_leaf(device, handle, node, 0);
    smi_node_release(&device->nodes, node);
    return leaf;
}

/* Replaces the pending work of every tensor, or of none. */
static sm_status restore_tensors(sm_device *device, smi_failure *discarded) {
    smi_handle *handles = device->handles.entries.items;
    size_t count = device->handles.entries.count;
    smi_node **replacements = smi_allocate_zeroed(count, sizeof(smi_node *));
    if (!replacements)
        return SM_ERROR_MEMORY;
    bool complete = true;
    for (size_t i = 0; complete && i < count; i++) {
        if (loses_work(&handles[i])) {
            replacements[i] = make_replacement(device, &handles[i], discarded);
            complete = replacements[i] != NULL;
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (replacements[i] && complete)
            smi_handle_set_node(device, &handles[i], replacements[i]);
        if (replacements[i])
            smi_node_release(&device->nodes, replacements[i]);
    }
    smi_free(replacements);
    return complete ? SM_OK : SM_ERROR_MEMORY;
}

static void drop_cuts(sm_device *device, smi_failure *discarded) {
    while (device->first_cut) {
        smi_cut *cut = device->first_cut;
        smi_cut_remove(device, cut);
        /* No tensor has these values any more, but the history of a computed node may. */
        for (uint32_t i = 0; i < cut->graph->output_count; i++)
            cut->outputs[i]->failure = smi_failure_retain(discarded);
        smi_cut_free(device, cut);
    }
}

sm_status sm_discard(sm_device *device) {
    SMI_TRY(smi_report("discard", smi_device_lock(device)));
    smi_error_set("the tensor's work was discarded before it had ever been computed");
    smi_failure *discarded = smi_failure_capture(SM_ERROR_STATE);
    sm_status status = restore_tensors(device, discarded);
    if (status == SM_OK) {
        drop_cuts(device, discarded);
        smi_effects_drop_all(device);
        device->discards++;
    }
    smi_failure_release(discarded);
    smi_device_unlock(device);
    return smi_report("discard", status);
}
