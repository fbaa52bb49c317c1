/* Donation is never observable, and memory stays flat. */
#include "device_arena/device.h"
#include "tests/device_arena/stepping.h"

Test(donation, a_value_that_is_still_held_is_not_overwritten) {
    FOR_EACH_DEVICE(device) {
        sm_tensor w = sm_keep(VECTOR(device, 10)), g = sm_keep(VECTOR(device, 3));
        sm_assign(w, sm_add(w, g));
        STEP(device);
        EXPECT_COUNTER(device, "buffers_donated", 1);
        sm_tensor z = sm_keep(sm_add(w, g));
        STEP(device);
        EXPECT_COUNTER(device, "compiles", 1);
        EXPECT_COUNTER(device, "buffers_donated", 1);
        EXPECT_VALUES(w, 13);
        EXPECT_VALUES(z, 16);
    }
}

Test(donation, a_later_cut_keeps_its_input) {
    FOR_EACH_DEVICE(device) {
        sm_tensor w = sm_keep(VECTOR(device, 10));
        sm_tensor old = sm_keep(sm_reshape(w, SM_DIMS(1)));
        sm_assign(w, sm_negative(w));
        sm_mark_step(device);
        sm_assign(old, sm_square(old));
        STEP(device);
        EXPECT_VALUES(w, -10);
        EXPECT_VALUES(old, 100);
    }
}

Test(donation, earlier_results_of_one_program_stay) {
    FOR_EACH_DEVICE(device) {
        sm_tensor results[3];
        for (int i = 0; i < 3; i++) {
            sm_tensor x = VECTOR(device, i + 1);
            results[i] = sm_keep(sm_add(x, x));
            sm_mark_step(device);
            REQUIRE_OK(sm_sync(device));
        }
        for (int i = 0; i < 3; i++)
            EXPECT_VALUES(results[i], 2 * (i + 1));
        EXPECT_COUNTER(device, "compiles", 1);
    }
}

enum { LONG = 100000 };

static sm_tensor counting(sm_device *device, int first, int count) {
    static double values[LONG];
    for (int i = 0; i < count; i++)
        values[i] = first + i;
    return test_tensor(device, SM_F32, SM_DIMS(count), (size_t)count, values);
}

static sm_tensor part(sm_tensor x, int64_t start, int64_t stop) {
    return sm_slice(x, SM_DIMS(0), SM_DIMS(start), SM_DIMS(stop), SM_DIMS(1));
}

Test(donation, a_moving_window_reads_only_old_values) {
    FOR_EACH_DEVICE(device) {
        sm_tensor window = sm_keep(counting(device, 0, LONG));
        for (int step = 0; step < 10; step++) {
            sm_tensor parts[] = {part(window, 7, LONG), counting(device, LONG + 7 * step, 7)};
            sm_assign(window, sm_concat(2, parts, 0));
            STEP(device);
        }
        EXPECT_SAME(window, counting(device, 70, LONG), 0);
    }
}

Test(donation, a_matrix_can_be_replaced_by_a_comparison_with_its_row_maxima) {
    FOR_EACH_DEVICE(device) {
        sm_tensor m = sm_keep(TENSOR(device, SM_F32, SM_DIMS(2, 3), 5, 0.5, 0.25, -1, 0, -3));
        sm_assign(m, sm_astype(sm_equal(m, sm_max(m, SM_DIMS(1), true)), SM_F32));
        STEP(device);
        EXPECT_VALUES(m, 1, 0, 0, 0, 1, 0);
    }
}

Test(growth, writing_slices_of_an_unread_tensor_stays_flat) {
    FOR_EACH_DEVICE(device) {
        sm_tensor log = sm_keep(counting(device, 0, 1000));
        size_t nodes = 0;
        int64_t peak = 0;
        for (int step = 0; step < 200; step++) {
            sm_assign(log, sm_update_slice(log, VECTOR(device, step), SM_DIMS(0), SM_DIMS(3),
                                           SM_DIMS(4), SM_DIMS(1)));
            sm_mark_step(device);
            REQUIRE_OK(sm_sync(device));
            if (step == 2)
                nodes = device->trace.nodes.node_count, peak = sm_counter(device, "bytes_peak");
        }
        cr_expect_eq(device->trace.nodes.node_count, nodes);
        EXPECT_COUNTER(device, "bytes_peak", peak);
        EXPECT_COUNTER(device, "compiles", 1);
        cr_expect_lt(sm_counter(device, "buffers_allocated"), 16);
        EXPECT_VALUES(part(log, 2, 5), 2, 199, 4);
    }
}

Test(growth, training_with_reads_and_no_marks_stays_flat) {
    FOR_EACH_DEVICE(device) {
        sm_tensor w = sm_watch(sm_keep(VECTOR(device, 1)));
        size_t nodes = 0;
        for (int step = 0; step < 20; step++) {
            sm_lifetime_begin();
            sm_tensor loss = sm_sum(sm_square(w), SM_ALL_AXES, false), gradient;
            test_item(loss);
            REQUIRE_OK(sm_grad(loss, 1, &w, &gradient));
            sm_assign(w, sm_subtract(w, sm_multiply(gradient, test_number(device, 0.25))));
            sm_lifetime_end(0, NULL);
            if (step == 3)
                nodes = device->trace.nodes.node_count;
        }
        cr_expect_eq(device->trace.nodes.node_count, nodes);
        EXPECT_VALUES(w, 0x1p-20);
    }
}

Test(growth, released_memory_is_counted_out_and_idle_memory_is_freed) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = sm_keep(counting(device, 0, 1000));
        EXPECT_COUNTER(device, "bytes_in_use", 4000);
        sm_release(x);
        EXPECT_COUNTER(device, "bytes_in_use", 0);
        EXPECT_COUNTER(device, "bytes_peak", 4000);
        cr_expect_geq(sm_counter(device, "bytes_pooled"), 4000);
        for (int step = 0; step < 600; step++)
            sm_mark_step(device);
        EXPECT_COUNTER(device, "bytes_pooled", 0);
    }
}

Test(growth, stopping_a_gradient_again_and_again_stays_flat) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = sm_keep(sm_square(sm_watch(VECTOR(device, 3))));
        size_t nodes = 0;
        for (int round = 0; round < 20; round++) {
            sm_tensor stopped = sm_stop_gradient(x);
            sm_assign(x, stopped);
            sm_release(stopped);
            if (round == 0)
                nodes = device->trace.nodes.node_count;
        }
        cr_expect_eq(device->trace.nodes.node_count, nodes);
        EXPECT_VALUES(x, 9);
    }
}

Test(growth, an_update_from_a_stopped_parameter_with_no_marks_stays_flat) {
    FOR_EACH_DEVICE(device) {
        sm_tensor w = sm_watch(sm_keep(VECTOR(device, 1)));
        size_t nodes = 0;
        for (int step = 0; step < 20; step++) {
            sm_lifetime_begin();
            sm_assign(w, sm_add(w, sm_stop_gradient(w)));
            sm_lifetime_end(0, NULL);
            test_item(w);
            if (step == 3)
                nodes = device->trace.nodes.node_count;
        }
        cr_expect_eq(device->trace.nodes.node_count, nodes);
        EXPECT_VALUES(w, 0x1p20);
    }
}
