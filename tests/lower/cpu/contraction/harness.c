/* Builds kernels by hand around the arrays of a test. */
#include "tests/lower/cpu/contraction/harness.h"

#include "base/memory.h"
#include "base/thread_pool.h"
#include "tests/support/fenced.h"
#include "tests/support/support.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum { ROW_MAJOR, TRANSPOSED, SCRAMBLED } layout;

typedef struct {
    int threads;
    layout layouts[2]; /* of the even and the odd operands */
    bool epilogue;
} variant;

static const variant variants[] = {
    {1, {ROW_MAJOR, ROW_MAJOR}, false}, {2, {ROW_MAJOR, TRANSPOSED}, true},
    {3, {TRANSPOSED, ROW_MAJOR}, true}, {2, {TRANSPOSED, TRANSPOSED}, false},
    {3, {SCRAMBLED, SCRAMBLED}, false},
};

test_array test_zeros(sm_dtype dtype, sm_dims shape) {
    test_array array = {.dtype = dtype, .rank = (int)shape.count, .size = 1};
    for (int axis = 0; axis < array.rank; axis++)
        array.size *= array.dims[axis] = shape.values[axis];
    array.values = calloc((size_t)array.size, sizeof(double));
    cr_assert_not_null(array.values);
    return array;
}

test_array test_random_array(test_generator *generator, sm_dtype dtype, sm_dims shape,
                             smi_axes repeats) {
    test_array array = test_zeros(dtype, shape);
    array.repeats = repeats;
    for (int64_t index = 0; index < array.size; index++) {
        double value = smi_dtype_in(dtype, SMI_FLOAT) ? test_uniform(generator, -1, 1)
                                                      : (double)test_below(generator, 128);
        array.values[index] = smi_bits_to_double(dtype, smi_bits_from_double(dtype, value));
        int64_t stride = 1;
        for (int axis = array.rank - 1; axis >= 0; stride *= array.dims[axis--])
            if (smi_axes_has(repeats, axis) && index / stride % array.dims[axis] > 0)
                array.values[index] = array.values[index - stride];
    }
    return array;
}

/* Set bits are a NaN in every float dtype, so reading what was never written shows. */
static void *poisoned(size_t bytes) {
    void *memory = NULL;
    cr_assert_eq(posix_memalign(&memory, SMI_ALIGNMENT, bytes + !bytes), 0);
    return memset(memory, 0xff, bytes);
}

/* Chooses strides, and returns the number of elements that they span. */
static int64_t choose_strides(const test_array *array, layout kind, test_generator *generator,
                              smi_strided *view) {
    *view = (smi_strided){.dtype = array->dtype, .rank = array->rank};
    int order[4] = {0, 1, 2, 3}, last = array->rank - 1;
    for (int axis = last; axis > 0; axis--) {
        int other = kind == SCRAMBLED ? (int)test_below(generator, axis + 1)
                                      : axis - (kind == TRANSPOSED && axis == last);
        int held = order[axis];
        order[axis] = order[other];
        order[other] = held;
    }
    int64_t span = 1;
    for (int position = last; position >= 0; position--) {
        int axis = order[position];
        int64_t length = view->dims[axis] = array->dims[axis];
        if (kind != ROW_MAJOR && smi_axes_has(array->repeats, axis))
            continue;
        int64_t step = kind == SCRAMBLED ? (int64_t[]){1, 1, -1, 2}[test_below(generator, 4)] : 1;
        view->strides[axis] = step * span;
        view->offset += step < 0 ? (length - 1) * span : 0;
        span += (length - 1) * llabs(step) * span;
    }
    return span;
}

/* A fenced copy, of `*bytes`. */
static void *place(const test_array *array, layout kind, test_generator *generator,
                   smi_strided *view, size_t *bytes) {
    int64_t size = (int64_t)sm_dtype_size(array->dtype);
    *bytes = (size_t)(choose_strides(array, kind, generator, view) * size);
    char *memory = poisoned(*bytes);
    int64_t at = view->offset, coordinates[4] = {0};
    for (int64_t index = 0; index < array->size; index++) {
        smi_bits_store(array->dtype, memory + at * size,
                       smi_bits_from_double(array->dtype, array->values[index]));
        for (int axis = array->rank - 1; axis >= 0; axis--) {
            at += view->strides[axis];
            if (++coordinates[axis] < array->dims[axis])
                break;
            at -= coordinates[axis] * view->strides[axis];
            coordinates[axis] = 0;
        }
    }
    void *fenced = test_fenced_copy(memory, *bytes, (size_t)size);
    free(memory);
    return fenced;
}

/* A plain store, or else one that adds to the output: that shows an element which is delivered
 * twice, and an output that is used for sums. */
static void build_epilogue(const test_array *result, uint32_t argument, bool adds, smi_loop *loop) {
    int64_t columns = result->dims[result->rank - 1];
    if (result->size > columns) {
        loop->accesses->strides[loop->rank] = columns;
        loop->extents[loop->rank++] = result->size / columns;
    }
    if (columns > 1) {
        loop->row_axes = 1U << loop->rank;
        loop->accesses->strides[loop->rank] = 1;
        loop->extents[loop->rank++] = columns;
    }
    const smi_instruction code[] = {
        {.kind = SMI_LOOP_PRODUCT},
        {.kind = SMI_LOOP_LOAD, .argument = argument},
        {.kind = SMI_LOOP_COMPUTE, .op = SMI_OP_ADD, .operand_count = 2, .operands = {0, 1}},
        {.kind = SMI_LOOP_STORE, .argument = argument, .operand_count = 1, .operands = {2 * adds}},
    };
    for (size_t index = 0; index < SMI_COUNT(code); index += adds ? 1 : 3) {
        smi_instruction *instruction = &loop->instructions[loop->instruction_count++];
        *instruction = code[index];
        instruction->dtype = result->dtype;
        instruction->varies = (1U << loop->rank) - 1;
    }
}

static void run_kernel(const smi_kernel *kernel, smi_isa isa, int threads, void *const *arguments) {
    char count[16];
    snprintf(count, sizeof count, "%d", threads);
    setenv("STEPMARK_THREADS", count, 1);
    smi_cpu_target target = {.isa = isa};
    REQUIRE_OK(smi_thread_pool_acquire(&target.thread_count));
    smi_cpu_prepare *prepare = kernel->kind == SMI_KERNEL_OPAQUE ? smi_cpu_prepare_attention
                               : kernel->op == SMI_OP_MATMUL     ? smi_cpu_prepare_matmul
                                                                 : smi_cpu_prepare_convolution;
    smi_cpu_routine routine;
    REQUIRE_OK(prepare(kernel, &target, &routine));
    smi_cpu_frame frame = {.arguments = arguments, .scratch = poisoned(routine.scratch_bytes)};
    routine.run(routine.state, &frame);
    routine.destroy(routine.state);
    free(frame.scratch);
    smi_thread_pool_release();
}

static char *run_variant(const test_contraction *contraction, smi_isa isa, const variant *how,
                         test_generator *generator) {
    const test_array *expected = &contraction->expected;
    bool opaque =
        contraction->op == SMI_OP_ATTENTION || contraction->op == SMI_OP_ATTENTION_GRADIENT;
    int count = contraction->operand_count;
    smi_strided operands[SMI_COUNT(contraction->operands)];
    size_t operand_bytes[SMI_COUNT(operands)];
    void *arguments[SMI_COUNT(operands) + 1];
    smi_kernel kernel = {
        .kind = opaque ? SMI_KERNEL_OPAQUE : SMI_KERNEL_CONTRACTION,
        .loop = {.access_count = 1,
                 .instructions = (smi_instruction[4]){0},
                 .accesses = &(smi_access){0}},
        .op = contraction->op,
        .operand_count = count,
        .operands = operands,
        .result_count = 1,
        .results = &(smi_strided){0},
    };
    memcpy(kernel.attributes, contraction->attributes, sizeof kernel.attributes);
    for (int index = 0; index < count; index++) {
        arguments[index] = place(&contraction->operands[index], how->layouts[index % 2], generator,
                                 &operands[index], &operand_bytes[index]);
        operands[index].argument = (uint32_t)index;
    }
    choose_strides(expected, ROW_MAJOR, generator, kernel.results);
    kernel.results->argument = (uint32_t)count;
    size_t bytes = (size_t)expected->size * sm_dtype_size(expected->dtype);
    char *result = arguments[count] = poisoned(bytes);
    if (!opaque)
        build_epilogue(expected, (uint32_t)count, how->epilogue, &kernel.loop);
    if (!opaque && how->epilogue)
        memset(result, 0, bytes);
    run_kernel(&kernel, isa, how->threads, arguments);
    for (int index = 0; index < count; index++)
        test_fenced_free(arguments[index], operand_bytes[index],
                         sm_dtype_size(operands[index].dtype));
    return result;
}

static void check_values(const test_contraction *contraction, smi_isa isa, const char *result) {
    const test_array *expected = &contraction->expected;
    for (int64_t index = 0; index < expected->size; index++) {
        const char *element = result + (size_t)index * sm_dtype_size(expected->dtype);
        double got = smi_bits_to_double(expected->dtype, smi_bits_load(expected->dtype, element));
        double want = expected->values[index];
        if (got != want && !(isnan(got) && isnan(want)) &&
            !(fabs(got - want) <= contraction->tolerance))
            cr_assert_fail("case %d on %s: element %ld is %.9g, not %.9g", contraction->number,
                           smi_isa_name(isa), (long)index, got, want);
    }
}

void test_check_contraction(test_contraction *contraction, test_generator *generator) {
    size_t bytes = (size_t)contraction->expected.size * sm_dtype_size(contraction->expected.dtype);
    for (smi_isa isa = 0; isa < SMI_ISA_COUNT; isa++) {
        if (!smi_isa_supported(isa))
            continue;
        char *first = run_variant(contraction, isa, &variants[0], generator);
        check_values(contraction, isa, first);
        for (size_t index = 1; index < SMI_COUNT(variants); index++) {
            char *other = run_variant(contraction, isa, &variants[index], generator);
            cr_assert(memcmp(first, other, bytes) == 0, "case %d on %s: variant %zu has other bits",
                      contraction->number, smi_isa_name(isa), index);
            free(other);
        }
        free(first);
    }
    for (int index = 0; index < contraction->operand_count; index++)
        free(contraction->operands[index].values);
    free(contraction->expected.values);
}
