/* The NaN check, and logged values. */
#include "tests/device_arena/stepping.h"
#include "tests/support/wrapped.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Computes a tensor, and returns what the check says of it. */
static sm_status verdict(sm_tensor tensor) {
    sm_status status = sm_sync_tensors(1, &tensor);
    return status == SM_OK ? sm_wait(sm_device_of(tensor)) : status;
}

static void expect_the_first_op_is_named(sm_device *device) {
    REQUIRE_OK(sm_set_nan_check(device, SM_NAN_CHECK_RESULTS));
    sm_tensor w = sm_keep(VECTOR(device, 4, 1));
    sm_scope_begin("norm");
    sm_set_source("model.c", 12);
    sm_tensor root = sm_sqrt(sm_subtract(w, test_number(device, 3)));
    sm_set_source(NULL, 0);
    sm_scope_end();
    sm_assign(w, sm_divide(root, sm_subtract(w, w))); /* in place, and with a later fault */
    REQUIRE_OK(sm_mark_step(device));
    sm_status status = sm_sync(device);
    EXPECT_STATUS(status == SM_OK ? sm_wait(device) : status, SM_ERROR_NUMERIC,
                  "in step 0, sqrt produced a NaN at element 1 of f32[2]");
    cr_expect(strstr(sm_error_message(), "in scope norm, at model.c:12"));
    EXPECT_VALUES(w, INFINITY, NAN);
}

Test(nan_check, names_the_first_op_and_leaves_the_results) {
    FOR_EACH_DEVICE(device) {
        expect_the_first_op_is_named(device);
    }
    sm_device *device = test_open_wrapped((test_hooks){0});
    expect_the_first_op_is_named(device);
    test_close(device);
}

Test(nan_check, masks_and_inputs_produce_nothing) {
    FOR_EACH_DEVICE(device) {
        REQUIRE_OK(sm_set_nan_check(device, SM_NAN_CHECK_ALL));
        sm_tensor mask = VECTOR(device, -INFINITY, 0), x = VECTOR(device, 1, 3e38);
        REQUIRE_OK(verdict(sm_softmax(sm_add(x, mask), -1)));
        REQUIRE_OK(verdict(sm_multiply(x, test_number(device, -INFINITY))));
        REQUIRE_OK(verdict(sm_sum(VECTOR(device, NAN, 1), SM_ALL_AXES, false)));
        EXPECT_STATUS(verdict(sm_add(sm_add(x, mask), x)), SM_ERROR_NUMERIC,
                      "add produced an infinity at element 1");
        EXPECT_STATUS(verdict(sm_subtract(mask, mask)), SM_ERROR_NUMERIC,
                      "subtract produced a NaN");
        EXPECT_STATUS(verdict(sm_sum(VECTOR(device, 3e38, 3e38), SM_ALL_AXES, false)),
                      SM_ERROR_NUMERIC, "reduce_sum produced an infinity");
    }
}

Test(nan_check, judges_a_result_by_the_operands_of_its_op) {
    FOR_EACH_DEVICE(device) {
        REQUIRE_OK(sm_set_nan_check(device, SM_NAN_CHECK_ALL));
        sm_tensor values, positions;
        REQUIRE_OK(sm_top_k(VECTOR(device, 1, NAN), 1, 0, true, &values, &positions));
        REQUIRE_OK(verdict(values));
        sm_tensor x = TENSOR(device, SM_F32, SM_DIMS(1, 1, 1, 1), INFINITY);
        EXPECT_STATUS(verdict(sm_attention(x, x, x, NULL)), SM_ERROR_NUMERIC,
                      "attention_forward produced a NaN at element 0 of f32[1,1,1,1]");
    }
}

static sm_tensor guarded_log(sm_device *device) {
    sm_tensor x = VECTOR(device, -1, 1);
    return sm_where(sm_less(x, test_number(device, 0)), test_number(device, -INFINITY), sm_log(x));
}

Test(nan_check, a_discarded_value_counts_only_if_asked) {
    FOR_EACH_DEVICE(device) {
        REQUIRE_OK(verdict(sm_log(VECTOR(device, -1))));
        REQUIRE_OK(sm_set_nan_check(device, SM_NAN_CHECK_RESULTS));
        REQUIRE_OK(verdict(guarded_log(device)));
        REQUIRE_OK(sm_set_nan_check(device, SM_NAN_CHECK_ALL));
        EXPECT_STATUS(verdict(guarded_log(device)), SM_ERROR_NUMERIC, "log produced a NaN");
        EXPECT_STATUS(sm_set_nan_check(device, (sm_nan_check)3), SM_ERROR_ARGUMENT, "got 3");
    }
}

Test(nan_check, a_discarded_value_does_not_count_for_being_used_after_an_early_read) {
    FOR_EACH_DEVICE(device) {
        REQUIRE_OK(sm_set_nan_check(device, SM_NAN_CHECK_RESULTS));
        sm_tensor kept = sm_keep(VECTOR(device, 0, 0));
        for (int step = 0; step < 3; step++) {
            sm_tensor x = VECTOR(device, -1, 4), root = sm_sqrt(x);
            sm_tensor is_real = sm_greater(x, test_number(device, 0));
            EXPECT_VALUES(sm_where(is_real, root, x), -1, 2);
            sm_assign(kept, sm_where(is_real, root, kept));
            STEP(device);
        }
    }
}

Test(nan_check, the_environment_switches_it_on) {
    sm_device *device;
    setenv("STEPMARK_NAN_CHECK", "yes", 1);
    EXPECT_STATUS(sm_device_open("cpu", &device), SM_ERROR_ARGUMENT, "STEPMARK_NAN_CHECK");
    setenv("STEPMARK_NAN_CHECK", "1", 1);
    device = test_open("cpu");
    float value;
    EXPECT_STATUS(sm_read(sm_exp(VECTOR(device, 100)), &value, sizeof value), SM_ERROR_NUMERIC,
                  "exp produced an infinity");
    test_close(device);
}

Test(logged_values, are_those_of_the_chosen_scope_even_if_fused_away) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = VECTOR(device, 1, 2);
        REQUIRE_OK(sm_profile_begin(
            &(sm_profile_options){.size = sizeof(sm_profile_options), .values = "inner/"}));
        sm_scope_begin("inner");
        sm_tensor doubled = sm_add(x, x);
        sm_scope_end();
        EXPECT_VALUES(sm_negative(doubled), -2, -4);
        sm_profile *profile;
        REQUIRE_OK(sm_profile_end(&profile));
        sm_logged_value value;
        cr_assert_eq(sm_profile_values(profile, &value, 1), 1);
        cr_expect_str_eq(value.name, "inner/add");
        cr_expect(value.array.dtype == SM_F32 && value.array.rank == 1 && value.array.dims[0] == 2);
        cr_expect_arr_eq(value.array.data, ((float[]){2, 4}), 2 * sizeof(float));
        sm_profile_destroy(profile);
    }
}
