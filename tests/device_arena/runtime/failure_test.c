/* Every failure has a way out. */
#include "device_arena/device.h"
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
    sound = device->runtime.target.backend;
    faulty = *sound;
    faulty.compile = compile;
    faulty.execute = execute;
    device->runtime.target.backend = &faulty;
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
        sm_status synced = sm_sync(device); /* the run may have finished by its end */
        EXPECT_STATUS(synced == SM_OK ? sm_wait(device) : synced, SM_ERROR_INDEX,
                      "in scope lookup");
        REQUIRE_OK(sm_wait(device));
        float values[2];
        EXPECT_STATUS(sm_read(picked, values, sizeof values), SM_ERROR_INDEX, "(take)");
        cr_expect(values[0] == 2 && values[1] == 0);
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
            test_set_gate(fail_one_allocation);
            status = sm_sync(device);
            test_set_gate(NULL);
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
            test_set_gate(fail_one_allocation);
            sm_status status = sm_mark_step(device);
            test_set_gate(NULL);
            cr_assert_eq(status, sm_step_count(device) ? SM_OK : SM_ERROR_MEMORY);
        }
        cr_expect_gt(failures, 1);
        EXPECT_VALUES(w, 9);
    }
}
