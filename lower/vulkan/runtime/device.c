/* Opens and closes a device's parts, and moves data between the host and its memory. */
#include "lower/vulkan/runtime/device.h"

#include <string.h>

/* Large enough that the wait for each piece is lost in the time to copy it. */
enum { STAGING_BYTES = 8 << 20 };

static sm_status open_parts(smi_vulkan_device *device, uint32_t index) {
    SMI_TRY(smi_gpu_open(&device->gpu, index));
    SMI_TRY(smi_pipelines_begin(&device->pipelines, &device->gpu));
    SMI_TRY(smi_batch_create(&device->gpu, 1, &device->transfer));
    return device->gpu.adapter.target.fuses ? smi_vulkan_probe(device) : SM_OK;
}

sm_status smi_vulkan_open(uint32_t index, smi_vulkan_device **device) {
    smi_vulkan_device *own = smi_allocate_zeroed(1, sizeof *own);
    if (!own)
        return SM_ERROR_MEMORY;
    own->staging_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    smi_heap_begin(&own->local, &own->gpu, true);
    smi_heap_begin(&own->visible, &own->gpu, false);
    sm_status status = open_parts(own, index);
    if (status == SM_OK)
        *device = own;
    else
        smi_vulkan_close(own);
    return status;
}

void smi_vulkan_close(smi_vulkan_device *device) {
    smi_batch_free(&device->gpu, &device->transfer);
    smi_heap_release(&device->visible, device->staging);
    smi_heap_end(&device->visible);
    smi_heap_end(&device->local);
    smi_pipelines_end(&device->pipelines);
    smi_gpu_close(&device->gpu);
    smi_free(device);
}

static sm_status copy_piece(smi_vulkan_device *device, const smi_range *range, size_t offset,
                            size_t bytes, bool writes) {
    smi_gpu *gpu = &device->gpu;
    VkCommandBuffer commands = device->transfer.buffers[0];
    SMI_TRY(smi_commands_begin(gpu, commands));
    smi_commands_barrier(gpu, commands, false);
    if (writes)
        smi_commands_copy(gpu, commands, range, offset, device->staging, 0, bytes);
    else
        smi_commands_copy(gpu, commands, device->staging, 0, range, offset, bytes);
    smi_commands_barrier(gpu, commands, true);
    SMI_TRY(smi_commands_end(gpu, commands));
    return smi_batch_run(gpu, &device->transfer);
}

/* One of `from` and `to` is NULL, and stands for the range. */
static sm_status stage(smi_vulkan_device *device, const smi_range *range, size_t offset,
                       const char *from, char *to, size_t bytes) {
    if (!device->staging)
        SMI_TRY(smi_heap_allocate(&device->visible, STAGING_BYTES, &device->staging));
    for (size_t done = 0; done < bytes; done += STAGING_BYTES) {
        size_t piece = SMI_MIN(bytes - done, STAGING_BYTES);
        if (from)
            memcpy(smi_range_mapping(device->staging), from + done, piece);
        SMI_TRY(copy_piece(device, range, offset + done, piece, from != NULL));
        if (to)
            memcpy(to + done, smi_range_mapping(device->staging), piece);
    }
    return SM_OK;
}

static sm_status transfer(smi_vulkan_device *device, const smi_range *range, size_t offset,
                          const void *from, void *to, size_t bytes) {
    SMI_TRY(smi_gpu_check(&device->gpu, VK_SUCCESS, "copy data"));
    char *mapping = smi_range_mapping(range);
    if (mapping) {
        memcpy(to ? to : mapping + offset, from ? from : mapping + offset, bytes);
        return SM_OK;
    }
    pthread_mutex_lock(&device->staging_lock);
    sm_status status = stage(device, range, offset, from, to, bytes);
    pthread_mutex_unlock(&device->staging_lock);
    return status;
}

sm_status smi_vulkan_write(smi_vulkan_device *device, const smi_range *range, size_t offset,
                           const void *data, size_t bytes) {
    return transfer(device, range, offset, data, NULL, bytes);
}

sm_status smi_vulkan_read(smi_vulkan_device *device, const smi_range *range, size_t offset,
                          void *data, size_t bytes) {
    return transfer(device, range, offset, NULL, data, bytes);
}
