/* A profile, and the one that is recording. Its lock is taken last, after any device's. */
#ifndef SMI_DEVICE_ARENA_RUNTIME_PROFILE_RECORDING_H
#define SMI_DEVICE_ARENA_RUNTIME_PROFILE_RECORDING_H

#include "base/hash_table.h"
#include "base/limits.h"
#include "base/text.h"
#include "device_arena/runtime/target.h"
#include "lower/graph/record.h"

/* An event's track is its device's place in the profile times SMI_TRACK_COUNT, plus one of these.
 */
typedef enum { SMI_TRACK_TRACING, SMI_TRACK_COMPILING, SMI_TRACK_RUNS, SMI_TRACK_COUNT } smi_track;

typedef struct {
    char text[SMI_DEVICE_NAME_BYTES];
} smi_profiled_device;

typedef struct {
    const sm_kernel_record *labels; /* in a record that the profile holds */
    uint32_t device;
    uint64_t run_count, total_time;
    uint64_t last_run; /* so that several dispatches count as one run */
} smi_profiled_kernel;

struct sm_profile {
    uint64_t serial, start, run_count;
    smi_event_log log; /* whose limit falls by what the tables below take */
    SMI_VECTOR(smi_profiled_device) devices;
    SMI_VECTOR(smi_profiled_kernel) kernels; /* which the log's kernel events number */
    struct smi_profiled_program *programs;
    size_t max_bytes;
    bool logs_values;
    char value_prefix[SMI_MAX_VALUE_PREFIX_BYTES];
};

/* Whether a profile is recording. It is all that a step pays when none is. */
bool smi_recording_is_on(void);

sm_status smi_recording_start(const sm_profile_options *options);
sm_profile *smi_recording_stop(void); /* NULL if none was recording */

/* The start of a span; 0 while no profile is recording, and the span is then ignored. */
static inline uint64_t smi_recording_now(void) {
    return smi_recording_is_on() ? sm_tracer_now() : 0;
}

/* These add to the tracks of the device of this name, if a profile is recording. */
void smi_recording_add_span(const char *device, smi_track track, const char *name, uint64_t step,
                            uint64_t start, uint64_t end);
void smi_recording_add_memory(const char *device, int64_t bytes_in_use);

/* Readies the tracer for a run, with a copy of the chosen values' prefix. Returns the serial number
 * of the profile that is recording, or 0. */
uint64_t smi_recording_begin_run(sm_tracer *tracer, char prefix[SMI_MAX_VALUE_PREFIX_BYTES]);

/* Adds a run's events, unless that profile has stopped meanwhile. */
void smi_recording_add_run(uint64_t serial, const char *device, uint64_t step,
                           smi_graph_record *record, const smi_event_log *run);

/* Acts on STEPMARK_PROFILE, until that has succeeded once. */
sm_status smi_profile_start_from_environment(void);

/* Whether that has started the recording, which then lasts until the exit. */
bool smi_profile_is_from_environment(void);

#endif
