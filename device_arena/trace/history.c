/* Ending the history of live tensors, and the log of what reads have dropped. */
#include "device_arena/trace/history.h"

#include <stdlib.h>
#include <string.h>

/* 4 MiB of them. A value that was read longer ago counts as one from an earlier step. */
enum { REMEMBERED_USES = 1 << 17 };

void smi_history_free(smi_history *history) {
    smi_summarizer_free(&history->summarizer);
    smi_vector_free(&history->dropped_uses);
}

/* ---- Reads ---- */

static bool passes_gradients(const smi_node *node) {
    return !(node->flags & (SMI_NODE_TRACKED | SMI_NODE_BARRIER));
}

static bool log_operands(smi_history *history, const smi_node *user) {
    for (uint32_t i = 0; i < user->operand_count; i++)
        if (!smi_vector_push(&history->dropped_uses,
                             ((smi_edge){user->serial, smi_node_operands(user)[i]->serial})))
            return false;
    return true;
}

/* The graph has no aliases, so they are found from their users. */
static bool log_node(smi_history *history, const smi_node *node) {
    bool is_logged = log_operands(history, node);
    for (uint32_t i = 0; i < node->operand_count; i++)
        for (const smi_node *alias = smi_node_operands(node)[i];
             is_logged && alias->op == SMI_OP_ALIAS && passes_gradients(alias);
             alias = smi_node_operands(alias)[0])
            is_logged = log_operands(history, alias);
    return is_logged;
}

sm_status smi_history_log_uses(smi_history *history, const smi_flattener *flattener) {
    size_t count = history->dropped_uses.count;
    if (count > 2 * (size_t)REMEMBERED_USES) {
        smi_edge *uses = history->dropped_uses.items;
        memmove(uses, uses + count - REMEMBERED_USES, REMEMBERED_USES * sizeof *uses);
        history->dropped_uses.count = REMEMBERED_USES;
    }
    for (size_t position = 0; position < flattener->nodes.count; position++) {
        const smi_node *node = flattener->nodes.items[position];
        if (!node->value && passes_gradients(node) && !log_node(history, node))
            return SM_ERROR_MEMORY;
    }
    return SM_OK;
}

typedef struct {
    smi_edge use;
    bool is_reached; /* on the first of a user's: the user is */
} searched_use;

static int compare_users(const void *left, const void *right) {
    const searched_use *a = left, *b = right;
    return (a->use.user < b->use.user) - (a->use.user > b->use.user);
}

static void reach_user(searched_use *uses, size_t count, uint64_t serial) {
    size_t low = 0;
    for (size_t high = count; low < high;) {
        size_t middle = (low + high) / 2;
        if (uses[middle].use.user > serial)
            low = middle + 1;
        else
            high = middle;
    }
    if (low < count && uses[low].use.user == serial)
        uses[low].is_reached = true;
}

/* Operands are older than their users, so one pass from the newest user reaches all. */
sm_status smi_history_visit_uses(const smi_history *history, size_t count, const uint64_t *serials,
                                 smi_use_visitor *visit, void *context) {
    size_t total = history->dropped_uses.count;
    if (count == 0 || total == 0)
        return SM_OK;
    searched_use *uses = smi_allocate(total, sizeof *uses);
    if (!uses)
        return SM_ERROR_MEMORY;
    for (size_t i = 0; i < total; i++)
        uses[i] = (searched_use){history->dropped_uses.items[i], false};
    qsort(uses, total, sizeof *uses, compare_users);
    for (size_t i = 0; i < count; i++)
        reach_user(uses, total, serials[i]);
    uint64_t reached = 0;
    for (size_t i = 0; i < total; i++) {
        if (uses[i].is_reached)
            reached = uses[i].use.user;
        if (uses[i].use.user == reached) {
            visit(context, uses[i].use.user, uses[i].use.operand);
            reach_user(uses, total, uses[i].use.operand);
        }
    }
    smi_free(uses);
    return SM_OK;
}

/* ---- Severing ---- */

static bool has_tracked_history(const smi_node *node) {
    return (node->flags & (SMI_NODE_TRACKED | SMI_NODE_SEVERED)) == SMI_NODE_TRACKED;
}

static bool add_root(smi_history *history, smi_node *node, uint64_t tensor) {
    return smi_vector_push(&history->summarizer.roots, ((smi_summary_root){node, tensor}));
}

/* A severed alias of a root's value. Even an empty summary hides the value's own history. */
static smi_node *make_alias(smi_handles *handles, smi_summary_root *root, uint64_t step) {
    if (!root->summary)
        root->summary = smi_summary_create(step, 0);
    return root->summary
               ? smi_summary_node(handles->nodes, root->summary, smi_node_resolve(root->node))
               : NULL;
}

/* Another thread's temporary still stands for this node. It stays tracked, so that a gradient
 * through it fails. */
static bool stays_tracked(const smi_node *node) {
    return node->temporaries > 0 && node->flags & SMI_NODE_TRACKED;
}

/* Each root's node becomes the alias that its tensor is to get, or NULL. */
sm_status smi_history_prepare_mark(smi_history *history, smi_handles *handles,
                                   smi_summary_moment moment) {
    smi_summarizer *summarizer = &history->summarizer;
    sm_status status = SM_OK;
    for (smi_handle *live = NULL; status == SM_OK && (live = smi_handle_next_live(handles, live));)
        if (!live->watched && has_tracked_history(live->node) &&
            !add_root(history, live->node, smi_handle_id(handles, live)))
            status = SM_ERROR_MEMORY;
    if (status == SM_OK)
        status = smi_summarize(summarizer, handles, moment);
    for (size_t i = 0; i < summarizer->roots.count; i++) {
        smi_summary_root *root = &summarizer->roots.items[i];
        bool needs_alias = status == SM_OK && root->summary;
        root->node = needs_alias ? make_alias(handles, root, moment.step) : NULL;
        if (needs_alias && !root->node)
            status = SM_ERROR_MEMORY;
    }
    return status;
}

/* Makes a live tensor, which has a value by now, a constant to the next step's gradients. */
static void end_history(smi_handles *handles, smi_handle *live) {
    smi_node *node = smi_node_resolve(live->node);
    live->was_used_unwatched |= live->watched
                                    ? smi_node_attributes(live->node)[SMI_LEAF_WATCHED] != 0
                                    : live->used_serial == live->node->serial;
    bool is_hidden = stays_tracked(node);
    node->flags &= (uint8_t) ~((is_hidden ? 0 : SMI_NODE_TRACKED) | SMI_NODE_USED);
    smi_node_drop_history(handles->nodes, node);
    bool keeps_alias = live->watched || is_hidden ||
                       (live->node->flags & SMI_NODE_SEVERED &&
                        smi_summary_has_present(handles, smi_summary_of(live->node)));
    if (live->node != node && !keeps_alias)
        smi_handle_set_node(handles, live, node);
    if (live->fallback && smi_node_is_computed(node))
        smi_handle_set_fallback(handles, live, NULL, live->version);
    live->used_serial = 0;
}

void smi_history_finish_mark(smi_history *history, smi_handles *handles, bool is_cut) {
    for (size_t i = 0; i < history->summarizer.roots.count; i++) {
        const smi_summary_root *root = &history->summarizer.roots.items[i];
        if (root->node && is_cut)
            smi_handle_set_node(handles, smi_handle_find(handles, root->tensor), root->node);
        if (root->node)
            smi_node_release(handles->nodes, root->node);
    }
    smi_summarizer_clear(&history->summarizer);
    if (!is_cut)
        return;
    for (smi_handle *live = NULL; (live = smi_handle_next_live(handles, live));)
        end_history(handles, live);
    history->dropped_uses.count = 0;
}

sm_status smi_history_summarize_copy(smi_history *history, smi_handles *handles, smi_node *node,
                                     smi_summary_moment moment, smi_summary **summary) {
    *summary = NULL;
    if (!(node->flags & SMI_NODE_TRACKED))
        return SM_OK;
    if (!add_root(history, node, 0))
        return SM_ERROR_MEMORY;
    sm_status status = smi_summarize(&history->summarizer, handles, moment);
    *summary = history->summarizer.roots.items[0].summary;
    history->summarizer.roots.count = 0;
    return status;
}

static bool has_history_to_sever(const smi_node *node) {
    return has_tracked_history(node) && node->operand_count > 0 && !smi_node_has_marker(node);
}

static bool has_alias_to_sever(const smi_handle *live) {
    return live->node->op == SMI_OP_ALIAS && !live->watched && has_tracked_history(live->node) &&
           !smi_node_is_placeholder(live->node);
}

/* Lists each live tensor's node, and the tensor too if it stands on an alias of that. */
static bool list_spent_candidates(smi_history *history, smi_handles *handles) {
    for (smi_handle *live = NULL; (live = smi_handle_next_unsettled(handles, live));) {
        smi_node *node = smi_node_resolve(live->node);
        if (live->watched && node->references == 1) /* no gradient passes the leaf that holds it */
            smi_node_drop_history(handles->nodes, node);
        if (has_history_to_sever(node) && !add_root(history, node, 0))
            return false;
        if (has_alias_to_sever(live) &&
            !add_root(history, live->node, smi_handle_id(handles, live)))
            return false;
    }
    return true;
}

/* The node may have other holders than live tensors, and each of them must find the summary. */
static void replace_operands(smi_handles *handles, const smi_summary_root *root) {
    smi_node *node = root->node;
    smi_node *marker = root->summary ? smi_summary_node(handles->nodes, root->summary, NULL) : NULL;
    if (root->summary && !marker)
        return;
    smi_node_drop_history(handles->nodes, node);
    if (marker)
        ((smi_node **)smi_node_operands(node))[node->operand_count++] = marker;
    else
        node->flags &= (uint8_t)~SMI_NODE_TRACKED;
}

static void replace_alias(smi_handles *handles, smi_summary_root *root, uint64_t step) {
    smi_node *node = smi_node_resolve(root->node);
    node = root->summary || node->flags & SMI_NODE_TRACKED ? make_alias(handles, root, step)
                                                           : smi_node_retain(node);
    if (node) {
        smi_handle_set_node(handles, smi_handle_find(handles, root->tensor), node);
        smi_node_release(handles->nodes, node);
    }
}

/* Severing changes a tensor's node once. One that has changed more often is likely to again. */
static bool can_settle(const smi_handle *live) {
    const smi_node *node = smi_node_resolve(live->node);
    return node->value && !live->watched && live->version <= 1 && !has_history_to_sever(node) &&
           !has_alias_to_sever(live);
}

static void settle_tensors(smi_handles *handles) {
    for (smi_handle *live = smi_handle_next_unsettled(handles, NULL), *next; live; live = next) {
        next = smi_handle_next_unsettled(handles, live);
        if (can_settle(live))
            smi_handle_settle(handles, live);
    }
}

void smi_history_sever_spent(smi_history *history, smi_handles *handles,
                             smi_summary_moment moment) {
    smi_summarizer *summarizer = &history->summarizer;
    bool is_summarized = list_spent_candidates(history, handles) &&
                         smi_summarize(summarizer, handles, moment) == SM_OK;
    for (size_t i = 0; is_summarized && i < summarizer->roots.count; i++) {
        smi_summary_root *root = &summarizer->roots.items[i];
        if (!root->is_intact && root->tensor)
            replace_alias(handles, root, moment.step);
        else if (!root->is_intact)
            replace_operands(handles, root);
    }
    smi_summarizer_clear(summarizer);
    settle_tensors(handles);
}
