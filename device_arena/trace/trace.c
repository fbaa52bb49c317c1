/* Closing pending work into a cut. Everything that can fail comes first; the roots then get their
 * values in place, so metadata and the links to live tensors stay where they are. */
#include "device_arena/trace/trace.h"

#include "base/environment.h"
#include "base/os.h"
#include "device_arena/runtime/profile/recording.h"

static void release_value(smi_node_pool *nodes, smi_value *value) {
    const smi_trace *trace = (smi_trace *)((char *)nodes - offsetof(smi_trace, nodes));
    smi_value_release(&trace->runtime->pool, value);
}

static sm_status read_settings(smi_trace_settings *settings) {
    int64_t speculates = 1, explains = 0, check = SM_NAN_CHECK_OFF;
    SMI_TRY(smi_environment_integer("STEPMARK_SPECULATE", 0, 1, &speculates));
    SMI_TRY(smi_environment_integer("STEPMARK_EXPLAIN", 0, 1, &explains));
    SMI_TRY(smi_environment_integer("STEPMARK_NAN_CHECK", 0, SM_NAN_CHECK_ALL, &check));
    *settings = (smi_trace_settings){speculates, explains, {.nan_check = (sm_nan_check)check}};
    return SM_OK;
}

static sm_status open_parts(smi_trace *trace, unsigned device_number) {
    SMI_TRY(smi_handles_open(&trace->handles, device_number, &trace->nodes, &trace->runtime->pool));
    smi_pacer_open(&trace->pacer, &trace->handles);
    SMI_TRY(read_settings(&trace->settings));
    SMI_TRY(smi_growth_open(&trace->growth, &trace->handles));
    trace->hash_log = smi_hash_log_create();
    return trace->hash_log ? SM_OK : SM_ERROR_MEMORY;
}

sm_status smi_trace_open(smi_trace *trace, smi_runtime *runtime, sm_device *device,
                         unsigned device_number) {
    *trace = (smi_trace){.nodes = {.release_value = release_value},
                         .handles = trace->handles,
                         .span_end = smi_recording_now(),
                         .runtime = runtime,
                         .device = device};
    sm_status status = open_parts(trace, device_number);
    if (status != SM_OK)
        smi_trace_close(trace);
    return status;
}

void smi_trace_close(smi_trace *trace) {
    while (trace->cuts.first) {
        smi_cut *cut = trace->cuts.first;
        smi_cut_remove(&trace->cuts, cut);
        smi_cut_free(&trace->runtime->pool, cut);
    }
    smi_capture_free(trace->capture, &trace->nodes);
    smi_effects_drop_all(&trace->effects, &trace->nodes);
    smi_handles_close(&trace->handles);
    smi_node_pool_free(&trace->nodes);
    smi_flattener_free(&trace->flattener);
    smi_history_free(&trace->history);
    smi_speculation_free(&trace->speculation);
    smi_vector_free(&trace->strict.graphs);
    smi_hash_log_free(trace->hash_log);
}

size_t smi_trace_bytes(const smi_trace *trace) {
    return trace->nodes.bytes + trace->nodes.unpooled_bytes +
           trace->handles.entries.capacity * sizeof(smi_handle) +
           smi_flattener_bytes(&trace->flattener);
}

void smi_trace_end_span(smi_trace *trace, const char *name, uint64_t step, uint64_t start) {
    if (!start)
        return;
    const char *device = trace->runtime->target.name;
    /* One that reaches back before the profile's start is shown from there on. */
    if (trace->span_serial != trace->nodes.last_serial && trace->span_end < start)
        smi_recording_add_span(device, SMI_TRACK_TRACING, "trace", step,
                               SMI_MAX(trace->span_end, 1), start);
    trace->span_serial = trace->nodes.last_serial;
    trace->span_end = sm_tracer_now();
    smi_recording_add_span(device, SMI_TRACK_TRACING, name, step, start, trace->span_end);
}

/* ---- Flattening ---- */

static void add_output(smi_flattener *flattener, smi_node *root) {
    smi_node *node = smi_node_resolve(root);
    if (node->value || node->flags & SMI_NODE_OUTPUT) {
        /* An effect is an output before any tensor asks for it. */
        for (uint32_t i = 0; !node->value && node->op == SMI_OP_CUSTOM && root != node &&
                             i < flattener->writer.outputs.count;
             i++)
            if (flattener->writer.outputs.items[i] == node->position)
                smi_flatten_output_alias(flattener, i, root);
        return;
    }
    smi_graph_write_output(&flattener->writer, smi_flatten(flattener, node));
    if (flattener->writer.status != SM_OK)
        return;
    node->flags |= SMI_NODE_OUTPUT;
    if (root != node)
        smi_flatten_output_alias(flattener, (uint32_t)flattener->writer.outputs.count - 1, root);
}

static void finish_outputs(smi_flattener *flattener) {
    for (size_t i = 0; i < flattener->writer.outputs.count; i++)
        flattener->nodes.items[flattener->writer.outputs.items[i]]->flags &=
            (uint8_t)~SMI_NODE_OUTPUT;
}

static void begin_with_effects(smi_trace *trace, size_t effect_count) {
    smi_flatten_begin(&trace->flattener, &trace->nodes);
    for (size_t i = 0; i < effect_count; i++)
        add_output(&trace->flattener, trace->effects.items[i]);
}

static void flatten_nodes(smi_trace *trace, size_t effect_count, size_t count,
                          smi_node *const *nodes) {
    smi_flattener *flattener = &trace->flattener;
    begin_with_effects(trace, effect_count);
    for (size_t i = 0; i < count; i++)
        add_output(flattener, nodes[i]);
    for (size_t position = 0; position < flattener->nodes.count; position++) {
        const smi_handle *holder =
            smi_handle_next_holder(&trace->handles, flattener->nodes.items[position], NULL);
        if (holder)
            add_output(flattener, holder->node);
    }
    finish_outputs(flattener);
}

void smi_trace_flatten_nodes(smi_trace *trace, size_t count, smi_node *const *nodes) {
    flatten_nodes(trace, 0, count, nodes);
    /* Only the walk shows which effects the nodes need, and those must be numbered first. */
    size_t effect_count = smi_effects_reached(&trace->effects, &trace->flattener);
    if (effect_count > 0)
        flatten_nodes(trace, effect_count, count, nodes);
}

/* `last` is one more output, or NULL. */
static void flatten_step(smi_trace *trace, smi_node *last) {
    begin_with_effects(trace, trace->effects.count);
    for (const smi_handle *live = NULL; (live = smi_handle_next_unsettled(&trace->handles, live));)
        add_output(&trace->flattener, live->node);
    if (last)
        add_output(&trace->flattener, last);
    finish_outputs(&trace->flattener);
}

void smi_trace_flatten_step(smi_trace *trace) {
    flatten_step(trace, NULL);
}

/* ---- Giving memory back ---- */

/* Less is not worth the page faults that the next step would take to get it again. */
enum { LEAST_YIELDED_BYTES = 4 << 20 };

static void free_working_lists(smi_trace *trace) {
    smi_flattener_free(&trace->flattener);
    smi_summarizer_free(&trace->history.summarizer);
    smi_vector_free(&trace->speculation.let_go);
    smi_os_trim_heap();
}

/* Comes before each cut, which shows how large the program's steps are now. */
static void trim_memory(smi_trace *trace) {
    /* A finished run holds its graph and its values, and a large cut is about to make as many. */
    if (trace->nodes.node_count * sizeof(smi_node) >= LEAST_YIELDED_BYTES)
        smi_runtime_retire(trace->runtime);
    if (smi_node_pool_trim(&trace->nodes))
        free_working_lists(trace);
}

void smi_trace_yield_memory(smi_trace *trace, const smi_graph *graph) {
    if (graph->node_count * sizeof(smi_node) < LEAST_YIELDED_BYTES)
        return;
    smi_node_pool_free_empty_chunks(&trace->nodes);
    free_working_lists(trace);
}

/* Comes after each cut within a step. It waits for growth that pays for the search. */
static void drop_dead_history(smi_trace *trace) {
    trace->least_nodes = SMI_MIN(trace->least_nodes, trace->nodes.node_count);
    size_t handles = trace->handles.entries.count - trace->handles.free_count;
    if (trace->nodes.node_count <= 2 * trace->least_nodes + handles)
        return;
    smi_backlog_drop_dead_history(&trace->handles);
    trace->least_nodes = trace->nodes.node_count;
}

/* ---- Cutting ---- */

sm_status smi_trace_new_cut(smi_trace *trace, sm_cause cause, sm_graph *synced, smi_graph *graph,
                            size_t holder_capacity, smi_cut **cut) {
    SMI_TRY(smi_cut_create(&trace->runtime->pool, synced, graph, holder_capacity, cut));
    (*cut)->run->cause = cause;
    (*cut)->run->step = trace->step;
    (*cut)->run->discards = trace->discards;
    (*cut)->run->options = trace->settings.run;
    return SM_OK;
}

static size_t count_holders(const smi_trace *trace, const smi_graph *graph) {
    size_t count = 0;
    for (uint32_t i = 0; i < graph->output_count; i++) {
        const smi_node *node = trace->flattener.nodes.items[graph->outputs[i]];
        for (const smi_handle *holder = NULL;
             (holder = smi_handle_next_holder(&trace->handles, node, holder));)
            count++;
    }
    return count;
}

/* Connects a cut to the nodes that it was flattened from, most of which this frees. */
static void attach_to_nodes(smi_trace *trace, smi_cut *cut) {
    const smi_flattener *flattener = &trace->flattener;
    const smi_run *run = cut->run;
    const smi_graph *graph = run->graph;
    for (uint32_t i = 0; i < graph->input_count; i++)
        run->inputs[i] = smi_value_retain(flattener->inputs.items[i]->value);
    for (uint32_t i = 0; i < graph->scalar_count; i++)
        run->scalars[i] =
            (uint64_t)smi_node_attributes(flattener->scalars.items[i])[SMI_SCALAR_BITS];
    for (uint32_t i = 0; i < graph->output_count; i++) {
        smi_node *node = smi_node_retain(flattener->nodes.items[graph->outputs[i]]);
        node->value = smi_value_retain(run->outputs[i]);
        for (const smi_handle *holder = NULL;
             (holder = smi_handle_next_holder(&trace->handles, node, holder));)
            smi_cut_add_holder(cut, &trace->handles, holder, i);
    }
    smi_flatten_drop_idle_rules(flattener, &trace->nodes);
    for (uint32_t i = 0; i < graph->output_count; i++) {
        smi_node *node = flattener->nodes.items[graph->outputs[i]];
        if (!(node->flags & SMI_NODE_TRACKED))
            smi_node_drop_history(&trace->nodes, node);
        smi_node_release(&trace->nodes, node);
    }
}

static size_t output_bytes(const smi_run *run) {
    size_t bytes = 0;
    for (uint32_t i = 0; i < run->graph->output_count; i++)
        if (__builtin_add_overflow(bytes, smi_type_bytes(run->outputs[i]->type), &bytes))
            return SIZE_MAX;
    return bytes;
}

static sm_status cut_graph(smi_trace *trace, sm_cause cause, sm_graph *synced) {
    smi_flattener *flattener = &trace->flattener;
    bool is_read = cause == SM_CAUSE_READ || cause == SM_CAUSE_SYNC;
    bool is_early = is_read || cause == SM_CAUSE_AUTOMATIC;
    if (is_read)
        SMI_TRY(smi_growth_admit_read(&trace->growth));
    if (cause != SM_CAUSE_MARK)
        SMI_TRY(smi_history_log_uses(&trace->history, flattener));
    if (is_early)
        smi_flatten_drop_idle_output_rules(flattener, &trace->nodes);
    smi_speculation_learn(&trace->speculation, flattener, smi_trace_counters(trace));
    if (is_early && smi_trace_speculates(trace))
        smi_speculation_extend(&trace->speculation, flattener, smi_trace_counters(trace));
    else if (is_early)
        smi_speculation_stamp(&trace->speculation, flattener);
    smi_graph *extended = NULL;
    if (flattener->writer.outputs.count > synced->flat->output_count)
        SMI_TRY(smi_graph_snapshot(&flattener->writer, &extended));
    smi_cut *cut;
    sm_status status = smi_trace_new_cut(trace, cause, synced, extended ? extended : synced->flat,
                                         count_holders(trace, synced->flat), &cut);
    smi_graph_release(extended);
    SMI_TRY(status);
    attach_to_nodes(trace, cut);
    smi_effects_drop_taken(&trace->effects, &trace->nodes);
    if (is_read)
        smi_pacer_note_read(&trace->pacer, output_bytes(cut->run));
    smi_cut_append(&trace->cuts, cut);
    return SM_OK;
}

/* Makes a waiting cut of what the flattener holds. */
static sm_status close_cut(smi_trace *trace, sm_cause cause) {
    SMI_TRY(trace->flattener.writer.status);
    if (trace->flattener.writer.outputs.count == 0)
        return SM_OK;
    sm_graph *synced;
    SMI_TRY(smi_graph_handle_flattened(&trace->flattener, &synced));
    sm_status status = cut_graph(trace, cause, synced);
    smi_graph_handle_release(synced);
    return status;
}

sm_status smi_trace_cut_nodes(smi_trace *trace, sm_cause cause, size_t count,
                              smi_node *const *nodes) {
    uint64_t start = smi_recording_now();
    trim_memory(trace);
    smi_trace_flatten_nodes(trace, count, nodes);
    SMI_TRY(close_cut(trace, cause));
    drop_dead_history(trace);
    smi_trace_end_span(trace, "cut", trace->step, start);
    return SM_OK;
}

sm_status smi_trace_cut_effects(smi_trace *trace, sm_cause cause) {
    flatten_nodes(trace, trace->effects.count, 0, NULL);
    return close_cut(trace, cause);
}

sm_status smi_trace_cut_automatically(smi_trace *trace) {
    uint64_t start = smi_recording_now(), cuts = trace->cuts.ever_added;
    trim_memory(trace);
    /* In C the loss is a temporary. Were it left out, a read of it would repeat the forward pass.
     */
    flatten_step(trace, smi_pacer_loss(&trace->pacer));
    SMI_TRY(close_cut(trace, SM_CAUSE_AUTOMATIC));
    smi_history_sever_spent(&trace->history, &trace->handles,
                            (smi_summary_moment){trace->step, trace->mark_serial});
    drop_dead_history(trace);
    smi_growth_note_cut(&trace->growth);
    smi_counter_add(smi_trace_counters(trace), SMI_COUNTER_AUTOMATIC_CUTS,
                    (int64_t)(trace->cuts.ever_added - cuts));
    smi_trace_end_span(trace, "automatic cut", trace->step, start);
    return SM_OK;
}

sm_status smi_trace_mark(smi_trace *trace) {
    uint64_t start = smi_recording_now();
    trim_memory(trace);
    smi_summary_moment moment = {trace->step, trace->mark_serial, .is_mark = true};
    sm_status status = smi_history_prepare_mark(&trace->history, &trace->handles, moment);
    if (status == SM_OK) {
        smi_trace_flatten_step(trace);
        status = close_cut(trace, SM_CAUSE_MARK);
    }
    smi_history_finish_mark(&trace->history, &trace->handles, status == SM_OK);
    SMI_TRY(status);
    smi_trace_end_span(trace, "mark", trace->step, start);
    trace->step++;
    trace->mark_serial = trace->nodes.last_serial;
    smi_speculation_end_step(&trace->speculation);
    smi_pacer_note_mark(&trace->pacer);
    smi_growth_begin_step(&trace->growth, trace->step);
    smi_runtime_end_step(trace->runtime);
    return SM_OK;
}
