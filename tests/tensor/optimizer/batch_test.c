/* Very many small parameters are updated in batches. */
#include "base/compiler.h"
#include "tests/support/heap.h"
#include "tests/support/support.h"

#include <math.h>
#include <stdio.h>

enum { COUNT = 1100, HALF = COUNT / 2, STEPS = 3 };

typedef enum { ADAMW, NAMED_ADAMW, SGD } optimizer_kind;

static sm_optimizer *create(optimizer_kind kind, size_t count, const sm_tensor *parameters) {
    static char texts[COUNT][sizeof "p18446744073709551615"];
    const char *names[COUNT];
    for (size_t i = 0; kind == NAMED_ADAMW && i < count; i++) {
        snprintf(texts[i], sizeof texts[i], "p%zu", i);
        names[i] = texts[i];
    }
    sm_adamw_options adamw = {sizeof adamw, .weight_decay = 0.1,
                              .names = kind == NAMED_ADAMW ? names : NULL};
    sm_sgd_options sgd = {sizeof sgd, 0.8, 0.1, .nesterov = true};
    sm_optimizer *optimizer;
    REQUIRE_OK(kind == SGD ? sm_sgd_create(count, parameters, &sgd, &optimizer)
                           : sm_adamw_create(count, parameters, &adamw, &optimizer));
    return optimizer;
}

/* Of several types in turn, with a few that are too rare or too large for a batch. */
static sm_tensor example(sm_device *device, size_t index, double phase) {
    static const int64_t dims[] = {2, 3, 1, 513};
    sm_dims shape = {.count = index % 3, .values = dims};
    if (index % 100 == 0)
        shape = (sm_dims){.count = 3 + index / 100 % 2, .values = dims};
    double values[2 * 3 * 513];
    size_t size = 1;
    for (size_t axis = 0; axis < shape.count; axis++)
        size *= (size_t)dims[axis];
    for (size_t i = 0; i < size; i++)
        values[i] = phase + (double)((index * 7 + i * 3) % 23) / 11 - 1;
    return test_tensor(device, index % 2 ? SM_F32 : SM_BF16, shape, size, values);
}

/* One optimizer of all parameters against two of half each, which are too few for batches. */
static void expect_the_same_bits(sm_device *device, optimizer_kind kind) {
    static sm_tensor together[COUNT], apart[COUNT], gradients[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        together[i] = sm_keep(example(device, i, 0));
        apart[i] = sm_keep(example(device, i, 0));
    }
    sm_optimizer *whole = create(kind, COUNT, together);
    sm_optimizer *halves[] = {create(kind, HALF, apart), create(kind, HALF, apart + HALF)};
    for (size_t step = 0; step < STEPS; step++) {
        for (size_t i = 0; i < COUNT; i++)
            gradients[i] =
                step == 1 && i % 97 == 0 ? SM_NO_TENSOR : example(device, i, 0.3 * (double)step);
        sm_tensor rate = sm_scalar(device, SM_F32, 0.1);
        REQUIRE_OK(sm_optimizer_step(whole, COUNT, gradients, rate));
        REQUIRE_OK(sm_optimizer_step(halves[0], HALF, gradients, rate));
        REQUIRE_OK(sm_optimizer_step(halves[1], HALF, gradients + HALF, rate));
        REQUIRE_OK(sm_mark_step(device));
        REQUIRE_OK(sm_sync(device));
    }
    static sm_tensor state[2 * COUNT + 1], half_state[2 * HALF + 1];
    size_t moments = sm_optimizer_state(whole, NULL, state, SMI_COUNT(state)) / COUNT;
    for (size_t half = 0; half < 2; half++) {
        sm_optimizer_state(halves[half], NULL, half_state, SMI_COUNT(half_state));
        for (size_t i = 0; i < moments * HALF; i++)
            EXPECT_SAME(state[half * moments * HALF + i], half_state[i], 0);
        sm_optimizer_destroy(halves[half]);
    }
    sm_optimizer_destroy(whole);
    for (size_t i = 0; i < COUNT; i++) {
        EXPECT_SAME(together[i], apart[i], 0);
        sm_release(together[i]);
        sm_release(apart[i]);
    }
}

Test(batches, parameters_and_state_get_the_bits_that_they_would_get_alone) {
    sm_device *device = test_open("cpu");
    for (optimizer_kind kind = ADAMW; kind <= SGD; kind++)
        expect_the_same_bits(device, kind);
    test_close(device);
}

static int64_t most_heap;

static bool note_heap(size_t bytes) {
    (void)bytes;
    most_heap = SMI_MAX(most_heap, test_heap_bytes());
    return true;
}

Test(batches, a_small_parameter_takes_a_few_kibibytes_and_a_fraction_of_a_kernel) {
    enum { MANY = 12000 };
    static sm_tensor parameters[MANY];
    sm_device *device = test_open("cpu");
    int64_t before = test_heap_bytes(), buffers = 0;
    test_set_gate(note_heap);
    for (size_t i = 0; i < MANY; i++)
        parameters[i] =
            sm_watch(sm_keep(sm_from_host(device, SM_F32, SM_DIMS(16), (float[16]){1})));
    sm_optimizer *optimizer = create(ADAMW, MANY, parameters);
    for (int step = 0; step < STEPS; step++) {
        buffers = sm_counter(device, "buffers_allocated");
        sm_tensor loss = sm_sum(sm_tanh(sm_stack(MANY, parameters, 0)), SM_ALL_AXES, false);
        REQUIRE_OK(
            sm_optimizer_minimize(optimizer, loss, sm_scalar(device, SM_F32, 0.1), INFINITY));
        REQUIRE_OK(sm_mark_step(device));
        REQUIRE_OK(sm_sync(device));
        REQUIRE_OK(sm_wait(device));
    }
    test_set_gate(NULL);
    cr_expect_lt((most_heap - before) / MANY, 7 << 10, "%lld bytes",
                 (long long)(most_heap - before) / MANY);
    cr_expect_lt(sm_counter(device, "kernels_run"), STEPS * MANY / 4);
    cr_expect_eq(sm_counter(device, "buffers_allocated"), buffers);
    cr_expect_eq(sm_counter(device, "compiles"), 2);
    cr_expect_eq(sm_counter(device, "cache_evictions"), 1); /* the first step's program */
    sm_optimizer_destroy(optimizer);
    for (size_t i = 0; i < MANY; i++)
        sm_release(parameters[i]);
    test_close(device);
}
