/* In primitives, attention writes out its whole matrix of scores. Every node built for it has a
 * gradient rule, which gives the fused ops their second derivatives.
 *
 * A weight of zero does not hide a value from a matrix product, since 0 * NaN is NaN. So under a
 * mask a product takes only the finite elements, and the others are then added where they are seen.
 *
 * A back end that declines attention may well lack more. So all this keeps to the ops of a plain
 * masked softmax: arithmetic, `equal`, `select`, and a sum and a maximum of floats.
 */
#include "ir/attention.h"

#include <math.h>

enum { Q = SMI_ATTENTION_Q, K = SMI_ATTENTION_K, V = SMI_ATTENTION_V, SCALE = SMI_ATTENTION_SCALE };

/* The last two axes of a stacked operand. */
enum { ROW = 2, COLUMN = 3 };

enum { MOST_EXACT_COUNT = 1 << 24 }; /* in an f32 */

static smi_node *bias_of(const smi_node *node) {
    uint32_t place = smi_attention_bias_place((smi_op)node->op);
    return place < node->operand_count ? smi_node_operands(node)[place] : NULL;
}

smi_node *smi_attention_forward(smi_builder *builder, size_t count, smi_node *const *operands,
                                bool causal) {
    if (!operands[Q] || !operands[V])
        return NULL;
    sm_dtype dtype = (sm_dtype)operands[Q]->dtype;
    const int64_t *q = smi_node_dims(operands[Q]), *v = smi_node_dims(operands[V]);
    smi_type results[] = {{dtype, 4, (int64_t[]){q[0], q[1], q[2], v[3]}},
                          {dtype, 3, (int64_t[]){q[0], q[2], q[1]}}};
    smi_node *both = smi_build_tuple(builder, SMI_OP_ATTENTION_FORWARD, 2, results, count, operands,
                                     1, &(int64_t){causal});
    return smi_result(builder, both, 0);
}

void smi_attention_backward(smi_builder *builder, const smi_node *node, smi_node *incoming,
                            smi_node *logsumexp, smi_node *gradients[3]) {
    smi_node *const *given = smi_node_operands(node);
    smi_node *operands[SMI_ATTENTION_MAX_OPERANDS] = {given[Q],     given[K], given[V],
                                                      given[SCALE], incoming, logsumexp};
    smi_op op = logsumexp ? SMI_OP_ATTENTION_BACKWARD : SMI_OP_ATTENTION_GRADIENT;
    size_t count = smi_attention_bias_place(op);
    if (bias_of(node))
        operands[count++] = bias_of(node);
    if (logsumexp) {
        smi_type types[] = {smi_node_type(given[Q]), smi_node_type(given[K]),
                            smi_node_type(given[V])};
        smi_node *all =
            smi_build_tuple(builder, op, 3, types, count, operands, 1, smi_node_attributes(node));
        for (uint32_t index = Q; index <= V; index++)
            gradients[index] = smi_result(builder, all, index);
        return;
    }
    int64_t start = 0,
            total = smi_node_size(given[Q]) + smi_node_size(given[K]) + smi_node_size(given[V]);
    smi_node *all = smi_build(builder, op, (smi_type){(sm_dtype)given[Q]->dtype, 1, &total}, count,
                              operands, 1, smi_node_attributes(node));
    for (int index = Q; index <= V; index++) {
        int64_t size = smi_node_size(given[index]);
        gradients[index] =
            smi_reshape_like(builder, smi_slice_axis(builder, all, 0, start, size), given[index]);
        start += size;
    }
}

/* An op's operands, with their heads stacked, and its softmax. The matrices of pairs have a row for
 * each query and a column for each key. */
typedef struct {
    smi_builder *builder;
    int64_t by_head[4], stacked[4]; /* [B, H, L, S], and the same as [B, G, (H / G) * L, S] */
    smi_node *q, *k, *v, *scale, *bias;
    smi_node *seen, *hidden; /* of a pair: 1 or 0, and whether that is 0. NULL with no mask */
    smi_node *products, *weights, *logsumexp;
} attention;

/* With no groups it is 1, so that the keys still have their length. */
static int64_t heads_per_group(int64_t heads, int64_t groups) {
    return groups > 0 ? heads / groups : 1;
}

/* From [B, L, H, D] to [B, G, (H / G) * L, D]: the heads of a group become one taller matrix, so
 * that keys and values need no broadcast, and their gradients no sum. */
static smi_node *stack_heads(const attention *work, smi_node *x) {
    if (!x)
        return NULL;
    const int64_t *dims = smi_node_dims(x), groups = work->stacked[1];
    return SMI_RESHAPE(work->builder, SMI_TRANSPOSE(work->builder, x, 0, 2, 1, 3), dims[0], groups,
                       heads_per_group(dims[2], groups) * dims[1], dims[3]);
}

/* The inverse, to the shape of `like`. */
static smi_node *unstack_heads(smi_builder *builder, smi_node *x, const smi_node *like) {
    const int64_t *dims = smi_node_dims(like);
    return SMI_TRANSPOSE(builder, SMI_RESHAPE(builder, x, dims[0], dims[2], dims[1], dims[3]), 0, 2,
                         1, 3);
}

/* The number of each row's query, as a column, or of each column's key, as a row. */
static smi_node *positions(const attention *work, int axis) {
    int64_t dims[] = {1, 1, 1, 1};
    dims[axis] = work->by_head[axis];
    if (axis == ROW)
        dims[1] = heads_per_group(work->by_head[1], work->stacked[1]);
    smi_node *numbers = smi_coordinates(work->builder, (smi_type){SM_I64, 4, dims}, axis);
    return SMI_RESHAPE(work->builder, numbers, 1, 1, dims[1] * dims[ROW], dims[COLUMN]);
}

static smi_node *keep_where(smi_builder *builder, smi_node *condition, smi_node *x,
                            double otherwise) {
    return smi_select(builder, condition, x, smi_constant_like(builder, x, otherwise));
}

static smi_node *replace_where(smi_builder *builder, smi_node *condition, smi_node *x, double by) {
    return smi_select(builder, condition, smi_constant_like(builder, x, by), x);
}

static smi_node *equals(smi_builder *builder, smi_node *x, double value) {
    return smi_binary_constant(builder, SMI_OP_EQUAL, x, value);
}

static smi_node *replace_value(smi_builder *builder, smi_node *x, double from, double to) {
    return replace_where(builder, equals(builder, x, from), x, to);
}

static smi_node *is_finite(smi_builder *builder, smi_node *x) {
    return equals(builder, smi_subtract(builder, x, x), 0);
}

static smi_node *finite_part(smi_builder *builder, smi_node *x) {
    return keep_where(builder, is_finite(builder, x), x, 0);
}

/* A matrix of pairs, with `filler` for those that are hidden. */
static smi_node *hide(const attention *work, smi_node *pairs, double filler) {
    return work->seen ? replace_where(work->builder, work->hidden, pairs, filler) : pairs;
}

/* For each row, 0 if it is finite and NaN if not. */
static smi_node *flag_rows(smi_builder *builder, smi_node *x) {
    return smi_reduce(builder, SMI_OP_REDUCE_SUM, smi_subtract(builder, x, x), 1U << COLUMN);
}

/* The product of each query's row of `a` with each key's row of `b`. Where that may be
 * differentiated, a row that is not finite gives NaN by a select, through which no gradient of a
 * hidden pair passes. */
static smi_node *pair_up(const attention *work, smi_node *a, smi_node *b) {
    smi_builder *builder = work->builder;
    if (!a || !b || !work->seen || !((a->flags | b->flags) & SMI_NODE_TRACKED))
        return smi_matmul(builder, a, smi_matrix_transpose(builder, b));
    smi_node *rows = flag_rows(builder, a);
    smi_node *flags = smi_add(builder, rows, smi_matrix_transpose(builder, flag_rows(builder, b)));
    smi_node *left = finite_part(builder, a), *right = finite_part(builder, b);
    smi_node *products = smi_matmul(builder, left, smi_matrix_transpose(builder, right));
    return keep_where(builder, equals(builder, flags, 0), products, NAN);
}

/* A matrix of pairs, turned so that a product sums along its axis `summed`. */
static smi_node *turned(const attention *work, smi_node *pairs, int summed) {
    return summed == ROW ? smi_matrix_transpose(work->builder, pairs) : pairs;
}

/* sees_only under a causal mask alone, which takes no product. Call the number of rows that see a
 * column its reach. Those sets of rows are nested, so a row sees just the columns that reach at
 * least as far as the shortest that it sees, and only the furthest column to fail matters. */
static smi_node *causally_sees_only(smi_builder *builder, smi_node *seen, smi_node *holds) {
    smi_node *reach = smi_reduce(builder, SMI_OP_REDUCE_SUM, seen, 1U << ROW);
    smi_node *negated = smi_binary_constant(builder, SMI_OP_MULTIPLY, reach, -1);
    negated = replace_where(builder, equals(builder, seen, 0), negated, -INFINITY);
    smi_node *minus_shortest = smi_reduce(builder, SMI_OP_REDUCE_MAX, negated, 1U << COLUMN);
    smi_node *failing =
        replace_where(builder, holds, smi_matrix_transpose(builder, reach), -INFINITY);
    smi_node *furthest = smi_reduce(builder, SMI_OP_REDUCE_MAX, failing, 1U << ROW);
    /* furthest < shortest, by the sign of their difference. That of 0 is NaN, and so false. */
    smi_node *difference = smi_add(builder, furthest, minus_shortest);
    return equals(builder, smi_binary_constant(builder, SMI_OP_MULTIPLY, difference, INFINITY),
                  -INFINITY);
}

/* Which elements of such a product see only elements of its right operand for which `holds` is
 * true. */
static smi_node *sees_only(const attention *work, smi_node *holds, int summed) {
    smi_builder *builder = work->builder;
    smi_node *seen = turned(work, work->seen, summed);
    if (!work->bias && SMI_MAX(work->stacked[ROW], work->stacked[COLUMN]) <= MOST_EXACT_COUNT)
        return causally_sees_only(builder, seen, holds);
    smi_node *fails = replace_where(builder, holds, smi_constant_like(builder, work->scale, 1), 0);
    return equals(builder, smi_matmul(builder, seen, fails), 0);
}

/* The sums of the rows of `x` under the weights, which are never negative. */
static smi_node *sum_by_weights(const attention *work, smi_node *x, int summed) {
    smi_builder *builder = work->builder;
    smi_node *weights = turned(work, work->weights, summed);
    if (!work->seen)
        return smi_matmul(builder, weights, x);
    smi_node *sums = smi_matmul(builder, weights, finite_part(builder, x));
    /* A NaN counts as both infinities, whose sum it is. */
    for (int sign = 1; sign >= -1; sign -= 2) {
        double infinity = sign * (double)INFINITY;
        smi_node *is_other =
            equals(builder, smi_binary_constant(builder, SMI_OP_ADD, x, -infinity), -infinity);
        sums = smi_select(builder, sees_only(work, is_other, summed), sums,
                          smi_binary_constant(builder, SMI_OP_ADD, sums, infinity));
    }
    return sums;
}

/* The same under the scores' gradients, for q or k. A pair with an infinity in either has a
 * gradient of zero or NaN, so whatever is not finite gives NaN. */
static smi_node *sum_by_slopes(const attention *work, smi_node *slopes, smi_node *x, int summed) {
    smi_builder *builder = work->builder;
    slopes = turned(work, slopes, summed);
    if (!work->seen)
        return smi_matmul(builder, slopes, x);
    smi_node *sums = smi_matmul(builder, slopes, finite_part(builder, x));
    return keep_where(builder, sees_only(work, is_finite(builder, x), summed), sums, NAN);
}

static void find_what_is_seen(attention *work, bool causal) {
    smi_builder *builder = work->builder;
    if (!causal && !work->bias)
        return;
    work->seen = smi_constant_like(builder, work->scale, 1);
    if (causal) {
        smi_node *keys = positions(work, COLUMN), *queries = positions(work, ROW);
        work->seen = keep_where(builder, smi_binary(builder, SMI_OP_LESS_EQUAL, keys, queries),
                                work->seen, 0);
    }
    if (work->bias)
        work->seen = replace_where(builder, equals(builder, work->bias, -INFINITY), work->seen, 0);
    work->hidden = equals(builder, work->seen, 0);
}

/* A row of nothing but -inf gives weights of zero. */
static void take_softmax(attention *work, smi_node *scores) {
    smi_builder *builder = work->builder;
    smi_node *shift = smi_reduce(builder, SMI_OP_REDUCE_MAX, scores, 1U << COLUMN);
    shift = smi_stop_gradient(builder, replace_value(builder, shift, -INFINITY, 0));
    smi_node *powers = smi_unary(builder, SMI_OP_EXP, smi_subtract(builder, scores, shift));
    smi_node *total = smi_reduce(builder, SMI_OP_REDUCE_SUM, powers, 1U << COLUMN);
    work->weights = hide(work, smi_divide(builder, powers, replace_value(builder, total, 0, 1)), 0);
    work->logsumexp = smi_add(builder, shift, smi_unary(builder, SMI_OP_LOG, total));
}

static attention attend(smi_builder *builder, const smi_node *node) {
    smi_node *const *operands = smi_node_operands(node);
    const int64_t *q = smi_node_dims(operands[Q]), *k = smi_node_dims(operands[K]);
    attention work = {builder,
                      {q[0], q[2], q[1], k[1]},
                      {q[0], k[2], heads_per_group(q[2], k[2]) * q[1], k[1]},
                      .scale = operands[SCALE]};
    work.q = stack_heads(&work, operands[Q]);
    work.k = stack_heads(&work, operands[K]);
    work.v = stack_heads(&work, operands[V]);
    work.bias = smi_reshape(builder, bias_of(node), 4, work.stacked);
    find_what_is_seen(&work, smi_node_attributes(node)[0]);

    work.products = pair_up(&work, work.q, work.k);
    smi_node *scores = smi_multiply(builder, work.products, work.scale);
    take_softmax(&work,
                 hide(&work, work.bias ? smi_add(builder, scores, work.bias) : scores, -INFINITY));
    return work;
}

void smi_attention_gradients(smi_builder *builder, const smi_node *node, smi_node *incoming,
                             smi_node *of_logsumexp, smi_node **gradients) {
    attention work = attend(builder, node);
    incoming = stack_heads(&work, incoming);
    smi_node *of_weights = hide(&work, pair_up(&work, incoming, work.v), 0);
    smi_node *mean = smi_reduce(builder, SMI_OP_REDUCE_SUM,
                                smi_multiply(builder, work.weights, of_weights), 1U << COLUMN);
    if (of_logsumexp && mean)
        mean = smi_subtract(builder, mean, smi_reshape_like(builder, of_logsumexp, mean));
    smi_node *of_scores = hide(
        &work, smi_multiply(builder, work.weights, smi_subtract(builder, of_weights, mean)), 0);
    smi_node *slopes = smi_multiply(builder, of_scores, work.scale);

    gradients[Q] = sum_by_slopes(&work, slopes, work.k, COLUMN);
    gradients[K] = sum_by_slopes(&work, slopes, work.q, ROW);
    gradients[V] = sum_by_weights(&work, incoming, ROW);
    for (int index = Q; index <= V; index++)
        gradients[index] = unstack_heads(builder, gradients[index], smi_node_operands(node)[index]);
    smi_node *terms = smi_multiply(builder, of_scores, hide(&work, work.products, 0));
    gradients[SCALE] =
        smi_reshape(builder, smi_reduce(builder, SMI_OP_REDUCE_SUM, terms, (1U << 4) - 1), 0, NULL);
    if (work.bias)
        gradients[SCALE + 1] = smi_reshape(builder, of_scores, 4, work.by_head);
}

void smi_attention_decompose(smi_builder *builder, const smi_node *node, smi_node **values) {
    smi_node *const *operands = smi_node_operands(node);
    if (node->op == SMI_OP_ATTENTION_BACKWARD) {
        smi_attention_backward(builder, node, operands[SMI_ATTENTION_INCOMING], NULL, values);
        return;
    }
    if (node->op == SMI_OP_ATTENTION_GRADIENT) {
        smi_node *parts[SMI_ATTENTION_MAX_OPERANDS];
        smi_attention_gradients(builder, node, operands[SMI_ATTENTION_INCOMING], NULL, parts);
        for (int index = Q; index <= V; index++)
            parts[index] = SMI_RESHAPE(builder, parts[index], smi_node_size(operands[index]));
        values[0] = smi_concatenate(builder, 3, parts, 0);
        return;
    }
    attention work = attend(builder, node);
    if (node->op == SMI_OP_ATTENTION) {
        values[0] = unstack_heads(builder, sum_by_weights(&work, work.v, COLUMN), node);
        return;
    }
    values[0] = smi_build(builder, SMI_OP_ATTENTION, smi_node_result_type(node, 0),
                          node->operand_count, operands, 1, smi_node_attributes(node));
    values[1] = smi_reshape(builder, work.logsumexp, 3, work.by_head);
}
