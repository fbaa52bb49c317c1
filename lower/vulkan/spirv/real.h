/* Floating point on terms of f32 and f64, by the op table's rules.
 *
 * Vulkan promises little about its math library, and drivers use that room. So everything here is
 * built from sums, products, quotients and integer operations, and whatever concerns signs, zeros
 * and NaN looks at bits, which no driver simplifies.
 */
#ifndef SMI_LOWER_VULKAN_SPIRV_REAL_H
#define SMI_LOWER_VULKAN_SPIRV_REAL_H

#include "lower/vulkan/spirv/shader.h"

typedef struct {
    sm_dtype word, signed_word; /* the integers of the same width */
    int width, fraction_bits, bias;
    int64_t sign, infinity; /* as bits */
} smi_format;

smi_format smi_real_format(sm_dtype dtype);

/* A magnitude as mantissa * 2^exponent: a u64 with its top bit at `fraction_bits`, and an i32. */
typedef struct {
    smi_term mantissa, exponent;
} smi_unpacked;

/* In real.c. */
smi_term smi_real_bits(smi_term x);
smi_term smi_real_magnitude_bits(smi_term x);
smi_term smi_real_is_nan(smi_term x);
smi_term smi_real_is_finite(smi_term x);
smi_term smi_real_is_zero(smi_term x);
smi_term smi_real_is_negative(smi_term x); /* -0 too */
smi_term smi_real_abs(smi_term x);
smi_term smi_real_negate_if(smi_term condition, smi_term x);
smi_term smi_real_negate(smi_term x);
smi_term smi_real_with_sign(smi_term magnitude, smi_term sign);
smi_term smi_real_round(smi_term x); /* halves go to even */
smi_term smi_real_floor(smi_term x);
smi_term smi_real_rank(smi_term x); /* a signed integer that is ordered as x is, with -0 below 0 */
smi_term smi_real_extreme(bool greatest, smi_term a, smi_term b);
smi_term smi_real_polynomial(smi_term x, int count, const double *terms); /* lowest power first */
smi_term smi_real_top_bit(smi_term x);    /* of a u64, as an i32; -1 for 0 */
smi_unpacked smi_real_unpack(smi_term x); /* for a finite x other than 0 */

/* In exact.c: correctly rounded. */
smi_term smi_real_fma(smi_term a, smi_term b, smi_term c);
smi_term smi_real_divide(smi_term a, smi_term b);
smi_term smi_real_sqrt(smi_term x);
smi_term smi_real_remainder(smi_term a, smi_term b);

/* In exponential.c. */
smi_term smi_real_exp(smi_term x);
smi_term smi_real_expm1(smi_term x);
smi_term smi_real_tanh(smi_term x);
smi_term smi_real_erf(smi_term x);
smi_term smi_real_log(smi_term x);
smi_term smi_real_log1p(smi_term x);
smi_term smi_real_pow(smi_term x, smi_term y);

/* In trigonometry.c. */
smi_term smi_real_sine(smi_term x, int quarter_turns); /* sin(x + quarter_turns * pi / 2) */
smi_term smi_real_atan2(smi_term y, smi_term x);

#endif
