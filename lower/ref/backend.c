/* The `ref` back end: a scalar interpreter of the graph as it was traced, and the oracle for the
 * tests of all others.
 *
 * Every node's value, views included, is written out in the workspace. Outputs are copied from
 * there once all else is done, so any output may share any input's buffer.
 */
#include "base/error.h"
#include "base/float_mode.h"
#include "lower/backend/custom.h"
#include "lower/ref/inspect.h"
#include "lower/ref/program.h"

#include <stdio.h>
#include <string.h>

static bool claims(void *device, const sm_graph *graph, size_t node) {
    (void)device;
    smi_graph_node claimed = smi_graph_at(graph->flat, (uint32_t)node);
    return smi_custom_is_known(&claimed);
}

static sm_status compile(void *device, const sm_graph *graph, sm_compilation *compilation,
                         void **compiled) {
    (void)device;
    smi_ref_program *made = NULL;
    smi_meter meter;
    smi_meter_begin(&meter);
    sm_status status = smi_ref_compile(graph->flat, compilation, &made);
    smi_compilation_end_meter(compilation, &meter, 0);
    *compiled = made;
    return status;
}

/* An output that is an input is staged in the workspace too: another may be about to overwrite it.
 */
static void copy_outputs(const smi_ref_run *run) {
    const smi_graph *graph = run->graph;
    char *workspace = run->bindings->workspace.memory;
    for (uint32_t index = 0; index < graph->output_count; index++) {
        uint32_t position = graph->outputs[index];
        smi_ref_array value = smi_ref_value(run, position);
        if (value.data && graph->heads[position].op == SMI_OP_INPUT)
            memcpy(workspace + run->offsets[position], value.data, smi_type_bytes(value.type));
    }
    for (uint32_t index = 0; index < graph->output_count; index++) {
        uint32_t position = graph->outputs[index];
        size_t bytes = smi_type_bytes(smi_graph_type(graph, position));
        if (bytes > 0)
            memcpy(run->bindings->outputs[index].memory, workspace + run->offsets[position], bytes);
    }
}

static sm_status begin_run(const smi_ref_program *made, const sm_bindings *bindings,
                           sm_execution *execution, smi_ref_run *run) {
    *run = (smi_ref_run){.graph = made->graph,
                         .offsets = made->offsets,
                         .bindings = bindings,
                         .execution = execution};
    if (made->scratch_bytes == 0)
        return SM_OK;
    run->scratch = sm_execution_allocate(execution, made->scratch_bytes, sizeof(double));
    return run->scratch ? SM_OK : smi_fail_memory();
}

static sm_status execute(void *device, void *compiled, const sm_bindings *bindings,
                         sm_execution *execution) {
    (void)device;
    smi_ref_run run;
    SMI_TRY(begin_run(compiled, bindings, execution, &run));
    smi_float_mode callers = smi_float_mode_reset();
    for (uint32_t position = 0, kernel = 0;
         position < run.graph->node_count && execution->status == SM_OK; position++) {
        sm_event event = {0};
        if (smi_ref_is_kernel(run.graph, position))
            event = smi_tracer_begin_kernel(execution->tracer, kernel++, position);
        smi_ref_evaluate(&run, position);
        sm_tracer_end(execution->tracer, event);
    }
    smi_float_mode_restore(&callers);
    SMI_TRY(execution->status);
    copy_outputs(&run);
    return SM_OK;
}

static sm_status inspect(const smi_ref_program *made, size_t workspace_bytes, sm_bindings bindings,
                         sm_execution *execution, smi_ref_visitor *visit, void *context) {
    bindings.workspace.memory = sm_execution_allocate(execution, workspace_bytes, SMI_ALIGNMENT);
    if (!bindings.workspace.memory)
        return SM_ERROR_MEMORY;
    smi_ref_run run;
    SMI_TRY(begin_run(made, &bindings, execution, &run));
    for (uint32_t position = 0; position < run.graph->node_count; position++) {
        smi_ref_evaluate(&run, position);
        SMI_TRY(execution->status);
        SMI_TRY(visit(context, &run));
    }
    return SM_OK;
}

sm_status smi_ref_inspect(smi_graph *graph, const sm_bindings *bindings, sm_execution *execution,
                          smi_ref_visitor *visit, void *context) {
    sm_compilation compilation = {.graph = graph};
    smi_ref_program *made = NULL;
    sm_status status = smi_ref_compile(graph, &compilation, &made);
    smi_float_mode callers = smi_float_mode_reset();
    if (status == SM_OK)
        status = inspect(made, compilation.workspace_bytes, *bindings, execution, visit, context);
    smi_float_mode_restore(&callers);
    smi_free(made);
    smi_compilation_free(&compilation);
    return status;
}

static void destroy(void *device, void *compiled) {
    (void)device;
    smi_free(compiled);
}

static bool describe(void *user, uint32_t index, char *description, size_t capacity) {
    (void)user;
    snprintf(description, capacity, "a plain interpreter on the host, for checking results");
    return index == 0;
}

const sm_backend smi_ref_backend = {.size = sizeof(sm_backend),
                                    .name = "ref",
                                    .claims = claims,
                                    .compile = compile,
                                    .execute = execute,
                                    .destroy = destroy,
                                    .describe = describe,
                                    .opset = SMI_LATEST_OPSET,
                                    .capabilities = SM_CAN_READ_UNALIGNED};
