/* A device's buffers, and the pool that recycles them. Everything here needs the device's lock.
 *
 * Runs execute in order, so a buffer goes back to the pool as soon as nothing new can read it, even
 * if queued runs still will: a later run may take it at once. Only the host, which would write to
 * it out of turn, and the back end's `release` have to wait for its last run.
 */
#ifndef SMI_DEVICE_ARENA_POOL_H
#define SMI_DEVICE_ARENA_POOL_H

#include "device_arena/context.h"

/* A place among a program's values. It is only ever compared, and may outlive the program. */
typedef struct {
    uintptr_t program;
    size_t place;
} smi_buffer_use;

typedef struct smi_buffer {
    sm_buffer allocation;
    size_t bytes_in_use;
    smi_buffer_use use;             /* the last that smi_pool_take_again gave it to */
    uint64_t last_run;              /* the last one queued that uses it */
    uint64_t idle_since;            /* the pool's clock when it came back */
    struct smi_buffer *prev, *next; /* among the idle ones of its size; utlist's names */
} smi_buffer;

typedef enum { SMI_WRITTEN_BY_RUN, SMI_WRITTEN_BY_HOST } smi_buffer_writer;

sm_status smi_pool_open(sm_device *device);
void smi_pool_close(sm_device *device);

sm_status smi_pool_take(sm_device *device, size_t bytes, smi_buffer_writer writer,
                        smi_buffer **buffer);

/* Takes a buffer for a run to write: if it is idle, the one that this use had before. */
sm_status smi_pool_take_again(sm_device *device, size_t bytes, smi_buffer_use use,
                              smi_buffer **buffer);

void smi_pool_give_back(sm_device *device, smi_buffer *buffer);

/* The block that all programs share for their intermediates, grown to at least `bytes`. */
sm_status smi_pool_workspace(sm_device *device, size_t bytes, smi_buffer **buffer);

/* What the workspace adds to the bytes in use. */
size_t smi_pool_workspace_bytes(const sm_device *device);

/* Advances the pool's clock, at a mark or a run, and frees what has been idle for long. */
void smi_pool_tick(sm_device *device);

#endif
