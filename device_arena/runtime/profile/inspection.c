/* The NaN check, and the logging of nodes' values.
 *
 * Each node gets a culprit: the earliest node that produced a NaN or an infinity which is still in
 * its value. An elementwise op is judged element by element, so that a mask's infinities hide no
 * overflow beside them. Any other op is judged by its operands as wholes.
 */
#include "device_arena/runtime/profile/inspection.h"

#include "ir/inline.h"
#include "lower/backend/custom.h"
#include "lower/ref/inspect.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { HAS_NAN = 1, HAS_INFINITY = 2 };

typedef struct {
    uint32_t culprit; /* or SMI_NO_NODE */
    uint8_t holds;    /* the kinds in its value */
    uint8_t produced; /* those of them that no operand gave it */
    int64_t element;  /* the first that it produced */
} verdict;

typedef struct {
    const smi_run *run;
    smi_graph *graph; /* the run's, with its calls inlined */
    sm_execution *execution;
    sm_tracer *tracer;
    smi_scratch scratch;
    verdict *verdicts; /* by node; NULL without the check */
} inspection;

static unsigned kind_at(const smi_ref_array *array, int64_t at) {
    if (!smi_dtype_in(array->type.dtype, SMI_FLOAT))
        return 0;
    double value = smi_ref_load_real(array, at);
    return isnan(value) ? HAS_NAN : isinf(value) ? HAS_INFINITY : 0;
}

/* The node whose op computes a value: itself, or the tuple of which it is a result. */
static smi_graph_node op_of(const smi_graph *graph, uint32_t position) {
    smi_graph_node node = smi_graph_at(graph, position);
    return node.op == SMI_OP_RESULT ? smi_graph_at(graph, node.operands[0]) : node;
}

/* The kinds that the operands pass to an element. Their culprits become the node's. */
static unsigned inherit(verdict *verdicts, const smi_ref_run *visit, int64_t at) {
    bool elementwise = smi_ops[visit->node.op].op_class == SMI_CLASS_ELEMENTWISE;
    smi_graph_node op = op_of(visit->graph, visit->position);
    uint32_t first = 0, end = op.operand_count;
    if (visit->node.op == SMI_OP_SELECT) {
        smi_ref_array condition = smi_ref_operand(visit, 0);
        first = smi_ref_load(&condition, at) ? 1 : 2;
        end = first + 1;
    }
    unsigned kinds = 0;
    verdict *own = &verdicts[visit->position];
    for (uint32_t index = first; index < end; index++) {
        const verdict *theirs = &verdicts[op.operands[index]];
        smi_ref_array operand = smi_ref_value(visit, op.operands[index]);
        unsigned given = elementwise ? kind_at(&operand, at) : theirs->holds;
        if (given)
            own->culprit = SMI_MIN(own->culprit, theirs->culprit);
        kinds |= given;
    }
    return kinds;
}

static void judge(verdict *verdicts, const smi_ref_run *visit) {
    verdict *own = &verdicts[visit->position];
    *own = (verdict){.culprit = SMI_NO_NODE};
    smi_op_class op_class = smi_ops[visit->node.op].op_class;
    unsigned inherited = HAS_NAN | HAS_INFINITY; /* a leaf produces nothing */
    for (int64_t at = 0, size = smi_type_size(visit->node.type); at < size; at++) {
        unsigned kind = kind_at(&visit->result, at);
        if (!kind)
            continue;
        if (op_class == SMI_CLASS_ELEMENTWISE || (op_class != SMI_CLASS_LEAF && !own->holds))
            inherited = inherit(verdicts, visit, at);
        own->holds |= (uint8_t)kind;
        if (!(kind & inherited) && !own->produced) {
            own->produced = (uint8_t)kind;
            own->element = at;
            own->culprit = SMI_MIN(own->culprit, visit->position);
        }
    }
}

typedef struct {
    char text[SMI_MAX_MESSAGE_BYTES];
} value_name;

static const smi_origin *origin_of(const inspection *state, uint32_t position) {
    return smi_run_origin(state->run, smi_graph_source(state->graph, position));
}

static void name_value(const inspection *state, uint32_t position, value_name *name) {
    smi_graph_node node = op_of(state->graph, position);
    const smi_origin *origin = origin_of(state, position);
    const char *scope = origin ? origin->scope : "";
    (void)snprintf(name->text, sizeof name->text, "%s%s%s", scope, *scope ? "/" : "",
                   smi_op_label(node.op, node.attributes));
}

static bool wants_any_value(const inspection *state, sm_tracer *tracer) {
    for (uint32_t position = 0; position < state->graph->node_count; position++) {
        value_name name;
        name_value(state, position, &name);
        if (sm_tracer_wants_value(tracer, name.text))
            return true;
    }
    return false;
}

static sm_status visit_node(void *context, const smi_ref_run *visit) {
    const inspection *state = context;
    if (state->verdicts)
        judge(state->verdicts, visit);
    if (state->tracer && visit->node.type.dtype != SMI_TUPLE) {
        value_name name;
        name_value(state, visit->position, &name);
        sm_array value = smi_array_of(visit->result.type, visit->result.data);
        sm_tracer_log_value(state->tracer, name.text, &value);
    }
    return SM_OK;
}

/* Points `copies` at the inputs in host memory. */
static sm_status fetch_inputs(smi_target *target, const smi_run *run, smi_scratch *scratch,
                              sm_buffer *copies) {
    for (uint32_t i = 0; i < run->graph->input_count; i++) {
        copies[i] = run->buffers[i];
        size_t bytes = smi_type_bytes(run->inputs[i]->type);
        if (smi_target_can(target, SM_CAN_ADDRESS_MEMORY) || bytes == 0)
            continue;
        copies[i].memory = smi_scratch_allocate(scratch, bytes, SMI_ALIGNMENT);
        if (!copies[i].memory)
            return SM_ERROR_MEMORY;
        SMI_TRY(smi_target_read(target, run->buffers[i].memory, 0, copies[i].memory, bytes));
    }
    return SM_OK;
}

static sm_status interpret(smi_target *target, inspection *state, sm_bindings bindings) {
    smi_scratch *scratch = &state->scratch;
    const smi_run *run = state->run;
    smi_graph *graph = state->graph;
    for (uint32_t position = 0; position < graph->node_count; position++) {
        smi_graph_node node = smi_graph_at(graph, position);
        if (!smi_custom_is_known(&node))
            return smi_fail(SM_ERROR_UNSUPPORTED, "the custom op \"%s\" is not registered",
                            smi_custom_name(node.attributes));
    }
    if (run->options.nan_check != SM_NAN_CHECK_OFF) {
        state->verdicts =
            smi_scratch_allocate(scratch, graph->node_count * sizeof(verdict), _Alignof(verdict));
        if (!state->verdicts)
            return SM_ERROR_MEMORY;
    }
    sm_buffer *inputs =
        smi_scratch_allocate(scratch, graph->input_count * sizeof *inputs, _Alignof(sm_buffer));
    if (!inputs)
        return SM_ERROR_MEMORY;
    SMI_TRY(fetch_inputs(target, run, scratch, inputs));
    bindings.inputs = inputs;
    sm_execution execution = {.scratch = scratch,
                              .index_fault = SMI_NO_NODE,
                              .step_name = run->options.name,
                              .inspected = state->execution};
    return smi_ref_inspect(graph, &bindings, &execution, visit_node, state);
}

static sm_status report(const inspection *state) {
    const smi_run *run = state->run;
    const smi_graph *graph = state->graph;
    bool all = run->options.nan_check == SM_NAN_CHECK_ALL;
    uint32_t first = SMI_NO_NODE;
    for (uint32_t i = 0; i < (all ? graph->node_count : run->synced->flat->output_count); i++)
        first = SMI_MIN(first, state->verdicts[all ? i : graph->outputs[i]].culprit);
    if (first == SMI_NO_NODE)
        return SM_OK;
    smi_graph_node node = op_of(graph, first);
    smi_error_set("in step %" PRIu64 ", %s produced %s at element %" PRId64 " of %s (node %u)",
                  run->step, smi_op_label(node.op, node.attributes),
                  state->verdicts[first].produced == HAS_NAN ? "a NaN" : "an infinity",
                  state->verdicts[first].element, smi_type_name(smi_graph_type(graph, first)).text,
                  smi_graph_source(graph, first));
    smi_origin_extend_error(origin_of(state, first));
    return SM_ERROR_NUMERIC;
}

static sm_status inspect(smi_target *target, inspection *state, const sm_bindings *bindings) {
    sm_tracer *tracer = state->execution->tracer;
    SMI_TRY(smi_graph_inline(state->run->graph, &state->graph));
    if (tracer && tracer->value_prefix && wants_any_value(state, tracer))
        state->tracer = tracer;
    else if (state->run->options.nan_check == SM_NAN_CHECK_OFF)
        return SM_OK;
    sm_event event =
        sm_tracer_begin(tracer, &(sm_event_info){.size = sizeof(sm_event_info), .name = "inspect"});
    sm_status status = interpret(target, state, *bindings);
    sm_tracer_end(tracer, event);
    return status;
}

sm_status smi_inspect(smi_target *target, const smi_run *run, const sm_bindings *bindings,
                      sm_execution *execution) {
    const sm_tracer *tracer = execution->tracer;
    if (!(tracer && tracer->value_prefix) && run->options.nan_check == SM_NAN_CHECK_OFF)
        return SM_OK;
    for (uint32_t i = 0; i < run->graph->input_count; i++)
        if (run->inputs[i]->failure) /* it holds anything, and has been reported */
            return SM_OK;

    inspection state = {run, .execution = execution};
    sm_status status = inspect(target, &state, bindings);
    if (status != SM_OK)
        smi_error_set("step %" PRIu64 " could not be inspected: %s", run->step, smi_error_text());
    else if (state.verdicts)
        status = report(&state);
    smi_scratch_free(&state.scratch);
    smi_graph_release(state.graph);
    return status;
}
