/* How many kernels a graph becomes, and what they store. */
#include "tests/lower/lowered.h"

#include <string.h>

LOWERING_SUITE(fusion);

static smi_node *chain(smi_node *x, int length) {
    for (int i = 0; i < length; i++)
        x = smi_binary_constant(build, i % 2 ? SMI_OP_ADD : SMI_OP_MULTIPLY, x, i % 7);
    return x;
}

static void expect_one_kernel_storing_only_outputs(void) {
    cr_expect(lowered.plan->command_count == 1 && lowered.intermediates == 0, "%s", lowered.text);
}

Test(fusion, a_chain_is_one_kernel_whatever_is_kept) {
    smi_node *middle = chain(INPUT(5, 7), 500);
    smi_node *end = chain(middle, 500);
    test_lower(NODES(end));
    expect_one_kernel_storing_only_outputs();
    cr_expect_eq(lowered.plan->commands[0].kernel->loop.rank, 1);
    test_lower(NODES(middle, end));
    expect_one_kernel_storing_only_outputs();
}

Test(fusion, a_chain_with_a_new_scalar_at_each_step_is_one_kernel) {
    smi_node *x = INPUT(35);
    for (int i = 0; i < 1000; i++)
        x = smi_add(build, x, test_scalar());
    test_lower(NODES(x));
    expect_one_kernel_storing_only_outputs();
}

Test(fusion, a_very_long_chain_is_cut_into_kernels_that_work_in_one_buffer) {
    test_lower(NODES(chain(INPUT(16), 100000)));
    cr_expect(lowered.kernels > 1 && lowered.kernels < 100, "%s", lowered.text);
    cr_expect_eq(lowered.plan->workspace_bytes, 16 * sizeof(float));
}

Test(fusion, softmax_and_normalization_are_one_kernel_over_any_axes) {
    for (smi_axes axes = 1; axes < 8; axes++) {
        test_lower(NODES(test_softmax(INPUT(3, 4, 5), axes)));
        expect_one_kernel_storing_only_outputs();
        test_lower(NODES(test_normalize(INPUT(3, 4, 5), axes)));
        expect_one_kernel_storing_only_outputs();
    }
}

Test(fusion, row_ops_and_maps_fuse_in_any_order) {
    smi_node *normal = test_normalize(INPUT(6, 8), 2);
    smi_node *scaled = smi_add(build, smi_multiply(build, normal, INPUT(8)), INPUT(8));
    test_lower(NODES(test_softmax(test_gelu(scaled), 2)));
    expect_one_kernel_storing_only_outputs();
}

Test(fusion, reductions_over_different_rows_stay_apart) {
    test_lower(NODES(test_softmax(test_softmax(INPUT(8, 8), 1), 2)));
    EXPECT_KERNELS(2);
}

Test(fusion, pooling_by_a_reshape_is_one_kernel) {
    smi_node *windows = RESHAPE(test_relu(INPUT(2, 8, 8, 3)), 2, 4, 2, 4, 2, 3);
    smi_node *pooled = smi_reduce(build, SMI_OP_REDUCE_MAX, windows, 1 << 2 | 1 << 4);
    test_lower(NODES(TRANSPOSE(RESHAPE(pooled, 2, 4, 4, 3), 0, 3, 1, 2)));
    expect_one_kernel_storing_only_outputs();
}

Test(fusion, an_optimizer_step_is_one_kernel) {
    smi_node *state[] = {INPUT(9, 4), INPUT(9, 4), INPUT(9, 4)};
    smi_node *step = smi_binary_constant(build, SMI_OP_ADD, INPUT(1), 1);
    test_adam(state, INPUT(9, 4), step);
    test_lower(NODES(state[0], state[1], state[2], step));
    expect_one_kernel_storing_only_outputs();
    cr_expect(test_may_share(0, 0) && test_may_share(1, 1) && test_may_share(2, 4));
    cr_expect_not(test_may_share(3, 3), "every point reads the step count");
}

Test(fusion, numbers_that_many_kernels_need_come_from_one) {
    smi_node *step = smi_binary_constant(build, SMI_OP_ADD, INPUT(1), 1);
    smi_node *roots[] = {INPUT(9), INPUT(9), INPUT(9), INPUT(5), INPUT(5), INPUT(5), step};
    test_adam(roots, INPUT(9), step);
    test_adam(roots + 3, INPUT(5), step);
    test_lower(SMI_COUNT(roots), roots);
    EXPECT_KERNELS(3);
}

Test(fusion, a_layer_reads_its_weight_transposed_and_has_an_epilogue) {
    smi_node *product = smi_matmul(build, INPUT(6, 4), TRANSPOSE(INPUT(5, 4), 1, 0));
    test_lower(NODES(test_relu(smi_add(build, product, INPUT(5)))));
    cr_expect_str_eq(lowered.text, "workspace 0\n"
                                   "#0 matmul [6,5*]\n"
                                   "  operand f32[6,4] in0 [4,1]\n"
                                   "  operand f32[4,5] in1 [1,4]\n"
                                   "  %0 f32 = constant 0x0\n"
                                   "  %1 f32 = product\n"
                                   "  %2 f32 = load in2 [0,1]\n"
                                   "  %3 f32 = add %1 %2\n"
                                   "  %4 f32 = maximum %3 %0\n"
                                   "  store %4 out0 [5,1]\n"
                                   "1 kernels\n");
    const sm_kernel_info *info = lowered.compilation.kernels.items;
    cr_expect_str_eq(info->name, "matmul+add+maximum [6,5]");
    cr_expect_eq(info->flops, 2 * 6 * 5 * 4 + 2 * 6 * 5);
    cr_expect_eq(info->bytes, sizeof(float) * (24 + 20 + 5 + 30));
}

Test(fusion, a_product_is_computed_and_listed_once) {
    smi_node *product = smi_matmul(build, INPUT(6, 4), INPUT(4, 6));
    test_lower(NODES(product, product, smi_add(build, product, TRANSPOSE(product, 1, 0))));
    int listed = 0;
    for (size_t kernel = 0; kernel < lowered.compilation.kernels.count; kernel++) {
        const sm_kernel_info *info = &lowered.compilation.kernels.items[kernel];
        for (size_t i = 0; i < info->node_count; i++)
            listed += lowered.graph->heads[info->nodes[i]].op == SMI_OP_MATMUL;
    }
    cr_expect_eq(listed, 1, "%s", lowered.text);
}

Test(fusion, a_kept_sum_is_stored_by_its_product_and_not_by_the_row_kernel) {
    smi_node *residual = smi_add(build, INPUT(6, 8), smi_matmul(build, INPUT(6, 4), INPUT(4, 8)));
    test_lower(NODES(residual, test_normalize(residual, 2)));
    EXPECT_KERNELS(2);
    cr_expect_eq(lowered.intermediates, 0, "%s", lowered.text);
}

Test(fusion, cheap_values_are_computed_again_and_costly_ones_stored) {
    smi_node *x = INPUT(6, 8);
    smi_node *shared[] = {chain(x, 3), smi_unary(build, SMI_OP_TANH, x),
                          smi_binary_constant(build, SMI_OP_LESS, x, 0)};
    static const size_t stored[] = {0, 1, 1};
    for (size_t i = 0; i < SMI_COUNT(shared); i++) {
        test_lower(NODES(smi_reduce(build, SMI_OP_REDUCE_MAX, shared[i], 1),
                         smi_reduce(build, SMI_OP_REDUCE_MAX, shared[i], 2)));
        EXPECT_KERNELS(2);
        cr_expect_eq(lowered.intermediates, stored[i], "%s", lowered.text);
    }
}

Test(fusion, an_activation_and_its_slope_are_all_that_their_product_stores) {
    smi_node *x = smi_matmul(build, INPUT(6, 4), INPUT(4, 8));
    smi_node *gate = smi_unary(build, SMI_OP_TANH, x);
    smi_node *y = smi_matmul(build, smi_multiply(build, x, gate), INPUT(8, 5));
    smi_node *slope = smi_fma(build, x, chain(gate, 2), gate);
    smi_node *gradient = smi_multiply(build, smi_matmul(build, y, INPUT(5, 8)), slope);
    test_lower(NODES(y, gradient));
    EXPECT_KERNELS(3);
    cr_expect_eq(lowered.intermediates, 2, "%s", lowered.text);
}

Test(fusion, a_mask_is_taken_from_an_activation_that_is_stored_anyway) {
    smi_node *x = test_relu(smi_add(build, smi_matmul(build, INPUT(6, 4), INPUT(4, 8)), INPUT(8)));
    smi_node *y = smi_matmul(build, x, INPUT(8, 8));
    smi_node *closed = smi_binary_constant(build, SMI_OP_LESS_EQUAL, x, 0);
    test_lower(NODES(smi_select(build, closed, smi_constant_like(build, y, 0), y)));
    EXPECT_KERNELS(2);
    cr_expect_eq(lowered.intermediates, 1, "%s", lowered.text);
}

Test(fusion, values_of_one_source_that_meet_again_are_not_stored) {
    smi_node *x = INPUT(6, 8);
    smi_node *once = smi_unary(build, SMI_OP_TANH, x), *twice = smi_unary(build, SMI_OP_EXP, once);
    smi_node *first = smi_fma(build, once, twice, x), *second = smi_divide(build, twice, x);
    test_lower(NODES(smi_fma(build, first, INPUT(6, 8), second)));
    expect_one_kernel_storing_only_outputs();
}

Test(fusion, a_costly_value_is_not_repeated_under_a_broadcast) {
    test_lower(NODES(smi_add(build, INPUT(6, 8), smi_unary(build, SMI_OP_EXP, INPUT(8)))));
    EXPECT_KERNELS(2);
}

Test(fusion, a_view_that_is_not_affine_is_stored) {
    smi_node *twisted = TRANSPOSE(RESHAPE(TRANSPOSE(INPUT(2, 3), 1, 0), 2, 3), 1, 0);
    test_lower(NODES(test_relu(twisted)));
    EXPECT_KERNELS(2);
}

Test(fusion, a_lookup_fuses_with_its_indices_and_its_consumer) {
    smi_node *tokens = smi_convert(build, smi_input(build, TYPE(SM_I32, 6, 1)), SM_I64);
    smi_node *index = smi_broadcast(build, tokens, 2, LENGTHS(6, 8));
    smi_node *rows = smi_gather(build, TRANSPOSE(INPUT(8, 50), 1, 0), 1, &index);
    test_lower(NODES(test_normalize(rows, 2)));
    expect_one_kernel_storing_only_outputs();
}

Test(fusion, the_parts_of_a_concatenation_are_computed_where_they_go) {
    smi_node *product = smi_matmul(build, INPUT(6, 4), INPUT(4, 5));
    test_lower(NODES(smi_concatenate(build, NODES(test_gelu(INPUT(6, 3)), product), 1)));
    EXPECT_KERNELS(2);
    cr_expect_eq(lowered.plan->workspace_bytes, 0);
}

Test(fusion, half_types_round_after_every_op) {
    smi_node *x = smi_input(build, TYPE(SM_F16, 4));
    test_lower(NODES(smi_multiply(build, smi_add(build, x, x), x)));
    int roundings = 0;
    for (const char *at = lowered.text; (at = strstr(at, " f16 = convert")); at++)
        roundings++;
    cr_expect_eq(roundings, 2, "%s", lowered.text);
}

Test(fusion, no_kernel_has_more_buffers_than_the_back_end_allows) {
    smi_node *roots[20] = {smi_matmul(build, INPUT(6, 4), INPUT(4, 8))};
    for (size_t i = 1; i < SMI_COUNT(roots); i++)
        roots[i] = smi_fma(build, test_gelu(roots[i - 1]), INPUT(8), INPUT(6, 8));
    for (uint32_t limit = 4; limit < 12; limit++) {
        lowered.options.max_arguments = limit;
        test_lower(SMI_COUNT(roots), roots);
        for (uint32_t number = 0; number < lowered.plan->command_count; number++)
            cr_expect_leq(lowered.plan->commands[number].argument_count, limit);
    }
}
