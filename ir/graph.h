/* The flat graph: immutable arrays of nodes in which operands are positions of earlier nodes. It is
 * what gets hashed, cached, printed and compiled, and it points at nothing but its children: the
 * graphs that its nodes take as bodies. */
#ifndef SMI_IR_GRAPH_H
#define SMI_IR_GRAPH_H

#include "base/compiler.h"
#include "base/index_table.h"
#include "base/vector.h"
#include "ir/op.h"
#include "ir/type.h"

#include <stdatomic.h>

#define SMI_NO_NODE UINT32_MAX

typedef struct {
    uint8_t op, dtype, rank, attribute_count;
    uint32_t operand_count;
} smi_graph_head;

/* Where a node's entries start in `operands` and in `words`. */
typedef struct {
    uint32_t operands, words;
} smi_graph_place;

typedef struct {
    struct smi_graph *graph;
    sm_hash hash;
} smi_graph_child;

typedef struct smi_graph {
    atomic_size_t references;
    uint32_t node_count, operand_count, word_count, output_count;
    /* What a run binds. A rewritten graph keeps both counts, even where it has lost the nodes. */
    uint32_t input_count, scalar_count;
    const smi_graph_head *heads;
    const smi_graph_place *places;
    const uint32_t *operands;
    const int64_t *words;    /* each node's lengths, and then its attributes */
    const uint32_t *outputs; /* any nodes, and one may be there twice */
    /* In a rewritten graph, the node of the original that each one stands for; otherwise NULL. */
    const uint32_t *sources;
    /* No two are equal, and they are in the order of their first use. */
    const smi_graph_child *children;
    uint32_t child_count;
    uint32_t inlined_size; /* the nodes and operands that inlining all of its bodies would add */
    /* The canonical encoding, little-endian: the six counts above, heads, words, operands and
     * outputs, and then, only if there are children, their count and their hashes. Stored hashes
     * depend on it, so it never changes. */
    const void *encoding;
    size_t encoding_bytes;
} smi_graph;

/* One node, unpacked. It borrows from its graph. */
typedef struct {
    smi_op op;
    smi_type type;
    uint32_t operand_count;
    const uint32_t *operands;
    int attribute_count;
    const int64_t *attributes;
} smi_graph_node;

static inline smi_graph_node smi_graph_at(const smi_graph *graph, uint32_t position) {
    smi_graph_head head = graph->heads[position];
    const int64_t *words = graph->words + graph->places[position].words;
    return (smi_graph_node){.op = (smi_op)head.op,
                            .type = {(sm_dtype)head.dtype, head.rank, words},
                            .operand_count = head.operand_count,
                            .operands = graph->operands + graph->places[position].operands,
                            .attribute_count = head.attribute_count,
                            .attributes = words + head.rank};
}

static inline smi_type smi_graph_type(const smi_graph *graph, uint32_t position) {
    return smi_graph_at(graph, position).type;
}

/* 0 unless the node is a tuple. */
static inline uint32_t smi_graph_result_count(const smi_graph *graph, uint32_t position) {
    return smi_tuple_length(smi_graph_type(graph, position));
}

/* The position of one of a tuple's results. */
static inline uint32_t smi_graph_result(uint32_t tuple, uint32_t index) {
    return tuple + 1 + index;
}

/* Positions from `first` up to, but without, `end`. */
typedef struct {
    uint32_t first, end;
} smi_graph_range;

/* The nodes whose values an op computes: a tuple's results, or else its own. */
static inline smi_graph_range smi_graph_values(const smi_graph *graph, uint32_t position) {
    uint32_t count = smi_graph_result_count(graph, position);
    return (smi_graph_range){position + (count > 0), smi_graph_result(position, count)};
}

/* The place of an input or a scalar node in a list of the inputs and then the scalars. */
static inline size_t smi_graph_argument_number(const smi_graph *graph, const smi_graph_node *node) {
    return (size_t)node->attributes[0] + (node->op == SMI_OP_SCALAR ? graph->input_count : 0);
}

/* Body number `index` of a node, whose last attributes number its bodies among the children. */
static inline const smi_graph_child *smi_graph_body(const smi_graph *graph,
                                                    const smi_graph_node *node, int index) {
    int first = node->attribute_count - smi_op_body_count(node->op);
    return &graph->children[node->attributes[first + index]];
}

/* Its nodes and operands, with its bodies inlined. */
static inline uint64_t smi_graph_size(const smi_graph *graph) {
    return (uint64_t)graph->node_count + graph->operand_count + graph->inlined_size;
}

static inline uint32_t smi_graph_source(const smi_graph *graph, uint32_t position) {
    return graph->sources ? graph->sources[position] : position;
}

smi_graph *smi_graph_retain(smi_graph *graph);
void smi_graph_release(smi_graph *graph); /* ignores NULL */

/* Whether two graphs have the same canonical encoding, and equal children. */
bool smi_graph_equal(const smi_graph *a, const smi_graph *b);

/* XXH3-128 of the canonical encoding. */
sm_hash smi_graph_hash(const smi_graph *graph);

/* Only a graph that is merged with its overlay has aliases. */
typedef enum { SMI_WITHOUT_ALIASES, SMI_WITH_ALIASES } smi_graph_form;

/* Checks the order of nodes, every op's rule, and the numbers of inputs, scalars and outputs; not
 * the children. Gives the node at fault, or SMI_NO_NODE if it is none. */
sm_status smi_graph_find_fault(const smi_graph *graph, smi_graph_form form, uint32_t *faulty);

/* Writes a graph, node by node. A zeroed writer is empty. A failure is kept until the finish. */
typedef struct {
    SMI_VECTOR(smi_graph_head) heads;
    SMI_VECTOR(smi_graph_place) places;
    SMI_VECTOR(uint32_t) operands, outputs, sources;
    SMI_VECTOR(int64_t) words;
    SMI_VECTOR(smi_graph_child) children; /* borrowed */
    smi_index_table child_numbers;
    uint32_t inlined_size;
    uint32_t input_count, scalar_count; /* for the caller to set */
    sm_status status;
} smi_graph_writer;

/* Returns the node's position, or SMI_NO_NODE after a failure. `source` is SMI_NO_NODE for all of
 * a graph's nodes or for none. `node` must not borrow from the writer. */
uint32_t smi_graph_write(smi_graph_writer *writer, const smi_graph_node *node, uint32_t source);
void smi_graph_write_output(smi_graph_writer *writer, uint32_t position);

/* For each use of a body: gives its number among the children, which it joins unless an equal graph
 * is there. This is where a graph is refused that would be too large to inline. */
uint32_t smi_graph_write_child(smi_graph_writer *writer, smi_graph_child child);

/* Fails if a graph of this size, as smi_graph_size gives it, is too much to inline. */
sm_status smi_graph_check_inlined_size(uint64_t size);

/* As smi_graph_write, but gives room for the operands, for the caller to fill in; or NULL. */
uint32_t *smi_graph_write_open(smi_graph_writer *writer, const smi_graph_node *node);

/* The slow path of the next. False after a failure. */
bool smi_graph_make_room(smi_graph_writer *writer, smi_graph_head head);

/* As smi_graph_write, but the caller fills in the operands and words at the node's place. Every
 * node of every step is written here. The places grow before the heads, and so have room too. */
static inline uint32_t smi_graph_write_head(smi_graph_writer *writer, smi_graph_head head) {
    size_t position = writer->heads.count;
    smi_graph_place place = {(uint32_t)writer->operands.count, (uint32_t)writer->words.count};
    size_t operand_end = writer->operands.count + head.operand_count;
    size_t word_end = writer->words.count + head.rank + head.attribute_count;
    if (SMI_UNLIKELY(writer->status != SM_OK || position >= writer->heads.capacity ||
                     operand_end >= writer->operands.capacity ||
                     word_end >= writer->words.capacity) &&
        !smi_graph_make_room(writer, head))
        return SMI_NO_NODE;
    writer->heads.items[position] = head;
    writer->places.items[position] = place;
    writer->heads.count = writer->places.count = position + 1;
    writer->operands.count = operand_end;
    writer->words.count = word_end;
    return (uint32_t)position;
}

/* The graph so far, for smi_graph_at. It borrows from the writer until the next write. */
smi_graph smi_graph_written(const smi_graph_writer *writer);

/* A graph of its own with what has been written so far, after which the writer can go on. */
sm_status smi_graph_snapshot(const smi_graph_writer *writer, smi_graph **graph);

/* Empties the writer either way, and keeps its memory for another graph. */
sm_status smi_graph_finish(smi_graph_writer *writer, smi_graph **graph);
void smi_graph_writer_clear(smi_graph_writer *writer);
void smi_graph_writer_free(smi_graph_writer *writer);

#endif
