/* Outlining takes two walks. The first finds the region's edge, which is then given to a flattener
 * as inputs that it has already met. Its own walk, the second, therefore stops there. */
#include "ir/outline.h"

#include "ir/flatten.h"
#include "ir/retrace.h"

typedef struct {
    smi_builder *builder;
    const smi_region *region;
    smi_node_list *inputs;
    smi_node_list stack;
    smi_node_list draws; /* the region's own seeds and counters */
    smi_flattener flattener;
} outliner;

void smi_make_placeholders(smi_builder *builder, size_t count, smi_node **nodes) {
    int64_t after = builder->status == SM_OK ? (int64_t)builder->pool->last_serial : 0;
    for (size_t i = 0; i < count && builder->status == SM_OK; i++)
        nodes[i] = smi_build(builder, SMI_OP_ALIAS, smi_node_type(nodes[i]), 1, &nodes[i],
                             SMI_PLACEHOLDER_ATTRIBUTES, &after);
}

static void add(outliner *work, smi_node_list *list, smi_node *node) {
    if (!smi_vector_push(list, node))
        smi_build_try(work->builder, SM_ERROR_MEMORY);
}

static bool is_outside(const smi_region *region, smi_node *node) {
    if (node->op == SMI_OP_RESULT && !node->value)
        node = smi_node_operands(node)[0];
    /* The library's rule stays with its value, if a read has computed that. */
    if (node->op == SMI_OP_ALIAS && smi_gradient_is_named(smi_gradient_kind_of(node)))
        node = smi_node_resolve(node);
    return node->serial <= region->outside_serial || node->value ||
           node->flags & (SMI_NODE_LEAF | SMI_NODE_SEVERED) ||
           smi_op_is_argument((smi_op)node->op) || region->has_effect(node);
}

static smi_scalar_role role_of(const smi_node *node) {
    return node->op == SMI_OP_SCALAR && !node->value
               ? (smi_scalar_role)smi_node_attributes(node)[SMI_SCALAR_ROLE]
               : SMI_ROLE_USER;
}

static uint64_t bits_of(const smi_node *scalar) {
    return (uint64_t)smi_node_attributes(scalar)[SMI_SCALAR_BITS];
}

static void find_edge(outliner *work) {
    const smi_region *region = work->region;
    uint64_t visit = ++work->builder->pool->last_visit;
    for (size_t i = 0; i < region->placeholder_count; i++) {
        region->placeholders[i]->visit = visit;
        add(work, work->inputs, region->placeholders[i]);
    }
    for (size_t i = region->result_count; i-- > 0;)
        add(work, &work->stack, region->results[i]);
    while (work->stack.count > 0 && work->builder->status == SM_OK) {
        smi_node *node = work->stack.items[--work->stack.count];
        if (node->visit == visit)
            continue;
        node->visit = visit;
        if (is_outside(region, node)) {
            bool is_draw = node->serial > region->outside_serial && role_of(node) != SMI_ROLE_USER;
            add(work, is_draw ? &work->draws : work->inputs, node);
            continue;
        }
        bool has_rule = node->op == SMI_OP_ALIAS && smi_gradient_kind_of(node) != SMI_GRADIENT_STOP;
        for (uint32_t i = has_rule ? node->operand_count : smi_flatten_needed_operands(node);
             i-- > 0;)
            add(work, &work->stack, smi_node_operands(node)[i]);
    }
}

/* Makes an input of the earliest scalar of a role, from which the body computes the others. A seed
 * has no such relation to another, and gets an input of its own. NULL if there is none. */
static smi_node *add_first_of_role(outliner *work, smi_scalar_role role) {
    smi_node *first = NULL;
    for (size_t i = 0; i < work->draws.count; i++) {
        smi_node *node = work->draws.items[i];
        if (role_of(node) == role && (!first || node->serial < first->serial))
            first = node;
    }
    if (first)
        add(work, work->inputs, first);
    for (size_t i = 0; first && role != SMI_ROLE_RANDOM_COUNTER && i < work->draws.count; i++)
        if (role_of(work->draws.items[i]) == role &&
            bits_of(work->draws.items[i]) != bits_of(first))
            add(work, work->inputs, work->draws.items[i]);
    return first;
}

static void place_draws(outliner *work, smi_node *first) {
    for (size_t i = 0; first && i < work->draws.count; i++) {
        smi_node *node = work->draws.items[i], *value = first;
        if (role_of(node) != role_of(first) || node->visit == work->flattener.visit)
            continue;
        if (bits_of(node) != bits_of(first))
            value = smi_add(
                work->builder, first,
                smi_constant(work->builder, smi_node_type(first), bits_of(node) - bits_of(first)));
        if (!value)
            return;
        node->position = smi_flatten(&work->flattener, value);
        node->visit = work->flattener.visit;
    }
}

static smi_body *flatten(outliner *work) {
    smi_flattener *flattener = &work->flattener;
    smi_node *seed = add_first_of_role(work, SMI_ROLE_RANDOM_SEED);
    smi_node *dropout_seed = add_first_of_role(work, SMI_ROLE_DROPOUT_SEED);
    smi_node *counter = add_first_of_role(work, SMI_ROLE_RANDOM_COUNTER);
    smi_flatten_begin(flattener, work->builder->pool);
    for (size_t i = 0; i < work->inputs->count; i++)
        smi_flatten_as_input(flattener, work->inputs->items[i]);
    place_draws(work, seed);
    place_draws(work, dropout_seed);
    place_draws(work, counter);
    if (work->builder->status != SM_OK)
        return NULL;
    for (uint32_t i = 0; i < work->region->result_count; i++) {
        smi_node *result = work->region->results[i];
        smi_graph_write_output(&flattener->writer, smi_flatten(flattener, result));
        smi_flatten_output_alias(flattener, i, result);
    }
    smi_traced_graph traced;
    if (!smi_build_try(work->builder, smi_flatten_finish(flattener, &traced)))
        return NULL;
    /* Where the inputs came from is true of this use alone. */
    for (size_t i = 0; traced.origins && i < work->inputs->count; i++) {
        smi_origin_release(traced.origins[i]);
        traced.origins[i] = NULL;
    }
    smi_body *body;
    smi_build_try(work->builder, smi_body_create(traced, &body));
    return body;
}

smi_body *smi_outline(smi_builder *builder, const smi_region *region, smi_node_list *inputs) {
    if (builder->status != SM_OK)
        return NULL;
    outliner work = {builder, region, inputs};
    find_edge(&work);
    smi_body *body = builder->status == SM_OK ? flatten(&work) : NULL;
    smi_vector_free(&work.stack);
    smi_vector_free(&work.draws);
    smi_flattener_free(&work.flattener);
    return body;
}

smi_node *smi_build_outlined_call(smi_builder *builder, const smi_region *region) {
    smi_node_list inputs = {0};
    smi_body *body = smi_outline(builder, region, &inputs);
    smi_node *call = body ? smi_build_call(builder, body, inputs.count, inputs.items) : NULL;
    smi_body_release(body);
    smi_vector_free(&inputs);
    return call;
}
