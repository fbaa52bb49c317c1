/* A device's run queue. Runs are numbered from 1 and execute one at a time, in order: on the
 * queue's own thread, or on a thread that is waiting for them anyway, which saves waking another.
 *
 * Whoever executes frees nothing of a cut's, and takes the device's lock only to inspect a run's
 * inputs. Finished runs are handed back to calling threads, so that is where users' destructors
 * run. The queue has a lock of its own.
 */
#ifndef SMI_DEVICE_ARENA_QUEUE_H
#define SMI_DEVICE_ARENA_QUEUE_H

#include "device_arena/context.h"

typedef struct smi_queue smi_queue;

sm_status smi_queue_open(sm_device *device);

/* Only once every run has finished and been taken back. */
void smi_queue_close(sm_device *device);

/* In the child of a fork, forgets the queue's thread. False if runs were in flight. */
bool smi_queue_survive_fork(smi_queue *queue);

/* The numbers of the last run pushed, which needs the device's lock, and of the last finished. */
uint64_t smi_queue_pushed(const smi_queue *queue);
uint64_t smi_queue_finished(const smi_queue *queue);

/* Gives a cut what its run needs to find `bytes` of scratch ready. Needs the device's lock, and
 * must be followed by the cut's push. */
sm_status smi_queue_reserve_scratch(smi_queue *queue, struct smi_cut *cut, size_t bytes);

/* Needs the device's lock. The run may not start before a start or a wait. */
void smi_queue_push(smi_queue *queue, struct smi_cut *cut);

/* Has the queue's thread execute whatever has been pushed, unless a waiter gets there first. */
void smi_queue_start(smi_queue *queue);

/* Blocks until a run has finished. */
void smi_queue_wait(smi_queue *queue, uint64_t run);

/* As smi_queue_wait, but returns after a moment either way, and says whether the run has finished.
 * It leaves to the queue's thread any program that is not known to be brief. */
bool smi_queue_wait_briefly(smi_queue *queue, uint64_t run);

/* Waits up to so many seconds for the queue's thread to run out of work. */
void smi_queue_drain(smi_queue *queue, int seconds);

/* The runs that have finished since the last call, as a list, oldest first. */
struct smi_cut *smi_queue_take_finished(smi_queue *queue);

#endif
