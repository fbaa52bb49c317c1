/* Finds the outputs that may be bound to an input's buffer: an input whose last reader can
 * overwrite it with that output, or one that is no longer read when the output is first written. */
#include "lower/compiler/commands/overwrites.h"
#include "lower/compiler/commands/passes.h"

#include <stdlib.h>

/* Pairs of the second kind are quadratic in number, and each adds dependencies. So an output is
 * offered only the few inputs that died last, and an input is offered only a few times. */
enum { MAX_OFFERS = 4 };

/* The outputs of a command with this many arguments would all be offered the same few inputs. Each
 * is instead offered one, which no later output is. */
enum { MANY_ARGUMENTS = 24 };

typedef struct {
    size_t bytes;
    uint32_t last, input;
    uint32_t offers;
    uint32_t spent_below; /* so many entries just before this one are known to be spent too */
} dead_input;

typedef struct {
    const smi_plan *plan;
    sm_compilation *compilation;
    smi_lifetime *lifetimes;
    dead_input *dead; /* by size, and then by last reader */
    size_t dead_count;
    smi_overwrites found;
} sharer;

static int compare_dead(const void *left, const void *right) {
    const dead_input *a = left;
    const dead_input *b = right;
    if (a->bytes != b->bytes)
        return a->bytes < b->bytes ? -1 : 1;
    if (a->last != b->last)
        return a->last < b->last ? -1 : 1;
    return (a->input > b->input) - (a->input < b->input);
}

/* The number of dead inputs that sort before `key`. */
static size_t rank_of(const sharer *state, dead_input key) {
    size_t low = 0;
    for (size_t high = state->dead_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (compare_dead(&state->dead[middle], &key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static sm_status offer_dead_inputs(sharer *state, const smi_slot *output, uint32_t number) {
    size_t end = rank_of(state, (dead_input){output->bytes, number});
    for (size_t at = end; at-- > 0 && end - at <= MAX_OFFERS;) {
        dead_input *input = &state->dead[at];
        if (input->bytes != output->bytes || input->offers == MAX_OFFERS)
            continue;
        input->offers++;
        SMI_TRY(sm_compilation_allow_sharing(state->compilation, output->index, input->input));
    }
    return SM_OK;
}

/* The number of entries up to the last one before `end` that can still be offered. */
static size_t skip_spent(sharer *state, size_t end) {
    size_t left = end;
    while (left > 0 && state->dead[left - 1].offers == MAX_OFFERS)
        left -= 1 + state->dead[left - 1].spent_below;
    for (size_t at = end, next; at > left; at = next) {
        next = at - 1 - state->dead[at - 1].spent_below;
        state->dead[at - 1].spent_below = (uint32_t)(at - 1 - left);
    }
    return left;
}

static sm_status offer_one_input(sharer *state, const smi_slot *output, uint32_t number) {
    size_t end = skip_spent(state, rank_of(state, (dead_input){output->bytes, number}));
    if (end == 0 || state->dead[end - 1].bytes != output->bytes)
        return SM_OK;
    state->dead[end - 1].offers = MAX_OFFERS;
    return sm_compilation_allow_sharing(state->compilation, output->index,
                                        state->dead[end - 1].input);
}

static sm_status share_at(sharer *state, uint32_t number) {
    const smi_command *command = &state->plan->commands[number];
    if (!smi_writes_output(state->plan, command))
        return SM_OK;
    SMI_TRY(smi_overwrites_find(state->plan, command, &state->found));
    for (uint32_t argument = 0; argument < command->argument_count; argument++) {
        const smi_slot *output = &state->plan->slots[command->arguments[argument].slot];
        if (output->space != SMI_SPACE_OUTPUT ||
            state->lifetimes[command->arguments[argument].slot].first != number)
            continue;
        for (size_t i = 0; i < state->found.pairs.count; i++) {
            uint32_t read = command->arguments[state->found.pairs.items[i].read].slot;
            const smi_slot *input = &state->plan->slots[read];
            if (state->found.pairs.items[i].written != argument ||
                input->space != SMI_SPACE_INPUT || state->lifetimes[read].last != number)
                continue;
            SMI_TRY(sm_compilation_allow_sharing(state->compilation, output->index, input->index));
            /* Offer this input to no other output. It is most likely the old value of the same
             * tensor. */
            state->dead[rank_of(state, (dead_input){input->bytes, number, input->index})].offers =
                MAX_OFFERS;
        }
        SMI_TRY(command->argument_count > MANY_ARGUMENTS
                    ? offer_one_input(state, output, number)
                    : offer_dead_inputs(state, output, number));
    }
    return SM_OK;
}

static sm_status share_all(sharer *state) {
    const smi_plan *plan = state->plan;
    for (uint32_t slot = 0; slot < plan->slot_count; slot++)
        if (plan->slots[slot].space == SMI_SPACE_INPUT)
            state->dead[state->dead_count++] = (dead_input){
                plan->slots[slot].bytes, state->lifetimes[slot].last, plan->slots[slot].index};
    qsort(state->dead, state->dead_count, sizeof *state->dead, compare_dead);
    for (uint32_t number = 0; number < plan->command_count; number++)
        SMI_TRY(share_at(state, number));
    return SM_OK;
}

sm_status smi_plan_share(const smi_plan *plan, sm_compilation *compilation) {
    sharer state = {plan, compilation, smi_plan_lifetimes(plan)};
    state.dead = smi_allocate(plan->slot_count, sizeof *state.dead);
    sm_status status = state.lifetimes && state.dead ? share_all(&state) : SM_ERROR_MEMORY;
    smi_free(state.lifetimes);
    smi_free(state.dead);
    smi_overwrites_free(&state.found);
    return status;
}
