/* Choosing what an early read keeps, and learning that from one step to the next. */
#include "device_arena/trace/speculation.h"

#include "base/compiler.h"
#include "base/hash_table.h"

enum {
    REMEMBERED_READS = 1024,      /* of one step; a long generation has about as many */
    MOST_GUESSED_NODES = 1 << 21, /* a byte each */
};

typedef struct smi_guess {
    uint64_t key;
    uint32_t count;
    UT_hash_handle hh;
    bool wanted[]; /* for each fresh node */
} guess;

static size_t weight_of(const guess *known) {
    return sizeof *known + known->count;
}

static void forget_guesses(smi_speculation *speculation) {
    guess *known = speculation->guesses;
    HASH_CLEAR(hh, speculation->guesses);
    for (guess *next; known; known = next) {
        next = known->hh.next;
        smi_free(known);
    }
    speculation->guessed_nodes = 0;
}

void smi_speculation_free(smi_speculation *speculation) {
    forget_guesses(speculation);
    smi_vector_free(&speculation->reads);
    smi_vector_free(&speculation->let_go);
}

static guess *find_guess(const smi_speculation *speculation, const smi_early_read *read) {
    guess *found;
    HASH_FIND(hh, speculation->guesses, &read->key, sizeof read->key, found);
    return found;
}

static guess *add_guess(smi_speculation *speculation, const smi_early_read *read) {
    if (speculation->guessed_nodes > MOST_GUESSED_NODES) /* those still of use are learnt again */
        forget_guesses(speculation);
    guess *added = smi_allocate_zeroed(sizeof *added + read->count, 1);
    if (!added)
        return NULL;
    added->key = read->key;
    added->count = read->count;
    HASH_ADD(hh, speculation->guesses, key, sizeof added->key, added);
    if (!added->hh.tbl) {
        smi_free(added);
        return NULL;
    }
    speculation->guessed_nodes += weight_of(added);
    return added;
}

/* Whether computing a node again would cost anything. */
static bool is_work(const smi_node *node) {
    return !node->value && smi_ops[node->op].op_class != SMI_CLASS_LEAF;
}

/* The node to keep in place of the one at a position, or NULL. A view costs nothing to take again,
 * and to keep it would be to copy it. A tuple has no value, and an output is kept already. */
static smi_node *worth_keeping(const smi_flattener *flattener, uint32_t position) {
    smi_node *node = flattener->nodes.items[position];
    while (is_work(node) && !(node->flags & SMI_NODE_OUTPUT)) {
        if (smi_ops[node->op].op_class != SMI_CLASS_VIEW)
            return node->dtype == SMI_TUPLE ? NULL : node;
        node = smi_node_resolve(smi_node_operands(node)[0]);
    }
    return NULL;
}

/* ---- Learning ---- */

/* The read of this step that computed a node and did not keep it, or NULL. */
static const smi_early_read *read_of(const smi_speculation *speculation, const smi_node *node) {
    const smi_early_read *reads = speculation->reads.items;
    size_t low = 0, high = node->stamp && !node->value ? speculation->reads.count : 0;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (node->stamp - reads[middle].first_stamp < reads[middle].count)
            return &reads[middle];
        if (node->stamp < reads[middle].first_stamp)
            high = middle;
        else
            low = middle + 1;
    }
    return NULL;
}

static void want(smi_speculation *speculation, const smi_flattener *flattener, uint32_t position) {
    const smi_node *node = worth_keeping(flattener, position);
    const smi_early_read *read = node ? read_of(speculation, node) : NULL;
    guess *known = read ? find_guess(speculation, read) : NULL;
    if (read && !known)
        known = add_guess(speculation, read);
    if (known && known->count == read->count)
        known->wanted[node->stamp - read->first_stamp] = true;
}

void smi_speculation_learn(smi_speculation *speculation, const smi_flattener *flattener,
                           smi_counters *counters) {
    if (speculation->reads.count == 0)
        return;
    const smi_graph graph = smi_graph_written(&flattener->writer);
    smi_node *const *nodes = flattener->nodes.items;
    int64_t used = 0, recomputed = 0;
    for (uint32_t position = 0; position < graph.node_count; position++) {
        smi_graph_node node = smi_graph_at(&graph, position);
        used += (nodes[position]->flags & SMI_NODE_SPECULATED) != 0;
        nodes[position]->flags &= (uint8_t)~SMI_NODE_SPECULATED;
        /* Only what fresh work uses is wanted: what lies behind that is not needed then. */
        if (nodes[position]->stamp && !nodes[position]->value)
            recomputed += worth_keeping(flattener, position) == nodes[position];
        else
            for (uint32_t i = 0; i < node.operand_count; i++)
                want(speculation, flattener, node.operands[i]);
    }
    for (uint32_t i = 0; i < graph.output_count; i++)
        want(speculation, flattener, graph.outputs[i]);
    smi_counter_add(counters, SMI_COUNTER_SPECULATIONS_USED, used);
    smi_counter_add(counters, SMI_COUNTER_NODES_RECOMPUTED, recomputed);
}

/* ---- Keeping ---- */

/* Only flags the node, so that the extra outputs come in one order whatever the reason for each. */
static void keep(const smi_flattener *flattener, uint32_t position) {
    smi_node *node = worth_keeping(flattener, position);
    if (node)
        node->flags |= SMI_NODE_SPECULATED;
}

static bool is_in_graph(const smi_flattener *flattener, const smi_node *node) {
    return node->visit == flattener->visit && node->op != SMI_OP_ALIAS;
}

/* A temporary says nothing of later use, since in C every intermediate has one. */
static bool is_held(const smi_node *node) {
    return node->references > node->temporaries;
}

/* Lists a node whose operands are to be counted as if it were freed. */
static bool let_go(smi_speculation *speculation, smi_node *node) {
    return smi_vector_push(&speculation->let_go, node);
}

/* Finds the nodes that outside work uses by a trial deletion: the graph's nodes let go of their
 * operands, as does whatever only they held, and any node that is still held is in use. */
static void keep_those_in_use(smi_speculation *speculation, const smi_flattener *flattener) {
    smi_node *const *nodes = flattener->nodes.items;
    bool is_whole = true;
    speculation->let_go.count = 0;
    for (uint32_t position = 0; is_whole && position < flattener->nodes.count; position++)
        if (!nodes[position]->value && nodes[position]->position == position)
            is_whole = let_go(speculation, nodes[position]);
    size_t done = 0;
    for (; is_whole && done < speculation->let_go.count; done++) {
        const smi_node *node = speculation->let_go.items[done];
        for (uint32_t i = 0; i < node->operand_count; i++) {
            smi_node *operand = smi_node_operands(node)[i];
            operand->references--;
            if (!is_held(operand) && !operand->value && !is_in_graph(flattener, operand))
                is_whole &= let_go(speculation, operand);
        }
    }
    for (uint32_t position = 0; is_whole && position < flattener->nodes.count; position++)
        if (is_held(nodes[position]))
            keep(flattener, position);
    while (done > 0) {
        const smi_node *node = speculation->let_go.items[--done];
        for (uint32_t i = 0; i < node->operand_count; i++)
            smi_node_operands(node)[i]->references++;
    }
}

static void keep_those_met_again(const smi_flattener *flattener) {
    const smi_graph graph = smi_graph_written(&flattener->writer);
    for (uint32_t position = 0; position < graph.node_count; position++) {
        smi_graph_node node = smi_graph_at(&graph, position);
        for (uint32_t i = 0; !flattener->nodes.items[position]->stamp && i < node.operand_count;
             i++)
            if (flattener->nodes.items[node.operands[i]]->stamp)
                keep(flattener, node.operands[i]);
    }
}

static void remember(smi_speculation *speculation, smi_early_read read) {
    if (speculation->reads.count == 2 * (size_t)REMEMBERED_READS) {
        speculation->reads.count = REMEMBERED_READS;
        memcpy(speculation->reads.items, speculation->reads.items + REMEMBERED_READS,
               REMEMBERED_READS * sizeof read);
    }
    (void)smi_vector_push(&speculation->reads, read);
}

smi_early_read smi_speculation_stamp(smi_speculation *speculation, const smi_flattener *flattener) {
    if (speculation->last_stamp > UINT32_MAX - flattener->nodes.count - 1)
        speculation->last_stamp = speculation->reads.count = 0;
    smi_early_read read = {.first_stamp = speculation->last_stamp + 1};
    for (size_t position = 0; position < flattener->nodes.count; position++) {
        smi_node *node = flattener->nodes.items[position];
        if (node->stamp || !is_work(node))
            continue;
        node->stamp = read.first_stamp + read.count++;
        read.key = smi_node_mix(read.key, node);
    }
    speculation->last_stamp += read.count;
    remember(speculation, read);
    return read;
}

static void keep_those_guessed(const smi_speculation *speculation, const smi_flattener *flattener,
                               const smi_early_read *read) {
    const guess *known = find_guess(speculation, read);
    for (uint32_t position = 0; known && position < flattener->nodes.count; position++) {
        uint32_t index = flattener->nodes.items[position]->stamp - read->first_stamp;
        if (index < SMI_MIN(known->count, read->count) && known->wanted[index])
            keep(flattener, position);
    }
}

static void flip_output_flags(const smi_flattener *flattener) {
    for (size_t i = 0; i < flattener->writer.outputs.count; i++)
        flattener->nodes.items[flattener->writer.outputs.items[i]]->flags ^= SMI_NODE_OUTPUT;
}

void smi_speculation_extend(smi_speculation *speculation, smi_flattener *flattener,
                            smi_counters *counters) {
    flip_output_flags(flattener);
    keep_those_in_use(speculation, flattener);
    keep_those_met_again(flattener);
    smi_early_read read = smi_speculation_stamp(speculation, flattener);
    keep_those_guessed(speculation, flattener, &read);
    flip_output_flags(flattener);

    smi_graph_writer *writer = &flattener->writer;
    size_t asked = writer->outputs.count;
    for (uint32_t position = 0; position < flattener->nodes.count; position++) {
        smi_node *node = flattener->nodes.items[position];
        if (node->flags & SMI_NODE_SPECULATED && !node->value)
            smi_graph_write_output(writer, position);
    }
    smi_counter_add(counters, SMI_COUNTER_VALUES_SPECULATED,
                    (int64_t)(writer->outputs.count - asked));
}
