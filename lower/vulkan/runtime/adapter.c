/* Ranks the physical devices, and turns their features and limits into a target for kernels. */
#include "lower/vulkan/runtime/driver.h"

enum {
    MOST_ADAPTERS = 64,
    MOST_FAMILIES = 32,
    /* What every Vulkan device has. */
    LEAST_GROUP_SIZE = 128,
    LEAST_GROUPS = 65535,
    LEAST_SHARED_BYTES = 16 << 10,
    LEAST_LARGEST_ALLOCATION = 1 << 30,
    /* Lavapipe silently ends a thread's loops once they have made so many trips in all. */
    SOFTWARE_TRIPS = 65535,
};

/* It points into itself, so it must not move. */
typedef struct {
    VkPhysicalDeviceFeatures2 base;
    VkPhysicalDeviceVulkan11Features v11;
    VkPhysicalDeviceVulkan12Features v12;
    VkPhysicalDeviceVulkan13Features v13;
} features;

static bool has_v13(const smi_adapter *adapter) {
    return adapter->properties.apiVersion >= VK_API_VERSION_1_3;
}

static void chain_features(features *all, const smi_adapter *adapter) {
    *all = (features){{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &all->v11},
                      {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, &all->v12},
                      {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
                       has_v13(adapter) ? &all->v13 : NULL},
                      {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES}};
}

static bool find_family(const smi_driver *driver, smi_adapter *adapter) {
    VkQueueFamilyProperties families[MOST_FAMILIES];
    uint32_t count = MOST_FAMILIES;
    driver->vk.GetPhysicalDeviceQueueFamilyProperties(adapter->handle, &count, families);
    for (adapter->family = 0; adapter->family < count; adapter->family++) {
        adapter->timestamp_bits = families[adapter->family].timestampValidBits;
        if (families[adapter->family].queueFlags & VK_QUEUE_COMPUTE_BIT)
            return true;
    }
    return false;
}

static void read_limits(const smi_driver *driver, smi_adapter *adapter, const features *has) {
    VkPhysicalDeviceVulkan13Properties v13 = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES, .maxBufferSize = UINT64_MAX};
    VkPhysicalDeviceVulkan12Properties v12 = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES, has_v13(adapter) ? &v13 : NULL};
    VkPhysicalDeviceVulkan11Properties v11 = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES, &v12};
    VkPhysicalDeviceProperties2 all = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &v11};
    driver->vk.GetPhysicalDeviceProperties2(adapter->handle, &all);
    const VkPhysicalDeviceLimits *limits = &all.properties.limits;
    uint32_t threads =
        SMI_MIN(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0]);
    int group_size = threads >= 2 * LEAST_GROUP_SIZE ? 2 * LEAST_GROUP_SIZE : LEAST_GROUP_SIZE;
    bool shuffles = has->v13.computeFullSubgroups &&
                    (v11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) &&
                    (v11.subgroupSupportedStages & VK_SHADER_STAGE_COMPUTE_BIT);
    bool is_software = all.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
    adapter->most_groups = limits->maxComputeWorkGroupCount[0];
    adapter->largest_allocation = SMI_MIN(v11.maxMemoryAllocationSize, v13.maxBufferSize);
    adapter->target = (smi_spirv_target){
        .group_size = group_size,
        .subgroup_size = shuffles ? (int)v11.subgroupSize : 0,
        .shared_bytes = limits->maxComputeSharedMemorySize,
        .most_trips = is_software ? SOFTWARE_TRIPS : 0,
        .has_f64 = has->base.features.shaderFloat64,
        .has_8_bit_storage = has->v12.storageBuffer8BitAccess,
        .has_16_bit_storage = has->v11.storageBuffer16BitAccess,
        .keeps_specials = {v12.shaderSignedZeroInfNanPreserveFloat32,
                           v12.shaderSignedZeroInfNanPreserveFloat64},
        .keeps_subnormals = {v12.shaderDenormPreserveFloat32, v12.shaderDenormPreserveFloat64},
        .rounds_to_even = {v12.shaderRoundingModeRTEFloat32, v12.shaderRoundingModeRTEFloat64},
        /* Vulkan has no query for these. GPUs have a fused multiply-add and divide by an
         * estimate, and software drivers do the opposite. probe.c tests the first guess when the
         * device opens. */
        .fuses = !is_software,
        .divides_exactly = is_software,
        .unrolls = !is_software};
}

/* Returns what the adapter lacks. */
static const char *examine(const smi_driver *driver, smi_adapter *adapter) {
    driver->vk.GetPhysicalDeviceProperties(adapter->handle, &adapter->properties);
    if (adapter->properties.apiVersion < VK_API_VERSION_1_2)
        return "Vulkan 1.2";
    features has;
    chain_features(&has, adapter);
    driver->vk.GetPhysicalDeviceFeatures2(adapter->handle, &has.base);
    driver->vk.GetPhysicalDeviceMemoryProperties(adapter->handle, &adapter->memory);
    read_limits(driver, adapter, &has);
    if (!has.v12.bufferDeviceAddress)
        return "bufferDeviceAddress";
    if (!has.base.features.shaderInt64)
        return "shaderInt64";
    return find_family(driver, adapter) ? NULL : "a compute queue";
}

/* In order of preference. */
static const struct {
    VkPhysicalDeviceType type;
    const char *name;
} kinds[] = {{VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, "discrete GPU"},
             {VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU, "integrated GPU"},
             {VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU, "virtual GPU"},
             {VK_PHYSICAL_DEVICE_TYPE_CPU, "software"},
             {VK_PHYSICAL_DEVICE_TYPE_OTHER, "other"}};

static size_t kind_of(const smi_adapter *adapter) {
    size_t kind = 0;
    while (kind + 1 < SMI_COUNT(kinds) && kinds[kind].type != adapter->properties.deviceType)
        kind++;
    return kind;
}

const char *smi_adapter_kind(const smi_adapter *adapter) {
    return kinds[kind_of(adapter)].name;
}

sm_status smi_adapter_find(const smi_driver *driver, uint32_t index, smi_adapter *adapter) {
    VkPhysicalDevice handles[MOST_ADAPTERS];
    size_t ranks[MOST_ADAPTERS];
    uint32_t count = MOST_ADAPTERS;
    if (driver->vk.EnumeratePhysicalDevices(driver->instance, &count, handles) < 0 || count == 0)
        return smi_fail(SM_ERROR_DEVICE, "no Vulkan driver has found a device");
    for (uint32_t i = 0; i < count; i++) {
        *adapter = (smi_adapter){handles[i]};
        ranks[i] = examine(driver, adapter) ? SMI_COUNT(kinds) : kind_of(adapter);
    }
    uint32_t passed = 0;
    for (size_t rank = 0; rank <= SMI_COUNT(kinds); rank++) {
        for (uint32_t i = 0; i < count; i++) {
            if (ranks[i] != rank || passed++ < index)
                continue;
            *adapter = (smi_adapter){handles[i]};
            adapter->lack = examine(driver, adapter);
            return SM_OK;
        }
    }
    return smi_fail(SM_ERROR_DEVICE, "there is no Vulkan device %u; the last is vulkan:%u", index,
                    count - 1);
}

void smi_adapter_restrict(smi_adapter *adapter) {
    adapter->most_groups = LEAST_GROUPS;
    adapter->largest_allocation = LEAST_LARGEST_ALLOCATION;
    adapter->target.group_size = LEAST_GROUP_SIZE;
    adapter->target.shared_bytes = LEAST_SHARED_BYTES;
    adapter->target.subgroup_size = 0;
    adapter->target.wide_indices = true;
}

sm_status smi_adapter_open(const smi_driver *driver, const smi_adapter *adapter, VkDevice *device) {
    if (adapter->lack)
        return smi_fail(SM_ERROR_UNSUPPORTED, "the Vulkan device %s lacks %s",
                        adapter->properties.deviceName, adapter->lack);
    features used;
    chain_features(&used, adapter);
    used.base.features.shaderInt64 = used.v12.bufferDeviceAddress = VK_TRUE;
    used.base.features.shaderFloat64 = adapter->target.has_f64;
    used.v11.storageBuffer16BitAccess = adapter->target.has_16_bit_storage;
    used.v12.storageBuffer8BitAccess = adapter->target.has_8_bit_storage;
    used.v13.computeFullSubgroups = adapter->target.subgroup_size > 0;
    float priority = 1;
    VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                     .queueFamilyIndex = adapter->family, .queueCount = 1,
                                     .pQueuePriorities = &priority};
    VkDeviceCreateInfo info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, &used.base,
                               .queueCreateInfoCount = 1, .pQueueCreateInfos = &queue};
    return smi_vulkan_status(
        SMI_VULKAN_MAKE(driver->vk.CreateDevice, adapter->handle, &info, device),
        "open the Vulkan device");
}
