/* The library's side of <stepmark/tracer.h>. A tracer collects the events of one run. */
#ifndef SMI_BASE_TRACER_H
#define SMI_BASE_TRACER_H

#include "base/events.h"
#include "base/vector.h"

#include <pthread.h>
#include <stepmark/tracer.h>

struct sm_tracer {
    pthread_mutex_t lock;
    smi_event_log log;
    SMI_VECTOR(size_t) begun; /* where each live event lies in the log, by its id less one */
    const char *value_prefix; /* of the names whose values are chosen; NULL for none */
};

/* Empties the tracer for another run, and keeps its memory. It borrows `value_prefix`. */
void smi_tracer_reset(sm_tracer *tracer, size_t limit, const char *value_prefix);

/* Ends the events that are still open at `end`. */
void smi_tracer_finish(sm_tracer *tracer, uint64_t end);

void smi_tracer_free(sm_tracer *tracer);

/* Begins the event of a kernel that the calling thread runs as one piece. */
static inline sm_event smi_tracer_begin_kernel(sm_tracer *tracer, size_t kernel, uint64_t id) {
    if (!tracer)
        return (sm_event){0};
    sm_event_info info = {.size = sizeof info, .kernel = kernel, .dispatch_id = id};
    return sm_tracer_begin(tracer, &info);
}

#endif
