/* Recorded failures. */
#include "device_arena/runtime/failure.h"

#include "base/memory.h"

#include <stdatomic.h>
#include <string.h>

struct smi_failure {
    atomic_size_t references;
    sm_status status;
    char *message;
};

/* Its first reference is never released. */
static smi_failure unrecorded = {1, SM_ERROR_MEMORY,
                                 "a run failed, and there was no memory left to say why"};

smi_failure *smi_failure_capture(sm_status status) {
    char *message = smi_duplicate_string(smi_error_text());
    smi_failure *failure = message ? smi_allocate(1, sizeof *failure) : NULL;
    if (!failure) {
        smi_free(message);
        return smi_failure_retain(&unrecorded);
    }
    *failure = (smi_failure){1, status, message};
    return failure;
}

smi_failure *smi_failure_retain(smi_failure *failure) {
    atomic_fetch_add_explicit(&failure->references, 1, memory_order_relaxed);
    return failure;
}

void smi_failure_release(smi_failure *failure) {
    if (failure && atomic_fetch_sub(&failure->references, 1) == 1) {
        smi_free(failure->message);
        smi_free(failure);
    }
}

sm_status smi_failure_raise(const smi_failure *failure) {
    return smi_fail(failure->status, "%s", failure->message);
}
