/* Running a graph that was read from text. */
#include "tests/ir/graph_text.h"

#define SCALED_DIFFERENCE                                                                          \
    HEADER "%0 = scalar {0} : f32[]\n"                                                             \
           "%1 = input {1} : f32[]\n"                                                              \
           "%2 = input {0} : f32[]\n"                                                              \
           "%3 = subtract %2 %1 : f32[]\n"                                                         \
           "%4 = multiply %3 %0 : f32[] scope \"scaled\"\n"                                        \
           "outputs %4 %1"

Test(apply, takes_inputs_by_number_and_then_scalars_and_passes_gradients) {
    sm_graph *graph = test_parse(SCALED_DIFFERENCE);
    FOR_EACH_DEVICE(device) {
        sm_tensor x = sm_watch(TENSOR(device, SM_F32, SM_NO_DIMS, 7)), outputs[2], gradient;
        sm_tensor arguments[] = {x, TENSOR(device, SM_F32, SM_NO_DIMS, 2), test_number(device, 3)};
        REQUIRE_OK(sm_graph_apply(graph, device, 3, arguments, 2, outputs));
        REQUIRE_OK(sm_grad(outputs[0], 1, &x, &gradient));
        char *text = test_text_of(1, outputs);
        cr_expect(strstr(text, "scope \"scaled\""));
        sm_text_free(text);
        EXPECT_VALUES(outputs[0], 15);
        EXPECT_VALUES(outputs[1], 2);
        EXPECT_VALUES(gradient, 3);
    }
    sm_graph_release(graph);
}

Test(apply, to_the_pending_arguments_repeats_the_work_and_its_hash) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = sm_multiply(VECTOR(device, 1, 2, 3), test_number(device, 2));
        sm_tensor y = sm_add(x, sm_random_uniform(device, SM_F32, SM_DIMS(3), 0, 1));
        sm_graph *graph = DUMPED(y);
        sm_graph_info info = {.size = sizeof info};
        REQUIRE_OK(sm_graph_describe(graph, &info));
        size_t count = info.input_count + info.scalar_count;
        sm_tensor arguments[8], again;
        REQUIRE_OK(sm_pending_arguments(1, &y, count, arguments));
        REQUIRE_OK(sm_graph_apply(graph, device, count, arguments, 1, &again));
        sm_graph *traced = DUMPED(again);
        cr_expect(test_same_hash(sm_graph_hash(traced), sm_graph_hash(graph)));
        EXPECT_STATUS(sm_pending_arguments(1, &y, 1, arguments), SM_ERROR_ARGUMENT,
                      "got 1 arguments");
        EXPECT_SAME(again, y, 0);
        sm_graph_release(traced);
        sm_graph_release(graph);
    }
}

Test(apply, names_the_argument_that_does_not_fit) {
    sm_device *device = test_open("ref"), *other = test_open("ref:1");
    sm_graph *graph = test_parse(SCALED_DIFFERENCE);
    sm_tensor one = test_number(device, 1), outputs[2];
    sm_tensor arguments[] = {one, VECTOR(device, 1, 2), one};
    EXPECT_STATUS(sm_graph_apply(graph, device, 3, arguments, 2, outputs), SM_ERROR_SHAPE,
                  "argument 1 (input 1) is f32[2]; expected f32[]");
    EXPECT_ERROR(outputs[1], SM_ERROR_SHAPE, "graph_apply");
    arguments[2] = sm_scalar(device, SM_I32, 1);
    EXPECT_STATUS(sm_graph_apply(graph, device, 3, arguments, 2, outputs), SM_ERROR_DTYPE,
                  "argument 2 (scalar 0) is i32[]");
    EXPECT_STATUS(sm_graph_apply(graph, other, 3, arguments, 2, outputs), SM_ERROR_DEVICE, "ref:1");
    EXPECT_STATUS(sm_graph_apply(graph, device, 2, arguments, 2, outputs), SM_ERROR_ARGUMENT,
                  "got 2 arguments; the graph has 3");
    EXPECT_STATUS(sm_graph_apply(graph, device, 3, arguments, 1, outputs), SM_ERROR_ARGUMENT,
                  "got 1 outputs; the graph has 2");
    EXPECT_STATUS(sm_graph_apply(graph, device, 3, NULL, 2, outputs), SM_ERROR_ARGUMENT, "NULL");
    EXPECT_STATUS(sm_graph_apply(NULL, device, 3, arguments, 2, outputs), SM_ERROR_ARGUMENT,
                  "NULL");
    sm_graph_release(graph);
    test_close(other);
    test_close(device);
}
