/* From a waiting cut to a finished run: hash, look up, bind, queue, wait, report. */
#include "device_arena/sync.h"

#include "base/limits.h"
#include "device_arena/bind.h"
#include "device_arena/cache.h"
#include "device_arena/explain.h"
#include "device_arena/hash_log.h"
#include "device_arena/profile/observer.h"
#include "device_arena/queue.h"
#include "device_arena/settings.h"

#include <inttypes.h>
#include <stepmark/device.h>

static smi_failure *describe_index_fault(const smi_cut *cut) {
    smi_graph_node node = smi_graph_at(cut->graph, cut->index_fault);
    smi_type indexed =
        node.operand_count ? smi_graph_type(cut->graph, node.operands[0]) : node.type;
    smi_error_set("in step %" PRIu64 ", an index into %s was out of range (%s)", cut->step,
                  smi_type_name(indexed).text, smi_ops[node.op].name);
    smi_origin_extend_error(cut->origins ? cut->origins[cut->index_fault] : NULL);
    return smi_failure_capture(SM_ERROR_INDEX);
}

static void clear_finished_runs(sm_device *device) {
    for (smi_cut *cut = smi_queue_take_finished(device->queue), *next; cut; cut = next) {
        next = cut->next;
        if (cut->failure && !device->run_failure)
            device->run_failure = smi_failure_retain(cut->failure);
        if (cut->index_fault != SMI_NO_NODE && !device->index_failure)
            device->index_failure = describe_index_fault(cut);
        smi_cut_free(device, cut);
    }
}

void smi_sync_wait(sm_device *device, uint64_t run) {
    if (smi_queue_finished(device->queue) < run) {
        uint64_t start = smi_observe_start();
        smi_device_leave(device);
        smi_queue_wait(device->queue, run);
        smi_device_return(device);
        smi_observe_span(device, "wait", device->step, start);
    }
    clear_finished_runs(device);
}

static _Thread_local struct {
    sm_interrupt_callback is_due;
    void *context;
} thread_interrupt;

void sm_set_interrupt_callback(sm_interrupt_callback callback, void *user) {
    thread_interrupt.is_due = callback;
    thread_interrupt.context = user;
}

sm_status smi_sync_await(sm_device *device, uint64_t run) {
    bool interrupted = false;
    while (thread_interrupt.is_due && !interrupted && smi_queue_finished(device->queue) < run) {
        smi_device_leave(device);
        interrupted = !smi_queue_wait_briefly(device->queue, run) &&
                      thread_interrupt.is_due(thread_interrupt.context);
        smi_device_return(device);
    }
    if (interrupted)
        return smi_fail(SM_ERROR_INTERRUPTED, "the wait was interrupted");
    smi_sync_wait(device, run);
    return SM_OK;
}

sm_status smi_sync_take_report(sm_device *device, bool with_faults) {
    smi_failure **report =
        with_faults && !device->run_failure ? &device->index_failure : &device->run_failure;
    sm_status status = *report ? smi_failure_raise(*report) : SM_OK;
    smi_failure_release(*report);
    *report = NULL;
    return status;
}

static void announce(sm_device *device, const sm_sync_event *event) {
    if (event->compiled && device->settings.explains)
        smi_explain_on_stderr(device, event->hash);
    smi_settings settings = device->settings;
    if (!settings.sync_callback)
        return;
    smi_device_leave(device);
    settings.sync_callback(settings.sync_context, device, event);
    smi_device_return(device);
}

/* Queues the cut, or else waits for room, after which the cut may be gone. */
static sm_status advance(sm_device *device, smi_cut *cut) {
    uint64_t pushed = smi_queue_pushed(device->queue);
    if (pushed - smi_queue_finished(device->queue) >= SMI_MAX_QUEUED_RUNS)
        return smi_sync_await(device, pushed - SMI_MAX_QUEUED_RUNS + 1);
    uint64_t start = smi_observe_start();
    clear_finished_runs(device);
    sm_sync_event event = {sizeof event, smi_cut_hash(device, cut), cut->step, cut->cause};
    SMI_TRY(smi_hash_log_record(device, event.step, event.hash));
    SMI_TRY(smi_strict_check_graph(device, event.hash, cut->trace));
    smi_program *program;
    SMI_TRY(smi_cache_get(device, &event, cut->trace, cut->graph, &program));
    SMI_TRY(smi_bind_and_queue(device, cut, program));
    smi_observe_span(device, "sync", event.step, start);
    announce(device, &event);
    return SM_OK;
}

sm_status smi_sync_oldest(sm_device *device, size_t most_waiting) {
    while (device->cut_count > most_waiting) {
        SMI_TRY(advance(device, device->first_cut));
        smi_queue_start(device->queue);
    }
    return SM_OK;
}

/* The oldest cut that one of the nodes waits for, directly or not; NULL if none is waiting. It is
 * worked out afresh each time, since other threads may have acted while the queue was full. */
static smi_cut *oldest_needed(sm_device *device, size_t count, smi_node *const *nodes) {
    for (smi_cut *cut = device->first_cut; cut; cut = cut->next)
        cut->needed = false;
    for (size_t i = 0; i < count; i++)
        if (smi_node_resolve(nodes[i])->value->cut)
            smi_node_resolve(nodes[i])->value->cut->needed = true;
    smi_cut *oldest = NULL;
    bool before_effects = false;
    for (smi_cut *cut = device->last_cut; cut; cut = cut->previous) {
        if (!cut->needed && !(before_effects && cut->has_effects))
            continue;
        before_effects |= cut->has_effects;
        oldest = cut;
        for (uint32_t i = 0; i < cut->graph->input_count; i++)
            if (cut->inputs[i]->cut)
                cut->inputs[i]->cut->needed = true;
    }
    return oldest;
}

sm_status smi_sync_nodes(sm_device *device, sm_cause cause, size_t count, smi_node *const *nodes) {
    SMI_TRY(smi_strict_check_read(device, count, nodes));
    SMI_TRY(smi_cut_nodes(device, cause, count, nodes));
    sm_status status = SM_OK;
    for (smi_cut *cut; status == SM_OK && (cut = oldest_needed(device, count, nodes));)
        status = advance(device, cut);
    /* A reader is about to wait, and will execute the runs itself. */
    if (cause != SM_CAUSE_READ || status != SM_OK)
        smi_queue_start(device->queue);
    return status;
}

sm_status sm_sync(sm_device *device) {
    SMI_TRY(smi_report("sync", smi_device_lock(device)));
    clear_finished_runs(device);
    sm_status status = smi_sync_oldest(device, 0);
    if (status == SM_OK)
        status = smi_sync_take_report(device, false);
    smi_device_unlock(device);
    return smi_report("sync", status);
}

sm_status sm_wait(sm_device *device) {
    SMI_TRY(smi_report("wait", smi_device_lock(device)));
    sm_status status = smi_sync_await(device, smi_queue_pushed(device->queue));
    if (status == SM_OK)
        status = smi_sync_take_report(device, true);
    smi_device_unlock(device);
    return smi_report("wait", status);
}
