/* Opens a device, and submits to its queue with a bounded wait. */
#include "lower/vulkan/runtime/gpu.h"

#include "base/environment.h"
#include "base/memory.h"

#include <inttypes.h>

static sm_status read_settings(smi_gpu *gpu) {
    SMI_TRY(smi_environment_integer("STEPMARK_VULKAN_CHECK", 0, 1, &gpu->checks));
    SMI_TRY(smi_environment_integer("STEPMARK_VULKAN_MINIMAL", 0, 1, &gpu->is_minimal));
    SMI_TRY(smi_environment_integer("STEPMARK_VULKAN_MEMORY_MIB", 1, INT32_MAX, &gpu->memory_mib));
    return smi_environment_integer("STEPMARK_VULKAN_TIMEOUT", 1, INT32_MAX, &gpu->timeout_seconds);
}

sm_status smi_gpu_open(smi_gpu *gpu, uint32_t index) {
    *gpu = (smi_gpu){.vk = &gpu->driver.vk,
                     .queue_lock = PTHREAD_MUTEX_INITIALIZER,
                     .timeout_seconds = SMI_MAX_VULKAN_WAIT_SECONDS,
                     .memory_mib = INT32_MAX};
    SMI_TRY(read_settings(gpu));
    SMI_TRY(smi_driver_open(&gpu->driver, SMI_VULKAN_LOADER, gpu->checks));
    SMI_TRY(smi_adapter_find(&gpu->driver, index, &gpu->adapter));
    if (gpu->is_minimal)
        smi_adapter_restrict(&gpu->adapter);
    SMI_TRY(smi_adapter_open(&gpu->driver, &gpu->adapter, &gpu->device));
    gpu->vk->GetDeviceQueue(gpu->device, gpu->adapter.family, 0, &gpu->queue);
    return SM_OK;
}

void smi_gpu_close(smi_gpu *gpu) {
    if (gpu->is_hung)
        return;
    if (gpu->device)
        gpu->vk->DestroyDevice(gpu->device, NULL);
    smi_driver_close(&gpu->driver);
}

sm_status smi_gpu_check(smi_gpu *gpu, VkResult result, const char *purpose) {
    if (result == VK_ERROR_DEVICE_LOST)
        gpu->is_lost = true;
    if (gpu->driver.complaints > 0)
        return smi_fail(SM_ERROR_INTERNAL, "could not %s: Vulkan validation failed; see stderr",
                        purpose);
    return smi_vulkan_status(gpu->is_lost ? VK_ERROR_DEVICE_LOST : result, purpose);
}

sm_status smi_batch_create(smi_gpu *gpu, uint32_t count, smi_batch *batch) {
    *batch = (smi_batch){count, smi_allocate(count, sizeof(VkCommandBuffer)),
                         smi_allocate(count, sizeof *batch->submissions)};
    if (!batch->buffers || !batch->submissions)
        return SM_ERROR_MEMORY;
    for (uint32_t i = 0; i < count; i++)
        batch->submissions[i] =
            (VkSubmitInfo){VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1,
                           .pCommandBuffers = &batch->buffers[i]};
    VkFenceCreateInfo fence = {VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    SMI_TRY(smi_gpu_check(gpu,
                          SMI_VULKAN_MAKE(gpu->vk->CreateFence, gpu->device, &fence, &batch->fence),
                          "make a fence"));
    VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                    .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                    .queueFamilyIndex = gpu->adapter.family};
    SMI_TRY(smi_gpu_check(
        gpu, SMI_VULKAN_MAKE(gpu->vk->CreateCommandPool, gpu->device, &pool, &batch->pool),
        "make a command pool"));
    VkCommandBufferAllocateInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                        .commandPool = batch->pool, .commandBufferCount = count};
    return smi_gpu_check(gpu, gpu->vk->AllocateCommandBuffers(gpu->device, &info, batch->buffers),
                         "make command buffers");
}

void smi_batch_free(smi_gpu *gpu, smi_batch *batch) {
    if (batch->pool && !gpu->is_hung)
        gpu->vk->DestroyCommandPool(gpu->device, batch->pool, NULL);
    if (batch->fence && !gpu->is_hung)
        gpu->vk->DestroyFence(gpu->device, batch->fence, NULL);
    smi_free(batch->buffers);
    smi_free(batch->submissions);
}

sm_status smi_batch_run(smi_gpu *gpu, const smi_batch *batch) {
    SMI_TRY(smi_gpu_check(gpu, VK_SUCCESS, "submit work"));
    SMI_TRY(smi_gpu_check(gpu, gpu->vk->ResetFences(gpu->device, 1, &batch->fence), "submit work"));
    pthread_mutex_lock(&gpu->queue_lock);
    VkResult result =
        gpu->vk->QueueSubmit(gpu->queue, batch->count, batch->submissions, batch->fence);
    pthread_mutex_unlock(&gpu->queue_lock);
    if (result != VK_SUCCESS)
        return smi_gpu_check(gpu, result, "submit work");
    result = gpu->vk->WaitForFences(gpu->device, 1, &batch->fence, VK_TRUE,
                                    (uint64_t)gpu->timeout_seconds * 1000000000);
    if (result != VK_SUCCESS && result != VK_ERROR_DEVICE_LOST)
        gpu->is_lost = gpu->is_hung = true;
    if (result == VK_TIMEOUT)
        return smi_fail(SM_ERROR_DEVICE,
                        "the Vulkan device did not finish in %" PRId64
                        " seconds (STEPMARK_VULKAN_TIMEOUT), and counts as lost",
                        gpu->timeout_seconds);
    return smi_gpu_check(gpu, result, "finish work");
}

sm_status smi_commands_begin(smi_gpu *gpu, VkCommandBuffer commands) {
    VkCommandBufferBeginInfo info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    return smi_gpu_check(gpu, gpu->vk->BeginCommandBuffer(commands, &info), "record commands");
}

sm_status smi_commands_end(smi_gpu *gpu, VkCommandBuffer commands) {
    return smi_gpu_check(gpu, gpu->vk->EndCommandBuffer(commands), "record commands");
}

void smi_commands_barrier(const smi_gpu *gpu, VkCommandBuffer commands, bool for_host) {
    VkPipelineStageFlags stages =
        VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
    VkAccessFlags writes = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
    VkAccessFlags reads = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;
    VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, .srcAccessMask = writes,
                               .dstAccessMask =
                                   reads | writes | (for_host ? VK_ACCESS_HOST_READ_BIT : 0)};
    gpu->vk->CmdPipelineBarrier(commands, stages,
                                stages | (for_host ? VK_PIPELINE_STAGE_HOST_BIT : 0), 0, 1,
                                &barrier, 0, NULL, 0, NULL);
}
