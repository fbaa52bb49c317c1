/* Turning a traced step into a replay.
 *
 * The graph says what is computed, but not where next time's inputs come from. For that, a capture
 * begins by noting what each tensor holds. At its end, a value that the step read is an argument,
 * or was read through a live tensor and will be read from that tensor, or else stays as it is.
 * Tensors can share a value, and then only those that the step read before it assigned to them are
 * its source.
 */
#include "device_arena/api/replay.h"

#include "device_arena/api/lookup.h"

#include <stepmark/device.h>

typedef struct {
    uint64_t tensor;
    uint64_t node; /* a handle on what it held, so that the value keeps its identity */
    bool is_live;
} holding;

struct smi_capture {
    uint64_t step, cuts_made, discards, random_resets, random_seed, random_counter;
    uint64_t serial; /* of the last node made before it */
    size_t count;
    holding holdings[];
};

static bool holds_data(const smi_handle *handle) {
    return smi_handle_is_tensor(handle) && smi_node_resolve(handle->node)->value;
}

static void note_tensors(sm_device *device, struct smi_capture *recording) {
    for (size_t place = 0; place < device->trace.handles.entries.count; place++) {
        smi_handle *handle = &device->trace.handles.entries.items[place];
        handle->noted = true;
        handle->assigned = handle->read = false;
        if (!holds_data(handle))
            continue;
        const smi_handle *node =
            smi_handle_new_node(&device->trace.handles, smi_node_resolve(handle->node));
        recording->holdings[recording->count++] =
            (holding){smi_handle_id(&device->trace.handles, handle),
                      smi_handle_id(&device->trace.handles, node), handle->kind == SMI_HANDLE_LIVE};
    }
}

static sm_status begin(sm_device *device) {
    if (device->trace.capture)
        return smi_fail(SM_ERROR_STATE, "a capture is in progress on %s already",
                        smi_device_name(device));
    if (device->trace.effects.count > 0)
        return smi_fail(SM_ERROR_STATE, "an op with an effect is unmarked; mark that step first");
    size_t count = 0;
    for (smi_handle *live = NULL; (live = smi_handle_next_live(&device->trace.handles, live));
         count++)
        if (!smi_node_resolve(live->node)->value)
            return smi_fail(SM_ERROR_STATE,
                            "live tensor %zu, %s, has unmarked work; mark that step first", count,
                            smi_type_name(smi_node_type(live->node)).text);
    count = 0;
    for (size_t place = 0; place < device->trace.handles.entries.count; place++) {
        smi_handle *handle = &device->trace.handles.entries.items[place];
        if (holds_data(handle))
            SMI_TRY(smi_handle_unshare(&device->trace.handles, handle));
        count += holds_data(handle);
    }
    SMI_TRY(smi_handles_reserve(&device->trace.handles, count));
    struct smi_capture *recording = smi_allocate(sizeof *recording + count * sizeof(holding), 1);
    if (!recording)
        return SM_ERROR_MEMORY;
    *recording = (struct smi_capture){device->trace.step,
                                      device->trace.cuts.ever_added,
                                      device->trace.discards,
                                      device->trace.random_resets,
                                      device->trace.random.seed,
                                      device->trace.random.counter,
                                      device->trace.nodes.last_serial};
    note_tensors(device, recording);
    device->trace.capture = recording;
    return SM_OK;
}

sm_status sm_capture_begin(sm_device *device) {
    SMI_TRY(smi_report("capture_begin", smi_device_lock(device)));
    sm_status status = begin(device);
    smi_device_unlock(device);
    return smi_report("capture_begin", status);
}

/* How sure it is that the step got a value from a holder. A released one can no longer say. */
typedef enum { HOLDER_UNUSED, HOLDER_RELEASED, HOLDER_USED } standing;

/* Who had a value when the step began: those of the highest standing. */
typedef struct {
    smi_source_kind kind;
    uint64_t which;
    standing standing;
    bool changed; /* one of them holds something else by now */
    bool shared;  /* the step used several */
    bool fixed;   /* one of those is data that stays as it was traced */
} claim;

typedef struct {
    sm_device *device;
    const struct smi_capture *recording;
    size_t argument_count;
    const sm_tensor *arguments;
    smi_node *const *argument_nodes;
    sm_replay *replay;
    uint64_t visit; /* marks the values that have a claim */
    SMI_VECTOR(claim) claims;
} recorder;

static smi_node *node_of(sm_device *device, uint64_t id) {
    const smi_handle *handle = smi_handle_find(&device->trace.handles, id);
    return handle ? smi_node_resolve(handle->node) : NULL;
}

static bool is_argument(const recorder *state, uint64_t id) {
    for (size_t i = 0; i < state->argument_count; i++)
        if (state->arguments[i].id == id)
            return true;
    return false;
}

static smi_source make_source(smi_source_kind kind, uint64_t which, const smi_node *node) {
    smi_source source = {kind, which, (sm_dtype)node->dtype, node->rank};
    smi_copy_words(source.dims, smi_node_dims(node), node->rank);
    return source;
}

static claim *claim_on(const recorder *state, const smi_value *value) {
    bool is_claimed =
        value->mark.visit == state->visit && value->mark.position < state->claims.count;
    return is_claimed ? &state->claims.items[value->mark.position] : NULL;
}

static sm_status add_claim(recorder *state, smi_value *value, claim added) {
    claim *known = claim_on(state, value);
    if (!known) {
        value->mark = (smi_value_mark){state->visit, (uint32_t)state->claims.count};
        return smi_vector_push(&state->claims, added) ? SM_OK : SM_ERROR_MEMORY;
    }
    if (added.standing > known->standing) {
        *known = added;
    } else if (added.standing == HOLDER_USED) {
        known->shared = true;
        known->changed |= added.changed;
    }
    return SM_OK;
}

static sm_status record_argument(recorder *state, size_t index) {
    smi_node *node = smi_node_resolve(state->argument_nodes[index]);
    if (!node->value && node->op != SMI_OP_SCALAR)
        return smi_fail(SM_ERROR_ARGUMENT,
                        "input %zu is the result of an op (%s); expected data or an sm_scalar",
                        index, smi_ops[node->op].name);
    /* An input is known by what it holds now, so what it held before would stay as traced. */
    if (smi_handle_find(&state->device->trace.handles, state->arguments[index].id)->assigned)
        return smi_fail(SM_ERROR_ARGUMENT,
                        "the step assigned to input %zu, which a replay would not; give it its "
                        "value before the capture begins",
                        index);
    for (size_t other = 0; other < index; other++)
        if (smi_node_resolve(state->argument_nodes[other]) == node)
            return smi_fail(SM_ERROR_ARGUMENT, "inputs %zu and %zu are the same", other, index);
    smi_replay_argument argument = {make_source(SMI_FROM_ARGUMENT, index, node), !node->value};
    if (!smi_vector_push(&state->replay->arguments, argument))
        return SM_ERROR_MEMORY;
    state->replay->arguments.items[index].origin = smi_origin_retain(node->origin);
    return node->value
               ? add_claim(state, node->value, (claim){SMI_FROM_ARGUMENT, index, HOLDER_USED})
               : SM_OK;
}

static standing standing_of(const smi_handle *holder) {
    return !holder ? HOLDER_RELEASED : holder->read ? HOLDER_USED : HOLDER_UNUSED;
}

/* The step got this value, perhaps among other ways, through something that is no live tensor. */
static void add_fixed_use(const recorder *state, const smi_value *value) {
    claim *known = value ? claim_on(state, value) : NULL;
    if (known && known->kind == SMI_FROM_TENSOR)
        known->shared = known->fixed = true;
}

/* Temporaries from before the capture, and work that was traced then, are no part of the step. */
static void record_fixed_uses(const recorder *state) {
    sm_device *device = state->device;
    for (size_t i = 0; i < state->recording->count; i++) {
        holding held = state->recording->holdings[i];
        if (!held.is_live &&
            standing_of(smi_handle_find(&device->trace.handles, held.tensor)) != HOLDER_UNUSED)
            add_fixed_use(state, node_of(device, held.node)->value);
    }
    for (size_t position = 0; position < device->trace.flattener.nodes.count; position++) {
        const smi_node *node = device->trace.flattener.nodes.items[position];
        if (node->value || node->serial > state->recording->serial)
            continue;
        for (uint32_t i = 0; i < node->operand_count; i++)
            add_fixed_use(state, smi_node_resolve(smi_node_operands(node)[i])->value);
    }
}

static sm_status record_claims(recorder *state) {
    state->visit = ++state->device->trace.nodes.last_visit;
    for (size_t i = 0; i < state->argument_count; i++)
        SMI_TRY(record_argument(state, i));
    for (size_t i = 0; i < state->recording->count; i++) {
        holding held = state->recording->holdings[i];
        smi_value *value = node_of(state->device, held.node)->value;
        const smi_node *now = node_of(state->device, held.tensor);
        bool changed = now && now->value != value;
        standing rank = standing_of(smi_handle_find(&state->device->trace.handles, held.tensor));
        if (held.is_live && rank != HOLDER_UNUSED && !is_argument(state, held.tensor))
            SMI_TRY(add_claim(state, value, (claim){SMI_FROM_TENSOR, held.tensor, rank, changed}));
    }
    record_fixed_uses(state);
    return SM_OK;
}

/* The graph cannot tell apart the tensors that share `source`, so each run checks that they do. */
static sm_status record_twins(recorder *state, const smi_node *node, smi_source source) {
    for (size_t i = 0; i < state->recording->count; i++) {
        holding held = state->recording->holdings[i];
        if (!held.is_live || node_of(state->device, held.node)->value != node->value ||
            standing_of(smi_handle_find(&state->device->trace.handles, held.tensor)) !=
                HOLDER_USED ||
            is_argument(state, held.tensor))
            continue;
        smi_replay_twins twins = {source, make_source(SMI_FROM_TENSOR, held.tensor, node)};
        if (!smi_vector_push(&state->replay->twins, twins))
            return SM_ERROR_MEMORY;
    }
    return SM_OK;
}

/* Makes the replay hold a node's data as it is. */
static sm_status own(recorder *state, smi_node *node, smi_source *source) {
    if (!smi_vector_reserve(&state->replay->owned_nodes, 1))
        return SM_ERROR_MEMORY;
    SMI_TRY(smi_handles_reserve(&state->device->trace.handles, 1));
    uint64_t id = smi_handle_id(&state->device->trace.handles,
                                smi_handle_new_node(&state->device->trace.handles, node));
    state->replay->owned_nodes.items[state->replay->owned_nodes.count++] = id;
    *source = make_source(SMI_FROM_CAPTURE, id, node);
    return SM_OK;
}

static sm_status find_source(recorder *state, smi_node *node, smi_source *source) {
    const claim *found = claim_on(state, node->value);
    if (!found)
        return own(state, node, source);
    if (found->standing == HOLDER_RELEASED)
        return smi_fail(SM_ERROR_STATE,
                        "the step read a live %s and then released it, so a replay could not read "
                        "it; carry state over with sm_assign, or list it as an input",
                        smi_type_name(smi_node_type(node)).text);
    if (found->shared && found->changed)
        return smi_fail(SM_ERROR_STATE,
                        "several tensors began the step with one %s value and no longer share it, "
                        "so the next step is another graph; capture a later step",
                        smi_type_name(smi_node_type(node)).text);
    *source = make_source(found->kind, found->which, node);
    if (found->fixed)
        SMI_TRY(own(state, node, source));
    return found->shared ? record_twins(state, node, *source) : SM_OK;
}

static sm_status find_scalar_source(const recorder *state, const smi_node *node,
                                    smi_source *source) {
    uint64_t bits = (uint64_t)smi_node_attributes(node)[SMI_SCALAR_BITS];
    const struct smi_capture *recording = state->recording;
    bool foreign_draw = false;
    switch ((smi_scalar_role)smi_node_attributes(node)[SMI_SCALAR_ROLE]) {
    case SMI_ROLE_USER:
        *source = make_source(SMI_FROM_CAPTURE, bits, node);
        for (size_t i = 0; i < state->argument_count; i++)
            if (smi_node_resolve(state->argument_nodes[i]) == node)
                *source = make_source(SMI_FROM_ARGUMENT, i, node);
        break;
    case SMI_ROLE_RANDOM_SEED:
        *source = make_source(SMI_FROM_SEED, 0, node);
        foreign_draw = bits != recording->random_seed;
        break;
    case SMI_ROLE_RANDOM_COUNTER:
        *source = make_source(SMI_FROM_COUNTER, bits - recording->random_counter, node);
        foreign_draw = source->which >= state->replay->draw_count;
        break;
    }
    if (foreign_draw)
        return smi_fail(SM_ERROR_STATE, "the step uses a random draw from before the capture");
    return SM_OK;
}

static sm_status record_graph(recorder *state) {
    const smi_flattener *flattener = &state->device->trace.flattener;
    sm_replay *replay = state->replay;
    if (!smi_vector_reserve(&replay->inputs, flattener->inputs.count) ||
        !smi_vector_reserve(&replay->scalars, flattener->scalars.count))
        return SM_ERROR_MEMORY;
    for (size_t i = 0; i < flattener->inputs.count; i++)
        SMI_TRY(find_source(state, flattener->inputs.items[i],
                            &replay->inputs.items[replay->inputs.count++]));
    for (size_t i = 0; i < flattener->scalars.count; i++)
        SMI_TRY(find_scalar_source(state, flattener->scalars.items[i],
                                   &replay->scalars.items[replay->scalars.count++]));
    return SM_OK;
}

static sm_status add_update(recorder *state, uint64_t target, smi_source source) {
    smi_replay_update update = {{target}, source};
    return smi_vector_push(&state->replay->updates, update) ? SM_OK : SM_ERROR_MEMORY;
}

static sm_status record_outputs(recorder *state) {
    sm_device *device = state->device;
    const smi_graph *graph = state->replay->trace->flat;
    for (uint32_t i = 0; i < graph->output_count; i++) {
        const smi_node *node = device->trace.flattener.nodes.items[graph->outputs[i]];
        for (uint32_t place = node->first_holder; place;) {
            const smi_handle *host = &device->trace.handles.entries.items[place];
            uint64_t id = smi_handle_id(&device->trace.handles, host);
            /* An input that happens to be live is the caller's, not a result. */
            if (!is_argument(state, id))
                SMI_TRY(add_update(state, id, make_source(SMI_FROM_OUTPUT, i, node)));
            place = host->next_holder;
        }
    }
    return SM_OK;
}

/* Tensors that the step pointed at a value that was there already, even the one that they had. */
static sm_status record_moves(recorder *state) {
    sm_device *device = state->device;
    for (smi_handle *live = NULL; (live = smi_handle_next_live(&device->trace.handles, live));) {
        uint64_t id = smi_handle_id(&device->trace.handles, live);
        smi_node *node = smi_node_resolve(live->node);
        if (!node->value || is_argument(state, id) ||
            (live->noted ? !live->assigned : !claim_on(state, node->value)))
            continue;
        smi_source source;
        SMI_TRY(find_source(state, node, &source));
        SMI_TRY(add_update(state, id, source));
        live = smi_handle_find(&device->trace.handles, id); /* the table may have grown */
    }
    return SM_OK;
}

static sm_status record(recorder *state) {
    sm_device *device = state->device;
    const struct smi_capture *recording = state->recording;
    if (recording->step != device->trace.step ||
        recording->cuts_made != device->trace.cuts.ever_added)
        return smi_fail(SM_ERROR_STATE, "the step was split by a %s; read results after its end",
                        recording->step != device->trace.step ? "mark" : "read");
    if (recording->discards != device->trace.discards)
        return smi_fail(SM_ERROR_STATE, "the step was discarded");
    if (recording->random_resets != device->trace.random_resets)
        return smi_fail(SM_ERROR_STATE, "the step set the random state, which a replay would not");
    sm_replay *replay = state->replay = smi_allocate_zeroed(1, sizeof *replay);
    if (!replay)
        return SM_ERROR_MEMORY;
    replay->device = device;
    replay->opening = device->opening;
    replay->draw_count = device->trace.random.counter - recording->random_counter;
    smi_trace_flatten_step(&device->trace);
    SMI_TRY(smi_graph_handle_flattened(&device->trace.flattener, &replay->trace));
    if (replay->trace->flat->output_count == 0)
        return smi_fail(SM_ERROR_STATE, "the step left no work in any live tensor");
    replay->hash = smi_graph_hash(replay->trace->flat);
    SMI_TRY(record_claims(state));
    SMI_TRY(record_graph(state));
    SMI_TRY(record_outputs(state));
    return record_moves(state);
}

static void end_recording(sm_device *device) {
    for (size_t i = 0; i < device->trace.capture->count; i++)
        smi_handle_free(
            &device->trace.handles,
            smi_handle_find(&device->trace.handles, device->trace.capture->holdings[i].node));
    smi_free(device->trace.capture);
    device->trace.capture = NULL;
}

sm_status sm_capture_end(sm_device *device, size_t count, const sm_tensor *inputs,
                         sm_replay **replay) {
    if (replay)
        *replay = NULL;
    smi_call call;
    smi_builder *builder = smi_call_begin(&call, "capture_end");
    if (!smi_call_device(&call, device))
        return smi_call_end(&call);
    smi_node **nodes = smi_build_allocate(builder, count, sizeof(smi_node *));
    smi_call_operands(&call, count, inputs, nodes);
    if (!replay)
        smi_build_fail(builder, SM_ERROR_ARGUMENT, "the result pointer is NULL");
    if (!device->trace.capture) {
        smi_build_fail(builder, SM_ERROR_STATE, "no capture is in progress on %s",
                       smi_device_name(device));
        smi_free(nodes);
        return smi_call_end(&call);
    }
    recorder state = {device, device->trace.capture, count, inputs, nodes};
    if (nodes && builder->status == SM_OK)
        builder->status = record(&state);
    smi_vector_free(&state.claims);
    smi_free(nodes);
    end_recording(device);
    smi_call_end(&call);

    /* A failure above is pending by now, as is that of any op in the step, so this returns it. */
    sm_status status = sm_mark_step(device);
    if (status == SM_OK && replay)
        *replay = state.replay;
    else
        sm_replay_destroy(state.replay);
    return status;
}
