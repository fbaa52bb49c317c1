/* Convolution and attention, forward and backward, written in the other primitives.
 *
 * A convolution is a matrix product with the image's patches, which one gather collects, so the
 * number of nodes does not grow with the filter. Attention writes out its whole matrix of scores.
 * Every node built here has a gradient rule, which gives the composites their second derivatives.
 */
#include "ir/decompose.h"

#include <math.h>

#define RESHAPE(builder, x, ...)                                                                   \
    smi_reshape(builder, x, (int)SM_DIMS(__VA_ARGS__).count, SM_DIMS(__VA_ARGS__).values)
#define TRANSPOSE(builder, x, ...) smi_transpose(builder, x, SM_DIMS(__VA_ARGS__).values)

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
    index = smi_broadcast(builder, RESHAPE(builder, index, reads, 1), 3,
                          (int64_t[]){dims[0], reads, dims[3]});
    smi_node *values = smi_gather(
        builder, RESHAPE(builder, image, dims[0], dims[1] * dims[2], dims[3]), 1U << 1, &index);
    values = smi_select(builder, RESHAPE(builder, inside, reads, 1), values,
                        smi_constant_like(builder, values, 0));
    if (!values)
        return NULL;
    values = RESHAPE(builder, values, rows, taps, groups, dims[3] / groups);
    return RESHAPE(builder, TRANSPOSE(builder, values, 2, 0, 1, 3), groups, rows,
                   taps * (dims[3] / groups));
}

/* From [groups, batch * positions, channels of a group] to an image. */
static smi_node *join_groups(smi_builder *builder, smi_node *x, const smi_node *like) {
    return smi_reshape_like(builder, TRANSPOSE(builder, x, 1, 0, 2), like);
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
        smi_node *y = RESHAPE(builder, second, target[0] * target[1] * target[2], groups, outputs);
        return smi_reshape_like(builder, smi_matmul(builder, TRANSPOSE(builder, y, 1, 2, 0), rows),
                                node);
    }
    smi_node *weights;
    if (backward) {
        weights = RESHAPE(builder, second, groups, outputs, taps, filter[3]);
        weights = RESHAPE(builder, TRANSPOSE(builder, weights, 0, 2, 1, 3), groups, taps * outputs,
                          filter[3]);
    } else {
        weights = smi_matrix_transpose(builder,
                                       RESHAPE(builder, second, groups, outputs, taps * filter[3]));
    }
    return join_groups(builder, smi_matmul(builder, rows, weights), node);
}

/* From [B, L, H, D] to [B, G, (H / G) * L, D]: the heads of a group become one taller matrix, so
 * that keys and values need no broadcast, and their gradients no sum. */
static smi_node *stack_heads(smi_builder *builder, smi_node *x, int64_t groups) {
    const int64_t *dims = smi_node_dims(x);
    return RESHAPE(builder, TRANSPOSE(builder, x, 0, 2, 1, 3), dims[0], groups,
                   dims[2] / groups * dims[1], dims[3]);
}

/* The inverse, to the shape `dims`. */
static smi_node *unstack_heads(smi_builder *builder, smi_node *x, const int64_t *dims) {
    return TRANSPOSE(builder, RESHAPE(builder, x, dims[0], dims[2], dims[1], dims[3]), 0, 2, 1, 3);
}

static smi_node *replace_value(smi_builder *builder, smi_node *x, double from, double to) {
    return smi_select(builder, smi_binary_constant(builder, SMI_OP_EQUAL, x, from),
                      smi_constant_like(builder, x, to), x);
}

/* Along the last of four axes. A row of nothing but -inf gives zeros. */
static smi_node *softmax(smi_builder *builder, smi_node *scores) {
    smi_node *shift = smi_reduce(builder, SMI_OP_REDUCE_MAX, scores, 1U << 3);
    shift = smi_stop_gradient(builder, replace_value(builder, shift, -INFINITY, 0));
    smi_node *weights = smi_unary(builder, SMI_OP_EXP, smi_subtract(builder, scores, shift));
    smi_node *total = smi_reduce(builder, SMI_OP_REDUCE_SUM, weights, 1U << 3);
    return smi_divide(builder, weights, replace_value(builder, total, 0, 1));
}

/* An attention op's operands, with their heads stacked, and its softmax. */
typedef struct {
    int64_t groups;
    smi_node *q, *k, *v, *scale, *weights;
} attention_parts;

static attention_parts attend(smi_builder *builder, const smi_node *node, uint32_t bias_index) {
    smi_node *const *operands = smi_node_operands(node);
    const int64_t *q = smi_node_dims(operands[0]), *k = smi_node_dims(operands[1]);
    attention_parts parts = {.groups = k[2], .scale = operands[3]};
    parts.q = stack_heads(builder, operands[0], parts.groups);
    parts.k = stack_heads(builder, operands[1], parts.groups);
    parts.v = stack_heads(builder, operands[2], parts.groups);

    smi_node *products = smi_matmul(builder, parts.q, smi_matrix_transpose(builder, parts.k));
    smi_node *scores = RESHAPE(builder, products, q[0], q[2], q[1], k[1]);
    scores = smi_multiply(builder, scores, parts.scale);
    if (bias_index < node->operand_count)
        scores = smi_add(builder, scores, operands[bias_index]);
    if (smi_node_attributes(node)[0]) {
        smi_type grid = {SM_I64, 2, (int64_t[]){q[1], k[1]}};
        smi_node *sees = smi_binary(builder, SMI_OP_LESS_EQUAL, smi_coordinates(builder, grid, 1),
                                    smi_coordinates(builder, grid, 0));
        scores = smi_select(builder, sees, scores, smi_constant_like(builder, scores, -INFINITY));
    }
    if (products)
        parts.weights = smi_reshape_like(builder, softmax(builder, scores), products);
    return parts;
}

static smi_node *attention(smi_builder *builder, const smi_node *node) {
    attention_parts parts = attend(builder, node, 4);
    return unstack_heads(builder, smi_matmul(builder, parts.weights, parts.v), smi_node_dims(node));
}

static smi_node *attention_gradient(smi_builder *builder, const smi_node *node) {
    smi_node *const *operands = smi_node_operands(node);
    attention_parts parts = attend(builder, node, 5);
    smi_node *gradient = stack_heads(builder, operands[4], parts.groups);
    smi_node *of_weights = smi_matmul(builder, gradient, smi_matrix_transpose(builder, parts.v));
    smi_node *mean = smi_reduce(builder, SMI_OP_REDUCE_SUM,
                                smi_multiply(builder, parts.weights, of_weights), 1U << 3);
    smi_node *of_scores =
        smi_multiply(builder, parts.weights, smi_subtract(builder, of_weights, mean));
    smi_node *of_products = smi_multiply(builder, of_scores, parts.scale);

    smi_node *gradients[3];
    gradients[0] = smi_matmul(builder, of_products, parts.k);
    gradients[1] = smi_matmul(builder, smi_matrix_transpose(builder, of_products), parts.q);
    gradients[2] = smi_matmul(builder, smi_matrix_transpose(builder, parts.weights), gradient);
    for (int index = 0; index < 3; index++) {
        smi_node *part = unstack_heads(builder, gradients[index], smi_node_dims(operands[index]));
        gradients[index] = RESHAPE(builder, part, smi_node_size(operands[index]));
    }
    return smi_concatenate(builder, 3, gradients, 0);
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
    else if (composite->op == SMI_OP_ATTENTION)
        *values = attention(builder, composite);
    else if (composite->op == SMI_OP_ATTENTION_GRADIENT)
        *values = attention_gradient(builder, composite);
    else
        *values = convolution(builder, composite);
}
