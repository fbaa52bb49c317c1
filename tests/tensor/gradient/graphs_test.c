/* A graph that is applied differentiates as its first trace did. */
#include "tests/ir/graph_text.h"
#include "tests/properties/seeds.h"
#include "tests/tensor/gradient/tangles.h"

enum { MOST_ARGUMENTS = 32 };

typedef enum { PENDING, SYNCED, TEXT, REAPPLIED, ROUTES } route;

static sm_graph *graph_of(sm_tensor y) {
    sm_graph *graph;
    REQUIRE_OK(sm_graph_of(1, &y, &graph));
    return graph;
}

static sm_graph *synced_graph_of(sm_device *device, sm_tensor y) {
    sm_graph *pending = graph_of(y), *synced;
    sm_hash hash = sm_graph_hash(pending);
    sm_graph_release(pending);
    REQUIRE_OK(sm_sync_tensors(1, &y));
    REQUIRE_OK(sm_synced_graph(device, hash, &synced));
    return synced;
}

/* Releases the graph. */
static sm_tensor apply_once(sm_graph *graph, sm_device *device, size_t count,
                            const sm_tensor *arguments) {
    sm_tensor y;
    REQUIRE_OK(sm_graph_apply(graph, device, count, arguments, 1, &y));
    sm_graph_release(graph);
    return y;
}

static sm_tensor slope(sm_tensor y, sm_tensor x) {
    sm_tensor gradient;
    sm_grad(y, 1, &x, &gradient);
    return gradient;
}

Test(graph_gradient, a_stop_survives_however_the_graph_was_got) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = sm_watch(VECTOR(device, 3)), y = sm_multiply(x, sm_stop_gradient(x));
        sm_graph *square = graph_of(sm_multiply(x, x));
        sm_graph *graphs[] = {graph_of(y), DUMPED(y), NULL};
        graphs[2] = synced_graph_of(device, y);
        for (size_t i = 0; i < 3; i++) {
            cr_expect(test_same_hash(sm_graph_hash(graphs[i]), sm_graph_hash(square)));
            EXPECT_VALUES(slope(apply_once(graphs[i], device, 1, &x), x), 3);
        }
        /* The same program again, and the cache must not go on giving the stop. */
        sm_graph *latest = synced_graph_of(device, sm_multiply(x, x));
        EXPECT_VALUES(slope(apply_once(latest, device, 1, &x), x), 6);
        sm_graph_release(square);
    }
}

static bool tangle_survives(uint64_t seed, void *context) {
    sm_device *device = context;
    route way = (route)(seed % ROUTES);
    /* Half are first traced on a tensor that is not watched. */
    sm_tensor x = sm_watch(test_tangle_argument(device)), arguments[MOST_ARGUMENTS];
    sm_tensor y =
        test_tangle(seed, seed / ROUTES % 2 ? x : test_tangle_argument(device), way != TEXT);
    sm_graph *graph = way == TEXT ? DUMPED(y) : graph_of(y);
    sm_graph_info info = {sizeof info};
    REQUIRE_OK(sm_graph_describe(graph, &info));
    size_t count = info.input_count + info.scalar_count;
    REQUIRE_OK(sm_pending_arguments(1, &y, count, arguments));
    arguments[0] = x;
    if (way == SYNCED) {
        sm_graph_release(graph);
        graph = synced_graph_of(device, y);
    } else if (way == REAPPLIED) {
        graph = graph_of(apply_once(graph, device, count, arguments));
    }
    bool alike = test_differentiate_alike(apply_once(graph, device, count, arguments),
                                          test_tangle(seed, x, way != TEXT), x);
    cr_expect(alike, "seed %d", (int)seed);
    REQUIRE_OK(sm_mark_step(device));
    return alike;
}

Test(graph_gradient, random_stops_scopes_and_rules_survive_to_the_second_order) {
    sm_device *device = test_open("ref");
    test_for_seeds(200, tangle_survives, device);
    test_close(device);
}

Test(graph_gradient, a_rule_survives_on_an_output_and_on_a_live_tensor_inside) {
    sm_device *device = test_open("ref");
    sm_tensor x = sm_watch(VECTOR(device, 0)), inner = sm_keep(sm_relu(x)), outputs[2];
    sm_graph *graph = graph_of(sm_stop_gradient(sm_add(inner, x)));
    REQUIRE_OK(sm_graph_apply(graph, device, 1, &x, 2, outputs));
    EXPECT_VALUES(slope(outputs[0], x), 0);
    EXPECT_VALUES(slope(outputs[1], x), 0); /* a maximum would share the tie, and give a half */
    sm_graph_release(graph);
    test_close(device);
}

Test(graph_gradient, a_tensor_that_was_watched_in_mid_graph_still_ends_the_flow) {
    sm_device *device = test_open("ref");
    sm_tensor x = sm_watch(VECTOR(device, 3)), y = sm_multiply(x, sm_watch(sm_square(x)));
    EXPECT_VALUES(slope(apply_once(graph_of(y), device, 1, &x), x), 9);
    test_close(device);
}

Test(graph_gradient, pending_arguments_lead_back_to_the_watched_tensors) {
    sm_device *device = test_open("ref");
    sm_tensor x = sm_watch(VECTOR(device, 0)), w = sm_watch(VECTOR(device, 3)), arguments[2];
    sm_tensor hidden = sm_relu(x);
    EXPECT_VALUES(hidden, 0);
    sm_tensor y = sm_multiply(sm_add(hidden, w), sm_stop_gradient(w));
    REQUIRE_OK(sm_pending_arguments(1, &y, 2, arguments));
    y = apply_once(graph_of(y), device, 2, arguments);
    EXPECT_VALUES(slope(y, w), 3);
    EXPECT_VALUES(slope(y, x), 0);
    test_close(device);
}

Test(graph_gradient, a_no_gradient_scope_stops_what_an_op_only_hands_on) {
    sm_device *device = test_open("ref");
    sm_tensor x = VECTOR(device, 3);
    sm_no_grad_begin();
    sm_tensor same = sm_astype(x, SM_F32);
    REQUIRE_OK(sm_no_grad_end());
    sm_graph *graph = graph_of(sm_multiply(x, same));
    x = sm_watch(VECTOR(device, 3));
    EXPECT_VALUES(slope(apply_once(graph, device, 1, &x), x), 3);
    test_close(device);
}

static void count_destruction(void *count) {
    ++*(int *)count;
}

static sm_tensor rounded(sm_tensor x, int *destroyed) {
    return sm_custom_gradient(sm_round(x), 1, &x, test_scaling_rule, destroyed, count_destruction);
}

Test(graph_gradient, a_handle_keeps_a_custom_rule_but_no_data_and_the_cache_keeps_neither) {
    sm_device *device = test_open("cpu");
    int destroyed = 0;
    sm_tensor y = rounded(sm_watch(VECTOR(device, 1.75)), &destroyed);
    sm_graph *graph = synced_graph_of(device, y);
    sm_hash hash = sm_graph_hash(graph);
    STEP(device);
    EXPECT_COUNTER(device, "bytes_in_use", 0);
    cr_expect_eq(destroyed, 0);
    sm_tensor x = sm_watch(VECTOR(device, 3.25));
    EXPECT_VALUES(slope(apply_once(graph, device, 1, &x), x), 9);
    STEP(device);
    cr_expect_eq(destroyed, 1);

    REQUIRE_OK(sm_synced_graph(device, hash, &graph));
    x = sm_watch(VECTOR(device, 3.25));
    y = apply_once(graph, device, 1, &x);
    EXPECT_VALUES(y, 3);
    EXPECT_ERROR(slope(y, x), SM_ERROR_GRADIENT, "does not outlive its destructor");
    test_close(device);
    cr_expect_eq(destroyed, 1);
}

Test(graph_gradient, a_custom_rule_that_was_read_from_text_is_an_error_in_its_place_alone) {
    sm_device *device = test_open("ref");
    int destroyed = 0;
    sm_tensor inputs[] = {sm_watch(VECTOR(device, 1.75)), sm_watch(VECTOR(device, 5))};
    sm_scope_begin("quantize");
    sm_tensor y = rounded(inputs[0], &destroyed);
    sm_scope_end();
    y = apply_once(DUMPED(sm_multiply(y, inputs[1])), device, 2, inputs);
    EXPECT_VALUES(slope(y, inputs[1]), 2);
    EXPECT_ERROR(slope(y, inputs[0]), SM_ERROR_GRADIENT, "not stored in graph text");
    EXPECT_ERROR(slope(y, inputs[0]), SM_ERROR_GRADIENT, "in scope quantize");
    test_close(device);
}

Test(graph_gradient, a_rule_whose_input_is_data_outside_the_graph_is_an_error) {
    sm_device *device = test_open("ref");
    sm_tensor x = sm_watch(VECTOR(device, 2)), inputs[] = {x, VECTOR(device, 7)};
    sm_tensor y = sm_custom_gradient(sm_square(x), 2, inputs, test_scaling_rule, NULL, NULL);
    EXPECT_VALUES(slope(y, x), 16);
    EXPECT_ERROR(slope(apply_once(graph_of(y), device, 1, &x), x), SM_ERROR_GRADIENT,
                 "needs a tensor which is not in that graph");
    EXPECT_ERROR(slope(apply_once(DUMPED(y), device, 1, &x), x), SM_ERROR_GRADIENT,
                 "needs a tensor which is not in that graph");
    test_close(device);
}

Test(graph_gradient, a_rule_may_take_numbers_and_tuples_that_no_output_needs) {
    sm_device *device = test_open("ref");
    sm_tensor x = sm_watch(VECTOR(device, 2, 3)), largest, place;
    REQUIRE_OK(sm_top_k(sm_multiply(x, test_number(device, 5)), 1, 0, true, &largest, &place));
    sm_tensor y = sm_custom_gradient(sm_sum(x, SM_ALL_AXES, true), 1, &largest, test_scaling_rule,
                                     NULL, NULL);
    sm_graph_release(DUMPED(y));
    EXPECT_VALUES(slope(apply_once(graph_of(y), device, 1, &x), x), 0, 125);
    test_close(device);
}

Test(graph_gradient, the_rule_of_an_untracked_value_holds_no_history_once_that_is_read) {
    sm_device *device = test_open("cpu");
    sm_tensor x = sm_keep(VECTOR(device, 1));
    int64_t bytes = 0;
    for (int i = 0; i < 20; i++) {
        sm_lifetime_begin();
        REQUIRE_OK(sm_assign(x, sm_silu(sm_add(x, VECTOR(device, 1)))));
        test_item(x);
        REQUIRE_OK(sm_lifetime_end(0, NULL));
        bytes = i == 3 ? sm_counter(device, "bytes_in_use") : bytes;
    }
    EXPECT_COUNTER(device, "bytes_in_use", bytes);
    EXPECT_COUNTER(device, "values_speculated", 0);
    test_close(device);
}

#define SQUARE                                                                                     \
    "stepmark graph 2\n%0 = input {0} : f32[2]\n%1 = multiply %0 %0 : f32[2]\ngradients\n"

Test(graph_gradient, text_with_a_bad_overlay_is_refused_at_its_line) {
    static const struct {
        const char *text, *message;
    } cases[] = {
        {SQUARE "%2 = alias \"halt\" %0 : f32[2]\n", "line 5, column 17: this release has no"},
        {SQUARE "%2 = alias \"stop\" %0 : f32[2]\n", "line 6, column 1: the text ends"},
        {SQUARE "%2 = alias \"stop\" %3 : f32[2]\noutputs", "line 5, column 6: there is no node 3"},
        {SQUARE "%2 = alias \"stop\" %0 : f32[2]\noutputs %2", "%2 is not an earlier node"},
        {SQUARE "%2 = alias \"stop\" %0 : f32[3]\noutputs", "line 5, column 6: node 2 (alias)"},
        {SQUARE "%2 = alias \"relu\" %0 : f32[2]\noutputs", "do not fit the rule \"relu\""},
        {SQUARE "%2 = alias \"max_pool\" %1 %0 : f32[2]\noutputs", "do not fit the rule"},
        {SQUARE "%2 = alias \"softmax\" %1 %0 {2} : f32[2]\noutputs", "do not fit the rule"},
        {SQUARE "%2 = alias \"stop\" %0 {0,1} : f32[2]\noutputs",
         "line 5, column 25: this is over"},
        {SQUARE "%2 = input {1} : f32[2]\noutputs", "line 5, column 6: node 2 (input)"},
        {SQUARE "%2 = alias \"stop\" %0 : f32[2]\noutput 0 is %2\noutputs %1",
         "line 6, column 1: expected an edge"},
        {SQUARE "%2 = alias \"stop\" %0 : f32[2]\noperand 2 of %1 is %2\noutputs %1",
         "line 6, column 1: expected an edge"},
        {SQUARE "%2 = alias \"stop\" %0 : f32[2]\noperand 0 of %1 is %0\noutputs %1",
         "expected a node after 'gradients'"},
        {SQUARE "%2 = alias \"relu\" %0 %1 : f32[2]\noperand 0 of %1 is %2\noutputs %1",
         "depends on itself"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        sm_graph *graph;
        cr_expect_neq(sm_graph_from_text(cases[i].text, strlen(cases[i].text), &graph), SM_OK);
        cr_expect(strstr(sm_error_message(), cases[i].message), "case %zu: %s", i,
                  sm_error_message());
        sm_clear_error();
    }
}
