/* The frame of a StableHLO module: its locations, and the function that holds the graph's ops. */
#include "ir/stablehlo/module.h"

#include "ir/stablehlo/emitter.h"

#include <inttypes.h>

typedef struct {
    smi_hlo out;
    const smi_graph *graph;
    smi_origin *const *origins;
    size_t *ids;           /* of each node's value */
    uint32_t *locations;   /* each node's alias, or SMI_NO_NODE */
    smi_hlo_value *values; /* the arguments, operands or results in hand */
} writer;

bool smi_stablehlo_has(smi_op op) {
    return op == SMI_OP_CONVOLUTION ||
           (op != SMI_OP_CUSTOM && smi_ops[op].op_class != SMI_CLASS_COMPOSITE);
}

/* MLIR's escapes are of bytes. One that is not UTF-8 becomes U+FFFD, as in graph text. */
static void write_string(smi_text *text, const char *string) {
    smi_text_append(text, "\"");
    while (*string) {
        size_t length = smi_utf8_length(string);
        unsigned char byte = (unsigned char)*string;
        if (length == 0)
            smi_text_append(text, "\\EF\\BF\\BD");
        else if (byte < ' ' || byte == '"' || byte == '\\' || byte == 0x7F)
            smi_text_format(text, "\\%02X", byte);
        else
            smi_text_append_bytes(text, string, length);
        string += SMI_MAX(length, 1);
    }
    smi_text_append(text, "\"");
}

static void write_location(smi_text *text, uint32_t alias, const smi_origin *origin) {
    smi_text_format(text, "#loc%u = loc(", alias);
    if (*origin->scope)
        write_string(text, origin->scope);
    if (*origin->file) {
        smi_text_append(text, *origin->scope ? "(" : "");
        write_string(text, origin->file);
        smi_text_format(text, ":%d:0%s", SMI_MAX(origin->line, 0), *origin->scope ? ")" : "");
    }
    smi_text_append(text, ")\n");
}

static void write_locations(writer *work) {
    const smi_origin *latest = NULL;
    uint32_t count = 0;
    for (uint32_t position = 0; position < work->graph->node_count; position++) {
        const smi_origin *origin =
            work->origins ? work->origins[smi_graph_source(work->graph, position)] : NULL;
        bool is_named = origin && (*origin->scope || *origin->file);
        if (is_named && origin != latest) {
            write_location(work->out.text, count++, origin);
            latest = origin;
        }
        work->locations[position] = is_named ? count - 1 : SMI_NO_NODE;
    }
}

/* Puts the values of these nodes in hand. */
static void take_values(writer *work, uint32_t count, const uint32_t *positions) {
    for (uint32_t i = 0; i < count; i++) {
        work->values[i] = smi_hlo_type(smi_graph_type(work->graph, positions[i]));
        work->values[i].id = work->ids[positions[i]];
    }
}

/* Arguments are the first values, so that an argument's id is its number. */
static void write_signature(writer *work) {
    const smi_graph *graph = work->graph;
    size_t count = (size_t)graph->input_count + graph->scalar_count;
    for (uint32_t position = 0; position < graph->node_count; position++) {
        smi_graph_node node = smi_graph_at(graph, position);
        if (smi_op_is_argument(node.op)) {
            work->ids[position] = smi_graph_argument_number(graph, &node);
            work->values[work->ids[position]] = smi_hlo_type(node.type);
        }
    }
    smi_text_append(work->out.text, "  func.func public @main");
    smi_hlo_write_arguments(&work->out, count, work->values);
    smi_text_append(work->out.text, " -> ");
    take_values(work, graph->output_count, graph->outputs);
    smi_hlo_write_types(&work->out, graph->output_count, work->values);
    smi_text_append(work->out.text, " {\n");
}

static void write_node(writer *work, uint32_t position) {
    smi_graph_node node = smi_graph_at(work->graph, position);
    if (smi_op_is_argument(node.op))
        return;
    take_values(work, node.operand_count, node.operands);
    work->out.location = work->locations[position];
    smi_hlo_value result;
    if (smi_type_size(node.type) == 0)
        result = smi_hlo_constant(&work->out, smi_hlo_type(node.type), 0);
    else if (smi_ops[node.op].op_class == SMI_CLASS_ELEMENTWISE)
        result = smi_hlo_elementwise(&work->out, node.op, work->values, node.type.dtype);
    else
        result = smi_hlo_structural(&work->out, &node, work->values);
    work->ids[position] = result.id;
}

static void write_module(writer *work, sm_hash hash) {
    const smi_graph *graph = work->graph;
    smi_text *text = work->out.text;
    write_locations(work);
    smi_text_format(text, "module @stepmark_%016" PRIx64 "%016" PRIx64 " {\n", hash.high, hash.low);
    write_signature(work);
    for (uint32_t position = 0; position < graph->node_count; position++)
        write_node(work, position);
    take_values(work, graph->output_count, graph->outputs);
    smi_text_append(text, "    \"func.return\"(");
    smi_hlo_write_names(&work->out, graph->output_count, work->values);
    smi_text_append(text, ") : ");
    smi_hlo_write_types(&work->out, graph->output_count, work->values);
    smi_text_append(text, " -> ()\n  }\n}\n");
}

static size_t most_values_in_hand(const smi_graph *graph) {
    size_t most = SMI_MAX((size_t)graph->input_count + graph->scalar_count, graph->output_count);
    for (uint32_t position = 0; position < graph->node_count; position++)
        most = SMI_MAX(most, graph->heads[position].operand_count);
    return most;
}

sm_status smi_stablehlo_write(smi_text *text, const smi_graph *graph, sm_hash hash,
                              smi_origin *const *origins) {
    writer work = {{.text = text, .depth = 2}, graph, origins};
    work.ids = smi_allocate_zeroed(graph->node_count, sizeof *work.ids);
    work.locations = smi_allocate(graph->node_count, sizeof *work.locations);
    work.values = smi_allocate_zeroed(most_values_in_hand(graph), sizeof *work.values);
    sm_status status = work.ids && work.locations && work.values ? SM_OK : SM_ERROR_MEMORY;
    if (status == SM_OK)
        write_module(&work, hash);
    smi_free(work.ids);
    smi_free(work.locations);
    smi_free(work.values);
    return status;
}
