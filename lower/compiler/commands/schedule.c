/* List scheduling.
 *
 * Of the commands that are ready, one that frees at least as much workspace as it takes runs at
 * once, and the rest keep fusion's order. A weight's gradient and update thus run as soon as the
 * backward pass reaches them. Against that, a command that could overwrite an operand in place
 * waits for the operand's other readers, unless nothing else can run. Effects keep their order,
 * and say for themselves how urgent they are.
 */
#include "lower/compiler/commands/overwrites.h"
#include "lower/compiler/commands/passes.h"

/* A result this small counts as taking nothing. A few numbers, such as an optimizer's bias
 * corrections, would otherwise hold back every command that needs them, and all that those free. */
enum { NEGLIGIBLE_BYTES = 256 };

typedef enum { AT_ONCE, IN_ORDER, AFTER_OTHER_WORK, AS_A_LAST_RESORT } urgency;

typedef struct {
    uint32_t unmet;      /* dependencies that have not run */
    uint32_t awaited;    /* readers, yet to run, of what it could overwrite */
    uint32_t first_edge; /* to the commands that depend on it */
    bool done;
    sm_effect effect;
    int64_t gain; /* workspace bytes that it frees, less those it takes */
} task;

typedef struct {
    uint32_t writer;      /* the latest, while the edges are made */
    uint32_t overwriter;  /* the last reader that could overwrite it */
    uint32_t readers;     /* yet to run */
    uint32_t readers_xor; /* of their numbers, which names the last of them */
    int64_t share;        /* of its bytes, credited to each reader */
} value;

typedef struct {
    uint32_t command, next;
} edge;

typedef struct {
    smi_plan *plan;
    task *tasks;
    value *values;
    SMI_VECTOR(edge) edges;
    uint32_t last_effect; /* while the edges are made */
    /* A binary heap of an urgency over a command's number. Urgency only rises, so a command is
     * simply pushed again when it does. */
    SMI_VECTOR(uint64_t) ready;
} scheduler;

static urgency urgency_of(const task *own) {
    switch (own->effect) {
    case SM_EFFECT_EARLY: return AT_ONCE;
    case SM_EFFECT_LATE: return AFTER_OTHER_WORK;
    case SM_EFFECT_NONE: break;
    }
    if (own->awaited > 0)
        return AS_A_LAST_RESORT;
    return own->gain < 0 ? IN_ORDER : AT_ONCE;
}

static sm_status offer(scheduler *state, uint32_t command) {
    const task *own = &state->tasks[command];
    if (own->unmet > 0 || own->done)
        return SM_OK;
    uint64_t key = (uint64_t)urgency_of(own) << 32 | command;
    if (!smi_vector_push(&state->ready, key))
        return SM_ERROR_MEMORY;
    uint64_t *heap = state->ready.items;
    size_t at = state->ready.count - 1;
    for (; at > 0 && heap[(at - 1) / 2] > key; at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = key;
    return SM_OK;
}

static uint32_t take_next(scheduler *state) {
    uint64_t *heap = state->ready.items;
    uint64_t first = heap[0];
    size_t count = --state->ready.count;
    size_t at = 0;
    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && heap[child + 1] < heap[child];
        if (heap[child] >= heap[count])
            break;
        heap[at] = heap[child];
    }
    heap[at] = heap[count];
    return (uint32_t)first;
}

static int64_t workspace_bytes(const smi_plan *plan, uint32_t slot) {
    const smi_slot *own = &plan->slots[slot];
    bool counts = own->space == SMI_SPACE_WORKSPACE && own->bytes > NEGLIGIBLE_BYTES;
    return counts ? (int64_t)own->bytes : 0;
}

static sm_status add_edge(scheduler *state, uint32_t earlier, uint32_t later) {
    uint32_t *first_edge = &state->tasks[earlier].first_edge;
    if (!smi_vector_push(&state->edges, (edge){later, *first_edge}))
        return SM_ERROR_MEMORY;
    *first_edge = (uint32_t)state->edges.count - 1;
    state->tasks[later].unmet++;
    return SM_OK;
}

/* Before slots are merged, all of a slot's writers come before all of its readers. */
static sm_status connect(scheduler *state, uint32_t number) {
    const smi_command *command = &state->plan->commands[number];
    task *own = &state->tasks[number];
    *own = (task){.first_edge = SMI_NO_COMMAND, .effect = smi_kernel_effect(&command->kernel)};
    if (own->effect != SM_EFFECT_NONE) {
        if (state->last_effect != SMI_NO_COMMAND)
            SMI_TRY(add_edge(state, state->last_effect, number));
        state->last_effect = number;
    }
    for (uint32_t i = 0; i < command->argument_count; i++) {
        smi_argument argument = command->arguments[i];
        value *named = &state->values[argument.slot];
        if (named->writer != SMI_NO_COMMAND) {
            SMI_TRY(add_edge(state, named->writer, number));
        } else if (argument.writes) {
            own->gain -= workspace_bytes(state->plan, argument.slot);
        }
        if (argument.writes) {
            named->writer = number;
        } else {
            named->readers++;
            named->readers_xor ^= number;
        }
    }
    return SM_OK;
}

/* Waiting is worth it to spare a copy, or to keep a tensor in its buffer from step to step. */
static sm_status claim_overwrites(scheduler *state, uint32_t number, smi_overwrites *found) {
    const smi_command *command = &state->plan->commands[number];
    SMI_TRY(smi_overwrites_find(state->plan, command, found));
    for (size_t i = 0; i < found->pairs.count; i++) {
        uint32_t read = command->arguments[found->pairs.items[i].read].slot;
        uint32_t written = command->arguments[found->pairs.items[i].written].slot;
        if (command->kernel.kind == SMI_KERNEL_COPY ||
            (state->plan->slots[read].space == SMI_SPACE_INPUT &&
             state->plan->slots[written].space == SMI_SPACE_OUTPUT))
            state->values[read].overwriter = number;
    }
    return SM_OK;
}

/* Each reader of an intermediate is credited a share of it, or else two readers that both take a
 * little would each wait for the other to be the one that frees it. */
static void weigh(scheduler *state, uint32_t number) {
    const smi_command *command = &state->plan->commands[number];
    for (uint32_t i = 0; i < command->argument_count; i++) {
        if (command->arguments[i].writes)
            continue;
        value *read = &state->values[command->arguments[i].slot];
        read->share = workspace_bytes(state->plan, command->arguments[i].slot) / read->readers;
        state->tasks[number].gain += read->share;
        if (read->overwriter == number)
            state->tasks[number].awaited += read->readers - 1;
    }
}

static sm_status prepare(scheduler *state) {
    const smi_plan *plan = state->plan;
    for (uint32_t slot = 0; slot < plan->slot_count; slot++)
        state->values[slot] = (value){.writer = SMI_NO_COMMAND, .overwriter = SMI_NO_COMMAND};
    smi_overwrites found = {0};
    sm_status status = SM_OK;
    for (uint32_t number = 0; status == SM_OK && number < plan->command_count; number++) {
        status = connect(state, number);
        if (status == SM_OK)
            status = claim_overwrites(state, number, &found);
    }
    smi_overwrites_free(&found);
    for (uint32_t number = 0; status == SM_OK && number < plan->command_count; number++) {
        weigh(state, number);
        status = offer(state, number);
    }
    return status;
}

static sm_status retire(scheduler *state, uint32_t number) {
    const smi_command *command = &state->plan->commands[number];
    state->tasks[number].done = true;
    for (uint32_t i = 0; i < command->argument_count; i++) {
        if (command->arguments[i].writes)
            continue;
        value *read = &state->values[command->arguments[i].slot];
        read->readers_xor ^= number;
        if (read->overwriter != SMI_NO_COMMAND && read->overwriter != number)
            state->tasks[read->overwriter].awaited--;
        if (--read->readers != 1)
            continue;
        state->tasks[read->readers_xor].gain +=
            workspace_bytes(state->plan, command->arguments[i].slot) - read->share;
        SMI_TRY(offer(state, read->readers_xor));
    }
    for (uint32_t at = state->tasks[number].first_edge; at != SMI_NO_COMMAND;
         at = state->edges.items[at].next) {
        state->tasks[state->edges.items[at].command].unmet--;
        SMI_TRY(offer(state, state->edges.items[at].command));
    }
    return SM_OK;
}

static sm_status run(scheduler *state, smi_command *ordered) {
    SMI_TRY(prepare(state));
    while (state->ready.count > 0) {
        uint32_t number = take_next(state);
        if (state->tasks[number].done)
            continue;
        *ordered++ = state->plan->commands[number];
        SMI_TRY(retire(state, number));
    }
    return SM_OK;
}

sm_status smi_plan_schedule(smi_plan *plan) {
    scheduler state = {.plan = plan, .last_effect = SMI_NO_COMMAND};
    state.tasks = smi_allocate(plan->command_count, sizeof *state.tasks);
    state.values = smi_allocate(plan->slot_count, sizeof *state.values);
    smi_command *spare = smi_allocate(plan->command_count, sizeof *spare);
    sm_status status = state.tasks && state.values && spare ? run(&state, spare) : SM_ERROR_MEMORY;
    if (status == SM_OK) {
        smi_command *ordered = spare;
        spare = plan->commands;
        plan->commands = ordered;
    }
    smi_free(spare);
    smi_free(state.tasks);
    smi_free(state.values);
    smi_vector_free(&state.edges);
    smi_vector_free(&state.ready);
    return status;
}
