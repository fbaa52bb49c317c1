/* Puts a node into a group. fuse.c decides which group, and this file makes that group's loop
 * fit the node. */
#include "lower/compiler/fusion/groups.h"

#include "lower/compiler/fusion/boundaries.h"

enum {
    /* Bounds the work that a back end's compiler is given at once. */
    MAX_USES = 2048,
    /* Bounds the search of a group's accesses, and the addresses that a kernel steps along. A
     * window counts as one. */
    MAX_ACCESSES = 128,
    /* Views cost no instruction, and a full group should not have to store its broadcasts. */
    VIEW_ALLOWANCE = 2,
    /* Groups are a large part of a long compile, so their memory goes back this many at a time
     * while the commands are written. */
    TRIMMED_GROUPS = 8192,
};

sm_status smi_grouping_begin(smi_grouping *grouping, const smi_graph *graph, uint32_t max_buffers) {
    *grouping = (smi_grouping){.graph = graph,
                               .max_buffers = max_buffers ? max_buffers : UINT32_MAX,
                               .traits = smi_traits_find(graph),
                               .scalar_group = SMI_NONE};
    grouping->demands = smi_allocate(graph->node_count, sizeof *grouping->demands);
    if (!grouping->traits || !grouping->demands)
        return SM_ERROR_MEMORY;
    for (uint32_t position = 0; position < graph->node_count; position++)
        grouping->demands[position] = (smi_demands){SMI_NONE, SMI_NONE};
    return smi_boundaries_find(graph, grouping->traits);
}

void smi_grouping_close(smi_grouping *grouping) {
    smi_index_table_free(&grouping->known_uses);
    smi_free(grouping->demands);
    grouping->demands = NULL;
}

void smi_grouping_free(smi_grouping *grouping) {
    for (size_t i = 0; i < grouping->groups.count; i++)
        smi_box_free(&grouping->groups.items[i].box);
    smi_vector_free(&grouping->groups);
    smi_vector_free(&grouping->uses);
    smi_vector_free(&grouping->links);
    smi_free(grouping->traits);
    smi_grouping_close(grouping);
}

sm_status smi_group_add(smi_grouping *grouping, int64_t size, uint32_t *group) {
    *group = (uint32_t)grouping->groups.count;
    smi_group empty = {.operation = SMI_NO_NODE,
                       .first_use = SMI_NONE,
                       .bundled_slice = SMI_NO_NODE,
                       .part.node = SMI_NO_NODE};
    if (!smi_vector_push(&grouping->groups, empty))
        return SM_ERROR_MEMORY;
    return size ? smi_box_create(size, &grouping->groups.items[*group].box) : SM_OK;
}

sm_status smi_group_add_region(smi_grouping *grouping, uint32_t group, const smi_map *map,
                               uint32_t *access) {
    smi_box *box = &grouping->groups.items[group].box;
    smi_composition region;
    if (!smi_box_compose(box, 0, map, &region))
        return smi_fail(SM_ERROR_INTERNAL, "fusion found no access for a region");
    return smi_box_adopt(box, &region, access);
}

sm_status smi_group_drop_last(smi_grouping *grouping) {
    smi_group *last = &grouping->groups.items[--grouping->groups.count];
    smi_box_free(&last->box);
    bool trims = grouping->groups.capacity - grouping->groups.count >= TRIMMED_GROUPS;
    return !trims || smi_vector_trim(&grouping->groups) ? SM_OK : SM_ERROR_MEMORY;
}

bool smi_group_has_room(const smi_grouping *grouping, uint32_t group, uint32_t buffers) {
    const smi_group *own = &grouping->groups.items[group];
    return own->use_count < MAX_USES && own->buffer_count + buffers <= grouping->max_buffers;
}

static bool may_need_buffer(const smi_grouping *grouping, uint32_t node) {
    return grouping->traits[node].uniform == SMI_NO_NODE;
}

sm_status smi_use_add(smi_grouping *grouping, uint32_t node, uint32_t group, uint32_t access,
                      uint32_t *use) {
    *use = (uint32_t)grouping->uses.count;
    smi_use open = {.node = node, .group = group, .access = access, .next_of_node = SMI_NONE};
    if (!smi_vector_push(&grouping->uses, open))
        return SM_ERROR_MEMORY;
    grouping->groups.items[group].use_count++;
    grouping->groups.items[group].buffer_count += may_need_buffer(grouping, node);
    return SM_OK;
}

static bool is_use(const smi_use *use, uint32_t node, uint32_t group, uint32_t access) {
    return use->node == node && use->group == group && use->access == access;
}

static uint32_t hash_use(uint32_t node, uint32_t group, uint32_t access) {
    return smi_hash_mix(smi_hash_mix(smi_hash_mix(0, node), group), access);
}

/* Most nodes have one use, so the table holds only those that are no longer their node's latest. */
sm_status smi_use_demand(smi_grouping *grouping, uint32_t node, uint32_t group, uint32_t access,
                         uint32_t *use) {
    if (!may_need_buffer(grouping, node)) {
        node = grouping->traits[node].uniform;
        access = 0;
    }
    uint32_t latest = grouping->demands[node].first_use;
    if (latest != SMI_NONE) {
        const smi_use *uses = grouping->uses.items;
        *use = latest;
        size_t probes = 0;
        do {
            if (is_use(&uses[*use], node, group, access))
                return SM_OK;
        } while (smi_index_table_next(&grouping->known_uses, hash_use(node, group, access), &probes,
                                      use));
        SMI_TRY(smi_index_table_add(&grouping->known_uses,
                                    hash_use(node, uses[latest].group, uses[latest].access),
                                    latest));
    }
    SMI_TRY(smi_use_add(grouping, node, group, access, use));
    grouping->uses.items[*use].next_of_node = latest;
    grouping->demands[node].first_use = *use;
    return SM_OK;
}

void smi_demand_buffer(smi_grouping *grouping, uint32_t node, uint32_t group) {
    uint32_t *reader = &grouping->demands[node].buffer_reader;
    if (*reader == SMI_NONE || group > *reader)
        *reader = group;
}

void smi_demand_starts(smi_grouping *grouping, const smi_location *location, uint32_t group) {
    grouping->groups.items[group].window_count += location->window_node != SMI_NO_NODE;
    for (int i = 0; i < location->window.start_count; i++) {
        if (location->window.starts[i].is_scalar)
            continue;
        smi_demand_buffer(grouping, location->window.starts[i].number, group);
        grouping->groups.items[group].buffer_count++;
    }
}

static void demand_location(smi_grouping *grouping, const smi_location *location, uint32_t group) {
    smi_demand_buffer(grouping, location->stored, group);
    grouping->groups.items[group].buffer_count++;
    smi_demand_starts(grouping, location, group);
}

static void set_operation(smi_grouping *grouping, uint32_t group, uint32_t node, uint32_t first) {
    smi_graph_node operation = smi_graph_at(grouping->graph, node);
    for (uint32_t i = first; i < operation.operand_count; i++) {
        smi_location location;
        smi_locate_operand(grouping->graph, grouping->traits, &operation, i, &location);
        demand_location(grouping, &location, group);
    }
    grouping->groups.items[group].operation = node;
}

sm_status smi_group_add_opaque(smi_grouping *grouping, uint32_t node, uint32_t first) {
    uint32_t group = 0;
    SMI_TRY(smi_group_add(grouping, 0, &group));
    set_operation(grouping, group, node, first);
    return SM_OK;
}

bool smi_use_fits(const smi_grouping *grouping, uint32_t use, bool stored) {
    uint32_t position = grouping->uses.items[use].node;
    const smi_group *group = &grouping->groups.items[grouping->uses.items[use].group];
    smi_graph_node node = smi_graph_at(grouping->graph, position);
    smi_op_class op_class = smi_ops[node.op].op_class;
    if (!stored && (op_class == SMI_CLASS_LEAF || !may_need_buffer(grouping, position)))
        return true;
    uint32_t buffers = group->buffer_count + stored - may_need_buffer(grouping, position);
    for (uint32_t i = 0; i < node.operand_count; i++)
        buffers += may_need_buffer(grouping, node.operands[i]) || smi_is_contraction(node.op) ||
                   node.op == SMI_OP_GATHER || (node.op == SMI_OP_DYNAMIC_SLICE && i == 0);
    bool is_view = op_class == SMI_CLASS_VIEW || node.op == SMI_OP_DYNAMIC_SLICE;
    size_t allowance = is_view ? VIEW_ALLOWANCE : 1;
    return buffers <= SMI_MAX(grouping->max_buffers, group->buffer_count) &&
           group->use_count < allowance * MAX_USES &&
           group->box.access_count + group->window_count < allowance * MAX_ACCESSES;
}

void smi_use_settle(smi_grouping *grouping, uint32_t use) {
    smi_group *group = &grouping->groups.items[grouping->uses.items[use].group];
    grouping->uses.items[use].next_of_group = group->first_use;
    group->first_use = use;
}

bool smi_use_spans_rows(const smi_grouping *grouping, uint32_t use, uint32_t reduction) {
    const smi_use *own = &grouping->uses.items[use];
    const smi_box *box = &grouping->groups.items[own->group].box;
    smi_graph_node node = smi_graph_at(grouping->graph, reduction);
    smi_type operand = smi_graph_type(grouping->graph, node.operands[0]);
    smi_domain domain = smi_box_domain(box);
    if (smi_domain_size(&domain) != smi_type_size(operand))
        return false;
    smi_map rows = smi_map_into(operand, node.type);
    smi_access identity = smi_domain_identity(&domain), access = smi_box_access(box, own->access);
    smi_composition composition;
    return smi_compose(&domain, &identity, &rows, &composition) && composition.split_count == 0 &&
           smi_access_equal(&composition.access, &access);
}

/* An attempt to compute a use in its group. Each function below adapts the group's box to one
 * kind of op, and sets `access` to how the operands are read. If that is impossible, it leaves
 * `adapted` false. */
typedef struct {
    smi_grouping *grouping;
    uint32_t use;
    smi_graph_node node;
    smi_group *group;
    uint32_t access;
    bool adapted;
} attempt;

static smi_access access_of(const attempt *at) {
    return smi_box_access(&at->group->box, at->access);
}

static sm_status follow_map(attempt *at, const smi_map *map, uint32_t *access) {
    smi_composition composition;
    at->adapted = smi_box_compose(&at->group->box, at->access, map, &composition);
    return at->adapted ? smi_box_adopt(&at->group->box, &composition, access) : SM_OK;
}

/* Whether the group is a plain map whose points are the node's elements, with no axis reversed. */
static bool is_plain_map_of_node(const attempt *at) {
    const smi_box *box = &at->group->box;
    smi_coverage coverage = smi_box_coverage(box, at->access, smi_type_size(at->node.type));
    return at->group->operation == SMI_NO_NODE && box->row_axes == 0 && coverage.exact &&
           coverage.invariant == 0 && access_of(at).offset == 0;
}

/* Makes each point of a map into a row, by giving the box the axes that a reduction folds. */
static sm_status grow_rows(attempt *at, smi_type operand) {
    smi_box *box = &at->group->box;
    smi_map starts = smi_map_into(at->node.type, operand);
    smi_composition grown;
    if (!smi_box_compose(box, at->access, &starts, &grown))
        return SM_OK;
    for (int axis = 0; axis < operand.rank; axis++) {
        if (operand.dims[axis] == at->node.type.dims[axis])
            continue;
        if (grown.domain.rank == SMI_LOOP_MAX_RANK)
            return SM_OK;
        grown.domain.row_axes |= 1U << grown.domain.rank;
        grown.access.strides[grown.domain.rank] = starts.strides[axis];
        grown.domain.extents[grown.domain.rank++] = operand.dims[axis];
    }
    SMI_TRY(smi_box_adopt(box, &grown, &at->access));
    smi_box_order_by(box, at->access);
    at->adapted = true;
    return SM_OK;
}

/* A reduction either adds row axes to a map, or joins a group that has its rows already. Either
 * way the box ends up as the operand in row-major order, so the order of summation does not
 * depend on what the reduction is fused with. */
static sm_status adapt_to_reduction(attempt *at) {
    if (is_plain_map_of_node(at))
        return grow_rows(at, smi_graph_type(at->grouping->graph, at->node.operands[0]));
    smi_box *box = &at->group->box;
    smi_access access = access_of(at);
    smi_axes rows = ((1U << box->rank) - 1) & ~smi_access_axes(&access);
    if (at->group->operation != SMI_NO_NODE || (box->row_axes && box->row_axes != rows) ||
        !smi_use_spans_rows(at->grouping, at->use, at->grouping->uses.items[at->use].node))
        return SM_OK;
    box->row_axes = rows;
    at->adapted = true;
    smi_domain domain = smi_box_domain(box);
    smi_access identity = smi_domain_identity(&domain);
    return smi_box_intern(box, &identity, &at->access);
}

/* The box takes the order of the product, unless that would scatter the innermost stores. */
static sm_status adapt_to_contraction(attempt *at) {
    int rank = at->group->box.rank;
    if (!is_plain_map_of_node(at) || (rank > 0 && access_of(at).strides[rank - 1] != 1))
        return SM_OK;
    int64_t columns = at->node.type.dims[at->node.type.rank - 1];
    smi_map column = {2, {smi_type_size(at->node.type) / columns, columns}, {0, 1}, 0};
    uint32_t column_access = 0;
    SMI_TRY(follow_map(at, &column, &column_access));
    if (at->adapted) {
        const smi_use *use = &at->grouping->uses.items[at->use];
        smi_box_order_by(&at->group->box, at->access);
        set_operation(at->grouping, use->group, use->node, 0);
    }
    return SM_OK;
}

static sm_status adapt_to_gather(attempt *at) {
    smi_map map;
    uint32_t source = smi_look_through_views(at->grouping->graph, at->grouping->traits,
                                             at->node.operands[0], &map);
    for (int axis = 0; axis < map.rank; axis++) {
        map.dims[axis] = at->node.type.dims[axis];
        if (smi_axes_has((smi_axes)at->node.attributes[0], axis))
            map.strides[axis] = 0;
    }
    uint32_t access = 0;
    SMI_TRY(follow_map(at, &map, &access));
    if (!at->adapted)
        return SM_OK;
    smi_demand_buffer(at->grouping, source, at->grouping->uses.items[at->use].group);
    at->group->buffer_count++;
    return smi_vector_push(&at->grouping->links, access) ? SM_OK : SM_ERROR_MEMORY;
}

static sm_status adapt_to_dynamic_slice(attempt *at) {
    const smi_use *use = &at->grouping->uses.items[at->use];
    smi_location location;
    smi_locate_window(at->grouping->graph, at->grouping->traits, use->node, &location);
    uint32_t access = 0;
    SMI_TRY(follow_map(at, &location.map, &access));
    if (!at->adapted)
        return SM_OK;
    demand_location(at->grouping, &location, use->group);
    return smi_vector_push(&at->grouping->links, access) ? SM_OK : SM_ERROR_MEMORY;
}

static sm_status adapt(attempt *at, bool uniform) {
    smi_op op = at->node.op;
    if (smi_ops[op].op_class == SMI_CLASS_REDUCE)
        return adapt_to_reduction(at);
    if (smi_is_contraction(op))
        return adapt_to_contraction(at);
    if (op == SMI_OP_GATHER)
        return adapt_to_gather(at);
    if (op == SMI_OP_DYNAMIC_SLICE)
        return adapt_to_dynamic_slice(at);
    if (smi_ops[op].op_class == SMI_CLASS_VIEW && op != SMI_OP_RESHAPE && !uniform) {
        smi_map map = smi_map_of_view(at->grouping->graph, &at->node);
        return follow_map(at, &map, &at->access);
    }
    at->adapted = true;
    return SM_OK;
}

sm_status smi_use_compute(smi_grouping *grouping, uint32_t use, bool *computed) {
    smi_use open = grouping->uses.items[use];
    uint32_t links = (uint32_t)grouping->links.count;
    attempt at = {.grouping = grouping,
                  .use = use,
                  .node = smi_graph_at(grouping->graph, open.node),
                  .group = &grouping->groups.items[open.group],
                  .access = open.access};
    SMI_TRY(adapt(&at, !may_need_buffer(grouping, open.node)));
    *computed = at.adapted;
    if (!at.adapted)
        return SM_OK;
    bool reads_buffers = smi_is_contraction(at.node.op) || at.node.op == SMI_OP_DYNAMIC_SLICE;
    uint32_t count = reads_buffers ? 0 : at.node.operand_count;
    for (uint32_t i = at.node.op == SMI_OP_GATHER; i < count; i++) {
        uint32_t operand = 0;
        SMI_TRY(smi_use_demand(grouping, at.node.operands[i], open.group, at.access, &operand));
        if (!smi_vector_push(&grouping->links, operand))
            return SM_ERROR_MEMORY;
    }
    at.group->buffer_count -= may_need_buffer(grouping, open.node);
    grouping->uses.items[use].links = links;
    grouping->uses.items[use].computed = true;
    smi_use_settle(grouping, use);
    return SM_OK;
}
