/* Decides which kernel computes each node, in one pass from the last node to the first.
 *
 * When a node's turn comes, each of its consumers is in a group and has left a demand on it. The
 * node is then, in order of preference,
 *   1. computed again wherever it is used, if that is free or cheaper than a load;
 *   2. computed in the first of those groups to run, which stores it for any others;
 *   3. the root of a new group, which runs before all that exist.
 * In each case a value is made no later than its first use, so no cycle can form and none is
 * searched for. A boundary, such as the running total of a long sum, is always the third.
 *
 * Two kinds of node take their turn late, which is sound for any node whose operands wait too. A
 * family with shared members waits for its head, so that all demands on it are known and it can
 * become one group. Constants and scalars wait for the end.
 */
#include "lower/compiler/fusion/fuse.h"

#include "lower/compiler/fusion/bundles.h"
#include "lower/compiler/fusion/emit.h"
#include "lower/compiler/fusion/regions.h"

/* What a node's consumers need of it. */
typedef struct {
    uint32_t position;
    int64_t size;
    uint32_t earliest; /* the use in the first group to run, or SMI_NONE */
    bool contested;    /* that group, or one before it, needs the node in another way too */
    bool shared;       /* more than that one use reads it */
    bool needs_buffer; /* whatever becomes of its uses */
} demand_summary;

static demand_summary summarize_demands(const smi_grouping *grouping, uint32_t position) {
    smi_demands demands = grouping->demands[position];
    const smi_use *uses = grouping->uses.items;
    bool has_reader = demands.buffer_reader != SMI_NONE;
    demand_summary node = {.position = position,
                           .size = smi_type_size(smi_graph_type(grouping->graph, position)),
                           .earliest = demands.first_use,
                           .shared = has_reader,
                           .needs_buffer =
                               has_reader || grouping->traits[position].output != SMI_NO_NODE};
    if (node.earliest == SMI_NONE)
        return node;
    for (uint32_t use = uses[node.earliest].next_of_node; use != SMI_NONE;
         use = uses[use].next_of_node) {
        node.shared = true;
        if (uses[use].group < uses[node.earliest].group)
            continue;
        node.contested = uses[use].group == uses[node.earliest].group;
        node.earliest = use;
    }
    if (has_reader && demands.buffer_reader >= uses[node.earliest].group)
        node.contested = true;
    return node;
}

static bool is_demanded(const demand_summary *node) {
    return node->earliest != SMI_NONE || node->needs_buffer;
}

static void mark_stored(smi_grouping *grouping, uint32_t use) {
    grouping->uses.items[use].stored = true;
    grouping->groups.items[grouping->uses.items[use].group].buffer_count++;
}

static void load_open_uses(smi_grouping *grouping, uint32_t position) {
    for (uint32_t use = grouping->demands[position].first_use; use != SMI_NONE;
         use = grouping->uses.items[use].next_of_node)
        if (!grouping->uses.items[use].computed)
            smi_use_settle(grouping, use);
}

/* The first group to run that needs a node, or SMI_NONE. */
static uint32_t first_reader(const smi_grouping *grouping, const demand_summary *node) {
    uint32_t reader = grouping->demands[node->position].buffer_reader;
    if (node->earliest == SMI_NONE)
        return reader;
    uint32_t user = grouping->uses.items[node->earliest].group;
    return reader == SMI_NONE ? user : SMI_MAX(reader, user);
}

/* Whether a node of one element can be put beside others that it has nothing to do with, as an
 * optimizer's bias corrections are. Each would cost a launch otherwise. */
static bool can_join_scalars(const smi_grouping *grouping, const demand_summary *node) {
    uint32_t group = grouping->scalar_group;
    smi_graph_node own = smi_graph_at(grouping->graph, node->position);
    uint32_t reader = first_reader(grouping, node);
    bool is_uniform = grouping->traits[node->position].uniform != SMI_NO_NODE;
    if (group == SMI_NONE || grouping->traits[node->position].is_boundary ||
        (smi_ops[own.op].op_class != SMI_CLASS_ELEMENTWISE && !is_uniform))
        return false;
    const smi_group *scalars = &grouping->groups.items[group];
    return scalars->box.rank == 0 && scalars->operation == SMI_NO_NODE &&
           smi_group_has_room(grouping, group, own.operand_count + 1) &&
           (reader == SMI_NONE || reader < group);
}

static sm_status find_root_group(smi_grouping *grouping, const demand_summary *node,
                                 uint32_t *group) {
    if (!grouping->traits[node->position].is_boundary) {
        SMI_TRY(
            smi_bundle_for_slice(grouping, node->position, first_reader(grouping, node), group));
        if (*group != SMI_NONE)
            return SM_OK;
    }
    *group = grouping->scalar_group;
    if (node->size > 1 || !can_join_scalars(grouping, node))
        SMI_TRY(smi_group_add(grouping, node->size, group));
    if (node->size == 1)
        grouping->scalar_group = *group;
    return SM_OK;
}

static sm_status root_group(smi_grouping *grouping, const demand_summary *node) {
    uint32_t group = 0, use = 0;
    SMI_TRY(find_root_group(grouping, node, &group));
    SMI_TRY(smi_use_add(grouping, node->position, group, 0, &use));
    mark_stored(grouping, use);
    bool computed = false;
    SMI_TRY(smi_use_compute(grouping, use, &computed));
    return computed ? SM_OK : smi_fail(SM_ERROR_INTERNAL, "fusion found no kernel for a node");
}

/* Computes a node in each group that can, and stores it from a group of its own if need be. */
static sm_status compute_everywhere(smi_grouping *grouping, const demand_summary *node) {
    bool stored = node->needs_buffer;
    for (uint32_t use = grouping->demands[node->position].first_use; use != SMI_NONE;
         use = grouping->uses.items[use].next_of_node) {
        bool computed = false;
        if (smi_use_fits(grouping, use, false))
            SMI_TRY(smi_use_compute(grouping, use, &computed));
        stored = stored || !computed;
    }
    load_open_uses(grouping, node->position);
    return stored ? root_group(grouping, node) : SM_OK;
}

static bool fits_everywhere(const smi_grouping *grouping, uint32_t position) {
    for (uint32_t use = grouping->demands[position].first_use; use != SMI_NONE;
         use = grouping->uses.items[use].next_of_node)
        if (!smi_use_fits(grouping, use, false))
            return false;
    return true;
}

/* Whether the earliest consumer should compute a node. If that takes rows which the group does not
 * have yet, they are returned in `rows`. */
static bool should_join(const smi_grouping *grouping, const demand_summary *node, smi_axes *rows) {
    bool stored = node->shared || node->needs_buffer;
    if (node->earliest == SMI_NONE || node->contested ||
        grouping->traits[node->position].is_boundary ||
        !smi_use_fits(grouping, node->earliest, stored))
        return false;
    const smi_use *use = &grouping->uses.items[node->earliest];
    const smi_group *group = &grouping->groups.items[use->group];
    const smi_traits *traits = &grouping->traits[node->position];
    bool is_map = group->box.row_axes == 0 && group->operation == SMI_NO_NODE;
    /* Joining this group would store both the node and the product. As the product's epilogue,
     * only the node is stored. */
    if (stored && traits->follows_product && !is_map)
        return false;

    smi_coverage coverage = smi_box_coverage(&group->box, use->access, node->size);
    if (coverage.invariant == 0 || coverage.invariant == group->box.row_axes) {
        /* A gather runs whole, so that its faults do not depend on which elements are used. */
        bool whole = stored || grouping->graph->heads[node->position].op == SMI_OP_GATHER;
        return coverage.exact || (!whole && coverage.points <= node->size);
    }
    /* A single number is computed only once in a kernel. But if it is shared, its other readers
     * should not have to wait for a large kernel. */
    if (node->size == 1)
        return !node->shared;
    *rows = coverage.invariant;
    return is_map && traits->reduction != SMI_NO_NODE &&
           smi_use_spans_rows(grouping, node->earliest, traits->reduction);
}

static sm_status compute_once(smi_grouping *grouping, const demand_summary *node) {
    bool joined = false;
    smi_axes rows = 0;
    if (should_join(grouping, node, &rows)) {
        uint32_t group = grouping->uses.items[node->earliest].group;
        grouping->groups.items[group].box.row_axes |= rows;
        SMI_TRY(smi_use_compute(grouping, node->earliest, &joined));
    }
    if (joined && (node->shared || node->needs_buffer))
        mark_stored(grouping, node->earliest);
    load_open_uses(grouping, node->position);
    return joined ? SM_OK : root_group(grouping, node);
}

/* Places a node that no loop can compute for its consumers. */
static sm_status place_unfused(smi_grouping *grouping, uint32_t position, smi_op op) {
    load_open_uses(grouping, position);
    if (op == SMI_OP_INPUT || op == SMI_OP_RESULT)
        return SM_OK;
    if (op == SMI_OP_CONCATENATE)
        return smi_place_concatenation(grouping, position);
    return smi_ops[op].op_class == SMI_CLASS_MOVE ? smi_place_update(grouping, position)
                                                  : smi_group_add_opaque(grouping, position, 0);
}

static sm_status place(smi_grouping *grouping, uint32_t position) {
    demand_summary node = summarize_demands(grouping, position);
    /* The demands on a tuple are those on its results, and simplification left none without any. */
    bool is_tuple = smi_graph_result_count(grouping->graph, position) > 0;
    if (node.size == 0 || !(is_tuple || is_demanded(&node)))
        return SM_OK;
    smi_op op = (smi_op)grouping->graph->heads[position].op;
    if ((op == SMI_OP_SLICE || op == SMI_OP_DYNAMIC_SLICE) && !node.needs_buffer && !node.shared &&
        smi_load_old_region(grouping, node.earliest))
        return SM_OK;
    bool everywhere = false;
    switch (smi_ops[op].op_class) {
    case SMI_CLASS_LEAF:
        if (op == SMI_OP_INPUT)
            return place_unfused(grouping, position, op);
        everywhere = true;
        break;
    case SMI_CLASS_VIEW: everywhere = !node.needs_buffer || op == SMI_OP_BROADCAST; break;
    case SMI_CLASS_ELEMENTWISE:
        everywhere = !node.needs_buffer && grouping->traits[position].recompute_from != position &&
                     fits_everywhere(grouping, position);
        break;
    case SMI_CLASS_REDUCE: break;
    case SMI_CLASS_MOVE:
    case SMI_CLASS_ALONG_AXIS:
    case SMI_CLASS_CONTRACTION:
    case SMI_CLASS_COMPOSITE:
    case SMI_CLASS_CUSTOM:
    case SMI_CLASS_RESULT:
    case SMI_CLASS_NESTED:
    case SMI_CLASS_TRACE_ONLY:
        if (op == SMI_OP_DYNAMIC_SLICE)
            everywhere = !node.needs_buffer;
        else if (op != SMI_OP_GATHER && !smi_is_contraction(op))
            return place_unfused(grouping, position, op);
        break;
    }
    return everywhere && !grouping->traits[position].is_boundary
               ? compute_everywhere(grouping, &node)
               : compute_once(grouping, &node);
}

/* Whether a member's value leaves its family: something outside needs it, and will not compute
 * it again. */
static bool leaves_family(const smi_grouping *grouping, const demand_summary *node) {
    return node->needs_buffer ||
           (node->earliest != SMI_NONE &&
            grouping->traits[node->position].recompute_from == node->position);
}

/* Kernels that each compute a part of a family need its head and its shared members stored. One
 * kernel for the whole stores only what leaves it: an activation and its slope, say, and not the
 * activation, its input and its gate. */
static bool should_unite(const smi_grouping *grouping, uint32_t head) {
    const smi_traits *traits = grouping->traits;
    uint32_t united = 0, apart = 1 + traits[head].shared_members, reader = SMI_NONE;
    bool one_reader = true;
    for (uint32_t member = head; member != SMI_NO_NODE; member = traits[member].next_member) {
        demand_summary node = summarize_demands(grouping, member);
        if (node.size == 1 ||
            !(member == head ? is_demanded(&node) : leaves_family(grouping, &node)))
            continue;
        united++;
        apart += node.needs_buffer && member != head && !smi_is_shared_member(traits, member);
        uint32_t group = node.needs_buffer ? SMI_NONE : grouping->uses.items[node.earliest].group;
        one_reader = one_reader && group != SMI_NONE && (united == 1 || group == reader);
        reader = group;
    }
    return united > 1 && united < apart && !one_reader;
}

/* Computes a member in the latest group, if that is its family's, and else in a new one. */
static sm_status unite(smi_grouping *grouping, demand_summary node, uint32_t *group) {
    uint32_t buffers = grouping->graph->heads[node.position].operand_count + 2;
    if ((size_t)*group + 1 != grouping->groups.count ||
        !smi_group_has_room(grouping, *group, buffers)) {
        *group = (uint32_t)grouping->groups.count;
        load_open_uses(grouping, node.position);
        return root_group(grouping, &node);
    }
    uint32_t use = 0;
    SMI_TRY(smi_use_demand(grouping, node.position, *group, 0, &use));
    node = summarize_demands(grouping, node.position);
    return compute_once(grouping, &node);
}

static sm_status place_family(smi_grouping *grouping, uint32_t head) {
    bool united = should_unite(grouping, head);
    uint32_t group = SMI_NONE;
    for (uint32_t member = grouping->traits[head].next_member; member != SMI_NO_NODE;
         member = grouping->traits[member].next_member) {
        demand_summary node = summarize_demands(grouping, member);
        SMI_TRY(united && leaves_family(grouping, &node) ? unite(grouping, node, &group)
                                                         : place(grouping, member));
    }
    return SM_OK;
}

static sm_status place_all(smi_grouping *grouping) {
    const smi_traits *traits = grouping->traits;
    for (uint32_t position = grouping->graph->node_count; position-- > 0;) {
        uint32_t head = traits[position].head;
        bool waits_for_head = traits[head].shared_members > 0;
        if (waits_for_head && head == position)
            SMI_TRY(place_family(grouping, head));
        if (traits[position].uniform == SMI_NO_NODE && (!waits_for_head || head == position))
            SMI_TRY(place(grouping, position));
    }
    for (uint32_t position = grouping->graph->node_count; position-- > 0;)
        if (traits[position].uniform != SMI_NO_NODE)
            SMI_TRY(place(grouping, position));
    return SM_OK;
}

sm_status smi_fuse(const smi_graph *graph, uint32_t max_arguments, uint32_t max_displacements,
                   smi_plan *plan) {
    smi_grouping grouping;
    sm_status status = smi_grouping_begin(&grouping, graph, max_arguments);
    if (status == SM_OK)
        status = place_all(&grouping);
    smi_grouping_close(&grouping);
    if (status == SM_OK)
        status = smi_emit(&grouping, max_displacements, plan);
    smi_grouping_free(&grouping);
    return status;
}
