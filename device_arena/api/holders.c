#include "device_arena/api/holders.h"

static bool is_held(const smi_holders *holders, const smi_value *value) {
    return value->mark.visit == holders->visit && value->mark.position < holders->all.count;
}

const smi_holder *smi_holders_first(const smi_holders *holders, const smi_value *value) {
    return is_held(holders, value) ? &holders->all.items[value->mark.position] : NULL;
}

const smi_holder *smi_holders_next(const smi_holders *holders, const smi_holder *holder) {
    return holder->next ? &holders->all.items[holder->next] : NULL;
}

bool smi_holders_is_argument(const smi_holders *holders, uint64_t id) {
    for (size_t i = 0; i < holders->argument_count; i++)
        if (holders->arguments[i].id == id)
            return true;
    return false;
}

static sm_status add(smi_holders *holders, smi_value *value, smi_holder added) {
    bool is_first = !is_held(holders, value);
    uint32_t place = (uint32_t)holders->all.count;
    if (!smi_vector_push(&holders->all, added))
        return SM_ERROR_MEMORY;
    if (is_first) {
        value->mark = (smi_value_mark){holders->visit, place};
    } else {
        smi_holder *first = &holders->all.items[value->mark.position];
        holders->all.items[place].next = first->next;
        first->next = place;
    }
    return SM_OK;
}

static sm_status add_holding(smi_holders *holders, smi_handles *handles,
                             const smi_holding *holding) {
    const smi_handle *handle = smi_handle_find(handles, holding->id);
    if (handle &&
        (!(handle->uses & SMI_USE_VALUE) || smi_holders_is_argument(holders, holding->id)))
        return SM_OK;
    smi_holder added = {SMI_FROM_TENSOR, holding->id, holding->id};
    if (!handle)
        added.state = holding->was_live ? SMI_HOLDER_RELEASED : SMI_HOLDER_UNLISTED;
    else if (handle->kind != SMI_HANDLE_LIVE)
        added.state = SMI_HOLDER_UNLISTED;
    else if (smi_node_resolve(handle->node)->value != holding->node->value)
        added.state = SMI_HOLDER_CHANGED;
    return add(holders, holding->node->value, added);
}

sm_status smi_holders_find(smi_holders *holders, smi_trace *trace, size_t argument_count,
                           const sm_tensor *arguments) {
    const smi_capture *capture = trace->capture;
    *holders = (smi_holders){argument_count, arguments, ++trace->nodes.last_visit};
    for (size_t i = 0; i < argument_count; i++) {
        smi_node *node = smi_node_resolve(smi_handle_find(&trace->handles, arguments[i].id)->node);
        if (node->value)
            SMI_TRY(add(holders, node->value, (smi_holder){SMI_FROM_ARGUMENT, i, arguments[i].id}));
    }
    for (size_t i = 0; i < capture->holdings.count; i++)
        SMI_TRY(add_holding(holders, &trace->handles, &capture->holdings.items[i]));
    for (size_t i = 0; i < capture->imports.count; i++) {
        smi_value *value = capture->imports.items[i]->value;
        if (!is_held(holders, value))
            SMI_TRY(add(holders, value, (smi_holder){.state = SMI_HOLDER_IMPORTED}));
    }
    return SM_OK;
}

void smi_holders_free(smi_holders *holders) {
    smi_vector_free(&holders->all);
}
