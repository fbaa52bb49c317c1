/* Sine, cosine and the angle of a point, for f32 and f64 alike. */
#include "lower/vulkan/spirv/real.h"

#include <math.h>

/* Long numbers are arrays of 32-bit limbs, the lowest first, each held in a u64. */
enum { MOST_LIMBS = 6, PI_LIMBS = 3, MOST_TERMS = 28 };

/* The binary digits of 2 / pi, highest first, after 64 zeros for the smallest arguments. */
static const uint32_t two_over_pi[] = {
    0,          0,          0xa2f9836e, 0x4e441529, 0xfc2757d1, 0xf534ddc0, 0xdb629599, 0x3c439041,
    0xfe5163ab, 0xdebbc561, 0xb7246e3a, 0x424dd2e0, 0x06492eea, 0x09d1921c, 0xfe1deb1c, 0xb129a73e,
    0xe88235f5, 0x2ebb4484, 0xe99c7026, 0xb45f7e41, 0x3991d639, 0x835339f4, 0x9c845f8b, 0xbdf9283b,
    0x1ff897ff, 0xde05980f, 0xef2f118b, 0x5a0a6d1f, 0x6d367ecf, 0x27cb09b7, 0x4f463f66, 0x9e5fea2d,
    0x7527bac7, 0xebe5f17b, 0x3d0739f7, 0x8a5292ea, 0x6bfb5fb1, 0x1f8d5d08, 0x56033046, 0xfc7b6bab};
static const uint32_t quarter_pi[PI_LIMBS] = {0xc4c6628b, 0x2168c234, 0xc90fdaa2};

static void multiply_limbs(int a_count, const smi_term *a, int b_count, const smi_term *b,
                           smi_term *product) {
    for (int j = 0; j < b_count; j++)
        product[j] = LIKE(a[0], 0);
    for (int i = 0; i < a_count; i++) {
        smi_term carry = LIKE(a[0], 0);
        for (int j = 0; j < b_count; j++) {
            smi_term sum = ADD(MULTIPLY_ADD(a[i], b[j], product[i + j]), carry);
            product[i + j] = AND(sum, UINT32_MAX);
            carry = SHIFT_RIGHT(sum, 32);
        }
        product[i + b_count] = carry;
    }
}

/* The fraction of a whole turn in an x of at least one half, after Payne and Hanek: only a window
 * of the digits of 2 / pi matters, since those before it give whole turns. */
static void turn_fraction(smi_term x, int limbs, smi_term *fraction) {
    smi_unpacked parts = smi_real_unpack(x);
    size_t length = x.dtype == SM_F64 ? SMI_COUNT(two_over_pi) : 10;
    smi_variable digits = smi_variable_table(x.shader, length, two_over_pi);
    smi_term start = AS(GREATER_OF(ADD(parts.exponent, 62), 0), SM_U32);
    smi_term first = SHIFT_RIGHT(start, 5), window[MOST_LIMBS];
    smi_term above = CAST(GET(AT(digits, first)), SM_U64);
    for (int i = 0; i < limbs; i++) {
        smi_term below = CAST(GET(AT(digits, ADD(first, i + 1))), SM_U64);
        smi_term both = OR(SHIFT_LEFT(above, 32), below);
        window[limbs - 1 - i] = SHIFT_RIGHT(SHIFT_LEFT(both, AND(start, 31)), 32);
        above = below;
    }
    smi_term mantissa[] = {AND(parts.mantissa, UINT32_MAX), SHIFT_RIGHT(parts.mantissa, 32)};
    multiply_limbs(x.dtype == SM_F64 ? 2 : 1, mantissa, limbs, window, fraction);
}

/* Takes the nearest multiple of pi / 2 from a positive x, and says which in two bits. */
static smi_term reduce(smi_term x, smi_term *quarters) {
    int limbs = x.dtype == SM_F64 ? MOST_LIMBS : MOST_LIMBS / 2;
    smi_term fraction[MOST_LIMBS + 2], pi[PI_LIMBS], angle[MOST_LIMBS + PI_LIMBS];
    turn_fraction(x, limbs, fraction);
    smi_term top = CAST(fraction[limbs - 1], SM_U32), is_past = UNEQUAL(AND(top, 1 << 29), 0);
    smi_term is_small = LESS(x, M_PI_4);
    *quarters = SELECT(NOT(is_small), SHIFT_RIGHT(ADD(top, 1 << 29), 30), 0);
    for (int i = 0; i < limbs; i++)
        fraction[i] = AND(SELECT(is_past, NOT(fraction[i]), fraction[i]),
                          i + 1 < limbs ? UINT32_MAX : UINT32_MAX >> 3);
    for (int i = 0; i < PI_LIMBS; i++)
        pi[i] = LIKE(fraction[0], quarter_pi[i]);
    multiply_limbs(PI_LIMBS, pi, limbs, fraction, angle);
    smi_term sum = LIKE(x, 0);
    for (int i = 0; i < limbs; i++)
        sum = MULTIPLY_ADD(CAST(CAST(angle[PI_LIMBS + i], SM_U32), x.dtype),
                           LIKE(x, ldexp(8, 32 * (i - limbs))), sum);
    return SELECT(is_small, x, smi_real_negate_if(is_past, sum));
}

/* The alternating sum of r^k / k! over k = first, first + 2 and so on, over r^first. */
static smi_term factorial_series(smi_term square, int first) {
    int count = square.dtype == SM_F64 ? 9 : 5;
    double terms[MOST_TERMS] = {-1.0 / (first * (first - 1))};
    for (int i = 1, k = first + 2; i < count; i++, k += 2)
        terms[i] = -terms[i - 1] / (k * (k - 1));
    return smi_real_polynomial(square, count, terms);
}

smi_term smi_real_sine(smi_term x, int quarter_turns) {
    smi_term quarters, r = reduce(smi_real_abs(x), &quarters), square = MULTIPLY(r, r);
    smi_term sine = MULTIPLY_ADD(factorial_series(square, 3), MULTIPLY(square, r), r);
    smi_term cosine = MULTIPLY_ADD(factorial_series(square, 2), square, 1);
    quarters = ADD(quarters, quarter_turns);
    smi_term result = SELECT(UNEQUAL(AND(quarters, 1), 0), cosine, sine);
    smi_term flips = UNEQUAL(AND(quarters, 2), 0);
    if (quarter_turns % 2 == 0)
        flips = XOR(flips, smi_real_is_negative(x));
    return SELECT(smi_real_is_finite(x), smi_real_negate_if(flips, result), (double)NAN);
}

/* The angle of (larger, smaller) is `*eighths` * pi / 4 and the result. */
static smi_term octant_angle(smi_term smaller, smi_term larger, smi_term *eighths) {
    smi_term damping = SELECT(GREATER(larger, 0x1p100), LIKE(larger, 0.25), 1);
    smi_term is_steep = GREATER(ADD(smaller, smaller), larger);
    smi_term a = MULTIPLY(smaller, damping), b = MULTIPLY(larger, damping);
    smi_term t = smi_real_divide(SELECT(is_steep, SUBTRACT(a, b), smaller),
                                 SELECT(is_steep, ADD(a, b), larger));
    smi_term is_diagonal = NOT(smi_real_is_finite(smaller));
    t = SELECT(NOT(OR(is_diagonal, smi_real_is_zero(smaller))), t, 0);
    t = SELECT(smi_real_is_finite(larger), t, 0);
    *eighths = CAST(OR(AND(is_steep, smi_real_is_finite(larger)), is_diagonal), SM_I32);

    int count = t.dtype == SM_F64 ? 26 : 11;
    double terms[MOST_TERMS];
    for (int i = 0; i < count; i++)
        terms[i] = (i % 2 ? 1.0 : -1.0) / (2 * i + 3);
    smi_term square = MULTIPLY(t, t);
    return MULTIPLY_ADD(smi_real_polynomial(square, count, terms), MULTIPLY(square, t), t);
}

smi_term smi_real_atan2(smi_term y, smi_term x) {
    smi_term is_tall = GREATER(smi_real_magnitude_bits(y), smi_real_magnitude_bits(x)), eighths;
    smi_term angle = octant_angle(smi_real_abs(SELECT(is_tall, x, y)),
                                  smi_real_abs(SELECT(is_tall, y, x)), &eighths);
    eighths = SELECT(is_tall, SUBTRACT(LIKE(eighths, 2), eighths), eighths);
    eighths = SELECT(smi_real_is_negative(x), SUBTRACT(LIKE(eighths, 4), eighths), eighths);
    angle = smi_real_negate_if(XOR(is_tall, smi_real_is_negative(x)), angle);
    /* pi / 4 in two parts, of which the first has exact multiples. */
    smi_term count = CAST(eighths, x.dtype);
    angle = MULTIPLY_ADD(count, LIKE(x, x.dtype == SM_F64 ? 0x1.1a62633145c07p-55 : 0x1.5110b4p-23),
                         angle);
    angle = MULTIPLY_ADD(count, LIKE(x, x.dtype == SM_F64 ? M_PI_4 : 0x1.921fbp-1), angle);
    return SELECT(OR(smi_real_is_nan(x), smi_real_is_nan(y)), LIKE(x, (double)NAN),
                  smi_real_with_sign(angle, y));
}
