/* An empty batch passes through every layer, and gives its weights gradients of zero. */
#include "tests/support/support.h"

#define ONES(...) sm_watch(sm_ones(device, SM_F32, SM_DIMS(__VA_ARGS__)))

static void expect_empty(sm_tensor y, sm_dims shape, sm_tensor x, sm_tensor weight) {
    EXPECT_TYPE(y, SM_F32, shape);
    sm_tensor inputs[] = {x, weight}, gradients[2];
    size_t count = weight.id ? 2 : 1;
    sm_tensor total = sm_sum(y, SM_ALL_AXES, false);
    REQUIRE_OK(sm_grad(total, count, inputs, gradients));
    EXPECT_VALUES(total, 0);
    for (size_t index = 0; index < count; index++)
        EXPECT_SAME(gradients[index], sm_zeros_like(inputs[index]), 0);
}

Test(empty_batch, passes_through_every_layer) {
    sm_pool_options overlapping = {sizeof overlapping, .stride = {1, 1}, .padding = {1, 1}};
    sm_cross_entropy_options each = {sizeof each, SM_REDUCTION_NONE, .SM_SET(ignore_index, 0)};
    sm_dims shape = SM_DIMS(0, 2, 3, 3);
    FOR_EACH_DEVICE(device) {
        sm_tensor x = ONES(0, 2, 3, 3), line = ONES(0, 2, 3), none = SM_NO_TENSOR;
        sm_tensor matrix = ONES(3, 3), row = ONES(3), filter = ONES(2, 2, 1, 1);
        sm_tensor taps = ONES(2, 2, 1), labels = sm_zeros(device, SM_I32, SM_DIMS(0, 3));
        expect_empty(sm_linear(x, matrix, row), shape, x, matrix);
        expect_empty(sm_embedding(labels, matrix), SM_DIMS(0, 3, 3), matrix, none);
        expect_empty(sm_gelu(sm_silu(sm_relu(x))), shape, x, none);
        expect_empty(sm_log_softmax(sm_softmax(x, 0), -1), shape, x, none);
        expect_empty(sm_cross_entropy(line, labels, &each), SM_DIMS(0, 3), line, none);
        expect_empty(sm_layer_norm(x, row, row, NULL), shape, x, row);
        expect_empty(sm_rms_norm(x, row, NULL), shape, x, row);
        expect_empty(sm_dropout(x, 0.5, true), shape, x, none);
        expect_empty(sm_conv1d(line, taps, none, NULL), SM_DIMS(0, 2, 3), line, taps);
        expect_empty(sm_conv2d(x, filter, none, NULL), shape, x, filter);
        expect_empty(sm_max_pool1d(line, 3, NULL), SM_DIMS(0, 2, 1), line, none);
        expect_empty(sm_max_pool2d(x, 3, 3, &overlapping), shape, x, none);
        expect_empty(sm_avg_pool2d(x, 3, 3, &overlapping), shape, x, none);
        expect_empty(sm_attention(x, x, x, NULL), shape, x, none);
    }
}

Test(empty_batch, leaves_the_running_statistics_as_they_are) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = ONES(0, 2, 3), weight = ONES(2);
        sm_tensor mean = TENSOR(device, SM_F32, SM_DIMS(2), 1, 2);
        sm_tensor variance = TENSOR(device, SM_F32, SM_DIMS(2), 3, 4);
        for (int training = 0; training < 2; training++)
            expect_empty(sm_batch_norm(x, mean, variance, weight, weight, training, NULL),
                         SM_DIMS(0, 2, 3), x, weight);
        EXPECT_VALUES(mean, 1, 2);
        EXPECT_VALUES(variance, 3, 4);
    }
}
