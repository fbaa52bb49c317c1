/* Lets results take over the slots of intermediates that die where they are made.
 *
 * That removes the copy before an update, so a chain of updates works in one buffer. It also makes
 * a map run in place, which lowers the peak and writes to lines that are already in cache.
 */
#include "lower/compiler/commands/overwrites.h"
#include "lower/compiler/commands/passes.h"
#include "lower/plan/kernel_table.h"

typedef struct {
    smi_plan *plan;
    smi_lifetime *lifetimes; /* of a slot that has taken in others, the span of them all */
    uint32_t *homes;         /* the slot that each has been merged into, or itself */
    bool *rewritten;         /* more than one command writes it */
    smi_overwrites found;
} merger;

static bool can_overwrite_input(const merger *state, const smi_command *command, uint32_t written) {
    for (size_t i = 0; i < state->found.pairs.count; i++) {
        smi_overwrite pair = state->found.pairs.items[i];
        if (command->arguments[pair.written].slot == written &&
            state->plan->slots[command->arguments[pair.read].slot].space == SMI_SPACE_INPUT)
            return true;
    }
    return false;
}

static bool can_merge(const merger *state, uint32_t number, uint32_t read, uint32_t written) {
    const smi_slot *slots = state->plan->slots;
    if (slots[read].space != SMI_SPACE_WORKSPACE || state->lifetimes[written].first != number ||
        state->homes[written] != written)
        return false;
    bool dies = state->lifetimes[read].last == number;
    /* A copy that is never changed can use its source's slot, even while the source is alive. */
    const smi_command *command = &state->plan->commands[number];
    if (command->kernel->kind == SMI_KERNEL_COPY)
        return dies || !state->rewritten[written];
    /* Merging into an output makes the output start earlier, so fewer inputs are dead in time to
     * lend it a buffer. That is worth it only for a running sum, which would otherwise take
     * memory beside its output for most of the run. */
    return dies && (slots[written].space == SMI_SPACE_WORKSPACE ||
                    (slots[read].is_running_sum && !can_overwrite_input(state, command, written)));
}

static void rename_in_kernel(smi_kernel *kernel, const uint32_t *renamed) {
    for (uint32_t i = 0; i < kernel->loop.instruction_count; i++) {
        smi_instruction *instruction = &kernel->loop.instructions[i];
        if (smi_instruction_has_access(instruction) && instruction->kind != SMI_LOOP_INDEX)
            instruction->argument = renamed[instruction->argument];
    }
    for (int i = 0; i < kernel->operand_count; i++)
        kernel->operands[i].argument = renamed[kernel->operands[i].argument];
    for (int i = 0; i < kernel->result_count; i++)
        kernel->results[i].argument = renamed[kernel->results[i].argument];
    for (uint32_t i = 0; i < kernel->window_count; i++) {
        smi_window *window = &kernel->windows[i];
        window->argument = renamed[window->argument];
        for (int k = 0; k < window->start_count; k++)
            if (!window->starts[k].is_scalar)
                window->starts[k].number = renamed[window->starts[k].number];
    }
}

/* Points a command at the slots' homes, and keeps one argument for each. */
static sm_status rename_arguments(merger *state, smi_command *command, uint32_t *argument_of_slot,
                                  uint32_t *renamed) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < command->argument_count; i++) {
        smi_argument argument = command->arguments[i];
        argument.slot = state->homes[argument.slot];
        uint32_t *known = &argument_of_slot[argument.slot];
        if (*known >= count || command->arguments[*known].slot != argument.slot) {
            *known = count++;
            command->arguments[*known] = argument;
        }
        command->arguments[*known].reads |= argument.reads;
        command->arguments[*known].writes |= argument.writes;
        renamed[i] = *known;
    }
    if (count == command->argument_count)
        return SM_OK;
    command->argument_count = count;
    for (uint32_t i = 0; i < command->kernel->displacement_count; i++)
        command->displacements[i].argument = renamed[command->displacements[i].argument];
    if (command->kernel->kind == SMI_KERNEL_COPY)
        return SM_OK;
    smi_kernel *kernel = smi_kernel_copy(command->kernel);
    if (!kernel)
        return SM_ERROR_MEMORY;
    rename_in_kernel(kernel, renamed);
    sm_status status = smi_plan_set_kernel(state->plan, command, kernel);
    smi_free(kernel);
    return status;
}

static void merge_pairs(merger *state, uint32_t number, bool sums_only) {
    smi_plan *plan = state->plan;
    smi_command *command = &plan->commands[number];
    for (size_t i = 0; i < state->found.pairs.count; i++) {
        smi_argument *read = &command->arguments[state->found.pairs.items[i].read];
        uint32_t written = command->arguments[state->found.pairs.items[i].written].slot;
        if (read->writes || (sums_only && !plan->slots[read->slot].is_running_sum) ||
            !can_merge(state, number, read->slot, written))
            continue;
        read->writes = true;
        state->homes[written] = read->slot;
        plan->slots[read->slot] = plan->slots[written];
        smi_lifetime *lifetime = &state->lifetimes[read->slot];
        lifetime->last = SMI_MAX(lifetime->last, state->lifetimes[written].last);
    }
}

static sm_status merge_at(merger *state, uint32_t number, uint32_t *scratch) {
    smi_plan *plan = state->plan;
    smi_command *command = &plan->commands[number];
    /* Earlier merges may have made two operands one buffer, which affects whether it can be
     * overwritten. */
    SMI_TRY(rename_arguments(state, command, scratch, scratch + plan->slot_count));
    SMI_TRY(smi_overwrites_find(plan, command, &state->found));
    /* A sum stays in its buffer, though its latest term dies here too. */
    merge_pairs(state, number, true);
    merge_pairs(state, number, false);
    return rename_arguments(state, command, scratch, scratch + plan->slot_count);
}

/* Drops the slots that were merged away, and the copies from a slot to itself. */
static sm_status compact(smi_plan *plan, uint32_t *homes) {
    uint32_t slot_count = 0;
    for (uint32_t slot = 0; slot < plan->slot_count; slot++) {
        if (homes[slot] != slot)
            continue;
        plan->slots[slot_count] = plan->slots[slot];
        homes[slot] = slot_count++;
    }
    plan->slot_count = slot_count;
    uint32_t command_count = 0;
    for (uint32_t number = 0; number < plan->command_count; number++) {
        smi_command *command = &plan->commands[number];
        for (uint32_t i = 0; i < command->argument_count; i++)
            command->arguments[i].slot = homes[command->arguments[i].slot];
        if (command->kernel->kind != SMI_KERNEL_COPY || command->argument_count > 1)
            plan->commands[command_count++] = *command;
    }
    plan->command_count = command_count;
    smi_slot *slots = smi_reallocate(plan->slots, slot_count, sizeof *slots);
    if (!slots)
        return SM_ERROR_MEMORY;
    plan->slots = slots;
    smi_command *commands = smi_reallocate(plan->commands, command_count, sizeof *commands);
    if (!commands)
        return SM_ERROR_MEMORY;
    plan->commands = commands;
    return SM_OK;
}

static sm_status merge_all(merger *state, uint32_t *scratch) {
    smi_plan *plan = state->plan;
    for (uint32_t slot = 0; slot < plan->slot_count; slot++)
        state->homes[slot] = slot;
    for (uint32_t number = 0; number < plan->command_count; number++) {
        const smi_command *command = &plan->commands[number];
        for (uint32_t i = 0; i < command->argument_count; i++)
            if (command->arguments[i].writes &&
                state->lifetimes[command->arguments[i].slot].first != number)
                state->rewritten[command->arguments[i].slot] = true;
    }
    for (uint32_t number = 0; number < plan->command_count; number++)
        SMI_TRY(merge_at(state, number, scratch));
    return compact(plan, state->homes);
}

sm_status smi_plan_merge_slots(smi_plan *plan) {
    merger state = {.plan = plan, .lifetimes = smi_plan_lifetimes(plan)};
    state.homes = smi_allocate(plan->slot_count, sizeof *state.homes);
    state.rewritten = smi_allocate_zeroed(plan->slot_count, sizeof *state.rewritten);
    uint32_t *scratch = smi_allocate_zeroed(plan->slot_count, 2 * sizeof *scratch);
    sm_status status = state.lifetimes && state.homes && state.rewritten && scratch
                           ? merge_all(&state, scratch)
                           : SM_ERROR_MEMORY;
    smi_free(state.lifetimes);
    smi_free(state.homes);
    smi_free(state.rewritten);
    smi_free(scratch);
    smi_overwrites_free(&state.found);
    return status;
}
