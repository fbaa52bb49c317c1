/* Types, constants and operators of terms. SPIR-V's integer types are all unsigned here: a term's
 * dtype chooses between signed and unsigned instructions. */
#include "lower/vulkan/spirv/term.h"

static bool is_real(sm_dtype dtype) {
    return smi_dtype_in(dtype, SMI_WIDE_FLOAT);
}

static bool is_wide(sm_dtype dtype) {
    return sm_dtype_size(dtype) == 8;
}

smi_operand smi_operand_of_term(smi_term term) {
    return (smi_operand){.term = term};
}

smi_operand smi_operand_of_real(double real) {
    return (smi_operand){.real = real};
}

smi_operand smi_operand_of_whole(int64_t whole) {
    return (smi_operand){.real = (double)whole, .whole = whole};
}

uint32_t smi_term_type(smi_shader *shader, sm_dtype dtype) {
    smi_module *module = &shader->module;
    uint32_t width = is_wide(dtype) ? 64 : 32;
    if (dtype == SM_BOOL)
        return smi_module_intern(module, SpvOpTypeBool, 0, 0, NULL);
    if (!is_real(dtype))
        return smi_module_intern(module, SpvOpTypeInt, 0, SMI_WORDS(width, 0));
    shader->uses_f64 |= dtype == SM_F64;
    return smi_module_intern(module, SpvOpTypeFloat, 0, SMI_WORDS(width));
}

smi_term smi_term_define(smi_shader *shader, SpvOp op, sm_dtype dtype, size_t count,
                         const uint32_t *operands) {
    uint32_t type = smi_term_type(shader, dtype);
    return (smi_term){
        shader, smi_module_define(&shader->module, shader->section, op, type, count, operands),
        dtype};
}

smi_term smi_term_constant(smi_shader *shader, sm_dtype dtype, uint64_t bits) {
    if (smi_dtype_in(dtype, SMI_SIGNED) && !is_wide(dtype))
        bits = (uint64_t)smi_bits_to_signed(dtype, bits & (smi_bits_highest(dtype) * 2 + 1));
    SpvOp op = dtype != SM_BOOL ? SpvOpConstant : bits ? SpvOpConstantTrue : SpvOpConstantFalse;
    size_t count = dtype == SM_BOOL ? 0 : is_wide(dtype) ? 2 : 1;
    uint32_t id = smi_module_intern(&shader->module, op, smi_term_type(shader, dtype), count,
                                    (uint32_t[]){(uint32_t)bits, (uint32_t)(bits >> 32)});
    return (smi_term){shader, id, dtype};
}

smi_term smi_term_like(smi_term like, smi_operand operand) {
    if (operand.term.shader)
        return operand.term;
    return smi_term_constant(like.shader, like.dtype,
                             is_real(like.dtype) ? smi_bits_from_double(like.dtype, operand.real)
                                                 : (uint64_t)operand.whole);
}

/* Forbids the driver to fuse or reassociate the instruction. */
static smi_term exactly(smi_term x) {
    if (is_real(x.dtype))
        smi_module_write(&x.shader->module, SMI_SECTION_DECORATIONS, SpvOpDecorate,
                         SMI_WORDS(x.id, SpvDecorationNoContraction));
    return x;
}

smi_term smi_term_apply(smi_term_operator which, smi_term a, smi_operand b) {
    static const struct {
        SpvOp on_unsigned, on_signed, on_real, on_bool;
    } table[] = {
        [SMI_TERM_ADD] = {SpvOpIAdd, SpvOpIAdd, SpvOpFAdd},
        [SMI_TERM_SUBTRACT] = {SpvOpISub, SpvOpISub, SpvOpFSub},
        [SMI_TERM_MULTIPLY] = {SpvOpIMul, SpvOpIMul, SpvOpFMul},
        [SMI_TERM_DIVIDE] = {SpvOpUDiv, SpvOpSDiv, SpvOpFDiv},
        [SMI_TERM_MODULO] = {SpvOpUMod},
        [SMI_TERM_AND] = {SpvOpBitwiseAnd, SpvOpBitwiseAnd, .on_bool = SpvOpLogicalAnd},
        [SMI_TERM_OR] = {SpvOpBitwiseOr, SpvOpBitwiseOr, .on_bool = SpvOpLogicalOr},
        [SMI_TERM_XOR] = {SpvOpBitwiseXor, SpvOpBitwiseXor, .on_bool = SpvOpLogicalNotEqual},
        [SMI_TERM_SHIFT_LEFT] = {SpvOpShiftLeftLogical, SpvOpShiftLeftLogical},
        [SMI_TERM_SHIFT_RIGHT] = {SpvOpShiftRightLogical, SpvOpShiftRightArithmetic},
        [SMI_TERM_EQUAL] = {SpvOpIEqual, SpvOpIEqual, SpvOpFOrdEqual, SpvOpLogicalEqual},
        [SMI_TERM_UNEQUAL] = {SpvOpINotEqual, SpvOpINotEqual, SpvOpFUnordNotEqual,
                              SpvOpLogicalNotEqual},
        [SMI_TERM_LESS] = {SpvOpULessThan, SpvOpSLessThan, SpvOpFOrdLessThan},
        [SMI_TERM_AT_MOST] = {SpvOpULessThanEqual, SpvOpSLessThanEqual, SpvOpFOrdLessThanEqual},
        [SMI_TERM_GREATER] = {SpvOpUGreaterThan, SpvOpSGreaterThan, SpvOpFOrdGreaterThan},
        [SMI_TERM_AT_LEAST] = {SpvOpUGreaterThanEqual, SpvOpSGreaterThanEqual,
                               SpvOpFOrdGreaterThanEqual},
    };
    /* Index arithmetic is full of these. */
    bool scales = which == SMI_TERM_MULTIPLY || which == SMI_TERM_DIVIDE;
    if (!is_real(a.dtype) && !b.term.shader && which <= SMI_TERM_DIVIDE && b.whole == scales)
        return a;
    SpvOp op = a.dtype == SM_BOOL                  ? table[which].on_bool
               : is_real(a.dtype)                  ? table[which].on_real
               : smi_dtype_in(a.dtype, SMI_SIGNED) ? table[which].on_signed
                                                   : table[which].on_unsigned;
    uint32_t second = smi_term_like(a, b).id;
    return exactly(smi_term_define(a.shader, op, which >= SMI_TERM_EQUAL ? SM_BOOL : a.dtype,
                                   SMI_WORDS(a.id, second)));
}

smi_term smi_term_select(smi_term condition, smi_term yes, smi_operand no) {
    uint32_t otherwise = smi_term_like(yes, no).id;
    return smi_term_define(yes.shader, SpvOpSelect, yes.dtype,
                           SMI_WORDS(condition.id, yes.id, otherwise));
}

smi_term smi_term_prefer(smi_term_operator comparison, smi_term a, smi_operand b) {
    return smi_term_select(smi_term_apply(comparison, a, b), a, b);
}

smi_term smi_term_call(enum GLSLstd450 function, int count, const smi_term *operands) {
    smi_shader *shader = operands[0].shader;
    uint32_t words[5] = {shader->module.library, function};
    for (int i = 0; i < count; i++)
        words[2 + i] = operands[i].id;
    return exactly(
        smi_term_define(shader, SpvOpExtInst, operands[0].dtype, 2 + (size_t)count, words));
}

smi_term smi_term_multiply_add(smi_term a, smi_term b, smi_operand c) {
    if (!is_real(a.dtype))
        return smi_term_apply(SMI_TERM_ADD, MULTIPLY(a, b), c);
    return smi_term_call(GLSLstd450Fma, 3, (smi_term[]){a, b, smi_term_like(a, c)});
}

smi_term smi_term_cast(smi_term x, sm_dtype dtype) {
    smi_term like = {x.shader, x.id, dtype};
    bool from_signed = smi_dtype_in(x.dtype, SMI_SIGNED);
    SpvOp op = from_signed ? SpvOpSConvert : SpvOpUConvert;
    if (x.dtype == dtype)
        return x;
    if (x.dtype == SM_BOOL)
        return SELECT(x, LIKE(like, 1), 0);
    if (dtype == SM_BOOL)
        return UNEQUAL(x, 0);
    if (is_real(x.dtype))
        op = is_real(dtype)                    ? SpvOpFConvert
             : smi_dtype_in(dtype, SMI_SIGNED) ? SpvOpConvertFToS
                                               : SpvOpConvertFToU;
    else if (is_real(dtype))
        op = from_signed ? SpvOpConvertSToF : SpvOpConvertUToF;
    else if (is_wide(x.dtype) == is_wide(dtype))
        return like;
    return exactly(smi_term_define(x.shader, op, dtype, 1, &x.id));
}

smi_term smi_term_as(smi_term x, sm_dtype dtype) {
    if (is_real(x.dtype) == is_real(dtype))
        return (smi_term){x.shader, x.id, dtype};
    return smi_term_define(x.shader, SpvOpBitcast, dtype, 1, &x.id);
}

smi_term smi_term_wrap(smi_term x) {
    int spare = 32 - 8 * (int)sm_dtype_size(x.dtype);
    if (spare <= 0 || x.dtype == SM_BOOL)
        return x;
    return smi_dtype_in(x.dtype, SMI_SIGNED) ? SHIFT_RIGHT(SHIFT_LEFT(x, spare), spare)
                                             : AND(x, UINT32_MAX >> spare);
}
