/* List scheduling, for a low peak of memory.
 *
 * Of the commands that are ready, one that frees at least as much workspace as it takes runs at
 * once. A weight's gradient and update thus run as soon as the backward pass reaches them. Against
 * that, a command that could overwrite an operand in place waits for the operand's other readers,
 * unless nothing else can run. Effects keep their order, and say how urgent they are.
 *
 * The other commands are taken in one of two orders:
 * - Fusion's, which makes one output after another.
 * - Depth first, which goes on with whatever reads the latest result. That finishes one micro-batch
 *   before it starts the next, although every output needs all of them. Where it has to start
 *   afresh, it starts on the longest chain, so that no step's operands are made ahead of the step.
 * Both are played through, and the second is used if it saves enough.
 */
#include "lower/compiler/commands/overwrites.h"
#include "lower/compiler/commands/passes.h"

enum {
    /* Depth first must save one part in this many, since fusion's order is kinder to the caches. */
    LEAST_SAVING = 8,
    /* The most commands that are hastened for the sake of one that waits for them. That is enough
     * to make a mask or convert a weight, and too few to start on another part of the step. */
    MAX_HASTENED = 8,
    TURN_BITS = 29,
};

typedef enum { AT_ONCE, DEPTH_FIRST, IN_ORDER, AFTER_OTHER_WORK, AS_A_LAST_RESORT } urgency;

typedef struct {
    uint32_t unmet;         /* dependencies that have not run */
    uint32_t awaited;       /* readers, yet to run, of what it could overwrite */
    uint32_t first_edge;    /* to the commands that depend on it */
    uint32_t incoming_edge; /* the first from those that it depends on; the others follow it */
    uint32_t depth;         /* the most commands on any path to it */
    uint32_t deepest;       /* the command before it on that path, or SMI_NO_COMMAND */
    uint32_t rank;          /* of two that are equally urgent, the lower runs first */
    bool done;
    sm_effect effect;
    int64_t taken; /* workspace bytes that it is the first to write */
    int64_t gain;  /* workspace bytes that it frees, less those it takes */
} task;

typedef struct {
    uint32_t writer;      /* the latest, while the edges are made */
    uint32_t overwriter;  /* the last reader that could overwrite it */
    uint32_t readers;     /* yet to run */
    uint32_t readers_xor; /* the xor of their numbers; with one reader left, it is that one */
    int64_t share;        /* of its bytes, credited to each reader */
} value;

typedef struct {
    uint32_t earlier, later;
    uint32_t next; /* from the same earlier command */
    bool frees;    /* the later one reads a result that is worth being rid of */
} edge;

typedef struct {
    const smi_plan *plan;
    task *tasks;
    value *values;
    SMI_VECTOR(edge) edges;
    uint32_t last_effect; /* while the edges are made */
    /* A binary heap of an urgency, over how long ago a command was hastened, over its rank.
     * Urgency only rises, so a command is simply pushed again when it does. */
    SMI_VECTOR(uint64_t) ready;
    uint32_t *ranked; /* the command of each rank */
    bool depth_first;
    uint32_t turn; /* the commands that have run */
    int64_t live_bytes, peak_bytes;
} scheduler;

static int64_t workspace_bytes(const smi_plan *plan, uint32_t slot) {
    const smi_slot *own = &plan->slots[slot];
    bool counts = own->space == SMI_SPACE_WORKSPACE && own->bytes > SMI_NEGLIGIBLE_BYTES;
    return counts ? (int64_t)own->bytes : 0;
}

/* ---- Dependencies and gains ---- */

static sm_status add_edge(scheduler *state, uint32_t earlier, uint32_t later, bool frees) {
    uint32_t *first_edge = &state->tasks[earlier].first_edge;
    if (!smi_vector_push(&state->edges, (edge){earlier, later, *first_edge, frees}))
        return SM_ERROR_MEMORY;
    *first_edge = (uint32_t)state->edges.count - 1;
    task *own = &state->tasks[later];
    own->unmet++;
    if (state->tasks[earlier].depth >= own->depth) {
        own->depth = state->tasks[earlier].depth + 1;
        own->deepest = earlier;
    }
    return SM_OK;
}

/* Before slots are merged, all of a slot's writers come before all of its readers. */
static sm_status connect(scheduler *state, uint32_t number) {
    const smi_plan *plan = state->plan;
    const smi_command *command = &plan->commands[number];
    task *own = &state->tasks[number];
    *own = (task){.first_edge = SMI_NO_COMMAND,
                  .incoming_edge = (uint32_t)state->edges.count,
                  .deepest = SMI_NO_COMMAND,
                  .effect = smi_kernel_effect(command->kernel)};
    if (own->effect != SM_EFFECT_NONE) {
        if (state->last_effect != SMI_NO_COMMAND)
            SMI_TRY(add_edge(state, state->last_effect, number, false));
        state->last_effect = number;
    }
    for (uint32_t i = 0; i < command->argument_count; i++) {
        smi_argument argument = command->arguments[i];
        value *named = &state->values[argument.slot];
        int64_t bytes = workspace_bytes(plan, argument.slot);
        bool frees = bytes > 0 && !argument.writes && !plan->slots[argument.slot].is_running_sum;
        if (named->writer != SMI_NO_COMMAND)
            SMI_TRY(add_edge(state, named->writer, number, frees));
        else if (argument.writes)
            own->taken += bytes;
        if (argument.writes) {
            named->writer = number;
        } else {
            named->readers++;
            named->readers_xor ^= number;
        }
    }
    own->gain = -own->taken;
    return SM_OK;
}

/* Waiting is worth it to spare a copy, or to keep a tensor in its buffer from step to step. */
static sm_status claim_overwrites(scheduler *state, uint32_t number, smi_overwrites *found) {
    const smi_command *command = &state->plan->commands[number];
    if (command->kernel->kind != SMI_KERNEL_COPY && !smi_writes_output(state->plan, command))
        return SM_OK;
    SMI_TRY(smi_overwrites_find(state->plan, command, found));
    for (size_t i = 0; i < found->pairs.count; i++) {
        uint32_t read = command->arguments[found->pairs.items[i].read].slot;
        uint32_t written = command->arguments[found->pairs.items[i].written].slot;
        if (command->kernel->kind == SMI_KERNEL_COPY ||
            (state->plan->slots[read].space == SMI_SPACE_INPUT &&
             state->plan->slots[written].space == SMI_SPACE_OUTPUT))
            state->values[read].overwriter = number;
    }
    return SM_OK;
}

/* Each reader of an intermediate is credited with a share of the bytes that it will free.
 * Otherwise two readers that each take a little memory would both wait for the other to go
 * first. */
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
    for (uint32_t number = 0; status == SM_OK && number < plan->command_count; number++)
        weigh(state, number);
    return status;
}

/* ---- Ranks ---- */

static void rank_as_numbered(scheduler *state) {
    for (uint32_t number = 0; number < state->plan->command_count; number++)
        state->tasks[number].rank = state->ranked[number] = number;
}

typedef struct {
    uint32_t command, next_edge;
} visit;

/* The next unranked command that the visited one depends on, deepest first; or SMI_NO_COMMAND. */
static uint32_t next_dependency(const scheduler *state, visit *at) {
    const task *own = &state->tasks[at->command];
    if (own->deepest != SMI_NO_COMMAND && state->tasks[own->deepest].rank == SMI_NO_COMMAND)
        return own->deepest;
    while (at->next_edge < own->unmet) {
        uint32_t earlier = state->edges.items[own->incoming_edge + at->next_edge++].earlier;
        if (state->tasks[earlier].rank == SMI_NO_COMMAND)
            return earlier;
    }
    return SMI_NO_COMMAND;
}

/* Ranks each command right after its dependencies, as Sethi and Ullman order an expression. */
static sm_status rank_deepest_first(scheduler *state) {
    uint32_t count = state->plan->command_count, rank = 0;
    visit *stack = smi_allocate(count, sizeof *stack);
    if (!stack)
        return SM_ERROR_MEMORY;
    for (uint32_t number = 0; number < count; number++)
        state->tasks[number].rank = SMI_NO_COMMAND;
    for (uint32_t last = 0; last < count; last++) {
        size_t height = state->tasks[last].first_edge == SMI_NO_COMMAND;
        for (stack[0] = (visit){last}; height > 0;) {
            uint32_t earlier = next_dependency(state, &stack[height - 1]);
            if (earlier != SMI_NO_COMMAND) {
                stack[height++] = (visit){earlier};
                continue;
            }
            state->ranked[rank] = stack[--height].command;
            state->tasks[stack[height].command].rank = rank++;
        }
    }
    smi_free(stack);
    return SM_OK;
}

/* ---- The commands that are ready ---- */

static urgency urgency_of(const task *own, bool hastened) {
    switch (own->effect) {
    case SM_EFFECT_EARLY: return AT_ONCE;
    case SM_EFFECT_LATE: return AFTER_OTHER_WORK;
    case SM_EFFECT_NONE: break;
    }
    if (own->awaited > 0)
        return AS_A_LAST_RESORT;
    if (own->gain >= 0)
        return AT_ONCE;
    return hastened ? DEPTH_FIRST : IN_ORDER;
}

static sm_status offer(scheduler *state, uint32_t command, bool hastened) {
    const task *own = &state->tasks[command];
    if (own->unmet > 0 || own->done)
        return SM_OK;
    urgency level = urgency_of(own, hastened);
    uint64_t age = level == DEPTH_FIRST ? ~state->turn & ((1U << TURN_BITS) - 1) : 0;
    uint64_t key = ((uint64_t)level << TURN_BITS | age) << 32 | own->rank;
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
    return state->ranked[(uint32_t)first];
}

/* Hastens all that a command still waits for, if that is little. */
static sm_status hasten_dependencies(scheduler *state, uint32_t command) {
    uint32_t needed[MAX_HASTENED + 1] = {command};
    size_t count = 1;
    for (size_t visited = 0; visited < count; visited++) {
        const task *own = &state->tasks[needed[visited]];
        if (count + own->unmet > SMI_COUNT(needed))
            return SM_OK;
        size_t end = count + own->unmet;
        for (uint32_t at = own->incoming_edge; count < end; at++)
            if (!state->tasks[state->edges.items[at].earlier].done)
                needed[count++] = state->edges.items[at].earlier;
    }
    for (size_t i = 1; i < count; i++)
        SMI_TRY(offer(state, needed[i], true));
    return SM_OK;
}

/* ---- Playing an order through ---- */

static sm_status release_operands(scheduler *state, uint32_t number) {
    const smi_command *command = &state->plan->commands[number];
    for (uint32_t i = 0; i < command->argument_count; i++) {
        if (command->arguments[i].writes)
            continue;
        value *read = &state->values[command->arguments[i].slot];
        int64_t bytes = workspace_bytes(state->plan, command->arguments[i].slot);
        read->readers_xor ^= number;
        if (read->overwriter != SMI_NO_COMMAND && read->overwriter != number)
            state->tasks[read->overwriter].awaited--;
        if (--read->readers == 0)
            state->live_bytes -= bytes;
        if (read->readers != 1)
            continue;
        state->tasks[read->readers_xor].gain += bytes - read->share;
        SMI_TRY(offer(state, read->readers_xor, false));
    }
    return SM_OK;
}

static sm_status retire(scheduler *state, uint32_t number) {
    task *own = &state->tasks[number];
    const edge *edges = state->edges.items;
    own->done = true;
    state->live_bytes += own->taken;
    state->peak_bytes = SMI_MAX(state->peak_bytes, state->live_bytes);
    SMI_TRY(release_operands(state, number));
    for (uint32_t at = own->first_edge; at != SMI_NO_COMMAND; at = edges[at].next) {
        state->tasks[edges[at].later].unmet--;
        SMI_TRY(offer(state, edges[at].later, state->depth_first));
    }
    for (uint32_t at = own->first_edge; state->depth_first && at != SMI_NO_COMMAND;
         at = edges[at].next)
        if (edges[at].frees)
            SMI_TRY(hasten_dependencies(state, edges[at].later));
    return SM_OK;
}

static sm_status play_all(scheduler *state, uint32_t *order) {
    if (state->depth_first)
        SMI_TRY(rank_deepest_first(state));
    else
        rank_as_numbered(state);
    for (uint32_t number = 0; number < state->plan->command_count; number++)
        SMI_TRY(offer(state, number, false));
    while (state->ready.count > 0) {
        uint32_t number = take_next(state);
        if (state->tasks[number].done)
            continue;
        order[state->turn++] = number;
        SMI_TRY(retire(state, number));
    }
    return SM_OK;
}

/* Lists the commands in one of the two orders, working on a copy of the prepared state. */
static sm_status play(const scheduler *prepared, bool depth_first, uint32_t *order,
                      int64_t *peak_bytes) {
    const smi_plan *plan = prepared->plan;
    scheduler state = *prepared;
    state.depth_first = depth_first;
    state.tasks = smi_duplicate(prepared->tasks, plan->command_count, sizeof *state.tasks);
    state.values = smi_duplicate(prepared->values, plan->slot_count, sizeof *state.values);
    state.ranked = smi_allocate(plan->command_count, sizeof *state.ranked);
    sm_status status =
        state.tasks && state.values && state.ranked ? play_all(&state, order) : SM_ERROR_MEMORY;
    *peak_bytes = state.peak_bytes;
    smi_free(state.tasks);
    smi_free(state.values);
    smi_free(state.ranked);
    smi_vector_free(&state.ready);
    return status;
}

/* `orders` has room for both. */
static sm_status schedule(scheduler *state, smi_plan *plan, uint32_t *orders) {
    uint32_t *depth_first = orders + plan->command_count;
    int64_t peak = 0, depth_first_peak = 0;
    SMI_TRY(prepare(state));
    SMI_TRY(play(state, false, orders, &peak));
    if (peak > 0)
        SMI_TRY(play(state, true, depth_first, &depth_first_peak));
    const uint32_t *order = depth_first_peak < peak - peak / LEAST_SAVING ? depth_first : orders;
    smi_command *commands = smi_allocate(plan->command_count, sizeof *commands);
    if (!commands)
        return SM_ERROR_MEMORY;
    for (uint32_t turn = 0; turn < plan->command_count; turn++)
        commands[turn] = plan->commands[order[turn]];
    smi_free(plan->commands);
    plan->commands = commands;
    return SM_OK;
}

sm_status smi_plan_schedule(smi_plan *plan) {
    scheduler state = {.plan = plan, .last_effect = SMI_NO_COMMAND};
    state.tasks = smi_allocate(plan->command_count, sizeof *state.tasks);
    state.values = smi_allocate(plan->slot_count, sizeof *state.values);
    uint32_t *orders = smi_allocate(plan->command_count, 2 * sizeof *orders);
    sm_status status =
        state.tasks && state.values && orders ? schedule(&state, plan, orders) : SM_ERROR_MEMORY;
    smi_free(orders);
    smi_free(state.tasks);
    smi_free(state.values);
    smi_vector_free(&state.edges);
    return status;
}
