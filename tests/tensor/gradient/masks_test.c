/* What is masked or ignored stays out of results and gradients, whatever it holds. */
#include "tests/support/support.h"

#include <math.h>

#define F32(shape, ...) sm_watch(TENSOR(device, SM_F32, shape, __VA_ARGS__))

static sm_tensor gradient_of(sm_tensor y, sm_tensor x) {
    sm_tensor gradient;
    sm_grad(sm_sum(y, SM_ALL_AXES, false), 1, &x, &gradient);
    return gradient;
}

static sm_tensor or_zero(sm_tensor condition, sm_tensor x) {
    return sm_where(condition, x, sm_zeros_like(x));
}

Test(masks, the_side_that_where_leaves_gets_no_gradient) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = F32(SM_DIMS(4), 0, -1, NAN, 4), zero = sm_zeros_like(x);
        sm_tensor positive = sm_greater(x, zero);
        sm_tensor slope = gradient_of(or_zero(positive, sm_sqrt(x)), x);
        EXPECT_NEAR(slope, 1e-6, 0, 0, 0, 0.25);
        EXPECT_NEAR(gradient_of(slope, x), 1e-6, 0, 0, 0, -1.0 / 32);
        sm_tensor entropy = sm_negative(sm_multiply(x, sm_log(x)));
        EXPECT_NEAR(gradient_of(sm_where(sm_logical_not(positive), zero, entropy), x), 1e-6, 0, 0,
                    0, -1 - log(4));
        sm_tensor root = sm_sqrt(x), twice_used = sm_subtract(sm_square(root), root);
        EXPECT_NEAR(gradient_of(or_zero(positive, sm_relu(twice_used)), x), 1e-6, 0, 0, 0, 0.75);
        sm_tensor nested = or_zero(positive, or_zero(sm_ones_like(x), sm_silu(sm_log(x))));
        EXPECT_NEAR(gradient_of(nested, x), 1e-6, 0, 0, 0, 0.2 + 0.04 * log(4));

        sm_tensor scale = F32(SM_NO_DIMS, 2);
        EXPECT_VALUES(gradient_of(or_zero(positive, sm_multiply(x, scale)), scale), 4);
    }
}

Test(masks, a_mask_moves_with_its_elements) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = F32(SM_DIMS(2, 2), 1, 2, 0, 4), logs = sm_log(x);
        sm_tensor flat = TENSOR(device, SM_BOOL, SM_DIMS(4), 1, 1, 0, 1);
        EXPECT_VALUES(gradient_of(or_zero(flat, sm_reshape(logs, SM_DIMS(4))), x), 1, 0.5, 0, 0.25);
        sm_tensor turned = TENSOR(device, SM_BOOL, SM_DIMS(2, 2), 1, 0, 1, 1);
        EXPECT_VALUES(gradient_of(or_zero(turned, sm_matrix_transpose(logs)), x), 1, 0.5, 0, 0.25);
        sm_tensor first = TENSOR(device, SM_BOOL, SM_DIMS(2), 1, 0);
        EXPECT_VALUES(gradient_of(or_zero(first, sm_mean(logs, SM_DIMS(1), false)), x), 0.5, 0.25,
                      0, 0);
        sm_tensor both = sm_concat(2, (sm_tensor[]){x, logs}, 0);
        sm_tensor rows = TENSOR(device, SM_BOOL, SM_DIMS(4, 1), 0, 1, 1, 0);
        EXPECT_VALUES(gradient_of(or_zero(rows, both), x), 1, 0.5, 1, 1);
    }
}

Test(masks, a_loss_that_is_masked_for_each_row_leaves_those_logits_out) {
    FOR_EACH_DEVICE(device) {
        sm_tensor logits = F32(SM_DIMS(2, 2), NAN, 1, 1, 1);
        sm_cross_entropy_options options = {sizeof options, .reduction = SM_REDUCTION_NONE};
        sm_tensor losses =
            sm_cross_entropy(logits, TENSOR(device, SM_I64, SM_DIMS(2), 0, 0), &options);
        sm_tensor second = TENSOR(device, SM_BOOL, SM_DIMS(2), 0, 1);
        EXPECT_NEAR(gradient_of(or_zero(second, losses), logits), 1e-6, 0, 0, -0.5, 0.5);
    }
}

Test(masks, a_use_outside_the_mask_keeps_its_gradient) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = F32(SM_DIMS(2), 1, 3), y = sm_square(x);
        sm_tensor first = TENSOR(device, SM_BOOL, SM_DIMS(2), 1, 0);
        EXPECT_VALUES(gradient_of(sm_add(or_zero(first, y), y), x), 4, 6);
        EXPECT_VALUES(gradient_of(sm_where(first, y, sm_negative(y)), x), 2, -6);
        sm_tensor level = F32(SM_DIMS(2), 0, 0);
        EXPECT_VALUES(gradient_of(or_zero(first, sm_softmax(level, 0)), level), 0.25, -0.25);
    }
}

Test(masks, a_row_that_is_left_whole_stays_out_of_a_softmax) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = F32(SM_DIMS(2, 2), -INFINITY, -INFINITY, 0, 0);
        sm_tensor rows = TENSOR(device, SM_BOOL, SM_DIMS(2, 1), 0, 1);
        sm_tensor weights = TENSOR(device, SM_F32, SM_DIMS(2), 1, 0);
        EXPECT_VALUES(gradient_of(sm_multiply(or_zero(rows, sm_softmax(x, 1)), weights), x), 0, 0,
                      0.25, -0.25);
    }
}

Test(masks, an_ignored_row_of_logits_may_hold_anything) {
    sm_cross_entropy_options options = {sizeof options, .SM_SET(ignore_index, -1)};
    FOR_EACH_DEVICE(device) {
        sm_tensor logits = F32(SM_DIMS(4, 2), NAN, 1, INFINITY, 0, -INFINITY, -INFINITY, 0, 0);
        sm_tensor labels = TENSOR(device, SM_I32, SM_DIMS(4), -1, -1, -1, 0);
        sm_tensor loss = sm_cross_entropy(logits, labels, &options);
        EXPECT_NEAR(loss, 1e-6, log(2));
        EXPECT_NEAR(gradient_of(loss, logits), 1e-6, 0, 0, 0, 0, 0, 0, -0.5, 0.5);
    }
}

Test(masks, padding_never_takes_a_maximums_gradient) {
    sm_pool_options options = {sizeof options, .stride = {2, 2}, .padding = {1, 1}};
    FOR_EACH_DEVICE(device) {
        sm_tensor line = F32(SM_DIMS(1, 1, 2), -INFINITY, -INFINITY);
        EXPECT_VALUES(gradient_of(sm_max_pool1d(line, 3, &options), line), 1, 0);
        sm_tensor image = sm_watch(sm_full(device, SM_F32, SM_DIMS(1, 1, 2, 3), -INFINITY));
        EXPECT_VALUES(gradient_of(sm_max_pool2d(image, 3, 3, &options), image), 1, 1, 0, 0, 0, 0);
    }
}
