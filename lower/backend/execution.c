/* The context that a back end runs a program in. */
#include "lower/backend/backend.h"

#include "base/error.h"

void *sm_execution_allocate(sm_execution *execution, size_t bytes, size_t alignment) {
    if (!execution || alignment == 0 || (alignment & (alignment - 1)) != 0) {
        smi_error_set("scratch needs an execution, and an alignment that is a power of two");
        return NULL;
    }
    return smi_scratch_allocate(execution->scratch, bytes, alignment);
}

sm_tracer *sm_execution_tracer(sm_execution *execution) {
    return execution ? execution->tracer : NULL;
}

const char *sm_execution_step_name(sm_execution *execution) {
    return execution && execution->step_name ? execution->step_name : "";
}

uint64_t sm_execution_step(sm_execution *execution) {
    return execution ? execution->step : 0;
}

uint64_t sm_execution_discards(sm_execution *execution) {
    return execution ? execution->discards : 0;
}

sm_hash sm_execution_hash(sm_execution *execution) {
    return execution ? execution->hash : (sm_hash){0, 0};
}

void sm_execution_report_index(sm_execution *execution, size_t node) {
    if (!execution)
        return;
    /* The earliest node wins, so that the report does not depend on the timing of threads. */
    uint32_t known = atomic_load(&execution->index_fault);
    while (node < known &&
           !atomic_compare_exchange_weak(&execution->index_fault, &known, (uint32_t)node)) {
    }
}
