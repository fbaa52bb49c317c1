/* The convert op. Half types are converted in integer arithmetic, which needs no feature of the
 * device and rounds the same on all. */
#include "lower/vulkan/spirv/elementwise.h"
#include "lower/vulkan/spirv/real.h"

#include <math.h>

enum { F16_REBIAS = (127 - 15) << 23 };

static smi_term widen_half(smi_term x) {
    smi_term bits = AS(x, SM_U32);
    if (x.dtype == SM_BF16)
        return AS(SHIFT_LEFT(bits, 16), SM_F32);
    smi_term size = AND(bits, 0x7fff), normal = ADD(SHIFT_LEFT(size, 13), F16_REBIAS);
    normal = SELECT(AT_LEAST(size, 0x7c00), ADD(normal, F16_REBIAS), normal);
    smi_term subnormal = AS(MULTIPLY(CAST(size, SM_F32), 0x1p-24), SM_U32);
    return AS(OR(SELECT(LESS(size, 0x400), subnormal, normal), SHIFT_LEFT(AND(bits, 0x8000), 16)),
              SM_F32);
}

/* Drops the last `count` bits, rounding to nearest even. */
static smi_term round_off(smi_term bits, int count) {
    smi_term parity = AND(SHIFT_RIGHT(bits, count), 1);
    return SHIFT_RIGHT(ADD(ADD(bits, (1 << (count - 1)) - 1), parity), count);
}

static smi_term narrow_to_half(smi_term x, sm_dtype dtype) {
    smi_term size = smi_real_magnitude_bits(x), half = round_off(size, 16);
    if (dtype == SM_F16) {
        /* The last place of a number near one half is worth the least f16. */
        smi_term subnormal = AND(AS(ADD(AS(size, SM_F32), 0.5), SM_U32), 0x7ff);
        smi_term normal = LESSER_OF(round_off(SUBTRACT(size, F16_REBIAS), 13), 0x7c00);
        half = SELECT(LESS(size, F16_REBIAS + (1 << 23)), subnormal, normal);
    }
    half = SELECT(smi_real_is_nan(x), LIKE(half, 0x7fff), half);
    return AS(OR(half, AND(SHIFT_RIGHT(smi_real_bits(x), 16), 0x8000)), dtype);
}

/* An f32 whose last bit is set if it is not exactly x, so that a second rounding is as a first. */
static smi_term round_to_odd(smi_term x) {
    if (x.dtype == SM_F64) {
        smi_term nearest = CAST(x, SM_F32), bits = smi_real_bits(nearest);
        smi_term got = smi_real_magnitude_bits(CAST(nearest, SM_F64));
        smi_term wanted = smi_real_magnitude_bits(x);
        bits = SUBTRACT(bits, CAST(GREATER(got, wanted), SM_U32));
        bits = OR(bits, CAST(UNEQUAL(got, wanted), SM_U32));
        return SELECT(smi_real_is_nan(x), nearest, AS(bits, SM_F32));
    }
    if (x.dtype == SM_F32 || sm_dtype_size(x.dtype) < 4)
        return CAST(x, SM_F32);
    smi_term size = CAST(smi_term_magnitude(x), SM_U64);
    smi_term last = SHIFT_LEFT(LIKE(size, 1), GREATER_OF(SUBTRACT(smi_real_top_bit(size), 23), 0));
    smi_term lost = AND(size, SUBTRACT(last, 1));
    size = OR(SUBTRACT(size, lost), SELECT(UNEQUAL(lost, 0), last, 0));
    return smi_real_negate_if(LESS(x, 0), CAST(size, SM_F32));
}

static smi_term real_to_integer(smi_term x, sm_dtype dtype) {
    bool is_signed = smi_dtype_in(dtype, SMI_SIGNED);
    double end = ldexp(1, 8 * (int)sm_dtype_size(dtype) - is_signed);
    smi_term result = CAST(x, dtype);
    result = SELECT(AT_LEAST(x, end), LIKE(result, smi_bits_highest(dtype)), result);
    result = SELECT(AT_MOST(x, is_signed ? -end : 0), LIKE(result, smi_bits_lowest(dtype)), result);
    return SELECT(smi_real_is_nan(x), LIKE(result, 0), result);
}

/* Lavapipe 22.3 takes the result of OpSConvert to 64 bits never to be below 0. */
static smi_term extend_sign(smi_term x, sm_dtype dtype) {
    return ADD(CAST(XOR(AS(x, SM_U32), INT32_MIN), dtype), INT32_MIN);
}

smi_term smi_term_convert(smi_term x, sm_dtype dtype) {
    if (x.dtype == dtype)
        return x;
    if (smi_dtype_in(x.dtype, SMI_HALF))
        x = widen_half(x);
    if (smi_dtype_in(dtype, SMI_HALF))
        return narrow_to_half(round_to_odd(x), dtype);
    if (smi_dtype_in(x.dtype, SMI_SIGNED) && x.dtype != SM_I64 &&
        (dtype == SM_I64 || dtype == SM_U64))
        return extend_sign(x, dtype);
    if (!smi_dtype_in(x.dtype, SMI_FLOAT) || smi_dtype_in(dtype, SMI_FLOAT))
        return smi_term_wrap(CAST(x, dtype));
    return dtype == SM_BOOL ? NOT(smi_real_is_zero(x)) : real_to_integer(x, dtype);
}
