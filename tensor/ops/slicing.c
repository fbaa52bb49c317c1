/* Slices and their updates: static ones with Python's rules, and windows that start at a tensor. */
#include "tensor/ops/arguments.h"

#include <inttypes.h>
#include <stepmark/ops.h>

typedef struct {
    int64_t starts[SM_MAX_RANK], steps[SM_MAX_RANK];
    smi_shape shape;
} slice;

static slice whole_of(const smi_node *x) {
    slice whole = {.shape = smi_shape_of(x)};
    for (int axis = 0; axis < x->rank; axis++)
        whole.steps[axis] = 1;
    return whole;
}

static int64_t clamp_bound(int64_t bound, int64_t length, int64_t step) {
    int64_t least = step < 0 ? -1 : 0;
    int64_t position = bound < 0 ? bound + length : bound;
    return SMI_MAX(least, SMI_MIN(position, least + length));
}

/* Narrows an axis that is still whole. Slices that pick the same elements come out the same. */
static void narrow(slice *part, int axis, int64_t start, int64_t stop, int64_t step) {
    int64_t first = clamp_bound(start, part->shape.dims[axis], step);
    int64_t span = clamp_bound(stop, part->shape.dims[axis], step) - first;
    int64_t direction = step < 0 ? -1 : 1;
    int64_t length = span * direction > 0 ? (span - direction) / step + 1 : 0;
    part->shape.dims[axis] = length;
    part->starts[axis] = length > 0 ? first : 0;
    part->steps[axis] = length > 1 ? step : 1;
}

static bool resolve_slice(smi_builder *builder, const smi_node *x, sm_dims axes, sm_dims starts,
                          sm_dims stops, sm_dims steps, slice *part) {
    smi_axis_list list;
    if (!smi_axis_list_of(builder, x, axes, &list) ||
        !smi_check_one_per_axis(builder, "starts", starts, list.count) ||
        !smi_check_one_per_axis(builder, "stops", stops, list.count) ||
        (steps.count > 0 && !smi_check_one_per_axis(builder, "steps", steps, list.count)))
        return false;
    *part = whole_of(x);
    for (int i = 0; i < list.count; i++) {
        int64_t step = steps.count > 0 ? steps.values[i] : 1;
        if (step == 0) {
            smi_build_fail(builder, SM_ERROR_ARGUMENT,
                           "the step on axis %d is 0; expected any other", list.axes[i]);
            return false;
        }
        narrow(part, list.axes[i], starts.values[i], stops.values[i], step);
    }
    return true;
}

sm_tensor sm_slice(sm_tensor x, sm_dims axes, sm_dims starts, sm_dims stops, sm_dims steps) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "slice");
    smi_node *node = smi_call_operand(&call, x);
    slice part;
    if (!resolve_slice(builder, node, axes, starts, stops, steps, &part))
        return smi_call_return(&call, NULL);
    return smi_call_return(&call,
                           smi_slice(builder, node, part.starts, part.steps, part.shape.dims));
}

sm_tensor sm_update_slice(sm_tensor x, sm_tensor update, sm_dims axes, sm_dims starts,
                          sm_dims stops, sm_dims steps) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "update_slice");
    smi_node *base = smi_call_operand(&call, x);
    smi_node *written = smi_convert_like(builder, smi_call_operand(&call, update), base);
    slice part;
    if (!resolve_slice(builder, base, axes, starts, stops, steps, &part))
        return smi_call_return(&call, NULL);
    written = smi_broadcast(builder, written, part.shape.rank, part.shape.dims);
    return smi_call_return(&call,
                           smi_update_slice(builder, base, written, part.starts, part.steps));
}

sm_tensor sm_flip(sm_tensor x, sm_dims axes) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "flip");
    smi_node *node = smi_call_operand(&call, x);
    smi_axis_list list;
    if (!smi_axis_list_of(builder, node, axes, &list))
        return smi_call_return(&call, NULL);
    slice part = whole_of(node);
    for (int i = 0; i < list.count; i++)
        narrow(&part, list.axes[i], INT64_MAX, INT64_MIN, -1);
    return smi_call_return(&call,
                           smi_slice(builder, node, part.starts, part.steps, part.shape.dims));
}

typedef struct {
    smi_shape shape;
    smi_node *starts[SM_MAX_RANK]; /* in the order of the axes */
} window;

static bool place_window(smi_call *call, const smi_node *x, const smi_axis_list *list,
                         const sm_tensor *starts, const int64_t *lengths, window *place) {
    smi_builder *builder = &call->builder;
    smi_node *nodes[SM_MAX_RANK];
    if (list->count > 0 && !smi_call_operands(call, (size_t)list->count, starts, nodes))
        return false;
    place->shape = smi_shape_of(x);
    for (int i = 0; i < list->count; i++) {
        if (lengths[i] < 0 || lengths[i] > smi_node_dims(x)[list->axes[i]])
            smi_build_fail(builder, SM_ERROR_SHAPE,
                           "a window of length %" PRId64 " does not fit axis %d of %s", lengths[i],
                           list->axes[i], SMI_TYPE_OF(x));
        if (smi_node_size(nodes[i]) != 1)
            smi_build_fail(builder, SM_ERROR_SHAPE, "a start is %s; expected one element",
                           SMI_TYPE_OF(nodes[i]));
        if (!smi_dtype_in(nodes[i]->dtype, SMI_INTEGER))
            smi_build_fail(builder, SM_ERROR_DTYPE, "a start is %s; expected an integer",
                           SMI_TYPE_OF(nodes[i]));
        place->shape.dims[list->axes[i]] = lengths[i];
    }
    for (int i = 0; i < list->count && builder->status == SM_OK; i++)
        place->starts[smi_axes_before(list->set, list->axes[i])] =
            smi_squeeze(builder, nodes[i], smi_axis_range(0, nodes[i]->rank));
    return builder->status == SM_OK;
}

sm_tensor sm_dynamic_slice(sm_tensor x, sm_dims axes, const sm_tensor *starts, sm_dims lengths) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "dynamic_slice");
    smi_node *node = smi_call_operand(&call, x);
    smi_axis_list list;
    window place;
    if (!smi_axis_list_of(builder, node, axes, &list) ||
        !smi_check_one_per_axis(builder, "lengths", lengths, list.count) ||
        !place_window(&call, node, &list, starts, lengths.values, &place))
        return smi_call_return(&call, NULL);
    return smi_call_return(
        &call, smi_dynamic_slice(builder, node, list.set, place.starts, place.shape.dims));
}

sm_tensor sm_dynamic_update_slice(sm_tensor x, sm_tensor update, sm_dims axes,
                                  const sm_tensor *starts) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "dynamic_update_slice");
    smi_node *base = smi_call_operand(&call, x);
    smi_node *written = smi_convert_like(builder, smi_call_operand(&call, update), base);
    if (written && written->rank != base->rank)
        smi_build_fail(builder, SM_ERROR_SHAPE, "the update is %s; expected the rank of %s",
                       SMI_TYPE_OF(written), SMI_TYPE_OF(base));
    smi_axis_list list;
    if (!written || !smi_axis_list_of(builder, base, axes, &list))
        return smi_call_return(&call, NULL);

    int64_t lengths[SM_MAX_RANK];
    for (int i = 0; i < list.count; i++)
        lengths[i] = smi_node_dims(written)[list.axes[i]];
    window place;
    if (!place_window(&call, base, &list, starts, lengths, &place))
        return smi_call_return(&call, NULL);
    written = smi_broadcast(builder, written, place.shape.rank, place.shape.dims);
    return smi_call_return(
        &call, smi_dynamic_update_slice(builder, base, written, list.set, place.starts));
}
