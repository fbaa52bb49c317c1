/* Calls the back end for one run, and spreads failures to what depends on them. */
#include "device_arena/run.h"

#include "device_arena/profile/observer.h"
#include "device_arena/program.h"
#include "lower/backend/custom.h"

#include <inttypes.h>

/* The failure that reaches an effect, or NULL. */
static smi_failure *failure_of_effects(const smi_cut *cut, smi_failure *const *failures) {
    for (uint32_t i = 0; cut->has_effects && i < cut->graph->output_count; i++) {
        uint32_t position = cut->graph->outputs[i];
        if (failures[position] && smi_graph_has_effect_at(cut->graph, position))
            return failures[position];
    }
    return NULL;
}

/* Passes the failures of inputs on to just the outputs that depend on them, and counts those. A
 * failed input holds anything, which no effect may be given, so one that reaches an effect spoils
 * the whole run. */
static uint32_t inherit_failures(const smi_cut *cut) {
    const smi_graph *graph = cut->graph;
    bool any = false;
    for (uint32_t i = 0; i < graph->input_count; i++)
        any |= cut->inputs[i]->failure != NULL;
    if (!any)
        return 0;

    smi_failure **failures = cut->program->failures;
    for (uint32_t position = 0; position < graph->node_count; position++) {
        smi_graph_node node = smi_graph_at(graph, position);
        failures[position] =
            node.op == SMI_OP_INPUT ? cut->inputs[node.attributes[0]]->failure : NULL;
        for (uint32_t i = 0; i < node.operand_count && !failures[position]; i++)
            failures[position] = failures[node.operands[i]];
    }
    smi_failure *of_all = failure_of_effects(cut, failures);
    uint32_t spoiled = 0;
    for (uint32_t i = 0; i < graph->output_count; i++) {
        smi_failure *failure = failures[graph->outputs[i]] ? failures[graph->outputs[i]] : of_all;
        if (failure) {
            cut->outputs[i]->failure = smi_failure_retain(failure);
            spoiled++;
        }
    }
    return spoiled;
}

static void fail(const sm_device *device, smi_cut *cut, sm_status status) {
    smi_error_set("a run of step %" PRIu64 " failed on %s: %s", cut->step, device->name,
                  smi_error_text());
    cut->failure = smi_failure_capture(status);
    for (uint32_t i = 0; i < cut->graph->output_count; i++)
        if (!cut->outputs[i]->failure)
            cut->outputs[i]->failure = smi_failure_retain(cut->failure);
}

void smi_run(sm_device *device, smi_cut *cut, smi_scratch *scratch) {
    const smi_graph *graph = cut->graph;
    const smi_program *program = cut->program;
    uint32_t spoiled = inherit_failures(cut);
    if (spoiled == graph->output_count)
        return;

    sm_bindings bindings = {.size = sizeof bindings,
                            .input_count = graph->input_count,
                            .inputs = cut->buffers,
                            .output_count = graph->output_count,
                            .outputs = cut->buffers + graph->input_count,
                            .scalar_count = graph->scalar_count,
                            .scalars = cut->scalars,
                            .workspace = cut->workspace};
    sm_execution execution = {.scratch = scratch,
                              .counters = &device->counters,
                              .step = cut->step,
                              .hash = cut->hash,
                              .index_fault = SMI_NO_NODE};
    sm_status status = smi_observe_execute(device, cut, &bindings, &execution);
    if (status != SM_OK) {
        fail(device, cut, status);
        return;
    }

    smi_counter_add(&device->counters, SMI_COUNTER_EXECUTIONS, 1);
    smi_counter_add(&device->counters, SMI_COUNTER_KERNELS_RUN,
                    (int64_t)program->record->kernel_count);
    smi_graph_record_tally(program->record)->run_count++;
    smi_counter_add(&device->counters, SMI_COUNTER_MATMULS_RUN, program->matmul_count);
    /* A failed input holds anything, so a fault in such a run says nothing. */
    if (spoiled == 0 && execution.index_fault < program->claimed->flat->node_count)
        cut->index_fault = smi_graph_source(program->claimed->flat, execution.index_fault);
}
