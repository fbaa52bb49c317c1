/* What a back end tells the library while it compiles, and the record that is kept of it. */
#include "lower/backend/backend.h"

#include "base/sized.h"

#include <stdlib.h>
#include <string.h>

sm_status sm_backend_error(sm_status status, const char *message) {
    return smi_fail(status, "%s", message ? message : "no reason was given");
}

void sm_compilation_set_workspace(sm_compilation *compilation, size_t bytes) {
    if (compilation)
        compilation->workspace_bytes = bytes;
}

void sm_compilation_set_scratch(sm_compilation *compilation, size_t bytes) {
    if (compilation)
        compilation->scratch_bytes = bytes;
}

void sm_compilation_set_program_bytes(sm_compilation *compilation, size_t bytes) {
    if (compilation)
        compilation->program_bytes = bytes;
}

void smi_compilation_end_meter(sm_compilation *compilation, smi_meter *meter, size_t more) {
    size_t kept = smi_meter_end(meter);
    sm_compilation_set_program_bytes(compilation, kept + more);
    compilation->working_bytes = (size_t)meter->peak - kept;
}

sm_status sm_compilation_allow_sharing(sm_compilation *compilation, size_t output, size_t input) {
    if (!compilation)
        return smi_fail(SM_ERROR_ARGUMENT, "the compilation is NULL");
    const smi_graph *graph = compilation->graph;
    if (output >= graph->output_count || input >= graph->input_count)
        return smi_fail(SM_ERROR_ARGUMENT,
                        "output %zu cannot share with input %zu: there are %u and %u", output,
                        input, graph->output_count, graph->input_count);
    smi_sharing sharing = {(uint32_t)output, (uint32_t)input};
    smi_meter apart;
    smi_meter_begin(&apart);
    bool pushed = smi_vector_push(&compilation->sharings, sharing);
    smi_meter_end(&apart);
    return pushed ? SM_OK : SM_ERROR_MEMORY;
}

sm_status sm_compilation_add_kernel(sm_compilation *compilation, const sm_kernel_info *info) {
    sm_kernel_info kernel;
    SMI_TRY(smi_sized_read(&kernel, sizeof kernel, info, "kernel"));
    if (!compilation || !kernel.name || (kernel.node_count > 0 && !kernel.nodes))
        return smi_fail(SM_ERROR_ARGUMENT, "a kernel's description lacks its name or nodes");
    for (size_t i = 0; i < kernel.node_count; i++)
        if (kernel.nodes[i] >= compilation->graph->node_count)
            return smi_fail(SM_ERROR_ARGUMENT, "kernel \"%s\" names node %u, of only %u",
                            kernel.name, kernel.nodes[i], compilation->graph->node_count);

    /* One allocation holds the nodes and then the name. */
    size_t node_bytes = kernel.node_count * sizeof *kernel.nodes,
           name_bytes = strlen(kernel.name) + 1;
    smi_meter apart;
    smi_meter_begin(&apart);
    uint32_t *nodes = smi_vector_reserve(&compilation->kernels, 1)
                          ? smi_allocate(node_bytes + name_bytes, 1)
                          : NULL;
    smi_meter_end(&apart);
    if (!nodes)
        return SM_ERROR_MEMORY;
    if (node_bytes > 0)
        memcpy(nodes, kernel.nodes, node_bytes);
    kernel.size = sizeof kernel;
    kernel.nodes = nodes;
    kernel.name = memcpy((char *)nodes + node_bytes, kernel.name, name_bytes);
    compilation->kernels.items[compilation->kernels.count++] = kernel;
    return SM_OK;
}

static void free_kernels(sm_compilation *compilation) {
    for (size_t i = 0; i < compilation->kernels.count; i++)
        smi_free((void *)compilation->kernels.items[i].nodes);
    smi_vector_free(&compilation->kernels);
}

void smi_compilation_free(sm_compilation *compilation) {
    free_kernels(compilation);
    smi_vector_free(&compilation->sharings);
}

static int compare_positions(const void *a, const void *b) {
    uint32_t left = *(const uint32_t *)a, right = *(const uint32_t *)b;
    return (left > right) - (left < right);
}

/* The nodes of a decomposition all stand for one traced node, which is then listed once. */
static void name_traced_nodes(sm_kernel_info *kernel, const smi_graph *graph) {
    uint32_t *nodes = (uint32_t *)kernel->nodes;
    for (size_t i = 0; i < kernel->node_count; i++)
        nodes[i] = smi_graph_source(graph, nodes[i]);
    qsort(nodes, kernel->node_count, sizeof *nodes, compare_positions);
    size_t kept = 0;
    for (size_t i = 0; i < kernel->node_count; i++)
        if (kept == 0 || nodes[i] != nodes[kept - 1])
            nodes[kept++] = nodes[i];
    kernel->node_count = kept;
}

/* Copies the kernels after the record, then their nodes, and then their names. */
static void copy_kernels(smi_graph_record *record, const sm_compilation *compilation,
                         size_t node_count) {
    uint32_t *nodes = (uint32_t *)(record->kernels + record->kernel_count);
    char *name = (char *)(nodes + node_count);
    for (size_t i = 0; i < record->kernel_count; i++) {
        sm_kernel_info *kernel = &record->kernels[i];
        *kernel = compilation->kernels.items[i];
        kernel->nodes = memcpy(nodes, kernel->nodes, kernel->node_count * sizeof *nodes);
        nodes += kernel->node_count;
        size_t name_bytes = strlen(kernel->name) + 1;
        kernel->name = memcpy(name, kernel->name, name_bytes);
        name += name_bytes;
        name_traced_nodes(kernel, compilation->graph);
        record->flops += kernel->flops;
    }
}

/* A record is one block. Thousands of small ones, freed whenever a program is evicted, would leave
 * the heap full of holes. */
smi_graph_record *smi_graph_record_create(sm_compilation *compilation, smi_graph_record *first) {
    size_t bytes = sizeof(smi_graph_record), node_count = 0;
    for (size_t i = 0; i < compilation->kernels.count; i++) {
        const sm_kernel_info *kernel = &compilation->kernels.items[i];
        node_count += kernel->node_count;
        bytes +=
            sizeof *kernel + kernel->node_count * sizeof *kernel->nodes + strlen(kernel->name) + 1;
    }
    smi_graph_record *record = smi_allocate(bytes, 1);
    if (!record)
        return NULL;
    *record = (smi_graph_record){
        .references = 1,
        .kernel_count = compilation->kernels.count,
        .kernels = (sm_kernel_info *)(record + 1),
        .bytes = bytes,
        .planned_bytes = compilation->workspace_bytes,
        .first = first ? smi_graph_record_retain(smi_graph_record_tally(first)) : NULL};
    copy_kernels(record, compilation, node_count);
    free_kernels(compilation);
    return record;
}
