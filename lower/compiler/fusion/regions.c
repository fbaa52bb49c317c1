/* A concatenation has a group for each part or bundle of parts. An update has one that puts the
 * base into the result, and one that changes it there. Where the base dies, merging later makes the
 * first one free. */
#include "lower/compiler/fusion/regions.h"

#include "lower/compiler/fusion/bundles.h"

#include <string.h>

/* Adds a group that writes `value` to the region of `target` that `map` describes. */
static sm_status add_part(smi_grouping *grouping, uint32_t target, uint32_t value,
                          const smi_map *map, bool store_first) {
    uint32_t number = 0;
    SMI_TRY(
        smi_group_add(grouping, smi_type_size(smi_graph_type(grouping->graph, value)), &number));
    smi_group *group = &grouping->groups.items[number];
    group->part.node = target;
    group->buffer_count++;
    SMI_TRY(smi_group_add_region(grouping, number, map, &group->part.access));
    if (!store_first)
        return smi_use_demand(grouping, value, number, 0, &group->part.use);
    SMI_TRY(smi_use_add(grouping, value, number, 0, &group->part.use));
    smi_use_settle(grouping, group->part.use);
    smi_demand_buffer(grouping, value, number);
    return SM_OK;
}

sm_status smi_place_concatenation(smi_grouping *grouping, uint32_t position) {
    smi_graph_node node = smi_graph_at(grouping->graph, position);
    int64_t axis = node.attributes[0];
    int64_t start = node.type.dims[axis];
    for (uint32_t end = node.operand_count, count = 0; end > 0; end -= count) {
        uint32_t part = node.operands[end - 1];
        smi_map map = smi_map_into(smi_graph_type(grouping->graph, part), node.type);
        map.offset = (start - map.dims[axis]) * map.strides[axis];
        SMI_TRY(smi_bundle_parts(grouping, position, end, map, &count));
        if (count == 0) {
            SMI_TRY(add_part(grouping, position, part, &map, false));
            count = 1;
        }
        start -= count * map.dims[axis];
    }
    return SM_OK;
}

/* Whether a node reads the very region of the base that an update replaces. */
static bool is_region_of(const smi_graph *graph, uint32_t position, const smi_graph_node *update) {
    smi_graph_node slice = smi_graph_at(graph, position);
    smi_op op = update->op == SMI_OP_UPDATE_SLICE ? SMI_OP_SLICE : SMI_OP_DYNAMIC_SLICE;
    if (slice.op != op || slice.operands[0] != update->operands[0] ||
        slice.operand_count + 1 != update->operand_count)
        return false;
    for (uint32_t i = 1; i < slice.operand_count; i++)
        if (slice.operands[i] != update->operands[i + 1])
            return false;
    return memcmp(slice.attributes, update->attributes,
                  (size_t)slice.attribute_count * sizeof *slice.attributes) == 0;
}

/* In x[i] = x[i] + t, the x[i] that nothing else reads; or SMI_NO_NODE. The kernel that writes the
 * region can load that from the result, where the base has been put by then. */
static uint32_t find_old_region(const smi_grouping *grouping, const smi_graph_node *update) {
    smi_graph_node value = smi_graph_at(grouping->graph, update->operands[1]);
    if (smi_ops[value.op].op_class != SMI_CLASS_ELEMENTWISE ||
        grouping->traits[update->operands[1]].consumers > 1)
        return SMI_NO_NODE;
    for (uint32_t i = 0; i < value.operand_count; i++)
        if (grouping->traits[value.operands[i]].consumers == 1 &&
            is_region_of(grouping->graph, value.operands[i], update))
            return value.operands[i];
    return SMI_NO_NODE;
}

/* An update that read its base while writing would keep the two from sharing a buffer, and so cost
 * a copy of the whole base. */
static bool update_may_read_base(const smi_grouping *grouping, const smi_graph_node *node) {
    const smi_traits *traits = grouping->traits;
    uint32_t base = node->operands[0];
    smi_graph_node view = smi_graph_at(grouping->graph, base);
    if (traits[base].recompute_from == SMI_NO_NODE ||
        traits[node->operands[1]].uniform != SMI_NO_NODE)
        return false;
    return traits[base].consumers > (find_old_region(grouping, node) == SMI_NO_NODE ? 1 : 2) ||
           (view.op == SMI_OP_RESHAPE && traits[view.operands[0]].consumers > 1);
}

bool smi_load_old_region(smi_grouping *grouping, uint32_t number) {
    smi_use *use = &grouping->uses.items[number];
    const smi_group *group = &grouping->groups.items[use->group];
    if (group->part.node == SMI_NO_NODE)
        return false;
    smi_graph_node update = smi_graph_at(grouping->graph, group->part.node);
    if ((update.op != SMI_OP_UPDATE_SLICE && !group->part.in_window) ||
        use->access != grouping->uses.items[group->part.use].access ||
        grouping->uses.items[group->part.use].node != update.operands[1] ||
        find_old_region(grouping, &update) != use->node)
        return false;
    use->is_old_region = true;
    smi_use_settle(grouping, number);
    return true;
}

/* In a chain of updates each base is stored anyway, so its group needs no loop. */
static sm_status add_base(smi_grouping *grouping, uint32_t position, uint32_t base) {
    smi_graph_node node = smi_graph_at(grouping->graph, base);
    if (!smi_is_update(node.op)) {
        smi_map whole = smi_map_into(node.type, node.type);
        return add_part(grouping, position, base, &whole, false);
    }
    uint32_t group = 0;
    SMI_TRY(smi_group_add(grouping, 0, &group));
    grouping->groups.items[group].part.node = position;
    smi_demand_buffer(grouping, base, group);
    return SM_OK;
}

sm_status smi_place_update(smi_grouping *grouping, uint32_t position) {
    smi_graph_node node = smi_graph_at(grouping->graph, position);
    if (node.op == SMI_OP_UPDATE_SLICE) {
        smi_type update = smi_graph_type(grouping->graph, node.operands[1]);
        smi_map region = smi_map_of_slice(update, node.type, node.attributes);
        SMI_TRY(add_part(grouping, position, node.operands[1], &region,
                         update_may_read_base(grouping, &node)));
    } else if (node.op == SMI_OP_DYNAMIC_UPDATE_SLICE) {
        smi_location window;
        smi_locate_window(grouping->graph, grouping->traits, position, &window);
        uint32_t group = (uint32_t)grouping->groups.count;
        SMI_TRY(add_part(grouping, position, node.operands[1], &window.map,
                         update_may_read_base(grouping, &node)));
        grouping->groups.items[group].part.in_window = true;
        smi_demand_starts(grouping, &window, group);
    } else {
        SMI_TRY(smi_group_add_opaque(grouping, position, 1));
    }
    return add_base(grouping, position, node.operands[0]);
}
