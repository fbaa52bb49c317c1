/* The registry of back ends, and the list of the devices that they offer. */
#include "lower/registry.h"

#include "base/error.h"
#include "base/limits.h"
#include "base/registry.h"
#include "base/sized.h"

#include <pthread.h>
#include <stdio.h>
#include <stepmark/device.h>

static const sm_backend *const built_in[] = {&smi_cpu_backend, &smi_ref_backend,
                                             &smi_vulkan_backend};

static smi_registry registry = SMI_REGISTRY(sm_backend, "back end", SMI_MAX_BACKENDS);

static sm_status register_backend(const sm_backend *given) {
    sm_backend backend;
    SMI_TRY(smi_sized_read(&backend, sizeof backend, given, "backend"));
    if (!backend.compile || !backend.execute)
        return smi_fail(SM_ERROR_ARGUMENT, "expected a back end with `compile` and `execute`");
    int memory_calls = !!backend.allocate + !!backend.release + !!backend.write + !!backend.read;
    if (memory_calls != 0 && memory_calls != 4)
        return smi_fail(SM_ERROR_ARGUMENT,
                        "expected all of `allocate`, `release`, `write` and `read`, or none");
    if (memory_calls == 0)
        backend.capabilities |= SM_CAN_ADDRESS_MEMORY | SM_CAN_OVERCOMMIT | SM_CAN_SURVIVE_FORK |
                                SM_CAN_EXIT_WHILE_RUNNING;
    return smi_registry_add(&registry, &backend);
}

static void register_built_in(void) {
    for (size_t i = 0; i < SMI_COUNT(built_in); i++)
        (void)register_backend(built_in[i]); /* allocates nothing, so a sound table cannot fail */
}

static smi_registry *backends(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_built_in);
    return &registry;
}

sm_status sm_backend_register(const sm_backend *backend) {
    backends();
    return smi_report("backend_register", register_backend(backend));
}

const sm_backend *smi_backend_at(size_t index) {
    return smi_registry_at(backends(), index);
}

const sm_backend *smi_backend_find(const char *name, size_t length) {
    return smi_registry_find(backends(), name, length);
}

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
