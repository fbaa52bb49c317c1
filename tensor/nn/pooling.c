/* Max and average pooling: the image becomes windows [N, OH, KH, OW, KW, C], which are reduced. */
#include "tensor/nn/layer.h"

#include <math.h>
#include <string.h>

enum { ROW_AXIS = 2, COLUMN_AXIS = 4, WINDOW_AXES = 1 << ROW_AXIS | 1 << COLUMN_AXIS };

typedef enum { POOL_MAX, POOL_AVERAGE } pool_kind;

typedef struct {
    int64_t window[2], stride[2], padding[2];
} pool_geometry;

static bool is_padded(const pool_geometry *geometry) {
    return geometry->padding[0] > 0 || geometry->padding[1] > 0;
}

/* Windows that overlap or leave gaps: a strided slice for each place in the window. */
static smi_node *stack_slices(smi_builder *builder, smi_node *x, int axis, int64_t count,
                              int64_t window, int64_t stride) {
    smi_node **slices = smi_build_allocate(builder, (size_t)window, sizeof *slices);
    if (!slices)
        return NULL;
    int64_t starts[SM_MAX_RANK] = {0}, steps[SM_MAX_RANK], lengths[SM_MAX_RANK];
    for (int index = 0; index < x->rank; index++) {
        steps[index] = index == axis ? stride : 1;
        lengths[index] = index == axis ? count : smi_node_dims(x)[index];
    }
    for (; starts[axis] < window && builder->status == SM_OK; starts[axis]++)
        slices[starts[axis]] =
            smi_expand(builder, smi_slice(builder, x, starts, steps, lengths), 1U << (axis + 1));
    smi_node *windows = smi_concatenate(builder, (size_t)window, slices, axis + 1);
    smi_free(slices);
    return windows;
}

/* Turns an axis into two: which window, and the place in it. */
static smi_node *split_windows(smi_builder *builder, smi_node *x, int axis, int64_t window,
                               int64_t stride) {
    if (!x)
        return NULL;
    int64_t count = (smi_node_dims(x)[axis] - window) / stride + 1;
    if (stride != window && count > 1)
        return stack_slices(builder, x, axis, count, window, stride);
    int64_t dims[SM_MAX_RANK];
    for (int index = 0; index < x->rank; index++)
        dims[index + (index > axis)] = smi_node_dims(x)[index];
    dims[axis] = count;
    dims[axis + 1] = window;
    return smi_reshape(builder, smi_slice_axis(builder, x, axis, 0, count * window), x->rank + 1,
                       dims);
}

static smi_node *windows_of(smi_builder *builder, smi_node *image, const pool_geometry *geometry,
                            double fill) {
    if (image && is_padded(geometry)) {
        int64_t margins[] = {0, geometry->padding[0], geometry->padding[1], 0};
        smi_type scalar = {(sm_dtype)image->dtype, 0, NULL};
        image = smi_pad(builder, image, margins, margins,
                        smi_constant(builder, scalar, smi_bits_from_double(scalar.dtype, fill)));
    }
    image = split_windows(builder, image, ROW_AXIS - 1, geometry->window[0], geometry->stride[0]);
    return split_windows(builder, image, COLUMN_AXIS - 1, geometry->window[1], geometry->stride[1]);
}

/* True at the places of the windows that are not padding; NULL if there is no padding. */
static smi_node *inside_of(smi_builder *builder, const smi_node *image,
                           const pool_geometry *geometry) {
    if (!image || !is_padded(geometry))
        return NULL;
    int64_t plane[] = {1, smi_node_dims(image)[1], smi_node_dims(image)[2], 1};
    return windows_of(builder, smi_constant(builder, (smi_type){SM_BOOL, 4, plane}, true), geometry,
                      false);
}

/* The gradient goes to the first place, in row-major order, that holds the window's maximum.
 * Padding ties with a maximum of -inf, so it is ruled out. */
smi_node *smi_max_pool_rule(const smi_backward *backward) {
    smi_builder *builder = backward->builder;
    smi_node *windows = smi_backward_operand(backward, SMI_RULE_INPUT);
    const int64_t *dims = smi_node_dims(windows);
    int64_t window[] = {1, 1, dims[ROW_AXIS], 1, dims[COLUMN_AXIS], 1};
    int64_t size = dims[ROW_AXIS] * dims[COLUMN_AXIS];
    smi_type type = {size <= INT32_MAX ? SM_I32 : SM_I64, windows->rank, window};
    smi_node *places = smi_build(builder, SMI_OP_IOTA, type, 0, NULL, 0, NULL);
    smi_node *attains = smi_attains(builder, windows, backward->node);
    if (backward->node->operand_count > SMI_RULE_SAVED)
        attains = smi_binary(builder, SMI_OP_AND, attains,
                             smi_backward_operand(backward, SMI_RULE_SAVED));
    smi_node *candidates =
        smi_select(builder, attains, places, smi_constant_like(builder, places, (double)size));
    smi_node *first = smi_reduce(builder, SMI_OP_REDUCE_MIN, candidates, WINDOW_AXES);
    return smi_select(builder, smi_binary(builder, SMI_OP_EQUAL, places, first), backward->gradient,
                      smi_constant_like(builder, windows, 0));
}

static smi_node *reduce_windows(smi_builder *builder, pool_kind kind, smi_node *image,
                                const pool_geometry *geometry) {
    if (kind == POOL_AVERAGE)
        return smi_mean(builder, windows_of(builder, image, geometry, 0), WINDOW_AXES);
    smi_node *windows = windows_of(builder, image, geometry, -INFINITY);
    smi_node *maxima = smi_reduce(builder, SMI_OP_REDUCE_MAX, windows, WINDOW_AXES);
    return smi_with_rule(builder, SMI_GRADIENT_MAX_POOL, maxima, windows,
                         inside_of(builder, image, geometry), WINDOW_AXES);
}

static bool read_geometry(smi_builder *builder, const smi_node *x, sm_dims window,
                          const sm_pool_options *options, pool_geometry *geometry) {
    int spatial_rank = (int)window.count;
    sm_pool_options settings;
    *geometry = (pool_geometry){.window = {1, 1}};
    if (!smi_options_read(builder, &settings, sizeof settings, options) ||
        !smi_layer_pair(builder, "window", window.values, spatial_rank, geometry->window))
        return false;
    memcpy(geometry->stride, geometry->window, sizeof geometry->stride);
    if (!smi_layer_pair(builder, "stride", settings.stride, spatial_rank, geometry->stride) ||
        !smi_layer_pair(builder, "padding", settings.padding, spatial_rank, geometry->padding))
        return false;
    if (x->rank != spatial_rank + 2)
        return smi_build_fail(builder, SM_ERROR_SHAPE, "expected x [N, C, %s], got %s",
                              spatial_rank == 1 ? "L" : "H, W",
                              smi_type_name(smi_node_type(x)).text);
    for (int axis = 0; axis < spatial_rank; axis++) {
        long long length = window.values[axis], padding = settings.padding[axis];
        if (length == 0 || 2 * padding > length)
            return smi_build_fail(builder, SM_ERROR_ARGUMENT,
                                  "expected a window of 1 or more and a padding of at most half of "
                                  "it, got %lld and %lld",
                                  length, padding);
        if (length > smi_node_dims(x)[2 + axis] + 2 * padding)
            return smi_build_fail(builder, SM_ERROR_SHAPE,
                                  "a window of %lld does not fit in axis %d of %s with its padding",
                                  length, 2 + axis, smi_type_name(smi_node_type(x)).text);
    }
    return true;
}

static sm_tensor pool(const char *name, pool_kind kind, sm_tensor x, sm_dims window,
                      const sm_pool_options *options) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, name);
    smi_node *input = smi_layer_input(&call, x);
    pool_geometry geometry;
    if (!read_geometry(builder, input, window, options, &geometry))
        return smi_call_return(&call, NULL);
    smi_node *image = smi_widen(builder, smi_to_image(builder, input));
    image = smi_squeeze(builder, reduce_windows(builder, kind, image, &geometry), WINDOW_AXES);
    image = smi_convert_like(builder, image, input);
    return smi_call_return(&call, smi_from_image(builder, image, (int)window.count));
}

sm_tensor sm_max_pool1d(sm_tensor x, int64_t length, const sm_pool_options *options) {
    return pool("max_pool1d", POOL_MAX, x, SM_DIMS(length), options);
}

sm_tensor sm_avg_pool1d(sm_tensor x, int64_t length, const sm_pool_options *options) {
    return pool("avg_pool1d", POOL_AVERAGE, x, SM_DIMS(length), options);
}

sm_tensor sm_max_pool2d(sm_tensor x, int64_t height, int64_t width,
                        const sm_pool_options *options) {
    return pool("max_pool2d", POOL_MAX, x, SM_DIMS(height, width), options);
}

sm_tensor sm_avg_pool2d(sm_tensor x, int64_t height, int64_t width,
                        const sm_pool_options *options) {
    return pool("avg_pool2d", POOL_AVERAGE, x, SM_DIMS(height, width), options);
}
