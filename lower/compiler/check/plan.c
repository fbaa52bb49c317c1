/* Checks a plan's use of memory by simulating its commands in order.
 *
 * Each slot has a list of unordered users: the commands that have used it, and that no later
 * user of it depends on. A command that writes the slot, or reuses its memory, must depend on
 * all of them.
 */
#include "lower/compiler/check/check.h"

#include "lower/compiler/commands/workspace_map.h"

#define NONE UINT32_MAX

/* A list entry: an unordered user, or an input that an output may share. */
typedef struct {
    uint32_t item, next;
} entry;

typedef struct {
    uint32_t writer, user; /* the latest of each */
    uint32_t argument;     /* which it is of that user */
    uint32_t unordered_users, shared_inputs;
    bool overwritten; /* another slot may have its memory */
} slot_state;

typedef struct {
    const smi_plan *plan;
    const smi_graph *graph;
    slot_state *slots;
    uint32_t *input_slots, *output_slots;
    uint32_t *needed_by; /* for each command, the last to depend on it, plus one */
    SMI_VECTOR(entry) entries;
    smi_workspace_map map;
    uint32_t number; /* of the current command */
    uint32_t last_effect;
} checker;

static sm_status prepend(checker *state, uint32_t *list, uint32_t item) {
    if (!smi_vector_push(&state->entries, (entry){item, *list}))
        return SM_ERROR_MEMORY;
    *list = (uint32_t)state->entries.count - 1;
    return SM_OK;
}

static sm_status check_slot(checker *state, uint32_t number) {
    const smi_slot *slot = &state->plan->slots[number];
    state->slots[number] = (slot_state){NONE, NONE, NONE, NONE, NONE, false};
    SMI_CHECK(slot->bytes > 0, "a slot is empty");
    if (slot->space == SMI_SPACE_WORKSPACE) {
        SMI_CHECK(slot->bytes <= state->plan->workspace_bytes &&
                      slot->offset <= state->plan->workspace_bytes - slot->bytes,
                  "a slot lies outside the workspace");
        return SM_OK;
    }
    bool input = slot->space == SMI_SPACE_INPUT;
    uint32_t *slots = input ? state->input_slots : state->output_slots;
    SMI_CHECK(slot->index < (input ? state->graph->input_count : state->graph->output_count) &&
                  slots[slot->index] == NONE,
              "a slot is not the only one of an input or an output");
    slots[slot->index] = number;
    return SM_OK;
}

/* That the slots of inputs and outputs are as large as the graph says. */
static sm_status check_sizes(const checker *state) {
    const smi_graph *graph = state->graph;
    const smi_slot *slots = state->plan->slots;
    for (uint32_t position = 0; position < graph->node_count; position++) {
        if (graph->heads[position].op != SMI_OP_INPUT)
            continue;
        smi_graph_node node = smi_graph_at(graph, position);
        uint32_t slot = state->input_slots[node.attributes[0]];
        SMI_CHECK(slot == NONE || slots[slot].bytes == smi_type_bytes(node.type),
                  "an input's slot has the wrong size");
    }
    for (uint32_t i = 0; i < graph->output_count; i++) {
        uint32_t slot = state->output_slots[i];
        SMI_CHECK((slot == NONE ? 0 : slots[slot].bytes) ==
                      smi_type_bytes(smi_graph_type(graph, graph->outputs[i])),
                  "an output has no slot of its size");
    }
    return SM_OK;
}

static sm_status enter_sharing(checker *state, smi_sharing sharing) {
    SMI_CHECK(sharing.output < state->graph->output_count &&
                  sharing.input < state->graph->input_count,
              "a sharing names no input or no output");
    uint32_t output = state->output_slots[sharing.output];
    uint32_t input = state->input_slots[sharing.input];
    SMI_CHECK(output != NONE && input != NONE &&
                  state->plan->slots[output].bytes == state->plan->slots[input].bytes,
              "a sharing is not between two slots of one size");
    return prepend(state, &state->slots[output].shared_inputs, input);
}

static bool is_ordered(const checker *state, uint32_t earlier) {
    return earlier == NONE || earlier == state->number ||
           state->needed_by[earlier] == state->number + 1;
}

static sm_status check_users_done(const checker *state, uint32_t slot) {
    for (uint32_t at = state->slots[slot].unordered_users; at != NONE;
         at = state->entries.items[at].next)
        SMI_CHECK(is_ordered(state, state->entries.items[at].item),
                  "it does not wait for an earlier user of what it overwrites");
    return SM_OK;
}

static sm_status check_first_write(checker *state, uint32_t slot) {
    const smi_command *command = &state->plan->commands[state->number];
    bool in_workspace = state->plan->slots[slot].space == SMI_SPACE_WORKSPACE;
    for (size_t i = in_workspace ? smi_workspace_map_assign(&state->map, slot) : 0; i-- > 0;) {
        slot_state *owner = &state->slots[state->map.displaced[i]];
        SMI_CHECK(owner->user != state->number, "two of its slots overlap");
        owner->overwritten = true;
        SMI_TRY(check_users_done(state, state->map.displaced[i]));
    }
    for (uint32_t at = state->slots[slot].shared_inputs; at != NONE;
         at = state->entries.items[at].next) {
        slot_state *input = &state->slots[state->entries.items[at].item];
        if (input->user == state->number)
            SMI_TRY(
                smi_kernel_check_in_place(command, input->argument, state->slots[slot].argument));
        input->overwritten = true;
        SMI_TRY(check_users_done(state, state->entries.items[at].item));
    }
    return SM_OK;
}

/* Adds the current command to a slot's unordered users, and removes those that it depends on. */
static sm_status enter_user(checker *state, slot_state *slot) {
    for (uint32_t *link = &slot->unordered_users; *link != NONE;) {
        entry *own = &state->entries.items[*link];
        if (is_ordered(state, own->item))
            *link = own->next;
        else
            link = &own->next;
    }
    return prepend(state, &slot->unordered_users, state->number);
}

static sm_status check_argument(checker *state, smi_argument argument, uint32_t number) {
    SMI_CHECK(argument.slot < state->plan->slot_count, "an argument is no slot");
    slot_state *slot = &state->slots[argument.slot];
    bool input = state->plan->slots[argument.slot].space == SMI_SPACE_INPUT;
    SMI_CHECK(slot->user != state->number, "it names a slot twice");
    SMI_CHECK(!slot->overwritten, "it uses a slot whose memory has been reused");
    SMI_CHECK(!(input && argument.writes), "it writes an input");
    SMI_CHECK(input || !argument.reads || slot->writer != NONE, "it reads what is not yet written");
    SMI_CHECK(is_ordered(state, slot->writer), "it does not wait for a slot's writer");
    slot->user = state->number;
    slot->argument = number;
    return enter_user(state, slot);
}

static uint32_t node_of(const smi_command *command) {
    return command->nodes[command->kernel->node];
}

static sm_status check_effect(checker *state, const smi_command *command) {
    if (smi_kernel_effect(command->kernel) == SM_EFFECT_NONE)
        return SM_OK;
    uint32_t last = state->last_effect;
    SMI_CHECK(last == NONE || node_of(&state->plan->commands[last]) < node_of(command),
              "its effect is out of order");
    SMI_CHECK(is_ordered(state, last), "it does not wait for the effect before it");
    state->last_effect = state->number;
    return SM_OK;
}

static sm_status check_command(checker *state) {
    const smi_command *command = &state->plan->commands[state->number];
    for (uint32_t i = 0; i < command->dependency_count; i++) {
        SMI_CHECK(command->dependencies[i] < state->number, "it waits for a later command");
        state->needed_by[command->dependencies[i]] = state->number + 1;
    }
    for (uint32_t i = 0; i < command->argument_count; i++)
        SMI_TRY(check_argument(state, command->arguments[i], i));
    SMI_TRY(smi_kernel_check(state->plan, command, state->graph));
    SMI_TRY(check_effect(state, command));
    for (uint32_t i = 0; i < command->argument_count; i++) {
        smi_argument argument = command->arguments[i];
        if (!argument.writes)
            continue;
        if (argument.reads)
            SMI_TRY(smi_kernel_check_in_place(command, i, i));
        if (state->slots[argument.slot].writer == NONE)
            SMI_TRY(check_first_write(state, argument.slot));
        SMI_TRY(check_users_done(state, argument.slot));
        state->slots[argument.slot].writer = state->number;
    }
    return SM_OK;
}

static sm_status check_all(checker *state, const sm_compilation *compilation) {
    const smi_plan *plan = state->plan;
    for (size_t i = 0; i < (size_t)state->graph->input_count + state->graph->output_count; i++)
        state->input_slots[i] = NONE;
    state->output_slots = state->input_slots + state->graph->input_count;
    for (uint32_t slot = 0; slot < plan->slot_count; slot++)
        SMI_TRY(check_slot(state, slot));
    SMI_TRY(check_sizes(state));
    for (size_t i = 0; i < compilation->sharings.count; i++)
        SMI_TRY(enter_sharing(state, compilation->sharings.items[i]));
    SMI_TRY(smi_workspace_map_begin(&state->map, plan));
    for (; state->number < plan->command_count; state->number++) {
        sm_status status = check_command(state);
        if (status != SM_OK)
            return smi_fail(status, "command %u: %s", state->number, smi_error_text());
    }
    for (uint32_t slot = 0; slot < plan->slot_count; slot++)
        SMI_CHECK(plan->slots[slot].space != SMI_SPACE_OUTPUT || state->slots[slot].writer != NONE,
                  "an output is never written");
    return SM_OK;
}

sm_status smi_plan_check(const smi_plan *plan, const sm_compilation *compilation) {
    const smi_graph *graph = compilation->graph;
    checker state = {.plan = plan, .graph = graph, .last_effect = NONE};
    state.slots = smi_allocate(plan->slot_count, sizeof *state.slots);
    state.input_slots =
        smi_allocate((size_t)graph->input_count + graph->output_count, sizeof *state.input_slots);
    state.needed_by = smi_allocate_zeroed(plan->command_count, sizeof *state.needed_by);
    sm_status status = state.slots && state.input_slots && state.needed_by
                           ? check_all(&state, compilation)
                           : SM_ERROR_MEMORY;
    smi_free(state.slots);
    smi_free(state.input_slots);
    smi_free(state.needed_by);
    smi_vector_free(&state.entries);
    smi_workspace_map_free(&state.map);
    if (status == SM_ERROR_INTERNAL)
        return smi_fail(status, "the compiled plan is invalid: %s", smi_error_text());
    return status;
}
