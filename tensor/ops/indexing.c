/* Reading and writing by tensors of indices.
 *
 * The gather and scatter primitives keep the rank, so NumPy's indexing is brought to their form:
 * the indices are flattened along the first indexed axis, and the other indexed axes get length 1.
 */
#include "tensor/ops/arguments.h"

#include <stepmark/ops.h>

smi_node *smi_wrap_indices(smi_builder *builder, smi_node *indices, int64_t length) {
    if (!indices)
        return NULL;
    if (!smi_dtype_in(indices->dtype, SMI_INTEGER))
        return smi_build_fail(builder, SM_ERROR_DTYPE, "the indices are %s; expected integers",
                              SMI_TYPE_OF(indices));
    smi_node *wide = smi_convert(builder, indices, SM_I64);
    /* A u64 that turns negative here was out of range, and stays so. */
    if (smi_dtype_in(indices->dtype, SMI_UNSIGNED))
        return wide;
    return smi_select(builder, smi_sign_bit(builder, wide),
                      smi_binary_constant(builder, SMI_OP_ADD, wide, (double)length), wide);
}

/* The places that some indices pick. */
typedef struct {
    smi_axes axes;
    smi_node *indices[SM_MAX_RANK]; /* in the order of the axes, and of shape `flat` */
    smi_shape flat;                 /* what the primitive reads or writes */
    smi_shape unfolded;             /* the same elements, with the indices' own axes at `first` */
    int first, index_rank;
    bool leading; /* the user sees the indices' axes in front instead */
} selection;

/* `places` comes with its axes, of which there is at least one, and their indices. */
static bool lay_out(smi_builder *builder, const smi_node *x, selection *places) {
    int count = __builtin_popcount(places->axes);
    if (!x || !smi_broadcast_together(builder, (size_t)count, places->indices))
        return false;
    smi_shape picked = smi_shape_of(places->indices[0]);
    int rank = x->rank - count + picked.rank;
    if (!smi_check_rank(builder, (size_t)rank))
        return false;
    places->first = __builtin_ctz(places->axes);
    places->index_rank = picked.rank;
    places->leading = places->axes != smi_axis_range(places->first, places->first + count);

    smi_shape column = {x->rank};
    smi_shape *unfolded = &places->unfolded;
    places->flat.rank = x->rank;
    for (int axis = 0; axis < x->rank; axis++) {
        bool indexed = smi_axes_has(places->axes, axis);
        column.dims[axis] = axis == places->first ? smi_node_size(places->indices[0]) : 1;
        places->flat.dims[axis] = indexed ? column.dims[axis] : smi_node_dims(x)[axis];
        if (!indexed)
            unfolded->dims[unfolded->rank++] = smi_node_dims(x)[axis];
        for (int i = 0; axis == places->first && i < picked.rank; i++)
            unfolded->dims[unfolded->rank++] = picked.dims[i];
    }
    for (int i = 0; i < count; i++)
        places->indices[i] = smi_broadcast(
            builder, smi_reshape(builder, places->indices[i], column.rank, column.dims), x->rank,
            places->flat.dims);
    return builder->status == SM_OK;
}

/* For each axis that the user sees, the axis of `unfolded`. */
static void user_order(const selection *places, int64_t order[SM_MAX_RANK]) {
    int rotated = places->leading ? places->first + places->index_rank : 0;
    for (int axis = 0; axis < places->unfolded.rank; axis++)
        order[axis] = axis < rotated ? (axis + places->first) % rotated : axis;
}

static smi_node *read_places(smi_builder *builder, smi_node *x, selection *places) {
    if (!lay_out(builder, x, places))
        return NULL;
    int64_t order[SM_MAX_RANK];
    user_order(places, order);
    smi_node *read = smi_gather(builder, x, places->axes, places->indices);
    return smi_transpose(
        builder, smi_reshape(builder, read, places->unfolded.rank, places->unfolded.dims), order);
}

static smi_node *write_places(smi_builder *builder, smi_op op, smi_node *x, smi_node *updates,
                              selection *places) {
    if (!lay_out(builder, x, places))
        return NULL;
    /* The result is empty, so no run would look at the indices. */
    if (smi_node_size(x) == 0 && smi_type_size(smi_shape_type(&places->flat, x->dtype)) > 0)
        return smi_build_fail(builder, SM_ERROR_INDEX,
                              "%s is empty along an indexed axis, so every index is out of range",
                              SMI_TYPE_OF(x));
    int64_t order[SM_MAX_RANK], inverse[SM_MAX_RANK], seen[SM_MAX_RANK];
    user_order(places, order);
    for (int axis = 0; axis < places->unfolded.rank; axis++) {
        seen[axis] = places->unfolded.dims[order[axis]];
        inverse[order[axis]] = axis;
    }
    updates =
        smi_broadcast(builder, smi_convert_like(builder, updates, x), places->unfolded.rank, seen);
    updates =
        smi_reshape(builder, smi_transpose(builder, updates, inverse), x->rank, places->flat.dims);
    return smi_scatter(builder, op, x, updates, places->axes, places->indices);
}

static bool select_places(smi_call *call, const smi_node *x, sm_dims axes, const sm_tensor *indices,
                          selection *places) {
    smi_builder *builder = &call->builder;
    smi_axis_list list;
    smi_node *nodes[SM_MAX_RANK];
    if (!smi_axis_list_of(builder, x, axes, &list))
        return false;
    if (list.count == 0) {
        smi_build_fail(builder, SM_ERROR_SHAPE, "got no axes of %s; expected one or more",
                       SMI_TYPE_OF(x));
        return false;
    }
    if (!smi_call_operands(call, (size_t)list.count, indices, nodes))
        return false;
    *places = (selection){.axes = list.set};
    for (int i = 0; i < list.count; i++)
        places->indices[smi_axes_before(list.set, list.axes[i])] =
            smi_wrap_indices(builder, nodes[i], smi_node_dims(x)[list.axes[i]]);
    return builder->status == SM_OK;
}

static sm_tensor gather(const char *name, sm_tensor x, sm_dims axes, const sm_tensor *indices) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, name);
    smi_node *node = smi_call_operand(&call, x);
    selection places;
    bool sound = select_places(&call, node, axes, indices, &places);
    return smi_call_return(&call, sound ? read_places(builder, node, &places) : NULL);
}

static sm_tensor scatter(const char *name, smi_op op, sm_tensor x, sm_tensor updates, sm_dims axes,
                         const sm_tensor *indices) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, name);
    smi_node *base = smi_call_operand(&call, x);
    smi_node *written = smi_call_operand(&call, updates);
    selection places;
    bool sound = select_places(&call, base, axes, indices, &places);
    return smi_call_return(&call, sound ? write_places(builder, op, base, written, &places) : NULL);
}

sm_tensor sm_gather(sm_tensor x, sm_dims axes, const sm_tensor *indices) {
    return gather("gather", x, axes, indices);
}

sm_tensor sm_scatter(sm_tensor x, sm_tensor updates, sm_dims axes, const sm_tensor *indices) {
    return scatter("scatter", SMI_OP_SCATTER, x, updates, axes, indices);
}

sm_tensor sm_scatter_add(sm_tensor x, sm_tensor updates, sm_dims axes, const sm_tensor *indices) {
    return scatter("scatter_add", SMI_OP_SCATTER_ADD, x, updates, axes, indices);
}

smi_node *smi_take(smi_builder *builder, smi_node *x, smi_node *indices, int axis) {
    return indices ? read_places(builder, x, &(selection){1U << axis, {indices}}) : NULL;
}

sm_tensor sm_take(sm_tensor x, sm_tensor indices, int64_t axis) {
    return gather("take", x, (sm_dims){1, &axis}, &indices);
}

smi_node *smi_take_along_axis(smi_builder *builder, smi_node *x, smi_node *indices, int axis) {
    if (!x || !indices)
        return NULL;
    smi_shape source = smi_shape_of(x), result = smi_shape_of(indices);
    bool fits = source.rank == result.rank;
    for (int other = 0; fits && other < source.rank; other++) {
        if (other == axis)
            continue;
        if (source.dims[other] == 1)
            source.dims[other] = result.dims[other];
        else if (result.dims[other] == 1)
            result.dims[other] = source.dims[other];
        fits = source.dims[other] == result.dims[other];
    }
    if (!fits)
        return smi_build_fail(
            builder, SM_ERROR_SHAPE,
            "got %s and indices %s; expected one rank, and lengths that broadcast off axis %d",
            SMI_TYPE_OF(x), SMI_TYPE_OF(indices), axis);
    indices = smi_broadcast(builder, indices, result.rank, result.dims);
    return smi_gather(builder, smi_broadcast(builder, x, source.rank, source.dims), 1U << axis,
                      &indices);
}

sm_tensor sm_take_along_axis(sm_tensor x, sm_tensor indices, int64_t axis) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "take_along_axis");
    smi_node *node = smi_call_operand(&call, x);
    smi_node *positions = smi_call_operand(&call, indices);
    int along;
    if (!smi_axis_of(builder, node, axis, &along))
        return smi_call_return(&call, NULL);
    positions = smi_wrap_indices(builder, positions, smi_node_dims(node)[along]);
    return smi_call_return(&call, smi_take_along_axis(builder, node, positions, along));
}
