/* Sends each node to the loop that computes it, and computes leaves and elementwise ops. */
#include "lower/ref/evaluate.h"

#include "lower/backend/custom.h"

smi_ref_array smi_ref_value(const smi_ref_run *run, uint32_t position) {
    smi_graph_node node = smi_graph_at(run->graph, position);
    smi_ref_array array = {node.type, sm_dtype_size(node.type.dtype), NULL};
    if (smi_type_size(node.type) == 0)
        return array;
    if (node.op == SMI_OP_INPUT)
        array.data = run->bindings->inputs[node.attributes[0]].memory;
    else
        array.data = (char *)run->bindings->workspace.memory + run->offsets[position];
    return array;
}

int64_t smi_ref_elements(const smi_graph *graph, uint32_t position) {
    smi_graph_range values = smi_graph_values(graph, position);
    int64_t count = 0;
    for (uint32_t value = values.first; value < values.end; value++)
        count += smi_type_size(smi_graph_type(graph, value));
    return count;
}

size_t smi_ref_scratch_bytes(const smi_graph *graph, uint32_t position) {
    smi_graph_node node = smi_graph_at(graph, position);
    int64_t size = smi_ref_elements(graph, position), words = 0;
    if (size == 0)
        return 0;
    if (node.op == SMI_OP_ARGSORT || node.op == SMI_OP_TOP_K) /* two orders of one line */
        return 2 * (size_t)smi_graph_type(graph, node.operands[0]).dims[node.attributes[0]] *
               sizeof(int64_t);
    if (node.op == SMI_OP_SCATTER_ADD || smi_ops[node.op].op_class == SMI_CLASS_COMPOSITE)
        words = size; /* the sums */
    if (smi_op_is_attention(node.op))
        words += 2 * smi_graph_type(graph, node.operands[1]).dims[1]; /* two numbers per key */
    return (size_t)words * sizeof(double);
}

/* Element i becomes `first + i * step`. */
static void fill(const smi_ref_array *result, uint64_t first, uint64_t step) {
    for (int64_t at = 0, size = smi_type_size(result->type); at < size; at++)
        smi_ref_store(result, at, first + (uint64_t)at * step);
}

static void map(const smi_ref_run *run) {
    smi_ref_array operands[3];
    uint32_t count = run->node.operand_count;
    sm_dtype dtype = SM_NO_DTYPE;
    for (uint32_t index = 0; index < count; index++) {
        operands[index] = smi_ref_operand(run, index);
        dtype = operands[index].type.dtype;
    }
    for (int64_t at = 0, size = smi_type_size(run->node.type); at < size; at++) {
        uint64_t bits[3] = {0};
        for (uint32_t index = 0; index < count; index++)
            bits[index] = smi_ref_load(&operands[index], at);
        smi_ref_store(
            &run->result, at,
            smi_ref_element(run->node.op, dtype, run->node.type.dtype, bits[0], bits[1], bits[2]));
    }
}

static void reshape(const smi_ref_run *run) {
    smi_ref_array operand = smi_ref_operand(run, 0);
    smi_ref_copy(&run->result, &operand);
}

static void custom(const smi_ref_run *run) {
    const sm_custom_op *op = smi_custom_find(smi_custom_name(run->node.attributes));
    sm_custom_call call = smi_custom_call(op, run->node.attribute_count, run->node.attributes);
    for (uint32_t index = 0; index < run->node.operand_count; index++) {
        smi_ref_array operand = smi_ref_operand(run, index);
        call.inputs[call.input_count++] = smi_array_of(operand.type, operand.data);
    }
    sm_array result = smi_array_of(run->result.type, run->result.data);
    smi_custom_run(op, &call, &result, run->execution);
}

void smi_ref_evaluate(smi_ref_run *run, uint32_t position) {
    run->position = position;
    run->node = smi_graph_at(run->graph, position);
    run->result = smi_ref_value(run, position);
    if (smi_ref_elements(run->graph, position) == 0)
        return;
    const int64_t *attributes = run->node.attributes;
    switch (run->node.op) {
        SMI_ELEMENTWISE_CASES map(run);
        break;
    case SMI_OP_INPUT:
    case SMI_OP_RESULT: break;
    case SMI_OP_SCALAR: fill(&run->result, run->bindings->scalars[attributes[0]], 0); break;
    case SMI_OP_CONSTANT: fill(&run->result, (uint64_t)attributes[0], 0); break;
    case SMI_OP_IOTA: fill(&run->result, 0, 1); break;
    case SMI_OP_CALL:
    case SMI_OP_ALIAS:
    case SMI_OP_RESHAPE: reshape(run); break;
    case SMI_OP_BROADCAST: smi_ref_broadcast(run); break;
    case SMI_OP_TRANSPOSE: smi_ref_transpose(run); break;
    case SMI_OP_SLICE: smi_ref_slice(run); break;
    case SMI_OP_UPDATE_SLICE: smi_ref_update_slice(run); break;
    case SMI_OP_CONCATENATE: smi_ref_concatenate(run); break;
    case SMI_OP_DYNAMIC_SLICE:
    case SMI_OP_GATHER: smi_ref_gather(run); break;
    case SMI_OP_DYNAMIC_UPDATE_SLICE:
    case SMI_OP_SCATTER: smi_ref_scatter(run); break;
    case SMI_OP_SCATTER_ADD: smi_ref_scatter_add(run); break;
    case SMI_OP_REDUCE_SUM:
    case SMI_OP_REDUCE_PRODUCT:
    case SMI_OP_REDUCE_MAX:
    case SMI_OP_REDUCE_MIN: smi_ref_reduce(run); break;
    case SMI_OP_SCAN_SUM:
    case SMI_OP_SCAN_PRODUCT: smi_ref_scan(run); break;
    case SMI_OP_ARGSORT: smi_ref_argsort(run); break;
    case SMI_OP_TOP_K: smi_ref_top_k(run); break;
    case SMI_OP_MATMUL: smi_ref_matmul(run); break;
    case SMI_OP_CONVOLUTION:
    case SMI_OP_CONVOLUTION_INPUT_GRADIENT:
    case SMI_OP_CONVOLUTION_FILTER_GRADIENT: smi_ref_convolution(run); break;
    case SMI_OP_ATTENTION:
    case SMI_OP_ATTENTION_FORWARD: smi_ref_attention(run); break;
    case SMI_OP_ATTENTION_GRADIENT:
    case SMI_OP_ATTENTION_BACKWARD: smi_ref_attention_gradient(run); break;
    case SMI_OP_CUSTOM: custom(run); break;
    }
}
