/* What the pool and the program cache keep, and when they give it back. */
#include "base/limits.h"
#include "tests/device_arena/stepping.h"

#include <stdlib.h>
#include <string.h>

enum { MIB = 1 << 20, PHASE_STEPS = 3 * 256 };

static int64_t held_bytes(sm_device *device) {
    return sm_counter(device, "bytes_in_use") + sm_counter(device, "bytes_pooled");
}

Test(pool, buffers_of_random_sizes_leave_little_more_than_the_peak) {
    sm_device *device = test_open("cpu");
    test_generator generator = {3};
    for (int step = 0; step < 40; step++) {
        int64_t rows = 100 + test_below(&generator, 1900);
        sm_tensor y = sm_keep(sm_ones(device, SM_F32, SM_DIMS(rows, 8192)));
        STEP(device);
        sm_release(y);
        cr_expect_leq(held_bytes(device), 3 * sm_counter(device, "bytes_peak") / 2 + 16 * MIB);
    }
    test_close(device);
}

Test(pool, the_workspace_of_one_large_step_is_given_back_after_many_small_ones) {
    sm_device *device = test_open("cpu");
    sm_tensor column = sm_keep(sm_ones(device, SM_F32, SM_DIMS(4096, 2)));
    sm_tensor row = sm_keep(sm_ones(device, SM_F32, SM_DIMS(2, 2048)));
    STEP(device);
    sm_tensor wide = sm_matmul(column, row);
    EXPECT_VALUES(sm_max(sm_matmul(wide, sm_matrix_transpose(row)), SM_ALL_AXES, false), 4096);
    cr_assert_geq(held_bytes(device), 32 * MIB);
    for (int step = 0; step < PHASE_STEPS; step++) {
        sm_assign(row, sm_negative(row));
        STEP(device);
    }
    cr_expect_lt(held_bytes(device), MIB);
    test_close(device);
}

static void run_chain(sm_device *device, int length) {
    sm_tensor x = VECTOR(device, 1);
    for (int i = 0; i < length; i++)
        x = sm_negative(x);
    EXPECT_VALUES(x, length % 2 ? -1 : 1);
    STEP(device);
}

Test(cache, holds_no_more_bytes_of_programs_than_its_limit) {
    const int64_t limit = (int64_t)SMI_PROGRAM_CACHE_MEBIBYTES * MIB;
    sm_device *device = test_open("ref");
    int length = 20000;
    for (; sm_counter(device, "cache_evictions") < 3; length++) {
        run_chain(device, length);
        cr_assert_leq(sm_counter(device, "bytes_in_programs"), limit);
    }
    cr_expect_lt(sm_counter(device, "compiles"), SMI_MAX_CACHED_PROGRAMS);
    cr_expect_gt(sm_counter(device, "bytes_in_programs"), limit * 3 / 4);
    test_close(device);
}

Test(cache, keeps_four_programs_however_large_they_are) {
    setenv("STEPMARK_PROGRAM_CACHE_MIB", "1", true);
    sm_device *device = test_open("ref");
    for (int step = 0; step < 8; step++)
        run_chain(device, 40000 + step % 4);
    cr_expect_gt(sm_counter(device, "bytes_in_programs"), MIB);
    EXPECT_COUNTER(device, "compiles", 4);
    test_close(device);
}

Test(pool, every_failure_behind_a_step_that_is_too_large_names_discard) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = sm_keep(VECTOR(device, 1));
        sm_tensor huge = sm_keep(sm_ones(device, SM_F32, SM_DIMS(1 << 24, 1 << 24)));
        for (int step = 0; step < 2; step++) {
            sm_assign(x, sm_negative(x));
            REQUIRE_OK(sm_mark_step(device));
            cr_expect_neq(sm_sync(device), SM_OK);
            cr_expect(strstr(sm_error_message(), "sm_discard"), "%s", sm_error_message());
            sm_clear_error();
        }
        cr_expect_neq(sm_item(x, &(double){0}), SM_OK);
        cr_expect(strstr(sm_error_message(), "sm_discard"), "%s", sm_error_message());
        sm_clear_error();
        REQUIRE_OK(sm_discard(device));
        sm_release(huge);
        EXPECT_VALUES(sm_negative(x), -1);
    }
}
