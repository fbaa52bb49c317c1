/* All that the back end holds for one device. */
#ifndef SMI_LOWER_VULKAN_RUNTIME_DEVICE_H
#define SMI_LOWER_VULKAN_RUNTIME_DEVICE_H

#include "lower/vulkan/runtime/heap.h"
#include "lower/vulkan/runtime/pipelines.h"

typedef struct {
    smi_gpu gpu;
    smi_heap local, visible;
    smi_pipelines pipelines;
    pthread_mutex_t staging_lock;
    smi_range *staging; /* visible memory, taken at first need */
    smi_batch transfer;
} smi_vulkan_device;

sm_status smi_vulkan_open(uint32_t index, smi_vulkan_device **device);
void smi_vulkan_close(smi_vulkan_device *device);

/* Runs a kernel to settle the target's `fuses`, while nothing else uses the device. */
sm_status smi_vulkan_probe(smi_vulkan_device *device);

/* Both return when the copy is complete. */
sm_status smi_vulkan_write(smi_vulkan_device *device, const smi_range *range, size_t offset,
                           const void *data, size_t bytes);
sm_status smi_vulkan_read(smi_vulkan_device *device, const smi_range *range, size_t offset,
                          void *data, size_t bytes);

#endif
