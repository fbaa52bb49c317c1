/* Timestamps around each step, written only while a profile is recording, since they keep a GPU
 * from overlapping independent kernels. */
#include "lower/vulkan/runtime/program.h"

sm_status smi_timing_switch(smi_vulkan_program *program, bool is_timed) {
    smi_gpu *gpu = &program->device->gpu;
    if (is_timed == program->is_timed || gpu->adapter.timestamp_bits == 0)
        return SM_OK;
    if (!program->timestamps) {
        VkQueryPoolCreateInfo info = {VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                      .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                      .queryCount = 2 * (uint32_t)program->steps.count};
        SMI_TRY(smi_gpu_check(
            gpu,
            SMI_VULKAN_MAKE(gpu->vk->CreateQueryPool, gpu->device, &info, &program->timestamps),
            "make a pool of timestamps"));
    }
    program->is_timed = is_timed;
    for (size_t i = 0; i < program->segments.count; i++)
        program->segments.items[i].is_recorded = false;
    return SM_OK;
}

static sm_event_info describe(const smi_vulkan_program *program, size_t number) {
    const smi_step *step = &program->steps.items[number];
    if (!step->pipeline)
        return (sm_event_info){sizeof(sm_event_info), "copy", .dispatch_id = number};
    uint32_t threads = (uint32_t)program->device->gpu.adapter.target.group_size;
    return (sm_event_info){.size = sizeof(sm_event_info),
                           .kernel = program->plan->commands[step->command].kernel_number,
                           .dispatch_id = number,
                           .global_size = {step->groups * threads, 1, 1},
                           .local_size = {threads, 1, 1}};
}

/* The counter wraps at its valid bits, and the period is in general not whole. */
static uint64_t nanoseconds_between(const smi_adapter *adapter, uint64_t first, uint64_t last) {
    uint64_t ticks = (last - first) & (UINT64_MAX >> (64 - adapter->timestamp_bits));
    return (uint64_t)((double)ticks * (double)adapter->properties.limits.timestampPeriod);
}

sm_status smi_timing_report(const smi_vulkan_program *program, const smi_binding *slots,
                            uint64_t start, sm_execution *execution) {
    smi_gpu *gpu = &program->device->gpu;
    uint64_t first = 0;
    for (size_t number = 0; number < program->steps.count; number++) {
        uint64_t times[2] = {0}; /* stay so on a queue that has no timestamps */
        if (program->is_timed) {
            VkResult result = gpu->vk->GetQueryPoolResults(
                gpu->device, program->timestamps, 2 * (uint32_t)number, 2, sizeof times, times,
                sizeof *times, VK_QUERY_RESULT_64_BIT);
            SMI_TRY(smi_gpu_check(gpu, result, "read timestamps"));
            first = number == 0 ? times[0] : first;
            for (int i = 0; i < 2; i++)
                times[i] = nanoseconds_between(&gpu->adapter, first, times[i]);
        }
        sm_event_info info = describe(program, number);
        if (!smi_step_is_idle(program, &program->steps.items[number], slots))
            sm_tracer_record(execution->tracer, &info, start + times[0], start + times[1]);
    }
    return SM_OK;
}
