/* An index fault is reported, and stays with the values that came from it. */
#include "tests/device_arena/stepping.h"
#include "tests/support/wrapped.h"
#include "tests/tensor/files/folder.h"

#include <math.h>

TestSuite(index_fault, .init = test_folder_enter, .fini = test_folder_leave);

static sm_tensor look_up(sm_tensor table, double index) {
    return sm_take(table, TENSOR(sm_device_of(table), SM_I64, SM_DIMS(1), index), 0);
}

static void train(sm_tensor logits, int label) {
    sm_tensor labels = TENSOR(sm_device_of(logits), SM_I64, SM_DIMS(1), label), gradient;
    REQUIRE_OK(sm_grad(sm_cross_entropy(logits, labels, NULL), 1, &logits, &gradient));
    REQUIRE_OK(sm_assign(logits, sm_subtract(logits, gradient)));
    REQUIRE_OK(sm_mark_step(sm_device_of(logits)));
}

Test(index_fault, reaches_a_loop_that_only_marks_and_syncs_by_the_name_of_the_loss) {
    FOR_EACH_DEVICE(device) {
        sm_tensor logits = sm_keep(sm_watch(TENSOR(device, SM_F32, SM_DIMS(1, 3), 1, 2, 3)));
        sm_status status = SM_OK;
        for (int step = 0; status == SM_OK && step < 20; step++) {
            train(logits, step == 0 ? 7 : 1);
            status = sm_sync(device);
        }
        EXPECT_STATUS(status, SM_ERROR_INDEX, "in step 0");
        EXPECT_STATUS(sm_read(logits, (float[3]){0}, 12), SM_ERROR_INDEX, "(cross_entropy)");
    }
}

Test(index_fault, reaches_a_loop_that_only_marks) {
    FOR_EACH_DEVICE(device) {
        sm_tensor total = sm_keep(VECTOR(device, 1));
        uint64_t first = sm_step_count(device), steps = 0;
        sm_status status = SM_OK;
        for (; status == SM_OK && steps < 200; steps++) {
            sm_assign(total, look_up(total, steps == 0 ? 7 : 0));
            status = sm_mark_step(device);
        }
        EXPECT_STATUS(status, SM_ERROR_INDEX, "(take)");
        cr_expect_eq(sm_step_count(device), first + steps, "the mark that reports is made too");
    }
}

Test(index_fault, keeps_every_save_from_replacing_the_checkpoint_until_it_is_loaded) {
    FOR_EACH_DEVICE(device) {
        sm_tensor logits = sm_keep(sm_watch(TENSOR(device, SM_F32, SM_DIMS(1, 3), 1, 2, 3)));
        REQUIRE_OK(sm_npy_save("good.npy", logits));
        train(logits, 7);
        for (int attempt = 0; attempt < 3; attempt++) {
            EXPECT_STATUS(sm_npy_save("good.npy", logits), SM_ERROR_INDEX, "cross_entropy");
            EXPECT_STATUS(sm_safetensors_save("other.safetensors", 1, (const char *[]){"logits"},
                                              &logits, 0, NULL, NULL),
                          SM_ERROR_INDEX, "cross_entropy");
            train(logits, 1);
        }
        REQUIRE_OK(sm_assign(logits, sm_npy_load(device, "good.npy")));
        EXPECT_VALUES(logits, 1, 2, 3);
        train(logits, 1);
        REQUIRE_OK(sm_npy_save("good.npy", logits));
    }
}

Test(index_fault, spares_the_values_that_did_not_come_from_it) {
    FOR_EACH_DEVICE(device) {
        sm_tensor table = sm_keep(VECTOR(device, 1, 2));
        sm_tensor bad = sm_keep(look_up(table, 2)), good = sm_keep(sm_square(table));
        REQUIRE_OK(sm_mark_step(device));
        EXPECT_STATUS(sm_item(bad, &(double){0}), SM_ERROR_INDEX, "(take)");
        EXPECT_VALUES(good, 1, 4);
        EXPECT_VALUES(look_up(good, 1), 4);
        EXPECT_STATUS(sm_item(sm_add(bad, bad), &(double){0}), SM_ERROR_INDEX, "computed from");
    }
}

Test(index_fault, does_not_hide_a_second_in_the_same_run) {
    FOR_EACH_DEVICE(device) {
        sm_tensor table = VECTOR(device, 1, 2), bad[] = {look_up(table, 2), look_up(table, 3)};
        for (int i = 0; i < 2; i++)
            sm_keep(bad[i]);
        REQUIRE_OK(sm_mark_step(device));
        for (int i = 0; i < 4; i++)
            EXPECT_STATUS(sm_item(bad[i % 2], &(double){0}), SM_ERROR_INDEX, "(take)");
    }
}

Test(index_fault, cannot_be_shed_by_a_copy_or_a_mapping) {
    sm_device *device = test_open("cpu"), *other = test_open("ref");
    sm_tensor bad = look_up(VECTOR(device, 1, 2), 2);
    const void *data;
    sm_mapping *mapping;
    EXPECT_STATUS(sm_map(bad, &data, &mapping), SM_ERROR_INDEX, "(take)");
    EXPECT_STATUS(sm_map_writable(bad, &(void *){0}, &mapping), SM_ERROR_INDEX, "(take)");
    EXPECT_ERROR(sm_to_device(bad, other), SM_ERROR_INDEX, "(take)");
    test_close(other);
    test_close(device);
}

static sm_status fail_step_0(sm_execution *execution) {
    return sm_execution_step(execution) == 0 ? sm_backend_error(SM_ERROR_DEVICE, "lost") : SM_OK;
}

Test(index_fault, is_found_in_a_run_that_also_has_a_failed_input) {
    sm_device *device = test_open_wrapped((test_hooks){.before_execute = fail_step_0});
    sm_tensor lost = sm_keep(sm_square(VECTOR(device, 1)));
    REQUIRE_OK(sm_mark_step(device));
    sm_keep(sm_square(lost));
    sm_tensor bad = sm_keep(look_up(VECTOR(device, 1, 2), 2));
    REQUIRE_OK(sm_mark_step(device));
    EXPECT_STATUS(sm_item(lost, &(double){0}), SM_ERROR_DEVICE, "lost");
    EXPECT_STATUS(sm_item(bad, &(double){0}), SM_ERROR_INDEX, "(take)");
    test_close(device);
}

Test(index_fault, comes_of_a_categorical_draw_with_no_class_to_draw) {
    FOR_EACH_DEVICE(device) {
        const sm_tensor rows[] = {VECTOR(device, 1, NAN, 2), VECTOR(device, -INFINITY, -INFINITY)};
        for (int i = 0; i < 2; i++)
            EXPECT_STATUS(sm_item(sm_random_categorical(rows[i]), &(double){0}), SM_ERROR_INDEX,
                          "random_categorical, of NaN or only -inf");
        EXPECT_VALUES(sm_random_categorical(VECTOR(device, -INFINITY, -1e30)), 1);
    }
}
