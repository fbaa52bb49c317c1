/* The gradient rules of the ops that move, reduce or contract. */
#include "tensor/gradient/attention.h"
#include "tensor/gradient/masks.h"
#include "tensor/ops/compose.h"

/* Of a reduction, a gather or a scatter. */
static smi_axes axes_of(const smi_node *node) {
    return (smi_axes)smi_node_attributes(node)[0];
}

static smi_node *zeros_like(smi_builder *builder, const smi_node *like) {
    return smi_constant_like(builder, like, 0);
}

static smi_node *broadcast_rule(const smi_backward *backward, const smi_node *x) {
    smi_axes repeated = 0;
    for (int axis = 0; axis < x->rank; axis++)
        if (smi_node_dims(x)[axis] != smi_node_dims(backward->node)[axis])
            repeated |= 1U << axis;
    return smi_reduce(backward->builder, SMI_OP_REDUCE_SUM, backward->gradient, repeated);
}

static smi_node *transpose_back(smi_builder *builder, smi_node *x, int rank, const int64_t *axes) {
    int64_t inverse[SM_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        inverse[axes[axis]] = axis;
    return smi_transpose(builder, x, inverse);
}

static smi_node *reshape_rule(const smi_backward *backward, const void *operand, smi_node *x) {
    return smi_reshape_like(backward->builder, x, operand);
}

static smi_node *transpose_rule(const smi_backward *backward, const void *axes, smi_node *x) {
    return transpose_back(backward->builder, x, x->rank, axes);
}

static smi_node *sum_rule(const smi_backward *backward, const void *operand, smi_node *x) {
    return smi_broadcast(backward->builder, x, x->rank, smi_node_dims(operand));
}

static void update_slice_rule(const smi_backward *backward, const smi_node *update) {
    smi_builder *builder = backward->builder;
    smi_node *gradient = backward->gradient;
    const int64_t *starts = smi_node_attributes(backward->node), *steps = starts + update->rank;
    SMI_PASS(backward, 0,
             smi_update_slice(builder, gradient, zeros_like(builder, update), starts, steps));
    SMI_PASS(backward, 1, smi_slice(builder, gradient, starts, steps, smi_node_dims(update)));
}

static void dynamic_update_slice_rule(const smi_backward *backward, const smi_node *update) {
    smi_builder *builder = backward->builder;
    smi_node *gradient = backward->gradient, *const *starts = smi_node_operands(backward->node) + 2;
    smi_axes axes = axes_of(backward->node);
    SMI_PASS(
        backward, 0,
        smi_dynamic_update_slice(builder, gradient, zeros_like(builder, update), axes, starts));
    SMI_PASS(backward, 1,
             smi_dynamic_slice(builder, gradient, axes, starts, smi_node_dims(update)));
}

typedef struct {
    int axis;
    int64_t start, length;
} stretch;

static smi_node *stretch_rule(const smi_backward *backward, const void *context, smi_node *x) {
    const stretch *part = context;
    return smi_slice_axis(backward->builder, x, part->axis, part->start, part->length);
}

static void concatenate_rule(const smi_backward *backward) {
    stretch part = {.axis = (int)smi_node_attributes(backward->node)[0]};
    for (size_t operand = 0; operand < backward->node->operand_count; operand++) {
        part.length = smi_node_dims(smi_backward_operand(backward, operand))[part.axis];
        smi_pass_moved(backward, operand, stretch_rule, &part);
        part.start += part.length;
    }
}

static bool may_collide(const smi_node *updates, smi_axes axes) {
    for (int axis = 0; axis < updates->rank; axis++)
        if (smi_axes_has(axes, axis) && smi_node_dims(updates)[axis] > 1)
            return true;
    return false;
}

/* Of the updates written to one place only the last shows in the result. Scattering their
 * positions and reading them back finds those. Only what was just written is read, so a chain of
 * scatters goes on in one table and never clears it. */
static smi_node *surviving_updates_rule(const smi_backward *backward, smi_axes axes) {
    smi_builder *builder = backward->builder;
    smi_node *const *operand = smi_node_operands(backward->node), *const *indices = operand + 2;
    smi_node *gradient = smi_gather(builder, backward->gradient, axes, indices);
    if (!may_collide(operand[1], axes))
        return gradient;
    smi_type base = smi_node_type(operand[0]), updates = smi_node_type(operand[1]);
    base.dtype = updates.dtype = smi_type_size(updates) <= INT32_MAX ? SM_I32 : SM_I64;
    smi_node *positions = smi_build(builder, SMI_OP_IOTA, updates, 0, NULL, 0, NULL);
    smi_node **table = smi_backward_position_table(backward);
    if (!*table || !smi_same_type(smi_node_type(*table), base))
        *table = smi_constant(builder, base, 0);
    *table = smi_scatter(builder, SMI_OP_SCATTER, *table, positions, axes, indices);
    smi_node *survives =
        smi_binary(builder, SMI_OP_EQUAL, smi_gather(builder, *table, axes, indices), positions);
    return smi_select(builder, survives, gradient, zeros_like(builder, operand[1]));
}

static smi_node *reverse(smi_builder *builder, smi_node *x, int axis) {
    if (!x)
        return NULL;
    int64_t starts[SM_MAX_RANK] = {0}, steps[SM_MAX_RANK];
    for (int index = 0; index < x->rank; index++)
        steps[index] = index == axis ? -1 : 1;
    starts[axis] = smi_node_dims(x)[axis] - 1;
    return smi_slice(builder, x, starts, steps, smi_node_dims(x));
}

static smi_node *scan(smi_builder *builder, smi_op op, smi_node *x, int axis) {
    return x ? smi_build(builder, op, smi_node_type(x), 1, &x, 1, (int64_t[]){axis}) : NULL;
}

/* Moves elements `distance` places along an axis, toward its end if that is positive. */
static smi_node *shift(smi_builder *builder, smi_node *x, int axis, int64_t distance, double fill) {
    if (!x)
        return NULL;
    int64_t starts[SM_MAX_RANK] = {0};
    starts[axis] = SMI_MAX(distance, 0);
    int64_t length = smi_node_dims(x)[axis] - SMI_MAX(distance, -distance);
    smi_node *kept = smi_slice_axis(builder, x, axis, SMI_MAX(-distance, 0), length);
    smi_node *filled = smi_constant_like(builder, x, fill);
    return length > 0 ? smi_update_slice(builder, filled, kept, starts, NULL) : filled;
}

static smi_node *product_before(smi_builder *builder, smi_node *x, int axis) {
    return shift(builder, scan(builder, SMI_OP_SCAN_PRODUCT, x, axis), axis, 1, 1);
}

/* The product of the others is that of those before times that of those after. With no division it
 * is right at zeros, and so are its own derivatives. */
static smi_node *product_rule(const smi_backward *backward, smi_node *x) {
    smi_builder *builder = backward->builder;
    smi_axes axes = axes_of(backward->node);
    int64_t order[SM_MAX_RANK], rows = smi_node_size(backward->node);
    int count = 0;
    for (int reduced = 0; reduced < 2; reduced++)
        for (int axis = 0; axis < x->rank; axis++)
            if (smi_axes_has(axes, axis) == reduced)
                order[count++] = axis;
    smi_node *moved = smi_transpose(builder, smi_widen(builder, x), order);
    smi_node *flat = smi_reshape(builder, moved, 2, (int64_t[]){rows, smi_node_size(x) / rows});
    if (!flat)
        return NULL;
    smi_node *after = reverse(builder, product_before(builder, reverse(builder, flat, 1), 1), 1);
    smi_node *others = smi_multiply(builder, product_before(builder, flat, 1), after);
    others = transpose_back(builder, smi_reshape_like(builder, others, moved), x->rank, order);
    return smi_multiply(builder, smi_widen(builder, backward->gradient), others);
}

/* Element i gets the product before it times s[i] = gradient[i] + x[i + 1] s[i + 1]. The recurrence
 * is solved by doubling its reach, which again needs no division. */
static smi_node *scan_product_rule(const smi_backward *backward, smi_node *x, int axis) {
    smi_builder *builder = backward->builder;
    smi_node *wide = smi_widen(builder, x), *sum = smi_widen(builder, backward->gradient);
    smi_node *factor = shift(builder, wide, axis, -1, 0);
    for (int64_t reach = 1; reach < smi_node_dims(x)[axis]; reach *= 2) {
        smi_node *ahead = shift(builder, sum, axis, -reach, 0);
        sum = smi_add(builder, sum, smi_multiply(builder, factor, ahead));
        factor = smi_multiply(builder, factor, shift(builder, factor, axis, -reach, 0));
    }
    return smi_multiply(builder, product_before(builder, wide, axis), sum);
}

static smi_node *scan_sum_rule(smi_builder *builder, smi_node *gradient, int axis) {
    return reverse(builder, scan(builder, SMI_OP_SCAN_SUM, reverse(builder, gradient, axis), axis),
                   axis);
}

smi_node *smi_attains(smi_builder *builder, smi_node *x, smi_node *extreme) {
    smi_node *is_nan = smi_unary(builder, SMI_OP_NOT, smi_binary(builder, SMI_OP_EQUAL, x, x));
    return smi_binary(builder, SMI_OP_OR, smi_binary(builder, SMI_OP_EQUAL, x, extreme), is_nan);
}

/* The elements of a tie share evenly. */
static smi_node *extreme_rule(const smi_backward *backward, smi_node *x) {
    smi_builder *builder = backward->builder;
    smi_node *gradient = smi_widen(builder, backward->gradient);
    smi_node *attains = smi_attains(builder, x, backward->node);
    smi_node *ties =
        smi_reduce(builder, SMI_OP_REDUCE_SUM, smi_convert_like(builder, attains, gradient),
                   axes_of(backward->node));
    return smi_select(builder, attains, smi_divide(builder, gradient, ties),
                      zeros_like(builder, gradient));
}

/* The gradient `a b` of a product's operand. If that operand is a transpose, as a linear layer's
 * weight is, the result is made transposed too: the two cancel, and the weight's gradient is then
 * written in the weight's own layout. */
static smi_node *product_for(smi_builder *builder, const smi_node *operand, smi_node *a,
                             smi_node *b) {
    int last = operand->rank - 1;
    if (operand->op != SMI_OP_TRANSPOSE || smi_node_attributes(operand)[last - 1] != last)
        return smi_matmul(builder, a, b);
    return smi_matrix_transpose(builder, smi_matmul(builder, smi_matrix_transpose(builder, b),
                                                    smi_matrix_transpose(builder, a)));
}

static void matmul_rule(const smi_backward *backward, smi_node *a, smi_node *b) {
    smi_builder *builder = backward->builder;
    smi_node *gradient = backward->gradient;
    SMI_PASS(backward, 0, product_for(builder, a, gradient, smi_matrix_transpose(builder, b)));
    SMI_PASS(backward, 1, product_for(builder, b, smi_matrix_transpose(builder, a), gradient));
}

/* The three convolution ops are the partial derivatives of one form that is linear in each of x,
 * the filter and y's gradient, so each one's gradients are the other two. */
static void pass_convolution(const smi_backward *backward, size_t operand, smi_op op, smi_node *a,
                             smi_node *b) {
    SMI_PASS(backward, operand,
             smi_build(backward->builder, op,
                       smi_node_type(smi_backward_operand(backward, operand)), 2,
                       (smi_node *[]){a, b}, SMI_CONVOLUTION_ATTRIBUTES,
                       smi_node_attributes(backward->node)));
}

bool smi_backward_needs_decomposition(const smi_backward *backward) {
    return smi_op_is_attention_gradient((smi_op)backward->node->op);
}

void smi_backward_primitive(const smi_backward *backward) {
    smi_builder *builder = backward->builder;
    smi_node *y = backward->node, *gradient = backward->gradient;
    smi_node *const *operand = smi_node_operands(y), *x = operand[0];
    const int64_t *attributes = smi_node_attributes(y);
    /* An only operand is wanted, and if it is empty, so is its gradient. */
    if (y->operand_count == 1 && smi_node_size(x) == 0)
        return;
    switch ((smi_op)y->op) {
        SMI_ELEMENTWISE_CASES
        smi_backward_elementwise(backward);
        break;
    case SMI_OP_ALIAS: SMI_PASS(backward, 0, gradient); break;
    case SMI_OP_RESHAPE: smi_pass_moved(backward, 0, reshape_rule, x); break;
    case SMI_OP_BROADCAST: SMI_PASS(backward, 0, broadcast_rule(backward, x)); break;
    case SMI_OP_TRANSPOSE: smi_pass_moved(backward, 0, transpose_rule, attributes); break;
    case SMI_OP_UPDATE_SLICE: update_slice_rule(backward, operand[1]); break;
    case SMI_OP_DYNAMIC_UPDATE_SLICE: dynamic_update_slice_rule(backward, operand[1]); break;
    case SMI_OP_CONCATENATE: concatenate_rule(backward); break;
    case SMI_OP_SLICE:
    case SMI_OP_DYNAMIC_SLICE:
    case SMI_OP_GATHER: smi_backward_pass_part(backward); break;
    case SMI_OP_SCATTER:
        SMI_PASS(backward, 0,
                 smi_scatter(builder, SMI_OP_SCATTER, gradient, zeros_like(builder, operand[1]),
                             axes_of(y), operand + 2));
        SMI_PASS(backward, 1, surviving_updates_rule(backward, axes_of(y)));
        break;
    case SMI_OP_SCATTER_ADD:
        SMI_PASS(backward, 0, gradient);
        SMI_PASS(backward, 1, smi_gather(builder, gradient, axes_of(y), operand + 2));
        break;
    case SMI_OP_REDUCE_SUM: smi_pass_moved(backward, 0, sum_rule, x); break;
    case SMI_OP_REDUCE_PRODUCT: SMI_PASS(backward, 0, product_rule(backward, x)); break;
    case SMI_OP_REDUCE_MAX:
    case SMI_OP_REDUCE_MIN: SMI_PASS(backward, 0, extreme_rule(backward, x)); break;
    case SMI_OP_SCAN_SUM:
        SMI_PASS(backward, 0, scan_sum_rule(builder, gradient, (int)attributes[0]));
        break;
    case SMI_OP_SCAN_PRODUCT:
        SMI_PASS(backward, 0, scan_product_rule(backward, x, (int)attributes[0]));
        break;
    case SMI_OP_MATMUL: matmul_rule(backward, x, operand[1]); break;
    case SMI_OP_CONVOLUTION:
        pass_convolution(backward, 0, SMI_OP_CONVOLUTION_INPUT_GRADIENT, gradient, operand[1]);
        pass_convolution(backward, 1, SMI_OP_CONVOLUTION_FILTER_GRADIENT, x, gradient);
        break;
    case SMI_OP_CONVOLUTION_INPUT_GRADIENT:
        pass_convolution(backward, 0, SMI_OP_CONVOLUTION, gradient, operand[1]);
        pass_convolution(backward, 1, SMI_OP_CONVOLUTION_FILTER_GRADIENT, gradient, x);
        break;
    case SMI_OP_CONVOLUTION_FILTER_GRADIENT:
        pass_convolution(backward, 0, SMI_OP_CONVOLUTION_INPUT_GRADIENT, operand[1], gradient);
        pass_convolution(backward, 1, SMI_OP_CONVOLUTION, x, gradient);
        break;
    case SMI_OP_ATTENTION:
    case SMI_OP_ATTENTION_FORWARD: smi_backward_attention(backward); break;
    case SMI_OP_RESULT: smi_backward_pass_to_tuple(backward); break;
    case SMI_OP_TOP_K:
        SMI_PASS(backward, 0,
                 smi_scatter(builder, SMI_OP_SCATTER_ADD, zeros_like(builder, x),
                             smi_backward_result(backward, 0), 1U << attributes[0],
                             (smi_node *[]){smi_result(builder, y, 1)}));
        break;
    case SMI_OP_CUSTOM: /* one with a gradient is a user's rule */
        smi_build_fail(builder, SM_ERROR_GRADIENT, "the custom op \"%s\" has no gradient",
                       smi_custom_name(attributes));
        break;
    /* Always decomposed first; never a float; or without operands. */
    case SMI_OP_ATTENTION_GRADIENT:
    case SMI_OP_ATTENTION_BACKWARD:
    case SMI_OP_ARGSORT:
    case SMI_OP_INPUT:
    case SMI_OP_SCALAR:
    case SMI_OP_CONSTANT:
    case SMI_OP_IOTA:
    case SMI_OP_CALL: break; /* its rule differentiates a body, and so is in nested.c */
    }
}
