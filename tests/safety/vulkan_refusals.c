/* Replaces the entries of a device's function table that make something, and so take memory. */
#include "tests/safety/vulkan_refusals.h"

#include "device_arena/device.h"
#include "lower/vulkan/runtime/device.h"
#include "tests/safety/interposer.h"

static smi_vulkan_functions real;

#define IF_GRANTED(call) (test_is_granted() ? (call) : VK_ERROR_OUT_OF_DEVICE_MEMORY)

/* Those that have one signature: the name, what it is given, and what it makes. */
#define MAKERS(X)                                                                                  \
    X(AllocateMemory, VkMemoryAllocateInfo, VkDeviceMemory)                                        \
    X(CreateBuffer, VkBufferCreateInfo, VkBuffer)                                                  \
    X(CreateCommandPool, VkCommandPoolCreateInfo, VkCommandPool)                                   \
    X(CreateFence, VkFenceCreateInfo, VkFence)                                                     \
    X(CreateQueryPool, VkQueryPoolCreateInfo, VkQueryPool)                                         \
    X(CreateShaderModule, VkShaderModuleCreateInfo, VkShaderModule)

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types. */
#define X(name, given, made)                                                                       \
    static VKAPI_ATTR VkResult VKAPI_CALL name(VkDevice device, const given *info,                 \
                                               const VkAllocationCallbacks *host, made *handle) {  \
        return IF_GRANTED(real.name(device, info, host, handle));                                  \
    }
MAKERS(X)
#undef X
/* NOLINTEND(bugprone-macro-parentheses) */

static VKAPI_ATTR VkResult VKAPI_CALL allocate_commands(VkDevice device,
                                                        const VkCommandBufferAllocateInfo *info,
                                                        VkCommandBuffer *buffers) {
    return IF_GRANTED(real.AllocateCommandBuffers(device, info, buffers));
}

static VKAPI_ATTR VkResult VKAPI_CALL create_pipelines(VkDevice device, VkPipelineCache cache,
                                                       uint32_t count,
                                                       const VkComputePipelineCreateInfo *infos,
                                                       const VkAllocationCallbacks *host,
                                                       VkPipeline *pipelines) {
    *pipelines = VK_NULL_HANDLE;
    return IF_GRANTED(real.CreateComputePipelines(device, cache, count, infos, host, pipelines));
}

static VKAPI_ATTR VkResult VKAPI_CALL bind_memory(VkDevice device, VkBuffer buffer,
                                                  VkDeviceMemory memory, VkDeviceSize offset) {
    return IF_GRANTED(real.BindBufferMemory(device, buffer, memory, offset));
}

static VKAPI_ATTR VkResult VKAPI_CALL map_memory(VkDevice device, VkDeviceMemory memory,
                                                 VkDeviceSize offset, VkDeviceSize bytes,
                                                 VkMemoryMapFlags flags, void **data) {
    return IF_GRANTED(real.MapMemory(device, memory, offset, bytes, flags, data));
}

void test_interpose_on_vulkan(sm_device *device) {
    smi_vulkan_functions *table =
        &((smi_vulkan_device *)device->runtime.target.device)->gpu.driver.vk;
    real = *table;
#define X(name, given, made) table->name = name;
    MAKERS(X)
#undef X
    table->AllocateCommandBuffers = allocate_commands;
    table->CreateComputePipelines = create_pipelines;
    table->BindBufferMemory = bind_memory;
    table->MapMemory = map_memory;
}
