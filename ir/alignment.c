/* Positions are of no use for comparing two graphs, since one more node renumbers all that follow.
 * So both are walked together from their outputs, operand by operand, and nodes that are reached by
 * the same way are partners. Where one graph has a few nodes more, the walk steps over them and
 * goes on, so that it still reaches the inputs.
 *
 * One change at the source usually shows as many: a shorter batch changes every shape downstream,
 * the constant in a mean, and perhaps whether a broadcast is needed. Each finding therefore has a
 * rank, and the earliest node of the best rank is reported.
 *
 * A node is paired or stepped over at most once, and each search is bounded, so time is linear.
 */
#include "ir/alignment.h"

#include "base/error.h"

#include <string.h>

/* How many nodes are searched for the far end of an insertion. Enough for a dropout or a norm. */
enum { SEARCH_NODES = 48 };

/* Partners that are no position. */
#define UNSEEN SMI_NO_NODE
#define STEPPED_OVER (SMI_NO_NODE - 1)

/* From the likeliest cause to the likeliest consequence. */
typedef enum {
    RANK_INPUT,
    RANK_STRUCTURE,
    RANK_PAIRED_INPUT, /* inputs came or went too, so the two may not be the same tensor */
    RANK_SETTING,      /* a node changed although its operands did not */
    RANK_ADAPTER,
    RANK_FILLED_SHAPE,
    RANK_CONSTANT,
    RANK_DOWNSTREAM,
    RANK_NONE,
} finding_rank;

typedef struct {
    uint32_t nodes[2];
    uint32_t user, slot;
} pair;

typedef struct {
    uint64_t exact;   /* of the node and all that it depends on */
    uint64_t outline; /* the same, of the ops alone and without adapters */
    uint32_t partner;
} node_facts;

typedef struct {
    const smi_annotated_graph *graphs;
    node_facts *facts[2];
    uint64_t input_types[2]; /* a hash of them in any order */
    SMI_VECTOR(pair) stack;
    smi_change best;
    finding_rank best_rank;
} aligner;

static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15) + 1;
    return hash ^ hash >> 29;
}

/* An op that front ends insert or leave out according to the types they are given. */
static bool is_adapter(smi_op op) {
    return op == SMI_OP_CONVERT || smi_ops[op].op_class == SMI_CLASS_VIEW;
}

uint64_t smi_node_fingerprint(const smi_graph_node *node) {
    uint64_t hash = mix(mix(mix(0, node->op), node->type.dtype), (uint64_t)node->type.rank);
    for (int axis = 0; axis < node->type.rank; axis++)
        hash = mix(hash, (uint64_t)node->type.dims[axis]);
    int count =
        smi_op_is_argument(node->op) ? 0 : node->attribute_count - smi_op_body_count(node->op);
    for (int i = 0; i < count; i++)
        hash = mix(hash, (uint64_t)node->attributes[i]);
    return hash;
}

static smi_graph_node node_at(const aligner *work, smi_side side, uint32_t position) {
    return smi_graph_at(work->graphs[side].graph, position);
}

static sm_status gather_facts(aligner *work, smi_side side) {
    uint32_t count = work->graphs[side].graph->node_count;
    node_facts *facts = work->facts[side] = smi_allocate(count, sizeof *facts);
    if (!facts)
        return SM_ERROR_MEMORY;
    for (uint32_t position = 0; position < count; position++) {
        smi_graph_node node = node_at(work, side, position);
        node_facts own = {smi_node_fingerprint(&node), mix(0, node.op), UNSEEN};
        for (uint32_t i = 0; i < node.operand_count; i++) {
            own.exact = mix(own.exact, facts[node.operands[i]].exact);
            own.outline = mix(own.outline, facts[node.operands[i]].outline);
        }
        for (int i = 0; i < smi_op_body_count(node.op); i++)
            own.exact =
                mix(own.exact, smi_graph_body(work->graphs[side].graph, &node, i)->hash.low);
        if (is_adapter(node.op))
            own.outline = facts[node.operands[0]].outline;
        if (smi_op_is_argument(node.op))
            work->input_types[side] += own.exact;
        facts[position] = own;
    }
    return SM_OK;
}

/* How alike two outputs must be to count as the same tensor. */
typedef enum { SAME_WORK_AND_SCOPE, SAME_WORK, SAME_OUTLINE, LIKENESS_END } likeness;

static const char *scope_at(const aligner *work, smi_side side, uint32_t position) {
    smi_origin *const *origins = work->graphs[side].origins;
    return origins && origins[position] ? origins[position]->scope : "";
}

static bool are_alike(const aligner *work, const uint32_t nodes[2], likeness level) {
    node_facts before = work->facts[SMI_BEFORE][nodes[SMI_BEFORE]];
    node_facts after = work->facts[SMI_AFTER][nodes[SMI_AFTER]];
    if (level == SAME_OUTLINE)
        return before.outline == after.outline;
    return before.exact == after.exact &&
           (level == SAME_WORK || strcmp(scope_at(work, SMI_BEFORE, nodes[SMI_BEFORE]),
                                         scope_at(work, SMI_AFTER, nodes[SMI_AFTER])) == 0);
}

/* The first output that only `side` has, if it has all of the other's too, in their order. */
static uint32_t find_extra_output(const aligner *work, smi_side side, likeness level) {
    const smi_graph *longer = work->graphs[side].graph, *shorter = work->graphs[!side].graph;
    uint32_t matched = 0, extra = SMI_NO_NODE;
    for (uint32_t i = 0; i < longer->output_count; i++) {
        uint32_t nodes[2];
        nodes[side] = longer->outputs[i];
        nodes[!side] = matched < shorter->output_count ? shorter->outputs[matched] : SMI_NO_NODE;
        if (nodes[!side] != SMI_NO_NODE && are_alike(work, nodes, level))
            matched++;
        else if (extra == SMI_NO_NODE)
            extra = nodes[side];
    }
    return matched == shorter->output_count ? extra : SMI_NO_NODE;
}

static void compare_outputs(aligner *work, smi_side side) {
    uint32_t extra = SMI_NO_NODE;
    for (likeness level = 0; level < LIKENESS_END && extra == SMI_NO_NODE; level++)
        extra = find_extra_output(work, side, level);
    work->best = (smi_change){SMI_CHANGE_OUTPUTS, {extra, extra}, side};
}

static void record(aligner *work, finding_rank rank, smi_change_kind kind, pair at, smi_side side) {
    if (rank > work->best_rank ||
        (rank == work->best_rank && at.nodes[SMI_AFTER] >= work->best.nodes[SMI_AFTER]))
        return;
    work->best = (smi_change){kind, {at.nodes[0], at.nodes[1]}, side, at.user, at.slot};
    work->best_rank = rank;
}

/* Whether the operands of two nodes are the same ops. */
static bool have_like_operands(const aligner *work, const uint32_t nodes[2]) {
    smi_graph_node before = node_at(work, SMI_BEFORE, nodes[SMI_BEFORE]);
    smi_graph_node after = node_at(work, SMI_AFTER, nodes[SMI_AFTER]);
    if (before.operand_count != after.operand_count)
        return false;
    for (uint32_t i = 0; i < before.operand_count; i++)
        if (node_at(work, SMI_BEFORE, before.operands[i]).op !=
            node_at(work, SMI_AFTER, after.operands[i]).op)
            return false;
    return true;
}

/* Whether `nodes` look like partners: by their whole outlines, or else by what lies next to them.
 */
static bool could_pair(const aligner *work, const uint32_t nodes[2], bool by_outline) {
    if (by_outline)
        return are_alike(work, nodes, SAME_OUTLINE);
    smi_graph_node before = node_at(work, SMI_BEFORE, nodes[SMI_BEFORE]);
    smi_graph_node after = node_at(work, SMI_AFTER, nodes[SMI_AFTER]);
    return smi_node_fingerprint(&before) == smi_node_fingerprint(&after) &&
           have_like_operands(work, nodes);
}

/* Looks among what the node of `side` is computed from, nearest first, for a partner of the other.
 */
static uint32_t search_below(const aligner *work, pair at, smi_side side, bool by_outline) {
    uint32_t queue[SEARCH_NODES] = {at.nodes[side]};
    size_t count = 1;
    for (size_t next = 0; next < count; next++) {
        at.nodes[side] = queue[next];
        if (next > 0 && could_pair(work, at.nodes, by_outline))
            return queue[next];
        smi_graph_node node = node_at(work, side, queue[next]);
        for (uint32_t i = 0; i < node.operand_count && count < SEARCH_NODES; i++)
            queue[count++] = node.operands[i];
    }
    return SMI_NO_NODE;
}

/* If one of the pair is work that only its graph has, records that and moves below it. */
static bool step_over(aligner *work, pair *at) {
    smi_op ops[] = {node_at(work, SMI_BEFORE, at->nodes[SMI_BEFORE]).op,
                    node_at(work, SMI_AFTER, at->nodes[SMI_AFTER]).op};
    bool same_op = ops[SMI_BEFORE] == ops[SMI_AFTER];
    if (same_op && are_alike(work, at->nodes, SAME_OUTLINE))
        return false;
    enum { ADAPTER, BY_OUTLINE, BY_NEIGHBOURS };
    int last = same_op || have_like_operands(work, at->nodes) ? BY_OUTLINE : BY_NEIGHBOURS;
    for (int way = ADAPTER; way <= last; way++) {
        for (smi_side side = SMI_BEFORE; side <= SMI_AFTER; side++) {
            if (work->facts[side][at->nodes[side]].partner != UNSEEN)
                continue;
            uint32_t below = SMI_NO_NODE;
            if (way != ADAPTER && !is_adapter(ops[side]))
                below = search_below(work, *at, side, way == BY_OUTLINE);
            else if (way == ADAPTER && is_adapter(ops[side]) && !same_op)
                below = node_at(work, side, at->nodes[side]).operands[0];
            if (below == SMI_NO_NODE)
                continue;
            record(work, way == ADAPTER ? RANK_ADAPTER : RANK_STRUCTURE, SMI_CHANGE_EXTRA_OP, *at,
                   side);
            work->facts[side][at->nodes[side]].partner = STEPPED_OVER;
            at->nodes[side] = below;
            return true;
        }
    }
    return false;
}

/* The rank of a change in the type or the attributes of partners of one op. */
static finding_rank rank_setting(const aligner *work, const smi_graph_node *before,
                                 const smi_graph_node *after) {
    const smi_graph *old = work->graphs[SMI_BEFORE].graph, *new = work->graphs[SMI_AFTER].graph;
    if (smi_op_is_argument(after->op))
        return old->input_count == new->input_count &&
                       work->input_types[SMI_BEFORE] != work->input_types[SMI_AFTER]
                   ? RANK_INPUT
                   : RANK_PAIRED_INPUT;
    if (after->operand_count == 0 || after->op == SMI_OP_BROADCAST)
        return smi_same_type(before->type, after->type) ? RANK_CONSTANT : RANK_FILLED_SHAPE;
    for (uint32_t i = 0; i < after->operand_count; i++)
        if (!smi_same_type(smi_graph_type(old, before->operands[i]),
                           smi_graph_type(new, after->operands[i])))
            return RANK_DOWNSTREAM;
    return RANK_SETTING;
}

/* Records the first body of two partners that differs, if one does. Their operands include what the
 * bodies close over, so another number of those follows from such a change. */
static bool compare_bodies(aligner *work, pair at, const smi_graph_node *before,
                           const smi_graph_node *after) {
    for (int i = 0; before->op == after->op && i < smi_op_body_count(after->op); i++) {
        if (smi_graph_equal(smi_graph_body(work->graphs[SMI_BEFORE].graph, before, i)->graph,
                            smi_graph_body(work->graphs[SMI_AFTER].graph, after, i)->graph))
            continue;
        at.slot = (uint32_t)i;
        record(work,
               before->operand_count == after->operand_count ? rank_setting(work, before, after)
                                                             : RANK_STRUCTURE,
               SMI_CHANGE_BODY, at, SMI_AFTER);
        return true;
    }
    return false;
}

static void compare_partners(aligner *work, pair at, const smi_graph_node *before,
                             const smi_graph_node *after) {
    if (strcmp(smi_op_label(before->op, before->attributes),
               smi_op_label(after->op, after->attributes)) != 0) {
        record(work, RANK_STRUCTURE, SMI_CHANGE_OP, at, SMI_AFTER);
    } else if (before->operand_count != after->operand_count) {
        record(work, RANK_STRUCTURE, SMI_CHANGE_OPERAND_COUNT, at, SMI_AFTER);
    } else if (smi_node_fingerprint(before) != smi_node_fingerprint(after)) {
        smi_graph_node retyped = *before;
        retyped.type = after->type;
        bool is_type = after->operand_count == 0
                           ? !smi_same_type(before->type, after->type)
                           : smi_node_fingerprint(&retyped) == smi_node_fingerprint(after);
        record(work, rank_setting(work, before, after),
               is_type ? SMI_CHANGE_TYPE : SMI_CHANGE_ATTRIBUTES, at, SMI_AFTER);
    }
}

static sm_status visit(aligner *work, pair at) {
    uint32_t *forward, *backward;
    do {
        forward = &work->facts[SMI_BEFORE][at.nodes[SMI_BEFORE]].partner;
        backward = &work->facts[SMI_AFTER][at.nodes[SMI_AFTER]].partner;
        if (*forward == at.nodes[SMI_AFTER] || *forward == STEPPED_OVER ||
            *backward == STEPPED_OVER)
            return SM_OK;
    } while (step_over(work, &at));
    if (*forward != UNSEEN || *backward != UNSEEN) {
        record(work, RANK_STRUCTURE, SMI_CHANGE_WIRING, at, SMI_AFTER);
        return SM_OK;
    }
    *forward = at.nodes[SMI_AFTER];
    *backward = at.nodes[SMI_BEFORE];
    smi_graph_node before = node_at(work, SMI_BEFORE, at.nodes[SMI_BEFORE]);
    smi_graph_node after = node_at(work, SMI_AFTER, at.nodes[SMI_AFTER]);
    bool has_other_body = compare_bodies(work, at, &before, &after);
    if (!has_other_body)
        compare_partners(work, at, &before, &after);
    if ((before.op != after.op || has_other_body) && before.operand_count != after.operand_count)
        return SM_OK;
    for (uint32_t i = SMI_MIN(before.operand_count, after.operand_count); i-- > 0;)
        if (!smi_vector_push(
                &work->stack,
                (pair){{before.operands[i], after.operands[i]}, at.nodes[SMI_AFTER], i}))
            return SM_ERROR_MEMORY;
    return SM_OK;
}

static sm_status align(aligner *work) {
    SMI_TRY(gather_facts(work, SMI_BEFORE));
    SMI_TRY(gather_facts(work, SMI_AFTER));
    const smi_graph *before = work->graphs[SMI_BEFORE].graph;
    const smi_graph *after = work->graphs[SMI_AFTER].graph;
    if (before->output_count != after->output_count) {
        compare_outputs(work, after->output_count > before->output_count ? SMI_AFTER : SMI_BEFORE);
        return SM_OK;
    }
    for (uint32_t i = 0; i < after->output_count; i++) {
        SMI_TRY(visit(work, (pair){{before->outputs[i], after->outputs[i]}, SMI_NO_NODE, i}));
        while (work->stack.count > 0)
            SMI_TRY(visit(work, work->stack.items[--work->stack.count]));
    }
    return SM_OK;
}

sm_status smi_graphs_align(const smi_annotated_graph graphs[2], smi_change *change) {
    aligner work = {.graphs = graphs, .best.kind = SMI_CHANGE_ORDER, .best_rank = RANK_NONE};
    sm_status status = align(&work);
    *change = work.best;
    smi_free(work.facts[SMI_BEFORE]);
    smi_free(work.facts[SMI_AFTER]);
    smi_vector_free(&work.stack);
    return status;
}
