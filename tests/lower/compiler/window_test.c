/* Dynamic slices and updates become windows: they cost no kernel and no memory of their own. */
#include "tests/lower/lowered.h"

LOWERING_SUITE(windows);

static smi_node *scalar_start(void) {
    return smi_scalar(build, SM_I64, 0, SMI_ROLE_USER);
}

/* x[start : start + length] along one axis. */
static smi_node *window_at(smi_node *x, int axis, smi_node *start, int64_t length) {
    int64_t lengths[SM_MAX_RANK];
    smi_copy_words(lengths, smi_node_dims(x), x->rank);
    lengths[axis] = length;
    return smi_dynamic_slice(build, x, 1U << axis, &start, lengths);
}

/* x[start] */
static smi_node *row_at(smi_node *x, smi_node *start) {
    return smi_reshape(build, window_at(x, 0, start, 1), x->rank - 1, smi_node_dims(x) + 1);
}

static void expect_one_kernel_and_no_workspace(void) {
    cr_expect(lowered.plan->command_count == 1 && lowered.plan->workspace_bytes == 0, "%s",
              lowered.text);
}

Test(windows, a_weight_picked_at_run_time_feeds_a_product_where_it_lies) {
    smi_node *weights = INPUT(8, 64, 32), *x = INPUT(32, 4);
    test_lower(NODES(smi_matmul(build, row_at(weights, scalar_start()), x)));
    expect_one_kernel_and_no_workspace();
    smi_node *start = RESHAPE(smi_input(build, TYPE(SM_I32, 1, 1)), 1);
    start = smi_reshape(build, start, 0, NULL);
    test_lower(NODES(smi_matmul(build, INPUT(4, 32), TRANSPOSE(row_at(weights, start), 1, 0))));
    expect_one_kernel_and_no_workspace();
}

Test(windows, views_and_single_indices_beneath_a_window_are_not_stored) {
    smi_node *expert = row_at(row_at(INPUT(3, 8, 64, 32), scalar_start()), scalar_start());
    smi_node *part = window_at(TRANSPOSE(expert, 1, 0), 1, scalar_start(), 16);
    test_lower(NODES(smi_matmul(build, part, INPUT(16, 4))));
    expect_one_kernel_and_no_workspace();
    cr_expect_eq(lowered.plan->commands[0].kernel->windows[0].start_count, 3);
}

Test(windows, a_start_that_the_graph_computes_takes_a_word_of_workspace) {
    smi_node *start = smi_binary_constant(build, SMI_OP_ADD, scalar_start(), 1);
    test_lower(NODES(smi_matmul(build, row_at(INPUT(8, 64, 32), start), INPUT(32, 4))));
    EXPECT_KERNELS(2);
    cr_expect_leq(lowered.plan->workspace_bytes, SMI_ALIGNMENT);
}

Test(windows, fuse_into_maps_rows_and_epilogues) {
    smi_node *batch = window_at(INPUT(100, 8), 0, scalar_start(), 16);
    test_lower(NODES(test_softmax(test_relu(batch), 2)));
    expect_one_kernel_and_no_workspace();
    test_lower(NODES(smi_add(build, smi_matmul(build, batch, INPUT(8, 8)), batch)));
    expect_one_kernel_and_no_workspace();
    cr_expect_eq(lowered.plan->commands[0].kernel->window_count, 1);
}

Test(windows, only_the_window_of_an_elementwise_result_is_computed) {
    enum { ROWS = 10000 };
    smi_node *pixels = smi_convert(build, smi_input(build, TYPE(SM_U8, ROWS, 4, 16)), SM_F32);
    smi_node *scaled = smi_divide(build, smi_subtract(build, pixels, INPUT(16)), test_scalar());
    smi_node *rows = RESHAPE(smi_binary_constant(build, SMI_OP_ADD, pixels, 1), ROWS, 64);
    smi_node *sources[] = {scaled, rows, smi_constant_like(build, rows, 1)};
    for (size_t i = 0; i < SMI_COUNT(sources); i++) {
        test_lower(NODES(test_relu(window_at(sources[i], 0, scalar_start(), 16))));
        /* The mask has a byte for each row. */
        cr_expect_leq(lowered.plan->workspace_bytes, ROWS + 2 * SMI_ALIGNMENT, "%s", lowered.text);
        test_lower(NODES(row_at(sources[i], scalar_start())));
        EXPECT_KERNELS(2);
        cr_expect_leq(lowered.plan->workspace_bytes, SMI_ALIGNMENT, "%s", lowered.text);
    }
}

Test(windows, many_of_them_take_no_more_kernels_than_constant_slices) {
    enum { ROWS = 1000 };
    smi_node *x = INPUT(ROWS, 16), *moving = INPUT(1, 16), *fixed = moving;
    for (int row = 0; row < ROWS; row++) {
        moving = smi_add(build, moving, window_at(x, 0, scalar_start(), 1));
        fixed = smi_add(build, fixed, smi_slice_axis(build, x, 0, row, 1));
    }
    test_lower(NODES(fixed));
    size_t kernels = lowered.kernels;
    test_lower(NODES(moving));
    cr_expect_leq(lowered.kernels, kernels);
}

Test(windows, a_chain_of_updates_writes_only_the_updates) {
    enum { UPDATES = 50 };
    smi_node *x = INPUT(1000, 16);
    for (int i = 0; i < UPDATES; i++)
        x = smi_dynamic_update_slice(build, x, test_relu(INPUT(2, 16)), 1,
                                     (smi_node *[]){scalar_start()});
    test_lower(NODES(x));
    EXPECT_KERNELS(UPDATES);
    for (size_t i = 0; i < lowered.compilation.kernels.count; i++)
        cr_expect_eq(lowered.compilation.kernels.items[i].bytes, 2 * sizeof(float[2][16]));
    cr_expect(lowered.copies == 1 && lowered.plan->workspace_bytes == 0 && test_may_share(0, 0),
              "%s", lowered.text);
}
