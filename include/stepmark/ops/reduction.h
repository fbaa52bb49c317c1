/* Reductions, scans and products of matrices. The rules in <stepmark/ops.h> apply. */
#ifndef STEPMARK_OPS_REDUCTION_H
#define STEPMARK_OPS_REDUCTION_H

#include <stepmark/core.h>

SM_BEGIN_DECLARATIONS

/* A reduction removes `axes`, or with `keep_dims` leaves them with length 1. SM_ALL_AXES reduces
 * every axis, and SM_NO_DIMS none. */

/* Bools and signed integers give i64, and unsigned integers u64. */
SM_API sm_tensor sm_sum(sm_tensor x, sm_dims axes, bool keep_dims);
SM_API sm_tensor sm_prod(sm_tensor x, sm_dims axes, bool keep_dims);

/* NaN if any element is. It is an error to reduce an axis of length 0. */
SM_API sm_tensor sm_max(sm_tensor x, sm_dims axes, bool keep_dims);
SM_API sm_tensor sm_min(sm_tensor x, sm_dims axes, bool keep_dims);

/* The i64 position of the first greatest or least element, or of the first NaN. Over several axes
 * it counts through them in row-major order. It is an error to reduce an axis of length 0. */
SM_API sm_tensor sm_argmax(sm_tensor x, sm_dims axes, bool keep_dims);
SM_API sm_tensor sm_argmin(sm_tensor x, sm_dims axes, bool keep_dims);

/* Integers give floats, as in sm_divide. A variance divides by the count less `correction`, and is
 * NaN unless that is positive. */
SM_API sm_tensor sm_mean(sm_tensor x, sm_dims axes, bool keep_dims);
SM_API sm_tensor sm_var(sm_tensor x, sm_dims axes, double correction, bool keep_dims);
SM_API sm_tensor sm_std(sm_tensor x, sm_dims axes, double correction, bool keep_dims);

/* Whether all or any elements are not zero, as bool, and how many are, as i64. */
SM_API sm_tensor sm_all(sm_tensor x, sm_dims axes, bool keep_dims);
SM_API sm_tensor sm_any(sm_tensor x, sm_dims axes, bool keep_dims);
SM_API sm_tensor sm_count_nonzero(sm_tensor x, sm_dims axes, bool keep_dims);

/* In the dtype of sm_sum. With `include_initial` the result begins with an extra 0 or 1. */
SM_API sm_tensor sm_cumulative_sum(sm_tensor x, int64_t axis, bool include_initial);
SM_API sm_tensor sm_cumulative_prod(sm_tensor x, int64_t axis, bool include_initial);

/* Differences of neighbours, taken `order` times over. For bools, whether they differ. */
SM_API sm_tensor sm_diff(sm_tensor x, int64_t axis, int64_t order);

/* [..., M, K] by [..., K, N], with the leading axes broadcast. A vector counts as one row on the
 * left or one column on the right, and the result lacks that axis. */
SM_API sm_tensor sm_matmul(sm_tensor a, sm_tensor b);

/* Sums products over a_axes[i] paired with b_axes[i]. The result has the other axes of `a`, and
 * then those of `b`. */
SM_API sm_tensor sm_tensordot(sm_tensor a, sm_tensor b, sm_dims a_axes, sm_dims b_axes);

/* Dot products along an axis, which is resolved in each operand. The other axes broadcast. */
SM_API sm_tensor sm_vecdot(sm_tensor a, sm_tensor b, int64_t axis);

SM_END_DECLARATIONS

#endif
