/* Marks, syncs, reads, hashes and the program cache. */
#include "base/limits.h"
#include "tests/device_arena/stepping.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

Test(step, a_mark_only_cuts) {
    FOR_EACH_DEVICE(device) {
        sm_tensor y = sm_keep(sm_negative(VECTOR(device, 1, 2)));
        REQUIRE_OK(sm_mark_step(device));
        REQUIRE_OK(sm_wait(device));
        cr_expect_eq(sm_step_count(device), 1);
        cr_expect_eq(sm_synced_hashes(device, 0, NULL, 0), 0);
        EXPECT_COUNTER(device, "graphs_hashed", 0);
        EXPECT_COUNTER(device, "compiles", 0);
        EXPECT_COUNTER(device, "executions", 0);
        cr_expect(sm_is_pending(y));

        REQUIRE_OK(sm_sync(device));
        cr_expect_eq(sm_synced_hashes(device, 0, NULL, 0), 1);
        EXPECT_COUNTER(device, "compiles", 1);
        cr_expect_not(sm_is_pending(y));
        EXPECT_VALUES(y, -1, -2);
        EXPECT_COUNTER(device, "executions", 1);
    }
}

Test(step, a_sync_leaves_unmarked_work_alone_and_an_empty_step_has_no_hash) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = sm_keep(VECTOR(device, 1));
        sm_negative(x); /* a temporary is no root */
        STEP(device);
        cr_expect_eq(sm_synced_hashes(device, 0, NULL, 0), 0);
        sm_tensor y = sm_keep(sm_negative(x));
        REQUIRE_OK(sm_sync(device));
        cr_expect(sm_is_pending(y));
        EXPECT_COUNTER(device, "graphs_hashed", 0);
    }
}

Test(step, the_65th_waiting_cut_syncs_the_oldest) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = sm_keep(VECTOR(device, 0));
        for (int step = 0; step < 66; step++) {
            sm_assign(x, sm_add(x, test_number(device, 1)));
            REQUIRE_OK(sm_mark_step(device));
            EXPECT_COUNTER(device, "graphs_hashed", step < 64 ? 0 : step - 63);
        }
        EXPECT_VALUES(x, 66);
        EXPECT_COUNTER(device, "compiles", 1);
    }
}

Test(step, a_read_syncs_only_the_cuts_it_needs) {
    FOR_EACH_DEVICE(device) {
        sm_tensor a = sm_keep(sm_negative(VECTOR(device, 1)));
        sm_mark_step(device);
        sm_tensor b = sm_keep(sm_square(VECTOR(device, 3)));
        sm_mark_step(device);
        sm_assign(a, sm_add(a, a));
        sm_mark_step(device);
        EXPECT_VALUES(sm_negative(a), 2);
        cr_expect(sm_is_pending(b));
        EXPECT_COUNTER(device, "executions", 3);
        REQUIRE_OK(sm_sync_tensors(1, &b));
        cr_expect_not(sm_is_pending(b));
        EXPECT_VALUES(b, 9);
    }
}

Test(step, a_value_is_computed_once_however_often_it_is_read) {
    FOR_EACH_DEVICE(device) {
        sm_tensor t = sm_keep(VECTOR(device, 5));
        sm_assign(t, sm_add(t, test_number(device, 3)));
        for (int i = 0; i < 10; i++)
            EXPECT_VALUES(t, 8);
        STEP(device);
        EXPECT_COUNTER(device, "executions", 1);
    }
}

Test(step, a_read_fills_the_live_tensors_inside_its_graph) {
    FOR_EACH_DEVICE(device) {
        sm_tensor inner = sm_keep(sm_square(VECTOR(device, 3)));
        sm_tensor watched = sm_watch(sm_keep(sm_negative(inner)));
        sm_tensor outside = sm_keep(sm_abs(inner));
        EXPECT_VALUES(sm_add(watched, watched), -18);
        cr_expect(sm_is_pending(outside));
        EXPECT_VALUES(inner, 9);
        EXPECT_VALUES(watched, -9);
        EXPECT_COUNTER(device, "executions", 1);
    }
}

Test(step, hashes_are_listed_in_the_order_first_synced_for_1024_steps) {
    sm_device *device = test_open("ref");
    sm_tensor x = sm_keep(VECTOR(device, 1));
    for (int step = 0; step < 1100; step++) {
        test_item(sm_negative(x));
        test_item(sm_negative(x));
        sm_assign(x, sm_abs(x));
        STEP(device);
    }
    sm_hash old[2], new[2], first[2] = {{0}};
    cr_expect_eq(sm_synced_hashes(device, 1100 - SMI_REMEMBERED_STEPS, old, 2), 2);
    cr_expect_eq(sm_synced_hashes(device, 1099, new, 2), 2);
    cr_expect_eq(sm_synced_hashes(device, 1099, first, 1), 2);
    cr_expect(memcmp(old, new, sizeof old) == 0 && !test_same_hash(old[0], old[1]));
    cr_expect(test_same_hash(first[0], new[0]) && first[1].low == 0);
    cr_expect_eq(sm_synced_hashes(device, 3, NULL, 0), 0);
    cr_expect_eq(sm_synced_hashes(device, 5000, NULL, 0), 0);
    test_close(device);
}

Test(cache_key, tells_which_leaf_feeds_which_op) {
    FOR_EACH_DEVICE(device) {
        sm_tensor p = sm_keep(VECTOR(device, 7)), q = sm_keep(VECTOR(device, 2));
        EXPECT_VALUES(sm_multiply(sm_subtract(p, q), p), 35);
        EXPECT_VALUES(sm_multiply(sm_subtract(p, q), q), 10);
        cr_expect_eq(sm_synced_hashes(device, 0, NULL, 0), 2);
    }
}

Test(cache_key, tells_which_values_are_kept) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = sm_keep(VECTOR(device, 2, 3));
        sm_tensor end = sm_keep(sm_negative(sm_square(x)));
        STEP(device);
        sm_tensor middle = sm_square(x);
        sm_tensor second_end = sm_keep(sm_negative(middle));
        sm_keep(middle);
        STEP(device);
        EXPECT_VALUES(end, -4, -9);
        EXPECT_VALUES(second_end, -4, -9);
        EXPECT_VALUES(middle, 4, 9);
        EXPECT_COUNTER(device, "compiles", 2);
    }
}

Test(cache_key, ignores_creation_order_annotations_and_watching) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = sm_keep(VECTOR(device, 2)), y = sm_keep(VECTOR(device, 0));
        sm_tensor left = sm_square(x), right = sm_negative(x);
        sm_assign(y, sm_subtract(left, right));
        STEP(device);
        sm_watch(x);
        sm_scope_begin("block");
        sm_set_source("model.c", 3);
        right = sm_negative(x);
        left = sm_square(sm_stop_gradient(x));
        sm_set_metadata(left, "note", &x, NULL);
        sm_assign(y, sm_subtract(left, right));
        sm_set_source(NULL, 0);
        sm_scope_end();
        STEP(device);
        cr_expect(test_same_hash(test_step_hash(device, 0), test_step_hash(device, 1)));
        EXPECT_COUNTER(device, "cache_hits", 1);
    }
}

Test(cache_key, scalars_compile_once_whatever_their_values) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = sm_keep(VECTOR(device, 4));
        const double t = 3, s[] = {0.5, 0, 1, -1, t};
        for (size_t i = 0; i < 5; i++)
            EXPECT_VALUES(sm_add(sm_multiply(x, test_number(device, s[i])), test_number(device, t)),
                          4 * s[i] + t);
        EXPECT_COUNTER(device, "compiles", 1);
    }
}

Test(cache, evicts_the_least_recently_used_program) {
    setenv("STEPMARK_PROGRAM_CACHE", "2", 1);
    FOR_EACH_DEVICE(device) {
        sm_tensor x = sm_keep(VECTOR(device, -2));
        EXPECT_VALUES(sm_negative(x), 2);
        EXPECT_VALUES(sm_square(x), 4);
        EXPECT_VALUES(sm_negative(x), 2);
        EXPECT_VALUES(sm_abs(x), 2);
        EXPECT_VALUES(sm_negative(x), 2);
        EXPECT_COUNTER(device, "compiles", 3);
        EXPECT_VALUES(sm_square(x), 4);
        EXPECT_COUNTER(device, "compiles", 4);
        EXPECT_COUNTER(device, "cache_evictions", 2);
    }
    setenv("STEPMARK_PROGRAM_CACHE", "many", 1);
    sm_device *device;
    EXPECT_STATUS(sm_device_open("ref", &device), SM_ERROR_ARGUMENT, "STEPMARK_PROGRAM_CACHE");
}

Test(step, host_data_is_copied) {
    FOR_EACH_DEVICE(device) {
        float *data = malloc(2 * sizeof *data);
        data[0] = 1, data[1] = 2;
        sm_tensor x = sm_from_host(device, SM_F32, SM_DIMS(2), data);
        memset(data, 0xFF, 2 * sizeof *data);
        free(data);
        EXPECT_VALUES(sm_negative(x), -1, -2);
        EXPECT_VALUES(sm_from_host(device, SM_BOOL, SM_DIMS(2), (unsigned char[]){0, 7}), 0, 1);
    }
}

Test(step, no_rewrite_changes_nan_or_infinity) {
    FOR_EACH_DEVICE(device) {
        sm_tensor zeros = sm_zeros(device, SM_F32, SM_DIMS(3));
        EXPECT_VALUES(sm_multiply(VECTOR(device, INFINITY, NAN, 2), zeros), NAN, NAN, 0);
        EXPECT_VALUES(sm_log(sm_pow(zeros, zeros)), 0, 0, 0);
    }
}

Test(step, tensors_move_between_devices) {
    sm_device *other = test_open("ref:7");
    FOR_EACH_DEVICE(device) {
        sm_tensor there = sm_to_device(sm_square(VECTOR(device, 2, 3)), other);
        cr_expect_eq(sm_device_of(there), other);
        EXPECT_VALUES(sm_to_device(sm_negative(there), device), -4, -9);
        EXPECT_VALUES(sm_to_device(there, other), 4, 9);
        EXPECT_ERROR(sm_to_device(there, NULL), SM_ERROR_ARGUMENT, "to_device: the device is NULL");
    }
    test_close(other);
}

Test(step, a_tensor_owns_the_metadata_that_nothing_else_can_reach) {
    sm_device *device = test_open("ref");
    sm_tensor x = sm_keep(sm_watch(sm_negative(VECTOR(device, 1))));
    REQUIRE_OK(sm_mark_step(device));
    REQUIRE_OK(sm_set_metadata(x, "note", &x, NULL));
    cr_expect(sm_owns_metadata(x, "note") && !sm_owns_metadata(x, "other"));
    sm_tensor user = sm_negative(x);
    cr_expect_not(sm_owns_metadata(x, "note"));
    sm_graph *graph;
    REQUIRE_OK(sm_graph_of(1, &user, &graph));
    sm_release(user);
    cr_expect_not(sm_owns_metadata(x, "note"));
    sm_graph_release(graph);
    cr_expect(sm_owns_metadata(x, "note"));
    cr_expect_not(sm_owns_metadata(sm_keep(x), "note"));
    test_close(device);
}
