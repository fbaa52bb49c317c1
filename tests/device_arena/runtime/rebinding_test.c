/* Selective update, as a user sees it: a steady step binds again only what has moved. */
#include "tests/device_arena/stepping.h"

#include <string.h>

enum { LAYERS = 100, WIDTH = 8, WARM_STEPS = 3, STEPS = 20 };

typedef struct {
    sm_device *device;
    test_generator generator;
    sm_tensor weights[LAYERS], result;
} chain;

static sm_tensor draw(chain *net) {
    return test_random_tensor(net->device, SM_F32, SM_DIMS(WIDTH, WIDTH), &net->generator, -0.6,
                              0.6);
}

/* The reference interpreter has no commands to bind. */
static bool has_commands(sm_device *device) {
    return strncmp(sm_device_name(device), "ref:", 4) != 0;
}

static chain make_chain(sm_device *device) {
    chain net = {device, {1}};
    for (int i = 0; i < LAYERS; i++)
        net.weights[i] = sm_keep(draw(&net));
    net.result = sm_keep(draw(&net));
    return net;
}

static sm_tensor forward(const chain *net, sm_tensor x) {
    for (int i = 0; i < LAYERS; i++)
        x = sm_matmul(x, net->weights[i]);
    return x;
}

/* Ends the step, and returns the commands that it bound. */
static int64_t finish_step(sm_device *device) {
    int64_t before = sm_counter(device, "commands_rebound");
    STEP(device);
    return sm_counter(device, "commands_rebound") - before;
}

Test(rebinding, a_new_input_rebinds_the_ends_of_a_chain) {
    FOR_EACH_DEVICE(device) {
        chain net = make_chain(device);
        for (int step = 0; has_commands(device) && step < STEPS; step++) {
            /* Both stay alive, so every step has an input and an output in new buffers. */
            sm_keep(forward(&net, sm_keep(draw(&net))));
            int64_t rebound = finish_step(device);
            if (step == 0)
                cr_expect_geq(rebound, LAYERS);
            else
                cr_expect(rebound >= 2 && rebound <= 4, "step %d bound %d", step, (int)rebound);
        }
    }
}

Test(rebinding, so_does_a_loop_that_never_waits) {
    FOR_EACH_DEVICE(device) {
        chain net = make_chain(device);
        sm_assign(net.result, forward(&net, draw(&net)));
        int64_t first = finish_step(device);
        for (int step = 0; step < STEPS; step++) {
            sm_assign(net.result, forward(&net, draw(&net)));
            REQUIRE_OK(sm_mark_step(device));
            REQUIRE_OK(sm_sync(device));
        }
        REQUIRE_OK(sm_wait(device));
        cr_expect_leq(sm_counter(device, "commands_rebound") - first, 4 * STEPS);
    }
}

Test(rebinding, a_step_with_the_same_inputs_rebinds_nothing) {
    FOR_EACH_DEVICE(device) {
        chain net = make_chain(device);
        sm_tensor x = sm_keep(draw(&net));
        for (int step = 0; step < STEPS; step++) {
            sm_assign(net.result, forward(&net, x));
            int64_t rebound = finish_step(device);
            cr_expect(step < WARM_STEPS || rebound == 0, "step %d bound %d", step, (int)rebound);
        }
    }
}

Test(rebinding, results_that_are_released_each_step_return_to_their_buffers) {
    FOR_EACH_DEVICE(device) {
        chain net = make_chain(device);
        for (int step = 0; step < STEPS; step++) {
            sm_tensor results[3];
            for (int i = 0; i < 3; i++)
                results[i] = sm_keep(sm_matmul(net.result, net.weights[i]));
            int64_t rebound = finish_step(device);
            cr_expect(step == 0 || rebound == 0, "step %d bound %d", step, (int)rebound);
            for (int i = 0; i < 3; i++)
                sm_release(results[(i + step) % 3]);
        }
    }
}

Test(rebinding, an_old_value_that_is_still_held_keeps_its_buffer) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = sm_keep(VECTOR(device, 3)), y = sm_keep(VECTOR(device, 5));
        sm_tensor old = sm_keep(VECTOR(device, 0));
        REQUIRE_OK(sm_assign(old, y));
        REQUIRE_OK(sm_assign(y, sm_square(x)));
        STEP(device);
        EXPECT_VALUES(y, 9);
        EXPECT_VALUES(old, 5);
    }
}

Test(rebinding, training_in_place_rebinds_nothing) {
    FOR_EACH_DEVICE(device) {
        chain net = make_chain(device);
        sm_tensor x = sm_keep(draw(&net)), gradients[LAYERS];
        for (int i = 0; i < LAYERS; i++)
            sm_watch(net.weights[i]);
        for (int step = 0; has_commands(device) && step < 2 * WARM_STEPS; step++) {
            sm_tensor loss = sm_sum(sm_square(forward(&net, x)), SM_ALL_AXES, false);
            REQUIRE_OK(sm_grad(loss, LAYERS, net.weights, gradients));
            sm_tensor rate = test_number(device, 1e-6 * step);
            for (int i = 0; i < LAYERS; i++)
                sm_assign(net.weights[i],
                          sm_subtract(net.weights[i], sm_multiply(gradients[i], rate)));
            int64_t rebound = finish_step(device);
            cr_expect(step < WARM_STEPS || rebound == 0, "step %d bound %d", step, (int)rebound);
        }
    }
}

static int allocations_left;

static bool allow_some(size_t bytes) {
    (void)bytes;
    return allocations_left-- > 0;
}

Test(rebinding, a_failed_update_leaves_the_old_bindings_valid) {
    FOR_EACH_DEVICE(device) {
        chain net = make_chain(device);
        sm_tensor x = sm_keep(draw(&net)), expected = sm_keep(forward(&net, x));
        finish_step(device);
        int failures = 0;
        for (bool failed = true; failed; failures += failed) {
            sm_tensor other = sm_keep(forward(&net, sm_keep(draw(&net))));
            REQUIRE_OK(sm_mark_step(device));
            allocations_left = failures;
            test_set_gate(allow_some);
            failed = sm_sync(device) != SM_OK || sm_wait(device) != SM_OK;
            test_set_gate(NULL);
            sm_clear_error();
            REQUIRE_OK(sm_discard(device));
            sm_release(other);

            sm_tensor again = sm_keep(forward(&net, x));
            cr_expect_leq(finish_step(device), 4);
            EXPECT_SAME(again, expected, 0);
            sm_keep(draw(&net)); /* takes the buffer that `other` may have left idle */
        }
        cr_expect_gt(failures, 0);
    }
}
