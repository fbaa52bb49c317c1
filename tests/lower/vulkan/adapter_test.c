/* The choice among physical devices, and the reading of their limits, on a made-up driver. */
#include "lower/vulkan/runtime/driver.h"
#include "tests/support/support.h"

#include <string.h>

typedef struct {
    const char *name;
    VkPhysicalDeviceType type;
    uint32_t version;
    bool has_addresses;
} model;

static model models[] = {
    {"software", VK_PHYSICAL_DEVICE_TYPE_CPU, VK_API_VERSION_1_3, true},
    {"old", VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, VK_API_VERSION_1_1, true},
    {"integrated", VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU, VK_API_VERSION_1_2, true},
    {"plain", VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, VK_API_VERSION_1_3, false},
    {"discrete", VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, VK_API_VERSION_1_3, true},
};

static VKAPI_ATTR VkResult VKAPI_CALL enumerate(VkInstance instance, uint32_t *count,
                                                VkPhysicalDevice *handles) {
    (void)instance;
    for (*count = 0; *count < SMI_COUNT(models); ++*count)
        handles[*count] = (VkPhysicalDevice)&models[*count];
    return VK_SUCCESS;
}

static VKAPI_ATTR void VKAPI_CALL get_properties(VkPhysicalDevice handle,
                                                 VkPhysicalDeviceProperties *properties) {
    const model *own = (const model *)handle;
    *properties = (VkPhysicalDeviceProperties){
        own->version, .deviceType = own->type,
        .limits = {.maxComputeWorkGroupInvocations = 1024, .maxComputeWorkGroupSize = {192}}};
    memcpy(properties->deviceName, own->name, strlen(own->name));
}

static VKAPI_ATTR void VKAPI_CALL get_all_properties(VkPhysicalDevice handle,
                                                     VkPhysicalDeviceProperties2 *all) {
    get_properties(handle, &all->properties);
    VkPhysicalDeviceVulkan11Properties *v11 = all->pNext;
    v11->maxMemoryAllocationSize = UINT64_C(8) << 30;
    v11->subgroupSize = 64;
    v11->subgroupSupportedOperations = VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
    v11->subgroupSupportedStages = VK_SHADER_STAGE_COMPUTE_BIT;
    VkPhysicalDeviceVulkan13Properties *v13 =
        ((VkPhysicalDeviceVulkan12Properties *)v11->pNext)->pNext;
    if (v13)
        v13->maxBufferSize = UINT64_C(2) << 30;
}

static VKAPI_ATTR void VKAPI_CALL get_features(VkPhysicalDevice handle,
                                               VkPhysicalDeviceFeatures2 *all) {
    all->features.shaderInt64 = VK_TRUE;
    VkPhysicalDeviceVulkan12Features *v12 = ((VkPhysicalDeviceVulkan11Features *)all->pNext)->pNext;
    v12->bufferDeviceAddress = ((const model *)handle)->has_addresses;
    if (v12->pNext)
        ((VkPhysicalDeviceVulkan13Features *)v12->pNext)->computeFullSubgroups = VK_TRUE;
}

static VKAPI_ATTR void VKAPI_CALL get_memory(VkPhysicalDevice handle,
                                             VkPhysicalDeviceMemoryProperties *memory) {
    (void)handle, (void)memory;
}

static VKAPI_ATTR void VKAPI_CALL get_families(VkPhysicalDevice handle, uint32_t *count,
                                               VkQueueFamilyProperties *families) {
    (void)handle;
    families[0] = (VkQueueFamilyProperties){VK_QUEUE_TRANSFER_BIT, 1, 0};
    families[1] = (VkQueueFamilyProperties){VK_QUEUE_COMPUTE_BIT, 1, 36};
    *count = 2;
}

static const smi_driver driver = {{.EnumeratePhysicalDevices = enumerate,
                                   .GetPhysicalDeviceProperties = get_properties,
                                   .GetPhysicalDeviceProperties2 = get_all_properties,
                                   .GetPhysicalDeviceFeatures2 = get_features,
                                   .GetPhysicalDeviceMemoryProperties = get_memory,
                                   .GetPhysicalDeviceQueueFamilyProperties = get_families}};

static smi_adapter find(uint32_t index) {
    smi_adapter adapter;
    cr_assert_eq(smi_adapter_find(&driver, index, &adapter), SM_OK);
    return adapter;
}

Test(vulkan_adapters, gpus_come_before_software_and_unusable_ones_last) {
    const char *names[] = {"discrete", "integrated", "software", "old", "plain"};
    for (uint32_t i = 0; i < SMI_COUNT(names); i++) {
        smi_adapter adapter = find(i);
        cr_expect_str_eq(adapter.properties.deviceName, names[i]);
    }
    smi_adapter plain = find(4);
    VkDevice device;
    cr_expect_eq(smi_adapter_open(&driver, &plain, &device), SM_ERROR_UNSUPPORTED);
    cr_expect(strstr(smi_error_text(), "plain lacks bufferDeviceAddress"));
}

Test(vulkan_adapters, the_target_keeps_within_what_each_version_reports) {
    smi_adapter newer = find(0), older = find(1);
    cr_expect(newer.family == 1 && newer.timestamp_bits == 36 && newer.target.group_size == 128);
    cr_expect(newer.largest_allocation >> 30 == 2 && newer.target.subgroup_size == 64);
    cr_expect(older.largest_allocation >> 30 == 8 && older.target.subgroup_size == 0);
}
