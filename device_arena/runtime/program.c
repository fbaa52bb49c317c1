/* Compiling a graph: verify it, hand it to the back end, and keep what that says of it. */
#include "device_arena/runtime/program.h"

#include "base/error.h"
#include "base/memory.h"

#include <string.h>

static void free_program(smi_program *program) {
    smi_compilation_free(&program->compilation);
    smi_graph_record_release(program->record);
    smi_graph_handle_release(program->claimed);
    smi_graph_release(program->graph);
    smi_free(program);
}

void smi_program_release(smi_target *target, smi_program *program) {
    if (!program || --program->references > 0)
        return;
    smi_counter_add(&target->counters, SMI_COUNTER_BYTES_IN_PROGRAMS, -(int64_t)program->bytes);
    smi_target_destroy(target, program->executable);
    free_program(program);
}

static size_t graph_bytes(const smi_graph *graph) {
    return graph->encoding_bytes +
           graph->node_count * (sizeof *graph->places + (graph->sources ? sizeof(uint32_t) : 0));
}

/* Counts the matmuls and the bytes, while the compilation still has its kernels. */
static void measure(smi_program *program) {
    const sm_compilation *compilation = &program->compilation;
    program->bytes = sizeof *program + compilation->program_bytes + graph_bytes(program->graph) +
                     compilation->sharings.capacity * sizeof(smi_sharing) +
                     compilation->kernels.capacity * sizeof(sm_kernel_info);
    if (compilation->graph != program->graph)
        program->bytes += graph_bytes(compilation->graph);
    for (size_t i = 0; i < compilation->kernels.count; i++) {
        const sm_kernel_info *kernel = &compilation->kernels.items[i];
        program->bytes += kernel->node_count * sizeof *kernel->nodes + strlen(kernel->name);
        for (size_t j = 0; j < kernel->node_count; j++)
            program->matmul_count +=
                compilation->graph->heads[kernel->nodes[j]].op == SMI_OP_MATMUL;
    }
}

static sm_status build(smi_target *target, smi_program *program, smi_graph_record *sibling) {
    SMI_TRY(smi_graph_verify(program->graph));
    SMI_TRY(smi_target_compile(target, program->graph, &program->claimed, &program->compilation,
                               &program->executable));
    measure(program);
    program->record = smi_graph_record_create(&program->compilation, sibling);
    if (program->record)
        return SM_OK;
    smi_target_destroy(target, program->executable);
    return SM_ERROR_MEMORY;
}

sm_status smi_program_compile(smi_target *target, smi_graph *graph, smi_graph_record *sibling,
                              smi_program **result) {
    smi_program *program = smi_allocate(1, sizeof *program);
    if (!program)
        return SM_ERROR_MEMORY;
    *program = (smi_program){.references = 1, .graph = smi_graph_retain(graph)};
    sm_status status = build(target, program, sibling);
    if (status != SM_OK) {
        free_program(program);
        return status;
    }
    smi_counter_add(&target->counters, SMI_COUNTER_BYTES_IN_PROGRAMS, (int64_t)program->bytes);
    /* The C library keeps that memory for the next compile. Only one compile runs at a time. */
    int64_t more = (int64_t)program->compilation.working_bytes -
                   smi_counter_get(&target->counters, SMI_COUNTER_BYTES_FOR_COMPILING);
    smi_counter_add(&target->counters, SMI_COUNTER_BYTES_FOR_COMPILING, SMI_MAX(more, 0));
    *result = program;
    return SM_OK;
}
