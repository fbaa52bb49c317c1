/* The handle table, its lists, and the links from nodes back to the tensors that host them. */
#include "device_arena/handles.h"

#include "base/limits.h"
#include "device_arena/context.h"
#include "device_arena/value.h"

static const uint32_t generation_mask = (1U << SMI_GENERATION_BITS) - 1;

static smi_handle *at(const sm_device *device, uint32_t place) {
    return &device->handles.entries.items[place];
}

static uint32_t place_of(const sm_device *device, const smi_handle *handle) {
    return (uint32_t)(handle - device->handles.entries.items);
}

uint64_t smi_handle_id(const sm_device *device, const smi_handle *handle) {
    return (uint64_t)device->number << SMI_DEVICE_SHIFT |
           (uint64_t)handle->generation << SMI_PLACE_BITS | place_of(device, handle);
}

smi_handle *smi_handle_find(sm_device *device, uint64_t id) {
    if (smi_id_place(id) >= device->handles.entries.count)
        return NULL;
    smi_handle *handle = at(device, smi_id_place(id));
    return handle->node && smi_handle_id(device, handle) == id ? handle : NULL;
}

smi_handle *smi_handle_next_live(sm_device *device, const smi_handle *handle) {
    uint32_t place = (handle ? handle : at(device, SMI_LIVE_LIST))->next;
    return place == SMI_LIVE_LIST ? NULL : at(device, place);
}

sm_status smi_handles_reserve(sm_device *device, size_t count) {
    smi_handles *handles = &device->handles;
    if (count <= handles->free_count)
        return SM_OK;
    count -= handles->free_count;
    if (count > SMI_MAX_HANDLES - handles->entries.count)
        return smi_fail(SM_ERROR_LIMIT,
                        "%s is at its limit of %d tensors; mark steps, or release some",
                        device->name, SMI_MAX_HANDLES);
    return smi_vector_reserve(&handles->entries, count) ? SM_OK : SM_ERROR_MEMORY;
}

static smi_handle *take(sm_device *device, smi_handle_kind kind, smi_node *node) {
    smi_handles *handles = &device->handles;
    uint32_t generation = handles->first_generation;
    smi_handle *handle;
    if (handles->free_count > 0) {
        handle = at(device, handles->first_free);
        handles->first_free = handle->next;
        handles->free_count--;
        generation = handle->generation;
    } else {
        handle = at(device, (uint32_t)handles->entries.count++);
    }
    *handle = (smi_handle){.node = node, .generation = generation, .kind = (uint8_t)kind};
    return handle;
}

static void append(sm_device *device, uint32_t list, smi_handle *handle) {
    smi_handle *head = at(device, list);
    handle->previous = head->previous;
    handle->next = list;
    at(device, head->previous)->next = place_of(device, handle);
    head->previous = place_of(device, handle);
}

static void detach(sm_device *device, const smi_handle *handle) {
    at(device, handle->previous)->next = handle->next;
    at(device, handle->next)->previous = handle->previous;
}

static void link_host(sm_device *device, smi_handle *handle) {
    smi_node *node = smi_node_resolve(handle->node);
    handle->previous_host = 0;
    handle->next_host = node->first_host;
    node->first_host = place_of(device, handle);
    if (handle->next_host)
        at(device, handle->next_host)->previous_host = node->first_host;
}

static void unlink_host(sm_device *device, const smi_handle *handle) {
    if (handle->previous_host)
        at(device, handle->previous_host)->next_host = handle->next_host;
    else
        smi_node_resolve(handle->node)->first_host = handle->next_host;
    if (handle->next_host)
        at(device, handle->next_host)->previous_host = handle->previous_host;
}

uint32_t smi_handle_new_list(sm_device *device) {
    smi_handle *head = take(device, SMI_HANDLE_LIST_HEAD, NULL);
    return head->previous = head->next = place_of(device, head);
}

smi_handle *smi_handle_new_temporary(sm_device *device, uint32_t list, uint32_t lifetime,
                                     smi_node *node) {
    smi_handle *handle = take(device, SMI_HANDLE_TEMPORARY, smi_node_retain(node));
    handle->lifetime = lifetime;
    append(device, list, handle);
    return handle;
}

smi_handle *smi_handle_new_node(sm_device *device, smi_node *node) {
    return take(device, SMI_HANDLE_NODE, smi_node_retain(node));
}

void smi_handle_make_live(sm_device *device, smi_handle *handle) {
    detach(device, handle);
    append(device, SMI_LIVE_LIST, handle);
    handle->kind = SMI_HANDLE_LIVE;
    link_host(device, handle);
}

void smi_handle_free(sm_device *device, smi_handle *handle) {
    if (handle->kind == SMI_HANDLE_LIVE)
        unlink_host(device, handle);
    if (smi_handle_is_tensor(handle))
        detach(device, handle);
    if (handle->fallback)
        smi_value_release(device, handle->fallback);
    if (handle->node)
        smi_node_release(&device->nodes, handle->node);
    handle->node = NULL;
    handle->kind = SMI_HANDLE_FREE;
    handle->generation = (handle->generation + 1) & generation_mask;
    handle->next = device->handles.first_free;
    device->handles.first_free = place_of(device, handle);
    device->handles.free_count++;
}

void smi_handle_free_list(sm_device *device, uint32_t list) {
    /* Newest first, so that the next step takes the same places in the same order. */
    while (at(device, list)->previous != list)
        smi_handle_free(device, at(device, at(device, list)->previous));
}

void smi_handle_set_fallback(sm_device *device, smi_handle *handle, smi_value *value,
                             uint64_t version) {
    smi_value *old = handle->fallback;
    handle->fallback = value ? smi_value_retain(value) : NULL;
    handle->fallback_version = version;
    if (old)
        smi_value_release(device, old);
}

void smi_handle_set_node(sm_device *device, smi_handle *handle, smi_node *node) {
    smi_node *old = handle->node, *old_source = smi_node_resolve(old);
    if (smi_node_is_computed(node))
        smi_handle_set_fallback(device, handle, NULL, handle->version + 1);
    else if (smi_node_is_computed(old))
        smi_handle_set_fallback(device, handle, old_source->value, handle->version);
    handle->version++;

    /* No gradient passes a leaf, so history that only a leaf holds is of no use. Without this, a
     * loop that updates and reads but never marks would chain every step to the one before. */
    if (old->flags & SMI_NODE_LEAF && old_source->value && old_source->references == 1)
        smi_node_drop_history(&device->nodes, old_source);

    if (handle->kind == SMI_HANDLE_LIVE)
        unlink_host(device, handle);
    handle->node = smi_node_retain(node);
    if (handle->kind == SMI_HANDLE_LIVE)
        link_host(device, handle);
    smi_node_release(&device->nodes, old);
}

smi_node *smi_handle_make_leaf(sm_device *device, const smi_handle *handle, smi_node *value,
                               uint64_t watched_serial) {
    value = smi_node_resolve(value);
    uint8_t flags = value->flags;
    int64_t attributes[] = {[SMI_LEAF_OWNER] = (int64_t)smi_handle_id(device, handle),
                            [SMI_LEAF_WATCHED] = (int64_t)watched_serial};
    smi_node *leaf = smi_node_create(&device->nodes, SMI_OP_ALIAS, smi_node_type(value), 1, &value,
                                     SMI_LEAF_ATTRIBUTES, attributes);
    value->flags = flags; /* being covered by a leaf is not a use */
    if (leaf)
        leaf->flags = SMI_NODE_LEAF | SMI_NODE_TRACKED;
    return leaf;
}

sm_status smi_handles_open(sm_device *device) {
    SMI_TRY(smi_handles_reserve(device, 1));
    smi_handle_new_list(device);
    return SM_OK;
}

void smi_handles_close(sm_device *device) {
    smi_handles *handles = &device->handles;
    uint32_t most_used = 0;
    for (uint32_t place = 0; place < handles->entries.count; place++) {
        smi_handle *handle = at(device, place);
        if (handle->node)
            smi_handle_free(device, handle);
        most_used =
            SMI_MAX(most_used, (handle->generation - handles->first_generation) & generation_mask);
    }
    smi_vector_free(&handles->entries);
    *handles = (smi_handles){.first_generation =
                                 (handles->first_generation + most_used) & generation_mask};
}
