/* Writes values: their names and types, and the expression of each elementwise op. */
#include "lower/cpu/native/writer.h"

#include <inttypes.h>
#include <stdio.h>

/* In a pattern, $a, $b and $c are the operands. $M is the prefix that turns a comparison into a
 * mask, $W is the dtype's width in bits, and $F begins the name of a math function. */
typedef struct {
    const char *real, *whole, *signed_whole; /* the last where the sign matters */
} patterns;

static patterns patterns_of(smi_op op) {
    switch (op) {
    case SMI_OP_NEGATE: return (patterns){"-$a", "-$a"};
    case SMI_OP_ABS: return (patterns){"smi_floats_abs($a)", "$a", "SMI_PICK($M($a < 0), -$a, $a)"};
    case SMI_OP_NOT: return (patterns){NULL, "~$a"};
    case SMI_OP_FLOOR: return (patterns){"smi_floats_floor($a)"};
    case SMI_OP_ROUND: return (patterns){"smi_floats_round($a)"};
    case SMI_OP_SQRT: return (patterns){"smi_floats_sqrt($a)"};
    case SMI_OP_EXP: return (patterns){"$Fexp($a)"};
    case SMI_OP_EXPM1: return (patterns){"$Fexpm1($a)"};
    case SMI_OP_LOG: return (patterns){"$Flog($a)"};
    case SMI_OP_LOG1P: return (patterns){"$Flog1p($a)"};
    case SMI_OP_SIN: return (patterns){"outlined_sin($a)"};
    case SMI_OP_COS: return (patterns){"outlined_cos($a)"};
    case SMI_OP_POW: return (patterns){"outlined_pow($a, $b)"};
    case SMI_OP_TANH: return (patterns){"$Ftanh($a)"};
    case SMI_OP_ERF: return (patterns){"$Ferf($a)"};
    case SMI_OP_ADD: return (patterns){"$a + $b", "$a + $b"};
    case SMI_OP_SUBTRACT: return (patterns){"$a - $b", "$a - $b"};
    case SMI_OP_MULTIPLY: return (patterns){"$a * $b", "$a * $b"};
    case SMI_OP_DIVIDE:
        return (patterns){"$a / $b", "SMI_UNSIGNED_DIVIDE($M, $a, $b)",
                          "SMI_SIGNED_DIVIDE($M, $a, -$a, $b)"};
    case SMI_OP_REMAINDER:
        return (patterns){NULL, "SMI_UNSIGNED_REMAINDER($M, $a, $b)",
                          "SMI_SIGNED_REMAINDER($M, $a, $b)"};
    case SMI_OP_MAXIMUM:
        return (patterns){"smi_floats_maximum($a, $b)", "SMI_PICK($M($a > $b), $a, $b)"};
    case SMI_OP_MINIMUM:
        return (patterns){"smi_floats_minimum($a, $b)", "SMI_PICK($M($a < $b), $a, $b)"};
    case SMI_OP_AND: return (patterns){NULL, "$a & $b"};
    case SMI_OP_OR: return (patterns){NULL, "$a | $b"};
    case SMI_OP_XOR: return (patterns){NULL, "$a ^ $b"};
    case SMI_OP_SHIFT_LEFT: return (patterns){NULL, "SMI_SHIFT_LEFT($M, $W, $a, $b)"};
    case SMI_OP_SHIFT_RIGHT:
        return (patterns){NULL, "SMI_UNSIGNED_SHIFT_RIGHT($M, $W, $a, $b)",
                          "SMI_SIGNED_SHIFT_RIGHT($M, $W, $a, $b)"};
    case SMI_OP_EQUAL: return (patterns){"$a == $b", "$M($a == $b)"};
    case SMI_OP_LESS: return (patterns){"$a < $b", "$M($a < $b)"};
    case SMI_OP_LESS_EQUAL: return (patterns){"$a <= $b", "$M($a <= $b)"};
    case SMI_OP_SELECT: return (patterns){"smi_floats_select($a, $b, $c)", "SMI_PICK($a, $b, $c)"};
    case SMI_OP_FMA: return (patterns){"smi_floats_fma($a, $b, $c)"};
    case SMI_OP_CONVERT:
    case SMI_OP_BITCAST:
    case SMI_OP_PHILOX:
    case SMI_OP_ATAN2: SMI_STRUCTURAL_CASES break;
    }
    return (patterns){0};
}

static const char *conversion_pattern(sm_dtype from, sm_dtype to) {
    if (from == SM_F32)
        return to == SM_F16    ? "smi_floats_to_f16($a)"
               : to == SM_BF16 ? "smi_floats_to_bf16($a)"
               : to == SM_BOOL ? "$a != 0"
                               : NULL;
    if (smi_dtype_in(from, SMI_HALF))
        return to != SM_F32     ? NULL
               : from == SM_F16 ? "smi_floats_from_f16($a)"
                                : "smi_floats_from_bf16($a)";
    if (to == SM_F32)
        return from == SM_BOOL ? "CONVERT(-$a, smi_floats)" : "CONVERT($a, smi_floats)";
    if (smi_dtype_in(to, SMI_HALF))
        return NULL;
    return to == SM_BOOL ? "$M($a != 0)" : from == SM_BOOL ? "-$a" : "$a";
}

static const char *pattern_for(smi_op op, sm_dtype from, sm_dtype to) {
    if (op == SMI_OP_CONVERT)
        return conversion_pattern(from, to);
    if (op == SMI_OP_BITCAST)
        return to == SM_F32 ? "(smi_floats)$a" : from == SM_F32 ? "(smi_ints)$a" : "$a";
    patterns found = patterns_of(op);
    if (from == SM_F32)
        return found.real;
    return found.signed_whole && smi_dtype_in(from, SMI_SIGNED) ? found.signed_whole : found.whole;
}

static sm_dtype operand_dtype(const smi_native_writer *writer, const smi_instruction *instruction) {
    return writer->loop->instructions[instruction->operands[instruction->operand_count - 1]].dtype;
}

bool smi_native_can_compute(const smi_native_writer *writer, uint32_t index) {
    const smi_instruction *instruction = &writer->loop->instructions[index];
    if (instruction->dtype == SM_F64)
        return false;
    if (instruction->kind == SMI_LOOP_REDUCE) /* in lanes of 32 bits, that need no wrapping */
        return sm_dtype_size(instruction->dtype) == sizeof(int32_t);
    if (instruction->kind != SMI_LOOP_COMPUTE)
        return true;
    if (instruction->op == SMI_OP_PHILOX)
        return instruction->dtype == SM_U32 && writer->facts[instruction->operands[1]].scalar &&
               writer->facts[instruction->operands[2]].scalar;
    return pattern_for(instruction->op, operand_dtype(writer, instruction), instruction->dtype);
}

smi_phrase smi_phrase_of(const char *format, ...) {
    smi_phrase phrase;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(phrase.text, sizeof phrase.text, format, arguments);
    va_end(arguments);
    return phrase;
}

const char *smi_native_type(smi_lane lane, bool scalar) {
    switch (lane) {
    case SMI_LANE_FLOAT: return scalar ? "float" : "smi_floats";
    case SMI_LANE_INT: return scalar ? "int" : "smi_ints";
    case SMI_LANE_UNSIGNED: return scalar ? "unsigned" : "smi_words";
    case SMI_LANE_LONG: return scalar ? "smi_long" : "smi_longs";
    case SMI_LANE_ULONG: break;
    }
    return scalar ? "smi_ulong" : "smi_ulongs";
}

smi_phrase smi_native_name(const smi_native_writer *writer, uint32_t index, int copy) {
    return smi_phrase_of("v%" PRIu32 "_%d", index, smi_native_has_copies(writer, index) ? copy : 0);
}

smi_phrase smi_native_literal(smi_lane lane, bool scalar, sm_dtype dtype, uint64_t bits) {
    if (lane == SMI_LANE_FLOAT)
        return smi_phrase_of("(smi_floats)SPLAT(smi_words, 0x%" PRIx64 "U)", bits);
    if (dtype == SM_BOOL)
        bits = -bits;
    const char *type = smi_native_type(lane, true);
    if (scalar)
        return smi_phrase_of("(%s)0x%" PRIx64 "U", type, bits);
    return smi_phrase_of("SPLAT(%s, (%s)0x%" PRIx64 "U)", smi_native_type(lane, false), type, bits);
}

smi_phrase smi_native_operand(const smi_native_writer *writer, uint32_t index, int copy,
                              smi_lane lane, bool scalar) {
    const smi_native_facts *known = &writer->facts[index];
    smi_phrase name = smi_native_name(writer, index, copy);
    const char *type = smi_native_type(lane, scalar);
    if (known->scalar && !scalar)
        return smi_phrase_of("SPLAT(%s, (%s)%s)", type, smi_native_type(lane, true), name.text);
    if (known->lane == lane)
        return name;
    return scalar ? smi_phrase_of("((%s)%s)", type, name.text)
                  : smi_phrase_of("CONVERT(%s, %s)", name.text, type);
}

void smi_native_begin_value(smi_native_writer *writer, uint32_t index, int copy) {
    const smi_native_facts *known = &writer->facts[index];
    smi_native_print(writer, "%s %s = ", smi_native_type(known->lane, known->scalar),
                     smi_native_name(writer, index, copy).text);
}

void smi_native_end_value(smi_native_writer *writer, uint32_t index, int copy) {
    sm_dtype dtype = writer->loop->instructions[index].dtype;
    int spare = 32 - 8 * (int)sm_dtype_size(dtype);
    smi_text_append(&writer->text, ";\n");
    if (spare > 0 && dtype != SM_BOOL) {
        smi_phrase name = smi_native_name(writer, index, copy);
        smi_native_print(writer, "%s = %s << %d >> %d;\n", name.text, name.text, spare, spare);
    }
}

typedef struct {
    smi_lane lane;
    bool scalar;
    sm_dtype dtype;
    const char *operands[3];
} setting;

static void expand(smi_native_writer *writer, const char *pattern, const setting *with) {
    for (const char *mark; (mark = strchr(pattern, '$')); pattern = mark + 2) {
        smi_text_append_bytes(&writer->text, pattern, (size_t)(mark - pattern));
        if (mark[1] == 'M')
            smi_native_print(writer, "(%s)%s", smi_native_type(with->lane, with->scalar),
                             with->scalar ? "-" : "");
        else if (mark[1] == 'W')
            smi_native_print(writer, "%zu", 8 * sm_dtype_size(with->dtype));
        else if (mark[1] == 'F')
            smi_text_append(&writer->text, writer->outlines ? "outlined_" : "smi_floats_");
        else
            smi_text_append(&writer->text, with->operands[mark[1] - 'a']);
    }
    smi_text_append(&writer->text, pattern);
}

/* The type that an op works in. */
static smi_lane working_lane(const smi_native_writer *writer, uint32_t index) {
    const smi_instruction *instruction = &writer->loop->instructions[index];
    smi_lane last = writer->facts[instruction->operands[instruction->operand_count - 1]].lane;
    if (instruction->op == SMI_OP_CONVERT || instruction->op == SMI_OP_BITCAST)
        return last;
    if (operand_dtype(writer, instruction) == SM_BOOL)
        return SMI_LANE_UNSIGNED; /* in which true is the greater */
    if (smi_op_compares(instruction->op))
        return SMI_MAX(last, writer->facts[instruction->operands[0]].lane);
    return writer->facts[index].lane;
}

static void write_philox(smi_native_writer *writer, const uint32_t *operands, int copy) {
    smi_native_print(writer, "philox(%s, ",
                     smi_native_operand(writer, operands[0], copy, SMI_LANE_UNSIGNED, false).text);
    if (writer->facts[operands[0]].bounded)
        smi_text_append(&writer->text, "(smi_words){0}");
    else
        smi_native_print(writer, "CONVERT(%s >> 32, smi_words)",
                         smi_native_operand(writer, operands[0], copy, SMI_LANE_ULONG, false).text);
    smi_native_print(writer, ", %s, %s)", smi_native_name(writer, operands[1], 0).text,
                     smi_native_name(writer, operands[2], 0).text);
}

static void write_expression(smi_native_writer *writer, uint32_t index, int copy) {
    const smi_instruction *instruction = &writer->loop->instructions[index];
    const smi_native_facts *known = &writer->facts[index];
    setting with = {working_lane(writer, index), known->scalar, operand_dtype(writer, instruction)};
    smi_phrase operands[3];
    for (int at = 0; at < instruction->operand_count; at++) {
        bool is_mask = with.lane == SMI_LANE_FLOAT && instruction->op == SMI_OP_SELECT && at == 0;
        operands[at] = smi_native_operand(writer, instruction->operands[at], copy,
                                          is_mask ? SMI_LANE_INT : with.lane, with.scalar);
        with.operands[at] = operands[at].text;
    }
    bool converts = !known->scalar && known->lane != with.lane && known->lane != SMI_LANE_FLOAT;
    smi_text_append(&writer->text, converts ? "CONVERT(" : "");
    expand(writer, pattern_for(instruction->op, with.dtype, instruction->dtype), &with);
    if (converts)
        smi_native_print(writer, ", %s)", smi_native_type(known->lane, false));
}

void smi_native_write_compute(smi_native_writer *writer, uint32_t index, int copy) {
    const smi_instruction *instruction = &writer->loop->instructions[index];
    writer->calls_libm |= instruction->op == SMI_OP_SIN || instruction->op == SMI_OP_COS ||
                          (instruction->op == SMI_OP_FMA && !writer->fused_multiply_add);
    smi_native_begin_value(writer, index, copy);
    if (instruction->op == SMI_OP_PHILOX)
        write_philox(writer, instruction->operands, copy);
    else
        write_expression(writer, index, copy);
    smi_native_end_value(writer, index, copy);
}

void smi_native_write_combine(smi_native_writer *writer, uint32_t index, const char *a,
                              const char *b) {
    const smi_instruction *fold = &writer->loop->instructions[index];
    setting with = {writer->facts[index].lane, false, fold->dtype, {a, b}};
    expand(writer, pattern_for(fold->op, fold->dtype, fold->dtype), &with);
}
