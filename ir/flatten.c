/* The walk that numbers traced nodes. It runs in every step, so it touches each node once and keeps
 * its marks in the nodes themselves. */
#include "ir/flatten.h"

#include "base/error.h"

void smi_flatten_begin(smi_flattener *flattener, smi_node_pool *pool) {
    smi_graph_writer_clear(&flattener->writer);
    flattener->visit = ++pool->last_visit;
    flattener->nodes.count = flattener->inputs.count = flattener->scalars.count = 0;
    flattener->has_origins = false;
    flattener->extras.count = 0;
    smi_overlay_writer_clear(&flattener->overlay);
}

static uint32_t out_of_memory(smi_flattener *flattener) {
    flattener->writer.status = SM_ERROR_MEMORY;
    return SMI_NO_NODE;
}

/* Notes an edge through an alias that the overlay keeps. Returns where that edge ends. */
static uint32_t add_detour(smi_flattener *flattener, uint32_t user, uint32_t slot,
                           smi_node *alias) {
    smi_detour detour = {user, slot, alias->position & ~SMI_EXTRA_NODE};
    if (!smi_vector_push(&flattener->overlay.detours, detour))
        out_of_memory(flattener);
    return smi_flatten_value_of(alias)->position;
}

SMI_INLINE uint32_t write_node(smi_flattener *flattener, smi_node *node, smi_op op,
                               uint32_t operand_count, int attribute_count,
                               const int64_t *attributes) {
    smi_graph_writer *writer = &flattener->writer;
    smi_graph_head head = {(uint8_t)op, node->dtype, node->rank, (uint8_t)attribute_count,
                           operand_count};
    uint32_t position = smi_graph_write_head(writer, head);
    if (position == SMI_NO_NODE)
        return SMI_NO_NODE;
    smi_graph_place place = writer->places.items[position];
    for (uint32_t i = 0; i < operand_count; i++) {
        uint32_t operand = smi_node_operands(node)[i]->position;
        if (SMI_UNLIKELY(operand & SMI_EXTRA_NODE))
            operand = add_detour(flattener, position, i, smi_node_operands(node)[i]);
        writer->operands.items[place.operands + i] = operand;
    }
    if (!smi_overlay_write_barrier(&flattener->overlay, position, head,
                                   node->flags & SMI_NODE_BARRIER))
        return out_of_memory(flattener);
    smi_copy_words(writer->words.items + place.words, smi_node_dims(node), node->rank);
    smi_copy_words(writer->words.items + place.words + node->rank, attributes, attribute_count);
    flattener->has_origins |= node->origin != NULL;
    return smi_vector_push(&flattener->nodes, node) ? position : out_of_memory(flattener);
}

static uint32_t write_input(smi_flattener *flattener, smi_node *node) {
    smi_value_mark *mark = (smi_value_mark *)node->value;
    if (mark && mark->visit == flattener->visit)
        return mark->position;
    if (!smi_vector_push(&flattener->inputs, node))
        return out_of_memory(flattener);
    int64_t number = flattener->writer.input_count++;
    uint32_t position = write_node(flattener, node, SMI_OP_INPUT, 0, 1, &number);
    if (mark)
        *mark = (smi_value_mark){flattener->visit, position};
    return position;
}

void smi_flatten_as_input(smi_flattener *flattener, smi_node *node) {
    int64_t number = flattener->writer.input_count++;
    smi_graph_node input = {SMI_OP_INPUT, smi_node_type(node), 0, NULL, 1, &number};
    node->position = smi_graph_write(&flattener->writer, &input, SMI_NO_NODE);
    node->visit = flattener->visit;
    if (!smi_vector_push(&flattener->nodes, node) || !smi_vector_push(&flattener->inputs, node))
        out_of_memory(flattener);
}

void smi_flatten_bodies(smi_flattener *flattener, smi_graph_writer *graph, uint32_t number,
                        const smi_node *node, int64_t attributes[SMI_MAX_ATTRIBUTES]) {
    smi_copy_words(attributes, smi_node_attributes(node), node->attribute_count);
    if (node->attachment_count == 0)
        return;
    smi_overlay_link link = {number};
    for (int i = 0; i < node->attachment_count; i++)
        link.bodies[i] = smi_node_body(node, i);
    smi_link_children(graph, &link, (smi_op)node->op, node->attribute_count, attributes);
    if (graph->status == SM_OK && !smi_vector_push(&flattener->overlay.links, link))
        graph->status = SM_ERROR_MEMORY;
}

static uint32_t write_tuple(smi_flattener *flattener, smi_node *tuple) {
    int64_t attributes[SMI_MAX_ATTRIBUTES];
    smi_flatten_bodies(flattener, &flattener->writer, (uint32_t)flattener->nodes.count, tuple,
                       attributes);
    uint32_t position = write_node(flattener, tuple, (smi_op)tuple->op, tuple->operand_count,
                                   tuple->attribute_count, attributes);
    for (uint32_t index = 0; index < smi_node_result_count(tuple); index++) {
        smi_graph_node written = {
            SMI_OP_RESULT, smi_node_result_type(tuple, index), 1, &position, 1, &(int64_t){index}};
        if (smi_graph_write(&flattener->writer, &written, SMI_NO_NODE) == SMI_NO_NODE)
            return SMI_NO_NODE;
        smi_node *result = smi_node_result_slots(tuple)[index].node;
        bool is_pending = result && !result->value;
        if (!smi_vector_push(&flattener->nodes, is_pending ? result : tuple))
            return out_of_memory(flattener);
        if (is_pending) {
            result->visit = flattener->visit;
            result->position = smi_graph_result(position, index);
            flattener->has_origins |= result->origin != NULL;
        }
    }
    return position;
}

static uint32_t place_alias(smi_flattener *flattener, smi_node *alias) {
    if (!smi_flatten_keeps_alias(alias))
        return smi_node_operands(alias)[0]->position;
    uint32_t position = SMI_EXTRA_NODE | (uint32_t)flattener->extras.count;
    return smi_vector_push(&flattener->extras, alias) ? position : out_of_memory(flattener);
}

/* Gives a position to a node whose operands have theirs. */
static uint32_t place_node(smi_flattener *flattener, smi_node *node) {
    if (node->value || node->op == SMI_OP_INPUT)
        return write_input(flattener, node);
    if (node->op == SMI_OP_ALIAS)
        return place_alias(flattener, node);
    if (node->op == SMI_OP_RESULT)
        return node->position; /* it came with its tuple */
    if (node->dtype == SMI_TUPLE)
        return write_tuple(flattener, node);
    if (node->op != SMI_OP_SCALAR)
        return write_node(flattener, node, (smi_op)node->op, node->operand_count,
                          node->attribute_count, smi_node_attributes(node));
    if (!smi_vector_push(&flattener->scalars, node))
        return out_of_memory(flattener);
    int64_t number = flattener->writer.scalar_count++;
    return write_node(flattener, node, SMI_OP_SCALAR, 0, 1, &number);
}

static inline bool finish(void *flattener, smi_node *node) {
    node->position = place_node(flattener, node);
    return node->position != SMI_NO_NODE;
}

uint32_t smi_flatten(smi_flattener *flattener, smi_node *root) {
    if (flattener->writer.status != SM_OK)
        return SMI_NO_NODE;
    if (!smi_node_walk(&flattener->stack, flattener->visit, root,
                       (smi_node_walk_steps){smi_flatten_needed_operands, finish}, flattener) &&
        flattener->writer.status == SM_OK)
        flattener->writer.status = SM_ERROR_MEMORY;
    return flattener->writer.status == SM_OK ? smi_flatten_value_of(root)->position : SMI_NO_NODE;
}

void smi_flatten_output_alias(smi_flattener *flattener, uint32_t output, smi_node *alias) {
    /* Every parameter comes here in every step, as a leaf that changes nothing. */
    if (alias->flags & SMI_NODE_LEAF && !smi_flatten_keeps_alias(alias))
        return;
    if (smi_flatten(flattener, alias) != SMI_NO_NODE && alias->position & SMI_EXTRA_NODE)
        add_detour(flattener, SMI_NO_NODE, output, alias);
}

#define CAPACITY(vector) ((vector).capacity * sizeof((vector).items[0]))

size_t smi_flattener_bytes(const smi_flattener *flattener) {
    const smi_graph_writer *writer = &flattener->writer;
    return CAPACITY(writer->heads) + CAPACITY(writer->places) + CAPACITY(writer->operands) +
           CAPACITY(writer->words) + CAPACITY(flattener->stack) +
           flattener->nodes.capacity * sizeof(smi_node *);
}

void smi_flattener_free(smi_flattener *flattener) {
    smi_graph_writer_free(&flattener->writer);
    smi_vector_free(&flattener->stack);
    smi_vector_free(&flattener->nodes);
    smi_vector_free(&flattener->inputs);
    smi_vector_free(&flattener->scalars);
    smi_vector_free(&flattener->extras);
    smi_overlay_writer_free(&flattener->overlay);
}
