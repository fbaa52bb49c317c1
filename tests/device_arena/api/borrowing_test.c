/* Borrowed memory is read in place, never written, and given back once. */
#include "tests/device_arena/stepping.h"
#include "tests/support/fenced.h"

#include <stepmark/backend.h>

static const char *const hosts[] = {"cpu", "ref"};

static void count_release(void *count) {
    ++*(int *)count;
}

Test(borrowing, memory_is_read_in_place_and_never_donated) {
    const float values[] = {1, 2, 3};
    float *lent = test_fenced_copy(values, sizeof values, sizeof *values);
    for (size_t i = 0; i < 2; i++) {
        sm_device *device = test_open(hosts[i]);
        sm_tensor x = sm_keep(sm_from_memory(device, SM_F32, SM_DIMS(3), lent, NULL, NULL));
        const void *data;
        sm_mapping *mapping;
        REQUIRE_OK(sm_map(x, &data, &mapping));
        cr_expect_eq(data, lent);
        sm_unmap(mapping);

        sm_assign(x, sm_negative(x));
        STEP(device);
        EXPECT_COUNTER(device, "buffers_donated", 0);
        EXPECT_VALUES(x, -1, -2, -3);
        EXPECT_VALUES(sm_abs(x), 1, 2, 3); /* nor did the pool take it for this */
        test_close(device);
    }
    test_fenced_free(lent, sizeof values, sizeof *values);
}

Test(borrowing, memory_is_given_back_after_its_last_use) {
    sm_device *device = test_open("cpu");
    const float lent[] = {1, 2};
    int releases = 0;
    sm_tensor x = sm_from_memory(device, SM_F32, SM_DIMS(2), lent, count_release, &releases);
    sm_tensor y = sm_keep(sm_negative(x));
    sm_release(x);
    REQUIRE_OK(sm_mark_step(device));
    cr_expect_eq(releases, 0);
    STEP(device);
    cr_expect_eq(releases, 1);
    EXPECT_VALUES(y, -1, -2);

    sm_keep(sm_from_memory(device, SM_F32, SM_DIMS(2), lent, count_release, &releases));
    STEP(device);
    cr_expect_eq(releases, 1);
    test_close(device);
    cr_expect_eq(releases, 2);
}

Test(borrowing, a_refusal_gives_nothing_back) {
    sm_device *device = test_open("cpu");
    _Alignas(4) const unsigned char bytes[8] = {2};
    int releases = 0;
    EXPECT_ERROR(sm_from_memory(device, SM_F32, SM_DIMS(1), bytes + 1, count_release, &releases),
                 SM_ERROR_ARGUMENT, "aligned to 4");
    EXPECT_ERROR(sm_from_memory(device, SM_BOOL, SM_DIMS(1), bytes, count_release, &releases),
                 SM_ERROR_ARGUMENT, "neither 0 nor 1");
    EXPECT_ERROR(sm_from_memory(device, SM_U8, SM_DIMS(1), NULL, count_release, &releases),
                 SM_ERROR_ARGUMENT, "NULL");
    test_close(device);
    cr_expect_eq(releases, 0);
}

static sm_status compile_nothing(void *device, const sm_graph *graph, sm_compilation *compilation,
                                 void **program) {
    (void)device, (void)graph, (void)compilation, (void)program;
    return SM_ERROR_UNSUPPORTED;
}

static sm_status execute_nothing(void *device, void *program, const sm_bindings *bindings,
                                 sm_execution *execution) {
    (void)device, (void)program, (void)bindings, (void)execution;
    return SM_ERROR_UNSUPPORTED;
}

Test(borrowing, an_outside_back_end_keeps_its_alignment) {
    REQUIRE_OK(sm_backend_register(&(sm_backend){.size = sizeof(sm_backend),
                                                 .name = "outside",
                                                 .compile = compile_nothing,
                                                 .execute = execute_nothing}));
    sm_device *device = test_open("outside");
    _Alignas(64) const float lent[] = {1, 2};
    EXPECT_VALUES(sm_from_memory(device, SM_F32, SM_DIMS(2), lent, NULL, NULL), 1, 2);
    EXPECT_ERROR(sm_from_memory(device, SM_F32, SM_DIMS(1), lent + 1, NULL, NULL),
                 SM_ERROR_UNSUPPORTED, "aligned to 64");
    test_close(device);
}
