/* Marks the live nodes from the last to the first, and copies them if any is not. */
#include "ir/prune.h"

#include "base/error.h"

/* Spreads the marks to all that the marked nodes need, and returns how many there then are. */
static uint32_t mark_live(const smi_graph *graph, uint32_t *marks) {
    uint32_t count = 0;
    for (uint32_t position = graph->node_count; position-- > 0;) {
        if (!marks[position])
            continue;
        smi_graph_node node = smi_graph_at(graph, position);
        count++;
        for (uint32_t i = 0; i < node.operand_count; i++)
            marks[node.operands[i]] = 1;
        for (uint32_t i = 0; i < smi_tuple_length(node.type); i++) {
            count += !marks[smi_graph_result(position, i)];
            marks[smi_graph_result(position, i)] = 1;
        }
    }
    return count;
}

/* Copies the marked nodes of `from`, turning each mark into the node's new position. */
static sm_status copy_live(smi_graph_writer *from, uint32_t *marks, smi_graph **copy) {
    smi_graph graph = smi_graph_written(from);
    smi_graph_writer to = {.input_count = from->input_count, .scalar_count = from->scalar_count};
    for (uint32_t position = 0; position < graph.node_count; position++) {
        if (!marks[position])
            continue;
        smi_graph_node node = smi_graph_at(&graph, position);
        for (uint32_t i = 0; i < node.operand_count; i++)
            from->operands.items[graph.places[position].operands + i] = marks[node.operands[i]];
        marks[position] = smi_graph_write(&to, &node, from->sources.items[position]);
    }
    for (uint32_t i = 0; i < graph.output_count; i++)
        smi_graph_write_output(&to, marks[graph.outputs[i]]);
    sm_status status = smi_graph_finish(&to, copy);
    smi_graph_writer_free(&to);
    return status;
}

static sm_status prune(smi_graph_writer *writer, size_t kept_count, const uint32_t *kept,
                       smi_graph **pruned) {
    SMI_TRY(writer->status);
    smi_graph graph = smi_graph_written(writer);
    uint32_t *marks = smi_allocate_zeroed(graph.node_count, sizeof *marks);
    if (!marks)
        return SM_ERROR_MEMORY;
    for (uint32_t i = 0; i < graph.output_count; i++)
        marks[graph.outputs[i]] = 1;
    for (size_t i = 0; i < kept_count; i++)
        marks[kept[i]] = 1;
    sm_status status = mark_live(&graph, marks) == graph.node_count
                           ? smi_graph_snapshot(writer, pruned)
                           : copy_live(writer, marks, pruned);
    smi_free(marks);
    return status;
}

sm_status smi_graph_finish_pruned(smi_graph_writer *writer, size_t kept_count, const uint32_t *kept,
                                  smi_graph **pruned) {
    *pruned = NULL;
    sm_status status = prune(writer, kept_count, kept, pruned);
    smi_graph_writer_clear(writer);
    return status;
}
