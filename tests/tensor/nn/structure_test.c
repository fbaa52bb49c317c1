/* What layers do besides giving values: their state, their reports, their kernels and memory. */
#include "tests/support/support.h"

static sm_tensor noise(sm_device *device, sm_dims shape) {
    return test_random_tensor(device, SM_F32, shape, &(test_generator){3}, -1, 1);
}

static int64_t kernels_for(size_t count, const sm_tensor *tensors) {
    sm_device *device = sm_device_of(tensors[0]);
    int64_t before = sm_counter(device, "kernels_run");
    REQUIRE_OK(sm_sync_tensors(count, tensors));
    REQUIRE_OK(sm_wait(device));
    return sm_counter(device, "kernels_run") - before;
}

Test(nn, a_softmax_is_one_kernel_and_so_is_a_chain_of_row_layers) {
    sm_device *device = test_open("cpu");
    sm_tensor x = noise(device, SM_DIMS(32, 100)), weight = noise(device, SM_DIMS(100));
    cr_expect_eq(kernels_for(1, (sm_tensor[]){sm_softmax(x, -1)}), 1);
    sm_tensor chain = sm_softmax(sm_gelu_tanh(sm_layer_norm(x, weight, weight, NULL)), -1);
    cr_expect_eq(kernels_for(1, &chain), 1);
    test_close(device);
}

static int64_t attention_peak_bytes(int64_t length) {
    sm_device *device = test_open("cpu");
    sm_tensor inputs[3], gradients[3];
    for (int index = 0; index < 3; index++)
        inputs[index] = sm_watch(noise(device, SM_DIMS(1, 2, length, 8)));
    sm_attention_options options = {sizeof options, .causal = true};
    sm_tensor y = sm_attention(inputs[0], inputs[1], inputs[2], &options);
    REQUIRE_OK(sm_grad(sm_sum(sm_square(y), SM_ALL_AXES, false), 3, inputs, gradients));
    kernels_for(3, gradients);
    int64_t peak = sm_counter(device, "bytes_peak");
    test_close(device);
    return peak;
}

Test(nn, attentions_memory_grows_linearly_with_length) {
    int64_t shorter = attention_peak_bytes(256), longer = attention_peak_bytes(1024);
    cr_expect_leq(longer, 5 * shorter, "%lld bytes, then %lld at four times the length",
                  (long long)shorter, (long long)longer);
}

Test(nn, batch_norm_updates_its_running_statistics_only_in_training) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = sm_watch(TENSOR(device, SM_F32, SM_DIMS(2, 2), 1, 10, 3, 30));
        sm_tensor mean = sm_keep(sm_zeros(device, SM_F32, SM_DIMS(2)));
        sm_tensor variance = sm_keep(sm_ones(device, SM_F32, SM_DIMS(2)));
        EXPECT_ERROR(sm_batch_norm(x, mean, variance, x, SM_NO_TENSOR, true, NULL), SM_ERROR_SHAPE,
                     "weight");
        EXPECT_NEAR(sm_batch_norm(x, mean, variance, SM_NO_TENSOR, SM_NO_TENSOR, false, NULL), 1e-5,
                    1, 10, 3, 30);
        EXPECT_NEAR(sm_batch_norm(x, mean, variance, SM_NO_TENSOR, SM_NO_TENSOR, true, NULL), 1e-5,
                    -1, -1, 1, 1);
        sm_tensor gradient;
        REQUIRE_OK(sm_grad(sm_sum(sm_add(mean, variance), SM_ALL_AXES, false), 1, &x, &gradient));
        EXPECT_VALUES(gradient, 0, 0, 0, 0);
        REQUIRE_OK(sm_mark_step(device));
        EXPECT_NEAR(mean, 1e-6, 0.2, 2);
        EXPECT_NEAR(variance, 1e-6, 1.1, 20.9);
    }
}

Test(nn, labels_and_rows_out_of_range_are_reported) {
    FOR_EACH_DEVICE(device) {
        sm_tensor table = noise(device, SM_DIMS(1, 3));
        double values[3];
        for (int label = -1; label <= 3; label += 4) {
            sm_tensor labels = TENSOR(device, SM_I8, SM_DIMS(1), label);
            EXPECT_STATUS(sm_item(sm_cross_entropy(table, labels, NULL), values), SM_ERROR_INDEX,
                          "range");
            EXPECT_STATUS(test_try_read(sm_embedding(labels, table), 3, values), SM_ERROR_INDEX,
                          "range");
        }
    }
}

Test(nn, new_fractions_compile_nothing) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = noise(device, SM_DIMS(1, 1, 2, 4));
        for (int step = 1; step <= 4; step++) {
            sm_norm_options norm = {sizeof norm, .SM_SET(epsilon, step / 4.0)};
            sm_attention_options attention = {sizeof attention, .SM_SET(scale, step / 4.0)};
            sm_tensor y = sm_dropout(sm_rms_norm(x, SM_NO_TENSOR, &norm), step / 4.0, true);
            kernels_for(1, (sm_tensor[]){sm_attention(y, x, x, &attention)});
        }
        cr_expect_eq(sm_counter(device, "compiles"), 1);
    }
}
