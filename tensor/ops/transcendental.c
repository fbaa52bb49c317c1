/* Exponentials, logarithms, and the trigonometric and hyperbolic functions.
 *
 * Those that are not primitives are composed so that nothing overflows before the result does and
 * nothing cancels. Both sides of a select are computed and differentiated, so the side that is not
 * taken gets a harmless argument: a zero gradient times an infinite slope would be NaN.
 */
#include "tensor/ops/frame.h"

#include <float.h>
#include <math.h>
#include <stepmark/ops.h>

/* Past this, exp(-x) is far below an ulp of exp(x), which is still finite in f32. */
#define LARGE_EXPONENT 80.0

/* Comes off a large exponent exactly, and leaves one for which expm1 and exp still agree in f64. */
#define EXPONENT_SHIFT 32.0
#define EXP_OF_SHIFT 78962960182680.695

/* Past this, 1 is below half an ulp of x * x, which is still finite in f32. */
#define LARGE_SQUARE_ROOT 0x1p28

/* Between this and its inverse, a sum of two squares neither overflows nor underflows in f32. */
#define SAFE_TO_SQUARE 0x1p50

static smi_node *exceeds(smi_builder *builder, smi_node *x, double value) {
    return smi_binary(builder, SMI_OP_LESS, smi_constant_like(builder, x, value), x);
}

static smi_node *root(smi_builder *builder, smi_node *x) {
    return smi_unary(builder, SMI_OP_SQRT, x);
}

/* |x| with a slope of 1 at zero, so that a function built on it has its true derivatives there. */
static smi_node *fold_sign(smi_builder *builder, smi_node *x) {
    return smi_negate_where(builder, smi_sign_bit(builder, x), x);
}

static smi_node *unfold_sign(smi_builder *builder, smi_node *result, smi_node *x) {
    return smi_negate_where(builder, smi_sign_bit(builder, x), result);
}

/* Rounds `logarithm` where it is known to be whole, and keeps its gradient. */
static smi_node *snap(smi_builder *builder, smi_node *logarithm, smi_node *is_whole) {
    smi_node *error = smi_subtract(builder, smi_unary(builder, SMI_OP_ROUND, logarithm), logarithm);
    smi_node *applies =
        smi_replace_where(builder, smi_is_infinite(builder, logarithm), false, is_whole);
    smi_node *snapped = smi_add(builder, logarithm, smi_stop_gradient(builder, error));
    return smi_select(builder, applies, snapped, logarithm);
}

static smi_node *binary_logarithm(smi_builder *builder, smi_node *x) {
    int fraction_bits = (x->dtype == SM_F64 ? DBL_MANT_DIG : FLT_MANT_DIG) - 1;
    double scale = ldexp(1, fraction_bits); /* makes every subnormal normal */
    smi_node *normal = smi_select(builder, exceeds(builder, x, 1), x, smi_times(builder, x, scale));
    smi_node *fraction =
        smi_binary_constant(builder, SMI_OP_AND, smi_float_bits(builder, normal), scale - 1);
    return snap(builder, smi_times(builder, smi_unary(builder, SMI_OP_LOG, x), M_LOG2E),
                smi_binary_constant(builder, SMI_OP_EQUAL, fraction, 0));
}

static smi_node *decimal_logarithm(smi_builder *builder, smi_node *x) {
    smi_node *logarithm = smi_times(builder, smi_unary(builder, SMI_OP_LOG, x), M_LOG10E);
    smi_node *power = smi_binary(builder, SMI_OP_POW, smi_constant_like(builder, x, 10),
                                 smi_unary(builder, SMI_OP_ROUND, logarithm));
    /* A subnormal is too coarse to stand for the power of ten that rounds to it. */
    smi_node *normal = exceeds(builder, x, x->dtype == SM_F64 ? DBL_MIN : FLT_MIN);
    return snap(
        builder, logarithm,
        smi_binary(builder, SMI_OP_AND, normal, smi_binary(builder, SMI_OP_EQUAL, power, x)));
}

static smi_node *log_add_exp(smi_builder *builder, smi_node *a, smi_node *b) {
    smi_node *ascending = smi_binary(builder, SMI_OP_LESS, a, b);
    smi_node *high = smi_select(builder, ascending, b, a);
    smi_node *low = smi_select(builder, ascending, a, b);
    smi_node *same_infinity = smi_binary(
        builder, SMI_OP_AND, smi_binary(builder, SMI_OP_EQUAL, a, b), smi_is_infinite(builder, a));
    smi_node *gap = smi_replace_where(builder, same_infinity, 0, smi_subtract(builder, low, high));
    return smi_add(builder, high,
                   smi_unary(builder, SMI_OP_LOG1P, smi_unary(builder, SMI_OP_EXP, gap)));
}

static smi_node *hypotenuse(smi_builder *builder, smi_node *a, smi_node *b) {
    smi_node *longer = smi_stop_gradient(builder, smi_binary(builder, SMI_OP_MAXIMUM,
                                                             smi_unary(builder, SMI_OP_ABS, a),
                                                             smi_unary(builder, SMI_OP_ABS, b)));
    smi_node *zero = smi_binary_constant(builder, SMI_OP_EQUAL, longer, 0);
    longer = smi_replace_where(builder, zero, 1, longer);

    /* Scaling costs a rounding, so only what needs it is scaled. */
    smi_node *safe = smi_binary(builder, SMI_OP_AND, exceeds(builder, longer, 1 / SAFE_TO_SQUARE),
                                smi_binary_constant(builder, SMI_OP_LESS, longer, SAFE_TO_SQUARE));
    smi_node *scale = smi_replace_where(builder, safe, 1, longer);
    smi_node *x = smi_divide(builder, a, scale);
    smi_node *y = smi_divide(builder, b, scale);
    smi_node *squares = smi_add(builder, smi_multiply(builder, x, x), smi_multiply(builder, y, y));
    smi_node *length =
        smi_multiply(builder, root(builder, smi_replace_where(builder, zero, 1, squares)), scale);

    /* An infinite side wins even over NaN. */
    smi_node *infinite =
        smi_binary(builder, SMI_OP_OR, smi_is_infinite(builder, a), smi_is_infinite(builder, b));
    return smi_replace_where(builder, infinite, INFINITY,
                             smi_replace_where(builder, zero, 0, length));
}

static smi_node *tangent(smi_builder *builder, smi_node *x) {
    return smi_divide(builder, smi_unary(builder, SMI_OP_SIN, x),
                      smi_unary(builder, SMI_OP_COS, x));
}

/* sqrt(1 - x * x), where the fused product keeps the digits near 1. */
static smi_node *other_leg(smi_builder *builder, smi_node *x) {
    return root(builder, smi_fma(builder, smi_unary(builder, SMI_OP_NEGATE, x), x,
                                 smi_constant_like(builder, x, 1)));
}

static smi_node *arc_sine(smi_builder *builder, smi_node *x) {
    return smi_binary(builder, SMI_OP_ATAN2, x, other_leg(builder, x));
}

static smi_node *arc_cosine(smi_builder *builder, smi_node *x) {
    return smi_binary(builder, SMI_OP_ATAN2, other_leg(builder, x), x);
}

static smi_node *arc_tangent(smi_builder *builder, smi_node *x) {
    return smi_binary_constant(builder, SMI_OP_ATAN2, x, 1);
}

/* sinh or cosh of x >= 0. With t = expm1(x) and r = t / (t + 1), they are (t + r) / 2 and
 * 1 + t r / 2. For a large x both are exp(x) / 2, taken as exp(x - s) (exp(s) / 2). */
static smi_node *hyperbolic(smi_builder *builder, smi_node *x, bool cosine) {
    smi_node *large = exceeds(builder, x, LARGE_EXPONENT);
    smi_node *grown =
        smi_unary(builder, SMI_OP_EXPM1,
                  smi_select(builder, large, smi_plus(builder, x, -EXPONENT_SHIFT), x));
    smi_node *far = smi_times(builder, grown, EXP_OF_SHIFT / 2);

    smi_node *t = smi_replace_where(builder, large, 0, grown);
    smi_node *r = smi_divide(builder, t, smi_plus(builder, t, 1));
    smi_node *near =
        cosine ? smi_plus(builder, smi_multiply(builder, smi_times(builder, t, 0.5), r), 1)
               : smi_times(builder, smi_add(builder, t, r), 0.5);
    return smi_select(builder, large, far, near);
}

static smi_node *hyperbolic_sine(smi_builder *builder, smi_node *x) {
    return unfold_sign(builder, hyperbolic(builder, fold_sign(builder, x), false), x);
}

static smi_node *hyperbolic_cosine(smi_builder *builder, smi_node *x) {
    return hyperbolic(builder, fold_sign(builder, x), true);
}

/* log1p(near), or where `large` holds, log(2 x). */
static smi_node *area(smi_builder *builder, smi_node *x, smi_node *large, smi_node *near) {
    smi_node *logarithm = smi_unary(builder, SMI_OP_LOG1P,
                                    smi_select(builder, large, smi_plus(builder, x, -1), near));
    return smi_select(builder, large, smi_plus(builder, logarithm, M_LN2), logarithm);
}

static smi_node *area_sine(smi_builder *builder, smi_node *x) {
    smi_node *magnitude = fold_sign(builder, x);
    smi_node *large = exceeds(builder, magnitude, LARGE_SQUARE_ROOT);
    smi_node *t = smi_replace_where(builder, large, 0, magnitude);
    smi_node *square = smi_multiply(builder, t, t);
    smi_node *root_less_one = smi_divide(
        builder, square, smi_plus(builder, root(builder, smi_plus(builder, square, 1)), 1));
    return unfold_sign(builder, area(builder, magnitude, large, smi_add(builder, t, root_less_one)),
                       x);
}

static smi_node *area_cosine(smi_builder *builder, smi_node *x) {
    smi_node *large = exceeds(builder, x, LARGE_SQUARE_ROOT);
    smi_node *t = smi_replace_where(builder, large, 1, smi_plus(builder, x, -1));
    /* Two roots, so that every x below 1 gives NaN. */
    smi_node *leg = smi_multiply(builder, root(builder, t), root(builder, smi_plus(builder, t, 2)));
    return area(builder, x, large, smi_add(builder, t, leg));
}

static smi_node *area_tangent(smi_builder *builder, smi_node *x) {
    smi_node *t = fold_sign(builder, x);
    smi_node *rest = smi_subtract(builder, smi_constant_like(builder, t, 1), t);
    /* For a huge t the ratio rounds to -2, which is still outside log1p's domain. */
    smi_node *ratio = smi_times(builder, smi_divide(builder, t, rest), 2);
    return unfold_sign(builder, smi_times(builder, smi_unary(builder, SMI_OP_LOG1P, ratio), 0.5),
                       x);
}

sm_tensor sm_exp(sm_tensor x) {
    return smi_primitive_1("exp", SMI_AS_FLOAT, SMI_OP_EXP, x);
}

sm_tensor sm_expm1(sm_tensor x) {
    return smi_primitive_1("expm1", SMI_AS_FLOAT, SMI_OP_EXPM1, x);
}

sm_tensor sm_log(sm_tensor x) {
    return smi_primitive_1("log", SMI_AS_FLOAT, SMI_OP_LOG, x);
}

sm_tensor sm_log1p(sm_tensor x) {
    return smi_primitive_1("log1p", SMI_AS_FLOAT, SMI_OP_LOG1P, x);
}

sm_tensor sm_sin(sm_tensor x) {
    return smi_primitive_1("sin", SMI_AS_FLOAT, SMI_OP_SIN, x);
}

sm_tensor sm_cos(sm_tensor x) {
    return smi_primitive_1("cos", SMI_AS_FLOAT, SMI_OP_COS, x);
}

sm_tensor sm_tanh(sm_tensor x) {
    return smi_primitive_1("tanh", SMI_AS_FLOAT, SMI_OP_TANH, x);
}

sm_tensor sm_erf(sm_tensor x) {
    return smi_primitive_1("erf", SMI_AS_FLOAT, SMI_OP_ERF, x);
}

sm_tensor sm_atan2(sm_tensor y, sm_tensor x) {
    return smi_primitive_2("atan2", SMI_AS_FLOAT, SMI_OP_ATAN2, y, x);
}

sm_tensor sm_log2(sm_tensor x) {
    return smi_composed_1("log2", SMI_AS_WIDE, binary_logarithm, x);
}

sm_tensor sm_log10(sm_tensor x) {
    return smi_composed_1("log10", SMI_AS_WIDE, decimal_logarithm, x);
}

sm_tensor sm_tan(sm_tensor x) {
    return smi_composed_1("tan", SMI_AS_WIDE, tangent, x);
}

sm_tensor sm_asin(sm_tensor x) {
    return smi_composed_1("asin", SMI_AS_WIDE, arc_sine, x);
}

sm_tensor sm_acos(sm_tensor x) {
    return smi_composed_1("acos", SMI_AS_WIDE, arc_cosine, x);
}

sm_tensor sm_atan(sm_tensor x) {
    return smi_composed_1("atan", SMI_AS_WIDE, arc_tangent, x);
}

sm_tensor sm_sinh(sm_tensor x) {
    return smi_composed_1("sinh", SMI_AS_WIDE, hyperbolic_sine, x);
}

sm_tensor sm_cosh(sm_tensor x) {
    return smi_composed_1("cosh", SMI_AS_WIDE, hyperbolic_cosine, x);
}

sm_tensor sm_asinh(sm_tensor x) {
    return smi_composed_1("asinh", SMI_AS_WIDE, area_sine, x);
}

sm_tensor sm_acosh(sm_tensor x) {
    return smi_composed_1("acosh", SMI_AS_WIDE, area_cosine, x);
}

sm_tensor sm_atanh(sm_tensor x) {
    return smi_composed_1("atanh", SMI_AS_WIDE, area_tangent, x);
}

sm_tensor sm_hypot(sm_tensor a, sm_tensor b) {
    return smi_composed_2("hypot", SMI_AS_WIDE, hypotenuse, a, b);
}

sm_tensor sm_logaddexp(sm_tensor a, sm_tensor b) {
    return smi_composed_2("logaddexp", SMI_AS_WIDE, log_add_exp, a, b);
}
