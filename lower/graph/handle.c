/* Graph handles, and the public calls that read them. */
#include "lower/graph/handle.h"

#include "base/process.h"
#include "base/sized.h"
#include "ir/flatten.h"

#include <stepmark/nested.h>
#include <string.h>

sm_status smi_graph_handle_adopt(smi_traced_graph *traced, sm_graph **handle) {
    *handle = smi_allocate(1, sizeof **handle);
    if (!*handle) {
        smi_traced_graph_free(traced);
        return SM_ERROR_MEMORY;
    }
    **handle = (sm_graph){.flat = traced->flat,
                          .origins = traced->origins,
                          .overlay = traced->overlay,
                          .references = 1};
    return SM_OK;
}

static sm_status copy_parts(smi_graph *flat, smi_origin *const *origins, smi_overlay *overlay,
                            smi_traced_graph *copy) {
    *copy = (smi_traced_graph){0};
    if (origins)
        SMI_TRY(smi_origins_copy(origins, flat->node_count, &copy->origins));
    copy->flat = smi_graph_retain(flat);
    copy->overlay = smi_overlay_retain(overlay);
    return SM_OK;
}

static sm_status create(smi_graph *flat, smi_origin *const *origins, smi_overlay *overlay,
                        sm_graph **handle) {
    smi_traced_graph copy;
    *handle = NULL;
    SMI_TRY(copy_parts(flat, origins, overlay, &copy));
    return smi_graph_handle_adopt(&copy, handle);
}

sm_status smi_graph_handle_create(smi_graph *flat, smi_origin *const *origins, sm_graph **handle) {
    return create(flat, origins, NULL, handle);
}

sm_status smi_graph_handle_copy(const sm_graph *original, sm_graph **handle) {
    return create(original->flat, original->origins, original->overlay, handle);
}

sm_status smi_graph_handle_flattened(smi_flattener *flattener, sm_graph **handle) {
    smi_traced_graph traced;
    SMI_TRY(smi_flatten_finish(flattener, &traced));
    return smi_graph_handle_adopt(&traced, handle);
}

sm_status smi_graph_handle_body(const sm_graph *handle, smi_body **body) {
    *body = handle->body;
    if (*body)
        return SM_OK;
    smi_traced_graph copy;
    smi_body *made;
    SMI_TRY(copy_parts(handle->flat, handle->origins, handle->overlay, &copy));
    SMI_TRY(smi_body_create(copy, &made));
    if (atomic_compare_exchange_strong(&((sm_graph *)handle)->body, body, made))
        *body = made;
    else
        smi_body_release(made); /* another thread was first */
    return SM_OK;
}

void smi_graph_handle_hold_rules(sm_graph *handle) {
    smi_overlay_hold_rules(handle->overlay);
    handle->holds_rules = true;
}

smi_annotated_graph smi_graph_annotated(const sm_graph *handle) {
    return (smi_annotated_graph){handle->flat, handle->origins, handle->overlay};
}

sm_graph *sm_graph_retain(sm_graph *graph) {
    if (graph && graph->references > 0)
        atomic_fetch_add_explicit(&graph->references, 1, memory_order_relaxed);
    return graph;
}

size_t smi_graph_annotation_bytes(const sm_graph *handle) {
    if (!handle)
        return 0;
    const smi_overlay *overlay = handle->overlay;
    const smi_graph *extras = overlay ? overlay->extras : NULL;
    size_t bytes = handle->origins ? handle->flat->node_count * sizeof(smi_origin *) : 0;
    if (overlay)
        bytes += overlay->link_count * sizeof *overlay->links +
                 overlay->detour_count * sizeof *overlay->detours +
                 overlay->barrier_count * sizeof *overlay->barriers;
    if (extras)
        bytes += extras->encoding_bytes + extras->node_count * sizeof *extras->places;
    return bytes;
}

void smi_graph_handle_release(sm_graph *handle) {
    if (!handle || handle->references == 0 || atomic_fetch_sub(&handle->references, 1) != 1)
        return;
    smi_origins_free(handle->origins, handle->flat->node_count);
    if (handle->holds_rules)
        smi_overlay_let_go_of_rules(handle->overlay);
    smi_body_release(handle->body);
    smi_overlay_release(handle->overlay);
    smi_graph_record_release(handle->record);
    smi_graph_release(handle->flat);
    smi_free(handle);
}

void sm_graph_release(sm_graph *graph) {
    /* A back end may release its graphs, which have no annotations, with the device's lock held. */
    bool is_annotated = graph && smi_graph_is_annotated(graph);
    smi_graph_handle_release(graph);
    if (is_annotated)
        smi_origin_run_destructors();
}

sm_hash sm_graph_hash(const sm_graph *graph) {
    return graph ? smi_graph_hash(graph->flat) : (sm_hash){0, 0};
}

static sm_status check_index(const sm_graph *graph, const char *what, size_t index, size_t count) {
    if (!graph)
        return smi_fail(SM_ERROR_ARGUMENT, "the graph is NULL");
    if (what && index >= count)
        return smi_fail(SM_ERROR_ARGUMENT, "got %s %zu of a graph that has %zu", what, index,
                        count);
    return SM_OK;
}

sm_status sm_graph_describe(const sm_graph *graph, sm_graph_info *info) {
    SMI_TRY(smi_report("graph_describe", check_index(graph, NULL, 0, 0)));
    sm_graph_info full = {.node_count = graph->flat->node_count,
                          .input_count = graph->flat->input_count,
                          .scalar_count = graph->flat->scalar_count,
                          .output_count = graph->flat->output_count};
    if (graph->record) {
        full.kernel_count = graph->record->kernel_count;
        full.flops = graph->record->flops;
        full.planned_bytes = graph->record->planned_bytes;
        full.run_count = smi_graph_record_tally(graph->record)->run_count;
        full.cause = smi_graph_record_tally(graph->record)->cause;
    }
    return smi_report("graph_describe", smi_sized_write(info, &full, sizeof full));
}

sm_status sm_graph_node(const sm_graph *graph, size_t node, sm_node_info *info) {
    SMI_TRY(smi_report("graph_node",
                       check_index(graph, "node", node, graph ? graph->flat->node_count : 0)));
    smi_graph_node found = smi_graph_at(graph->flat, (uint32_t)node);
    const smi_origin *origin = graph->origins ? graph->origins[node] : NULL;
    sm_node_info full = {.op = smi_ops[found.op].name,
                         .dtype = found.type.dtype == SMI_TUPLE ? SM_NO_DTYPE : found.type.dtype,
                         .shape = {(size_t)found.type.rank, found.type.dims},
                         .operand_count = found.operand_count,
                         .operands = found.operands,
                         .attributes = {(size_t)found.attribute_count, found.attributes},
                         .scope = origin ? origin->scope : "",
                         .file = origin ? origin->file : "",
                         .line = origin ? origin->line : 0};
    return smi_report("graph_node", smi_sized_write(info, &full, sizeof full));
}

sm_status sm_graph_kernel(const sm_graph *graph, size_t kernel, sm_kernel_info *info) {
    size_t count = graph && graph->record ? graph->record->kernel_count : 0;
    SMI_TRY(smi_report("graph_kernel", check_index(graph, "kernel", kernel, count)));
    return smi_report("graph_kernel",
                      smi_sized_write(info, &graph->record->kernels[kernel], sizeof *info));
}

static sm_status find_body(const sm_graph *graph, size_t node, size_t index, sm_graph **body) {
    if (!body)
        return smi_fail(SM_ERROR_ARGUMENT, "the result pointer is NULL");
    *body = NULL;
    SMI_TRY(check_index(graph, "node", node, graph ? graph->flat->node_count : 0));
    smi_op op = (smi_op)graph->flat->heads[node].op;
    if (index >= (size_t)smi_op_body_count(op))
        return smi_fail(SM_ERROR_ARGUMENT, "node %zu (%s) has no body number %zu", node,
                        smi_ops[op].name, index);
    smi_annotated_graph whole = smi_graph_annotated(graph);
    const smi_traced_graph *found =
        &smi_annotated_link(&whole, (uint32_t)node)->bodies[index]->traced;
    SMI_TRY(create(found->flat, found->origins, found->overlay, body));
    smi_graph_handle_hold_rules(*body);
    return SM_OK;
}

sm_status sm_graph_body(const sm_graph *graph, size_t node, size_t index, sm_graph **body) {
    return smi_report("graph_body", find_body(graph, node, index, body));
}

static size_t find_leaf(const sm_graph *graph, smi_op op, size_t index) {
    for (uint32_t position = 0; graph && position < graph->flat->node_count; position++)
        if (graph->flat->heads[position].op == op &&
            (size_t)smi_graph_at(graph->flat, position).attributes[0] == index)
            return position;
    return SIZE_MAX;
}

size_t sm_graph_input(const sm_graph *graph, size_t index) {
    return find_leaf(graph, SMI_OP_INPUT, index);
}

size_t sm_graph_scalar(const sm_graph *graph, size_t index) {
    return find_leaf(graph, SMI_OP_SCALAR, index);
}

size_t sm_graph_output(const sm_graph *graph, size_t index) {
    return graph && index < graph->flat->output_count ? graph->flat->outputs[index] : SIZE_MAX;
}

void *sm_graph_metadata(const sm_graph *graph, size_t node, const char *key) {
    if (!graph || !graph->origins || node >= graph->flat->node_count || !key)
        return NULL;
    return smi_origin_metadata(graph->origins[node], key);
}

static sm_status read_record(const sm_graph *graph, size_t kernel, sm_kernel_record *record) {
    if (!graph)
        return smi_fail(SM_ERROR_ARGUMENT, "the graph is NULL");
    const smi_timings *timings = graph->record ? graph->record->timings : NULL;
    if (!timings)
        return smi_fail(SM_ERROR_STATE, "the graph has not run while a profile was recording");
    if (kernel >= graph->record->kernel_count)
        return smi_fail(SM_ERROR_ARGUMENT, "got kernel %zu of a graph that has %zu", kernel,
                        graph->record->kernel_count);
    smi_process_lock();
    sm_status status = smi_sized_write(record, &timings->kernels[kernel], sizeof *record);
    smi_process_unlock();
    return status;
}

sm_status sm_graph_kernel_record(const sm_graph *graph, size_t kernel, sm_kernel_record *record) {
    return smi_report("graph_kernel_record", read_record(graph, kernel, record));
}

size_t sm_graph_dispatches(const sm_graph *graph, sm_dispatch *dispatches, size_t capacity) {
    sm_status status = graph ? smi_require_array(dispatches, capacity)
                             : smi_fail(SM_ERROR_ARGUMENT, "the graph is NULL");
    if (smi_report("graph_dispatches", status) != SM_OK || !graph->record ||
        !graph->record->timings)
        return 0;
    const smi_timings *timings = graph->record->timings;
    smi_process_lock();
    size_t count = timings->dispatches.count;
    for (size_t i = 0; i < count && i < capacity; i++)
        dispatches[i] = timings->dispatches.items[i];
    smi_process_unlock();
    return count;
}
