/* Dynamic slices and updates become windows. They cost no kernel and no memory of their own, and
 * every back end gives zeros outside them. */
#include "tests/lower/lowered.h"
#include "tests/support/support.h"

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

/* ---- Values, on each back end directly ---- */

/* 1, 2, 3 and so on. */
static smi_node *counting(smi_type type) {
    float *numbers = smi_allocate((size_t)smi_type_size(type), sizeof *numbers);
    cr_assert(numbers);
    for (int64_t i = 0; i < smi_type_size(type); i++)
        numbers[i] = (float)(i + 1);
    smi_node *input = test_trace_input(&lowered.trace, type, numbers);
    smi_free(numbers);
    return input;
}

static void expect_run(test_backend backend, smi_node *root, bool strays, const float *expected) {
    test_run run = test_backend_run(backend, &lowered.trace, 1, &root, NULL);
    cr_assert(run.status == SM_OK && !run.offence, "%s", smi_error_text());
    cr_expect_eq(run.index_fault, strays, "on %s", backend.backend->name);
    cr_expect_eq(test_first_difference(smi_node_type(root), run.outputs[0], expected), -1, "on %s",
                 backend.backend->name);
    test_run_free(&run);
}

/* Reads and writes three elements of five, from a start that has this value. */
static void expect_window_at(test_backend backend, smi_node *start, int64_t value) {
    enum { LENGTH = 5, WINDOW = 3 };
    int64_t first = value < 0 ? value + LENGTH : value;
    float read[WINDOW] = {0}, written[LENGTH] = {1, 2, 3, 4, 5};
    for (int64_t i = 0; i < WINDOW; i++) {
        if (first >= -i && first < LENGTH - i) {
            read[i] = written[first + i];
            written[first + i] = (float)(-1 - i);
        }
    }
    bool strays = first < 0 || first > LENGTH - WINDOW;
    smi_node *x = counting(TYPE(SM_F32, LENGTH));
    smi_node *update = smi_unary(build, SMI_OP_NEGATE, counting(TYPE(SM_F32, WINDOW)));
    expect_run(backend, window_at(x, 0, start, WINDOW), strays, read);
    expect_run(backend, smi_dynamic_update_slice(build, x, update, 1, &start), strays, written);
}

static void expect_windows_at_every_start(test_backend backend) {
    for (sm_dtype dtype = SM_I8; dtype <= SM_I64; dtype++) {
        for (int64_t value = -9; value <= 6; value++) {
            uint64_t bits = smi_bits_from_integer(dtype, value);
            expect_window_at(backend, smi_scalar(build, dtype, bits, SMI_ROLE_USER), value);
            expect_window_at(backend, test_trace_input(&lowered.trace, (smi_type){dtype}, &bits),
                             value);
        }
    }
    expect_window_at(backend, smi_scalar(build, SM_I64, INT64_MAX, SMI_ROLE_USER), INT64_MAX);
    expect_window_at(backend, smi_scalar(build, SM_I64, UINT64_C(1) << 63, SMI_ROLE_USER),
                     INT64_MIN);
    expect_window_at(backend, smi_scalar(build, SM_U64, UINT64_MAX, SMI_ROLE_USER), INT64_MAX);
}

Test(windows, read_zeros_and_skip_writes_outside_for_any_start) {
    expect_windows_at_every_start(test_backend_decomposing());
    for (size_t index = 0; test_device_name(index); index++) {
        test_backend backend = test_backend_open(test_device_name(index));
        expect_windows_at_every_start(backend);
        test_backend_close(backend);
    }
}

/* The compiler computes such a window alone, from windows of the operands. */
Test(windows, the_window_of_an_expression_is_zero_outside_too) {
    enum { ROWS = 4096 };
    smi_node *sum = smi_add(build, counting(TYPE(SM_F32, ROWS, 1, 2)), counting(TYPE(SM_F32, 2)));
    smi_node *y = RESHAPE(smi_unary(build, SMI_OP_NEGATE, sum), ROWS, 2, 1);
    for (size_t index = 0; test_device_name(index); index++) {
        test_backend backend = test_backend_open(test_device_name(index));
        for (int64_t length = 1; length <= 2; length++) {
            for (int64_t first = ROWS - 2; first <= ROWS; first++) {
                float expected[4] = {0};
                for (int64_t i = 0; i < 2 * length && first + i / 2 < ROWS; i++)
                    expected[i] = (float)-((2 * first + i + 1) + (i % 2 + 1));
                smi_node *start = smi_scalar(build, SM_I64, (uint64_t)first, SMI_ROLE_USER);
                expect_run(backend, window_at(y, 0, start, length), first + length > ROWS,
                           expected);
            }
        }
        test_backend_close(backend);
    }
}
