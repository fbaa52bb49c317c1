/* What the array ops cost: how often they compile, and how much they run. */
#include "tests/support/support.h"

#include <string.h>

Test(ops, numbers_from_the_user_compile_once) {
    FOR_EACH_DEVICE(device) {
        for (int n = 0; n < 3; n++) {
            sm_tensor range = sm_arange(device, SM_F32, n, n + 2 * (n + 1), n + 1);
            sm_tensor row = sm_pad(range, SM_ALL_AXES, SM_DIMS(0), SM_DIMS(1), n);
            sm_tensor masked = sm_triu(sm_full(device, SM_F32, SM_DIMS(1, 3), n), n);
            sm_tensor spread =
                sm_var(sm_linspace(device, SM_F32, n, n + 3, 4, true), SM_ALL_AXES, n, false);
            double variance = 5.0 / (4 - n);
            EXPECT_NEAR(sm_add(sm_add(row, masked), spread), 1e-6, n + variance,
                        2 * n + 1 + (n == 1) + variance, 2 * n + variance);
            REQUIRE_OK(sm_mark_step(device));
        }
        cr_expect_eq(sm_counter(device, "compiles"), 1);
    }
}

Test(ops, a_moving_window_compiles_once_and_updates_in_place) {
    enum { ROWS = 1 << 14, STEPS = 5 };
    FOR_EACH_DEVICE(device) {
        sm_tensor cache = sm_keep(sm_zeros(device, SM_F32, SM_DIMS(ROWS, 2)));
        REQUIRE_OK(sm_mark_step(device));
        for (int step = 0; step < STEPS; step++) {
            sm_tensor start = sm_scalar_int(device, SM_I64, step);
            sm_tensor row = TENSOR(device, SM_F32, SM_DIMS(1, 2), step, -step);
            sm_assign(cache, sm_dynamic_update_slice(cache, row, SM_DIMS(0), &start));
            REQUIRE_OK(sm_mark_step(device));
            REQUIRE_OK(sm_sync(device));
        }
        REQUIRE_OK(sm_wait(device));
        cr_expect_eq(sm_counter(device, "compiles"), 2);
        if (!strncmp(sm_device_name(device), "cpu:", 4))
            cr_expect_lt(sm_counter(device, "bytes_peak"), 2 * (int64_t)sizeof(float[ROWS][2]));
        sm_tensor start = sm_scalar_int(device, SM_I64, STEPS - 2);
        EXPECT_VALUES(sm_dynamic_slice(cache, SM_DIMS(0), &start, SM_DIMS(3)), 3, -3, 4, -4, 0, 0);
    }
}

Test(ops, a_weights_gradient_over_a_batch_is_one_product_and_no_sum) {
    enum { BATCH = 64, WIDTH = 64 };
    FOR_EACH_DEVICE(device) {
        sm_tensor x = sm_ones(device, SM_F32, SM_DIMS(BATCH, 1, WIDTH));
        sm_tensor weight = sm_watch(sm_ones(device, SM_F32, SM_DIMS(WIDTH, WIDTH)));
        sm_tensor gradient;
        REQUIRE_OK(
            sm_grad(sm_sum(sm_matmul(x, weight), SM_ALL_AXES, false), 1, &weight, &gradient));
        EXPECT_VALUES(sm_min(gradient, SM_ALL_AXES, false), BATCH);
        cr_expect_lt(sm_counter(device, "bytes_peak"),
                     (int64_t)sizeof(float[BATCH][WIDTH][WIDTH]) / 2);
    }
}

Test(ops, many_values_are_found_in_a_long_vector) {
    sm_device *device = test_open("cpu");
    sm_tensor sorted = sm_arange(device, SM_I32, 0, 1 << 21, 2);
    sm_tensor values = sm_arange(device, SM_I32, 1, 1 << 17, 2);
    sm_tensor expected = sm_arange(device, SM_I64, 1, (1 << 16) + 1, 1);
    EXPECT_VALUES(
        sm_all(sm_equal(sm_searchsorted(sorted, values, false), expected), SM_ALL_AXES, false),
        true);
    test_close(device);
}

Test(ops, positions_past_32_bits_are_exact) {
    sm_device *device = test_open("cpu");
    sm_tensor range = sm_arange(device, SM_I64, 0, 0x1p40, 1);
    EXPECT_VALUES(sm_slice(range, SM_ALL_AXES, SM_DIMS(-2), SM_DIMS(INT64_MAX), SM_NO_DIMS),
                  0x1p40 - 2, 0x1p40 - 1);
    test_close(device);
}

Test(ops, operands_on_two_devices_are_refused) {
    sm_device *first = test_open("ref:0"), *second = test_open("ref:1");
    sm_tensor pair[] = {sm_zeros(first, SM_F32, SM_DIMS(1)), sm_zeros(second, SM_F32, SM_DIMS(1))};
    EXPECT_ERROR(sm_add(pair[0], pair[1]), SM_ERROR_DEVICE, "add: ");
    EXPECT_ERROR(sm_concat(2, pair, 0), SM_ERROR_DEVICE, "concat: ");
    test_close(first);
    test_close(second);
}

Test(ops, missing_room_for_results_is_refused) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = sm_zeros(device, SM_F32, SM_DIMS(2));
        EXPECT_STATUS(sm_split(x, SM_DIMS(1, 1), 0, NULL), SM_ERROR_ARGUMENT, "split: ");
        EXPECT_STATUS(sm_split(x, SM_ALL_AXES, 0, &(sm_tensor){0}), SM_ERROR_ARGUMENT, "lengths");
        EXPECT_STATUS(sm_unstack(x, 0, 2, NULL), SM_ERROR_ARGUMENT, "unstack: ");
        EXPECT_STATUS(sm_meshgrid(1, &x, false, NULL), SM_ERROR_ARGUMENT, "meshgrid: ");
        EXPECT_STATUS(sm_broadcast_arrays(1, &x, NULL), SM_ERROR_ARGUMENT, "broadcast_arrays: ");
    }
}
