/* Calls: nodes whose work is a graph of its own. */
#include "base/limits.h"
#include "base/text.h"
#include "tests/ir/graph_text.h"
#include "tests/properties/seeds.h"
#include "tests/support/wrapped.h"
#include "tests/tensor/gradient/tangles.h"

static sm_tensor begin(sm_tensor x) {
    sm_tensor parameter;
    sm_body_begin(1, &x, &parameter);
    return parameter;
}

static sm_tensor end(sm_tensor parameter, sm_tensor result) {
    sm_body_end(1, &parameter, 1, &result, &result);
    return result;
}

static sm_tensor called(sm_tensor (*function)(sm_tensor), sm_tensor x) {
    sm_tensor parameter = begin(x);
    return end(parameter, function(parameter));
}

static sm_tensor total(sm_tensor x) {
    return sm_sum(x, SM_ALL_AXES, false);
}

static sm_tensor slope(sm_tensor y, sm_tensor x) {
    sm_tensor gradient;
    sm_grad(total(y), 1, &x, &gradient);
    return gradient;
}

static sm_graph *graph_of(sm_tensor y) {
    sm_graph *graph;
    REQUIRE_OK(sm_graph_of(1, &y, &graph));
    return graph;
}

static int occurrences(const char *text, const char *word) {
    int count = 0;
    for (; (text = strstr(text, word)); text++)
        count++;
    return count;
}

static int count_in_text(sm_tensor y, const char *word) {
    char *text = test_text_of(1, &y);
    int count = occurrences(text, word);
    sm_text_free(text);
    return count;
}

Test(call, has_several_results_of_any_dtype_and_closes_over_tensors_and_numbers) {
    FOR_EACH_DEVICE(device) {
        sm_tensor w = sm_watch(VECTOR(device, 5, 7)), x = sm_watch(VECTOR(device, 3, 1));
        sm_tensor p = begin(x), scaled = sm_multiply(sm_multiply(p, w), test_number(device, 2));
        sm_tensor y[] = {scaled, sm_less(p, VECTOR(device, 2, 2)), p, w, scaled};
        REQUIRE_OK(sm_body_end(1, &p, 5, y, y));
        cr_expect_eq(count_in_text(y[0], "call @0 %0 %1 %2 %3 : tuple[5]"), 1);
        EXPECT_VALUES(slope(sm_add(y[0], y[2]), x), 11, 15);
        EXPECT_VALUES(slope(sm_add(y[4], y[3]), w), 7, 3);
        EXPECT_VALUES(y[0], 30, 14);
        EXPECT_VALUES(y[1], 0, 1);
        EXPECT_VALUES(y[2], 3, 1);
        EXPECT_VALUES(y[3], 5, 7);
    }
}

static sm_tensor layers(sm_tensor x, const sm_tensor *weights, int count, bool as_calls) {
    for (int layer = 0; layer < count; layer++) {
        sm_tensor p = as_calls ? begin(x) : x;
        x = sm_gelu(sm_layer_norm(sm_matmul(p, weights[layer]), SM_NO_TENSOR, SM_NO_TENSOR, NULL));
        x = as_calls ? end(p, x) : x;
    }
    return x;
}

enum { LAYERS = 6 };

/* The gradients of all the weights, added up. */
static sm_tensor layer_gradients(sm_device *device, bool as_calls) {
    test_generator generator = {1};
    sm_tensor weights[LAYERS], gradients[LAYERS];
    for (int layer = 0; layer < LAYERS; layer++)
        weights[layer] =
            sm_watch(test_random_tensor(device, SM_F32, SM_DIMS(8, 8), &generator, -1, 1));
    sm_tensor x = test_random_tensor(device, SM_F32, SM_DIMS(4, 8), &generator, -1, 1);
    REQUIRE_OK(sm_grad(total(layers(x, weights, LAYERS, as_calls)), LAYERS, weights, gradients));
    return sm_stack(LAYERS, gradients, 0);
}

Test(call, equal_layers_share_one_body_and_so_do_their_gradients) {
    sm_device *device = test_open("ref");
    sm_tensor gradients = layer_gradients(device, true);
    cr_expect_eq(count_in_text(gradients, " = call @"), 2 * LAYERS - 1);
    /* The layer; its gradient; and that of the first layer, whose input needs none. */
    cr_expect_eq(count_in_text(gradients, "body @"), 3);
    EXPECT_SAME(gradients, layer_gradients(device, false), 1e-5);
    test_close(device);
}

Test(call, costs_no_kernel_and_no_product_more_than_the_same_work_without_it) {
    sm_device *device = test_open("cpu");
    int64_t kernels[2], products[2];
    for (int as_calls = 0; as_calls < 2; as_calls++) {
        sm_tensor gradients = layer_gradients(device, as_calls);
        kernels[as_calls] = -sm_counter(device, "kernels_run");
        products[as_calls] = -sm_counter(device, "matmuls_run");
        sm_keep(gradients);
        STEP(device);
        kernels[as_calls] += sm_counter(device, "kernels_run");
        products[as_calls] += sm_counter(device, "matmuls_run");
    }
    cr_expect_eq(products[0], 3 * LAYERS - 1);
    cr_expect_eq(products[1], products[0]);
    cr_expect_eq(kernels[1], kernels[0]);
    test_close(device);
}

/* Three tangles, of which the first two lie in one body, the first of them in a body of its own. */
static sm_tensor nest(uint64_t seed, sm_tensor x, bool as_calls, bool with_custom_rules) {
    sm_tensor outer = as_calls ? begin(x) : x, inner = as_calls ? begin(outer) : x;
    sm_tensor y = sm_tanh(test_tangle(seed, inner, with_custom_rules));
    y = as_calls ? end(inner, sm_add(y, x)) : sm_add(y, x);
    y = sm_tanh(test_tangle(seed + 1, sm_multiply(y, outer), with_custom_rules));
    return test_tangle(seed + 2, as_calls ? end(outer, y) : y, with_custom_rules);
}

/* By seed: as traced; called as a graph; or applied after a trip through text. */
static bool nest_agrees(uint64_t seed, void *context) {
    sm_device *device = context;
    bool as_text = seed % 3 == 2;
    sm_tensor x = sm_watch(test_tangle_argument(device)), y = nest(seed, x, true, !as_text);
    if (seed % 3 > 0) {
        sm_graph *graph = as_text ? DUMPED(y) : graph_of(y);
        sm_graph_info info = {sizeof info};
        REQUIRE_OK(sm_graph_describe(graph, &info));
        size_t count = info.input_count + info.scalar_count;
        sm_tensor arguments[32];
        REQUIRE_OK(sm_pending_arguments(1, &y, count, arguments));
        arguments[0] = x;
        REQUIRE_OK(
            (as_text ? sm_graph_apply : sm_graph_call)(graph, device, count, arguments, 1, &y));
        sm_graph_release(graph);
    }
    bool agrees = test_differentiate_alike(y, nest(seed, x, false, !as_text), x);
    cr_expect(agrees, "seed %d on %s", (int)seed, sm_device_name(device));
    REQUIRE_OK(sm_mark_step(device));
    return agrees;
}

Test(call, random_nests_have_the_values_and_two_derivatives_of_the_plain_work) {
    sm_device *ref = test_open("ref"), *cpu = test_open("cpu");
    test_for_seeds(60, nest_agrees, ref);
    test_for_seeds(6, nest_agrees, cpu);
    test_close(cpu);
    test_close(ref);
}

Test(call, has_derivatives_of_any_order) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = sm_watch(VECTOR(device, 0)), y = called(sm_sin, x);
        for (int order = 1; order <= 5; order++) {
            y = slope(y, x);
            EXPECT_VALUES(y, order % 2 ? 2 - order % 4 : 0);
        }
    }
}

Test(call, bodies_that_differ_only_in_a_stop_share_a_child_and_keep_their_own_gradients) {
    sm_device *device = test_open("ref");
    sm_tensor x = sm_watch(VECTOR(device, 3)), y[2], plain[2];
    for (int stops = 0; stops < 2; stops++) {
        sm_tensor p = begin(x);
        y[stops] = end(
            p, sm_multiply(sm_abs(p), stops ? sm_stop_gradient(sm_negative(p)) : sm_negative(p)));
        p = begin(x);
        plain[stops] = end(p, sm_multiply(sm_abs(p), sm_negative(p)));
    }
    sm_graph *graph = test_dumped(2, y), *other = test_dumped(2, plain);
    cr_expect(test_same_hash(sm_graph_hash(graph), sm_graph_hash(other)));
    REQUIRE_OK(sm_graph_apply(graph, device, 1, &x, 2, y));
    EXPECT_VALUES(slope(y[0], x), -6);
    EXPECT_VALUES(slope(y[1], x), -3);
    sm_graph_release(graph);
    sm_graph_release(other);
    test_close(device);
}

Test(call, what_a_select_masks_stays_out_of_the_gradient_on_either_side) {
    sm_device *device = test_open("ref");
    sm_tensor x = sm_watch(VECTOR(device, 0, 2)), zero = test_number(device, 0);
    EXPECT_VALUES(slope(sm_where(sm_less(zero, x), called(sm_log, x), zero), x), 0, 0.5);
    sm_tensor p = begin(sm_log(x));
    EXPECT_VALUES(slope(end(p, sm_where(sm_less(zero, p), p, zero)), x), 0, 0.5);
    test_close(device);
}

static void count_destruction(void *count) {
    ++*(int *)count;
}

Test(call, keeps_a_custom_rule_of_its_body_until_the_mark_and_no_longer) {
    sm_device *device = test_open("cpu");
    int destroyed = 0;
    sm_tensor x = sm_watch(VECTOR(device, 1.75));
    sm_lifetime_begin();
    sm_tensor p = begin(x);
    sm_tensor y = end(p, sm_custom_gradient(sm_round(p), 1, &p, test_scaling_rule, &destroyed,
                                            count_destruction));
    REQUIRE_OK(sm_lifetime_end(1, &y));
    EXPECT_VALUES(y, 2);
    EXPECT_VALUES(slope(y, x), 4);
    cr_expect_eq(destroyed, 0);
    STEP(device);
    cr_expect_eq(destroyed, 1);
    test_close(device);
}

static sm_tensor noisy(sm_tensor x) {
    return sm_dropout(sm_dropout(sm_dropout(x, 0.25, true), 0.25, true), 0.25, true);
}

Test(call, draws_what_the_plain_work_draws_from_one_counter_operand) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = sm_watch(sm_ones(device, SM_F32, SM_DIMS(64)));
        REQUIRE_OK(sm_random_seed(device, 7));
        sm_tensor y = called(noisy, called(noisy, x));
        cr_expect_eq(count_in_text(y, "body @"), 1);
        cr_expect_eq(count_in_text(y, "} : u64[]\n"),
                     2 + 2 * 2); /* the body's two, and each call's */
        REQUIRE_OK(sm_random_seed(device, 7));
        sm_tensor plain = noisy(noisy(x));
        EXPECT_SAME(slope(y, x), slope(plain, x), 1e-6);
        EXPECT_SAME(y, plain, 0);
    }
}

Test(call, a_replay_draws_afresh_inside_a_body) {
    sm_device *device = test_open("cpu");
    sm_tensor x = sm_keep(sm_ones(device, SM_F32, SM_DIMS(64))), y = sm_keep(sm_square(x));
    STEP(device);
    REQUIRE_OK(sm_random_seed(device, 7));
    sm_replay *replay;
    REQUIRE_OK(sm_capture_begin(device));
    REQUIRE_OK(sm_assign(y, called(noisy, x)));
    REQUIRE_OK(sm_capture_end(device, 0, NULL, &replay));
    REQUIRE_OK(sm_replay_run(replay, 0, NULL));
    REQUIRE_OK(sm_random_seed(device, 7));
    noisy(x);
    EXPECT_SAME(y, noisy(x), 0);
    sm_replay_destroy(replay);
    test_close(device);
}

Test(call, a_tensor_that_is_read_in_a_body_or_kept_after_it_has_its_value) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = sm_watch(VECTOR(device, 3)), p = begin(x), read = sm_relu(sm_square(p));
        EXPECT_VALUES(read, 9);
        sm_tensor kept = sm_keep(sm_add(read, p)), y = sm_keep(end(p, sm_multiply(kept, p)));
        sm_tensor gradient = sm_keep(slope(y, x));
        STEP(device);
        EXPECT_VALUES(kept, 12);
        EXPECT_VALUES(y, 36);
        EXPECT_VALUES(gradient, 33);
    }
}

Test(call, reports_an_index_fault_of_a_used_result_by_the_scope_of_the_call) {
    FOR_EACH_DEVICE(device) {
        sm_tensor arguments[] = {TENSOR(device, SM_I64, SM_DIMS(1), 5), VECTOR(device, 1, 2, 3)},
                  p[2];
        REQUIRE_OK(sm_scope_begin("lookup"));
        REQUIRE_OK(sm_body_begin(2, arguments, p));
        sm_tensor y[] = {sm_take(p[1], p[0], 0), sm_negative(p[1])};
        REQUIRE_OK(sm_body_end(2, p, 2, y, y));
        REQUIRE_OK(sm_scope_end());
        EXPECT_VALUES(y[1], -1, -2, -3);
        double value;
        cr_expect_eq(test_try_read(y[0], 1, &value), SM_ERROR_INDEX);
        cr_expect(
            strstr(sm_error_message(),
                   "an index into f32[3] was out of range (gather inside a call), in scope lookup"),
            "%s", sm_error_message());
    }
}

Test(call, the_nan_check_looks_inside) {
    sm_device *device = test_open("cpu");
    REQUIRE_OK(sm_set_nan_check(device, SM_NAN_CHECK_RESULTS));
    REQUIRE_OK(sm_scope_begin("block"));
    sm_tensor y = called(sm_log, VECTOR(device, 1, -1));
    REQUIRE_OK(sm_scope_end());
    double values[2];
    cr_expect_eq(test_try_read(sm_negative(y), 2, values), SM_ERROR_NUMERIC);
    cr_expect(strstr(sm_error_message(), "log produced a NaN at element 1"), "%s",
              sm_error_message());
    cr_expect(strstr(sm_error_message(), "in scope block"), "%s", sm_error_message());
    test_close(device);
}

Test(call, runs_on_a_back_end_that_knows_nothing_of_it) {
    sm_device *device = test_open_wrapped((test_hooks){0});
    sm_tensor x = sm_watch(VECTOR(device, 3));
    EXPECT_VALUES(slope(called(sm_square, called(sm_square, x)), x), 108);
    test_close(device);
}

Test(call, misuse_is_refused) {
    sm_device *device = test_open("ref"), *other = test_open("ref:1");
    sm_tensor x = sm_keep(VECTOR(device, 1)), p = sm_keep(begin(x)), y;
    EXPECT_STATUS(sm_body_begin(0, NULL, NULL), SM_ERROR_ARGUMENT, "got no arguments");
    EXPECT_STATUS(sm_body_begin(1, &x, NULL), SM_ERROR_ARGUMENT, "NULL");
    EXPECT_STATUS(sm_body_end(1, &p, 0, NULL, NULL), SM_ERROR_ARGUMENT, "got no results");
    EXPECT_STATUS(sm_body_end(2, (sm_tensor[]){p, p}, 1, &p, &y), SM_ERROR_STATE, "parameter 1");
    EXPECT_ERROR(end(x, x), SM_ERROR_STATE, "parameter 0 is not what sm_body_begin gave");
    EXPECT_ERROR(end(p, VECTOR(other, 1)), SM_ERROR_DEVICE, "ref:1");
    EXPECT_ERROR(end(p, sm_reshape(p, SM_DIMS(2))), SM_ERROR_SHAPE, "reshape");
    REQUIRE_OK(sm_mark_step(device));
    EXPECT_ERROR(end(p, x), SM_ERROR_STATE, "may not mark the step");

    sm_graph *graph = graph_of(sm_exp(x)), *body;
    EXPECT_STATUS(sm_graph_call(graph, device, 1, (sm_tensor[]){VECTOR(device, 1, 2)}, 1, &y),
                  SM_ERROR_SHAPE, "graph_call: argument 0 (input 0) is f32[2]; expected f32[1]");
    EXPECT_STATUS(sm_graph_body(graph, 1, 0, &body), SM_ERROR_ARGUMENT, "(exp) has no body");
    EXPECT_STATUS(sm_graph_body(graph, 2, 0, &body), SM_ERROR_ARGUMENT, "got node 2");
    sm_graph_release(graph);
    test_close(other);
    test_close(device);
}

Test(call, nesting_works_to_its_limit_and_is_refused_past_it) {
    sm_device *device = test_open("cpu");
    sm_tensor x = sm_watch(VECTOR(device, 3)), p[SMI_MAX_NESTING + 2] = {x};
    for (int depth = 1; depth <= SMI_MAX_NESTING + 1; depth++)
        p[depth] = begin(p[depth - 1]);
    sm_tensor y = sm_square(p[SMI_MAX_NESTING + 1]);
    for (int depth = SMI_MAX_NESTING + 1; depth > 1; depth--)
        y = end(p[depth], y);
    sm_graph_release(DUMPED(y));
    EXPECT_VALUES(slope(y, x), 6);
    EXPECT_ERROR(end(p[1], y), SM_ERROR_LIMIT, "nested past the limit of 16");
    test_close(device);
}

/* Text in which each of `depth` bodies, and then the graph, calls the one before `width` times. */
static sm_status read_tree(int depth, int width, sm_graph **graph) {
    smi_text text = {0};
    smi_text_append(&text, "stepmark graph 2\nbody @0\n%0 = input {0} : f32[]\noutputs %0\n");
    for (int level = 1; level <= depth; level++) {
        if (level < depth)
            smi_text_format(&text, "body @%d\n", level);
        smi_text_append(&text, "%0 = input {0} : f32[]\n");
        for (int at = 0; at < 2 * width; at += 2)
            smi_text_format(&text,
                            "%%%d = call @%d %%%d : tuple[1]\n%%%d = result %%%d {0} : f32[]\n",
                            at + 1, level - 1, at, at + 2, at + 1);
        smi_text_format(&text, "outputs %%%d\n", 2 * width);
    }
    sm_status status = sm_graph_from_text(text.bytes.items, text.bytes.count, graph);
    smi_vector_free(&text.bytes);
    return status;
}

Test(call, text_that_nests_too_deeply_or_would_explode_is_refused_as_it_is_read) {
    sm_graph *graph;
    REQUIRE_OK(read_tree(SMI_MAX_NESTING, 1, &graph));
    sm_graph_release(graph);
    EXPECT_STATUS(read_tree(SMI_MAX_NESTING + 1, 1, &graph), SM_ERROR_LIMIT,
                  "column 1: bodies are nested");
    cr_assert_lt(SMI_MAX_INLINED_SIZE, 1e12);
    EXPECT_STATUS(read_tree(12, 10, &graph), SM_ERROR_LIMIT, "inlined, the bodies would be over");

    /* Just within the limit, its text is still as short as it was. */
    REQUIRE_OK(read_tree(6, 10, &graph));
    char *text;
    REQUIRE_OK(sm_graph_to_text(graph, &text));
    cr_expect_eq(occurrences(text, " = call "), 60);
    sm_text_free(text);
    sm_graph_release(graph);
}

#define BODY                                                                                       \
    "stepmark graph 2\nbody @0\n%0 = input {0} : f32[2]\n%1 = exp %0 : f32[2]\noutputs %1\n"
#define CALLER BODY "%0 = input {0} : f32[2]\n"

Test(call, bad_text_is_refused_at_its_line) {
    static const struct {
        const char *text, *message;
    } cases[] = {
        {BODY, "line 6, column 1: the text ends"},
        {BODY "body @0\n", "line 6, column 1: got @0; expected @1"},
        {CALLER "%1 = call %0 : tuple[1]", "line 7, column 11: got '%'; expected '@'"},
        {CALLER "%1 = call @1 %0 : tuple[1]", "line 7, column 11: @1 is not an earlier body"},
        {CALLER "%1 = call @0 %0 : f32[2]\noutputs", "expected a tuple"},
        {CALLER "%1 = call @0 %0 {0} : tuple[1]\n%2 = result %1 {0} : f32[2]\noutputs",
         "got 2 attributes"},
        {CALLER "%1 = call @0 : tuple[1]\n%2 = result %1 {0} : f32[2]\noutputs",
         "line 7, column 6: node 1 (call): got 0 arguments and 1 results; the body has 1 and 1"},
        {CALLER "%1 = call @0 %0 : tuple[1]\n%2 = result %1 {0} : f32[3]\noutputs",
         "a result is f32[3]; expected f32[2]"},
        {BODY
         "%0 = input {0} : i8[2]\n%1 = call @0 %0 : tuple[1]\n%2 = result %1 {0} : f32[2]\noutputs",
         "argument 0 is i8[2]; expected f32[2]"},
    };
    for (size_t i = 0; i < SMI_COUNT(cases); i++) {
        sm_graph *graph;
        EXPECT_STATUS(sm_graph_from_text(cases[i].text, strlen(cases[i].text), &graph),
                      SM_ERROR_FORMAT, cases[i].message);
    }
}

static void expect_difference(sm_tensor before, sm_tensor after, const char *expected) {
    sm_graph *graphs[] = {graph_of(before), graph_of(after)};
    char *text;
    REQUIRE_OK(sm_graph_diff(graphs[0], graphs[1], &text));
    cr_expect_str_eq(text, expected);
    sm_text_free(text);
    sm_graph_release(graphs[0]);
    sm_graph_release(graphs[1]);
}

static sm_tensor called_sin(sm_tensor x) {
    return called(sm_sin, x);
}

static sm_tensor called_cos(sm_tensor x) {
    return called(sm_cos, x);
}

Test(call, a_difference_and_a_compile_report_look_inside_but_prefer_the_cause) {
    sm_device *device = test_open("ref");
    sm_tensor x = VECTOR(device, 1, 2), p = begin(x);
    sm_tensor shifted = end(p, sm_sin(sm_add(p, test_number(device, 1))));
    expect_difference(called(sm_sin, x), shifted,
                      "in the body of call: an op was added: add f32[2]");
    expect_difference(called(called_sin, x), called(called_cos, x),
                      "in the body of call: in the body of call: an op changed: sin became cos");
    expect_difference(called(sm_sin, x), called(sm_sin, VECTOR(device, 1)),
                      "input 0 was f32[2], now f32[1]");

    REQUIRE_OK(sm_sync_tensors(1, (sm_tensor[]){called(sm_sin, x)}));
    REQUIRE_OK(sm_scope_begin("head"));
    REQUIRE_OK(sm_sync_tensors(1, (sm_tensor[]){called(sm_cos, x)}));
    REQUIRE_OK(sm_scope_end());
    char *text;
    REQUIRE_OK(sm_explain_compile(device, NULL, &text));
    cr_expect(strstr(text, "in the body of call (head): an op changed: sin became cos (head)"),
              "%s", text);
    sm_text_free(text);
    test_close(device);
}

Test(call, a_drawing_has_each_body_once_and_an_export_has_it_at_each_use) {
    sm_device *device = test_open("cpu");
    sm_tensor y = called(called_sin, called(sm_sin, VECTOR(device, 1)));
    sm_graph *graph = graph_of(y), *compiled;
    REQUIRE_OK(sm_compile(device, graph));
    REQUIRE_OK(sm_synced_graph(device, sm_graph_hash(graph), &compiled));
    char *text;
    for (sm_grouping grouping = SM_GROUP_BY_SCOPE; grouping <= SM_GROUP_BY_KERNEL; grouping++) {
        REQUIRE_OK(sm_graph_to_dot(compiled, grouping, &text));
        cr_expect_eq(occurrences(text, "label=\"body @"), 2);
        cr_expect_eq(occurrences(text, " call @0"), 2);
        cr_expect_eq(occurrences(text, "%1 sin"), 1);
        cr_expect(strstr(text, "b0n0 -> b0n1;"));
        sm_text_free(text);
    }
    REQUIRE_OK(sm_graph_to_stablehlo(graph, &text));
    cr_expect_eq(occurrences(text, "stablehlo.sine"), 2);
    sm_text_free(text);
    sm_graph_release(compiled);
    sm_graph_release(graph);
    test_close(device);
}
