/* Layer, RMS and batch norm. Their gradient rule keeps the normalized value and one factor a row.
 */
#include "base/float_mode.h"
#include "tensor/nn/layer.h"

#include <math.h>

/* PyTorch's defaults. */
static const double DEFAULT_EPSILON = 1e-5, DEFAULT_MOMENTUM = 0.1;

typedef struct {
    smi_node *normalized, *mean, *variance;
} normalization;

static smi_node *inverse_deviation(smi_builder *builder, smi_node *variance, double epsilon) {
    if (!variance)
        return NULL;
    smi_node *padded =
        smi_add(builder, variance, smi_number(builder, (sm_dtype)variance->dtype, epsilon));
    return smi_reciprocal(builder, smi_unary(builder, SMI_OP_SQRT, padded));
}

/* (remainder - y mean(gradient y)) / deviation: what is left after the part along y is removed. */
static smi_node *scale_rule(const smi_backward *backward, smi_node *remainder) {
    smi_builder *builder = backward->builder;
    smi_node *y = backward->node;
    smi_node *along = smi_mean(builder, smi_multiply(builder, backward->gradient, y),
                               smi_backward_axes(backward));
    return smi_multiply(builder, smi_subtract(builder, remainder, smi_multiply(builder, y, along)),
                        smi_backward_operand(backward, SMI_RULE_SAVED));
}

smi_node *smi_uncentered_norm_rule(const smi_backward *backward) {
    return scale_rule(backward, backward->gradient);
}

smi_node *smi_centered_norm_rule(const smi_backward *backward) {
    smi_builder *builder = backward->builder;
    smi_node *mean = smi_mean(builder, backward->gradient, smi_backward_axes(backward));
    return scale_rule(backward, smi_subtract(builder, backward->gradient, mean));
}

static normalization normalize(smi_builder *builder, smi_node *x, smi_axes axes, bool centered,
                               double epsilon) {
    normalization result = {0};
    smi_node *offsets = x = smi_widen(builder, x);
    if (centered) {
        result.mean = smi_mean(builder, x, axes);
        offsets = smi_subtract(builder, x, result.mean);
    }
    result.variance = smi_mean(builder, smi_multiply(builder, offsets, offsets), axes);
    smi_node *factor = inverse_deviation(builder, result.variance, epsilon);
    result.normalized =
        smi_with_rule(builder, centered ? SMI_GRADIENT_CENTERED_NORM : SMI_GRADIENT_UNCENTERED_NORM,
                      smi_multiply(builder, offsets, factor), x, factor, axes);
    return result;
}

/* How many last axes to normalize over; 0 after a failure. */
static int normalized_rank(smi_call *call, const smi_node *x, sm_tensor weight, size_t asked) {
    size_t count = asked ? asked : 1;
    const smi_node *shaped = !asked && weight.id ? smi_call_operand(call, weight) : NULL;
    if (shaped && shaped->rank > 0)
        count = shaped->rank;
    if (count > x->rank)
        smi_build_fail(&call->builder, SM_ERROR_SHAPE, "cannot normalize %s over its last %zu axes",
                       smi_type_name(smi_node_type(x)).text, count);
    return call->builder.status == SM_OK ? (int)count : 0;
}

static sm_tensor row_norm(const char *name, bool centered, sm_tensor x, sm_tensor weight,
                          sm_tensor bias, const sm_norm_options *options) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, name);
    smi_node *input = smi_layer_input(&call, x);
    sm_norm_options given;
    smi_options_read(builder, &given, sizeof given, options);
    double epsilon = smi_setting(builder, given.settings.epsilon, DEFAULT_EPSILON);
    int rank = smi_option_check(builder, "epsilon", epsilon, INFINITY)
                   ? normalized_rank(&call, input, weight, given.axis_count)
                   : 0;
    if (rank == 0)
        return smi_call_return(&call, NULL);
    int first = input->rank - rank;
    const int64_t *dims = smi_node_dims(input) + first;
    smi_node *factors = smi_layer_optional(&call, "weight", weight, input, rank, dims);
    smi_node *terms = smi_layer_optional(&call, "bias", bias, input, rank, dims);
    smi_axes axes = ((1U << rank) - 1) << first;
    smi_node *y = normalize(builder, input, axes, centered, epsilon).normalized;
    y = smi_layer_affine(builder, y, factors, terms);
    return smi_call_return(&call, smi_convert_like(builder, y, input));
}

sm_tensor sm_layer_norm(sm_tensor x, sm_tensor weight, sm_tensor bias,
                        const sm_norm_options *options) {
    return row_norm("layer_norm", true, x, weight, bias, options);
}

sm_tensor sm_rms_norm(sm_tensor x, sm_tensor weight, const sm_norm_options *options) {
    return row_norm("rms_norm", false, x, weight, SM_NO_TENSOR, options);
}

enum { RUNNING_MEAN, RUNNING_VARIANCE, RUNNING_COUNT };

typedef struct {
    double epsilon, momentum;
} batch_settings;

/* (1 - momentum) running + momentum correction observed, as a constant to gradients. */
static smi_node *blend(smi_builder *builder, smi_node *running, smi_node *observed, double momentum,
                       double correction) {
    sm_dtype dtype = smi_computed_dtype((sm_dtype)running->dtype);
    bool no_gradient = builder->no_gradient;
    builder->no_gradient = true;
    smi_node *fresh =
        smi_multiply(builder, smi_reshape(builder, observed, 1, smi_node_dims(running)),
                     smi_number(builder, dtype, momentum * correction));
    smi_node *old = smi_multiply(builder, smi_widen(builder, running),
                                 smi_number(builder, dtype, 1 - momentum));
    smi_node *blended = smi_convert_like(builder, smi_add(builder, old, fresh), running);
    builder->no_gradient = no_gradient;
    return blended;
}

/* Normalizes x [..., C] by its own statistics, and replaces any `running` by their next values. */
static smi_node *normalize_batch(smi_builder *builder, smi_node *x, smi_node **running,
                                 const batch_settings *settings) {
    int last = x->rank - 1;
    double count = (double)smi_type_size((smi_type){SM_NO_DTYPE, last, smi_node_dims(x)});
    /* An empty batch has no statistics, and leaves the running ones as they are. */
    if (count == 0)
        return x;
    if (count < 2)
        return smi_build_fail(builder, SM_ERROR_SHAPE,
                              "training needs two or more values in a channel, got %g", count);
    normalization batch = normalize(builder, x, (1U << last) - 1, true, settings->epsilon);
    if (running[RUNNING_MEAN]) {
        smi_float_mode callers = smi_float_mode_reset();
        running[RUNNING_MEAN] =
            blend(builder, running[RUNNING_MEAN], batch.mean, settings->momentum, 1);
        running[RUNNING_VARIANCE] = blend(builder, running[RUNNING_VARIANCE], batch.variance,
                                          settings->momentum, count / (count - 1));
        smi_float_mode_restore(&callers);
    }
    return batch.normalized;
}

static smi_node *normalize_by(smi_builder *builder, smi_node *x, smi_node *const *running,
                              double epsilon) {
    smi_node *offsets =
        smi_subtract(builder, smi_widen(builder, x), smi_widen(builder, running[RUNNING_MEAN]));
    smi_node *variance = smi_widen(builder, running[RUNNING_VARIANCE]);
    return smi_multiply(builder, offsets, inverse_deviation(builder, variance, epsilon));
}

/* Checks what needs no parameter, and fills in the defaults. False after a failure. */
static bool check_batch_norm(smi_builder *builder, const smi_node *x,
                             const sm_batch_norm_options *options, batch_settings *settings) {
    sm_batch_norm_options given;
    if (!smi_options_read(builder, &given, sizeof given, options))
        return false;
    if (x->rank < 2)
        return smi_build_fail(builder, SM_ERROR_SHAPE, "expected x [N, C, ...], got %s",
                              smi_type_name(smi_node_type(x)).text);
    settings->epsilon = smi_setting(builder, given.settings.epsilon, DEFAULT_EPSILON);
    settings->momentum = smi_setting(builder, given.settings.momentum, DEFAULT_MOMENTUM);
    return smi_option_check(builder, "epsilon", settings->epsilon, INFINITY) &&
           smi_option_check(builder, "momentum", settings->momentum, 1);
}

sm_tensor sm_batch_norm(sm_tensor x, sm_tensor running_mean, sm_tensor running_variance,
                        sm_tensor weight, sm_tensor bias, bool training,
                        const sm_batch_norm_options *options) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "batch_norm");
    smi_node *input = smi_layer_input(&call, x);
    batch_settings settings = {0};
    if (!check_batch_norm(builder, input, options, &settings))
        return smi_call_return(&call, NULL);
    const int64_t *channels = smi_node_dims(input) + 1;
    smi_node *running[RUNNING_COUNT];
    running[RUNNING_MEAN] =
        smi_layer_optional(&call, "running mean", running_mean, input, 1, channels);
    running[RUNNING_VARIANCE] =
        smi_layer_optional(&call, "running variance", running_variance, input, 1, channels);
    smi_node *factors = smi_layer_optional(&call, "weight", weight, input, 1, channels);
    smi_node *terms = smi_layer_optional(&call, "bias", bias, input, 1, channels);
    if (!running_mean.id != !running_variance.id || (!training && !running_mean.id))
        smi_build_fail(builder, SM_ERROR_ARGUMENT,
                       "expected both running statistics, or in training neither");
    smi_node *y = smi_channels_last(builder, input);
    if (builder->status != SM_OK)
        return smi_call_return(&call, NULL);

    y = training ? normalize_batch(builder, y, running, &settings)
                 : normalize_by(builder, y, running, settings.epsilon);
    y = smi_convert_like(builder, smi_layer_affine(builder, y, factors, terms), input);
    sm_tensor result = smi_call_wrap(&call, smi_channels_first(builder, y));
    if (builder->status == SM_OK && training && running_mean.id)
        smi_call_assign(&call, RUNNING_COUNT, (sm_tensor[]){running_mean, running_variance},
                        running);
    return smi_call_return_wrapped(&call, result);
}
