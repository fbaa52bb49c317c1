/* Replaces the composites that a back end declines. Each one is traced anew, on placeholder inputs
 * in a pool of its own, and the flat graph of that trace is spliced in at its place. */
#include "lower/backend/decompose.h"

#include "ir/decompose.h"
#include "ir/flatten.h"
#include "lower/backend/custom.h"

/* The operands of an attention gradient with a bias. */
enum { MAX_COMPOSITE_OPERANDS = 6 };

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
} rewriter;

static bool is_composite(const smi_graph *graph, uint32_t position) {
    return smi_ops[graph->heads[position].op].op_class == SMI_CLASS_COMPOSITE;
}

static bool is_claimed(const rewriter *work, const sm_graph *graph, uint32_t position) {
    if (!work->backend->claims)
        return !is_composite(graph->flat, position) &&
               graph->flat->heads[position].op != SMI_OP_CUSTOM;
    return work->backend->claims(work->device, graph, position);
}

static sm_status fail_declined(const rewriter *work, smi_graph_node node) {
    return smi_fail(SM_ERROR_UNSUPPORTED, "the back end \"%s\" cannot run %s%s for %s%s",
                    work->backend->name, node.op == SMI_OP_CUSTOM ? "the custom op " : "",
                    smi_op_label(node.op, node.attributes), smi_type_name(node.type).text,
                    smi_custom_is_known(&node) ? "" : ": no op of that name is registered");
}

/* Fails if a primitive is declined. */
static sm_status check_claims(const rewriter *work, smi_graph *graph, bool *claims_all) {
    sm_graph *handle;
    sm_status status = smi_graph_handle_create(graph, NULL, &handle);
    *claims_all = true;
    for (uint32_t position = 0; status == SM_OK && position < graph->node_count; position++) {
        if (is_claimed(work, handle, position))
            continue;
        *claims_all = false;
        if (!is_composite(graph, position))
            status = fail_declined(work, smi_graph_at(graph, position));
    }
    smi_graph_handle_release(handle);
    return status;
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

/* Writes out `value`, which stands for `composite` and was built on `placeholders`. */
static sm_status splice(rewriter *work, const smi_graph_node *composite, uint32_t source,
                        smi_node *const *placeholders, smi_node *value) {
    smi_flatten_begin(&work->flattener, &work->pool);
    uint32_t root = smi_flatten(&work->flattener, value);
    smi_graph *part;
    SMI_TRY(smi_graph_finish(&work->flattener.writer, &part));

    sm_status status = SM_OK;
    work->spliced.count = 0;
    for (uint32_t position = 0; status == SM_OK && position < part->node_count; position++) {
        uint32_t index = 0;
        while (index < composite->operand_count &&
               placeholders[index] != work->flattener.nodes.items[position])
            index++;
        if (index == composite->operand_count)
            status = copy_node(work, smi_graph_at(part, position), source, &work->spliced);
        else if (!smi_vector_push(&work->spliced, work->moved.items[composite->operands[index]]))
            status = SM_ERROR_MEMORY;
    }
    smi_graph_release(part);
    SMI_TRY(status);
    return smi_vector_push(&work->moved, work->spliced.items[root]) ? SM_OK : SM_ERROR_MEMORY;
}

static sm_status expand(rewriter *work, const smi_graph *graph, uint32_t position) {
    smi_graph_node node = smi_graph_at(graph, position);
    smi_builder builder = {.pool = &work->pool};
    smi_node *placeholders[MAX_COMPOSITE_OPERANDS] = {0};
    for (uint32_t index = 0; index < node.operand_count; index++)
        placeholders[index] = smi_input(&builder, smi_graph_type(graph, node.operands[index]));
    smi_node *composite = smi_build(&builder, node.op, node.type, node.operand_count, placeholders,
                                    node.attribute_count, node.attributes);
    smi_node *value = smi_decompose(&builder, composite);
    sm_status status = builder.status;
    if (status == SM_OK)
        status = splice(work, &node, smi_graph_source(graph, position), placeholders, value);
    smi_builder_end(&builder);
    return status;
}

static sm_status rewrite(rewriter *work, const sm_graph *handle, smi_graph **result) {
    const smi_graph *graph = handle->flat;
    if (!smi_vector_reserve(&work->moved, (size_t)graph->node_count + 1))
        return SM_ERROR_MEMORY;
    for (uint32_t position = 0; position < graph->node_count; position++) {
        if (is_composite(graph, position) && !is_claimed(work, handle, position))
            SMI_TRY(expand(work, graph, position));
        else
            SMI_TRY(copy_node(work, smi_graph_at(graph, position),
                              smi_graph_source(graph, position), &work->moved));
    }
    for (uint32_t index = 0; index < graph->output_count; index++)
        smi_graph_write_output(&work->writer, work->moved.items[graph->outputs[index]]);
    work->writer.input_count = graph->input_count;
    work->writer.scalar_count = graph->scalar_count;
    SMI_TRY(smi_graph_finish(&work->writer, result));

    bool claims_all;
    sm_status status = check_claims(work, *result, &claims_all);
    if (status != SM_OK) {
        smi_graph_release(*result);
        *result = NULL;
    }
    return status;
}

sm_status smi_graph_decompose(const sm_backend *backend, void *device, smi_graph *graph,
                              smi_graph **result) {
    rewriter work = {.backend = backend, .device = device};
    bool claims_all;
    *result = NULL;
    SMI_TRY(check_claims(&work, graph, &claims_all));
    if (claims_all) {
        *result = smi_graph_retain(graph);
        return SM_OK;
    }
    sm_graph *handle;
    SMI_TRY(smi_graph_handle_create(graph, NULL, &handle));
    sm_status status = rewrite(&work, handle, result);
    smi_graph_handle_release(handle);
    smi_vector_free(&work.moved);
    smi_vector_free(&work.spliced);
    smi_vector_free(&work.operands);
    smi_graph_writer_free(&work.writer);
    smi_flattener_free(&work.flattener);
    smi_node_pool_free(&work.pool);
    return status;
}
