/* The array ops on nodes, for layers and gradient rules to compose with. These follow the rules of
 * ir/build.h: each takes and gives NULL after a failure. Axes are resolved already. */
#ifndef SMI_TENSOR_OPS_COMPOSE_H
#define SMI_TENSOR_OPS_COMPOSE_H

#include "ir/build.h"

/* Arithmetic with a constant of the library's. */
static inline smi_node *smi_plus(smi_builder *builder, smi_node *x, double value) {
    return smi_binary_constant(builder, SMI_OP_ADD, x, value);
}

static inline smi_node *smi_times(smi_builder *builder, smi_node *x, double value) {
    return smi_binary_constant(builder, SMI_OP_MULTIPLY, x, value);
}

static inline smi_node *smi_is_zero(smi_builder *builder, smi_node *x) {
    return smi_binary_constant(builder, SMI_OP_EQUAL, x, 0);
}

static inline smi_node *smi_reciprocal(smi_builder *builder, smi_node *x) {
    return smi_divide(builder, smi_constant_like(builder, x, 1), x);
}

/* `x`, or a failure that says what was expected if its dtype is not in `set`. */
smi_node *smi_require(smi_builder *builder, smi_node *x, smi_dtype_set set);

/* Converts each node to their common dtype. False after a failure. */
bool smi_promote(smi_builder *builder, size_t count, smi_node **nodes);

/* As smi_promote, for operands of arithmetic. An integer beside a half type may not fit in it, so
 * then all become f32, and this returns the half type to round the result to. Otherwise it returns
 * SM_NO_DTYPE. */
sm_dtype smi_promote_unrounded(smi_builder *builder, size_t count, smi_node **nodes);

/* A float as it is, and anything else as f32. */
smi_node *smi_to_float(smi_builder *builder, smi_node *x);

/* A half type as f32, and anything else as it is. */
smi_node *smi_widen(smi_builder *builder, smi_node *x);

/* `x` in the dtype of `like`: the one rounding at the end of a composition. */
smi_node *smi_convert_like(smi_builder *builder, smi_node *x, const smi_node *like);

/* A user's number as an input of rank 0. For an integer dtype it must be whole and in range. */
smi_node *smi_number(smi_builder *builder, sm_dtype dtype, double value);

/* The narrower of i32 and i64 that counts up to `count`; vectors hold twice as many of the first.
 */
static inline sm_dtype smi_counting_dtype(int64_t count) {
    return count <= INT32_MAX ? SM_I32 : SM_I64;
}

/* SMI_OP_EQUAL, SMI_OP_LESS or SMI_OP_LESS_EQUAL of any two dtypes. It is exact, except
 * between a float and an integer that f64 cannot hold. */
smi_node *smi_compare(smi_builder *builder, smi_op op, smi_node *a, smi_node *b);

/* Tests of any dtype, which give bool. */
smi_node *smi_is_nan(smi_builder *builder, smi_node *x);
smi_node *smi_is_infinite(smi_builder *builder, smi_node *x);
smi_node *smi_sign_bit(smi_builder *builder, smi_node *x);

/* A float's bits, as the signed integer of its width. */
smi_node *smi_float_bits(smi_builder *builder, smi_node *x);

/* -x where `condition` holds, and x elsewhere. */
smi_node *smi_negate_where(smi_builder *builder, smi_node *condition, smi_node *x);

/* A constant of the library's where `condition` holds, and x elsewhere. Put in front of an op, it
 * keeps away elements whose result is not used and whose gradient would be 0 times infinity. */
smi_node *smi_replace_where(smi_builder *builder, smi_node *condition, double value, smi_node *x);

/* Check a user's axis or axes against the rank of `x`. False after a failure. */
bool smi_axis_of(smi_builder *builder, const smi_node *x, int64_t axis, int *resolved);
bool smi_axes_of(smi_builder *builder, const smi_node *x, sm_dims axes, smi_axes *resolved);

/* Remove axes of length 1, or add them at these places of the result. */
smi_node *smi_squeeze(smi_builder *builder, smi_node *x, smi_axes axes);
smi_node *smi_expand(smi_builder *builder, smi_node *x, smi_axes axes);

/* `before` and `after` have an entry for each axis; `value` has rank 0 and the dtype of `x`. */
smi_node *smi_pad(smi_builder *builder, smi_node *x, const int64_t *before, const int64_t *after,
                  smi_node *value);

/* The mean of a float, in its dtype. The reduced axes stay, with length 1. */
smi_node *smi_mean(smi_builder *builder, smi_node *x, smi_axes axes);

/* As sm_argmax for SMI_OP_REDUCE_MAX, or sm_argmin for SMI_OP_REDUCE_MIN. The reduced axes stay. */
smi_node *smi_arg_extreme(smi_builder *builder, smi_op op, smi_node *x, smi_axes axes);

/* A user's integer indices as i64, with negative ones counted from the end of `length`. */
smi_node *smi_wrap_indices(smi_builder *builder, smi_node *indices, int64_t length);

/* As sm_take and sm_take_along_axis, but `indices` are i64 and negative ones are out of range. */
smi_node *smi_take(smi_builder *builder, smi_node *x, smi_node *indices, int axis);
smi_node *smi_take_along_axis(smi_builder *builder, smi_node *x, smi_node *indices, int axis);

#endif
