/* Elementwise ops, which broadcast and promote their operands. The rules in <stepmark/ops.h> apply.
 */
#ifndef STEPMARK_OPS_ELEMENTWISE_H
#define STEPMARK_OPS_ELEMENTWISE_H

#include <stepmark/core.h>

SM_BEGIN_DECLARATIONS

/* The dtype that two dtypes promote to, or SM_NO_DTYPE if either is none. An integer with a float
 * gives the float, f16 with bf16 gives f32, and u64 with a signed integer
 * gives f64. A tensor of rank 0 promotes like any other. */
SM_API sm_dtype sm_result_type(sm_dtype a, sm_dtype b);

/* Rounds to nearest even. A float goes to an integer toward zero, saturating, and NaN to 0. An
 * integer wraps into a narrower one. Anything goes to bool as x != 0. */
SM_API sm_tensor sm_astype(sm_tensor x, sm_dtype dtype);

/* The same bits as another number of the same width. */
SM_API sm_tensor sm_bitcast(sm_tensor x, sm_dtype dtype);

/* Arithmetic on numbers. Integers wrap. */
SM_API sm_tensor sm_positive(sm_tensor x);
SM_API sm_tensor sm_negative(sm_tensor x);
SM_API sm_tensor sm_abs(sm_tensor x);
SM_API sm_tensor sm_sign(sm_tensor x);
SM_API sm_tensor sm_square(sm_tensor x);
SM_API sm_tensor sm_add(sm_tensor a, sm_tensor b);
SM_API sm_tensor sm_subtract(sm_tensor a, sm_tensor b);
SM_API sm_tensor sm_multiply(sm_tensor a, sm_tensor b);

/* The quotient rounded down, and what is left, with the sign of `b`. For integers, both are 0 where
 * `b` is. */
SM_API sm_tensor sm_floor_divide(sm_tensor a, sm_tensor b);
SM_API sm_tensor sm_remainder(sm_tensor a, sm_tensor b);

/* An integer to a negative power is 0, unless it is 1 or -1. */
SM_API sm_tensor sm_pow(sm_tensor a, sm_tensor b);

/* To a whole number, in the dtype of `x`. sm_round takes halves to even. */
SM_API sm_tensor sm_floor(sm_tensor x);
SM_API sm_tensor sm_ceil(sm_tensor x);
SM_API sm_tensor sm_trunc(sm_tensor x);
SM_API sm_tensor sm_round(sm_tensor x);

/* NaN if either operand is. */
SM_API sm_tensor sm_maximum(sm_tensor a, sm_tensor b);
SM_API sm_tensor sm_minimum(sm_tensor a, sm_tensor b);

/* `x`, limited to [low, high], in its own dtype, unless it is an integer and a bound is a float.
 * Where low > high the result is `high`. */
SM_API sm_tensor sm_clip(sm_tensor x, sm_tensor low, sm_tensor high);

/* Functions of floats. They take bools and integers too, as f32. */
SM_API sm_tensor sm_divide(sm_tensor a, sm_tensor b);
SM_API sm_tensor sm_reciprocal(sm_tensor x);
SM_API sm_tensor sm_sqrt(sm_tensor x);
SM_API sm_tensor sm_rsqrt(sm_tensor x);
SM_API sm_tensor sm_exp(sm_tensor x);
SM_API sm_tensor sm_expm1(sm_tensor x);
SM_API sm_tensor sm_log(sm_tensor x);
SM_API sm_tensor sm_log1p(sm_tensor x);
SM_API sm_tensor sm_log2(sm_tensor x);
SM_API sm_tensor sm_log10(sm_tensor x);
SM_API sm_tensor sm_sin(sm_tensor x);
SM_API sm_tensor sm_cos(sm_tensor x);
SM_API sm_tensor sm_tan(sm_tensor x);
SM_API sm_tensor sm_asin(sm_tensor x);
SM_API sm_tensor sm_acos(sm_tensor x);
SM_API sm_tensor sm_atan(sm_tensor x);
SM_API sm_tensor sm_sinh(sm_tensor x);
SM_API sm_tensor sm_cosh(sm_tensor x);
SM_API sm_tensor sm_tanh(sm_tensor x);
SM_API sm_tensor sm_asinh(sm_tensor x);
SM_API sm_tensor sm_acosh(sm_tensor x);
SM_API sm_tensor sm_atanh(sm_tensor x);
SM_API sm_tensor sm_erf(sm_tensor x);
SM_API sm_tensor sm_atan2(sm_tensor y, sm_tensor x);
SM_API sm_tensor sm_hypot(sm_tensor a, sm_tensor b);
SM_API sm_tensor sm_logaddexp(sm_tensor a, sm_tensor b);
SM_API sm_tensor sm_copysign(sm_tensor magnitude, sm_tensor sign);
SM_API sm_tensor sm_nextafter(sm_tensor from, sm_tensor toward);

/* a * b + c, rounded once. */
SM_API sm_tensor sm_fma(sm_tensor a, sm_tensor b, sm_tensor c);

/* Tests and comparisons of any dtype, which give bool. Integers always compare exactly. */
SM_API sm_tensor sm_isnan(sm_tensor x);
SM_API sm_tensor sm_isinf(sm_tensor x);
SM_API sm_tensor sm_isfinite(sm_tensor x);
SM_API sm_tensor sm_signbit(sm_tensor x);
SM_API sm_tensor sm_equal(sm_tensor a, sm_tensor b);
SM_API sm_tensor sm_not_equal(sm_tensor a, sm_tensor b);
SM_API sm_tensor sm_less(sm_tensor a, sm_tensor b);
SM_API sm_tensor sm_less_equal(sm_tensor a, sm_tensor b);
SM_API sm_tensor sm_greater(sm_tensor a, sm_tensor b);
SM_API sm_tensor sm_greater_equal(sm_tensor a, sm_tensor b);

/* These give bool, and take any non-zero element as true. */
SM_API sm_tensor sm_logical_not(sm_tensor x);
SM_API sm_tensor sm_logical_and(sm_tensor a, sm_tensor b);
SM_API sm_tensor sm_logical_or(sm_tensor a, sm_tensor b);
SM_API sm_tensor sm_logical_xor(sm_tensor a, sm_tensor b);

/* `a` where `condition` is not zero, and `b` elsewhere. An element that is not chosen stays out of
 * the gradient of the elementwise ops that made it, even if it is NaN or infinite. */
SM_API sm_tensor sm_where(sm_tensor condition, sm_tensor a, sm_tensor b);

/* On bools and integers. */
SM_API sm_tensor sm_bitwise_invert(sm_tensor x);
SM_API sm_tensor sm_bitwise_and(sm_tensor a, sm_tensor b);
SM_API sm_tensor sm_bitwise_or(sm_tensor a, sm_tensor b);
SM_API sm_tensor sm_bitwise_xor(sm_tensor a, sm_tensor b);

/* On integers. A count that is negative, or the width or more, shifts every bit out. Signed
 * integers shift right arithmetically. */
SM_API sm_tensor sm_bitwise_left_shift(sm_tensor x, sm_tensor count);
SM_API sm_tensor sm_bitwise_right_shift(sm_tensor x, sm_tensor count);

SM_END_DECLARATIONS

#endif
