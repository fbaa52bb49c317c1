/* The public calls that set how a device traces and runs. */
#include "base/sized.h"
#include "device_arena/api/device_call.h"

#include <string.h>

sm_status sm_set_speculation(sm_device *device, bool enabled) {
    smi_call call;
    if (smi_call_begin_on(&call, "set_speculation", device))
        device->trace.settings.speculates = enabled;
    return smi_call_end(&call);
}

sm_status sm_set_sync_callback(sm_device *device, sm_sync_callback callback, void *user) {
    smi_call call;
    if (smi_call_begin_on(&call, "set_sync_callback", device)) {
        device->trace.settings.sync_callback = callback;
        device->trace.settings.sync_context = user;
    }
    return smi_call_end(&call);
}

sm_status sm_set_strict(sm_device *device, const sm_strict_options *options) {
    smi_call call;
    sm_strict_options given;
    if (smi_call_begin_on(&call, "set_strict", device) &&
        smi_build_try(&call.builder, smi_sized_read(&given, sizeof given, options, "options"))) {
        device->trace.strict.options = given;
        device->trace.strict.graphs.count = 0;
    }
    return smi_call_end(&call);
}

sm_status sm_set_step_name(sm_device *device, const char *name) {
    name = name ? name : "";
    size_t length = strnlen(name, SMI_MAX_NAME_BYTES);
    smi_call call;
    if (smi_call_begin_on(&call, "set_step_name", device) && length < SMI_MAX_NAME_BYTES)
        memcpy(device->trace.settings.run.name, name, length + 1);
    else
        smi_build_fail(&call.builder, SM_ERROR_LIMIT, "the name is over the limit of %d bytes",
                       SMI_MAX_NAME_BYTES - 1);
    return smi_call_end(&call);
}

sm_status sm_set_nan_check(sm_device *device, sm_nan_check check) {
    smi_call call;
    if (smi_call_begin_on(&call, "set_nan_check", device) && (unsigned)check <= SM_NAN_CHECK_ALL)
        device->trace.settings.run.nan_check = check;
    else
        smi_build_fail(&call.builder, SM_ERROR_ARGUMENT, "got %d; expected an sm_nan_check",
                       (int)check);
    return smi_call_end(&call);
}
