/* The public calls that begin and end a profile of all devices. */
#include "device_arena/device.h"
#include "device_arena/runtime/profile/recording.h"

sm_status sm_profile_begin(const sm_profile_options *options) {
    return smi_report("profile_begin", smi_recording_start(options));
}

/* What the runs have to report is left for the devices' own calls. */
static sm_status await_queued_runs(void) {
    sm_status status = SM_OK;
    for (unsigned number = 1; status == SM_OK && number <= SMI_MAX_DEVICES; number++) {
        sm_device *device = smi_device_lock_number(number);
        if (device) {
            status = smi_runtime_await(&device->runtime, device->runtime.queue.timeline.queued);
            smi_device_unlock(device);
        }
    }
    return status;
}

static sm_status end_profile(sm_profile **result) {
    if (!result)
        return smi_fail(SM_ERROR_ARGUMENT, "the result pointer is NULL");
    *result = NULL;
    if (smi_profile_is_from_environment())
        return smi_fail(SM_ERROR_STATE, "the profile is STEPMARK_PROFILE's, and ends at the exit");
    sm_status status = smi_recording_is_on() ? await_queued_runs() : SM_OK;
    sm_profile *profile = smi_recording_stop();
    if (!profile)
        return smi_fail(SM_ERROR_STATE, "no profile is recording");
    if (status == SM_OK)
        *result = profile;
    else
        sm_profile_destroy(profile);
    return status;
}

sm_status sm_profile_end(sm_profile **profile) {
    return smi_report("profile_end", end_profile(profile));
}
