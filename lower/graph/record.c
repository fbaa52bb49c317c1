/* Frees records, labels their kernels, and adds the times of profiled runs to them. */
#include "lower/graph/record.h"

#include "base/process.h"
#include "base/text.h"

#include <string.h>

smi_graph_record *smi_graph_record_retain(smi_graph_record *record) {
    atomic_fetch_add_explicit(&record->references, 1, memory_order_relaxed);
    return record;
}

void smi_graph_record_release(smi_graph_record *record) {
    while (record && atomic_fetch_sub(&record->references, 1) == 1) {
        smi_graph_record *first = record->first;
        if (record->timings)
            smi_vector_free(&record->timings->dispatches);
        smi_free(record->timings);
        smi_free(record);
        record = first;
    }
}

/* The ops or scopes that a label lists before it trails off. */
enum { MAX_LISTED = 16 };

typedef struct {
    const char *names[MAX_LISTED + 1];
    size_t count;
} name_list;

static void list_name(name_list *list, const char *name) {
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->names[i], name) == 0)
            return;
    if (*name && list->count <= MAX_LISTED)
        list->names[list->count++] = name;
}

static void append_label(smi_text *text, const name_list *list) {
    for (size_t i = 0; i < list->count; i++)
        smi_text_format(text, "%s%s", i ? ", " : "", i < MAX_LISTED ? list->names[i] : "...");
    smi_text_append_bytes(text, "", 1);
}

/* Each kernel's ops and then its scopes, as terminated strings end to end. */
static void write_labels(smi_text *text, const smi_graph_record *record, const smi_graph *graph,
                         smi_origin *const *origins) {
    for (size_t kernel = 0; kernel < record->kernel_count; kernel++) {
        name_list ops = {0}, scopes = {0};
        for (size_t i = 0; i < record->kernels[kernel].node_count; i++) {
            uint32_t position = record->kernels[kernel].nodes[i];
            smi_graph_node node = smi_graph_at(graph, position);
            list_name(&ops, smi_op_label(node.op, node.attributes));
            list_name(&scopes, origins && origins[position] ? origins[position]->scope : "");
        }
        append_label(text, &ops);
        append_label(text, &scopes);
    }
}

static smi_timings *create(const smi_graph_record *record, const char *labels, size_t label_bytes) {
    size_t bytes =
        sizeof(smi_timings) + record->kernel_count * sizeof(sm_kernel_record) + label_bytes;
    smi_timings *timings = smi_allocate(bytes, 1);
    if (!timings)
        return NULL;
    *timings = (smi_timings){bytes};
    const char *ops = memcpy(timings->kernels + record->kernel_count, labels, label_bytes);
    for (size_t kernel = 0; kernel < record->kernel_count; kernel++) {
        const sm_kernel_info *info = &record->kernels[kernel];
        const char *scopes = ops + strlen(ops) + 1;
        timings->kernels[kernel] = (sm_kernel_record){.name = info->name,
                                                      .ops = ops,
                                                      .scopes = scopes,
                                                      .flops = info->flops,
                                                      .bytes = info->bytes};
        ops = scopes + strlen(scopes) + 1;
    }
    return timings;
}

const smi_timings *smi_timings_of(smi_graph_record *record, const smi_graph *graph,
                                  smi_origin *const *origins) {
    if (record->timings)
        return record->timings;
    smi_text text = {0};
    write_labels(&text, record, graph, origins);
    size_t bytes = text.bytes.count;
    char *labels;
    if (smi_text_finish(&text, &labels) == SM_OK)
        record->timings = create(record, labels, bytes);
    smi_free(labels);
    return record->timings;
}

static bool is_dispatch(const smi_graph_record *record, const smi_event *event) {
    return event->kind == SMI_EVENT_KERNEL && event->number < record->kernel_count;
}

static void list_dispatches(const smi_graph_record *record, const smi_event_log *run) {
    smi_timings *timings = record->timings;
    timings->dispatches.count = 0;
    for (const smi_event *event = NULL; (event = smi_event_log_next(run, event));) {
        if (!is_dispatch(record, event))
            continue;
        sm_dispatch dispatch = {timings->kernels[event->number].name, event->number,
                                event->dispatch_id, event->start, event->end};
        memcpy(dispatch.global_size, event->global_size, sizeof dispatch.global_size);
        memcpy(dispatch.local_size, event->local_size, sizeof dispatch.local_size);
        if (!smi_vector_push(&timings->dispatches, dispatch)) {
            timings->dispatches.count = 0;
            return;
        }
    }
}

static void add_dispatch(sm_kernel_record *kernel, const smi_event *event) {
    if (kernel->start > kernel->end) {
        kernel->run_count++;
        kernel->dispatch_id = event->dispatch_id;
        memcpy(kernel->global_size, event->global_size, sizeof kernel->global_size);
        memcpy(kernel->local_size, event->local_size, sizeof kernel->local_size);
    }
    kernel->start = SMI_MIN(kernel->start, event->start);
    kernel->end = SMI_MAX(kernel->end, event->end);
    kernel->total_time += event->end - event->start;
}

void smi_timings_add_run(smi_graph_record *record, const smi_event_log *run) {
    sm_kernel_record *kernels = record->timings->kernels;
    smi_process_lock();
    list_dispatches(record, run);
    /* The first pass gives each kernel that ran an empty span, which its dispatches then widen. */
    for (int pass = 0; pass < 2; pass++) {
        for (const smi_event *event = NULL; (event = smi_event_log_next(run, event));) {
            if (!is_dispatch(record, event))
                continue;
            if (pass == 0) {
                kernels[event->number].start = UINT64_MAX;
                kernels[event->number].end = 0;
            } else {
                add_dispatch(&kernels[event->number], event);
            }
        }
    }
    smi_process_unlock();
}
