/* The checks that keep a gradient from being silently partial. */
#include "tensor/gradient/wholeness.h"

#include <stdlib.h>

#define CURE_OF_MARK                                                                               \
    "Take the gradient before the mark; or, to treat a value from before it as a constant, as "    \
    "truncated back-propagation does, pass that value through stop_gradient"

static bool is_sound(const smi_gradient_request *request) {
    return request->call->builder.status == SM_OK;
}

bool smi_has_history(const smi_call *call, const smi_node *node) {
    return !(node->flags & (SMI_NODE_BARRIER | SMI_NODE_LEAF | SMI_NODE_SEVERED)) &&
           node->operand_count > 0 && node->serial > smi_call_mark_serial(call);
}

/* The present leaf of the tensor that a leaf was made for, or NULL if that is no longer watched. */
static smi_node *present_leaf(const smi_gradient_request *request, const smi_node *leaf) {
    return smi_call_leaf_of(request->call, (uint64_t)smi_node_attributes(leaf)[SMI_LEAF_OWNER]);
}

static bool is_requested(const smi_gradient_request *request, const smi_node *leaf) {
    const smi_tape_entry *entry = smi_tape_find(request->tape, leaf);
    return entry && entry->requested;
}

typedef enum { REPLACED, WATCHED_LATE, WATCHED_AFTER_MARK, BEHIND_MARK, BEHIND_COPY } cause;

static SMI_COLD void refuse(const smi_gradient_request *request, const smi_node *leaf, cause why) {
    size_t index = 0;
    while (request->leaves[index] != leaf)
        index++;
    smi_builder *builder = &request->call->builder;
    smi_type_text type = smi_type_name(smi_node_type(leaf));
    switch (why) {
    case REPLACED:
        smi_build_fail(builder, SM_ERROR_GRADIENT,
                       "input %zu (%s) was assigned or watched again after %s used it. Take the "
                       "gradient before the update, and pass state that is carried past an update "
                       "through stop_gradient",
                       index, type.text, request->subject);
        break;
    case WATCHED_LATE:
        smi_build_fail(builder, SM_ERROR_GRADIENT,
                       "input %zu (%s) was watched after %s used it. Watch it before its first use",
                       index, type.text, request->subject);
        break;
    case WATCHED_AFTER_MARK:
        smi_build_fail(builder, SM_ERROR_GRADIENT,
                       "%s depends on no watched tensor, and input %zu (%s) was watched after an "
                       "earlier step used it. Watch it before its first use, and take the gradient "
                       "before the mark",
                       request->subject, index, type.text);
        break;
    case BEHIND_MARK:
        smi_build_fail(builder, SM_ERROR_GRADIENT,
                       "%s depends on input %zu (%s) through a value whose history ended at a "
                       "mark, which a replayed step or another thread may have made. " CURE_OF_MARK,
                       request->subject, index, type.text);
        break;
    case BEHIND_COPY:
        smi_build_fail(builder, SM_ERROR_GRADIENT,
                       "%s depends on input %zu (%s) through a copy to another device, which no "
                       "gradient crosses. Stay on one device, or copy the result of stop_gradient",
                       request->subject, index, type.text);
        break;
    }
}

void smi_check_output(const smi_gradient_request *request, smi_node *output) {
    smi_builder *builder = &request->call->builder;
    smi_call_note_loss(request->call, output);
    if (!smi_dtype_in((sm_dtype)output->dtype, SMI_FLOAT))
        smi_build_fail(builder, SM_ERROR_DTYPE, "%s must be a float, got %s", request->subject,
                       smi_type_name(smi_node_type(output)).text);
    else if ((output->flags & SMI_NODE_LEAF) && present_leaf(request, output) == output)
        return;
    else if (output->serial <= smi_call_mark_serial(request->call))
        smi_build_fail(builder, SM_ERROR_GRADIENT,
                       "%s is from an earlier step, and its history ended at the mark. Take the "
                       "gradient before the mark",
                       request->subject);
    else if ((output->flags & SMI_NODE_BARRIER) && output->op != SMI_OP_ALIAS)
        smi_build_fail(builder, SM_ERROR_GRADIENT,
                       "%s was made in a no-gradient scope. Trace it outside the scope",
                       request->subject);
}

/* ---- Where the walk stops ---- */

static SMI_COLD void refuse_other_thread(const smi_gradient_request *request) {
    smi_build_fail(&request->call->builder, SM_ERROR_GRADIENT,
                   "another thread marked the step while %s was traced, which ended its history. "
                   "Give each stepping thread a device of its own, such as cpu:1",
                   request->subject);
}

static void check_severance(void *context, const smi_node *leaf, smi_severance why) {
    const smi_gradient_request *request = context;
    if (leaf && !is_requested(request, leaf))
        return;
    switch (why) {
    case SMI_SEVERED_BY_MARK: refuse(request, leaf, BEHIND_MARK); break;
    case SMI_SEVERED_BY_COPY: refuse(request, leaf, BEHIND_COPY); break;
    case SMI_SEVERED_AFTER_UPDATE: refuse(request, leaf, REPLACED); break;
    case SMI_SEVERED_BY_OTHER_THREAD: refuse_other_thread(request); break;
    }
}

static void check_leaf(smi_gradient_request *request, const smi_node *leaf) {
    const smi_node *present = present_leaf(request, leaf);
    if (present == leaf)
        request->has_other_leaf |= !is_requested(request, leaf);
    else if (present && is_requested(request, present))
        refuse(request, present, REPLACED);
}

void smi_check_end_of_history(smi_gradient_request *request, const smi_node *node) {
    if (node->flags & SMI_NODE_LEAF)
        check_leaf(request, node);
    else if (node->flags & SMI_NODE_SEVERED)
        smi_call_visit_severed(request->call, node, check_severance, request);
    /* A mark ends its own thread's temporaries, and severs every live tensor. */
    else if (node->serial <= smi_call_mark_serial(request->call))
        refuse_other_thread(request);
}

/* ---- Uses from before a watch ----
 *
 * They are not tracked, so finding them takes a search of all the history, and of what reads have
 * dropped of it. Only an input that was used and then watched in this step needs that.
 *
 * A mark keeps no record of them, which would slow every step that takes no gradient. So for a use
 * in an earlier step, the search only refuses outputs that have no gradient at all. */

typedef struct {
    uint64_t used_as; /* the serial of the node that the tensor had then */
    const smi_node *leaf;
} late_watch;

typedef struct {
    const smi_gradient_request *request;
    SMI_VECTOR(late_watch) watches; /* sorted */
    SMI_VECTOR(smi_node *) stack;
    SMI_VECTOR(uint64_t) dropped; /* the serials of nodes that have been read */
    smi_node *used_earlier;       /* the leaf of the oldest value that an earlier step used */
} search;

static int compare_watches(const void *left, const void *right) {
    const late_watch *a = left, *b = right;
    return (a->used_as > b->used_as) - (a->used_as < b->used_as);
}

static void check_use(void *context, uint64_t user, uint64_t operand) {
    const search *state = context;
    if (state->watches.count == 0)
        return;
    const late_watch *watch = bsearch(&(late_watch){.used_as = operand}, state->watches.items,
                                      state->watches.count, sizeof *watch, compare_watches);
    if (watch && user < watch->leaf->serial)
        refuse(state->request, watch->leaf, WATCHED_LATE);
}

static bool may_come_from(const smi_call *call, smi_node *node, smi_node *leaf) {
    const smi_node *value = smi_node_resolve(node);
    return !((node->flags | value->flags) & SMI_NODE_BARRIER) &&
           smi_ops[value->op].op_class != SMI_CLASS_LEAF &&
           value->serial > smi_node_resolve(leaf)->serial &&
           value->serial <= smi_call_mark_serial(call);
}

static void meet(search *state, smi_node *node) {
    smi_call *call = state->request->call;
    if (state->used_earlier && may_come_from(call, node, state->used_earlier))
        refuse(state->request, state->used_earlier, WATCHED_AFTER_MARK);
    bool has_history = smi_has_history(call, node);
    bool was_read = node->value && node->op != SMI_OP_INPUT && node->operand_count == 0 &&
                    node->serial > smi_call_mark_serial(call);
    smi_tape_entry *entry =
        has_history || was_read ? smi_tape_enter(state->request->tape, node) : NULL;
    if (!entry || entry->searched)
        return;
    entry->searched = true;
    if (has_history ? !smi_vector_push(&state->stack, node)
                    : !smi_vector_push(&state->dropped, node->serial))
        smi_build_try(&call->builder, SM_ERROR_MEMORY);
}

static void search_history(search *state) {
    const smi_gradient_request *request = state->request;
    if (state->watches.count > 0)
        qsort(state->watches.items, state->watches.count, sizeof(late_watch), compare_watches);
    for (size_t index = 0; index < request->output_count; index++)
        meet(state, request->outputs[index]);
    while (state->stack.count > 0 && is_sound(request)) {
        const smi_node *user = state->stack.items[--state->stack.count];
        for (size_t index = 0; index < user->operand_count; index++) {
            check_use(state, user->serial, smi_node_operands(user)[index]->serial);
            meet(state, smi_node_operands(user)[index]);
        }
    }
    if (is_sound(request))
        smi_call_visit_dropped(request->call, state->dropped.count, state->dropped.items, check_use,
                               state);
}

/* NULL if there is none, or if an output is tracked. */
static smi_node *oldest_used_earlier(const smi_gradient_request *request) {
    for (size_t index = 0; index < request->output_count; index++)
        if (request->outputs[index]->flags & SMI_NODE_TRACKED)
            return NULL;
    smi_node *oldest = NULL;
    for (size_t index = 0; index < request->input_count; index++) {
        smi_node *leaf = request->leaves[index];
        if (smi_call_was_used_unwatched(request->call, leaf) &&
            (!oldest || smi_node_resolve(leaf)->serial < smi_node_resolve(oldest)->serial))
            oldest = leaf;
    }
    return oldest;
}

void smi_check_late_watches(smi_gradient_request *request) {
    search state = {request, .used_earlier = oldest_used_earlier(request)};
    for (size_t index = 0; index < request->input_count && is_sound(request); index++) {
        const smi_node *leaf = request->leaves[index];
        late_watch watch = {(uint64_t)smi_node_attributes(leaf)[SMI_LEAF_WATCHED], leaf};
        if (watch.used_as && leaf->serial > smi_call_mark_serial(request->call) &&
            !smi_vector_push(&state.watches, watch))
            smi_build_try(&request->call->builder, SM_ERROR_MEMORY);
    }
    if ((state.watches.count > 0 || state.used_earlier) && is_sound(request))
        search_history(&state);
    smi_vector_free(&state.watches);
    smi_vector_free(&state.stack);
    smi_vector_free(&state.dropped);
}
