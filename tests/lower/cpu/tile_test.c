/* Both tiers on random loops, bit for bit against a plain reading of loop.h and fold.h. */
#include "base/environment.h"
#include "base/thread_pool.h"
#include "lower/cpu/fold.h"
#include "lower/cpu/native/site.h"
#include "lower/cpu/tile/epilogue.h"
#include "lower/ref/element.h"
#include "tests/lower/cpu/native/support.h"
#include "tests/support/generator.h"

#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_INSTRUCTIONS = 96, MAX_BUFFERS = 24, TABLE_SLACK = 5, THREADS = 3, GATHER_NODE = 7 };

typedef struct {
    char *initial, *expected;
    size_t bytes;
    int shares; /* the input that this output is bound to, or -1 */
} buffer;

typedef struct {
    test_generator generator;
    smi_kernel kernel;
    smi_instruction instructions[MAX_INSTRUCTIONS];
    smi_access accesses[MAX_INSTRUCTIONS];
    buffer buffers[MAX_BUFFERS];
    uint32_t buffer_count;
    sm_dtype dtype;
    int64_t points, length, spans[MAX_INSTRUCTIONS];
    uint64_t scalar, *values[MAX_INSTRUCTIONS];
    char *products;
    bool faults;
    smi_cpu_target target;
    smi_cpu_routine routine; /* of an epilogue, only its scratch and site */
    smi_epilogue *epilogue;
} trial;

static int64_t below(trial *self, int64_t bound) {
    return test_below(&self->generator, bound);
}

static uint64_t random_element(trial *self, sm_dtype dtype) {
    double scale = smi_dtype_in(dtype, SMI_FLOAT) ? 1.25 : 100;
    return smi_bits_from_double(dtype, test_uniform(&self->generator, -scale, scale));
}

static char *random_elements(trial *self, sm_dtype dtype, int64_t count) {
    size_t size = sm_dtype_size(dtype);
    char *elements = malloc((size_t)count * size);
    for (int64_t at = 0; at < count; at++)
        smi_bits_store(dtype, elements + (size_t)at * size, random_element(self, dtype));
    return elements;
}

static uint32_t add_buffer(trial *self, sm_dtype dtype, int64_t count) {
    self->buffers[self->buffer_count] = (buffer){.initial = random_elements(self, dtype, count),
                                                 .bytes = (size_t)count * sm_dtype_size(dtype),
                                                 .shares = -1};
    return self->buffer_count++;
}

/* Mostly dense, and otherwise with its axes rotated, reversed, stepped or padded. */
static uint32_t add_access(trial *self, smi_axes varies) {
    smi_loop *loop = &self->kernel.loop;
    smi_access access = {0};
    bool odd = below(self, 3) == 0;
    int64_t span = odd ? 1 + below(self, 2) : 1, turn = odd ? below(self, 4) : 0;
    for (int at = loop->rank - 1; at >= 0; at--) {
        int axis = (int)((at + turn) % loop->rank);
        if (!smi_axes_has(varies, axis))
            continue;
        bool reversed = odd && below(self, 4) == 0;
        access.strides[axis] = reversed ? -span : span;
        access.offset += reversed ? span * (loop->extents[axis] - 1) : 0;
        span *= loop->extents[axis] + (odd && below(self, 4) == 0);
    }
    self->spans[loop->access_count] = span;
    self->accesses[loop->access_count] = access;
    return loop->access_count++;
}

static uint32_t add(trial *self, smi_instruction instruction) {
    for (int at = 0; at < instruction.operand_count; at++)
        instruction.varies |= self->instructions[instruction.operands[at]].varies;
    if (instruction.kind == SMI_LOOP_REDUCE)
        instruction.varies &= ~self->kernel.loop.row_axes;
    self->instructions[self->kernel.loop.instruction_count] = instruction;
    return self->kernel.loop.instruction_count++;
}

static uint32_t compute(trial *self, smi_op op, sm_dtype dtype, uint32_t a, uint32_t b,
                        uint32_t c) {
    return add(self, (smi_instruction){SMI_LOOP_COMPUTE, op, dtype, smi_ops[op].arity, {a, b, c}});
}

static smi_axes all_axes(const trial *self) {
    return (1U << self->kernel.loop.rank) - 1;
}

static smi_axes some_axes(trial *self) {
    return below(self, 2) ? all_axes(self) : (smi_axes)test_bits(&self->generator) & all_axes(self);
}

static uint32_t add_accessing(trial *self, smi_instruction instruction, int64_t slack) {
    instruction.access = add_access(self, instruction.varies);
    if (instruction.kind != SMI_LOOP_INDEX)
        instruction.argument =
            add_buffer(self, instruction.dtype, self->spans[instruction.access] + slack);
    return add(self, instruction);
}

static uint32_t add_gather(trial *self) {
    uint32_t position = add_accessing(
        self, (smi_instruction){SMI_LOOP_INDEX, .dtype = SM_I64, .varies = some_axes(self)}, 0);
    uint32_t modulus = add(self, (smi_instruction){SMI_LOOP_CONSTANT, .dtype = SM_I64,
                                                   .bits = TABLE_SLACK + (uint64_t)below(self, 2)});
    uint32_t limit =
        add(self, (smi_instruction){SMI_LOOP_CONSTANT, .dtype = SM_I64, .bits = TABLE_SLACK});
    uint32_t index = compute(self, SMI_OP_REMAINDER, SM_I64, position, modulus, 0);
    uint32_t inside = compute(self, SMI_OP_LESS, SM_BOOL, index, limit, 0);
    return add_accessing(self,
                         (smi_instruction){SMI_LOOP_GATHER, .dtype = self->dtype,
                                           .operand_count = 2, .operands = {index, inside},
                                           .varies = some_axes(self), .node = 1},
                         TABLE_SLACK);
}

static uint32_t add_leaf(trial *self) {
    smi_instruction leaf = {SMI_LOOP_LOAD, .dtype = self->dtype, .varies = some_axes(self)};
    switch (below(self, 10)) {
    case 0: return add(self, (smi_instruction){SMI_LOOP_SCALAR, .dtype = self->dtype});
    case 1: return add_gather(self);
    case 2:
        leaf.kind = SMI_LOOP_INDEX;
        leaf.dtype = SM_I8;
        return compute(self, SMI_OP_CONVERT, self->dtype, add_accessing(self, leaf, 0), 0, 0);
    default: return add_accessing(self, leaf, 0);
    }
}

static uint32_t add_operation(trial *self, uint32_t a, uint32_t b, bool may_reduce) {
    static const smi_op ops[] = {SMI_OP_ADD, SMI_OP_ADD, SMI_OP_MULTIPLY, SMI_OP_MAXIMUM,
                                 SMI_OP_MINIMUM};
    smi_op op = ops[below(self, SMI_COUNT(ops))];
    int64_t choice = below(self, 6);
    if (choice < 2 && may_reduce)
        return add(self, (smi_instruction){SMI_LOOP_REDUCE, op, self->dtype, 1, {a}});
    if (choice == 2)
        return compute(self, SMI_OP_SELECT, self->dtype,
                       compute(self, SMI_OP_LESS, SM_BOOL, a, b, 0), b, a);
    if (choice == 3)
        op = below(self, 2) ? SMI_OP_SUBTRACT : SMI_OP_DIVIDE;
    return compute(self, op, self->dtype, a, b, 0);
}

/* Where the loop allows it, an output often overwrites an input. */
static void add_store(trial *self, uint32_t value) {
    smi_instruction store = {
        SMI_LOOP_STORE, .dtype = self->dtype, .operand_count = 1, .operands = {value},
        .varies = self->instructions[value].varies | (below(self, 4) ? 0 : some_axes(self))};
    const smi_instruction *load =
        &self->instructions[below(self, 4) % self->kernel.loop.instruction_count];
    bool shares = load->kind == SMI_LOOP_LOAD && load->varies == all_axes(self);
    for (uint32_t at = 0; at < self->buffer_count; at++)
        shares &= self->buffers[at].shares != (int)load->argument;
    if (!shares) {
        add_accessing(self, store, 0);
        return;
    }
    store.access = load->access;
    store.argument = add_buffer(self, self->dtype, self->spans[load->access]);
    buffer *output = &self->buffers[store.argument];
    output->shares = (int)load->argument;
    memcpy(output->initial, self->buffers[load->argument].initial, output->bytes);
    add(self, store);
}

static void choose_box(trial *self, int64_t most_points, bool epilogue) {
    static const int64_t extents[] = {2,   3,   5,   10,  16,   17,   32,   48,
                                      100, 128, 300, 513, 1024, 4500, 40000};
    smi_loop *loop = &self->kernel.loop;
    *loop = (smi_loop){.instructions = self->instructions, .accesses = self->accesses};
    self->points = self->length = 1;
    for (int64_t tries = below(self, 8); tries > 0 && loop->rank < 4; tries--) {
        int64_t extent = extents[below(self, SMI_COUNT(extents))];
        if (self->points * extent <= most_points)
            self->points *= loop->extents[loop->rank++] = extent;
    }
    if (epilogue)
        loop->row_axes = all_axes(self) & ~0U << below(self, loop->rank + 1);
    else if (below(self, 3))
        loop->row_axes = (smi_axes)test_bits(&self->generator) & all_axes(self);
    for (int axis = 0; axis < loop->rank; axis++)
        self->length *= smi_axes_has(loop->row_axes, axis) ? loop->extents[axis] : 1;
}

static void make_trial(trial *self, uint64_t seed, int64_t most_points, bool epilogue) {
    static const sm_dtype dtypes[] = {SM_F32, SM_F32, SM_F32, SM_F32, SM_F64, SM_I16, SM_U8};
    *self = (trial){.generator = {seed}};
    self->dtype = dtypes[below(self, SMI_COUNT(dtypes))];
    self->scalar = random_element(self, self->dtype);
    choose_box(self, most_points, epilogue);
    uint32_t pool[MAX_INSTRUCTIONS];
    int64_t count = 0;
    for (int64_t leaves = 1 + below(self, 3); leaves > 0; leaves--)
        pool[count++] = add_leaf(self);
    if (epilogue) {
        self->products = random_elements(self, self->dtype, self->points);
        pool[count++] = add(self, (smi_instruction){SMI_LOOP_PRODUCT, .dtype = self->dtype,
                                                    .varies = all_axes(self)});
    }
    for (int64_t steps = below(self, 10); steps > 0; steps--, count++)
        pool[count] =
            add_operation(self, pool[below(self, 2) ? count - 1 : below(self, count)],
                          pool[below(self, count)], self->kernel.loop.row_axes && !epilogue);
    add_store(self, pool[count - 1]);
    for (int64_t stores = below(self, 3); stores > 0; stores--)
        add_store(self, pool[below(self, count)]);
}

static int64_t offset_at(const trial *self, const smi_instruction *instruction, int64_t point) {
    const smi_loop *loop = &self->kernel.loop;
    const smi_access *access = &self->accesses[instruction->access];
    int64_t offset = access->offset;
    for (int axis = loop->rank - 1; axis >= 0; point /= loop->extents[axis--])
        offset += point % loop->extents[axis] * access->strides[axis];
    return offset;
}

static uint64_t combine(const smi_instruction *fold, uint64_t a, uint64_t b) {
    return smi_ref_element(fold->op, fold->dtype, fold->dtype, a, b, 0);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the logarithm of the length. */
static uint64_t fold_row(const smi_instruction *fold, const uint64_t *row, int64_t length,
                         int64_t stripes) {
    int64_t head = stripes * SMI_FOLD_RUN;
    if (length > head) {
        while (2 * head < length)
            head *= 2;
        return combine(fold, fold_row(fold, row, head, stripes),
                       fold_row(fold, row + head, length - head, stripes));
    }
    uint64_t totals[SMI_FOLD_ROW_STRIPES] = {0};
    for (int64_t at = 0; at < stripes; at++)
        totals[at] = smi_op_identity(fold->op, fold->dtype);
    for (int64_t at = 0; at < length; at++)
        totals[at % stripes] = combine(fold, totals[at % stripes], row[at]);
    for (int64_t half = stripes / 2; half > 0; half /= 2)
        for (int64_t at = 0; at < half; at++)
            totals[at] = combine(fold, totals[at], totals[at + half]);
    return totals[0];
}

static int64_t row_of(const smi_loop *loop, int64_t point) {
    int64_t row = 0, scale = 1;
    for (int axis = loop->rank - 1; axis >= 0; point /= loop->extents[axis--]) {
        if (!smi_axes_has(loop->row_axes, axis)) {
            row += point % loop->extents[axis] * scale;
            scale *= loop->extents[axis];
        }
    }
    return row;
}

static void evaluate_fold(const trial *self, const smi_instruction *fold, uint64_t *results) {
    const smi_loop *loop = &self->kernel.loop;
    int64_t rows = self->points / self->length;
    int64_t stripes =
        smi_fold_stripes(rows, self->length, smi_axes_has(loop->row_axes, loop->rank - 1));
    uint64_t *by_row = calloc((size_t)self->points, sizeof *by_row);
    int64_t *filled = calloc((size_t)rows, sizeof *filled);
    for (int64_t point = 0; point < self->points; point++) {
        int64_t row = row_of(loop, point);
        by_row[row * self->length + filled[row]++] = self->values[fold->operands[0]][point];
    }
    for (int64_t row = 0; row < rows; row++)
        by_row[row] = fold_row(fold, by_row + row * self->length, self->length, stripes);
    for (int64_t point = 0; point < self->points; point++)
        results[point] = by_row[row_of(loop, point)];
    free(by_row);
    free(filled);
}

static uint64_t evaluate_point(trial *self, const smi_instruction *instruction, int64_t point) {
    uint64_t in[3] = {0};
    sm_dtype dtype = instruction->dtype, from = dtype;
    for (int at = 0; at < instruction->operand_count; at++) {
        in[at] = self->values[instruction->operands[at]][point];
        from = self->instructions[instruction->operands[at]].dtype;
    }
    const buffer *memory = &self->buffers[instruction->argument];
    int64_t size = (int64_t)sm_dtype_size(dtype);
    switch (instruction->kind) {
    case SMI_LOOP_CONSTANT: return instruction->bits;
    case SMI_LOOP_SCALAR: return self->scalar;
    case SMI_LOOP_INDEX: return smi_bits_from_integer(dtype, offset_at(self, instruction, point));
    case SMI_LOOP_GATHER:
        self->faults |= !in[1];
        if (!in[1])
            return 0;
        /* fall through */
    case SMI_LOOP_LOAD:
        return smi_bits_load(
            dtype, memory->initial + (offset_at(self, instruction, point) + (int64_t)in[0]) * size);
    case SMI_LOOP_COMPUTE:
        return smi_ref_element(instruction->op, from, dtype, in[0], in[1], in[2]);
    case SMI_LOOP_PRODUCT: return smi_bits_load(dtype, self->products + point * size);
    case SMI_LOOP_STORE:
        smi_bits_store(dtype, memory->expected + offset_at(self, instruction, point) * size, in[0]);
        break;
    case SMI_LOOP_REDUCE: break;
    }
    return 0;
}

static void evaluate(trial *self) {
    for (uint32_t at = 0; at < self->buffer_count; at++) {
        buffer *memory = &self->buffers[at];
        memory->expected = memcpy(malloc(memory->bytes), memory->initial, memory->bytes);
    }
    bool live[MAX_INSTRUCTIONS] = {0};
    uint32_t count = self->kernel.loop.instruction_count;
    for (uint32_t index = count; index-- > 0;) {
        smi_instruction *instruction = &self->instructions[index];
        if (!live[index] && instruction->kind != SMI_LOOP_STORE) /* lowering leaves nothing dead */
            *instruction = (smi_instruction){SMI_LOOP_CONSTANT, .dtype = SM_U8};
        for (int at = 0; at < instruction->operand_count; at++)
            live[instruction->operands[at]] = true;
    }
    for (uint32_t index = 0; index < count; index++) {
        uint64_t *results = self->values[index] = malloc((size_t)self->points * sizeof *results);
        if (self->instructions[index].kind == SMI_LOOP_REDUCE)
            evaluate_fold(self, &self->instructions[index], results);
        else
            for (int64_t point = 0; point < self->points; point++)
                results[point] = evaluate_point(self, &self->instructions[index], point);
    }
    for (uint32_t index = 0; index < count; index++)
        free(self->values[index]);
}

static void prepare(trial *self, smi_cpu_target target) {
    self->target = target;
    while (!smi_isa_supported(self->target.isa))
        self->target.isa--;
    if (self->products) {
        cr_assert_eq(smi_epilogue_create(&self->kernel, &self->target, &self->epilogue), SM_OK);
        self->routine.scratch_bytes = smi_epilogue_scratch_bytes(self->epilogue);
        self->routine.site = smi_epilogue_site(self->epilogue);
    } else {
        cr_assert_eq(smi_cpu_prepare_loop(&self->kernel, &self->target, &self->routine), SM_OK);
    }
}

static void unprepare(trial *self) {
    if (self->products)
        smi_epilogue_free(self->epilogue);
    else
        self->routine.destroy(self->routine.state);
}

static void run_as_epilogue(trial *self, const smi_cpu_frame *frame) {
    int64_t columns = self->length, rows = self->points / columns;
    int64_t height = 1 + below(self, rows),
            width = below(self, 2) ? columns : 1 + below(self, columns);
    for (int64_t row = 0; row < rows; row += height) {
        for (int64_t column = 0; column < columns; column += width) {
            const char *first =
                self->products + (size_t)(row * columns + column) * sm_dtype_size(self->dtype);
            smi_block block = {row,    SMI_MIN(height, rows - row),
                               column, SMI_MIN(width, columns - column),
                               first,  columns};
            smi_epilogue_run(self->epilogue, frame, frame->scratch, &block);
        }
    }
}

/* A NaN's sign and payload are not specified. */
static bool holds_expected(const trial *self, const buffer *memory, const char *actual) {
    if (memcmp(actual, memory->expected, memory->bytes) == 0)
        return true;
    for (size_t at = 0; at < memory->bytes; at += sm_dtype_size(self->dtype)) {
        uint64_t a = smi_bits_load(self->dtype, actual + at),
                 b = smi_bits_load(self->dtype, memory->expected + at);
        if (a != b && !(isnan(smi_bits_to_double(self->dtype, a)) &&
                        isnan(smi_bits_to_double(self->dtype, b))))
            return false;
    }
    return true;
}

static void check(trial *self, uint64_t seed) {
    void *arguments[MAX_BUFFERS];
    bool overwritten[MAX_BUFFERS] = {0};
    for (uint32_t at = 0; at < self->buffer_count; at++) {
        const buffer *memory = &self->buffers[at];
        if (memory->shares >= 0)
            overwritten[memory->shares] = true;
        arguments[at] = memory->shares >= 0
                            ? arguments[memory->shares]
                            : memcpy(malloc(memory->bytes), memory->initial, memory->bytes);
    }
    sm_execution execution = {.index_fault = SMI_NO_NODE};
    size_t bytes = self->routine.scratch_bytes;
    smi_cpu_frame frame = {arguments, &self->scalar,
                           memset(smi_allocate_aligned(bytes), 0xFF, bytes), &execution,
                           (const uint32_t[]){0, GATHER_NODE}};
    if (self->products)
        run_as_epilogue(self, &frame);
    else
        self->routine.run(self->routine.state, &frame);
    smi_free(frame.scratch);
    bool right = execution.index_fault == (self->faults ? GATHER_NODE : SMI_NO_NODE);
    for (uint32_t at = self->buffer_count; at-- > 0;) {
        right &= overwritten[at] || holds_expected(self, &self->buffers[at], arguments[at]);
        if (self->buffers[at].shares < 0)
            free(arguments[at]);
    }
    if (!right)
        cr_expect_fail("seed %d on %s with %d threads", (int)seed, smi_isa_name(self->target.isa),
                       self->target.thread_count);
}

static int acquire_threads(int count) {
    char setting[] = {(char)('0' + count), 0};
    setenv("STEPMARK_THREADS", setting, 1);
    cr_assert_eq(smi_thread_pool_acquire(&count), SM_OK);
    return count;
}

static void free_trial(trial *self) {
    for (uint32_t at = 0; at < self->buffer_count; at++) {
        free(self->buffers[at].initial);
        free(self->buffers[at].expected);
    }
    free(self->products);
}

static void run_trials(uint64_t count, int64_t most_points, bool epilogue) {
    static trial self;
    for (uint64_t seed = 0; seed < count; seed++) {
        make_trial(&self, seed + (uint64_t)most_points, most_points, epilogue);
        evaluate(&self);
        for (int threads = 1; threads <= THREADS; threads++) {
            smi_isa isa = (smi_isa)((seed + (uint64_t)threads) % SMI_ISA_COUNT);
            prepare(&self, (smi_cpu_target){isa, acquire_threads(threads)});
            check(&self, seed);
            unprepare(&self);
            smi_thread_pool_release();
        }
        free_trial(&self);
    }
}

/* The loops are one program's, and so are built together. STEPMARK_TEST_SEEDS sets how many. */
static void run_native_trials(int64_t count, int64_t most_points, bool epilogue) {
    cr_assert_eq(smi_environment_integer("STEPMARK_TEST_SEEDS", 1, INT32_MAX, &count), SM_OK);
    test_native_switch_on();
    cr_assert_eq(smi_native_acquire(), SM_OK);
    int threads = acquire_threads(THREADS);
    trial *trials = calloc((size_t)count, sizeof *trials);
    smi_native_program program = {0};
    for (int64_t seed = 0; seed < count; seed++) {
        trial *self = &trials[seed];
        make_trial(self, (uint64_t)(seed + most_points), most_points, epilogue);
        evaluate(self);
        prepare(self, (smi_cpu_target){(smi_isa)(seed % SMI_ISA_COUNT), threads});
        cr_assert(!self->routine.site || smi_native_add_site(&program, self->routine.site, 1));
    }
    smi_native_register(&program);
    smi_native_count_run(&program);
    test_native_build();
    cr_expect_geq(smi_native_count_run(&program), count / 5);
    smi_native_unregister(&program);
    for (int64_t seed = 0; seed < count; seed++) {
        check(&trials[seed], (uint64_t)seed);
        unprepare(&trials[seed]);
        free_trial(&trials[seed]);
    }
    free(trials);
    smi_thread_pool_release();
    smi_native_release();
}

Test(cpu_tile, small_loops_give_the_specified_bits) {
    run_trials(1000, 3000, false);
}

Test(cpu_tile, large_loops_give_the_same_bits_on_any_number_of_threads) {
    run_trials(120, 130000, false);
}

Test(cpu_tile, epilogues_give_the_same_bits_in_blocks_of_any_shape) {
    run_trials(400, 5000, true);
}

Test(native_loops, small_loops_give_the_specified_bits) {
    run_native_trials(100, 3000, false);
}

Test(native_loops, large_loops_give_the_specified_bits) {
    run_native_trials(70, 130000, false);
}

Test(native_loops, epilogues_give_the_specified_bits_in_blocks_of_any_shape) {
    run_native_trials(50, 5000, true);
}
