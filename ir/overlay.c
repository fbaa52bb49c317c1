/* Making overlays, their life, and looking nodes up in them. */
#include "ir/overlay.h"

#include "base/error.h"

#include <stdlib.h>
#include <string.h>

#define BYTES(vector) ((vector).count * sizeof *(vector).items)

static const void *append(char **end, const void *items, size_t bytes) {
    *end += bytes;
    return bytes > 0 ? memcpy(*end - bytes, items, bytes) : NULL;
}

static sm_status copy_extras(const smi_overlay_writer *writer, smi_overlay *overlay) {
    if (writer->origins.count == 0)
        return SM_OK;
    SMI_TRY(smi_graph_snapshot(&writer->extras, &overlay->extras));
    for (size_t i = 0; i < writer->origins.count; i++)
        if (writer->origins.items[i])
            return smi_origins_copy(writer->origins.items, writer->origins.count,
                                    &overlay->origins);
    return SM_OK;
}

sm_status smi_overlay_create(const smi_overlay_writer *writer, smi_overlay **overlay) {
    *overlay = NULL;
    SMI_TRY(writer->extras.status);
    size_t bytes = BYTES(writer->links) + BYTES(writer->detours) + BYTES(writer->barriers);
    if (bytes == 0 && writer->origins.count == 0)
        return SM_OK;
    smi_overlay *made = smi_allocate(sizeof *made + bytes, 1);
    if (!made)
        return SM_ERROR_MEMORY;
    *made = (smi_overlay){.references = 1,
                          .link_count = writer->links.count,
                          .detour_count = writer->detours.count,
                          .barrier_count = writer->barriers.count};
    char *end = (char *)(made + 1);
    made->links = append(&end, writer->links.items, BYTES(writer->links));
    made->detours = append(&end, writer->detours.items, BYTES(writer->detours));
    made->barriers = append(&end, writer->barriers.items, BYTES(writer->barriers));
    for (size_t i = 0; i < made->link_count; i++)
        smi_user_rule_retain(made->links[i].rule);
    sm_status status = copy_extras(writer, made);
    if (status == SM_OK)
        *overlay = made;
    else
        smi_overlay_release(made);
    return status;
}

void smi_overlay_writer_clear(smi_overlay_writer *writer) {
    smi_graph_writer_clear(&writer->extras);
    writer->origins.count = writer->links.count = 0;
    writer->detours.count = writer->barriers.count = 0;
}

void smi_overlay_writer_free(smi_overlay_writer *writer) {
    smi_graph_writer_free(&writer->extras);
    smi_vector_free(&writer->origins);
    smi_vector_free(&writer->links);
    smi_vector_free(&writer->detours);
    smi_vector_free(&writer->barriers);
}

smi_overlay *smi_overlay_retain(smi_overlay *overlay) {
    if (overlay)
        atomic_fetch_add_explicit(&overlay->references, 1, memory_order_relaxed);
    return overlay;
}

void smi_overlay_release(smi_overlay *overlay) {
    if (!overlay || atomic_fetch_sub(&overlay->references, 1) != 1)
        return;
    for (size_t i = 0; i < overlay->link_count; i++)
        smi_user_rule_release(overlay->links[i].rule);
    if (overlay->extras)
        smi_origins_free(overlay->origins, overlay->extras->node_count);
    smi_graph_release(overlay->extras);
    smi_free(overlay);
}

void smi_overlay_hold_rules(const smi_overlay *overlay) {
    for (size_t i = 0; overlay && i < overlay->link_count; i++)
        smi_user_rule_hold(overlay->links[i].rule);
}

void smi_overlay_let_go_of_rules(const smi_overlay *overlay) {
    for (size_t i = 0; overlay && i < overlay->link_count; i++)
        smi_user_rule_let_go(overlay->links[i].rule);
}

uint32_t smi_annotated_count(const smi_annotated_graph *whole) {
    const smi_graph *extras = whole->overlay ? whole->overlay->extras : NULL;
    return whole->graph->node_count + (extras ? extras->node_count : 0);
}

smi_graph_node smi_annotated_node(const smi_annotated_graph *whole, uint32_t number) {
    uint32_t count = whole->graph->node_count;
    return number < count ? smi_graph_at(whole->graph, number)
                          : smi_graph_at(whole->overlay->extras, number - count);
}

smi_origin *smi_annotated_origin(const smi_annotated_graph *whole, uint32_t number) {
    uint32_t count = whole->graph->node_count;
    if (number < count)
        return whole->origins ? whole->origins[number] : NULL;
    return whole->overlay->origins ? whole->overlay->origins[number - count] : NULL;
}

/* For barriers and for links, which start with a node's number too. */
static int compare_numbers(const void *left, const void *right) {
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

bool smi_annotated_is_barrier(const smi_annotated_graph *whole, uint32_t number) {
    const smi_overlay *overlay = whole->overlay;
    return overlay && overlay->barrier_count > 0 &&
           bsearch(&number, overlay->barriers, overlay->barrier_count, sizeof number,
                   compare_numbers);
}

const smi_overlay_link *smi_annotated_link(const smi_annotated_graph *whole, uint32_t number) {
    const smi_overlay *overlay = whole->overlay;
    if (!overlay || overlay->link_count == 0)
        return NULL;
    return bsearch(&number, overlay->links, overlay->link_count, sizeof *overlay->links,
                   compare_numbers);
}
