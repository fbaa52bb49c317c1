/* The context of one device. Contexts live in a static table and their locks are never destroyed,
 * so a stale pointer or handle can always be checked. One lock guards a context and all its nodes;
 * the run queue has a lock of its own, which is taken second. */
#ifndef SMI_DEVICE_ARENA_CONTEXT_H
#define SMI_DEVICE_ARENA_CONTEXT_H

#include "base/limits.h"
#include "device_arena/handles.h"
#include "ir/flatten.h"
#include "lower/backend/backend.h"

#include <pthread.h>
#include <stepmark/capture.h>
#include <stepmark/profile.h>

enum {
    SMI_DEVICE_NAME_BYTES = 80,
    SMI_REMEMBERED_READS = 16, /* early reads of one step that speculation can learn from */
};

/* What the user has chosen, through <stepmark/capture.h> or the environment. */
typedef struct {
    bool speculates, explains;
    sm_strict_options strict;
    sm_sync_callback sync_callback;
    void *sync_context;
    int64_t max_unmarked_nodes, max_unmarked_bytes;
} smi_settings;

/* How data has come to the step being traced. */
typedef struct {
    int64_t reads, uploads, uploaded_bytes;
    int64_t accounted_bytes; /* of live tensors and the workspace, when last added up; or 0 */
} smi_intake;

/* The early reads of the step being traced. */
typedef struct {
    uint32_t last_number, count;
    sm_hash hashes[SMI_REMEMBERED_READS]; /* by number, round and round */
} smi_early_reads;

/* What the user has set for steps, and each cut takes a copy of. */
typedef struct {
    char name[SMI_MAX_NAME_BYTES];
    sm_nan_check nan_check;
} smi_step_settings;

struct sm_device {
    pthread_mutex_t lock;
    unsigned number;
    bool is_open;
    uint64_t opening;  /* how many times this entry of the table has been opened */
    size_t open_count; /* these two are guarded by the table's lock */
    bool is_taken;
    size_t absent_calls; /* calls that have let go of the lock and will be back */
    pthread_cond_t calls_returned;

    char name[SMI_DEVICE_NAME_BYTES];
    const sm_backend *backend;
    void *backend_device;

    smi_node_pool nodes;
    smi_handles handles;
    smi_flattener flattener;
    SMI_VECTOR(smi_node *) effects; /* that no cut has taken, oldest first */

    uint64_t step;
    uint64_t mark_serial; /* the last node made before this step */
    int64_t bytes_at_mark;
    smi_intake intake;
    smi_step_settings step_settings;
    uint64_t random_seed, random_counter;

    struct smi_cut *first_cut, *last_cut; /* waiting for a sync, oldest first */
    size_t cut_count;
    /* A capture is refused if any of these moves while it is in progress. */
    uint64_t cuts_made, discards, random_resets;

    smi_settings settings;
    smi_early_reads early_reads;
    struct smi_recording *recording; /* of a capture in progress; one allocation */

    struct smi_pool *pool;
    struct smi_cache *cache;
    struct smi_hash_log *hash_log;
    struct smi_queue *queue;
    struct smi_observer *observer;
    struct smi_failure *run_failure, *index_failure; /* not yet reported */
    smi_counters counters;
};

/* Locks a device that the user named, or fails if it is NULL or not open. */
sm_status smi_device_lock(sm_device *device);

/* Locks the open device of this number, or returns NULL. */
sm_device *smi_device_lock_number(unsigned number);

/* Counts one more open of a device that is not locked, for sm_device_close to undo. Returns the
 * device, or NULL if its last close has begun. */
sm_device *smi_device_retain(sm_device *device);

/* Unlocks, and then runs the destructors that came due. */
void smi_device_unlock(sm_device *device);

/* Let go of the lock to block or to call the user, and take it again. The device cannot close in
 * between, but anything else about it can change. */
void smi_device_leave(sm_device *device);
void smi_device_return(sm_device *device);

#endif
