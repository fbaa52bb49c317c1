/* Reverse mode: sm_grad and sm_vjp.
 *
 * 1. The inputs' leaves go on the tape as requested.
 * 2. A depth-first walk from the outputs over tracked nodes lists those that lead to a requested
 *    leaf, each after its operands. It stops at leaves, barriers and values of earlier steps,
 *    where wholeness.h checks that nothing is being left out.
 * 3. That list is taken backwards. Each node's rule passes its gradient on to its wanted operands.
 *
 * Every order comes from the walk and none from the nodes' serials, so the graph that results does
 * not depend on the order in which a C compiler evaluated the user's arguments.
 */
#include "base/limits.h"
#include "ir/decompose.h"
#include "tensor/gradient/custom.h"
#include "tensor/gradient/nested.h"
#include "tensor/gradient/wholeness.h"

#include <stepmark/gradient.h>

typedef struct {
    smi_node *node;
    uint32_t next_operand;
    bool wanted;
} walk_frame;

typedef struct {
    smi_call call;
    smi_tape tape;
    smi_gradient_request request;
    smi_node **seeds, **results; /* one allocation with the request's outputs and leaves */
    uint64_t outside_serial;     /* for a body: nodes up to this one are its edge, or lie beyond */
    bool has_calls;              /* or is inside one */
    SMI_VECTOR(walk_frame) stack;
    SMI_VECTOR(uint32_t) order; /* entries of the tape */
} reversal;

static bool is_sound(const reversal *pass) {
    return pass->call.builder.status == SM_OK;
}

static void free_pass(reversal *pass) {
    smi_tape_free(&pass->tape);
    smi_vector_free(&pass->stack);
    smi_vector_free(&pass->order);
}

static void push(reversal *pass, smi_node *node, uint32_t first_operand) {
    if (!smi_vector_push(&pass->stack, (walk_frame){node, first_operand, false}))
        smi_build_try(&pass->call.builder, SM_ERROR_MEMORY);
}

/* Meets a node. Returns whether it is wanted, which a node that is pushed here tells its user
 * later. */
static bool reach(reversal *pass, smi_node *node) {
    if (node->serial <= pass->outside_serial)
        return smi_tape_find(&pass->tape, node) != NULL;
    if (!(node->flags & SMI_NODE_TRACKED))
        return false;
    smi_tape_entry *entry = smi_tape_enter(&pass->tape, node);
    if (!entry)
        return false;
    if (!entry->reached) {
        entry->reached = true;
        if (smi_has_history(&pass->call, node))
            push(pass, node, smi_has_rule(node) ? SMI_RULE_INPUT : 0);
        else
            smi_check_end_of_history(&pass->request, node);
    }
    return entry->wanted;
}

typedef struct {
    smi_origin *before, *made;
} origin_change;

/* Makes the builder trace in a node's name scope and at its source line, if it has either, but
 * without its metadata, which is about that node alone. */
static origin_change enter_origin(smi_builder *builder, const smi_node *node) {
    origin_change change = {builder->origin, NULL};
    smi_origin *forward = node->origin;
    if (forward && forward->slot_count == 0)
        builder->origin = forward;
    else if (forward && (*forward->scope || *forward->file) && builder->status == SM_OK)
        builder->status =
            smi_origin_create(forward->scope, forward->file, forward->line, &change.made);
    if (change.made)
        builder->origin = change.made;
    return change;
}

static void leave_origin(smi_builder *builder, origin_change change) {
    builder->origin = change.before;
    if (change.made)
        smi_origin_release(change.made);
}

/* Swaps a composite that has no rule for what is wanted of it for its decomposition. If it is a
 * tuple, each of its results is swapped, and no gradient comes to the tuple itself. */
static void decompose(reversal *pass, smi_node *node) {
    smi_builder *builder = &pass->call.builder;
    if (!smi_backward_needs_decomposition(&(smi_backward){builder, node, NULL, &pass->tape}))
        return;
    uint32_t result_count = smi_node_result_count(node), count = SMI_MAX(result_count, 1);
    smi_node **values = smi_build_allocate(builder, count, sizeof(smi_node *));
    if (!values)
        return;
    bool no_gradient = builder->no_gradient;
    builder->no_gradient = false;
    origin_change change = enter_origin(builder, node);
    smi_decompose(builder, node, values);
    leave_origin(builder, change);
    builder->no_gradient = no_gradient;
    for (uint32_t index = 0; index < count; index++) {
        smi_node *swapped = result_count ? smi_node_result_slots(node)[index].node : node;
        smi_tape_entry *entry = swapped ? smi_tape_enter(&pass->tape, swapped) : NULL;
        if (entry)
            entry->decomposition = values[index];
    }
    smi_free(values);
}

/* Ends the frame of a wanted node, unless its decomposition has to be walked first. */
static void finish_wanted(reversal *pass, smi_node *node) {
    smi_tape_entry *entry = smi_tape_find(&pass->tape, node);
    uint32_t number = (uint32_t)(entry - pass->tape.entries.items);
    if (!entry->expanded) {
        entry->expanded = true;
        decompose(pass, node);
        entry = &pass->tape.entries.items[number];
        if (entry->decomposition) {
            reach(pass, entry->decomposition);
            return;
        }
    }
    entry->wanted = true;
    pass->has_calls |= node->op == SMI_OP_CALL;
    if (!smi_vector_push(&pass->order, number))
        smi_build_try(&pass->call.builder, SM_ERROR_MEMORY);
    if (--pass->stack.count > 0)
        pass->stack.items[pass->stack.count - 1].wanted = true;
}

static void walk(reversal *pass, smi_node *output) {
    reach(pass, output);
    while (pass->stack.count > 0 && is_sound(pass)) {
        size_t top = pass->stack.count - 1;
        walk_frame *frame = &pass->stack.items[top];
        if (frame->next_operand < frame->node->operand_count) {
            if (reach(pass, smi_node_operands(frame->node)[frame->next_operand++]))
                pass->stack.items[top].wanted = true;
        } else if (frame->wanted) {
            finish_wanted(pass, frame->node);
        } else {
            pass->stack.count--;
        }
    }
}

static void apply_rule(const smi_backward *backward) {
    origin_change change = enter_origin(backward->builder, backward->node);
    if (smi_has_rule(backward->node))
        smi_backward_composition(backward);
    else
        smi_backward_primitive(backward);
    leave_origin(backward->builder, change);
}

static void add_if_wanted(reversal *pass, const smi_node *node, smi_node *gradient) {
    smi_tape_entry *entry = smi_tape_find(&pass->tape, node);
    if (entry && entry->wanted)
        smi_tape_add(&pass->tape, entry, gradient);
}

static smi_region_reversal reverse_region;

static void apply_call_rule(reversal *pass, const smi_backward *backward) {
    origin_change change = enter_origin(backward->builder, backward->node);
    smi_backward_call(&pass->call, backward, reverse_region);
    leave_origin(backward->builder, change);
}

/* The walk reaches every operand of a call, also one that only an unused result needs. To tell such
 * an input from one whose gradient is zero, use is passed on beside gradients. A call passes it on
 * as a gradient of zeros. */
static void pass_use_on(reversal *pass, const smi_tape_entry *entry) {
    const smi_node *node = entry->node;
    if (entry->gradient ? node->op == SMI_OP_CALL : !entry->used)
        return;
    for (uint32_t index = smi_has_rule(node) ? SMI_RULE_INPUT : 0; index < node->operand_count;
         index++) {
        smi_tape_entry *operand = smi_tape_find(&pass->tape, smi_node_operands(node)[index]);
        if (operand)
            operand->used = true;
    }
}

/* The gradient of an input, or NULL if the outputs do not use it. */
static smi_node *gradient_of(reversal *pass, const smi_node *input) {
    smi_tape_entry *entry = smi_tape_find(&pass->tape, input);
    smi_node *total = smi_tape_total(&pass->tape, entry);
    bool is_used = pass->has_calls ? entry->used : entry->reached;
    return total || !is_used ? total : smi_constant_like(&pass->call.builder, input, 0);
}

static void propagate(reversal *pass) {
    smi_builder *builder = &pass->call.builder;
    for (size_t index = 0; index < pass->request.output_count; index++)
        add_if_wanted(pass, pass->request.outputs[index], pass->seeds[index]);
    for (size_t index = pass->order.count; index-- > 0 && is_sound(pass);) {
        smi_tape_entry *entry = &pass->tape.entries.items[pass->order.items[index]];
        smi_backward backward = {builder, entry->node, smi_tape_total(&pass->tape, entry),
                                 &pass->tape};
        if (pass->has_calls)
            pass_use_on(pass, entry);
        if (!backward.gradient)
            continue;
        if (entry->node->operand_count == 0)
            smi_build_fail(builder, SM_ERROR_GRADIENT, "history was dropped while a rule ran");
        else if (entry->decomposition)
            add_if_wanted(pass, entry->decomposition, backward.gradient);
        else if (smi_has_user_rule(entry->node))
            smi_backward_user(&pass->call, &backward);
        else if (entry->node->op == SMI_OP_CALL)
            apply_call_rule(pass, &backward);
        else
            apply_rule(&backward);
    }
}

/* A pass of its own, inside the pass whose call it borrows. */
static void reverse_region(smi_call *call, const smi_region *region, smi_node *const *seeds,
                           size_t count, smi_node **gradients) {
    reversal pass = {.call = *call,
                     .request = {&pass.call, &pass.tape, "a result", region->result_count,
                                 .outputs = (smi_node **)region->results},
                     .seeds = (smi_node **)seeds,
                     .outside_serial = region->outside_serial,
                     .has_calls = true};
    pass.tape.builder = &pass.call.builder;
    for (size_t index = 0; index < count; index++) {
        smi_tape_entry *entry =
            gradients[index] ? smi_tape_enter(&pass.tape, gradients[index]) : NULL;
        if (entry)
            entry->wanted = true;
    }
    for (size_t index = 0; index < pass.request.output_count && is_sound(&pass); index++)
        walk(&pass, pass.request.outputs[index]);
    if (is_sound(&pass))
        propagate(&pass);
    for (size_t index = 0; index < count && is_sound(&pass); index++)
        if (gradients[index])
            gradients[index] = gradient_of(&pass, gradients[index]);
    free_pass(&pass);
    *call = pass.call;
}

static void collect_results(reversal *pass) {
    smi_builder *builder = &pass->call.builder;
    for (size_t index = 0; index < pass->request.input_count && is_sound(pass); index++) {
        smi_node *gradient = gradient_of(pass, pass->request.leaves[index]);
        pass->results[index] =
            gradient ? gradient : smi_constant_like(builder, pass->request.leaves[index], 0);
        /* An optimizer leaves such an input alone, where a gradient of zeros would decay it. */
        if (!gradient && pass->results[index])
            pass->results[index]->flags |= SMI_NODE_UNREACHED;
    }
}

static void request_inputs(reversal *pass, const sm_tensor *inputs) {
    if (pass->request.input_count > 0 &&
        !smi_call_operands(&pass->call, pass->request.input_count, inputs, pass->request.leaves))
        return;
    for (size_t index = 0; index < pass->request.input_count && is_sound(pass); index++) {
        smi_node *leaf = pass->request.leaves[index];
        if (!smi_call_is_watched(&pass->call, inputs[index]))
            smi_build_fail(&pass->call.builder, SM_ERROR_GRADIENT,
                           "input %zu (%s) is not watched; call sm_watch before using it", index,
                           smi_type_name(smi_node_type(leaf)).text);
        smi_tape_entry *entry = smi_tape_enter(&pass->tape, leaf);
        if (entry)
            entry->requested = entry->wanted = true;
    }
}

/* Begins the call, and finds the outputs' nodes. False after a failure. */
static bool begin(reversal *pass, const char *name, const sm_tensor *outputs,
                  const sm_tensor *gradients) {
    smi_builder *builder = pass->tape.builder = smi_call_begin(&pass->call, name);
    if (pass->request.output_count == 0)
        return smi_build_fail(builder, SM_ERROR_ARGUMENT, "expected at least one output");
    if (pass->request.output_count > SMI_MAX_HANDLES || pass->request.input_count > SMI_MAX_HANDLES)
        return smi_build_fail(builder, SM_ERROR_LIMIT, "more than %d tensors", SMI_MAX_HANDLES);
    if (!gradients && pass->request.input_count > 0)
        return smi_build_fail(builder, SM_ERROR_ARGUMENT, "gradients is NULL");
    pass->request.outputs =
        smi_build_allocate(builder, 2 * (pass->request.output_count + pass->request.input_count),
                           sizeof *pass->request.outputs);
    if (!pass->request.outputs)
        return false;
    pass->seeds = pass->request.outputs + pass->request.output_count;
    pass->request.leaves = pass->seeds + pass->request.output_count;
    pass->results = pass->request.leaves + pass->request.input_count;
    if (!smi_call_operands(&pass->call, pass->request.output_count, outputs, pass->request.outputs))
        return false;
    for (size_t index = 0; index < pass->request.output_count; index++)
        smi_check_output(&pass->request, pass->request.outputs[index]);
    return is_sound(pass);
}

static void differentiate(reversal *pass, const sm_tensor *outputs, const sm_tensor *inputs) {
    const smi_gradient_request *request = &pass->request;
    uint64_t serial_before = request->output_count > 0 ? pass->call.builder.pool->last_serial : 0;
    request_inputs(pass, inputs);
    for (size_t index = 0; index < pass->request.output_count && is_sound(pass); index++)
        walk(pass, pass->request.outputs[index]);
    if (is_sound(pass))
        smi_check_late_watches(&pass->request);
    if (is_sound(pass))
        propagate(pass);
    collect_results(pass);
    if (is_sound(pass) && request->output_count > 0 && request->input_count > 0)
        smi_call_note_gradient(&pass->call, serial_before, outputs[0], request->outputs[0],
                               request->has_other_leaf ? NULL : request->leaves[0]);
}

static sm_status end(reversal *pass, sm_tensor *gradients) {
    free_pass(pass);
    size_t count = pass->request.input_count <= SMI_MAX_HANDLES ? pass->request.input_count : 0;
    sm_status status = smi_call_return_all(&pass->call, count, pass->results, gradients);
    smi_free(pass->request.outputs);
    return status;
}

sm_status sm_grad(sm_tensor loss, size_t count, const sm_tensor *inputs, sm_tensor *gradients) {
    reversal pass = {.request = {&pass.call, &pass.tape, "the loss", 1, count}};
    if (begin(&pass, "grad", &loss, gradients)) {
        smi_builder *builder = &pass.call.builder;
        if (smi_node_size(pass.request.outputs[0]) != 1)
            smi_build_fail(builder, SM_ERROR_SHAPE, "the loss must have one element, got %s",
                           smi_type_name(smi_node_type(pass.request.outputs[0])).text);
        pass.seeds[0] = smi_constant_like(builder, pass.request.outputs[0], 1);
        differentiate(&pass, &loss, inputs);
    }
    return end(&pass, gradients);
}

/* Checks each seed against its output. The builder's alias then keeps it, whatever a user's rule
 * does to its handle. */
static void adopt_seeds(reversal *pass) {
    smi_builder *builder = &pass->call.builder;
    for (size_t index = 0; index < pass->request.output_count && is_sound(pass); index++) {
        smi_type type = smi_node_type(pass->request.outputs[index]);
        smi_type given = smi_node_type(pass->seeds[index]);
        if (!smi_same_type(given, type))
            smi_build_fail(builder, given.dtype == type.dtype ? SM_ERROR_SHAPE : SM_ERROR_DTYPE,
                           "output %zu is %s, but its gradient is %s", index,
                           smi_type_name(type).text, smi_type_name(given).text);
        else
            pass->seeds[index] =
                smi_build(builder, SMI_OP_ALIAS, type, 1, &pass->seeds[index], 0, NULL);
    }
}

sm_status sm_vjp(size_t output_count, const sm_tensor *outputs, const sm_tensor *output_gradients,
                 size_t count, const sm_tensor *inputs, sm_tensor *gradients) {
    reversal pass = {.request = {&pass.call, &pass.tape, "an output", output_count, count}};
    if (begin(&pass, "vjp", outputs, gradients) &&
        smi_call_operands(&pass.call, output_count, output_gradients, pass.seeds)) {
        adopt_seeds(&pass);
        differentiate(&pass, outputs, inputs);
    }
    return end(&pass, gradients);
}
