/* From a run to its results: find or compile its program, queue it, wait, report, and copy data.
 *
 * A back end takes one call at a time, so any call to it waits for a compile in progress. None may
 * do so with the device's lock held, which would stop every thread from tracing. What needs the
 * back end's memory therefore suspends until the compile ends, and what only frees is put off.
 */
#include "device_arena/runtime/runtime.h"

#include "device_arena/runtime/profile/recording.h"

#include <inttypes.h>
#include <stdio.h>
#include <stepmark/device.h>

/* Staging for a device whose memory the host cannot address. Large enough to hide a copy's fixed
 * cost, and small beside any tensor that needs more than one. */
enum { CHUNK_BYTES = 4 << 20 };

sm_status smi_runtime_open(smi_runtime *runtime, smi_lock *lock, const sm_backend *backend,
                           uint32_t index) {
    runtime->lock = lock;
    runtime->evicted = NULL;
    runtime->failure = runtime->fault = NULL;
    runtime->pool = (smi_pool){.target = &runtime->target, .timeline = &runtime->queue.timeline};
    SMI_TRY(smi_cache_open(&runtime->cache, &runtime->target));
    SMI_TRY(smi_profile_start_from_environment());
    SMI_TRY(smi_target_open(&runtime->target, backend, index));
    smi_queue_open(&runtime->queue, &runtime->target);
    return SM_OK;
}

void smi_runtime_close(smi_runtime *runtime) {
    smi_cache_close(&runtime->cache);
    smi_pool_close(&runtime->pool);
    smi_queue_close(&runtime->queue);
    smi_failure_release(runtime->failure);
    smi_failure_release(runtime->fault);
    smi_target_close(&runtime->target);
}

/* ---- Programs and runs ---- */

static bool is_pool_blocked(const smi_runtime *runtime) {
    return runtime->lock->is_compiling && smi_target_has_own_memory(&runtime->target);
}

static sm_status compile_unlocked(smi_runtime *runtime, const sm_sync_event *event,
                                  smi_graph *graph, smi_program **program) {
    const smi_cache_entry *entry = smi_cache_find(&runtime->cache, event->hash);
    smi_graph_record *sibling = entry ? smi_graph_record_retain(entry->programs->record) : NULL;
    uint64_t start = smi_recording_now();
    smi_lock_begin_compile(runtime->lock);
    sm_status status = smi_program_compile(&runtime->target, graph, sibling, program);
    smi_lock_end_compile(runtime->lock);
    smi_graph_record_release(sibling);

    char name[sizeof "compile " + 2 * sizeof(sm_hash)];
    (void)snprintf(name, sizeof name, "compile %016" PRIx64 "%016" PRIx64, event->hash.high,
                   event->hash.low);
    smi_recording_add_span(runtime->target.name, SMI_TRACK_COMPILING, name, event->step, start,
                           smi_recording_now());
    return status;
}

sm_status smi_runtime_compile(smi_runtime *runtime, const sm_sync_event *event, sm_graph *synced,
                              smi_graph *graph) {
    /* Their run may be discarded meanwhile. */
    sm_graph_retain(synced);
    smi_graph_retain(graph);
    smi_program *program = NULL;
    sm_status status = compile_unlocked(runtime, event, graph, &program);
    if (status == SM_OK)
        status = smi_cache_insert(&runtime->cache, event, synced, program);
    if (status == SM_OK) {
        program->is_new = event->cause != SM_CAUSE_NONE;
        smi_counter_add(&runtime->target.counters, SMI_COUNTER_COMPILES, 1);
    } else {
        smi_program_release(&runtime->target, program);
    }
    smi_graph_release(graph);
    smi_graph_handle_release(synced);
    return status;
}

static sm_sync_event describe(const smi_run *run, bool compiled) {
    return (sm_sync_event){sizeof(sm_sync_event), run->hash, run->step, run->cause, compiled};
}

sm_status smi_runtime_prepare(smi_runtime *runtime, smi_run *run, smi_program **program) {
    const smi_timeline *timeline = &runtime->queue.timeline;
    *program = NULL;
    if (timeline->queued - timeline->finished >= SMI_MAX_QUEUED_RUNS)
        return smi_runtime_await(runtime, timeline->queued - SMI_MAX_QUEUED_RUNS + 1);
    smi_runtime_retire(runtime);
    sm_hash hash = smi_run_hash(run, &runtime->target.counters);
    if (!is_pool_blocked(runtime))
        *program = smi_cache_use(&runtime->cache, hash, run->synced, run->graph);
    if (*program)
        return SM_OK;
    if (runtime->lock->is_compiling) { /* perhaps this very graph */
        smi_lock_await_compile(runtime->lock);
        return SM_OK;
    }
    smi_cache_make_room(&runtime->cache, run->graph);
    sm_sync_event event = describe(run, true);
    return smi_runtime_compile(runtime, &event, run->synced, run->graph);
}

sm_sync_event smi_runtime_enqueue(smi_runtime *runtime, smi_run *run) {
    sm_sync_event event = describe(run, run->program->is_new);
    run->program->is_new = false;
    run->program->run_count++;
    smi_counter_add(&runtime->target.counters, SMI_COUNTER_CACHE_HITS, !event.compiled);
    smi_graph_record_tally(run->program->record)->cause = run->cause;
    for (size_t i = 0; i < smi_run_value_count(run); i++)
        smi_value_release(&runtime->pool, run->inputs[i]);
    smi_queue_push(&runtime->queue, run);
    smi_pool_tick(&runtime->pool);
    return event;
}

sm_status smi_runtime_submit(smi_runtime *runtime, smi_run *run) {
    smi_program *program = NULL;
    while (!program)
        SMI_TRY(smi_runtime_prepare(runtime, run, &program));
    SMI_TRY(smi_bind(&runtime->pool, &runtime->queue, run, program, 0, NULL));
    smi_runtime_enqueue(runtime, run);
    smi_queue_start(&runtime->queue);
    return SM_OK;
}

void smi_runtime_end_step(smi_runtime *runtime) {
    if (!is_pool_blocked(runtime))
        smi_pool_tick(&runtime->pool);
}

/* ---- Waiting and reporting ---- */

static void keep_first(smi_failure **report, smi_failure *news) {
    if (news && !*report)
        *report = smi_failure_retain(news);
}

void smi_runtime_retire(smi_runtime *runtime) {
    for (smi_run *run = smi_queue_take_finished(&runtime->queue), *next; run; run = next) {
        next = run->next;
        keep_first(&runtime->failure, run->failure);
        keep_first(&runtime->fault, run->fault);
        if (runtime->lock->is_compiling && run->program->references == 1) {
            run->program->references++;
            LL_PREPEND(runtime->evicted, run->program);
        }
        smi_run_free(&runtime->pool, run);
    }
    while (runtime->evicted && !runtime->lock->is_compiling) {
        smi_program *program = runtime->evicted;
        runtime->evicted = program->next;
        smi_program_release(&runtime->target, program);
    }
    smi_pool_return_borrowed(&runtime->pool);
}

void smi_runtime_wait(smi_runtime *runtime, uint64_t run) {
    if (runtime->queue.timeline.finished < run) {
        smi_lock_suspend(runtime->lock);
        smi_queue_wait(&runtime->queue, run);
        smi_lock_resume(runtime->lock);
    }
    smi_runtime_retire(runtime);
}

static _Thread_local struct {
    sm_interrupt_callback is_due;
    void *context;
} thread_interrupt;

void sm_set_interrupt_callback(sm_interrupt_callback callback, void *user) {
    thread_interrupt.is_due = callback;
    thread_interrupt.context = user;
}

sm_status smi_runtime_await(smi_runtime *runtime, uint64_t run) {
    bool interrupted = false;
    while (thread_interrupt.is_due && !interrupted && runtime->queue.timeline.finished < run) {
        smi_lock_suspend(runtime->lock);
        interrupted = !smi_queue_wait_briefly(&runtime->queue, run) &&
                      thread_interrupt.is_due(thread_interrupt.context);
        smi_lock_resume(runtime->lock);
    }
    if (interrupted)
        return smi_fail(SM_ERROR_INTERRUPTED, "the wait was interrupted");
    smi_runtime_wait(runtime, run);
    return SM_OK;
}

static void forget(smi_failure **report) {
    smi_failure_release(*report);
    *report = NULL;
}

sm_status smi_runtime_take_report(smi_runtime *runtime) {
    smi_failure **report = runtime->failure ? &runtime->failure : &runtime->fault;
    sm_status status = *report ? smi_failure_raise(*report) : SM_OK;
    forget(report);
    return status;
}

sm_status smi_runtime_vouch(smi_runtime *runtime, const smi_value *value) {
    if (!value->failure && !value->fault)
        return smi_runtime_take_report(runtime);
    forget(value->failure ? &runtime->failure : &runtime->fault);
    if (value->failure)
        return smi_failure_raise(value->failure);
    sm_status status = smi_failure_raise(value->fault);
    return smi_fail(status, "%s, and this tensor was computed from the result", smi_error_text());
}

/* ---- Copying data ---- */

/* Exactly one of `source` and `sink` is given. Needs no lock. */
static sm_status stream(smi_target *target, const smi_value *value, void *memory,
                        smi_chunk_source *source, smi_chunk_sink *sink, void *context) {
    size_t total = smi_type_bytes(value->type);
    if (total == 0)
        return SM_OK;
    if (smi_target_can(target, SM_CAN_ADDRESS_MEMORY))
        return source ? source(context, 0, memory, total) : sink(context, 0, memory, total);
    void *chunk = smi_allocate_aligned(SMI_MIN(total, CHUNK_BYTES));
    sm_status status = chunk ? SM_OK : SM_ERROR_MEMORY;
    for (size_t offset = 0; status == SM_OK && offset < total; offset += CHUNK_BYTES) {
        size_t bytes = SMI_MIN(total - offset, CHUNK_BYTES);
        status = source ? source(context, offset, chunk, bytes)
                        : smi_target_read(target, memory, offset, chunk, bytes);
        if (status == SM_OK)
            status = source ? smi_target_write(target, memory, offset, chunk, bytes)
                            : sink(context, offset, chunk, bytes);
    }
    smi_free(chunk);
    return status;
}

static sm_status stream_unlocked(smi_runtime *runtime, const smi_value *value,
                                 smi_chunk_source *source, smi_chunk_sink *sink, void *context) {
    void *memory = value->buffer->allocation.memory;
    smi_lock_suspend(runtime->lock);
    sm_status status = stream(&runtime->target, value, memory, source, sink, context);
    smi_lock_resume(runtime->lock);
    return status;
}

sm_status smi_runtime_fill(smi_runtime *runtime, smi_value *value, smi_chunk_source *source,
                           void *context) {
    if (is_pool_blocked(runtime))
        smi_lock_await_compile(runtime->lock);
    SMI_TRY(smi_pool_take(&runtime->pool, smi_type_bytes(value->type), SMI_WRITTEN_BY_HOST,
                          &value->buffer));
    return stream_unlocked(runtime, value, source, NULL, context);
}

sm_status smi_runtime_drain(smi_runtime *runtime, const smi_value *value, smi_chunk_sink *sink,
                            void *context) {
    return stream_unlocked(runtime, value, NULL, sink, context);
}
