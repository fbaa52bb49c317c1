/* The tape's table of nodes, and how the gradients passed to one node add up. */
#include "tensor/gradient/tape.h"

#include "base/limits.h"
#include "tensor/gradient/backward.h"

/* Holds a small network's step without growing. */
enum { FIRST_TABLE_BITS = 8 };

/* The slot that holds a node, or the empty one where it belongs. */
static uint32_t *slot_of(const smi_tape *tape, const smi_node *node) {
    size_t mask = ((size_t)1 << tape->table_bits) - 1;
    /* Fibonacci hashing, which spreads consecutive serials evenly. */
    size_t slot = (size_t)(node->serial * UINT64_C(0x9e3779b97f4a7c15) >> (64 - tape->table_bits));
    while (tape->table[slot] && tape->entries.items[tape->table[slot] - 1].node != node)
        slot = (slot + 1) & mask;
    return &tape->table[slot];
}

/* Counted from 1; 0 if the node has no entry. */
static uint32_t number_of(const smi_tape *tape, const smi_node *node) {
    return tape->table ? *slot_of(tape, node) : 0;
}

smi_tape_entry *smi_tape_find(const smi_tape *tape, const smi_node *node) {
    uint32_t number = number_of(tape, node);
    return number ? &tape->entries.items[number - 1] : NULL;
}

/* Keeps the table at most half full. */
static sm_status make_room(smi_tape *tape) {
    if (tape->entries.count >= SMI_MAX_GRAPH_NODES)
        return smi_fail(SM_ERROR_LIMIT, "the history has more than %d nodes", SMI_MAX_GRAPH_NODES);
    if (!smi_vector_reserve(&tape->entries, 1))
        return SM_ERROR_MEMORY;
    if (tape->table && 2 * tape->entries.count < (size_t)1 << tape->table_bits)
        return SM_OK;
    int bits = tape->table ? tape->table_bits + 1 : FIRST_TABLE_BITS;
    uint32_t *table = smi_allocate_zeroed((size_t)1 << bits, sizeof *table);
    if (!table)
        return SM_ERROR_MEMORY;
    smi_free(tape->table);
    tape->table = table;
    tape->table_bits = bits;
    for (uint32_t index = 0; index < tape->entries.count; index++)
        *slot_of(tape, tape->entries.items[index].node) = index + 1;
    return SM_OK;
}

smi_tape_entry *smi_tape_enter(smi_tape *tape, smi_node *node) {
    if (tape->builder->status != SM_OK)
        return NULL;
    uint32_t number = number_of(tape, node);
    if (number == 0) {
        if (!smi_build_try(tape->builder, make_room(tape)))
            return NULL;
        tape->entries.items[tape->entries.count] = (smi_tape_entry){.node = smi_node_retain(node)};
        number = *slot_of(tape, node) = (uint32_t)++tape->entries.count;
    }
    return &tape->entries.items[number - 1];
}

void smi_tape_add(smi_tape *tape, smi_tape_entry *entry, smi_node *gradient) {
    entry->gradient =
        entry->gradient ? smi_add(tape->builder, entry->gradient, gradient) : gradient;
}

static smi_tape_entry *operand_entry(const smi_backward *backward, size_t operand) {
    return smi_tape_find(backward->tape, smi_backward_operand(backward, operand));
}

bool smi_backward_wants(const smi_backward *backward, size_t operand) {
    const smi_tape_entry *entry = operand_entry(backward, operand);
    return entry && entry->wanted;
}

void smi_backward_pass(const smi_backward *backward, size_t operand, smi_node *gradient) {
    smi_tape_entry *entry = operand_entry(backward, operand);
    smi_tape_add(backward->tape, entry,
                 smi_convert(backward->builder, gradient, (sm_dtype)entry->node->dtype));
}

smi_node *smi_backward_result(const smi_backward *backward, uint32_t index) {
    const smi_node *result = smi_node_result_slots(backward->node)[index].node;
    const smi_tape_entry *entry = result ? smi_tape_find(backward->tape, result) : NULL;
    return entry ? entry->gradient : NULL;
}

void smi_backward_pass_to_tuple(const smi_backward *backward) {
    operand_entry(backward, 0)->gradient = backward->gradient;
}

void smi_backward_pass_part(const smi_backward *backward) {
    smi_tape *tape = backward->tape;
    smi_tape_entry *entry = operand_entry(backward, 0);
    if (!smi_backward_wants(backward, 0) || smi_node_size(backward->node) == 0)
        return;
    /* A loop may make a new view for each part, and each view would else need a whole gradient. */
    int view_count = 0;
    for (; view_count < SMI_PART_MAX_VIEWS && smi_passes_parts_on(entry->node); view_count++) {
        smi_tape_entry *viewed = smi_tape_find(tape, smi_node_operands(entry->node)[0]);
        if (!viewed || !viewed->wanted)
            break;
        entry = viewed;
    }
    smi_node *gradient =
        smi_convert(backward->builder, backward->gradient, (sm_dtype)entry->node->dtype);
    smi_tape_part part = {{backward->node, gradient, view_count}, entry->last_part};
    if (smi_vector_push(&tape->parts, part))
        entry->last_part = (uint32_t)tape->parts.count;
    else
        smi_build_try(tape->builder, SM_ERROR_MEMORY);
}

smi_node **smi_backward_position_table(const smi_backward *backward) {
    return &backward->tape->position_table;
}

/* The parts come last, in the order in which they were passed, so that they have a sum to update.
 */
static void add_parts(smi_tape *tape, smi_tape_entry *entry) {
    size_t count = 0;
    for (uint32_t part = entry->last_part; part; part = tape->parts.items[part - 1].previous)
        count++;
    smi_gradient_part *parts = smi_build_allocate(tape->builder, count, sizeof *parts);
    if (!parts)
        return;
    for (size_t index = count; index-- > 0;) {
        const smi_tape_part *last = &tape->parts.items[entry->last_part - 1];
        parts[index] = last->part;
        entry->last_part = last->previous;
    }
    entry->gradient = smi_add_parts(tape->builder, entry->gradient, count, parts);
    smi_free(parts);
}

smi_node *smi_tape_total(smi_tape *tape, smi_tape_entry *entry) {
    if (entry->last_part)
        add_parts(tape, entry);
    return tape->builder->status == SM_OK ? entry->gradient : NULL;
}

void smi_tape_free(smi_tape *tape) {
    for (size_t index = 0; index < tape->entries.count; index++)
        smi_node_release(tape->builder->pool, tape->entries.items[index].node);
    smi_vector_free(&tape->entries);
    smi_vector_free(&tape->parts);
    smi_free(tape->table);
}
