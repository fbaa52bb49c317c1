/* Turning a traced step into a replay.
 *
 * The graph says what is computed, but not where the next run's inputs come from. So each value
 * that the step needs is looked up among its holders. A run reads it from the first, and checks
 * that the others still share it. A value with no holder was made in the step, and stays as it is.
 *
 * Whatever else the step learned about a tensor becomes a guard. If no later step could pass the
 * guards, or something that cannot be guarded went into the step, the capture is refused.
 */
#include "device_arena/api/device_call.h"
#include "device_arena/api/replay_ends.h"
#include "device_arena/api/thread.h"
#include "ir/unreached.h"

#include <stepmark/device.h>

/* ---- Beginning ---- */

static smi_capture_start start_of(const smi_trace *trace) {
    return (smi_capture_start){trace->step,     trace->cuts.ever_added,
                               trace->discards, trace->random_resets,
                               trace->random,   trace->nodes.last_serial};
}

/* What was traced before is no part of the step, and becomes a cut ahead of it. */
static sm_status cut_earlier_work(smi_trace *trace) {
    SMI_TRY(smi_trace_cut_effects(trace, SM_CAUSE_REPLAY));
    smi_node_list pending = {0};
    bool is_listed = true;
    for (smi_handle *live = NULL;
         is_listed && (live = smi_handle_next_live(&trace->handles, live));)
        is_listed = smi_node_resolve(live->node)->value || smi_vector_push(&pending, live->node);
    sm_status status =
        is_listed ? smi_trace_cut_nodes(trace, SM_CAUSE_REPLAY, pending.count, pending.items)
                  : SM_ERROR_MEMORY;
    smi_vector_free(&pending);
    return status;
}

static sm_status begin(const smi_call *call) {
    smi_trace *trace = &call->device->trace;
    if (trace->capture)
        return smi_fail(SM_ERROR_STATE, "a capture is in progress on %s already",
                        smi_device_name(call->device));
    SMI_TRY(cut_earlier_work(trace));
    SMI_TRY(smi_capture_create(&trace->handles, &trace->capture));
    trace->capture->thread = call->thread;
    trace->capture->start = start_of(trace);
    trace->capture->thread_reads = call->thread->reads;
    trace->capture->in_no_gradient_scope = call->thread->no_gradient_depth > 0;
    return SM_OK;
}

sm_status sm_capture_begin(sm_device *device) {
    smi_call call;
    if (smi_call_begin_on(&call, "capture_begin", device))
        smi_build_try(&call.builder, begin(&call));
    return smi_call_end(&call);
}

/* ---- Inputs ---- */

typedef struct {
    smi_trace *trace;
    smi_handles *handles;
    const smi_capture *capture;
    size_t argument_count;
    const sm_tensor *arguments;
    sm_replay *replay;
    smi_holders holders;
} recorder;

static smi_node *argument_node(const recorder *state, size_t index) {
    return smi_node_resolve(smi_handle_find(state->handles, state->arguments[index].id)->node);
}

static smi_source make_source(smi_source_kind kind, uint64_t which, const smi_node *node) {
    smi_source source = {kind, which, (sm_dtype)node->dtype, node->rank};
    smi_copy_words(source.dims, smi_node_dims(node), node->rank);
    source.is_unreached = node->flags & SMI_NODE_UNREACHED;
    source.is_zeros =
        smi_node_is_zeros(node) && (kind != SMI_FROM_OUTPUT || node->op == SMI_OP_CONSTANT);
    return source;
}

static sm_status record_argument(recorder *state, size_t index) {
    smi_node *node = argument_node(state, index);
    if (!node->value && node->op != SMI_OP_SCALAR)
        return smi_fail(SM_ERROR_ARGUMENT,
                        "input %zu is the result of an op (%s); expected data or an sm_scalar",
                        index, smi_ops[node->op].name);
    /* An input is known by what it holds now, so what it held before would stay as traced. */
    if (smi_handle_find(state->handles, state->arguments[index].id)->uses & SMI_USE_ASSIGN)
        return smi_fail(SM_ERROR_ARGUMENT,
                        "the step assigned to input %zu, which a replay would not; give it its "
                        "value before the capture begins",
                        index);
    for (size_t other = 0; other < index; other++)
        if (state->arguments[other].id == state->arguments[index].id ||
            (!node->value && argument_node(state, other) == node))
            return smi_fail(SM_ERROR_ARGUMENT, "inputs %zu and %zu are the same", other, index);
    smi_replay_argument argument = {make_source(SMI_FROM_ARGUMENT, index, node), !node->value};
    if (!smi_vector_push(&state->replay->arguments, argument))
        return SM_ERROR_MEMORY;
    state->replay->arguments.items[index].origin = smi_origin_retain(node->origin);
    return SM_OK;
}

/* ---- Where a run finds each value ---- */

static sm_status add_guard(recorder *state, smi_guard guard) {
    return smi_vector_push(&state->replay->guards, guard) ? SM_OK : SM_ERROR_MEMORY;
}

/* Makes the replay hold a node's data as it is. */
static sm_status own(recorder *state, smi_node *node, smi_source *source) {
    sm_replay *replay = state->replay;
    if (!smi_vector_reserve(&replay->owned_nodes, 1))
        return SM_ERROR_MEMORY;
    SMI_TRY(smi_handles_reserve(state->handles, 1));
    uint64_t id = smi_handle_id(state->handles, smi_handle_new_node(state->handles, node));
    replay->owned_nodes.items[replay->owned_nodes.count++] = id;
    replay->owned_bytes += smi_type_bytes(smi_node_type(node));
    *source = make_source(SMI_FROM_CAPTURE, id, node);
    return SM_OK;
}

static sm_status refuse_unlisted(const smi_node *node) {
    return smi_fail(SM_ERROR_STATE,
                    "the step uses a temporary %s from before the capture, which every run would "
                    "use again; list it as an input, keep it, or make it inside the step",
                    smi_type_name(smi_node_type(node)).text);
}

static sm_status check_holder(const smi_holder *each, const smi_node *node, bool is_shared) {
    switch (each->state) {
    case SMI_HOLDER_UNCHANGED: break;
    case SMI_HOLDER_CHANGED:
        if (!is_shared)
            break;
        return smi_fail(SM_ERROR_STATE,
                        "several tensors began the step with one %s value and no longer share it, "
                        "so the next step is another graph; capture a later step",
                        smi_type_name(smi_node_type(node)).text);
    case SMI_HOLDER_RELEASED:
        return smi_fail(SM_ERROR_STATE,
                        "the step read a live %s and then released it, so a replay could not read "
                        "it; carry state over with sm_assign, or list it as an input",
                        smi_type_name(smi_node_type(node)).text);
    case SMI_HOLDER_UNLISTED: return refuse_unlisted(node);
    case SMI_HOLDER_IMPORTED:
        return smi_fail(SM_ERROR_STATE,
                        "the step copies a %s from another device, which a replay would not; list "
                        "the copy as an input",
                        smi_type_name(smi_node_type(node)).text);
    }
    return SM_OK;
}

static sm_status find_source(recorder *state, smi_node *node, smi_source *source) {
    const smi_holder *first = smi_holders_first(&state->holders, node->value);
    if (!first)
        return smi_node_predates(state->capture, node) ? refuse_unlisted(node)
                                                       : own(state, node, source);
    *source = make_source(first->kind, first->which, node);
    for (const smi_holder *each = first; each; each = smi_holders_next(&state->holders, each)) {
        SMI_TRY(check_holder(each, node, first->next != 0));
        if (each != first)
            SMI_TRY(
                add_guard(state, (smi_guard){SMI_GUARD_SHARED,
                                             make_source(each->kind, each->which, node), *source}));
    }
    return SM_OK;
}

static sm_status find_user_scalar(const recorder *state, const smi_node *node, smi_source *source) {
    for (size_t i = 0; i < state->argument_count; i++) {
        if (argument_node(state, i) == node) {
            *source = make_source(SMI_FROM_ARGUMENT, i, node);
            return SM_OK;
        }
    }
    return smi_node_predates(state->capture, node) ? refuse_unlisted(node) : SM_OK;
}

static sm_status find_scalar_source(const recorder *state, const smi_node *node,
                                    smi_source *source) {
    uint64_t bits = (uint64_t)smi_node_attributes(node)[SMI_SCALAR_BITS];
    *source = make_source(SMI_FROM_CAPTURE, bits, node);
    switch ((smi_scalar_role)smi_node_attributes(node)[SMI_SCALAR_ROLE]) {
    case SMI_ROLE_USER: return find_user_scalar(state, node, source);
    case SMI_ROLE_RANDOM_SEED: *source = make_source(SMI_FROM_SEED, 0, node); break;
    case SMI_ROLE_DROPOUT_SEED: *source = make_source(SMI_FROM_DROPOUT_SEED, 0, node); break;
    case SMI_ROLE_RANDOM_COUNTER:
        *source = make_source(SMI_FROM_COUNTER, bits - state->capture->start.random.counter, node);
        break;
    }
    if (smi_node_predates(state->capture, node))
        return smi_fail(SM_ERROR_STATE, "the step uses a random draw from before the capture");
    return SM_OK;
}

static sm_status record_graph(recorder *state) {
    const smi_flattener *flattener = &state->trace->flattener;
    sm_replay *replay = state->replay;
    if (!smi_vector_reserve(&replay->inputs, flattener->inputs.count) ||
        !smi_vector_reserve(&replay->scalars, flattener->scalars.count))
        return SM_ERROR_MEMORY;
    for (size_t i = 0; i < flattener->scalars.count; i++)
        SMI_TRY(find_scalar_source(state, flattener->scalars.items[i],
                                   &replay->scalars.items[replay->scalars.count++]));
    for (size_t i = 0; i < flattener->nodes.count; i++) {
        const smi_node *node = flattener->nodes.items[i];
        if (!node->value && node->op != SMI_OP_SCALAR && smi_node_predates(state->capture, node))
            return refuse_unlisted(node);
    }
    for (size_t i = 0; i < flattener->inputs.count; i++)
        SMI_TRY(find_source(state, flattener->inputs.items[i],
                            &replay->inputs.items[replay->inputs.count++]));
    return SM_OK;
}

/* ---- What the step learned about its tensors ---- */

static sm_status guard_read(recorder *state, smi_node *node) {
    const smi_holder *first = smi_holders_first(&state->holders, node->value);
    if (!first && !smi_node_predates(state->capture, node))
        return SM_OK;
    if (first && first->state == SMI_HOLDER_CHANGED)
        return smi_fail(SM_ERROR_STATE,
                        "the host read a %s that the step then changed, so the next step may be "
                        "another; read it outside the capture",
                        smi_type_name(smi_node_type(node)).text);
    smi_guard guard = {SMI_GUARD_READ};
    SMI_TRY(find_source(state, node, &guard.subject));
    SMI_TRY(own(state, node, &guard.other));
    return add_guard(state, guard);
}

/* A run neither watches nor unwatches, so it must find each tensor as the step left it. Even with
 * no gradient in the step, watching decides where the history of an assigned value ends. */
static sm_status guard_watching(recorder *state, const smi_holding *holding,
                                const smi_handle *handle, smi_source subject) {
    bool differentiates = state->capture->differentiates;
    unsigned telling =
        SMI_USE_STATUS | SMI_USE_NEW_VALUE | (differentiates ? SMI_USE_VALUE | SMI_USE_ASSIGN : 0);
    if (handle->uses & telling && handle->uses & SMI_USE_BEFORE_WATCH &&
        handle->watched != holding->was_watched)
        return smi_fail(SM_ERROR_STATE,
                        "the step used a %s and then %s it, so the next step is another graph; "
                        "capture a later step",
                        smi_type_name(smi_node_type(holding->node)).text,
                        handle->watched ? "watched" : "unwatched");
    if (handle->uses & (telling | SMI_USE_WATCH | (handle->watched ? SMI_USE_ASSIGN : 0))) {
        smi_guard_kind kind = handle->watched ? SMI_GUARD_WATCHED : SMI_GUARD_UNWATCHED;
        SMI_TRY(add_guard(state, (smi_guard){kind, subject}));
    }
    return SM_OK;
}

static sm_status guard_tensor(recorder *state, const smi_holding *holding) {
    const smi_handle *handle = smi_handle_find(state->handles, holding->id);
    if (!handle || handle->uses == SMI_USE_EARLIER)
        return SM_OK;
    smi_source subject = make_source(SMI_FROM_TENSOR, holding->id, holding->node);
    for (size_t i = 0; i < state->argument_count; i++)
        if (state->arguments[i].id == holding->id)
            subject = state->replay->arguments.items[i].source;
    if ((subject.is_unreached || state->replay->tests_zeros) && handle->uses & SMI_USE_VALUE &&
        (handle->kind == SMI_HANDLE_LIVE || subject.kind == SMI_FROM_ARGUMENT))
        SMI_TRY(add_guard(state, (smi_guard){SMI_GUARD_UNREACHED, subject}));
    if ((handle->uses & SMI_USE_GRADIENT) == SMI_USE_GRADIENT)
        SMI_TRY(add_guard(state, (smi_guard){SMI_GUARD_REQUESTED, subject}));
    /* Each step has its own temporaries, which it watches as it needs. */
    if (handle->kind != SMI_HANDLE_LIVE)
        return SM_OK;
    if (handle->uses & SMI_USE_SHAPE)
        SMI_TRY(add_guard(state, (smi_guard){SMI_GUARD_SHAPE, subject}));
    bool watches_input = subject.kind == SMI_FROM_ARGUMENT && handle->uses & SMI_USE_WATCH &&
                         !(handle->uses & SMI_USE_BEFORE_WATCH);
    return watches_input ? SM_OK : guard_watching(state, holding, handle, subject);
}

static sm_status record_guards(recorder *state) {
    const smi_capture *capture = state->capture;
    for (size_t i = 0; i < capture->reads.count; i++)
        SMI_TRY(guard_read(state, capture->reads.items[i]));
    for (size_t i = 0; i < capture->holdings.count; i++)
        SMI_TRY(guard_tensor(state, &capture->holdings.items[i]));
    return SM_OK;
}

/* ---- What a run assigns ---- */

static sm_status add_update(recorder *state, uint64_t target, smi_source source) {
    bool is_new = !(smi_handle_find(state->handles, target)->uses & SMI_USE_EARLIER);
    smi_replay_update update = {{target}, source, .is_new = is_new};
    return smi_vector_push(&state->replay->updates, update) ? SM_OK : SM_ERROR_MEMORY;
}

static sm_status record_outputs(recorder *state) {
    const smi_graph *graph = state->replay->trace->flat;
    for (uint32_t i = 0; i < graph->output_count; i++) {
        const smi_node *node = state->trace->flattener.nodes.items[graph->outputs[i]];
        for (const smi_handle *live = NULL;
             (live = smi_handle_next_holder(state->handles, node, live));) {
            uint64_t id = smi_handle_id(state->handles, live);
            if (live->uses & SMI_USE_OTHER_THREAD)
                return smi_fail(SM_ERROR_STATE, "another thread traced work into the step");
            /* An input that happens to be live is the caller's, not a result. */
            if (!smi_holders_is_argument(&state->holders, id))
                SMI_TRY(add_update(state, id, make_source(SMI_FROM_OUTPUT, i, node)));
        }
    }
    return SM_OK;
}

/* Tensors that the step made of, or pointed at, a value that needs no work: even the one that they
 * had. */
static sm_status record_moves(recorder *state) {
    for (smi_handle *live = NULL; (live = smi_handle_next_live(state->handles, live));) {
        uint64_t id = smi_handle_id(state->handles, live);
        smi_node *node = smi_node_resolve(live->node);
        bool is_set = live->uses & SMI_USE_ASSIGN || !(live->uses & SMI_USE_EARLIER);
        if (!node->value || !is_set || live->uses & SMI_USE_OTHER_THREAD ||
            smi_holders_is_argument(&state->holders, id))
            continue;
        smi_source source;
        SMI_TRY(find_source(state, node, &source));
        SMI_TRY(add_update(state, id, source));
        live = smi_handle_find(state->handles, id); /* the table may have grown */
    }
    return SM_OK;
}

/* ---- Ending ---- */

static sm_status check_step(const smi_call *call) {
    const smi_capture *capture = call->device->trace.capture;
    smi_capture_start then = capture->start, now = start_of(&call->device->trace);
    if (capture->lacks_memory)
        return smi_fail(SM_ERROR_MEMORY, "out of memory to note what the step read");
    if (capture->thread != call->thread)
        return smi_fail(SM_ERROR_STATE, "another thread began the capture");
    if (then.step != now.step || then.cuts != now.cuts)
        return smi_fail(SM_ERROR_STATE, "the step was split by a %s; read results after its end",
                        then.step != now.step ? "mark" : "read");
    if (then.discards != now.discards)
        return smi_fail(SM_ERROR_STATE, "the step was discarded");
    if (then.random_resets != now.random_resets)
        return smi_fail(SM_ERROR_STATE, "the step set the random state, which a replay would not");
    if (capture->thread_reads != call->thread->reads)
        return smi_fail(SM_ERROR_STATE,
                        "the step read a tensor on another device, which a run could not check");
    return SM_OK;
}

static sm_status record(const smi_call *call, recorder *state) {
    smi_trace *trace = state->trace;
    SMI_TRY(check_step(call));
    sm_replay *replay = state->replay = smi_allocate_zeroed(1, sizeof *replay);
    if (!replay)
        return SM_ERROR_MEMORY;
    replay->device = call->device;
    replay->opening = call->device->opening;
    replay->draw_count = trace->random.counter - state->capture->start.random.counter;
    replay->differentiates = state->capture->differentiates;
    replay->tests_zeros = trace->nodes.last_zeros_test > state->capture->start.serial;
    replay->in_no_gradient_scope = state->capture->in_no_gradient_scope;
    smi_trace_flatten_step(trace);
    SMI_TRY(smi_graph_handle_flattened(&trace->flattener, &replay->trace));
    if (replay->trace->flat->output_count == 0)
        return smi_fail(SM_ERROR_STATE, "the step left no work in any live tensor");
    replay->hash = smi_graph_hash(replay->trace->flat);
    for (size_t i = 0; i < state->argument_count; i++)
        SMI_TRY(record_argument(state, i));
    SMI_TRY(smi_holders_find(&state->holders, trace, state->argument_count, state->arguments));
    SMI_TRY(record_graph(state));
    SMI_TRY(record_guards(state));
    SMI_TRY(record_outputs(state));
    SMI_TRY(record_moves(state));
    return smi_replay_find_ends(replay, trace, &state->holders);
}

sm_status sm_capture_end(sm_device *device, size_t count, const sm_tensor *inputs,
                         sm_replay **replay) {
    if (replay)
        *replay = NULL;
    smi_call call;
    smi_builder *builder = &call.builder;
    if (!smi_call_begin_on(&call, "capture_end", device))
        return smi_call_end(&call);
    smi_trace *trace = &device->trace;
    if (!trace->capture) {
        smi_build_fail(builder, SM_ERROR_STATE, "no capture is in progress on %s",
                       smi_device_name(device));
        return smi_call_end(&call);
    }
    if (!replay)
        smi_build_fail(builder, SM_ERROR_ARGUMENT, "the result pointer is NULL");
    else if (smi_build_try(builder, smi_require_array(inputs, count)))
        for (size_t i = 0; i < count; i++)
            smi_call_handle(&call, inputs[i]);
    recorder state = {trace, &trace->handles, trace->capture, count, inputs};
    if (builder->status == SM_OK)
        builder->status = record(&call, &state);
    smi_holders_free(&state.holders);
    smi_capture_free(trace->capture, &trace->nodes);
    trace->capture = NULL;
    smi_call_end(&call);

    /* A failure above is pending by now, as is that of any op in the step, so this returns it. */
    sm_status status = sm_mark_step(device);
    if (status == SM_OK && replay)
        *replay = state.replay;
    else
        sm_replay_destroy(state.replay);
    return status;
}
