/* A loop that reads its loss before taking gradients. */
#include "tests/device_arena/stepping.h"

#include <string.h>

enum { STEPS = 6, FORWARD_MATMULS = 2, BACKWARD_MATMULS = 3 };

typedef struct {
    double losses[STEPS], weights[8 * 3];
    int64_t matmuls[STEPS], compiles[STEPS], recomputed[STEPS];
    sm_hash read_hashes[STEPS];
} history;

static history train(const char *name, bool speculates) {
    sm_device *device = test_open(name);
    REQUIRE_OK(sm_set_speculation(device, speculates));
    test_generator generator = {5};
    sm_tensor w[] = {test_random_tensor(device, SM_F32, SM_DIMS(4, 8), &generator, -1, 1),
                     test_random_tensor(device, SM_F32, SM_DIMS(8, 3), &generator, -1, 1)};
    sm_watch(sm_keep(w[0])), sm_watch(sm_keep(w[1]));
    history seen = {0};
    for (int step = 0; step < STEPS; step++) {
        sm_tensor x = test_random_tensor(device, SM_F32, SM_DIMS(2, 4), &generator, -1, 1);
        sm_tensor hidden = sm_dropout(sm_gelu_tanh(sm_matmul(x, w[0])), 0.25, true), gradients[2];
        sm_tensor loss = sm_cross_entropy(sm_matmul(hidden, w[1]),
                                          TENSOR(device, SM_I32, SM_DIMS(2), 0, 2), NULL);
        seen.losses[step] = test_item(loss);
        REQUIRE_OK(sm_grad(loss, 2, w, gradients));
        for (int i = 0; i < 2; i++)
            sm_assign(w[i], sm_subtract(w[i], gradients[i]));
        STEP(device);
        seen.matmuls[step] = sm_counter(device, "matmuls_run");
        seen.compiles[step] = sm_counter(device, "compiles");
        seen.recomputed[step] = sm_counter(device, "nodes_recomputed");
        cr_expect_eq(sm_synced_hashes(device, (uint64_t)step, &seen.read_hashes[step], 1), 2);
    }
    cr_expect_eq(sm_counter(device, "values_speculated") > 0, speculates);
    EXPECT_COUNTER(device, "speculations_used", sm_counter(device, "values_speculated"));
    test_read(w[1], 24, seen.weights);
    test_close(device);
    return seen;
}

Test(speculation, from_the_third_step_nothing_runs_twice_or_compiles_and_no_bit_changes) {
    for (size_t i = 0; test_device_name(i); i++) {
        history on = train(test_device_name(i), true), off = train(test_device_name(i), false);
        for (int step = 2; step < STEPS; step++) {
            cr_expect_eq(on.matmuls[step] - on.matmuls[step - 1],
                         FORWARD_MATMULS + BACKWARD_MATMULS);
            cr_expect_eq(off.matmuls[step] - off.matmuls[step - 1],
                         2 * FORWARD_MATMULS + BACKWARD_MATMULS);
            cr_expect_eq(on.compiles[step], on.compiles[1]);
            cr_expect_eq(on.recomputed[step], on.recomputed[0]);
            cr_expect(test_same_hash(on.read_hashes[step], off.read_hashes[0]));
        }
        for (int step = 0; step < STEPS; step++)
            cr_expect_eq(on.losses[step], off.losses[step]);
        for (int j = 0; j < 24; j++)
            cr_expect_eq(on.weights[j], off.weights[j]);
    }
}

Test(speculation, a_wrong_guess_costs_memory_only_until_the_mark) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = sm_keep(VECTOR(device, 1, 2, 3));
        int64_t resting = 0;
        for (int step = 0; step < 4; step++) {
            sm_tensor inner = sm_square(x);
            EXPECT_VALUES(sm_sum(inner, SM_ALL_AXES, false), 14);
            if (step == 0)
                sm_assign(x, sm_sqrt(inner));
            STEP(device);
            if (step == 1)
                resting = sm_counter(device, "bytes_in_use");
        }
        EXPECT_COUNTER(device, "values_speculated", 3);
        EXPECT_COUNTER(device, "speculations_used", 0);
        EXPECT_COUNTER(device, "bytes_in_use", resting);
        char *text;
        REQUIRE_OK(sm_explain_compile(device, NULL, &text));
        cr_expect(strstr(text, "speculative sync now keeps 1 more"), "%s", text);
        sm_text_free(text);
    }
}

Test(speculation, a_step_with_several_reads_settles_in_its_second_pass_with_no_matmul_run_twice) {
    enum { LAYERS = 3, SETTLED = 2 };
    FOR_EACH_DEVICE(device) {
        sm_tensor w = sm_watch(sm_keep(TENSOR(device, SM_F32, SM_DIMS(2, 2), 1, 0, 0, 1)));
        sm_tensor gradient = sm_keep(VECTOR(device, 0));
        int64_t compiles = 0, recomputed = 0;
        for (int step = 0; step < SETTLED + 2; step++) {
            sm_tensor x = TENSOR(device, SM_F32, SM_DIMS(1, 2), 1, 2), total, slope;
            for (int layer = 0; layer < LAYERS; layer++) {
                x = sm_square(sm_matmul(x, w));
                total = sm_sum(x, SM_ALL_AXES, false);
                EXPECT_VALUES(total, 1 + (1 << (2 << layer)));
            }
            REQUIRE_OK(sm_grad(total, 1, &w, &slope));
            sm_assign(gradient, slope);
            STEP(device);
            EXPECT_VALUES(gradient, 14, 1312, 64, 3584);
            if (step < SETTLED) {
                compiles = sm_counter(device, "compiles");
                recomputed = sm_counter(device, "nodes_recomputed");
            }
        }
        EXPECT_COUNTER(device, "compiles", compiles);
        EXPECT_COUNTER(device, "nodes_recomputed", recomputed);
    }
}

typedef enum { ONLY_GUESSED, READ, HOSTED } fate;

/* The gradient of square(x) * x at 2, where x is watched after a read has computed the square. */
static sm_tensor late_gradient(sm_device *device, fate of_square) {
    for (int step = 0;; step++) {
        sm_tensor x = VECTOR(device, 2), square = sm_square(x), gradient;
        EXPECT_VALUES(sm_negative(square), -4);
        if (step < 2) {
            sm_keep(sm_multiply(square, x));
            STEP(device);
            continue;
        }
        if (of_square == READ)
            EXPECT_VALUES(square, 4);
        if (of_square == HOSTED)
            EXPECT_VALUES(sm_abs(sm_keep(square)), 4);
        sm_watch(x);
        sm_grad(sm_multiply(square, x), 1, &x, &gradient);
        return gradient;
    }
}

Test(speculation, a_late_watch_ends_the_same_with_and_without_it) {
    for (int speculates = 0; speculates < 2; speculates++) {
        for (fate of_square = ONLY_GUESSED; of_square <= HOSTED; of_square++) {
            sm_device *device = test_open("ref");
            REQUIRE_OK(sm_set_speculation(device, speculates));
            sm_tensor gradient = late_gradient(device, of_square);
            EXPECT_COUNTER(device, "values_speculated", 2L * speculates);
            EXPECT_ERROR(gradient, SM_ERROR_GRADIENT, "was watched after the loss used it");
            test_close(device);
        }
    }
}
