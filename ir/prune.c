/* Marks the live nodes from the last to the first, and closes the gaps between them. */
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

/* Moves the marked nodes to the front, turning each mark into the node's new position. */
static void keep_live(smi_graph_writer *writer, uint32_t *marks) {
    uint32_t count = 0;
    smi_graph_place end = {0};
    for (uint32_t position = 0; position < writer->heads.count; position++) {
        if (!marks[position])
            continue;
        smi_graph_head head = writer->heads.items[count] = writer->heads.items[position];
        smi_graph_place place = writer->places.items[position];
        writer->places.items[count] = end;
        writer->sources.items[count] = writer->sources.items[position];
        for (uint32_t i = 0; i < head.operand_count; i++)
            writer->operands.items[end.operands++] =
                marks[writer->operands.items[place.operands + i]];
        for (int i = 0; i < head.rank + head.attribute_count; i++)
            writer->words.items[end.words++] = writer->words.items[place.words++];
        marks[position] = count++;
    }
    writer->heads.count = writer->places.count = writer->sources.count = count;
    writer->operands.count = end.operands;
    writer->words.count = end.words;
    for (size_t i = 0; i < writer->outputs.count; i++)
        writer->outputs.items[i] = marks[writer->outputs.items[i]];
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
    if (mark_live(&graph, marks) < graph.node_count)
        keep_live(writer, marks);
    smi_free(marks);
    return smi_graph_snapshot(writer, pruned);
}

sm_status smi_graph_finish_pruned(smi_graph_writer *writer, size_t kept_count, const uint32_t *kept,
                                  smi_graph **pruned) {
    *pruned = NULL;
    sm_status status = prune(writer, kept_count, kept, pruned);
    smi_graph_writer_clear(writer);
    return status;
}
