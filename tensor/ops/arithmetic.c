/* Arithmetic, rounding, and the ops on a float's sign and bits. */
#include "tensor/ops/frame.h"

#include <stepmark/ops.h>

static smi_node *identity(smi_builder *builder, smi_node *x) {
    (void)builder;
    return x;
}

static smi_node *square(smi_builder *builder, smi_node *x) {
    return smi_multiply(builder, x, x);
}

static smi_node *reciprocal_root(smi_builder *builder, smi_node *x) {
    return smi_reciprocal(builder, smi_unary(builder, SMI_OP_SQRT, x));
}

static smi_node *below_zero(smi_builder *builder, smi_node *x) {
    return smi_binary_constant(builder, SMI_OP_LESS, x, 0);
}

static smi_node *signum(smi_builder *builder, smi_node *x) {
    /* Starting from |x| leaves a NaN as it is, and makes both zeros +0. */
    smi_node *magnitude = smi_unary(builder, SMI_OP_ABS, smi_stop_gradient(builder, x));
    smi_node *positive = smi_binary(builder, SMI_OP_LESS, smi_constant_like(builder, x, 0), x);
    return smi_replace_where(builder, below_zero(builder, x), -1,
                             smi_replace_where(builder, positive, 1, magnitude));
}

static smi_node *round_down(smi_builder *builder, smi_node *x) {
    return smi_dtype_in(x->dtype, SMI_FLOAT) ? smi_unary(builder, SMI_OP_FLOOR, x) : x;
}

static smi_node *round_to_even(smi_builder *builder, smi_node *x) {
    return smi_dtype_in(x->dtype, SMI_FLOAT) ? smi_unary(builder, SMI_OP_ROUND, x) : x;
}

static smi_node *round_up(smi_builder *builder, smi_node *x) {
    if (!smi_dtype_in(x->dtype, SMI_FLOAT))
        return x;
    smi_node *mirrored = smi_unary(builder, SMI_OP_FLOOR, smi_unary(builder, SMI_OP_NEGATE, x));
    return smi_unary(builder, SMI_OP_NEGATE, mirrored);
}

static smi_node *round_toward_zero(smi_builder *builder, smi_node *x) {
    if (!smi_dtype_in(x->dtype, SMI_FLOAT))
        return x;
    return smi_select(builder, below_zero(builder, x), round_up(builder, x),
                      round_down(builder, x));
}

/* Where dividing toward zero, which left `rest`, ended one above the floor. */
static smi_node *above_floor(smi_builder *builder, smi_node *rest, smi_node *divisor) {
    smi_node *signs_differ =
        smi_binary(builder, SMI_OP_XOR, below_zero(builder, rest), below_zero(builder, divisor));
    return smi_replace_where(builder, smi_is_zero(builder, rest), false, signs_differ);
}

static smi_node *floored_remainder(smi_builder *builder, smi_node *a, smi_node *b) {
    smi_node *rest = smi_binary(builder, SMI_OP_REMAINDER, a, b);
    rest = smi_select(builder, above_floor(builder, rest, b), smi_add(builder, rest, b), rest);
    if (!smi_dtype_in(a->dtype, SMI_FLOAT))
        return rest;
    /* Gives a zero the divisor's sign, and keeps its gradient: adding 0 changes only -0. */
    smi_node *negative = below_zero(builder, b);
    smi_node *magnitude =
        smi_binary_constant(builder, SMI_OP_ADD, smi_negate_where(builder, negative, rest), 0);
    return smi_negate_where(builder, negative, magnitude);
}

/* floor(a / b) would be wrong wherever the quotient rounds up to a whole number, as 1 / 0.1 does.
 */
static smi_node *floored_float_quotient(smi_builder *builder, smi_node *a, smi_node *b) {
    smi_node *rest = smi_binary(builder, SMI_OP_REMAINDER, a, b);
    smi_node *nearly_whole = smi_divide(builder, smi_subtract(builder, a, rest), b);
    smi_node *excess = smi_convert_like(builder, above_floor(builder, rest, b), a);
    smi_node *whole = smi_subtract(builder, smi_unary(builder, SMI_OP_ROUND, nearly_whole), excess);

    /* The plain quotient has the sign that a zero needs, and is the answer at the extremes. */
    smi_node *quotient = smi_divide(builder, a, b);
    whole = smi_select(builder, smi_is_zero(builder, whole),
                       smi_binary_constant(builder, SMI_OP_MULTIPLY, quotient, 0), whole);
    smi_node *extreme =
        smi_binary(builder, SMI_OP_OR, smi_is_nan(builder, rest), smi_is_infinite(builder, b));
    return smi_stop_gradient(builder, smi_select(builder, extreme, quotient, whole));
}

static smi_node *floored_quotient(smi_builder *builder, smi_node *a, smi_node *b) {
    if (smi_dtype_in(a->dtype, SMI_FLOAT))
        return smi_convert_like(
            builder, floored_float_quotient(builder, smi_widen(builder, a), smi_widen(builder, b)),
            a);
    smi_node *excess = above_floor(builder, smi_binary(builder, SMI_OP_REMAINDER, a, b), b);
    return smi_subtract(builder, smi_divide(builder, a, b), smi_convert_like(builder, excess, a));
}

static smi_node *copy_sign(smi_builder *builder, smi_node *magnitude, smi_node *signed_value) {
    return smi_negate_where(builder, smi_sign_bit(builder, signed_value),
                            smi_unary(builder, SMI_OP_ABS, magnitude));
}

/* Among floats of one sign, the order of the magnitudes is the order of the bits. */
static smi_node *next_after(smi_builder *builder, smi_node *a, smi_node *b) {
    smi_node *pair[] = {a, b};
    smi_promote(builder, 2, pair);
    smi_node *from = smi_to_float(builder, pair[0]), *toward = smi_to_float(builder, pair[1]);
    if (!from)
        return NULL;
    smi_node *start =
        smi_select(builder, smi_is_zero(builder, from), copy_sign(builder, from, toward), from);
    smi_node *bits = smi_float_bits(builder, start);
    smi_node *inward =
        smi_binary(builder, SMI_OP_XOR, smi_binary(builder, SMI_OP_LESS, toward, from),
                   smi_sign_bit(builder, start));
    smi_node *step = smi_negate_where(builder, inward, smi_constant_like(builder, bits, 1));
    smi_node *next = smi_bitcast(builder, smi_add(builder, bits, step), from->dtype);

    next = smi_select(builder, smi_binary(builder, SMI_OP_EQUAL, from, toward), toward, next);
    smi_node *greater = smi_binary(builder, SMI_OP_MAXIMUM, from, toward);
    return smi_stop_gradient(builder,
                             smi_select(builder, smi_is_nan(builder, greater), greater, next));
}

sm_tensor sm_positive(sm_tensor x) {
    return smi_composed_1("positive", SMI_AS_NUMBER, identity, x);
}

sm_tensor sm_negative(sm_tensor x) {
    return smi_primitive_1("negative", SMI_AS_GIVEN, SMI_OP_NEGATE, x);
}

sm_tensor sm_abs(sm_tensor x) {
    return smi_primitive_1("abs", SMI_AS_GIVEN, SMI_OP_ABS, x);
}

sm_tensor sm_sign(sm_tensor x) {
    return smi_composed_1("sign", SMI_AS_NUMBER, signum, x);
}

sm_tensor sm_square(sm_tensor x) {
    return smi_composed_1("square", SMI_AS_GIVEN, square, x);
}

sm_tensor sm_add(sm_tensor a, sm_tensor b) {
    return smi_primitive_2("add", SMI_PROMOTED, SMI_OP_ADD, a, b);
}

sm_tensor sm_subtract(sm_tensor a, sm_tensor b) {
    return smi_primitive_2("subtract", SMI_PROMOTED, SMI_OP_SUBTRACT, a, b);
}

sm_tensor sm_multiply(sm_tensor a, sm_tensor b) {
    return smi_primitive_2("multiply", SMI_PROMOTED, SMI_OP_MULTIPLY, a, b);
}

sm_tensor sm_divide(sm_tensor a, sm_tensor b) {
    return smi_primitive_2("divide", SMI_AS_FLOAT, SMI_OP_DIVIDE, a, b);
}

sm_tensor sm_floor_divide(sm_tensor a, sm_tensor b) {
    return smi_composed_2("floor_divide", SMI_AS_NUMBER, floored_quotient, a, b);
}

sm_tensor sm_remainder(sm_tensor a, sm_tensor b) {
    return smi_composed_2("remainder", SMI_AS_NUMBER, floored_remainder, a, b);
}

sm_tensor sm_pow(sm_tensor a, sm_tensor b) {
    return smi_primitive_2("pow", SMI_PROMOTED, SMI_OP_POW, a, b);
}

sm_tensor sm_maximum(sm_tensor a, sm_tensor b) {
    return smi_primitive_2("maximum", SMI_PROMOTED, SMI_OP_MAXIMUM, a, b);
}

sm_tensor sm_minimum(sm_tensor a, sm_tensor b) {
    return smi_primitive_2("minimum", SMI_PROMOTED, SMI_OP_MINIMUM, a, b);
}

sm_tensor sm_floor(sm_tensor x) {
    return smi_composed_1("floor", SMI_AS_NUMBER, round_down, x);
}

sm_tensor sm_ceil(sm_tensor x) {
    return smi_composed_1("ceil", SMI_AS_NUMBER, round_up, x);
}

sm_tensor sm_trunc(sm_tensor x) {
    return smi_composed_1("trunc", SMI_AS_NUMBER, round_toward_zero, x);
}

sm_tensor sm_round(sm_tensor x) {
    return smi_composed_1("round", SMI_AS_NUMBER, round_to_even, x);
}

sm_tensor sm_reciprocal(sm_tensor x) {
    return smi_composed_1("reciprocal", SMI_AS_FLOAT, smi_reciprocal, x);
}

sm_tensor sm_sqrt(sm_tensor x) {
    return smi_primitive_1("sqrt", SMI_AS_FLOAT, SMI_OP_SQRT, x);
}

sm_tensor sm_rsqrt(sm_tensor x) {
    return smi_composed_1("rsqrt", SMI_AS_WIDE, reciprocal_root, x);
}

sm_tensor sm_copysign(sm_tensor magnitude, sm_tensor sign) {
    return smi_composed_2("copysign", SMI_AS_FLOAT, copy_sign, magnitude, sign);
}

sm_tensor sm_nextafter(sm_tensor from, sm_tensor toward) {
    return smi_composed_2("nextafter", SMI_AS_GIVEN, next_after, from, toward);
}

sm_tensor sm_fma(sm_tensor a, sm_tensor b, sm_tensor c) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "fma");
    smi_node *nodes[3];
    if (!smi_call_operands(&call, 3, (sm_tensor[]){a, b, c}, nodes))
        return smi_call_return(&call, NULL);
    sm_dtype rounded = smi_promote_unrounded(builder, 3, nodes);
    for (int i = 0; i < 3; i++)
        nodes[i] = smi_to_float(builder, nodes[i]);
    return smi_return_rounded(&call, smi_fma(builder, nodes[0], nodes[1], nodes[2]), rounded);
}
