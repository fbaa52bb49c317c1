/* A log of events in one block of bounded size. What does not fit is counted. */
#ifndef SMI_BASE_EVENTS_H
#define SMI_BASE_EVENTS_H

#include <stepmark/core.h>

typedef enum {
    SMI_EVENT_NAMED,   /* its data is metadata */
    SMI_EVENT_KERNEL,  /* the same, and `number` says which kernel */
    SMI_EVENT_VALUE,   /* its data is an sm_array, and then the elements */
    SMI_EVENT_COUNTER, /* `number` is the reading */
} smi_event_kind;

/* In a log, its data follows it and then its name. */
typedef struct {
    smi_event_kind kind;
    uint32_t track;
    uint64_t start, end;
    uint64_t step, number, dispatch_id;
    uint32_t global_size[3], local_size[3];
    size_t data_bytes;
    size_t record_bytes; /* to the next event */
} smi_event;

/* A zeroed log is empty, and has no room until it is given a limit. */
typedef struct {
    char *block;
    size_t used, capacity, limit;
    uint64_t dropped;
} smi_event_log;

/* Appends a copy of `event` and `name`, and of `data` unless that is NULL. The result is valid
 * until the next append, and NULL if the event was dropped. */
smi_event *smi_event_log_append(smi_event_log *log, const smi_event *event, const char *name,
                                const void *data);

/* The event after `event`, or the first if that is NULL; NULL past the last. */
smi_event *smi_event_log_next(const smi_event_log *log, const smi_event *event);

void smi_event_log_free(smi_event_log *log);

static inline void *smi_event_data(const smi_event *event) {
    return (void *)(event + 1);
}

static inline const char *smi_event_name(const smi_event *event) {
    return (const char *)(event + 1) + event->data_bytes;
}

/* The array of an event of kind SMI_EVENT_VALUE, which borrows from the log. */
static inline sm_array smi_event_value(const smi_event *event) {
    sm_array *stored = smi_event_data(event);
    sm_array value = *stored;
    value.data = stored + 1;
    return value;
}

#endif
