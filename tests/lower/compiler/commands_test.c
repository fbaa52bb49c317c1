/* The order of commands, what they do in place, and the memory that they take. */
#include "lower/compiler/lower.h"
#include "lower/plan/binder.h"
#include "tests/lower/lowered.h"
#include "tests/support/heap.h"

LOWERING_SUITE(commands);

static smi_node *set_row(smi_node *base, int64_t row, smi_node *update) {
    return smi_update_slice(build, base, update, LENGTHS(row, 0), NULL);
}

Test(commands, a_weight_is_updated_in_place_after_its_last_reader) {
    smi_node *weight = INPUT(8, 8);
    smi_node *upstream = INPUT(6, 8);
    smi_node *state[] = {weight, INPUT(8, 8), INPUT(8, 8)};
    test_adam(state, smi_matmul(build, TRANSPOSE(INPUT(6, 8), 1, 0), upstream), INPUT(1));
    smi_node *downstream = smi_matmul(build, upstream, TRANSPOSE(weight, 1, 0));
    test_lower(NODES(state[0], state[1], state[2], downstream));
    EXPECT_KERNELS(2);
    cr_expect(test_may_share(0, 0) && test_may_share(1, 1) && test_may_share(2, 5));
    cr_expect_eq(lowered.plan->commands[1].dependency_count, 1, "%s", lowered.text);
}

Test(commands, a_bias_is_updated_in_place_by_the_kernel_that_sums_its_gradient) {
    smi_node *gradient = RESHAPE(smi_reduce(build, SMI_OP_REDUCE_SUM, INPUT(6, 8), 1), 8);
    test_lower(NODES(smi_subtract(build, INPUT(8), gradient)));
    EXPECT_KERNELS(1);
    cr_expect(test_may_share(0, 0));
}

Test(commands, nothing_is_shared_that_another_point_still_reads) {
    smi_node *x = INPUT(8, 8);
    smi_node *bias = INPUT(8, 1);
    smi_node *shifted[] = {smi_slice_axis(build, x, 0, 1, 7), INPUT(1, 8)};
    smi_node *roots[] = {
        smi_add(build, x, TRANSPOSE(x, 1, 0)),
        smi_matmul(build, x, x),
        smi_concatenate(build, 2, shifted, 0),
        smi_add(build, bias, smi_reduce(build, SMI_OP_REDUCE_SUM, smi_add(build, x, bias), 2)),
    };
    for (size_t i = 0; i < SMI_COUNT(roots); i++) {
        test_lower(1, &roots[i]);
        cr_expect_eq(lowered.compilation.sharings.count, 0, "%s", lowered.text);
    }
}

Test(commands, an_output_may_take_an_input_that_is_no_longer_read) {
    smi_node *hidden = smi_matmul(build, INPUT(6, 8), INPUT(8, 3));
    test_lower(NODES(smi_matmul(build, hidden, INPUT(3, 8))));
    cr_expect(test_may_share(0, 0));
}

Test(commands, a_chain_of_updates_copies_only_what_sharing_makes_free) {
    smi_node *cache = INPUT(100, 8);
    for (int64_t row = 1; row < 5; row++) {
        smi_node *previous = smi_slice_axis(build, cache, 0, row - 1, 1);
        cache = set_row(cache, row, test_gelu(previous));
    }
    test_lower(NODES(cache));
    cr_expect_eq(lowered.copies, 1, "%s", lowered.text);
    cr_expect(test_may_share(0, 0), "%s", lowered.text);
    cr_expect_leq(lowered.plan->workspace_bytes, SMI_ALIGNMENT);
}

Test(commands, an_update_waits_for_the_readers_of_the_old_value) {
    smi_node *cache = INPUT(100, 8);
    smi_node *updated = set_row(cache, 3, INPUT(1, 8));
    test_lower(NODES(updated, smi_reduce(build, SMI_OP_REDUCE_SUM, cache, 1)));
    cr_expect(test_may_share(0, 0), "%s", lowered.text);
}

Test(commands, a_reshaped_result_is_not_copied) {
    smi_node *x = INPUT(6, 8);
    smi_node *sums = smi_build(build, SMI_OP_SCAN_SUM, smi_node_type(x), 1, &x, 1, LENGTHS(1));
    test_lower(NODES(RESHAPE(sums, 48)));
    cr_expect(lowered.plan->command_count == 1 && lowered.plan->workspace_bytes == 0);
}

static smi_node *matmul_chain(int length) {
    smi_node *x = INPUT(16, 16);
    for (int i = 0; i < length; i++)
        x = smi_matmul(build, x, INPUT(16, 16));
    return x;
}

Test(commands, a_chain_of_products_lives_in_two_buffers) {
    static const int lengths[] = {100, 5000}; /* one for each way of packing */
    for (size_t i = 0; i < SMI_COUNT(lengths); i++) {
        test_lower(NODES(matmul_chain(lengths[i])));
        cr_expect_eq(lowered.plan->workspace_bytes, 2 * sizeof(float[16][16]));
    }
}

Test(commands, what_frees_memory_runs_as_soon_as_it_can) {
    enum { DEPTH = 20 };
    smi_node *roots[DEPTH];
    smi_node *x = INPUT(64, 16);
    smi_node *rate = smi_unary(build, SMI_OP_EXP, test_scalar());
    for (int i = DEPTH; i-- > 0;) {
        x = smi_matmul(build, x, INPUT(16, 16));
        roots[i] = smi_multiply(build, smi_matmul(build, TRANSPOSE(x, 1, 0), x), rate);
    }
    test_lower(DEPTH, roots);
    cr_expect_eq(lowered.plan->workspace_bytes, 2 * sizeof(float[64][16]) + SMI_ALIGNMENT);
}

Test(commands, those_that_differ_only_in_buffers_scalars_and_nodes_share_a_kernel) {
    smi_node *x = INPUT(16, 16);
    for (int i = 0; i < 100; i++)
        x = smi_multiply(build, smi_matmul(build, x, INPUT(16, 16)), test_scalar());
    test_lower(NODES(x));
    EXPECT_KERNELS(100);
    cr_assert_eq(lowered.plan->kernels.count, 1);
    const smi_command *commands = lowered.plan->commands;
    for (uint32_t i = 1; i < 100; i++)
        cr_expect(commands[i].scalars[0] == i && commands[i].nodes[0] > commands[i - 1].nodes[0]);
}

static size_t allocations_left;

static bool allow_some(size_t bytes) {
    (void)bytes;
    return allocations_left-- != 0;
}

Test(commands, any_allocation_can_fail) {
    smi_node *hidden = test_relu(TRANSPOSE(matmul_chain(3), 1, 0));
    smi_node *updated = set_row(test_softmax(hidden, 2), 1, INPUT(1, 16));
    test_lower(NODES(updated, updated, smi_concatenate(build, NODES(hidden, updated), 0)));
    size_t failures = 0;
    for (sm_status status = SM_ERROR_MEMORY; status != SM_OK; failures++) {
        sm_compilation compilation = {.graph = lowered.graph};
        smi_plan *plan = NULL;
        allocations_left = failures;
        test_set_gate(allow_some);
        status = smi_lower(lowered.graph, &lowered.options, &compilation, &plan);
        test_set_gate(NULL);
        cr_assert(status == SM_OK ? plan->command_count == lowered.plan->command_count
                                  : status == SM_ERROR_MEMORY && !plan,
                  "%s", smi_error_text());
        smi_plan_free(plan);
        smi_compilation_free(&compilation);
    }
    cr_expect_gt(failures, 50);
}

Test(commands, only_those_whose_buffers_moved_are_bound_again) {
    enum { LENGTH = 100 };
    test_lower(NODES(matmul_chain(LENGTH)));
    sm_buffer buffers[LENGTH + 2];
    for (size_t i = 0; i < SMI_COUNT(buffers); i++)
        buffers[i] = (sm_buffer){.id = i + 1};
    sm_bindings bindings = {.inputs = buffers + 1, .outputs = buffers, .workspace.id = 1000};
    smi_counters counters = {0};
    sm_execution execution = {.counters = &counters};
    smi_binder *binder = NULL;
    cr_assert_eq(smi_binder_create(lowered.plan, &binder), SM_OK);
    cr_expect_eq(smi_binder_prepare(binder, &bindings).command_count, LENGTH);
    smi_binder_commit(binder, &execution);
    cr_expect_eq(smi_binder_prepare(binder, &bindings).command_count, 0);
    smi_binder_commit(binder, &execution);

    /* An update that is not committed is listed again, even if its buffer has moved back. */
    buffers[1].id += 500;
    cr_expect_eq(smi_binder_prepare(binder, &bindings).command_count, 1);
    buffers[1].id -= 500;
    buffers[0].id += 500;
    smi_rebinding moved = smi_binder_prepare(binder, &bindings);
    cr_assert_eq(moved.command_count, 2);
    cr_expect(moved.commands[0] == 0 && moved.commands[1] == LENGTH - 1);
    smi_binder_commit(binder, &execution);
    cr_expect_eq(smi_counter_get(&counters, SMI_COUNTER_COMMANDS_REBOUND), LENGTH + 2);
    smi_binder_free(binder);
}
