/* Seeded random graphs over every op and dtype.
 *
 * Each seed first draws a character: a size, a few dtypes, and which kinds of step it may take.
 * Graphs made of a few kinds reach their deep combinations far more often than graphs of all. Steps
 * mostly build on recent values, and fit older ones to their needs through chains of views.
 */
#ifndef TESTS_PROPERTIES_RANDOM_GRAPH_H
#define TESTS_PROPERTIES_RANDOM_GRAPH_H

#include "tests/support/runner.h"

enum { TEST_MAX_VALUES = 256, TEST_PALETTE_SIZE = 3 };

typedef struct {
    test_trace trace;
    smi_builder *builder;
    test_generator generator;
    int64_t budget; /* about the most elements in a value */
    sm_dtype palette[TEST_PALETTE_SIZE];
    bool has_specials; /* inputs hold NaN, infinities and the extremes of their dtype */
    bool has_empties;
    bool has_bad_indices;
    bool is_mostly_constant; /* so that there is much to fold */
    size_t value_count;
    smi_node *values[TEST_MAX_VALUES]; /* what later steps may use, oldest first */
} test_graph;

/* Begins the graph's trace, which the caller ends. Operands of float products lie so near 1, and
 * those of composites so near 0, that the order of evaluation moves a result only by rounding. */
void test_graph_generate(test_graph *graph, uint64_t seed);

/* The rest serves the generator's own two files: operands.c and steps.c. */

typedef struct {
    int rank;
    int64_t dims[SM_MAX_RANK];
} test_shape;

/* A region of an array, as the slice ops take it. */
typedef struct {
    test_shape shape;
    int64_t starts[SM_MAX_RANK], steps[SM_MAX_RANK];
} test_region;

static inline int64_t test_draw(test_graph *graph, int64_t bound) {
    return test_below(&graph->generator, bound);
}

static inline bool test_one_in(test_graph *graph, int64_t odds) {
    return test_draw(graph, odds) == 0;
}

static inline smi_type test_type(sm_dtype dtype, const test_shape *shape) {
    return (smi_type){dtype, shape->rank, shape->dims};
}

static inline int64_t test_shape_size(const test_shape *shape) {
    return smi_type_size(test_type(SM_NO_DTYPE, shape));
}

test_shape test_shape_of(const smi_node *node);

/* At most `most`, unless that is below 1. Often next to a power of two. */
int64_t test_draw_length(test_graph *graph, int64_t most);
test_shape test_draw_shape(test_graph *graph);
/* Another shape of as many elements. */
test_shape test_draw_reshaping(test_graph *graph, const test_shape *shape);
void test_draw_permutation(test_graph *graph, int rank, int64_t *axes);
test_region test_draw_region(test_graph *graph, const test_shape *whole);
sm_dtype test_draw_dtype(test_graph *graph, smi_dtype_set allowed);

/* Offers a node to later steps, and returns it. */
smi_node *test_remember(test_graph *graph, smi_node *node);

/* A recent value, converted if its dtype is not allowed. */
smi_node *test_draw_value(test_graph *graph, smi_dtype_set allowed);

/* A value of this type: an old one made to fit, or a new leaf, perhaps behind views. */
smi_node *test_draw_operand(test_graph *graph, sm_dtype dtype, const test_shape *shape);

/* The axes along which a window of this shape moves in `whole`, and its start on each. */
smi_axes test_draw_starts(test_graph *graph, const smi_node *whole, const test_shape *window,
                          smi_node **starts);

/* Indices into an axis of this length. */
smi_node *test_draw_indices(test_graph *graph, const test_shape *shape, int64_t length);

#endif
