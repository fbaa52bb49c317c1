/* Ops that join, split, repeat, rotate and pad tensors. */
#include "base/limits.h"
#include "base/memory.h"
#include "tensor/ops/arguments.h"

#include <inttypes.h>
#include <stepmark/ops.h>

static smi_node *stack(smi_builder *builder, size_t count, smi_node **parts, int64_t axis) {
    smi_axis_list added;
    if (!smi_check_rank(builder, parts[0]->rank + 1U) ||
        !smi_axis_list_in(builder, parts[0]->rank + 1, (sm_dims){1, &axis}, &added))
        return NULL;
    for (size_t i = 1; i < count; i++)
        if (!smi_same_shape(smi_node_type(parts[0]), smi_node_type(parts[i])))
            return smi_build_fail(builder, SM_ERROR_SHAPE, "got %s and %s; expected one shape",
                                  SMI_TYPE_OF(parts[0]), SMI_TYPE_OF(parts[i]));
    for (size_t i = 0; i < count; i++)
        parts[i] = smi_expand(builder, parts[i], added.set);
    return smi_concatenate(builder, count, parts, added.axes[0]);
}

static smi_node *concatenate(smi_builder *builder, size_t count, smi_node **parts, int64_t axis) {
    int along;
    return smi_axis_of(builder, parts[0], axis, &along)
               ? smi_concatenate(builder, count, parts, along)
               : NULL;
}

static sm_tensor join(const char *name,
                      smi_node *(*compose)(smi_builder *, size_t, smi_node **, int64_t),
                      size_t count, const sm_tensor *tensors, int64_t axis) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, name);
    smi_node **parts = smi_operand_array(&call, count, tensors);
    smi_node *result =
        parts && smi_promote(builder, count, parts) ? compose(builder, count, parts, axis) : NULL;
    smi_free(parts);
    return smi_call_return(&call, result);
}

sm_tensor sm_concat(size_t count, const sm_tensor *tensors, int64_t axis) {
    return join("concat", concatenate, count, tensors, axis);
}

sm_tensor sm_stack(size_t count, const sm_tensor *tensors, int64_t axis) {
    return join("stack", stack, count, tensors, axis);
}

static bool adds_up_to(sm_dims lengths, int64_t total) {
    for (size_t i = 0; i < lengths.count; i++) {
        if (lengths.values[i] < 0 || lengths.values[i] > total)
            return false;
        total -= lengths.values[i];
    }
    return total == 0;
}

sm_status sm_split(sm_tensor x, sm_dims lengths, int64_t axis, sm_tensor *parts) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "split");
    smi_node *node = smi_call_operand(&call, x);
    if (lengths.count > 0 && !smi_check_pointer(builder, "lengths", lengths.values))
        return smi_call_return_all(&call, lengths.count == SIZE_MAX ? 0 : lengths.count, NULL,
                                   parts);

    int along;
    smi_node **nodes = smi_node_array(builder, lengths.count);
    if (smi_axis_of(builder, node, axis, &along)) {
        if (!adds_up_to(lengths, smi_node_dims(node)[along]))
            smi_build_fail(
                builder, SM_ERROR_SHAPE,
                "the lengths do not divide axis %d of %s; expected them to add up to its length",
                along, SMI_TYPE_OF(node));
        int64_t start = 0;
        for (size_t i = 0; i < lengths.count && builder->status == SM_OK; i++) {
            nodes[i] = smi_slice_axis(builder, node, along, start, lengths.values[i]);
            start += lengths.values[i];
        }
    }
    sm_status status = smi_call_return_all(&call, lengths.count, nodes, parts);
    smi_free(nodes);
    return status;
}

sm_status sm_unstack(sm_tensor x, int64_t axis, size_t count, sm_tensor *parts) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "unstack");
    smi_node *node = smi_call_operand(&call, x);
    int along;
    smi_node **nodes = smi_node_array(builder, count);
    if (smi_axis_of(builder, node, axis, &along)) {
        if ((int64_t)count != smi_node_dims(node)[along])
            smi_build_fail(builder, SM_ERROR_SHAPE,
                           "count is %zu; expected the length of axis %d of %s", count, along,
                           SMI_TYPE_OF(node));
        for (size_t i = 0; i < count && builder->status == SM_OK; i++)
            nodes[i] = smi_squeeze(builder, smi_slice_axis(builder, node, along, (int64_t)i, 1),
                                   1U << along);
    }
    sm_status status = smi_call_return_all(&call, count, nodes, parts);
    smi_free(nodes);
    return status;
}

static smi_node *rotate(smi_builder *builder, smi_node *x, int axis, int64_t shift) {
    int64_t length = x ? smi_node_dims(x)[axis] : 0;
    if (length == 0 || shift % length == 0)
        return x;
    int64_t wrapped = (shift % length + length) % length;
    smi_node *parts[] = {smi_slice_axis(builder, x, axis, length - wrapped, wrapped),
                         smi_slice_axis(builder, x, axis, 0, length - wrapped)};
    return smi_concatenate(builder, 2, parts, axis);
}

sm_tensor sm_roll(sm_tensor x, sm_dims shifts, sm_dims axes) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "roll");
    smi_node *node = smi_call_operand(&call, x);
    smi_axis_list list;
    bool shared = shifts.count == 1;
    if (!smi_axis_list_of(builder, node, axes, &list) ||
        !smi_check_one_per_axis(builder, "shifts", shifts, shared ? 1 : list.count))
        return smi_call_return(&call, NULL);
    for (int i = 0; i < list.count; i++)
        node = rotate(builder, node, list.axes[i], shifts.values[shared ? 0 : i]);
    return smi_call_return(&call, node);
}

/* Lengthens `axis` by repeating, `count` times, each block that axes `block` and later make up. The
 * detour through three axes leaves room for the repetition at any rank. */
static smi_node *repeat_blocks(smi_builder *builder, smi_node *x, int axis, int block,
                               int64_t count) {
    if (!x || !smi_check_not_negative(builder, "a count", count))
        return NULL;
    if (count == 1)
        return x;
    smi_shape shape = smi_shape_of(x);
    if (__builtin_mul_overflow(shape.dims[axis], count, &shape.dims[axis]))
        return smi_build_fail(builder, SM_ERROR_LIMIT, "%" PRId64 " times %s has too many elements",
                              count, SMI_TYPE_OF(x));
    if (!smi_build_try(builder, smi_type_check(smi_shape_type(&shape, x->dtype))))
        return NULL;
    if (smi_node_size(x) == 0)
        return smi_reshape(builder, x, shape.rank, shape.dims);

    int64_t outer = smi_size_along(x, smi_axis_range(0, block));
    int64_t inner = smi_size_along(x, smi_axis_range(block, x->rank));
    smi_node *blocks = smi_reshape(builder, x, 3, (int64_t[]){outer, 1, inner});
    blocks = smi_broadcast(builder, blocks, 3, (int64_t[]){outer, count, inner});
    return smi_reshape(builder, blocks, shape.rank, shape.dims);
}

sm_tensor sm_repeat(sm_tensor x, int64_t count, int64_t axis) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "repeat");
    smi_node *node = smi_call_operand(&call, x);
    int along;
    bool sound = smi_axis_of(builder, node, axis, &along);
    return smi_call_return(&call,
                           sound ? repeat_blocks(builder, node, along, along + 1, count) : NULL);
}

sm_tensor sm_tile(sm_tensor x, sm_dims counts) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "tile");
    smi_node *node = smi_call_operand(&call, x);
    if (!node || !smi_check_rank(builder, counts.count) ||
        !smi_check_one_per_axis(builder, "counts", counts, (int)counts.count))
        return smi_call_return(&call, NULL);
    int rank = SMI_MAX(node->rank, (int)counts.count);
    int first = rank - (int)counts.count;
    node = smi_expand(builder, node, smi_axis_range(0, rank - node->rank));
    for (int axis = rank - 1; axis >= first; axis--)
        node = repeat_blocks(builder, node, axis, axis, counts.values[axis - first]);
    return smi_call_return(&call, node);
}

smi_node *smi_pad(smi_builder *builder, smi_node *x, const int64_t *before, const int64_t *after,
                  smi_node *value) {
    if (!x || !value)
        return NULL;
    smi_shape shape = smi_shape_of(x);
    for (int axis = 0; axis < shape.rank; axis++) {
        if (!smi_check_not_negative(builder, "a padding", SMI_MIN(before[axis], after[axis])))
            return NULL;
        if (SMI_MAX(before[axis], after[axis]) > SMI_MAX_ELEMENTS)
            return smi_build_fail(builder, SM_ERROR_LIMIT,
                                  "padding axis %d of %s gives too many elements", axis,
                                  SMI_TYPE_OF(x));
        shape.dims[axis] += before[axis] + after[axis];
    }
    if (smi_same_shape(smi_shape_type(&shape, x->dtype), smi_node_type(x)))
        return x;
    return smi_update_slice(builder, smi_broadcast(builder, value, shape.rank, shape.dims), x,
                            before, NULL);
}

sm_tensor sm_pad(sm_tensor x, sm_dims axes, sm_dims before, sm_dims after, double value) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "pad");
    smi_node *node = smi_call_operand(&call, x);
    smi_axis_list list;
    if (!smi_axis_list_of(builder, node, axes, &list) ||
        !smi_check_one_per_axis(builder, "before", before, list.count) ||
        !smi_check_one_per_axis(builder, "after", after, list.count))
        return smi_call_return(&call, NULL);
    int64_t leading[SM_MAX_RANK] = {0}, trailing[SM_MAX_RANK] = {0};
    for (int i = 0; i < list.count; i++) {
        leading[list.axes[i]] = before.values[i];
        trailing[list.axes[i]] = after.values[i];
    }
    smi_node *filler = smi_number(builder, node->dtype, value);
    return smi_call_return(&call, smi_pad(builder, node, leading, trailing, filler));
}
