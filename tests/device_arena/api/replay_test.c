/* A replay does what tracing would. */
#include "tests/device_arena/stepping.h"

#include <math.h>
#include <pthread.h>
#include <string.h>

enum { STEPS = 6 };

typedef struct {
    double losses[STEPS], weights[12];
    sm_random_state random;
} outcome;

static outcome train(const char *name, bool replays) {
    sm_device *device = test_open(name);
    test_generator generator = {3};
    sm_tensor w = test_random_tensor(device, SM_F32, SM_DIMS(4, 3), &generator, -1, 1);
    sm_tensor loss = sm_keep(test_number(device, 0));
    sm_optimizer *optimizer;
    REQUIRE_OK(sm_adamw_create(1, (sm_tensor[]){sm_watch(sm_keep(w))}, NULL, &optimizer));
    STEP(device);

    outcome seen;
    sm_replay *replay = NULL;
    for (int step = 0; step < STEPS; step++) {
        sm_tensor inputs[] = {test_random_tensor(device, SM_F32, SM_DIMS(5, 4), &generator, -1, 1),
                              test_number(device, 0.1 / (step + 1))};
        int64_t hashed = sm_counter(device, "graphs_hashed");
        if (replay) {
            REQUIRE_OK(sm_replay_run(replay, 2, inputs));
            EXPECT_COUNTER(device, "graphs_hashed", hashed);
        } else {
            if (replays)
                REQUIRE_OK(sm_capture_begin(device));
            sm_tensor y = sm_dropout(sm_matmul(inputs[0], w), 0.5, true), gradient;
            sm_assign(loss, sm_mean(sm_square(y), SM_ALL_AXES, false));
            sm_grad(loss, 1, &w, &gradient);
            sm_optimizer_step(optimizer, 1, &gradient, inputs[1]);
            REQUIRE_OK(replays ? sm_capture_end(device, 2, inputs, &replay) : sm_mark_step(device));
        }
        seen.losses[step] = test_item(loss);
    }
    cr_expect_eq(sm_step_count(device), STEPS + 1);
    cr_expect(!replay || test_same_hash(sm_replay_hash(replay), test_step_hash(device, STEPS)));
    EXPECT_COUNTER(device, "compiles", 2);
    EXPECT_COUNTER(device, "replays", replays ? STEPS - 1 : 0);
    cr_expect_geq(sm_counter(device, "buffers_donated"), 3L * STEPS);
    test_read(w, 12, seen.weights);
    sm_random_get_state(device, &seen.random);
    sm_optimizer_destroy(optimizer);
    test_close(device);
    sm_replay_destroy(replay);
    return seen;
}

Test(replay, gives_the_same_bits_as_tracing) {
    for (size_t i = 0; test_device_name(i); i++) {
        outcome traced = train(test_device_name(i), false),
                replayed = train(test_device_name(i), true);
        for (int step = 0; step < STEPS; step++)
            cr_expect_eq(traced.losses[step], replayed.losses[step]);
        for (int j = 0; j < 12; j++)
            cr_expect_eq(traced.weights[j], replayed.weights[j]);
        cr_expect_eq(traced.random.counter, replayed.random.counter);
    }
}

static sm_replay *capture_doubling(sm_device *device, sm_tensor *result) {
    REQUIRE_OK(sm_capture_begin(device));
    sm_scope_begin("batch");
    sm_tensor x = VECTOR(device, 0);
    sm_scope_end();
    *result = sm_keep(sm_multiply(x, VECTOR(device, 2)));
    sm_replay *replay;
    REQUIRE_OK(sm_capture_end(device, 1, &x, &replay));
    return replay;
}

Test(replay, never_overwrites_an_earlier_result_that_is_held) {
    FOR_EACH_DEVICE(device) {
        sm_tensor result, held[3];
        sm_replay *replay = capture_doubling(device, &result);
        for (int i = 0; i < 3; i++) {
            /* An input may be pending work too. */
            REQUIRE_OK(sm_replay_run(replay, 1, (sm_tensor[]){sm_abs(VECTOR(device, -1 - i))}));
            held[i] = sm_keep(sm_reshape(result, SM_DIMS(1)));
        }
        for (int i = 0; i < 3; i++)
            EXPECT_VALUES(held[i], 2 * (i + 1));
        sm_replay_destroy(replay);
    }
}

Test(replay, draws_fresh_numbers_that_repeat_after_a_reseed) {
    FOR_EACH_DEVICE(device) {
        double draws[2][5];
        sm_random_seed(device, 9);
        REQUIRE_OK(sm_capture_begin(device));
        sm_tensor draw = sm_keep(sm_random_uniform(device, SM_F32, SM_NO_DIMS, 0, 1));
        sm_replay *replay;
        REQUIRE_OK(sm_capture_end(device, 0, NULL, &replay));
        for (int round = 0; round < 2; round++) {
            for (int i = 0; i < 5; i++) {
                if (round + i > 0)
                    REQUIRE_OK(sm_replay_run(replay, 0, NULL));
                draws[round][i] = test_item(draw);
            }
            sm_random_seed(device, 9);
        }
        for (int i = 0; i < 5; i++)
            cr_expect(draws[0][i] == draws[1][i] && draws[0][i] != draws[0][(i + 1) % 5]);
        EXPECT_COUNTER(device, "compiles", 1);
        sm_replay_destroy(replay);
    }
}

Test(replay, follows_moves_between_tensors_and_assignments_between_runs) {
    FOR_EACH_DEVICE(device) {
        sm_tensor a = sm_keep(VECTOR(device, 1)), b = sm_keep(VECTOR(device, 1));
        REQUIRE_OK(sm_capture_begin(device));
        sm_tensor sum = sm_add(a, b);
        sm_assign(a, b);
        sm_assign(b, sum);
        sm_replay *fibonacci;
        REQUIRE_OK(sm_capture_end(device, 0, NULL, &fibonacci));
        for (int i = 0; i < 7; i++)
            REQUIRE_OK(sm_replay_run(fibonacci, 0, NULL));
        EXPECT_VALUES(b, 55);
        sm_assign(a, sm_negative(a));
        REQUIRE_OK(sm_replay_run(fibonacci, 0, NULL));
        EXPECT_VALUES(a, 55);
        EXPECT_VALUES(b, 21);

        sm_assign(a, VECTOR(device, 1, 2));
        EXPECT_STATUS(sm_replay_run(fibonacci, 0, NULL), SM_ERROR_SHAPE, "is now f32[2]");
        sm_release(a);
        EXPECT_STATUS(sm_replay_run(fibonacci, 0, NULL), SM_ERROR_HANDLE, "released");
        EXPECT_VALUES(b, 21);
        sm_replay_destroy(fibonacci);
    }
}

Test(replay, a_wrong_input_is_named_and_changes_nothing) {
    sm_device *device = test_open("ref");
    sm_tensor result, pair = VECTOR(device, 1, 2);
    sm_keep(pair);
    sm_replay *replay = capture_doubling(device, &result);
    EXPECT_STATUS(sm_replay_run(replay, 1, &pair), SM_ERROR_SHAPE,
                  "input 0 (batch) is f32[2]; expected f32[1]");
    EXPECT_STATUS(sm_replay_run(replay, 1, (sm_tensor[]){TENSOR(device, SM_I32, SM_DIMS(1), 1)}),
                  SM_ERROR_DTYPE, "is i32[1]");
    EXPECT_STATUS(sm_replay_run(replay, 0, NULL), SM_ERROR_ARGUMENT, "the capture has 1");
    EXPECT_STATUS(sm_replay_run(NULL, 0, NULL), SM_ERROR_ARGUMENT, "NULL");
    cr_expect_eq(sm_step_count(device), 1);
    EXPECT_VALUES(result, 0);
    test_close(device);
    EXPECT_STATUS(sm_replay_run(replay, 1, &pair), SM_ERROR_DEVICE, "not open");
    sm_replay_destroy(replay);
}

static void expect_refusal(sm_device *device, size_t count, const sm_tensor *inputs,
                           const char *reason) {
    sm_replay *replay;
    uint64_t step = sm_step_count(device);
    EXPECT_STATUS(sm_capture_end(device, count, inputs, &replay),
                  count ? SM_ERROR_ARGUMENT : SM_ERROR_STATE, reason);
    cr_expect(!replay && sm_step_count(device) == step + 1);
    REQUIRE_OK(sm_capture_begin(device));
}

Test(replay, a_step_that_would_not_replay_faithfully_is_refused_and_still_runs) {
    sm_device *device = test_open("ref");
    sm_tensor x = sm_keep(sm_negative(VECTOR(device, 3)));
    sm_tensor copy = sm_keep(sm_reshape(x, SM_DIMS(1)));
    sm_mark_step(device);
    REQUIRE_OK(sm_capture_begin(device));
    EXPECT_STATUS(sm_capture_begin(device), SM_ERROR_STATE, "in progress");

    sm_assign(x, sm_add(x, copy));
    expect_refusal(device, 0, NULL, "no longer share it");
    expect_refusal(device, 0, NULL, "no work");
    test_item(sm_negative(x));
    expect_refusal(device, 0, NULL, "split by a read");
    sm_assign(x, sm_add(x, copy));
    sm_release(copy);
    expect_refusal(device, 0, NULL, "then released it");
    sm_tensor pending = sm_negative(x);
    sm_assign(x, pending);
    expect_refusal(device, 1, &pending, "result of an op");
    sm_random_seed(device, 1);
    expect_refusal(device, 0, NULL, "random state");
    EXPECT_VALUES(x, 9);
    test_close(device);
}

Test(replay, a_step_that_is_discarded_or_sets_the_seed_it_already_has_is_refused) {
    sm_device *device = test_open("ref");
    sm_tensor x = sm_keep(VECTOR(device, 3));
    sm_assign(x, sm_negative(x));
    REQUIRE_OK(sm_mark_step(device));
    REQUIRE_OK(sm_capture_begin(device));
    REQUIRE_OK(sm_discard(device));
    sm_assign(x, sm_add(x, x));
    expect_refusal(device, 0, NULL, "discarded");
    EXPECT_VALUES(x, 6);
    sm_random_seed(device, 0);
    sm_assign(x, sm_random_uniform(device, SM_F32, SM_DIMS(1), 0, 1));
    expect_refusal(device, 0, NULL, "random state");
    test_close(device);
}

Test(replay, a_step_that_assigns_to_one_of_its_inputs_is_refused) {
    for (int kind = 0; kind < 4; kind++) {
        bool is_scalar = kind & 1, is_made_early = kind & 2;
        sm_device *device = test_open("ref");
        sm_tensor total = sm_keep(VECTOR(device, 3));
        if (!is_made_early)
            REQUIRE_OK(sm_capture_begin(device));
        sm_tensor input = is_scalar ? test_number(device, 4) : VECTOR(device, 4);
        if (is_made_early)
            REQUIRE_OK(sm_capture_begin(device));
        sm_assign(total, sm_add(total, input));
        sm_assign(input, is_scalar ? test_number(device, 0) : VECTOR(device, 0));
        expect_refusal(device, 1, &input, "assigned to input 0");
        EXPECT_VALUES(total, 7);
        test_close(device);
    }
}

typedef struct {
    sm_device *device;
    sm_tensor older, newer, result;
    sm_replay *replay;
} sharers;

/* Begins a capture with two tensors that share the value 3. */
static sharers begin_with_sharers(void) {
    sharers made = {test_open("ref")};
    made.older = sm_keep(VECTOR(made.device, 3));
    made.newer = sm_keep(VECTOR(made.device, 0));
    made.result = sm_keep(VECTOR(made.device, 0));
    sm_assign(made.newer, made.older);
    REQUIRE_OK(sm_mark_step(made.device));
    REQUIRE_OK(sm_capture_begin(made.device));
    return made;
}

static void end_with_sharers(sharers *state) {
    sm_replay_destroy(state->replay);
    test_close(state->device);
}

Test(replay, of_tensors_that_share_a_value_it_follows_the_one_that_was_read) {
    for (int way = 0; way < 2; way++) {
        sharers s = begin_with_sharers();
        sm_assign(s.result, sm_negative(way ? sm_to_device(s.newer, s.device) : s.newer));
        REQUIRE_OK(sm_capture_end(s.device, 0, NULL, &s.replay));
        sm_assign(s.newer, VECTOR(s.device, 5));
        REQUIRE_OK(sm_replay_run(s.replay, 0, NULL));
        EXPECT_VALUES(s.result, -5);
        end_with_sharers(&s);
    }
}

Test(replay, repeats_an_assignment_that_changed_nothing_when_it_was_captured) {
    sharers s = begin_with_sharers();
    sm_assign(s.older, s.newer);
    sm_assign(s.newer, sm_add(s.newer, s.newer));
    REQUIRE_OK(sm_capture_end(s.device, 0, NULL, &s.replay));
    REQUIRE_OK(sm_replay_run(s.replay, 0, NULL));
    EXPECT_VALUES(s.older, 6);
    EXPECT_VALUES(s.newer, 12);
    end_with_sharers(&s);
}

Test(replay, a_run_is_refused_once_two_tensors_that_were_one_input_have_come_apart) {
    sharers s = begin_with_sharers();
    sm_assign(s.result, sm_add(s.older, s.newer));
    REQUIRE_OK(sm_capture_end(s.device, 0, NULL, &s.replay));
    REQUIRE_OK(sm_replay_run(s.replay, 0, NULL));
    sm_assign(s.newer, VECTOR(s.device, 5));
    EXPECT_STATUS(sm_replay_run(s.replay, 0, NULL), SM_ERROR_STATE, "no longer share it");
    EXPECT_VALUES(s.result, 6);
    sm_assign(s.older, s.newer);
    REQUIRE_OK(sm_replay_run(s.replay, 0, NULL));
    EXPECT_VALUES(s.result, 10);
    end_with_sharers(&s);
}

Test(replay, a_run_that_strict_mode_refuses_can_be_discarded_and_made_again) {
    FOR_EACH_DEVICE(device) {
        sm_tensor w = sm_watch(sm_keep(VECTOR(device, 1))), slope;
        REQUIRE_OK(sm_capture_begin(device));
        sm_assign(w, sm_add(w, w));
        sm_replay *doubling;
        REQUIRE_OK(sm_capture_end(device, 0, NULL, &doubling));
        REQUIRE_OK(sm_sync(device));
        REQUIRE_OK(
            sm_set_strict(device, &(sm_strict_options){sizeof(sm_strict_options), false, 1}));
        EXPECT_VALUES(sm_negative(w), -2);
        EXPECT_STATUS(sm_replay_run(doubling, 0, NULL), SM_ERROR_LIMIT, "strict mode");
        REQUIRE_OK(sm_discard(device));
        REQUIRE_OK(sm_set_strict(device, NULL));
        REQUIRE_OK(sm_replay_run(doubling, 0, NULL));
        REQUIRE_OK(sm_grad(sm_sum(sm_square(w), SM_ALL_AXES, false), 1, &w, &slope));
        EXPECT_VALUES(slope, 8);
        sm_replay_destroy(doubling);
    }
}

Test(replay, watching_or_unwatching_a_tensor_is_no_assignment_to_it) {
    for (int unwatches = 0; unwatches < 2; unwatches++) {
        sharers s = begin_with_sharers();
        sm_watch(s.newer);
        if (unwatches)
            sm_unwatch(s.newer);
        sm_assign(s.older, sm_add(s.older, s.older));
        REQUIRE_OK(sm_capture_end(s.device, 0, NULL, &s.replay));
        REQUIRE_OK(sm_replay_run(s.replay, 0, NULL));
        EXPECT_VALUES(s.older, 12);
        EXPECT_VALUES(s.newer, 3);
        end_with_sharers(&s);
    }
}

/* Begins a capture with a live tensor, `older`, that shares the value 3 with a temporary. */
static sharers begin_with_a_temporary(void) {
    sharers made = {test_open("ref")};
    made.older = sm_keep(VECTOR(made.device, 0));
    made.result = sm_keep(VECTOR(made.device, 0));
    made.newer = VECTOR(made.device, 3);
    sm_assign(made.older, made.newer);
    EXPECT_VALUES(sm_negative(made.older), -3); /* a use, but not the step's */
    REQUIRE_OK(sm_capture_begin(made.device));
    return made;
}

Test(replay, a_temporary_that_the_step_does_not_use_may_share_a_value_with_a_live_tensor) {
    sharers s = begin_with_a_temporary();
    sm_assign(s.older, sm_add(s.older, s.older));
    sm_assign(s.result, sm_negative(s.older));
    REQUIRE_OK(sm_capture_end(s.device, 0, NULL, &s.replay));
    for (int run = 0; run < 2; run++)
        REQUIRE_OK(sm_replay_run(s.replay, 0, NULL));
    EXPECT_VALUES(s.result, -24);
    end_with_sharers(&s);
}

Test(replay, a_temporary_from_before_the_capture_must_be_listed) {
    for (int kind = 0; kind < 4; kind++) {
        sm_device *device = test_open("ref");
        sm_tensor total = sm_keep(VECTOR(device, 2)), shared = VECTOR(device, 2);
        sm_assign(total, shared);
        sm_tensor earlier[] = {VECTOR(device, 2), test_number(device, 2), sm_abs(total), shared};
        REQUIRE_OK(sm_capture_begin(device));
        sm_assign(total, sm_add(total, earlier[kind]));
        expect_refusal(device, 0, NULL, kind < 3 ? "list it as an input" : "no longer share it");
        EXPECT_VALUES(total, 4);
        test_close(device);
    }
}

Test(replay, unmarked_work_of_live_tensors_is_no_part_of_the_step_and_ends_no_step) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = sm_keep(VECTOR(device, 3));
        sm_assign(x, sm_square(x));
        REQUIRE_OK(sm_capture_begin(device));
        sm_assign(x, sm_add(x, x));
        sm_replay *doubling;
        REQUIRE_OK(sm_capture_end(device, 0, NULL, &doubling));
        REQUIRE_OK(sm_replay_run(doubling, 0, NULL));
        EXPECT_VALUES(x, 36);
        cr_expect_eq(sm_step_count(device), 2);
        sm_replay_destroy(doubling);
    }
}

/* Both ways of asking give the reason, and neither changes anything. */
static void expect_rejection(sm_device *device, sm_replay *replay, size_t count,
                             const sm_tensor *inputs, const char *reason) {
    uint64_t step = sm_step_count(device);
    cr_expect_eq(sm_replay_check(replay, count, inputs), SM_ERROR_STATE);
    cr_expect(strstr(sm_error_message(), reason), "%s", sm_error_message());
    EXPECT_STATUS(sm_replay_run(replay, count, inputs), SM_ERROR_STATE, "replay_run");
    cr_expect(strstr(sm_error_message(), reason), "%s", sm_error_message());
    cr_expect_eq(sm_step_count(device), step);
}

static double read_in_way(sm_tensor tensor, int way) {
    float element = 0;
    const void *data;
    sm_mapping *mapping;
    if (way == 0)
        return test_item(tensor);
    if (way == 1) {
        REQUIRE_OK(sm_read(sm_to_device(tensor, sm_device_of(tensor)), &element, sizeof element));
    } else {
        REQUIRE_OK(sm_map(tensor, &data, &mapping));
        memcpy(&element, data, sizeof element);
        sm_unmap(mapping);
    }
    return element;
}

Test(replay, a_run_is_rejected_once_a_tensor_that_the_host_read_has_changed) {
    for (int way = 0; way < 6; way++) {
        sm_device *device = test_open("ref");
        sm_tensor c = sm_keep(VECTOR(device, 2)), x = sm_keep(VECTOR(device, 1));
        size_t listed = way / 3;
        sm_replay *replay;
        REQUIRE_OK(sm_capture_begin(device));
        sm_assign(x, sm_multiply(x, test_number(device, read_in_way(c, way % 3))));
        REQUIRE_OK(sm_capture_end(device, listed, &c, &replay));
        REQUIRE_OK(sm_replay_run(replay, listed, &c));
        sm_assign(c, VECTOR(device, 5));
        expect_rejection(device, replay, listed, &c, "was read by the host");
        EXPECT_VALUES(x, 4);
        sm_replay_destroy(replay);
        test_close(device);
    }
}

Test(replay, a_step_that_depends_on_what_no_run_could_check_is_refused) {
    sm_device *device = test_open("ref"), *other = test_open("ref:1");
    sm_tensor x = sm_keep(VECTOR(device, 1)), far = sm_keep(VECTOR(other, 2));
    REQUIRE_OK(sm_capture_begin(device));
    sm_assign(x, sm_add(x, test_number(device, test_item(x))));
    expect_refusal(device, 0, NULL, "that the step then changed");
    sm_assign(x, sm_add(x, test_number(device, test_item(far))));
    expect_refusal(device, 0, NULL, "on another device");
    sm_assign(x, sm_add(x, sm_to_device(far, device)));
    expect_refusal(device, 0, NULL, "list the copy");

    sm_tensor copy = sm_to_device(far, device);
    sm_replay *replay;
    sm_assign(x, sm_add(x, copy));
    REQUIRE_OK(sm_capture_end(device, 1, &copy, &replay));
    REQUIRE_OK(sm_replay_run(replay, 1, (sm_tensor[]){VECTOR(device, 10)}));
    EXPECT_VALUES(x, 18);
    sm_replay_destroy(replay);
    test_close(other);
    test_close(device);
}

Test(replay, a_run_is_rejected_once_a_shape_that_the_step_asked_for_has_changed) {
    sm_device *device = test_open("ref");
    sm_tensor list = sm_keep(VECTOR(device, 1, 2));
    REQUIRE_OK(sm_capture_begin(device));
    sm_tensor length = sm_keep(sm_abs(test_number(device, (double)sm_length(list, 0))));
    sm_replay *replay;
    REQUIRE_OK(sm_capture_end(device, 0, NULL, &replay));
    sm_assign(list, VECTOR(device, 3, 4));
    REQUIRE_OK(sm_replay_run(replay, 0, NULL));
    sm_assign(list, VECTOR(device, 5));
    expect_rejection(device, replay, 0, NULL, "another shape");
    EXPECT_VALUES(length, 2);
    sm_replay_destroy(replay);
    test_close(device);
}

Test(replay, a_step_with_gradients_is_rejected_when_they_would_differ) {
    sm_device *device = test_open("ref");
    sm_tensor pair[] = {sm_watch(sm_keep(VECTOR(device, 1))), sm_keep(VECTOR(device, 1))};
    sm_tensor x = sm_keep(VECTOR(device, 1));
    sm_optimizer *optimizer;
    REQUIRE_OK(sm_sgd_create(2, pair, NULL, &optimizer));
    sm_replay *training, *forward;
    REQUIRE_OK(sm_capture_begin(device));
    sm_tensor loss = sm_multiply(x, sm_add(pair[0], pair[1]));
    REQUIRE_OK(sm_optimizer_minimize(optimizer, loss, test_number(device, 1), INFINITY));
    REQUIRE_OK(sm_capture_end(device, 0, NULL, &training));
    REQUIRE_OK(sm_capture_begin(device));
    sm_tensor sum = sm_keep(sm_add(pair[0], pair[1]));
    REQUIRE_OK(sm_capture_end(device, 0, NULL, &forward));

    sm_watch(pair[1]);
    expect_rejection(device, training, 0, NULL, "is watched now");
    sm_unwatch(pair[1]);
    sm_unwatch(pair[0]);
    expect_rejection(device, training, 0, NULL, "no longer watched");
    REQUIRE_OK(sm_replay_run(forward, 0, NULL));
    sm_watch(pair[0]);
    sm_no_grad_begin();
    expect_rejection(device, training, 0, NULL, "no-gradient scope");
    REQUIRE_OK(sm_no_grad_end());
    sm_assign(x, sm_exp(pair[0]));
    expect_rejection(device, training, 0, NULL, "through the history");
    sm_assign(x, VECTOR(device, 2));
    REQUIRE_OK(sm_replay_run(training, 0, NULL));
    EXPECT_VALUES(pair[0], -2);
    EXPECT_VALUES(sum, 1);
    sm_replay_destroy(training);
    sm_replay_destroy(forward);
    sm_optimizer_destroy(optimizer);
    test_close(device);
}

Test(replay, a_gradient_that_leaves_the_step_is_whole_and_is_not_captured) {
    sm_device *device = test_open("ref");
    sm_tensor w = sm_watch(sm_keep(VECTOR(device, 2))), h = sm_keep(sm_square(w)), slope;
    REQUIRE_OK(sm_capture_begin(device));
    REQUIRE_OK(sm_grad(sm_square(h), 1, &w, &slope));
    sm_keep(slope);
    sm_replay *replay;
    EXPECT_STATUS(sm_capture_end(device, 0, NULL, &replay), SM_ERROR_STATE, "before the capture");
    EXPECT_VALUES(slope, 32);
    test_close(device);
}

static sm_status gradient_through(sm_tensor result, sm_tensor input) {
    sm_tensor slope;
    sm_status status = sm_grad(sm_multiply(result, input), 1, &input, &slope);
    sm_clear_error();
    return status;
}

Test(replay, a_gradient_through_a_result_fails_where_it_would_after_tracing) {
    enum { USED, STOPPED, UPDATED, USED_AFTER_UPDATE, BEHIND_INPUT, WATCHED_LATER, COUNT };
    sm_device *device = test_open("ref");
    sm_tensor w[COUNT], result = sm_keep(VECTOR(device, 0)), moved = sm_keep(VECTOR(device, 0));
    for (int i = 0; i < COUNT; i++)
        w[i] =
            i == WATCHED_LATER ? sm_keep(VECTOR(device, 1)) : sm_watch(sm_keep(VECTOR(device, 1)));
    sm_replay *replay = NULL;
    for (int step = 0; step < 4; step++) {
        sm_tensor x = sm_keep(step == 0 ? VECTOR(device, 1) : sm_exp(w[BEHIND_INPUT]));
        if (step == 1 || step == 2) {
            REQUIRE_OK(sm_replay_run(replay, 1, &x));
        } else {
            if (step == 0)
                REQUIRE_OK(sm_capture_begin(device));
            sm_tensor sum = sm_add(sm_add(w[USED], sm_stop_gradient(w[STOPPED])), w[UPDATED]);
            for (int i = UPDATED; i <= USED_AFTER_UPDATE; i++)
                sm_assign(w[i], sm_add(w[i], x));
            sm_assign(result,
                      sm_add(sm_add(sum, x), sm_add(w[USED_AFTER_UPDATE], w[WATCHED_LATER])));
            sm_assign(moved, sm_stop_gradient(x));
            REQUIRE_OK(step == 0 ? sm_capture_end(device, 1, &x, &replay) : sm_mark_step(device));
        }
        sm_release(x);
        for (int i = 0; step > 0 && i < COUNT; i++) {
            bool is_whole = i == STOPPED || i == UPDATED;
            cr_expect_eq(gradient_through(result, w[i]), is_whole ? SM_OK : SM_ERROR_GRADIENT,
                         "tensor %d in step %d", i, step);
            cr_expect_eq(gradient_through(moved, w[i]), SM_OK);
        }
        sm_watch(w[WATCHED_LATER]);
    }
    sm_replay_destroy(replay);
    test_close(device);
}

Test(replay, results_have_a_history_outside_the_no_gradient_scope_of_the_capture) {
    sm_device *device = test_open("ref");
    sm_tensor used = sm_watch(sm_keep(VECTOR(device, 2)));
    sm_tensor unused = sm_watch(sm_keep(VECTOR(device, 3)));
    sm_replay *replay;
    sm_no_grad_begin();
    REQUIRE_OK(sm_capture_begin(device));
    sm_tensor result = sm_keep(sm_negative(sm_square(used)));
    REQUIRE_OK(sm_capture_end(device, 0, NULL, &replay));
    REQUIRE_OK(sm_replay_run(replay, 0, NULL));
    REQUIRE_OK(sm_no_grad_end());
    cr_expect_eq(gradient_through(result, used), SM_OK);
    REQUIRE_OK(sm_replay_run(replay, 0, NULL));
    cr_expect_eq(gradient_through(result, used), SM_ERROR_GRADIENT);
    cr_expect_eq(gradient_through(result, unused), SM_OK);
    EXPECT_VALUES(result, -4);
    sm_replay_destroy(replay);
    test_close(device);
}

Test(replay, a_run_is_rejected_if_watching_would_change_the_history_of_an_assigned_value) {
    for (int is_watched = 0; is_watched < 2; is_watched++) {
        sm_device *device = test_open("ref");
        sm_tensor w = sm_keep(VECTOR(device, 2));
        if (is_watched)
            sm_watch(w);
        sm_replay *replay;
        REQUIRE_OK(sm_capture_begin(device));
        sm_assign(w, sm_negative(w));
        sm_tensor result = sm_keep(sm_square(w));
        REQUIRE_OK(sm_capture_end(device, 0, NULL, &replay));
        REQUIRE_OK(sm_replay_run(replay, 0, NULL));
        (is_watched ? sm_unwatch : sm_watch)(w);
        expect_rejection(device, replay, 0, NULL, is_watched ? "no longer watched" : "watched now");
        (is_watched ? sm_watch : sm_unwatch)(w);
        REQUIRE_OK(sm_replay_run(replay, 0, NULL));
        sm_watch(result);
        REQUIRE_OK(sm_replay_run(replay, 0, NULL));
        sm_replay_destroy(replay);
        test_close(device);
    }
}

Test(replay, a_step_may_watch_what_it_has_not_used_yet) {
    for (int uses_first = 0; uses_first < 2; uses_first++) {
        sm_device *device = test_open("ref");
        sm_tensor w = sm_keep(VECTOR(device, 3)), slope;
        sm_replay *replay;
        REQUIRE_OK(sm_capture_begin(device));
        if (!uses_first || !sm_is_watched(w))
            sm_watch(w);
        REQUIRE_OK(sm_grad(sm_square(w), 1, &w, &slope));
        sm_assign(w, slope);
        sm_status status = sm_capture_end(device, 0, NULL, &replay);
        if (uses_first) {
            EXPECT_STATUS(status, SM_ERROR_STATE, "and then watched it");
        } else {
            REQUIRE_OK(sm_replay_run(replay, 0, NULL));
            EXPECT_VALUES(w, 12);
        }
        sm_replay_destroy(replay);
        test_close(device);
    }
}

Test(replay, two_inputs_that_shared_a_value_must_go_on_sharing_it) {
    sharers s = begin_with_sharers();
    sm_assign(s.result, sm_subtract(s.older, s.newer));
    REQUIRE_OK(sm_capture_end(s.device, 2, (sm_tensor[]){s.older, s.newer}, &s.replay));
    REQUIRE_OK(sm_replay_run(s.replay, 2, (sm_tensor[]){s.newer, s.older}));
    expect_rejection(s.device, s.replay, 2, (sm_tensor[]){s.older, VECTOR(s.device, 1)}, "share");
    end_with_sharers(&s);
}

typedef struct {
    sm_device *device;
    bool traces;
    sm_tensor made;
} loader;

static void *load(void *argument) {
    loader *job = argument;
    sm_tensor batch = VECTOR(job->device, 7);
    job->made = sm_keep(job->traces ? sm_abs(batch) : batch);
    return NULL;
}

Test(replay, never_assigns_to_the_tensors_of_another_thread) {
    for (int traces = 0; traces < 2; traces++) {
        sharers s = begin_with_sharers();
        loader job = {s.device, traces};
        pthread_t thread;
        cr_assert(pthread_create(&thread, NULL, load, &job) == 0 &&
                  pthread_join(thread, NULL) == 0);
        sm_assign(s.result, sm_negative(s.older));
        if (traces) {
            expect_refusal(s.device, 0, NULL, "another thread");
        } else {
            REQUIRE_OK(sm_capture_end(s.device, 0, NULL, &s.replay));
            sm_assign(job.made, VECTOR(s.device, 8));
            REQUIRE_OK(sm_replay_run(s.replay, 0, NULL));
        }
        EXPECT_VALUES(job.made, traces ? 7 : 8);
        end_with_sharers(&s);
    }
}

Test(replay, tells_what_it_holds_and_sets_a_kept_constant_again) {
    enum { LENGTH = 1000 };
    static const float zeros[LENGTH];
    sm_device *device = test_open("ref");
    REQUIRE_OK(sm_capture_begin(device));
    sm_tensor constant = sm_keep(sm_from_host(device, SM_F32, SM_DIMS(LENGTH), zeros));
    sm_tensor result = sm_keep(sm_exp(VECTOR(device, 0)));
    sm_replay *replay;
    REQUIRE_OK(sm_capture_end(device, 0, NULL, &replay));
    sm_replay_info info = {sizeof info};
    REQUIRE_OK(sm_replay_describe(replay, &info));
    cr_expect(info.result_count == 2 && info.bytes > sizeof zeros && info.bytes < 2 * sizeof zeros);

    sm_release(result);
    sm_assign(constant, VECTOR(device, 1));
    REQUIRE_OK(sm_replay_run(replay, 0, NULL));
    REQUIRE_OK(sm_replay_describe(replay, &info));
    cr_expect(info.result_count == 1 && sm_size(constant) == LENGTH);
    EXPECT_STATUS(sm_replay_describe(NULL, &info), SM_ERROR_ARGUMENT, "NULL");
    EXPECT_STATUS(sm_replay_describe(replay, NULL), SM_ERROR_ARGUMENT, "size");
    sm_replay_destroy(replay);
    test_close(device);
}

Test(replay, a_rejected_run_leaves_no_error_for_the_next) {
    sm_device *device = test_open("ref");
    sm_tensor result;
    sm_replay *replay = capture_doubling(device, &result);
    cr_expect_eq(sm_replay_run(replay, 1, (sm_tensor[]){VECTOR(device, 1, 2)}), SM_ERROR_SHAPE);
    cr_expect_eq(sm_replay_check(replay, 1, (sm_tensor[]){VECTOR(device, 1, 2)}), SM_ERROR_SHAPE);
    REQUIRE_OK(sm_replay_run(replay, 1, (sm_tensor[]){VECTOR(device, 3)}));
    EXPECT_VALUES(result, 6);

    sm_add(VECTOR(device, 1, 2), VECTOR(device, 1, 2, 3));
    cr_expect_eq(sm_replay_run(replay, 1, (sm_tensor[]){VECTOR(device, 4)}), SM_ERROR_SHAPE);
    cr_expect_eq(sm_step_count(device), 3);
    EXPECT_VALUES(result, 8);
    REQUIRE_OK(sm_mark_step(device));
    sm_replay_destroy(replay);
    test_close(device);
}
