/* What a user can ask of a device without changing it. */
#include "device_arena/context.h"

#include "base/error.h"

#include <stepmark/device.h>

const char *sm_device_name(sm_device *device) {
    if (smi_report("device_name", smi_device_lock(device)) != SM_OK)
        return NULL;
    smi_device_unlock(device);
    return device->name;
}

uint64_t sm_step_count(sm_device *device) {
    if (smi_report("step_count", smi_device_lock(device)) != SM_OK)
        return 0;
    uint64_t step = device->step;
    smi_device_unlock(device);
    return step;
}

size_t sm_live_tensors(sm_device *device, sm_tensor *tensors, size_t capacity) {
    if (smi_report("live_tensors", smi_require_array(tensors, capacity)) != SM_OK ||
        smi_report("live_tensors", smi_device_lock(device)) != SM_OK)
        return 0;
    size_t count = 0;
    for (const smi_handle *handle = NULL; (handle = smi_handle_next_live(device, handle)); count++)
        if (count < capacity)
            tensors[count].id = smi_handle_id(device, handle);
    smi_device_unlock(device);
    return count;
}

int64_t sm_counter(sm_device *device, const char *name) {
    smi_counter counter = name ? smi_counter_find(name) : SMI_COUNTER_COUNT;
    if (counter == SMI_COUNTER_COUNT || smi_report("counter", smi_device_lock(device)) != SM_OK)
        return -1;
    int64_t value = smi_counter_get(&device->counters, counter);
    smi_device_unlock(device);
    return value;
}
