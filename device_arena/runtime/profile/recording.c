/* Starting, filling and stopping the profile. */
#include "device_arena/runtime/profile/recording.h"

#include "base/process.h"
#include "base/sized.h"

typedef struct smi_profiled_program {
    smi_graph_record *record; /* retained */
    size_t first_kernel;
    UT_hash_handle hh;
} program;

static sm_profile *_Atomic recording; /* changed, and followed, only under the process's lock */
static uint64_t last_serial;

bool smi_recording_is_on(void) {
    return atomic_load_explicit(&recording, memory_order_relaxed) != NULL;
}

sm_status smi_recording_start(const sm_profile_options *options) {
    sm_profile_options given;
    SMI_TRY(smi_sized_read(&given, sizeof given, options, "options"));
    size_t prefix_bytes = given.values ? strnlen(given.values, SMI_MAX_VALUE_PREFIX_BYTES) : 0;
    if (prefix_bytes == SMI_MAX_VALUE_PREFIX_BYTES)
        return smi_fail(SM_ERROR_LIMIT, "options.values is over the limit of %d bytes",
                        SMI_MAX_VALUE_PREFIX_BYTES - 1);
    sm_profile *profile = smi_allocate_zeroed(1, sizeof *profile);
    if (!profile)
        return SM_ERROR_MEMORY;
    profile->max_bytes =
        given.max_bytes ? SMI_MIN(given.max_bytes, SIZE_MAX / 4) : SMI_PROFILE_MEBIBYTES << 20;
    profile->log.limit = profile->max_bytes;
    profile->logs_values = given.values != NULL;
    if (given.values)
        memcpy(profile->value_prefix, given.values, prefix_bytes);
    profile->start = sm_tracer_now();

    smi_process_lock();
    bool is_first = !recording;
    profile->serial = ++last_serial;
    if (is_first)
        recording = profile;
    smi_process_unlock();
    if (is_first)
        return SM_OK;
    smi_free(profile);
    return smi_fail(SM_ERROR_STATE, "a profile is recording already");
}

sm_profile *smi_recording_stop(void) {
    smi_process_lock();
    sm_profile *profile = atomic_exchange(&recording, NULL);
    smi_process_unlock();
    return profile;
}

void sm_profile_destroy(sm_profile *profile) {
    if (!profile)
        return;
    program *held = profile->programs;
    HASH_CLEAR(hh, profile->programs);
    for (program *next; held; held = next) {
        next = held->hh.next;
        smi_graph_record_release(held->record);
        smi_free(held);
    }
    smi_event_log_free(&profile->log);
    smi_vector_free(&profile->devices);
    smi_vector_free(&profile->kernels);
    smi_free(profile);
}

/* Takes room for a table's entry out of the log's. */
static bool charge(sm_profile *profile, size_t bytes) {
    if (bytes > profile->log.limit - profile->log.used)
        return false;
    profile->log.limit -= bytes;
    return true;
}

static bool find_device(sm_profile *profile, const char *device, uint32_t *place) {
    for (*place = 0; *place < profile->devices.count; ++*place)
        if (strcmp(profile->devices.items[*place].text, device) == 0)
            return true;
    smi_profiled_device added;
    memcpy(added.text, device, strlen(device) + 1);
    return charge(profile, sizeof added) && smi_vector_push(&profile->devices, added);
}

/* NULL if there is no room for it. */
static const program *find_program(sm_profile *profile, uint32_t device, smi_graph_record *record) {
    program *found;
    HASH_FIND_PTR(profile->programs, &record, found);
    const smi_timings *timings = record->timings;
    if (found || !timings)
        return found;
    /* The record may outlive its program; its names and nodes take about as much as its timings. */
    size_t count = record->kernel_count;
    if (!charge(profile, sizeof *found + 2 * timings->bytes + count * sizeof(smi_profiled_kernel)))
        return NULL;
    found = smi_vector_reserve(&profile->kernels, count) ? smi_allocate(1, sizeof *found) : NULL;
    if (found) {
        *found = (program){record, profile->kernels.count};
        HASH_ADD_PTR(profile->programs, record, found);
    }
    if (!found || !found->hh.tbl) {
        smi_free(found);
        return NULL;
    }
    smi_graph_record_retain(record);
    for (size_t i = 0; i < count; i++)
        profile->kernels.items[profile->kernels.count++] =
            (smi_profiled_kernel){&timings->kernels[i], device};
    return found;
}

static void add_event(const char *device, smi_track track, smi_event event, const char *name) {
    smi_process_lock();
    sm_profile *profile = recording;
    uint32_t place;
    if (profile && find_device(profile, device, &place)) {
        event.track = place * SMI_TRACK_COUNT + track;
        smi_event_log_append(&profile->log, &event, name, NULL);
    } else if (profile) {
        profile->log.dropped++;
    }
    smi_process_unlock();
}

void smi_recording_add_span(const char *device, smi_track track, const char *name, uint64_t step,
                            uint64_t start, uint64_t end) {
    if (start)
        add_event(device, track, (smi_event){.start = start, .end = end, .step = step}, name);
}

void smi_recording_add_memory(const char *device, int64_t bytes_in_use) {
    uint64_t now = smi_recording_now();
    if (now)
        add_event(device, SMI_TRACK_TRACING,
                  (smi_event){SMI_EVENT_COUNTER, .start = now, .end = now,
                              .number = (uint64_t)bytes_in_use},
                  "memory");
}

uint64_t smi_recording_begin_run(sm_tracer *tracer, char prefix[SMI_MAX_VALUE_PREFIX_BYTES]) {
    smi_process_lock();
    const sm_profile *profile = recording;
    uint64_t serial = profile ? profile->serial : 0;
    if (profile) {
        memcpy(prefix, profile->value_prefix, SMI_MAX_VALUE_PREFIX_BYTES);
        smi_tracer_reset(tracer, profile->max_bytes, profile->logs_values ? prefix : NULL);
    }
    smi_process_unlock();
    return serial;
}

/* Adds a kernel's event to its totals, and numbers it for the profile. False if it has none. */
static bool count_kernel(sm_profile *profile, const program *owner, smi_event *event) {
    if (!owner || event->number >= owner->record->kernel_count)
        return false;
    event->number += owner->first_kernel;
    smi_profiled_kernel *kernel = &profile->kernels.items[event->number];
    kernel->run_count += kernel->last_run != profile->run_count;
    kernel->last_run = profile->run_count;
    kernel->total_time += event->end - event->start;
    return true;
}

static void merge(sm_profile *profile, const char *device, uint64_t step, smi_graph_record *record,
                  const smi_event_log *run) {
    uint32_t place;
    bool has_track = find_device(profile, device, &place);
    const program *owner = has_track ? find_program(profile, place, record) : NULL;
    profile->run_count++;
    profile->log.dropped += run->dropped;
    for (const smi_event *event = NULL; (event = smi_event_log_next(run, event));) {
        smi_event copy = *event;
        copy.track = place * SMI_TRACK_COUNT + SMI_TRACK_RUNS;
        copy.step = step;
        if (has_track && (copy.kind != SMI_EVENT_KERNEL || count_kernel(profile, owner, &copy)))
            smi_event_log_append(&profile->log, &copy, smi_event_name(event),
                                 smi_event_data(event));
        else
            profile->log.dropped++;
    }
}

void smi_recording_add_run(uint64_t serial, const char *device, uint64_t step,
                           smi_graph_record *record, const smi_event_log *run) {
    smi_process_lock();
    sm_profile *profile = recording;
    if (profile && profile->serial == serial)
        merge(profile, device, step, record, run);
    smi_process_unlock();
}

uint64_t sm_profile_dropped(const sm_profile *profile) {
    return profile ? profile->log.dropped : 0;
}

size_t sm_profile_values(const sm_profile *profile, sm_logged_value *values, size_t capacity) {
    sm_status status = profile ? smi_require_array(values, capacity)
                               : smi_fail(SM_ERROR_ARGUMENT, "the profile is NULL");
    if (smi_report("profile_values", status) != SM_OK)
        return 0;
    size_t count = 0;
    for (const smi_event *event = NULL; (event = smi_event_log_next(&profile->log, event));) {
        if (event->kind != SMI_EVENT_VALUE)
            continue;
        if (count < capacity)
            values[count] =
                (sm_logged_value){smi_event_name(event), event->step, smi_event_value(event)};
        count++;
    }
    return count;
}
