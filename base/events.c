/* The event log: records of varying length, end to end. */
#include "base/events.h"

#include "base/compiler.h"
#include "base/memory.h"

#include <string.h>

static bool make_room(smi_event_log *log, size_t bytes) {
    size_t needed = log->used + bytes;
    if (needed > log->limit)
        return false;
    if (needed <= log->capacity)
        return true;
    size_t capacity = SMI_MIN(2 * needed, log->limit);
    char *block = smi_reallocate(log->block, capacity, 1);
    if (!block)
        return false;
    log->block = block;
    log->capacity = capacity;
    return true;
}

smi_event *smi_event_log_append(smi_event_log *log, const smi_event *event, const char *name,
                                const void *data) {
    size_t name_bytes = strlen(name) + 1;
    size_t bytes =
        smi_round_up(sizeof *event + event->data_bytes + name_bytes, _Alignof(smi_event));
    if (event->data_bytes > log->limit || !make_room(log, bytes)) {
        log->dropped++;
        return NULL;
    }
    smi_event *added = (void *)(log->block + log->used);
    log->used += bytes;
    *added = *event;
    added->record_bytes = bytes;
    char *tail = smi_event_data(added);
    if (data)
        memcpy(tail, data, event->data_bytes);
    memcpy(tail + event->data_bytes, name, name_bytes);
    return added;
}

smi_event *smi_event_log_next(const smi_event_log *log, const smi_event *event) {
    size_t offset = event ? (size_t)((const char *)event - log->block) + event->record_bytes : 0;
    return offset < log->used ? (void *)(log->block + offset) : NULL;
}

void smi_event_log_free(smi_event_log *log) {
    smi_free(log->block);
    *log = (smi_event_log){0};
}
