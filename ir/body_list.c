/* Collects bodies through the links of overlays, and tells them apart by their identities. */
#include "ir/body_list.h"

#include "base/error.h"

static bool find(const smi_body_list *list, const smi_body *body, uint32_t *number) {
    size_t probes = 0;
    while (smi_index_table_next(&list->numbers, (uint32_t)body->identity.low, &probes, number)) {
        sm_hash identity = list->in_order.items[*number]->identity;
        if (identity.low == body->identity.low && identity.high == body->identity.high)
            return true;
    }
    return false;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as bodies may nest. */
static sm_status collect(smi_body_list *list, const smi_overlay *overlay) {
    for (size_t i = 0; overlay && i < overlay->link_count; i++) {
        for (int index = 0; index < SMI_MAX_OP_BODIES; index++) {
            const smi_body *body = overlay->links[i].bodies[index];
            uint32_t number;
            if (!body || find(list, body, &number))
                continue;
            SMI_TRY(collect(list, body->traced.overlay));
            number = (uint32_t)list->in_order.count;
            if (!smi_vector_push(&list->in_order, body))
                return SM_ERROR_MEMORY;
            SMI_TRY(smi_index_table_add(&list->numbers, (uint32_t)body->identity.low, number));
        }
    }
    return SM_OK;
}

sm_status smi_body_list_collect(smi_body_list *list, const smi_annotated_graph *whole) {
    *list = (smi_body_list){0};
    sm_status status = collect(list, whole->overlay);
    if (status != SM_OK)
        smi_body_list_free(list);
    return status;
}

void smi_body_list_free(smi_body_list *list) {
    smi_vector_free(&list->in_order);
    smi_index_table_free(&list->numbers);
}

void smi_body_list_name(const smi_body_list *list, smi_text *text, const smi_annotated_graph *whole,
                        uint32_t number) {
    const smi_overlay_link *link = smi_annotated_link(whole, number);
    for (int i = 0; link && i < SMI_MAX_OP_BODIES && link->bodies[i]; i++) {
        uint32_t body = 0;
        find(list, link->bodies[i], &body);
        smi_text_format(text, " @%u", body);
    }
}
