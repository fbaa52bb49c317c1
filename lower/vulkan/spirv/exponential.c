/* Exponentials, logarithms and what derives from them, for f32 and f64 alike. The series are
 * Taylor's, cut off by the precision, apart from erf's, which are least-squares fits. */
#include "lower/vulkan/spirv/real.h"

#include <math.h>

enum { MOST_TERMS = 14 };

/* log 2 in two parts. The first is short, so that its product with an exponent is exact. */
static double log2_high(smi_term x) {
    return x.dtype == SM_F64 ? 0x1.62e42feep-1 : 0x1.62e4p-1;
}

static double log2_low(smi_term x) {
    return x.dtype == SM_F64 ? 0x1.a39ef35793c76p-33 : 0x1.7f7d1cp-20;
}

/* The unevaluated sum of a number and a far smaller one: twice the precision. */
typedef struct {
    smi_term high, low;
} pair;

static pair exact_sum(smi_term a, smi_term b) {
    smi_term sum = ADD(a, b), from_b = SUBTRACT(sum, a);
    return (pair){sum, ADD(SUBTRACT(a, SUBTRACT(sum, from_b)), SUBTRACT(b, from_b))};
}

static pair halves_of(smi_term x) {
    int64_t dropped = INT64_C(1) << (smi_real_format(x.dtype).fraction_bits / 2 + 1);
    smi_term high = AS(AND(smi_real_bits(x), -dropped), x.dtype);
    return (pair){high, SUBTRACT(x, high)};
}

static pair exact_product(smi_term a, smi_term b) {
    pair x = halves_of(a), y = halves_of(b);
    smi_term product = MULTIPLY(a, b);
    smi_term error = ADD(SUBTRACT(MULTIPLY(x.high, y.high), product), MULTIPLY(x.high, y.low));
    return (pair){product, MULTIPLY_ADD(x.low, y.low, MULTIPLY_ADD(x.low, y.high, error))};
}

static pair pair_product(pair a, pair b) {
    pair product = exact_product(a.high, b.high);
    product.low = MULTIPLY_ADD(a.high, b.low, MULTIPLY_ADD(a.low, b.high, product.low));
    return product;
}

static pair pair_sum(pair a, pair b) {
    pair sum = exact_sum(a.high, b.high);
    return exact_sum(sum.high, ADD(ADD(a.low, b.low), sum.low));
}

/* exp(x) is 2^exponent * (1 + first + rest). */
typedef struct {
    smi_term exponent; /* an i32 */
    smi_term first, rest;
} exponential;

/* `low` is a correction to x, or no term. */
static exponential split_exp(smi_term x, smi_term low) {
    smi_term n = smi_real_round(MULTIPLY(x, M_LOG2E));
    smi_term first = MULTIPLY_ADD(n, LIKE(x, -log2_high(x)), x), tail = MULTIPLY(n, -log2_low(x));
    if (low.id)
        tail = ADD(tail, low);
    smi_term r = ADD(first, tail);
    int count = x.dtype == SM_F64 ? 12 : 6;
    double terms[MOST_TERMS] = {0.5};
    for (int i = 1; i < count; i++)
        terms[i] = terms[i - 1] / (i + 2);
    smi_term rest = MULTIPLY_ADD(smi_real_polynomial(r, count, terms), MULTIPLY(r, r), tail);
    return (exponential){CAST(n, SM_I32), first, rest};
}

/* For the exponent of a normal number. */
static smi_term power_of_two(sm_dtype dtype, smi_term exponent) {
    smi_format format = smi_real_format(dtype);
    return AS(SHIFT_LEFT(CAST(ADD(exponent, format.bias), format.word), format.fraction_bits),
              dtype);
}

/* Two factors reach subnormal results and infinity. */
static smi_term scale(smi_term x, smi_term exponent) {
    smi_term half = SHIFT_RIGHT(exponent, 1);
    return MULTIPLY(MULTIPLY(x, power_of_two(x.dtype, half)),
                    power_of_two(x.dtype, SUBTRACT(exponent, half)));
}

/* Limits the magnitude of x. NaN becomes a number too. */
static smi_term bounded(smi_term x, double limit) {
    smi_term bits = LESSER_OF(smi_real_magnitude_bits(x), smi_real_bits(LIKE(x, limit)));
    return smi_real_with_sign(AS(bits, x.dtype), x);
}

/* Beyond this, exp is 0 or infinite. */
static double exp_limit(smi_term x) {
    return x.dtype == SM_F64 ? 750 : 105;
}

static smi_term keep_nan(smi_term x, smi_term result) {
    return SELECT(smi_real_is_nan(x), x, result);
}

/* Whether x * x is lost beside x. */
static smi_term is_tiny(smi_term x) {
    return LESS(smi_real_abs(x), ldexp(1, -2 - smi_real_format(x.dtype).fraction_bits));
}

smi_term smi_real_exp(smi_term x) {
    exponential parts = split_exp(bounded(x, exp_limit(x)), (smi_term){0});
    return keep_nan(x, scale(ADD(ADD(parts.first, parts.rest), 1), parts.exponent));
}

/* For an x whose exponential is far from both ends of the range. */
static smi_term moderate_expm1(smi_term x) {
    exponential parts = split_exp(x, (smi_term){0});
    smi_term factor = power_of_two(x.dtype, parts.exponent);
    return MULTIPLY_ADD(ADD(parts.first, parts.rest), factor, SUBTRACT(factor, 1));
}

smi_term smi_real_expm1(smi_term x) {
    smi_term result = SELECT(GREATER(x, 40), smi_real_exp(x), moderate_expm1(bounded(x, 40)));
    return keep_nan(x, SELECT(is_tiny(x), x, result));
}

smi_term smi_real_tanh(smi_term x) {
    smi_term t = moderate_expm1(MULTIPLY(smi_real_abs(bounded(x, 20)), 2));
    smi_term result = smi_real_with_sign(smi_real_divide(t, ADD(t, 2)), x);
    return keep_nan(x, SELECT(is_tiny(x), x, result));
}

/* x + x * near(x * x) below 1, and 1 - exp(far(x - 1)) from there to where that rounds to 1. */
smi_term smi_real_erf(smi_term x) {
    static const double near_f32[] = {0.128379166,   -0.376126269,    0.112835975,   -0.0268543288,
                                      0.00518931194, -0.000801885499, 7.88249711e-05};
    static const double near_f64[] = {
        0.12837916709551256,     -0.37612638903183543,    0.1128379167094513,
        -0.026866170643256995,   0.005223977607269946,    -0.0008548325982543225,
        0.00012055295112667001,  -1.4924740785377576e-05, 1.6447471190594618e-06,
        -1.6208829856810202e-07, 1.3721520406351094e-08,  -7.798543850549947e-10};
    static const double far_f32[] = {-1.84960551,  -2.63896752,    -0.843106967,   -0.0415639896,
                                     0.0100475101, -0.00201306503, 0.000290075427, -2.17903213e-05};
    static const double far_f64[] = {
        -1.8496055099332482,     -2.6389675142347744,     -0.8431072563594868,
        -0.04156109802356125,    0.010033825163216803,    -0.001977901117529822,
        0.00023731604488850123,  2.6297375124214334e-05,  -2.720095113932413e-05,
        9.67405896444351e-06,    -2.134585285128484e-06,  2.0671940943277644e-07,
        5.7010203325599016e-08,  -3.3013941449174867e-08, 8.419664887250823e-09,
        -1.3019201033622317e-09, 1.1756291244225365e-10,  -4.7841387941070134e-12};
    bool is_f64 = x.dtype == SM_F64;
    smi_term size = smi_real_abs(bounded(x, is_f64 ? 6 : 4));
    smi_term square = MULTIPLY(size, size), excess = SUBTRACT(size, 1);
    smi_term near = is_f64 ? smi_real_polynomial(square, SMI_COUNT(near_f64), near_f64)
                           : smi_real_polynomial(square, SMI_COUNT(near_f32), near_f32);
    smi_term far = is_f64 ? smi_real_polynomial(excess, SMI_COUNT(far_f64), far_f64)
                          : smi_real_polynomial(excess, SMI_COUNT(far_f32), far_f32);
    exponential parts = split_exp(far, (smi_term){0});
    smi_term factor = power_of_two(x.dtype, parts.exponent);
    far = SUBTRACT(LIKE(x, 1), MULTIPLY_ADD(ADD(parts.first, parts.rest), factor, factor));
    smi_term result = SELECT(LESS(size, 1), MULTIPLY_ADD(near, size, size), far);
    return keep_nan(x, smi_real_with_sign(result, x));
}

/* A positive x is 2^n * (1 + f), where 1 + f is within a factor of the root of 2 from 1. */
typedef struct {
    smi_term n, f;
} logarithm;

static logarithm split_log(smi_term x) {
    smi_format format = smi_real_format(x.dtype);
    int64_t unit = INT64_C(1) << format.fraction_bits;
    int64_t root_half = (int64_t)smi_bits_from_double(x.dtype, M_SQRT1_2);
    smi_term bits = AS(x, format.signed_word), is_subnormal = LESS(bits, unit);
    bits = SUBTRACT(SELECT(is_subnormal, AS(CAST(bits, x.dtype), bits.dtype), bits), root_half);
    smi_term n = CAST(SHIFT_RIGHT(bits, format.fraction_bits), SM_I32);
    n = SELECT(is_subnormal, SUBTRACT(n, format.bias + format.fraction_bits - 1), n);
    return (logarithm){CAST(n, x.dtype),
                       SUBTRACT(AS(ADD(AND(bits, unit - 1), root_half), x.dtype), 1)};
}

/* log((1 + s) / (1 - s)) is the sum of 2 s^k / k over odd k. This is that sum from k = `first` on,
 * over s^first. */
static smi_term log_series(smi_term square, int first) {
    int count = square.dtype == SM_F64 ? 11 : 5;
    double terms[MOST_TERMS];
    for (int i = 0; i < count; i++)
        terms[i] = 2.0 / (first + 2 * i);
    return smi_real_polynomial(square, count, terms);
}

/* log(x) + correction, where the correction is far smaller than the result. */
static smi_term log_plus(smi_term x, smi_term correction) {
    logarithm parts = split_log(x);
    smi_term f = parts.f, s = DIVIDE(f, ADD(f, 2)), square = MULTIPLY(s, s);
    smi_term half_square = MULTIPLY(MULTIPLY(f, f), 0.5);
    smi_term small = MULTIPLY_ADD(parts.n, LIKE(x, log2_low(x)), correction);
    small = MULTIPLY_ADD(s, MULTIPLY_ADD(square, log_series(square, 3), half_square), small);
    smi_term result =
        MULTIPLY_ADD(parts.n, LIKE(x, log2_high(x)), SUBTRACT(f, SUBTRACT(half_square, small)));
    result = SELECT(smi_real_is_finite(x), result, x);
    result = SELECT(smi_real_is_negative(x), LIKE(x, (double)NAN), result);
    return SELECT(smi_real_is_zero(x), LIKE(x, -HUGE_VAL), result);
}

smi_term smi_real_log(smi_term x) {
    return log_plus(x, LIKE(x, 0));
}

/* What rounding took from 1 + x comes back through the logarithm's derivative. */
smi_term smi_real_log1p(smi_term x) {
    smi_term sum = ADD(x, 1);
    return SELECT(is_tiny(x), x, log_plus(sum, DIVIDE(SUBTRACT(x, SUBTRACT(sum, 1)), sum)));
}

/* The logarithm of a finite, positive x, with a dozen bits to spare. */
static pair precise_log(smi_term x) {
    logarithm parts = split_log(x);
    pair divisor = exact_sum(LIKE(x, 2), parts.f), s = {DIVIDE(parts.f, divisor.high)};
    pair back = exact_product(s.high, divisor.high);
    smi_term missing = SUBTRACT(SUBTRACT(parts.f, back.high), back.low);
    s.low = DIVIDE(SUBTRACT(missing, MULTIPLY(s.high, divisor.low)), divisor.high);

    pair square = pair_product(s, s);
    double thirds_error = x.dtype == SM_F64 ? 0x1.5555555555555p-55 : -0x1.555556p-26;
    smi_term rest = MULTIPLY_ADD(square.high, log_series(square.high, 5), thirds_error);
    pair cubic = pair_product(pair_product(square, s), exact_sum(LIKE(x, 2.0 / 3), rest));
    pair sum = pair_sum((pair){MULTIPLY(s.high, 2), MULTIPLY(s.low, 2)}, cubic);
    return pair_sum((pair){MULTIPLY(parts.n, log2_high(x)), MULTIPLY(parts.n, log2_low(x))}, sum);
}

/* x^y for a finite, positive x. The last sum is almost exact, so an exact power comes out so. */
static smi_term positive_power(smi_term x, smi_term y) {
    pair logarithm_of_x = precise_log(x);
    y = bounded(y, 0x1p70); /* enough to overflow with any x but 1 */
    pair product = exact_product(logarithm_of_x.high, y);
    smi_term low = bounded(MULTIPLY_ADD(logarithm_of_x.low, y, product.low), 0x1p-10);
    exponential parts = split_exp(bounded(product.high, exp_limit(x)), low);
    pair leading = exact_sum(LIKE(x, 1), parts.first);
    return scale(ADD(leading.high, ADD(leading.low, parts.rest)), parts.exponent);
}

static smi_term is_whole(smi_term x) {
    return EQUAL(smi_real_bits(smi_real_round(x)), smi_real_bits(x));
}

smi_term smi_real_pow(smi_term x, smi_term y) {
    smi_term size = smi_real_abs(x), is_zero = smi_real_is_zero(x);
    smi_term is_extreme = OR(is_zero, NOT(smi_real_is_finite(x)));
    smi_term extreme = SELECT(EQUAL(is_zero, smi_real_is_negative(y)), LIKE(x, HUGE_VAL), 0);
    smi_term result = SELECT(is_extreme, extreme, positive_power(size, y));
    smi_term is_odd = AND(is_whole(y), NOT(is_whole(MULTIPLY(y, 0.5))));
    result = smi_real_negate_if(AND(smi_real_is_negative(x), is_odd), result);
    smi_term is_complex = AND(smi_real_is_negative(x), NOT(OR(is_extreme, is_whole(y))));
    result = keep_nan(x, keep_nan(y, SELECT(is_complex, LIKE(x, (double)NAN), result)));
    return SELECT(OR(smi_real_is_zero(y), EQUAL(x, 1)), LIKE(x, 1), result);
}
