/* The public calls between graph handles and text. */
#include "ir/difference.h"
#include "ir/inline.h"
#include "ir/print.h"
#include "ir/stablehlo/module.h"
#include "ir/text/dot.h"
#include "ir/text/parse.h"
#include "lower/backend/custom.h"
#include "lower/backend/decompose.h"
#include "lower/graph/handle.h"

#include <stepmark/export.h>

static sm_status check_arguments(const sm_graph *graph, char **result) {
    if (!result)
        return smi_fail(SM_ERROR_ARGUMENT, "the result pointer is NULL");
    *result = NULL;
    return graph ? SM_OK : smi_fail(SM_ERROR_ARGUMENT, "the graph is NULL");
}

/* Ends a public call that has come so far with `status`. */
static sm_status hand_over(const char *function, sm_status status, smi_text *text, char **result) {
    if (status == SM_OK)
        status = smi_text_finish(text, result);
    smi_vector_free(&text->bytes);
    return smi_report(function, status);
}

sm_status sm_graph_to_text(const sm_graph *graph, char **text) {
    smi_text written = {0};
    sm_status status = check_arguments(graph, text);
    if (status == SM_OK)
        smi_graph_print(&written, smi_graph_annotated(graph));
    return hand_over("graph_to_text", status, &written, text);
}

static sm_status read_graph(const char *text, size_t bytes, sm_graph **graph) {
    if (!graph)
        return smi_fail(SM_ERROR_ARGUMENT, "the result pointer is NULL");
    *graph = NULL;
    SMI_TRY(smi_require_array(text, bytes));
    smi_traced_graph traced;
    SMI_TRY(smi_graph_parse(text ? text : "", bytes, &traced));
    return smi_graph_handle_adopt(&traced, graph);
}

sm_status sm_graph_from_text(const char *text, size_t bytes, sm_graph **graph) {
    return smi_report("graph_from_text", read_graph(text, bytes, graph));
}

static sm_status write_dot(smi_text *text, const sm_graph *graph, sm_grouping grouping) {
    switch (grouping) {
    case SM_GROUP_BY_SCOPE: return smi_dot_by_scope(text, smi_graph_annotated(graph));
    case SM_GROUP_BY_KERNEL:
        if (!graph->record)
            return smi_fail(SM_ERROR_STATE, "the graph has no kernels; expected one from "
                                            "sm_synced_graph, after a sync or sm_compile");
        return smi_dot_by_kernel(text, smi_graph_annotated(graph), graph->record->kernel_count,
                                 graph->record->kernels);
    }
    return smi_fail(SM_ERROR_ARGUMENT, "there is no grouping number %d", (int)grouping);
}

sm_status sm_graph_to_dot(const sm_graph *graph, sm_grouping grouping, char **text) {
    smi_text written = {0};
    sm_status status = check_arguments(graph, text);
    if (status == SM_OK)
        status = write_dot(&written, graph, grouping);
    return hand_over("graph_to_dot", status, &written, text);
}

static bool stablehlo_claims(void *device, const sm_graph *graph, size_t node) {
    (void)device;
    return smi_stablehlo_has((smi_op)graph->flat->heads[node].op);
}

static sm_status refuse_custom_ops(const smi_graph *inlined) {
    for (uint32_t position = 0; position < inlined->node_count; position++) {
        smi_graph_node node = smi_graph_at(inlined, position);
        if (node.op == SMI_OP_CUSTOM)
            return smi_fail(SM_ERROR_UNSUPPORTED,
                            "node %u is the custom op %s, which has no form in StableHLO",
                            smi_graph_source(inlined, position), smi_custom_name(node.attributes));
    }
    return SM_OK;
}

static sm_status write_stablehlo(smi_text *text, const sm_graph *graph) {
    static const sm_backend target = {sizeof target, "StableHLO", .claims = stablehlo_claims,
                                      .opset = SMI_LATEST_OPSET};
    smi_graph *inlined, *decomposed = NULL;
    SMI_TRY(smi_refuse_effects_in_bodies(graph->flat));
    SMI_TRY(smi_graph_inline(graph->flat, &inlined));
    sm_status status = refuse_custom_ops(inlined);
    if (status == SM_OK)
        status = smi_graph_decompose(&target, NULL, inlined, &decomposed);
    smi_graph_release(inlined);
    SMI_TRY(status);
    status = smi_stablehlo_write(text, decomposed, smi_graph_hash(graph->flat), graph->origins);
    smi_graph_release(decomposed);
    return status;
}

sm_status sm_graph_to_stablehlo(const sm_graph *graph, char **text) {
    smi_text written = {0};
    sm_status status = check_arguments(graph, text);
    if (status == SM_OK)
        status = write_stablehlo(&written, graph);
    return hand_over("graph_to_stablehlo", status, &written, text);
}

sm_status sm_graph_diff(const sm_graph *before, const sm_graph *after, char **text) {
    smi_text written = {0};
    sm_status status = check_arguments(before ? after : NULL, text);
    if (status == SM_OK &&
        !smi_graph_difference(&written, smi_graph_annotated(before), smi_graph_annotated(after)))
        return SM_OK;
    return hand_over("graph_diff", status, &written, text);
}
