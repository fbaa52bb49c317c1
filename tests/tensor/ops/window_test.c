/* Windows at a run-time offset, through the public API and on every device. */
#include "tests/support/support.h"

#include <string.h>

static sm_status run_step(sm_device *device) {
    REQUIRE_OK(sm_mark_step(device));
    REQUIRE_OK(sm_sync(device));
    sm_status status = sm_wait(device);
    sm_clear_error();
    return status;
}

/* 1, 2, 3 and so on, already computed. */
static sm_tensor counting(sm_device *device, sm_dims shape) {
    int64_t size = 1;
    for (size_t axis = 0; axis < shape.count; axis++)
        size *= shape.values[axis];
    sm_tensor numbers =
        sm_keep(sm_reshape(sm_arange(device, SM_F32, 1, (double)size + 1, 1), shape));
    REQUIRE_OK(run_step(device));
    return numbers;
}

Test(moving_windows, a_product_reads_the_chosen_weight_without_a_copy) {
    enum { WEIGHTS = 4, WIDTH = 128 };
    FOR_EACH_DEVICE(device) {
        if (!strncmp(sm_device_name(device), "ref:", 4))
            continue; /* it stores every value */
        sm_tensor weights = counting(device, SM_DIMS(WEIGHTS, WIDTH, WIDTH));
        sm_tensor x = sm_keep(sm_eye(device, SM_F32, WIDTH, 1, 0)), y = SM_NO_TENSOR;
        REQUIRE_OK(run_step(device));
        int64_t compiles = sm_counter(device, "compiles"), peak = sm_counter(device, "bytes_peak");
        int64_t kernels = sm_counter(device, "kernels_run");
        for (int64_t which = 0; which <= WEIGHTS; which++) {
            sm_tensor start = sm_scalar_int(device, SM_I64, which);
            y = sm_matmul(sm_dynamic_slice(weights, SM_DIMS(0), &start, SM_DIMS(1)), x);
            y = sm_keep(y);
            cr_expect_eq(run_step(device), which < WEIGHTS ? SM_OK : SM_ERROR_INDEX);
            double column[WIDTH];
            if (which < WEIGHTS)
                test_read(y, WIDTH, column);
            for (int64_t row = 0; which < WEIGHTS && row < WIDTH; row++)
                cr_assert_eq(column[row], 1 + (which * WIDTH + row) * WIDTH);
            sm_release(y);
        }
        cr_expect_eq(sm_counter(device, "compiles") - compiles, 1);
        cr_expect_eq(sm_counter(device, "kernels_run") - kernels, WEIGHTS + 1);
        cr_expect_lt(sm_counter(device, "bytes_peak") - peak,
                     (int64_t)sizeof(float[WIDTH][WIDTH]) / 4);
    }
}
