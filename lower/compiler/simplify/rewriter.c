/* Common-subexpression removal and view folding as nodes are written, and dead-code removal after.
 *
 * No written view is of a constant, or of a view of its own kind, and no transpose is of a
 * broadcast. Each rule below can therefore look a fixed distance down.
 */
#include "lower/compiler/simplify/rewriter.h"

#include "ir/prune.h"

static uint32_t hash_node(const smi_graph_node *node) {
    uint32_t hash = (uint32_t)node->op << 8 | (uint32_t)node->type.dtype;
    for (uint32_t i = 0; i < node->operand_count; i++)
        hash = smi_hash_mix(hash, node->operands[i]);
    for (int axis = 0; axis < node->type.rank; axis++)
        hash = smi_hash_mix(hash, (uint64_t)node->type.dims[axis]);
    for (int i = 0; i < node->attribute_count; i++)
        hash = smi_hash_mix(hash, (uint64_t)node->attributes[i]);
    return hash;
}

static bool same_node(const smi_graph_node *a, const smi_graph_node *b) {
    if (a->op != b->op || a->operand_count != b->operand_count ||
        a->attribute_count != b->attribute_count || !smi_same_type(a->type, b->type))
        return false;
    for (uint32_t i = 0; i < a->operand_count; i++)
        if (a->operands[i] != b->operands[i])
            return false;
    for (int i = 0; i < a->attribute_count; i++)
        if (a->attributes[i] != b->attributes[i])
            return false;
    return true;
}

uint32_t smi_rewrite_distinct(smi_rewriter *rewriter, const smi_graph_node *node) {
    if (rewriter->writer.status != SM_OK)
        return SMI_NO_NODE;
    uint32_t position = smi_graph_write(&rewriter->writer, node, rewriter->source);
    rewriter->written = smi_graph_written(&rewriter->writer);
    return position;
}

uint32_t smi_rewrite_node(smi_rewriter *rewriter, const smi_graph_node *node) {
    uint32_t hash = hash_node(node);
    uint32_t position = SMI_NO_NODE;
    for (size_t probes = 0; smi_index_table_next(&rewriter->known, hash, &probes, &position);) {
        smi_graph_node known = smi_rewriter_at(rewriter, position);
        if (same_node(node, &known))
            return position;
    }
    position = smi_rewrite_distinct(rewriter, node);
    if (position != SMI_NO_NODE)
        rewriter->writer.status = smi_index_table_add(&rewriter->known, hash, position);
    return position;
}

uint32_t smi_rewrite_constant(smi_rewriter *rewriter, smi_type type, uint64_t bits) {
    int64_t attribute = (int64_t)bits;
    return smi_rewrite_node(rewriter,
                            &(smi_graph_node){SMI_OP_CONSTANT, type, 0, NULL, 1, &attribute});
}

/* A reshape or a broadcast, which its type alone describes. */
static uint32_t retype(smi_rewriter *rewriter, smi_op op, uint32_t operand, smi_type type) {
    smi_graph_node inner = smi_rewriter_at(rewriter, operand);
    if (inner.op == SMI_OP_CONSTANT)
        return smi_rewrite_constant(rewriter, type, (uint64_t)inner.attributes[0]);
    if (inner.operand_count == 1 && inner.op == op)
        operand = inner.operands[0];
    if (smi_same_shape(smi_rewriter_at(rewriter, operand).type, type))
        return operand;
    return smi_rewrite_node(rewriter, &(smi_graph_node){op, type, 1, &operand, 0, NULL});
}

static smi_type permuted(smi_type type, const int64_t *axes, int64_t dims[SM_MAX_RANK]) {
    for (int axis = 0; axis < type.rank; axis++)
        dims[axis] = type.dims[axes[axis]];
    return (smi_type){type.dtype, type.rank, dims};
}

static bool moves_elements(smi_type result, const int64_t *axes) {
    int64_t previous = -1;
    for (int axis = 0; axis < result.rank; axis++) {
        if (result.dims[axis] == 1)
            continue;
        if (axes[axis] < previous)
            return true;
        previous = axes[axis];
    }
    return false;
}

static uint32_t transpose_directly(smi_rewriter *rewriter, uint32_t operand, const int64_t *axes) {
    smi_graph_node inner = smi_rewriter_at(rewriter, operand);
    int64_t dims[SM_MAX_RANK] = {0};
    smi_type type = permuted(inner.type, axes, dims);
    int64_t combined[SM_MAX_RANK] = {0};
    for (int axis = 0; axis < type.rank; axis++)
        combined[axis] = inner.op == SMI_OP_TRANSPOSE ? inner.attributes[axes[axis]] : axes[axis];
    if (inner.op == SMI_OP_TRANSPOSE)
        operand = inner.operands[0];
    if (inner.op == SMI_OP_CONSTANT || !moves_elements(type, combined))
        return retype(rewriter, SMI_OP_RESHAPE, operand, type);
    return smi_rewrite_node(
        rewriter, &(smi_graph_node){SMI_OP_TRANSPOSE, type, 1, &operand, type.rank, combined});
}

uint32_t smi_rewrite_transpose(smi_rewriter *rewriter, uint32_t operand, const int64_t *axes) {
    smi_graph_node inner = smi_rewriter_at(rewriter, operand);
    if (inner.op != SMI_OP_BROADCAST)
        return transpose_directly(rewriter, operand, axes);
    int64_t dims[SM_MAX_RANK] = {0};
    smi_type type = permuted(inner.type, axes, dims);
    uint32_t transposed = transpose_directly(rewriter, inner.operands[0], axes);
    return retype(rewriter, SMI_OP_BROADCAST, transposed, type);
}

static uint32_t slice(smi_rewriter *rewriter, const smi_graph_node *view) {
    uint32_t operand = view->operands[0];
    smi_graph_node inner = smi_rewriter_at(rewriter, operand);
    if (inner.op == SMI_OP_CONSTANT)
        return smi_rewrite_constant(rewriter, view->type, (uint64_t)inner.attributes[0]);
    int rank = view->type.rank;
    int64_t attributes[SMI_MAX_ATTRIBUTES] = {0};
    bool forward = true;
    for (int axis = 0; axis < rank; axis++) {
        int64_t start = view->attributes[axis];
        int64_t step = view->attributes[rank + axis];
        int64_t inner_step = inner.op == SMI_OP_SLICE ? inner.attributes[rank + axis] : 1;
        int64_t inner_start = inner.op == SMI_OP_SLICE ? inner.attributes[axis] : 0;
        attributes[axis] = inner_start + start * inner_step;
        attributes[rank + axis] = view->type.dims[axis] == 1 ? 1 : step * inner_step;
        forward = forward && attributes[rank + axis] == 1;
    }
    if (inner.op == SMI_OP_SLICE)
        operand = inner.operands[0];
    if (forward && smi_same_shape(smi_rewriter_at(rewriter, operand).type, view->type))
        return operand;
    return smi_rewrite_node(
        rewriter, &(smi_graph_node){SMI_OP_SLICE, view->type, 1, &operand, 2 * rank, attributes});
}

uint32_t smi_rewrite_view(smi_rewriter *rewriter, const smi_graph_node *view) {
    if (view->op == SMI_OP_TRANSPOSE)
        return smi_rewrite_transpose(rewriter, view->operands[0], view->attributes);
    if (view->op == SMI_OP_SLICE)
        return slice(rewriter, view);
    return retype(rewriter, view->op, view->operands[0], view->type);
}

sm_status smi_rewriter_finish(smi_rewriter *rewriter, smi_graph **graph) {
    smi_index_table_free(&rewriter->known);
    sm_status status = smi_graph_finish_pruned(&rewriter->writer, 0, NULL, graph);
    smi_graph_writer_free(&rewriter->writer);
    return status;
}
