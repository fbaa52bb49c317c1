/* What a mask hides stays out of attention, and what its forward pass keeps for its gradient. */
#include "base/compiler.h"
#include "tests/support/support.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { Q, K, V, INCOMING, INPUTS };
enum { Y, OF_Q, OF_K, OF_V, OF_BIAS, OUTPUTS };
enum { HEADS = 2, WIDTH = 5 };

typedef enum { NO_MASK, BOOL_MASK, BIAS, LEARNED_BIAS } mask_kind;

typedef struct {
    int64_t queries, keys;
    bool causal;
    mask_kind mask;
} shape;

/* Decoding past any block of keys, one strip of queries, several blocks, and two of Vulkan's bands.
 */
static const shape shapes[] = {
    {1, 8300, false, BOOL_MASK}, {2, 9, true, NO_MASK},      {7, 9, true, NO_MASK},
    {7, 9, false, BIAS},         {9, 7, true, LEARNED_BIAS}, {53, 55, true, NO_MASK},
    {50, 19, false, BOOL_MASK},  {259, 6, true, BOOL_MASK},
};

typedef struct {
    shape shape;
    sm_dtype dtype;
    double *inputs[INPUTS];
} problem;

/* A mask hides the last key, the third query, and a third of the other pairs. */
static bool mask_shows(const shape *of, int64_t query, int64_t key) {
    return key != of->keys - 1 && query != 2 && (query + key) % 3 != 1;
}

static bool sees(const shape *of, int64_t query, int64_t key) {
    return (!of->causal || key <= query) && (!of->mask || mask_shows(of, query, key));
}

static bool is_by_key(int input) {
    return input == K || input == V;
}

static int64_t length_of(const shape *of, int input) {
    return is_by_key(input) ? of->keys : of->queries;
}

static size_t size_of(const shape *of, int input) {
    return (size_t)((is_by_key(input) ? 1 : HEADS) * length_of(of, input) * WIDTH);
}

static problem draw(shape of, sm_dtype dtype) {
    problem drawn = {of, dtype};
    test_generator generator = {3};
    for (int input = Q; input < INPUTS; input++) {
        drawn.inputs[input] = calloc(size_of(&of, input), sizeof(double));
        for (size_t at = 0; at < size_of(&of, input); at++)
            drawn.inputs[input][at] = (double)test_below(&generator, 64) / 32 - 1;
    }
    return drawn;
}

static void forget(problem *work) {
    for (int input = Q; input < INPUTS; input++)
        free(work->inputs[input]);
}

static sm_tensor mask_of(sm_device *device, const problem *work) {
    const shape *of = &work->shape;
    if (!of->mask)
        return SM_NO_TENSOR;
    size_t size = (size_t)(of->queries * of->keys);
    double *values = calloc(size, sizeof *values);
    for (int64_t at = 0; at < (int64_t)size; at++) {
        bool shows = mask_shows(of, at / of->keys, at % of->keys);
        values[at] = of->mask == BOOL_MASK ? shows : shows ? (double)(at % 5) / 4 : -INFINITY;
    }
    sm_tensor mask = test_tensor(device, of->mask == BOOL_MASK ? SM_BOOL : work->dtype,
                                 SM_DIMS(of->queries, of->keys), size, values);
    free(values);
    return of->mask == LEARNED_BIAS ? sm_watch(mask) : mask;
}

/* Returns how many outputs there are. */
static int solve(sm_device *device, const problem *work, sm_tensor outputs[OUTPUTS]) {
    const shape *of = &work->shape;
    sm_tensor in[INPUTS];
    for (int input = Q; input < INPUTS; input++)
        in[input] =
            test_tensor(device, work->dtype,
                        SM_DIMS(1, is_by_key(input) ? 1 : HEADS, length_of(of, input), WIDTH),
                        size_of(of, input), work->inputs[input]);
    sm_attention_options options = {sizeof options, of->causal, mask_of(device, work)};
    sm_tensor watched[] = {sm_watch(in[Q]), sm_watch(in[K]), sm_watch(in[V]), options.mask};
    int count = of->mask == LEARNED_BIAS ? OUTPUTS : OF_BIAS;
    outputs[Y] = sm_attention(watched[Q], watched[K], watched[V], &options);
    REQUIRE_OK(sm_vjp(1, outputs, &in[INCOMING], (size_t)count - 1, watched, &outputs[OF_Q]));
    REQUIRE_OK(sm_sync_tensors((size_t)count, outputs));
    return count;
}

static const double nonfinite[] = {NAN, INFINITY, -INFINITY};

/* Fills each query and key that is in no pair that is seen. */
static void spoil_what_is_hidden(problem *work) {
    const shape *of = &work->shape;
    int spoiled = 0;
    for (int input = Q; input < INPUTS; input++) {
        for (size_t at = 0; at < size_of(of, input); at++) {
            int64_t own = (int64_t)at / WIDTH % length_of(of, input);
            bool is_seen = false;
            for (int64_t other = 0; other < (is_by_key(input) ? of->queries : of->keys); other++)
                is_seen |= is_by_key(input) ? sees(of, other, own) : sees(of, own, other);
            if (!is_seen)
                work->inputs[input][at] = nonfinite[spoiled++ % 3];
        }
    }
    cr_assert_gt(spoiled, 0);
}

/* On cpu, f64 runs the decomposition. */
static const sm_dtype dtypes[] = {SM_F32, SM_F64};

Test(attention, what_no_pair_sees_changes_no_result_and_no_gradient) {
    FOR_EACH_DEVICE(device) {
        /* Vulkan sums in another order what it has to sum again. */
        bool is_exact = strncmp(test_device_name(device_index), "vulkan", strlen("vulkan")) != 0;
        for (size_t index = 0; index < SMI_COUNT(shapes) * SMI_COUNT(dtypes); index++) {
            problem work = draw(shapes[index / 2], dtypes[index % 2]);
            sm_tensor clean[OUTPUTS], spoiled[OUTPUTS];
            solve(device, &work, clean);
            spoil_what_is_hidden(&work);
            for (int output = solve(device, &work, spoiled); output-- > 0;)
                EXPECT_SAME(spoiled[output], clean[output], is_exact ? 0 : 1e-5);
            forget(&work);
        }
    }
}

Test(attention, a_nan_or_infinity_reaches_only_the_queries_that_see_it) {
    FOR_EACH_DEVICE(device) {
        for (size_t index = 0; index < SMI_COUNT(dtypes); index++) {
            sm_dtype dtype = dtypes[index];
            sm_tensor zeros = sm_zeros(device, dtype, SM_DIMS(1, 1, 3, 1));
            sm_tensor values = TENSOR(device, dtype, SM_DIMS(1, 1, 3, 3), 1, 2, 3, 3, INFINITY,
                                      -INFINITY, NAN, 4, INFINITY);
            sm_tensor keys = TENSOR(device, dtype, SM_DIMS(1, 1, 3, 1), 0, 0, NAN);
            sm_attention_options causal = {sizeof causal, true};
            sm_attention_options masked = {
                sizeof masked, false,
                TENSOR(device, SM_BOOL, SM_DIMS(3, 3), 1, 0, 0, 1, 1, 0, 1, 1, 1)};
            for (int mask = 0; mask < 2; mask++) {
                const sm_attention_options *options = mask ? &masked : &causal;
                EXPECT_NEAR(sm_attention(zeros, zeros, values, options), 1e-6, 1, 2, 3, 2, INFINITY,
                            -INFINITY, NAN, INFINITY, NAN);
                EXPECT_NEAR(sm_attention(zeros, keys, values, options), 1e-6, 1, 2, 3, 2, INFINITY,
                            -INFINITY, NAN, NAN, NAN);
            }
        }
    }
}

Test(attention, a_nan_that_some_pairs_see_spreads_as_on_ref) {
    FOR_EACH_DEVICE(device) {
        sm_device *ref = test_open("ref:1");
        for (size_t index = 0; index < SMI_COUNT(shapes) * SMI_COUNT(dtypes) * INPUTS; index++) {
            problem work = draw(shapes[index / INPUTS / 2], dtypes[index / INPUTS % 2]);
            int input = (int)(index % INPUTS);
            work.inputs[input][length_of(&work.shape, input) / 2 * WIDTH + 3] = NAN;
            sm_tensor found[OUTPUTS], expected[OUTPUTS];
            solve(ref, &work, expected);
            for (int output = solve(device, &work, found); output-- > 0;)
                EXPECT_SAME(found[output], expected[output], 1e-4);
            forget(&work);
        }
        test_close(ref);
    }
}

static sm_tensor second_derivative(sm_device *device, double hidden) {
    sm_tensor q = sm_watch(TENSOR(device, SM_F32, SM_DIMS(1, 1, 2, 1), 0.5, -1)), first, second;
    sm_tensor k = TENSOR(device, SM_F32, SM_DIMS(1, 1, 3, 1), 1, 2, hidden);
    sm_attention_options options = {sizeof options, true};
    sm_tensor y = sm_attention(q, k, k, &options);
    REQUIRE_OK(sm_grad(sm_sum(sm_square(y), SM_ALL_AXES, false), 1, &q, &first));
    REQUIRE_OK(sm_grad(sm_sum(first, SM_ALL_AXES, false), 1, &q, &second));
    return second;
}

Test(attention, a_hidden_nan_stays_out_of_a_second_derivative) {
    /* The second query gives y = 1 + p, where p is the logistic function of that query. */
    double p = 1 / (1 + exp(1)), slope = p * (1 - p);
    FOR_EACH_DEVICE(device) {
        EXPECT_NEAR(second_derivative(device, NAN), 1e-6, 0,
                    2 * slope * (slope + (1 + p) * (1 - 2 * p)));
    }
}

/* In f32 the log-sum-exp of such a row is the bias itself. */
Test(attention, weights_under_a_huge_finite_bias_still_sum_to_one_in_the_gradient) {
    FOR_EACH_DEVICE(device) {
        sm_tensor zeros = sm_zeros(device, SM_F32, SM_DIMS(1, 1, 4, 1)), gradient;
        sm_tensor values = sm_watch(TENSOR(device, SM_F32, SM_DIMS(1, 1, 4, 1), 1, 2, 3, 4));
        sm_attention_options options = {
            sizeof options, false, TENSOR(device, SM_F32, SM_DIMS(4, 1), 0, -1e9, -3e38, 1e30)};
        sm_tensor y = sm_attention(zeros, zeros, values, &options);
        REQUIRE_OK(sm_grad(sm_sum(y, SM_ALL_AXES, false), 1, &values, &gradient));
        EXPECT_NEAR(gradient, 1e-6, 1, 1, 1, 1);
    }
}

Test(attention, a_read_before_the_gradient_keeps_the_log_sum_exp) {
    FOR_EACH_DEVICE(device) {
        test_generator generator = {1};
        sm_tensor x = sm_watch(
            sm_keep(test_random_tensor(device, SM_F32, SM_DIMS(1, 2, 5, 3), &generator, -1, 1)));
        int64_t recomputed = 0;
        for (int step = 0; step < 5; step++) {
            recomputed = sm_counter(device, "nodes_recomputed");
            sm_tensor loss = sm_sum(sm_square(sm_attention(x, x, x, NULL)), SM_ALL_AXES, false),
                      gradient;
            cr_expect_gt(test_item(loss), 0);
            REQUIRE_OK(sm_grad(loss, 1, &x, &gradient));
            sm_assign(x, sm_subtract(x, gradient));
            REQUIRE_OK(sm_mark_step(device));
            REQUIRE_OK(sm_sync(device));
        }
        cr_expect_eq(sm_counter(device, "nodes_recomputed"), recomputed);
    }
}

static uint64_t planned_bytes(sm_tensor result) {
    sm_graph *traced, *compiled;
    sm_graph_info info = {sizeof info};
    REQUIRE_OK(sm_graph_of(1, &result, &traced));
    REQUIRE_OK(sm_compile(sm_device_of(result), traced));
    REQUIRE_OK(sm_synced_graph(sm_device_of(result), sm_graph_hash(traced), &compiled));
    REQUIRE_OK(sm_graph_describe(compiled, &info));
    sm_graph_release(traced);
    sm_graph_release(compiled);
    return info.planned_bytes;
}

Test(attention, stores_no_log_sum_exp_that_nothing_uses) {
    sm_device *device = test_open("cpu");
    test_generator generator = {1};
    sm_tensor x = test_random_tensor(device, SM_F32, SM_DIMS(1, 2, 64, 3), &generator, -1, 1);
    /* With the heads joined again, the output is written where it is wanted. */
    sm_tensor y = sm_permute_dims(sm_attention(x, x, x, NULL), SM_DIMS(0, 2, 1, 3));
    cr_expect_lt(planned_bytes(y), sizeof(float[2][64]));
    test_close(device);
}
