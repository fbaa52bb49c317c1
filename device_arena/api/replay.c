/* Running a replay. It makes the cut that tracing would have made, from a graph that is hashed
 * already, and from there on is a step like any other: donation and failure work the same. */
#include "device_arena/api/replay.h"

#include "device_arena/api/lookup.h"

#include <stepmark/device.h>

typedef struct {
    smi_call call;
    const sm_replay *replay;
    const sm_tensor *arguments;
    smi_cut *cut;
    smi_node **outputs;
    /* The updates whose tensors are still there. */
    size_t update_count;
    sm_tensor *targets;
    smi_node **values;
} runner;

static smi_type expected_type(const smi_source *source) {
    return (smi_type){source->dtype, source->rank, source->dims};
}

static void check_argument(runner *state, size_t index) {
    const smi_replay_argument *argument = &state->replay->arguments.items[index];
    smi_node *node = smi_call_operand(&state->call, state->arguments[index]);
    if (!node)
        return;
    smi_type got = smi_node_type(node), expected = expected_type(&argument->source);
    bool fits = smi_same_type(got, expected);
    if (fits && (!argument->is_scalar || smi_node_resolve(node)->op == SMI_OP_SCALAR))
        return;
    const char *scope = argument->origin ? argument->origin->scope : "";
    sm_status status = got.dtype != expected.dtype ? SM_ERROR_DTYPE : SM_ERROR_SHAPE;
    smi_build_fail(&state->call.builder, fits ? SM_ERROR_ARGUMENT : status,
                   "input %zu%s%s%s is %s; expected %s%s, as captured", index, *scope ? " (" : "",
                   scope, *scope ? ")" : "", smi_type_name(got).text, smi_type_name(expected).text,
                   argument->is_scalar ? " from sm_scalar" : "");
}

/* The node of an argument, a tensor or captured data; NULL after a failure. */
static smi_node *find_node(runner *state, const smi_source *source) {
    uint64_t id =
        source->kind == SMI_FROM_ARGUMENT ? state->arguments[source->which].id : source->which;
    smi_handle *handle = smi_handle_find(&state->call.device->trace.handles, id);
    if (!handle)
        return smi_build_fail(&state->call.builder, SM_ERROR_HANDLE,
                              "a live %s that the step reads has been released",
                              smi_type_name(expected_type(source)).text);
    if (!smi_call_unshare(&state->call, handle))
        return NULL;
    smi_node *node = smi_node_resolve(handle->node);
    if (!smi_same_type(smi_node_type(node), expected_type(source)))
        return smi_build_fail(
            &state->call.builder, SM_ERROR_SHAPE,
            "a live tensor that the step reads is now %s; expected %s, as captured",
            smi_type_name(smi_node_type(node)).text, smi_type_name(expected_type(source)).text);
    return node;
}

static void check_twins(runner *state, const smi_replay_twins *twins) {
    const smi_node *first = find_node(state, &twins->first);
    const smi_node *second = first ? find_node(state, &twins->second) : NULL;
    if (second && first != second && (!first->value || first->value != second->value))
        smi_build_fail(&state->call.builder, SM_ERROR_STATE,
                       "two tensors that the step reads had one %s value when it was captured, and "
                       "no longer share it; capture the step again",
                       smi_type_name(smi_node_type(first)).text);
}

/* Gives the cut its inputs. Work that any of them still needs becomes a cut ahead of it. */
static void bind_inputs(runner *state) {
    smi_builder *builder = &state->call.builder;
    size_t count = state->replay->inputs.count;
    smi_node **nodes = smi_build_allocate(builder, count, sizeof(smi_node *));
    for (size_t i = 0; i < count && builder->status == SM_OK; i++)
        nodes[i] = find_node(state, &state->replay->inputs.items[i]);
    if (builder->status == SM_OK &&
        smi_build_try(builder, smi_trace_cut_nodes(&state->call.device->trace, SM_CAUSE_REPLAY,
                                                   count, nodes)))
        for (size_t i = 0; i < count; i++)
            state->cut->run->inputs[i] = smi_value_retain(nodes[i]->value);
    smi_free(nodes);
}

static uint64_t scalar_bits(runner *state, const smi_source *source) {
    switch (source->kind) {
    case SMI_FROM_ARGUMENT:
        return (uint64_t)smi_node_attributes(find_node(state, source))[SMI_SCALAR_BITS];
    case SMI_FROM_SEED: return state->call.device->trace.random.seed;
    case SMI_FROM_COUNTER: return state->call.device->trace.random.counter + source->which;
    case SMI_FROM_CAPTURE:
    case SMI_FROM_TENSOR:
    case SMI_FROM_OUTPUT: break;
    }
    return source->which;
}

/* One placeholder for each output that a tensor takes, annotated as the traced one was. */
static smi_node *output_node(runner *state, size_t output) {
    if (state->outputs[output])
        return state->outputs[output];
    const smi_run *run = state->cut->run;
    smi_node *node = state->outputs[output] =
        smi_input(&state->call.builder, run->outputs[output]->type);
    if (node) {
        node->value = smi_value_retain(run->outputs[output]);
        smi_origin_release(node->origin);
        node->origin =
            smi_origin_retain((smi_origin *)smi_run_origin(run, run->graph->outputs[output]));
    }
    return node;
}

static bool assign_targets(runner *state) {
    smi_builder *builder = &state->call.builder;
    size_t count = state->replay->updates.count;
    state->outputs =
        smi_build_allocate(builder, state->cut->run->graph->output_count, sizeof(smi_node *));
    state->targets = smi_build_allocate(builder, count, sizeof(sm_tensor));
    state->values = smi_build_allocate(builder, count, sizeof(smi_node *));
    for (size_t i = 0; i < count && builder->status == SM_OK; i++) {
        const smi_replay_update *update = &state->replay->updates.items[i];
        if (!smi_handle_find(&state->call.device->trace.handles, update->target.id))
            continue;
        state->targets[state->update_count] = update->target;
        state->values[state->update_count++] = update->source.kind == SMI_FROM_OUTPUT
                                                   ? output_node(state, update->source.which)
                                                   : find_node(state, &update->source);
    }
    return smi_call_assign(&state->call, state->update_count, state->targets, state->values);
}

static void make_cut(runner *state) {
    sm_device *device = state->call.device;
    const sm_replay *replay = state->replay;
    if (!smi_build_try(&state->call.builder,
                       smi_trace_cut_effects(&device->trace, SM_CAUSE_REPLAY)) ||
        !smi_build_try(&state->call.builder,
                       smi_trace_new_cut(&device->trace, SM_CAUSE_REPLAY, replay->trace,
                                         replay->trace->flat, replay->updates.count, &state->cut)))
        return;
    smi_cut *cut = state->cut;
    cut->run->hash = replay->hash;
    for (size_t i = 0; i < replay->scalars.count; i++)
        cut->run->scalars[i] = scalar_bits(state, &replay->scalars.items[i]);
    bind_inputs(state);
    if (!assign_targets(state)) {
        smi_cut_free(&device->runtime.pool, cut);
        return;
    }
    for (size_t i = 0; i < replay->updates.count; i++) {
        const smi_replay_update *update = &replay->updates.items[i];
        const smi_handle *host = smi_handle_find(&device->trace.handles, update->target.id);
        if (host && update->source.kind == SMI_FROM_OUTPUT)
            smi_cut_add_holder(cut, &device->trace.handles, host, (uint32_t)update->source.which);
    }
    smi_cut_append(&device->trace.cuts, cut);
    device->trace.random.counter += replay->draw_count;
    smi_counter_add(smi_trace_counters(&device->trace), SMI_COUNTER_REPLAYS, 1);
}

static bool begin(runner *state, size_t count) {
    smi_builder *builder = smi_call_begin(&state->call, "replay_run");
    const sm_replay *replay = state->replay;
    if (!replay)
        return smi_build_fail(builder, SM_ERROR_ARGUMENT, "the replay is NULL") != NULL;
    if (!smi_call_device(&state->call, replay->device))
        return false;
    if (replay->device->opening != replay->opening)
        smi_build_fail(builder, SM_ERROR_DEVICE, "the device is not open");
    else if (count != replay->arguments.count)
        smi_build_fail(builder, SM_ERROR_ARGUMENT, "got %zu inputs; the capture has %zu", count,
                       replay->arguments.count);
    else if (smi_build_try(builder, smi_require_array(state->arguments, count)))
        for (size_t i = 0; i < count; i++)
            check_argument(state, i);
    for (size_t i = 0; i < replay->twins.count && builder->status == SM_OK; i++)
        check_twins(state, &replay->twins.items[i]);
    return builder->status == SM_OK;
}

sm_status sm_replay_run(sm_replay *replay, size_t count, const sm_tensor *inputs) {
    runner state = {.replay = replay, .arguments = inputs};
    if (begin(&state, count))
        make_cut(&state);
    smi_free(state.outputs);
    smi_free(state.targets);
    smi_free(state.values);
    /* A run stands for a mark, so it hands the pending error over even when it is rejected. Left
     * pending, this failure would come back from the next run, which has been applied by then. */
    if (smi_call_end(&state.call) != SM_OK)
        return smi_error_take_pending();
    SMI_TRY(sm_mark_step(state.call.device));
    return sm_sync(state.call.device);
}

sm_hash sm_replay_hash(const sm_replay *replay) {
    return replay ? replay->hash : (sm_hash){0, 0};
}

void sm_replay_destroy(sm_replay *replay) {
    if (!replay)
        return;
    sm_device *device = smi_device_lock_number(replay->device->number);
    if (device) {
        for (size_t i = 0; device->opening == replay->opening && i < replay->owned_nodes.count; i++)
            smi_handle_free(&device->trace.handles,
                            smi_handle_find(&device->trace.handles, replay->owned_nodes.items[i]));
        smi_device_unlock(device);
    }
    for (size_t i = 0; i < replay->arguments.count; i++)
        smi_origin_release(replay->arguments.items[i].origin);
    sm_graph_release(replay->trace);
    smi_vector_free(&replay->arguments);
    smi_vector_free(&replay->inputs);
    smi_vector_free(&replay->scalars);
    smi_vector_free(&replay->updates);
    smi_vector_free(&replay->twins);
    smi_vector_free(&replay->owned_nodes);
    smi_free(replay);
}
