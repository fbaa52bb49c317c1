/* A gradient is whole, or it is an error; and what is whole is no error. */
#include "tests/device_arena/stepping.h"

#include <pthread.h>

static sm_tensor parameter(sm_device *device, double value) {
    return sm_keep(sm_watch(VECTOR(device, value)));
}

static sm_tensor gradient_of(sm_tensor loss, sm_tensor input) {
    sm_tensor gradient;
    sm_grad(loss, 1, &input, &gradient);
    return gradient;
}

static sm_tensor plus(sm_tensor x, double number) {
    return sm_add(x, test_number(sm_device_of(x), number));
}

static void update(sm_tensor weight, double change) {
    REQUIRE_OK(sm_assign(weight, plus(weight, change)));
}

#define EXPECT_REFUSED(loss, input, text)                                                          \
    EXPECT_ERROR(gradient_of(loss, input), SM_ERROR_GRADIENT, text)

/* ---- Marks ---- */

Test(wholeness, a_mark_in_mid_forward_is_an_error_that_gives_the_cure) {
    FOR_EACH_DEVICE(device) {
        sm_tensor p = parameter(device, 2), square = sm_keep(sm_square(p));
        STEP(device);
        EXPECT_REFUSED(sm_square(square), p, "ended at a mark");
        EXPECT_REFUSED(sm_multiply(square, p), p, "stop_gradient");
        EXPECT_VALUES(gradient_of(sm_multiply(sm_stop_gradient(square), p), p), 4);
    }
}

Test(wholeness, a_dependence_is_carried_over_any_number_of_marks) {
    sm_device *device = test_open("cpu");
    sm_tensor p = parameter(device, 2), state = sm_keep(sm_square(p));
    sm_tensor idle = sm_keep(sm_square(p));
    for (int step = 0; step < 5; step++) {
        STEP(device);
        REQUIRE_OK(sm_assign(state, plus(state, 1)));
    }
    EXPECT_REFUSED(sm_multiply(state, p), p, "mark");
    EXPECT_REFUSED(sm_multiply(idle, p), p, "mark");
    update(p, 1);
    EXPECT_VALUES(gradient_of(sm_multiply(state, p), p), 9);
    STEP(device);
    cr_expect_not(sm_needs_gradient(idle));
    test_close(device);
}

static void *mark(void *device) {
    return sm_mark_step(device) == SM_OK ? device : NULL;
}

Test(wholeness, another_threads_mark_is_an_error) {
    sm_device *device = test_open("cpu");
    sm_tensor p = parameter(device, 2);
    sm_tensor temporary = sm_square(p), live = sm_keep(sm_exp(p));
    pthread_t thread;
    void *marked;
    cr_assert_eq(pthread_create(&thread, NULL, mark, device), 0);
    pthread_join(thread, &marked);
    cr_assert(marked);
    EXPECT_REFUSED(sm_square(temporary), p, "another thread");
    EXPECT_REFUSED(sm_square(live), p, "another thread");
    sm_tensor later = sm_keep(sm_square(temporary));
    STEP(device);
    EXPECT_REFUSED(sm_square(later), p, "another thread");
    test_close(device);
}

Test(wholeness, truncated_back_propagation_takes_the_state_as_a_constant) {
    FOR_EACH_DEVICE(device) {
        sm_tensor weight = parameter(device, 2), state = sm_keep(VECTOR(device, 1));
        const double states[] = {1, 2, 6, 24};
        for (int step = 0; step < 4; step++) {
            REQUIRE_OK(sm_assign(state, sm_multiply(state, weight)));
            EXPECT_VALUES(gradient_of(state, weight), states[step]);
            update(weight, 1);
            STEP(device);
        }
    }
}

Test(wholeness, gradients_accumulate_over_marks) {
    FOR_EACH_DEVICE(device) {
        sm_tensor weight = parameter(device, 2), total = sm_keep(VECTOR(device, 0));
        for (int batch = 1; batch <= 3; batch++) {
            sm_tensor loss = sm_multiply(sm_square(weight), test_number(device, batch));
            REQUIRE_OK(sm_assign(total, sm_add(total, gradient_of(loss, weight))));
            STEP(device);
        }
        REQUIRE_OK(sm_assign(weight, sm_subtract(weight, total)));
        EXPECT_VALUES(gradient_of(sm_square(weight), weight), -44);
    }
}

Test(wholeness, of_two_models_only_the_one_that_was_not_updated_is_refused) {
    sm_device *device = test_open("cpu");
    sm_tensor generator = parameter(device, 2), critic = parameter(device, 3);
    sm_tensor score = sm_keep(sm_multiply(generator, critic));
    update(critic, 1);
    STEP(device);
    sm_tensor loss = sm_multiply(score, sm_multiply(generator, critic));
    EXPECT_VALUES(gradient_of(loss, critic), 12);
    EXPECT_REFUSED(loss, generator, "mark");
    test_close(device);
}

Test(wholeness, each_of_many_parameters_is_told_from_the_others) {
    enum { COUNT = 130 };
    sm_device *device = test_open("ref");
    sm_tensor weights[COUNT], squares[COUNT];
    for (int i = 0; i < COUNT; i++)
        squares[i] = sm_keep(sm_square(weights[i] = parameter(device, i)));
    STEP(device);
    for (int i = 0; i < COUNT; i++) {
        EXPECT_REFUSED(sm_multiply(squares[i], weights[i]), weights[i], "mark");
        for (int distance = 1; distance <= 64; distance += 63) {
            sm_tensor other = weights[(i + distance) % COUNT];
            EXPECT_VALUES(gradient_of(sm_multiply(squares[i], other), other), i * i);
        }
    }
    test_close(device);
}

Test(wholeness, a_value_that_was_stopped_before_the_mark_is_a_constant) {
    sm_device *device = test_open("cpu");
    sm_tensor p = parameter(device, 2), stopped = sm_keep(sm_stop_gradient(sm_square(p)));
    sm_tensor unrelated = sm_keep(sm_square(parameter(device, 3)));
    sm_no_grad_begin();
    sm_tensor scoped = sm_keep(sm_square(p));
    REQUIRE_OK(sm_no_grad_end());
    STEP(device);
    sm_tensor constant = sm_add(sm_add(stopped, scoped), unrelated);
    EXPECT_VALUES(gradient_of(sm_multiply(constant, p), p), 17);
    test_close(device);
}

/* ---- Reads before a watch ---- */

Test(wholeness, a_read_does_not_hide_a_late_watch) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = VECTOR(device, 2), first = sm_square(x);
        EXPECT_VALUES(first, 4);
        sm_tensor second = plus(first, 1);
        EXPECT_VALUES(second, 5);
        sm_watch(x);
        EXPECT_REFUSED(first, x, "watched after");
        EXPECT_REFUSED(sm_multiply(second, x), x, "watched after");
    }
}

Test(wholeness, a_value_that_was_only_read_together_with_a_late_watch_is_a_constant) {
    sm_device *device = test_open("cpu");
    sm_tensor x = VECTOR(device, 2);
    sm_tensor used = sm_square(x), unrelated = sm_square(VECTOR(device, 3));
    sm_tensor stopped = plus(sm_stop_gradient(used), 1);
    REQUIRE_OK(sm_sync_tensors(3, (sm_tensor[]){used, unrelated, stopped}));
    sm_watch(x);
    EXPECT_VALUES(gradient_of(sm_multiply(sm_add(unrelated, stopped), x), x), 14);
    test_close(device);
}

Test(wholeness, a_mark_does_not_turn_a_late_watch_into_zeros) {
    sm_device *device = test_open("cpu");
    sm_tensor older = sm_keep(sm_square(VECTOR(device, 3)));
    sm_tensor before = sm_keep(VECTOR(device, 2)), after = sm_keep(VECTOR(device, 2));
    sm_tensor product = sm_keep(sm_multiply(before, after));
    sm_watch(before);
    STEP(device);
    sm_watch(after);
    EXPECT_REFUSED(sm_square(product), before, "after an earlier step used it");
    EXPECT_REFUSED(sm_square(product), after, "after an earlier step used it");
    EXPECT_VALUES(gradient_of(sm_square(older), after), 0);
    EXPECT_VALUES(gradient_of(sm_stop_gradient(product), after), 0);
    update(after, 1);
    EXPECT_VALUES(gradient_of(sm_square(product), after), 0);
    test_close(device);
}

/* ---- Other devices ---- */

Test(wholeness, a_trip_to_another_device_is_an_error_whatever_is_marked_there) {
    sm_device *home = test_open("cpu"), *away = test_open("ref");
    sm_tensor p = parameter(home, 2), copy = sm_keep(sm_to_device(sm_square(p), away));
    EXPECT_REFUSED(sm_to_device(copy, home), p, "another device");
    sm_tensor doubled = sm_keep(sm_add(copy, copy));
    STEP(away);
    STEP(away);
    EXPECT_REFUSED(sm_to_device(copy, home), p, "another device");
    EXPECT_REFUSED(sm_to_device(doubled, home), p, "another device");
    update(p, 1);
    EXPECT_VALUES(gradient_of(sm_multiply(sm_to_device(doubled, home), p), p), 8);
    test_close(away);
    test_close(home);
}

Test(wholeness, a_sum_of_copies_from_every_step_depends_on_the_last) {
    sm_device *home = test_open("cpu"), *away = test_open("ref");
    sm_tensor p = parameter(home, 2), total = sm_keep(VECTOR(away, 0));
    for (int step = 0; step < 4; step++) {
        update(p, 1);
        REQUIRE_OK(sm_assign(total, sm_add(total, sm_to_device(p, away))));
        STEP(away);
        STEP(home);
    }
    EXPECT_REFUSED(sm_to_device(total, home), p, "another device");
    test_close(away);
    test_close(home);
}

/* ---- Automatic steps ---- */

/* A summary takes the place of the operands, which for a result is that of its tuple. */
Test(wholeness, a_kept_result_of_a_tuple_outlives_its_history) {
    sm_device *device = test_open("cpu");
    sm_tensor weight = sm_keep(sm_watch(VECTOR(device, 1, 2))), kept[8], positions;
    for (int step = 0; step < 8; step++) {
        sm_lifetime_begin();
        REQUIRE_OK(sm_top_k(weight, 1, 0, true, &kept[step], &positions));
        EXPECT_VALUES(gradient_of(sm_keep(kept[step]), weight), 0, 1);
        update(weight, 1);
        EXPECT_VALUES(kept[step], 2 + step);
        REQUIRE_OK(sm_lifetime_end(0, NULL));
    }
    cr_expect_gt(sm_counter(device, "automatic_cuts"), 0);
    EXPECT_REFUSED(sm_square(kept[3]), weight, "assigned");
    for (int step = 0; step < 8; step++) {
        EXPECT_VALUES(sm_square(kept[step]), (2 + step) * (2 + step));
        sm_release(kept[step]);
    }
    test_close(device);
}
