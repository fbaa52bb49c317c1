/* Cross-entropy. A row's label is compared with its coordinates and not used as an index, so the
 * loss and its gradient are maps and reductions over the same rows, and fuse. */
#include "tensor/nn/layer.h"

#include <float.h>
#include <math.h>

static int class_axis(const smi_node *logits) {
    return logits->rank > 1;
}

static bool labels_fit(const smi_node *logits, const smi_node *labels) {
    if (labels->rank != logits->rank - 1)
        return false;
    for (int axis = 0; axis < labels->rank; axis++)
        if (smi_node_dims(labels)[axis] != smi_node_dims(logits)[axis + (axis > 0)])
            return false;
    return true;
}

/* True at each row's label. The labels are first read from a list of the classes, which reports one
 * that is out of range, and narrows them to the width of the logits. */
static smi_node *one_hot(smi_builder *builder, const smi_node *logits, smi_node *labels) {
    int axis = class_axis(logits);
    smi_type type = smi_node_type(logits);
    type.dtype = type.dims[axis] <= INT32_MAX ? SM_I32 : SM_I64;
    smi_node *classes = smi_coordinates(builder, (smi_type){type.dtype, 1, &type.dims[axis]}, 0);
    return smi_binary(builder, SMI_OP_EQUAL, smi_coordinates(builder, type, axis),
                      smi_take(builder, classes, labels, 0));
}

/* The loss of each row, with the class axis at length 1, as it is in `labels`. */
static smi_node *row_losses(smi_builder *builder, smi_node *logits, smi_node *labels,
                            double smoothing) {
    smi_axes classes = 1U << class_axis(logits);
    smi_node *shifted = smi_less_maximum(builder, logits, classes);
    smi_node *total =
        smi_reduce(builder, SMI_OP_REDUCE_SUM, smi_unary(builder, SMI_OP_EXP, shifted), classes);
    smi_node *at_label = smi_select(builder, one_hot(builder, logits, labels), shifted,
                                    smi_constant_like(builder, logits, 0));
    smi_node *target = smi_reduce(builder, SMI_OP_REDUCE_SUM, at_label, classes);
    if (smoothing > 0) {
        smi_node *toward = smi_subtract(builder, smi_mean(builder, shifted, classes), target);
        smi_node *share = smi_number(builder, (sm_dtype)logits->dtype, smoothing);
        target = smi_add(builder, target, smi_multiply(builder, toward, share));
    }
    return smi_subtract(builder, smi_unary(builder, SMI_OP_LOG, total), target);
}

/* NULL if no label is to be ignored. */
static smi_node *ignored_rows(smi_builder *builder, smi_node *labels, sm_setting ignore_index) {
    double index = smi_setting(builder, ignore_index, 0);
    if (!ignore_index.name)
        return NULL;
    /* Past this a double may have rounded the index to another label. */
    if (fabs(index) >= ldexp(1, DBL_MANT_DIG))
        return smi_build_fail(builder, SM_ERROR_ARGUMENT,
                              "ignore_index is %g; expected a magnitude below 2^53", index);
    return smi_binary(builder, SMI_OP_EQUAL, labels, smi_number(builder, SM_I64, index));
}

static smi_node *cross_entropy(smi_builder *builder, smi_node *logits, smi_node *labels,
                               const sm_cross_entropy_options *options) {
    smi_axes classes = 1U << class_axis(logits), all = (1U << logits->rank) - 1;
    labels = smi_expand(builder, smi_convert(builder, labels, SM_I64), classes);
    smi_node *ignored = ignored_rows(builder, labels, options->settings.ignore_index);
    if (ignored) {
        /* The logits too, or a NaN or an infinity among them would reach the gradient. */
        logits = smi_replace_where(builder, ignored, 0, logits);
        labels = smi_replace_where(builder, ignored, 0, labels);
    }
    if (!logits)
        return NULL;
    smi_node *losses = row_losses(builder, logits, labels, options->label_smoothing);
    if (ignored)
        losses = smi_select(builder, ignored, smi_constant_like(builder, losses, 0), losses);
    switch (options->reduction) {
    case SM_REDUCTION_NONE: return smi_squeeze(builder, losses, classes);
    case SM_REDUCTION_SUM:
        return smi_squeeze(builder, smi_reduce(builder, SMI_OP_REDUCE_SUM, losses, all), all);
    case SM_REDUCTION_MEAN: {
        if (!ignored)
            return smi_squeeze(builder, smi_mean(builder, losses, all), all);
        smi_node *counts =
            smi_convert_like(builder, smi_unary(builder, SMI_OP_NOT, ignored), logits);
        smi_node *mean = smi_divide(builder, smi_reduce(builder, SMI_OP_REDUCE_SUM, losses, all),
                                    smi_reduce(builder, SMI_OP_REDUCE_SUM, counts, all));
        return smi_squeeze(builder, mean, all);
    }
    }
    return smi_build_fail(builder, SM_ERROR_ARGUMENT, "%d is not an sm_reduction",
                          (int)options->reduction);
}

sm_tensor sm_cross_entropy(sm_tensor logits, sm_tensor labels,
                           const sm_cross_entropy_options *options) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "cross_entropy");
    smi_node *scores = smi_layer_input(&call, logits);
    smi_node *indices = smi_require(builder, smi_call_operand(&call, labels), SMI_INTEGER);
    sm_cross_entropy_options settings;
    if (!smi_options_read(builder, &settings, sizeof settings, options) ||
        !smi_option_check(builder, "label_smoothing", settings.label_smoothing, 1))
        return smi_call_return(&call, NULL);
    if (!labels_fit(scores, indices))
        smi_build_fail(builder, SM_ERROR_SHAPE,
                       "expected logits [N, classes, ...] and labels [N, ...], got %s and %s",
                       smi_type_name(smi_node_type(scores)).text,
                       smi_type_name(smi_node_type(indices)).text);
    smi_node *wide = builder->status == SM_OK ? smi_widen(builder, scores) : NULL;
    smi_node *loss = wide ? cross_entropy(builder, wide, indices, &settings) : NULL;
    return smi_call_return(&call, smi_convert_like(builder, loss, scores));
}
