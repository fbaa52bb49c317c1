/* Mapped memory is the tensor's own, and nothing changes or frees it. */
#include "tests/device_arena/stepping.h"

Test(mapping, is_no_copy_and_is_never_donated) {
    sm_device *device = test_open("cpu");
    sm_tensor w = sm_keep(sm_square(VECTOR(device, 2, 3)));
    const void *data, *again;
    sm_mapping *first, *second;
    REQUIRE_OK(sm_map(w, &data, &first));
    REQUIRE_OK(sm_map(w, &again, &second));
    cr_expect_eq(data, again);
    sm_unmap(second);

    int64_t donated = sm_counter(device, "buffers_donated");
    sm_assign(w, sm_negative(w));
    STEP(device);
    EXPECT_COUNTER(device, "buffers_donated", donated);
    EXPECT_VALUES(w, -4, -9);
    cr_expect_arr_eq(data, ((float[]){4, 9}), 2 * sizeof(float));

    sm_release(w);
    int64_t bytes = sm_counter(device, "bytes_in_use");
    sm_unmap(first);
    cr_expect_lt(sm_counter(device, "bytes_in_use"), bytes);
    test_close(device);
}

Test(mapping, keeps_the_device_open) {
    sm_device *device = test_open("cpu");
    const void *data;
    sm_mapping *mapping;
    REQUIRE_OK(sm_map(VECTOR(device, 7), &data, &mapping));
    sm_device_close(device);
    cr_expect_eq(*(const float *)data, 7);
    cr_expect_not_null(sm_device_name(device));
    sm_unmap(mapping);
    cr_expect_null(sm_device_name(device));
}

Test(mapping, a_failure_holds_nothing) {
    sm_device *device = test_open("cpu");
    sm_tensor x = VECTOR(device, 1, 2);
    const void *data;
    sm_mapping *mapping;
    EXPECT_STATUS(sm_map(x, NULL, &mapping), SM_ERROR_ARGUMENT, "NULL");
    EXPECT_STATUS(sm_map(SM_NO_TENSOR, &data, &mapping), SM_ERROR_HANDLE, "zeroed");
    EXPECT_STATUS(sm_map(sm_take(x, sm_scalar_int(device, SM_I32, 5), 0), &data, &mapping),
                  SM_ERROR_INDEX, "out of range");
    cr_expect(!data && !mapping);
    sm_device_close(device);
    cr_expect_null(sm_device_name(device));
}

Test(mapping, a_writer_gets_the_memory_of_a_tensor_that_nothing_else_holds) {
    sm_device *device = test_open("cpu");
    sm_tensor x = sm_keep(VECTOR(device, 1, 2));
    float *data;
    sm_mapping *mapping;
    REQUIRE_OK(sm_map_writable(x, (void **)&data, &mapping));
    data[0] = 3;
    sm_tensor later = sm_negative(x);
    data[1] = 4;
    EXPECT_VALUES(later, -3, -2);
    EXPECT_VALUES(x, 3, 2);
    sm_unmap(mapping);
    test_close(device);
}

Test(mapping, a_writer_changes_no_other_value) {
    enum { ALIAS, PENDING, MARKED, QUEUED, HOLDERS };
    FOR_EACH_DEVICE(device) {
        for (int holder = 0; holder < HOLDERS; holder++) {
            sm_tensor x = sm_keep(VECTOR(device, 1, 2));
            sm_tensor other = sm_keep(holder == ALIAS ? sm_to_device(x, device) : sm_abs(x));
            if (holder >= MARKED)
                REQUIRE_OK(sm_mark_step(device));
            if (holder == QUEUED)
                REQUIRE_OK(sm_sync(device));
            float *data;
            sm_mapping *mapping;
            REQUIRE_OK(sm_map_writable(x, (void **)&data, &mapping));
            cr_expect_arr_eq(data, ((float[]){1, 2}), 2 * sizeof(float));
            data[0] = 9;
            EXPECT_VALUES(other, 1, 2);
            sm_unmap(mapping);
            sm_release(x);
            sm_release(other);
        }
    }
}

Test(mapping, a_writer_of_borrowed_memory_gets_a_copy) {
    sm_device *device = test_open("cpu");
    const float lent[] = {1, 2};
    sm_tensor x = sm_from_memory(device, SM_F32, SM_DIMS(2), lent, NULL, NULL);
    void *data;
    sm_mapping *mapping;
    REQUIRE_OK(sm_map_writable(x, &data, &mapping));
    cr_expect_neq(data, lent);
    cr_expect_arr_eq(data, lent, sizeof lent);
    sm_unmap(mapping);
    test_close(device);
}
