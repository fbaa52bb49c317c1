/* The verifier of flat graphs. */
#include "ir/graph.h"

#include "base/error.h"
#include "ir/gradient_rule.h"

#include <inttypes.h>

typedef struct {
    const smi_graph *graph;
    smi_graph_form form;
    SMI_VECTOR(smi_type) operand_types, result_types;
    bool *taken; /* each input number, and then each scalar number */
} verifier;

static sm_status take_number(bool *taken, uint32_t count, int64_t number) {
    if (number < 0 || number >= count)
        return smi_fail(SM_ERROR_ARGUMENT, "it is number %" PRId64 " of only %u", number, count);
    if (taken[number])
        return smi_fail(SM_ERROR_ARGUMENT, "number %" PRId64 " is there twice", number);
    taken[number] = true;
    return SM_OK;
}

static bool is_result(const smi_graph *graph, uint32_t position, uint32_t tuple, int64_t index) {
    if (position >= graph->node_count)
        return false;
    smi_graph_node node = smi_graph_at(graph, position);
    return node.op == SMI_OP_RESULT && node.operand_count == 1 && node.operands[0] == tuple &&
           node.attribute_count == 1 && node.attributes[0] == index;
}

/* Collects the types of the results that must follow a tuple. */
static sm_status find_results(verifier *state, uint32_t position, smi_type tuple) {
    if (tuple.rank != 1 || tuple.dims[0] < 1)
        return smi_fail(SM_ERROR_SHAPE, "got %s; expected one length, the number of results",
                        smi_type_name(tuple).text);
    state->result_types.count = 0;
    for (uint32_t index = 0; index < tuple.dims[0]; index++) {
        uint32_t result = smi_graph_result(position, index);
        if (!is_result(state->graph, result, position, index))
            return smi_fail(SM_ERROR_ARGUMENT, "node %u is not its result %u", result, index);
        if (!smi_vector_push(&state->result_types, smi_graph_type(state->graph, result)))
            return SM_ERROR_MEMORY;
    }
    return SM_OK;
}

static sm_status verify_bodies(const smi_graph *graph, const smi_graph_node *node,
                               const smi_signature *use) {
    const smi_graph *bodies[SMI_MAX_OP_BODIES];
    for (int i = 0, count = smi_op_body_count(node->op); i < count; i++) {
        if ((uint64_t)node->attributes[node->attribute_count - count + i] >= graph->child_count)
            return smi_fail(SM_ERROR_ARGUMENT, "body %d is not a child of the graph", i);
        bodies[i] = smi_graph_body(graph, node, i)->graph;
    }
    return smi_rules_check_bodies(use, bodies);
}

static sm_status verify_node(verifier *state, uint32_t position) {
    const smi_graph *graph = state->graph;
    smi_graph_node node = smi_graph_at(graph, position);
    if (node.op == SMI_OP_ALIAS && state->form == SMI_WITHOUT_ALIASES)
        return smi_fail(SM_ERROR_ARGUMENT, "it exists only while tracing");
    state->operand_types.count = 0;
    for (uint32_t i = 0; i < node.operand_count; i++) {
        if (node.operands[i] >= position)
            return smi_fail(SM_ERROR_ARGUMENT, "operand %u is not an earlier node", i);
        if (!smi_vector_push(&state->operand_types, smi_graph_type(graph, node.operands[i])))
            return SM_ERROR_MEMORY;
    }
    if (node.type.dtype == SMI_TUPLE)
        SMI_TRY(find_results(state, position, node.type));
    const smi_signature use = {node.op,
                               node.type,
                               node.operand_count,
                               state->operand_types.items,
                               node.attribute_count,
                               node.attributes,
                               state->result_types.items};
    SMI_TRY(smi_rules_check(&use));
    if (node.op == SMI_OP_ALIAS)
        return smi_gradient_check(&use);
    if (smi_op_body_count(node.op) > 0)
        return verify_bodies(graph, &node, &use);
    if (node.op == SMI_OP_RESULT &&
        position != smi_graph_result(node.operands[0], (uint32_t)node.attributes[0]))
        return smi_fail(SM_ERROR_ARGUMENT, "it repeats a result that follows node %u",
                        node.operands[0]);
    if (node.op == SMI_OP_INPUT)
        return take_number(state->taken, graph->input_count, node.attributes[0]);
    if (node.op == SMI_OP_SCALAR)
        return take_number(state->taken + graph->input_count, graph->scalar_count,
                           node.attributes[0]);
    return SM_OK;
}

static sm_status verify_all(verifier *state, uint32_t *faulty) {
    const smi_graph *graph = state->graph;
    for (uint32_t position = 0; position < graph->node_count; position++) {
        sm_status status = verify_node(state, position);
        if (status != SM_OK) {
            *faulty = position;
            unsigned op = graph->heads[position].op;
            const char *name = op < SMI_OP_END && smi_ops[op].name ? smi_ops[op].name : "unknown";
            uint32_t number =
                state->form == SMI_WITH_ALIASES ? smi_graph_source(graph, position) : position;
            return smi_fail(status, "node %u (%s): %s", number, name, smi_error_text());
        }
    }
    for (uint32_t i = 0; i < graph->output_count; i++) {
        if (graph->outputs[i] >= graph->node_count)
            return smi_fail(SM_ERROR_ARGUMENT, "output %u is not a node", i);
        if (smi_graph_result_count(graph, graph->outputs[i]) > 0) {
            *faulty = graph->outputs[i];
            return smi_fail(SM_ERROR_ARGUMENT, "output %u is a tuple; expected one of its results",
                            i);
        }
    }
    return SM_OK;
}

sm_status smi_graph_find_fault(const smi_graph *graph, smi_graph_form form, uint32_t *faulty) {
    *faulty = SMI_NO_NODE;
    verifier state = {graph, form};
    state.taken =
        smi_allocate_zeroed((size_t)graph->input_count + graph->scalar_count, sizeof *state.taken);
    sm_status status = state.taken ? verify_all(&state, faulty) : SM_ERROR_MEMORY;
    smi_free(state.taken);
    smi_vector_free(&state.operand_types);
    smi_vector_free(&state.result_types);
    return status;
}
