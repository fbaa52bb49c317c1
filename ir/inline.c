/* Copies a graph node by node, and at a call copies the body. This recurses, as deep as bodies may
 * nest, and the writer of the graph has bounded how much there is to copy. */
#include "ir/inline.h"

#include "base/error.h"
#include "ir/prune.h"

typedef struct {
    smi_graph_writer writer;
    SMI_VECTOR(uint32_t) operands; /* of the node being written */
    SMI_VECTOR(uint32_t) kept;     /* nodes that stay whether or not an output needs them */
} inliner;

static sm_status copy_node(inliner *work, const smi_graph *graph, uint32_t position,
                           uint32_t source, uint32_t *places);

/* Gives places to the results of the call at `position`. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static sm_status copy_body(inliner *work, const smi_graph *graph, uint32_t position,
                           uint32_t source, uint32_t *places) {
    smi_graph_node call = smi_graph_at(graph, position);
    const smi_graph *body = smi_graph_body(graph, &call, 0)->graph;
    uint32_t *inner = smi_allocate(body->node_count, sizeof *inner);
    sm_status status = inner ? SM_OK : SM_ERROR_MEMORY;
    for (uint32_t at = 0; status == SM_OK && at < body->node_count; at++) {
        smi_graph_node node = smi_graph_at(body, at);
        if (smi_op_is_argument(node.op))
            inner[at] = places[call.operands[smi_graph_argument_number(body, &node)]];
        else
            status = copy_node(work, body, at, source, inner);
    }
    for (uint32_t i = 0; status == SM_OK && i < body->output_count; i++)
        places[smi_graph_result(position, i)] = inner[body->outputs[i]];
    smi_free(inner);
    return status;
}

/* `places` says where each node of `graph` is in the new graph. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static sm_status copy_node(inliner *work, const smi_graph *graph, uint32_t position,
                           uint32_t source, uint32_t *places) {
    smi_graph_node node = smi_graph_at(graph, position);
    if (node.op == SMI_OP_CALL)
        return copy_body(work, graph, position, source, places);
    if (node.op == SMI_OP_RESULT && graph->heads[node.operands[0]].op == SMI_OP_CALL)
        return SM_OK;
    work->operands.count = 0;
    for (uint32_t i = 0; i < node.operand_count; i++)
        if (!smi_vector_push(&work->operands, places[node.operands[i]]))
            return SM_ERROR_MEMORY;
    node.operands = work->operands.items;
    places[position] = smi_graph_write(&work->writer, &node, source);
    return work->writer.status;
}

static sm_status copy_graph(inliner *work, const smi_graph *graph, uint32_t *places) {
    for (uint32_t position = 0; position < graph->node_count; position++) {
        SMI_TRY(copy_node(work, graph, position, smi_graph_source(graph, position), places));
        smi_op op = (smi_op)graph->heads[position].op;
        /* A custom op may have an effect. */
        if ((smi_op_is_argument(op) || op == SMI_OP_CUSTOM) &&
            !smi_vector_push(&work->kept, places[position]))
            return SM_ERROR_MEMORY;
    }
    for (uint32_t i = 0; i < graph->output_count; i++)
        smi_graph_write_output(&work->writer, places[graph->outputs[i]]);
    return SM_OK;
}

sm_status smi_graph_inline(smi_graph *graph, smi_graph **result) {
    *result = graph->child_count == 0 ? smi_graph_retain(graph) : NULL;
    if (*result)
        return SM_OK;
    inliner work = {{.input_count = graph->input_count, .scalar_count = graph->scalar_count}};
    uint32_t *places = smi_allocate(graph->node_count, sizeof *places);
    sm_status status = places ? copy_graph(&work, graph, places) : SM_ERROR_MEMORY;
    if (status == SM_OK)
        status = smi_graph_finish_pruned(&work.writer, work.kept.count, work.kept.items, result);
    smi_free(places);
    smi_vector_free(&work.operands);
    smi_vector_free(&work.kept);
    smi_graph_writer_free(&work.writer);
    return status;
}
