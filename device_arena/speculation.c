/* Learning, from one step to the next, what an early read should keep. */
#include "device_arena/speculation.h"

#include "base/compiler.h"
#include "device_arena/cache.h"

bool smi_speculation_is_on(const sm_device *device) {
    return device->settings.speculates && device->step_settings.nan_check == SM_NAN_CHECK_OFF;
}

bool smi_speculation_add_outputs(sm_device *device, sm_hash hash, const smi_graph *graph) {
    const smi_cache_entry *entry = smi_cache_find(device, hash);
    if (!smi_speculation_is_on(device) || !entry || !entry->wanted ||
        !smi_graph_equal(entry->trace->flat, graph))
        return false;
    for (uint32_t position = 0; position < graph->node_count; position++)
        if (entry->wanted[position] && device->flattener.nodes.items[position]->dtype != SMI_TUPLE)
            smi_graph_write_output(&device->flattener.writer, position);
    return true;
}

/* The number of this step's early read that computed a node and did not keep it, or 0. */
static uint32_t stamp_of(const sm_device *device, const smi_node *node) {
    const smi_early_reads *reads = &device->early_reads;
    uint32_t age = reads->last_number - node->read_number;
    return !node->value && age < SMI_MIN(reads->count, SMI_REMEMBERED_READS) ? node->read_number
                                                                             : 0;
}

static void want(sm_device *device, const smi_graph *graph, uint32_t position) {
    /* A view costs nothing to take again, and to keep it would be to copy it. */
    while (smi_ops[graph->heads[position].op].op_class == SMI_CLASS_VIEW)
        position = smi_graph_at(graph, position).operands[0];
    const smi_node *node = device->flattener.nodes.items[position];
    uint32_t stamp = stamp_of(device, node);
    if (!stamp || smi_ops[node->op].op_class == SMI_CLASS_LEAF)
        return;
    smi_cache_entry *entry =
        smi_cache_find(device, device->early_reads.hashes[stamp % SMI_REMEMBERED_READS]);
    if (!entry || node->read_position >= entry->trace->flat->node_count)
        return;
    if (!entry->wanted)
        entry->wanted = smi_allocate_zeroed(entry->trace->flat->node_count, sizeof *entry->wanted);
    if (entry->wanted)
        entry->wanted[node->read_position] = true;
}

void smi_speculation_learn(sm_device *device, const smi_graph *graph) {
    if (device->early_reads.count == 0)
        return;
    smi_node *const *nodes = device->flattener.nodes.items;
    int64_t used = 0, recomputed = 0;
    for (uint32_t position = 0; position < graph->node_count; position++) {
        smi_graph_node node = smi_graph_at(graph, position);
        smi_op_class op_class = smi_ops[node.op].op_class;
        uint32_t stamp = stamp_of(device, nodes[position]);
        recomputed += stamp && op_class != SMI_CLASS_LEAF && op_class != SMI_CLASS_VIEW;
        used += (nodes[position]->flags & SMI_NODE_SPECULATED) != 0;
        nodes[position]->flags &= (uint8_t)~SMI_NODE_SPECULATED;
        /* Only the edge of a read's graph is wanted: what lies behind that is not needed then. */
        for (uint32_t i = 0; i < node.operand_count; i++) {
            uint32_t operand_stamp = stamp_of(device, nodes[node.operands[i]]);
            if (operand_stamp && operand_stamp != stamp)
                want(device, graph, node.operands[i]);
        }
    }
    for (uint32_t i = 0; i < graph->output_count; i++)
        want(device, graph, graph->outputs[i]);
    smi_counter_add(&device->counters, SMI_COUNTER_SPECULATIONS_USED, used);
    smi_counter_add(&device->counters, SMI_COUNTER_NODES_RECOMPUTED, recomputed);
}

void smi_speculation_remember(sm_device *device, sm_hash hash, const smi_graph *graph,
                              uint32_t first_guess) {
    smi_early_reads *reads = &device->early_reads;
    uint32_t number = ++reads->last_number;
    reads->count += reads->count < SMI_REMEMBERED_READS;
    reads->hashes[number % SMI_REMEMBERED_READS] = hash;
    smi_node *const *nodes = device->flattener.nodes.items;
    /* A node keeps its first stamp, since the first read to compute it is the one to keep it. */
    for (uint32_t position = 0; position < graph->node_count; position++) {
        if (!stamp_of(device, nodes[position])) {
            nodes[position]->read_number = number;
            nodes[position]->read_position = position;
        }
    }
    for (uint32_t i = first_guess; i < graph->output_count; i++)
        nodes[graph->outputs[i]]->flags |= SMI_NODE_SPECULATED;
    smi_counter_add(&device->counters, SMI_COUNTER_VALUES_SPECULATED,
                    graph->output_count - first_guess);
}
