/* Turns a device's work into events, and holds the settings that a step takes with it. */
#include "device_arena/profile/observer.h"

#include "base/environment.h"
#include "device_arena/profile/inspection.h"
#include "device_arena/profile/recording.h"
#include "device_arena/program.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

struct smi_observer {
    uint64_t span_end, span_serial; /* the time, and the last node made, at the last span's end */
    /* These belong to whoever is executing. */
    sm_tracer tracer;
    char value_prefix[SMI_MAX_VALUE_PREFIX_BYTES];
};

sm_status smi_observer_open(sm_device *device) {
    int64_t check = SM_NAN_CHECK_OFF;
    SMI_TRY(smi_environment_integer("STEPMARK_NAN_CHECK", 0, SM_NAN_CHECK_ALL, &check));
    SMI_TRY(smi_profile_start_from_environment());
    device->step_settings = (smi_step_settings){.nan_check = (sm_nan_check)check};
    device->observer = smi_allocate(1, sizeof *device->observer);
    if (!device->observer)
        return SM_ERROR_MEMORY;
    *device->observer = (struct smi_observer){.span_end = smi_observe_start(),
                                              .span_serial = device->nodes.last_serial,
                                              .tracer = {.lock = PTHREAD_MUTEX_INITIALIZER}};
    return SM_OK;
}

void smi_observer_close(sm_device *device) {
    if (!device->observer)
        return;
    smi_tracer_free(&device->observer->tracer);
    pthread_mutex_destroy(&device->observer->tracer.lock);
    smi_free(device->observer);
    device->observer = NULL;
}

uint64_t smi_observe_start(void) {
    return smi_recording_is_on() ? sm_tracer_now() : 0;
}

void smi_observe_span(sm_device *device, const char *name, uint64_t step, uint64_t start) {
    if (!start)
        return;
    struct smi_observer *observer = device->observer;
    /* One that reaches back before the profile's start is shown from there on. */
    if (observer->span_serial != device->nodes.last_serial && observer->span_end < start)
        smi_recording_add(device, SMI_TRACK_TRACING,
                          (smi_event){.start = observer->span_end, .end = start, .step = step},
                          "trace");
    observer->span_serial = device->nodes.last_serial;
    observer->span_end = sm_tracer_now();
    smi_recording_add(device, SMI_TRACK_TRACING,
                      (smi_event){.start = start, .end = observer->span_end, .step = step}, name);
}

void smi_observe_compile(const sm_device *device, sm_hash hash, uint64_t start) {
    if (!start)
        return;
    char name[sizeof "compile " + 32];
    (void)snprintf(name, sizeof name, "compile %016" PRIx64 "%016" PRIx64, hash.high, hash.low);
    smi_recording_add(device, SMI_TRACK_COMPILING,
                      (smi_event){.start = start, .end = sm_tracer_now(), .step = device->step},
                      name);
}

void smi_observe_memory(sm_device *device) {
    uint64_t now = smi_observe_start();
    if (!now)
        return;
    int64_t bytes = smi_counter_get(&device->counters, SMI_COUNTER_BYTES_IN_USE);
    smi_event reading = {SMI_EVENT_COUNTER, .start = now, .end = now, .number = (uint64_t)bytes};
    smi_recording_add(device, SMI_TRACK_TRACING, reading, "memory");
}

static void record_run(sm_device *device, const smi_cut *cut, uint64_t serial) {
    sm_tracer *tracer = &device->observer->tracer;
    smi_graph_record *record = cut->program->record;
    smi_tracer_finish(tracer, sm_tracer_now());
    if (smi_timings_of(record, cut->graph, cut->origins))
        smi_timings_add_run(record, &tracer->log);
    smi_recording_add_run(serial, device, cut->step, record, &tracer->log);
}

sm_status smi_observe_execute(sm_device *device, smi_cut *cut, const sm_bindings *bindings,
                              sm_execution *execution) {
    struct smi_observer *observer = device->observer;
    uint64_t serial = smi_recording_is_on()
                          ? smi_recording_begin_run(&observer->tracer, observer->value_prefix)
                          : 0;
    execution->tracer = serial ? &observer->tracer : NULL;
    execution->step_name = cut->settings.name;

    /* This comes first, since the run may overwrite its inputs. */
    sm_status found = smi_inspect(device, cut, bindings, execution);
    smi_failure *finding = found == SM_OK ? NULL : smi_failure_capture(found);

    sm_event_info info = {.size = sizeof info,
                          .name = *cut->settings.name ? cut->settings.name : "step"};
    sm_tracer_begin(execution->tracer, &info);
    smi_error_set("no reason was given");
    sm_status status = execution->status; /* an effect that failed is not tried again */
    if (status == SM_OK)
        status = device->backend->execute(device->backend_device, cut->program->executable,
                                          bindings, execution);
    else
        smi_failure_raise(finding);
    if (serial)
        record_run(device, cut, serial);
    if (status == SM_OK)
        cut->failure = finding;
    else
        smi_failure_release(finding);
    return status;
}

sm_status sm_set_step_name(sm_device *device, const char *name) {
    name = name ? name : "";
    size_t length = strnlen(name, SMI_MAX_NAME_BYTES);
    if (length == SMI_MAX_NAME_BYTES)
        return smi_report("set_step_name",
                          smi_fail(SM_ERROR_LIMIT, "the name is over the limit of %d bytes",
                                   SMI_MAX_NAME_BYTES - 1));
    SMI_TRY(smi_report("set_step_name", smi_device_lock(device)));
    memcpy(device->step_settings.name, name, length + 1);
    smi_device_unlock(device);
    return SM_OK;
}

sm_status sm_set_nan_check(sm_device *device, sm_nan_check check) {
    if ((unsigned)check > SM_NAN_CHECK_ALL)
        return smi_report(
            "set_nan_check",
            smi_fail(SM_ERROR_ARGUMENT, "got %d; expected an sm_nan_check", (int)check));
    SMI_TRY(smi_report("set_nan_check", smi_device_lock(device)));
    device->step_settings.nan_check = check;
    smi_device_unlock(device);
    return SM_OK;
}
