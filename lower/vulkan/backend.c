/* The vulkan back end's table. `spirv/` writes shaders, `kernels/` says which, and `runtime/` runs
 * them. */
#include "base/float_mode.h"
#include "lower/plan/attention.h"
#include "lower/vulkan/runtime/program.h"

#include <stdio.h>

/* Drivers, and the folding of constants, expect IEEE's defaults, whatever the caller has set. A
 * driver's threads inherit them from the one that opens the device. */
static sm_status leave_driver(const smi_float_mode *callers, sm_status status) {
    smi_float_mode_restore(callers);
    return status;
}

static sm_status open_device(void *user, uint32_t index, void **device) {
    (void)user;
    smi_float_mode callers = smi_float_mode_reset();
    return leave_driver(&callers, smi_vulkan_open(index, (smi_vulkan_device **)device));
}

static void close_device(void *device) {
    smi_vulkan_close(device);
}

static sm_status allocate(void *device, size_t bytes, void **memory) {
    return smi_heap_allocate(&((smi_vulkan_device *)device)->local, bytes, (smi_range **)memory);
}

static void release(void *device, void *memory) {
    smi_heap_release(&((smi_vulkan_device *)device)->local, memory);
}

static sm_status write_memory(void *device, void *memory, size_t offset, const void *data,
                              size_t bytes) {
    return smi_vulkan_write(device, memory, offset, data, bytes);
}

static sm_status read_memory(void *device, void *memory, size_t offset, void *data, size_t bytes) {
    return smi_vulkan_read(device, memory, offset, data, bytes);
}

static bool claims(void *device, const sm_graph *graph, size_t position) {
    (void)device;
    smi_graph_node node = smi_graph_at(graph->flat, (uint32_t)position);
    return smi_custom_is_known(&node) && !smi_is_empty_attention(graph->flat, (uint32_t)position);
}

static sm_status compile(void *device, const sm_graph *graph, sm_compilation *compilation,
                         void **program) {
    smi_float_mode callers = smi_float_mode_reset();
    return leave_driver(&callers, smi_vulkan_compile(device, graph->flat, compilation,
                                                     (smi_vulkan_program **)program));
}

static sm_status execute(void *device, void *program, const sm_bindings *bindings,
                         sm_execution *execution) {
    (void)device;
    return smi_vulkan_execute(program, bindings, execution);
}

static void destroy(void *device, void *program) {
    (void)device;
    smi_vulkan_destroy(program);
}

static bool describe(void *user, uint32_t index, char *description, size_t capacity) {
    (void)user;
    smi_driver driver;
    smi_adapter adapter;
    bool exists = smi_driver_open(&driver, SMI_VULKAN_LOADER, false) == SM_OK &&
                  smi_adapter_find(&driver, index, &adapter) == SM_OK;
    smi_driver_close(&driver);
    if (exists)
        (void)snprintf(description, capacity, "%s, %s%s%s", adapter.properties.deviceName,
                       smi_adapter_kind(&adapter), adapter.lack ? "; unusable without " : "",
                       adapter.lack ? adapter.lack : "");
    return exists;
}

const sm_backend smi_vulkan_backend = {
    .size = sizeof(sm_backend),
    .name = "vulkan",
    .open = open_device,
    .close = close_device,
    .allocate = allocate,
    .release = release,
    .write = write_memory,
    .read = read_memory,
    .claims = claims,
    .compile = compile,
    .execute = execute,
    .destroy = destroy,
    .describe = describe,
    .opset = SMI_LATEST_OPSET,
};
