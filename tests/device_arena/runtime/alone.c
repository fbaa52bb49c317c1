/* The runtime runs a stored graph with no tracer. This program is linked from the objects of the
 * runtime and the layers before it, so it fails to link if they come to need a later one. Prints
 * TAP. */
#include "device_arena/runtime/runtime.h"
#include "lower/registry.h"

#include <stdio.h>
#include <stepmark/export.h>
#include <string.h>

enum { LENGTH = 3, STEPS = 4 };

/* One step of x = x * x. */
static const char stored[] = "stepmark graph 1\n"
                             "%0 = input {0} : f32[3]\n"
                             "%1 = multiply %0 %0 : f32[3]\n"
                             "outputs %1\n";

static sm_status copy_in(void *data, size_t offset, void *chunk, size_t bytes) {
    memcpy(chunk, (const char *)data + offset, bytes);
    return SM_OK;
}

/* Queues a run, which takes over `*x`, and puts its output there. */
static sm_status step(smi_runtime *runtime, sm_graph *graph, smi_value **x) {
    smi_run *run;
    SMI_TRY(smi_run_create(&runtime->pool, graph, graph->flat, &run));
    run->inputs[0] = *x;
    *x = smi_value_retain(run->outputs[0]);
    sm_status status = smi_runtime_submit(runtime, run);
    if (status != SM_OK)
        smi_run_free(&runtime->pool, run);
    return status;
}

static sm_status iterate(smi_runtime *runtime, sm_graph *graph, smi_value **x, float *data) {
    SMI_TRY(smi_runtime_fill(runtime, *x, copy_in, data));
    for (int i = 0; i < STEPS; i++)
        SMI_TRY(step(runtime, graph, x));
    SMI_TRY(smi_runtime_await(runtime, (*x)->run));
    SMI_TRY(smi_runtime_vouch(runtime, *x));
    return smi_runtime_drain(runtime, *x, smi_copy_chunk_out, data);
}

static bool runs_on(const char *backend, sm_graph *graph) {
    smi_lock lock = SMI_LOCK_INITIALIZER;
    smi_runtime runtime;
    if (smi_runtime_open(&runtime, &lock, smi_backend_find(backend, strlen(backend)), 0) != SM_OK)
        return false;
    pthread_mutex_lock(&lock.mutex);
    float data[LENGTH] = {-1, 2, 0.5F};
    smi_value *x = smi_value_create(smi_graph_type(graph->flat, 0));
    bool right = x && iterate(&runtime, graph, &x, data) == SM_OK && data[0] == 1 &&
                 data[1] == 0x1p16F && data[2] == 0x1p-16F;
    smi_runtime_wait(&runtime, runtime.queue.timeline.queued);
    if (x)
        smi_value_release(&runtime.pool, x);
    smi_counters *counters = &runtime.target.counters;
    right &= smi_counter_get(counters, SMI_COUNTER_COMPILES) == 1 &&
             smi_counter_get(counters, SMI_COUNTER_EXECUTIONS) == STEPS;
    smi_runtime_close(&runtime);
    pthread_mutex_unlock(&lock.mutex);
    return right && smi_counter_get(counters, SMI_COUNTER_BYTES_IN_USE) == 0;
}

int main(void) {
    sm_graph *graph;
    if (sm_graph_from_text(stored, strlen(stored), &graph) != SM_OK) {
        printf("Bail out! %s\n", sm_error_message());
        return 1;
    }
    const char *backends[] = {"cpu", "ref"};
    int failures = 0;
    printf("1..%zu\n", SMI_COUNT(backends));
    for (size_t i = 0; i < SMI_COUNT(backends); i++) {
        bool passed = runs_on(backends[i], graph);
        failures += !passed;
        printf("%s %zu - a stored graph runs on %s\n", passed ? "ok" : "not ok", i + 1,
               backends[i]);
    }
    sm_graph_release(graph);
    return failures > 0;
}
