/* The Vulkan loader, opened at run time, and the physical devices that it offers. */
#ifndef SMI_LOWER_VULKAN_RUNTIME_DRIVER_H
#define SMI_LOWER_VULKAN_RUNTIME_DRIVER_H

#include "base/error.h"
#include "base/limits.h"
#include "lower/vulkan/spirv/target.h"

#include <stdatomic.h>

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#define SMI_VULKAN_LOADER "libvulkan.so.1"

/* clang-format off */
#define SMI_VULKAN_FUNCTIONS(X)                                                                    \
    X(DestroyInstance) X(EnumeratePhysicalDevices) X(GetPhysicalDeviceProperties)                  \
    X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceFeatures2)                                  \
    X(GetPhysicalDeviceMemoryProperties) X(GetPhysicalDeviceQueueFamilyProperties)                 \
    X(CreateDevice) X(DestroyDevice) X(GetDeviceQueue) X(QueueSubmit)                              \
    X(CreateFence) X(DestroyFence) X(ResetFences) X(WaitForFences)                                 \
    X(CreateBuffer) X(DestroyBuffer) X(GetBufferMemoryRequirements) X(GetBufferDeviceAddress)      \
    X(AllocateMemory) X(FreeMemory) X(BindBufferMemory) X(MapMemory)                               \
    X(CreateShaderModule) X(DestroyShaderModule) X(CreatePipelineLayout) X(DestroyPipelineLayout)  \
    X(CreatePipelineCache) X(DestroyPipelineCache) X(GetPipelineCacheData)                         \
    X(CreateComputePipelines) X(DestroyPipeline)                                                   \
    X(CreateQueryPool) X(DestroyQueryPool) X(GetQueryPoolResults)                                  \
    X(CreateCommandPool) X(DestroyCommandPool) X(AllocateCommandBuffers)                           \
    X(BeginCommandBuffer) X(EndCommandBuffer) X(CmdPipelineBarrier) X(CmdCopyBuffer)               \
    X(CmdBindPipeline) X(CmdPushConstants) X(CmdDispatch) X(CmdResetQueryPool) X(CmdWriteTimestamp)
/* clang-format on */

typedef struct {
#define X(name) PFN_vk##name name;
    SMI_VULKAN_FUNCTIONS(X)
#undef X
} smi_vulkan_functions;

/* It must not move while it is open. */
typedef struct {
    smi_vulkan_functions vk;
    void *library;
    VkInstance instance;
    VkDebugUtilsMessengerEXT messenger;
    PFN_vkDestroyDebugUtilsMessengerEXT destroy_messenger;
    atomic_int complaints; /* of the validation layer */
} smi_driver;

/* With `validates`, the validation layer is required, and writes what it finds to stderr. The
 * driver must be closed even if this fails. */
sm_status smi_driver_open(smi_driver *driver, const char *loader, bool validates);
void smi_driver_close(smi_driver *driver);

/* The status of a Vulkan call that was to do `purpose`. */
sm_status smi_vulkan_status(VkResult result, const char *purpose);

/* Calls a function that makes `*handle`. A failure leaves that undefined, so it is zeroed then. */
#define SMI_VULKAN_MAKE(function, parent, info, handle)                                            \
    smi_vulkan_zero_on_failure((function)(parent, info, NULL, handle), handle, sizeof *(handle))
VkResult smi_vulkan_zero_on_failure(VkResult result, void *handle, size_t bytes);

/* A physical device, and what the back end makes of it. */
typedef struct {
    VkPhysicalDevice handle;
    VkPhysicalDeviceProperties properties;
    VkPhysicalDeviceMemoryProperties memory;
    const char *lack; /* what keeps the back end from using it, or NULL */
    uint32_t family, timestamp_bits;
    uint32_t most_groups; /* in one dispatch */
    uint64_t largest_allocation;
    smi_spirv_target target;
} smi_adapter;

/* Adapter number `index`, where usable ones come first, and real GPUs before software. */
sm_status smi_adapter_find(const smi_driver *driver, uint32_t index, smi_adapter *adapter);

/* Lowers every limit to what Vulkan guarantees, and gives up subgroups. */
void smi_adapter_restrict(smi_adapter *adapter);

/* Makes a device with one queue, and the features that the adapter's target has. */
sm_status smi_adapter_open(const smi_driver *driver, const smi_adapter *adapter, VkDevice *device);

const char *smi_adapter_kind(const smi_adapter *adapter);

#endif
