/* The steps of a random graph. Each adds an op, or one of the idioms that fusion looks for. Draws
 * are made in statements of their own, so that a seed means one graph under every compiler. */
#include "ir/attention.h"
#include "tests/properties/random_graph.h"

#include <math.h>

#define DRAW_FROM(graph, ...)                                                                      \
    ((smi_op[]){__VA_ARGS__})[test_draw(graph, SMI_COUNT(((smi_op[]){__VA_ARGS__})))]

static smi_node *draw_like(test_graph *graph, const smi_node *like) {
    test_shape shape = test_shape_of(like);
    return test_draw_operand(graph, (sm_dtype)like->dtype, &shape);
}

/* A value with at least one axis. */
static smi_node *draw_array(test_graph *graph, smi_dtype_set allowed) {
    smi_node *x = test_draw_value(graph, allowed);
    return x->rank > 0 ? x : smi_reshape(graph->builder, x, 1, (int64_t[]){1});
}

static smi_node *replace_nan(smi_builder *builder, smi_node *x, double value) {
    if (!smi_dtype_in((sm_dtype)x->dtype, SMI_FLOAT))
        return x;
    smi_node *replacement = smi_constant_like(builder, x, value);
    return smi_select(builder, smi_binary(builder, SMI_OP_EQUAL, x, x), x, replacement);
}

static smi_node *clamp_to_one(smi_builder *builder, smi_node *x) {
    x = smi_binary_constant(builder, SMI_OP_MAXIMUM, x, -1);
    return smi_binary_constant(builder, SMI_OP_MINIMUM, x, 1);
}

/* The bits of a NaN are unspecified, so none is looked at or made up. */
static smi_node *bitcast(test_graph *graph, smi_node *x) {
    sm_dtype dtype;
    do
        dtype = (sm_dtype)(SM_U8 + test_draw(graph, SMI_DTYPE_END - SM_U8));
    while (sm_dtype_size(dtype) != sm_dtype_size((sm_dtype)x->dtype));
    x = smi_bitcast(graph->builder, replace_nan(graph->builder, x, 7), dtype);
    return replace_nan(graph->builder, x, NAN);
}

static smi_node *apply(test_graph *graph, smi_op op, smi_node *x) {
    smi_builder *builder = graph->builder;
    if (op == SMI_OP_CONVERT)
        return smi_convert(builder, x, test_draw_dtype(graph, SMI_ANY_DTYPE));
    if (op == SMI_OP_BITCAST)
        return bitcast(graph, x);
    if (smi_ops[op].arity == 1)
        return smi_unary(builder, op, x);
    smi_node *other = draw_like(graph, x);
    bool swaps = test_one_in(graph, 2);
    smi_node *a = swaps ? other : x, *b = swaps ? x : other;
    if (smi_ops[op].arity == 2)
        return smi_binary(builder, op, a, b);
    test_shape shape = test_shape_of(x);
    smi_node *c = test_draw_operand(graph, op == SMI_OP_SELECT ? SM_BOOL : x->dtype, &shape);
    if (op == SMI_OP_SELECT)
        return smi_select(builder, c, a, b);
    return op == SMI_OP_FMA ? smi_fma(builder, c, a, b)
                            : smi_philox(builder, swaps ? SM_U32 : SM_U64, a, b, c);
}

static smi_node *any_elementwise(test_graph *graph) {
#define X(id, ...) SMI_OP_##id,
    static const smi_op ops[] = {SMI_ELEMENTWISE_OPS(X)};
#undef X
    smi_op op = ops[test_draw(graph, SMI_COUNT(ops))];
    return apply(graph, op, test_draw_value(graph, smi_ops[op].dtypes));
}

/* These keep what is in their operands, so a wrong element still shows many steps later. */
static smi_node *arithmetic_on(test_graph *graph, smi_node *x) {
    return apply(graph,
                 DRAW_FROM(graph, SMI_OP_ADD, SMI_OP_ADD, SMI_OP_SUBTRACT, SMI_OP_MULTIPLY,
                           SMI_OP_MAXIMUM, SMI_OP_NEGATE, SMI_OP_SELECT, SMI_OP_DIVIDE),
                 x);
}

static smi_node *arithmetic(test_graph *graph) {
    return arithmetic_on(graph, test_draw_value(graph, SMI_NUMBER));
}

/* More values alive at once than a kernel has registers or arguments. */
static smi_node *wide_expression(test_graph *graph) {
    smi_node *terms[40] = {test_draw_value(graph, SMI_NUMBER)};
    int64_t count = 2 + test_draw(graph, graph->budget > 4096 ? 4 : 38);
    for (int64_t index = 1; index < count; index++)
        terms[index] = arithmetic_on(graph, terms[test_draw(graph, index)]);
    smi_node *sum = terms[count - 1];
    for (int64_t index = count - 2; index >= 0; index--)
        sum = smi_subtract(graph->builder, terms[index], sum);
    return sum;
}

static smi_node *convert(test_graph *graph) {
    return apply(graph, SMI_OP_CONVERT, test_draw_value(graph, SMI_ANY_DTYPE));
}

static smi_node *reshape(test_graph *graph) {
    smi_node *x = test_draw_value(graph, SMI_ANY_DTYPE);
    test_shape from = test_shape_of(x), to = test_draw_reshaping(graph, &from);
    return smi_reshape(graph->builder, x, to.rank, to.dims);
}

static smi_node *transpose(test_graph *graph) {
    smi_node *x = test_draw_value(graph, SMI_ANY_DTYPE);
    int64_t axes[SM_MAX_RANK];
    test_draw_permutation(graph, x->rank, axes);
    return smi_transpose(graph->builder, x, axes);
}

/* How many times over a value may grow. */
static int64_t room(const test_graph *graph, const test_shape *shape) {
    int64_t size = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        size *= SMI_MAX(shape->dims[axis], 1);
    return 2 * graph->budget / size;
}

static smi_node *broadcast(test_graph *graph) {
    smi_node *x = test_draw_value(graph, SMI_ANY_DTYPE);
    test_shape shape = test_shape_of(x);
    if (shape.rank < SM_MAX_RANK && test_one_in(graph, 2)) {
        int64_t place = test_draw(graph, shape.rank + 1);
        for (int axis = shape.rank++; axis > place; axis--)
            shape.dims[axis] = shape.dims[axis - 1];
        shape.dims[place] = 1;
        x = smi_reshape(graph->builder, x, shape.rank, shape.dims);
    }
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] == 1 && !test_one_in(graph, 4))
            shape.dims[axis] = test_draw_length(graph, room(graph, &shape));
    return smi_broadcast(graph->builder, x, shape.rank, shape.dims);
}

static smi_node *slice(test_graph *graph) {
    smi_node *x = test_draw_value(graph, SMI_ANY_DTYPE);
    test_shape whole = test_shape_of(x);
    test_region region = test_draw_region(graph, &whole);
    return smi_slice(graph->builder, x, region.starts, region.steps, region.shape.dims);
}

static smi_node *update_slice(test_graph *graph) {
    smi_node *base = test_draw_value(graph, SMI_ANY_DTYPE);
    test_shape whole = test_shape_of(base);
    test_region region = test_draw_region(graph, &whole);
    smi_node *update = test_draw_operand(graph, (sm_dtype)base->dtype, &region.shape);
    return smi_update_slice(graph->builder, base, update, region.starts, region.steps);
}

/* A dynamic slice or its update. Windows of length 1 are common, since those nest. */
static smi_node *window(test_graph *graph) {
    smi_node *x = test_draw_value(graph, SMI_ANY_DTYPE), *starts[SM_MAX_RANK];
    test_shape whole = test_shape_of(x), shape = test_draw_region(graph, &whole).shape;
    bool picks_one = test_one_in(graph, 2);
    for (int axis = 0; picks_one && axis < shape.rank; axis++)
        if (shape.dims[axis] < whole.dims[axis])
            shape.dims[axis] = 1;
    smi_axes axes = test_draw_starts(graph, x, &shape, starts);
    if (!test_one_in(graph, 3))
        return smi_dynamic_slice(graph->builder, x, axes, starts, shape.dims);
    smi_node *update = test_draw_operand(graph, (sm_dtype)x->dtype, &shape);
    return smi_dynamic_update_slice(graph->builder, x, update, axes, starts);
}

/* A small window of a large expression that nothing else reads, which the compiler computes in the
 * window alone. */
static smi_node *window_of_expression(test_graph *graph) {
    test_shape whole = {3, {1 + test_draw(graph, 3), 66, 64}}, shape = whole;
    smi_node *x = test_draw_operand(graph, test_draw_dtype(graph, SMI_NUMBER), &whole);
    for (int64_t left = test_draw(graph, 4); left > 0; left--) {
        x = arithmetic_on(graph, x);
        if (test_one_in(graph, 4))
            x = smi_reshape(graph->builder, x, 3, (int64_t[]){64, 66, whole.dims[0]});
    }
    x = smi_reshape(graph->builder, x, 3, whole.dims);
    int64_t axis = 1 + test_draw(graph, 2);
    shape.dims[axis] = 1 + test_draw(graph, 4);
    smi_node *starts[SM_MAX_RANK];
    smi_axes axes = test_draw_starts(graph, x, &shape, starts);
    return smi_dynamic_slice(graph->builder, x, axes, starts, shape.dims);
}

static smi_node *concatenate(test_graph *graph) {
    smi_node *parts[24] = {draw_array(graph, SMI_ANY_DTYPE)};
    test_shape shape = test_shape_of(parts[0]);
    int axis = (int)test_draw(graph, shape.rank);
    int64_t count = 1 + test_draw(graph, test_one_in(graph, 8) ? SMI_COUNT(parts) : 4);
    int64_t length = shape.dims[axis], spare = room(graph, &shape);
    if (spare == 0)
        return parts[0];
    for (int64_t index = 1; index < count; index++) {
        bool same = spare >= count && test_one_in(graph, 2);
        shape.dims[axis] = same ? length : test_draw_length(graph, length * spare / count);
        int64_t place = test_draw(graph, index + 1);
        parts[index] = parts[place];
        parts[place] = test_draw_operand(graph, (sm_dtype)parts[0]->dtype, &shape);
    }
    return smi_concatenate(graph->builder, (size_t)count, parts, axis);
}

static smi_axes draw_axes(test_graph *graph, int rank) {
    if (test_one_in(graph, 2))
        return 1U << (test_one_in(graph, 2) ? rank - 1 : test_draw(graph, rank));
    return 1 + (smi_axes)test_draw(graph, (1 << rank) - 1);
}

static smi_node *indexing(test_graph *graph, smi_op op) {
    smi_node *x = draw_array(graph, smi_ops[op].dtypes), *indices[SM_MAX_RANK];
    smi_axes axes = draw_axes(graph, x->rank);
    test_shape picked = test_shape_of(x);
    for (int axis = 0; axis < x->rank; axis++) {
        if (smi_axes_has(axes, axis) && !test_one_in(graph, 4)) {
            picked.dims[axis] = 1;
            picked.dims[axis] = test_draw_length(graph, room(graph, &picked));
        }
    }
    for (int axis = 0, count = 0; axis < x->rank; axis++)
        if (smi_axes_has(axes, axis))
            indices[count++] = test_draw_indices(graph, &picked, smi_node_dims(x)[axis]);
    if (op == SMI_OP_GATHER)
        return smi_gather(graph->builder, x, axes, indices);
    smi_node *updates = test_draw_operand(graph, (sm_dtype)x->dtype, &picked);
    return smi_scatter(graph->builder, op, x, updates, axes, indices);
}

static smi_node *gather(test_graph *graph) {
    return indexing(graph, SMI_OP_GATHER);
}

static smi_node *scatter(test_graph *graph) {
    return indexing(graph, DRAW_FROM(graph, SMI_OP_SCATTER, SMI_OP_SCATTER_ADD));
}

/* Factors whose products neither overflow nor underflow, in any order. */
static smi_node *tame_factors(smi_builder *builder, smi_node *x) {
    if (!smi_dtype_in((sm_dtype)x->dtype, SMI_FLOAT))
        return smi_binary_constant(builder, SMI_OP_OR, x, 1);
    double scale = 1.0 / (double)(2 + smi_node_size(x));
    x = smi_binary_constant(builder, SMI_OP_MULTIPLY, clamp_to_one(builder, x), scale);
    return smi_binary_constant(builder, SMI_OP_SUBTRACT, x, 1);
}

static smi_node *reduce_over(test_graph *graph, smi_node *x, smi_axes axes) {
    smi_op op = DRAW_FROM(graph, SMI_OP_REDUCE_SUM, SMI_OP_REDUCE_SUM, SMI_OP_REDUCE_SUM,
                          SMI_OP_REDUCE_MAX, SMI_OP_REDUCE_MIN, SMI_OP_REDUCE_PRODUCT);
    if (x->dtype == SM_BOOL && op != SMI_OP_REDUCE_MIN)
        op = SMI_OP_REDUCE_MAX;
    if (op == SMI_OP_REDUCE_PRODUCT)
        x = tame_factors(graph->builder, x);
    return smi_reduce(graph->builder, op, x, axes);
}

static smi_node *reduce(test_graph *graph) {
    smi_node *x = draw_array(graph, SMI_ANY_DTYPE);
    return reduce_over(graph, x, draw_axes(graph, x->rank));
}

/* As in softmax and layer norm: reductions that flow back into their rows, or into other rows. */
static smi_node *normalize(test_graph *graph) {
    smi_node *x = draw_array(graph, SMI_NUMBER);
    smi_axes axes = draw_axes(graph, x->rank);
    for (int64_t passes = 1 + test_draw(graph, 3); passes > 0; passes--) {
        smi_node *summary = test_remember(graph, reduce_over(graph, x, axes));
        if (test_one_in(graph, 2))
            summary = test_remember(graph, arithmetic_on(graph, summary));
        smi_op op = DRAW_FROM(graph, SMI_OP_SUBTRACT, SMI_OP_DIVIDE, SMI_OP_MULTIPLY);
        x = test_remember(graph, smi_binary(graph->builder, op, x, summary));
        if (test_one_in(graph, 2))
            x = test_remember(graph, arithmetic_on(graph, x));
        if (test_one_in(graph, 5))
            axes = draw_axes(graph, x->rank);
    }
    return x;
}

static smi_node *along_axis(test_graph *graph) {
    smi_op op = DRAW_FROM(graph, SMI_OP_SCAN_SUM, SMI_OP_SCAN_PRODUCT, SMI_OP_ARGSORT);
    smi_node *x = draw_array(graph, smi_ops[op].dtypes);
    if (op == SMI_OP_SCAN_PRODUCT)
        x = tame_factors(graph->builder, x);
    int64_t attributes[2] = {test_draw(graph, x->rank)};
    attributes[1] = test_draw(graph, 2);
    smi_type type = smi_node_type(x);
    if (op == SMI_OP_ARGSORT)
        type.dtype = SM_I64;
    return smi_build(graph->builder, op, type, 1, &x, op == SMI_OP_ARGSORT ? 2 : 1, attributes);
}

/* Keeps any of a tuple's results for later steps, and returns one. */
static smi_node *use_results(test_graph *graph, smi_node *tuple) {
    uint32_t count = smi_node_result_count(tuple), last = (uint32_t)test_draw(graph, count);
    for (uint32_t index = 0; index < count; index++)
        if (index != last && test_one_in(graph, 2))
            test_remember(graph, smi_result(graph->builder, tuple, index));
    return smi_result(graph->builder, tuple, last);
}

static smi_node *top_k(test_graph *graph) {
    smi_node *x = draw_array(graph, SMI_ANY_DTYPE);
    int64_t attributes[3] = {test_draw(graph, x->rank)}, dims[SM_MAX_RANK];
    attributes[1] = test_draw(graph, 2);
    smi_copy_words(dims, smi_node_dims(x), x->rank);
    int64_t length = dims[attributes[0]],
            most = test_one_in(graph, 2) ? length : SMI_MIN(length, 4);
    dims[attributes[0]] = attributes[2] = test_draw(graph, most + 1);
    smi_type types[] = {{(sm_dtype)x->dtype, x->rank, dims}, {SM_I64, x->rank, dims}};
    return use_results(
        graph, smi_build_tuple(graph->builder, SMI_OP_TOP_K, 2, types, 1, &x, 3, attributes));
}

/* The reference does some hundred million multiplications a second. */
enum { MOST_MULTIPLICATIONS = 1 << 21 };

static smi_node *matmul(test_graph *graph) {
    smi_node *x = test_draw_value(graph, SMI_NUMBER);
    test_shape shape = test_shape_of(x);
    if (shape.rank < 2) {
        while (shape.rank < 2)
            shape = test_draw_reshaping(graph, &shape);
        x = smi_reshape(graph->builder, x, shape.rank, shape.dims);
    }
    bool on_left = test_one_in(graph, 2);
    int kept = shape.rank - (on_left ? 2 : 1), other_free = shape.rank - (on_left ? 1 : 2);
    int64_t most = SMI_MIN(room(graph, &shape) * SMI_MIN(shape.dims[kept], shape.dims[other_free]),
                           MOST_MULTIPLICATIONS / (1 + test_shape_size(&shape)));
    shape.dims[kept] = shape.dims[other_free];
    shape.dims[other_free] = test_draw_length(graph, most);
    smi_node *other = test_draw_operand(graph, (sm_dtype)x->dtype, &shape);
    x = smi_matmul(graph->builder, on_left ? x : other, on_left ? other : x);
    for (int64_t epilogue = test_draw(graph, 3); epilogue > 0; epilogue--)
        x = arithmetic_on(graph, test_remember(graph, x));
    return x;
}

/* Finite, and from -1 to 1. Often an input, since a composite may read views where they lie. */
static smi_node *draw_bounded(test_graph *graph, sm_dtype dtype, test_shape shape) {
    smi_builder *builder = graph->builder;
    int64_t axes[SM_MAX_RANK] = {0, 1, 2, 3};
    if (test_one_in(graph, 3))
        test_draw_permutation(graph, 4, axes);
    test_shape behind = shape;
    for (int axis = 0; axis < 4; axis++)
        behind.dims[axes[axis]] = shape.dims[axis];
    smi_node *x = replace_nan(builder, test_draw_operand(graph, dtype, &behind), 1);
    x = clamp_to_one(builder, smi_binary_constant(builder, SMI_OP_DIVIDE, x, 3));
    return smi_transpose(builder, x, axes);
}

static smi_node *convolution(test_graph *graph) {
    sm_dtype dtype = test_draw_dtype(graph, SMI_WIDE_FLOAT);
    int64_t reach = graph->budget > 4096 ? 20 : 5;
    union {
        smi_convolution settings;
        int64_t attributes[SMI_CONVOLUTION_ATTRIBUTES];
    } as = {.settings.groups = test_one_in(graph, 2) ? 1 : 1 + test_draw(graph, 3)};
    test_shape x = {4, {test_draw_length(graph, 2)}}, filter = {4}, y = x;
    filter.dims[3] = test_draw_length(graph, reach / as.settings.groups);
    x.dims[3] = filter.dims[3] * as.settings.groups;
    y.dims[3] = filter.dims[0] = test_draw_length(graph, reach) * as.settings.groups;
    for (int axis = 0; axis < 2; axis++) {
        do {
            as.settings.stride[axis] = test_one_in(graph, 2) ? 1 : 1 + test_draw(graph, 3);
            as.settings.dilation[axis] = test_one_in(graph, 2) ? 1 : 1 + test_draw(graph, 3);
            as.settings.pad_before[axis] = test_draw(graph, 4);
            as.settings.pad_after[axis] = test_draw(graph, 4);
            x.dims[1 + axis] = test_draw_length(graph, 2 + reach / 2);
            filter.dims[1 + axis] = 1 + test_draw(graph, 3);
            y.dims[1 + axis] =
                smi_convolution_length(&as.settings, axis, x.dims[1 + axis], filter.dims[1 + axis]);
        } while (y.dims[1 + axis] < 0);
    }
    smi_op op = DRAW_FROM(graph, SMI_OP_CONVOLUTION, SMI_OP_CONVOLUTION_INPUT_GRADIENT,
                          SMI_OP_CONVOLUTION_FILTER_GRADIENT);
    bool gives_x = op == SMI_OP_CONVOLUTION_INPUT_GRADIENT;
    bool gives_filter = op == SMI_OP_CONVOLUTION_FILTER_GRADIENT;
    smi_node *operands[2] = {draw_bounded(graph, dtype, gives_x ? y : x)};
    operands[1] = draw_bounded(graph, dtype, gives_filter ? y : filter);
    return smi_build(graph->builder, op,
                     test_type(dtype, gives_x        ? &x
                                      : gives_filter ? &filter
                                                     : &y),
                     2, operands, SMI_CONVOLUTION_ATTRIBUTES, as.attributes);
}

/* The scale keeps scores from -1 to 1 before the bias, which masks some keys and some whole rows.
 */
static smi_node *attention(test_graph *graph) {
    smi_builder *builder = graph->builder;
    sm_dtype dtype = test_draw_dtype(graph, SMI_WIDE_FLOAT);
    int64_t reach = graph->budget > 4096 ? 70 : 6;
    test_shape q = {4, {test_draw_length(graph, 2)}}, k = q;
    q.dims[1] = test_draw_length(graph, reach);
    k.dims[1] = test_draw_length(graph, 2 * reach);
    k.dims[2] = test_draw_length(graph, 2);
    q.dims[2] = k.dims[2] * test_draw_length(graph, 2);
    q.dims[3] = k.dims[3] = test_one_in(graph, 20) ? 0 : test_draw_length(graph, 18);
    test_shape v = k, result = q, scores = {4, {q.dims[0], q.dims[2], q.dims[1], k.dims[1]}};
    v.dims[3] = result.dims[3] = test_draw_length(graph, 18);

    smi_node *operands[5] = {draw_bounded(graph, dtype, q)};
    operands[1] = draw_bounded(graph, dtype, k);
    operands[2] = draw_bounded(graph, dtype, v);
    double scale = (test_one_in(graph, 4) ? -1.0 : 1.0) / (double)(1 + q.dims[3]);
    operands[3] = smi_scalar(builder, dtype, smi_bits_from_double(dtype, scale), SMI_ROLE_USER);
    size_t count = 4;
    if (test_one_in(graph, 2)) {
        smi_node *bias = draw_bounded(graph, dtype, scores);
        smi_node *sees = test_draw_operand(graph, SM_BOOL, &scores);
        operands[count++] =
            smi_select(builder, sees, bias, smi_constant_like(builder, bias, -INFINITY));
    }
    int64_t causal = test_draw(graph, 2);
    bool keeps_logsumexp = test_one_in(graph, 2);
    smi_node *forward =
        keeps_logsumexp
            ? smi_node_operands(smi_attention_forward(builder, count, operands, causal))[0]
            : smi_build(builder, SMI_OP_ATTENTION, test_type(dtype, &result), count, operands, 1,
                        &causal);
    if (test_one_in(graph, 2))
        return keeps_logsumexp ? use_results(graph, forward) : forward;
    smi_node *gradients[3];
    smi_attention_backward(builder, forward, draw_bounded(graph, dtype, result),
                           keeps_logsumexp ? smi_result(builder, forward, 1) : NULL, gradients);
    return keeps_logsumexp ? use_results(graph, smi_node_operands(gradients[0])[0])
                           : gradients[test_draw(graph, 3)];
}

static const struct {
    smi_node *(*take)(test_graph *graph);
    int weight;
} steps[] = {{arithmetic, 12},
             {any_elementwise, 16},
             {wide_expression, 1},
             {convert, 3},
             {reshape, 6},
             {transpose, 6},
             {broadcast, 4},
             {slice, 4},
             {update_slice, 4},
             {concatenate, 4},
             {gather, 4},
             {scatter, 4},
             {reduce, 6},
             {normalize, 4},
             {along_axis, 2},
             {matmul, 5},
             {convolution, 2},
             {attention, 2},
             {top_k, 2},
             {window, 8},
             {window_of_expression, 1}};

static void draw_character(test_graph *graph) {
    static const int64_t budgets[] = {6, 24, 64, 300, 300, 1100, 5000};
    /* Rarely, enough to be split among threads. */
    graph->budget = test_one_in(graph, 40) ? 140000 : budgets[test_draw(graph, SMI_COUNT(budgets))];
    bool usual = test_one_in(graph, 2);
    for (int index = 0; index < TEST_PALETTE_SIZE; index++)
        graph->palette[index] =
            usual ? SM_F32 : (sm_dtype)(1 + test_draw(graph, SMI_DTYPE_END - 1));
    graph->has_specials = test_one_in(graph, 3);
    graph->has_empties = test_one_in(graph, 12);
    graph->has_bad_indices = test_one_in(graph, 6);
    graph->is_mostly_constant = test_one_in(graph, 10);
    /* Only in a long run of seeds, enough to outgrow the caches. */
    if (test_one_in(graph, 1000))
        graph->budget = 2500000;
}

void test_graph_generate(test_graph *graph, uint64_t seed) {
    *graph = (test_graph){.generator = {seed}};
    graph->builder = test_trace_begin(&graph->trace);
    draw_character(graph);

    int weights[SMI_COUNT(steps)], total = 0;
    for (size_t kind = 0; kind < SMI_COUNT(steps); kind++)
        total += weights[kind] = kind == 0 || test_one_in(graph, 2) ? steps[kind].weight : 0;
    for (int64_t left = 2 + test_draw(graph, graph->budget > 5000 ? 5 : 24); left > 0; left--) {
        size_t kind = 0;
        for (int64_t ticket = test_draw(graph, total); (ticket -= weights[kind]) >= 0;)
            kind++;
        test_remember(graph, steps[kind].take(graph));
    }
}
