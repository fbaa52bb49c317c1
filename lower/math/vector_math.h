/* f32 arithmetic on whole vectors: the ops whose semantics C lacks, and the math functions.
 *
 * This file includes nothing and needs only GCC's or clang's vector extensions, so that generated
 * code can embed it and get the same bits. It must be built with -ffp-contract=off. Every lane is
 * computed alone and by the same steps, so a result never depends on the lane or the vector's
 * width. The polynomials in f32 are minimax fits; docs/numerics.md has the measured errors.
 */
#ifndef SMI_LOWER_MATH_VECTOR_MATH_H
#define SMI_LOWER_MATH_VECTOR_MATH_H

#if defined(__AVX512F__)
#define SMI_LANES 16
#elif defined(__AVX2__)
#define SMI_LANES 8
#else
#define SMI_LANES 4
#endif

#define SMI_LANEWISE static inline __attribute__((always_inline, unused))

typedef float smi_floats __attribute__((vector_size(4 * SMI_LANES)));
typedef int smi_ints __attribute__((vector_size(4 * SMI_LANES))); /* also a mask, of 0 and -1 */
typedef unsigned smi_words __attribute__((vector_size(4 * SMI_LANES)));
typedef unsigned short smi_halves __attribute__((vector_size(2 * SMI_LANES)));
typedef double smi_doubles __attribute__((vector_size(8 * SMI_LANES)));

#define SMI_SIGN_BIT 0x80000000U

/* Adding this leaves a small number's nearest integer in the low bits of the sum. */
#define SMI_ROUNDING_BIAS 0x1.8p23F

SMI_LANEWISE smi_floats smi_floats_splat(float value) {
    return value - (smi_floats){0}; /* a sum would lose the sign of -0 */
}

SMI_LANEWISE smi_floats smi_floats_load(const void *address) {
    smi_floats x;
    __builtin_memcpy(&x, address, sizeof x);
    return x;
}

SMI_LANEWISE void smi_floats_store(void *address, smi_floats x) {
    __builtin_memcpy(address, &x, sizeof x);
}

SMI_LANEWISE smi_words smi_words_select(smi_ints mask, smi_words yes, smi_words no) {
    return ((smi_words)mask & yes) | (~(smi_words)mask & no);
}

SMI_LANEWISE smi_floats smi_floats_select(smi_ints mask, smi_floats yes, smi_floats no) {
    return (smi_floats)smi_words_select(mask, (smi_words)yes, (smi_words)no);
}

SMI_LANEWISE int smi_mask_any(smi_ints mask) {
#if SMI_LANES == 16
    return __builtin_ia32_cvtd2mask512(mask);
#elif SMI_LANES == 8
    return __builtin_ia32_movmskps256((smi_floats)mask);
#else
    return mask[0] | mask[1] | mask[2] | mask[3];
#endif
}

SMI_LANEWISE smi_ints smi_floats_is_nan(smi_floats x) {
    return x != x; /* NOLINT(misc-redundant-expression) */
}

SMI_LANEWISE smi_floats smi_floats_abs(smi_floats x) {
    return (smi_floats)((smi_words)x & ~SMI_SIGN_BIT);
}

/* `magnitude` must have no sign of its own. */
SMI_LANEWISE smi_floats smi_floats_with_sign(smi_floats magnitude, smi_floats sign) {
    return (smi_floats)((smi_words)magnitude | ((smi_words)sign & SMI_SIGN_BIT));
}

/* a < b ? a : b, and a > b ? a : b. Both give b for NaN, as x86's instructions do. GCC and clang
 * share few of their AVX-512 built-ins, hence the assembly here and below. */
SMI_LANEWISE smi_floats smi_floats_lesser(smi_floats a, smi_floats b) {
#if SMI_LANES == 16
    __asm__("vminps %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
    return a;
#elif SMI_LANES == 8
    return __builtin_ia32_minps256(a, b);
#elif SMI_LANES == 4 && defined(__SSE2__)
    return __builtin_ia32_minps(a, b);
#else
    return smi_floats_select(a < b, a, b);
#endif
}

SMI_LANEWISE smi_floats smi_floats_greater(smi_floats a, smi_floats b) {
#if SMI_LANES == 16
    __asm__("vmaxps %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
    return a;
#elif SMI_LANES == 8
    return __builtin_ia32_maxps256(a, b);
#elif SMI_LANES == 4 && defined(__SSE2__)
    return __builtin_ia32_maxps(a, b);
#else
    return smi_floats_select(a > b, a, b);
#endif
}

/* The two orders differ only for zeros and NaN. The sign is set if both have it, and any other bit
 * if either has it, which keeps a NaN a NaN. */
SMI_LANEWISE smi_floats smi_floats_maximum(smi_floats a, smi_floats b) {
    smi_words one = (smi_words)smi_floats_greater(a, b);
    smi_words other = (smi_words)smi_floats_greater(b, a);
    return (smi_floats)((one | other) ^ ((one ^ other) & SMI_SIGN_BIT));
}

SMI_LANEWISE smi_floats smi_floats_minimum(smi_floats a, smi_floats b) {
    return (smi_floats)((smi_words)smi_floats_lesser(a, b) | (smi_words)smi_floats_lesser(b, a));
}

/* a * b + c, rounded once. Without an instruction for it, this calls libm. */
SMI_LANEWISE smi_floats smi_floats_fma(smi_floats a, smi_floats b, smi_floats c) {
#if SMI_LANES == 16
    return __builtin_ia32_vfmaddps512_mask(a, b, c, -1, 4 /* the current rounding */);
#elif SMI_LANES == 8 && defined(__FMA__)
    return __builtin_ia32_vfmaddps256(a, b, c);
#elif defined(__aarch64__)
    __asm__("fmla %0.4s, %1.4s, %2.4s" : "+w"(c) : "w"(a), "w"(b));
    return c;
#else
    for (int lane = 0; lane < SMI_LANES; lane++)
        c[lane] = __builtin_fmaf(a[lane], b[lane], c[lane]);
    return c;
#endif
}

/* a * b + c, rounded once where the processor can do that, and otherwise twice. */
SMI_LANEWISE smi_floats smi_floats_multiply_add(smi_floats a, smi_floats b, smi_floats c) {
#if defined(__FMA__) || defined(__aarch64__)
    return smi_floats_fma(a, b, c);
#else
    return a * b + c;
#endif
}

SMI_LANEWISE smi_floats smi_floats_sqrt(smi_floats x) {
#if SMI_LANES == 16
    __asm__("vsqrtps %1, %0" : "=v"(x) : "v"(x));
    return x;
#elif SMI_LANES == 8
    return __builtin_ia32_sqrtps256(x);
#elif defined(__SSE2__)
    return __builtin_ia32_sqrtps(x);
#elif defined(__aarch64__)
    __asm__("fsqrt %0.4s, %1.4s" : "=w"(x) : "w"(x));
    return x;
#else
    for (int lane = 0; lane < SMI_LANES; lane++)
        x[lane] = __builtin_sqrtf(x[lane]);
    return x;
#endif
}

SMI_LANEWISE smi_floats smi_floats_round(smi_floats x) {
    smi_floats magnitude = smi_floats_abs(x); /* from 2^23 on, every number is whole */
    smi_floats whole = smi_floats_with_sign((magnitude + 0x1p23F) - 0x1p23F, x);
    return smi_floats_select(magnitude < 0x1p23F, whole, x);
}

SMI_LANEWISE smi_floats smi_floats_floor(smi_floats x) {
    smi_floats nearest = smi_floats_round(x);
    return smi_floats_select(nearest > x, nearest - 1.0F, nearest);
}

/* Halves travel in the low 16 bits of a lane. GCC would widen and narrow a vector in pieces. */
SMI_LANEWISE smi_words smi_halves_widen(smi_halves narrow) {
#if SMI_LANES >= 8
    smi_words wide;
    __asm__("vpmovzxwd %1, %0" : "=v"(wide) : "v"(narrow));
    return wide;
#else
    return __builtin_convertvector(narrow, smi_words);
#endif
}

SMI_LANEWISE smi_halves smi_halves_narrow(smi_words wide) {
#if SMI_LANES == 16
    smi_halves narrow;
    __asm__("vpmovdw %1, %0" : "=v"(narrow) : "v"(wide));
    return narrow;
#else
    return __builtin_convertvector(wide, smi_halves);
#endif
}

SMI_LANEWISE smi_floats smi_floats_from_bf16(smi_words half) {
    return (smi_floats)(half << 16);
}

SMI_LANEWISE smi_words smi_floats_to_bf16(smi_floats x) {
    smi_words bits = (smi_words)x;
    smi_words rounded = (bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16;
    return smi_words_select(smi_floats_is_nan(x), bits >> 16 | 0x40U, rounded);
}

SMI_LANEWISE smi_floats smi_floats_from_f16(smi_words half) {
#if SMI_LANES >= 8 && defined(__F16C__)
    smi_floats x;
    __asm__("vcvtph2ps %1, %0" : "=v"(x) : "v"(smi_halves_narrow(half)));
    return x;
#else
    const unsigned rebias = (127 - 15) << 23;
    smi_ints magnitude = (smi_ints)(half & 0x7FFFU);
    smi_words normal = ((smi_words)magnitude << 13) + rebias;
    normal += (smi_words)(magnitude >= 0x7C00) & rebias;
    smi_floats subnormal = __builtin_convertvector(magnitude, smi_floats) * 0x1p-24F;
    return smi_floats_with_sign(smi_floats_select(magnitude < 0x400, subnormal, (smi_floats)normal),
                                (smi_floats)(half << 16));
#endif
}

SMI_LANEWISE smi_words smi_floats_to_f16(smi_floats x) {
#if SMI_LANES >= 8 && defined(__F16C__)
    smi_halves narrow;
    __asm__("vcvtps2ph $0, %1, %0" : "=v"(narrow) : "v"(x));
    return smi_halves_widen(narrow);
#else
    const unsigned rebias = (127 - 15) << 23;
    smi_floats magnitude = smi_floats_lesser(smi_floats_splat(0x1p16F), smi_floats_abs(x));
    smi_words bits = (smi_words)magnitude;
    smi_words normal = (bits - rebias + 0xFFFU + (bits >> 13 & 1U)) >> 13;
    /* The last place of a number near one half is worth the least f16. */
    smi_words subnormal = (smi_words)(magnitude + 0.5F) & 0x7FFU;
    smi_words half = smi_words_select(magnitude < 0x1p-14F, subnormal, normal);
    half = smi_words_select(smi_floats_is_nan(x), (bits >> 13 & 0x3FFU) | 0x7E00U, half);
    return half | ((smi_words)x >> 16 & 0x8000U);
#endif
}

/* Toward zero, to within [least, greatest]. NaN gives 0. */
SMI_LANEWISE smi_ints smi_floats_to_ints(smi_floats x, int least, int greatest) {
    smi_ints large = x >= (float)greatest;
    smi_floats bounded = smi_floats_greater(smi_floats_splat((float)least), x);
    bounded = (smi_floats)((smi_ints)bounded & ~(large | smi_floats_is_nan(x)));
    return __builtin_convertvector(bounded, smi_ints) | (large & greatest);
}

/* Horner's rule; the highest power comes first. */
SMI_LANEWISE smi_floats smi_floats_polynomial(smi_floats x, const float *terms, int count) {
    smi_floats sum = smi_floats_splat(terms[0]);
#pragma GCC unroll 16
    for (int term = 1; term < count; term++)
        sum = smi_floats_multiply_add(sum, x, smi_floats_splat(terms[term]));
    return sum;
}

#define SMI_POLYNOMIAL(x, ...)                                                                     \
    smi_floats_polynomial(x, (const float[]){__VA_ARGS__},                                         \
                          (int)(sizeof((const float[]){__VA_ARGS__}) / sizeof(float)))

/* sum + n log 2. The constant's first part is short, so that its product with n is exact. */
SMI_LANEWISE smi_floats smi_floats_add_log2_high(smi_floats sum, smi_floats n, float sign) {
    return smi_floats_multiply_add(n, smi_floats_splat(sign * 0x1.62e4p-1F), sum);
}

SMI_LANEWISE smi_floats smi_floats_add_log2_low(smi_floats sum, smi_floats n, float sign) {
    return smi_floats_multiply_add(n, smi_floats_splat(sign * 0x1.7f7d1cp-20F), sum);
}

/* exp(x) is 2^exponent * (1 + fraction). */
typedef struct {
    smi_floats fraction;
    smi_words exponent; /* right in the low 22 bits, in two's complement */
} smi_exponential;

SMI_LANEWISE smi_exponential smi_floats_split_exp(smi_floats x) {
    smi_floats biased = smi_floats_multiply_add(x, smi_floats_splat(1.44269502F),
                                                smi_floats_splat(SMI_ROUNDING_BIAS));
    smi_floats n = biased - SMI_ROUNDING_BIAS;
    smi_floats r = smi_floats_add_log2_low(smi_floats_add_log2_high(x, n, -1), n, -1);
    smi_floats rest =
        SMI_POLYNOMIAL(r, 0.00138706958F, 0.00836627185F, 0.0416674353F, 0.166665465F, 0.49999997F);
    return (smi_exponential){smi_floats_multiply_add(rest, r * r, r), (smi_words)biased};
}

/* For an exponent from -126 to 127, of which the low nine bits count. */
SMI_LANEWISE smi_floats smi_floats_power_of_two(smi_words exponent) {
    return (smi_floats)((exponent << 23) + (127U << 23));
}

SMI_LANEWISE smi_floats smi_floats_exp(smi_floats x) {
    /* Masked scores are common, and some processors stall on a product that underflows. */
    smi_words vanishes = (smi_words)(x < -104.0F);
    x = (smi_floats)((smi_words)smi_floats_lesser(smi_floats_splat(89.0F), x) & ~vanishes);
    smi_exponential parts = smi_floats_split_exp(x);
    /* Two factors reach subnormal results and infinity. */
    smi_words half = parts.exponent >> 1;
    smi_floats first = smi_floats_power_of_two(half);
    smi_floats second = smi_floats_power_of_two(parts.exponent - half);
    smi_floats result = smi_floats_multiply_add(parts.fraction, first, first) * second;
    return (smi_floats)((smi_words)result & ~vanishes);
}

SMI_LANEWISE smi_floats smi_floats_expm1(smi_floats x) {
    smi_floats bounded = smi_floats_lesser(smi_floats_splat(89.0F), x);
    smi_exponential parts =
        smi_floats_split_exp(smi_floats_greater(smi_floats_splat(-20.0F), bounded));
    /* Half of the result is computed, since 2^128 is no f32. */
    smi_floats scale = smi_floats_power_of_two(parts.exponent - 1U);
    smi_floats half = smi_floats_multiply_add(parts.fraction, scale, scale - 0.5F);
    return smi_floats_select(smi_floats_abs(x) < 0x1p-25F, x, half + half);
}

/* As t / (t + 2), with t = expm1(2|x|). From 9.1 on, that rounds to 1. */
SMI_LANEWISE smi_floats smi_floats_tanh(smi_floats x) {
    smi_floats magnitude = smi_floats_lesser(smi_floats_splat(10.0F), smi_floats_abs(x));
    smi_exponential parts = smi_floats_split_exp(magnitude + magnitude);
    smi_floats scale = smi_floats_power_of_two(parts.exponent);
    smi_floats t = smi_floats_multiply_add(parts.fraction, scale, scale - 1.0F);
    return smi_floats_with_sign(t / (t + 2.0F), x);
}

/* A positive x is 2^exponent * mantissa, with the mantissa between the roots of 1/2 and 2. */
typedef struct {
    smi_floats exponent, mantissa;
} smi_logarithm;

SMI_LANEWISE smi_logarithm smi_floats_split_log(smi_floats x) {
    const unsigned root_half = 0x3F3504F3U;
    smi_ints tiny = x < 0x1p-126F;
    smi_words bits = (smi_words)smi_floats_select(tiny, x * 0x1p23F, x) - root_half;
    return (smi_logarithm){
        __builtin_convertvector(((smi_ints)bits >> 23) - (tiny & 23), smi_floats),
        (smi_floats)((bits & 0x7FFFFFU) + root_half)};
}

/* log(x) + correction, where the correction is far smaller than the result. */
SMI_LANEWISE smi_floats smi_floats_log_plus(smi_floats x, smi_floats correction) {
    smi_logarithm parts = smi_floats_split_log(x);
    smi_floats n = parts.exponent, f = parts.mantissa - 1.0F;
    smi_floats rest =
        SMI_POLYNOMIAL(f, -0.0762286186F, 0.129084989F, -0.132446885F, 0.14181219F, -0.166087627F,
                       0.20002F, -0.250016004F, 0.333333254F, -0.499999881F);
    rest = smi_floats_multiply_add(rest, f * f, smi_floats_add_log2_low(correction, n, 1));
    smi_floats result = smi_floats_add_log2_high(rest + f, n, 1);
    result = smi_floats_select(x < __builtin_inff(), result, x);
    result = smi_floats_select(x == 0.0F, smi_floats_splat(-__builtin_inff()), result);
    return smi_floats_select(x < 0.0F, smi_floats_splat(__builtin_nanf("")), result);
}

SMI_LANEWISE smi_floats smi_floats_log(smi_floats x) {
    return smi_floats_log_plus(x, smi_floats_splat(0.0F));
}

/* What rounding took from 1 + x comes back through the logarithm's derivative. */
SMI_LANEWISE smi_floats smi_floats_log1p(smi_floats x) {
    smi_floats sum = x + 1.0F;
    smi_floats result = smi_floats_log_plus(sum, (x - (sum - 1.0F)) / sum);
    return smi_floats_select(x == 0.0F, x, result);
}

#define SMI_WIDEN(x) __builtin_convertvector(x, smi_doubles)

/* 2^(y log2 x) for x >= 0. The product can be as large as 150, so it is formed in f64, from Taylor
 * series that are good to 2^-36. */
SMI_LANEWISE smi_floats smi_floats_positive_pow(smi_floats x, smi_floats y) {
    const double log_of_2 = 0x1.62e42fefa39efp-1;
    smi_logarithm parts = smi_floats_split_log(x);
    smi_floats n = smi_floats_select(x < __builtin_inff(), parts.exponent, x);
    n = smi_floats_select(x == 0.0F, smi_floats_splat(-__builtin_inff()), n);
    smi_doubles m = SMI_WIDEN(parts.mantissa), s = (m - 1) / (m + 1), square = s * s;
    smi_doubles sum = square * (1.0 / 13) + 1.0 / 11; /* log m is 2 atanh s */
#pragma GCC unroll 5
    for (int power = 9; power > 0; power -= 2)
        sum = sum * square + 1.0 / power;
    smi_doubles t = SMI_WIDEN(y) * (s * sum * (2 / log_of_2) + SMI_WIDEN(n));

    smi_floats rough = __builtin_convertvector(t, smi_floats);
    smi_floats biased = rough + SMI_ROUNDING_BIAS;
    smi_doubles r = (t - SMI_WIDEN(biased - SMI_ROUNDING_BIAS)) * log_of_2;
    sum = r * (1.0 / 362880) + 1.0 / 40320;
#pragma GCC unroll 8
    for (int power = 7, factorial = 5040; power >= 0; factorial /= power ? power : 1, power--)
        sum = sum * r + 1.0 / factorial;
    smi_words half = (smi_words)biased >> 1;
    sum *= SMI_WIDEN(smi_floats_power_of_two(half));
    sum *= SMI_WIDEN(smi_floats_power_of_two((smi_words)biased - half));
    smi_floats result = __builtin_convertvector(sum, smi_floats);
    result = smi_floats_select(rough > 160.0F, smi_floats_splat(__builtin_inff()), result);
    return smi_floats_select(rough < -160.0F, smi_floats_splat(0.0F), result);
}

/* With C's special cases. Squares, and the first powers in their gradients, are by far the most
 * common, and skip the rest. */
SMI_LANEWISE smi_floats smi_floats_pow(smi_floats x, smi_floats y) {
    smi_ints is_easy = (y == 1.0F) | (y == 2.0F);
    smi_floats easy = smi_floats_select(y == 1.0F, x, x * x);
    if (!smi_mask_any(~is_easy))
        return easy;
    smi_floats magnitude = smi_floats_abs(x), result = smi_floats_positive_pow(magnitude, y);
    smi_ints is_whole = smi_floats_round(y) == y;
    smi_ints is_odd = is_whole & (smi_floats_round(y * 0.5F) != y * 0.5F);
    smi_ints is_one = (y == 0.0F) | (x == 1.0F) | ((magnitude == 1.0F) & is_whole);
    result = smi_floats_select(is_one, smi_floats_splat(1.0F), result);
    result = smi_floats_select(is_odd, smi_floats_with_sign(smi_floats_abs(result), x), result);
    smi_ints is_complex = (x < 0.0F) & (x > -__builtin_inff()) & ~is_whole;
    result = smi_floats_select(is_complex, smi_floats_splat(__builtin_nanf("")), result);
    return smi_floats_select(is_easy, easy, result);
}

/* An odd polynomial below 1, and 1 - exp(a polynomial) from there to 4, where that rounds to 1. */
SMI_LANEWISE smi_floats smi_floats_erf(smi_floats x) {
    smi_floats magnitude = smi_floats_lesser(smi_floats_splat(4.0F), smi_floats_abs(x));
    smi_floats rest =
        SMI_POLYNOMIAL(magnitude * magnitude, 7.80690316e-05F, -0.00079978531F, 0.0051871622F,
                       -0.0268533472F, 0.112835787F, -0.37612626F, 0.128379166F);
    smi_floats near = smi_floats_multiply_add(rest, magnitude, magnitude);
    smi_exponential parts = smi_floats_split_exp(
        SMI_POLYNOMIAL(magnitude - 1.0F, 9.6969874e-05F, -0.00150612753F, 0.0094845295F,
                       -0.0412792936F, -0.843168676F, -2.63896298F, -1.84960556F));
    smi_floats scale = smi_floats_power_of_two(parts.exponent);
    smi_floats far = 1.0F - smi_floats_multiply_add(parts.fraction, scale, scale);
    return smi_floats_with_sign(smi_floats_select(magnitude >= 1.0F, far, near), x);
}

/* Past this magnitude, sine and cosine are left to libm. */
#define SMI_TRIGONOMETRY_LIMIT 0x1p20F

/* sin(x + quarters * pi / 2). The argument is reduced in f64, by two parts of pi / 2 of which the
 * first is short enough for an exact product. */
SMI_LANEWISE smi_floats smi_floats_turned_sine(smi_floats x, unsigned quarters) {
    smi_doubles wide = SMI_WIDEN(x);
    smi_doubles n = (wide * 0x1.45f306dc9c883p-1 + 0x1.8p52) - 0x1.8p52;
    smi_floats r = __builtin_convertvector((wide - n * 0x1.921fb544p0) - n * 0x1.0b4611a626331p-34,
                                           smi_floats);
    smi_words turn =
        (smi_words)(__builtin_convertvector(n, smi_floats) + SMI_ROUNDING_BIAS) + quarters;
    smi_floats square = r * r;
    smi_floats sine = smi_floats_multiply_add(
        SMI_POLYNOMIAL(square, -0.000195179076F, 0.00833218731F, -0.166666552F), square * r, r);
    smi_floats cosine =
        SMI_POLYNOMIAL(square, 2.44323364e-05F, -0.00138873095F, 0.0416666456F, -0.5F, 1.0F);
    smi_floats result = smi_floats_select((turn & 1U) != 0, cosine, sine);
    result = (smi_floats)((smi_words)result ^ (turn >> 1 << 31));

    smi_ints huge = smi_floats_abs(x) > SMI_TRIGONOMETRY_LIMIT;
    int any = smi_mask_any(huge);
    for (int lane = 0; any && lane < SMI_LANES; lane++)
        if (huge[lane])
            result[lane] = quarters ? __builtin_cosf(x[lane]) : __builtin_sinf(x[lane]);
    return result;
}

SMI_LANEWISE smi_floats smi_floats_sin(smi_floats x) {
    return smi_floats_select(x == 0.0F, x, smi_floats_turned_sine(x, 0));
}

SMI_LANEWISE smi_floats smi_floats_cos(smi_floats x) {
    return smi_floats_turned_sine(x, 1);
}

#endif
