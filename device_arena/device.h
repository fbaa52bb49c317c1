/* A device is a lock, a runtime and a tracer. Devices live in a static table and their locks are
 * never destroyed, so a stale pointer or handle can always be checked. */
#ifndef SMI_DEVICE_ARENA_DEVICE_H
#define SMI_DEVICE_ARENA_DEVICE_H

#include "device_arena/trace/trace.h"

struct sm_device {
    smi_lock lock;
    unsigned number; /* its place in the table, from 1 */
    bool is_open;
    uint64_t opening; /* how many times this place has been opened */
    bool is_seeded;   /* by the program, since it was opened */
    smi_trace trace;
    smi_runtime runtime;

    size_t open_count; /* these are guarded by the table's lock */
    bool is_taken;
    bool is_held_for_fork;
};

/* Locks a device that the user named, or fails if it is NULL or not open. */
sm_status smi_device_lock(sm_device *device);

/* Locks the open device of this number, or returns NULL. Never call it with a device locked. */
sm_device *smi_device_lock_number(unsigned number);

/* Unlocks, and then makes the calls to the user that came due meanwhile. */
void smi_device_unlock(sm_device *device);

/* Counts one more open of a device that is not locked, for sm_device_close to undo. Returns the
 * device, or NULL if its last close has begun. */
sm_device *smi_device_retain(sm_device *device);

static inline const char *smi_device_name(const sm_device *device) {
    return device->runtime.target.name;
}

#endif
