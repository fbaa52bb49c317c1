/* Ops that rearrange elements, of any dtype. The rules in <stepmark/ops.h> apply. */
#ifndef STEPMARK_OPS_MANIPULATION_H
#define STEPMARK_OPS_MANIPULATION_H

#include <stepmark/core.h>

SM_BEGIN_DECLARATIONS

/* One length may be -1, and is then inferred. */
SM_API sm_tensor sm_reshape(sm_tensor x, sm_dims shape);

/* Adds axes of length 1; `axes` are their places in the result. */
SM_API sm_tensor sm_expand_dims(sm_tensor x, sm_dims axes);

/* Removes axes of length 1; SM_ALL_AXES removes every such axis. */
SM_API sm_tensor sm_squeeze(sm_tensor x, sm_dims axes);

/* Axis i of the result is axis axes[i] of `x`. */
SM_API sm_tensor sm_permute_dims(sm_tensor x, sm_dims axes);

/* Moves each source axis to its destination. The others keep their order. */
SM_API sm_tensor sm_moveaxis(sm_tensor x, sm_dims sources, sm_dims destinations);

/* Swaps the last two axes. */
SM_API sm_tensor sm_matrix_transpose(sm_tensor x);

/* Adds leading axes, and repeats those of length 1, to reach `shape`. */
SM_API sm_tensor sm_broadcast_to(sm_tensor x, sm_dims shape);

/* Writes each tensor's broadcast to their common shape. `results` may be `tensors`. */
SM_API sm_status sm_broadcast_arrays(size_t count, const sm_tensor *tensors, sm_tensor *results);

/* Join one or more tensors, promoted, along an axis that they have (concat) or a new one (stack).
 */
SM_API sm_tensor sm_concat(size_t count, const sm_tensor *tensors, int64_t axis);
SM_API sm_tensor sm_stack(size_t count, const sm_tensor *tensors, int64_t axis);

/* Writes one part for each of `lengths`, which must add up to the length of the axis. */
SM_API sm_status sm_split(sm_tensor x, sm_dims lengths, int64_t axis, sm_tensor *parts);

/* Writes the parts along an axis, without that axis. `count` must be its length. */
SM_API sm_status sm_unstack(sm_tensor x, int64_t axis, size_t count, sm_tensor *parts);

/* Reverses the order along each of `axes`. */
SM_API sm_tensor sm_flip(sm_tensor x, sm_dims axes);

/* Shifts toward higher positions and around the end, by one shift for each axis or one for all. */
SM_API sm_tensor sm_roll(sm_tensor x, sm_dims shifts, sm_dims axes);

/* Repeats each element `count` times along an axis. */
SM_API sm_tensor sm_repeat(sm_tensor x, int64_t count, int64_t axis);

/* Repeats the whole of `x`. The shorter of `counts` and the shape gets ones in front. */
SM_API sm_tensor sm_tile(sm_tensor x, sm_dims counts);

/* Adds before[i] and after[i] elements of `value` at the two ends of axes[i]. */
SM_API sm_tensor sm_pad(sm_tensor x, sm_dims axes, sm_dims before, sm_dims after, double value);

SM_END_DECLARATIONS

#endif
