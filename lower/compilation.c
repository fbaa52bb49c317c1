/* What a back end tells the library while it compiles. */
#include "lower/backend.h"

#include "base/error.h"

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

sm_status sm_compilation_allow_sharing(sm_compilation *compilation, size_t output, size_t input) {
    if (!compilation)
        return smi_fail(SM_ERROR_ARGUMENT, "the compilation is NULL");
    const smi_graph *graph = compilation->graph;
    if (output >= graph->output_count || input >= graph->input_count)
        return smi_fail(SM_ERROR_ARGUMENT,
                        "output %zu cannot share with input %zu: there are %u and %u", output,
                        input, graph->output_count, graph->input_count);
    smi_sharing sharing = {(uint32_t)output, (uint32_t)input};
    return smi_vector_push(&compilation->sharings, sharing) ? SM_OK : SM_ERROR_MEMORY;
}

sm_status sm_compilation_add_kernel(sm_compilation *compilation, const sm_kernel_info *info) {
    if (!compilation || !info || info->size < sizeof *info || !info->name ||
        (info->node_count > 0 && !info->nodes))
        return smi_fail(SM_ERROR_ARGUMENT, "a kernel's description lacks its size, name or nodes");
    for (size_t i = 0; i < info->node_count; i++)
        if (info->nodes[i] >= compilation->graph->node_count)
            return smi_fail(SM_ERROR_ARGUMENT, "kernel \"%s\" names node %u, of only %u",
                            info->name, info->nodes[i], compilation->graph->node_count);

    /* One allocation holds the nodes and then the name. */
    size_t node_bytes = info->node_count * sizeof *info->nodes, name_bytes = strlen(info->name) + 1;
    uint32_t *nodes = smi_vector_reserve(&compilation->kernels, 1)
                          ? smi_allocate(node_bytes + name_bytes, 1)
                          : NULL;
    if (!nodes)
        return SM_ERROR_MEMORY;
    if (node_bytes > 0)
        memcpy(nodes, info->nodes, node_bytes);
    sm_kernel_info *copy = &compilation->kernels.items[compilation->kernels.count++];
    *copy = *info;
    copy->size = sizeof *copy;
    copy->nodes = nodes;
    copy->name = memcpy((char *)nodes + node_bytes, info->name, name_bytes);
    return SM_OK;
}

void smi_compilation_free(sm_compilation *compilation) {
    for (size_t i = 0; i < compilation->kernels.count; i++)
        smi_free((void *)compilation->kernels.items[i].nodes);
    smi_vector_free(&compilation->kernels);
    smi_vector_free(&compilation->sharings);
}
