/* Nodes with several results: their form in a flat graph, and their way through tracing. */
#include "base/compiler.h"
#include "tests/ir/graph_text.h"

#include <math.h>

#define TOP_TWO HEADER "%0 = input {0} : f32[5]\n%1 = top_k %0 {0,1,2} : tuple[2]\n"
#define RESULTS "%2 = result %1 {0} : f32[2]\n%3 = result %1 {1} : i64[2]\n"

Test(tuple, a_malformed_one_is_refused) {
    static const struct {
        const char *text, *message;
    } cases[] = {
        {TOP_TWO "outputs", "node 1 (top_k): node 2 is not its result 0"},
        {TOP_TWO "%2 = result %1 {1} : i64[2]\noutputs", "node 2 is not its result 0"},
        {TOP_TWO "%2 = result %1 {0} : f32[2]\n%3 = exp %2 : f32[2]\noutputs",
         "node 3 is not its result 1"},
        {TOP_TWO "%2 = result %1 {0} : f32[3]\n%3 = result %1 {1} : i64[2]\noutputs",
         "a result is f32[3]; expected f32[2]"},
        {TOP_TWO "%2 = result %1 {0} : tuple[2]\n%3 = result %1 {1} : i64[2]\noutputs",
         "is not a dtype"},
        {TOP_TWO RESULTS "%4 = result %1 {0} : f32[2]\noutputs", "it repeats a result"},
        {TOP_TWO RESULTS "%4 = result %1 {2} : f32[2]\noutputs", "tuple[2] has no result 2"},
        {TOP_TWO RESULTS "%4 = result %0 {0} : f32[5]\noutputs", "f32[5] has no result 0"},
        {TOP_TWO RESULTS "%4 = reshape %1 : f32[2]\noutputs", "operand 0 is a tuple"},
        {TOP_TWO RESULTS "outputs %1", "line 3, column 6: output 0 is a tuple"},
        {HEADER "%0 = input {0} : tuple[1]\n%1 = result %0 {0} : f32[]\noutputs",
         "expected a tensor"},
        {HEADER "%0 = input {0} : f32[5]\n%1 = top_k %0 {0,1,2} : f32[2]\noutputs",
         "expected a tuple"},
        {HEADER "%0 = input {0} : tuple[]\noutputs", "expected one length"},
        {HEADER "%0 = input {0} : tuple[0]\noutputs", "expected one length"},
        {HEADER "%0 = input {0} : tuple[4294967296]\noutputs", "node 1 is not its result 0"},
    };
    for (size_t i = 0; i < SMI_COUNT(cases); i++) {
        sm_graph *graph;
        EXPECT_STATUS(sm_graph_from_text(cases[i].text, strlen(cases[i].text), &graph),
                      SM_ERROR_FORMAT, cases[i].message);
    }
}

static sm_graph *positions_of_top(sm_device *device, int64_t k, bool drops_values) {
    sm_tensor values, positions;
    REQUIRE_OK(sm_top_k(VECTOR(device, 3, 1, 4, 1, 5), k, 0, true, &values, &positions));
    if (drops_values)
        sm_release(values);
    return DUMPED(positions);
}

Test(tuple, brings_all_of_its_results_into_a_graph_whichever_are_still_held) {
    sm_device *device = test_open("ref");
    sm_graph *expected = test_parse(TOP_TWO RESULTS "outputs %3");
    for (int drops = 0; drops < 2; drops++) {
        sm_graph *graph = positions_of_top(device, 2, drops);
        cr_expect(test_same_hash(sm_graph_hash(graph), sm_graph_hash(expected)));
        sm_graph_release(graph);
    }
    sm_node_info node = {sizeof node};
    REQUIRE_OK(sm_graph_node(expected, 1, &node));
    cr_expect(node.dtype == SM_NO_DTYPE && node.shape.count == 1 && node.shape.values[0] == 2);

    char *text;
    sm_graph *other = positions_of_top(device, 3, false);
    REQUIRE_OK(sm_graph_diff(expected, other, &text));
    cr_expect(strstr(text, "the largest 2") && strstr(text, "the largest 3"), "%s", text);
    sm_text_free(text);
    REQUIRE_OK(sm_graph_to_dot(expected, SM_GROUP_BY_SCOPE, &text));
    cr_expect(strstr(text, "tuple[2]") && strstr(text, "result 1"), "%s", text);
    sm_text_free(text);
    sm_graph_release(other);
    sm_graph_release(expected);
    test_close(device);
}

Test(tuple, reading_one_result_fills_another_that_is_live) {
    FOR_EACH_DEVICE(device) {
        sm_tensor values, positions;
        REQUIRE_OK(sm_top_k(VECTOR(device, 3, 1, 4, 1, 5), 2, 0, true, &values, &positions));
        sm_keep(values);
        EXPECT_VALUES(positions, 4, 2);
        int64_t kernels = sm_counter(device, "kernels_run");
        EXPECT_VALUES(values, 5, 4);
        cr_expect(kernels == 1 && sm_counter(device, "kernels_run") == kernels);
    }
}

Test(tuple, a_gradient_finds_a_result_that_was_read_and_released) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = sm_watch(VECTOR(device, 3, 1, 4, 1, 5)), values, positions, gradient;
        REQUIRE_OK(sm_top_k(x, 2, 0, true, &values, &positions));
        EXPECT_VALUES(positions, 4, 2);
        sm_release(positions);
        REQUIRE_OK(sm_grad(sm_sum(sm_square(values), SM_ALL_AXES, false), 1, &x, &gradient));
        EXPECT_VALUES(gradient, 0, 0, 8, 0, 10);
    }
}

Test(tuple, a_gradient_may_come_through_any_result) {
    sm_graph *graph = test_parse(HEADER "%0 = input {0} : f32[1,1,1,1]\n"
                                        "%1 = input {1} : f32[1,2,1,1]\n"
                                        "%2 = constant {0x3f800000} : f32[]\n"
                                        "%3 = attention_forward %0 %1 %1 %2 {0} : tuple[2]\n"
                                        "%4 = result %3 {0} : f32[1,1,1,1]\n"
                                        "%5 = result %3 {1} : f32[1,1,1]\n"
                                        "outputs %4 %5");
    /* The query 1 and the keys and values 0 and 1 give the output p, and log(1 + e). */
    double p = 1 / (1 + exp(-1));
    FOR_EACH_DEVICE(device) {
        sm_tensor in[] = {sm_watch(TENSOR(device, SM_F32, SM_DIMS(1, 1, 1, 1), 1)),
                          sm_watch(TENSOR(device, SM_F32, SM_DIMS(1, 2, 1, 1), 0, 1))};
        sm_tensor out[2], gradients[2];
        REQUIRE_OK(sm_graph_apply(graph, device, 2, in, 2, out));
        EXPECT_NEAR(out[1], 1e-6, log(1 + exp(1)));
        REQUIRE_OK(sm_grad(out[1], 2, in, gradients));
        EXPECT_NEAR(gradients[0], 1e-6, p);
        EXPECT_NEAR(gradients[1], 1e-6, 1 - p, p);
        REQUIRE_OK(sm_grad(sm_add(out[0], out[1]), 1, in, gradients));
        EXPECT_NEAR(gradients[0], 1e-6, p + p * (1 - p));
    }
    sm_graph_release(graph);
}

/* Long lines with ties and NaN, in random, rising and falling order. */
Test(tuple, top_k_is_the_start_of_a_sort) {
    enum { LENGTH = 700 };
    static const int64_t counts[] = {0, 1, 5, 60, 400, LENGTH};
    double data[4 * LENGTH];
    test_generator generator = {9};
    for (int at = 0; at < LENGTH; at++) {
        data[at] = (double)test_below(&generator, 90) - 45;
        data[LENGTH + at] = test_below(&generator, 25) ? copysign(0, data[at]) : NAN;
        data[2 * LENGTH + at] = floor(at / 3.0);
        data[3 * LENGTH + at] = at < 30 ? NAN : -at;
    }
    FOR_EACH_DEVICE(device) {
        for (size_t i = 0; i < 4 * SMI_COUNT(counts); i++) {
            bool largest = i & 1;
            int64_t k = counts[i / 4];
            sm_tensor x = test_tensor(device, i & 2 ? SM_F32 : SM_BF16, SM_DIMS(4, LENGTH),
                                      SMI_COUNT(data), data),
                      values, positions;
            REQUIRE_OK(sm_top_k(x, k, 1, largest, &values, &positions));
            sm_dims axis = SM_DIMS(1), start = SM_DIMS(0), stop = SM_DIMS(k);
            EXPECT_SAME(positions,
                        sm_slice(sm_argsort(x, 1, largest), axis, start, stop, SM_NO_DIMS), 0);
            EXPECT_SAME(values, sm_slice(sm_sort(x, 1, largest), axis, start, stop, SM_NO_DIMS), 0);
        }
    }
}
