/* Writing flat graphs, and comparing and hashing their canonical encoding. A finished graph is one
 * allocation, in which the arrays that make up the encoding lie end to end. */
#include "ir/graph.h"

#include "base/error.h"
#include "base/limits.h"

#include <string.h>
#include <xxhash.h>

smi_graph *smi_graph_retain(smi_graph *graph) {
    atomic_fetch_add_explicit(&graph->references, 1, memory_order_relaxed);
    return graph;
}

/* These two recurse as deep as bodies may nest. */
/* NOLINTNEXTLINE(misc-no-recursion) */
void smi_graph_release(smi_graph *graph) {
    if (!graph || atomic_fetch_sub(&graph->references, 1) != 1)
        return;
    for (uint32_t i = 0; i < graph->child_count; i++)
        smi_graph_release(graph->children[i].graph);
    smi_free(graph);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
bool smi_graph_equal(const smi_graph *a, const smi_graph *b) {
    if (a == b)
        return true;
    bool equal = a->encoding_bytes == b->encoding_bytes &&
                 memcmp(a->encoding, b->encoding, a->encoding_bytes) == 0;
    for (uint32_t i = 0; equal && i < a->child_count; i++)
        equal = smi_graph_equal(a->children[i].graph, b->children[i].graph);
    return equal;
}

sm_hash smi_graph_hash(const smi_graph *graph) {
    XXH128_hash_t hash = XXH3_128bits(graph->encoding, graph->encoding_bytes);
    return (sm_hash){hash.low64, hash.high64};
}

bool smi_graph_make_room(smi_graph_writer *writer, smi_graph_head head) {
    if (writer->status != SM_OK)
        return false;
    if (writer->heads.count == SMI_MAX_GRAPH_NODES ||
        writer->operands.count + head.operand_count > UINT32_MAX)
        writer->status = smi_fail(SM_ERROR_LIMIT, "the graph is over the limit of %d nodes",
                                  SMI_MAX_GRAPH_NODES);
    /* One spare entry each, so that neither array is NULL in a graph that needs none. */
    else if (!smi_vector_reserve(&writer->operands, (size_t)head.operand_count + 1) ||
             !smi_vector_reserve(&writer->words, (size_t)head.rank + head.attribute_count + 1) ||
             !smi_vector_reserve(&writer->places, 1) || !smi_vector_reserve(&writer->heads, 1))
        writer->status = SM_ERROR_MEMORY;
    /* Room that lies past a limit must not be used without coming here. */
    writer->heads.capacity = SMI_MIN(writer->heads.capacity, (size_t)SMI_MAX_GRAPH_NODES);
    writer->operands.capacity = SMI_MIN(writer->operands.capacity, (size_t)UINT32_MAX);
    return writer->status == SM_OK;
}

uint32_t *smi_graph_write_open(smi_graph_writer *writer, const smi_graph_node *node) {
    uint32_t position = smi_graph_write_head(
        writer,
        (smi_graph_head){(uint8_t)node->op, (uint8_t)node->type.dtype, (uint8_t)node->type.rank,
                         (uint8_t)node->attribute_count, node->operand_count});
    if (position == SMI_NO_NODE)
        return NULL;
    smi_graph_place place = writer->places.items[position];
    int64_t *words = writer->words.items + place.words;
    smi_copy_words(words, node->type.dims, node->type.rank);
    smi_copy_words(words + node->type.rank, node->attributes, node->attribute_count);
    return writer->operands.items + place.operands;
}

uint32_t smi_graph_write(smi_graph_writer *writer, const smi_graph_node *node, uint32_t source) {
    if (writer->status == SM_OK && source != SMI_NO_NODE &&
        !smi_vector_push(&writer->sources, source))
        writer->status = SM_ERROR_MEMORY;
    uint32_t *operands = smi_graph_write_open(writer, node);
    if (!operands)
        return SMI_NO_NODE;
    for (uint32_t i = 0; i < node->operand_count; i++)
        operands[i] = node->operands[i];
    return (uint32_t)writer->heads.count - 1;
}

void smi_graph_write_output(smi_graph_writer *writer, uint32_t position) {
    if (writer->status == SM_OK && !smi_vector_push(&writer->outputs, position))
        writer->status = SM_ERROR_MEMORY;
}

sm_status smi_graph_check_inlined_size(uint64_t size) {
    if (size > SMI_MAX_INLINED_SIZE)
        return smi_fail(SM_ERROR_LIMIT,
                        "inlined, the bodies would be over the limit of %d nodes and operands",
                        SMI_MAX_INLINED_SIZE);
    return SM_OK;
}

static sm_status find_child(smi_graph_writer *writer, smi_graph_child child, uint32_t *number) {
    SMI_TRY(smi_graph_check_inlined_size(writer->inlined_size + smi_graph_size(child.graph)));
    writer->inlined_size += (uint32_t)smi_graph_size(child.graph);
    uint32_t hash = (uint32_t)child.hash.low;
    for (size_t probes = 0; smi_index_table_next(&writer->child_numbers, hash, &probes, number);)
        if (smi_graph_equal(writer->children.items[*number].graph, child.graph))
            return SM_OK;
    *number = (uint32_t)writer->children.count;
    if (!smi_vector_push(&writer->children, child))
        return SM_ERROR_MEMORY;
    return smi_index_table_add(&writer->child_numbers, hash, *number);
}

uint32_t smi_graph_write_child(smi_graph_writer *writer, smi_graph_child child) {
    uint32_t number = 0;
    if (writer->status == SM_OK)
        writer->status = find_child(writer, child, &number);
    return number;
}

smi_graph smi_graph_written(const smi_graph_writer *writer) {
    return (smi_graph){.node_count = (uint32_t)writer->heads.count,
                       .operand_count = (uint32_t)writer->operands.count,
                       .word_count = (uint32_t)writer->words.count,
                       .output_count = (uint32_t)writer->outputs.count,
                       .input_count = writer->input_count,
                       .scalar_count = writer->scalar_count,
                       .heads = writer->heads.items,
                       .places = writer->places.items,
                       .operands = writer->operands.items,
                       .words = writer->words.items,
                       .outputs = writer->outputs.items,
                       .sources = writer->sources.count ? writer->sources.items : NULL,
                       .children = writer->children.items,
                       .child_count = (uint32_t)writer->children.count,
                       .inlined_size = writer->inlined_size};
}

static const void *append(char **end, const void *items, size_t bytes) {
    void *start = *end;
    if (bytes > 0)
        memcpy(start, items, bytes);
    *end += bytes;
    return start;
}

#define BYTES(vector) ((vector).count * sizeof *(vector).items)
#define APPEND(end, vector) append(end, (vector).items, BYTES(vector))

static smi_graph *pack(const smi_graph_writer *writer) {
    smi_graph written = smi_graph_written(writer);
    const uint32_t counts[] = {written.node_count,   written.operand_count, written.word_count,
                               written.output_count, written.input_count,   written.scalar_count};
    written.encoding_bytes = sizeof counts + BYTES(writer->heads) + BYTES(writer->words) +
                             BYTES(writer->operands) + BYTES(writer->outputs);
    if (written.child_count > 0)
        written.encoding_bytes +=
            sizeof written.child_count + written.child_count * sizeof(sm_hash);
    smi_graph *graph =
        smi_allocate(sizeof *graph + BYTES(writer->children) + written.encoding_bytes +
                         BYTES(writer->places) + BYTES(writer->sources),
                     1);
    if (!graph)
        return NULL;
    *graph = written;
    atomic_init(&graph->references, 1);
    char *end = (char *)(graph + 1);
    graph->children = APPEND(&end, writer->children);
    graph->encoding = append(&end, counts, sizeof counts);
    graph->heads = APPEND(&end, writer->heads);
    graph->words = APPEND(&end, writer->words);
    graph->operands = APPEND(&end, writer->operands);
    graph->outputs = APPEND(&end, writer->outputs);
    if (graph->child_count > 0)
        append(&end, &graph->child_count, sizeof graph->child_count);
    for (uint32_t i = 0; i < graph->child_count; i++) {
        append(&end, &graph->children[i].hash, sizeof(sm_hash));
        smi_graph_retain(graph->children[i].graph);
    }
    graph->places = APPEND(&end, writer->places);
    if (graph->sources)
        graph->sources = APPEND(&end, writer->sources);
    return graph;
}

void smi_graph_writer_clear(smi_graph_writer *writer) {
    writer->heads.count = writer->places.count = writer->words.count = 0;
    writer->operands.count = writer->outputs.count = writer->sources.count = 0;
    if (writer->child_numbers.entries)
        smi_index_table_free(&writer->child_numbers);
    writer->children.count = 0;
    writer->input_count = writer->scalar_count = writer->inlined_size = 0;
    writer->status = SM_OK;
}

sm_status smi_graph_snapshot(const smi_graph_writer *writer, smi_graph **graph) {
    *graph = NULL;
    SMI_TRY(writer->status);
    *graph = pack(writer);
    return *graph ? SM_OK : SM_ERROR_MEMORY;
}

sm_status smi_graph_finish(smi_graph_writer *writer, smi_graph **graph) {
    sm_status status = smi_graph_snapshot(writer, graph);
    smi_graph_writer_clear(writer);
    return status;
}

void smi_graph_writer_free(smi_graph_writer *writer) {
    smi_vector_free(&writer->heads);
    smi_vector_free(&writer->places);
    smi_vector_free(&writer->operands);
    smi_vector_free(&writer->outputs);
    smi_vector_free(&writer->sources);
    smi_vector_free(&writer->words);
    smi_vector_free(&writer->children);
    smi_graph_writer_clear(writer);
}
