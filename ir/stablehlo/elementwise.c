/* The elementwise ops in StableHLO. Wherever its specification leaves a case open (division by
 * zero, a shift past the width, a float that no integer holds), the op table's answer is spelled
 * out. It has no erf, fma or Philox of this layout, so those are composed. */
#include "ir/stablehlo/emitter.h"

#include <math.h>

typedef smi_hlo_value value;

static int width_of(sm_dtype dtype) {
    return 8 * (int)sm_dtype_size(dtype);
}

static value bitcast(smi_hlo *out, value x, sm_dtype dtype) {
    return smi_hlo_plain(out, "bitcast_convert", 1, &x, smi_hlo_as(x, dtype));
}

static value convert(smi_hlo *out, value x, sm_dtype dtype) {
    if (dtype == SM_BOOL && x.dtype != SM_BOOL)
        return smi_hlo_test(out, x, "NE", 0);
    if (!smi_dtype_in(x.dtype, SMI_FLOAT) || !smi_dtype_in(dtype, SMI_INTEGER))
        return smi_hlo_convert(out, x, dtype);
    x = smi_hlo_widen(out, x);
    bool is_signed = smi_dtype_in(dtype, SMI_SIGNED);
    double end = ldexp(1, width_of(dtype) - is_signed);
    value whole = smi_hlo_convert(out, x, dtype);
    whole = smi_hlo_replace(out, whole, smi_hlo_test(out, x, "GE", end), smi_bits_highest(dtype));
    whole = smi_hlo_replace(out, whole, smi_hlo_test(out, x, "LE", is_signed ? -end : 0),
                            smi_bits_lowest(dtype));
    return smi_hlo_replace(out, whole, smi_hlo_compare(out, x, "NE", x), 0);
}

/* erf(x) = 2 x g(x) (1 + z/3 (1 + z/5 (1 + ...))), where z = 2 x^2 and g = exp(-x^2) / sqrt(pi),
 * has no cancellation. Further out, erfc(x) = g(x) / (x + (1/2) / (x + (2/2) / (x + ...)))
 * converges sooner. Each is cut off where, at the crossover, the rest is below the dtype's
 * roundoff. */
static value error_function(smi_hlo *out, value x) {
    const double crossover = 1.5;
    const int terms = x.dtype == SM_F64 ? 25 : 15, fractions = x.dtype == SM_F64 ? 80 : 16;
    value size = smi_hlo_unary(out, "abs", x), square = smi_hlo_binary(out, "multiply", x, x);
    value bell = smi_hlo_unary(out, "exponential", smi_hlo_unary(out, "negate", square));
    bell = smi_hlo_with(out, "multiply", bell, M_2_SQRTPI);

    value one = smi_hlo_number(out, x, 1), series = one, fraction = size;
    for (int n = terms; n > 0; n--) {
        value ratio = smi_hlo_with(out, "multiply", square, 2.0 / (2 * n + 1));
        series = smi_hlo_binary(out, "add", one, smi_hlo_binary(out, "multiply", ratio, series));
    }
    value near = smi_hlo_binary(out, "multiply", smi_hlo_binary(out, "multiply", bell, series), x);
    for (int n = fractions; n > 0; n--) {
        fraction = smi_hlo_binary(out, "divide", smi_hlo_number(out, x, n / 2.0), fraction);
        fraction = smi_hlo_binary(out, "add", size, fraction);
    }
    value tail = smi_hlo_with(out, "multiply", smi_hlo_binary(out, "divide", bell, fraction), 0.5);
    value far = smi_hlo_binary(out, "subtract", one, tail);
    far = smi_hlo_binary(out, "multiply", smi_hlo_unary(out, "sign", x), far);
    return smi_hlo_select(out, smi_hlo_test(out, size, "LT", crossover), near, far);
}

/* StableHLO's own maximum is IEEE's, as the op table's is. XLA's CPU compiler, with its default
 * options, nevertheless drops a NaN and confuses the zeros. */
static value float_extreme(smi_hlo *out, bool is_maximum, value a, value b) {
    sm_dtype bits = a.dtype == SM_F64 ? SM_U64 : SM_U32;
    value tie = bitcast(out, a, bits);
    tie = smi_hlo_binary(out, is_maximum ? "and" : "or", tie, bitcast(out, b, bits));
    tie = bitcast(out, tie, a.dtype);
    value wins = smi_hlo_compare(out, a, is_maximum ? "GT" : "LT", b);
    wins = smi_hlo_binary(out, "or", wins, smi_hlo_compare(out, a, "NE", a));
    value winner = smi_hlo_select(out, wins, a, b);
    return smi_hlo_select(out, smi_hlo_compare(out, a, "EQ", b), tie, winner);
}

static value integer_division(smi_hlo *out, smi_op op, value a, value b) {
    value by_zero = smi_hlo_test(out, b, "EQ", 0), by_minus_one = by_zero;
    value divisor = smi_hlo_replace(out, b, by_zero, 1);
    bool is_signed = smi_dtype_in(a.dtype, SMI_SIGNED);
    if (is_signed) {
        by_minus_one = smi_hlo_test(out, b, "EQ", -1);
        divisor = smi_hlo_replace(out, divisor, by_minus_one, 1);
    }
    if (op == SMI_OP_REMAINDER)
        return smi_hlo_binary(out, "remainder", a, divisor);
    value quotient = smi_hlo_binary(out, "divide", a, divisor);
    if (is_signed)
        quotient = smi_hlo_select(out, by_minus_one, smi_hlo_unary(out, "negate", a), quotient);
    return smi_hlo_replace(out, quotient, by_zero, 0);
}

/* By squaring, over every bit of the exponent, so that it wraps as the op table says. */
static value integer_power(smi_hlo *out, value base, value exponent) {
    value one = smi_hlo_number(out, base, 1), power = one, square = base, rest = exponent;
    for (int bit = 0; bit < width_of(base.dtype); bit++) {
        value is_set = smi_hlo_compare(out, smi_hlo_binary(out, "and", rest, one), "EQ", one);
        power = smi_hlo_binary(out, "multiply", power, smi_hlo_select(out, is_set, square, one));
        square = smi_hlo_binary(out, "multiply", square, square);
        rest = smi_hlo_binary(out, "shift_right_logical", rest, one);
    }
    if (!smi_dtype_in(base.dtype, SMI_SIGNED))
        return power;
    value is_fraction = smi_hlo_compare(out, smi_hlo_unary(out, "abs", base), "NE", one);
    is_fraction = smi_hlo_binary(out, "and", is_fraction, smi_hlo_test(out, exponent, "LT", 0));
    return smi_hlo_replace(out, power, is_fraction, 0);
}

static value shift(smi_hlo *out, smi_op op, value x, value count) {
    int width = width_of(x.dtype);
    bool is_signed = smi_dtype_in(x.dtype, SMI_SIGNED);
    value is_past = smi_hlo_test(out, count, "GE", width);
    if (is_signed)
        is_past = smi_hlo_binary(out, "or", is_past, smi_hlo_test(out, count, "LT", 0));
    if (op == SMI_OP_SHIFT_RIGHT && is_signed)
        return smi_hlo_binary(out, "shift_right_arithmetic", x,
                              smi_hlo_replace(out, count, is_past, (uint64_t)width - 1));
    const char *name = op == SMI_OP_SHIFT_LEFT ? "shift_left" : "shift_right_logical";
    return smi_hlo_replace(out, smi_hlo_binary(out, name, x, count), is_past, 0);
}

/* The leading 26 bits of an f64, and the rest. */
static void split(smi_hlo *out, value x, value halves[2]) {
    value bits = bitcast(out, x, SM_U64);
    bits = smi_hlo_binary(out, "and", bits, smi_hlo_constant(out, bits, UINT64_MAX << 27));
    halves[0] = bitcast(out, bits, SM_F64);
    halves[1] = smi_hlo_binary(out, "subtract", x, halves[0]);
}

/* What rounding took from `sum`, which is a + b (Knuth's two-sum). */
static value sum_error(smi_hlo *out, value a, value b, value sum) {
    value from_b = smi_hlo_binary(out, "subtract", sum, a);
    value from_a = smi_hlo_binary(out, "subtract", sum, from_b);
    value error = smi_hlo_binary(out, "subtract", a, from_a);
    return smi_hlo_binary(out, "add", error, smi_hlo_binary(out, "subtract", b, from_b));
}

/* The product of two f32s is exact in f64. That of two f64s is added up from partial products, with
 * the plain expression left to say what sign a zero has and what an overflow gives. */
static value fused_multiply_add(smi_hlo *out, const value *operands) {
    value wide[3], a[2], b[2];
    for (int i = 0; i < 3; i++)
        wide[i] = smi_hlo_convert(out, operands[i], SM_F64);
    value plain =
        smi_hlo_binary(out, "add", smi_hlo_binary(out, "multiply", wide[0], wide[1]), wide[2]);
    if (operands[0].dtype != SM_F64)
        return smi_hlo_convert(out, plain, operands[0].dtype);
    split(out, wide[0], a);
    split(out, wide[1], b);
    value leading = smi_hlo_binary(out, "multiply", a[0], b[0]);
    value sum = smi_hlo_binary(out, "add", leading, wide[2]);
    value error = sum_error(out, leading, wide[2], sum);
    for (int part = 1; part < 4; part++) {
        value product = smi_hlo_binary(out, "multiply", a[part / 2], b[part % 2]);
        value next = smi_hlo_binary(out, "add", sum, product);
        error = smi_hlo_binary(out, "add", error, sum_error(out, sum, product, next));
        sum = next;
    }
    sum = smi_hlo_binary(out, "add", sum, error);
    value is_plain = smi_hlo_compare(out, sum, "NE", sum);
    is_plain = smi_hlo_binary(out, "or", is_plain, smi_hlo_compare(out, sum, "EQ", plain));
    return smi_hlo_select(out, is_plain, plain, sum);
}

/* Each 32-bit word lies in a u64, where its products fit. */
static value philox(smi_hlo *out, const value *operands, sm_dtype dtype) {
    static const uint64_t multipliers[] = {0xd2511f53, 0xcd9e8d57};
    static const uint64_t increments[] = {0x9e3779b9, 0xbb67ae85};
    enum { ROUNDS = 10, KEY = 4 };
    value mask = smi_hlo_constant(out, operands[0], UINT32_MAX);
    value half = smi_hlo_constant(out, mask, 32), words[6], multiplier[2], increment[2];
    for (int i = 0; i < 3; i++) {
        words[2 * i] = smi_hlo_binary(out, "and", operands[i], mask);
        words[2 * i + 1] = smi_hlo_binary(out, "shift_right_logical", operands[i], half);
    }
    for (int i = 0; i < 2; i++) {
        multiplier[i] = smi_hlo_constant(out, mask, multipliers[i]);
        increment[i] = smi_hlo_constant(out, mask, increments[i]);
    }
    for (int round = 0; round < ROUNDS; round++) {
        value products[2];
        for (int i = 0; i < 2; i++)
            products[i] = smi_hlo_binary(out, "multiply", words[2 * i], multiplier[i]);
        for (int i = 0; i < 2; i++) {
            value mixed = smi_hlo_binary(out, "shift_right_logical", products[1 - i], half);
            mixed = smi_hlo_binary(out, "xor", mixed, words[2 * i + 1]);
            words[2 * i] = smi_hlo_binary(out, "xor", mixed, words[KEY + i]);
            words[2 * i + 1] = smi_hlo_binary(out, "and", products[1 - i], mask);
            value key = smi_hlo_binary(out, "add", words[KEY + i], increment[i]);
            words[KEY + i] = smi_hlo_binary(out, "and", key, mask);
        }
    }
    if (dtype == SM_U32)
        return smi_hlo_convert(out, words[0], dtype);
    return smi_hlo_binary(out, "or", words[0], smi_hlo_binary(out, "shift_left", words[1], half));
}

/* `x` holds no half type, unless the op only moves bits. */
static value compute(smi_hlo *out, smi_op op, const value *x, sm_dtype dtype) {
    bool is_float = smi_dtype_in(x[0].dtype, SMI_FLOAT);
    const char *name = smi_ops[op].name;
    switch (op) {
    case SMI_OP_CONVERT: return convert(out, x[0], dtype);
    case SMI_OP_BITCAST: return bitcast(out, x[0], dtype);
    case SMI_OP_ABS:
        return smi_dtype_in(dtype, SMI_UNSIGNED) ? x[0] : smi_hlo_unary(out, name, x[0]);
    case SMI_OP_NEGATE:
    case SMI_OP_NOT:
    case SMI_OP_FLOOR:
    case SMI_OP_SQRT:
    case SMI_OP_LOG:
    case SMI_OP_TANH: return smi_hlo_unary(out, name, x[0]);
    case SMI_OP_ROUND: return smi_hlo_unary(out, "round_nearest_even", x[0]);
    case SMI_OP_EXP: return smi_hlo_unary(out, "exponential", x[0]);
    case SMI_OP_EXPM1: return smi_hlo_unary(out, "exponential_minus_one", x[0]);
    case SMI_OP_LOG1P: return smi_hlo_unary(out, "log_plus_one", x[0]);
    case SMI_OP_SIN: return smi_hlo_unary(out, "sine", x[0]);
    case SMI_OP_COS: return smi_hlo_unary(out, "cosine", x[0]);
    case SMI_OP_ERF: return error_function(out, x[0]);
    case SMI_OP_ADD:
    case SMI_OP_SUBTRACT:
    case SMI_OP_MULTIPLY:
    case SMI_OP_ATAN2:
    case SMI_OP_AND:
    case SMI_OP_OR:
    case SMI_OP_XOR: return smi_hlo_binary(out, name, x[0], x[1]);
    case SMI_OP_MAXIMUM:
    case SMI_OP_MINIMUM:
        return is_float ? float_extreme(out, op == SMI_OP_MAXIMUM, x[0], x[1])
                        : smi_hlo_binary(out, name, x[0], x[1]);
    case SMI_OP_DIVIDE:
    case SMI_OP_REMAINDER:
        return is_float ? smi_hlo_binary(out, name, x[0], x[1])
                        : integer_division(out, op, x[0], x[1]);
    case SMI_OP_POW:
        return is_float ? smi_hlo_binary(out, "power", x[0], x[1]) : integer_power(out, x[0], x[1]);
    case SMI_OP_SHIFT_LEFT:
    case SMI_OP_SHIFT_RIGHT: return shift(out, op, x[0], x[1]);
    case SMI_OP_EQUAL: return smi_hlo_compare(out, x[0], "EQ", x[1]);
    case SMI_OP_LESS: return smi_hlo_compare(out, x[0], "LT", x[1]);
    case SMI_OP_LESS_EQUAL: return smi_hlo_compare(out, x[0], "LE", x[1]);
    case SMI_OP_SELECT: return smi_hlo_select(out, x[0], x[1], x[2]);
    case SMI_OP_FMA: return fused_multiply_add(out, x);
    case SMI_OP_PHILOX: return philox(out, x, dtype); SMI_STRUCTURAL_CASES break;
    }
    return x[0];
}

smi_hlo_value smi_hlo_elementwise(smi_hlo *out, smi_op op, const smi_hlo_value *operands,
                                  sm_dtype dtype) {
    if (op == SMI_OP_CONVERT || op == SMI_OP_BITCAST || op == SMI_OP_SELECT)
        return compute(out, op, operands, dtype);
    value wide[3] = {0};
    for (int i = 0; i < smi_ops[op].arity; i++)
        wide[i] = smi_hlo_widen(out, operands[i]);
    return smi_hlo_convert(out, compute(out, op, wide, dtype), dtype);
}
