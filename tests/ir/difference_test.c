/* What is named as the difference between two graphs, and which graph is nearest. */
#include "ir/difference.h"
#include "lower/graph/handle.h"
#include "tests/ir/graph_text.h"
#include "tests/properties/random_graph.h"

static sm_device *device;

static void open_device(void) {
    device = test_open("ref");
}

static void close_device(void) {
    test_close(device);
}

TestSuite(difference, .init = open_device, .fini = close_device);

static sm_tensor data(const char *scope, sm_dtype dtype, sm_dims shape) {
    static const int64_t zeros[1024];
    sm_scope_begin(scope);
    sm_tensor tensor = sm_from_host(device, dtype, shape, zeros);
    sm_scope_end();
    return tensor;
}

static sm_tensor square(const char *scope) {
    return data(scope, SM_F32, SM_DIMS(4, 4));
}

/* Releases both graphs. */
static void expect_difference(sm_graph *before, sm_graph *after, const char *expected) {
    char *text;
    REQUIRE_OK(sm_graph_diff(before, after, &text));
    cr_expect_str_eq(text ? text : "none", expected, "got: %s\nexpected: %s", text, expected);
    sm_text_free(text);
    sm_graph_release(before);
    sm_graph_release(after);
}

/* The graph of a loss, and perhaps of its gradient. */
static sm_graph *model(int64_t batch, int64_t length, bool trains, double dropout) {
    sm_tensor table = sm_watch(data("table", SM_F32, SM_DIMS(10, 4))), gradient;
    sm_tensor x = sm_embedding(data("batch/tokens", SM_I32, SM_DIMS(batch, length)), table);
    for (int layer = 0; layer < 3; layer++) {
        x = sm_layer_norm(sm_matmul(x, square("weight")), SM_NO_TENSOR, SM_NO_TENSOR, NULL);
        sm_scope_begin("dropout");
        x = sm_dropout(x, dropout, dropout > 0);
        sm_scope_end();
    }
    sm_tensor loss = sm_mean(x, SM_ALL_AXES, false);
    sm_grad(loss, 1, &table, &gradient);
    return trains ? DUMPED(loss, gradient) : DUMPED(loss);
}

Test(difference, is_none_for_the_same_work_under_other_names) {
    expect_difference(DUMPED(sm_tanh(square("a"))), DUMPED(sm_tanh(square("b"))), "none");
}

Test(difference, is_the_input_and_not_the_shapes_and_constants_that_follow_from_it) {
    expect_difference(model(8, 128, true, 0), model(8, 96, true, 0),
                      "input 1 (batch/tokens) was i32[8,128], now i32[8,96]");
}

Test(difference, is_the_input_even_where_views_vanish_for_a_length_of_one) {
    expect_difference(model(8, 16, true, 0), model(1, 16, true, 0),
                      "input 1 (batch/tokens) was i32[8,16], now i32[1,16]");
}

Test(difference, is_the_input_and_not_the_conversion_that_it_needs) {
    sm_tensor narrow = data("x", SM_F16, SM_DIMS(4, 4));
    expect_difference(DUMPED(sm_add(square("w"), square("x"))), DUMPED(sm_add(square("w"), narrow)),
                      "input 1 (x) was f32[4,4], now f16[4,4]");
}

Test(difference, names_a_changed_op_with_its_scope_and_source_on_one_line) {
    sm_tensor x = sm_exp(square("x")), before = sm_tanh(x);
    sm_scope_begin("a\n\"b\"");
    sm_set_source("model.c", 12);
    sm_tensor after = sm_sin(x);
    sm_set_source(NULL, 0);
    sm_scope_end();
    expect_difference(DUMPED(sm_add(before, x)), DUMPED(sm_add(after, x)),
                      "an op changed: tanh became sin (a\\n\\\"b\\\" at model.c:12)");
}

Test(difference, names_a_changed_attribute) {
    sm_tensor x = square("x");
    expect_difference(DUMPED(sm_sum(x, SM_DIMS(0), false)), DUMPED(sm_sum(x, SM_DIMS(1), false)),
                      "reduce_sum had axis 0, now axis 1");
}

Test(difference, tells_custom_ops_apart_by_name_and_by_parameters) {
#define CUSTOM(use) test_parse(HEADER "%0 = iota : u8[]\n%1 = custom " use " : u8[]\noutputs %1")
    expect_difference(CUSTOM("\"blur\" %0"), CUSTOM("\"warp\" %0"),
                      "an op changed: blur became warp");
    expect_difference(CUSTOM("\"blur\" %0"), CUSTOM("\"blur\" %0 {3,5}"),
                      "blur had no parameters, now parameters 3,5");
}

Test(difference, names_a_changed_constant) {
    sm_tensor x = square("x");
    expect_difference(DUMPED(sm_add(x, sm_zeros_like(x))), DUMPED(sm_add(x, sm_ones_like(x))),
                      "constant was 0, now 1");
    expect_difference(test_parse(HEADER "%0 = constant {0x3f800000} : f32[]\noutputs %0"),
                      test_parse(HEADER "%0 = constant {0x3f800001} : f32[]\noutputs %0"),
                      "constant was 1, now 1 (its bits were 0x3f800000, now 0x3f800001)");
}

Test(difference, names_the_first_node_of_another_type) {
    sm_tensor x = square("x");
    expect_difference(DUMPED(sm_exp(sm_astype(x, SM_F64))), DUMPED(sm_exp(sm_astype(x, SM_F16))),
                      "convert was f64[4,4], now f16[4,4]");
}

Test(difference, names_an_operand_that_is_wired_differently) {
    sm_tensor p = square("p"), q = square("q"), gap = sm_subtract(p, q);
    expect_difference(
        DUMPED(sm_multiply(gap, p)), DUMPED(sm_multiply(gap, q)),
        "operand 1 of multiply is wired differently: it was input 0 (p), now input 1 (q)");
#define GAP                                                                                        \
    HEADER "%0 = input {0} : f32[] scope \"p\"\n%1 = input {1} : f32[] scope \"q\"\n%2 = "         \
           "subtract %0 %1 : f32[]\n"
    expect_difference(test_parse(GAP "outputs %2 %0"), test_parse(GAP "outputs %2 %1"),
                      "output 1 is wired differently: it was input 0 (p), now input 1 (q)");
}

Test(difference, names_an_op_that_was_added_or_removed) {
    sm_tensor x = sm_exp(square("x")), w = square("w");
    sm_tensor plain = sm_matmul(x, w), longer = sm_matmul(sm_add(x, square("bias")), w);
    expect_difference(DUMPED(plain), DUMPED(longer), "an op was added: add f32[4,4]");
    expect_difference(DUMPED(longer), DUMPED(plain), "an op was removed: add f32[4,4]");
}

Test(difference, finds_ops_that_were_added_to_every_layer) {
    expect_difference(model(2, 3, false, 0), model(2, 3, false, 0.5),
                      "an op was added: select f32[2,3,4] (dropout)");
}

Test(difference, names_another_number_of_operands) {
    sm_tensor parts[] = {square("a"), square("b"), square("c")};
    expect_difference(DUMPED(sm_concat(2, parts, 0)), DUMPED(sm_concat(3, parts, 0)),
                      "the number of operands of concatenate was 2, now 3");
}

Test(difference, names_an_input_that_became_a_scalar) {
    sm_tensor x = square("x");
    expect_difference(DUMPED(sm_multiply(x, data("rate", SM_F32, SM_NO_DIMS))),
                      DUMPED(sm_multiply(x, test_number(device, 2))),
                      "input 1 (rate) became scalar 0");
}

Test(difference, names_a_tensor_that_is_kept_alive_although_it_renumbers_the_nodes) {
    sm_tensor first = sm_exp(square("a"));
    sm_scope_begin("hidden");
    sm_tensor hidden = sm_exp(square("b"));
    sm_scope_end();
    sm_tensor last = sm_add(first, hidden);
    expect_difference(DUMPED(first, last), DUMPED(hidden, first, last),
                      "one more tensor is kept alive: exp f32[4,4] (hidden)");
    expect_difference(DUMPED(last, hidden), DUMPED(last),
                      "one fewer tensor is kept alive: exp f32[4,4] (hidden)");
    expect_difference(DUMPED(last), DUMPED(hidden, last, first),
                      "2 more tensors are kept alive, the first: exp f32[4,4] (hidden)");
    expect_difference(DUMPED(last), DUMPED(hidden, first),
                      "other work is kept alive: the number of outputs was 1, now 2");
}

Test(difference, is_still_one_if_no_output_depends_on_it) {
    expect_difference(test_parse(HEADER "%0 = iota : u8[]\noutputs %0"),
                      test_parse(HEADER "%0 = iota : u8[]\n%1 = iota : u8[]\noutputs %1"),
                      "the work is the same, but its nodes or arguments are in another order, or "
                      "some are unused");
}

Test(difference, the_nearest_graph_has_the_same_ops_on_other_shapes) {
    sm_graph *graphs[] = {model(8, 16, true, 0), model(8, 16, true, 0), model(8, 12, true, 0),
                          model(8, 16, false, 0)};
    size_t distances[SMI_COUNT(graphs)];
    for (size_t i = 0; i < SMI_COUNT(graphs); i++)
        distances[i] = smi_graph_distance(graphs[0]->flat, graphs[i]->flat);
    cr_expect(distances[1] == 0 && distances[2] > 0 && distances[3] > distances[2]);
    for (size_t i = 0; i < SMI_COUNT(graphs); i++)
        sm_graph_release(graphs[i]);
}

Test(difference, is_one_line_for_any_two_graphs) {
    smi_graph *before = NULL;
    for (uint64_t seed = 0; seed < 300; seed++) {
        test_graph random;
        test_graph_generate(&random, seed);
        smi_graph *after =
            test_trace_graph(&random.trace, 1, &random.values[random.value_count - 1]);
        test_trace_end(&random.trace);
        smi_text text = {0};
        if (before && smi_graph_difference(&text, (smi_annotated_graph){before},
                                           (smi_annotated_graph){after}))
            cr_assert(text.bytes.count > 0 && !strchr(text.bytes.items, '\n') &&
                          !strstr(text.bytes.items, "the work is the same"),
                      "seed %d: %s", (int)seed, text.bytes.items);
        smi_vector_free(&text.bytes);
        smi_graph_release(before);
        before = after;
    }
    smi_graph_release(before);
}
