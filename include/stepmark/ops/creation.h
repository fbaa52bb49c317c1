/* Filled tensors, ranges, triangles and grids. The rules in <stepmark/ops.h> apply. */
#ifndef STEPMARK_OPS_CREATION_H
#define STEPMARK_OPS_CREATION_H

#include <stepmark/core.h>

SM_BEGIN_DECLARATIONS

/* Tensors whose elements are all alike. */
SM_API sm_tensor sm_zeros(sm_device *device, sm_dtype dtype, sm_dims shape);
SM_API sm_tensor sm_ones(sm_device *device, sm_dtype dtype, sm_dims shape);
SM_API sm_tensor sm_full(sm_device *device, sm_dtype dtype, sm_dims shape, double value);

/* With the device, dtype and shape of `x`, whose value is not used. */
SM_API sm_tensor sm_zeros_like(sm_tensor x);
SM_API sm_tensor sm_ones_like(sm_tensor x);
SM_API sm_tensor sm_full_like(sm_tensor x, double value);

/* For tensors that will be overwritten. They hold zeros: no op ever shows uninitialized memory. */
SM_API sm_tensor sm_empty(sm_device *device, sm_dtype dtype, sm_dims shape);
SM_API sm_tensor sm_empty_like(sm_tensor x);

/* start, start + step, and so on, short of `stop`: ceil((stop - start) / step) numbers, or none. */
SM_API sm_tensor sm_arange(sm_device *device, sm_dtype dtype, double start, double stop,
                           double step);

/* `count` evenly spaced floats from `start`. With `endpoint` the last is exactly `stop`. */
SM_API sm_tensor sm_linspace(sm_device *device, sm_dtype dtype, double start, double stop,
                             int64_t count, bool endpoint);

/* Ones on a diagonal. Diagonal 0 is the main one, and positive ones lie above it. */
SM_API sm_tensor sm_eye(sm_device *device, sm_dtype dtype, int64_t rows, int64_t columns,
                        int64_t diagonal);

/* Zero what lies above (tril) or below (triu) a diagonal of the last two axes. */
SM_API sm_tensor sm_tril(sm_tensor x, int64_t diagonal);
SM_API sm_tensor sm_triu(sm_tensor x, int64_t diagonal);

/* Writes `count` grids of rank `count`; grid i repeats vector i, which runs along axis i. With
 * `cartesian` the first two axes are swapped, as by NumPy's indexing="xy". */
SM_API sm_status sm_meshgrid(size_t count, const sm_tensor *vectors, bool cartesian,
                             sm_tensor *grids);

SM_END_DECLARATIONS

#endif
