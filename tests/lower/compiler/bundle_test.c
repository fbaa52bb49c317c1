/* Many small copies share a kernel. */
#include "tests/lower/lowered.h"
#include "tests/support/support.h"

LOWERING_SUITE(bundles);

enum { BUNDLE = 63, BUNDLES = 10, COUNT = BUNDLES * BUNDLE };

static smi_node *parts[COUNT];

static smi_node *stack_of_inputs(void) {
    for (size_t i = 0; i < COUNT; i++)
        parts[i] = RESHAPE(INPUT(16), 1, 16);
    return smi_concatenate(build, COUNT, parts, 0);
}

static void lower_rows_of(smi_node *x) {
    for (int64_t i = 0; i < COUNT; i++)
        parts[i] = RESHAPE(smi_slice_axis(build, x, 0, i, 1), 16);
    test_lower(COUNT, parts);
}

Test(bundles, a_stack_of_small_inputs_takes_few_commands_which_share_their_kernel) {
    lowered.options.max_displacements = 8;
    test_lower(NODES(stack_of_inputs()));
    cr_expect_eq(lowered.plan->command_count, BUNDLES);
    cr_expect_leq(lowered.plan->kernels.count, 2); /* the first begins at 0 */
    cr_expect_eq(lowered.plan->workspace_bytes, 0);
}

Test(bundles, so_do_the_small_slices_of_a_value) {
    lowered.options.max_displacements = 8;
    lower_rows_of(INPUT(COUNT, 16));
    cr_expect_eq(lowered.plan->command_count, BUNDLES);
    cr_expect_leq(lowered.plan->kernels.count, 2);
}

Test(bundles, rows_that_are_joined_in_no_order_share_a_kernel_too) {
    lowered.options.max_displacements = 8;
    smi_node *x = INPUT(1301, 16);
    for (int64_t i = 0; i < COUNT; i++)
        parts[i] = smi_slice_axis(build, x, 0, (i + 1) * (i + 1) % 1301, 1);
    test_lower(NODES(smi_concatenate(build, COUNT, parts, 0)));
    cr_expect_eq(lowered.plan->command_count, BUNDLES);
    cr_expect_leq(lowered.plan->kernels.count, 2);
}

Test(bundles, each_slice_may_take_the_buffer_of_an_input_that_was_stacked) {
    lower_rows_of(test_softmax(stack_of_inputs(), 1));
    cr_assert_eq(lowered.compilation.sharings.count, COUNT);
    bool is_offered[COUNT] = {0};
    for (size_t i = 0; i < COUNT; i++) {
        cr_expect_not(is_offered[lowered.compilation.sharings.items[i].input]);
        is_offered[lowered.compilation.sharings.items[i].input] = true;
    }
}

Test(bundles, none_has_more_buffers_than_the_back_end_allows) {
    for (uint32_t limit = 4; limit < 12; limit++) {
        lowered.options.max_arguments = limit;
        lower_rows_of(test_softmax(stack_of_inputs(), 1));
        cr_expect_lt(lowered.plan->command_count, 2 * COUNT);
        for (uint32_t number = 0; number < lowered.plan->command_count; number++)
            cr_expect_leq(lowered.plan->commands[number].argument_count, limit);
    }
}

Test(bundles, the_rows_of_many_large_values_do_not_keep_them_all_alive) {
    smi_node *w = INPUT(16, 16);
    for (size_t i = 0; i < BUNDLE; i++)
        parts[i] = smi_slice_axis(build, smi_matmul(build, INPUT(1024, 16), w), 0, 5, 1);
    test_lower(NODES(smi_concatenate(build, BUNDLE, parts, 0)));
    cr_expect_eq(lowered.plan->workspace_bytes, sizeof(float[1024][16]));
}

/* Splits a value, keeps the parts, and joins them in another order with some of them twice. */
static void shuffle(sm_device *device, sm_dtype dtype, int64_t axis, int64_t width) {
    enum { PARTS = 70, OTHER = 3 };
    int64_t lengths[PARTS], dims[] = {OTHER, OTHER};
    dims[axis] = PARTS * width;
    double values[PARTS * 2 * OTHER], expected[PARTS * 2 * OTHER];
    size_t size = (size_t)(dims[0] * dims[1]);
    for (size_t i = 0; i < size; i++) {
        int64_t stride = axis == 0 ? OTHER : 1, at = (int64_t)i / stride % dims[axis];
        int64_t part = at / width;
        values[i] = (double)i;
        expected[i] = (double)((int64_t)i + (part * part % PARTS - part) * width * stride);
    }
    for (size_t i = 0; i < PARTS; i++)
        lengths[i] = width;
    sm_tensor pieces[PARTS], shuffled[PARTS];
    sm_tensor x = test_tensor(device, dtype, SM_DIMS(dims[0], dims[1]), size, values);
    REQUIRE_OK(sm_split(x, (sm_dims){.count = PARTS, .values = lengths}, axis, pieces));
    for (size_t i = 0; i < PARTS; i++)
        shuffled[i] = pieces[i * i % PARTS];
    for (size_t i = 0; i < PARTS; i++)
        sm_keep(pieces[i]);
    sm_tensor at_once = sm_keep(sm_concat(PARTS, shuffled, axis));
    REQUIRE_OK(sm_mark_step(device));
    EXPECT_ARRAY(at_once, 0, size, expected);
    EXPECT_ARRAY(sm_concat(PARTS, shuffled, axis), 0, size, expected);
    EXPECT_ARRAY(sm_concat(PARTS, pieces, axis), 0, size, values);
    for (size_t i = 0; i < PARTS; i++)
        sm_release(pieces[i]);
    sm_release(at_once);
}

Test(bundles, every_part_arrives_in_its_place) {
    FOR_EACH_DEVICE(device) {
        shuffle(device, SM_F32, 0, 2);
        shuffle(device, SM_F32, 1, 2);
        shuffle(device, SM_F16, 1, 1);
    }
}
