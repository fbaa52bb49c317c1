/* The event tracer. */
#include "base/tracer.h"

#include "base/os.h"
#include "base/sized.h"

#include <string.h>

static const uint64_t STILL_OPEN = UINT64_MAX;

uint64_t sm_tracer_now(void) {
    return (uint64_t)smi_os_now();
}

/* Needs the lock. */
static smi_event *append(sm_tracer *tracer, const sm_event_info *given, uint64_t start,
                         uint64_t end) {
    sm_event_info info;
    if (!given || smi_sized_read(&info, sizeof info, given, "event") != SM_OK || end < start ||
        (info.metadata_bytes > 0 && !info.metadata)) {
        tracer->log.dropped++;
        return NULL;
    }
    smi_event event = {.kind = info.name ? SMI_EVENT_NAMED : SMI_EVENT_KERNEL,
                       .start = start,
                       .end = end,
                       .number = info.kernel,
                       .dispatch_id = info.dispatch_id,
                       .data_bytes = info.metadata_bytes};
    memcpy(event.global_size, info.global_size, sizeof event.global_size);
    memcpy(event.local_size, info.local_size, sizeof event.local_size);
    return smi_event_log_append(&tracer->log, &event, info.name ? info.name : "", info.metadata);
}

sm_event sm_tracer_begin(sm_tracer *tracer, const sm_event_info *info) {
    sm_event begun = {0};
    if (!tracer)
        return begun;
    pthread_mutex_lock(&tracer->lock);
    size_t offset = tracer->log.used;
    if (append(tracer, info, sm_tracer_now(), STILL_OPEN)) {
        if (smi_vector_push(&tracer->begun, offset)) {
            begun.id = tracer->begun.count;
        } else {
            tracer->log.used = offset;
            tracer->log.dropped++;
        }
    }
    pthread_mutex_unlock(&tracer->lock);
    return begun;
}

static void end_event(sm_tracer *tracer, size_t index, uint64_t end) {
    smi_event *event = (void *)(tracer->log.block + tracer->begun.items[index]);
    if (event->end == STILL_OPEN)
        event->end = end;
}

void sm_tracer_end(sm_tracer *tracer, sm_event event) {
    if (!tracer || !event.id)
        return;
    pthread_mutex_lock(&tracer->lock);
    if (event.id <= tracer->begun.count)
        end_event(tracer, event.id - 1, sm_tracer_now());
    pthread_mutex_unlock(&tracer->lock);
}

void sm_tracer_record(sm_tracer *tracer, const sm_event_info *info, uint64_t start, uint64_t end) {
    if (!tracer)
        return;
    pthread_mutex_lock(&tracer->lock);
    append(tracer, info, start, end);
    pthread_mutex_unlock(&tracer->lock);
}

bool sm_tracer_wants_value(sm_tracer *tracer, const char *name) {
    return tracer && name && tracer->value_prefix &&
           strncmp(name, tracer->value_prefix, strlen(tracer->value_prefix)) == 0;
}

/* False for an array that is malformed. */
static bool measure(const sm_array *value, size_t *bytes) {
    if (!value || value->rank > SM_MAX_RANK || !sm_dtype_size(value->dtype))
        return false;
    *bytes = sm_dtype_size(value->dtype);
    for (size_t axis = 0; axis < value->rank; axis++)
        if (value->dims[axis] < 0 || __builtin_mul_overflow(*bytes, value->dims[axis], bytes))
            return false;
    return *bytes <= PTRDIFF_MAX && (*bytes == 0 || value->data);
}

void sm_tracer_log_value(sm_tracer *tracer, const char *name, const sm_array *value) {
    if (!sm_tracer_wants_value(tracer, name))
        return;
    size_t bytes;
    pthread_mutex_lock(&tracer->lock);
    if (measure(value, &bytes)) {
        uint64_t now = sm_tracer_now();
        smi_event event = {
            .kind = SMI_EVENT_VALUE, .start = now, .end = now, .data_bytes = sizeof *value + bytes};
        const smi_event *added = smi_event_log_append(&tracer->log, &event, name, NULL);
        if (added)
            memcpy(smi_event_data(added), value, sizeof *value);
        if (added && bytes > 0)
            memcpy(smi_event_value(added).data, value->data, bytes);
    } else {
        tracer->log.dropped++;
    }
    pthread_mutex_unlock(&tracer->lock);
}

void smi_tracer_reset(sm_tracer *tracer, size_t limit, const char *value_prefix) {
    tracer->log.used = tracer->begun.count = 0;
    tracer->log.dropped = 0;
    tracer->log.limit = limit;
    tracer->value_prefix = value_prefix;
}

void smi_tracer_finish(sm_tracer *tracer, uint64_t end) {
    for (size_t index = 0; index < tracer->begun.count; index++)
        end_event(tracer, index, end);
}

void smi_tracer_free(sm_tracer *tracer) {
    smi_event_log_free(&tracer->log);
    smi_vector_free(&tracer->begun);
}
