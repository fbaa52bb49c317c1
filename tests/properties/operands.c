/* The parts of a random graph: shapes, data, and operands of a given type. */
#include "tests/properties/random_graph.h"

#include <criterion/criterion.h>
#include <float.h>
#include <math.h>
#include <string.h>

test_shape test_shape_of(const smi_node *node) {
    test_shape shape = {.rank = node->rank};
    memcpy(shape.dims, smi_node_dims(node), node->rank * sizeof(int64_t));
    return shape;
}

int64_t test_draw_length(test_graph *graph, int64_t most) {
    if (graph->has_empties && test_one_in(graph, 8))
        return 0;
    if (most <= 1)
        return 1;
    int64_t length;
    switch (test_draw(graph, 5)) {
    case 0: length = 1 + test_draw(graph, 4); break;
    case 1: length = 1 + test_draw(graph, most); break;
    case 2: length = 6 * (1 + test_draw(graph, 8)); break;
    default:
        length = INT64_C(1) << test_draw(graph, 64 - __builtin_clzll((uint64_t)most));
        length += test_draw(graph, 3) - 1;
    }
    return SMI_MAX(1, SMI_MIN(length, most));
}

void test_draw_permutation(test_graph *graph, int rank, int64_t *axes) {
    for (int axis = 0; axis < rank; axis++) {
        int64_t other = test_draw(graph, axis + 1);
        axes[axis] = axis;
        axes[axis] = axes[other];
        axes[other] = axis;
    }
}

static int draw_rank(test_graph *graph) {
    static const int ranks[] = {0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6, 7, 8};
    return ranks[test_draw(graph, SMI_COUNT(ranks))];
}

test_shape test_draw_shape(test_graph *graph) {
    test_shape shape = {.rank = draw_rank(graph)};
    int64_t order[SM_MAX_RANK], left = graph->budget;
    test_draw_permutation(graph, shape.rank, order);
    for (int index = 0; index < shape.rank; index++) {
        int64_t length = test_draw_length(graph, shape.rank > 4 ? SMI_MIN(left, 4) : left);
        if (index == shape.rank - 1 && length > 0 && test_one_in(graph, 2))
            length = left - test_draw(graph, left / 2 + 1);
        shape.dims[order[index]] = length = SMI_MAX(length, !graph->has_empties);
        left = SMI_MAX(1, left / SMI_MAX(length, 1));
    }
    return shape;
}

/* Deals out the prime factors of each length in order, so that axes split and merge; now and then
 * at random, so that the new axes cut across the old. */
test_shape test_draw_reshaping(test_graph *graph, const test_shape *shape) {
    test_shape result = {.rank = draw_rank(graph)};
    if (test_shape_size(shape) != 1)
        result.rank = SMI_MAX(result.rank, 1);
    for (int axis = 0; axis < result.rank; axis++)
        result.dims[axis] = 1;
    bool scatters = test_one_in(graph, 3);
    int64_t to = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        for (int64_t left = shape->dims[axis], factor = 2; left != 1;) {
            while (left % factor != 0)
                factor = factor * factor > left ? left : factor + 1;
            result.dims[scatters ? test_draw(graph, result.rank) : to] *= left ? factor : 0;
            left = left ? left / factor : 1;
            to += to + 1 < result.rank && test_one_in(graph, 3);
        }
    }
    return result;
}

/* Places `count` elements, with some step, within one axis of `length`. */
static void place_region(test_graph *graph, test_region *region, int axis, int64_t count,
                         int64_t length) {
    int64_t widest = count > 1 ? (length - 1) / (count - 1) : SMI_MAX(length, 1);
    int64_t step = test_one_in(graph, 2) ? 1 : 1 + test_draw(graph, SMI_MIN(widest, 5));
    int64_t reach = SMI_MAX(count - 1, 0) * step;
    int64_t start = test_draw(graph, length - reach + (count == 0));
    bool reverses = test_one_in(graph, 5);
    region->shape.dims[axis] = count;
    region->starts[axis] = reverses ? start + reach : start;
    region->steps[axis] = reverses ? -step : step;
}

test_region test_draw_region(test_graph *graph, const test_shape *whole) {
    test_region region = {.shape = *whole};
    for (int axis = 0; axis < whole->rank; axis++) {
        int64_t length = whole->dims[axis], count = length;
        if (length > 0 && test_one_in(graph, 2))
            count =
                test_one_in(graph, 3) ? SMI_MAX(length - 1, 1) : test_draw_length(graph, length);
        place_region(graph, &region, axis, count, length);
    }
    return region;
}

sm_dtype test_draw_dtype(test_graph *graph, smi_dtype_set allowed) {
    sm_dtype dtype = graph->palette[test_draw(graph, TEST_PALETTE_SIZE)];
    while (!smi_dtype_in(dtype, allowed))
        dtype = (sm_dtype)test_draw(graph, SMI_DTYPE_END);
    return dtype;
}

static uint64_t draw_special(test_graph *graph, sm_dtype dtype) {
    static const double floats[] = {
        NAN,     INFINITY, -INFINITY, -0.0,   FLT_MAX, -FLT_MAX, FLT_MIN, FLT_TRUE_MIN,
        DBL_MAX, DBL_MIN,  65504,     65520,  0x1p-24, 0x1p23,   0x1p31,  -0x1p31,
        0x1p32,  0x1p63,   -0x1p63,   0x1p64, 88.7,    -87.5,    -103,    709.7,
        1e-5,    1e5,      2.5,       -1.5,   255.5,   1e22,     -1e-30,  0.49999997};
    if (smi_dtype_in(dtype, SMI_FLOAT))
        return smi_bits_from_double(dtype, floats[test_draw(graph, SMI_COUNT(floats))]);
    switch (test_draw(graph, 4)) {
    case 0: return smi_bits_lowest(dtype);
    case 1: return smi_bits_highest(dtype);
    case 2:
        return smi_bits_from_integer(dtype,
                                     (INT64_C(1) << test_draw(graph, 63)) + test_draw(graph, 2));
    default: return smi_bits_from_integer(dtype, (int64_t)test_bits(&graph->generator));
    }
}

/* `plain` elements are the few that rewrites look for, and that make ties. */
static uint64_t draw_element(test_graph *graph, sm_dtype dtype, bool plain) {
    static const double plain_values[] = {0, 0, 1, 1, -1, 2, 0.5, -0.0, 3, -2, 4, 8};
    if (dtype == SM_BOOL)
        return test_one_in(graph, 2);
    if (graph->has_specials && test_one_in(graph, 8))
        return draw_special(graph, dtype);
    double value = plain ? plain_values[test_draw(graph, SMI_COUNT(plain_values))]
                         : test_uniform(&graph->generator, -3, 3);
    return smi_dtype_in(dtype, SMI_FLOAT)
               ? smi_bits_from_double(dtype, value)
               : smi_bits_from_integer(dtype, (int64_t)(plain ? value : 23 * value));
}

static smi_node *draw_input(test_graph *graph, smi_type type) {
    if (graph->is_mostly_constant && !test_one_in(graph, 8))
        return test_remember(
            graph, smi_constant(graph->builder, type, draw_element(graph, type.dtype, false)));
    char *data = smi_allocate(smi_type_bytes(type), 1);
    bool plain = test_one_in(graph, 5);
    for (int64_t at = 0, size = smi_type_size(type); at < size; at++)
        smi_bits_store(type.dtype, data + (size_t)at * sm_dtype_size(type.dtype),
                       draw_element(graph, type.dtype, plain));
    smi_node *input = test_trace_input(&graph->trace, type, data);
    smi_free(data);
    return test_remember(graph, input);
}

smi_node *test_remember(test_graph *graph, smi_node *node) {
    if (!node)
        cr_assert_fail("the generator broke a rule: %s", smi_error_text());
    if (graph->value_count < TEST_MAX_VALUES)
        graph->values[graph->value_count++] = node;
    return node;
}

static smi_node *draw_recent(test_graph *graph) {
    int64_t count = (int64_t)graph->value_count;
    int64_t reach = test_one_in(graph, 2) ? 1 : test_one_in(graph, 2) ? SMI_MIN(count, 4) : count;
    return graph->values[count - 1 - test_draw(graph, reach)];
}

smi_node *test_draw_value(test_graph *graph, smi_dtype_set allowed) {
    if (graph->value_count == 0 || test_one_in(graph, 24)) {
        test_shape shape = test_draw_shape(graph);
        return draw_input(graph, test_type(test_draw_dtype(graph, allowed), &shape));
    }
    smi_node *node = draw_recent(graph);
    return smi_dtype_in((sm_dtype)node->dtype, allowed)
               ? node
               : smi_convert(graph->builder, node, test_draw_dtype(graph, allowed));
}

/* A scalar, an element of an input, or computed. A narrow dtype may wrap it out of range. */
static smi_node *draw_start(test_graph *graph, int64_t length, int64_t limit) {
    int64_t value = test_draw(graph, limit - length + 1);
    sm_dtype dtype = SM_I64;
    if (graph->has_bad_indices && test_one_in(graph, 2))
        value = test_draw(graph, 2 * (limit + length + 1)) - limit - length - 1;
    else if (test_one_in(graph, 4))
        value -= limit;
    if (graph->has_bad_indices || (value >= 0 && value <= INT8_MAX))
        dtype = test_draw_dtype(graph, SMI_INTEGER);
    uint64_t bits = graph->has_bad_indices && test_one_in(graph, 6)
                        ? draw_special(graph, dtype)
                        : smi_bits_from_integer(dtype, value);
    smi_builder *builder = graph->builder;
    if (test_one_in(graph, 2))
        return test_one_in(graph, 4) ? smi_constant(builder, (smi_type){dtype}, bits)
                                     : smi_scalar(builder, dtype, bits, SMI_ROLE_USER);
    uint64_t pair[2] = {0};
    smi_bits_store(dtype, (char *)pair + sm_dtype_size(dtype), bits);
    smi_node *start = test_trace_input(&graph->trace, (smi_type){dtype, 1, &(int64_t){2}}, pair);
    start = test_one_in(graph, 2) ? smi_slice_axis(builder, start, 0, 1, 1)
                                  : smi_reduce(builder, SMI_OP_REDUCE_SUM, start, 1);
    return smi_reshape(builder, start, 0, NULL);
}

smi_axes test_draw_starts(test_graph *graph, const smi_node *whole, const test_shape *window,
                          smi_node **starts) {
    smi_axes axes = 0;
    for (int axis = 0; axis < window->rank; axis++) {
        int64_t length = window->dims[axis], limit = smi_node_dims(whole)[axis];
        if (length == limit && !test_one_in(graph, 6))
            continue;
        axes |= 1U << axis;
        *starts++ = draw_start(graph, length, limit);
    }
    return axes;
}

static smi_node *draw_slice(test_graph *graph, smi_node *whole, const test_shape *shape) {
    if (test_one_in(graph, 3)) {
        smi_node *starts[SM_MAX_RANK];
        smi_axes axes = test_draw_starts(graph, whole, shape, starts);
        return smi_dynamic_slice(graph->builder, whole, axes, starts, shape->dims);
    }
    test_region region = {.shape = *shape};
    for (int axis = 0; axis < shape->rank; axis++)
        place_region(graph, &region, axis, shape->dims[axis], smi_node_dims(whole)[axis]);
    return smi_slice(graph->builder, whole, region.starts, region.steps, shape->dims);
}

/* Gives `node` this shape by one view or two, or returns NULL. */
static smi_node *fit(test_graph *graph, smi_node *node, const test_shape *shape, bool forces) {
    smi_builder *builder = graph->builder;
    int64_t size = smi_node_size(node), wanted = test_shape_size(shape);
    bool broadcasts = node->rank <= shape->rank, contains = node->rank == shape->rank;
    for (int back = 1; back <= SMI_MIN(node->rank, shape->rank); back++) {
        int64_t has = smi_node_dims(node)[node->rank - back],
                needs = shape->dims[shape->rank - back];
        broadcasts = broadcasts && (has == needs || has == 1);
        contains = contains && has >= needs;
    }
    if (size == wanted && test_one_in(graph, 4)) {
        int64_t axes[SM_MAX_RANK];
        test_draw_permutation(graph, node->rank, axes);
        return smi_reshape(builder, smi_transpose(builder, node, axes), shape->rank, shape->dims);
    }
    if (broadcasts && !(contains && test_one_in(graph, 6)))
        return smi_broadcast(builder, node, shape->rank, shape->dims);
    if (contains)
        return draw_slice(graph, node, shape);
    if (size != wanted && (!forces || size == 0))
        return NULL;
    /* Through one long axis, repeated and cut to length. */
    int64_t repeats = size ? smi_divide_up(wanted, size) : 1, total = repeats * size;
    node =
        smi_broadcast(builder, smi_reshape(builder, node, 1, &size), 2, (int64_t[]){repeats, size});
    node = draw_slice(graph, smi_reshape(builder, node, 1, &total), &(test_shape){1, {wanted}});
    return smi_reshape(builder, node, shape->rank, shape->dims);
}

/* A new input that becomes `shape` through one view. */
static smi_node *draw_viewed_input(test_graph *graph, sm_dtype dtype, const test_shape *shape) {
    test_shape behind = *shape;
    int64_t kind = test_draw(graph, 3), axes[SM_MAX_RANK];
    test_draw_permutation(graph, shape->rank, axes);
    for (int axis = 0; axis < shape->rank; axis++) {
        if (kind == 0)
            behind.dims[axes[axis]] = shape->dims[axis];
        else if (kind == 1 && test_one_in(graph, 2))
            behind.dims[axis] = 1;
        else if (kind == 2 && axis == axes[0])
            behind.dims[axis] += 1 + test_draw(graph, shape->dims[axis] + 2);
    }
    smi_node *input = draw_input(graph, test_type(dtype, &behind));
    if (kind == 0)
        return smi_transpose(graph->builder, input, axes);
    return kind == 1 ? smi_broadcast(graph->builder, input, shape->rank, shape->dims)
                     : draw_slice(graph, input, shape);
}

static smi_node *draw_leaf(test_graph *graph, sm_dtype dtype, const test_shape *shape) {
    smi_builder *builder = graph->builder;
    smi_type type = test_type(dtype, shape);
    switch (test_draw(graph, 8)) {
    case 0:
    case 1: return smi_constant(builder, type, draw_element(graph, dtype, !test_one_in(graph, 4)));
    case 2: {
        smi_node *scalar =
            smi_scalar(builder, dtype, draw_element(graph, dtype, false), SMI_ROLE_USER);
        return smi_broadcast(builder, test_remember(graph, scalar), shape->rank, shape->dims);
    }
    case 3:
        type.dtype = smi_dtype_in(dtype, SMI_INTEGER) ? dtype : test_draw_dtype(graph, SMI_INTEGER);
        return smi_convert(builder, smi_build(builder, SMI_OP_IOTA, type, 0, NULL, 0, NULL), dtype);
    case 4:
    case 5: return draw_viewed_input(graph, dtype, shape);
    default: return draw_input(graph, type);
    }
}

smi_node *test_draw_operand(test_graph *graph, sm_dtype dtype, const test_shape *shape) {
    for (int64_t tries = graph->value_count ? test_draw(graph, 5) : 0; tries > 0; tries--) {
        smi_node *candidate = draw_recent(graph);
        smi_node *node = fit(graph, candidate, shape, test_one_in(graph, 8));
        if (node)
            return smi_convert(graph->builder, node, dtype);
    }
    return draw_leaf(graph, dtype, shape);
}

smi_node *test_draw_indices(test_graph *graph, const test_shape *shape, int64_t length) {
    smi_builder *builder = graph->builder;
    test_shape compact = *shape;
    for (int axis = 0; axis < shape->rank; axis++)
        if (test_one_in(graph, 3))
            compact.dims[axis] = 1;
    smi_node *indices = test_draw_operand(graph, SM_I64, &compact);
    /* A window that starts at a computed place, as a key-value cache is read and written. */
    if (test_one_in(graph, 4))
        indices = smi_add(
            builder, indices,
            smi_coordinates(builder, test_type(SM_I64, shape), (int)test_draw(graph, shape->rank)));
    if (!graph->has_bad_indices || test_one_in(graph, 2)) {
        indices = smi_binary_constant(builder, SMI_OP_REMAINDER, indices, (double)length);
        indices = smi_unary(builder, SMI_OP_ABS, indices);
    }
    return smi_broadcast(builder, indices, shape->rank, shape->dims);
}
