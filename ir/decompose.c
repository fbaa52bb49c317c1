/* The decomposition of each op that has one. Those of attention are in attention.c.
 *
 * A convolution is a matrix product with the image's patches, which one gather collects, so the
 * number of nodes does not grow with the filter. Every node built here has a gradient rule.
 */
#include "ir/decompose.h"

#include "ir/attention.h"

static smi_node *integer(smi_builder *builder, int64_t value) {
    return smi_constant(builder, (smi_type){.dtype = SM_I64}, (uint64_t)value);
}

/* Along one spatial axis, tap t of the patch at position p reads the image at
 * (p * step + t * dilation + offset) / divisor, if that is whole and inside the image. */
typedef struct {
    int64_t step, dilation, offset, divisor;
} window_rule;

/* `grid` is [height, width, taps down, taps across]. Narrows `*inside` to the taps that read. */
static smi_node *window_coordinate(smi_builder *builder, smi_type grid, int axis, window_rule rule,
                                   int64_t length, smi_node **inside) {
    smi_node *zero = integer(builder, 0);
    smi_node *start =
        smi_multiply(builder, smi_coordinates(builder, grid, axis), integer(builder, rule.step));
    smi_node *tap = smi_multiply(builder, smi_coordinates(builder, grid, axis + 2),
                                 integer(builder, rule.dilation));
    smi_node *at = smi_add(builder, smi_add(builder, start, tap), integer(builder, rule.offset));
    smi_node *reads = smi_binary(builder, SMI_OP_LESS_EQUAL, zero, at);
    if (rule.divisor != 1) {
        smi_node *divisor = integer(builder, rule.divisor);
        smi_node *rest = smi_binary(builder, SMI_OP_REMAINDER, at, divisor);
        reads =
            smi_binary(builder, SMI_OP_AND, reads, smi_binary(builder, SMI_OP_EQUAL, rest, zero));
        at = smi_divide(builder, at, divisor);
    }
    reads = smi_binary(builder, SMI_OP_AND, reads,
                       smi_binary(builder, SMI_OP_LESS, at, integer(builder, length)));
    *inside = axis == 0 ? reads : smi_binary(builder, SMI_OP_AND, *inside, reads);
    return at;
}

/* The patches of `image`, one for each position of an array of shape `target`, as
 * [groups, batch * positions, taps * channels of a group]. `backward` takes those of y for x. */
static smi_node *patches(smi_builder *builder, smi_node *image, const int64_t *target,
                         const int64_t *filter, const smi_convolution *settings, bool backward) {
    const int64_t *dims = smi_node_dims(image);
    smi_type grid = {SM_I64, 4, (int64_t[]){target[1], target[2], filter[1], filter[2]}};
    smi_node *inside = NULL, *at[2];
    for (int axis = 0; axis < 2; axis++) {
        int64_t stride = settings->stride[axis], dilation = settings->dilation[axis];
        int64_t pad = settings->pad_before[axis];
        window_rule rule = backward ? (window_rule){1, -dilation, pad, stride}
                                    : (window_rule){stride, dilation, -pad, 1};
        at[axis] = window_coordinate(builder, grid, axis, rule, dims[1 + axis], &inside);
    }
    smi_node *index =
        smi_add(builder, smi_multiply(builder, at[0], integer(builder, dims[2])), at[1]);
    index = smi_select(builder, inside, index, integer(builder, 0));
    if (!index)
        return NULL;

    int64_t reads = smi_type_size(grid), groups = settings->groups;
    int64_t rows = dims[0] * target[1] * target[2], taps = filter[1] * filter[2];
    index = smi_broadcast(builder, SMI_RESHAPE(builder, index, reads, 1), 3,
                          (int64_t[]){dims[0], reads, dims[3]});
    smi_node *values = smi_gather(
        builder, SMI_RESHAPE(builder, image, dims[0], dims[1] * dims[2], dims[3]), 1U << 1, &index);
    values = smi_select(builder, SMI_RESHAPE(builder, inside, reads, 1), values,
                        smi_constant_like(builder, values, 0));
    if (!values)
        return NULL;
    values = SMI_RESHAPE(builder, values, rows, taps, groups, dims[3] / groups);
    return SMI_RESHAPE(builder, SMI_TRANSPOSE(builder, values, 2, 0, 1, 3), groups, rows,
                       taps * (dims[3] / groups));
}

/* From [groups, batch * positions, channels of a group] to an image. */
static smi_node *join_groups(smi_builder *builder, smi_node *x, const smi_node *like) {
    return smi_reshape_like(builder, SMI_TRANSPOSE(builder, x, 1, 0, 2), like);
}

static smi_node *convolution(smi_builder *builder, const smi_node *node) {
    smi_node *first = smi_node_operands(node)[0], *second = smi_node_operands(node)[1];
    if (smi_node_size(first) == 0 || smi_node_size(second) == 0)
        return smi_constant_like(builder, node, 0);
    smi_convolution settings = smi_convolution_from(smi_node_attributes(node));
    bool gives_filter = node->op == SMI_OP_CONVOLUTION_FILTER_GRADIENT;
    bool backward = node->op == SMI_OP_CONVOLUTION_INPUT_GRADIENT;
    const int64_t *filter = smi_node_dims(gives_filter ? node : second);
    const int64_t *target = smi_node_dims(gives_filter ? second : node);
    int64_t groups = settings.groups, outputs = filter[0] / groups, taps = filter[1] * filter[2];
    smi_node *rows = patches(builder, first, target, filter, &settings, backward);

    if (gives_filter) {
        smi_node *y =
            SMI_RESHAPE(builder, second, target[0] * target[1] * target[2], groups, outputs);
        return smi_reshape_like(
            builder, smi_matmul(builder, SMI_TRANSPOSE(builder, y, 1, 2, 0), rows), node);
    }
    smi_node *weights;
    if (backward) {
        weights = SMI_RESHAPE(builder, second, groups, outputs, taps, filter[3]);
        weights = SMI_RESHAPE(builder, SMI_TRANSPOSE(builder, weights, 0, 2, 1, 3), groups,
                              taps * outputs, filter[3]);
    } else {
        weights = smi_matrix_transpose(
            builder, SMI_RESHAPE(builder, second, groups, outputs, taps * filter[3]));
    }
    return join_groups(builder, smi_matmul(builder, rows, weights), node);
}

static void top_k(smi_builder *builder, const smi_node *node, smi_node **values) {
    smi_node *x = smi_node_operands(node)[0];
    const int64_t *attributes = smi_node_attributes(node);
    int axis = (int)attributes[0];
    smi_node *order =
        smi_build(builder, SMI_OP_ARGSORT, (smi_type){SM_I64, x->rank, smi_node_dims(x)}, 1, &x, 2,
                  attributes);
    values[1] = smi_slice_axis(builder, order, axis, 0, attributes[2]);
    values[0] = smi_gather(builder, x, 1U << axis, &values[1]);
}

void smi_decompose(smi_builder *builder, const smi_node *composite, smi_node **values) {
    if (!composite)
        return;
    if (smi_node_size(composite) == 0)
        *values = smi_constant_like(builder, composite, 0);
    else if (composite->op == SMI_OP_TOP_K)
        top_k(builder, composite, values);
    else if (composite->op == SMI_OP_DYNAMIC_SLICE || composite->op == SMI_OP_DYNAMIC_UPDATE_SLICE)
        *values = smi_decompose_window(builder, composite);
    else if (smi_op_is_attention((smi_op)composite->op))
        smi_attention_decompose(builder, composite, values);
    else if (composite->op >= SMI_OP_CONVOLUTION &&
             composite->op <= SMI_OP_CONVOLUTION_FILTER_GRADIENT)
        *values = convolution(builder, composite);
    else
        smi_build_fail(builder, SM_ERROR_INTERNAL, "ir/decompose.c has no decomposition of %s",
                       smi_ops[composite->op].name);
}
