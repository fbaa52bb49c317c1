/* Reductions over sets of axes, and the scans and differences along one. */
#include "base/float_mode.h"
#include "base/limits.h"
#include "tensor/ops/arguments.h"

#include <inttypes.h>
#include <math.h>
#include <stepmark/ops.h>

/* The frame of a reduction. `x` is NULL after a failure. */
typedef struct {
    smi_call call;
    smi_node *x;
    smi_axes axes;
} reduction;

static smi_builder *begin(reduction *frame, const char *name, sm_tensor x, sm_dims axes) {
    smi_builder *builder = smi_call_begin(&frame->call, name);
    frame->axes = 0;
    frame->x = smi_call_operand(&frame->call, x);
    if (!smi_axes_of(builder, frame->x, axes, &frame->axes))
        frame->x = NULL;
    return builder;
}

static sm_tensor finish(reduction *frame, smi_node *result, bool keep_dims) {
    return smi_call_return(
        &frame->call, keep_dims ? result : smi_squeeze(&frame->call.builder, result, frame->axes));
}

/* Reduces and keeps the axes. It is given no NULL. */
typedef smi_node *composition(smi_builder *builder, smi_op op, smi_node *x, smi_axes axes);

static sm_tensor reduce(const char *name, composition *compose, smi_op op, sm_tensor x,
                        sm_dims axes, bool keep_dims) {
    reduction frame;
    smi_builder *builder = begin(&frame, name, x, axes);
    return finish(&frame, frame.x ? compose(builder, op, frame.x, frame.axes) : NULL, keep_dims);
}

/* `x` in the dtype of its sum. */
static smi_node *summand(smi_builder *builder, smi_node *x) {
    if (!x || smi_dtype_in(x->dtype, SMI_FLOAT))
        return x;
    return smi_convert(builder, x, smi_dtype_in(x->dtype, SMI_UNSIGNED) ? SM_U64 : SM_I64);
}

static smi_node *accumulate(smi_builder *builder, smi_op op, smi_node *x, smi_axes axes) {
    x = summand(builder, x);
    return smi_convert_like(builder, smi_reduce(builder, op, smi_widen(builder, x), axes), x);
}

static smi_node *extreme(smi_builder *builder, smi_op op, smi_node *x, smi_axes axes) {
    if (smi_size_along(x, axes) == 0)
        return smi_build_fail(builder, SM_ERROR_SHAPE,
                              "%s is empty along the reduced axes; expected at least one element",
                              SMI_TYPE_OF(x));
    return smi_reduce(builder, op, x, axes);
}

smi_node *smi_arg_extreme(smi_builder *builder, smi_op op, smi_node *x, smi_axes axes) {
    if (!x)
        return NULL;
    /* If there is a NaN, the extreme is one too and equals nothing. */
    smi_node *found = smi_binary(builder, SMI_OP_EQUAL, x, extreme(builder, op, x, axes));
    if (smi_dtype_in(x->dtype, SMI_FLOAT))
        found = smi_binary(builder, SMI_OP_OR, found, smi_is_nan(builder, x));
    if (!found)
        return NULL;

    smi_shape searched = smi_shape_of(x);
    for (int axis = 0; axis < x->rank; axis++)
        if (!smi_axes_has(axes, axis))
            searched.dims[axis] = 1;
    int64_t count = smi_size_along(x, axes);
    smi_type type = smi_shape_type(&searched, smi_counting_dtype(count));
    smi_node *positions = smi_build(builder, SMI_OP_IOTA, type, 0, NULL, 0, NULL);
    positions =
        smi_select(builder, found, positions, smi_constant_like(builder, positions, (double)count));
    return smi_convert(builder, smi_reduce(builder, SMI_OP_REDUCE_MIN, positions, axes), SM_I64);
}

static smi_node *truth(smi_builder *builder, smi_op op, smi_node *x, smi_axes axes) {
    return smi_reduce(builder, op, smi_convert(builder, x, SM_BOOL), axes);
}

static smi_node *tally(smi_builder *builder, smi_op op, smi_node *x, smi_axes axes) {
    return accumulate(builder, op, smi_convert(builder, x, SM_BOOL), axes);
}

sm_tensor sm_sum(sm_tensor x, sm_dims axes, bool keep_dims) {
    return reduce("sum", accumulate, SMI_OP_REDUCE_SUM, x, axes, keep_dims);
}

sm_tensor sm_prod(sm_tensor x, sm_dims axes, bool keep_dims) {
    return reduce("prod", accumulate, SMI_OP_REDUCE_PRODUCT, x, axes, keep_dims);
}

sm_tensor sm_max(sm_tensor x, sm_dims axes, bool keep_dims) {
    return reduce("max", extreme, SMI_OP_REDUCE_MAX, x, axes, keep_dims);
}

sm_tensor sm_min(sm_tensor x, sm_dims axes, bool keep_dims) {
    return reduce("min", extreme, SMI_OP_REDUCE_MIN, x, axes, keep_dims);
}

sm_tensor sm_argmax(sm_tensor x, sm_dims axes, bool keep_dims) {
    return reduce("argmax", smi_arg_extreme, SMI_OP_REDUCE_MAX, x, axes, keep_dims);
}

sm_tensor sm_argmin(sm_tensor x, sm_dims axes, bool keep_dims) {
    return reduce("argmin", smi_arg_extreme, SMI_OP_REDUCE_MIN, x, axes, keep_dims);
}

sm_tensor sm_all(sm_tensor x, sm_dims axes, bool keep_dims) {
    return reduce("all", truth, SMI_OP_REDUCE_MIN, x, axes, keep_dims);
}

sm_tensor sm_any(sm_tensor x, sm_dims axes, bool keep_dims) {
    return reduce("any", truth, SMI_OP_REDUCE_MAX, x, axes, keep_dims);
}

sm_tensor sm_count_nonzero(sm_tensor x, sm_dims axes, bool keep_dims) {
    return reduce("count_nonzero", tally, SMI_OP_REDUCE_SUM, x, axes, keep_dims);
}

smi_node *smi_mean(smi_builder *builder, smi_node *x, smi_axes axes) {
    if (!x)
        return NULL;
    smi_node *sum = smi_reduce(builder, SMI_OP_REDUCE_SUM, smi_widen(builder, x), axes);
    return smi_convert_like(
        builder, smi_binary_constant(builder, SMI_OP_DIVIDE, sum, (double)smi_size_along(x, axes)),
        x);
}

sm_tensor sm_mean(sm_tensor x, sm_dims axes, bool keep_dims) {
    reduction frame;
    smi_builder *builder = begin(&frame, "mean", x, axes);
    return finish(&frame, smi_mean(builder, smi_to_float(builder, frame.x), frame.axes), keep_dims);
}

/* In two passes, since the mean of the squares less the square of the mean cancels. */
static smi_node *variance(smi_builder *builder, smi_node *x, smi_axes axes, double correction) {
    if (!x)
        return NULL;
    smi_node *deviations = smi_subtract(builder, x, smi_mean(builder, x, axes));
    smi_node *sum =
        smi_reduce(builder, SMI_OP_REDUCE_SUM, smi_multiply(builder, deviations, deviations), axes);
    double freedom = (double)smi_size_along(x, axes) - correction;
    return smi_divide(builder, sum, smi_number(builder, x->dtype, freedom > 0 ? freedom : NAN));
}

static sm_tensor spread(const char *name, bool root, sm_tensor x, sm_dims axes, double correction,
                        bool keep_dims) {
    reduction frame;
    smi_builder *builder = begin(&frame, name, x, axes);
    smi_node *values = smi_to_float(builder, frame.x);
    smi_float_mode callers = smi_float_mode_reset();
    smi_node *result = variance(builder, smi_widen(builder, values), frame.axes, correction);
    smi_float_mode_restore(&callers);
    if (root) {
        /* Equal elements get a gradient of 0, where the root's slope is infinite. */
        smi_node *zero = smi_binary_constant(builder, SMI_OP_EQUAL, result, 0);
        result = smi_unary(builder, SMI_OP_SQRT, smi_replace_where(builder, zero, 1, result));
        result = smi_replace_where(builder, zero, 0, result);
    }
    return finish(&frame, smi_convert_like(builder, result, values), keep_dims);
}

sm_tensor sm_var(sm_tensor x, sm_dims axes, double correction, bool keep_dims) {
    return spread("var", false, x, axes, correction, keep_dims);
}

sm_tensor sm_std(sm_tensor x, sm_dims axes, double correction, bool keep_dims) {
    return spread("std", true, x, axes, correction, keep_dims);
}

static sm_tensor scan(const char *name, smi_op op, sm_tensor x, int64_t axis,
                      bool include_initial) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, name);
    smi_node *terms = summand(builder, smi_call_operand(&call, x));
    smi_node *wide = smi_widen(builder, terms);
    int along;
    if (!smi_axis_of(builder, wide, axis, &along))
        return smi_call_return(&call, NULL);
    smi_node *result = smi_build(builder, op, smi_node_type(wide), 1, &wide, 1, (int64_t[]){along});
    if (include_initial) {
        smi_shape shape = smi_shape_of(wide);
        shape.dims[along] = 1;
        uint64_t initial = smi_bits_from_double(wide->dtype, op == SMI_OP_SCAN_PRODUCT);
        smi_node *parts[] = {smi_constant(builder, smi_shape_type(&shape, wide->dtype), initial),
                             result};
        result = smi_concatenate(builder, 2, parts, along);
    }
    return smi_call_return(&call, smi_convert_like(builder, result, terms));
}

sm_tensor sm_cumulative_sum(sm_tensor x, int64_t axis, bool include_initial) {
    return scan("cumulative_sum", SMI_OP_SCAN_SUM, x, axis, include_initial);
}

sm_tensor sm_cumulative_prod(sm_tensor x, int64_t axis, bool include_initial) {
    return scan("cumulative_prod", SMI_OP_SCAN_PRODUCT, x, axis, include_initial);
}

static smi_node *differences(smi_builder *builder, smi_node *x, int axis, int64_t order) {
    int64_t length = smi_node_dims(x)[axis];
    if (order >= length)
        return smi_slice_axis(builder, x, axis, 0, 0);
    if (order > SMI_MAX_DIFFERENCE_ORDER)
        return smi_build_fail(builder, SM_ERROR_LIMIT, "order is %" PRId64 "; expected at most %d",
                              order, SMI_MAX_DIFFERENCE_ORDER);
    smi_op op = x->dtype == SM_BOOL ? SMI_OP_XOR : SMI_OP_SUBTRACT;
    smi_node *result = smi_widen(builder, x);
    for (int64_t done = 1; done <= order; done++)
        result = smi_binary(builder, op, smi_slice_axis(builder, result, axis, 1, length - done),
                            smi_slice_axis(builder, result, axis, 0, length - done));
    return smi_convert_like(builder, result, x);
}

sm_tensor sm_diff(sm_tensor x, int64_t axis, int64_t order) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "diff");
    smi_node *node = smi_call_operand(&call, x);
    int along;
    bool sound =
        smi_axis_of(builder, node, axis, &along) && smi_check_not_negative(builder, "order", order);
    return smi_call_return(&call, sound ? differences(builder, node, along, order) : NULL);
}
