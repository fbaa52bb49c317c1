/* Long steps take memory and time in proportion to their job. Time is judged by the bytes that the
 * kernels and the copies move. */
#include "tests/support/support.h"

enum { WIDTH = 32, ROW_BYTES = WIDTH * sizeof(float), MATRIX_BYTES = WIDTH * ROW_BYTES };
enum { MOST_RESULTS = 5, SHORT = 20, LONG = 200 };

/* Traces a program of `count` terms, and returns the number of its results. */
typedef size_t program(sm_device *device, int64_t count, sm_tensor *results);

typedef struct {
    int64_t planned, moved, kernels;
} cost;

static test_generator generator;

static sm_tensor noise(sm_device *device, sm_dims shape) {
    return test_random_tensor(device, SM_F32, shape, &generator, -0.3, 0.3);
}

static sm_tensor places(sm_device *device, int64_t count, int64_t limit) {
    return test_random_tensor(device, SM_I64, SM_DIMS(count), &generator, 0, (double)limit - 1);
}

static sm_tensor total(sm_tensor x) {
    return sm_sum(x, SM_ALL_AXES, false);
}

static sm_tensor plus(sm_tensor sum, sm_tensor term) {
    return sum.id ? sm_add(sum, term) : term;
}

static size_t differentiate(sm_tensor loss, size_t count, const sm_tensor *inputs,
                            sm_tensor *results) {
    REQUIRE_OK(sm_grad(loss, count, inputs, results));
    return count;
}

static size_t trace(program *traced, sm_device *device, int64_t count, sm_tensor *results) {
    generator = (test_generator){1};
    size_t result_count = traced(device, count, results);
    for (size_t i = 0; i < result_count; i++)
        sm_keep(results[i]);
    REQUIRE_OK(sm_mark_step(device));
    REQUIRE_OK(sm_sync(device));
    REQUIRE_OK(sm_wait(device));
    return result_count;
}

static cost cost_of(program *traced, int64_t count) {
    sm_device *device = test_open("cpu");
    sm_tensor results[MOST_RESULTS];
    trace(traced, device, count, results);
    sm_hash hash;
    cr_assert_eq(sm_synced_hashes(device, sm_step_count(device) - 1, &hash, 1), 1);
    sm_graph *graph = NULL;
    sm_graph_info info = {sizeof info};
    REQUIRE_OK(sm_synced_graph(device, hash, &graph));
    REQUIRE_OK(sm_graph_describe(graph, &info));
    cost found = {(int64_t)info.planned_bytes, sm_counter(device, "bytes_copied"),
                  (int64_t)info.kernel_count};
    for (size_t number = 0; number < info.kernel_count; number++) {
        sm_kernel_info kernel = {sizeof kernel};
        REQUIRE_OK(sm_graph_kernel(graph, number, &kernel));
        found.moved += (int64_t)kernel.bytes;
    }
    sm_graph_release(graph);
    test_close(device);
    return found;
}

static void expect_reference_values(program *traced) {
    sm_device *reference = test_open("ref:1");
    sm_tensor expected[MOST_RESULTS], results[MOST_RESULTS];
    size_t count = trace(traced, reference, SHORT, expected);
    FOR_EACH_DEVICE(device) {
        trace(traced, device, SHORT, results);
        for (size_t i = 0; i < count; i++)
            EXPECT_SAME(results[i], expected[i], 1e-4);
    }
    test_close(reference);
}

/* The workspace may have `fixed` bytes, and `per_term` more for each term. */
static cost expect_in_proportion(program *traced, int64_t fixed, int64_t per_term) {
    expect_reference_values(traced);
    cost shorter = cost_of(traced, SHORT), longer = cost_of(traced, LONG);
    cr_expect_leq(longer.planned, fixed + LONG * per_term, "%lld bytes are planned",
                  (long long)longer.planned);
    cr_expect_leq(longer.moved, shorter.moved * (LONG / SHORT + 1), "%lld bytes move, then %lld",
                  (long long)shorter.moved, (long long)longer.moved);
    return longer;
}

/* ---- Long sums ---- */

static size_t shared_weight(sm_device *device, int64_t count, sm_tensor *results) {
    sm_tensor w = sm_watch(noise(device, SM_DIMS(WIDTH, WIDTH)));
    sm_tensor x = noise(device, SM_DIMS(1, WIDTH)), h = x;
    for (int64_t i = 0; i < count; i++)
        h = sm_tanh(sm_add(sm_matmul(h, w), x));
    return differentiate(total(h), 1, &w, results);
}

Test(long_steps, the_gradient_of_a_weight_that_is_used_many_times_adds_up_in_its_own_buffer) {
    cost found = expect_in_proportion(shared_weight, MATRIX_BYTES / 2, 2 * ROW_BYTES);
    cr_expect_leq(found.kernels, 3 * LONG);
}

/* The loss comes first, so that a walk from the results meets every forward pass before any
 * backward one. */
static size_t micro_batches(sm_device *device, int64_t count, sm_tensor *results) {
    sm_tensor parameters[MOST_RESULTS - 1], gradients[MOST_RESULTS - 1];
    for (int i = 0; i < MOST_RESULTS - 1; i++)
        parameters[i] = sm_watch(noise(device, i % 2 ? SM_DIMS(WIDTH) : SM_DIMS(WIDTH, WIDTH)));
    for (int i = 0; i < MOST_RESULTS; i++)
        results[i] = SM_NO_TENSOR;
    for (int64_t batch = 0; batch < count; batch++) {
        sm_tensor x = noise(device, SM_DIMS(WIDTH, WIDTH));
        sm_tensor hidden = sm_tanh(sm_linear(x, parameters[0], parameters[1]));
        sm_tensor loss = sm_cross_entropy(sm_linear(hidden, parameters[2], parameters[3]),
                                          places(device, WIDTH, WIDTH), NULL);
        differentiate(loss, MOST_RESULTS - 1, parameters, gradients);
        results[0] = plus(results[0], loss);
        for (int i = 1; i < MOST_RESULTS; i++)
            results[i] = plus(results[i], gradients[i - 1]);
    }
    return MOST_RESULTS;
}

Test(long_steps, one_micro_batch_ends_before_the_next_begins) {
    expect_in_proportion(micro_batches, 5 * MATRIX_BYTES, 4 * ROW_BYTES);
    for (int64_t count = 2; count <= 8; count++)
        cr_expect_leq(cost_of(micro_batches, count).planned, 5 * MATRIX_BYTES, "of %d", (int)count);
}

static size_t summed_parts(sm_device *device, int64_t count, sm_tensor *results) {
    sm_tensor w = noise(device, SM_DIMS(2, WIDTH));
    results[0] = SM_NO_TENSOR;
    for (int64_t i = 0; i < count; i++)
        results[0] = plus(results[0], total(sm_matmul(noise(device, SM_DIMS(WIDTH, 2)), w)));
    return 1;
}

Test(long_steps, the_parts_of_a_summed_loss_share_one_buffer) {
    expect_in_proportion(summed_parts, MATRIX_BYTES, 64);
}

/* In both, a walk from the result meets each step's input before the steps that precede it. */
static size_t inputs_first(sm_device *device, int64_t count, sm_tensor *results) {
    sm_tensor w = noise(device, SM_DIMS(WIDTH, WIDTH)), h = w, sum = w;
    for (int64_t i = 0; i < count; i++) {
        sm_tensor x = noise(device, SM_DIMS(WIDTH, WIDTH));
        h = sm_tanh(sm_add(sm_matmul(x, w), sm_matmul(h, w)));
        sum = sm_add(sm_matmul(sm_relu(sm_matmul(w, x)), w), sum);
    }
    results[0] = h;
    results[1] = sum;
    return 2;
}

Test(long_steps, what_a_step_of_a_recurrence_needs_is_made_no_sooner_than_that_step) {
    expect_in_proportion(inputs_first, 4 * MATRIX_BYTES, 0);
}

/* Neither is a plain sum, and the mean is read twice for each term. */
static size_t running_statistics(sm_device *device, int64_t count, sm_tensor *results) {
    sm_tensor *mean = &results[0], *highest = &results[1], rate = sm_scalar(device, SM_F32, 0.25);
    sm_tensor w = *mean = *highest = noise(device, SM_DIMS(WIDTH, WIDTH));
    for (sm_tensor h = w; count > 0; count--) {
        h = sm_tanh(sm_add(sm_matmul(h, w), w));
        *mean = sm_add(*mean, sm_multiply(sm_subtract(h, *mean), rate));
        *highest = sm_maximum(h, *highest);
    }
    return 2;
}

Test(long_steps, any_long_fold_takes_its_terms_as_they_are_made) {
    expect_in_proportion(running_statistics, 4 * MATRIX_BYTES, 0);
}

/* A softmax over chunks. Its tiny sum is rescaled by a factor that the large one needs too. */
static size_t online_softmax(sm_device *device, int64_t count, sm_tensor *results) {
    sm_tensor q = noise(device, SM_DIMS(WIDTH, 2)), mixed = q;
    sm_tensor highest = noise(device, SM_DIMS(WIDTH, 1)), weights = sm_exp(highest);
    for (int64_t i = 0; i < count; i++) {
        sm_tensor scores = sm_matmul(q, noise(device, SM_DIMS(2, WIDTH)));
        sm_tensor higher = sm_maximum(highest, sm_max(scores, SM_DIMS(1), true));
        sm_tensor p = sm_exp(sm_subtract(scores, higher));
        sm_tensor factor = sm_exp(sm_subtract(highest, higher));
        weights = sm_add(sm_multiply(weights, factor), sm_sum(p, SM_DIMS(1), true));
        mixed = sm_add(sm_multiply(mixed, factor), sm_matmul(p, noise(device, SM_DIMS(WIDTH, 2))));
        highest = higher;
    }
    results[0] = sm_divide(mixed, weights);
    return 1;
}

Test(long_steps, a_sum_of_tiny_terms_holds_up_no_other_work) {
    expect_in_proportion(online_softmax, 2 * MATRIX_BYTES, 6 * ROW_BYTES);
}

Test(long_steps, a_long_sum_has_the_same_bits_whichever_of_its_steps_are_kept) {
    sm_device *device = test_open("cpu");
    sm_tensor w = sm_keep(noise(device, SM_DIMS(WIDTH, WIDTH)));
    sm_tensor whole = SM_NO_TENSOR, stepwise = SM_NO_TENSOR;
    for (int i = 0; i < SHORT; i++) {
        sm_tensor x = noise(device, SM_DIMS(WIDTH, WIDTH)), term = sm_matmul(x, w);
        REQUIRE_OK(sm_sync_tensors(1, &term));
        stepwise = plus(stepwise, term);
        REQUIRE_OK(sm_sync_tensors(1, &stepwise));
        whole = plus(whole, sm_matmul(x, w));
    }
    EXPECT_SAME(whole, stepwise, 0);
    test_close(device);
}

static size_t elementwise_recurrence(sm_device *device, int64_t count, sm_tensor *results) {
    sm_tensor a = sm_watch(noise(device, SM_DIMS(WIDTH, WIDTH))), x = a;
    for (int64_t i = 0; i < count; i++)
        x = sm_tanh(sm_multiply(x, a));
    return differentiate(total(x), 1, &a, results);
}

Test(long_steps, a_sum_whose_terms_need_no_kernel_stays_fused) {
    cr_expect_eq(cost_of(elementwise_recurrence, SHORT).kernels, 1);
}

/* ---- Parts of one value ---- */

static size_t lookups(sm_device *device, int64_t count, sm_tensor *results) {
    sm_tensor inputs[] = {sm_watch(noise(device, SM_DIMS(4 * count, WIDTH))),
                          sm_watch(noise(device, SM_DIMS(WIDTH, WIDTH)))};
    sm_tensor h = noise(device, SM_DIMS(2, WIDTH));
    for (int64_t i = 0; i < count; i++)
        h = sm_tanh(
            sm_add(sm_embedding(places(device, 2, 4 * count), inputs[0]), sm_matmul(h, inputs[1])));
    return differentiate(total(h), 2, inputs, results);
}

Test(long_steps, the_gradients_of_many_lookups_add_into_one_table) {
    expect_in_proportion(lookups, MATRIX_BYTES, 6 * ROW_BYTES);
}

static bool starts_are_inputs;

/* Once with constant slices, and once with those whose starts come with the run. */
static void expect_slices_in_proportion(program *traced, int64_t fixed, int64_t per_term,
                                        int64_t kernels_per_term) {
    for (int round = 0; round < 2; round++) {
        starts_are_inputs = round;
        int64_t kernels = expect_in_proportion(traced, fixed, per_term).kernels;
        cr_expect_leq(kernels, kernels_per_term * LONG + 8, "%d kernels", (int)kernels);
    }
}

static sm_tensor rows(sm_tensor x, int64_t first, int64_t count) {
    sm_tensor start = sm_scalar_int(sm_device_of(x), SM_I64, first);
    if (starts_are_inputs)
        return sm_dynamic_slice(x, SM_DIMS(0), &start, SM_DIMS(count));
    return sm_slice(x, SM_DIMS(0), SM_DIMS(first), SM_DIMS(first + count), SM_DIMS(1));
}

static sm_tensor with_row(sm_tensor x, int64_t row, sm_tensor value) {
    sm_tensor start = sm_scalar_int(sm_device_of(x), SM_I64, row);
    if (starts_are_inputs)
        return sm_dynamic_update_slice(x, value, SM_DIMS(0), &start);
    return sm_update_slice(x, value, SM_DIMS(0), SM_DIMS(row), SM_DIMS(row + 1), SM_DIMS(1));
}

static size_t windows(sm_device *device, int64_t count, sm_tensor *results) {
    sm_tensor x = sm_watch(noise(device, SM_DIMS(count + 2, WIDTH))), loss = SM_NO_TENSOR;
    for (int64_t i = 0; i < count; i++)
        loss = plus(loss, total(sm_tanh(rows(x, i, 3))));
    return differentiate(loss, 1, &x, results);
}

Test(long_steps, the_gradients_of_overlapping_windows_add_into_one_buffer) {
    expect_slices_in_proportion(windows, 6 * ROW_BYTES, 0, 1);
}

static size_t rows_of_new_views(sm_device *device, int64_t count, sm_tensor *results) {
    sm_tensor x = sm_watch(noise(device, SM_DIMS(WIDTH * count))), loss = SM_NO_TENSOR;
    for (int64_t i = 0; i < count; i++) {
        sm_tensor view = sm_matrix_transpose(sm_reshape(x, SM_DIMS(WIDTH, count)));
        sm_tensor row = sm_astype(rows(sm_astype(view, SM_F16), i, 1), SM_F32);
        loss = plus(loss, total(sm_square(row)));
    }
    differentiate(loss, 1, &x, results);
    results[1] = sm_subtract(results[0], sm_add(x, x));
    return 2;
}

Test(long_steps, parts_add_into_one_buffer_though_each_was_read_through_a_view_of_its_own) {
    expect_slices_in_proportion(rows_of_new_views, 0, 2 * ROW_BYTES, 1);
    sm_device *device = test_open("cpu");
    sm_tensor results[MOST_RESULTS];
    trace(rows_of_new_views, device, SHORT, results);
    EXPECT_SAME(results[1], sm_zeros_like(results[1]), 1e-3); /* f16 has rounded x */
    test_close(device);
}

static size_t writes(sm_device *device, int64_t count, sm_tensor *results) {
    sm_tensor inputs[] = {sm_watch(noise(device, SM_DIMS(1, WIDTH))),
                          sm_watch(noise(device, SM_DIMS(count, WIDTH)))};
    sm_tensor x = noise(device, SM_DIMS(count, WIDTH));
    for (int64_t i = 0; i < count; i++)
        x = with_row(x, i, sm_multiply(inputs[0], rows(inputs[1], i, 1)));
    return differentiate(total(sm_square(x)), 2, inputs, results);
}

Test(long_steps, the_gradient_through_many_writes_copies_no_whole_value) {
    expect_slices_in_proportion(writes, 0, 4 * ROW_BYTES, 6);
}

/* The weight's gradient reads each row long after the next has been written. */
static size_t recurrence_in_one_tensor(sm_device *device, int64_t count, sm_tensor *results) {
    sm_tensor w = sm_watch(noise(device, SM_DIMS(WIDTH, WIDTH)));
    sm_tensor x = noise(device, SM_DIMS(count + 1, WIDTH));
    for (int64_t i = 1; i <= count; i++)
        x = with_row(x, i, sm_tanh(sm_add(sm_matmul(rows(x, i - 1, 1), w), rows(x, i, 1))));
    return differentiate(total(sm_square(x)), 1, &w, results);
}

Test(long_steps, rows_that_are_needed_later_do_not_keep_writes_from_working_in_place) {
    expect_slices_in_proportion(recurrence_in_one_tensor, MATRIX_BYTES, 5 * ROW_BYTES, 10);
}

static size_t scattered_writes(sm_device *device, int64_t count, sm_tensor *results) {
    sm_tensor v = sm_watch(noise(device, SM_DIMS(3, WIDTH)));
    sm_tensor x = noise(device, SM_DIMS(count, WIDTH));
    for (int64_t i = 0; i < count; i++)
        x = sm_scatter(x, v, SM_DIMS(0), (sm_tensor[]){places(device, 3, count)});
    return differentiate(total(sm_square(x)), 1, &v, results);
}

Test(long_steps, the_gradient_through_many_scatters_costs_what_they_touch) {
    expect_in_proportion(scattered_writes, MATRIX_BYTES, 6 * ROW_BYTES);
}
