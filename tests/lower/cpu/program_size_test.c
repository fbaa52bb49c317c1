/* The host memory that a program holds, and what its back end says of that. */
#include "lower/registry.h"
#include "tests/lower/lowered.h"
#include "tests/support/heap.h"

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
