/* Ops that pick, replace and order elements by position. The rules in <stepmark/ops.h> apply. */
#ifndef STEPMARK_OPS_INDEXING_H
#define STEPMARK_OPS_INDEXING_H

#include <stepmark/core.h>

SM_BEGIN_DECLARATIONS

/* Indices are tensors of any integer dtype, and a negative one counts from the end. One that is out
 * of range gives SM_ERROR_INDEX: once from a later sync, wait or read, and from every read or save
 * of a value that was computed from the result.
 *
 * An op that writes returns a new value and leaves `x` as it was. What it writes is converted to
 * the dtype of `x` and broadcast to the place. */

/* Python's start:stop:step on each of `axes`. Negative bounds count from the end and all are
 * clamped, so INT64_MAX and INT64_MIN leave an end open. SM_NO_DIMS as `steps` means steps of 1. */
SM_API sm_tensor sm_slice(sm_tensor x, sm_dims axes, sm_dims starts, sm_dims stops, sm_dims steps);
SM_API sm_tensor sm_update_slice(sm_tensor x, sm_tensor update, sm_dims axes, sm_dims starts,
                                 sm_dims stops, sm_dims steps);

/* A window whose start on each of `axes` is an index of one element, so that moving it compiles
 * nothing. Nothing is clamped. `update` has the rank of `x`, and gives the window's lengths. */
SM_API sm_tensor sm_dynamic_slice(sm_tensor x, sm_dims axes, const sm_tensor *starts,
                                  sm_dims lengths);
SM_API sm_tensor sm_dynamic_update_slice(sm_tensor x, sm_tensor update, sm_dims axes,
                                         const sm_tensor *starts);

/* Replaces an axis by the axes of `indices`, which may have any rank. */
SM_API sm_tensor sm_take(sm_tensor x, sm_tensor indices, int64_t axis);

/* `indices` has the rank of `x`, and the two broadcast on the other axes. */
SM_API sm_tensor sm_take_along_axis(sm_tensor x, sm_tensor indices, int64_t axis);

/* NumPy's integer-array indexing, with one tensor of `indices` for each of `axes`. They broadcast
 * to one shape, which takes the place of those axes if they are adjacent, and else comes first. */
SM_API sm_tensor sm_gather(sm_tensor x, sm_dims axes, const sm_tensor *indices);

/* Write to the places that sm_gather reads. Where indices repeat, the last in row-major order wins
 * (scatter), or all add up (scatter_add). */
SM_API sm_tensor sm_scatter(sm_tensor x, sm_tensor updates, sm_dims axes, const sm_tensor *indices);
SM_API sm_tensor sm_scatter_add(sm_tensor x, sm_tensor updates, sm_dims axes,
                                const sm_tensor *indices);

/* Sorts are stable in both directions, and NaN is greatest. Positions are i64. */
SM_API sm_tensor sm_sort(sm_tensor x, int64_t axis, bool descending);
SM_API sm_tensor sm_argsort(sm_tensor x, int64_t axis, bool descending);

/* The `k` largest elements, or else the smallest, in sorted order, and their positions. */
SM_API sm_status sm_top_k(sm_tensor x, int64_t k, int64_t axis, bool largest, sm_tensor *values,
                          sm_tensor *positions);

/* Where each of `values` would go in the ascending vector `sorted`: before its equals, or after
 * them if `right`. */
SM_API sm_tensor sm_searchsorted(sm_tensor sorted, sm_tensor values, bool right);

SM_END_DECLARATIONS

#endif
