/* The handle table, its lists, and the links from nodes back to the tensors that hold them. */
#include "device_arena/trace/handles.h"

#include "base/limits.h"

#include <string.h>

static const uint32_t generation_mask = (1U << SMI_GENERATION_BITS) - 1;

static smi_handle *at(const smi_handles *handles, uint32_t place) {
    return &handles->entries.items[place];
}

static uint32_t place_of(const smi_handles *handles, const smi_handle *handle) {
    return (uint32_t)(handle - handles->entries.items);
}

smi_handle *smi_handle_next_live(smi_handles *handles, const smi_handle *handle) {
    uint32_t place = (handle ? handle : at(handles, SMI_LIVE_LIST))->next;
    return place == SMI_LIVE_LIST ? NULL : at(handles, place);
}

smi_handle *smi_handle_next_tensor(smi_handles *handles, const smi_handle *handle) {
    smi_handle *next = at(handles, (handle ? handle : at(handles, SMI_LIVE_LIST))->next);
    while (next->kind == SMI_HANDLE_LIST_HEAD && next->next_holder)
        next = at(handles, at(handles, next->next_holder)->next);
    return next->kind == SMI_HANDLE_LIST_HEAD ? NULL : next;
}

smi_handle *smi_handle_next_unsettled(smi_handles *handles, const smi_handle *handle) {
    smi_handle *next = smi_handle_next_live(handles, handle);
    return next && next->run_end ? smi_handle_next_live(handles, at(handles, next->run_end)) : next;
}

static void make_run(smi_handles *handles, uint32_t first, uint32_t last) {
    at(handles, first)->run_end = last;
    at(handles, last)->run_end = first;
}

void smi_handle_settle(smi_handles *handles, smi_handle *handle) {
    uint32_t place = handle->run_end = place_of(handles, handle);
    uint32_t first = at(handles, handle->previous)->run_end;
    uint32_t last = at(handles, handle->next)->run_end;
    make_run(handles, first ? first : place, last ? last : place);
}

static void dissolve_run(smi_handles *handles, smi_handle *member) {
    while (at(handles, member->previous)->run_end)
        member = at(handles, member->previous);
    for (; member->run_end; member = at(handles, member->next))
        member->run_end = 0;
}

/* Keeps the runs true as a tensor leaves the live list. */
static void close_gap(smi_handles *handles, const smi_handle *handle) {
    uint32_t before = at(handles, handle->previous)->run_end;
    uint32_t after = at(handles, handle->next)->run_end;
    if (!handle->run_end && before && after)
        make_run(handles, before, after);
    else if (handle->run_end && !before && after)
        make_run(handles, handle->next, handle->run_end);
    else if (handle->run_end && before && !after)
        make_run(handles, handle->run_end, handle->previous);
}

sm_status smi_handles_grow(smi_handles *handles, size_t count) {
    count -= handles->free_count;
    if (count > SMI_MAX_HANDLES - handles->entries.count)
        return smi_fail(SM_ERROR_LIMIT,
                        "the device is at its limit of %d tensors; mark steps, or release some",
                        SMI_MAX_HANDLES);
    return smi_vector_reserve(&handles->entries, count) ? SM_OK : SM_ERROR_MEMORY;
}

static smi_handle *take(smi_handles *handles, smi_handle_kind kind, smi_node *node) {
    uint32_t generation = handles->first_generation;
    smi_handle *handle;
    if (handles->free_count > 0) {
        handle = at(handles, handles->first_free);
        handles->first_free = handle->next;
        handles->free_count--;
        generation = handle->generation;
    } else {
        handle = at(handles, (uint32_t)handles->entries.count++);
    }
    *handle = (smi_handle){.node = node, .generation = generation, .kind = (uint8_t)kind};
    return handle;
}

static void append(smi_handles *handles, uint32_t list, smi_handle *handle) {
    smi_handle *head = at(handles, list);
    handle->previous = head->previous;
    handle->next = list;
    at(handles, head->previous)->next = place_of(handles, handle);
    head->previous = place_of(handles, handle);
}

static void detach(smi_handles *handles, const smi_handle *handle) {
    at(handles, handle->previous)->next = handle->next;
    at(handles, handle->next)->previous = handle->previous;
}

static void link_holder(smi_handles *handles, smi_handle *handle) {
    smi_node *node = smi_node_resolve(handle->node);
    handle->previous_holder = 0;
    handle->next_holder = node->first_holder;
    node->first_holder = place_of(handles, handle);
    if (handle->next_holder)
        at(handles, handle->next_holder)->previous_holder = node->first_holder;
}

static void unlink_holder(smi_handles *handles, const smi_handle *handle) {
    if (handle->previous_holder)
        at(handles, handle->previous_holder)->next_holder = handle->next_holder;
    else
        smi_node_resolve(handle->node)->first_holder = handle->next_holder;
    if (handle->next_holder)
        at(handles, handle->next_holder)->previous_holder = handle->previous_holder;
}

uint32_t smi_handle_new_list(smi_handles *handles) {
    smi_handle *head = take(handles, SMI_HANDLE_LIST_HEAD, NULL);
    head->next_holder = at(handles, SMI_LIVE_LIST)->next_holder;
    at(handles, SMI_LIVE_LIST)->next_holder = place_of(handles, head);
    return head->previous = head->next = place_of(handles, head);
}

smi_handle *smi_handle_new_temporary(smi_handles *handles, uint32_t list, uint32_t lifetime,
                                     smi_node *node) {
    smi_handle *handle = take(handles, SMI_HANDLE_TEMPORARY, smi_node_retain(node));
    handle->lifetime = lifetime;
    node->temporaries++;
    append(handles, list, handle);
    return handle;
}

smi_handle *smi_handle_new_node(smi_handles *handles, smi_node *node) {
    return take(handles, SMI_HANDLE_NODE, smi_node_retain(node));
}

void smi_handle_make_live(smi_handles *handles, smi_handle *handle) {
    detach(handles, handle);
    append(handles, SMI_LIVE_LIST, handle);
    handle->kind = SMI_HANDLE_LIVE;
    handle->run_end = 0;
    handle->node->temporaries--;
    link_holder(handles, handle);
}

static void unlink_head(smi_handles *handles, const smi_handle *head) {
    smi_handle *before = at(handles, SMI_LIVE_LIST);
    while (before->next_holder != place_of(handles, head))
        before = at(handles, before->next_holder);
    before->next_holder = head->next_holder;
}

void smi_handle_free(smi_handles *handles, smi_handle *handle) {
    if (handle->kind == SMI_HANDLE_LIVE) {
        close_gap(handles, handle);
        unlink_holder(handles, handle);
    } else if (handle->kind == SMI_HANDLE_TEMPORARY) {
        handle->node->temporaries--;
    } else if (handle->kind == SMI_HANDLE_LIST_HEAD) {
        unlink_head(handles, handle);
    }
    if (smi_handle_is_tensor(handle))
        detach(handles, handle);
    if (handle->fallback)
        smi_value_release(handles->buffers, handle->fallback);
    if (handle->node)
        smi_node_release(handles->nodes, handle->node);
    handle->node = NULL;
    handle->kind = SMI_HANDLE_FREE;
    handle->generation = (handle->generation + 1) & generation_mask;
    handle->next = handles->first_free;
    handles->first_free = place_of(handles, handle);
    handles->free_count++;
}

void smi_handle_free_list(smi_handles *handles, uint32_t list) {
    /* Newest first, so that the next step takes the same places in the same order. */
    while (at(handles, list)->previous != list)
        smi_handle_free(handles, at(handles, at(handles, list)->previous));
}

static void set_survivors(smi_handles *handles, size_t count, const sm_tensor *tensors,
                          bool survives) {
    for (size_t i = 0; i < count; i++) {
        smi_handle *survivor = smi_handle_find(handles, tensors[i].id);
        if (survivor)
            survivor->survives = survives;
    }
}

void smi_handle_end_scope(smi_handles *handles, uint32_t list, uint32_t depth, size_t count,
                          const sm_tensor *survivors) {
    set_survivors(handles, count, survivors, true);
    /* Depths never fall along the list, so those of the innermost scope are at its end. */
    uint32_t place = at(handles, list)->previous;
    while (place != list && at(handles, place)->lifetime >= depth) {
        smi_handle *handle = at(handles, place);
        place = handle->previous;
        if (handle->survives)
            handle->lifetime = depth - 1;
        else
            smi_handle_free(handles, handle);
    }
    set_survivors(handles, count, survivors, false);
}

void smi_handle_set_fallback(smi_handles *handles, smi_handle *handle, smi_value *value,
                             uint64_t version) {
    smi_value *old = handle->fallback;
    handle->fallback = value ? smi_value_retain(value) : NULL;
    handle->fallback_version = version;
    if (old)
        smi_value_release(handles->buffers, old);
}

void smi_handle_set_node(smi_handles *handles, smi_handle *handle, smi_node *node) {
    smi_node *old = handle->node, *old_source = smi_node_resolve(old);
    if (smi_node_is_computed(node))
        smi_handle_set_fallback(handles, handle, NULL, handle->version + 1);
    else if (smi_node_is_computed(old))
        smi_handle_set_fallback(handles, handle, old_source->value, handle->version);
    handle->version++;
    handle->was_used_unwatched &= smi_node_resolve(node) == old_source;

    /* No gradient passes a leaf, so history that only a leaf holds is of no use. Without this, a
     * loop that updates and reads but never marks would chain every step to the one before. */
    if (old->flags & SMI_NODE_LEAF && old_source->value && old_source->references == 1)
        smi_node_drop_history(handles->nodes, old_source);

    if (handle->kind == SMI_HANDLE_LIVE) {
        if (handle->run_end)
            dissolve_run(handles, handle);
        unlink_holder(handles, handle);
        handle->node = smi_node_retain(node);
        link_holder(handles, handle);
    } else {
        old->temporaries--;
        handle->node = smi_node_retain(node);
        node->temporaries++;
    }
    smi_node_release(handles->nodes, old);
}

sm_status smi_handle_unshare(smi_handles *handles, smi_handle *handle) {
    smi_value *shared = handle->node->value;
    if (!shared || shared->writers == 0)
        return SM_OK;
    size_t bytes = smi_type_bytes(shared->type);
    smi_value *own = smi_value_create(shared->type);
    if (!own)
        return SM_ERROR_MEMORY;
    sm_status status = smi_pool_take(handles->buffers, bytes, SMI_WRITTEN_BY_HOST, &own->buffer);
    if (status == SM_OK) {
        memcpy(own->buffer->allocation.memory, shared->buffer->allocation.memory, bytes);
        handle->node->value = own;
    }
    smi_value_release(handles->buffers, status == SM_OK ? shared : own);
    return status;
}

smi_node *smi_handle_make_leaf(smi_handles *handles, const smi_handle *handle, smi_node *value,
                               uint64_t watched_serial) {
    value = smi_node_resolve(value);
    uint8_t flags = value->flags;
    int64_t attributes[] = {[SMI_LEAF_OWNER] = (int64_t)smi_handle_id(handles, handle),
                            [SMI_LEAF_WATCHED] = (int64_t)watched_serial};
    smi_node *leaf = smi_node_create(handles->nodes, SMI_OP_ALIAS, smi_node_type(value), 1, &value,
                                     SMI_LEAF_ATTRIBUTES, attributes);
    value->flags = flags; /* being covered by a leaf is not a use */
    if (leaf)
        leaf->flags = SMI_NODE_LEAF | SMI_NODE_TRACKED;
    return leaf;
}

sm_status smi_handles_open(smi_handles *handles, unsigned device_number, smi_node_pool *nodes,
                           smi_pool *buffers) {
    handles->device_number = device_number;
    handles->nodes = nodes;
    handles->buffers = buffers;
    SMI_TRY(smi_handles_reserve(handles, 1));
    smi_handle_new_list(handles);
    return SM_OK;
}

void smi_handles_close(smi_handles *handles) {
    uint32_t most_used = 0;
    for (uint32_t place = 0; place < handles->entries.count; place++) {
        smi_handle *handle = at(handles, place);
        if (handle->node)
            smi_handle_free(handles, handle);
        most_used =
            SMI_MAX(most_used, (handle->generation - handles->first_generation) & generation_mask);
    }
    smi_vector_free(&handles->entries);
    *handles = (smi_handles){.first_generation =
                                 (handles->first_generation + most_used) & generation_mask};
}
