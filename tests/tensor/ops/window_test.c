/* Windows at a run-time offset, through the public API and on every device. */
#include "tests/support/support.h"

#include <string.h>

enum { LENGTH = 5, WINDOW = 3 };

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

static void expect_values(sm_tensor x, bool strays, size_t count, const double *expected) {
    x = sm_keep(x);
    cr_expect_eq(run_step(sm_device_of(x)), strays ? SM_ERROR_INDEX : SM_OK);
    double values[LENGTH];
    test_read(x, count, values);
    for (size_t i = 0; i < count; i++)
        cr_expect_eq(values[i], expected[i], "element %zu is %g; expected %g", i, values[i],
                     expected[i]);
    sm_release(x);
}

static void expect_window_at(sm_tensor x, sm_tensor start, int64_t value) {
    int64_t first = value < 0 ? value + LENGTH : value;
    double read[WINDOW] = {0}, written[LENGTH] = {1, 2, 3, 4, 5};
    bool strays = first < 0 || first > LENGTH - WINDOW;
    for (int64_t i = 0; i < WINDOW; i++) {
        if (first >= -i && first < LENGTH - i) {
            read[i] = written[first + i];
            written[first + i] = (double)(-1 - i);
        }
    }
    start = sm_keep(start);
    sm_tensor update = TENSOR(sm_device_of(x), SM_F32, SM_DIMS(WINDOW), -1, -2, -3);
    expect_values(sm_dynamic_update_slice(x, update, SM_DIMS(0), &start), strays, LENGTH, written);
    expect_values(sm_dynamic_slice(x, SM_DIMS(0), &start, SM_DIMS(WINDOW)), strays, WINDOW, read);
    sm_release(start);
}

Test(moving_windows, read_zeros_and_skip_writes_outside_for_any_start) {
    static const sm_dtype dtypes[] = {SM_I8, SM_I16, SM_I32, SM_I64};
    FOR_EACH_DEVICE(device) {
        sm_tensor x = counting(device, SM_DIMS(LENGTH));
        for (size_t i = 0; i < sizeof dtypes / sizeof *dtypes; i++) {
            for (int64_t value = -LENGTH - WINDOW - 1; value <= LENGTH + 1; value++) {
                expect_window_at(x, sm_scalar_int(device, dtypes[i], value), value);
                expect_window_at(x, TENSOR(device, dtypes[i], SM_DIMS(1), (double)value), value);
            }
        }
        expect_window_at(x, sm_scalar_int(device, SM_I64, INT64_MAX), INT64_MAX);
        expect_window_at(x, sm_scalar_int(device, SM_I64, INT64_MIN), INT64_MIN);
        expect_window_at(x, sm_astype(sm_scalar_int(device, SM_I64, -1), SM_U64), INT64_MAX);
    }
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
            test_read(y, WIDTH, column);
            for (int64_t row = 0; row < WIDTH; row++)
                cr_assert_eq(column[row], which < WEIGHTS ? 1 + (which * WIDTH + row) * WIDTH : 0);
            sm_release(y);
        }
        cr_expect_eq(sm_counter(device, "compiles") - compiles, 1);
        cr_expect_eq(sm_counter(device, "kernels_run") - kernels, WEIGHTS + 1);
        cr_expect_lt(sm_counter(device, "bytes_peak") - peak,
                     (int64_t)sizeof(float[WIDTH][WIDTH]) / 4);
    }
}

/* The compiler computes such a window alone, from windows of the operands. */
Test(moving_windows, the_window_of_an_expression_is_zero_outside_too) {
    enum { ROWS = 4096 };
    FOR_EACH_DEVICE(device) {
        sm_tensor x = counting(device, SM_DIMS(ROWS, 1, 2));
        for (int64_t length = 1; length <= 2; length++) {
            for (int64_t first = ROWS - 2; first <= ROWS; first++) {
                sm_tensor bias = TENSOR(device, SM_F32, SM_DIMS(2), 10, 20);
                sm_tensor y = sm_reshape(sm_negative(sm_add(x, bias)), SM_DIMS(ROWS, 2, 1));
                sm_tensor start = sm_scalar_int(device, SM_I64, first);
                double expected[4] = {0};
                for (int64_t i = 0; i < 2 * length && first + i / 2 < ROWS; i++)
                    expected[i] = (double)-(2 * first + i + 1 + (i % 2 ? 20 : 10));
                expect_values(sm_dynamic_slice(y, SM_DIMS(0), &start, SM_DIMS(length)),
                              first + length > ROWS, 2 * (size_t)length, expected);
            }
        }
    }
}
