/* What simplification removes, and what it must leave. */
#include "lower/compiler/simplify/simplify.h"
#include "tests/lower/cpu/awkward.h"
#include "tests/lower/lowered.h"

#include <math.h>

LOWERING_SUITE(simplify);

/* The nodes of one op that are left of the graph of some roots. */
static size_t left_of(smi_op op, size_t count, smi_node *const *roots) {
    smi_graph *graph = test_trace_graph(&lowered.trace, count, roots);
    smi_graph *simplified = NULL;
    cr_assert_eq(smi_simplify(graph, &simplified), SM_OK);
    cr_expect_eq(test_graph_verify(simplified), SM_OK, "%s", smi_error_text());
    size_t left = 0;
    for (uint32_t position = 0; position < simplified->node_count; position++)
        left += simplified->heads[position].op == op;
    smi_graph_release(simplified);
    smi_graph_release(graph);
    return left;
}

Test(simplify, merges_equal_expressions) {
    smi_node *x = INPUT(4);
    smi_node *sum = smi_add(build, test_gelu(x), test_gelu(x));
    cr_expect_eq(left_of(SMI_OP_TANH, NODES(sum)), 1);
}

Test(simplify, keeps_equal_scalars_and_signed_zeros_apart) {
    smi_node *x = INPUT(4);
    cr_expect_eq(left_of(SMI_OP_ADD,
                         NODES(smi_add(build, x, test_scalar()), smi_add(build, x, test_scalar()),
                               smi_binary_constant(build, SMI_OP_ADD, x, 0.0),
                               smi_binary_constant(build, SMI_OP_ADD, x, -0.0))),
                 4);
}

Test(simplify, folds_only_what_every_back_end_computes_alike) {
    smi_node *one = smi_constant_like(build, INPUT(4), 1);
    smi_node *seventh = smi_binary_constant(build, SMI_OP_DIVIDE, one, 7);
    cr_expect_eq(left_of(SMI_OP_DIVIDE, NODES(seventh)), 0);
    cr_expect_eq(left_of(SMI_OP_CONSTANT, NODES(seventh)), 1);
    cr_expect_eq(left_of(SMI_OP_EXP, NODES(smi_unary(build, SMI_OP_EXP, one))), 1);
    smi_node *infinity = smi_constant_like(build, one, INFINITY);
    cr_expect_eq(left_of(SMI_OP_SUBTRACT, NODES(smi_subtract(build, infinity, infinity))), 1);
    smi_node *by_zero = smi_binary_constant(build, SMI_OP_MULTIPLY, INPUT(4), 0);
    cr_expect_eq(left_of(SMI_OP_MULTIPLY, NODES(by_zero)), 1);
}

Test(simplify, folds_to_the_bits_that_ref_computes) {
#define X(id, ...) SMI_OP_##id,
    static const smi_op ops[] = {SMI_ELEMENTWISE_OPS(X)};
#undef X
    enum { COUNT = 6000 };
    static smi_node *roots[COUNT];
    test_generator generator = {1};
    for (size_t count = 0; count < COUNT;) {
        smi_op op = ops[test_below(&generator, SMI_COUNT(ops))];
        sm_dtype dtype = (sm_dtype)(1 + test_below(&generator, SM_F64));
        if (!smi_dtype_in(dtype, smi_ops[op].dtypes) || !smi_ops[op].is_exact ||
            op == SMI_OP_BITCAST || op == SMI_OP_SELECT)
            continue;
        smi_node *operands[3];
        for (int i = 0; i < 3; i++)
            operands[i] = smi_constant(build, TYPE(dtype, 1), test_awkward_bits(dtype, &generator));
        sm_dtype to = (sm_dtype)(1 + test_below(&generator, SM_F64));
        if (op != SMI_OP_CONVERT)
            to = smi_op_compares(op) ? SM_BOOL : dtype;
        roots[count++] =
            smi_build(build, op, TYPE(to, 1), (size_t)smi_ops[op].arity, operands, 0, NULL);
    }
    cr_expect_eq(left_of(SMI_OP_XOR, COUNT, roots), 0);
    cr_expect_eq(left_of(SMI_OP_SHIFT_RIGHT, COUNT, roots), 0);
    cr_expect_eq(left_of(SMI_OP_PHILOX, COUNT, roots), 0);
    test_run runs[2];
    for (int i = 0; i < 2; i++) {
        test_backend backend = test_backend_open(i ? "cpu" : "ref");
        runs[i] = test_backend_run(backend, &lowered.trace, COUNT, roots, NULL);
        test_backend_close(backend);
        cr_assert_eq(runs[i].status, SM_OK, "%s", smi_error_text());
    }
    for (size_t i = 0; i < COUNT; i++)
        cr_expect_eq(
            test_first_difference(smi_node_type(roots[i]), runs[0].outputs[i], runs[1].outputs[i]),
            -1, "root %zu, %s", i, smi_ops[roots[i]->op].name);
    test_run_free(&runs[0]);
    test_run_free(&runs[1]);
}

Test(simplify, folds_views_of_views) {
    smi_node *x = INPUT(4, 6, 8);
    cr_expect_eq(left_of(SMI_OP_TRANSPOSE, NODES(TRANSPOSE(TRANSPOSE(x, 1, 2, 0), 2, 0, 1))), 0);
    cr_expect_eq(left_of(SMI_OP_RESHAPE, NODES(RESHAPE(RESHAPE(x, 24, 8), 192))), 1);
    smi_node *inner = smi_slice_axis(build, smi_slice_axis(build, x, 1, 1, 4), 2, 2, 3);
    cr_expect_eq(left_of(SMI_OP_SLICE, NODES(inner)), 1);
}

Test(simplify, cancels_transposes_across_elementwise_ops) {
    smi_node *channels_first = TRANSPOSE(INPUT(2, 5, 5, 3), 0, 3, 1, 2);
    smi_node *activated = test_gelu(smi_add(build, channels_first, INPUT(3, 1, 1)));
    cr_expect_eq(left_of(SMI_OP_TRANSPOSE, NODES(TRANSPOSE(activated, 0, 2, 3, 1))), 0);
}

Test(simplify, leaves_no_work_on_empty_values) {
    smi_node *none = INPUT(3, 0);
    smi_node *sum = smi_reduce(build, SMI_OP_REDUCE_SUM, none, 2);
    cr_expect_eq(left_of(SMI_OP_INPUT, NODES(sum, smi_matmul(build, none, INPUT(0, 5)))), 0);
    cr_expect_eq(left_of(SMI_OP_CONCATENATE,
                         NODES(smi_concatenate(build, NODES(none, INPUT(3, 2), none), 1))),
                 0);
    test_lower(NODES(none, test_gelu(none), none));
    cr_expect_eq(lowered.plan->command_count, 0);
}

Test(simplify, still_reports_a_gather_from_an_empty_axis) {
    smi_node *index = smi_constant(build, TYPE(SM_I64, 3, 2), 0);
    smi_node *source = smi_constant(build, TYPE(SM_F32, 3, 0), 0);
    test_backend cpu = test_backend_open("cpu");
    test_run run =
        test_backend_run(cpu, &lowered.trace, NODES(smi_gather(build, source, 2, &index)), NULL);
    cr_expect(run.status == SM_OK && run.index_fault);
    test_run_free(&run);
    test_backend_close(cpu);
}
