/* Compiling a graph: verify it, fit it to the back end, and hand it over. */
#include "device_arena/program.h"

#include "base/error.h"
#include "lower/backend/decompose.h"

static void free_program(smi_program *program) {
    smi_compilation_free(&program->compilation);
    smi_graph_record_release(program->record);
    smi_graph_handle_release(program->claimed);
    smi_graph_release(program->graph);
    smi_free(program->failures);
    smi_free(program);
}

void smi_program_release(sm_device *device, smi_program *program) {
    if (!program || --program->references > 0)
        return;
    if (device->backend->destroy)
        device->backend->destroy(device->backend_device, program->executable);
    free_program(program);
}

static int64_t count_matmuls(const sm_compilation *compilation) {
    int64_t count = 0;
    for (size_t i = 0; i < compilation->kernels.count; i++) {
        const sm_kernel_info *kernel = &compilation->kernels.items[i];
        for (size_t j = 0; j < kernel->node_count; j++)
            count += compilation->graph->heads[kernel->nodes[j]].op == SMI_OP_MATMUL;
    }
    return count;
}

static sm_status build_program(sm_device *device, smi_program *program,
                               const smi_program *sibling) {
    const sm_backend *backend = device->backend;
    program->failures = smi_allocate(program->graph->node_count, sizeof(struct smi_failure *));
    if (!program->failures)
        return SM_ERROR_MEMORY;
    SMI_TRY(smi_graph_verify(program->graph));
    smi_graph *claimed;
    SMI_TRY(smi_graph_decompose(backend, device->backend_device, program->graph, &claimed));
    sm_status status = smi_graph_handle_create(claimed, NULL, &program->claimed);
    smi_graph_release(claimed);
    SMI_TRY(status);
    program->compilation.graph = program->claimed->flat;
    smi_error_set("no reason was given");
    status = backend->compile(device->backend_device, program->claimed, &program->compilation,
                              &program->executable);
    if (status != SM_OK)
        return smi_fail(status, "%s could not compile the graph: %s", device->name,
                        smi_error_text());
    program->matmul_count = count_matmuls(&program->compilation);
    program->record =
        smi_graph_record_create(&program->compilation, sibling ? sibling->record : NULL);
    if (!program->record && backend->destroy)
        backend->destroy(device->backend_device, program->executable);
    return program->record ? SM_OK : SM_ERROR_MEMORY;
}

sm_status smi_program_compile(sm_device *device, smi_graph *graph, const smi_program *sibling,
                              smi_program **result) {
    smi_program *program = smi_allocate(1, sizeof *program);
    if (!program)
        return SM_ERROR_MEMORY;
    *program = (smi_program){.references = 1, .graph = smi_graph_retain(graph)};
    sm_status status = build_program(device, program, sibling);
    if (status == SM_OK)
        *result = program;
    else
        free_program(program);
    return status;
}
