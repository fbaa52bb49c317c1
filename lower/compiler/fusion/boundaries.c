/* A kernel needs all of its operands at once, so fusing a node keeps that node's operands alive
 * until the kernel runs. In two patterns that costs more than fusion saves.
 *
 * Long sums. Fused, ((t0 + t1) + t2) + ... would hold every term until the last is made. So the sum
 * so far is stored after each term, and the next addition overwrites it. The additions stay as the
 * graph has them, and so do the bits. Any other elementwise fold is treated alike.
 *
 * Parts of a value that is later updated. If x[0] is read by a kernel that runs after x[1] = v, the
 * update must copy all of x. So the part is stored first, and the update works in place.
 */
#include "lower/compiler/fusion/boundaries.h"

#include "lower/plan/plan.h"

enum {
    /* No formula of a layer, such as an LSTM's cell, combines the results of this many kernels. */
    LONG_SUM_TERMS = 8,
    /* For a part that is larger than one in this many, a copy of the whole costs little more. */
    SMALL_PART_RATIO = 4,
};

typedef struct {
    /* A cone is a node, its root, and all nodes whose every use leads to that root through ops that
     * a loop can compute. Left alone, fusion would make one kernel of it. */
    uint32_t cone;
    uint32_t last_use; /* the last node that may be in a kernel with it, or read it where it lies */
    uint32_t viewed;   /* the node beneath its views, or itself */
    uint32_t update;   /* the first node to overwrite part of it, or SMI_NO_NODE */
    /* The latest node that needs a kernel of its own and from which a loop could compute this one,
     * or SMI_NO_NODE. A sum's terms are told apart by it. */
    uint32_t anchor;
    uint32_t counted_in; /* of an anchor: the last cone to count it as a term */
    uint32_t terms;      /* the anchors first met in it, or in the operands that it has adopted */
    uint32_t parent;     /* the consumer in its cone that has adopted it, or SMI_NO_NODE */
    bool owns_term; /* one of those terms is a kernel or a reduction that only the cone reads */
    bool in_long_sum;
} facts;

typedef struct {
    const smi_graph *graph;
    smi_traits *traits;
    facts *nodes;
} analysis;

static bool is_view(smi_op op) {
    return smi_ops[op].op_class == SMI_CLASS_VIEW || op == SMI_OP_DYNAMIC_SLICE;
}

static bool is_loop_op(smi_op op) {
    smi_op_class op_class = smi_ops[op].op_class;
    return op_class == SMI_CLASS_LEAF || op_class == SMI_CLASS_ELEMENTWISE ||
           op_class == SMI_CLASS_REDUCE || is_view(op) || op == SMI_OP_GATHER;
}

static int64_t size_of(const analysis *state, uint32_t position) {
    return smi_type_size(smi_graph_type(state->graph, position));
}

/* Tells a node's operands of it. Nodes come from the last to the first. */
static void note_uses(analysis *state, uint32_t position) {
    smi_graph_node node = smi_graph_at(state->graph, position);
    facts *own = &state->nodes[position];
    if (own->cone == SMI_NO_NODE || state->traits[position].output != SMI_NO_NODE)
        own->cone = position;
    bool fuses = is_loop_op(node.op);
    for (uint32_t i = 0; i < node.operand_count; i++) {
        facts *operand = &state->nodes[node.operands[i]];
        bool stays = fuses && node.op != SMI_OP_BROADCAST &&
                     (operand->cone == SMI_NO_NODE || operand->cone == own->cone);
        operand->cone = stays ? own->cone : node.operands[i];
        operand->last_use = SMI_MAX(operand->last_use, fuses ? own->last_use : position);
    }
    if (smi_is_update(node.op))
        state->nodes[node.operands[0]].update = position;
    else if (node.op == SMI_OP_RESHAPE)
        state->nodes[node.operands[0]].update =
            SMI_MIN(state->nodes[node.operands[0]].update, own->update);
}

/* ---- Parts of a value that is later updated ---- */

static bool outlives_its_source(const analysis *state, const smi_graph_node *node,
                                uint32_t position) {
    if (!is_view(node->op) && node->op != SMI_OP_GATHER)
        return false;
    uint32_t source = state->nodes[node->operands[0]].viewed;
    return state->nodes[source].update < state->nodes[position].last_use &&
           state->traits[source].recompute_from != SMI_NO_NODE &&
           smi_type_size(node->type) <= size_of(state, source) / SMALL_PART_RATIO;
}

/* ---- Long sums ---- */

/* 1 if a cone has not yet counted this anchor. */
static uint32_t count_term(analysis *state, uint32_t anchor, uint32_t cone) {
    if (anchor == SMI_NO_NODE || state->nodes[anchor].counted_in == cone)
        return 0;
    state->nodes[anchor].counted_in = cone;
    return 1;
}

/* Adoption makes a tree of a cone, so that no term is counted twice. */
static void count_terms(analysis *state, const smi_graph_node *node, uint32_t position) {
    facts *own = &state->nodes[position];
    if (!is_loop_op(node->op)) {
        own->anchor = position;
        own->terms = count_term(state, position, own->cone);
        own->owns_term = true;
        return;
    }
    for (uint32_t i = 0; node->op != SMI_OP_BROADCAST && i < node->operand_count; i++) {
        facts *operand = &state->nodes[node->operands[i]];
        if (own->anchor == SMI_NO_NODE ||
            (operand->anchor != SMI_NO_NODE && operand->anchor > own->anchor))
            own->anchor = operand->anchor;
        if (operand->cone != own->cone) {
            own->terms += count_term(state, operand->anchor, own->cone);
        } else if (operand->parent == SMI_NO_NODE) {
            operand->parent = position;
            own->terms += operand->terms;
            own->owns_term |= operand->owns_term;
        }
    }
    own->owns_term |= own->terms > 0 && smi_ops[node->op].op_class == SMI_CLASS_REDUCE;
}

static uint32_t adopted_terms(const analysis *state, uint32_t operand, uint32_t position) {
    return state->nodes[operand].parent == position ? state->nodes[operand].terms : 0;
}

/* The adopted operand that is the sum so far, or SMI_NO_NODE. Of two first terms it is the earlier,
 * unless only that one could have the addition in its epilogue. */
static uint32_t find_sum_so_far(const analysis *state, const smi_graph_node *node,
                                uint32_t position) {
    uint32_t best = SMI_NO_NODE;
    uint64_t best_rank = 0;
    for (uint32_t i = 0; i < node->operand_count; i++) {
        uint32_t operand = node->operands[i];
        uint64_t terms = adopted_terms(state, operand, position);
        uint64_t rank = 2 * terms + !state->traits[operand].follows_product;
        if (terms > 0 && (rank > best_rank || (rank == best_rank && operand < best))) {
            best = operand;
            best_rank = rank;
        }
    }
    return best;
}

/* A short sum is split only where that is nearly free: between terms that are whole kernels. */
static bool adds_two_kernels(const analysis *state, const smi_graph_node *node, uint32_t position) {
    for (uint32_t i = 0; i < node->operand_count; i++)
        if (adopted_terms(state, node->operands[i], position) == 0 ||
            !state->nodes[node->operands[i]].owns_term)
            return false;
    return node->op == SMI_OP_ADD;
}

/* Storing a view would cost a copy, so what it views is stored instead. */
static smi_traits *stop_at(analysis *state, uint32_t position) {
    uint32_t viewed = state->nodes[position].viewed;
    smi_traits *traits =
        &state->traits[size_of(state, viewed) == size_of(state, position) ? viewed : position];
    traits->is_boundary = true;
    return traits;
}

/* Nodes come from the last to the first. */
static void split_sum(analysis *state, uint32_t position) {
    const facts *own = &state->nodes[position];
    if (own->terms < 2)
        return;
    smi_graph_node node = smi_graph_at(state->graph, position);
    uint32_t so_far = find_sum_so_far(state, &node, position);
    bool is_long = own->in_long_sum || own->terms >= LONG_SUM_TERMS;
    if (so_far != SMI_NO_NODE)
        state->nodes[so_far].in_long_sum = is_long;
    bool adds_term = so_far != SMI_NO_NODE && state->nodes[so_far].terms < own->terms;
    if (is_long && smi_type_bytes(node.type) <= SMI_NEGLIGIBLE_BYTES) {
        /* Storing tiny terms, such as losses, leaves them free to be made in any order. The sum's
         * kernel runs last, so it must not compute anything else for others either. */
        for (uint32_t i = 0; i < node.operand_count; i++)
            if (state->nodes[node.operands[i]].anchor != SMI_NO_NODE &&
                (node.operands[i] != so_far || state->nodes[so_far].terms == 1))
                stop_at(state, node.operands[i]);
    } else if (adds_term && (is_long || adds_two_kernels(state, &node, position))) {
        stop_at(state, so_far)->is_running_sum = true;
    }
}

sm_status smi_boundaries_find(const smi_graph *graph, smi_traits *traits) {
    analysis state = {graph, traits, smi_allocate(graph->node_count, sizeof *state.nodes)};
    if (!state.nodes)
        return SM_ERROR_MEMORY;
    for (uint32_t position = 0; position < graph->node_count; position++)
        state.nodes[position] = (facts){.cone = SMI_NO_NODE,
                                        .last_use = position,
                                        .viewed = position,
                                        .update = SMI_NO_NODE,
                                        .anchor = SMI_NO_NODE,
                                        .counted_in = SMI_NO_NODE,
                                        .parent = SMI_NO_NODE};
    for (uint32_t position = graph->node_count; position-- > 0;)
        note_uses(&state, position);
    for (uint32_t position = 0; position < graph->node_count; position++) {
        smi_graph_node node = smi_graph_at(graph, position);
        if (outlives_its_source(&state, &node, position))
            traits[position].is_boundary = true;
        else if (is_view(node.op))
            state.nodes[position].viewed = state.nodes[node.operands[0]].viewed;
        count_terms(&state, &node, position);
    }
    for (uint32_t position = graph->node_count; position-- > 0;)
        split_sum(&state, position);
    smi_free(state.nodes);
    return SM_OK;
}
