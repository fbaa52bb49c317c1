/* Tests whether the driver really fuses a multiply-add, for which Vulkan has no query. A driver
 * may split the Fma instruction into a product and a sum, and Mesa's does so for AMD GPUs before
 * RDNA 2. */
#include "lower/vulkan/runtime/device.h"
#include "lower/vulkan/spirv/array.h"

/* The square of the first is 1 + 2^-11 + 2^-24, whose last term is lost in rounding. */
#define FACTOR 0x1.001p0
#define ADDEND (-0x1.002p0)

/* The shader's parameters, and then its result. */
typedef struct {
    uint64_t factor, addend, address;
    float result;
} exchange;

static smi_term real_parameter(smi_shader *shader) {
    return AS(CAST(smi_shader_parameter(shader, (smi_parameter){0}), SM_U32), SM_F32);
}

static sm_status write_shader(const smi_spirv_target *target, smi_stage *stage) {
    smi_shader shader;
    smi_shader_begin(&shader, target, SM_U32);
    smi_term factor = real_parameter(&shader), addend = real_parameter(&shader);
    IF(EQUAL(shader.thread, 0)) {
        smi_array_store((smi_array){{SMI_PARAMETER_SCRATCH}, SM_F32}, shader.thread,
                        MULTIPLY_ADD(factor, factor, addend));
    }
    return smi_shader_finish(&shader, 1, stage);
}

static sm_status run(smi_vulkan_device *device, const smi_pipeline *pipeline,
                     const smi_range *range, float *result) {
    smi_gpu *gpu = &device->gpu;
    VkDeviceAddress address = smi_range_address(range);
    exchange *shared = smi_range_mapping(range);
    *shared = (exchange){smi_bits_from_double(SM_F32, FACTOR), smi_bits_from_double(SM_F32, ADDEND),
                         address + offsetof(exchange, result), -1};
    VkCommandBuffer commands = device->transfer.buffers[0];
    SMI_TRY(smi_commands_begin(gpu, commands));
    smi_commands_dispatch(&device->pipelines, commands, pipeline, (smi_push_constants){address}, 1);
    smi_commands_barrier(gpu, commands, true);
    SMI_TRY(smi_commands_end(gpu, commands));
    SMI_TRY(smi_batch_run(gpu, &device->transfer));
    *result = shared->result;
    return SM_OK;
}

sm_status smi_vulkan_probe(smi_vulkan_device *device) {
    smi_spirv_target *target = &device->gpu.adapter.target;
    smi_stage stage;
    SMI_TRY(write_shader(target, &stage));
    smi_pipeline *pipeline = NULL;
    smi_range *range = NULL;
    float result = 0;
    size_t bytes = 0;
    sm_status status = smi_pipelines_acquire(&device->pipelines, &stage, &pipeline, &bytes);
    if (status == SM_OK)
        status = smi_heap_allocate(&device->visible, sizeof(exchange), &range);
    if (status == SM_OK)
        status = run(device, pipeline, range, &result);
    smi_heap_release(&device->visible, range);
    smi_pipelines_release(&device->pipelines, pipeline);
    smi_stage_free(&stage);
    if (status == SM_OK && result != 0 && result != 0x1p-24F)
        return smi_fail(SM_ERROR_DEVICE, "the Vulkan device gave %g for a first, simple kernel",
                        (double)result);
    target->fuses = result != 0;
    return status;
}
