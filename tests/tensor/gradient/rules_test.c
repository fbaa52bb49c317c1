/* Each primitive's gradient rule: against finite differences, and at ties and edges. */
#include "tests/tensor/gradient/differences.h"

#include <math.h>

#define RULE(name, ...) DERIVATIVES(gradient_rules, name, __VA_ARGS__)
#define UNARY(name, low) RULE(name, sm_##name(x[0]), low, SM_DIMS(5))
#define BINARY(name, low) RULE(name, sm_##name(x[0], x[1]), low, SM_DIMS(2, 3), SM_DIMS(3))
#define INDICES(shape, ...) TENSOR(device, SM_I64, shape, __VA_ARGS__)

UNARY(negative, -2)
UNARY(abs, -2)
UNARY(floor, -2)
UNARY(round, -2)
UNARY(sqrt, 0.5)
UNARY(exp, -2)
UNARY(expm1, -2)
UNARY(log, 0.5)
UNARY(log1p, -0.5)
UNARY(sin, -2)
UNARY(cos, -2)
UNARY(tanh, -2)
UNARY(erf, -2)
BINARY(add, -2)
BINARY(subtract, -2)
BINARY(multiply, -2)
BINARY(divide, 0.5)
BINARY(remainder, 0.2)
BINARY(maximum, -2)
BINARY(minimum, -2)
BINARY(pow, 0.5)
BINARY(atan2, -2)
RULE(select, sm_where(sm_less(x[0], x[1]), x[0], x[1]), -2, SM_DIMS(6), SM_DIMS(6))
RULE(fma, sm_fma(x[0], x[1], x[2]), -2, SM_DIMS(3), SM_DIMS(2, 1), SM_NO_DIMS)

RULE(reshape, sm_reshape(x[0], SM_DIMS(3, 2)), -2, SM_DIMS(2, 3))
RULE(broadcast, sm_broadcast_to(x[0], SM_DIMS(2, 3, 2, 2)), -2, SM_DIMS(3, 1, 2))
RULE(transpose, sm_permute_dims(x[0], SM_DIMS(1, 2, 0)), -2, SM_DIMS(2, 3, 2))
RULE(strided_slice, sm_slice(x[0], SM_DIMS(0, 1), SM_DIMS(1, 4), SM_DIMS(3, 0), SM_DIMS(1, -2)), -2,
     SM_DIMS(3, 5))
RULE(update_slice, sm_update_slice(x[0], x[1], SM_DIMS(0), SM_DIMS(5), SM_DIMS(0), SM_DIMS(-2)), -2,
     SM_DIMS(7), SM_DIMS(3))
RULE(concatenate, sm_concat(4, (sm_tensor[]){x[0], x[1], x[2], x[0]}, 1), -2, SM_DIMS(2, 2),
     SM_DIMS(2, 0), SM_DIMS(2, 3))

static sm_tensor range(sm_tensor x, int64_t axis, int64_t start, int64_t stop) {
    return sm_reshape(sm_slice(x, SM_DIMS(axis), SM_DIMS(start), SM_DIMS(stop), SM_NO_DIMS),
                      SM_DIMS(-1));
}

static sm_tensor many_slices(sm_tensor x) {
    sm_tensor parts[] = {range(x, 1, 4, 6), range(x, 1, 1, 3), range(x, 0, 1, 2),
                         range(x, 1, 2, 5), range(x, 1, 1, 3), range(x, 1, 3, 3),
                         range(x, 1, 1, 2), range(x, 0, 0, 2)};
    return sm_concat(sizeof parts / sizeof *parts, parts, 0);
}

RULE(slices_with_gaps_repeats_and_overlaps, many_slices(x[0]), -2, SM_DIMS(2, 7))
RULE(gather, sm_take(x[0], INDICES(SM_DIMS(4), 2, 0, 2, 1), 1), -2, SM_DIMS(2, 4))
RULE(scatter_with_repeats,
     sm_scatter(x[0], x[1], SM_DIMS(0), (sm_tensor[]){INDICES(SM_DIMS(3), 2, 0, 2)}), -2,
     SM_DIMS(4, 2), SM_DIMS(3, 2))
RULE(scatter_add,
     sm_scatter_add(x[0], x[1], SM_DIMS(0), (sm_tensor[]){INDICES(SM_DIMS(3), 2, 0, 2)}), -2,
     SM_DIMS(4, 2), SM_DIMS(3, 2))
RULE(sum, sm_sum(x[0], SM_DIMS(0, 2), false), -2, SM_DIMS(2, 3, 2))
RULE(product, sm_prod(x[0], SM_DIMS(0, 2), false), -2, SM_DIMS(2, 3, 2))
RULE(max, sm_max(x[0], SM_DIMS(1), false), -2, SM_DIMS(2, 4))
RULE(min, sm_min(x[0], SM_DIMS(0), true), -2, SM_DIMS(3, 2))
RULE(scan_sum, sm_cumulative_sum(x[0], 0, false), -2, SM_DIMS(4, 2))
RULE(scan_product, sm_cumulative_prod(x[0], 1, false), -2, SM_DIMS(2, 5))
RULE(matmul, sm_matmul(x[0], x[1]), -2, SM_DIMS(2, 1, 2, 3), SM_DIMS(2, 3, 2))
RULE(matmul_of_transposes, sm_matmul(sm_matrix_transpose(x[0]), sm_matrix_transpose(x[1])), -2,
     SM_DIMS(3, 2), SM_DIMS(4, 3))

/* The gradient of the sum of `y`. */
static sm_tensor gradient_of(sm_tensor y, sm_tensor x) {
    sm_tensor gradient;
    REQUIRE_OK(sm_grad(sm_sum(y, SM_ALL_AXES, false), 1, &x, &gradient));
    return gradient;
}

#define WATCHED(shape, ...) sm_watch(TENSOR(device, SM_F32, shape, __VA_ARGS__))

Test(gradient_rules, ties_share_the_gradient) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = WATCHED(SM_DIMS(4), 3, 1, 3, 0);
        sm_tensor one = sm_scalar(device, SM_F32, 1);
        EXPECT_VALUES(gradient_of(sm_max(x, SM_ALL_AXES, false), x), 0.5, 0, 0.5, 0);
        EXPECT_VALUES(gradient_of(sm_maximum(x, one), x), 1, 0.5, 1, 0);
        EXPECT_VALUES(gradient_of(sm_minimum(one, x), x), 0, 0.5, 0, 1);
        EXPECT_VALUES(gradient_of(sm_abs(x), x), 1, 1, 1, 0);
    }
}

Test(gradient_rules, products_are_right_at_zeros) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = WATCHED(SM_DIMS(2, 3), 2, 0, 3, 0, 5, 0);
        EXPECT_VALUES(gradient_of(sm_prod(x, SM_DIMS(1), false), x), 0, 6, 0, 0, 0, 0);
        EXPECT_VALUES(gradient_of(sm_cumulative_prod(x, 1, false), x), 1, 8, 0, 6, 0, 0);
    }
}

Test(gradient_rules, powers_are_finite_at_zero) {
    FOR_EACH_DEVICE(device) {
        sm_tensor base = WATCHED(SM_DIMS(3), 0, 0, 0), exponent = WATCHED(SM_DIMS(3), 0, 1, 2);
        EXPECT_VALUES(gradient_of(sm_pow(base, exponent), base), 0, 1, 0);
        EXPECT_VALUES(gradient_of(sm_pow(base, exponent), exponent), 0, 0, 0);
    }
}

Test(gradient_rules, relu_gives_zero_at_zero) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = WATCHED(SM_DIMS(4), -1, 0, -0.0, 2);
        EXPECT_VALUES(gradient_of(sm_relu(x), x), 0, 0, 0, 1);
    }
}

Test(gradient_rules, layers_stay_finite_at_extremes) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = WATCHED(SM_DIMS(3), 1, -INFINITY, 1);
        sm_tensor weights = TENSOR(device, SM_F32, SM_DIMS(3), 1, 5, 3);
        EXPECT_VALUES(gradient_of(sm_multiply(sm_softmax(x, 0), weights), x), -0.5, 0, 0.5);
        EXPECT_NEAR(gradient_of(sm_cross_entropy(x, sm_scalar(device, SM_I32, 2), NULL), x), 1e-6,
                    0.5, 0, -0.5);
        sm_tensor far = WATCHED(SM_DIMS(2), -1000, 1000);
        EXPECT_VALUES(gradient_of(sm_sigmoid(far), far), 0, 0);
        EXPECT_VALUES(gradient_of(sm_silu(far), far), 0, 1);
        EXPECT_VALUES(gradient_of(sm_gelu(far), far), 0, 1);
        EXPECT_VALUES(gradient_of(sm_gelu_tanh(far), far), 0, 1);
    }
}

Test(gradient_rules, max_pooling_picks_the_first_of_a_tie) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = WATCHED(SM_DIMS(1, 1, 2, 4), 1, 7, 2, 2, 7, 0, 2, 2);
        EXPECT_VALUES(gradient_of(sm_max_pool2d(x, 2, 2, NULL), x), 0, 1, 1, 0, 0, 0, 0, 0);
        sm_pool_options dense = {sizeof dense, .stride = {1, 1}};
        EXPECT_VALUES(gradient_of(sm_max_pool2d(x, 2, 2, &dense), x), 0, 2, 1, 0, 0, 0, 0, 0);
    }
}

Test(gradient_rules, a_gradient_has_its_inputs_dtype) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = sm_watch(TENSOR(device, SM_BF16, SM_DIMS(2), 4, 16));
        sm_tensor gradient = gradient_of(sm_astype(sm_sqrt(x), SM_F64), x);
        EXPECT_TYPE(gradient, SM_BF16, SM_DIMS(2));
        EXPECT_VALUES(gradient, 0.25, 0.125);
        EXPECT_VALUES(gradient_of(sm_astype(sm_astype(x, SM_I32), SM_F32), x), 0, 0);
    }
}

Test(gradient_rules, empty_inputs_get_empty_gradients) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = sm_watch(sm_zeros(device, SM_F32, SM_DIMS(2, 0)));
        EXPECT_TYPE(gradient_of(sm_prod(x, SM_DIMS(1), false), x), SM_F32, SM_DIMS(2, 0));
        EXPECT_TYPE(gradient_of(sm_cumulative_prod(x, 1, false), x), SM_F32, SM_DIMS(2, 0));
    }
}
