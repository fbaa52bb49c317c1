/* The walk that numbers traced nodes. It runs in every step, so it touches each node once and keeps
 * its marks in the nodes themselves. */
#include "ir/flatten.h"

#include "base/error.h"

void smi_flatten_begin(smi_flattener *flattener, smi_node_pool *pool) {
    smi_graph_writer_clear(&flattener->writer);
    flattener->visit = ++pool->last_visit;
    flattener->nodes.count = flattener->inputs.count = flattener->scalars.count = 0;
    flattener->has_origins = false;
}

/* How many of a node's operands the graph needs. */
static uint32_t needed_operands(const smi_node *node) {
    if (node->value)
        return 0;
    return node->op == SMI_OP_ALIAS || node->op == SMI_OP_RESULT ? 1 : node->operand_count;
}

static uint32_t out_of_memory(smi_flattener *flattener) {
    flattener->writer.status = SM_ERROR_MEMORY;
    return SMI_NO_NODE;
}

static uint32_t write_node(smi_flattener *flattener, smi_node *node, smi_op op, int attribute_count,
                           const int64_t *attributes) {
    smi_graph_writer *writer = &flattener->writer;
    uint32_t operand_count = needed_operands(node);
    uint32_t position =
        smi_graph_write_head(writer, (smi_graph_head){(uint8_t)op, node->dtype, node->rank,
                                                      (uint8_t)attribute_count, operand_count});
    if (position == SMI_NO_NODE)
        return SMI_NO_NODE;
    smi_graph_place place = writer->places.items[position];
    for (uint32_t i = 0; i < operand_count; i++)
        writer->operands.items[place.operands + i] = smi_node_operands(node)[i]->position;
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
    uint32_t position = write_node(flattener, node, SMI_OP_INPUT, 1, &number);
    if (mark)
        *mark = (smi_value_mark){flattener->visit, position};
    return position;
}

static uint32_t write_tuple(smi_flattener *flattener, smi_node *tuple) {
    uint32_t position = write_node(flattener, tuple, (smi_op)tuple->op, tuple->attribute_count,
                                   smi_node_attributes(tuple));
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

/* Gives a position to a node whose operands have theirs. */
static uint32_t place_node(smi_flattener *flattener, smi_node *node) {
    if (node->value || node->op == SMI_OP_INPUT)
        return write_input(flattener, node);
    if (node->op == SMI_OP_ALIAS)
        return smi_node_operands(node)[0]->position;
    if (node->op == SMI_OP_RESULT)
        return node->position; /* it came with its tuple */
    if (node->dtype == SMI_TUPLE)
        return write_tuple(flattener, node);
    if (node->op != SMI_OP_SCALAR)
        return write_node(flattener, node, (smi_op)node->op, node->attribute_count,
                          smi_node_attributes(node));
    if (!smi_vector_push(&flattener->scalars, node))
        return out_of_memory(flattener);
    int64_t number = flattener->writer.scalar_count++;
    return write_node(flattener, node, SMI_OP_SCALAR, 1, &number);
}

uint32_t smi_flatten(smi_flattener *flattener, smi_node *root) {
    const uint64_t visit = flattener->visit;
    if (flattener->writer.status != SM_OK)
        return SMI_NO_NODE;
    flattener->stack.count = 0;
    smi_flatten_frame frame = {root, 0};
    while (root->visit != visit) {
        smi_node *node = frame.node;
        uint32_t count = needed_operands(node);
        smi_node *const *operands = smi_node_operands(node);
        while (frame.next_operand < count && operands[frame.next_operand]->visit == visit)
            frame.next_operand++;
        if (frame.next_operand < count) {
            if (!smi_vector_push(&flattener->stack, frame))
                return out_of_memory(flattener);
            frame = (smi_flatten_frame){operands[frame.next_operand], 0};
            continue;
        }
        node->position = place_node(flattener, node);
        if (node->position == SMI_NO_NODE)
            return SMI_NO_NODE;
        node->visit = visit;
        if (flattener->stack.count > 0)
            frame = flattener->stack.items[--flattener->stack.count];
    }
    return root->position;
}

sm_status smi_flatten_origins(const smi_flattener *flattener, smi_origin ***origins) {
    *origins = NULL;
    if (!flattener->has_origins)
        return SM_OK;
    *origins = smi_allocate(flattener->nodes.count, sizeof(smi_origin *));
    if (!*origins)
        return SM_ERROR_MEMORY;
    for (size_t i = 0; i < flattener->nodes.count; i++)
        (*origins)[i] = smi_origin_retain(flattener->nodes.items[i]->origin);
    return SM_OK;
}

void smi_origins_free(smi_origin **origins, size_t count) {
    for (size_t i = 0; origins && i < count; i++)
        smi_origin_release(origins[i]);
    smi_free(origins);
}

void smi_flattener_free(smi_flattener *flattener) {
    smi_graph_writer_free(&flattener->writer);
    smi_vector_free(&flattener->stack);
    smi_vector_free(&flattener->nodes);
    smi_vector_free(&flattener->inputs);
    smi_vector_free(&flattener->scalars);
}
