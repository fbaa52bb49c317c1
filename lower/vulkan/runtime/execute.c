/* Runs a program: updates its table, records the segments that need it, and submits them all. */
#include "lower/vulkan/runtime/program.h"

static const smi_binding *argument_of(const smi_vulkan_program *program, uint32_t command,
                                      uint32_t argument, const smi_binding *slots) {
    return &slots[program->plan->commands[command].arguments[argument].slot];
}

bool smi_step_is_idle(const smi_vulkan_program *program, const smi_step *step,
                      const smi_binding *slots) {
    if (step->pipeline)
        return false;
    const smi_binding *from = argument_of(program, step->command, 0, slots);
    const smi_binding *to = argument_of(program, step->command, 1, slots);
    return from->memory == to->memory && from->offset == to->offset;
}

/* Returns how many of the command's addresses have changed. */
static int64_t bind_command(smi_vulkan_program *program, uint32_t command, const smi_binding *slots,
                            const sm_buffer *workspace) {
    const smi_command_start *start = &program->starts[command];
    if (start->step == start[1].step)
        return 0;
    const smi_step *step = &program->steps.items[start->step];
    if (!step->pipeline)
        program->segments.items[step->segment].is_recorded = false;
    uint64_t *values = smi_range_mapping(program->host_table);
    int64_t written = 0;
    for (size_t i = start->entry; i < start[1].entry; i++) {
        const smi_parameter *entry = &program->entries.items[i];
        smi_binding place = {.memory = workspace->memory, .offset = program->scratch_offset};
        if (entry->kind == SMI_PARAMETER_ARGUMENT)
            place = *argument_of(program, command, entry->number, slots);
        else if (entry->kind != SMI_PARAMETER_SCRATCH)
            continue;
        uint64_t address = smi_range_address(place.memory) + place.offset + (uint64_t)entry->value;
        written += values[i] != address;
        values[i] = address;
    }
    return written;
}

static void update_table(smi_vulkan_program *program, const sm_bindings *bindings,
                         const smi_rebinding *moved, smi_counters *counters) {
    int64_t written = 0;
    for (uint32_t i = 0; i < moved->command_count; i++)
        written += bind_command(program, moved->commands[i], moved->slots, &bindings->workspace);
    if (program->workspace_id != bindings->workspace.id)
        for (uint32_t command = 0; command < program->plan->command_count; command++)
            if (program->starts[command].uses_scratch)
                written += bind_command(program, command, moved->slots, &bindings->workspace);
    program->workspace_id = bindings->workspace.id;
    smi_counter_add(counters, SMI_COUNTER_BINDINGS_WRITTEN, written);

    uint64_t *values = smi_range_mapping(program->host_table);
    for (size_t i = 0; i < program->scalar_entries.count; i++) {
        size_t entry = program->scalar_entries.items[i];
        values[entry] = bindings->scalars[program->entries.items[entry].number];
    }
}

static void record_timestamp(const smi_vulkan_program *program, VkCommandBuffer commands,
                             size_t query) {
    if (program->is_timed)
        program->device->gpu.vk->CmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT,
                                                   program->timestamps, (uint32_t)query);
}

static void record_step(const smi_vulkan_program *program, VkCommandBuffer commands, size_t number,
                        const smi_binding *slots) {
    const smi_gpu *gpu = &program->device->gpu;
    const smi_step *step = &program->steps.items[number];
    if (step->waits)
        smi_commands_barrier(gpu, commands, false);
    record_timestamp(program, commands, 2 * number);
    if (step->pipeline) {
        smi_push_constants pushed = {smi_range_address(program->table) +
                                         step->first_entry * sizeof(uint64_t),
                                     (uint64_t)step->first_group};
        smi_commands_dispatch(&program->device->pipelines, commands, step->pipeline, pushed,
                              step->groups);
    } else if (!smi_step_is_idle(program, step, slots)) {
        const smi_binding *from = argument_of(program, step->command, 0, slots);
        const smi_binding *to = argument_of(program, step->command, 1, slots);
        smi_commands_copy(gpu, commands, to->memory, to->offset, from->memory, from->offset,
                          to->bytes);
    }
    record_timestamp(program, commands, 2 * number + 1);
}

/* The first segment brings the table to the device. The last brings the fault word back, and so
 * does one before a host call, which may ask about it. */
static sm_status record_segment(const smi_vulkan_program *program, size_t number,
                                const smi_binding *slots) {
    smi_gpu *gpu = &program->device->gpu;
    VkCommandBuffer commands = program->batch.buffers[number];
    const smi_segment *segment = &program->segments.items[number];
    bool is_last = number + 1 == program->segments.count;
    size_t end = is_last ? program->steps.count : segment[1].first_step;
    size_t table_bytes = program->entries.count * sizeof(uint64_t);
    SMI_TRY(smi_commands_begin(gpu, commands));
    if (number == 0) {
        if (program->is_timed)
            gpu->vk->CmdResetQueryPool(commands, program->timestamps, 0,
                                       2 * (uint32_t)program->steps.count);
        /* Whatever was submitted earlier has ended with a barrier. */
        smi_commands_copy(gpu, commands, program->table, 0, program->host_table, 0, table_bytes);
        smi_commands_barrier(gpu, commands, false);
    }
    for (size_t step = segment->first_step; step < end; step++)
        record_step(program, commands, step, slots);
    if (is_last || segment->precedes_host) {
        smi_commands_barrier(gpu, commands, false);
        smi_commands_copy(gpu, commands, program->host_table, table_bytes, program->table,
                          SMI_FAULT_ENTRY, sizeof(uint64_t));
        smi_commands_barrier(gpu, commands, true);
    }
    return smi_commands_end(gpu, commands);
}

static sm_status record(smi_vulkan_program *program, const smi_binding *slots,
                        smi_counters *counters) {
    for (size_t number = 0; number < program->segments.count; number++) {
        if (program->segments.items[number].is_recorded)
            continue;
        SMI_TRY(record_segment(program, number, slots));
        program->segments.items[number].is_recorded = true;
        smi_counter_add(counters, SMI_COUNTER_SEGMENTS_RECORDED, 1);
    }
    return SM_OK;
}

static void count_copies(const smi_vulkan_program *program, const smi_binding *slots,
                         sm_execution *execution) {
    for (size_t i = 0; i < program->steps.count; i++) {
        const smi_step *step = &program->steps.items[i];
        if (!step->pipeline && !smi_step_is_idle(program, step, slots))
            smi_counter_add(execution->counters, SMI_COUNTER_BYTES_COPIED,
                            (int64_t)argument_of(program, step->command, 1, slots)->bytes);
    }
}

sm_status smi_vulkan_execute(smi_vulkan_program *program, const sm_bindings *bindings,
                             sm_execution *execution) {
    smi_gpu *gpu = &program->device->gpu;
    SMI_TRY(smi_gpu_check(gpu, VK_SUCCESS, "run"));
    smi_rebinding moved = smi_binder_prepare(program->binder, bindings);
    if (program->steps.count == 0) {
        smi_binder_commit(program->binder, execution);
        return smi_vulkan_submit(program, moved.slots, execution);
    }
    if (gpu->checks)
        SMI_TRY(smi_vulkan_check_hazards(program, moved.slots));
    SMI_TRY(smi_timing_switch(program, execution->tracer != NULL));
    update_table(program, bindings, &moved, execution->counters);
    SMI_TRY(record(program, moved.slots, execution->counters));
    smi_binder_commit(program->binder, execution);

    uint64_t start = sm_tracer_now();
    SMI_TRY(smi_vulkan_submit(program, moved.slots, execution));
    count_copies(program, moved.slots, execution);
    return execution->tracer ? smi_timing_report(program, moved.slots, start, execution) : SM_OK;
}
