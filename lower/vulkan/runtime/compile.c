/* Lowers a graph, and lays its commands out as steps, barriers, segments and table entries. */
#include "lower/compiler/lower.h"
#include "lower/vulkan/kernels/recipe.h"
#include "lower/vulkan/runtime/program.h"

/* Enough that submitting a segment costs little, and few enough to record again quickly. */
enum { SEGMENT_STEPS = 64 };

/* About what lavapipe takes to record a barrier and a dispatch. No driver says. */
enum { RECORDED_STEP_BYTES = 1024 };

/* Flops in one dispatch or segment. A slow GPU needs some tenths of a second for these, and drivers
 * give up on a submission after two seconds or more. A byte moved counts as several. */
#define MOST_WORK 2e10
#define FLOPS_PER_BYTE 8

typedef struct {
    smi_vulkan_program *program;
    const sm_compilation *compilation;
    size_t last_barrier;  /* the step that follows it */
    size_t scratch_until; /* one past the last step of a command with scratch memory */
    double segment_work;
    smi_recipe **recipes; /* by kernel, kept for those that several commands run */
} layout;

static sm_status add_step(layout *state, smi_step step, double work) {
    smi_vulkan_program *program = state->program;
    size_t number = program->steps.count;
    bool follows_host =
        number > 0 && program->segments.items[program->segments.count - 1].precedes_host;
    step.waits |= follows_host;
    if (number == 0 || follows_host || state->segment_work + work > MOST_WORK ||
        number - program->segments.items[program->segments.count - 1].first_step == SEGMENT_STEPS) {
        if (!smi_vector_push(&program->segments, (smi_segment){number}))
            return SM_ERROR_MEMORY;
        state->segment_work = 0;
    }
    state->segment_work += work;
    step.segment = (uint32_t)program->segments.count - 1;
    if (step.waits)
        state->last_barrier = number;
    return smi_vector_push(&program->steps, step) ? SM_OK : SM_ERROR_MEMORY;
}

/* Whether something that the command must follow comes after the last barrier. */
static bool must_wait(const layout *state, uint32_t number) {
    const smi_command_start *starts = state->program->starts;
    const smi_command *command = &state->program->plan->commands[number];
    for (uint32_t i = 0; i < command->dependency_count; i++)
        if (starts[command->dependencies[i] + 1].step > state->last_barrier)
            return true;
    return starts[number].uses_scratch && state->scratch_until > state->last_barrier;
}

/* In the table, scalars and nodes have their numbers in the graph. */
static sm_status add_entries(smi_vulkan_program *program, const smi_command *command,
                             const smi_parameters *parameters) {
    for (size_t i = 0; i < parameters->count; i++) {
        smi_parameter entry = parameters->items[i];
        if (entry.kind == SMI_PARAMETER_NODE)
            entry = (smi_parameter){.value = command->nodes[entry.number]};
        if (entry.kind == SMI_PARAMETER_SCALAR) {
            entry.number = command->scalars[entry.number];
            if (!smi_vector_push(&program->scalar_entries, program->entries.count))
                return SM_ERROR_MEMORY;
        }
        if (!smi_vector_push(&program->entries, entry))
            return SM_ERROR_MEMORY;
    }
    return SM_OK;
}

/* The stage's first step holds its pipeline. */
static sm_status add_stage(layout *state, smi_step step, const smi_stage *stage, double work) {
    smi_vulkan_program *program = state->program;
    smi_vulkan_device *device = program->device;
    int64_t most = smi_divide_up(stage->groups, 1 + (int64_t)(work / MOST_WORK));
    /* A dispatch's size in invocations is reported in 32 bits. */
    most =
        SMI_MIN(SMI_MAX(most, SMI_BUSY_GROUPS), UINT32_MAX / device->gpu.adapter.target.group_size);
    most = SMI_MIN(most, device->gpu.adapter.most_groups);
    step.first_entry = program->entries.count;
    SMI_TRY(add_entries(program, &program->plan->commands[step.command], &stage->parameters));
    SMI_TRY(
        smi_pipelines_acquire(&device->pipelines, stage, &step.pipeline, &program->pipeline_bytes));
    for (; step.first_group < stage->groups; step.first_group += most, step.waits = false) {
        step.groups = (uint32_t)SMI_MIN(stage->groups - step.first_group, most);
        sm_status status = add_step(state, step, work * step.groups / (double)stage->groups);
        if (status != SM_OK && step.first_group == 0)
            smi_pipelines_release(&device->pipelines, step.pipeline);
        SMI_TRY(status);
    }
    return SM_OK;
}

static sm_status add_recipe(layout *state, uint32_t number, const smi_recipe *recipe) {
    smi_vulkan_program *program = state->program;
    const sm_kernel_info *info =
        &state->compilation->kernels.items[program->plan->commands[number].kernel_number];
    double work = (double)info->flops + FLOPS_PER_BYTE * (double)info->bytes;
    program->starts[number].uses_scratch = recipe->scratch_bytes > 0;
    program->scratch_bytes = SMI_MAX(program->scratch_bytes, recipe->scratch_bytes);
    for (size_t i = 0; i < recipe->stages.count; i++)
        SMI_TRY(add_stage(state, (smi_step){number, .waits = i > 0 || must_wait(state, number)},
                          &recipe->stages.items[i], work / (double)recipe->stages.count));
    if (recipe->scratch_bytes > 0)
        state->scratch_until = program->steps.count;
    return SM_OK;
}

static void free_recipe(smi_recipe **recipe) {
    if (*recipe)
        smi_recipe_free(*recipe);
    smi_free(*recipe);
    *recipe = NULL;
}

static sm_status add_kernel(layout *state, uint32_t number) {
    const smi_plan *plan = state->program->plan;
    const smi_command *command = &plan->commands[number];
    smi_recipe **recipe = &state->recipes[command->kernel->number];
    if (*recipe && !smi_recipe_suits(*recipe, plan, command))
        free_recipe(recipe);
    if (!*recipe) {
        *recipe = smi_allocate(1, sizeof **recipe);
        if (!*recipe)
            return SM_ERROR_MEMORY;
        SMI_TRY(
            smi_recipe_write(*recipe, &state->program->device->gpu.adapter.target, plan, command));
    }
    SMI_TRY(add_recipe(state, number, *recipe));
    if (command->kernel->command_count == 1)
        free_recipe(recipe);
    return SM_OK;
}

static sm_status add_command(layout *state, uint32_t number) {
    const smi_vulkan_program *program = state->program;
    const smi_command *command = &program->plan->commands[number];
    if (command->kernel->kind == SMI_KERNEL_COPY) {
        size_t bytes = program->plan->slots[command->arguments[0].slot].bytes;
        return add_step(state, (smi_step){number, .waits = must_wait(state, number)},
                        2.0 * FLOPS_PER_BYTE * (double)bytes);
    }
    if (command->kernel->kind == SMI_KERNEL_OPAQUE && command->kernel->op == SMI_OP_CUSTOM)
        return smi_host_call_add(state->program, number);
    return add_kernel(state, number);
}

static sm_status add_commands(smi_vulkan_program *program, const sm_compilation *compilation) {
    const smi_plan *plan = program->plan;
    layout state = {program, compilation};
    state.recipes = smi_allocate_zeroed(plan->kernels.count, sizeof(smi_recipe *));
    if (!state.recipes)
        return SM_ERROR_MEMORY;
    sm_status status = SM_OK;
    for (uint32_t number = 0; status == SM_OK && number <= plan->command_count; number++) {
        program->starts[number] = (smi_command_start){program->steps.count, program->entries.count};
        if (number < plan->command_count)
            status = add_command(&state, number);
    }
    for (size_t kernel = 0; kernel < plan->kernels.count; kernel++)
        free_recipe(&state.recipes[kernel]);
    smi_free(state.recipes);
    SMI_TRY(status);
    bool trimmed = smi_vector_trim(&program->steps) && smi_vector_trim(&program->entries);
    return trimmed ? SM_OK : SM_ERROR_MEMORY;
}

/* Fills in the entries that no run changes. */
static sm_status make_table(smi_vulkan_program *program) {
    smi_vulkan_device *device = program->device;
    size_t count = program->entries.count;
    SMI_TRY(smi_heap_allocate(&device->local, count * sizeof(uint64_t), &program->table));
    SMI_TRY(
        smi_heap_allocate(&device->visible, (count + 1) * sizeof(uint64_t), &program->host_table));
    uint64_t *values = smi_range_mapping(program->host_table);
    for (size_t i = 0; i < count; i++) {
        const smi_parameter *entry = &program->entries.items[i];
        values[i] = entry->kind == SMI_PARAMETER_CONSTANT ? (uint64_t)entry->value
                    : entry->kind == SMI_PARAMETER_FAULT  ? smi_range_address(program->table)
                                                          : 0;
    }
    return SM_OK;
}

static sm_status build(smi_vulkan_program *program, const smi_graph *graph,
                       sm_compilation *compilation) {
    smi_lower_options options = {.alignment = SMI_RANGE_ALIGNMENT};
    SMI_TRY(smi_lower(graph, &options, compilation, &program->plan));
    SMI_TRY(smi_binder_create(program->plan, &program->binder));
    uint32_t count = program->plan->command_count;
    program->starts = smi_allocate_zeroed((size_t)count + 1, sizeof *program->starts);
    if (!program->starts ||
        !smi_vector_push(&program->entries, (smi_parameter){.value = SMI_NO_NODE}))
        return SM_ERROR_MEMORY;
    SMI_TRY(add_commands(program, compilation));
    sm_compilation_set_scratch(compilation, program->host_bytes);
    if (program->steps.count == 0)
        return SM_OK;
    program->scratch_offset = smi_round_up(program->plan->workspace_bytes, SMI_RANGE_ALIGNMENT);
    if (program->scratch_bytes > 0)
        sm_compilation_set_workspace(compilation, program->scratch_offset + program->scratch_bytes);
    SMI_TRY(make_table(program));
    return smi_batch_create(&program->device->gpu, (uint32_t)program->segments.count,
                            &program->batch);
}

/* What the driver holds for a program on the host, by estimate. A pipeline counts for the program
 * that first needs it. */
static size_t driver_bytes(const smi_vulkan_program *program) {
    return program->pipeline_bytes + program->steps.count * RECORDED_STEP_BYTES +
           program->entries.count * sizeof(uint64_t);
}

sm_status smi_vulkan_compile(smi_vulkan_device *device, const smi_graph *graph,
                             sm_compilation *compilation, smi_vulkan_program **program) {
    SMI_TRY(smi_gpu_check(&device->gpu, VK_SUCCESS, "compile"));
    smi_vulkan_program *own = smi_allocate_zeroed(1, sizeof *own);
    if (!own)
        return SM_ERROR_MEMORY;
    own->device = device;
    smi_meter meter;
    smi_meter_begin(&meter);
    sm_status status = build(own, graph, compilation);
    smi_compilation_end_meter(compilation, &meter, sizeof *own + driver_bytes(own));
    if (status != SM_OK) {
        smi_vulkan_destroy(own);
        return status;
    }
    smi_pipelines_checkpoint(&device->pipelines);
    *program = own;
    return SM_OK;
}

void smi_vulkan_destroy(smi_vulkan_program *program) {
    smi_vulkan_device *device = program->device;
    smi_batch_free(&device->gpu, &program->batch);
    if (!device->gpu.is_hung)
        device->gpu.vk->DestroyQueryPool(device->gpu.device, program->timestamps, NULL);
    smi_heap_release(&device->local, program->table);
    smi_heap_release(&device->visible, program->host_table);
    for (size_t i = 0; i < program->steps.count; i++)
        if (program->steps.items[i].first_group == 0)
            smi_pipelines_release(&device->pipelines, program->steps.items[i].pipeline);
    smi_vector_free(&program->steps);
    smi_vector_free(&program->segments);
    smi_vector_free(&program->host_calls);
    smi_vector_free(&program->entries);
    smi_vector_free(&program->scalar_entries);
    smi_free(program->starts);
    smi_binder_free(program->binder);
    smi_plan_free(program->plan);
    smi_free(program);
}
