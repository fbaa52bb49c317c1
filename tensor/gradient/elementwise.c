/* The gradient rules of the elementwise ops. At a tie or an edge each gives what PyTorch gives. */
#include "tensor/gradient/backward.h"
#include "tensor/gradient/masks.h"
#include "tensor/ops/compose.h"

#include <math.h>

/* For a rule that may turn a masked zero into NaN, or that would hide the mask from later ones. */
#define PASS(backward, operand, result)                                                            \
    SMI_PASS(backward, operand, smi_keep_mask((backward)->builder, (backward)->gradient, 0, result))

/* y = op(a, b), and y's gradient. Half types are widened, so a rule of several ops rounds once. */
typedef struct {
    smi_node *a, *b, *y, *gradient;
} rule_terms;

static rule_terms widened_terms(const smi_backward *backward) {
    smi_builder *builder = backward->builder;
    rule_terms terms = {.a = smi_widen(builder, smi_backward_operand(backward, 0)),
                        .y = smi_widen(builder, backward->node),
                        .gradient = smi_widen(builder, backward->gradient)};
    if (backward->node->operand_count > 1)
        terms.b = smi_widen(builder, smi_backward_operand(backward, 1));
    return terms;
}

static smi_node *negate(smi_builder *builder, smi_node *x) {
    return smi_unary(builder, SMI_OP_NEGATE, x);
}

static smi_node *zero_where(smi_builder *builder, smi_node *condition, smi_node *x) {
    return smi_select(builder, condition, smi_constant_like(builder, x, 0), x);
}

static smi_node *zero_unless(smi_builder *builder, smi_node *condition, smi_node *x) {
    return smi_select(builder, condition, x, smi_constant_like(builder, x, 0));
}

static smi_node *abs_rule(smi_builder *builder, rule_terms t) {
    smi_node *zero = smi_constant_like(builder, t.a, 0);
    return smi_select(
        builder, smi_binary(builder, SMI_OP_LESS, t.a, zero), negate(builder, t.gradient),
        zero_unless(builder, smi_binary(builder, SMI_OP_LESS, zero, t.a), t.gradient));
}

static smi_node *sqrt_rule(smi_builder *builder, rule_terms t) {
    return smi_divide(builder, t.gradient, smi_add(builder, t.y, t.y));
}

static smi_node *expm1_rule(smi_builder *builder, rule_terms t) {
    return smi_multiply(builder, t.gradient, smi_binary_constant(builder, SMI_OP_ADD, t.y, 1));
}

static smi_node *log1p_rule(smi_builder *builder, rule_terms t) {
    return smi_divide(builder, t.gradient, smi_binary_constant(builder, SMI_OP_ADD, t.a, 1));
}

static smi_node *sin_rule(smi_builder *builder, rule_terms t) {
    return smi_multiply(builder, t.gradient, smi_unary(builder, SMI_OP_COS, t.a));
}

static smi_node *cos_rule(smi_builder *builder, rule_terms t) {
    return smi_multiply(builder, t.gradient, negate(builder, smi_unary(builder, SMI_OP_SIN, t.a)));
}

static smi_node *tanh_rule(smi_builder *builder, rule_terms t) {
    smi_node *one = smi_constant_like(builder, t.y, 1);
    return smi_multiply(builder, t.gradient,
                        smi_subtract(builder, one, smi_multiply(builder, t.y, t.y)));
}

static smi_node *erf_rule(smi_builder *builder, rule_terms t) {
    smi_node *bell =
        smi_unary(builder, SMI_OP_EXP, negate(builder, smi_multiply(builder, t.a, t.a)));
    return smi_multiply(builder, t.gradient,
                        smi_binary_constant(builder, SMI_OP_MULTIPLY, bell, M_2_SQRTPI));
}

static void divide_rule(const smi_backward *backward, rule_terms t) {
    smi_builder *builder = backward->builder;
    smi_node *quotient = smi_divide(builder, t.gradient, t.b);
    PASS(backward, 0, quotient);
    PASS(backward, 1, negate(builder, smi_multiply(builder, quotient, t.y)));
}

/* y = a - n b for a whole n, which is recovered exactly where a / b might round up to the next. */
static smi_node *divisor_rule(smi_builder *builder, rule_terms t) {
    smi_node *ratio = smi_divide(builder, smi_subtract(builder, t.y, t.a), t.b);
    return smi_multiply(builder, t.gradient, smi_unary(builder, SMI_OP_ROUND, ratio));
}

/* The operands of a tie get half each. */
static void extreme_rule(const smi_backward *backward, rule_terms t, size_t loses_if_less) {
    smi_builder *builder = backward->builder;
    smi_node *share =
        smi_select(builder, smi_binary(builder, SMI_OP_EQUAL, t.a, t.b),
                   smi_binary_constant(builder, SMI_OP_MULTIPLY, t.gradient, 0.5), t.gradient);
    PASS(backward, loses_if_less,
         zero_where(builder, smi_binary(builder, SMI_OP_LESS, t.a, t.b), share));
    PASS(backward, 1 - loses_if_less,
         zero_where(builder, smi_binary(builder, SMI_OP_LESS, t.b, t.a), share));
}

/* Where the exponent is 0 this is 0, even at a base of 0. */
static smi_node *pow_base_rule(smi_builder *builder, rule_terms t) {
    smi_node *lowered =
        smi_binary(builder, SMI_OP_POW, t.a, smi_binary_constant(builder, SMI_OP_SUBTRACT, t.b, 1));
    smi_node *slope =
        zero_where(builder, smi_is_zero(builder, t.b), smi_multiply(builder, t.b, lowered));
    return smi_multiply(builder, t.gradient, slope);
}

/* Where the base is 0 this is 0, unless the exponent is negative. */
static smi_node *pow_exponent_rule(smi_builder *builder, rule_terms t) {
    smi_node *zero = smi_constant_like(builder, t.b, 0);
    smi_node *flat = smi_binary(builder, SMI_OP_AND, smi_is_zero(builder, t.a),
                                smi_binary(builder, SMI_OP_LESS_EQUAL, zero, t.b));
    smi_node *slope = smi_multiply(builder, t.y, smi_unary(builder, SMI_OP_LOG, t.a));
    return smi_multiply(builder, t.gradient, zero_where(builder, flat, slope));
}

static void atan2_rule(const smi_backward *backward, rule_terms t) {
    smi_builder *builder = backward->builder;
    smi_node *square =
        smi_add(builder, smi_multiply(builder, t.a, t.a), smi_multiply(builder, t.b, t.b));
    smi_node *scaled =
        zero_where(builder, smi_is_zero(builder, square), smi_divide(builder, t.gradient, square));
    PASS(backward, 0, smi_multiply(builder, scaled, t.b));
    PASS(backward, 1, negate(builder, smi_multiply(builder, scaled, t.a)));
}

void smi_backward_elementwise(const smi_backward *backward) {
    smi_builder *builder = backward->builder;
    smi_node *const *operand = smi_node_operands(backward->node);
    smi_node *y = backward->node, *gradient = backward->gradient;
    switch ((smi_op)y->op) {
    case SMI_OP_CONVERT: SMI_PASS(backward, 0, gradient); break;
    case SMI_OP_NEGATE: SMI_PASS(backward, 0, negate(builder, gradient)); break;
    case SMI_OP_ABS: PASS(backward, 0, abs_rule(builder, widened_terms(backward))); break;
    case SMI_OP_SQRT: PASS(backward, 0, sqrt_rule(builder, widened_terms(backward))); break;
    case SMI_OP_EXP: PASS(backward, 0, smi_multiply(builder, gradient, y)); break;
    case SMI_OP_EXPM1: PASS(backward, 0, expm1_rule(builder, widened_terms(backward))); break;
    case SMI_OP_LOG: PASS(backward, 0, smi_divide(builder, gradient, operand[0])); break;
    case SMI_OP_LOG1P: PASS(backward, 0, log1p_rule(builder, widened_terms(backward))); break;
    case SMI_OP_SIN: PASS(backward, 0, sin_rule(builder, widened_terms(backward))); break;
    case SMI_OP_COS: PASS(backward, 0, cos_rule(builder, widened_terms(backward))); break;
    case SMI_OP_TANH: PASS(backward, 0, tanh_rule(builder, widened_terms(backward))); break;
    case SMI_OP_ERF: PASS(backward, 0, erf_rule(builder, widened_terms(backward))); break;
    case SMI_OP_ADD:
        SMI_PASS(backward, 0, gradient);
        SMI_PASS(backward, 1, gradient);
        break;
    case SMI_OP_SUBTRACT:
        SMI_PASS(backward, 0, gradient);
        SMI_PASS(backward, 1, negate(builder, gradient));
        break;
    case SMI_OP_FMA: SMI_PASS(backward, 2, gradient); __attribute__((fallthrough));
    case SMI_OP_MULTIPLY:
        PASS(backward, 0, smi_multiply(builder, gradient, operand[1]));
        PASS(backward, 1, smi_multiply(builder, gradient, operand[0]));
        break;
    case SMI_OP_DIVIDE: divide_rule(backward, widened_terms(backward)); break;
    case SMI_OP_REMAINDER:
        SMI_PASS(backward, 0, gradient);
        PASS(backward, 1, divisor_rule(builder, widened_terms(backward)));
        break;
    case SMI_OP_MAXIMUM: extreme_rule(backward, widened_terms(backward), 0); break;
    case SMI_OP_MINIMUM: extreme_rule(backward, widened_terms(backward), 1); break;
    case SMI_OP_POW:
        PASS(backward, 0, pow_base_rule(builder, widened_terms(backward)));
        PASS(backward, 1, pow_exponent_rule(builder, widened_terms(backward)));
        break;
    case SMI_OP_ATAN2: atan2_rule(backward, widened_terms(backward)); break;
    case SMI_OP_SELECT:
        SMI_PASS(backward, 1, smi_mask_gradient(builder, operand[0], true, gradient));
        SMI_PASS(backward, 2, smi_mask_gradient(builder, operand[0], false, gradient));
        break;
    /* Flat wherever they are continuous. */
    case SMI_OP_FLOOR:
    case SMI_OP_ROUND:
    case SMI_OP_BITCAST:
    /* Never floats. */
    case SMI_OP_NOT:
    case SMI_OP_AND:
    case SMI_OP_OR:
    case SMI_OP_XOR:
    case SMI_OP_SHIFT_LEFT:
    case SMI_OP_SHIFT_RIGHT:
    case SMI_OP_EQUAL:
    case SMI_OP_LESS:
    case SMI_OP_LESS_EQUAL:
    case SMI_OP_PHILOX: SMI_STRUCTURAL_CASES break;
    }
}
