/* The host memory that a program holds, and what its back end says of that. */
#include "lower/registry.h"
#include "tests/lower/lowered.h"
#include "tests/safety/size.h"
#include "tests/support/heap.h"
#include "tests/support/support.h"

#include <stdlib.h>

LOWERING_SUITE(program_size);

enum { COUNT = 500 };

/* Compiles the graph last lowered, and holds the back end's figure to what `destroy` gives back. */
static size_t bytes_for_each_kernel(const sm_backend *backend) {
    void *device = NULL, *program = NULL;
    cr_assert(!backend->open || backend->open(NULL, 0, &device) == SM_OK);
    sm_compilation compilation = {.graph = lowered.graph};
    sm_graph graph = {.flat = lowered.graph};
    cr_assert_eq(backend->compile(device, &graph, &compilation, &program), SM_OK);
    int64_t blocks = test_heap_blocks(), bytes = test_heap_bytes();
    backend->destroy(device, program);
    blocks -= test_heap_blocks();
    bytes -= test_heap_bytes();
    cr_expect_geq((int64_t)compilation.program_bytes, bytes - 64);
    cr_expect_leq((int64_t)compilation.program_bytes, bytes + 16 * blocks);
    cr_expect(backend == &smi_ref_backend || compilation.working_bytes > 0);
    size_t each = compilation.program_bytes / compilation.kernels.count;
    smi_compilation_free(&compilation);
    if (backend->close)
        backend->close(device);
    return each;
}

static void lower_updates(int64_t growth) {
    static smi_node *states[3 * COUNT];
    smi_node *step = INPUT(1);
    for (int64_t i = 0; i < COUNT; i++) {
        int64_t length = 16 + growth * i;
        for (int part = 0; part < 3; part++)
            states[3 * i + part] = INPUT(length);
        test_adam(&states[3 * i], INPUT(length), step);
    }
    test_lower(SMI_COUNT(states), states);
}

Test(program_size, the_update_of_one_more_parameter_like_the_others_takes_under_a_kibibyte) {
    lower_updates(0);
    size_t each = bytes_for_each_kernel(&smi_cpu_backend);
    cr_expect_lt(each, 1024, "%zu bytes", each);
    bytes_for_each_kernel(&smi_ref_backend);
}

Test(program_size, the_steps_that_take_one_row_after_another_share_their_kernels) {
    smi_node *x = INPUT(COUNT, 16), *w = INPUT(16, 16), *rows[COUNT];
    for (int64_t i = 0; i < COUNT; i++) {
        smi_node *row = smi_slice_axis(build, x, 0, i, 1);
        rows[i] = test_gelu(smi_add(build, smi_matmul(build, row, w), row));
    }
    test_lower(NODES(smi_concatenate(build, COUNT, rows, 0)));
    size_t each = bytes_for_each_kernel(&smi_cpu_backend);
    cr_expect_lt(each, 512, "%zu bytes", each);
}

Test(program_size, an_update_with_a_kernel_of_its_own_takes_a_few) {
    lower_updates(1);
    size_t each = bytes_for_each_kernel(&smi_cpu_backend);
    cr_expect_lt(each, 8192, "%zu bytes", each);
}

static int64_t most_heap;

static bool note_heap(size_t bytes) {
    (void)bytes;
    most_heap = SMI_MAX(most_heap, test_heap_bytes());
    return true;
}

Test(program_size, the_counters_account_for_the_heap_of_a_loop_on_ever_new_lengths) {
    setenv("STEPMARK_PROGRAM_CACHE_MIB", "4", true);
    sm_device *device = test_open("cpu");
    sm_tensor w = sm_watch(sm_keep(sm_ones(device, SM_F32, SM_DIMS(4, 4))));
    int64_t before = test_heap_bytes();
    test_set_gate(note_heap);
    for (int length = 300; length < 320; length++) {
        sm_tensor h = w, gradient;
        for (int i = 0; i < length; i++)
            h = sm_sigmoid(sm_matmul(h, w));
        REQUIRE_OK(sm_grad(sm_sum(h, SM_ALL_AXES, false), 1, &w, &gradient));
        REQUIRE_OK(sm_assign(w, sm_subtract(w, gradient)));
        REQUIRE_OK(sm_mark_step(device));
        REQUIRE_OK(sm_sync(device));
        REQUIRE_OK(sm_wait(device));
    }
    test_set_gate(NULL);
    static const char *const names[] = {"bytes_peak", "bytes_pooled", "bytes_in_programs",
                                        "bytes_in_nodes", "bytes_for_compiling"};
    int64_t counted = 0, grown = most_heap - before;
    for (size_t i = 0; i < SMI_COUNT(names); i++)
        counted += sm_counter(device, names[i]);
    cr_expect_gt(sm_counter(device, "cache_evictions"), 0);
    cr_expect(5 * counted >= 4 * grown && 5 * counted <= 6 * grown, "%lld bytes counted of %lld",
              (long long)counted, (long long)grown);
    test_close(device);
}

Test(program_size, a_long_chain_of_writes_compiles_in_the_memory_that_it_was_traced_in) {
    if (TEST_IS_SANITIZED)
        cr_skip_test("this build has no pool of nodes, whose memory the test compares with");
    enum { WRITES = 12000 };
    sm_device *device = test_open("cpu");
    sm_tensor v = sm_watch(sm_keep(sm_ones(device, SM_F32, SM_DIMS(1, 16)))), gradient;
    sm_tensor x = sm_zeros(device, SM_F32, SM_DIMS(WRITES, 16));
    for (int64_t i = 0; i < WRITES; i++)
        x = sm_dynamic_update_slice(x, v, SM_DIMS(0),
                                    (sm_tensor[]){sm_scalar(device, SM_I64, (double)i)});
    REQUIRE_OK(sm_grad(sm_sum(sm_multiply(x, x), SM_ALL_AXES, false), 1, &v, &gradient));
    sm_keep(gradient);
    REQUIRE_OK(sm_mark_step(device));
    int64_t traced = sm_counter(device, "bytes_in_nodes");
    REQUIRE_OK(sm_sync(device));
    int64_t compiling = sm_counter(device, "bytes_for_compiling");
    cr_expect_lt(compiling, traced, "%lld and %lld bytes", (long long)compiling, (long long)traced);
    cr_expect_lt(sm_counter(device, "bytes_in_nodes"), traced / 4);
    cr_expect_eq(test_item(sm_max(gradient, SM_ALL_AXES, false)), 2 * WRITES);
    test_close(device);
}
