/* A device's run queue. Runs execute one at a time, in order: on the queue's own thread, or on a
 * thread that is waiting for them anyway, which saves waking another.
 *
 * Whoever executes frees nothing of a run's, and never takes the device's lock. Finished runs are
 * handed back to calling threads, so that is where users' destructors run. The queue has a lock of
 * its own, which is taken after the device's.
 */
#ifndef SMI_DEVICE_ARENA_RUNTIME_QUEUE_H
#define SMI_DEVICE_ARENA_RUNTIME_QUEUE_H

#include "device_arena/runtime/executor.h"

typedef struct {
    smi_run *first, *last;
} smi_run_list;

typedef struct {
    smi_timeline timeline;
    size_t reserved_scratch; /* needs the device's lock */
    smi_executor executor;

    pthread_mutex_t lock; /* for all that follows */
    pthread_cond_t work_arrived, run_finished;
    smi_run_list waiting, done;
    smi_run *executing;
    bool has_thread, is_paused, is_closing;
    pthread_t thread;

    bool started_lately, is_dozing;
    int64_t deferred_at; /* when the first waiting run's start was deferred; 0 if it was not */
    int backoff, eager_starts;
} smi_queue;

void smi_queue_open(smi_queue *queue, smi_target *target);

/* Only once every run has finished and been taken back. */
void smi_queue_close(smi_queue *queue);

/* Gives a run what it needs to find `bytes` of scratch ready. Needs the device's lock, and must be
 * followed by the run's push. */
sm_status smi_queue_reserve_scratch(smi_queue *queue, smi_run *run, size_t bytes);

/* Needs the device's lock. The run may not start before a start or a wait. */
void smi_queue_push(smi_queue *queue, smi_run *run);

/* Has the queue's thread execute whatever has been pushed, unless a waiter gets there first. */
void smi_queue_start(smi_queue *queue);

/* Blocks until a run has finished. */
void smi_queue_wait(smi_queue *queue, uint64_t run);

/* As smi_queue_wait, but returns after a moment either way, and says whether the run has finished.
 * It leaves to the queue's thread any program that is not known to be brief. */
bool smi_queue_wait_briefly(smi_queue *queue, uint64_t run);

/* Waits until the queue's thread runs out of work, or until a time on the clock of smi_os_now. */
void smi_queue_drain(smi_queue *queue, int64_t deadline);

/* The runs that have finished since the last call, as a list, oldest first. */
smi_run *smi_queue_take_finished(smi_queue *queue);

/* Around a fork. The first lets the run in progress finish, and holds the queue still. It does not
 * wait for a run with effects, which may in turn be waiting for this process.
 *
 * The child executes the waiting runs itself, when it needs them. Effects are the parent's alone,
 * so there a run that has any fails, as does one that was in progress. */
void smi_queue_before_fork(smi_queue *queue, int64_t deadline);
void smi_queue_after_fork_in_parent(smi_queue *queue);
void smi_queue_after_fork_in_child(smi_queue *queue);

#endif
