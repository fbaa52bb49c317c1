/* One line for each elementwise op, and the integer ops that SPIR-V leaves undefined in part. */
#include "lower/vulkan/spirv/elementwise.h"

#include "lower/vulkan/spirv/real.h"

static int width_of(smi_term x) {
    return 8 * (int)sm_dtype_size(x.dtype);
}

static smi_term as_unsigned(smi_term x) {
    return AS(x, width_of(x) == 64 ? SM_U64 : SM_U32);
}

static smi_term negate_if(smi_term condition, smi_term x) {
    return SELECT(condition, SUBTRACT(LIKE(x, 0), x), x);
}

smi_term smi_term_magnitude(smi_term x) {
    return as_unsigned(smi_dtype_in(x.dtype, SMI_SIGNED) ? negate_if(LESS(x, 0), x) : x);
}

static smi_term divide(smi_term_operator which, smi_term a, smi_term b) {
    smi_term size = smi_term_apply(which, smi_term_magnitude(a),
                                   smi_operand_of_term(GREATER_OF(smi_term_magnitude(b), 1)));
    smi_term is_negative = LESS(which == SMI_TERM_DIVIDE ? XOR(a, b) : a, 0);
    return SELECT(UNEQUAL(b, 0), negate_if(is_negative, AS(size, a.dtype)), 0);
}

static smi_term power(smi_term base, smi_term exponent) {
    smi_variable product = smi_variable_create(LIKE(base, 1)), factor = smi_variable_create(base);
    smi_term top = smi_real_top_bit(CAST(as_unsigned(exponent), SM_U64));
    FOR_AT_MOST(base.shader, bit, CAST(ADD(top, 1), base.shader->index), 64) {
        smi_term square = GET(factor), is_set = UNEQUAL(AND(SHIFT_RIGHT(exponent, bit), 1), 0);
        SET(product, MULTIPLY(GET(product), SELECT(is_set, square, 1)));
        SET(factor, MULTIPLY(square, square));
    }
    return SELECT(OR(AT_LEAST(exponent, 0), EQUAL(smi_term_magnitude(base), 1)), GET(product), 0);
}

static smi_term shift(bool left, smi_term x, smi_term count) {
    smi_term places = LESSER_OF(as_unsigned(count), width_of(x) - 1);
    smi_term shifted = left ? SHIFT_LEFT(x, places) : SHIFT_RIGHT(x, places);
    if (!left && smi_dtype_in(x.dtype, SMI_SIGNED))
        return shifted;
    return SELECT(LESS(as_unsigned(count), width_of(x)), shifted, 0);
}

static smi_term low_word(smi_term x) {
    return CAST(x, SM_U32);
}

static smi_term high_word(smi_term x) {
    return low_word(SHIFT_RIGHT(x, 32));
}

/* Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011). */
static smi_term philox(smi_term index, smi_term counter, smi_term seed) {
    smi_term words[] = {low_word(index), high_word(index), low_word(counter), high_word(counter)};
    smi_term key[] = {low_word(seed), high_word(seed)};
    for (int pass = 0; pass < 10; pass++) {
        smi_term first = MULTIPLY(CAST(words[0], SM_U64), 0xd2511f53);
        smi_term second = MULTIPLY(CAST(words[2], SM_U64), 0xcd9e8d57);
        words[0] = XOR(XOR(high_word(second), words[1]), key[0]);
        words[1] = low_word(second);
        words[2] = XOR(XOR(high_word(first), words[3]), key[1]);
        words[3] = low_word(first);
        key[0] = ADD(key[0], 0x9e3779b9);
        key[1] = ADD(key[1], 0xbb67ae85);
    }
    return OR(SHIFT_LEFT(CAST(words[1], SM_U64), 32), CAST(words[0], SM_U64));
}

/* An integer result may have bits above its width, and a bool may come as an integer. */
static smi_term compute(smi_op op, sm_dtype result, smi_term a, smi_term b, smi_term c) {
    bool is_real = smi_dtype_in(a.dtype, SMI_FLOAT);
    switch (op) {
    case SMI_OP_CONVERT: return smi_term_convert(a, result);
    case SMI_OP_BITCAST: return AS(a, result);
    case SMI_OP_NEGATE: return is_real ? smi_real_negate(a) : SUBTRACT(LIKE(a, 0), a);
    case SMI_OP_ABS: return is_real ? smi_real_abs(a) : smi_term_magnitude(a);
    case SMI_OP_NOT: return NOT(a);
    case SMI_OP_FLOOR: return smi_real_floor(a);
    case SMI_OP_ROUND: return smi_real_round(a);
    case SMI_OP_SQRT: return smi_real_sqrt(a);
    case SMI_OP_EXP: return smi_real_exp(a);
    case SMI_OP_EXPM1: return smi_real_expm1(a);
    case SMI_OP_LOG: return smi_real_log(a);
    case SMI_OP_LOG1P: return smi_real_log1p(a);
    case SMI_OP_SIN: return smi_real_sine(a, 0);
    case SMI_OP_COS: return smi_real_sine(a, 1);
    case SMI_OP_TANH: return smi_real_tanh(a);
    case SMI_OP_ERF: return smi_real_erf(a);
    case SMI_OP_ADD: return ADD(a, b);
    case SMI_OP_SUBTRACT: return SUBTRACT(a, b);
    case SMI_OP_MULTIPLY: return MULTIPLY(a, b);
    case SMI_OP_DIVIDE: return is_real ? smi_real_divide(a, b) : divide(SMI_TERM_DIVIDE, a, b);
    case SMI_OP_REMAINDER:
        return is_real ? smi_real_remainder(a, b) : divide(SMI_TERM_MODULO, a, b);
    case SMI_OP_MAXIMUM: return is_real ? smi_real_extreme(true, a, b) : GREATER_OF(a, b);
    case SMI_OP_MINIMUM: return is_real ? smi_real_extreme(false, a, b) : LESSER_OF(a, b);
    case SMI_OP_POW: return is_real ? smi_real_pow(a, b) : power(a, b);
    case SMI_OP_ATAN2: return smi_real_atan2(a, b);
    case SMI_OP_AND: return AND(a, b);
    case SMI_OP_OR: return OR(a, b);
    case SMI_OP_XOR: return XOR(a, b);
    case SMI_OP_SHIFT_LEFT: return shift(true, a, b);
    case SMI_OP_SHIFT_RIGHT: return shift(false, a, b);
    case SMI_OP_EQUAL: return EQUAL(a, b);
    case SMI_OP_LESS: return LESS(a, b);
    case SMI_OP_LESS_EQUAL: return AT_MOST(a, b);
    case SMI_OP_SELECT: return SELECT(a, b, c);
    case SMI_OP_FMA: return smi_real_fma(a, b, c);
    case SMI_OP_PHILOX: return philox(a, b, c); SMI_STRUCTURAL_CASES break;
    }
    return a;
}

smi_term smi_term_compute(smi_op op, sm_dtype result, const smi_term *operands) {
    bool orders = op == SMI_OP_MAXIMUM || op == SMI_OP_MINIMUM || op == SMI_OP_LESS ||
                  op == SMI_OP_LESS_EQUAL;
    smi_term own[3] = {operands[0], operands[1], operands[2]};
    for (int i = 0; orders && i < 2; i++)
        own[i] = own[i].dtype == SM_BOOL ? CAST(own[i], SM_U32) : own[i];
    return smi_term_wrap(CAST(compute(op, result, own[0], own[1], own[2]), result));
}

smi_term smi_term_identity(smi_shader *shader, smi_op combiner, sm_dtype dtype) {
    return smi_term_constant(shader, dtype, smi_op_identity(combiner, dtype));
}

smi_term smi_term_combine(smi_op combiner, smi_term a, smi_term b) {
    return smi_term_compute(combiner, a.dtype, (smi_term[]){a, b, b});
}
