/* A target: one open device of a back end, and every call into it.
 *
 * A back end is promised that its calls other than `execute` come one at a time. The target's own
 * mutex sees to that, so a caller need not hold the device's lock. */
#ifndef SMI_DEVICE_ARENA_RUNTIME_TARGET_H
#define SMI_DEVICE_ARENA_RUNTIME_TARGET_H

#include "lower/backend/backend.h"

#include <pthread.h>

enum { SMI_DEVICE_NAME_BYTES = 80 };

typedef struct {
    char name[SMI_DEVICE_NAME_BYTES]; /* such as "cpu:0" */
    const sm_backend *backend;
    void *device;          /* the back end's own state */
    pthread_mutex_t calls; /* taken after the device's lock */
    smi_counters counters;
} smi_target;

static inline bool smi_target_can(const smi_target *target, sm_capability capability) {
    return (target->backend->capabilities & capability) != 0;
}

/* Whether smi_target_allocate and smi_target_release call the back end. */
static inline bool smi_target_has_own_memory(const smi_target *target) {
    return target->backend->allocate != NULL;
}

void smi_target_name(char name[SMI_DEVICE_NAME_BYTES], const sm_backend *backend, uint32_t index);

sm_status smi_target_open(smi_target *target, const sm_backend *backend, uint32_t index);
void smi_target_close(smi_target *target);

/* The back end's memory, or the host's if it leaves that to the library. */
sm_status smi_target_allocate(smi_target *target, size_t bytes, void **memory);
void smi_target_release(smi_target *target, void *memory, size_t bytes);

/* Only for a target that lacks SM_CAN_ADDRESS_MEMORY. */
sm_status smi_target_write(smi_target *target, void *memory, size_t offset, const void *data,
                           size_t bytes);
sm_status smi_target_read(smi_target *target, void *memory, size_t offset, void *data,
                          size_t bytes);

/* Decomposes what the back end does not claim, and compiles the result, `*claimed`. The caller
 * releases that, after a failure too. */
sm_status smi_target_compile(smi_target *target, smi_graph *graph, sm_graph **claimed,
                             sm_compilation *compilation, void **executable);
void smi_target_destroy(smi_target *target, void *executable);

sm_status smi_target_execute(smi_target *target, void *executable, const sm_bindings *bindings,
                             sm_execution *execution);

/* Whether this thread is inside a call to any back end. */
bool smi_target_is_calling(void);

#endif
