/* What `ref` decides before it runs a graph: each value's place in the workspace, the kernels that
 * it reports, and the inputs whose buffers an output may take. */
#include "lower/ref/program.h"

#include "base/error.h"

#include <stdlib.h>
#include <string.h>

/* How many inputs of its size an output is offered. All of them would take quadratic time. */
enum { SHARINGS_PER_OUTPUT = 16 };

/* Blocks of the workspace have sizes that are powers of two, and a free list for each size. */
typedef struct {
    uint32_t last_use; /* the last node to read the value; SMI_NO_NODE for an output */
    uint32_t next_free;
} block;

static int size_class(const smi_graph *graph, uint32_t position) {
    size_t bytes = smi_type_bytes(smi_graph_type(graph, position));
    int exponent = 3;
    while ((size_t)1 << exponent < bytes)
        exponent++;
    return exponent;
}

static void find_last_uses(const smi_graph *graph, block *blocks) {
    for (uint32_t position = 0; position < graph->node_count; position++) {
        smi_graph_node node = smi_graph_at(graph, position);
        blocks[position].last_use = position;
        for (uint32_t index = 0; index < node.operand_count; index++)
            blocks[node.operands[index]].last_use = position;
    }
    for (uint32_t index = 0; index < graph->output_count; index++)
        blocks[graph->outputs[index]].last_use = SMI_NO_NODE;
}

static sm_status place_value(smi_ref_program *made, const block *blocks, uint32_t *free_lists,
                             uint32_t position, size_t *workspace_bytes) {
    int exponent = size_class(made->graph, position);
    uint32_t reused = free_lists[exponent];
    made->offsets[position] = reused == SMI_NO_NODE ? *workspace_bytes : made->offsets[reused];
    if (reused != SMI_NO_NODE)
        free_lists[exponent] = blocks[reused].next_free;
    else if (__builtin_add_overflow(*workspace_bytes, (size_t)1 << exponent, workspace_bytes))
        return smi_fail(SM_ERROR_MEMORY, "the graph's values exceed the address space");
    return SM_OK;
}

static sm_status place_values(smi_ref_program *made, block *blocks, size_t *workspace_bytes) {
    const smi_graph *graph = made->graph;
    uint32_t free_lists[64];
    memset(free_lists, 0xff, sizeof free_lists);
    find_last_uses(graph, blocks);
    for (uint32_t position = 0; position < graph->node_count; position++) {
        smi_graph_node node = smi_graph_at(graph, position);
        if (node.op == SMI_OP_RESULT ||
            (node.op == SMI_OP_INPUT && blocks[position].last_use != SMI_NO_NODE))
            continue;
        smi_graph_range values = smi_graph_values(graph, position);
        for (uint32_t value = values.first; value < values.end; value++)
            SMI_TRY(place_value(made, blocks, free_lists, value, workspace_bytes));

        for (uint32_t index = 0; index < node.operand_count; index++) {
            uint32_t operand = node.operands[index];
            if (blocks[operand].last_use != position || graph->heads[operand].op == SMI_OP_INPUT)
                continue;
            uint32_t *list = &free_lists[size_class(graph, operand)];
            blocks[operand] = (block){.last_use = operand, .next_free = *list};
            *list = operand;
        }
    }
    return SM_OK;
}

static uint64_t count_flops(const smi_graph *graph, const smi_graph_node *node) {
    uint64_t size = (uint64_t)smi_type_size(node->type);
    smi_type first = smi_graph_type(graph, node->operands[0]);
    smi_type second = smi_graph_type(graph, node->operands[node->operand_count > 1]);
    switch (smi_ops[node->op].op_class) {
    case SMI_CLASS_ELEMENTWISE:
    case SMI_CLASS_ALONG_AXIS: return size;
    case SMI_CLASS_REDUCE: return (uint64_t)smi_type_size(first);
    case SMI_CLASS_CONTRACTION: return 2 * size * (uint64_t)first.dims[first.rank - 1];
    case SMI_CLASS_COMPOSITE: break;
    case SMI_CLASS_LEAF:
    case SMI_CLASS_VIEW:
    case SMI_CLASS_MOVE:
    case SMI_CLASS_CUSTOM:
    case SMI_CLASS_RESULT:
    case SMI_CLASS_NESTED:
    case SMI_CLASS_TRACE_ONLY: return 0;
    }
    if (node->op == SMI_OP_TOP_K)
        return (uint64_t)smi_type_size(first);
    if (smi_op_is_attention(node->op)) {
        /* Two matrix products forward and five backward, as if queries and values were as wide. */
        uint64_t products = smi_op_is_attention_gradient(node->op) ? 5 : 2;
        return 2 * products * (uint64_t)smi_type_size(first) * (uint64_t)second.dims[1];
    }
    bool gives_filter = node->op == SMI_OP_CONVOLUTION_FILTER_GRADIENT;
    smi_type filter = gives_filter ? node->type : second;
    smi_type y = gives_filter ? second : node->op == SMI_OP_CONVOLUTION ? node->type : first;
    return 2 * (uint64_t)smi_type_size((smi_type){.rank = 3, .dims = y.dims}) *
           (uint64_t)smi_type_size(filter);
}

static sm_status describe_kernel(const smi_graph *graph, uint32_t position,
                                 sm_compilation *compilation) {
    smi_graph_node node = smi_graph_at(graph, position);
    sm_kernel_info info = {.size = sizeof info,
                           .name = smi_op_label(node.op, node.attributes),
                           .node_count = 1,
                           .nodes = &position,
                           .flops = count_flops(graph, &node)};
    smi_graph_range values = smi_graph_values(graph, position);
    for (uint32_t value = values.first; value < values.end; value++)
        info.bytes += smi_type_bytes(smi_graph_type(graph, value));
    for (uint32_t index = 0; index < node.operand_count; index++)
        info.bytes += smi_type_bytes(smi_graph_type(graph, node.operands[index]));
    return sm_compilation_add_kernel(compilation, &info);
}

/* An input or an output. */
typedef struct {
    size_t bytes;
    bool is_output;
    uint32_t number;
} port;

static int compare_ports(const void *first, const void *second) {
    const port *a = first, *b = second;
    if (a->bytes != b->bytes)
        return a->bytes < b->bytes ? -1 : 1;
    if (a->is_output != b->is_output)
        return a->is_output ? 1 : -1;
    return a->number < b->number ? -1 : a->number > b->number;
}

/* `ports` are sorted: those of one size are together, inputs first. Each output's offers start one
 * input further on, so that all outputs can find a buffer. */
static sm_status offer_inputs(const port *ports, size_t count, sm_compilation *compilation) {
    size_t first = 0, input_count = 0;
    for (size_t index = 0; index < count; index++) {
        if (ports[index].bytes != ports[first].bytes) {
            first = index;
            input_count = 0;
        }
        if (!ports[index].is_output) {
            input_count++;
            continue;
        }
        for (size_t offer = 0; offer < SMI_MIN(input_count, SHARINGS_PER_OUTPUT); offer++) {
            const port *input = &ports[first + (index - first + offer) % input_count];
            SMI_TRY(sm_compilation_allow_sharing(compilation, ports[index].number, input->number));
        }
    }
    return SM_OK;
}

static sm_status allow_sharings(const smi_graph *graph, sm_compilation *compilation) {
    port *ports = smi_allocate((size_t)graph->input_count + graph->output_count, sizeof *ports);
    if (!ports)
        return SM_ERROR_MEMORY;
    size_t count = 0;
    for (uint32_t position = 0; position < graph->node_count; position++) {
        smi_graph_node node = smi_graph_at(graph, position);
        if (node.op == SMI_OP_INPUT && smi_type_size(node.type) > 0)
            ports[count++] = (port){smi_type_bytes(node.type), false, (uint32_t)node.attributes[0]};
    }
    for (uint32_t index = 0; index < graph->output_count; index++)
        ports[count++] =
            (port){smi_type_bytes(smi_graph_type(graph, graph->outputs[index])), true, index};
    qsort(ports, count, sizeof *ports, compare_ports);
    sm_status status = offer_inputs(ports, count, compilation);
    smi_free(ports);
    return status;
}

static sm_status plan(smi_ref_program *made, sm_compilation *compilation) {
    const smi_graph *graph = made->graph;
    block *blocks = smi_allocate(graph->node_count, sizeof *blocks);
    if (!blocks)
        return SM_ERROR_MEMORY;
    size_t workspace_bytes = 0;
    sm_status status = place_values(made, blocks, &workspace_bytes);
    smi_free(blocks);
    SMI_TRY(status);

    for (uint32_t position = 0; position < graph->node_count; position++) {
        size_t scratch_bytes = smi_ref_scratch_bytes(graph, position);
        made->scratch_bytes = SMI_MAX(made->scratch_bytes, scratch_bytes);
        if (smi_ref_is_kernel(graph, position))
            SMI_TRY(describe_kernel(graph, position, compilation));
    }
    sm_compilation_set_workspace(compilation, workspace_bytes);
    sm_compilation_set_scratch(compilation, made->scratch_bytes);
    return allow_sharings(graph, compilation);
}

sm_status smi_ref_compile(const smi_graph *graph, sm_compilation *compilation,
                          smi_ref_program **result) {
    smi_ref_program *made =
        smi_allocate_zeroed(1, sizeof *made + graph->node_count * sizeof(size_t));
    if (!made)
        return SM_ERROR_MEMORY;
    made->graph = graph;
    sm_status status = plan(made, compilation);
    if (status == SM_OK)
        *result = made;
    else
        smi_free(made);
    return status;
}
