/* The routines of attention and its gradient against plain loops. */
#include "tests/lower/cpu/contraction/harness.h"

#include <math.h>
#include <stdlib.h>

typedef enum { NO_BIAS, FULL_BIAS, SHARED_BIAS, MASK } bias_kind;

typedef struct {
    int64_t batches, queries, keys, heads, groups, key_width, value_width;
    bool causal;
    bias_kind bias;
} attention_shape;

enum { Q, K, V, SCALE, INCOMING };

static double dot(const double *a, const double *b, int64_t count) {
    double sum = 0;
    for (int64_t index = 0; index < count; index++)
        sum += a[index] * b[index];
    return sum;
}

static void add_scaled(double *sums, double factor, const double *terms, int64_t count) {
    for (int64_t index = 0; index < count; index++)
        sums[index] += factor * terms[index];
}

static void expect_query(const attention_shape *shape, test_contraction *attention, int64_t batch,
                         int64_t query, int64_t head, double *weights) {
    const test_array *in = attention->operands, *bias = &in[attention->operand_count - 1];
    int64_t group = head / (shape->heads / shape->groups);
    int64_t keys = shape->causal ? SMI_MIN(query + 1, shape->keys) : shape->keys;
    const double *q = test_at(&in[Q], batch, query, head, 0), scale = in[SCALE].values[0];
    double total = 0, mean = 0, *out = attention->expected.values;
    for (int64_t key = 0; key < keys; key++) {
        double score = scale * dot(q, test_at(&in[K], batch, key, group, 0), shape->key_width);
        total += weights[key] =
            exp(score + (shape->bias ? *test_at(bias, batch, head, query, key) : 0));
    }
    if (total == 0)
        return;
    if (attention->op == SMI_OP_ATTENTION) {
        for (int64_t key = 0; key < keys; key++)
            add_scaled(test_at(&attention->expected, batch, query, head, 0), weights[key] / total,
                       test_at(&in[V], batch, key, group, 0), shape->value_width);
        return;
    }
    const double *incoming = test_at(&in[INCOMING], batch, query, head, 0);
    for (int64_t key = 0; key < keys; key++)
        mean += weights[key] / total *
                dot(incoming, test_at(&in[V], batch, key, group, 0), shape->value_width);
    for (int64_t key = 0; key < keys; key++) {
        const double *k = test_at(&in[K], batch, key, group, 0);
        const double *v = test_at(&in[V], batch, key, group, 0);
        double weight = weights[key] / total;
        double slope = scale * weight * (dot(incoming, v, shape->value_width) - mean);
        add_scaled(out + (q - in[Q].values), slope, k, shape->key_width);
        add_scaled(out + in[Q].size + (k - in[K].values), slope, q, shape->key_width);
        add_scaled(out + in[Q].size + in[K].size + (v - in[V].values), weight, incoming,
                   shape->value_width);
    }
}

/* A mask hides a third of the keys from each query, and all of them from some. */
static test_array draw_bias(const attention_shape *shape, test_generator *generator) {
    test_array bias = test_random_array(
        generator, SM_F32, SM_DIMS(shape->batches, shape->heads, shape->queries, shape->keys),
        shape->bias == SHARED_BIAS ? 6 : 0);
    for (int64_t index = 0; shape->bias == MASK && index < bias.size; index++)
        if (test_below(generator, 3) == 0 || index / shape->keys % 5 == 1)
            bias.values[index] = -INFINITY;
    return bias;
}

static void check(const attention_shape *shape, bool gradient, int number) {
    test_generator generator = {(uint64_t)number};
    const sm_dims dims[] = {
        SM_DIMS(shape->batches, shape->queries, shape->heads, shape->key_width),
        SM_DIMS(shape->batches, shape->keys, shape->groups, shape->key_width),
        SM_DIMS(shape->batches, shape->keys, shape->groups, shape->value_width),
        {0},
        SM_DIMS(shape->batches, shape->queries, shape->heads, shape->value_width)};
    test_contraction attention = {.op = gradient ? SMI_OP_ATTENTION_GRADIENT : SMI_OP_ATTENTION,
                                  .attributes = {shape->causal},
                                  .tolerance = gradient ? 3e-5 : 2e-6,
                                  .number = 2 * number + gradient};
    test_array *in = attention.operands;
    for (int index = Q; index <= (gradient ? INCOMING : SCALE); index++)
        in[attention.operand_count++] = test_random_array(&generator, SM_F32, dims[index], 0);
    if (shape->bias)
        in[attention.operand_count++] = draw_bias(shape, &generator);
    attention.expected = test_zeros(SM_F32, gradient ? SM_DIMS(in[Q].size + in[K].size + in[V].size)
                                                     : dims[INCOMING]);
    double *weights = calloc((size_t)shape->keys, sizeof *weights);
    for (int64_t batch = 0; batch < shape->batches; batch++)
        for (int64_t query = 0; query < shape->queries; query++)
            for (int64_t head = 0; head < shape->heads; head++)
                expect_query(shape, &attention, batch, query, head, weights);
    free(weights);
    test_check_contraction(&attention, &generator);
}

static void check_shapes(const attention_shape *shapes, size_t count) {
    for (size_t index = 0; index < count; index++) {
        check(&shapes[index], false, (int)index);
        check(&shapes[index], true, (int)index);
    }
}

Test(cpu_attention, matches_plain_loops) {
    test_generator generator = {4};
    attention_shape shapes[32];
    for (size_t index = 0; index < SMI_COUNT(shapes); index++) {
        attention_shape *shape = &shapes[index];
        *shape = (attention_shape){.causal = index % 2, .bias = (bias_kind)(index / 2 % 4)};
        shape->batches = 1 + test_below(&generator, 2);
        shape->queries = 1 + test_below(&generator, 60);
        shape->keys = 1 + test_below(&generator, 60);
        shape->groups = 1 + test_below(&generator, 2);
        shape->heads = shape->groups * (1 + test_below(&generator, 3));
        shape->key_width = 1 + test_below(&generator, 20);
        shape->value_width = 1 + test_below(&generator, 20);
    }
    check_shapes(shapes, SMI_COUNT(shapes));
}

Test(cpu_attention, crosses_blocks_of_queries_and_runs_of_keys) {
    const attention_shape shapes[] = {{1, 301, 301, 1, 1, 8, 5, true, NO_BIAS},
                                      {1, 50, 530, 2, 1, 5, 17, false, SHARED_BIAS},
                                      {3, 100, 70, 3, 3, 16, 16, true, NO_BIAS}};
    check_shapes(shapes, SMI_COUNT(shapes));
}

Test(cpu_attention, decodes_a_few_queries) {
    const attention_shape shapes[] = {{2, 1, 531, 4, 2, 32, 35, false, SHARED_BIAS},
                                      {1, 2, 37, 2, 2, 7, 16, false, MASK},
                                      {1, 2, 37, 2, 1, 16, 3, true, NO_BIAS},
                                      {1, 1, 1, 1, 1, 1, 1, false, NO_BIAS}};
    check_shapes(shapes, SMI_COUNT(shapes));
}
