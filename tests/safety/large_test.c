/* Tensors of more than 2^31 elements. */
#include "tests/lower/cpu/native/support.h"
#include "tests/safety/size.h"
#include "tests/tensor/files/folder.h"

#include <stdlib.h>

/* A length that is not round, and that fits a matrix. */
enum { COLUMNS = 4099, PERIOD = 251, PEAK = 255 };

static sm_device *device;
static sm_tensor
    x; /* u8: each element is its position modulo PERIOD, but for a PEAK near the end */
static int64_t rows, size, peak;

static double element(int64_t position) {
    return (double)(position == peak ? PEAK : position % PERIOD);
}

static void enter(void) {
    test_folder_enter();
    test_native_use_cache_here();
    rows = test_size(1 << 18, INT64_C(1) << 31) / COLUMNS + 2;
    size = rows * COLUMNS;
    peak = size - 7;
    uint8_t *data = malloc((size_t)size);
    for (int64_t i = 0; data && i < size; i++)
        data[i] = (uint8_t)element(i);
    device = test_open("cpu");
    x = sm_keep(sm_from_host(device, SM_U8, SM_DIMS(size), data));
    free(data);
    REQUIRE_OK(sm_check(x));
}

static void leave(void) {
    test_close(device);
    test_folder_leave();
}

TestSuite(large, .init = enter, .fini = leave);

static sm_tensor at(sm_tensor vector, int64_t position) {
    return sm_slice(vector, SM_DIMS(0), SM_DIMS(position), SM_DIMS(position + 1), SM_DIMS(1));
}

static sm_tensor stored(sm_tensor tensor) {
    REQUIRE_OK(sm_sync_tensors(1, &tensor));
    return tensor;
}

/* Each check runs on the tile executor, and again with the native kernels that its loops get. */
static void on_both_tiers(void (*check)(void)) {
    for (int tier = 0; tier < 2; tier++) {
        if (tier == 1)
            test_native_build();
        check();
        REQUIRE_OK(sm_mark_step(device));
    }
}

static void map_and_reduce(void) {
    int64_t rest = size % PERIOD;
    int64_t sum = size / PERIOD * (PERIOD * (PERIOD - 1) / 2) + rest * (rest - 1) / 2;
    sum += PEAK - peak % PERIOD;
    sm_tensor inverted = stored(sm_subtract(sm_scalar(device, SM_U8, PEAK), x));
    EXPECT_VALUES(at(inverted, size - 1), PEAK - element(size - 1));
    EXPECT_VALUES(sm_sum(inverted, SM_ALL_AXES, false), (double)(PEAK * size - sum));
    EXPECT_VALUES(sm_argmax(x, SM_ALL_AXES, false), (double)peak);
}

Test(large, maps_and_reductions_reach_the_last_element) {
    on_both_tiers(map_and_reduce);
    cr_expect_gt(sm_counter(device, "native_kernels_run"), 0);
}

static void reduce_a_matrix(void) {
    sm_tensor matrix = sm_reshape(x, SM_DIMS(rows, COLUMNS));
    EXPECT_VALUES(at(stored(sm_max(matrix, SM_DIMS(1), false)), rows - 1), PEAK);
    EXPECT_VALUES(at(stored(sm_max(matrix, SM_DIMS(0), false)), peak % COLUMNS), PEAK);
    sm_tensor transposed = stored(sm_reshape(sm_matrix_transpose(matrix), SM_DIMS(size)));
    EXPECT_VALUES(at(transposed, peak % COLUMNS * rows + rows - 1), PEAK);
    EXPECT_VALUES(at(transposed, size - 2), element(size - 1 - COLUMNS));
}

Test(large, a_matrix_is_reduced_along_each_axis_and_transposed) {
    on_both_tiers(reduce_a_matrix);
}

static void slice_and_gather(void) {
    EXPECT_VALUES(sm_slice(x, SM_DIMS(0), SM_DIMS(3), SM_DIMS(size), SM_DIMS(peak - 3)), 3, PEAK);
    EXPECT_VALUES(at(sm_flip(x, SM_DIMS(0)), size - 1 - peak), PEAK);
    sm_tensor start = sm_scalar_int(device, SM_I64, peak);
    EXPECT_VALUES(sm_dynamic_slice(x, SM_DIMS(0), &start, SM_DIMS(2)), PEAK, element(peak + 1));
    sm_tensor places = TENSOR(device, SM_I64, SM_DIMS(3), (double)peak, 5, (double)size - 1);
    EXPECT_VALUES(sm_take(x, places, 0), PEAK, 5, element(size - 1));
    sm_tensor updates = TENSOR(device, SM_U8, SM_DIMS(3), 1, 2, 3);
    EXPECT_VALUES(sm_take(stored(sm_scatter(x, updates, SM_DIMS(0), &places)), places, 0), 1, 2, 3);
}

Test(large, slices_gathers_and_scatters_reach_the_last_element) {
    on_both_tiers(slice_and_gather);
}

static void expect_equal_to_x(sm_tensor loaded) {
    EXPECT_VALUES(sm_all(sm_equal(loaded, x), SM_ALL_AXES, false), 1);
    sm_release(loaded);
}

Test(large, is_saved_and_loaded_in_both_formats) {
    REQUIRE_OK(sm_npy_save("file", x));
    expect_equal_to_x(sm_npy_load(device, "file"));
    REQUIRE_OK(sm_safetensors_save("file", 1, (const char *[]){"x"}, &x, 0, NULL, NULL));
    sm_safetensors *file;
    REQUIRE_OK(sm_safetensors_load(device, "file", &file));
    expect_equal_to_x(sm_safetensors_tensor(file, "x"));
    sm_safetensors_destroy(file);
}
