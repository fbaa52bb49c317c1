/* Writes a kernel's loops. A sweep is one nest of them over the call's rows:
 *
 *     uniform values
 *     for each row, or for each few vectors of rows:
 *         for each of the sweep's stages:
 *             the stage's row values
 *             for each few vectors of positions, or for each position: the stage's pass
 *         the stores of row values
 *
 * A whole kernel is one sweep, and a staged kernel has one for each stage. The loop along the
 * vectors' axis is followed, where needed, by one over single vectors that may be partial.
 *
 * Along a row, a fold's 32 stripes are vectors t7_0, t7_1 and so on. A body folds into the first
 * few and moves them to the back. Halving them pairs the same stripes from any such rotation.
 */
#include "lower/cpu/native/source.h"

#include "lower/cpu/native/compiler.h"
#include "lower/cpu/native/writer.h"

#include <inttypes.h>

enum {
    MOST_COPIES = 4,
    /* A body's cost with all its copies. Past it, registers run out and compiling takes long. */
    BODY_COST = 200,
    /* Past this cost for one vector, math functions are called. */
    INLINED_COST = 300,
    /* The next row is prefetched from this length on; the processor sees to shorter ones. */
    PREFETCHED_LENGTH = 256,
};

typedef struct {
    uint32_t first_stage, last_stage; /* the stage after the loop's last is the row stores */
    uint32_t pass;                    /* the current one */
    uint32_t costliest_pass;
    int64_t highest_cost;
} sweep;

typedef void body_writer(smi_native_writer *writer, sweep *plan);

#define FOR_EACH_INSTRUCTION(index, writer)                                                        \
    for (uint32_t index = 0; (index) < (writer)->loop->instruction_count; (index)++)

#define FOR_EACH_FOLD(index, writer, pass)                                                         \
    FOR_EACH_INSTRUCTION(index, writer)                                                            \
    if (kind_of(writer, index) == SMI_LOOP_REDUCE && (writer)->facts[index].stage == (pass) + 1)

static smi_instruction_kind kind_of(const smi_native_writer *writer, uint32_t index) {
    return writer->loop->instructions[index].kind;
}

static int copies_of(const smi_native_writer *writer, uint32_t index) {
    return smi_native_has_copies(writer, index) ? writer->copies : 1;
}

static const char *vector_type(const smi_native_writer *writer, uint32_t index) {
    return smi_native_type(writer->facts[index].lane, false);
}

static int totals_of(const smi_native_writer *writer) {
    return writer->across ? writer->copies : SMI_FOLD_ROW_STRIPES / writer->lanes;
}

static smi_phrase total(uint32_t index, int which) {
    return smi_phrase_of("t%" PRIu32 "_%d", index, which);
}

/* Where a staged kernel has this copy of a reduction, in its line `f` or its result `r`. */
static smi_phrase in_line(const smi_native_writer *writer, char line, uint32_t index, int copy) {
    return smi_phrase_of("%c%" PRIu32 " + row + %d", line, index, copy * writer->lanes);
}

static void write_line_load(smi_native_writer *writer, char line, uint32_t index, int copy) {
    const char *type = vector_type(writer, index);
    smi_phrase place = in_line(writer, line, index, copy);
    if (!writer->across)
        smi_native_print(writer, "(%s)SPLAT(smi_ints, *(%s));\n", type, place.text);
    else if (writer->partial)
        smi_native_print(writer, "(%s)LOAD_PART(%s, count);\n", type, place.text);
    else
        smi_native_print(writer, "(%s)LOAD_4(%s);\n", type, place.text);
}

static void write_fold(smi_native_writer *writer, uint32_t index, int copy) {
    uint32_t operand = writer->loop->instructions[index].operands[0];
    const char *type = vector_type(writer, index);
    smi_phrase own = total(index, copy);
    smi_phrase value = smi_native_operand(writer, operand, copy, writer->facts[index].lane, false);
    bool masked = writer->partial && !writer->across;
    smi_native_print(writer, masked ? "%s = (%s)SMI_PICK(BELOW(count), (smi_ints)(" : "%s = (%s)(",
                     own.text, type);
    smi_native_write_combine(writer, index, own.text, value.text);
    if (masked)
        smi_native_print(writer, "), (smi_ints)%s", own.text);
    smi_text_append(&writer->text, ");\n");
}

static void write_copy(smi_native_writer *writer, uint32_t index, int copy) {
    const smi_instruction *instruction = &writer->loop->instructions[index];
    const smi_native_facts *known = &writer->facts[index];
    int cost = smi_instruction_cost(instruction);
    writer->weight += writer->outlines ? SMI_MIN(cost, MOST_COPIES) : cost;
    switch (instruction->kind) {
    case SMI_LOOP_CONSTANT:
        smi_native_begin_value(writer, index, copy);
        smi_text_append(&writer->text, smi_native_literal(known->lane, known->scalar,
                                                          instruction->dtype, instruction->bits)
                                           .text);
        smi_native_end_value(writer, index, copy);
        break;
    case SMI_LOOP_SCALAR: smi_native_write_scalar(writer, index); break;
    case SMI_LOOP_INDEX: smi_native_write_index(writer, index, copy); break;
    case SMI_LOOP_LOAD:
    case SMI_LOOP_PRODUCT: smi_native_write_load(writer, index, copy); break;
    case SMI_LOOP_GATHER: smi_native_write_gather(writer, index, copy); break;
    case SMI_LOOP_COMPUTE: smi_native_write_compute(writer, index, copy); break;
    case SMI_LOOP_REDUCE: write_fold(writer, index, copy); break;
    case SMI_LOOP_STORE: smi_native_write_store(writer, index, copy); break;
    }
}

static void write_instruction(smi_native_writer *writer, uint32_t index) {
    int copies =
        kind_of(writer, index) == SMI_LOOP_REDUCE ? writer->copies : copies_of(writer, index);
    for (int copy = 0; copy < copies; copy++)
        write_copy(writer, index, copy);
}

/* ---- Loops ---- */

static int choose_copies(const smi_native_writer *writer, int64_t cost) {
    int copies = SMI_MIN(MOST_COPIES, SMI_LAYOUT_GRAIN / writer->lanes);
    while (copies > 2 && copies * cost > BODY_COST)
        copies /= 2;
    int64_t extent = writer->loop->extents[writer->axis];
    bool is_outer_size = writer->axis == 0 && extent >= SMI_LAYOUT_GRAIN;
    while (copies > 1 && (copies * (int64_t)writer->lanes > extent ||
                          (!is_outer_size && extent % writer->lanes == 0 &&
                           extent / writer->lanes % copies != 0 && extent < SMI_TILE / 2)))
        copies /= 2;
    return copies;
}

/* Whether the loop needs a tail for a last, partial step. The outermost length is passed at run
 * time, so it always may. */
static bool needs_tail(const smi_native_writer *writer, int64_t step) {
    const smi_layout *layout = &writer->program->layout;
    int64_t cut = writer->across ? layout->band : layout->span;
    int64_t all = writer->across ? layout->rows.size : layout->positions.size;
    return writer->epilogue || writer->axis == 0 ||
           writer->loop->extents[writer->axis] % step != 0 || (cut < all && cut % step != 0);
}

/* Runs the coordinate x on `axis` up to `stop`. `name` is the number of its row or position. */
static void write_run(smi_native_writer *writer, int axis, const char *name, int64_t cost,
                      body_writer *body, sweep *plan) {
    smi_phrase number = smi_phrase_of("smi_long %s = %s_base + x%d;\n", name, name, axis);
    if (axis != writer->axis) {
        smi_native_print(writer, "for (; x%d < %s_stop; x%d++) {\n%s", axis, name, axis,
                         number.text);
        body(writer, plan);
        smi_text_append(&writer->text, "}\n");
        return;
    }
    writer->copies = choose_copies(writer, cost);
    int step = writer->copies * writer->lanes;
    smi_native_print(writer, "for (; x%d + %d <= %s_stop; x%d += %d) {\n%s", axis, step, name, axis,
                     step, number.text);
    body(writer, plan);
    smi_text_append(&writer->text, "}\n");
    writer->copies = 1;
    if (!needs_tail(writer, step))
        return;
    writer->partial = true;
    smi_native_print(writer, "for (; x%d < %s_stop; x%d += SMI_LANES) {\n%s", axis, name, axis,
                     number.text);
    smi_native_print(writer,
                     "smi_long count = %s_stop - x%d;\nif (count > SMI_LANES) count = SMI_LANES;\n",
                     name, axis);
    body(writer, plan);
    smi_text_append(&writer->text, "}\n");
    writer->partial = false;
}

/* Runs `body` over the call's rows or positions, in runs along the last of their axes. */
static void write_range(smi_native_writer *writer, const smi_axis_list *list, const char *name,
                        int64_t cost, body_writer *body, sweep *plan) {
    if (list->count == 0) {
        smi_native_print(writer, "if (first_%s < end_%s) {\nsmi_long %s = 0;\n", name, name, name);
        body(writer, plan);
        smi_text_append(&writer->text, "}\n");
        return;
    }
    int axis = list->axes[list->count - 1];
    if (list->count == 1) {
        smi_native_print(writer, "{\nsmi_long x%d = first_%s, %s_base = 0, %s_stop = end_%s;\n",
                         axis, name, name, name, name);
    } else {
        smi_native_print(writer, "for (smi_long next = first_%s; next < end_%s;) {\n", name, name);
        smi_text_append(&writer->text, "smi_ulong rest = next;\n");
        for (int at = list->count - 1; at > 0; at--) {
            int64_t extent = writer->loop->extents[list->axes[at]];
            smi_native_print(writer, "smi_long x%d = rest %% %" PRId64 ";\nrest /= %" PRId64 ";\n",
                             list->axes[at], extent, extent);
        }
        smi_native_print(writer, "smi_long x%d = rest, %s_base = next - x%d;\n", list->axes[0],
                         name, axis);
        smi_native_print(writer, "next = %s_base + %" PRId64 ";\n", name,
                         writer->loop->extents[axis]);
        smi_native_print(writer, "smi_long %s_stop = (next < end_%s ? next : end_%s) - %s_base;\n",
                         name, name, name, name);
    }
    write_run(writer, axis, name, cost, body, plan);
    smi_text_append(&writer->text, "}\n");
}

/* ---- A pass ---- */

static smi_phrase kept_place(const smi_native_writer *writer, uint32_t index, int copy) {
    return smi_phrase_of("kept + %d * kept_line + position + %d", writer->facts[index].kept - 1,
                         copy * writer->lanes);
}

static void write_rotation(smi_native_writer *writer, uint32_t index) {
    int totals = totals_of(writer);
    for (int turn = 0; turn < writer->copies % totals; turn++) {
        smi_native_print(writer, "{ %s first = %s; ", vector_type(writer, index),
                         total(index, 0).text);
        for (int which = 1; which < totals; which++)
            smi_native_print(writer, "%s = %s; ", total(index, which - 1).text,
                             total(index, which).text);
        smi_native_print(writer, "%s = first; }\n", total(index, totals - 1).text);
    }
}

/* A row kernel fetches its next row, and a map that the tile executor finds large its own stream.
 */
static bool prefetches(const smi_native_writer *writer, const sweep *plan) {
    const smi_tile_program *program = writer->program;
    return !writer->across && !writer->staged && !writer->partial &&
           (program->last_stage > 0 ? plan->pass == plan->costliest_pass
                                    : program->prefetch_distance > 0) &&
           program->layout.positions.size >= PREFETCHED_LENGTH;
}

static void write_point(smi_native_writer *writer, sweep *plan) {
    bool outlined = writer->outlines;
    writer->outlines = writer->partial || plan->highest_cost > INLINED_COST;
    FOR_EACH_INSTRUCTION(index, writer) {
        const smi_native_facts *known = &writer->facts[index];
        if (known->needed && prefetches(writer, plan))
            smi_native_write_prefetch(writer, index);
        if (!known->in_pass)
            continue;
        bool is_read = smi_native_is_kept_before(known, plan->pass);
        if (!is_read)
            write_instruction(writer, index);
        for (int copy = 0; known->kept && copy < writer->copies; copy++) {
            smi_phrase place = kept_place(writer, index, copy);
            if (is_read) {
                smi_native_begin_value(writer, index, copy);
                smi_native_print(writer, "(%s)LOAD_4(%s);\n", vector_type(writer, index),
                                 place.text);
            } else {
                smi_native_print(writer, "STORE_4(%s, %s);\n", place.text,
                                 smi_native_name(writer, index, copy).text);
            }
        }
    }
    FOR_EACH_FOLD(index, writer, plan->pass) {
        write_rotation(writer, index);
    }
    writer->outlines = outlined;
}

static void write_totals(smi_native_writer *writer, uint32_t index) {
    const smi_instruction *fold = &writer->loop->instructions[index];
    smi_phrase identity = smi_native_literal(writer->facts[index].lane, false, fold->dtype,
                                             smi_op_identity(fold->op, fold->dtype));
    for (int which = 0; which < totals_of(writer); which++) {
        smi_native_print(writer, "%s %s = ", vector_type(writer, index), total(index, which).text);
        if (writer->staged && writer->across)
            write_line_load(writer, 'f', index, which);
        else
            smi_native_print(writer, "%s;\n", identity.text);
    }
}

static void write_merge(smi_native_writer *writer, uint32_t index, int which, smi_phrase other) {
    smi_native_print(writer, "%s = ", total(index, which).text);
    smi_native_write_combine(writer, index, total(index, which).text, other.text);
    smi_text_append(&writer->text, ";\n");
    writer->weight += 2 + smi_instruction_cost(&writer->loop->instructions[index]);
}

static void write_result(smi_native_writer *writer, uint32_t index) {
    if (!writer->across) {
        for (int half = totals_of(writer) / 2; half > 0; half /= 2)
            for (int which = 0; which < half; which++)
                write_merge(writer, index, which, total(index, which + half));
        for (int half = writer->lanes / 2; half > 0; half /= 2)
            write_merge(writer, index, 0,
                        smi_phrase_of("PARTNERS(%s, %d)", total(index, 0).text, half));
    }
    for (int copy = 0; copy < copies_of(writer, index); copy++) {
        smi_phrase own = total(index, copy), place = in_line(writer, 'f', index, copy);
        if (!writer->staged) {
            smi_native_begin_value(writer, index, copy);
            smi_native_print(writer, "%s;\n", own.text);
        } else if (!writer->across) {
            smi_native_print(writer, "*(%s) = ((smi_ints)%s)[0];\n", place.text, own.text);
        } else if (writer->partial) {
            smi_native_print(writer, "STORE_PART(%s, count, %s);\n", place.text, own.text);
        } else {
            smi_native_print(writer, "STORE_4(%s, %s);\n", place.text, own.text);
        }
    }
}

/* A short row is always run whole, so its loops have fixed bounds and nothing to divide. */
static void write_short_row(smi_native_writer *writer, sweep *plan) {
    const smi_axis_list *list = &writer->program->layout.positions;
    for (int at = 0; at < list->count; at++)
        smi_native_print(writer, "for (smi_long x%d = 0; x%d < %" PRId64 "; x%d++)\n",
                         list->axes[at], list->axes[at], writer->loop->extents[list->axes[at]],
                         list->axes[at]);
    smi_text_append(&writer->text, "{\n");
    write_point(writer, plan);
    smi_text_append(&writer->text, "}\n");
}

static void write_pass(smi_native_writer *writer, sweep *plan) {
    int64_t cost = smi_native_mark_pass(writer, plan->pass);
    if (cost == 0)
        return;
    FOR_EACH_FOLD(index, writer, plan->pass) {
        write_totals(writer, index);
    }
    if (writer->across && !writer->staged && writer->program->last_stage > 0)
        write_short_row(writer, plan);
    else
        write_range(writer, &writer->program->layout.positions, "position", cost, write_point,
                    plan);
    FOR_EACH_FOLD(index, writer, plan->pass) {
        write_result(writer, index);
    }
}

/* ---- A sweep ---- */

static void write_row_values(smi_native_writer *writer, const sweep *plan, uint32_t stage) {
    FOR_EACH_INSTRUCTION(index, writer) {
        const smi_native_facts *known = &writer->facts[index];
        bool is_fold = kind_of(writer, index) == SMI_LOOP_REDUCE;
        if (!known->needed || known->level != SMI_NATIVE_ROW ||
            kind_of(writer, index) == SMI_LOOP_STORE ||
            SMI_MAX(known->stage, plan->first_stage) != stage)
            continue;
        if (!is_fold)
            write_instruction(writer, index);
        for (int copy = 0; is_fold && writer->staged && copy < copies_of(writer, index); copy++) {
            smi_native_begin_value(writer, index, copy);
            write_line_load(writer, 'r', index, copy);
        }
    }
}

static bool is_row_store(const smi_native_writer *writer, uint32_t index) {
    return kind_of(writer, index) == SMI_LOOP_STORE && writer->facts[index].level == SMI_NATIVE_ROW;
}

static void write_row(smi_native_writer *writer, sweep *plan) {
    for (uint32_t stage = plan->first_stage; stage <= plan->last_stage; stage++) {
        write_row_values(writer, plan, stage);
        plan->pass = stage;
        if (stage <= writer->program->last_stage)
            write_pass(writer, plan);
    }
    if (plan->last_stage <= writer->program->last_stage)
        return;
    smi_text_append(&writer->text, "if (stores_rows) {\n");
    FOR_EACH_INSTRUCTION(index, writer) {
        if (is_row_store(writer, index))
            write_instruction(writer, index);
    }
    smi_text_append(&writer->text, "}\n");
}

/* Marks what a sweep needs, finds its costliest pass, and says whether it has any work. */
static bool mark_sweep(smi_native_writer *writer, sweep *plan) {
    uint32_t last_pass = writer->program->last_stage;
    FOR_EACH_INSTRUCTION(index, writer) {
        writer->facts[index].needed = plan->last_stage > last_pass && is_row_store(writer, index);
    }
    for (uint32_t pass = plan->first_stage; pass <= SMI_MIN(plan->last_stage, last_pass); pass++) {
        int64_t cost = smi_native_mark_pass(writer, pass);
        if (cost > plan->highest_cost) {
            plan->highest_cost = cost;
            plan->costliest_pass = pass;
        }
        FOR_EACH_INSTRUCTION(index, writer) {
            writer->facts[index].needed |= writer->facts[index].in_pass;
        }
    }
    bool any = false;
    for (uint32_t index = writer->loop->instruction_count; index-- > 0;) {
        const smi_instruction *instruction = &writer->loop->instructions[index];
        const smi_native_facts *known = &writer->facts[index];
        any |= known->needed;
        if (known->needed &&
            (instruction->kind != SMI_LOOP_REDUCE || known->stage > plan->first_stage))
            for (int at = 0; at < instruction->operand_count; at++)
                writer->facts[instruction->operands[at]].needed = true;
    }
    return any;
}

static void write_line_start(smi_native_writer *writer, const sweep *plan, uint32_t index) {
    const smi_native_facts *known = &writer->facts[index];
    const smi_reduction *reduction = &writer->program->reductions.items[known->reduction];
    bool is_done = known->stage <= plan->first_stage;
    size_t offset = is_done ? reduction->stack : reduction->totals;
    smi_native_print(writer, "int *%c%" PRIu32 " = (int *)(call->scratch + %s) - first_row;\n",
                     is_done ? 'r' : 'f', index, smi_native_number(writer, (int64_t)offset).text);
}

static void write_sweep(smi_native_writer *writer, uint32_t first_stage, uint32_t last_stage) {
    sweep plan = {first_stage, last_stage};
    if (!mark_sweep(writer, &plan))
        return;
    if (writer->staged)
        smi_native_print(writer, "if (call->stage == %" PRIu32 ") ", first_stage);
    smi_text_append(&writer->text, "{\n");
    writer->copies = 1;
    writer->outlines = true;
    FOR_EACH_INSTRUCTION(index, writer) {
        if (!writer->facts[index].needed)
            continue;
        smi_native_write_start(writer, index);
        if (writer->facts[index].level == SMI_NATIVE_UNIFORM)
            write_instruction(writer, index);
        if (writer->staged && kind_of(writer, index) == SMI_LOOP_REDUCE)
            write_line_start(writer, &plan, index);
    }
    int64_t cost = plan.highest_cost ? plan.highest_cost : BODY_COST;
    write_range(writer, &writer->program->layout.rows, "row", cost, write_row, &plan);
    smi_text_append(&writer->text, "}\n");
}

static void write_kernel(smi_native_writer *writer) {
    size_t line = smi_round_up((size_t)writer->program->layout.positions.size, SMI_GROUP);
    smi_native_print(writer,
                     "smi_long first_row = call->first_row, end_row = call->end_row;\n"
                     "smi_long first_position = call->first_position;\n"
                     "smi_long end_position = call->end_position;\n"
                     "smi_long fault = SMI_NATIVE_NO_FAULT, kept_line = %s;\n"
                     "int stores_rows = call->stores_rows, *kept = (int *)call->scratch;\n",
                     smi_native_number(writer, (int64_t)line).text);
    uint32_t row_stores = writer->program->last_stage + 1;
    if (!writer->staged)
        write_sweep(writer, 0, row_stores);
    for (uint32_t stage = 0; writer->staged && stage <= row_stores; stage++)
        write_sweep(writer, stage, stage);
    smi_text_append(&writer->text, "return fault;\n");
}

sm_status smi_native_write(const smi_loop *loop, const smi_tile_program *program, smi_isa isa,
                           smi_native_source *source) {
    smi_native_writer writer = {
        .loop = loop,
        .program = program,
        .facts = smi_allocate(loop->instruction_count, sizeof *writer.facts),
        .lanes = smi_native_lanes(isa),
        .epilogue = program->layout.epilogue,
        .fused_multiply_add = isa != SMI_ISA_baseline,
    };
    *source = (smi_native_source){0};
    sm_status status = writer.facts ? SM_OK : SM_ERROR_MEMORY;
    if (status == SM_OK && smi_native_analyze(&writer)) {
        write_kernel(&writer);
        char *body;
        status = smi_text_finish(&writer.text, &body);
        if (status == SM_OK)
            *source = (smi_native_source){body, writer.numbers.items, writer.staged,
                                          writer.calls_libm, writer.weight};
        else
            smi_vector_free(&writer.numbers);
    }
    smi_free(writer.facts);
    return status;
}
