/* From a waiting cut to a queued run. Other threads act whenever a call is suspended, so each step
 * forward starts by looking afresh for the cut that comes next. */
#include "device_arena/trace/sync.h"

#include "device_arena/runtime/profile/recording.h"
#include "device_arena/trace/explain.h"

sm_status smi_sync_await(smi_trace *trace, uint64_t run) {
    uint64_t start = trace->runtime->queue.timeline.finished < run ? smi_recording_now() : 0;
    sm_status status = smi_runtime_await(trace->runtime, run);
    smi_trace_end_span(trace, "wait", trace->step, start);
    return status;
}

static void announce(smi_trace *trace, const sm_sync_event *event) {
    if (event->compiled && trace->settings.explains)
        smi_explain_on_stderr(&trace->runtime->cache, event->hash);
    sm_sync_callback callback = trace->settings.sync_callback;
    void *context = trace->settings.sync_context;
    if (!callback)
        return;
    smi_lock_suspend(trace->runtime->lock);
    callback(context, trace->device, event);
    smi_lock_resume(trace->runtime->lock);
}

/* The cut stays waiting and would fail every later sync, so the message gives the way out. */
static sm_status advise(sm_status status, uint64_t step) {
    if (status == SM_OK || status == SM_ERROR_INTERRUPTED)
        return status;
    return smi_fail(status,
                    "%s. The work of step %llu is still waiting: sync it again, or drop it with "
                    "sm_discard (in Python, discard)",
                    smi_error_text(), (unsigned long long)step);
}

/* Queues the cut, or else does what stands in its way, after which the cut may be gone. */
static sm_status advance(smi_trace *trace, smi_cut *cut) {
    smi_runtime *runtime = trace->runtime;
    uint64_t start = smi_recording_now(), step = cut->run->step;
    sm_hash hash = smi_run_hash(cut->run, smi_trace_counters(trace));
    SMI_TRY(smi_hash_log_record(trace->hash_log, step, hash));
    SMI_TRY(smi_strict_check_graph(&trace->strict, &runtime->cache, hash, cut->run->synced));
    if (!smi_cache_find(&runtime->cache, hash))
        smi_trace_yield_memory(trace, cut->run->graph);
    smi_program *program;
    SMI_TRY(advise(smi_runtime_prepare(runtime, cut->run, &program), step));
    if (!program) {
        smi_trace_end_span(trace, "wait", step, start);
        return SM_OK;
    }
    sm_sync_event event;
    SMI_TRY(
        advise(smi_cut_queue(&trace->cuts, cut, &trace->handles, runtime, program, &event), step));
    smi_strict_count_graph(&trace->strict, hash);
    smi_trace_end_span(trace, "sync", step, start);
    announce(trace, &event);
    return SM_OK;
}

sm_status smi_sync_oldest(smi_trace *trace, size_t most_waiting) {
    while (trace->cuts.count > most_waiting) {
        SMI_TRY(advance(trace, trace->cuts.first));
        smi_queue_start(&trace->runtime->queue);
    }
    return SM_OK;
}

sm_status smi_sync_nodes(smi_trace *trace, sm_cause cause, size_t count, smi_node *const *nodes) {
    SMI_TRY(smi_strict_check_read(&trace->strict, trace->step, count, nodes));
    SMI_TRY(smi_trace_cut_nodes(trace, cause, count, nodes));
    sm_status status = SM_OK;
    for (smi_cut *cut;
         status == SM_OK && (cut = smi_cut_oldest_needed(&trace->cuts, count, nodes));)
        status = advance(trace, cut);
    /* A reader is about to wait, and will execute the runs itself. */
    if (cause != SM_CAUSE_READ || status != SM_OK)
        smi_queue_start(&trace->runtime->queue);
    return status;
}

/* A capture is one graph, and strict mode forbids whatever splits a step. */
static bool may_cut_automatically(const smi_trace *trace) {
    return !trace->capture && !trace->strict.options.forbid_early_reads;
}

void smi_sync_after_update(smi_trace *trace) {
    if (smi_pacer_cuts_at_once(&trace->pacer) && may_cut_automatically(trace))
        trace->pacer.is_cut = smi_trace_cut_automatically(trace) == SM_OK;
}

sm_status smi_sync_automatically(smi_trace *trace) {
    if (!trace->pacer.is_due) /* another thread came first */
        return SM_OK;
    bool is_allowed = may_cut_automatically(trace);
    if (is_allowed && !trace->pacer.is_cut)
        SMI_TRY(smi_trace_cut_automatically(trace));
    bool is_large = trace->pacer.span.is_large;
    smi_pacer_note_cut(&trace->pacer);
    if (!is_allowed)
        return SM_OK;
    SMI_TRY(smi_sync_oldest(trace, 0));
    /* Every queued run would hold as much again as the cut was made to free. */
    if (is_large)
        SMI_TRY(smi_sync_await(trace, trace->runtime->queue.timeline.queued));
    return smi_runtime_take_report(trace->runtime);
}

sm_status smi_sync_compile(smi_trace *trace, sm_graph *graph) {
    smi_lock_await_compile(trace->runtime->lock);
    smi_cache *cache = &trace->runtime->cache;
    sm_sync_event event = {sizeof event, smi_graph_hash(graph->flat), trace->step, SM_CAUSE_NONE,
                           .compiled = true};
    if (smi_cache_use(cache, event.hash, graph, graph->flat))
        return SM_OK;
    SMI_TRY(smi_runtime_compile(trace->runtime, &event, graph, graph->flat));
    if (trace->settings.explains)
        smi_explain_on_stderr(cache, event.hash);
    return SM_OK;
}
