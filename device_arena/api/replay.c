/* Running a replay. It makes the cut that tracing would have made, from a graph that is hashed
 * already, and from there on is a step like any other: donation and failure work the same. */
#include "device_arena/api/replay.h"

#include "base/sized.h"
#include "device_arena/api/device_call.h"
#include "device_arena/api/random.h"
#include "device_arena/trace/flow.h"
#include "ir/unreached.h"

#include <stepmark/device.h>

typedef struct {
    smi_call call;
    const sm_replay *replay;
    const sm_tensor *arguments;
    smi_cut *cut;
    smi_node **outputs;
    /* The updates whose tensors are still there. */
    size_t update_count;
    const smi_replay_update **updates;
    sm_tensor *targets;
    smi_node **values;
    smi_node_list ends;
    smi_summary *carried; /* what the inputs of the step's losses lead to; NULL if nothing */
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

/* The entry of an argument, a tensor or captured data; NULL if it has been released. */
static smi_handle *find_handle(const runner *state, smi_source_kind kind, uint64_t which) {
    uint64_t id = kind == SMI_FROM_ARGUMENT ? state->arguments[which].id : which;
    return smi_handle_find(&state->call.device->trace.handles, id);
}

/* The same one's node, which must have the captured type; NULL after a failure. */
static smi_node *find_node(runner *state, const smi_source *source) {
    smi_builder *builder = &state->call.builder;
    smi_handle *handle = find_handle(state, source->kind, source->which);
    if (!handle)
        return smi_build_fail(builder, SM_ERROR_HANDLE,
                              "a live %s that the step reads has been released",
                              smi_type_name(expected_type(source)).text);
    if (!smi_call_unshare(&state->call, handle))
        return NULL;
    smi_node *node = smi_node_resolve(handle->node);
    if (!smi_same_type(smi_node_type(node), expected_type(source)))
        return smi_build_fail(
            builder, SM_ERROR_SHAPE,
            "a live tensor that the step reads is now %s; expected %s, as captured",
            smi_type_name(smi_node_type(node)).text, smi_type_name(expected_type(source)).text);
    if (source->is_unreached != ((node->flags & SMI_NODE_UNREACHED) != 0))
        return smi_build_fail(builder, SM_ERROR_STATE,
                              "a %s that the step reads is %s the gradient of something that the "
                              "loss did not use",
                              smi_type_name(smi_node_type(node)).text,
                              source->is_unreached ? "no longer" : "now");
    if (state->replay->tests_zeros && source->is_zeros != smi_node_is_zeros(node))
        return smi_build_fail(builder, SM_ERROR_STATE, "a %s that the step reads is %s new zeros",
                              smi_type_name(smi_node_type(node)).text,
                              source->is_zeros ? "no longer" : "now");
    return !node->value || smi_build_try(builder, smi_value_check(node->value)) ? node : NULL;
}

/* What lies behind some ends as the run finds them, for the caller to release; NULL if nothing.
 * For a result, a watched tensor counts itself, unless the run replaces its value. For a loss it
 * does not, since the step's own gradient ends there. */
static smi_summary *summarize(runner *state, smi_end_range range, bool is_of_result) {
    smi_trace *trace = &state->call.device->trace;
    smi_builder *builder = &state->call.builder;
    state->ends.count = 0;
    for (size_t i = range.first; i < range.first + range.count; i++) {
        const smi_replay_end *end = &state->replay->ends.items[i];
        const smi_handle *handle = end->is_after ? NULL : find_handle(state, end->kind, end->which);
        bool counts = handle && handle->node->flags & SMI_NODE_TRACKED &&
                      (!handle->watched || (is_of_result && !end->is_assigned));
        if (counts && !smi_vector_push(&state->ends, handle->node))
            smi_build_try(builder, SM_ERROR_MEMORY);
    }
    smi_summary *summary = NULL;
    smi_summary_moment moment = {trace->step, trace->mark_serial, .is_mark = is_of_result};
    if (builder->status == SM_OK)
        smi_build_try(builder, smi_flow_summarize(&trace->history, &trace->handles, &state->ends,
                                                  moment, &summary));
    return summary;
}

/* True after a failure too, which is then the one to report. */
static bool have_one_value(runner *state, const smi_guard *guard) {
    const smi_node *subject = find_node(state, &guard->subject);
    const smi_node *other = subject ? find_node(state, &guard->other) : NULL;
    return !other || subject == other || (subject->value && subject->value == other->value);
}

/* What has become of a guard's subject, or NULL if the guard holds. A tensor that the step only
 * asked about may have been released. */
static const char *broken_by(runner *state, const smi_guard *guard) {
    const smi_handle *handle = find_handle(state, guard->subject.kind, guard->subject.which);
    switch (guard->kind) {
    case SMI_GUARD_SHARED:
        return have_one_value(state, guard)
                   ? NULL
                   : "had one value with another tensor, and they no longer share it";
    case SMI_GUARD_UNREACHED: find_node(state, &guard->subject); return NULL;
    case SMI_GUARD_READ:
        return have_one_value(state, guard) ? NULL : "was read by the host, and has changed since";
    case SMI_GUARD_SHAPE:
        return !handle || smi_same_type(smi_node_type(handle->node), expected_type(&guard->subject))
                   ? NULL
                   : "has another shape now";
    case SMI_GUARD_WATCHED: return !handle || handle->watched ? NULL : "is no longer watched";
    case SMI_GUARD_UNWATCHED: return !handle || !handle->watched ? NULL : "is watched now";
    case SMI_GUARD_REQUESTED:
        return !handle ||
                       !smi_flow_leads_to(state->carried,
                                          smi_handle_id(&state->call.device->trace.handles, handle))
                   ? NULL
                   : "would get a gradient through the history of another tensor";
    }
    return NULL;
}

static void check_guards(runner *state) {
    smi_builder *builder = &state->call.builder;
    const sm_replay *replay = state->replay;
    if (replay->differentiates && replay->in_no_gradient_scope != builder->no_gradient)
        smi_build_fail(builder, SM_ERROR_STATE,
                       "the step takes gradients, and was captured %s a no-gradient scope",
                       builder->no_gradient ? "outside" : "in");
    state->carried = summarize(state, replay->ends_of_losses, false);
    for (size_t i = 0; i < replay->guards.count && builder->status == SM_OK; i++) {
        const smi_guard *guard = &replay->guards.items[i];
        const char *change = broken_by(state, guard);
        if (change)
            smi_build_fail(builder, SM_ERROR_STATE, "%s %s of the captured step %s",
                           guard->subject.kind == SMI_FROM_ARGUMENT ? "an input" : "a live",
                           smi_type_name(expected_type(&guard->subject)).text, change);
    }
    smi_summary_release(state->carried);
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
    case SMI_FROM_DROPOUT_SEED: return smi_call_dropout_seed(&state->call);
    case SMI_FROM_COUNTER: return state->call.device->trace.random.counter + source->which;
    case SMI_FROM_CAPTURE:
    case SMI_FROM_TENSOR:
    case SMI_FROM_OUTPUT: break;
    }
    return source->which;
}

/* One placeholder for each output that a tensor takes, annotated as the traced one was. */
static smi_node *output_node(runner *state, const smi_source *source) {
    size_t output = source->which;
    if (state->outputs[output])
        return state->outputs[output];
    const smi_run *run = state->cut->run;
    smi_type type = run->outputs[output]->type;
    smi_node *node = state->outputs[output] = source->is_zeros
                                                  ? smi_constant(&state->call.builder, type, 0)
                                                  : smi_input(&state->call.builder, type);
    if (node) {
        node->value = smi_value_retain(run->outputs[output]);
        node->flags |= source->is_unreached ? SMI_NODE_UNREACHED : 0;
        smi_origin_release(node->origin);
        node->origin =
            smi_origin_retain((smi_origin *)smi_run_origin(run, run->graph->outputs[output]));
    }
    return node;
}

/* The value alone. Whether its history goes with it is for cover_values to say. */
static smi_node *moved_node(runner *state, const smi_source *source) {
    return smi_stop_gradient(&state->call.builder, find_node(state, source));
}

/* The summary that a mark would give a result. Where it depends on a value that the run has yet to
 * assign, the serial is 0 for now. */
static smi_summary *summarize_result(runner *state, smi_end_range range) {
    const smi_replay_end *ends = state->replay->ends.items + range.first;
    smi_summary *before = summarize(state, range, true);
    size_t count = before ? before->count : 0, after = 0;
    for (size_t i = 0; i < range.count; i++)
        after += ends[i].is_after;
    if (after == 0)
        return before;
    smi_summary *summary = smi_summary_create(state->call.device->trace.step, count + after);
    for (size_t i = 0; summary && i < count; i++)
        summary->dependencies[summary->count++] = before->dependencies[i];
    for (size_t i = 0; summary && i < range.count; i++) {
        const smi_handle *handle = find_handle(state, ends[i].kind, ends[i].which);
        if (ends[i].is_after && handle && handle->watched)
            summary->dependencies[summary->count++] = (smi_dependency){ends[i].which};
    }
    smi_summary_release(before);
    smi_build_try(&state->call.builder, summary ? SM_OK : SM_ERROR_MEMORY);
    return summary;
}

static void fill_in_serials(runner *state) {
    const smi_summary *last = NULL;
    for (size_t i = 0; i < state->update_count; i++) {
        const smi_node *value = state->values[i];
        smi_summary *summary = value->flags & SMI_NODE_SEVERED ? smi_summary_of(value) : NULL;
        for (size_t j = 0; summary && summary != last && j < summary->count; j++) {
            smi_dependency *dependency = &summary->dependencies[j];
            const smi_handle *handle = find_handle(state, SMI_FROM_TENSOR, dependency->tensor);
            if (handle && dependency->serial == 0)
                dependency->serial = smi_node_resolve(handle->node)->serial;
        }
        last = summary ? summary : last;
    }
}

/* Gives each result the history that tracing and the mark would leave it, so that a later gradient
 * through it fails instead of being partial. A watched tensor needs none. */
static void cover_values(runner *state) {
    smi_builder *builder = &state->call.builder;
    smi_end_range known = {0};
    smi_summary *summary = NULL;
    for (size_t i = 0; i < state->update_count && builder->status == SM_OK; i++) {
        smi_end_range range = state->updates[i]->ends;
        if (find_handle(state, SMI_FROM_TENSOR, state->targets[i].id)->watched)
            continue;
        if (range.count > 0 && (range.first != known.first || range.count != known.count)) {
            smi_summary_release(summary);
            summary = summarize_result(state, known = range);
        }
        if (range.count > 0 && summary)
            state->values[i] =
                smi_call_sever(&state->call, smi_node_resolve(state->values[i]), summary);
    }
    smi_summary_release(summary);
}

static bool assign_targets(runner *state) {
    smi_builder *builder = &state->call.builder;
    size_t count = state->replay->updates.count;
    state->outputs =
        smi_build_allocate(builder, state->cut->run->graph->output_count, sizeof(smi_node *));
    state->updates = smi_build_allocate(builder, count, sizeof(smi_replay_update *));
    state->targets = smi_build_allocate(builder, count, sizeof(sm_tensor));
    state->values = smi_build_allocate(builder, count, sizeof(smi_node *));
    for (size_t i = 0; i < count && builder->status == SM_OK; i++) {
        const smi_replay_update *update = &state->replay->updates.items[i];
        if (!smi_handle_find(&state->call.device->trace.handles, update->target.id))
            continue;
        state->updates[state->update_count] = update;
        state->targets[state->update_count] = update->target;
        state->values[state->update_count++] = update->source.kind == SMI_FROM_OUTPUT
                                                   ? output_node(state, &update->source)
                                                   : moved_node(state, &update->source);
    }
    if (!builder->no_gradient)
        cover_values(state);
    if (!smi_call_assign(&state->call, state->update_count, state->targets, state->values))
        return false;
    fill_in_serials(state);
    return true;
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
        const smi_handle *holder = smi_handle_find(&device->trace.handles, update->target.id);
        if (holder && update->source.kind == SMI_FROM_OUTPUT)
            smi_cut_add_holder(cut, &device->trace.handles, holder, (uint32_t)update->source.which);
    }
    smi_cut_append(&device->trace.cuts, cut);
    device->trace.random.counter += replay->draw_count;
    smi_counter_add(smi_trace_counters(&device->trace), SMI_COUNTER_REPLAYS, 1);
}

static bool begin(runner *state, const char *name, size_t count) {
    smi_builder *builder = smi_call_begin(&state->call, name);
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
    if (builder->status == SM_OK)
        check_guards(state);
    return builder->status == SM_OK;
}

sm_status sm_replay_check(const sm_replay *replay, size_t count, const sm_tensor *inputs) {
    runner state = {.replay = replay, .arguments = inputs};
    const smi_builder *builder = &state.call.builder;
    if (begin(&state, "replay_check", count)) {
        for (size_t i = 0; i < replay->inputs.count && builder->status == SM_OK; i++)
            find_node(&state, &replay->inputs.items[i]);
        for (size_t i = 0; i < replay->updates.count && builder->status == SM_OK; i++) {
            const smi_replay_update *update = &replay->updates.items[i];
            if (update->source.kind == SMI_FROM_TENSOR &&
                smi_handle_find(&replay->device->trace.handles, update->target.id))
                find_node(&state, &update->source);
        }
    }
    smi_vector_free(&state.ends);
    sm_status status = smi_call_end_quietly(&state.call);
    if (status != SM_OK)
        smi_error_show(state.call.name);
    return status;
}

sm_status sm_replay_run(sm_replay *replay, size_t count, const sm_tensor *inputs) {
    runner state = {.replay = replay, .arguments = inputs};
    if (begin(&state, "replay_run", count))
        make_cut(&state);
    smi_free(state.outputs);
    smi_free(state.updates);
    smi_free(state.targets);
    smi_free(state.values);
    smi_vector_free(&state.ends);
    /* A run stands for a mark, so it hands the pending error over even when it is rejected. Left
     * pending, this failure would come back from the next run, which has been applied by then. */
    if (smi_call_end(&state.call) != SM_OK)
        return smi_error_take_pending();
    SMI_TRY(sm_mark_step(state.call.device));
    return sm_sync(state.call.device);
}

#define BYTES_OF(vector) ((vector).capacity * sizeof *(vector).items)

static size_t bytes_of(const sm_replay *replay) {
    const smi_graph *graph = replay->trace->flat;
    size_t for_each_node = sizeof *graph->places + sizeof(smi_origin *);
    return sizeof *replay + graph->encoding_bytes + graph->node_count * for_each_node +
           BYTES_OF(replay->arguments) + BYTES_OF(replay->inputs) + BYTES_OF(replay->scalars) +
           BYTES_OF(replay->guards) + BYTES_OF(replay->updates) + BYTES_OF(replay->ends) +
           replay->owned_bytes;
}

sm_status sm_replay_describe(const sm_replay *replay, sm_replay_info *info) {
    smi_call call;
    if (!replay)
        return smi_report("replay_describe", smi_fail(SM_ERROR_ARGUMENT, "the replay is NULL"));
    if (!smi_call_begin_on(&call, "replay_describe", replay->device))
        return smi_call_end(&call);
    sm_replay_info found = {sizeof found, bytes_of(replay)};
    for (size_t i = 0; i < replay->updates.count; i++) {
        const smi_replay_update *update = &replay->updates.items[i];
        found.result_count +=
            update->is_new && smi_handle_find(&replay->device->trace.handles, update->target.id);
    }
    smi_build_try(&call.builder, smi_sized_write(info, &found, sizeof found));
    return smi_call_end(&call);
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
    smi_vector_free(&replay->guards);
    smi_vector_free(&replay->ends);
    smi_vector_free(&replay->owned_nodes);
    smi_free(replay);
}
