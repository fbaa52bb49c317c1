/* Making overlays and bodies, their life, and looking nodes up in them. */
#include "ir/overlay.h"

#include "base/error.h"
#include "base/limits.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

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

void smi_link_children(smi_graph_writer *graph, const smi_overlay_link *link, smi_op op,
                       int attribute_count, int64_t *attributes) {
    for (int i = 0, count = smi_op_body_count(op); i < count; i++)
        attributes[attribute_count - count + i] = smi_graph_write_child(
            graph, (smi_graph_child){link->bodies[i]->traced.flat, link->bodies[i]->hash});
}

/* Returns whether it leads to a user's rule. */
static bool retain_link(const smi_overlay_link *link) {
    bool has_rules = link->rule && smi_user_rule_retain(link->rule);
    for (int i = 0; i < SMI_MAX_OP_BODIES && link->bodies[i]; i++) {
        const smi_overlay *inner = smi_body_retain(link->bodies[i])->traced.overlay;
        has_rules |= inner && inner->has_rules;
    }
    return has_rules;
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
        made->has_rules |= retain_link(&made->links[i]);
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

/* NOLINTBEGIN(misc-no-recursion): as deep as bodies may nest. */
void smi_overlay_release(smi_overlay *overlay) {
    if (!overlay || atomic_fetch_sub(&overlay->references, 1) != 1)
        return;
    for (size_t i = 0; i < overlay->link_count; i++) {
        if (overlay->links[i].rule)
            smi_user_rule_release(overlay->links[i].rule);
        for (int body = 0; body < SMI_MAX_OP_BODIES; body++)
            smi_body_release(overlay->links[i].bodies[body]);
    }
    if (overlay->extras)
        smi_origins_free(overlay->origins, overlay->extras->node_count);
    smi_graph_release(overlay->extras);
    smi_free(overlay);
}

void smi_traced_graph_free(smi_traced_graph *traced) {
    if (traced->flat)
        smi_origins_free(traced->origins, traced->flat->node_count);
    smi_overlay_release(traced->overlay);
    smi_graph_release(traced->flat);
    *traced = (smi_traced_graph){0};
}

void smi_body_release(smi_body *body) {
    if (!body || atomic_fetch_sub(&body->references, 1) != 1)
        return;
    smi_traced_graph_free(&body->traced);
    smi_free(body);
}

static void change_holds(const smi_overlay *overlay, bool adds) {
    for (size_t i = 0; overlay && overlay->has_rules && i < overlay->link_count; i++) {
        const smi_overlay_link *link = &overlay->links[i];
        if (link->rule && adds)
            smi_user_rule_hold(link->rule);
        else if (link->rule)
            smi_user_rule_let_go(link->rule);
        for (int body = 0; body < SMI_MAX_OP_BODIES && link->bodies[body]; body++)
            change_holds(link->bodies[body]->traced.overlay, adds);
    }
}
/* NOLINTEND(misc-no-recursion) */

void smi_overlay_hold_rules(const smi_overlay *overlay) {
    change_holds(overlay, true);
}

void smi_overlay_let_go_of_rules(const smi_overlay *overlay) {
    change_holds(overlay, false);
}

static void detach_body(smi_attachment *attachment) {
    smi_body *body = (smi_body *)attachment;
    smi_overlay_let_go_of_rules(body->traced.overlay);
    smi_body_release(body);
}

static void add_to_identity(smi_body *body, const void *data, size_t bytes) {
    const XXH128_hash_t parts[] = {{body->identity.low, body->identity.high},
                                   XXH3_128bits(data, bytes)};
    XXH128_hash_t both = XXH3_128bits(parts, sizeof parts);
    body->identity = (sm_hash){both.low64, both.high64};
}

static void take_in_overlay(smi_body *body, const smi_overlay *overlay) {
    const smi_graph *extras = overlay->extras;
    if (extras) {
        body->size += (uint64_t)extras->node_count + extras->operand_count;
        add_to_identity(body, extras->encoding, extras->encoding_bytes);
    }
    add_to_identity(body, overlay->detours, overlay->detour_count * sizeof *overlay->detours);
    add_to_identity(body, overlay->barriers, overlay->barrier_count * sizeof *overlay->barriers);
    for (size_t i = 0; i < overlay->link_count; i++) {
        smi_body *const *inner = overlay->links[i].bodies;
        for (int index = 0; index < SMI_MAX_OP_BODIES && inner[index]; index++) {
            body->depth = SMI_MAX(body->depth, inner[index]->depth + 1);
            body->size += inner[index]->size;
            add_to_identity(body, &inner[index]->identity, sizeof(sm_hash));
        }
    }
}

sm_status smi_body_create(smi_traced_graph traced, smi_body **body) {
    smi_body *made = smi_allocate(1, sizeof *made);
    *body = NULL;
    if (!made) {
        smi_traced_graph_free(&traced);
        return SM_ERROR_MEMORY;
    }
    sm_hash hash = smi_graph_hash(traced.flat);
    *made = (smi_body){{detach_body},
                       1,
                       traced,
                       hash,
                       hash,
                       .depth = 1,
                       .size = (uint64_t)traced.flat->node_count + traced.flat->operand_count};
    if (traced.overlay)
        take_in_overlay(made, traced.overlay);
    sm_status status =
        made->depth > SMI_MAX_NESTING
            ? smi_fail(SM_ERROR_LIMIT, "bodies are nested past the limit of %d", SMI_MAX_NESTING)
            : smi_graph_check_inlined_size(made->size);
    if (status == SM_OK)
        *body = made;
    else
        smi_body_release(made);
    return status;
}

smi_body *smi_body_retain(smi_body *body) {
    atomic_fetch_add_explicit(&body->references, 1, memory_order_relaxed);
    return body;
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

bool smi_annotated_is_barrier(const smi_annotated_graph *whole, uint32_t number) {
    size_t passed = 0, end = whole->overlay ? whole->overlay->barrier_count : 0;
    while (passed < end) {
        size_t middle = (passed + end) / 2;
        if (whole->overlay->barriers[middle] <= number)
            passed = middle + 1;
        else
            end = middle;
    }
    if (passed % 2 == 0)
        return false;
    smi_graph_node node = smi_annotated_node(whole, number);
    return smi_can_be_barrier(node.op, node.type.dtype, node.operand_count);
}

static int compare_to_link(const void *number, const void *link) {
    uint32_t a = *(const uint32_t *)number, b = ((const smi_overlay_link *)link)->node;
    return (a > b) - (a < b);
}

const smi_overlay_link *smi_annotated_link(const smi_annotated_graph *whole, uint32_t number) {
    const smi_overlay *overlay = whole->overlay;
    if (!overlay || overlay->link_count == 0)
        return NULL;
    return bsearch(&number, overlay->links, overlay->link_count, sizeof *overlay->links,
                   compare_to_link);
}
