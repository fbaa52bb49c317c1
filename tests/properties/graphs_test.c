/* Each back end against `ref`, on random graphs.
 *
 * A tolerance for a whole graph cannot be sound: one `floor` or `less` turns a last-place error
 * into any error at all. So the claim is split in two. First the back end runs the graph with every
 * node as an output, and each node is compared with what `ref` makes of the back end's own
 * operands, within that one op's bound, which for most ops is zero. Then it runs the graph with few
 * outputs, where it is free to fuse and to rewrite, and must give the same bits as before.
 */
#include "lower/registry.h"
#include "tests/properties/random_graph.h"
#include "tests/properties/seeds.h"
#include "tests/support/subnormals.h"

#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
    SEEDS = 250,
    SELECTIONS = 3, /* of outputs, for each graph */
    MATH_ULPS = 4,  /* the documented bound of the vector math */
    MOST_SELECTED = 6,
};

typedef struct {
    uint64_t seed;
    test_backend backend;
    bool flushes, has_met_subnormals;
    test_graph graph;
    SMI_VECTOR(smi_node *) nodes; /* all that have values, in the order made */
    size_t *places;               /* in `nodes`, by serial */
    test_run kept;                /* with each of `nodes` as an output */
} trial;

/* Fails the test, with the graph of `roots`. */
SMI_PRINTF(4, 5)
static bool fail(trial *work, size_t count, smi_node *const *roots, const char *format, ...) {
    char problem[1200];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);
    char *text = test_trace_text(&work->graph.trace, count, roots);
    cr_expect_fail("seed %" PRIu64 " on %s: %s\n%s", work->seed, work->backend.backend->name,
                   problem, text);
    smi_free(text);
    return false;
}

static const void *kept_value(const trial *work, const smi_node *node) {
    return work->kept.outputs[work->places[node->serial]];
}

/* The node whose op computes a value: itself, or the tuple of which it is a result. */
static const smi_node *op_of(const smi_node *node) {
    return node->op == SMI_OP_RESULT ? smi_node_operands(node)[0] : node;
}

static double unit_roundoff(sm_dtype dtype) {
    return dtype == SM_F16    ? 0x1p-11
           : dtype == SM_BF16 ? 0x1p-8
           : dtype == SM_F32  ? 0x1p-24
                              : 0x1p-53;
}

/* How many terms or factors make one element of a node's result, or 0 if it is not a fold. */
static int64_t term_count(const smi_node *node) {
    smi_node *const *operands = smi_node_operands(node);
    int64_t size = SMI_MAX(smi_node_size(node), 1);
    if (node->op == SMI_OP_REDUCE_SUM || node->op == SMI_OP_REDUCE_PRODUCT)
        return 1 + smi_node_size(operands[0]) / size;
    if (node->op == SMI_OP_SCAN_SUM || node->op == SMI_OP_SCAN_PRODUCT)
        return 1 + smi_node_dims(node)[smi_node_attributes(node)[0]];
    if (node->op == SMI_OP_MATMUL)
        return 1 + smi_node_dims(operands[0])[node->rank - 1];
    if (node->op == SMI_OP_CONVOLUTION || node->op == SMI_OP_CONVOLUTION_INPUT_GRADIENT ||
        node->op == SMI_OP_CONVOLUTION_FILTER_GRADIENT)
        return 1 + smi_node_size(operands[1]);
    return 0;
}

static bool within_ulps(sm_dtype dtype, uint64_t actual, uint64_t expected) {
    if (isnan(smi_bits_to_double(dtype, actual)) || isnan(smi_bits_to_double(dtype, expected)))
        return false;
    /* Floats of one sign are ordered as their bits, and those of different signs lie far apart. */
    uint64_t distance = SMI_MAX(actual, expected) - SMI_MIN(actual, expected);
    return distance <= (smi_dtype_in(dtype, SMI_HALF) ? 1 : MATH_ULPS);
}

/* In any order, n roundings move a fold by at most about n units of roundoff times `magnitude`, the
 * same fold of absolute values. Both sides round so, and then once more to the result's dtype. */
static bool within_fold_bound(sm_dtype dtype, double actual, double expected, double magnitude,
                              int64_t terms) {
    if (isnan(magnitude))
        return isnan(actual);
    double greatest = smi_bits_to_double(dtype, smi_bits_highest(dtype) - 1);
    if (magnitude > greatest / 2)
        return true; /* a partial sum may overflow in one order and not in another */
    double inner = unit_roundoff(dtype == SM_F64 ? SM_F64 : SM_F32);
    double underflow = smi_bits_to_double(dtype, 1) +
                       (double)terms * (dtype == SM_F64 ? DBL_TRUE_MIN : FLT_TRUE_MIN);
    return fabs(actual - expected) <= 2.5 * (double)terms * inner * magnitude +
                                          2 * unit_roundoff(dtype) * fabs(expected) + underflow;
}

/* Operands and scores are at most 2, so each stage adds roundoff for each of its terms. A gradient
 * adds up a term for each query of a group, of at most twice the value width times the scale. */
static double attention_bound(const smi_node *node, sm_dtype dtype) {
    const int64_t *q = smi_node_dims(smi_node_operands(node)[0]);
    const int64_t *v = smi_node_dims(smi_node_operands(node)[2]);
    double queries = (double)(q[1] * q[2]) / (double)v[2];
    double bound = 4 * unit_roundoff(dtype) * (double)(q[3] + v[1] + 16);
    if (!smi_op_is_attention_gradient((smi_op)node->op))
        return bound;
    bound += 2 * unit_roundoff(dtype) * (queries + (double)v[3]);
    return bound * (1 + queries) * fmax(1, 2 * (double)v[3] / (double)(1 + q[3]));
}

static bool is_close(const smi_node *node, uint64_t actual, uint64_t expected, uint64_t magnitude) {
    sm_dtype dtype = (sm_dtype)node->dtype;
    if (test_same_element(dtype, actual, expected))
        return true;
    if (!smi_dtype_in(dtype, SMI_FLOAT))
        return false;
    double got = smi_bits_to_double(dtype, actual), wanted = smi_bits_to_double(dtype, expected);
    if (smi_op_is_attention((smi_op)op_of(node)->op))
        return fabs(got - wanted) <= attention_bound(op_of(node), dtype);
    if (term_count(node) > 0)
        return within_fold_bound(dtype, got, wanted, smi_bits_to_double(dtype, magnitude),
                                 term_count(node));
    return smi_ops[node->op].op_class == SMI_CLASS_ELEMENTWISE && !smi_ops[node->op].is_exact &&
           within_ulps(dtype, actual, expected);
}

/* The same value, of other operands. */
static smi_node *build_like(smi_builder *builder, const smi_node *value,
                            smi_node *const *operands) {
    const smi_node *node = op_of(value);
    if (node == value)
        return smi_build(builder, (smi_op)node->op, smi_node_type(node), node->operand_count,
                         operands, node->attribute_count, smi_node_attributes(node));
    smi_type types[3];
    uint32_t count = smi_node_result_count(node);
    cr_assert_leq(count, SMI_COUNT(types));
    for (uint32_t index = 0; index < count; index++)
        types[index] = smi_node_result_type(node, index);
    smi_node *tuple = smi_build_tuple(builder, (smi_op)node->op, count, types, node->operand_count,
                                      operands, node->attribute_count, smi_node_attributes(node));
    return smi_result(builder, tuple, (uint32_t)smi_node_attributes(value)[0]);
}

/* Runs one node on `ref`, with the back end's operands. Output 1 is the node on their absolute
 * values, if it is a fold. */
static test_run run_alone(const trial *work, const smi_node *value) {
    const smi_node *node = op_of(value);
    test_trace trace;
    smi_builder *builder = test_trace_begin(&trace);
    smi_node **operands = smi_allocate(node->operand_count, sizeof *operands), *roots[2];
    size_t count = term_count(node) > 0 ? 2 : 1;
    for (size_t root = 0; root < count; root++) {
        for (uint32_t index = 0; index < node->operand_count; index++) {
            const smi_node *operand = smi_node_operands(node)[index];
            operands[index] = root == 1 ? smi_unary(builder, SMI_OP_ABS, operands[index])
                                        : test_trace_input(&trace, smi_node_type(operand),
                                                           kept_value(work, operand));
        }
        if (node->op == SMI_OP_INPUT)
            roots[root] = test_trace_input(&trace, smi_node_type(node),
                                           test_trace_data(&work->graph.trace, node));
        else if (node->op == SMI_OP_SCALAR)
            roots[root] = smi_constant(builder, smi_node_type(node),
                                       (uint64_t)smi_node_attributes(node)[SMI_SCALAR_BITS]);
        else
            roots[root] = build_like(builder, value, operands);
    }
    test_run run = test_backend_run((test_backend){&smi_ref_backend}, &trace, count, roots, NULL);
    smi_free(operands);
    test_trace_end(&trace);
    return run;
}

static bool report_element(trial *work, smi_node *node, int64_t at, uint64_t expected) {
    sm_dtype dtype = (sm_dtype)node->dtype;
    uint64_t actual = test_element(dtype, kept_value(work, node), at);
    char operands[128] = "";
    for (uint32_t index = 0;
         smi_ops[node->op].op_class == SMI_CLASS_ELEMENTWISE && index < node->operand_count;
         index++) {
        const smi_node *operand = smi_node_operands(node)[index];
        size_t used = strlen(operands);
        snprintf(operands + used, sizeof operands - used, " 0x%" PRIx64,
                 test_element((sm_dtype)operand->dtype, kept_value(work, operand), at));
    }
    return fail(work, 1, &node,
                "with every node kept, element %" PRId64 " of %s%s is %.17g (0x%" PRIx64
                "), but %.17g (0x%" PRIx64 ") on ref",
                at, smi_ops[node->op].name, operands, smi_bits_to_double(dtype, actual), actual,
                smi_bits_to_double(dtype, expected), expected);
}

static bool holds_subnormals(const smi_node *node, const void *data) {
    sm_dtype dtype = (sm_dtype)node->dtype;
    for (int64_t at = 0; at < smi_node_size(node); at++)
        if (test_is_subnormal(dtype, test_element(dtype, data, at)))
            return true;
    return false;
}

static bool is_excused(trial *work, const smi_node *node, const void *expected) {
    bool meets = work->flushes && holds_subnormals(node, expected);
    node = op_of(node);
    for (uint32_t index = 0; work->flushes && index < node->operand_count; index++) {
        const smi_node *operand = smi_node_operands(node)[index];
        meets |= holds_subnormals(operand, kept_value(work, operand));
    }
    work->has_met_subnormals |= meets;
    return meets;
}

static bool node_agrees(trial *work, smi_node *node, bool *index_fault) {
    sm_dtype dtype = (sm_dtype)node->dtype;
    test_run alone = run_alone(work, node);
    bool agrees = alone.status == SM_OK && !alone.offence;
    if (!agrees)
        fail(work, 1, &node, "ref failed: %s", alone.offence ? alone.offence : smi_error_text());
    *index_fault |= alone.index_fault;
    int64_t size = smi_node_size(node);
    int64_t first =
        agrees && !is_excused(work, node, alone.outputs[0])
            ? test_first_difference(smi_node_type(node), kept_value(work, node), alone.outputs[0])
            : -1;
    for (int64_t at = first; agrees && first >= 0 && at < size; at++) {
        uint64_t expected = test_element(dtype, alone.outputs[0], at);
        if (!is_close(node, test_element(dtype, kept_value(work, node), at), expected,
                      test_element(dtype, alone.outputs[alone.count - 1], at)))
            agrees = report_element(work, node, at, expected);
    }
    test_run_free(&alone);
    return agrees;
}

static bool ran(trial *work, const test_run *run, size_t count, smi_node *const *roots) {
    if (run->status != SM_OK)
        return fail(work, count, roots, "%s", smi_error_text());
    return !run->offence || fail(work, count, roots, "%s", run->offence);
}

static bool every_node_agrees(trial *work) {
    size_t count = work->nodes.count;
    smi_node **nodes = work->nodes.items;
    work->kept =
        test_backend_run(work->backend, &work->graph.trace, count, nodes, &work->graph.generator);
    bool agrees = ran(work, &work->kept, count, nodes), index_fault = false;
    for (size_t index = 0; agrees && index < count; index++)
        agrees = node_agrees(work, nodes[index], &index_fault);
    if (agrees && index_fault != work->kept.index_fault)
        return fail(work, count, nodes, "an index out of range was %s",
                    index_fault ? "missed" : "made up");
    return agrees;
}

/* Runs only these outputs, and reports a failure if `reports`. */
static bool selection_agrees(trial *work, size_t count, smi_node *const *roots, bool reports) {
    test_generator sharings = {work->seed};
    test_run run = test_backend_run(work->backend, &work->graph.trace, count, roots, &sharings);
    bool agrees = reports ? ran(work, &run, count, roots) : run.status == SM_OK && !run.offence;
    if (agrees && run.index_fault && !work->kept.index_fault)
        agrees = reports && fail(work, count, roots, "an index out of range was made up");
    for (size_t index = 0; agrees && index < count; index++) {
        smi_type type = smi_node_type(roots[index]);
        const void *kept = kept_value(work, roots[index]);
        int64_t at = test_first_difference(type, run.outputs[index], kept);
        if (at >= 0)
            agrees = reports && fail(work, count, roots,
                                     "element %" PRId64 " of output %zu is 0x%" PRIx64
                                     ", but 0x%" PRIx64 " with every node kept",
                                     at, index, test_element(type.dtype, run.outputs[index], at),
                                     test_element(type.dtype, kept, at));
    }
    test_run_free(&run);
    return agrees;
}

/* Reports the earliest node that fails alone, or else the fewest of `roots` that still fail. */
static void report_smallest(trial *work, size_t count, smi_node **roots) {
    for (size_t index = 0; index < work->nodes.count; index++)
        if (!selection_agrees(work, 1, &work->nodes.items[index], true))
            return;
    for (size_t index = count; count > 1 && index-- > 0;) {
        smi_node *dropped = roots[index];
        roots[index] = roots[count - 1];
        roots[count - 1] = dropped;
        count -= !selection_agrees(work, count - 1, roots, false);
    }
    if (selection_agrees(work, count, roots, true))
        fail(work, count, roots, "failed once, and not when tried again");
}

/* The first selection is of the values that nothing uses, and the others are at random. */
static bool selections_agree(trial *work) {
    test_graph *graph = &work->graph;
    for (int selection = 0; selection < SELECTIONS; selection++) {
        smi_node *roots[TEST_MAX_VALUES] = {graph->values[graph->value_count - 1]};
        size_t count = 1;
        for (size_t index = 0; selection == 0 && index + 1 < graph->value_count; index++)
            if (!(graph->values[index]->flags & SMI_NODE_USED))
                roots[count++] = graph->values[index];
        for (int64_t left = selection ? test_draw(graph, MOST_SELECTED) : 0; left > 0; left--)
            roots[count++] = work->nodes.items[test_draw(graph, (int64_t)work->nodes.count)];
        if (!selection_agrees(work, count, roots, false)) {
            report_smallest(work, count, roots);
            return false;
        }
    }
    return true;
}

static void list_nodes(trial *work) {
    size_t serials = (size_t)work->graph.trace.pool.last_serial + 1;
    work->places = smi_allocate(serials, sizeof *work->places);
    cr_assert(work->places && smi_vector_reserve(&work->nodes, serials));
    for (smi_node *node = work->graph.builder->made; node; node = node->next)
        work->nodes.count += node->dtype != SMI_TUPLE;
    size_t place = work->nodes.count;
    for (smi_node *node = work->graph.builder->made; node; node = node->next) {
        if (node->dtype == SMI_TUPLE)
            continue;
        work->nodes.items[--place] = node;
        work->places[node->serial] = place;
    }
}

static bool backend_agrees(uint64_t seed, void *blank) {
    trial work = *(trial *)blank;
    work.seed = seed;
    test_graph_generate(&work.graph, seed);
    list_nodes(&work);
    /* Whether a subnormal number is flushed depends on what is folded or simplified away. */
    bool agrees = every_node_agrees(&work) && (work.has_met_subnormals || selections_agree(&work));
    test_run_free(&work.kept);
    smi_vector_free(&work.nodes);
    smi_free(work.places);
    test_trace_end(&work.graph.trace);
    return agrees;
}

Test(random_graphs, agree_with_ref_whichever_values_are_kept) {
    for (size_t index = 0; test_device_name(index); index++) {
        test_backend backend = test_backend_open(test_device_name(index));
        /* Against itself, `ref` can show only its memory plan, so it runs the decompositions too.
         */
        bool is_ref = strcmp(backend.backend->name, "ref") == 0;
        trial blank = {.backend = is_ref ? test_backend_decomposing() : backend,
                       .flushes = test_flushes_subnormals(test_device_name(index))};
        test_for_seeds(SEEDS, backend_agrees, &blank);
        test_backend_close(backend);
    }
}

Test(random_graphs, cover_every_op_dtype_and_rank) {
    bool ops[SMI_OP_END] = {[SMI_OP_ALIAS] = true, [SMI_OP_CALL] = true, [SMI_OP_CUSTOM] = true};
    bool dtypes[SMI_DTYPE_END] = {[SM_NO_DTYPE] = true};
    bool ranks[SM_MAX_RANK + 1] = {0}, empty = false, large = false;
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        test_graph graph;
        test_graph_generate(&graph, seed);
        for (const smi_node *node = graph.builder->made; node; node = node->next) {
            ops[node->op] = ranks[node->rank] = true;
            if (node->dtype != SMI_TUPLE)
                dtypes[node->dtype] = true;
            empty |= smi_node_size(node) == 0;
            large |= smi_node_size(node) > 1 << 16;
        }
        test_trace_end(&graph.trace);
    }
    for (int op = 0; op < SMI_OP_END; op++)
        cr_expect(ops[op] || !smi_ops[op].name, "no graph has %s", smi_ops[op].name);
    cr_expect(!memchr(dtypes, false, sizeof dtypes) && !memchr(ranks, false, sizeof ranks));
    cr_expect(empty && large);
}
