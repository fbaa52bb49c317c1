/* The correctly rounded ops that Vulkan lets a device approximate. */
#include "lower/vulkan/spirv/real.h"

#include <math.h>

/* An integer of 128 bits. */
typedef struct {
    smi_term high, low;
} long_word;

static long_word long_product(smi_term a, smi_term b) {
    smi_term a0 = AND(a, UINT32_MAX), a1 = SHIFT_RIGHT(a, 32);
    smi_term b0 = AND(b, UINT32_MAX), b1 = SHIFT_RIGHT(b, 32);
    /* Both factors are below 2^63, so the middle terms cannot overflow. */
    smi_term middle = ADD(MULTIPLY(a0, b1), MULTIPLY(a1, b0));
    middle = ADD(middle, SHIFT_RIGHT(MULTIPLY(a0, b0), 32));
    return (long_word){ADD(MULTIPLY(a1, b1), SHIFT_RIGHT(middle, 32)), MULTIPLY(a, b)};
}

static long_word long_negate_if(smi_term condition, long_word x) {
    smi_term high = ADD(NOT(x.high), CAST(EQUAL(x.low, 0), SM_U64));
    return (long_word){SELECT(condition, high, x.high),
                       SELECT(condition, ADD(NOT(x.low), 1), x.low)};
}

static long_word long_sum(long_word a, long_word b) {
    smi_term low = ADD(a.low, b.low);
    return (long_word){ADD(ADD(a.high, b.high), CAST(LESS(low, a.low), SM_U64)), low};
}

/* Shifts right by an i32 of at least 0, and sets the last bit if any other was lost. */
static long_word long_shift(long_word x, smi_term count) {
    count = LESSER_OF(count, 127);
    smi_term is_far = AT_LEAST(count, 64), near = AND(count, 63), back = XOR(near, 63);
    smi_term high = SELECT(NOT(is_far), x.high, 0), low = SELECT(is_far, x.high, x.low);
    smi_term lost = OR(SHIFT_LEFT(SHIFT_LEFT(low, 1), back), SELECT(is_far, x.low, 0));
    low = OR(SHIFT_RIGHT(low, near), SHIFT_LEFT(SHIFT_LEFT(high, 1), back));
    return (long_word){SHIFT_RIGHT(high, near), OR(low, CAST(UNEQUAL(lost, 0), SM_U64))};
}

/* Rounds x * 2^exponent to the nearest number of a dtype. */
static smi_term pack(sm_dtype dtype, long_word x, smi_term exponent) {
    enum { GUARD_BITS = 2 };
    smi_format format = smi_real_format(dtype);
    int least = 1 - format.bias - format.fraction_bits - GUARD_BITS;
    smi_term top =
        SELECT(EQUAL(x.high, 0), smi_real_top_bit(x.low), ADD(smi_real_top_bit(x.high), 64));
    smi_term shift = GREATER_OF(SUBTRACT(top, format.fraction_bits + GUARD_BITS),
                                SUBTRACT(LIKE(exponent, least), exponent));
    smi_term right = GREATER_OF(shift, 0);
    smi_term kept = SHIFT_LEFT(long_shift(x, right).low, SUBTRACT(right, shift));
    kept = SHIFT_RIGHT(ADD(ADD(kept, 1), AND(SHIFT_RIGHT(kept, GUARD_BITS), 1)), GUARD_BITS);
    /* A normal number's leading bit, or a carry, adds itself to the exponent field. */
    smi_term binade = LESSER_OF(SUBTRACT(ADD(exponent, shift), least), 2 * format.bias + 1);
    smi_term bits = ADD(SHIFT_LEFT(CAST(binade, SM_U64), format.fraction_bits), kept);
    bits = SELECT(AT_LEAST(top, 0), LESSER_OF(bits, format.infinity), 0);
    return AS(CAST(bits, format.word), dtype);
}

/* Neither zero nor infinite nor NaN. */
static smi_term is_ordinary(smi_term x) {
    return AND(smi_real_is_finite(x), NOT(smi_real_is_zero(x)));
}

/* The product and the addend both end at bit 125, which leaves room for a carry and a sign. */
static smi_term fma_in_integers(smi_term a, smi_term b, smi_term c) {
    int spare = 62 - smi_real_format(a.dtype).fraction_bits;
    smi_unpacked x = smi_real_unpack(a), y = smi_real_unpack(b), z = smi_real_unpack(c);
    long_word product = long_product(SHIFT_LEFT(x.mantissa, spare), SHIFT_LEFT(y.mantissa, spare));
    long_word addend = {SHIFT_LEFT(z.mantissa, spare - 1), LIKE(z.mantissa, 0)};
    smi_term product_exponent = SUBTRACT(ADD(x.exponent, y.exponent), 2 * spare);
    smi_term addend_exponent = SUBTRACT(z.exponent, spare + 63);
    smi_term exponent = GREATER_OF(product_exponent, addend_exponent);
    product = long_shift(product, SUBTRACT(exponent, product_exponent));
    addend = long_shift(addend, SUBTRACT(exponent, addend_exponent));
    long_word sum =
        long_sum(long_negate_if(XOR(smi_real_is_negative(a), smi_real_is_negative(b)), product),
                 long_negate_if(smi_real_is_negative(c), addend));
    smi_term is_negative = LESS(AS(sum.high, SM_I64), 0);
    return smi_real_negate_if(is_negative,
                              pack(a.dtype, long_negate_if(is_negative, sum), exponent));
}

smi_term smi_real_fma(smi_term a, smi_term b, smi_term c) {
    if (a.shader->target->fuses)
        return MULTIPLY_ADD(a, b, c);
    smi_term product = MULTIPLY(a, b);
    smi_term sum =
        SELECT(is_ordinary(c), fma_in_integers(a, b, c), SELECT(smi_real_is_zero(c), product, c));
    return SELECT(AND(is_ordinary(a), is_ordinary(b)), sum, ADD(product, c));
}

/* One step of Newton's method, kept where the residual of `operand` cannot have underflowed. */
static smi_term refine(smi_term estimate, smi_term residual, smi_term slope, smi_term operand) {
    smi_format format = smi_real_format(estimate.dtype);
    double least = ldexp(1, 2 * format.fraction_bits + 3 - format.bias);
    smi_term better = MULTIPLY_ADD(residual, slope, estimate);
    smi_term is_safe = AND(GREATER(smi_real_abs(operand), least), is_ordinary(better));
    return SELECT(is_safe, better, estimate);
}

smi_term smi_real_divide(smi_term a, smi_term b) {
    smi_term quotient = DIVIDE(a, b);
    if (a.shader->target->divides_exactly)
        return quotient;
    return refine(quotient, smi_real_fma(smi_real_negate(quotient), b, a), DIVIDE(LIKE(b, 1), b),
                  a);
}

smi_term smi_real_sqrt(smi_term x) {
    smi_term root = smi_term_call(GLSLstd450Sqrt, 1, &x);
    if (x.shader->target->divides_exactly)
        return root;
    root =
        refine(root, smi_real_fma(smi_real_negate(root), root, x), DIVIDE(LIKE(x, 0.5), root), x);
    return SELECT(LESS(x, 0), LIKE(x, (double)NAN), root);
}

/* Long division of the mantissas, by as many bits at a time as a u64 has room for. */
smi_term smi_real_remainder(smi_term a, smi_term b) {
    smi_format format = smi_real_format(a.dtype);
    int digit = 63 - format.fraction_bits;
    smi_unpacked x = smi_real_unpack(a), y = smi_real_unpack(b);
    smi_term divisor = GREATER_OF(y.mantissa, 1);
    smi_term gap = GREATER_OF(SUBTRACT(x.exponent, y.exponent), 0);
    smi_variable rest = smi_variable_create(x.mantissa);
    smi_term steps = CAST(ADD(DIVIDE(gap, digit), 1), a.shader->index);
    FOR_AT_MOST(a.shader, step, steps, (2 * format.bias + format.width) / digit + 1) {
        smi_term left = SUBTRACT(gap, MULTIPLY(CAST(step, SM_I32), digit));
        SET(rest, MODULO(SHIFT_LEFT(GET(rest), LESSER_OF(left, digit)), divisor));
    }
    smi_term result = pack(a.dtype, (long_word){LIKE(divisor, 0), GET(rest)}, y.exponent);
    result = SELECT(LESS(smi_real_magnitude_bits(a), smi_real_magnitude_bits(b)), a,
                    smi_real_with_sign(result, a));
    smi_term is_defined =
        AND(smi_real_is_finite(a), NOT(OR(smi_real_is_zero(b), smi_real_is_nan(b))));
    return SELECT(is_defined, result, (double)NAN);
}
