/* A bundle is a group whose points are the elements of one part. It loads every part, and stores
 * each through an access of its own. It reads only inputs and one other value, so it keeps nothing
 * alive that separate kernels would have let go. */
#include "lower/compiler/fusion/bundles.h"

enum {
    /* Above this, a copy takes longer than its launch. */
    MOST_ELEMENTS = 512,
    /* A layer splits or joins a few values, which are better fused with what makes or reads them.
     */
    LEAST_SIBLINGS = 24,
    /* A part may need an access to load it and one to store it, and a group has room for 128. */
    MOST_PARTS = 63,
};

/* ---- The parts of a concatenation ---- */

/* `source` is the value, if any, that the bundle's other parts are cut from. */
static bool can_bundle(const smi_grouping *grouping, uint32_t part, uint32_t *source) {
    const smi_graph *graph = grouping->graph;
    if (grouping->traits[part].uniform != SMI_NO_NODE)
        return true;
    smi_map map;
    uint32_t stored = smi_look_through_views(graph, grouping->traits, part, &map);
    if (smi_type_size(smi_graph_type(graph, stored)) <= smi_type_size(smi_graph_type(graph, part)))
        return graph->heads[stored].op == SMI_OP_INPUT;
    if (*source == SMI_NO_NODE)
        *source = stored;
    return *source == stored;
}

static uint32_t count_parts(const smi_grouping *grouping, const smi_graph_node *node,
                            uint32_t end) {
    smi_type type = smi_graph_type(grouping->graph, node->operands[end - 1]);
    if (node->operand_count < LEAST_SIBLINGS || smi_type_size(type) > MOST_ELEMENTS)
        return 0;
    uint32_t most = SMI_MIN(SMI_MIN(end, MOST_PARTS), grouping->max_buffers - 1);
    uint32_t count = 0, source = SMI_NO_NODE;
    for (; count < most; count++) {
        uint32_t part = node->operands[end - 1 - count];
        if (!smi_same_shape(smi_graph_type(grouping->graph, part), type) ||
            !can_bundle(grouping, part, &source))
            break;
    }
    return count > 1 ? count : 0;
}

/* The store is a use of the concatenation, which is computed from that one operand. */
static sm_status add_part(smi_grouping *grouping, uint32_t group, uint32_t concatenation,
                          uint32_t part, const smi_map *map) {
    uint32_t access = 0, store = 0, value = 0;
    SMI_TRY(smi_group_add_region(grouping, group, map, &access));
    SMI_TRY(smi_use_add(grouping, concatenation, group, access, &store));
    grouping->groups.items[group].buffer_count--; /* the result has been counted */
    SMI_TRY(smi_use_demand(grouping, part, group, 0, &value));
    smi_use *use = &grouping->uses.items[store];
    use->computed = use->stored = true;
    use->links = (uint32_t)grouping->links.count;
    smi_use_settle(grouping, store);
    return smi_vector_push(&grouping->links, value) ? SM_OK : SM_ERROR_MEMORY;
}

sm_status smi_bundle_parts(smi_grouping *grouping, uint32_t concatenation, uint32_t end,
                           smi_map map, uint32_t *count) {
    smi_graph_node node = smi_graph_at(grouping->graph, concatenation);
    *count = count_parts(grouping, &node, end);
    if (*count == 0)
        return SM_OK;
    uint32_t group = 0;
    smi_type type = smi_graph_type(grouping->graph, node.operands[end - 1]);
    SMI_TRY(smi_group_add(grouping, smi_type_size(type), &group));
    grouping->groups.items[group].is_bundle = true;
    grouping->groups.items[group].buffer_count++;
    int64_t axis = node.attributes[0];
    for (uint32_t i = end; i-- > end - *count; map.offset -= map.dims[axis] * map.strides[axis])
        SMI_TRY(add_part(grouping, group, concatenation, node.operands[i], &map));
    return SM_OK;
}

/* ---- The slices of a value ---- */

/* The small slice that a node is or reshapes, if its source has many readers; or SMI_NO_NODE. */
static uint32_t find_slice(const smi_grouping *grouping, uint32_t position) {
    smi_graph_node node = smi_graph_at(grouping->graph, position);
    if (node.op == SMI_OP_RESHAPE) {
        position = node.operands[0];
        node = smi_graph_at(grouping->graph, position);
    }
    bool is_wanted = node.op == SMI_OP_SLICE && smi_type_size(node.type) <= MOST_ELEMENTS &&
                     grouping->traits[node.operands[0]].consumers >= LEAST_SIBLINGS &&
                     grouping->traits[position].uniform == SMI_NO_NODE &&
                     !grouping->traits[position].is_boundary;
    return is_wanted ? position : SMI_NO_NODE;
}

/* The strides that serve one of two such slices serve the other too. */
static bool differ_only_in_start(const smi_graph_node *a, const smi_graph_node *b) {
    bool alike = a->operands[0] == b->operands[0] && smi_same_shape(a->type, b->type);
    for (int axis = 0; alike && axis < a->type.rank; axis++)
        alike = a->attributes[a->type.rank + axis] == b->attributes[a->type.rank + axis];
    return alike;
}

static bool takes_slice(const smi_grouping *grouping, uint32_t group, const smi_graph_node *slice) {
    const smi_group *bundle = &grouping->groups.items[group];
    if (bundle->bundled_slice == SMI_NO_NODE || bundle->box.access_count > MOST_PARTS ||
        !smi_group_has_room(grouping, group, 2))
        return false;
    smi_graph_node first = smi_graph_at(grouping->graph, bundle->bundled_slice);
    return differ_only_in_start(&first, slice);
}

sm_status smi_bundle_for_slice(smi_grouping *grouping, uint32_t position, uint32_t reader,
                               uint32_t *group) {
    uint32_t found = find_slice(grouping, position);
    *group = SMI_NONE;
    if (found == SMI_NO_NODE)
        return SM_OK;
    smi_graph_node slice = smi_graph_at(grouping->graph, found);
    uint32_t sibling = grouping->demands[slice.operands[0]].first_use;
    if (sibling != SMI_NONE) {
        *group = grouping->uses.items[sibling].group;
        if ((reader == SMI_NONE || reader < *group) && takes_slice(grouping, *group, &slice))
            return SM_OK;
    }
    SMI_TRY(smi_group_add(grouping, smi_type_size(slice.type), group));
    grouping->groups.items[*group].is_bundle = true;
    grouping->groups.items[*group].bundled_slice = found;
    return SM_OK;
}
