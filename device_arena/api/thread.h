/* What each tracing thread keeps: its scopes, and its list of temporaries on each device. */
#ifndef SMI_DEVICE_ARENA_API_THREAD_H
#define SMI_DEVICE_ARENA_API_THREAD_H

#include "base/limits.h"
#include "device_arena/device.h"

typedef struct smi_thread {
    uint32_t lifetime_depth, no_gradient_depth;
    bool ends_at_exit;
    uint64_t reads; /* of tensors' elements, on any device */

    SMI_VECTOR(char) scope;          /* the names joined by '/', terminated */
    SMI_VECTOR(size_t) scope_starts; /* the length of `scope` before each open name */
    SMI_VECTOR(char) file;
    int line;
    smi_origin *origin; /* of all three, made when a node first needs it */
    bool origin_is_stale;

    struct {
        uint64_t opening; /* of the device that `list` belongs to; 0 for none */
        uint32_t list;
    } temporaries[SMI_MAX_DEVICES];
} smi_thread;

smi_thread *smi_thread_current(void);

/* Brings `thread->origin` up to date. */
sm_status smi_thread_refresh_origin(smi_thread *thread);

/* The thread's list of temporaries on a locked device, or 0 if it has none. */
static inline uint32_t smi_thread_list(const smi_thread *thread, const sm_device *device) {
    return thread->temporaries[device->number - 1].opening == device->opening
               ? thread->temporaries[device->number - 1].list
               : 0;
}

sm_status smi_thread_create_list(smi_thread *thread, sm_device *device);

#endif
