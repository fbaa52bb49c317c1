/* Fitting a graph to a back end's claims. The decompositions' values are checked against the direct
 * loops of `ref` by tests/properties/graphs_test.c. */
#include "lower/backend/decompose.h"

#include "ir/attention.h"
#include "lower/registry.h"
#include "tests/support/heap.h"
#include "tests/support/runner.h"

#include <criterion/criterion.h>

static test_trace trace;
static smi_graph *graph;

/* tanh of a convolution of an input with itself. */
static void setup(void) {
    smi_builder *builder = test_trace_begin(&trace);
    smi_node *x = smi_input(builder, (smi_type){SM_F32, 4, (int64_t[]){1, 2, 2, 1}});
    smi_node *y = smi_build(builder, SMI_OP_CONVOLUTION,
                            (smi_type){SM_F32, 4, (int64_t[]){1, 1, 1, 1}}, 2, (smi_node *[]){x, x},
                            SMI_CONVOLUTION_ATTRIBUTES, (int64_t[]){1, 1, 0, 0, 0, 0, 1, 1, 1});
    graph = test_trace_graph(&trace, 1, (smi_node *[]){smi_unary(builder, SMI_OP_TANH, y)});
}

static void teardown(void) {
    smi_graph_release(graph);
    test_trace_end(&trace);
}

TestSuite(decompose, .init = setup, .fini = teardown);

Test(decompose, leaves_a_claimed_graph_alone) {
    smi_graph *result;
    cr_assert_eq(smi_graph_decompose(&smi_ref_backend, NULL, graph, &result), SM_OK);
    cr_expect_eq(result, graph);
    smi_graph_release(result);
}

Test(decompose, traces_each_new_node_to_its_composite) {
    smi_graph *result;
    cr_assert_eq(smi_graph_decompose(test_backend_decomposing().backend, NULL, graph, &result),
                 SM_OK);
    cr_expect_eq(test_graph_verify(result), SM_OK);
    cr_expect_eq(result->input_count, 1);
    for (uint32_t position = 0; position < result->node_count; position++) {
        cr_expect_neq(smi_ops[result->heads[position].op].op_class, SMI_CLASS_COMPOSITE);
        cr_expect_eq(result->sources[position],
                     (position > 0) + (position == result->node_count - 1));
    }
    smi_graph_release(result);
}

/* Declines the convolution, and the op that `device` points at. */
static bool claims_but(void *device, const sm_graph *asked, size_t node) {
    smi_op op = (smi_op)asked->flat->heads[node].op;
    return op != SMI_OP_CONVOLUTION && op != *(smi_op *)device;
}

Test(decompose, names_a_declined_primitive_even_inside_a_decomposition) {
    sm_backend picky = {.name = "picky", .claims = claims_but};
    smi_op declined[] = {SMI_OP_TANH, SMI_OP_MATMUL};
    const char *messages[] = {"the back end \"picky\" cannot run tanh for f32[1,1,1,1]",
                              "the back end \"picky\" cannot run matmul for f32[1,1,1]"};
    for (size_t index = 0; index < SMI_COUNT(declined); index++) {
        smi_graph *result;
        cr_expect_eq(smi_graph_decompose(&picky, &declined[index], graph, &result),
                     SM_ERROR_UNSUPPORTED);
        cr_expect_null(result);
        cr_expect_str_eq(smi_error_text(), messages[index]);
    }
}

/* A causal attention, its gradient, and the top_k of that. */
static smi_graph *graph_with_tuples(void) {
    smi_builder *builder = &trace.builder;
    smi_node *x = smi_input(builder, (smi_type){SM_F32, 4, (int64_t[]){1, 2, 2, 1}}), *gradients[3];
    smi_node *scale = smi_input(builder, (smi_type){SM_F32});
    smi_node *y = smi_attention_forward(builder, 4, (smi_node *[]){x, x, x, scale}, true);
    smi_node *forward = smi_node_operands(y)[0];
    smi_attention_backward(builder, forward, y, smi_result(builder, forward, 1), gradients);
    smi_type types[] = {smi_node_type(x), {SM_I64, 4, smi_node_dims(x)}};
    smi_node *top =
        smi_build_tuple(builder, SMI_OP_TOP_K, 2, types, 1, gradients, 3, (int64_t[]){1, 1, 2});
    return test_trace_graph(&trace, 1, (smi_node *[]){smi_result(builder, top, 1)});
}

/* Claims anything, and notes in `device` what it was asked about. */
static bool claims_all(void *device, const sm_graph *asked, size_t node) {
    return ((bool *)device)[asked->flat->heads[node].op] = true;
}

Test(decompose, a_back_end_of_the_first_opset_meets_only_that_and_keeps_its_fused_attention) {
    smi_graph *traced = graph_with_tuples(), *result;
    bool asked[SMI_OP_END] = {0}, given[SMI_OP_END] = {0};
    cr_assert_eq(smi_graph_decompose(&(sm_backend){.name = "eager", .claims = claims_all}, asked,
                                     traced, &result),
                 SM_OK);
    cr_expect_eq(test_graph_verify(result), SM_OK);
    for (uint32_t position = 0; position < result->node_count; position++)
        given[result->heads[position].op] = true;
    for (int op = SMI_OP_CUSTOM + 1; op < SMI_OP_END; op++)
        cr_expect(!asked[op] && !given[op], "%s", smi_ops[op].name);
    cr_expect(given[SMI_OP_ATTENTION] && given[SMI_OP_ATTENTION_GRADIENT] && given[SMI_OP_ARGSORT]);
    /* Nothing computes the log-sum-exp or the values of top_k, which are unused. */
    cr_expect(!asked[SMI_OP_LOG] && !asked[SMI_OP_GATHER]);
    smi_graph_release(result);

    cr_assert_eq(smi_graph_decompose(&(sm_backend){.name = "new", .claims = claims_all, .opset = 1},
                                     asked, traced, &result),
                 SM_OK);
    cr_expect_eq(result, traced);
    smi_graph_release(result);
    smi_graph_release(traced);
}

/* What a masked softmax takes at the least: floats, and positions to compare for a causal mask. */
static bool claims_a_softmax(void *device, const sm_graph *asked, size_t position) {
    (void)device;
    smi_graph_node node = smi_graph_at(asked->flat, (uint32_t)position);
    bool is_float = node.type.dtype == SM_F32;
    switch ((int)node.op) {
    case SMI_OP_RESHAPE:
    case SMI_OP_BROADCAST: return true;
    case SMI_OP_IOTA: return node.type.dtype == SM_I64;
    case SMI_OP_LESS_EQUAL: return smi_graph_type(asked->flat, node.operands[0]).dtype == SM_I64;
    case SMI_OP_EQUAL: return smi_graph_type(asked->flat, node.operands[0]).dtype == SM_F32;
    case SMI_OP_INPUT:
    case SMI_OP_CONSTANT:
    case SMI_OP_TRANSPOSE:
    case SMI_OP_SLICE:
    case SMI_OP_CONCATENATE:
    case SMI_OP_ADD:
    case SMI_OP_SUBTRACT:
    case SMI_OP_MULTIPLY:
    case SMI_OP_DIVIDE:
    case SMI_OP_EXP:
    case SMI_OP_SELECT:
    case SMI_OP_REDUCE_SUM:
    case SMI_OP_REDUCE_MAX:
    case SMI_OP_MATMUL: return is_float;
    default: return false;
    }
}

Test(decompose, masked_attention_needs_only_the_ops_of_a_masked_softmax) {
    smi_builder *builder = &trace.builder;
    smi_node *x = smi_input(builder, (smi_type){SM_F32, 4, (int64_t[]){1, 2, 2, 1}});
    smi_node *scale = smi_input(builder, (smi_type){SM_F32});
    smi_node *bias = smi_input(builder, (smi_type){SM_F32, 4, (int64_t[]){1, 2, 2, 2}});
    enum { CAUSAL = 1, BIASED = 2 };
    for (int mask = CAUSAL; mask <= (CAUSAL | BIASED); mask++) {
        smi_node *gradients[3];
        smi_node *y = smi_attention_forward(builder, mask & BIASED ? 5 : 4,
                                            (smi_node *[]){x, x, x, scale, bias}, mask & CAUSAL);
        smi_node *forward = smi_node_operands(y)[0];
        smi_attention_backward(builder, forward, y, smi_result(builder, forward, 1), gradients);
        smi_graph *traced = test_trace_graph(&trace, 3, gradients), *result;
        cr_expect_eq(smi_graph_decompose(&(sm_backend){.name = "small", .claims = claims_a_softmax},
                                         NULL, traced, &result),
                     SM_OK, "%s", smi_error_text());
        smi_graph_release(result);
        smi_graph_release(traced);
    }
}

static int allocations_left;

static bool allow_until_none_left(size_t bytes) {
    (void)bytes;
    return allocations_left-- != 0;
}

static void fail_each_allocation(smi_graph *traced) {
    sm_status status = SM_ERROR_MEMORY;
    int failures = -1;
    smi_graph *result = NULL;
    test_set_gate(allow_until_none_left);
    while (status == SM_ERROR_MEMORY) {
        allocations_left = ++failures;
        status = smi_graph_decompose(test_backend_decomposing().backend, NULL, traced, &result);
    }
    test_set_gate(NULL);
    cr_assert_eq(status, SM_OK);
    cr_expect(failures > 0 && allocations_left >= 0);
    smi_graph_release(result);
}

Test(decompose, survives_the_failure_of_any_allocation) {
    fail_each_allocation(graph);
    smi_graph *with_tuples = graph_with_tuples();
    fail_each_allocation(with_tuples);
    smi_graph_release(with_tuples);
}
