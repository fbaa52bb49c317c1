/* The reference back end's memory, sharings and reports. */
#include "lower/registry.h"
#include "tests/support/runner.h"

#include <criterion/criterion.h>

static const test_backend ref = {.backend = &smi_ref_backend};

static smi_node *vector(test_trace *trace, sm_dtype dtype, int64_t length, const void *data) {
    return test_trace_input(trace, (smi_type){dtype, 1, &length}, data);
}

Test(ref_backend, runs_a_long_chain_in_a_few_blocks) {
    enum { LENGTH = 100000 };
    test_trace trace;
    smi_builder *builder = test_trace_begin(&trace);
    smi_node *step = vector(&trace, SM_I32, 2, (int32_t[]){1, -2}), *sum = step;
    for (int index = 1; index < LENGTH; index++)
        sum = smi_add(builder, sum, step);
    test_run run = test_backend_run(ref, &trace, 1, &sum, NULL);
    cr_assert(run.status == SM_OK && !run.offence);
    cr_expect_arr_eq(run.outputs[0], ((int32_t[]){LENGTH, -2 * LENGTH}), 8);
    cr_expect_eq(run.kernel_count, LENGTH - 1);
    cr_expect_eq(run.workspace_bytes, 16);
    test_run_free(&run);
    test_trace_end(&trace);
}

Test(ref_backend, swaps_inputs_through_shared_buffers) {
    test_trace trace;
    smi_builder *builder = test_trace_begin(&trace);
    smi_node *a = vector(&trace, SM_U8, 2, "\1\2"), *b = vector(&trace, SM_U8, 2, "\3\4");
    smi_node *roots[] = {smi_add(builder, a, b), b, a, b};
    size_t shared = 0;
    for (test_generator generator = {1}; shared < 20;) {
        test_run run = test_backend_run(ref, &trace, SMI_COUNT(roots), roots, &generator);
        cr_assert(run.status == SM_OK && !run.offence && run.shared_count > 0);
        cr_expect_arr_eq(run.outputs[0], "\4\6", 2);
        cr_expect_arr_eq(run.outputs[1], "\3\4", 2);
        cr_expect_arr_eq(run.outputs[2], "\1\2", 2);
        shared += run.shared_count;
        test_run_free(&run);
    }
    test_trace_end(&trace);
}

Test(ref_backend, reads_zero_and_skips_writes_out_of_range) {
    test_trace trace;
    smi_builder *builder = test_trace_begin(&trace);
    smi_node *x = vector(&trace, SM_U8, 3, "\5\6\7");
    smi_node *indices = vector(&trace, SM_I64, 3, (int64_t[]){-1, 2, 3});
    smi_node *roots[] = {smi_gather(builder, x, 1, &indices),
                         smi_scatter(builder, SMI_OP_SCATTER_ADD, x, x, 1, &indices)};
    const char *expected[] = {"\0\7\0", "\5\6\15"};
    for (size_t index = 0; index < SMI_COUNT(roots); index++) {
        test_run run = test_backend_run(ref, &trace, 1, &roots[index], NULL);
        cr_assert(run.status == SM_OK && !run.offence);
        cr_expect(run.index_fault);
        cr_expect_arr_eq(run.outputs[0], expected[index], 3);
        test_run_free(&run);
    }
    test_trace_end(&trace);
}

Test(ref_backend, sums_in_more_than_the_dtype) {
    test_trace trace;
    smi_builder *builder = test_trace_begin(&trace);
    smi_node *x = vector(&trace, SM_F32, 3, (float[]){0x1p30F, 1, -0x1p30F});
    smi_node *sum = smi_reduce(builder, SMI_OP_REDUCE_SUM, x, 1);
    test_run run = test_backend_run(ref, &trace, 1, &sum, NULL);
    cr_assert_eq(run.status, SM_OK);
    cr_expect_eq(*(float *)run.outputs[0], 1);
    test_run_free(&run);
    test_trace_end(&trace);
}
