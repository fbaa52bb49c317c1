/* Compiling a graph: hand it to the back end, and keep what that says of it. The graph is not
 * verified again, since traced nodes are checked as they are built, and text as it is parsed. */
#include "device_arena/runtime/program.h"

#include "base/error.h"
#include "base/memory.h"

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

static size_t program_bytes(const smi_program *program) {
    const sm_compilation *compilation = &program->compilation;
    return sizeof *program + compilation->program_bytes + program->record->bytes +
           compilation->sharings.capacity * sizeof(smi_sharing) + graph_bytes(program->graph) +
           (compilation->graph != program->graph ? graph_bytes(compilation->graph) : 0);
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

static sm_status build(smi_target *target, smi_program *program, smi_graph_record *sibling) {
    SMI_TRY(smi_target_compile(target, program->graph, &program->claimed, &program->compilation,
                               &program->executable));
    program->matmul_count = count_matmuls(&program->compilation);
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
    program->bytes = program_bytes(program);
    smi_counter_add(&target->counters, SMI_COUNTER_BYTES_IN_PROGRAMS, (int64_t)program->bytes);
    /* Only one compile runs at a time. */
    int64_t more = (int64_t)program->compilation.working_bytes -
                   smi_counter_get(&target->counters, SMI_COUNTER_BYTES_FOR_COMPILING);
    smi_counter_add(&target->counters, SMI_COUNTER_BYTES_FOR_COMPILING, SMI_MAX(more, 0));
    *result = program;
    return SM_OK;
}
