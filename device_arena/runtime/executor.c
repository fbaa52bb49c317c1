/* One run: the call to the back end, its profile, and what it passes on of failures and faults.
 *
 * A failure or an index fault goes to just those outputs that depend on it, and from them to
 * whatever later runs compute. So a value that came from a bad label can never be taken for a good
 * one, however many steps ago that was. An effect that exchanges data carries a fault between
 * processes, by asking about its inputs on one side and reporting its result on the other.
 */
#include "device_arena/runtime/executor.h"

#include "device_arena/runtime/profile/inspection.h"
#include "device_arena/runtime/profile/recording.h"
#include "lower/backend/custom.h"

#include <inttypes.h>
#include <string.h>

void smi_executor_open(smi_executor *executor, smi_target *target) {
    *executor = (smi_executor){.target = target, .events = {.lock = PTHREAD_MUTEX_INITIALIZER}};
}

void smi_executor_close(smi_executor *executor) {
    smi_scratch_free(&executor->scratch);
    smi_tracer_free(&executor->events);
    pthread_mutex_destroy(&executor->events.lock);
}

/* A run while it executes. */
typedef struct {
    sm_execution execution; /* first, so that a hook can find the rest */
    smi_executor *executor;
    smi_run *run;
    smi_failure **causes;  /* for each node; allocated once there is trouble */
    bool *is_received;     /* for each node, whether it is an effect that received a fault */
    smi_failure *received; /* the first such fault, which stands for them all */
} attempt;

typedef enum { FAILURES, FAULTS } trouble;

static smi_failure *_Atomic *slot_of(smi_value *value, trouble kind) {
    return kind == FAILURES ? &value->failure : &value->fault;
}

static void blame(smi_value *value, trouble kind, smi_failure *cause) {
    if (cause && !*slot_of(value, kind))
        *slot_of(value, kind) = smi_failure_retain(cause);
}

/* The first trouble of this kind that the run meets, or NULL. */
static smi_failure *first_trouble(const attempt *own, trouble kind) {
    const smi_run *run = own->run;
    smi_failure *found = NULL;
    for (uint32_t i = 0; i < run->graph->input_count && !found; i++)
        found = *slot_of(run->inputs[i], kind);
    if (found || kind == FAILURES)
        return found;
    return run->fault ? run->fault : own->received;
}

/* The trouble that reaches each node of the graph that the back end was given, in which calls are
 * inlined; NULL if memory runs out. A back end reports only its earliest index fault, at
 * `first_fault`, so every later node that takes indices is suspect too. */
static smi_failure **trace_trouble(attempt *own, trouble kind, uint32_t first_fault) {
    const smi_run *run = own->run;
    const smi_graph *graph = run->program->claimed->flat;
    if (!own->causes)
        own->causes =
            smi_scratch_allocate(&own->executor->scratch, graph->node_count * sizeof(smi_failure *),
                                 _Alignof(smi_failure *));
    smi_failure **causes = own->causes;
    for (uint32_t position = 0; causes && position < graph->node_count; position++) {
        smi_graph_node node = smi_graph_at(graph, position);
        smi_failure *cause = NULL;
        if (node.op == SMI_OP_INPUT)
            cause = *slot_of(run->inputs[node.attributes[0]], kind);
        for (uint32_t i = 0; i < node.operand_count && !cause; i++)
            cause = causes[node.operands[i]];
        if (!cause && kind == FAULTS && own->is_received && own->is_received[position])
            cause = own->received;
        bool is_suspect = position > first_fault && smi_op_takes_indices(node.op);
        causes[position] = !cause && (position == first_fault || is_suspect) ? run->fault : cause;
    }
    return causes;
}

/* Passes trouble on to the outputs that depend on it. A failed input holds anything, which no
 * effect may be given, so one that reaches an effect spoils the whole run. */
static void spread(attempt *own, trouble kind, uint32_t first_fault) {
    const smi_run *run = own->run;
    smi_failure *first = first_trouble(own, kind);
    if (!first)
        return;
    const smi_graph *graph = run->program->claimed->flat;
    smi_failure **causes = trace_trouble(own, kind, first_fault);
    smi_failure *of_all = causes ? NULL : first;
    for (uint32_t i = 0; kind == FAILURES && i < graph->output_count && !of_all; i++)
        if (smi_graph_has_effect_at(graph, graph->outputs[i]))
            of_all = causes[graph->outputs[i]];
    for (uint32_t i = 0; i < graph->output_count; i++) {
        smi_failure *cause = causes ? causes[graph->outputs[i]] : NULL;
        blame(run->outputs[i], kind, cause ? cause : of_all);
    }
}

/* Fails all outputs, with the failure now on its way out. */
static void fail_run(smi_run *run, sm_status status) {
    smi_failure_release(run->failure);
    run->failure = smi_failure_capture(status);
    for (uint32_t i = 0; i < run->graph->output_count; i++)
        blame(run->outputs[i], FAILURES, run->failure);
}

void smi_execute_abandon(smi_run *run) {
    fail_run(run, smi_fail(SM_ERROR_STATE,
                           "the tensor was still to be computed when the process forked, and only "
                           "the parent has it; mark, sync and wait before the fork"));
    smi_failure_release(run->failure); /* it is news only to whoever asks for those tensors */
    run->failure = NULL;
}

/* `fault` is a node of the graph that the back end was given. */
static smi_failure *describe_fault(const smi_run *run, uint32_t fault) {
    const smi_graph *claimed = run->program->claimed->flat;
    uint32_t position = smi_graph_source(claimed, fault);
    bool is_inside = run->graph->heads[position].op == SMI_OP_CALL;
    const smi_graph *graph = is_inside ? claimed : run->graph;
    smi_graph_node node = smi_graph_at(graph, is_inside ? fault : position);
    smi_type indexed = node.operand_count ? smi_graph_type(graph, node.operands[0]) : node.type;
    const smi_origin *origin = smi_run_origin(run, position);
    smi_error_set("in step %" PRIu64 ", an index into %s was out of range (%s%s)", run->step,
                  smi_type_name(indexed).text,
                  origin && origin->call ? origin->call : smi_ops[node.op].name,
                  is_inside ? " inside a call" : "");
    smi_origin_extend_error(origin);
    return smi_failure_capture(SM_ERROR_INDEX);
}

static void add_to_profile(smi_executor *executor, const smi_run *run, uint64_t profile) {
    smi_graph_record *record = run->program->record;
    smi_tracer_finish(&executor->events, sm_tracer_now());
    if (smi_timings_of(record, run->graph, run->synced->origins))
        smi_timings_add_run(record, &executor->events.log);
    smi_recording_add_run(profile, executor->target->name, run->step, record,
                          &executor->events.log);
}

/* A finding of the NaN check becomes the run's failure, and the outputs stay as they are. */
static sm_status call_back_end(smi_executor *executor, smi_run *run, sm_execution *execution) {
    const smi_graph *graph = run->graph;
    sm_bindings bindings = {.size = sizeof bindings,
                            .input_count = graph->input_count,
                            .inputs = run->buffers,
                            .output_count = graph->output_count,
                            .outputs = run->buffers + graph->input_count,
                            .scalar_count = graph->scalar_count,
                            .scalars = run->scalars,
                            .workspace = run->workspace};
    uint64_t profile = smi_recording_is_on()
                           ? smi_recording_begin_run(&executor->events, executor->value_prefix)
                           : 0;
    execution->tracer = profile ? &executor->events : NULL;

    /* This comes first, since the run may overwrite its inputs. */
    sm_status found = smi_inspect(executor->target, run, &bindings, execution);
    if (found != SM_OK)
        run->failure = smi_failure_capture(found);

    sm_event_info info = {sizeof info, .name = *run->options.name ? run->options.name : "step"};
    sm_tracer_begin(execution->tracer, &info);
    sm_status status = execution->status; /* an effect that failed there is not tried again */
    if (status == SM_OK)
        status =
            smi_target_execute(executor->target, run->program->executable, &bindings, execution);
    else
        smi_failure_raise(run->failure);
    if (profile)
        add_to_profile(executor, run, profile);
    return status;
}

static void count_run(smi_counters *counters, const smi_program *program) {
    smi_counter_add(counters, SMI_COUNTER_EXECUTIONS, 1);
    smi_counter_add(counters, SMI_COUNTER_KERNELS_RUN, (int64_t)program->record->kernel_count);
    smi_counter_add(counters, SMI_COUNTER_MATMULS_RUN, program->matmul_count);
    smi_graph_record_tally(program->record)->run_count++;
}

static bool has_only_failed_outputs(const smi_run *run) {
    for (uint32_t i = 0; i < run->graph->output_count; i++)
        if (!run->outputs[i]->failure)
            return false;
    return true;
}

/* Gives the run the earliest index fault reported so far, and returns its node, or SMI_NO_NODE. A
 * failed input holds anything, so a fault that comes from one says nothing. */
static uint32_t find_fault(attempt *own) {
    smi_run *run = own->run;
    uint32_t reported = own->execution.index_fault;
    if (reported >= run->program->claimed->flat->node_count)
        return SMI_NO_NODE;
    smi_failure **causes =
        first_trouble(own, FAILURES) ? trace_trouble(own, FAILURES, SMI_NO_NODE) : NULL;
    if (causes && causes[reported])
        return SMI_NO_NODE;
    smi_failure_release(run->fault);
    run->fault = describe_fault(run, reported);
    return reported;
}

/* Effects run in the order of their nodes. */
static uint32_t running_effect(const attempt *own) {
    const smi_graph *graph = own->run->program->claimed->flat;
    uint32_t position = 0;
    for (uint32_t seen = 0; position + 1 < graph->node_count; position++)
        if (smi_graph_has_effect_at(graph, position) && ++seen == own->execution.effects_begun)
            break;
    return position;
}

/* All that the running effect needs has run, and so has reported its faults. */
static bool is_reached_by_fault(attempt *own, bool if_unknown) {
    uint32_t fault = find_fault(own);
    if (!first_trouble(own, FAULTS))
        return false;
    smi_failure **causes = trace_trouble(own, FAULTS, fault);
    return causes ? causes[running_effect(own)] != NULL : if_unknown;
}

/* An inspection numbers its nodes differently, so its fault may have reached anything. */
static bool has_faulty_input(sm_execution *execution) {
    return execution->inspection_met_fault || is_reached_by_fault((attempt *)execution, true);
}

static sm_status report_faulty_result(sm_execution *execution, const char *message) {
    attempt *own = (attempt *)execution;
    if (is_reached_by_fault(own, false))
        return SM_OK; /* it is no news then */
    if (!own->is_received) {
        size_t bytes = own->run->program->claimed->flat->node_count * sizeof(bool);
        own->is_received = smi_scratch_allocate(&own->executor->scratch, bytes, _Alignof(bool));
        if (!own->is_received)
            return smi_fail_memory();
        memset(own->is_received, 0, bytes);
        own->received = smi_failure_capture(
            smi_fail(SM_ERROR_INDEX, "in step %" PRIu64 ", %s", own->run->step, message));
    }
    own->is_received[running_effect(own)] = true;
    return SM_OK;
}

static void execute(attempt *own) {
    static const smi_fault_hooks hooks = {has_faulty_input, report_faulty_result};
    smi_executor *executor = own->executor;
    smi_run *run = own->run;
    spread(own, FAILURES, SMI_NO_NODE);
    if (has_only_failed_outputs(run))
        return;
    smi_scratch_reset(&executor->scratch);
    *own = (attempt){{.scratch = &executor->scratch,
                      .counters = &executor->target->counters,
                      .step = run->step,
                      .discards = run->discards,
                      .step_name = run->options.name,
                      .hash = run->hash,
                      .index_fault = SMI_NO_NODE,
                      .fault_hooks = &hooks},
                     executor,
                     run};
    sm_status status = call_back_end(executor, run, &own->execution);
    if (status != SM_OK) {
        smi_error_set("a run of step %" PRIu64 " failed on %s: %s", run->step,
                      executor->target->name, smi_error_text());
        fail_run(run, status);
        return;
    }
    count_run(own->execution.counters, run->program);

    spread(own, FAULTS, find_fault(own));
    if (!run->fault && own->received)
        run->fault = smi_failure_retain(own->received);
}

void smi_execute(smi_executor *executor, smi_run *run) {
    if (run->scratch)
        smi_scratch_adopt(&executor->scratch, run->scratch,
                          run->program->compilation.scratch_bytes);
    attempt own = {.executor = executor, .run = run};
    execute(&own);
    smi_failure_release(own.received);
    smi_scratch_reset(&executor->scratch);
}
