/* Views that change a tensor's shape or the order of its axes. */
#include "base/memory.h"
#include "tensor/ops/arguments.h"

#include <stepmark/ops.h>

smi_node *smi_squeeze(smi_builder *builder, smi_node *x, smi_axes axes) {
    if (!x)
        return NULL;
    smi_shape shape = {0};
    for (int axis = 0; axis < x->rank; axis++)
        if (!smi_axes_has(axes, axis))
            shape.dims[shape.rank++] = smi_node_dims(x)[axis];
    return smi_reshape(builder, x, shape.rank, shape.dims);
}

smi_node *smi_expand(smi_builder *builder, smi_node *x, smi_axes axes) {
    if (!x)
        return NULL;
    smi_shape shape = {x->rank + __builtin_popcount(axes)};
    if (!smi_check_rank(builder, (size_t)shape.rank))
        return NULL;
    for (int axis = 0, source = 0; axis < shape.rank; axis++)
        shape.dims[axis] = smi_axes_has(axes, axis) ? 1 : smi_node_dims(x)[source++];
    return smi_reshape(builder, x, shape.rank, shape.dims);
}

static smi_node *reshape(smi_builder *builder, smi_node *x, sm_dims wanted) {
    if (!x || !smi_check_rank(builder, wanted.count) ||
        !smi_check_one_per_axis(builder, "shape", wanted, (int)wanted.count))
        return NULL;
    smi_shape shape = {(int)wanted.count};
    int inferred = -1;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (wanted.values[axis] == -1 && inferred < 0)
            inferred = axis;
        shape.dims[axis] = axis == inferred ? 1 : wanted.values[axis];
    }
    if (!smi_build_try(builder, smi_type_check(smi_shape_type(&shape, x->dtype))))
        return NULL;

    int64_t size = smi_node_size(x);
    int64_t known = smi_type_size(smi_shape_type(&shape, x->dtype));
    if (inferred < 0 ? known != size : known == 0 || size % known != 0)
        return smi_build_fail(
            builder, SM_ERROR_SHAPE,
            "%s does not fit %s; expected exactly one shape of as many elements", SMI_TYPE_OF(x),
            smi_type_name((smi_type){SM_NO_DTYPE, shape.rank, wanted.values}).text);
    if (inferred >= 0)
        shape.dims[inferred] = size / known;
    return smi_reshape(builder, x, shape.rank, shape.dims);
}

sm_tensor sm_reshape(sm_tensor x, sm_dims shape) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "reshape");
    return smi_call_return(&call, reshape(builder, smi_call_operand(&call, x), shape));
}

sm_tensor sm_expand_dims(sm_tensor x, sm_dims axes) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "expand_dims");
    smi_node *node = smi_call_operand(&call, x);
    smi_axis_list added;
    bool sound = node && smi_check_rank(builder, axes.count) &&
                 smi_check_rank(builder, node->rank + axes.count) &&
                 smi_axis_list_in(builder, node->rank + (int)axes.count, axes, &added);
    return smi_call_return(&call, sound ? smi_expand(builder, node, added.set) : NULL);
}

sm_tensor sm_squeeze(sm_tensor x, sm_dims axes) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "squeeze");
    smi_node *node = smi_call_operand(&call, x);
    smi_axes removed;
    if (!smi_axes_of(builder, node, axes, &removed))
        return smi_call_return(&call, NULL);
    for (int axis = 0; axis < node->rank; axis++) {
        if (!smi_axes_has(removed, axis) || smi_node_dims(node)[axis] == 1)
            continue;
        if (axes.count != SIZE_MAX)
            smi_build_fail(builder, SM_ERROR_SHAPE,
                           "axis %d of %s cannot be removed; expected length 1", axis,
                           SMI_TYPE_OF(node));
        removed &= ~(1U << axis);
    }
    return smi_call_return(&call, smi_squeeze(builder, node, removed));
}

/* Puts sources[i] at destinations[i], and the other axes in the places that are left. */
static smi_node *rearrange(smi_builder *builder, smi_node *x, const smi_axis_list *sources,
                           const smi_axis_list *destinations) {
    if (sources->count != destinations->count)
        return smi_build_fail(builder, SM_ERROR_SHAPE,
                              "got %d axes of %s for %d places; expected one for each",
                              sources->count, SMI_TYPE_OF(x), destinations->count);
    int64_t order[SM_MAX_RANK];
    for (int i = 0; i < sources->count; i++)
        order[destinations->axes[i]] = sources->axes[i];
    for (int place = 0, source = 0; place < x->rank; place++) {
        if (smi_axes_has(destinations->set, place))
            continue;
        while (smi_axes_has(sources->set, source))
            source++;
        order[place] = source++;
    }
    return smi_transpose(builder, x, order);
}

static sm_tensor move_axes(const char *name, sm_tensor x, sm_dims sources, sm_dims destinations) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, name);
    smi_node *node = smi_call_operand(&call, x);
    smi_axis_list from, to;
    bool sound = smi_axis_list_of(builder, node, sources, &from) &&
                 smi_axis_list_of(builder, node, destinations, &to);
    return smi_call_return(&call, sound ? rearrange(builder, node, &from, &to) : NULL);
}

sm_tensor sm_permute_dims(sm_tensor x, sm_dims axes) {
    return move_axes("permute_dims", x, axes, SM_ALL_AXES);
}

sm_tensor sm_moveaxis(sm_tensor x, sm_dims sources, sm_dims destinations) {
    return move_axes("moveaxis", x, sources, destinations);
}

sm_tensor sm_matrix_transpose(sm_tensor x) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "matrix_transpose");
    smi_node *node = smi_call_operand(&call, x);
    bool sound = smi_check_least_rank(builder, node, 2);
    return smi_call_return(
        &call, sound ? smi_move_axis(builder, node, node->rank - 1, node->rank - 2) : NULL);
}

sm_tensor sm_broadcast_to(sm_tensor x, sm_dims shape) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "broadcast_to");
    smi_node *node = smi_call_operand(&call, x);
    smi_type type;
    bool sound = node && smi_build_try(builder, smi_type_from_dims(node->dtype, shape, &type));
    return smi_call_return(&call,
                           sound ? smi_broadcast(builder, node, type.rank, type.dims) : NULL);
}

sm_status sm_broadcast_arrays(size_t count, const sm_tensor *tensors, sm_tensor *results) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "broadcast_arrays");
    if (count == 0)
        return smi_call_end(&call);
    smi_node **nodes = smi_operand_array(&call, count, tensors);
    if (nodes)
        smi_broadcast_together(builder, count, nodes);
    sm_status status = smi_call_return_all(&call, count, nodes, results);
    smi_free(nodes);
    return status;
}
