/* Finds the dependencies between commands. A command comes after the last writer of each slot
 * that it uses. A writer also comes after the slot's readers. A slot's first writer comes after
 * whatever used its memory before: earlier slots in that part of the workspace, or any input
 * whose buffer the output may share. An effect comes after the effect before it. */
#include "lower/compiler/commands/passes.h"
#include "lower/compiler/commands/workspace_map.h"

/* Once a slot has this many readers, the next one waits for them all, and later commands wait
 * for it alone. Otherwise many readers, followed by many slots that reuse the memory, would need
 * a dependency for each pair. */
enum { MAX_READERS = 14 };

typedef struct {
    uint32_t writer;
    uint32_t reader_count;
    uint32_t readers[MAX_READERS]; /* since that writer */
} history;

typedef struct {
    smi_plan *plan;
    const sm_compilation *compilation;
    size_t next_sharing;
    history *histories;    /* by slot */
    uint32_t *input_slots; /* by input */
    smi_workspace_map map;
    uint32_t number;        /* of the current command */
    uint32_t *needed_by;    /* for each command, the last to depend on it, or 0 */
    uint32_t *dependencies; /* of the current command */
    uint32_t dependency_count;
} orderer;

static void depend(orderer *state, uint32_t earlier) {
    if (earlier >= state->number || state->needed_by[earlier] == state->number)
        return;
    state->needed_by[earlier] = state->number;
    state->dependencies[state->dependency_count++] = earlier;
}

static void wait_for_users(orderer *state, uint32_t slot) {
    const history *past = &state->histories[slot];
    if (past->reader_count == 0)
        depend(state, past->writer);
    for (uint32_t i = 0; i < past->reader_count; i++)
        depend(state, past->readers[i]);
}

static void wait_for_memory(orderer *state, uint32_t slot) {
    const smi_slot *own = &state->plan->slots[slot];
    if (own->space == SMI_SPACE_WORKSPACE) {
        for (size_t i = smi_workspace_map_assign(&state->map, slot); i-- > 0;)
            wait_for_users(state, state->map.displaced[i]);
        return;
    }
    const smi_sharing *sharings = state->compilation->sharings.items;
    for (; state->next_sharing < state->compilation->sharings.count &&
           sharings[state->next_sharing].output == own->index;
         state->next_sharing++)
        wait_for_users(state, state->input_slots[sharings[state->next_sharing].input]);
}

static void order_argument(orderer *state, smi_argument argument) {
    history *past = &state->histories[argument.slot];
    if (argument.writes && past->writer == SMI_NO_COMMAND)
        wait_for_memory(state, argument.slot);
    depend(state, past->writer);
    if (argument.writes || past->reader_count == MAX_READERS) {
        wait_for_users(state, argument.slot);
        past->reader_count = 0;
    }
    if (argument.writes)
        past->writer = state->number;
    else
        past->readers[past->reader_count++] = state->number;
}

static sm_status order_all(orderer *state) {
    smi_plan *plan = state->plan;
    for (uint32_t slot = 0; slot < plan->slot_count; slot++) {
        state->histories[slot] = (history){.writer = SMI_NO_COMMAND};
        if (plan->slots[slot].space == SMI_SPACE_INPUT)
            state->input_slots[plan->slots[slot].index] = slot;
    }
    uint32_t last_effect = SMI_NO_COMMAND;
    for (; state->number < plan->command_count; state->number++) {
        smi_command *command = &plan->commands[state->number];
        state->dependency_count = 0;
        for (uint32_t i = 0; i < command->argument_count; i++)
            order_argument(state, command->arguments[i]);
        if (smi_kernel_effect(command->kernel) != SM_EFFECT_NONE) {
            depend(state, last_effect);
            last_effect = state->number;
        }
        command->dependency_count = state->dependency_count;
        for (uint32_t i = 0; i < state->dependency_count; i++)
            if (!smi_vector_push(&plan->dependencies, state->dependencies[i]))
                return SM_ERROR_MEMORY;
    }
    if (!smi_vector_trim(&plan->dependencies))
        return SM_ERROR_MEMORY;
    size_t first = 0;
    for (uint32_t number = 0; plan->dependencies.items && number < plan->command_count; number++) {
        plan->commands[number].dependencies = plan->dependencies.items + first;
        first += plan->commands[number].dependency_count;
    }
    return SM_OK;
}

sm_status smi_plan_order(smi_plan *plan, const sm_compilation *compilation) {
    orderer state = {.plan = plan, .compilation = compilation};
    state.histories = smi_allocate(plan->slot_count, sizeof *state.histories);
    state.input_slots = smi_allocate(compilation->graph->input_count, sizeof *state.input_slots);
    state.needed_by = smi_allocate_zeroed(plan->command_count, sizeof *state.needed_by);
    state.dependencies = smi_allocate(plan->command_count, sizeof *state.dependencies);
    sm_status status = smi_workspace_map_begin(&state.map, plan);
    if (!state.histories || !state.input_slots || !state.needed_by || !state.dependencies)
        status = SM_ERROR_MEMORY;
    if (status == SM_OK)
        status = order_all(&state);
    smi_workspace_map_free(&state.map);
    smi_free(state.histories);
    smi_free(state.input_slots);
    smi_free(state.needed_by);
    smi_free(state.dependencies);
    return status;
}
