/* The list of the devices that the registered back ends offer. */
#include "base/error.h"
#include "base/limits.h"
#include "lower/backend/backend.h"

#include <stdio.h>
#include <stepmark/device.h>

static bool describe(const sm_backend *backend, uint32_t index, sm_device_info *info) {
    *info = (sm_device_info){0};
    snprintf(info->name, sizeof info->name, "%s:%u", backend->name, index);
    if (!backend->describe)
        return index == 0;
    return backend->describe(backend->user, index, info->description, sizeof info->description);
}

size_t sm_available_devices(sm_device_info *devices, size_t capacity) {
    if (smi_report("available_devices", smi_require_array(devices, capacity)) != SM_OK)
        return 0;
    size_t count = 0;
    const sm_backend *backend;
    for (size_t i = 0; (backend = smi_backend_at(i)); i++) {
        sm_device_info info;
        for (uint32_t index = 0; index < SMI_MAX_DEVICES && describe(backend, index, &info);
             index++, count++)
            if (count < capacity)
                devices[count] = info;
    }
    return count;
}
