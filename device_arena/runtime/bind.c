/* Binding buffers, and donation.
 *
 * To donate an input is to let the run overwrite it with an output. That happens when every
 * reference to the input ends as the run is queued: the run's own, and those that its outputs
 * replace. It depends on nothing but the program's calls, never on how far the queue has got. Until
 * the commit, a donated buffer is named by both of its values.
 *
 * Other outputs go where they went last time, if they can, so that their commands stay bound.
 */
#include "device_arena/runtime/bind.h"

typedef struct {
    smi_pool *pool;
    smi_run *run;
    smi_program *program;
    size_t replacement_count;
    const smi_replacement *replacements;
} binding;

static void count_ending_references(const binding *state) {
    const smi_run *run = state->run;
    for (uint32_t i = 0; i < run->graph->input_count; i++)
        run->inputs[i]->ending_references = 1;
    for (size_t i = 0; i < state->replacement_count; i++) {
        smi_replacement replacement = state->replacements[i];
        replacement.old->ending_references++;
        run->outputs[replacement.output]->predecessor = replacement.old;
    }
}

static bool can_take_over(const smi_value *output, const smi_value *old) {
    return !output->buffer && old->buffer && !old->buffer->is_borrowed &&
           smi_type_bytes(old->type) == smi_type_bytes(output->type);
}

/* Returns the number of donations. */
static int64_t donate(const binding *state, bool only_successors) {
    const sm_compilation *compilation = &state->program->compilation;
    int64_t count = 0;
    for (size_t i = 0; i < compilation->sharings.count; i++) {
        smi_value *input = state->run->inputs[compilation->sharings.items[i].input];
        smi_value *output = state->run->outputs[compilation->sharings.items[i].output];
        if (input->ending_references != input->references || !can_take_over(output, input) ||
            (only_successors && output->predecessor != input))
            continue;
        output->buffer = input->buffer;
        input->ending_references = 0; /* it has been given away */
        count++;
    }
    return count;
}

static bool is_donated(const smi_value *input) {
    return input->ending_references == 0;
}

/* Gives an output the buffer of the value that it replaces, if not even this run reads that. */
static void inherit_buffers(const binding *state) {
    for (size_t i = 0; i < state->replacement_count; i++) {
        const smi_value *old = state->replacements[i].old;
        smi_value *output = state->run->outputs[state->replacements[i].output];
        if (old->references == 1 && can_take_over(output, old))
            output->buffer = old->buffer;
    }
}

/* Leaves each inherited buffer with one value: the output, or else the one it came from. */
static void settle_inheritance(const binding *state, bool committed) {
    for (size_t i = 0; i < state->replacement_count; i++) {
        smi_value *old = state->replacements[i].old;
        smi_value *output = state->run->outputs[state->replacements[i].output];
        if (old->buffer == output->buffer)
            (committed ? old : output)->buffer = NULL;
    }
}

static sm_status allocate_the_rest(const binding *state, smi_queue *queue) {
    smi_run *run = state->run;
    const sm_compilation *compilation = &state->program->compilation;
    /* An input lacks a buffer only if it was discarded. What reads it fails, but must still run. */
    for (size_t i = 0; i < smi_run_value_count(run); i++) {
        smi_value *value = run->inputs[i];
        smi_buffer_use use = {(uintptr_t)state->program, i};
        if (!value->buffer)
            SMI_TRY(
                smi_pool_take_again(state->pool, smi_type_bytes(value->type), use, &value->buffer));
    }
    smi_buffer *workspace = NULL;
    if (compilation->workspace_bytes > 0)
        SMI_TRY(smi_pool_workspace(state->pool, compilation->workspace_bytes, &workspace));
    SMI_TRY(smi_queue_reserve_scratch(queue, run, compilation->scratch_bytes));
    /* Only now is the run sure to come. The pool would wait for ever for one that does not. */
    if (workspace) {
        run->workspace = workspace->allocation;
        workspace->last_run = queue->timeline.queued + 1;
    }
    return SM_OK;
}

static void roll_back(const binding *state) {
    const smi_run *run = state->run;
    const sm_compilation *compilation = &state->program->compilation;
    settle_inheritance(state, false);
    for (size_t i = 0; i < compilation->sharings.count; i++) {
        smi_value *output = run->outputs[compilation->sharings.items[i].output];
        if (output->buffer == run->inputs[compilation->sharings.items[i].input]->buffer)
            output->buffer = NULL;
    }
    for (uint32_t i = 0; i < run->graph->output_count; i++) {
        if (run->outputs[i]->buffer)
            smi_pool_give_back(state->pool, run->outputs[i]->buffer);
        run->outputs[i]->buffer = NULL;
    }
}

static void commit(const binding *state, uint64_t number) {
    smi_run *run = state->run;
    run->program = state->program;
    run->program->references++;
    for (size_t i = 0; i < smi_run_value_count(run); i++) {
        smi_value *value = run->inputs[i];
        run->buffers[i] = value->buffer->allocation;
        value->buffer->last_run = number;
        value->pins++;
        if (i >= run->graph->input_count)
            value->run = number;
        else if (is_donated(value))
            value->buffer = NULL;
    }
    settle_inheritance(state, true);
}

sm_status smi_bind(smi_pool *pool, smi_queue *queue, smi_run *run, smi_program *program,
                   size_t replacement_count, const smi_replacement *replacements) {
    const binding state = {pool, run, program, replacement_count, replacements};
    count_ending_references(&state);
    /* A tensor that stays in its own buffer leaves the commands that use it bound. */
    int64_t donations = donate(&state, true);
    inherit_buffers(&state);
    donations += donate(&state, false);
    sm_status status = allocate_the_rest(&state, queue);
    if (status != SM_OK) {
        roll_back(&state);
        return status;
    }
    commit(&state, queue->timeline.queued + 1);
    smi_counter_add(&pool->target->counters, SMI_COUNTER_BUFFERS_DONATED, donations);
    return SM_OK;
}
