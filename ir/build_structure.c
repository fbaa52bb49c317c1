/* The builder's ops that change shapes: views, moves, reductions and products. Each works out the
 * result's shape, and leaves all checks to the op's rule. */
#include "ir/build.h"

#include "base/limits.h"

/* A type whose lengths can be changed. */
typedef struct {
    int64_t dims[SM_MAX_RANK];
} lengths;

static smi_type editable_type(const smi_node *x, lengths *storage) {
    smi_copy_words(storage->dims, smi_node_dims(x), x->rank);
    return (smi_type){(sm_dtype)x->dtype, x->rank, storage->dims};
}

/* Merges the first `count` lengths of a node into a shape aligned at the end of `common`, in which
 * unused axes are 1. */
static bool merge_lengths(lengths *common, const smi_node *node, int count) {
    int64_t *dims = common->dims + SM_MAX_RANK - count;
    for (int axis = 0; axis < count; axis++) {
        int64_t length = smi_node_dims(node)[axis];
        if (dims[axis] == 1)
            dims[axis] = length;
        else if (length != 1 && length != dims[axis])
            return false;
    }
    return true;
}

static lengths all_ones(void) {
    lengths ones;
    for (int axis = 0; axis < SM_MAX_RANK; axis++)
        ones.dims[axis] = 1;
    return ones;
}

static smi_node *fail_to_broadcast(smi_builder *builder, smi_type a, smi_type b) {
    return smi_build_fail(builder, SM_ERROR_SHAPE,
                          "the shapes of %s and %s do not broadcast; expected lengths that, "
                          "counting from the end, are equal or 1",
                          smi_type_name(a).text, smi_type_name(b).text);
}

bool smi_broadcast_together(smi_builder *builder, size_t count, smi_node **nodes) {
    lengths common = all_ones();
    int rank = 0;
    for (size_t i = 0; i < count; i++) {
        if (!nodes[i])
            return false;
        lengths before = common;
        if (!merge_lengths(&common, nodes[i], nodes[i]->rank)) {
            smi_type others = {(sm_dtype)nodes[i - 1]->dtype, rank,
                               before.dims + SM_MAX_RANK - rank};
            return fail_to_broadcast(builder, others, smi_node_type(nodes[i])) != NULL;
        }
        rank = SMI_MAX(rank, nodes[i]->rank);
    }
    for (size_t i = 0; i < count; i++)
        nodes[i] = smi_broadcast(builder, nodes[i], rank, common.dims + SM_MAX_RANK - rank);
    return builder->status == SM_OK;
}

smi_node *smi_reshape(smi_builder *builder, smi_node *x, int rank, const int64_t *dims) {
    if (!x)
        return NULL;
    smi_type type = {(sm_dtype)x->dtype, rank, dims};
    if (smi_same_shape(type, smi_node_type(x)))
        return x;
    return smi_build(builder, SMI_OP_RESHAPE, type, 1, &x, 0, NULL);
}

smi_node *smi_broadcast(smi_builder *builder, smi_node *x, int rank, const int64_t *dims) {
    if (!x || builder->status != SM_OK)
        return NULL;
    smi_type type = {(sm_dtype)x->dtype, rank, dims};
    if (smi_same_shape(type, smi_node_type(x)))
        return x;
    if (!smi_build_try(builder, smi_type_check(type)))
        return NULL;
    lengths padded = all_ones();
    bool fits = rank >= x->rank;
    for (int axis = 0, added = rank - x->rank; fits && axis < x->rank; axis++) {
        int64_t length = padded.dims[added + axis] = smi_node_dims(x)[axis];
        fits = length == 1 || length == dims[added + axis];
    }
    if (!fits)
        return smi_build_fail(builder, SM_ERROR_SHAPE, "%s does not broadcast to %s",
                              smi_type_name(smi_node_type(x)).text, smi_type_name(type).text);
    x = smi_reshape(builder, x, rank, padded.dims);
    if (!x || smi_same_shape(type, smi_node_type(x)))
        return x;
    return smi_build(builder, SMI_OP_BROADCAST, type, 1, &x, 0, NULL);
}

smi_node *smi_transpose(smi_builder *builder, smi_node *x, const int64_t *axes) {
    if (!x)
        return NULL;
    lengths result;
    smi_type type = editable_type(x, &result);
    bool moves = false;
    for (int axis = 0; axis < x->rank; axis++) {
        moves |= axes[axis] != axis;
        if (axes[axis] >= 0 && axes[axis] < x->rank)
            result.dims[axis] = smi_node_dims(x)[axes[axis]];
    }
    return moves ? smi_build(builder, SMI_OP_TRANSPOSE, type, 1, &x, x->rank, axes) : x;
}

smi_node *smi_move_axis(smi_builder *builder, smi_node *x, int from, int to) {
    if (!x)
        return NULL;
    int64_t axes[SM_MAX_RANK];
    for (int axis = 0, next = 0; axis < x->rank; axis++) {
        next += next == from;
        axes[axis] = axis == to ? from : next++;
    }
    return smi_transpose(builder, x, axes);
}

/* Writes a region's attributes in their one canonical form. False if it is all of `whole`. */
static bool describe_region(const smi_node *whole, const int64_t *starts, const int64_t *steps,
                            const int64_t *counts, int64_t attributes[SMI_MAX_ATTRIBUTES]) {
    bool partial = false;
    for (int axis = 0; axis < whole->rank; axis++) {
        int64_t start = attributes[axis] = counts[axis] > 0 ? starts[axis] : 0;
        int64_t step = attributes[whole->rank + axis] = steps && counts[axis] > 1 ? steps[axis] : 1;
        partial |= start != 0 || step != 1 || counts[axis] != smi_node_dims(whole)[axis];
    }
    return partial;
}

smi_node *smi_slice(smi_builder *builder, smi_node *x, const int64_t *starts, const int64_t *steps,
                    const int64_t *counts) {
    int64_t attributes[SMI_MAX_ATTRIBUTES];
    if (!x || !describe_region(x, starts, steps, counts, attributes))
        return x;
    return smi_build(builder, SMI_OP_SLICE, (smi_type){(sm_dtype)x->dtype, x->rank, counts}, 1, &x,
                     2 * x->rank, attributes);
}

smi_node *smi_slice_axis(smi_builder *builder, smi_node *x, int axis, int64_t start,
                         int64_t length) {
    if (!x)
        return NULL;
    int64_t starts[SM_MAX_RANK] = {0};
    lengths result;
    editable_type(x, &result);
    starts[axis] = start;
    result.dims[axis] = length;
    return smi_slice(builder, x, starts, NULL, result.dims);
}

smi_node *smi_update_slice(smi_builder *builder, smi_node *base, smi_node *update,
                           const int64_t *starts, const int64_t *steps) {
    if (!base || !update)
        return NULL;
    int64_t attributes[SMI_MAX_ATTRIBUTES] = {0};
    if (base->rank == update->rank && base->dtype == update->dtype &&
        !describe_region(base, starts, steps, smi_node_dims(update), attributes))
        return update;
    return smi_build(builder, SMI_OP_UPDATE_SLICE, smi_node_type(base), 2,
                     (smi_node *[]){base, update}, 2 * base->rank, attributes);
}

smi_node *smi_concatenate(smi_builder *builder, size_t count, smi_node *const *parts, int axis) {
    if (count == 0)
        return smi_build_fail(builder, SM_ERROR_ARGUMENT, "got no tensors; expected one or more");
    if (count == 1 || !parts[0])
        return parts[0];
    lengths result;
    smi_type type = editable_type(parts[0], &result);
    for (size_t i = 1; i < count && axis >= 0 && axis < type.rank; i++)
        if (parts[i] && parts[i]->rank == type.rank && result.dims[axis] <= SMI_MAX_ELEMENTS)
            result.dims[axis] += smi_node_dims(parts[i])[axis];
    return smi_build(builder, SMI_OP_CONCATENATE, type, count, parts, 1, &(int64_t){axis});
}

static size_t append_indices(smi_node **operands, size_t count, smi_axes axes,
                             smi_node *const *indices) {
    for (int i = 0; i < __builtin_popcount(axes); i++)
        operands[count++] = indices[i];
    return count;
}

smi_node *smi_gather(smi_builder *builder, smi_node *source, smi_axes axes,
                     smi_node *const *indices) {
    if (!source || axes == 0)
        return source;
    if (!indices[0])
        return NULL;
    smi_node *operands[1 + SM_MAX_RANK] = {source};
    smi_type type = {(sm_dtype)source->dtype, indices[0]->rank, smi_node_dims(indices[0])};
    return smi_build(builder, SMI_OP_GATHER, type, append_indices(operands, 1, axes, indices),
                     operands, 1, &(int64_t){axes});
}

smi_node *smi_scatter(smi_builder *builder, smi_op op, smi_node *base, smi_node *updates,
                      smi_axes axes, smi_node *const *indices) {
    if (!base)
        return NULL;
    smi_node *operands[2 + SM_MAX_RANK] = {base, updates};
    return smi_build(builder, op, smi_node_type(base), append_indices(operands, 2, axes, indices),
                     operands, 1, &(int64_t){axes});
}

smi_node *smi_reduce(smi_builder *builder, smi_op op, smi_node *x, smi_axes axes) {
    if (!x || axes == 0)
        return x;
    lengths result;
    smi_type type = editable_type(x, &result);
    for (int axis = 0; axis < x->rank; axis++)
        if (smi_axes_has(axes, axis))
            result.dims[axis] = 1;
    return smi_build(builder, op, type, 1, &x, 1, &(int64_t){axes});
}

/* Broadcasts a stack of matrices to the leading axes in `dims`, whose last two it overwrites. */
static smi_node *broadcast_stack(smi_builder *builder, smi_node *x, int rank, int64_t *dims) {
    smi_copy_words(dims + rank - 2, smi_node_dims(x) + x->rank - 2, 2);
    return smi_broadcast(builder, x, rank, dims);
}

smi_node *smi_matmul(smi_builder *builder, smi_node *a, smi_node *b) {
    if (!a || !b)
        return NULL;
    if (a->rank < 2 || b->rank < 2)
        return smi_build_fail(builder, SM_ERROR_SHAPE, "got %s and %s; expected rank 2 or more",
                              smi_type_name(smi_node_type(a)).text,
                              smi_type_name(smi_node_type(b)).text);
    lengths batch = all_ones(), result;
    if (!merge_lengths(&batch, a, a->rank - 2) || !merge_lengths(&batch, b, b->rank - 2))
        return fail_to_broadcast(builder, smi_node_type(a), smi_node_type(b));
    int rank = SMI_MAX(a->rank, b->rank);
    smi_copy_words(result.dims, batch.dims + SM_MAX_RANK - (rank - 2), rank - 2);
    smi_node *operands[2];
    operands[0] = broadcast_stack(builder, a, rank, result.dims);
    operands[1] = broadcast_stack(builder, b, rank, result.dims);
    result.dims[rank - 2] = smi_node_dims(a)[a->rank - 2];
    return smi_build(builder, SMI_OP_MATMUL, (smi_type){(sm_dtype)a->dtype, rank, result.dims}, 2,
                     operands, 0, NULL);
}
