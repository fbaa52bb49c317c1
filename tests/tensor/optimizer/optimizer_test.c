/* Optimizers against their textbook rules, their state, and what a step compiles to. */
#include "tests/support/support.h"

#include <math.h>

enum { STEPS = 6 };

static double rate_at(int step) {
    return 0.1 / (step + 1);
}

/* One step of minimizing the sum of cos(w), whose gradient is -sin(w). */
static void train(sm_optimizer *optimizer, sm_tensor w, int step) {
    sm_device *device = sm_device_of(w);
    sm_tensor gradient;
    sm_grad(sm_sum(sm_cos(w), SM_ALL_AXES, false), 1, &w, &gradient);
    sm_optimizer_step(optimizer, 1, &gradient, sm_scalar(device, SM_F64, rate_at(step)));
    REQUIRE_OK(sm_mark_step(device));
    REQUIRE_OK(sm_sync(device));
}

static sm_tensor weight(sm_device *device, sm_dtype dtype) {
    return sm_watch(sm_keep(TENSOR(device, dtype, SM_DIMS(1), 0.75)));
}

static void expect_training(sm_optimizer *optimizer, sm_tensor w, double expected,
                            double tolerance) {
    REQUIRE_OK(sm_mark_step(sm_device_of(w)));
    for (int step = 0; step < STEPS; step++)
        train(optimizer, w, step);
    EXPECT_NEAR(w, tolerance, expected);
    sm_optimizer_destroy(optimizer);
    sm_release(w);
}

Test(optimizer, sgd_follows_its_rule) {
    static const sm_sgd_options cases[] = {{sizeof *cases},
                                           {sizeof *cases, .momentum = 0.9},
                                           {sizeof *cases, .weight_decay = 0.1},
                                           {sizeof *cases, 0.8, 0.1, .nesterov = true}};
    for (const sm_sgd_options *options = cases; options < cases + 4; options++) {
        double expected = 0.75, velocity = 0;
        for (int step = 0; step < STEPS; step++) {
            double slope = -sin(expected) + options->weight_decay * expected;
            velocity = options->momentum * velocity + slope;
            expected -= rate_at(step) *
                        (options->nesterov ? slope + options->momentum * velocity : velocity);
        }
        FOR_EACH_DEVICE(device) {
            sm_tensor w = weight(device, SM_F64);
            sm_optimizer *optimizer;
            REQUIRE_OK(sm_sgd_create(1, &w, options, &optimizer));
            expect_training(optimizer, w, expected, 1e-13);
        }
    }
}

static double textbook_adamw(double beta1, double beta2, double epsilon, double decay) {
    double w = 0.75, average = 0, square = 0;
    for (int step = 0; step < STEPS; step++) {
        average = beta1 * average - (1 - beta1) * sin(w);
        square = beta2 * square + (1 - beta2) * sin(w) * sin(w);
        double spread = sqrt(square / (1 - pow(beta2, step + 1))) + epsilon;
        w -= rate_at(step) * (decay * w + average / (1 - pow(beta1, step + 1)) / spread);
    }
    return w;
}

static void expect_adamw(const sm_adamw_options *options, sm_dtype dtype, double expected,
                         double tolerance) {
    FOR_EACH_DEVICE(device) {
        sm_tensor w = weight(device, dtype);
        sm_optimizer *optimizer;
        REQUIRE_OK(sm_adamw_create(1, &w, options, &optimizer));
        expect_training(optimizer, w, expected, tolerance);
        cr_expect_eq(sm_counter(device, "compiles"), 2, "one for the state and one for the step");
        cr_expect_eq(sm_live_tensors(device, NULL, 0), 0);
    }
}

Test(optimizer, adamw_follows_its_rule_and_compiles_once) {
    double usual = textbook_adamw(0.9, 0.999, 1e-8, 0);
    expect_adamw(NULL, SM_F64, usual, 1e-13);
    expect_adamw(NULL, SM_F32, usual, 1e-6);
    expect_adamw(NULL, SM_F16, usual, 3e-3);
    expect_adamw(&(sm_adamw_options){sizeof(sm_adamw_options), .SM_SET(beta1, 0.5),
                                     .SM_SET(beta2, 0.8), .SM_SET(epsilon, 0.1),
                                     .weight_decay = 0.3},
                 SM_F64, textbook_adamw(0.5, 0.8, 0.1, 0.3), 1e-13);
    expect_adamw(&(sm_adamw_options){sizeof(sm_adamw_options), .SM_SET(beta1, 0), .SM_SET(beta2, 0),
                                     .SM_SET(epsilon, 0)},
                 SM_F64, textbook_adamw(0, 0, 0, 0), 1e-13);
}

Test(optimizer, restored_state_continues_bit_for_bit) {
    FOR_EACH_DEVICE(device) {
        sm_tensor w[] = {weight(device, SM_F32), weight(device, SM_F32)}, state[2][3];
        sm_optimizer *optimizers[2];
        const char *names[3];
        for (int run = 0; run < 2; run++) {
            REQUIRE_OK(sm_adamw_create(1, &w[run], NULL, &optimizers[run]));
            cr_assert_eq(sm_optimizer_state(optimizers[run], names, state[run], 3), 3);
        }
        cr_expect_str_eq(names[0], "0.exp_avg");
        cr_expect_str_eq(names[1], "0.exp_avg_sq");
        cr_expect_str_eq(names[2], "step");
        for (int step = 0; step < STEPS; step++)
            train(optimizers[0], w[0], step);
        EXPECT_VALUES(state[0][2], STEPS);
        REQUIRE_OK(sm_assign(w[1], w[0]));
        for (int index = 0; index < 3; index++)
            REQUIRE_OK(sm_assign(state[1][index], state[0][index]));
        for (int run = 0; run < 2; run++) {
            train(optimizers[run], w[run], STEPS);
            sm_optimizer_destroy(optimizers[run]);
        }
        EXPECT_SAME(w[1], w[0], 0);
    }
}

static const char *const NAMES[] = {"b", "a", "c"};

static sm_optimizer *adamw_of(size_t count, const sm_tensor *w, const char *const *names) {
    sm_adamw_options options = {sizeof options, .weight_decay = 0.1, .names = names};
    sm_optimizer *optimizer;
    REQUIRE_OK(sm_adamw_create(count, w, &options, &optimizer));
    return optimizer;
}

typedef enum { UNUSED, NO_GRADIENT, FROZEN, PAUSE_COUNT } pause;

/* A step on the cosines of two weights, which the second may sit out. */
static void train_pair(sm_optimizer *optimizer, const sm_tensor *w, int step, const pause *why) {
    sm_device *device = sm_device_of(w[0]);
    sm_tensor rate = sm_scalar(device, SM_F64, rate_at(step)), gradients[2];
    (why && *why == FROZEN ? sm_unwatch : sm_watch)(w[1]);
    sm_tensor loss = why && *why == UNUSED ? sm_cos(w[0]) : sm_add(sm_cos(w[0]), sm_cos(w[1]));
    if (why && *why == FROZEN) {
        sm_optimizer_minimize(optimizer, loss, rate, 100);
    } else {
        sm_grad(loss, 2, w, gradients);
        sm_clip_grad_norm(2, gradients, 100);
        if (why && *why == NO_GRADIENT)
            gradients[1] = SM_NO_TENSOR;
        sm_optimizer_step(optimizer, 2, gradients, rate);
    }
    REQUIRE_OK(sm_mark_step(device));
}

Test(optimizer, a_parameter_with_no_gradient_sits_the_step_out) {
    FOR_EACH_DEVICE(device) {
        for (int run = 0; run < 2 * PAUSE_COUNT; run++) {
            pause why = (pause)(run / 2);
            sm_tensor w[] = {weight(device, SM_F64), weight(device, SM_F64)};
            sm_optimizer *optimizer = adamw_of(2, w, run % 2 ? NAMES : NULL);
            for (int step = 0; step < STEPS; step++) {
                train_pair(optimizer, w, step, &why);
                train_pair(optimizer, w, step, NULL);
            }
            EXPECT_NEAR(w[1], 1e-13, textbook_adamw(0.9, 0.999, 1e-8, 0.1));
            cr_expect_gt(test_item(w[0]), test_item(w[1]) + 0.1, "the first took every step");
            sm_optimizer_destroy(optimizer);
        }
    }
}

Test(optimizer, state_is_loaded_by_name_or_else_by_position) {
    FOR_EACH_DEVICE(device) {
        for (int by_name = 0; by_name < 2; by_name++) {
            sm_tensor w[] = {weight(device, SM_F32), weight(device, SM_F32)}, state[5];
            sm_optimizer *original = adamw_of(2, w, by_name ? NAMES : NULL);
            train_pair(original, w, 0, NULL);
            train_pair(original, w, 1, &(pause){UNUSED});
            const char *names[5];
            cr_assert_eq(sm_optimizer_state(original, names, state, 5), 5);
            cr_expect_str_eq(names[2], by_name ? "a.exp_avg" : "1.exp_avg");

            sm_tensor copies[] = {weight(device, SM_F32), weight(device, SM_F32)};
            sm_tensor listed[] = {copies[by_name], copies[!by_name]};
            sm_optimizer *resumed =
                adamw_of(2, listed, (const char *[]){NAMES[by_name], NAMES[!by_name]});
            EXPECT_STATUS(sm_optimizer_load_state(resumed, 4, names, state), SM_ERROR_ARGUMENT,
                          "\"step\" is missing");
            REQUIRE_OK(sm_optimizer_load_state(resumed, 5, names, state));
            for (int index = 0; index < 2; index++)
                REQUIRE_OK(sm_assign(copies[index], w[index]));
            train_pair(original, w, 2, NULL);
            train_pair(resumed, listed, 2, NULL);
            for (int index = 0; index < 2; index++)
                EXPECT_SAME(copies[index], w[index], 0);
            sm_optimizer_destroy(original);
            sm_optimizer_destroy(resumed);
        }
    }
}

Test(optimizer, minimizing_a_loss_that_reaches_no_parameter_fails) {
    FOR_EACH_DEVICE(device) {
        sm_tensor w = weight(device, SM_F32), rate = sm_scalar(device, SM_F32, 1);
        sm_optimizer *optimizer = adamw_of(1, &w, NULL);
        EXPECT_STATUS(
            sm_optimizer_minimize(optimizer, sm_cos(weight(device, SM_F32)), rate, INFINITY),
            SM_ERROR_GRADIENT, "reaches no parameter");
        EXPECT_STATUS(sm_optimizer_minimize(optimizer, sm_cos(w), rate, -1), SM_ERROR_ARGUMENT,
                      "bound");
        EXPECT_VALUES(w, 0.75);
        sm_optimizer_destroy(optimizer);
    }
}

Test(optimizer, a_failed_step_changes_nothing) {
    FOR_EACH_DEVICE(device) {
        sm_tensor w[] = {weight(device, SM_F32), weight(device, SM_F32)}, state[5];
        sm_optimizer *optimizer;
        REQUIRE_OK(sm_adamw_create(2, w, NULL, &optimizer));
        cr_assert_eq(sm_optimizer_state(optimizer, NULL, state, 5), 5);
        sm_tensor rate = sm_scalar(device, SM_F32, 1), good = sm_ones(device, SM_F32, SM_DIMS(1));
        sm_tensor failed = sm_reshape(good, SM_DIMS(2));
        EXPECT_STATUS(sm_optimizer_step(optimizer, 2, (sm_tensor[]){good, failed}, rate),
                      SM_ERROR_SHAPE, "reshape");
        EXPECT_STATUS(sm_optimizer_step(optimizer, 2, (sm_tensor[]){good, rate}, rate),
                      SM_ERROR_SHAPE, "the gradient of parameter 1 is f32[]; expected f32[1]");
        EXPECT_STATUS(sm_optimizer_step(optimizer, 2, w, good), SM_ERROR_SHAPE, "learning rate");
        EXPECT_STATUS(sm_optimizer_step(optimizer, 1, w, rate), SM_ERROR_ARGUMENT, "2 parameters");
        EXPECT_STATUS(sm_optimizer_step(NULL, 2, w, rate), SM_ERROR_ARGUMENT, "NULL");
        REQUIRE_OK(sm_assign(state[3], rate));
        EXPECT_STATUS(sm_optimizer_step(optimizer, 2, w, rate), SM_ERROR_SHAPE, "exp_avg_sq");
        EXPECT_VALUES(w[0], 0.75);
        EXPECT_VALUES(state[0], 0);
        EXPECT_VALUES(state[4], 0);
        sm_optimizer_destroy(optimizer);
    }
}

Test(optimizer, refuses_bad_parameters_and_options) {
    FOR_EACH_DEVICE(device) {
        sm_tensor w = weight(device, SM_F32), whole = sm_zeros(device, SM_I32, SM_DIMS(1));
        sm_optimizer *made;
        EXPECT_STATUS(sm_sgd_create(0, &w, NULL, &made), SM_ERROR_ARGUMENT, "got 0");
        EXPECT_STATUS(sm_sgd_create(1, &w, NULL, NULL), SM_ERROR_ARGUMENT, "NULL");
        EXPECT_STATUS(sm_sgd_create(1, &whole, NULL, &made), SM_ERROR_DTYPE, "i32[1]");
        EXPECT_STATUS(sm_adamw_create(2, (sm_tensor[]){w, w}, NULL, &made), SM_ERROR_ARGUMENT,
                      "more than once");
        sm_sgd_options sgd = {.nesterov = true};
        EXPECT_STATUS(sm_sgd_create(1, &w, &sgd, &made), SM_ERROR_ARGUMENT, "options.size is 0");
        sgd.size = sizeof sgd;
        EXPECT_STATUS(sm_sgd_create(1, &w, &sgd, &made), SM_ERROR_ARGUMENT, "needs a momentum");
        sgd = (sm_sgd_options){sizeof sgd, .names = (const char *[]){"w", "w"}};
        EXPECT_STATUS(sm_sgd_create(2, (sm_tensor[]){w, whole}, &sgd, &made), SM_ERROR_ARGUMENT,
                      "\"w\" is listed more than once");
        struct {
            sm_adamw_options known;
            double later;
        } adamw = {{sizeof adamw, .SM_SET(beta2, 1)}};
        EXPECT_STATUS(sm_adamw_create(1, &w, &adamw.known, &made), SM_ERROR_ARGUMENT, "beta2");
        adamw.later = 1;
        EXPECT_STATUS(sm_adamw_create(1, &w, &adamw.known, &made), SM_ERROR_UNSUPPORTED, "release");
        cr_expect_null(made);
        cr_expect_eq(sm_live_tensors(device, NULL, 0), 1);
    }
}

enum { LARGE = 1 << 16 };

/* The kernels in a steady AdamW step over `count` parameters, which must allocate nothing. */
static int64_t adamw_kernels(size_t count, const char *const *names) {
    sm_device *device = test_open("cpu");
    sm_tensor w[3], gradients[3];
    for (size_t index = 0; index < count; index++) {
        w[index] = sm_keep(sm_ones(device, SM_F32, SM_DIMS(LARGE + (int64_t)index)));
        gradients[index] = sm_keep(sm_full_like(w[index], 2));
    }
    sm_optimizer *optimizer = adamw_of(count, w, names);
    int64_t kernels = 0, initial_bytes = 0;
    for (int step = 0; step < 3; step++) {
        kernels = sm_counter(device, "kernels_run");
        if (step > 0)
            sm_optimizer_step(optimizer, count, gradients, sm_scalar(device, SM_F32, 0.1));
        REQUIRE_OK(sm_mark_step(device));
        REQUIRE_OK(sm_sync(device));
        REQUIRE_OK(sm_wait(device));
        if (step == 0)
            initial_bytes = sm_counter(device, "bytes_peak");
    }
    cr_expect_lt(sm_counter(device, "bytes_peak") - initial_bytes, LARGE, "not in place");
    kernels = sm_counter(device, "kernels_run") - kernels;
    sm_optimizer_destroy(optimizer);
    test_close(device);
    return kernels;
}

Test(optimizer, a_parameters_adamw_update_is_one_kernel_in_place) {
    cr_expect_eq(adamw_kernels(1, NULL), 1);
    cr_expect_eq(adamw_kernels(3, NULL), 4,
                 "one for each parameter, and one for the shared factors");
    int64_t named = adamw_kernels(3, NAMES);
    cr_expect_eq(named, 4, "got %d", (int)named);
}

Test(clipping, scales_to_the_joint_norm_only_when_above_it) {
    FOR_EACH_DEVICE(device) {
        sm_tensor gradients[] = {TENSOR(device, SM_F32, SM_DIMS(2), 3, -4),
                                 TENSOR(device, SM_BF16, SM_NO_DIMS, 12)};
        EXPECT_VALUES(sm_clip_grad_norm(2, gradients, 20), 13);
        EXPECT_VALUES(gradients[0], 3, -4);
        EXPECT_VALUES(sm_clip_grad_norm(2, gradients, 6.5), 13);
        EXPECT_NEAR(gradients[0], 1e-6, 1.5, -2);
        EXPECT_SAME(gradients[1], sm_scalar(device, SM_BF16, 6), 0);
        REQUIRE_OK(sm_clip_grad_value(2, gradients, 1));
        EXPECT_VALUES(gradients[0], 1, -1);
        EXPECT_ERROR(sm_clip_grad_norm(2, gradients, NAN), SM_ERROR_ARGUMENT, "bound");
        EXPECT_ERROR(gradients[1], SM_ERROR_ARGUMENT, "bound");
        EXPECT_ERROR(sm_clip_grad_norm(1, NULL, 1), SM_ERROR_ARGUMENT, "NULL");
        EXPECT_STATUS(sm_clip_grad_value(0, gradients, 1), SM_ERROR_ARGUMENT, "got 0");
    }
}
