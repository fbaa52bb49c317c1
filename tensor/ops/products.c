/* Products of vectors, matrices and tensors. */
#include "tensor/ops/arguments.h"
#include "tensor/ops/frame.h"

#include <stepmark/ops.h>

/* Sums over the last axis of `a` and the first of `b`, as one plain product. For a batch against a
 * weight, the weight's gradient is then one product too, with no sum over the batch. */
static smi_node *folded_product(smi_builder *builder, smi_node *a, smi_node *b) {
    smi_shape shape = smi_shape_of(a);
    int64_t depth = shape.dims[--shape.rank], rows = 1;
    for (int axis = 0; axis < shape.rank; axis++)
        rows *= shape.dims[axis];
    int64_t columns = b->rank == 2 ? smi_node_dims(b)[1] : 1;
    if (b->rank == 2)
        shape.dims[shape.rank++] = columns;
    smi_node *product = smi_matmul(builder, smi_reshape(builder, a, 2, (int64_t[]){rows, depth}),
                                   smi_reshape(builder, b, 2, (int64_t[]){depth, columns}));
    return smi_reshape(builder, product, shape.rank, shape.dims);
}

static smi_node *matrix_product(smi_builder *builder, smi_node *a, smi_node *b) {
    if (!smi_check_least_rank(builder, a, 1) || !smi_check_least_rank(builder, b, 1))
        return NULL;
    if (smi_node_dims(a)[a->rank - 1] != smi_node_dims(b)[SMI_MAX(b->rank - 2, 0)])
        return smi_build_fail(
            builder, SM_ERROR_SHAPE,
            "got %s and %s; expected as many columns in the first as rows in the second",
            SMI_TYPE_OF(a), SMI_TYPE_OF(b));
    if (b->rank <= 2)
        return folded_product(builder, a, b);
    if (a->rank > 1)
        return smi_matmul(builder, a, b);
    return smi_squeeze(builder, smi_matmul(builder, smi_expand(builder, a, 1U), b),
                       1U << (b->rank - 2));
}

sm_tensor sm_matmul(sm_tensor a, sm_tensor b) {
    return smi_composed_2("matmul", SMI_AS_NUMBER, matrix_product, a, b);
}

/* `x` as a matrix whose rows run through the summed axes, or else whose columns do. The lengths of
 * its other axes are added to `result`. */
static smi_node *as_matrix(smi_builder *builder, smi_node *x, const smi_axis_list *summed,
                           bool summed_first, smi_shape *result) {
    int64_t order[SM_MAX_RANK];
    int free_count = x->rank - summed->count;
    for (int i = 0; i < summed->count; i++)
        order[(summed_first ? 0 : free_count) + i] = summed->axes[i];
    for (int axis = 0, place = summed_first ? summed->count : 0; axis < x->rank; axis++) {
        if (smi_axes_has(summed->set, axis))
            continue;
        order[place++] = axis;
        result->dims[result->rank++] = smi_node_dims(x)[axis];
    }
    int64_t dims[2];
    dims[summed_first] = smi_size_along(x, ~summed->set);
    dims[!summed_first] = smi_size_along(x, summed->set);
    return smi_reshape(builder, smi_transpose(builder, x, order), 2, dims);
}

static smi_node *contract(smi_builder *builder, smi_node *a, smi_node *b, sm_dims a_axes,
                          sm_dims b_axes) {
    smi_axis_list left, right;
    if (!smi_axis_list_of(builder, a, a_axes, &left) ||
        !smi_axis_list_of(builder, b, b_axes, &right))
        return NULL;
    bool paired = left.count == right.count;
    for (int i = 0; paired && i < left.count; i++)
        paired = smi_node_dims(a)[left.axes[i]] == smi_node_dims(b)[right.axes[i]];
    if (!paired)
        return smi_build_fail(builder, SM_ERROR_SHAPE,
                              "got %s and %s; expected summed axes in pairs of equal length",
                              SMI_TYPE_OF(a), SMI_TYPE_OF(b));
    int rank = a->rank + b->rank - 2 * left.count;
    if (!smi_check_rank(builder, (size_t)rank))
        return NULL;
    smi_shape shape = {0};
    smi_node *rows = as_matrix(builder, a, &left, false, &shape);
    smi_node *columns = as_matrix(builder, b, &right, true, &shape);
    return smi_reshape(builder, smi_matmul(builder, rows, columns), shape.rank, shape.dims);
}

sm_tensor sm_tensordot(sm_tensor a, sm_tensor b, sm_dims a_axes, sm_dims b_axes) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "tensordot");
    smi_node *pair[2];
    sm_dtype rounded = smi_prepare_pair(&call, SMI_AS_NUMBER, a, b, pair);
    return smi_return_rounded(&call, contract(builder, pair[0], pair[1], a_axes, b_axes), rounded);
}

static smi_node *dot(smi_builder *builder, smi_node *a, smi_node *b, int64_t axis) {
    int in_a, in_b;
    if (!smi_axis_of(builder, a, axis, &in_a) || !smi_axis_of(builder, b, axis, &in_b))
        return NULL;
    if (smi_node_dims(a)[in_a] != smi_node_dims(b)[in_b])
        return smi_build_fail(builder, SM_ERROR_SHAPE,
                              "got %s and %s; expected vectors of one length", SMI_TYPE_OF(a),
                              SMI_TYPE_OF(b));
    smi_node *products =
        smi_multiply(builder, smi_move_axis(builder, smi_widen(builder, a), in_a, a->rank - 1),
                     smi_move_axis(builder, smi_widen(builder, b), in_b, b->rank - 1));
    smi_axes last = 1U << (SMI_MAX(a->rank, b->rank) - 1);
    smi_node *sums = smi_reduce(builder, SMI_OP_REDUCE_SUM, products, last);
    return smi_convert_like(builder, smi_squeeze(builder, sums, last), a);
}

sm_tensor sm_vecdot(sm_tensor a, sm_tensor b, int64_t axis) {
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "vecdot");
    smi_node *pair[2];
    sm_dtype rounded = smi_prepare_pair(&call, SMI_AS_NUMBER, a, b, pair);
    return smi_return_rounded(&call, dot(builder, pair[0], pair[1], axis), rounded);
}
