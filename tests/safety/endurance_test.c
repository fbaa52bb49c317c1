/* A process that goes on for long does not grow. */
#include "base/compiler.h"
#include "base/limits.h"
#include "tests/device_arena/stepping.h"
#include "tests/lower/cpu/native/support.h"
#include "tests/safety/interposer.h"
#include "tests/safety/size.h"
#include "tests/tensor/files/folder.h"

#include <inttypes.h>
#include <unistd.h>

static void enter(void) {
    test_folder_enter();
    test_native_use_cache_here();
}

TestSuite(endurance, .init = enter, .fini = test_folder_leave);

static void log_usage(const char *when, test_usage usage) {
    cr_log_info("%s: %" PRId64 " blocks of %" PRId64 " bytes, %" PRId64
                " bytes resident in %" PRId64 " mappings",
                when, usage.blocks, usage.bytes, usage.resident_bytes, usage.mappings);
}

/* A thread that has been joined is listed until the kernel has reaped it. */
static void expect_threads(int64_t count) {
    for (int tries = 0; tries < 60000 && test_process_usage().threads > count; tries++)
        usleep(1000);
    cr_expect_leq(test_process_usage().threads, count);
}

/* The C library keeps a few stacks and heaps for threads to come, which is all the slack here. */
static void expect_no_growth(test_usage before, test_usage after, int64_t slack_bytes) {
    log_usage("before", before);
    log_usage("after", after);
    cr_expect_eq(after.descriptors, before.descriptors);
    expect_threads(before.threads);
    if (!TEST_IS_SANITIZED) {
        cr_expect_leq(after.mappings, before.mappings + 64);
        cr_expect_leq(after.resident_bytes, before.resident_bytes + slack_bytes);
    }
}

/* Starts each kind of thread and loads a native kernel. It closes with a run in flight, a cut
 * waiting, work unmarked, and handles of each kind outstanding. */
static void open_work_and_close(void) {
    sm_device *device = test_open("cpu");
    sm_tensor x = sm_keep(sm_from_host(device, SM_F32, SM_DIMS(64), (float[64]){0}));
    for (int step = 0; step < 3; step++) {
        sm_assign(x, sm_square(x));
        REQUIRE_OK(sm_mark_step(device));
        if (step < 2)
            REQUIRE_OK(sm_sync(device));
        if (step == 0) {
            REQUIRE_OK(sm_wait(device));
            test_native_build();
        }
    }
    sm_native_info info = test_native_info();
    cr_assert_eq(info.kernels_built + info.kernels_loaded, 1);
    sm_tensor temporary = sm_negative(x);
    sm_node node;
    sm_graph *graph;
    REQUIRE_OK(sm_node_of(temporary, &node));
    REQUIRE_OK(sm_graph_of(1, &temporary, &graph));
    sm_device_close(device);

    cr_assert(sm_check(x) == SM_ERROR_HANDLE && sm_check(temporary) == SM_ERROR_HANDLE);
    cr_assert(!sm_node_op(node) && sm_graph_output(graph, 0) != SIZE_MAX);
    sm_graph_release(graph);
    sm_clear_error();
}

Test(endurance, a_thousand_opens_and_closes_leave_nothing_behind) {
    setenv("STEPMARK_THREADS", "3", true);
    test_usage unopened = test_process_usage();
    for (int round = 0; round < SMI_MAX_DEVICES; round++) /* touches the whole static table */
        open_work_and_close();
    test_usage before = test_process_usage();
    before.threads = unopened.threads;
    before.descriptors = unopened.descriptors;
    for (int round = 0; round < 1000; round++)
        open_work_and_close();
    test_usage after = test_process_usage();
    cr_expect_eq(after.blocks, unopened.blocks);
    expect_no_growth(before, after, 1 << 20);
}

enum { LONGEST = 18, SHAPES = LONGEST * LONGEST * LONGEST * LONGEST };

/* No shape comes twice in SHAPES steps, and large ones are as frequent late as early. */
static void step_with_a_new_shape(sm_device *device, sm_tensor weight, int64_t step) {
    int64_t lengths[4], number = step * 64879 % SHAPES;
    for (int axis = 0; axis < 4; axis++, number /= LONGEST)
        lengths[axis] = 1 + number % LONGEST;
    static float ones[SHAPES];
    for (size_t i = 0; step == 0 && i < SHAPES; i++)
        ones[i] = 1;
    sm_tensor x = sm_from_host(device, SM_F32, (sm_dims){4, lengths}, ones), gradient;
    sm_tensor loss =
        sm_max(sm_multiply(sm_mean(x, SM_ALL_AXES, false), weight), SM_ALL_AXES, false);
    if (step % 8 == 0)
        cr_assert_eq(test_item(loss), -(double)step);
    sm_grad(loss, 1, &weight, &gradient);
    sm_assign(weight, sm_subtract(weight, gradient));
    if (sm_mark_step(device) != SM_OK || sm_sync(device) != SM_OK)
        cr_assert_fail("step %" PRId64 ": %s", step, sm_error_message());
}

/* The least that is held over a stretch of steps: what has leaked, and not what comes and goes. */
static test_usage run_stretch(sm_device *device, sm_tensor weight, int64_t first, int64_t end) {
    test_usage least = {INT64_MAX, INT64_MAX};
    for (int64_t step = first; step < end; step++) {
        step_with_a_new_shape(device, weight, step);
        test_usage now = test_heap_usage();
        least.blocks = SMI_MIN(least.blocks, now.blocks);
        least.bytes = SMI_MIN(least.bytes, now.bytes);
    }
    test_usage usage = test_process_usage();
    usage.blocks = least.blocks;
    usage.bytes = least.bytes;
    return usage;
}

Test(endurance, steps_with_changing_shapes_hold_memory_flat) {
    enum { WARM = SMI_REMEMBERED_STEPS + SMI_MAX_CACHED_PROGRAMS, STRETCH = 512 };
    int64_t steps = test_size(4000, 100000);
    test_usage unopened = test_heap_usage();
    sm_device *device = test_open("cpu");
    sm_tensor weight = sm_watch(sm_keep(VECTOR(device, 0)));
    run_stretch(device, weight, 0, WARM);
    test_usage early = run_stretch(device, weight, WARM, WARM + STRETCH);
    run_stretch(device, weight, WARM + STRETCH, steps - STRETCH);
    test_usage late = run_stretch(device, weight, steps - STRETCH, steps);

    EXPECT_VALUES(weight, -(double)steps);
    cr_expect_geq(sm_counter(device, "compiles"), steps);
    cr_expect_lt(late.blocks, early.blocks + STRETCH);
    cr_expect_lt(late.bytes, early.bytes + early.bytes / 4);
    early.threads = late.threads; /* the native tier starts its own when it first has use for it */
    expect_no_growth(early, late, early.resident_bytes / 4);
    test_close(device);
    cr_expect_eq(test_heap_usage().blocks, unopened.blocks);
}
