/* Opens the loader and makes an instance, with the validation layer if that is asked for. */
#include "lower/vulkan/runtime/driver.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

sm_status smi_vulkan_status(VkResult result, const char *purpose) {
    if (result == VK_SUCCESS)
        return SM_OK;
    if (result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY ||
        result == VK_ERROR_TOO_MANY_OBJECTS || result == VK_ERROR_MEMORY_MAP_FAILED)
        return smi_fail(SM_ERROR_MEMORY, "could not %s: out of %s memory", purpose,
                        result == VK_ERROR_OUT_OF_HOST_MEMORY ? "host" : "device");
    if (result == VK_ERROR_DEVICE_LOST)
        return smi_fail(SM_ERROR_DEVICE, "could not %s: the Vulkan device was lost", purpose);
    return smi_fail(SM_ERROR_BACKEND, "could not %s: Vulkan error %d", purpose, (int)result);
}

VkResult smi_vulkan_zero_on_failure(VkResult result, void *handle, size_t bytes) {
    if (result != VK_SUCCESS)
        memset(handle, 0, bytes);
    return result;
}

static VKAPI_ATTR VkBool32 VKAPI_CALL complain(VkDebugUtilsMessageSeverityFlagBitsEXT severity,
                                               VkDebugUtilsMessageTypeFlagsEXT types,
                                               const VkDebugUtilsMessengerCallbackDataEXT *data,
                                               void *user) {
    (void)severity, (void)types;
    smi_driver *driver = user;
    atomic_fetch_add(&driver->complaints, 1);
    (void)fprintf(stderr, "stepmark: Vulkan validation: %s\n", data->pMessage);
    return VK_FALSE;
}

/* The loader unloads the drivers with the last instance, and Mesa's leak each time. So one idle
 * instance lasts as long as the process. */
static void keep_drivers_loaded(PFN_vkCreateInstance create) {
    static atomic_flag is_kept = ATOMIC_FLAG_INIT;
    static VkInstance keeper;
    VkInstanceCreateInfo info = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO};
    if (!atomic_flag_test_and_set(&is_kept) && create(&info, NULL, &keeper) != VK_SUCCESS)
        atomic_flag_clear(&is_kept);
}

static sm_status create_instance(smi_driver *driver, PFN_vkGetInstanceProcAddr find,
                                 bool validates) {
    const char *layer = "VK_LAYER_KHRONOS_validation";
    const char *extensions[] = {VK_EXT_DEBUG_UTILS_EXTENSION_NAME,
                                VK_EXT_VALIDATION_FEATURES_EXTENSION_NAME};
    VkValidationFeatureEnableEXT check =
        VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT;
    VkValidationFeaturesEXT checks = {VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT,
                                      .enabledValidationFeatureCount = 1,
                                      .pEnabledValidationFeatures = &check};
    VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "Stepmark",
                                     .apiVersion = VK_API_VERSION_1_3};
    VkInstanceCreateInfo info = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                 .pNext = validates ? &checks : NULL,
                                 .pApplicationInfo = &application,
                                 .enabledLayerCount = validates,
                                 .ppEnabledLayerNames = &layer,
                                 .enabledExtensionCount = validates ? SMI_COUNT(extensions) : 0,
                                 .ppEnabledExtensionNames = extensions};
    PFN_vkCreateInstance create = (PFN_vkCreateInstance)find(NULL, "vkCreateInstance");
    VkInstance instance;
    VkResult result = create ? create(&info, NULL, &instance) : VK_ERROR_INCOMPATIBLE_DRIVER;
    if (result == VK_ERROR_INCOMPATIBLE_DRIVER)
        return smi_fail(SM_ERROR_DEVICE, "no Vulkan driver is installed");
    if (result == VK_ERROR_LAYER_NOT_PRESENT)
        return smi_fail(SM_ERROR_DEVICE, "STEPMARK_VULKAN_CHECK needs %s, which is not installed",
                        layer);
    SMI_TRY(smi_vulkan_status(result, "start Vulkan"));
    driver->instance = instance;
    keep_drivers_loaded(create);
    return SM_OK;
}

static sm_status listen_to_layer(smi_driver *driver, PFN_vkGetInstanceProcAddr find) {
    VkDebugUtilsMessengerCreateInfoEXT info = {
        VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
        .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                           VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
        .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT, .pfnUserCallback = complain,
        .pUserData = driver};
    PFN_vkCreateDebugUtilsMessengerEXT create = (PFN_vkCreateDebugUtilsMessengerEXT)find(
        driver->instance, "vkCreateDebugUtilsMessengerEXT");
    driver->destroy_messenger = (PFN_vkDestroyDebugUtilsMessengerEXT)find(
        driver->instance, "vkDestroyDebugUtilsMessengerEXT");
    return smi_vulkan_status(SMI_VULKAN_MAKE(create, driver->instance, &info, &driver->messenger),
                             "listen to the validation layer");
}

sm_status smi_driver_open(smi_driver *driver, const char *loader, bool validates) {
    memset(driver, 0, sizeof *driver);
    driver->library = dlopen(loader, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    PFN_vkGetInstanceProcAddr find =
        driver->library ? (PFN_vkGetInstanceProcAddr)dlsym(driver->library, "vkGetInstanceProcAddr")
                        : NULL;
    if (!find)
        return smi_fail(SM_ERROR_DEVICE, "the Vulkan loader is not installed: %s", dlerror());
    SMI_TRY(create_instance(driver, find, validates));
    int missing = 0;
#define X(name) missing += !(driver->vk.name = (PFN_vk##name)find(driver->instance, "vk" #name));
    SMI_VULKAN_FUNCTIONS(X)
#undef X
    if (missing > 0)
        return smi_fail(SM_ERROR_DEVICE, "the Vulkan loader is older than version 1.2");
    return validates ? listen_to_layer(driver, find) : SM_OK;
}

void smi_driver_close(smi_driver *driver) {
    if (driver->messenger)
        driver->destroy_messenger(driver->instance, driver->messenger, NULL);
    if (driver->instance && driver->vk.DestroyInstance)
        driver->vk.DestroyInstance(driver->instance, NULL);
    if (driver->library)
        dlclose(driver->library);
}
