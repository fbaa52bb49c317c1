/* Whole graphs give the same bits before and after their kernels are swapped in. */
#include "tests/lower/cpu/awkward.h"
#include "tests/lower/cpu/native/support.h"
#include "tests/properties/random_graph.h"

#include "base/environment.h"
#include "lower/math/isa.h"

enum { MOST_GRAPHS = 2000, MOST_ROOTS = 3 };

typedef struct {
    test_graph graph;
    size_t count;
    smi_node *roots[MOST_ROOTS];
    test_program *program;
    test_run before;
} trial;

static trial trials[MOST_GRAPHS];

TestSuite(native_graphs, .init = test_native_switch_on);

static void compare(trial *work, size_t number, const test_run *after) {
    bool same =
        after->status == SM_OK && !after->offence && after->index_fault == work->before.index_fault;
    for (size_t root = 0; same && root < work->count; root++)
        same = test_first_difference(smi_node_type(work->roots[root]), work->before.outputs[root],
                                     after->outputs[root]) < 0;
    if (same)
        return;
    char *text = test_trace_text(&work->graph.trace, work->count, work->roots);
    cr_expect_fail("graph %zu changed in the swap:\n%s", number, text);
    smi_free(text);
}

/* All are built in one go. Returns how many of the graphs ran a native kernel. */
static size_t check_swap(size_t count) {
    test_backend cpu = test_backend_open("cpu");
    for (trial *work = trials; work < trials + count; work++) {
        cr_assert_eq(
            test_program_compile(cpu, &work->graph.trace, work->count, work->roots, &work->program),
            SM_OK);
        work->before = test_program_run(work->program, NULL);
        cr_assert(work->before.status == SM_OK && work->before.native_count == 0);
    }
    test_native_build();
    size_t swapped = 0;
    for (trial *work = trials; work < trials + count; work++) {
        test_run after = test_program_run(work->program, &work->graph.generator);
        compare(work, (size_t)(work - trials), &after);
        swapped += after.native_count > 0;
        test_run_free(&after);
        test_run_free(&work->before);
        test_program_free(work->program);
        test_trace_end(&work->graph.trace);
    }
    test_backend_close(cpu);
    return swapped;
}

Test(native_graphs, random_graphs_keep_their_bits) {
    int64_t count = 60, first = 1;
    cr_assert_eq(smi_environment_integer("STEPMARK_TEST_SEEDS", 1, INT32_MAX, &count), SM_OK);
    cr_assert_eq(smi_environment_integer("STEPMARK_TEST_FIRST_SEED", 0, INT32_MAX, &first), SM_OK);
    count = SMI_MIN(count, MOST_GRAPHS);
    for (int64_t at = 0; at < count; at++) {
        trial *work = &trials[at];
        test_graph_generate(&work->graph, (uint64_t)(first + at));
        work->count = SMI_MIN(work->graph.value_count, MOST_ROOTS);
        for (size_t root = 0; root < work->count; root++)
            work->roots[root] = work->graph.values[work->graph.value_count - 1 - root];
    }
    cr_expect_geq(check_swap((size_t)count), (size_t)count / 5);
}

/* ---- Every op, on awkward values ---- */

/* Whole steps, a whole vector and part of one in each row. */
static const int64_t shape[] = {61, 43};

static smi_node *awkward(trial *work, sm_dtype dtype, bool one_for_each_row) {
    static uint64_t data[61 * 43];
    const int64_t dims[] = {shape[0], one_for_each_row ? 1 : shape[1]};
    for (int64_t at = 0; at < dims[0] * dims[1]; at++)
        smi_bits_store(dtype, (char *)data + (size_t)at * sm_dtype_size(dtype),
                       test_awkward_bits(dtype, &work->graph.generator));
    smi_node *input = test_trace_input(&work->graph.trace, (smi_type){dtype, 2, dims}, data);
    return smi_broadcast(work->graph.builder, input, 2, shape);
}

static trial *begin(size_t number) {
    trial *work = &trials[number];
    work->graph.builder = test_trace_begin(&work->graph.trace);
    work->graph.generator = (test_generator){number};
    work->count = 1;
    work->roots[0] = NULL;
    return work;
}

static smi_node *apply(trial *work, smi_op op, smi_node *a, smi_node *b, smi_node *mask) {
    smi_builder *builder = work->graph.builder;
    if (smi_ops[op].arity == 3)
        return op == SMI_OP_SELECT ? smi_select(builder, mask, a, b) : smi_fma(builder, b, a, b);
    return smi_ops[op].arity == 2 ? smi_binary(builder, op, a, b) : smi_unary(builder, op, a);
}

/* Adds an integer result to the root, so that one kernel checks many. */
static void mix_in(trial *work, smi_node *value) {
    smi_builder *builder = work->graph.builder;
    smi_node *wide = smi_convert(builder, value, SM_I64), *root = work->roots[0];
    if (root) {
        smi_node *twice = smi_binary(builder, SMI_OP_ADD, root, root);
        root = smi_binary(builder, SMI_OP_ADD, twice, root);
    }
    work->roots[0] = root ? smi_binary(builder, SMI_OP_ADD, root, wide) : wide;
}

static bool is_plain(smi_op op, sm_dtype dtype) {
    return smi_ops[op].name && smi_ops[op].op_class == SMI_CLASS_ELEMENTWISE &&
           smi_dtype_in(dtype, smi_ops[op].dtypes) && op != SMI_OP_CONVERT &&
           op != SMI_OP_BITCAST && op != SMI_OP_ATAN2 && op != SMI_OP_PHILOX &&
           op != (dtype == SM_F32 ? SMI_OP_REMAINDER : SMI_OP_POW);
}

static void make_integer_graph(trial *work, sm_dtype dtype) {
    smi_builder *builder = work->graph.builder;
    smi_node *a = awkward(work, dtype, false), *b = awkward(work, dtype, false);
    smi_node *mask = awkward(work, SM_BOOL, false);
    for (smi_op op = 0; op < (smi_op)SMI_OP_END; op++)
        if (is_plain(op, dtype))
            mix_in(work, apply(work, op, a, op % 2 ? b : awkward(work, dtype, true), mask));
    for (sm_dtype to = 0; to < (sm_dtype)SMI_DTYPE_END; to++)
        if (smi_dtype_in(to, SMI_BITWISE))
            mix_in(work, smi_convert(builder, a, to));
    mix_in(work, smi_bitcast(builder, smi_convert(builder, b, SM_F32), SM_I32));
}

Test(native_graphs, every_integer_op_keeps_its_bits) {
    size_t count = 0;
    for (sm_dtype dtype = 0; dtype < (sm_dtype)SMI_DTYPE_END; dtype++)
        if (smi_dtype_in(dtype, SMI_BITWISE))
            make_integer_graph(begin(count++), dtype);
    cr_expect_eq(check_swap(count), count);
}

static size_t make_real_graphs(void) {
    size_t count = 0;
    for (smi_op op = 0; op < (smi_op)SMI_OP_END; op++) {
        if (!is_plain(op, SM_F32))
            continue;
        trial *work = begin(count++);
        sm_dtype dtype = op == SMI_OP_ADD ? SM_F16 : op == SMI_OP_SUBTRACT ? SM_BF16 : SM_F32;
        smi_node *a = awkward(work, dtype, false), *b = awkward(work, dtype, false);
        work->roots[0] = apply(work, op, a, b, awkward(work, SM_BOOL, false));
    }
    trial *work = begin(count++);
    smi_node *index = awkward(work, SM_U64, false), *keys[2];
    for (uint64_t at = 0; at < 2; at++) {
        uint64_t bits = test_bits(&work->graph.generator);
        smi_node *key = test_trace_input(&work->graph.trace,
                                         (smi_type){SM_U64, 2, (const int64_t[]){1, 1}}, &bits);
        keys[at] = smi_broadcast(work->graph.builder, key, 2, shape);
    }
    work->roots[0] = smi_philox(work->graph.builder, SM_U32, index, keys[0], keys[1]);
    return count;
}

Test(native_graphs, every_real_op_keeps_its_bits_with_each_instruction_set) {
    for (smi_isa isa = 0; isa < SMI_ISA_COUNT; isa++) {
        if (!smi_isa_supported(isa))
            continue;
        setenv("STEPMARK_CPU_ISA", smi_isa_name(isa), true);
        size_t count = make_real_graphs();
        cr_expect_eq(check_swap(count), count);
    }
}
