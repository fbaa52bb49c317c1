/* The rewrites of each kind of op, applied in one forward pass.
 *
 * None is algebraic: x * 0 and x + 0 depend on NaN and on the sign of zero. Nor does any touch the
 * shape or the axes of a reduction, since those alone decide its order of summation.
 */
#include "lower/compiler/simplify/simplify.h"

#include "lower/backend/custom.h"
#include "lower/compiler/simplify/fold.h"
#include "lower/compiler/simplify/rewriter.h"

#include <string.h>

static bool is_empty(const smi_rewriter *rewriter, uint32_t position) {
    return smi_type_size(smi_rewriter_at(rewriter, position).type) == 0;
}

static bool fold(const smi_rewriter *rewriter, const smi_graph_node *node, uint64_t *result) {
    uint64_t bits[3] = {0};
    sm_dtype from = node->type.dtype;
    for (uint32_t i = 0; i < node->operand_count; i++) {
        smi_graph_node operand = smi_rewriter_at(rewriter, node->operands[i]);
        if (operand.op != SMI_OP_CONSTANT)
            return false;
        bits[i] = (uint64_t)operand.attributes[0];
        from = operand.type.dtype;
    }
    return smi_fold(node->op, from, node->type.dtype, bits, result);
}

/* Finds the one permutation by which all operands are transposed, but for those that have no layout
 * of their own. */
static bool common_transpose(const smi_rewriter *rewriter, const smi_graph_node *node,
                             int64_t axes[SM_MAX_RANK]) {
    size_t bytes = (size_t)node->type.rank * sizeof *axes;
    bool found = false;
    for (uint32_t i = 0; i < node->operand_count; i++) {
        smi_graph_node operand = smi_rewriter_at(rewriter, node->operands[i]);
        if (operand.op == SMI_OP_CONSTANT || operand.op == SMI_OP_BROADCAST)
            continue;
        if (operand.op != SMI_OP_TRANSPOSE ||
            (found && memcmp(axes, operand.attributes, bytes) != 0))
            return false;
        memcpy(axes, operand.attributes, bytes);
        found = true;
    }
    return found;
}

/* Layers transpose into a primitive's layout and back. Moving the way back past the elementwise ops
 * that follow lets it cancel against the next layer's way in. */
static uint32_t sink_transpose(smi_rewriter *rewriter, smi_graph_node node, const int64_t *axes) {
    int64_t inverse[SM_MAX_RANK] = {0};
    int64_t dims[SM_MAX_RANK] = {0};
    for (int axis = 0; axis < node.type.rank; axis++) {
        inverse[axes[axis]] = axis;
        dims[axes[axis]] = node.type.dims[axis];
    }
    uint32_t operands[3] = {0};
    for (uint32_t i = 0; i < node.operand_count; i++)
        operands[i] = smi_rewrite_transpose(rewriter, node.operands[i], inverse);
    node.type.dims = dims;
    node.operands = operands;
    return smi_rewrite_transpose(rewriter, smi_rewrite_node(rewriter, &node), axes);
}

static uint32_t elementwise(smi_rewriter *rewriter, const smi_graph_node *node) {
    smi_graph_node first = smi_rewriter_at(rewriter, node->operands[0]);
    if (node->op == SMI_OP_SELECT && first.op == SMI_OP_CONSTANT)
        return node->operands[first.attributes[0] ? 1 : 2];
    if ((node->op == SMI_OP_CONVERT || node->op == SMI_OP_BITCAST) &&
        first.type.dtype == node->type.dtype)
        return node->operands[0];
    uint64_t bits = 0;
    if (fold(rewriter, node, &bits))
        return smi_rewrite_constant(rewriter, node->type, bits);
    int64_t axes[SM_MAX_RANK] = {0};
    if (common_transpose(rewriter, node, axes))
        return sink_transpose(rewriter, *node, axes);
    return smi_rewrite_node(rewriter, node);
}

static uint32_t reduction(smi_rewriter *rewriter, const smi_graph_node *node) {
    int64_t size = smi_type_size(smi_rewriter_at(rewriter, node->operands[0]).type);
    if (size > smi_type_size(node->type))
        return smi_rewrite_node(rewriter, node);
    smi_op combiner = smi_op_combiner(node->op);
    uint32_t identity =
        smi_rewrite_constant(rewriter, node->type, smi_op_identity(combiner, node->type.dtype));
    if (size == 0)
        return identity;
    uint32_t operands[] = {identity, node->operands[0]};
    return smi_rewrite_node(rewriter,
                            &(smi_graph_node){combiner, node->type, 2, operands, 0, NULL});
}

static uint32_t concatenation(smi_rewriter *rewriter, smi_graph_node node, uint32_t *parts) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < node.operand_count; i++)
        if (!is_empty(rewriter, parts[i]))
            parts[count++] = parts[i];
    node.operand_count = count;
    return count == 1 ? parts[0] : smi_rewrite_node(rewriter, &node);
}

/* Zeros in place of an empty value, with length 1 wherever that had none. */
static uint32_t padded_zeros(smi_rewriter *rewriter, uint32_t empty) {
    smi_type type = smi_rewriter_at(rewriter, empty).type;
    int64_t dims[SM_MAX_RANK] = {0};
    for (int axis = 0; axis < type.rank; axis++)
        dims[axis] = SMI_MAX(type.dims[axis], 1);
    type.dims = dims;
    return smi_rewrite_constant(rewriter, type, 0);
}

static uint32_t move(smi_rewriter *rewriter, const smi_graph_node *node, uint32_t *operands) {
    if (node->op == SMI_OP_CONCATENATE)
        return concatenation(rewriter, *node, operands);
    if (node->op == SMI_OP_DYNAMIC_SLICE)
        return smi_rewrite_node(rewriter, node);
    if (node->op != SMI_OP_GATHER)
        return is_empty(rewriter, operands[1]) ? operands[0] : smi_rewrite_node(rewriter, node);
    if (is_empty(rewriter, operands[0])) {
        /* Every index is out of range, and the run must still say so. */
        smi_type indices = {SM_I64, node->type.rank, node->type.dims};
        operands[0] = padded_zeros(rewriter, operands[0]);
        operands[1] = smi_rewrite_constant(rewriter, indices, UINT64_MAX);
    }
    return smi_rewrite_node(rewriter, node);
}

static uint32_t contraction(smi_rewriter *rewriter, const smi_graph_node *node) {
    for (uint32_t i = 0; i < node->operand_count; i++)
        if (is_empty(rewriter, node->operands[i]))
            return smi_rewrite_constant(rewriter, node->type, 0);
    return smi_rewrite_node(rewriter, node);
}

/* `operands` are already rewritten, and are this call's to change. */
static uint32_t simplify_node(smi_rewriter *rewriter, smi_graph_node node, uint32_t *operands) {
    node.operands = operands;
    if (smi_type_size(node.type) == 0)
        return smi_rewrite_constant(rewriter, node.type, 0);
    switch (smi_ops[node.op].op_class) {
    case SMI_CLASS_ELEMENTWISE: return elementwise(rewriter, &node);
    case SMI_CLASS_VIEW: return smi_rewrite_view(rewriter, &node);
    case SMI_CLASS_MOVE: return move(rewriter, &node, operands);
    case SMI_CLASS_REDUCE: return reduction(rewriter, &node);
    case SMI_CLASS_CONTRACTION:
    case SMI_CLASS_COMPOSITE: return contraction(rewriter, &node);
    case SMI_CLASS_CUSTOM:
        if (smi_effect_of(node.op, node.attributes) != SM_EFFECT_NONE)
            return smi_rewrite_distinct(rewriter, &node);
        break;
    case SMI_CLASS_LEAF:
    case SMI_CLASS_ALONG_AXIS:
    case SMI_CLASS_RESULT:
    case SMI_CLASS_NESTED:
    case SMI_CLASS_TRACE_ONLY: break;
    }
    return smi_rewrite_node(rewriter, &node);
}

/* Writes a tuple and its results, which nothing may come between. */
static void simplify_tuple(smi_rewriter *rewriter, const smi_graph *graph, uint32_t position,
                           const uint32_t *operands, uint32_t *positions) {
    smi_graph_node node = smi_graph_at(graph, position);
    node.operands = operands;
    positions[position] = smi_rewrite_node(rewriter, &node);
    smi_graph_range results = smi_graph_values(graph, position);
    for (rewriter->source = results.first; rewriter->source < results.end; rewriter->source++) {
        node = smi_graph_at(graph, rewriter->source);
        node.operands = &positions[position];
        smi_rewrite_node(rewriter, &node);
    }
}

/* An output has a buffer of its own, so one that is an input or another output gets a new node. */
static sm_status write_outputs(smi_rewriter *rewriter, const smi_graph *graph,
                               const uint32_t *positions) {
    bool *taken = smi_allocate_zeroed(rewriter->written.node_count, sizeof *taken);
    if (!taken)
        return SM_ERROR_MEMORY;
    for (uint32_t i = 0; i < graph->output_count; i++) {
        rewriter->source = graph->outputs[i];
        smi_type type = smi_graph_type(graph, graph->outputs[i]);
        uint32_t value = positions[graph->outputs[i]];
        int64_t zero = 0;
        smi_graph_node copy = smi_type_size(type) == 0
                                  ? (smi_graph_node){SMI_OP_CONSTANT, type, 0, NULL, 1, &zero}
                                  : (smi_graph_node){SMI_OP_RESHAPE, type, 1, &value, 0, NULL};
        bool needs_copy = taken[value] || smi_rewriter_at(rewriter, value).op == SMI_OP_INPUT;
        taken[value] = true;
        smi_graph_write_output(&rewriter->writer,
                               needs_copy ? smi_rewrite_distinct(rewriter, &copy) : value);
    }
    smi_free(taken);
    return rewriter->writer.status;
}

static sm_status rewrite_graph(smi_rewriter *rewriter, const smi_graph *graph) {
    uint32_t *positions =
        smi_allocate_zeroed((size_t)graph->node_count + graph->operand_count, sizeof *positions);
    if (!positions)
        return SM_ERROR_MEMORY;
    uint32_t *operands = positions + graph->node_count;
    sm_status status = SM_OK;
    for (uint32_t position = 0; status == SM_OK && position < graph->node_count; position++) {
        smi_graph_node node = smi_graph_at(graph, position);
        for (uint32_t i = 0; i < node.operand_count; i++)
            operands[i] = positions[node.operands[i]];
        rewriter->source = position;
        if (node.type.dtype == SMI_TUPLE)
            simplify_tuple(rewriter, graph, position, operands, positions);
        else
            positions[position] = simplify_node(rewriter, node, operands);
        status = rewriter->writer.status;
    }
    if (status == SM_OK)
        status = write_outputs(rewriter, graph, positions);
    smi_free(positions);
    return status;
}

sm_status smi_simplify(const smi_graph *graph, smi_graph **simplified) {
    smi_rewriter rewriter = {
        .writer = {.input_count = graph->input_count, .scalar_count = graph->scalar_count}};
    rewriter.writer.status = rewrite_graph(&rewriter, graph);
    return smi_rewriter_finish(&rewriter, simplified);
}
