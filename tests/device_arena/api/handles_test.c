/* Lifetimes of handles, error tensors, and bad input. */
#include "tests/device_arena/stepping.h"

#include <string.h>

Test(handles, temporaries_end_at_the_mark_and_keeps_are_counted) {
    FOR_EACH_DEVICE(device) {
        sm_tensor temporary = VECTOR(device, 1), kept = sm_keep(sm_keep(VECTOR(device, 2)));
        REQUIRE_OK(sm_mark_step(device));
        sm_tensor successor = VECTOR(device, 3);
        EXPECT_ERROR(sm_negative(temporary), SM_ERROR_HANDLE, "negative: the handle is stale");
        sm_release(kept);
        EXPECT_VALUES(kept, 2);
        sm_release(kept);
        sm_release(kept);
        EXPECT_STATUS(sm_mark_step(device), SM_ERROR_HANDLE, "release: the handle is stale");
        EXPECT_ERROR(successor, SM_ERROR_HANDLE, "stale");
    }
}

Test(handles, live_tensors_are_listed_in_the_order_first_kept) {
    sm_device *device = test_open("ref");
    sm_tensor a = VECTOR(device, 1), b = VECTOR(device, 2), c = VECTOR(device, 3), live[3] = {{0}};
    sm_keep(c), sm_keep(a), sm_keep(b), sm_keep(c);
    sm_release(a);
    cr_expect_eq(sm_live_tensors(device, live, 1), 2);
    cr_expect(live[0].id == c.id && live[1].id == 0);
    sm_live_tensors(device, live, 3);
    cr_expect_eq(live[1].id, b.id);
    test_close(device);
}

Test(handles, lifetime_scopes_nest_and_pass_on_survivors) {
    sm_device *device = test_open("ref"), *other = test_open("ref:1");
    sm_tensor before = VECTOR(device, 1);
    sm_lifetime_begin();
    sm_tensor outer = VECTOR(device, 2);
    sm_lifetime_begin();
    sm_tensor inner = VECTOR(device, 3), elsewhere = VECTOR(other, 4);
    sm_tensor survivor = sm_square(inner), kept = sm_keep(sm_negative(inner));
    REQUIRE_OK(sm_lifetime_end(3, (sm_tensor[]){survivor, before, survivor}));
    EXPECT_ERROR(inner, SM_ERROR_HANDLE, "stale");
    EXPECT_ERROR(elsewhere, SM_ERROR_HANDLE, "stale");
    EXPECT_VALUES(sm_add(survivor, outer), 11);
    REQUIRE_OK(sm_lifetime_end(0, NULL));
    EXPECT_ERROR(survivor, SM_ERROR_HANDLE, "stale");
    EXPECT_ERROR(outer, SM_ERROR_HANDLE, "stale");
    EXPECT_VALUES(sm_add(before, kept), -2);
    EXPECT_STATUS(sm_lifetime_end(0, NULL), SM_ERROR_STATE, "no lifetime scope");
    test_close(other), test_close(device);
}

Test(handles, stay_stale_after_their_device_is_closed_and_its_place_reused) {
    sm_device *first = test_open("ref");
    sm_tensor old = sm_keep(sm_negative(VECTOR(first, 1)));
    sm_mark_step(first), sm_sync(first);
    sm_device_close(first);
    EXPECT_STATUS(sm_sync(first), SM_ERROR_DEVICE, "not open");
    for (int i = 0; i < 300; i++) {
        sm_device *device = test_open("ref");
        sm_keep(sm_negative(VECTOR(device, 2)));
        EXPECT_ERROR(old, SM_ERROR_HANDLE, "stale");
        test_close(device);
    }
}

Test(handles, any_bits_are_an_error_and_never_a_fault) {
    sm_device *device = test_open("ref");
    sm_tensor x = VECTOR(device, 1);
    EXPECT_ERROR((sm_tensor){0}, SM_ERROR_HANDLE, "zeroed");
    for (int bit = 0; bit < 64; bit++)
        EXPECT_ERROR(sm_add(x, (sm_tensor){x.id ^ UINT64_C(1) << bit}), SM_ERROR_HANDLE, "handle");
    EXPECT_ERROR((sm_tensor){UINT64_MAX}, SM_ERROR_HANDLE, "handle");
    test_close(device);
}

Test(devices, are_counted_by_name) {
    sm_device *a = test_open("ref"), *b = test_open("ref:0"), *c = test_open("ref:1"), *none;
    cr_expect(a == b && a != c);
    sm_device_close(b);
    cr_expect_str_eq(sm_device_name(a), "ref:0");
    const char *const unknown[] = {"tpu", "", "re", "ref:", "ref:-1", "ref:1x", "ref:99999999999"};
    for (size_t i = 0; i < sizeof unknown / sizeof *unknown; i++) {
        EXPECT_STATUS(sm_device_open(unknown[i], &none), SM_ERROR_DEVICE, "\"cpu\", \"ref\"");
        cr_expect_null(none);
    }
    cr_expect_eq(sm_counter(a, "no such counter"), -1);
    for (size_t i = 0; sm_counter_name(i); i++)
        if (strcmp(sm_counter_name(i), "bytes_in_nodes") != 0) /* an empty table takes some */
            EXPECT_COUNTER(a, sm_counter_name(i), 0);
    test_close(a), test_close(c);
}

Test(errors, the_first_stays_pending_until_the_mark_which_still_marks) {
    sm_device *device = test_open("ref");
    sm_tensor w = sm_keep(VECTOR(device, 1, 2));
    sm_tensor bad = sm_tanh(sm_add(w, VECTOR(device, 1, 2, 3)));
    cr_expect_eq(sm_assign(w, bad), SM_ERROR_SHAPE);
    sm_sum(w, SM_DIMS(4), false);
    cr_expect_eq(sm_check(w), SM_OK);
    cr_expect_eq(sm_mark_step(device), SM_ERROR_SHAPE);
    const char *message = sm_error_message();
    cr_expect(strncmp(message, "add: ", 5) == 0 && strstr(message, "f32[2]") &&
                  strstr(message, "f32[3]"),
              "%s", message);
    cr_expect_eq(sm_step_count(device), 1);
    REQUIRE_OK(sm_mark_step(device));
    EXPECT_VALUES(w, 1, 2);
    test_close(device);
}

Test(errors, an_old_error_tensor_keeps_its_status) {
    sm_tensor first = sm_scalar(NULL, SM_F32, 1);
    for (int i = 0; i < 1000; i++)
        sm_negative((sm_tensor){0});
    EXPECT_ERROR(first, SM_ERROR_ARGUMENT, "many errors ago");
}

Test(errors, bad_input_names_its_cause_and_changes_nothing) {
    sm_device *other = test_open("ref:5");
    FOR_EACH_DEVICE(device) {
        sm_tensor w = sm_keep(VECTOR(device, 1, 2));
        float data[2] = {0};
        EXPECT_ERROR(sm_add(w, VECTOR(other, 1)), SM_ERROR_DEVICE, "and ref:5");
        EXPECT_STATUS(sm_assign(w, VECTOR(other, 1)), SM_ERROR_DEVICE, "expected one device");
        EXPECT_STATUS(sm_assign(w, sm_astype(w, SM_I32)), SM_ERROR_DTYPE, "i32[2]");
        EXPECT_ERROR(sm_sum(w, SM_DIMS(1), false), SM_ERROR_SHAPE, "axis 1");
        EXPECT_ERROR(sm_from_host(device, SM_F32, SM_DIMS(1LL << 40, 1LL << 40), data),
                     SM_ERROR_LIMIT, "overflows");
        EXPECT_ERROR(sm_from_host(device, SM_F32, SM_DIMS(-1), data), SM_ERROR_SHAPE, "negative");
        EXPECT_ERROR(sm_from_host(device, SM_F32, SM_DIMS(1, 1, 1, 1, 1, 1, 1, 1, 1), data),
                     SM_ERROR_LIMIT, "rank 9");
        EXPECT_ERROR(sm_from_host(device, (sm_dtype)77, SM_DIMS(2), data), SM_ERROR_DTYPE, "77");
        EXPECT_ERROR(sm_from_host(device, SM_F32, SM_DIMS(2), NULL), SM_ERROR_ARGUMENT, "NULL");
        EXPECT_ERROR(sm_from_host(device, SM_F32, (sm_dims){2, NULL}, data), SM_ERROR_ARGUMENT,
                     "NULL");
        EXPECT_ERROR(sm_scalar(device, SM_U8, 256), SM_ERROR_ARGUMENT, "range of u8");
        EXPECT_ERROR(sm_scalar(device, SM_I32, 0.5), SM_ERROR_ARGUMENT, "whole");
        EXPECT_ERROR(sm_scalar(device, SM_I64, 0x1p63), SM_ERROR_ARGUMENT, "range of i64");
        EXPECT_ERROR(sm_scalar_int(device, SM_I8, -129), SM_ERROR_ARGUMENT, "range of i8");
        EXPECT_STATUS(sm_read(w, data, 4), SM_ERROR_ARGUMENT, "has 8");
        EXPECT_STATUS(sm_read(w, NULL, 8), SM_ERROR_ARGUMENT, "NULL");
        EXPECT_STATUS(sm_item(w, &(double){0}), SM_ERROR_SHAPE, "one element");
        EXPECT_STATUS(sm_sync_tensors(1, NULL), SM_ERROR_ARGUMENT, "NULL");
        EXPECT_STATUS(sm_mark_step(NULL), SM_ERROR_ARGUMENT, "NULL");
        EXPECT_STATUS(sm_device_open(NULL, &(sm_device *){0}), SM_ERROR_ARGUMENT, "NULL");
        sm_watch(sm_astype(w, SM_I32));
        EXPECT_STATUS(sm_mark_step(device), SM_ERROR_DTYPE, "watch: got dtype i32");
        EXPECT_VALUES(w, 1, 2);
    }
    test_close(other);
}

Test(handles, an_op_built_on_the_api_fails_like_any_other) {
    sm_tensor failed = sm_fail(SM_ERROR_SHAPE, "mine: 100%s wrong");
    EXPECT_ERROR(sm_exp(failed), SM_ERROR_SHAPE, "mine: 100%s wrong");
    EXPECT_ERROR(sm_fail(SM_OK, NULL), SM_ERROR_ARGUMENT, "no reason");
}
