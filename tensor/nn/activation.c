/* Activations and softmax. Each brings its own gradient rule, which needs one value of the forward
 * pass where the derived rule would keep several, and stays finite where exp overflows. */
#include "tensor/nn/layer.h"

#include <math.h>

/* The tanh form of GELU is x (1 + tanh(u)) / 2 for u = sqrt(2 / pi) (x + 0.044715 x^3). That equals
 * x sigmoid(2u), which is cheaper and loses no digits for negative x. These make up 2u. */
#define GELU_LINEAR (M_2_SQRTPI * M_SQRT2)
#define GELU_CUBIC (GELU_LINEAR * 0.044715)

static smi_node *rule_input(const smi_backward *backward) {
    return smi_backward_operand(backward, SMI_RULE_INPUT);
}

/* Reads the result, which the next layer keeps anyway. */
smi_node *smi_relu_rule(const smi_backward *backward) {
    smi_builder *builder = backward->builder;
    smi_node *zero = smi_constant_like(builder, backward->node, 0);
    return smi_select(builder, smi_binary(builder, SMI_OP_LESS_EQUAL, backward->node, zero), zero,
                      backward->gradient);
}

sm_tensor sm_relu(sm_tensor x) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "relu");
    smi_node *input = smi_require(builder, smi_call_operand(&call, x), SMI_NUMBER);
    smi_node *value = smi_binary_constant(builder, SMI_OP_MAXIMUM, input, 0);
    return smi_call_return(&call, smi_with_rule(builder, SMI_GRADIENT_RELU, value, input, NULL, 0));
}

static smi_node *sigmoid_slope(smi_builder *builder, smi_node *y) {
    return smi_multiply(builder, y, smi_subtract(builder, smi_constant_like(builder, y, 1), y));
}

smi_node *smi_sigmoid_rule(const smi_backward *backward) {
    smi_builder *builder = backward->builder;
    return smi_multiply(builder, backward->gradient, sigmoid_slope(builder, backward->node));
}

static smi_node *sigmoid(smi_builder *builder, smi_node *x) {
    smi_node *odds = smi_unary(builder, SMI_OP_EXP, smi_unary(builder, SMI_OP_NEGATE, x));
    return smi_with_rule(builder, SMI_GRADIENT_SIGMOID,
                         smi_reciprocal(builder, smi_plus(builder, odds, 1)), x, NULL, 0);
}

/* The other three are x gate(x), with the slope gate(x) + x gate'(x). */
static smi_node *gated_rule(const smi_backward *backward, smi_node *gate_slope) {
    smi_builder *builder = backward->builder;
    smi_node *slope = smi_add(builder, smi_backward_operand(backward, SMI_RULE_SAVED),
                              smi_multiply(builder, rule_input(backward), gate_slope));
    return smi_multiply(builder, backward->gradient, slope);
}

static smi_node *gated(smi_builder *builder, smi_gradient_kind rule, smi_node *x, smi_node *gate) {
    return smi_with_rule(builder, rule, smi_multiply(builder, x, gate), x, gate, 0);
}

smi_node *smi_silu_rule(const smi_backward *backward) {
    smi_node *gate = smi_backward_operand(backward, SMI_RULE_SAVED);
    return gated_rule(backward, sigmoid_slope(backward->builder, gate));
}

static smi_node *silu(smi_builder *builder, smi_node *x) {
    return gated(builder, SMI_GRADIENT_SILU, x, sigmoid(builder, x));
}

smi_node *smi_gelu_rule(const smi_backward *backward) {
    smi_builder *builder = backward->builder;
    smi_node *x = rule_input(backward);
    smi_node *bell =
        smi_unary(builder, SMI_OP_EXP, smi_times(builder, smi_multiply(builder, x, x), -0.5));
    return gated_rule(backward, smi_times(builder, bell, M_2_SQRTPI * M_SQRT1_2 / 2));
}

static smi_node *gelu(smi_builder *builder, smi_node *x) {
    smi_node *error = smi_unary(builder, SMI_OP_ERF, smi_times(builder, x, M_SQRT1_2));
    return gated(builder, SMI_GRADIENT_GELU, x,
                 smi_times(builder, smi_plus(builder, error, 1), 0.5));
}

/* GELU_LINEAR + cubic x^2 */
static smi_node *gelu_quadratic(smi_builder *builder, smi_node *x, double cubic) {
    return smi_plus(builder, smi_times(builder, smi_multiply(builder, x, x), cubic), GELU_LINEAR);
}

smi_node *smi_gelu_tanh_rule(const smi_backward *backward) {
    smi_builder *builder = backward->builder;
    smi_node *outer = sigmoid_slope(builder, smi_backward_operand(backward, SMI_RULE_SAVED));
    smi_node *inner = gelu_quadratic(builder, rule_input(backward), 3 * GELU_CUBIC);
    return gated_rule(backward, smi_multiply(builder, outer, inner));
}

static smi_node *gelu_tanh(smi_builder *builder, smi_node *x) {
    smi_node *argument = smi_multiply(builder, x, gelu_quadratic(builder, x, GELU_CUBIC));
    return gated(builder, SMI_GRADIENT_GELU_TANH, x, sigmoid(builder, argument));
}

static sm_tensor activate(const char *name, smi_node *(*function)(smi_builder *, smi_node *),
                          sm_tensor x) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, name);
    smi_node *input = smi_layer_input(&call, x);
    smi_node *value = function(builder, smi_widen(builder, input));
    return smi_call_return(&call, smi_convert_like(builder, value, input));
}

sm_tensor sm_sigmoid(sm_tensor x) {
    return activate("sigmoid", sigmoid, x);
}

sm_tensor sm_silu(sm_tensor x) {
    return activate("silu", silu, x);
}

sm_tensor sm_gelu(sm_tensor x) {
    return activate("gelu", gelu, x);
}

sm_tensor sm_gelu_tanh(sm_tensor x) {
    return activate("gelu_tanh", gelu_tanh, x);
}

static smi_node *rule_sum(const smi_backward *backward, smi_node *x) {
    return smi_reduce(backward->builder, SMI_OP_REDUCE_SUM, x, smi_backward_axes(backward));
}

smi_node *smi_softmax_rule(const smi_backward *backward) {
    smi_builder *builder = backward->builder;
    smi_node *y = backward->node, *gradient = backward->gradient;
    smi_node *expected = rule_sum(backward, smi_multiply(builder, gradient, y));
    return smi_multiply(builder, y, smi_subtract(builder, gradient, expected));
}

static smi_node *softmax(smi_builder *builder, smi_node *x, smi_axes axes) {
    smi_node *weights = smi_unary(builder, SMI_OP_EXP, smi_less_maximum(builder, x, axes));
    smi_node *total = smi_reduce(builder, SMI_OP_REDUCE_SUM, weights, axes);
    smi_node *value = smi_multiply(builder, weights, smi_reciprocal(builder, total));
    return smi_with_rule(builder, SMI_GRADIENT_SOFTMAX, value, x, NULL, axes);
}

smi_node *smi_log_softmax_rule(const smi_backward *backward) {
    smi_builder *builder = backward->builder;
    smi_node *probabilities = smi_unary(builder, SMI_OP_EXP, backward->node);
    smi_node *total = rule_sum(backward, backward->gradient);
    return smi_subtract(builder, backward->gradient, smi_multiply(builder, probabilities, total));
}

static smi_node *log_softmax(smi_builder *builder, smi_node *x, smi_axes axes) {
    smi_node *shifted = smi_less_maximum(builder, x, axes);
    smi_node *total =
        smi_reduce(builder, SMI_OP_REDUCE_SUM, smi_unary(builder, SMI_OP_EXP, shifted), axes);
    smi_node *value = smi_subtract(builder, shifted, smi_unary(builder, SMI_OP_LOG, total));
    return smi_with_rule(builder, SMI_GRADIENT_LOG_SOFTMAX, value, x, NULL, axes);
}

static sm_tensor activate_rows(const char *name,
                               smi_node *(*function)(smi_builder *, smi_node *, smi_axes),
                               sm_tensor x, int64_t axis) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, name);
    smi_node *input = smi_layer_input(&call, x);
    int resolved;
    if (!smi_axis_of(builder, input, axis, &resolved))
        return smi_call_return(&call, NULL);
    smi_node *value = function(builder, smi_widen(builder, input), 1U << resolved);
    return smi_call_return(&call, smi_convert_like(builder, value, input));
}

sm_tensor sm_softmax(sm_tensor x, int64_t axis) {
    return activate_rows("softmax", softmax, x, axis);
}

sm_tensor sm_log_softmax(sm_tensor x, int64_t axis) {
    return activate_rows("log_softmax", log_softmax, x, axis);
}
