/* Binding buffers, and donation.
 *
 * An input is donated when every reference to it ends with this cut's queueing: the cut's own, and
 * the fallbacks of the tensors that the cut gives new values. That depends on nothing but the
 * program's calls, never on how far the queue has got. Until the commit, a donated buffer is named
 * by both of its values.
 *
 * Other outputs go where they went last time, if they can, so that their commands stay bound.
 */
#include "device_arena/bind.h"

#include "device_arena/queue.h"

/* The host's tensor, if the cut's output is to become its last computed value. */
static smi_handle *advancing_tensor(sm_device *device, const smi_cut_host *host) {
    smi_handle *handle = smi_handle_find(device, host->id);
    return handle && host->version >= handle->fallback_version ? handle : NULL;
}

static void count_ending_references(sm_device *device, const smi_cut *cut) {
    for (uint32_t i = 0; i < cut->graph->input_count; i++)
        cut->inputs[i]->ending_references = 1;
    for (size_t i = 0; i < cut->host_count; i++) {
        const smi_handle *handle = advancing_tensor(device, &cut->hosts[i]);
        if (handle && handle->fallback) {
            handle->fallback->ending_references++;
            cut->outputs[cut->hosts[i].output]->predecessor = handle->fallback;
        }
    }
}

/* Returns the number of donations. */
static int64_t donate(const smi_cut *cut, const sm_compilation *compilation, bool only_successors) {
    int64_t count = 0;
    for (size_t i = 0; i < compilation->sharings.count; i++) {
        smi_value *input = cut->inputs[compilation->sharings.items[i].input];
        smi_value *output = cut->outputs[compilation->sharings.items[i].output];
        if (output->buffer || !input->buffer || input->ending_references != input->references ||
            (only_successors && output->predecessor != input) ||
            smi_type_bytes(input->type) != smi_type_bytes(output->type))
            continue;
        output->buffer = input->buffer;
        input->ending_references = 0; /* it has been given away */
        count++;
    }
    return count;
}

/* The last computed value of the host's tensor, if this cut replaces it; otherwise NULL. */
static smi_value *replaced_value(sm_device *device, const smi_cut_host *host) {
    const smi_handle *handle = advancing_tensor(device, host);
    return handle ? handle->fallback : NULL;
}

/* Gives an output the buffer of the value that it replaces, if not even this cut reads that. */
static void inherit_buffers(sm_device *device, const smi_cut *cut) {
    for (size_t i = 0; i < cut->host_count; i++) {
        const smi_value *old = replaced_value(device, &cut->hosts[i]);
        smi_value *output = cut->outputs[cut->hosts[i].output];
        if (old && old->references == 1 && !output->buffer &&
            smi_type_bytes(old->type) == smi_type_bytes(output->type))
            output->buffer = old->buffer;
    }
}

/* Leaves each inherited buffer with one value: the output, or else the one it came from. */
static void settle_inheritance(sm_device *device, const smi_cut *cut, bool committed) {
    for (size_t i = 0; i < cut->host_count; i++) {
        smi_value *old = replaced_value(device, &cut->hosts[i]);
        smi_value *output = cut->outputs[cut->hosts[i].output];
        if (old && old->buffer == output->buffer)
            (committed ? old : output)->buffer = NULL;
    }
}

static bool is_donated(const smi_value *input) {
    return input->ending_references == 0;
}

static sm_status allocate_the_rest(sm_device *device, smi_cut *cut, const smi_program *program) {
    /* An input lacks a buffer only if it was discarded. What reads it fails, but must still run. */
    for (size_t i = 0; i < smi_cut_value_count(cut); i++) {
        smi_value *value = cut->inputs[i];
        if (!value->buffer)
            SMI_TRY(smi_pool_take_again(device, smi_type_bytes(value->type),
                                        (smi_buffer_use){(uintptr_t)program, i}, &value->buffer));
    }
    smi_buffer *workspace = NULL;
    if (program->compilation.workspace_bytes > 0)
        SMI_TRY(smi_pool_workspace(device, program->compilation.workspace_bytes, &workspace));
    SMI_TRY(smi_queue_reserve_scratch(device->queue, cut, program->compilation.scratch_bytes));
    /* Only now is the run sure to come. The pool would wait for ever for one that does not. */
    if (workspace) {
        cut->workspace = workspace->allocation;
        workspace->last_run = smi_queue_pushed(device->queue) + 1;
    }
    return SM_OK;
}

static void roll_back(sm_device *device, const smi_cut *cut, const sm_compilation *compilation) {
    settle_inheritance(device, cut, false);
    for (size_t i = 0; i < compilation->sharings.count; i++) {
        smi_value *output = cut->outputs[compilation->sharings.items[i].output];
        if (output->buffer == cut->inputs[compilation->sharings.items[i].input]->buffer)
            output->buffer = NULL;
    }
    for (uint32_t i = 0; i < cut->graph->output_count; i++) {
        if (cut->outputs[i]->buffer)
            smi_pool_give_back(device, cut->outputs[i]->buffer);
        cut->outputs[i]->buffer = NULL;
    }
}

static void commit(sm_device *device, smi_cut *cut, smi_program *program) {
    uint64_t run = smi_queue_pushed(device->queue) + 1;
    smi_cut_remove(device, cut);
    cut->program = program;
    program->references++;
    for (size_t i = 0; i < smi_cut_value_count(cut); i++) {
        smi_value *value = cut->inputs[i];
        cut->buffers[i] = value->buffer->allocation;
        value->buffer->last_run = run;
        value->pins++;
        if (i >= cut->graph->input_count)
            value->run = run;
        else if (is_donated(value))
            value->buffer = NULL;
    }
    settle_inheritance(device, cut, true);
    for (size_t i = 0; i < cut->host_count; i++) {
        smi_handle *handle = advancing_tensor(device, &cut->hosts[i]);
        if (handle)
            smi_handle_set_fallback(
                device, handle,
                smi_node_is_computed(handle->node) ? NULL : cut->outputs[cut->hosts[i].output],
                cut->hosts[i].version);
    }
    for (size_t i = 0; i < smi_cut_value_count(cut); i++)
        smi_value_release(device, cut->inputs[i]);
    smi_queue_push(device->queue, cut);
}

sm_status smi_bind_and_queue(sm_device *device, smi_cut *cut, smi_program *program) {
    count_ending_references(device, cut);
    /* A tensor that stays in its own buffer leaves the commands that use it bound. */
    int64_t donations = donate(cut, &program->compilation, true);
    inherit_buffers(device, cut);
    donations += donate(cut, &program->compilation, false);
    sm_status status = allocate_the_rest(device, cut, program);
    if (status != SM_OK) {
        roll_back(device, cut, &program->compilation);
        return status;
    }
    commit(device, cut, program);
    smi_counter_add(&device->counters, SMI_COUNTER_BUFFERS_DONATED, donations);
    smi_pool_tick(device);
    return SM_OK;
}
