/* Summarizing history. One walk lists the tracked nodes behind all roots, operands first, and
 * numbers the dependencies that it meets. A set of bits for each node then flows along that list.
 * After an ordinary training step every parameter has been replaced, and the walk finds nothing. */
#include "device_arena/trace/summary.h"

#include "ir/gradient_rule.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* Of all sets together. Past it dependencies share bits, which can only add to a summary. */
    MOST_WORDS = 1 << 22,
    INTACT_BIT = 0,
    FIRST_DEPENDENCY_BIT = 1,
    SEVERED_ATTRIBUTES = 2, /* the summary is the last; an alias with just one is a placeholder */
};

static void detach(smi_attachment *attachment) {
    smi_summary_release((smi_summary *)attachment);
}

smi_summary *smi_summary_create(uint64_t step, size_t count) {
    smi_summary *summary = smi_allocate(sizeof *summary + count * sizeof(smi_dependency), 1);
    if (summary)
        *summary = (smi_summary){{detach}, .references = 1, .step = step};
    return summary;
}

void smi_summary_release(smi_summary *summary) {
    if (summary && --summary->references == 0)
        smi_free(summary);
}

smi_node *smi_summary_node(smi_node_pool *nodes, smi_summary *summary, smi_node *value) {
    const int64_t attributes[SEVERED_ATTRIBUTES] = {0, smi_attachment_word(&summary->attachment)};
    uint8_t flags = value ? value->flags : 0;
    smi_node *node = smi_node_create(nodes, value ? SMI_OP_ALIAS : SMI_OP_INPUT,
                                     value ? smi_node_type(value) : (smi_type){SM_F32, 0, NULL},
                                     value != NULL, &value, SEVERED_ATTRIBUTES, attributes);
    if (value)
        value->flags = flags; /* being covered is not a use */
    if (node) {
        node->flags = SMI_NODE_TRACKED | SMI_NODE_SEVERED;
        node->attachment_count = 1;
        summary->references++;
    }
    return node;
}

bool smi_dependency_is_present(smi_handles *handles, smi_dependency dependency) {
    const smi_handle *handle = smi_handle_find(handles, dependency.tensor);
    return dependency.tensor == 0 ||
           (handle && smi_node_resolve(handle->node)->serial == dependency.serial);
}

/* Only its own device can tell what has become of such a tensor, once the copy has gone back. */
static bool is_foreign(const smi_handles *handles, smi_dependency dependency) {
    return dependency.tensor != 0 && smi_id_device(dependency.tensor) != handles->device_number;
}

static bool may_be_present(smi_handles *handles, smi_dependency dependency) {
    return is_foreign(handles, dependency) || smi_dependency_is_present(handles, dependency);
}

bool smi_summary_has_present(smi_handles *handles, const smi_summary *summary) {
    for (size_t i = 0; i < summary->count; i++)
        if (may_be_present(handles, summary->dependencies[i]))
            return true;
    return false;
}

typedef struct {
    smi_summarizer *lists;
    smi_handles *handles;
    smi_summary_moment moment;
    uint64_t *sets; /* `words` for each listed node; NULL during the walk */
    size_t words, dependencies_per_bit;
} summarizing;

/* The place in a device's table that a tensor has, and that later tensors will take. */
static uint64_t slot_of(uint64_t tensor) {
    return (uint64_t)smi_id_device(tensor) << SMI_PLACE_BITS | smi_id_place(tensor);
}

/* Within a slot, from the oldest to the newest. */
static int compare_dependencies(const void *left, const void *right) {
    const smi_dependency *a = left, *b = right;
    if (slot_of(a->tensor) != slot_of(b->tensor))
        return slot_of(a->tensor) < slot_of(b->tensor) ? -1 : 1;
    if (a->tensor != b->tensor)
        return a->tensor < b->tensor ? -1 : 1;
    return (a->serial > b->serial) - (a->serial < b->serial);
}

static uint64_t *set_of(const summarizing *state, const smi_node *node) {
    return state->sets + node->position * state->words;
}

static void add_bit(uint64_t *set, size_t bit) {
    set[bit / 64] |= UINT64_C(1) << bit % 64;
}

static bool has_bit(const uint64_t *set, size_t bit) {
    return set[bit / 64] >> bit % 64 & 1;
}

static size_t bit_of(const summarizing *state, size_t dependency) {
    return FIRST_DEPENDENCY_BIT + dependency / state->dependencies_per_bit;
}

/* During the walk, lists a node's dependency. Afterwards, adds it to the node's set. */
static bool note(summarizing *state, const smi_node *node, smi_dependency dependency) {
    if (!state->sets)
        return smi_vector_push(&state->lists->dependencies, dependency);
    const smi_dependency *all = state->lists->dependencies.items;
    const smi_dependency *found = bsearch(&dependency, all, state->lists->dependencies.count,
                                          sizeof *all, compare_dependencies);
    if (found)
        add_bit(set_of(state, node), bit_of(state, (size_t)(found - all)));
    return true;
}

static bool note_leaf(summarizing *state, smi_node *leaf) {
    smi_dependency dependency = {(uint64_t)smi_node_attributes(leaf)[SMI_LEAF_OWNER],
                                 smi_node_resolve(leaf)->serial};
    const smi_handle *owner = smi_handle_find(state->handles, dependency.tensor);
    if (state->sets && owner && owner->watched && owner->node == leaf)
        add_bit(set_of(state, leaf), INTACT_BIT);
    if (smi_dependency_is_present(state->handles, dependency))
        return note(state, leaf, dependency);
    dependency.serial = 0;
    return !owner || !owner->watched || state->moment.is_mark || note(state, leaf, dependency);
}

static bool note_summary(summarizing *state, const smi_node *severed) {
    const smi_summary *summary = smi_summary_of(severed);
    bool is_same_step = summary->step == state->moment.step && !state->moment.is_mark;
    for (size_t i = 0; i < summary->count; i++) {
        smi_dependency dependency = summary->dependencies[i];
        bool holds = may_be_present(state->handles, dependency) ||
                     (dependency.serial == 0 && is_same_step &&
                      smi_handle_find(state->handles, dependency.tensor));
        if (holds && !note(state, severed, dependency))
            return false;
    }
    return true;
}

static bool note_own_dependencies(summarizing *state, smi_node *node) {
    if (node->flags & SMI_NODE_LEAF)
        return note_leaf(state, node);
    if (node->flags & SMI_NODE_SEVERED)
        return note_summary(state, node);
    /* Only another thread's temporary can have stayed tracked through a mark. */
    return node->serial > state->moment.mark_serial || note(state, node, (smi_dependency){0});
}

static uint32_t tracked_operands(const smi_node *node) {
    uint8_t kind = node->flags & (SMI_NODE_TRACKED | SMI_NODE_LEAF | SMI_NODE_SEVERED);
    return kind == SMI_NODE_TRACKED ? node->operand_count : 0;
}

static bool list_node(void *context, smi_node *node) {
    summarizing *state = context;
    if (!(node->flags & SMI_NODE_TRACKED))
        return true;
    node->position = (uint32_t)state->lists->order.count;
    return smi_vector_push(&state->lists->order, node) && note_own_dependencies(state, node);
}

/* Of another device's dependencies only the newest in each slot can be present. Without this, a sum
 * of the copies from every step would keep them all. */
static bool replaces(const smi_handles *handles, smi_dependency newer, smi_dependency older) {
    return is_foreign(handles, newer) ? slot_of(newer.tensor) == slot_of(older.tensor)
                                      : compare_dependencies(&newer, &older) == 0;
}

static void sort_dependencies(smi_summarizer *lists, const smi_handles *handles) {
    smi_dependency *all = lists->dependencies.items;
    size_t kept = 0;
    if (lists->dependencies.count > 0)
        qsort(all, lists->dependencies.count, sizeof *all, compare_dependencies);
    for (size_t i = 0; i < lists->dependencies.count; i++) {
        kept -= kept > 0 && replaces(handles, all[i], all[kept - 1]);
        all[kept++] = all[i];
    }
    lists->dependencies.count = kept;
}

static void fill_sets(summarizing *state) {
    for (size_t i = 0; i < state->lists->order.count; i++) {
        smi_node *node = state->lists->order.items[i];
        note_own_dependencies(state, node);
        uint64_t *set = set_of(state, node);
        /* A rule sends its gradient to its inputs, and none through its value. */
        for (uint32_t j = smi_has_rule(node) ? SMI_RULE_INPUT : 0; j < tracked_operands(node);
             j++) {
            const smi_node *operand = smi_node_operands(node)[j];
            for (size_t word = 0; operand->flags & SMI_NODE_TRACKED && word < state->words; word++)
                set[word] |= set_of(state, operand)[word];
        }
    }
}

static sm_status make_summary(const summarizing *state, const uint64_t *set, smi_summary **result) {
    size_t total = state->lists->dependencies.count, count = 0;
    for (size_t i = 0; i < total; i++)
        count += has_bit(set, bit_of(state, i));
    if (count == 0)
        return SM_OK;
    smi_summary *summary = *result = smi_summary_create(state->moment.step, count);
    if (!summary)
        return SM_ERROR_MEMORY;
    summary->is_of_copy = state->moment.is_copy;
    for (size_t i = 0; i < total; i++)
        if (has_bit(set, bit_of(state, i)))
            summary->dependencies[summary->count++] = state->lists->dependencies.items[i];
    return SM_OK;
}

static sm_status fill_roots(const summarizing *state) {
    for (size_t i = 0; i < state->lists->roots.count; i++) {
        smi_summary_root *root = &state->lists->roots.items[i];
        const uint64_t *set = set_of(state, root->node);
        root->is_intact = has_bit(set, INTACT_BIT);
        /* Neighbours, such as the gradients of one loss, mostly have the same. */
        if (i == 0 || memcmp(set, set_of(state, root[-1].node), state->words * sizeof *set) != 0)
            SMI_TRY(make_summary(state, set, &root->summary));
        else if ((root->summary = root[-1].summary))
            root->summary->references++;
    }
    return SM_OK;
}

sm_status smi_summarize(smi_summarizer *summarizer, smi_handles *handles,
                        smi_summary_moment moment) {
    summarizing state = {summarizer, handles, moment};
    uint64_t visit = ++handles->nodes->last_visit;
    summarizer->order.count = summarizer->dependencies.count = 0;
    for (size_t i = 0; i < summarizer->roots.count; i++)
        if (!smi_node_walk(&summarizer->stack, visit, summarizer->roots.items[i].node,
                           (smi_node_walk_steps){tracked_operands, list_node}, &state))
            return SM_ERROR_MEMORY;
    if (summarizer->dependencies.count == 0)
        return SM_OK;

    sort_dependencies(summarizer, handles);
    size_t count = summarizer->dependencies.count, nodes = summarizer->order.count;
    state.words = SMI_MIN((FIRST_DEPENDENCY_BIT + count + 63) / 64, MOST_WORDS / nodes + 1);
    size_t bits = 64 * state.words - FIRST_DEPENDENCY_BIT;
    state.dependencies_per_bit = (count + bits - 1) / bits;
    state.sets = smi_allocate_zeroed(nodes * state.words, sizeof *state.sets);
    if (!state.sets)
        return SM_ERROR_MEMORY;
    fill_sets(&state);
    sm_status status = fill_roots(&state);
    smi_free(state.sets);
    return status;
}

void smi_summarizer_clear(smi_summarizer *summarizer) {
    for (size_t i = 0; i < summarizer->roots.count; i++)
        smi_summary_release(summarizer->roots.items[i].summary);
    summarizer->roots.count = 0;
}

void smi_summarizer_free(smi_summarizer *summarizer) {
    smi_vector_free(&summarizer->roots);
    smi_vector_free(&summarizer->stack);
    smi_vector_free(&summarizer->order);
    smi_vector_free(&summarizer->dependencies);
}
