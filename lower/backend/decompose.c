/* Replaces the composites that a back end declines. Each one is traced anew, on placeholder inputs
 * in a pool of its own, and the flat graph of that trace is spliced in at its place. A
 * decomposition may hold older composites, so this goes on in rounds until all is claimed. */
#include "lower/backend/decompose.h"

#include "ir/decompose.h"
#include "ir/flatten.h"
#include "ir/inline.h"
#include "ir/prune.h"
#include "lower/backend/custom.h"

typedef SMI_VECTOR(uint32_t) position_list;

typedef struct {
    const sm_backend *backend;
    void *device;
    smi_node_pool pool;
    smi_flattener flattener;
    smi_graph_writer writer;
    position_list moved;    /* where each node of the original is in the new graph */
    position_list spliced;  /* the same for the decomposition in hand */
    position_list operands; /* of the node being written */
    position_list copied;   /* the new graph's nodes that are not from a decomposition */
} rewriter;

static bool is_composite(smi_op op) {
    return smi_ops[op].op_class == SMI_CLASS_COMPOSITE;
}

static bool can_decompose(const smi_graph *graph, uint32_t position) {
    smi_op op = (smi_op)graph->heads[position].op;
    return is_composite(op) || smi_op_opset(op) > 0;
}

static bool is_claimed(const rewriter *work, const sm_graph *graph, uint32_t position) {
    smi_op op = (smi_op)graph->flat->heads[position].op;
    if (op == SMI_OP_RESULT)
        return true; /* it stays or goes with its tuple */
    if (smi_op_opset(op) > work->backend->opset)
        return false;
    if (!work->backend->claims)
        return !is_composite(op) && op != SMI_OP_CUSTOM;
    return work->backend->claims(work->device, graph, position);
}

static sm_status fail_declined(const rewriter *work, smi_graph_node node) {
    return smi_fail(SM_ERROR_UNSUPPORTED, "the back end \"%s\" cannot run %s%s for %s%s",
                    work->backend->name, node.op == SMI_OP_CUSTOM ? "the custom op " : "",
                    smi_op_label(node.op, node.attributes), smi_type_name(node.type).text,
                    smi_custom_is_known(&node) ? "" : ": no op of that name is registered");
}

/* Fails if a primitive is declined. */
static sm_status check_claims(const rewriter *work, const sm_graph *handle, bool *claims_all) {
    *claims_all = true;
    for (uint32_t position = 0; position < handle->flat->node_count; position++) {
        if (is_claimed(work, handle, position))
            continue;
        *claims_all = false;
        if (!can_decompose(handle->flat, position))
            return fail_declined(work, smi_graph_at(handle->flat, position));
    }
    return SM_OK;
}

/* Writes a node whose operands `places` locates, and adds its own place to that list. */
static sm_status copy_node(rewriter *work, smi_graph_node node, uint32_t source,
                           position_list *places) {
    work->operands.count = 0;
    for (uint32_t index = 0; index < node.operand_count; index++)
        if (!smi_vector_push(&work->operands, places->items[node.operands[index]]))
            return SM_ERROR_MEMORY;
    node.operands = work->operands.items;
    uint32_t position = smi_graph_write(&work->writer, &node, source);
    SMI_TRY(work->writer.status);
    return smi_vector_push(places, position) ? SM_OK : SM_ERROR_MEMORY;
}

/* Writes out `values`, which stand for the composite at `position` and were built on
 * `placeholders`. */
static sm_status splice(rewriter *work, const smi_graph *graph, uint32_t position,
                        smi_node *const *placeholders, smi_node *const *values) {
    smi_graph_node composite = smi_graph_at(graph, position);
    uint32_t count = SMI_MAX(smi_tuple_length(composite.type), 1);
    smi_flatten_begin(&work->flattener, &work->pool);
    /* The placeholders go first, so that each one's position is the number of its operand. */
    for (uint32_t index = 0; index < composite.operand_count; index++)
        smi_flatten(&work->flattener, placeholders[index]);
    for (uint32_t index = 0; index < count; index++)
        smi_graph_write_output(&work->flattener.writer,
                               smi_flatten(&work->flattener, values[index]));
    SMI_TRY(work->flattener.writer.status);
    smi_graph part = smi_graph_written(&work->flattener.writer);

    work->spliced.count = 0;
    for (uint32_t at = 0; at < part.node_count; at++) {
        if (at >= composite.operand_count)
            SMI_TRY(copy_node(work, smi_graph_at(&part, at), smi_graph_source(graph, position),
                              &work->spliced));
        else if (!smi_vector_push(&work->spliced, work->moved.items[composite.operands[at]]))
            return SM_ERROR_MEMORY;
    }
    if (composite.type.dtype == SMI_TUPLE)
        work->moved.items[work->moved.count++] = SMI_NO_NODE;
    for (uint32_t index = 0; index < count; index++)
        work->moved.items[work->moved.count++] = work->spliced.items[part.outputs[index]];
    return SM_OK;
}

static sm_status expand(rewriter *work, const smi_graph *graph, uint32_t position) {
    smi_graph_node node = smi_graph_at(graph, position);
    smi_builder builder = {.pool = &work->pool};
    smi_node **placeholders = smi_allocate_zeroed(
        (size_t)node.operand_count + smi_tuple_length(node.type) + 1, sizeof(smi_node *));
    if (!placeholders)
        return SM_ERROR_MEMORY;
    smi_node **values = placeholders + node.operand_count;
    for (uint32_t index = 0; index < node.operand_count; index++)
        placeholders[index] = smi_input(&builder, smi_graph_type(graph, node.operands[index]));
    smi_decompose(&builder, smi_build_from_graph(&builder, graph, position, placeholders), values);
    sm_status status = builder.status;
    if (status == SM_OK)
        status = splice(work, graph, position, placeholders, values);
    smi_builder_end(&builder);
    smi_free(placeholders);
    return status;
}

/* One round. What only an unused result needed is dropped, since the back end may not run it. */
static sm_status rewrite(rewriter *work, const sm_graph *handle, smi_graph **result) {
    const smi_graph *graph = handle->flat;
    work->moved.count = work->copied.count = 0;
    if (!smi_vector_reserve(&work->moved, (size_t)graph->node_count + 1))
        return SM_ERROR_MEMORY;
    while (work->moved.count < graph->node_count) {
        uint32_t position = (uint32_t)work->moved.count;
        if (can_decompose(graph, position) && !is_claimed(work, handle, position)) {
            SMI_TRY(expand(work, graph, position));
            continue;
        }
        SMI_TRY(copy_node(work, smi_graph_at(graph, position), smi_graph_source(graph, position),
                          &work->moved));
        if (!smi_vector_push(&work->copied, work->moved.items[position]))
            return SM_ERROR_MEMORY;
    }
    for (uint32_t index = 0; index < graph->output_count; index++)
        smi_graph_write_output(&work->writer, work->moved.items[graph->outputs[index]]);
    work->writer.input_count = graph->input_count;
    work->writer.scalar_count = graph->scalar_count;
    return smi_graph_finish_pruned(&work->writer, work->copied.count, work->copied.items, result);
}

/* Gives the graph after one round, or NULL if the back end claims all of `graph`. */
static sm_status advance(rewriter *work, smi_graph *graph, smi_graph **next) {
    sm_graph *handle;
    SMI_TRY(smi_graph_handle_create(graph, NULL, &handle));
    bool claims_all;
    sm_status status = check_claims(work, handle, &claims_all);
    if (status == SM_OK && !claims_all)
        status = rewrite(work, handle, next);
    smi_graph_handle_release(handle);
    return status;
}

sm_status smi_graph_decompose(const sm_backend *backend, void *device, smi_graph *graph,
                              smi_graph **result) {
    rewriter work = {.backend = backend, .device = device};
    smi_graph *next;
    *result = NULL;
    SMI_TRY(smi_refuse_effects_in_bodies(graph));
    sm_status status = smi_graph_inline(graph, &next);
    while (next) {
        smi_graph_release(*result);
        *result = next;
        next = NULL;
        status = advance(&work, *result, &next);
    }
    if (status != SM_OK) {
        smi_graph_release(*result);
        *result = NULL;
    }
    smi_vector_free(&work.moved);
    smi_vector_free(&work.spliced);
    smi_vector_free(&work.operands);
    smi_vector_free(&work.copied);
    smi_graph_writer_free(&work.writer);
    smi_flattener_free(&work.flattener);
    smi_node_pool_free(&work.pool);
    return status;
}
