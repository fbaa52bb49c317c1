/* Writes the instructions that have a place in memory or depend on the coordinates. */
#include "lower/cpu/native/writer.h"

#include <inttypes.h>

enum {
    LINE_BYTES = 64,
    STREAM_AHEAD_BYTES = 1024, /* about what memory delivers to one stream during its latency */
};

static const smi_instruction *instruction_at(const smi_native_writer *writer, uint32_t index) {
    return &writer->loop->instructions[index];
}

static const smi_access *access_of(const smi_native_writer *writer, uint32_t index) {
    return &writer->loop->accesses[instruction_at(writer, index)->access];
}

static const char *element_type(const smi_native_writer *writer, uint32_t index) {
    sm_dtype dtype = instruction_at(writer, index)->dtype;
    bool is_signed = smi_dtype_in(dtype, SMI_SIGNED);
    switch (sm_dtype_size(dtype)) {
    case 1: return is_signed ? "signed char" : "unsigned char";
    case 2: return is_signed ? "short" : "unsigned short";
    case 4: return dtype == SM_F32 ? "float" : is_signed ? "int" : "unsigned";
    default: return is_signed ? "smi_long" : "smi_ulong";
    }
}

smi_phrase smi_native_number(smi_native_writer *writer, int64_t value) {
    writer->text.failed |= !smi_vector_push(&writer->numbers, value);
    return smi_phrase_of("call->numbers[%zu]", writer->numbers.count - 1);
}

/* A matrix's outer stride is read only once for each line, so passing it at run time costs
 * nothing. */
static bool has_open_stride(const smi_native_writer *writer, uint32_t index, int axis) {
    return writer->loop->rank == 2 && axis != writer->axis &&
           access_of(writer, index)->strides[axis] != 0;
}

void smi_native_write_start(smi_native_writer *writer, uint32_t index) {
    const smi_instruction *instruction = instruction_at(writer, index);
    const char *type = element_type(writer, index);
    if (instruction->kind == SMI_LOOP_PRODUCT)
        smi_native_print(writer,
                         "%s *p%" PRIu32 " = (%s *)call->products + call->product_offset;\n"
                         "smi_long s%" PRIu32 " = call->product_stride;\n",
                         type, index, type, index);
    if (!smi_instruction_has_access(instruction))
        return;
    const smi_access *access = access_of(writer, index);
    smi_phrase offset = smi_native_number(writer, access->offset);
    if (instruction->kind == SMI_LOOP_INDEX)
        smi_native_print(writer, "smi_long p%" PRIu32 " = %s;\n", index, offset.text);
    else
        smi_native_print(writer, "%s *p%" PRIu32 " = (%s *)call->arguments[%" PRIu32 "] + %s;\n",
                         type, index, type, instruction->argument, offset.text);
    for (int axis = 0; axis < writer->loop->rank; axis++)
        if (has_open_stride(writer, index, axis))
            smi_native_print(writer, "smi_long s%" PRIu32 " = %s;\n", index,
                             smi_native_number(writer, access->strides[axis]).text);
}

static smi_phrase stride_on(const smi_native_writer *writer, uint32_t index, int axis) {
    bool is_product = instruction_at(writer, index)->kind == SMI_LOOP_PRODUCT;
    if (is_product ? writer->across : has_open_stride(writer, index, axis))
        return smi_phrase_of("s%" PRIu32, index);
    return smi_phrase_of("%" PRId64 "LL", is_product ? 1 : access_of(writer, index)->strides[axis]);
}

static void write_terms(smi_native_writer *writer, uint32_t index, const smi_axis_list *list) {
    for (int at = 0; at < list->count; at++)
        if (access_of(writer, index)->strides[list->axes[at]] != 0)
            smi_native_print(writer, " + x%d * %s", list->axes[at],
                             stride_on(writer, index, list->axes[at]).text);
}

/* Where the access of a copy's first lane lies. Outer loops come first, so that theirs is a part of
 * the sum that the compiler can move out. */
static void write_place(smi_native_writer *writer, uint32_t index, int copy) {
    smi_native_print(writer, "(p%" PRIu32, index);
    if (instruction_at(writer, index)->kind == SMI_LOOP_PRODUCT) {
        smi_native_print(writer, " + row * s%" PRIu32 " + position", index);
    } else {
        write_terms(writer, index, &writer->program->layout.rows);
        write_terms(writer, index, &writer->program->layout.positions);
    }
    if (copy > 0)
        smi_native_print(writer, " + %d * %s", copy * writer->lanes,
                         stride_on(writer, index, writer->axis).text);
    smi_text_append(&writer->text, ")");
}

static int64_t lane_stride(const smi_native_writer *writer, uint32_t index) {
    if (instruction_at(writer, index)->kind == SMI_LOOP_PRODUCT)
        return writer->across ? INT64_MAX : 1;
    return access_of(writer, index)->strides[writer->axis];
}

static const char *wanted_lanes(const smi_native_writer *writer) {
    return writer->partial ? "count" : "SMI_LANES";
}

/* Whether one move of a vector, or of part of one, serves the access. */
static bool moves_at_once(const smi_native_writer *writer, uint32_t index) {
    size_t size = sm_dtype_size(instruction_at(writer, index)->dtype);
    return lane_stride(writer, index) == 1 && (size == 4 || (size < 4 && !writer->partial));
}

void smi_native_write_scalar(smi_native_writer *writer, uint32_t index) {
    const smi_instruction *instruction = instruction_at(writer, index);
    const char *pattern = instruction->dtype == SM_F32 ? "(smi_floats)SPLAT(smi_words, (unsigned)"
                          : instruction->dtype == SM_BOOL ? "-("
                                                          : "(";
    smi_native_begin_value(writer, index, 0);
    smi_native_print(writer, "%scall->scalars[%s])", pattern,
                     smi_native_number(writer, instruction->argument).text);
    smi_native_end_value(writer, index, 0);
}

void smi_native_write_index(smi_native_writer *writer, uint32_t index, int copy) {
    const smi_native_facts *known = &writer->facts[index];
    const char *type = smi_native_type(known->lane, true);
    smi_native_begin_value(writer, index, copy);
    if (!known->scalar)
        smi_native_print(writer, "IOTA(%s) * (%s)%s + ", smi_native_type(known->lane, false), type,
                         stride_on(writer, index, writer->axis).text);
    smi_native_print(writer, "(%s)", type);
    write_place(writer, index, copy);
    smi_native_end_value(writer, index, copy);
}

/* The expression that reads from the access, moved by `shift`. */
static void write_read(smi_native_writer *writer, uint32_t index, int copy, const char *shift) {
    const smi_native_facts *known = &writer->facts[index];
    sm_dtype dtype = instruction_at(writer, index)->dtype;
    const char *type = smi_native_type(known->lane, known->scalar);
    smi_phrase ending = {")"};
    smi_text_append(&writer->text, dtype == SM_BOOL ? "-" : "");
    if (known->scalar) {
        smi_text_append(&writer->text, "*(");
    } else if (lane_stride(writer, index) == 0) {
        smi_native_print(writer, "SPLAT(%s, (%s)*(", type, smi_native_type(known->lane, true));
        ending = smi_phrase_of("))");
    } else if (!moves_at_once(writer, index)) {
        smi_native_print(writer, "LOAD_STRIDED(%s, ", type);
        ending = smi_phrase_of(", %s, %s)", stride_on(writer, index, writer->axis).text,
                               wanted_lanes(writer));
        writer->weight += 2 * (int64_t)writer->lanes;
    } else if (writer->partial) {
        smi_native_print(writer, "(%s)LOAD_PART(", type);
        ending = smi_phrase_of(", count)");
    } else {
        smi_native_print(writer, "(%s)LOAD_%zu(", type, sm_dtype_size(dtype));
    }
    write_place(writer, index, copy);
    smi_native_print(writer, "%s%s", shift, ending.text);
}

void smi_native_write_load(smi_native_writer *writer, uint32_t index, int copy) {
    smi_native_begin_value(writer, index, copy);
    write_read(writer, index, copy, "");
    smi_native_end_value(writer, index, copy);
}

/* One lane of a value, or the scalar itself. */
static smi_phrase lane_of(const smi_native_writer *writer, uint32_t index, int copy,
                          const char *lane) {
    smi_phrase name = smi_native_name(writer, index, copy);
    return writer->facts[index].scalar ? name : smi_phrase_of("%s[%s]", name.text, lane);
}

void smi_native_write_gather(smi_native_writer *writer, uint32_t index, int copy) {
    const smi_instruction *instruction = instruction_at(writer, index);
    const uint32_t *operands = instruction->operands;
    bool by_lane =
        smi_native_has_copies(writer, operands[0]) || smi_native_has_copies(writer, operands[1]);
    const char *lane = by_lane ? "lane" : "0";
    smi_phrase name = smi_native_name(writer, index, copy);
    smi_phrase shift = smi_phrase_of(" + %s", lane_of(writer, operands[0], copy, lane).text);
    smi_native_begin_value(writer, index, copy);
    smi_text_append(&writer->text, "{0};\n");
    if (by_lane)
        smi_native_print(writer, "for (int lane = 0; lane < %s; lane++)\n", wanted_lanes(writer));
    smi_phrase node = smi_native_number(writer, instruction->node);
    smi_native_print(writer, "if (!%s) fault = fault < %s ? fault : %s;\nelse %s",
                     lane_of(writer, operands[1], copy, lane).text, node.text, node.text,
                     name.text);
    if (by_lane) {
        smi_native_print(writer, "[lane] = %s*(", instruction->dtype == SM_BOOL ? "-" : "");
        write_place(writer, index, copy);
        smi_native_print(writer, " + lane * %s%s)", stride_on(writer, index, writer->axis).text,
                         shift.text);
    } else {
        smi_text_append(&writer->text, " = ");
        write_read(writer, index, copy, shift.text);
    }
    smi_native_end_value(writer, index, copy);
}

/* Of the points that share an element, only the first stores to it. */
static void write_store_condition(smi_native_writer *writer, uint32_t index) {
    const smi_layout *layout = &writer->program->layout;
    const smi_axis_list *lists[] = {&layout->rows, &layout->positions};
    for (int which = 0; which <= (writer->facts[index].level == SMI_NATIVE_POINT); which++)
        for (int at = 0; at < lists[which]->count; at++)
            if (access_of(writer, index)->strides[lists[which]->axes[at]] == 0)
                smi_native_print(writer, "if (x%d == 0) ", lists[which]->axes[at]);
}

void smi_native_write_store(smi_native_writer *writer, uint32_t index, int copy) {
    const smi_instruction *instruction = instruction_at(writer, index);
    uint32_t operand = instruction->operands[0];
    const char *sign = instruction->dtype == SM_BOOL ? "-" : "";
    if (lane_stride(writer, index) == 0 && copy > 0)
        return;
    write_store_condition(writer, index);
    if (lane_stride(writer, index) == 0) {
        smi_text_append(&writer->text, "*");
        write_place(writer, index, 0);
        smi_native_print(writer, " = %s%s;\n", sign, lane_of(writer, operand, 0, "0").text);
        return;
    }
    smi_phrase middle = {""};
    if (!moves_at_once(writer, index)) {
        smi_text_append(&writer->text, "STORE_STRIDED(");
        middle = smi_phrase_of(", %s, %s", stride_on(writer, index, writer->axis).text,
                               wanted_lanes(writer));
        writer->weight += 2 * (int64_t)writer->lanes;
    } else if (writer->partial) {
        smi_text_append(&writer->text, "STORE_PART(");
        middle = smi_phrase_of(", count");
    } else {
        smi_native_print(writer, "STORE_%zu(", sm_dtype_size(instruction->dtype));
    }
    write_place(writer, index, copy);
    smi_phrase value =
        smi_native_operand(writer, operand, copy, writer->facts[operand].lane, false);
    smi_native_print(writer, "%s, %s%s);\n", middle.text, sign, value.text);
}

void smi_native_write_prefetch(smi_native_writer *writer, uint32_t index) {
    const smi_instruction *instruction = instruction_at(writer, index);
    const smi_axis_list *rows = &writer->program->layout.rows;
    bool by_row = writer->program->last_stage > 0;
    if ((instruction->kind != SMI_LOOP_LOAD && (instruction->kind != SMI_LOOP_STORE || !by_row)) ||
        lane_stride(writer, index) != 1)
        return;
    int axis = rows->count ? rows->axes[rows->count - 1] : -1;
    if (axis < 0 ? by_row : access_of(writer, index)->strides[axis] == 0)
        return;
    int size = (int)sm_dtype_size(instruction->dtype), bytes = writer->lanes * size;
    smi_phrase ahead =
        by_row ? stride_on(writer, index, axis) : smi_phrase_of("%d", STREAM_AHEAD_BYTES / size);
    for (int copy = 0; copy < writer->copies; copy += SMI_MAX(LINE_BYTES / bytes, 1)) {
        smi_text_append(&writer->text, "__builtin_prefetch(");
        write_place(writer, index, copy);
        smi_native_print(writer, " + %s);\n", ahead.text);
    }
}
