/* Custom ops, whose kernels are host code. A run pauses at each: the segments before it finish, its
 * operands are staged to the host, and its result is staged back. */
#include "lower/plan/host_kernel.h"
#include "lower/vulkan/runtime/program.h"

static size_t staged_bytes(const smi_plan *plan, smi_argument argument) {
    return smi_round_up(plan->slots[argument.slot].bytes, SMI_ALIGNMENT);
}

sm_status smi_host_call_add(smi_vulkan_program *program, uint32_t number) {
    const smi_command *command = &program->plan->commands[number];
    size_t bytes = smi_host_kernel_scratch_bytes(command->kernel);
    for (uint32_t i = 0; i < command->argument_count; i++)
        bytes += staged_bytes(program->plan, command->arguments[i]);
    program->host_bytes = SMI_MAX(program->host_bytes, bytes);
    if (program->segments.count > 0)
        program->segments.items[program->segments.count - 1].precedes_host = true;
    smi_host_call call = {number, (uint32_t)program->segments.count};
    return smi_vector_push(&program->host_calls, call) ? SM_OK : SM_ERROR_MEMORY;
}

static sm_status stage_and_run(smi_vulkan_program *program, const smi_command *command,
                               const smi_binding *slots, char *unused, sm_execution *execution) {
    void *arguments[SM_MAX_CUSTOM_INPUTS + 1];
    for (uint32_t i = 0; i < command->argument_count; i++) {
        const smi_binding *slot = &slots[command->arguments[i].slot];
        arguments[i] = unused;
        unused += staged_bytes(program->plan, command->arguments[i]);
        if (command->arguments[i].reads)
            SMI_TRY(smi_vulkan_read(program->device, slot->memory, slot->offset, arguments[i],
                                    slot->bytes));
    }
    smi_host_kernel_run(command->kernel, arguments, unused, execution);
    SMI_TRY(execution->status);
    uint32_t result = command->kernel->results->argument;
    const smi_binding *slot = &slots[command->arguments[result].slot];
    return smi_vulkan_write(program->device, slot->memory, slot->offset, arguments[result],
                            slot->bytes);
}

/* Also reports the earliest index fault so far. */
static sm_status run_segments(const smi_vulkan_program *program, uint32_t first, uint32_t end,
                              sm_execution *execution) {
    if (first == end)
        return SM_OK;
    smi_batch part = program->batch;
    part.submissions += first;
    part.count = end - first;
    SMI_TRY(smi_batch_run(&program->device->gpu, &part));
    const uint64_t *values = smi_range_mapping(program->host_table);
    if (values[program->entries.count] != SMI_NO_NODE)
        sm_execution_report_index(execution, values[program->entries.count]);
    return SM_OK;
}

sm_status smi_vulkan_submit(smi_vulkan_program *program, const smi_binding *slots,
                            sm_execution *execution) {
    char *staging = NULL;
    if (program->host_calls.count > 0) {
        staging = sm_execution_allocate(execution, program->host_bytes, SMI_ALIGNMENT);
        if (!staging)
            return smi_fail_memory();
    }
    uint32_t done = 0;
    for (size_t i = 0; i < program->host_calls.count; i++) {
        smi_host_call call = program->host_calls.items[i];
        SMI_TRY(run_segments(program, done, call.segments_before, execution));
        done = call.segments_before;
        const smi_command *command = &program->plan->commands[call.command];
        sm_event event = smi_tracer_begin_kernel(execution->tracer, command->kernel_number,
                                                 program->steps.count + i);
        sm_status status = stage_and_run(program, command, slots, staging, execution);
        sm_tracer_end(execution->tracer, event);
        SMI_TRY(status);
    }
    return run_segments(program, done, (uint32_t)program->segments.count, execution);
}
