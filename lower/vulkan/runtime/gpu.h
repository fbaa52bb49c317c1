/* An open Vulkan device and its one queue, which any thread may submit to. */
#ifndef SMI_LOWER_VULKAN_RUNTIME_GPU_H
#define SMI_LOWER_VULKAN_RUNTIME_GPU_H

#include "lower/vulkan/runtime/driver.h"

#include <pthread.h>

typedef struct {
    smi_driver driver;
    const smi_vulkan_functions *vk;
    smi_adapter adapter;
    VkDevice device;
    VkQueue queue;
    pthread_mutex_t queue_lock;
    /* From the environment; docs/vulkan.md has their meanings. */
    int64_t checks, is_minimal, timeout_seconds, memory_mib;
    atomic_bool is_lost;
    atomic_bool is_hung; /* lost with work still running, so its objects are never destroyed */
} smi_gpu;

/* `gpu` must not move, and must be closed even if this fails. */
sm_status smi_gpu_open(smi_gpu *gpu, uint32_t index);
void smi_gpu_close(smi_gpu *gpu);

/* As smi_vulkan_status. It also fails once the device is lost, or validation has
 * complained. */
sm_status smi_gpu_check(smi_gpu *gpu, VkResult result, const char *purpose);

/* Command buffers that are submitted together, and used by one thread at a time. */
typedef struct {
    uint32_t count;
    VkCommandBuffer *buffers;
    VkSubmitInfo *submissions; /* one for each, since drivers time submissions one by one */
    VkCommandPool pool;
    VkFence fence;
} smi_batch;

/* The batch must be freed even if this fails. A zeroed one may be. */
sm_status smi_batch_create(smi_gpu *gpu, uint32_t count, smi_batch *batch);
void smi_batch_free(smi_gpu *gpu, smi_batch *batch);

/* Returns when the work is complete, or the time limit has passed, which loses the device. */
sm_status smi_batch_run(smi_gpu *gpu, const smi_batch *batch);

sm_status smi_commands_begin(smi_gpu *gpu, VkCommandBuffer commands);
sm_status smi_commands_end(smi_gpu *gpu, VkCommandBuffer commands);

/* Orders all kernels and copies submitted before it ahead of later ones, and of the host. */
void smi_commands_barrier(const smi_gpu *gpu, VkCommandBuffer commands, bool for_host);

#endif
