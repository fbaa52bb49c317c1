/* Selective update. A slot is marked when a run binds it differently from the run before, and stays
 * marked until a commit, so an update that failed halfway is made again in full. */
#include "lower/plan/binder.h"

struct smi_binder {
    const smi_plan *plan;
    smi_binding *slots; /* as last prepared */
    bool *moved;        /* since the last commit */
    uint32_t *commands;
    uint32_t command_count;
};

sm_status smi_binder_create(const smi_plan *plan, smi_binder **binder) {
    smi_binder *own = *binder = smi_allocate_zeroed(1, sizeof *own);
    if (!own)
        return SM_ERROR_MEMORY;
    own->plan = plan;
    own->slots = smi_allocate_zeroed(plan->slot_count, sizeof *own->slots);
    own->moved = smi_allocate_zeroed(plan->slot_count, sizeof *own->moved);
    own->commands = smi_allocate(plan->command_count, sizeof *own->commands);
    if (own->slots && own->moved && own->commands)
        return SM_OK;
    smi_binder_free(own);
    *binder = NULL;
    return SM_ERROR_MEMORY;
}

void smi_binder_free(smi_binder *binder) {
    if (!binder)
        return;
    smi_free(binder->slots);
    smi_free(binder->moved);
    smi_free(binder->commands);
    smi_free(binder);
}

static const sm_buffer *buffer_of(const smi_slot *slot, const sm_bindings *bindings) {
    switch (slot->space) {
    case SMI_SPACE_INPUT: return &bindings->inputs[slot->index];
    case SMI_SPACE_OUTPUT: return &bindings->outputs[slot->index];
    case SMI_SPACE_WORKSPACE: break;
    }
    return &bindings->workspace;
}

static bool has_moved_slot(const smi_binder *binder, const smi_command *command) {
    for (uint32_t i = 0; i < command->argument_count; i++)
        if (binder->moved[command->arguments[i].slot])
            return true;
    return false;
}

smi_rebinding smi_binder_prepare(smi_binder *binder, const sm_bindings *bindings) {
    const smi_plan *plan = binder->plan;
    bool any_moved = false;
    for (uint32_t number = 0; number < plan->slot_count; number++) {
        const smi_slot *slot = &plan->slots[number];
        const sm_buffer *buffer = buffer_of(slot, bindings);
        smi_binding *bound = &binder->slots[number];
        if (bound->id != buffer->id || bound->offset != slot->offset || bound->bytes != slot->bytes)
            binder->moved[number] = true;
        *bound = (smi_binding){buffer->id, buffer->memory, slot->offset, slot->bytes};
        any_moved = any_moved || binder->moved[number];
    }
    binder->command_count = 0;
    for (uint32_t number = 0; any_moved && number < plan->command_count; number++)
        if (has_moved_slot(binder, &plan->commands[number]))
            binder->commands[binder->command_count++] = number;
    return (smi_rebinding){binder->slots, binder->command_count, binder->commands};
}

void smi_binder_commit(smi_binder *binder, sm_execution *execution) {
    if (binder->command_count == 0)
        return;
    for (uint32_t number = 0; number < binder->plan->slot_count; number++)
        binder->moved[number] = false;
    smi_counter_add(execution->counters, SMI_COUNTER_COMMANDS_REBOUND, binder->command_count);
    binder->command_count = 0;
}
