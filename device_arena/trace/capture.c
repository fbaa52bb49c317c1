#include "device_arena/trace/capture.h"

static sm_status note_holdings(smi_capture *capture, smi_handles *handles) {
    for (size_t place = 0; place < handles->entries.count; place++) {
        smi_handle *handle = &handles->entries.items[place];
        handle->uses = SMI_USE_EARLIER;
        if (!smi_handle_is_tensor(handle) || !smi_node_resolve(handle->node)->value)
            continue;
        SMI_TRY(smi_handle_unshare(handles, handle));
        smi_holding holding = {smi_handle_id(handles, handle), smi_node_resolve(handle->node),
                               handle->kind == SMI_HANDLE_LIVE, handle->watched};
        if (!smi_vector_push(&capture->holdings, holding))
            return SM_ERROR_MEMORY;
        smi_node_retain(holding.node);
    }
    return SM_OK;
}

sm_status smi_capture_create(smi_handles *handles, smi_capture **capture) {
    smi_capture *made = smi_allocate_zeroed(1, sizeof *made);
    sm_status status = made ? note_holdings(made, handles) : SM_ERROR_MEMORY;
    if (status == SM_OK)
        *capture = made;
    else
        smi_capture_free(made, handles->nodes);
    return status;
}

static void free_list(smi_node_list *list, smi_node_pool *nodes) {
    for (size_t i = 0; i < list->count; i++)
        smi_node_release(nodes, list->items[i]);
    smi_vector_free(list);
}

void smi_capture_free(smi_capture *capture, smi_node_pool *nodes) {
    if (!capture)
        return;
    for (size_t i = 0; i < capture->holdings.count; i++)
        smi_node_release(nodes, capture->holdings.items[i].node);
    smi_vector_free(&capture->holdings);
    free_list(&capture->reads, nodes);
    free_list(&capture->losses, nodes);
    free_list(&capture->imports, nodes);
    smi_free(capture);
}

void smi_capture_note_use(smi_capture *capture, const void *thread, smi_handle *handle,
                          smi_use use) {
    unsigned uses = handle->uses;
    if (thread != capture->thread)
        uses |= use & (SMI_USE_KEEP | SMI_USE_ASSIGN) ? SMI_USE_OTHER_THREAD : 0;
    else if (use == SMI_USE_WATCH && uses & (SMI_USE_VALUE | SMI_USE_STATUS) && !(uses & use))
        uses |= use | SMI_USE_BEFORE_WATCH;
    else if (!(use & (SMI_USE_VALUE | SMI_USE_SHAPE) && uses & SMI_USE_ASSIGN))
        uses |= use;
    else if (use & SMI_USE_VALUE)
        uses |= SMI_USE_NEW_VALUE;
    handle->uses = (uint16_t)uses;
    capture->differentiates |= use == SMI_USE_GRADIENT && thread == capture->thread;
}

static void add_node(smi_capture *capture, smi_node_list *list, smi_node *node) {
    if (smi_vector_push(list, node))
        smi_node_retain(node);
    else
        capture->lacks_memory = true;
}

void smi_capture_note_loss(smi_capture *capture, const void *thread, smi_node *loss) {
    if (thread == capture->thread)
        add_node(capture, &capture->losses, loss);
}

void smi_capture_note_transfer(smi_capture *capture, const void *thread, smi_node_list *list,
                               smi_node *node) {
    if (thread != capture->thread)
        return;
    capture->thread_reads++;
    add_node(capture, list, smi_node_resolve(node));
}
