/* The event tracer, through which back ends and custom kernels tell a profile what they did.
 *
 * A run's tracer comes from sm_execution_tracer and is valid until `execute` returns. It is NULL
 * while no profile is recording, and every call here then does nothing. Calls may come from several
 * threads at once, copy what they are given, and never fail: an event that is malformed, or for
 * which the profile has no room, is counted as dropped.
 */
#ifndef STEPMARK_TRACER_H
#define STEPMARK_TRACER_H

#include <stepmark/core.h>

typedef struct sm_tracer sm_tracer;

/* An event that has begun. Zeroed if it is not being recorded. */
typedef struct {
    uint64_t id;
} sm_event;

/* An event is named, or else numbered: it is then a run of one of the program's kernels, as
 * sm_compilation_add_kernel described it, and counts toward that kernel's record. A kernel that
 * takes several dispatches has an event for each. */
typedef struct {
    size_t size;      /* of this struct */
    const char *name; /* NULL for a numbered event */
    size_t kernel;    /* the number */
    uint64_t dispatch_id;
    uint32_t global_size[3], local_size[3]; /* of a dispatch, in invocations; else zeros */
    const void *metadata;                   /* opaque; a trace shows it in hexadecimal */
    size_t metadata_bytes;
} sm_event_info;

SM_BEGIN_DECLARATIONS

/* The clock of all events: CLOCK_MONOTONIC, in nanoseconds. */
SM_API uint64_t sm_tracer_now(void);

/* A live event. Events may nest or overlap. One that is still open ends with its run. */
SM_API sm_event sm_tracer_begin(sm_tracer *tracer, const sm_event_info *info);
SM_API void sm_tracer_end(sm_tracer *tracer, sm_event event);

/* An event after the fact. A device's own times are first moved onto the tracer's clock, if need be
 * by reading that clock when the work is submitted. */
SM_API void sm_tracer_record(sm_tracer *tracer, const sm_event_info *info, uint64_t start,
                             uint64_t end);

/* Whether the profile has chosen the values of this name, so that they are worth fetching. */
SM_API bool sm_tracer_wants_value(sm_tracer *tracer, const char *name);

/* Logs an intermediate value, if the profile has chosen its name. */
SM_API void sm_tracer_log_value(sm_tracer *tracer, const char *name, const sm_array *value);

SM_END_DECLARATIONS

#endif
