/* The elementwise ops, on one element, as the op table defines them.
 *
 * Floats are computed in double and rounded afterwards. For f32 sums, products, quotients and
 * square roots that equals rounding once, since a double has more than twice as many digits.
 * Integers are computed in unsigned 64-bit arithmetic, which wraps, and then cut to their width.
 */
#include "lower/ref/element.h"

#include <math.h>

static unsigned width_of(sm_dtype dtype) {
    return dtype == SM_BOOL ? 1 : 8 * (unsigned)sm_dtype_size(dtype);
}

static uint64_t all_bits(sm_dtype dtype) {
    return UINT64_MAX >> (64 - width_of(dtype));
}

static uint64_t top_bit(sm_dtype dtype) {
    return all_bits(dtype) ^ all_bits(dtype) >> 1;
}

static bool is_negative(sm_dtype dtype, uint64_t bits) {
    return smi_dtype_in(dtype, SMI_SIGNED) && (bits & top_bit(dtype));
}

static uint64_t sign_extend(sm_dtype dtype, uint64_t bits) {
    return is_negative(dtype, bits) ? bits | ~all_bits(dtype) : bits;
}

static uint64_t negate_if(bool condition, uint64_t value) {
    return condition ? 0 - value : value;
}

static uint64_t magnitude(sm_dtype dtype, uint64_t bits) {
    return negate_if(is_negative(dtype, bits), sign_extend(dtype, bits));
}

uint64_t smi_ref_round(sm_dtype dtype, double value) {
    if (smi_dtype_in(dtype, SMI_HALF))
        value = smi_bits_to_double(SM_F32, smi_bits_from_double(SM_F32, value));
    return smi_bits_from_double(dtype, value);
}

static uint64_t integer_to_float(sm_dtype from, sm_dtype to, uint64_t bits) {
    uint64_t whole = magnitude(from, bits);
    /* A narrower float must not be rounded twice. So the 11 bits that a double may lack are folded
     * into the next, which keeps the number on its side of every tie. */
    if (to != SM_F64 && whole >> 53 && (whole & 0x7ff))
        whole = (whole & ~UINT64_C(0x7ff)) | 0x800;
    return smi_bits_from_double(to, is_negative(from, bits) ? -(double)whole : (double)whole);
}

static uint64_t float_to_integer(sm_dtype to, double value) {
    bool is_signed = smi_dtype_in(to, SMI_SIGNED);
    double end = ldexp(1, (int)width_of(to) - is_signed);
    if (isnan(value))
        return 0;
    if (value >= end)
        return all_bits(to) >> is_signed;
    if (value <= (is_signed ? -end : 0))
        return is_signed ? top_bit(to) : 0;
    return negate_if(value < 0, (uint64_t)fabs(value)) & all_bits(to);
}

static uint64_t convert(sm_dtype from, sm_dtype to, uint64_t bits) {
    if (from == to)
        return bits;
    if (smi_dtype_in(from, SMI_FLOAT)) {
        double value = smi_bits_to_double(from, bits);
        if (to == SM_BOOL)
            return value != 0;
        return smi_dtype_in(to, SMI_FLOAT) ? smi_bits_from_double(to, value)
                                           : float_to_integer(to, value);
    }
    if (to == SM_BOOL)
        return bits != 0;
    return smi_dtype_in(to, SMI_FLOAT) ? integer_to_float(from, to, bits)
                                       : sign_extend(from, bits) & all_bits(to);
}

static uint64_t integer_power(sm_dtype dtype, uint64_t base, uint64_t exponent) {
    if (is_negative(dtype, exponent) && magnitude(dtype, base) != 1)
        return 0;
    uint64_t power = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1)
            power *= base;
    return power;
}

static uint64_t shift_right(sm_dtype dtype, uint64_t bits, uint64_t count) {
    uint64_t fill = is_negative(dtype, bits) ? UINT64_MAX : 0;
    return count < width_of(dtype) ? ((sign_extend(dtype, bits) ^ fill) >> count) ^ fill : fill;
}

static bool integer_less(sm_dtype dtype, uint64_t a, uint64_t b) {
    return is_negative(dtype, a) == is_negative(dtype, b) ? a < b : is_negative(dtype, a);
}

/* Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011). */
static uint64_t philox(uint64_t index, uint64_t counter, uint64_t seed) {
    uint32_t words[4] = {(uint32_t)index, (uint32_t)(index >> 32), (uint32_t)counter,
                         (uint32_t)(counter >> 32)};
    uint32_t key[2] = {(uint32_t)seed, (uint32_t)(seed >> 32)};
    for (int pass = 0; pass < 10; pass++) {
        uint64_t first = UINT64_C(0xd2511f53) * words[0];
        uint64_t second = UINT64_C(0xcd9e8d57) * words[2];
        words[0] = (uint32_t)(second >> 32) ^ words[1] ^ key[0];
        words[1] = (uint32_t)second;
        words[2] = (uint32_t)(first >> 32) ^ words[3] ^ key[1];
        words[3] = (uint32_t)first;
        key[0] += 0x9e3779b9;
        key[1] += 0xbb67ae85;
    }
    return words[0] | (uint64_t)words[1] << 32;
}

/* Covers bool too. The result may have bits above its width. */
static uint64_t integer_element(smi_op op, sm_dtype dtype, uint64_t a, uint64_t b, uint64_t c) {
    switch (op) {
    case SMI_OP_NEGATE: return 0 - a;
    case SMI_OP_ABS: return magnitude(dtype, a);
    case SMI_OP_NOT: return ~a;
    case SMI_OP_ADD: return a + b;
    case SMI_OP_SUBTRACT: return a - b;
    case SMI_OP_MULTIPLY: return a * b;
    case SMI_OP_DIVIDE:
        return b ? negate_if(is_negative(dtype, a ^ b), magnitude(dtype, a) / magnitude(dtype, b))
                 : 0;
    case SMI_OP_REMAINDER:
        return b ? negate_if(is_negative(dtype, a), magnitude(dtype, a) % magnitude(dtype, b)) : 0;
    case SMI_OP_MAXIMUM: return integer_less(dtype, a, b) ? b : a;
    case SMI_OP_MINIMUM: return integer_less(dtype, a, b) ? a : b;
    case SMI_OP_POW: return integer_power(dtype, a, b);
    case SMI_OP_AND: return a & b;
    case SMI_OP_OR: return a | b;
    case SMI_OP_XOR: return a ^ b;
    /* As bits, a negative count is past the width too. */
    case SMI_OP_SHIFT_LEFT: return b < width_of(dtype) ? a << b : 0;
    case SMI_OP_SHIFT_RIGHT: return shift_right(dtype, a, b);
    case SMI_OP_EQUAL: return a == b;
    case SMI_OP_LESS: return integer_less(dtype, a, b);
    case SMI_OP_LESS_EQUAL: return !integer_less(dtype, b, a);
    case SMI_OP_PHILOX: return philox(a, b, c);
    case SMI_OP_CONVERT:
    case SMI_OP_BITCAST:
    case SMI_OP_SELECT:
    case SMI_OP_FLOOR:
    case SMI_OP_ROUND:
    case SMI_OP_SQRT:
    case SMI_OP_EXP:
    case SMI_OP_EXPM1:
    case SMI_OP_LOG:
    case SMI_OP_LOG1P:
    case SMI_OP_SIN:
    case SMI_OP_COS:
    case SMI_OP_TANH:
    case SMI_OP_ERF:
    case SMI_OP_ATAN2:
    case SMI_OP_FMA: SMI_STRUCTURAL_CASES break;
    }
    return 0;
}

/* Whether `x` is less than `y`, with -0 less than +0. */
static bool float_before(double x, double y) {
    return x < y || (x == y && signbit(x) && !signbit(y));
}

static uint64_t float_element(smi_op op, sm_dtype dtype, uint64_t a, uint64_t b, uint64_t c) {
    double x = smi_bits_to_double(dtype, a);
    double y = smi_bits_to_double(dtype, b);
    double z = smi_bits_to_double(dtype, c);
    switch (op) {
    case SMI_OP_NEGATE: return a ^ top_bit(dtype);
    case SMI_OP_ABS: return a & ~top_bit(dtype);
    case SMI_OP_FLOOR: return smi_ref_round(dtype, floor(x));
    case SMI_OP_ROUND: return smi_ref_round(dtype, nearbyint(x));
    case SMI_OP_SQRT: return smi_ref_round(dtype, sqrt(x));
    case SMI_OP_EXP: return smi_ref_round(dtype, exp(x));
    case SMI_OP_EXPM1: return smi_ref_round(dtype, expm1(x));
    case SMI_OP_LOG: return smi_ref_round(dtype, log(x));
    case SMI_OP_LOG1P: return smi_ref_round(dtype, log1p(x));
    case SMI_OP_SIN: return smi_ref_round(dtype, sin(x));
    case SMI_OP_COS: return smi_ref_round(dtype, cos(x));
    case SMI_OP_TANH: return smi_ref_round(dtype, tanh(x));
    case SMI_OP_ERF: return smi_ref_round(dtype, erf(x));
    case SMI_OP_ADD: return smi_ref_round(dtype, x + y);
    case SMI_OP_SUBTRACT: return smi_ref_round(dtype, x - y);
    case SMI_OP_MULTIPLY: return smi_ref_round(dtype, x * y);
    case SMI_OP_DIVIDE: return smi_ref_round(dtype, x / y);
    case SMI_OP_REMAINDER: return smi_ref_round(dtype, fmod(x, y));
    case SMI_OP_MAXIMUM: return isnan(y) || float_before(x, y) ? b : a;
    case SMI_OP_MINIMUM: return isnan(y) || float_before(y, x) ? b : a;
    case SMI_OP_POW: return smi_ref_round(dtype, pow(x, y));
    case SMI_OP_ATAN2: return smi_ref_round(dtype, atan2(x, y));
    case SMI_OP_EQUAL: return x == y;
    case SMI_OP_LESS: return x < y;
    case SMI_OP_LESS_EQUAL: return x <= y;
    case SMI_OP_FMA:
        return smi_ref_round(dtype,
                             dtype == SM_F64 ? fma(x, y, z) : fmaf((float)x, (float)y, (float)z));
    case SMI_OP_CONVERT:
    case SMI_OP_BITCAST:
    case SMI_OP_SELECT:
    case SMI_OP_NOT:
    case SMI_OP_AND:
    case SMI_OP_OR:
    case SMI_OP_XOR:
    case SMI_OP_SHIFT_LEFT:
    case SMI_OP_SHIFT_RIGHT:
    case SMI_OP_PHILOX: SMI_STRUCTURAL_CASES break;
    }
    return 0;
}

uint64_t smi_ref_element(smi_op op, sm_dtype dtype, sm_dtype result, uint64_t a, uint64_t b,
                         uint64_t c) {
    if (op == SMI_OP_CONVERT)
        return convert(dtype, result, a);
    if (op == SMI_OP_BITCAST)
        return a;
    if (op == SMI_OP_SELECT)
        return a ? b : c;
    if (smi_dtype_in(dtype, SMI_FLOAT))
        return float_element(op, dtype, a, b, c);
    return integer_element(op, dtype, a, b, c) & all_bits(result);
}
