/* Every failure has a way out. */
#include "base/error.h"
#include "base/memory.h"
#include "device_arena/context.h"
#include "tests/device_arena/stepping.h"

/* The device's own back end, but for calls that are made to fail. */
static sm_backend faulty;
static const sm_backend *sound;
static atomic_int compiles_to_fail, runs_to_fail;

static sm_status compile(void *device, const sm_graph *graph, sm_compilation *compilation,
                         void **program) {
    if (compiles_to_fail-- > 0)
        return sm_backend_error(SM_ERROR_BACKEND, "the compiler is away");
    return sound->compile(device, graph, compilation, program);
}

static sm_status execute(void *device, void *program, const sm_bindings *bindings,
                         sm_execution *execution) {
    if (runs_to_fail-- > 0)
        return sm_backend_error(SM_ERROR_BACKEND, "the engine stalled");
    return sound->execute(device, program, bindings, execution);
}

static void inject(sm_device *device, int compiles, int runs) {
    sound = device->backend;
    faulty = *sound;
    faulty.compile = compile;
    faulty.execute = execute;
    device->backend = &faulty;
    compiles_to_fail = compiles;
    runs_to_fail = runs;
}

Test(failure, a_failed_compile_leaves_the_cut_for_another_try) {
    FOR_EACH_DEVICE(device) {
        inject(device, 1, 0);
        sm_tensor w = sm_keep(VECTOR(device, 3));
        sm_assign(w, sm_square(w));
        sm_mark_step(device);
        EXPECT_STATUS(sm_sync(device), SM_ERROR_BACKEND, "the compiler is away");
        EXPECT_COUNTER(device, "compiles", 0);
        REQUIRE_OK(sm_sync(device));
        EXPECT_VALUES(w, 9);
        EXPECT_COUNTER(device, "cache_hits", 0);
        cr_expect_eq(sm_synced_hashes(device, 0, NULL, 0), 1);
    }
}

Test(failure, discard_restores_last_computed_values) {
    FOR_EACH_DEVICE(device) {
        sm_tensor w = sm_watch(sm_keep(VECTOR(device, 3, 4)));
        sm_assign(w, sm_square(w));
        sm_mark_step(device);
        sm_assign(w, sm_negative(w));
        sm_mark_step(device);
        REQUIRE_OK(sm_sync(device));
        sm_assign(w, sm_square(w));
        sm_tensor never = sm_keep(sm_abs(w));
        sm_mark_step(device);
        sm_assign(w, sm_sum(w, SM_ALL_AXES, false));
        sm_tensor temporary = sm_negative(w);

        REQUIRE_OK(sm_discard(device));
        EXPECT_VALUES(w, -9, -16);
        EXPECT_ERROR(never, SM_ERROR_STATE, "discarded");
        EXPECT_ERROR(sm_add(temporary, w), SM_ERROR_STATE, "discarded");
        sm_tensor gradient;
        REQUIRE_OK(sm_grad(sm_sum(sm_square(w), SM_ALL_AXES, false), 1, &w, &gradient));
        REQUIRE_OK(sm_assign(never, gradient));
        STEP(device);
        EXPECT_VALUES(never, -18, -32);
    }
}

Test(failure, discard_goes_back_to_a_value_queued_after_the_next_assignment) {
    FOR_EACH_DEVICE(device) {
        sm_tensor w = sm_keep(VECTOR(device, 3));
        sm_assign(w, sm_square(w));
        sm_mark_step(device);
        sm_assign(w, sm_negative(w));
        REQUIRE_OK(sm_sync(device));
        REQUIRE_OK(sm_discard(device));
        EXPECT_VALUES(w, 9);
    }
}

Test(failure, a_failed_run_spoils_its_outputs_and_only_what_depends_on_them) {
    FOR_EACH_DEVICE(device) {
        inject(device, 0, 1);
        sm_tensor failed = sm_keep(sm_square(VECTOR(device, 3)));
        sm_mark_step(device);
        sm_tensor dependent = sm_keep(sm_negative(failed));
        sm_tensor independent = sm_keep(sm_negative(VECTOR(device, 5)));
        sm_mark_step(device);
        sm_status status = sm_sync(device); /* which may be early enough not to know */
        EXPECT_STATUS(status != SM_OK ? status : sm_wait(device), SM_ERROR_BACKEND, "stalled");
        REQUIRE_OK(sm_wait(device));

        EXPECT_VALUES(independent, -5);
        EXPECT_ERROR(failed, SM_ERROR_BACKEND, "step 0");
        EXPECT_STATUS(sm_item(dependent, &(double){0}), SM_ERROR_BACKEND, "stalled");
        REQUIRE_OK(sm_assign(failed, sm_square(independent)));
        STEP(device);
        EXPECT_VALUES(failed, 25);
    }
}

Test(failure, an_index_out_of_range_is_reported_once_with_its_scope) {
    FOR_EACH_DEVICE(device) {
        sm_scope_begin("lookup");
        sm_tensor picked =
            sm_keep(sm_take(VECTOR(device, 1, 2), TENSOR(device, SM_I32, SM_DIMS(2), 1, 5), 0));
        sm_scope_end();
        sm_mark_step(device);
        REQUIRE_OK(sm_sync(device));
        EXPECT_STATUS(sm_wait(device), SM_ERROR_INDEX, "in scope lookup");
        EXPECT_VALUES(picked, 2, 0);
    }
}

static atomic_long allocations_left;

static bool fail_one_allocation(size_t bytes) {
    (void)bytes;
    return allocations_left-- != 0;
}

Test(failure, a_sync_that_runs_out_of_memory_anywhere_can_be_retried) {
    FOR_EACH_DEVICE(device) {
        sm_tensor w = sm_keep(VECTOR(device, 0, 0));
        sm_tensor total = sm_keep(VECTOR(device, 0));
        sm_assign(w, sm_add(w, test_number(device, 1)));
        sm_assign(total, sm_matmul(sm_softmax(w, 0), w));
        sm_mark_step(device);
        long failures = 0;
        for (sm_status status = SM_ERROR_MEMORY; status != SM_OK; failures += status != SM_OK) {
            allocations_left = failures;
            smi_memory_set_gate(fail_one_allocation);
            status = sm_sync(device);
            smi_memory_set_gate(NULL);
            if (status != SM_OK)
                EXPECT_STATUS(status, SM_ERROR_MEMORY, "memory");
        }
        cr_expect_gt(failures, 3);
        EXPECT_VALUES(w, 1, 1);
        EXPECT_VALUES(total, 1);
        EXPECT_COUNTER(device, "compiles", 1);
    }
}

Test(failure, a_mark_that_runs_out_of_memory_loses_nothing) {
    FOR_EACH_DEVICE(device) {
        sm_tensor w = sm_keep(VECTOR(device, 3));
        sm_scope_begin("step");
        sm_assign(w, sm_square(w));
        sm_scope_end();
        long failures = 0;
        while (sm_step_count(device) == 0) {
            allocations_left = failures++;
            smi_memory_set_gate(fail_one_allocation);
            sm_status status = sm_mark_step(device);
            smi_memory_set_gate(NULL);
            cr_assert_eq(status, sm_step_count(device) ? SM_OK : SM_ERROR_MEMORY);
        }
        cr_expect_gt(failures, 1);
        EXPECT_VALUES(w, 9);
    }
}

/* Opens a device, trains for two steps with a read in each, and closes it. */
static sm_status train_briefly(const char *name, double *loss_value) {
    sm_device *device;
    SMI_TRY(sm_device_open(name, &device));
    const float data[] = {1, 2, 3, 4};
    sm_tensor w = sm_watch(sm_keep(sm_from_host(device, SM_F32, SM_DIMS(2, 2), data)));
    sm_optimizer *optimizer;
    sm_adamw_create(1, &w, NULL, &optimizer);
    sm_status status = sm_mark_step(device);
    for (int step = 0; step < 2 && status == SM_OK; step++) {
        sm_tensor logits = sm_linear(sm_dropout(w, 0.25, true), w, SM_NO_TENSOR), gradient;
        sm_tensor loss = sm_cross_entropy(logits, sm_arange(device, SM_I32, 0, 2, 1), NULL);
        sm_item(loss, loss_value);
        sm_grad(loss, 1, &w, &gradient);
        sm_optimizer_step(optimizer, 1, &gradient, test_number(device, 0.5));
        sm_sync_tensors(1, &w);
        sm_wait(device);
        status = sm_mark_step(device); /* which returns the first error of the step */
    }
    sm_optimizer_destroy(optimizer);
    sm_device_close(device);
    return status;
}

static sm_tensor number(sm_device *device, float value) {
    return sm_from_host(device, SM_F32, SM_DIMS(1, 1), &value);
}

/* One step of gradient descent on (w x)^2, which multiplies w by 1 - x^2 / 4. */
static void descend(sm_device *device, sm_tensor w, sm_tensor x, bool reads) {
    sm_tensor loss = sm_square(sm_matmul(w, x)), gradient;
    if (reads)
        sm_item(loss, &(double){0});
    sm_grad(loss, 1, &w, &gradient);
    sm_assign(w, sm_subtract(w, sm_multiply(gradient, test_number(device, 0.125))));
}

static sm_status capture_and_replay(sm_device *device, sm_replay **replay, double *result) {
    sm_scope_begin("weights");
    sm_tensor w = sm_watch(sm_keep(number(device, 256)));
    sm_scope_end();
    sm_set_metadata(w, "note", result, NULL);
    sm_status status = sm_mark_step(device);
    for (int step = 0; step < 2 && status == SM_OK; step++) {
        descend(device, w, number(device, 1), true);
        status = sm_mark_step(device);
    }
    if (status != SM_OK || (status = sm_capture_begin(device)) != SM_OK)
        return status;
    sm_tensor x = number(device, 1);
    descend(device, w, x, false);
    if ((status = sm_capture_end(device, 1, &x, replay)) != SM_OK ||
        (status = sm_replay_run(*replay, 1, (sm_tensor[]){number(device, -1)})) != SM_OK)
        return status;
    sm_assign(w, sm_negative(w));
    if ((status = sm_discard(device)) != SM_OK)
        return status;
    char *text;
    status = sm_explain_compile(device, NULL, &text);
    sm_text_free(text);
    return status != SM_OK ? status : sm_item(w, result);
}

static sm_status replay_briefly(const char *name, double *weight) {
    sm_device *device;
    SMI_TRY(sm_device_open(name, &device));
    sm_replay *replay = NULL;
    sm_status status = capture_and_replay(device, &replay, weight);
    sm_replay_destroy(replay);
    sm_device_close(device);
    return status;
}

static void fail_each_allocation(sm_status (*program)(const char *name, double *result)) {
    for (size_t index = 0; test_device_name(index); index++) {
        double expected, loss = 0;
        REQUIRE_OK(program(test_device_name(index), &expected));
        long failures = 0;
        for (long sound_ones = 0;; sound_ones++) {
            allocations_left = sound_ones;
            smi_memory_set_gate(fail_one_allocation);
            sm_status status = program(test_device_name(index), &loss);
            smi_memory_set_gate(NULL);
            failures += status != SM_OK;
            if (status == SM_OK)
                cr_expect_eq(loss, expected);
            else
                EXPECT_STATUS(status, SM_ERROR_MEMORY, "memory");
            if (allocations_left >= 0)
                break;
        }
        cr_expect_gt(failures, 50);
    }
}

Test(failure, any_one_allocation_from_open_to_close_may_fail) {
    fail_each_allocation(train_briefly);
}

Test(failure, any_one_allocation_of_a_capture_and_its_replay_may_fail) {
    fail_each_allocation(replay_briefly);
}
