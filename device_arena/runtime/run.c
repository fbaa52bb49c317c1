/* Making and freeing runs. A run and its arrays are one allocation. */
#include "device_arena/runtime/run.h"

#include "lower/backend/custom.h"

static void *carve(char **unused, size_t count, size_t size) {
    void *start = *unused;
    *unused += count * size;
    return start;
}

sm_status smi_run_create(smi_pool *pool, sm_graph *synced, smi_graph *graph, smi_run **result) {
    size_t value_count = (size_t)graph->input_count + graph->output_count;
    smi_run *run =
        smi_allocate_zeroed(sizeof *run + value_count * (sizeof(smi_value *) + sizeof(sm_buffer)) +
                                graph->scalar_count * sizeof(uint64_t),
                            1);
    if (!run)
        return SM_ERROR_MEMORY;
    char *unused = (char *)(run + 1);
    run->inputs = carve(&unused, graph->input_count, sizeof(smi_value *));
    run->outputs = carve(&unused, graph->output_count, sizeof(smi_value *));
    run->buffers = carve(&unused, value_count, sizeof(sm_buffer));
    run->scalars = carve(&unused, graph->scalar_count, sizeof(uint64_t));
    run->synced = sm_graph_retain(synced);
    run->graph = smi_graph_retain(graph);
    for (uint32_t i = 0; i < graph->output_count; i++) {
        run->outputs[i] = smi_value_create(smi_graph_type(graph, graph->outputs[i]));
        if (!run->outputs[i]) {
            smi_run_free(pool, run);
            return SM_ERROR_MEMORY;
        }
        run->has_effects |= smi_graph_has_effect_at(graph, graph->outputs[i]);
    }
    *result = run;
    return SM_OK;
}

sm_hash smi_run_hash(smi_run *run, smi_counters *counters) {
    if (run->hash.low == 0 && run->hash.high == 0) {
        smi_counter_add(counters, SMI_COUNTER_GRAPHS_HASHED, 1);
        run->hash = smi_graph_hash(run->synced->flat);
    }
    return run->hash;
}

void smi_run_free(smi_pool *pool, smi_run *run) {
    for (size_t i = 0; i < smi_run_value_count(run); i++) {
        smi_value *value = run->inputs[i];
        if (run->program)
            smi_value_unpin(value);
        else if (value)
            smi_value_release(pool, value);
    }
    smi_program_release(pool->target, run->program);
    smi_failure_release(run->failure);
    smi_failure_release(run->fault);
    smi_graph_handle_release(run->synced);
    smi_graph_release(run->graph);
    smi_free(run);
}
