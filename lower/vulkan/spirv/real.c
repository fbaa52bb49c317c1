/* The parts of a floating-point term: sign, class, mantissa and exponent. */
#include "lower/vulkan/spirv/real.h"

smi_format smi_real_format(sm_dtype dtype) {
    if (dtype == SM_F64)
        return (smi_format){SM_U64, SM_I64, 64, 52, 1023, INT64_MIN, INT64_C(0x7ff) << 52};
    return (smi_format){SM_U32, SM_I32, 32, 23, 127, INT32_MIN, INT64_C(0xff) << 23};
}

smi_term smi_real_bits(smi_term x) {
    return AS(x, smi_real_format(x.dtype).word);
}

smi_term smi_real_magnitude_bits(smi_term x) {
    return AND(smi_real_bits(x), ~smi_real_format(x.dtype).sign);
}

smi_term smi_real_is_nan(smi_term x) {
    return GREATER(smi_real_magnitude_bits(x), smi_real_format(x.dtype).infinity);
}

smi_term smi_real_is_finite(smi_term x) {
    return LESS(smi_real_magnitude_bits(x), smi_real_format(x.dtype).infinity);
}

smi_term smi_real_is_zero(smi_term x) {
    return EQUAL(smi_real_magnitude_bits(x), 0);
}

smi_term smi_real_is_negative(smi_term x) {
    return LESS(AS(x, smi_real_format(x.dtype).signed_word), 0);
}

smi_term smi_real_abs(smi_term x) {
    return AS(smi_real_magnitude_bits(x), x.dtype);
}

smi_term smi_real_negate(smi_term x) {
    return AS(XOR(smi_real_bits(x), smi_real_format(x.dtype).sign), x.dtype);
}

smi_term smi_real_negate_if(smi_term condition, smi_term x) {
    return SELECT(condition, smi_real_negate(x), x);
}

smi_term smi_real_with_sign(smi_term magnitude, smi_term sign) {
    smi_term bit = AND(smi_real_bits(sign), smi_real_format(sign.dtype).sign);
    return AS(OR(smi_real_magnitude_bits(magnitude), bit), sign.dtype);
}

/* Drivers lose the sign of a zero here, and some round an f64 as if it were an f32. */
smi_term smi_real_round(smi_term x) {
    if (x.dtype == SM_F32)
        return smi_real_with_sign(smi_term_call(GLSLstd450RoundEven, 1, &x), x);
    smi_term size = smi_real_abs(x); /* from 2^52 on, every number is whole */
    return SELECT(LESS(size, 0x1p52), smi_real_with_sign(SUBTRACT(ADD(size, 0x1p52), 0x1p52), x),
                  x);
}

/* The device compares, so that one that flushes a subnormal x takes it for zero here too. */
smi_term smi_real_floor(smi_term x) {
    smi_term nearest = smi_real_round(x);
    return SELECT(GREATER(nearest, x), SUBTRACT(nearest, 1), nearest);
}

smi_term smi_real_rank(smi_term x) {
    smi_format format = smi_real_format(x.dtype);
    smi_term bits = AS(x, format.signed_word);
    return XOR(bits, AND(SHIFT_RIGHT(bits, format.width - 1), ~format.sign));
}

smi_term smi_real_extreme(bool greatest, smi_term a, smi_term b) {
    smi_term wins = LESS(smi_real_rank(greatest ? a : b), smi_real_rank(greatest ? b : a));
    return SELECT(OR(smi_real_is_nan(b), AND(wins, NOT(smi_real_is_nan(a)))), b, a);
}

smi_term smi_real_polynomial(smi_term x, int count, const double *terms) {
    smi_term sum = LIKE(x, terms[count - 1]);
    for (int i = count - 1; i-- > 0;)
        sum = MULTIPLY_ADD(sum, x, terms[i]);
    return sum;
}

smi_term smi_real_top_bit(smi_term x) {
    smi_term high = CAST(SHIFT_RIGHT(x, 32), SM_I32);
    smi_term is_large = UNEQUAL(high, 0);
    smi_term half = SELECT(is_large, high, CAST(x, SM_I32));
    return ADD(smi_term_call(GLSLstd450FindUMsb, 1, &half), SELECT(is_large, LIKE(high, 32), 0));
}

smi_unpacked smi_real_unpack(smi_term x) {
    smi_format format = smi_real_format(x.dtype);
    smi_term bits = CAST(smi_real_magnitude_bits(x), SM_U64);
    smi_term binade = SUBTRACT(GREATER_OF(SHIFT_RIGHT(bits, format.fraction_bits), 1), 1);
    smi_term mantissa = SUBTRACT(bits, SHIFT_LEFT(binade, format.fraction_bits));
    smi_term top = smi_real_top_bit(mantissa);
    smi_term shift = SUBTRACT(LIKE(top, format.fraction_bits), top);
    smi_term exponent = ADD(CAST(binade, SM_I32), 1 - format.bias - format.fraction_bits);
    return (smi_unpacked){SHIFT_LEFT(mantissa, shift), SUBTRACT(exponent, shift)};
}
