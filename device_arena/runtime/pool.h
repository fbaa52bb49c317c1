/* A device's buffers, and the pool that recycles them. Everything here needs the device's lock.
 *
 * Runs execute in order, so a buffer goes back to the pool as soon as nothing new can read it, even
 * if queued runs still will: a later run may take it at once. Only the host, which would write to
 * it out of turn, and the freeing of its memory have to wait for its last run.
 */
#ifndef SMI_DEVICE_ARENA_RUNTIME_POOL_H
#define SMI_DEVICE_ARENA_RUNTIME_POOL_H

#include "device_arena/runtime/target.h"
#include "device_arena/runtime/timeline.h"
#include "ir/origin.h"

/* A place among a program's values. It is only ever compared, and may outlive the program. */
typedef struct {
    uintptr_t program;
    size_t place;
} smi_buffer_use;

typedef struct smi_buffer {
    sm_buffer allocation;
    size_t bytes_in_use;
    smi_buffer_use use; /* the last that smi_pool_take_again gave it to */
    uint64_t last_run;  /* the last one queued that uses it */
    /* Borrowed memory is a caller's. It is never written, and goes back to its owner when idle. */
    bool is_borrowed;
    union {
        smi_metadata *give_back; /* if it is: that whose destructor tells the owner, or NULL */
        uint64_t idle_since;     /* if not: the pool's clock when it came back */
    };
    struct smi_buffer *prev, *next; /* among the idle ones of its size; utlist's names */
} smi_buffer;

enum {
    SMI_POOL_CLASS_BITS = 3, /* eight size classes per doubling waste an eighth at most */
    SMI_POOL_CLASSES = 64 << SMI_POOL_CLASS_BITS,
};

typedef struct {
    smi_target *target;
    const smi_timeline *timeline;
    smi_buffer *idle[SMI_POOL_CLASSES]; /* most recently used first */
    smi_buffer *idle_borrowed;          /* that queued runs still read */
    smi_buffer *workspace;
    size_t workspace_need; /* the most that a run has lately asked of it */
    uint64_t clock, last_id;
} smi_pool;

typedef enum { SMI_WRITTEN_BY_RUN, SMI_WRITTEN_BY_HOST } smi_buffer_writer;

/* Only once every buffer has come back and every run has finished. */
void smi_pool_close(smi_pool *pool);

sm_status smi_pool_take(smi_pool *pool, size_t bytes, smi_buffer_writer writer,
                        smi_buffer **buffer);

/* Takes a buffer for a run to write: if it is idle, the one that this use had before. */
sm_status smi_pool_take_again(smi_pool *pool, size_t bytes, smi_buffer_use use,
                              smi_buffer **buffer);

/* Wraps a caller's memory. The caller may then set the buffer's `give_back`. */
sm_status smi_pool_borrow(smi_pool *pool, const void *memory, size_t bytes, smi_buffer **buffer);

void smi_pool_give_back(smi_pool *pool, smi_buffer *buffer);

/* Returns to their owners the idle borrowed buffers whose runs have finished. */
void smi_pool_return_borrowed(smi_pool *pool);

/* The block that all programs share for their intermediates, grown to at least `bytes`. */
sm_status smi_pool_workspace(smi_pool *pool, size_t bytes, smi_buffer **buffer);

/* What the workspace adds to the bytes in use. */
static inline size_t smi_pool_workspace_bytes(const smi_pool *pool) {
    return pool->workspace ? pool->workspace->bytes_in_use : 0;
}

/* Advances the pool's clock, at a mark or a run, and frees what has been idle for long. */
void smi_pool_tick(smi_pool *pool);

#endif
