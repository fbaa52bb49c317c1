/* Reverse mode as a whole: what history it follows, what it refuses, and what it builds. */
#include "tests/ir/graph_text.h"
#include "tests/support/support.h"

#include <pthread.h>
#include <string.h>

static sm_tensor number(sm_device *device, double value) {
    return TENSOR(device, SM_F32, SM_NO_DIMS, value);
}

static sm_tensor parameter(sm_device *device, double value) {
    return sm_watch(sm_keep(number(device, value)));
}

/* An error tensor if there is none. */
static sm_tensor grad(sm_tensor loss, sm_tensor input) {
    sm_tensor gradient;
    sm_grad(loss, 1, &input, &gradient);
    return gradient;
}

static size_t count_in_dump(sm_tensor tensor, const char *word) {
    char *text = test_text_of(1, &tensor);
    size_t count = 0;
    for (const char *at = text; (at = strstr(at, word)); at++)
        count++;
    sm_text_free(text);
    return count;
}

Test(gradient, unused_and_repeated_inputs_are_served) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = parameter(device, 3), unused = parameter(device, 5), gradients[3];
        REQUIRE_OK(sm_grad(sm_square(x), 3, (sm_tensor[]){x, unused, x}, gradients));
        EXPECT_VALUES(gradients[0], 6);
        EXPECT_VALUES(gradients[1], 0);
        EXPECT_VALUES(gradients[2], 6);
        REQUIRE_OK(sm_mark_step(device));
        EXPECT_VALUES(grad(x, x), 1);
    }
}

Test(gradient, history_survives_a_read) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = parameter(device, 3);
        sm_tensor middle = sm_relu(sm_square(x)), loss = sm_multiply(middle, x);
        EXPECT_VALUES(middle, 9);
        EXPECT_VALUES(loss, 27);
        sm_tensor first = grad(loss, x);
        EXPECT_VALUES(first, 27);
        sm_tensor second = grad(first, x);
        EXPECT_VALUES(second, 18);
        EXPECT_VALUES(grad(second, x), 6);
    }
}

Test(gradient, stops_at_barriers_and_leaves) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = parameter(device, 3);
        EXPECT_VALUES(grad(sm_multiply(sm_stop_gradient(sm_square(x)), x), x), 9);
        EXPECT_VALUES(grad(sm_stop_gradient(x), x), 0);
        sm_no_grad_begin();
        sm_tensor square = sm_square(x), same = sm_dropout(x, 0.5, false);
        REQUIRE_OK(sm_no_grad_end());
        EXPECT_VALUES(grad(sm_multiply(square, x), x), 9);
        EXPECT_VALUES(grad(sm_multiply(same, x), x), 3);
        EXPECT_VALUES(grad(sm_multiply(sm_watch(sm_square(x)), x), x), 9);
    }
}

Test(gradient, taken_in_a_no_gradient_scope_is_a_constant) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = parameter(device, 3), loss = sm_square(x);
        sm_no_grad_begin();
        sm_tensor gradient = grad(loss, x);
        REQUIRE_OK(sm_no_grad_end());
        EXPECT_VALUES(grad(sm_multiply(gradient, x), x), 6);
    }
}

Test(gradient, assigning_to_an_unwatched_tensor_carries_history) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = parameter(device, 3), holder = sm_keep(number(device, 0));
        REQUIRE_OK(sm_assign(holder, sm_square(x)));
        EXPECT_VALUES(grad(sm_multiply(holder, x), x), 27);
    }
}

Test(gradient, accumulates_over_four_marks) {
    FOR_EACH_DEVICE(device) {
        sm_tensor w = parameter(device, 2), total = sm_keep(number(device, 0));
        for (int step = 1; step <= 4; step++) {
            sm_tensor loss = sm_multiply(sm_square(w), number(device, step));
            REQUIRE_OK(sm_assign(total, sm_add(total, grad(loss, w))));
            REQUIRE_OK(sm_mark_step(device));
        }
        REQUIRE_OK(sm_assign(w, sm_subtract(w, total)));
        EXPECT_VALUES(w, -38);
    }
}

Test(gradient, a_recurrent_state_is_constant_once_its_parameter_is_updated) {
    FOR_EACH_DEVICE(device) {
        sm_tensor w = parameter(device, 2), state = sm_keep(number(device, 1));
        for (int step = 0; step < 3; step++) {
            REQUIRE_OK(sm_assign(state, sm_multiply(state, w)));
            EXPECT_VALUES(grad(state, w), 1 << step);
            REQUIRE_OK(sm_assign(w, number(device, 2)));
            REQUIRE_OK(sm_mark_step(device));
        }
    }
}

Test(gradient, copies_of_a_watched_tensor_stay_apart) {
    FOR_EACH_DEVICE(device) {
        sm_tensor a = parameter(device, 2), b = parameter(device, 7);
        sm_tensor frozen = sm_keep(number(device, 0));
        REQUIRE_OK(sm_assign(b, a));
        REQUIRE_OK(sm_assign(frozen, a));
        for (int step = 0; step < 2; step++) {
            sm_tensor loss = sm_multiply(sm_square(a), sm_add(b, number(device, 1)));
            EXPECT_VALUES(grad(loss, a), 12);
            EXPECT_VALUES(grad(loss, b), 4);
            REQUIRE_OK(sm_mark_step(device));
        }
        sm_tensor loss = sm_multiply(frozen, a), gradient;
        EXPECT_STATUS(sm_grad(loss, 1, &a, &gradient), SM_ERROR_GRADIENT, "ended at a mark");
        REQUIRE_OK(sm_assign(a, number(device, 5)));
        EXPECT_VALUES(grad(sm_multiply(frozen, a), a), 2);
    }
}

Test(gradient, refuses_a_bad_loss) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = parameter(device, 3), earlier = sm_keep(sm_square(x));
        EXPECT_ERROR(grad(sm_broadcast_to(x, SM_DIMS(2)), x), SM_ERROR_SHAPE, "one element");
        EXPECT_ERROR(grad(sm_astype(x, SM_I32), x), SM_ERROR_DTYPE, "must be a float");
        EXPECT_ERROR(grad((sm_tensor){0}, x), SM_ERROR_HANDLE, "grad");
        sm_no_grad_begin();
        sm_tensor detached = sm_square(x);
        REQUIRE_OK(sm_no_grad_end());
        EXPECT_ERROR(grad(detached, x), SM_ERROR_GRADIENT, "no-gradient scope");
        REQUIRE_OK(sm_mark_step(device));
        EXPECT_ERROR(grad(earlier, x), SM_ERROR_GRADIENT, "earlier step");
        EXPECT_VALUES(earlier, 9);
        EXPECT_ERROR(grad(earlier, x), SM_ERROR_GRADIENT, "earlier step");
    }
}

Test(gradient, refuses_an_unwatched_input_and_fails_every_output) {
    FOR_EACH_DEVICE(device) {
        sm_tensor inputs[] = {parameter(device, 3), number(device, 4)}, gradients[2];
        sm_tensor loss = sm_multiply(inputs[0], inputs[1]);
        EXPECT_STATUS(sm_grad(loss, 2, inputs, gradients), SM_ERROR_GRADIENT, "input 1");
        EXPECT_ERROR(gradients[0], SM_ERROR_GRADIENT, "is not watched");
        EXPECT_ERROR(gradients[1], SM_ERROR_GRADIENT, "is not watched");
        EXPECT_STATUS(sm_grad(loss, 1, NULL, gradients), SM_ERROR_ARGUMENT, "NULL");
        EXPECT_STATUS(sm_grad(loss, 1, inputs, NULL), SM_ERROR_ARGUMENT, "NULL");
        cr_expect(sm_is_watched(inputs[0]));
        EXPECT_ERROR(grad(loss, sm_unwatch(inputs[0])), SM_ERROR_GRADIENT, "is not watched");
        cr_expect(!sm_is_watched(inputs[0]));
    }
}

Test(gradient, refuses_an_input_assigned_after_its_use) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = parameter(device, 3), other = parameter(device, 2);
        sm_tensor loss = sm_multiply(x, other);
        REQUIRE_OK(sm_assign(x, number(device, 4)));
        EXPECT_ERROR(grad(loss, x), SM_ERROR_GRADIENT, "assigned or watched again after the loss");
        EXPECT_ERROR(grad(sm_add(loss, x), x), SM_ERROR_GRADIENT, "assigned");
        EXPECT_VALUES(grad(loss, other), 3);
    }
}

Test(gradient, refuses_an_input_watched_after_its_use) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = number(device, 3), early = sm_exp(sm_square(x));
        sm_watch(x);
        EXPECT_ERROR(grad(early, x), SM_ERROR_GRADIENT, "was watched after the loss used it");
        EXPECT_ERROR(grad(sm_add(early, x), x), SM_ERROR_GRADIENT, "was watched after");
        EXPECT_VALUES(grad(sm_square(x), x), 6);
    }
}

Test(gradient, refuses_an_input_that_was_used_then_assigned_and_then_watched) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = sm_keep(number(device, 3)), early = sm_square(x);
        REQUIRE_OK(sm_assign(x, number(device, 4)));
        sm_watch(x);
        EXPECT_ERROR(grad(early, x), SM_ERROR_GRADIENT, "was watched after the loss used it");
        EXPECT_ERROR(grad(sm_add(early, x), x), SM_ERROR_GRADIENT, "was watched after");
        EXPECT_VALUES(grad(sm_square(x), x), 8);
    }
}

Test(gradient, a_use_of_one_tensor_is_no_use_of_its_copy) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = number(device, 3), early = sm_square(x), assigned = number(device, 0);
        REQUIRE_OK(sm_assign(assigned, x));
        sm_tensor converted = sm_watch(sm_astype(x, SM_F32));
        cr_expect_eq(sm_size(assigned), 1);
        sm_watch(assigned);
        EXPECT_VALUES(grad(sm_multiply(early, converted), converted), 9);
        EXPECT_VALUES(grad(sm_multiply(early, assigned), assigned), 9);
        EXPECT_VALUES(grad(early, assigned), 0);
    }
}

Test(gradient, a_query_or_a_use_in_an_earlier_step_does_not_make_a_watch_late) {
    FOR_EACH_DEVICE(device) {
        sm_tensor used = sm_keep(number(device, 3)), queried = sm_keep(number(device, 3));
        sm_square(used);
        REQUIRE_OK(sm_assign(used, number(device, 4)));
        REQUIRE_OK(sm_mark_step(device));
        cr_expect_eq(sm_size(queried), 1);
        sm_tensor loss = sm_square(parameter(device, 2));
        EXPECT_VALUES(grad(loss, sm_watch(used)), 0);
        EXPECT_VALUES(grad(loss, sm_watch(queried)), 0);
    }
}

Test(gradient, vjp_weighs_several_outputs) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = sm_watch(TENSOR(device, SM_F32, SM_DIMS(2), 2, 3)), gradient;
        sm_tensor square = sm_square(x);
        sm_tensor outputs[] = {square, sm_sum(square, SM_ALL_AXES, false), x};
        sm_tensor weights[] = {TENSOR(device, SM_F32, SM_DIMS(2), 1, 10), number(device, 100),
                               TENSOR(device, SM_F32, SM_DIMS(2), 0.5, 0.25)};
        REQUIRE_OK(sm_vjp(3, outputs, weights, 1, &x, &gradient));
        EXPECT_VALUES(gradient, 404.5, 660.25);
        EXPECT_STATUS(sm_vjp(1, outputs, weights + 1, 1, &x, &gradient), SM_ERROR_SHAPE,
                      "output 0 is f32[2], but its gradient is f32[]");
        EXPECT_STATUS(sm_vjp(0, outputs, weights, 1, &x, &gradient), SM_ERROR_ARGUMENT, "output");
    }
}

typedef struct {
    enum { SOUND, WRONG_SHAPE, FAIL, MARK } behaviour;
    int calls, destroyed;
} rule_state;

static sm_status test_rule(void *context, sm_tensor output, sm_tensor output_gradient, size_t count,
                           const sm_tensor *inputs, sm_tensor *gradients) {
    rule_state *state = context;
    state->calls++;
    cr_assert_eq(count, 2);
    gradients[0] = sm_multiply(output_gradient, sm_add(output, inputs[1]));
    switch (state->behaviour) {
    case SOUND: break;
    case WRONG_SHAPE: gradients[0] = sm_reshape(gradients[0], SM_DIMS(1)); break;
    case FAIL: return SM_ERROR_UNSUPPORTED;
    case MARK: return sm_mark_step(sm_device_of(output));
    }
    return SM_OK;
}

static void count_destruction(void *context) {
    ((rule_state *)context)->destroyed++;
}

Test(gradient, a_custom_rule_replaces_history) {
    FOR_EACH_DEVICE(device) {
        rule_state state = {SOUND};
        sm_tensor inputs[] = {parameter(device, 3), parameter(device, 5)};
        sm_tensor y = sm_custom_gradient(sm_multiply(inputs[0], inputs[1]), 2, inputs, test_rule,
                                         &state, count_destruction);
        EXPECT_VALUES(y, 15);
        sm_tensor first = grad(sm_add(y, y), inputs[0]);
        EXPECT_VALUES(first, 40);
        EXPECT_VALUES(grad(y, inputs[1]), 0);
        EXPECT_VALUES(grad(first, inputs[0]), 40);
        EXPECT_VALUES(grad(y, parameter(device, 1)), 0);
        cr_expect_eq(state.calls, 3);
        cr_expect_eq(state.destroyed, 0);
        REQUIRE_OK(sm_mark_step(device));
        cr_expect_eq(state.destroyed, 1);
    }
}

Test(gradient, a_custom_rule_is_checked) {
    FOR_EACH_DEVICE(device) {
        rule_state state = {WRONG_SHAPE};
        sm_tensor inputs[] = {parameter(device, 3), number(device, 5)};
        EXPECT_ERROR(sm_custom_gradient(inputs[1], 2, inputs, NULL, &state, count_destruction),
                     SM_ERROR_ARGUMENT, "the rule is NULL");
        sm_tensor y = sm_square(sm_custom_gradient(inputs[1], 2, inputs, test_rule, &state, NULL));
        EXPECT_ERROR(grad(y, inputs[0]), SM_ERROR_GRADIENT, "gave f32[1] for its input 0");
        state.behaviour = FAIL;
        EXPECT_ERROR(grad(y, inputs[0]), SM_ERROR_UNSUPPORTED, "a custom rule failed");
        state.behaviour = MARK;
        EXPECT_ERROR(grad(y, inputs[0]), SM_ERROR_GRADIENT, "the step was marked");
        cr_expect_eq(state.destroyed, 0);
    }
}

Test(gradient, of_a_split_is_one_concatenation) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = sm_watch(TENSOR(device, SM_F32, SM_DIMS(1, 3), 2, 3, 5)), parts[3];
        REQUIRE_OK(sm_split(x, SM_DIMS(1, 1, 1), 1, parts));
        sm_tensor gradient = grad(sm_multiply(sm_multiply(parts[2], parts[0]), parts[1]), x);
        cr_expect_eq(count_in_dump(gradient, "concatenate"), 1);
        cr_expect_eq(count_in_dump(gradient, "add"), 0);
        EXPECT_VALUES(gradient, 15, 10, 6);
    }
}

static sm_hash hash_of_gradient(sm_device *device, bool backwards) {
    sm_tensor (*const functions[])(sm_tensor) = {sm_sin, sm_exp, sm_tanh};
    sm_tensor x = sm_watch(number(device, 1)), terms[3];
    for (int index = 0; index < 3; index++) {
        int place = backwards ? 2 - index : index;
        terms[place] = functions[place](x);
    }
    sm_tensor gradient = grad(sm_add(sm_multiply(terms[0], terms[1]), terms[2]), x);
    sm_hash hash;
    REQUIRE_OK(sm_sync_tensors(1, &gradient));
    cr_assert_eq(sm_synced_hashes(device, sm_step_count(device), &hash, 1), 1);
    REQUIRE_OK(sm_mark_step(device));
    return hash;
}

Test(gradient, does_not_depend_on_creation_order) {
    FOR_EACH_DEVICE(device) {
        sm_hash one = hash_of_gradient(device, false), other = hash_of_gradient(device, true);
        cr_expect(one.low == other.low && one.high == other.high);
    }
}

static void *differentiate_long_chain(void *result) {
    sm_device *device = test_open("ref");
    sm_tensor x = parameter(device, 3), y = x;
    for (int index = 0; index < 1000000; index++)
        y = sm_negative(y);
    *(sm_status *)result = sm_check(grad(y, x));
    test_close(device);
    return NULL;
}

Test(gradient, a_million_ops_fit_a_small_stack) {
    sm_status status = SM_ERROR_INTERNAL;
    pthread_attr_t attributes;
    pthread_t thread;
    cr_assert_eq(pthread_attr_init(&attributes), 0);
    cr_assert_eq(pthread_attr_setstacksize(&attributes, 256 << 10), 0);
    cr_assert_eq(pthread_create(&thread, &attributes, differentiate_long_chain, &status), 0);
    cr_assert_eq(pthread_join(thread, NULL), 0);
    pthread_attr_destroy(&attributes);
    cr_expect_eq(status, SM_OK);
}

static int allocations_left;

static bool fail_one_allocation(size_t bytes) {
    (void)bytes;
    return allocations_left-- != 0;
}

Test(gradient, survives_the_failure_of_any_allocation) {
    sm_device *device = test_open("ref");
    rule_state state = {SOUND};
    sm_tensor x = sm_watch(TENSOR(device, SM_F32, SM_DIMS(2), 3, 5)), parts[2];
    REQUIRE_OK(sm_unstack(x, 0, 2, parts));
    sm_tensor loss = sm_custom_gradient(parts[0], 2, parts, test_rule, &state, NULL);
    for (int index = 0; index < 300; index++)
        loss = sm_add(loss, parts[1]);
    int failures = 0;
    for (;; failures++) {
        allocations_left = failures;
        test_set_gate(fail_one_allocation);
        sm_tensor gradient = grad(loss, x);
        test_set_gate(NULL);
        if (allocations_left >= 0) {
            EXPECT_VALUES(gradient, 8, 300);
            break;
        }
        EXPECT_ERROR(gradient, SM_ERROR_MEMORY, "memory");
    }
    cr_expect_gt(failures, 5);
    test_close(device);
}

static void expect_scope(sm_tensor tensor, const char *expected) {
    char *scope;
    REQUIRE_OK(sm_scope_of(tensor, &scope));
    cr_expect_str_eq(scope, expected);
    sm_text_free(scope);
}

Test(gradient, takes_the_scope_and_line_of_its_op_but_not_the_metadata) {
    sm_device *device = test_open("ref");
    REQUIRE_OK(sm_set_nan_check(device, SM_NAN_CHECK_RESULTS));
    sm_tensor w = parameter(device, 0);
    sm_scope_begin("layer");
    sm_set_source("model.f", 7);
    sm_tensor root = sm_sqrt(w);
    sm_set_source(NULL, 0);
    sm_scope_end();
    REQUIRE_OK(sm_set_metadata(root, "note", device, NULL));
    sm_tensor gradient = grad(root, w);
    expect_scope(gradient, "layer");
    cr_expect_null(sm_metadata(gradient, "note"));
    cr_expect_neq(sm_item(gradient, &(double){0}), SM_OK);
    cr_expect(strstr(sm_error_message(), "model.f:7"), "%s", sm_error_message());
    sm_clear_error();
    test_close(device);
}

Test(gradient, of_a_decomposed_op_takes_its_scope_too) {
    sm_device *device = test_open("ref");
    sm_tensor x = TENSOR(device, SM_F32, SM_DIMS(1, 1, 2, 1), 1, 2);
    sm_tensor mask = sm_watch(TENSOR(device, SM_F32, SM_DIMS(1, 1, 2, 2), 0, 1, 2, 3));
    sm_scope_begin("layer");
    sm_tensor y =
        sm_attention(x, x, x, &(sm_attention_options){sizeof(sm_attention_options), .mask = mask});
    sm_scope_end();
    expect_scope(grad(sm_sum(y, SM_ALL_AXES, false), mask), "layer");
    test_close(device);
}
