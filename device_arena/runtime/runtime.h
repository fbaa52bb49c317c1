/* The runtime: all that it takes to run flat graphs on one device. It knows no nodes and no tensor
 * handles, so it can run a stored graph by itself:
 *
 *     smi_run_create(&runtime.pool, graph, graph->flat, &run);
 *     run->inputs[0] = ...;                    // a value from smi_runtime_fill
 *     result = smi_value_retain(run->outputs[0]);
 *     smi_runtime_submit(&runtime, run);
 *     smi_runtime_await(&runtime, result->run);
 *     smi_runtime_drain(&runtime, result, ...);
 *
 * Everything here needs the device's lock. A call that is said to suspend lets go of it meanwhile.
 */
#ifndef SMI_DEVICE_ARENA_RUNTIME_RUNTIME_H
#define SMI_DEVICE_ARENA_RUNTIME_RUNTIME_H

#include "device_arena/runtime/bind.h"
#include "device_arena/runtime/cache.h"
#include "device_arena/runtime/lock.h"
#include "device_arena/runtime/stream.h"

typedef struct {
    smi_lock *lock;
    smi_target target;
    smi_pool pool;
    smi_cache cache;
    smi_queue queue;
    smi_program *evicted;         /* whose last runs ended during a compile, to be destroyed */
    smi_failure *failure, *fault; /* the first of each that no call has reported yet */
} smi_runtime;

sm_status smi_runtime_open(smi_runtime *runtime, smi_lock *lock, const sm_backend *backend,
                           uint32_t index);

/* Only once every run has finished and every value has been released. */
void smi_runtime_close(smi_runtime *runtime);

/* Compiles `graph`, which is `synced` but for extra outputs, into the cache. Suspends. No other
 * compile may be in progress. */
sm_status smi_runtime_compile(smi_runtime *runtime, const sm_sync_event *event, sm_graph *synced,
                              smi_graph *graph);

/* Gives the run's program, if the run can be bound at once. Otherwise it suspends, to compile or to
 * wait for another compile or for room in the queue, and gives NULL: the caller then looks at its
 * work afresh. */
sm_status smi_runtime_prepare(smi_runtime *runtime, smi_run *run, smi_program **program);

/* Takes over a run that has just been bound. Returns what the sync callback is to be told. */
sm_sync_event smi_runtime_enqueue(smi_runtime *runtime, smi_run *run);

/* Prepares, binds and queues a run that no other thread knows of. After a failure it is still the
 * caller's. */
sm_status smi_runtime_submit(smi_runtime *runtime, smi_run *run);

/* Tells the pool that a step has ended, so that it frees what has been idle for long. */
void smi_runtime_end_step(smi_runtime *runtime);

/* Frees the runs that have finished, and keeps what they have to report. */
void smi_runtime_retire(smi_runtime *runtime);

/* These suspend until a run has finished, and then retire. The thread's sm_interrupt_callback can
 * end the second early. */
void smi_runtime_wait(smi_runtime *runtime, uint64_t run);
sm_status smi_runtime_await(smi_runtime *runtime, uint64_t run);

/* Returns, once, a failure or else an index fault that a retired run has left. */
sm_status smi_runtime_take_report(smi_runtime *runtime);

/* Whether a value whose run has been retired may be given to the user: the failure or the fault
 * that it has, which then counts as reported, or else the next report. */
sm_status smi_runtime_vouch(smi_runtime *runtime, const smi_value *value);

/* These two stream a value in order, in chunks of whole elements, and suspend. The first
 * gives a new value its buffer. The second needs the value's run to have ended. */
sm_status smi_runtime_fill(smi_runtime *runtime, smi_value *value, smi_chunk_source *source,
                           void *context);
sm_status smi_runtime_drain(smi_runtime *runtime, const smi_value *value, smi_chunk_sink *sink,
                            void *context);

#endif
