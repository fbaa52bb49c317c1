/* Ops with effects run once each, in call order, however a step is read, cut or replayed. */
#include "tests/support/support.h"

#include <stepmark/custom.h>
#include <string.h>

/* Each op passes on an f32 of one element, and writes its parameter, a letter, in the journal. */
static char journal[64];
static uint64_t last_step;
static sm_hash last_hash;

static sm_status same_type(const sm_custom_call *call, sm_array *result) {
    *result = call->inputs[0];
    return SM_OK;
}

static sm_status write_letter(const sm_custom_call *call, const sm_array *result,
                              sm_execution *execution) {
    if (call->parameters[0] == '!')
        return sm_backend_error(SM_ERROR_BACKEND, "asked to fail");
    journal[strlen(journal)] = (char)call->parameters[0];
    last_step = sm_execution_step(execution);
    last_hash = sm_execution_hash(execution);
    memcpy(result->data, call->inputs[0].data, sizeof(float));
    return SM_OK;
}

static void register_ops(void) {
    static const char *const names[] = {"pure", "early", "late"};
    for (sm_effect effect = SM_EFFECT_NONE; effect <= SM_EFFECT_LATE; effect++)
        REQUIRE_OK(sm_custom_register(&(sm_custom_op){.size = sizeof(sm_custom_op),
                                                      .name = names[effect],
                                                      .shape = same_type,
                                                      .kernel = write_letter,
                                                      .effect = effect}));
}

TestSuite(effects, .init = register_ops);

static sm_tensor note(const char *op, char letter, sm_tensor x) {
    return sm_custom(op, 1, &x, SM_DIMS(letter));
}

static sm_tensor number(sm_device *device, double value) {
    return TENSOR(device, SM_F32, SM_DIMS(1), value);
}

/* What has run since the last call. */
static const char *take_journal(sm_device *device) {
    static char taken[sizeof journal];
    REQUIRE_OK(sm_wait(device));
    memcpy(taken, journal, sizeof journal);
    memset(journal, 0, sizeof journal);
    return taken;
}

static const char *finish_step(sm_device *device) {
    REQUIRE_OK(sm_mark_step(device));
    REQUIRE_OK(sm_sync(device));
    return take_journal(device);
}

Test(effects, that_are_traced_in_a_body_stay_outside_it_and_in_their_order) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = note("late", 'a', number(device, 2));
        for (int letter = 'b'; letter <= 'c'; letter++) {
            sm_tensor parameter;
            REQUIRE_OK(sm_body_begin(1, &x, &parameter));
            note("early", '-', parameter);
            x = sm_square(note("late", (char)letter, sm_abs(parameter)));
            REQUIRE_OK(sm_body_end(1, &parameter, 1, &x, &x));
        }
        sm_keep(x);
        cr_expect_str_eq(finish_step(device), "a-b-c");
        EXPECT_VALUES(x, 16);
    }
}

Test(effects, are_refused_in_a_graph_that_is_called_or_in_a_body_from_text) {
    static const char text[] = "stepmark graph 2\nbody @0\n%0 = input {0} : f32[1]\n"
                               "%1 = custom \"late\" %0 {97} : f32[1]\noutputs %0\n"
                               "%0 = input {0} : f32[1]\n%1 = call @0 %0 : tuple[1]\n"
                               "%2 = result %1 {0} : f32[1]\noutputs %2";
    sm_device *device = test_open("ref");
    sm_graph *graph, *body;
    sm_tensor x = number(device, 1), y;
    REQUIRE_OK(sm_graph_from_text(text, strlen(text), &graph));
    REQUIRE_OK(sm_graph_body(graph, 1, 0, &body));
    EXPECT_STATUS(sm_graph_call(body, device, 1, &x, 1, &y), SM_ERROR_UNSUPPORTED, "has an effect");
    EXPECT_STATUS(sm_graph_apply(graph, device, 1, &x, 1, &y), SM_ERROR_UNSUPPORTED,
                  "has an effect");
    EXPECT_STATUS(sm_compile(device, graph), SM_ERROR_UNSUPPORTED, "has an effect");
    cr_expect_str_eq(finish_step(device), "");
    sm_graph_release(body);
    sm_graph_release(graph);
    test_close(device);
}

Test(effects, run_unused_unmerged_and_in_call_order) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = number(device, 1);
        note("late", 'a', sm_exp(x));
        note("early", 'b', x);
        note("early", 'b', x);
        sm_keep(note("early", 'c', x));
        cr_expect_str_eq(finish_step(device), "abbc");
        cr_expect_eq(sm_counter(device, "executions"), 1);
        cr_expect_str_eq(finish_step(device), "");
    }
}

Test(effects, a_read_takes_earlier_ones_along_and_repeats_none) {
    FOR_EACH_DEVICE(device) {
        for (int step = 0; step < 3; step++) { /* speculation acts from the second */
            sm_tensor x = number(device, 2);
            sm_tensor a = note("early", 'a', x), b = note("early", 'b', x);
            sm_tensor c = note("early", 'c', x), d = note("early", 'd', x);
            EXPECT_VALUES(sm_negative(x), -2);
            cr_expect_str_eq(take_journal(device), "");
            EXPECT_VALUES(sm_add(c, b), 4);
            cr_expect_str_eq(take_journal(device), "abc");
            EXPECT_VALUES(sm_multiply(a, c), 4);
            sm_tensor kept = sm_keep(sm_add(d, b));
            cr_expect_str_eq(finish_step(device), "d");
            sm_release(kept);
        }
    }
}

Test(effects, a_read_syncs_the_waiting_cuts_that_have_earlier_ones) {
    FOR_EACH_DEVICE(device) {
        note("early", 'a', number(device, 1));
        REQUIRE_OK(sm_mark_step(device));
        sm_keep(note("pure", 'p', number(device, 1)));
        REQUIRE_OK(sm_mark_step(device));
        EXPECT_VALUES(note("early", 'b', number(device, 3)), 3);
        cr_expect_str_eq(take_journal(device), "ab");
        cr_expect_str_eq(finish_step(device), "p");
    }
}

Test(effects, every_replay_runs_them_after_those_traced_before_it) {
    FOR_EACH_DEVICE(device) {
        note("early", 'a', number(device, 1));
        sm_replay *replay;
        REQUIRE_OK(sm_capture_begin(device));
        note("late", 'c', note("early", 'b', number(device, 1)));
        REQUIRE_OK(sm_capture_end(device, 0, NULL, &replay));
        REQUIRE_OK(sm_replay_run(replay, 0, NULL));
        note("early", 'x', number(device, 1));
        REQUIRE_OK(sm_replay_run(replay, 0, NULL));
        cr_expect_str_eq(take_journal(device), "abcbcxbc");
        cr_expect_eq(last_step, sm_step_count(device) - 1);
        cr_expect_eq(last_hash.low, sm_replay_hash(replay).low);
        sm_replay_destroy(replay);
    }
}

Test(effects, other_work_falls_between_an_early_one_and_a_late_one) {
    sm_device *device = test_open("cpu");
    sm_tensor x = number(device, 1);
    sm_keep(note("pure", 'p', x));
    sm_keep(note("pure", 'q', note("late", 'f', note("early", 's', x))));
    cr_expect_str_eq(finish_step(device), "spfq");
    test_close(device);
}

Test(effects, discard_drops_those_not_yet_queued) {
    FOR_EACH_DEVICE(device) {
        note("early", 'a', number(device, 1));
        REQUIRE_OK(sm_mark_step(device));
        note("early", 'b', number(device, 1));
        REQUIRE_OK(sm_discard(device));
        note("early", 'c', number(device, 1));
        cr_expect_str_eq(finish_step(device), "c");
        note("early", 'd', number(device, 1)); /* and so does closing */
    }
}

Test(effects, none_is_given_a_failed_value) {
    FOR_EACH_DEVICE(device) {
        sm_tensor failed = sm_keep(note("pure", '!', number(device, 1)));
        REQUIRE_OK(sm_mark_step(device));
        note("early", 'a', failed);
        sm_keep(sm_exp(number(device, 1)));
        REQUIRE_OK(sm_mark_step(device));
        sm_status status = sm_sync(device), waited = sm_wait(device);
        EXPECT_STATUS(status == SM_OK ? waited : status, SM_ERROR_BACKEND, "asked to fail");
        cr_expect_str_eq(take_journal(device), "");
    }
}

Test(effects, the_nan_check_sees_their_results_and_repeats_none) {
    FOR_EACH_DEVICE(device) {
        REQUIRE_OK(sm_set_nan_check(device, SM_NAN_CHECK_ALL));
        sm_tensor first = note("early", 'a', number(device, 2));
        sm_tensor ratio = sm_keep(sm_divide(note("late", 'b', number(device, 6)), first));
        cr_expect_str_eq(finish_step(device), "ab");
        EXPECT_VALUES(ratio, 3);
    }
}

Test(effects, applying_a_graph_traces_them_again) {
    FOR_EACH_DEVICE(device) {
        note("late", 'a', number(device, 1));
        sm_tensor last = note("early", 'b', number(device, 2)), arguments[2], outputs[2];
        sm_graph *graph;
        REQUIRE_OK(sm_graph_of(1, &last, &graph));
        REQUIRE_OK(sm_pending_arguments(1, &last, 2, arguments));
        REQUIRE_OK(sm_graph_apply(graph, device, 2, arguments, 2, outputs));
        EXPECT_VALUES(outputs[0], 1);
        cr_expect_str_eq(finish_step(device), "abab");
        sm_graph_release(graph);
    }
}

Test(effects, an_empty_result_is_refused) {
    FOR_EACH_DEVICE(device) {
        EXPECT_ERROR(note("early", 'a', sm_zeros(device, SM_F32, SM_DIMS(0))), SM_ERROR_SHAPE,
                     "never empty");
    }
}
