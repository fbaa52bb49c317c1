/* Finishes a flattened graph, with its origins and its overlay.
 *
 * The walk has listed the aliases that matter. A rule's inputs may lie outside the graph, as the
 * smooth function does in `custom_gradient(step(x), sigmoid(x))`, so a second walk adds that work
 * as extra nodes. It cannot add data, which a graph must not keep alive: a number is kept as a
 * constant, zeros stand in for a tensor, and a rule that would be given those is marked as lost.
 */
#include "ir/flatten.h"

#include "base/error.h"

/* In a position: the node's value rests on data that is not in the graph. */
#define LACKS_DATA (SMI_EXTRA_NODE >> 1)

static bool lacks_data(const smi_node *node, uint32_t operand_count) {
    for (uint32_t i = 0; i < operand_count; i++)
        if (smi_node_operands(node)[i]->position & LACKS_DATA)
            return true;
    return false;
}

static bool is_data(const smi_node *node) {
    return node->value || node->op == SMI_OP_INPUT;
}

static bool place_extra(void *context, smi_node *node) {
    smi_flattener *flattener = context;
    const smi_value_mark *mark = (const smi_value_mark *)node->value;
    if (mark && mark->visit == flattener->visit) {
        node->position = mark->position;
        return true;
    }
    if (node->op == SMI_OP_ALIAS && !smi_flatten_keeps_alias(node)) {
        node->position = smi_node_operands(node)[0]->position;
        return true;
    }
    if (node->op == SMI_OP_RESULT && !node->value) {
        uint32_t tuple = smi_node_operands(node)[0]->position;
        node->position = smi_graph_result(tuple, (uint32_t)smi_node_attributes(node)[0]);
        return true;
    }
    /* A custom op may have an effect, which must not happen a second time. */
    bool lacks = is_data(node) || node->op == SMI_OP_CUSTOM ||
                 lacks_data(node, smi_flatten_needed_operands(node));
    node->position = SMI_EXTRA_NODE | (lacks ? LACKS_DATA : 0) | (uint32_t)flattener->extras.count;
    for (uint32_t i = 0; i <= smi_node_result_count(node); i++)
        if (!smi_vector_push(&flattener->extras, node))
            return false;
    return true;
}

/* The list grows meanwhile, with the aliases that these walks find. */
static bool place_inputs_of_rules(smi_flattener *flattener) {
    for (size_t index = 0; index < flattener->extras.count; index++) {
        const smi_node *node = flattener->extras.items[index];
        if (node->op != SMI_OP_ALIAS || smi_gradient_kind_of(node) == SMI_GRADIENT_STOP)
            continue;
        for (uint32_t i = SMI_RULE_INPUT; i < node->operand_count; i++)
            if (!smi_node_walk(&flattener->stack, flattener->visit, smi_node_operands(node)[i],
                               (smi_node_walk_steps){smi_flatten_needed_operands, place_extra},
                               flattener))
                return false;
    }
    return true;
}

static uint32_t number_of(const smi_flattener *flattener, const smi_node *node) {
    if (!(node->position & SMI_EXTRA_NODE))
        return node->position;
    return (uint32_t)flattener->nodes.count + (node->position & ~(SMI_EXTRA_NODE | LACKS_DATA));
}

/* Writes `node` as `written`, whose operands the caller fills in. NULL after a failure. */
static uint32_t *write_extra(smi_flattener *flattener, const smi_node *node,
                             smi_graph_node written) {
    smi_overlay_writer *overlay = &flattener->overlay;
    if (!smi_vector_push(&overlay->origins, node->origin))
        overlay->extras.status = SM_ERROR_MEMORY;
    return smi_graph_write_open(&overlay->extras, &written);
}

static bool write_alias(smi_flattener *flattener, smi_node *alias) {
    smi_gradient_kind kind = smi_gradient_kind_of(alias);
    uint32_t count = kind == SMI_GRADIENT_STOP ? 1 : alias->operand_count;
    /* A lost rule takes its value as an input too, so that any gradient which comes to it fails. */
    bool is_lost =
        kind != SMI_GRADIENT_STOP && kind != SMI_GRADIENT_LOST && lacks_data(alias, count);
    int64_t attributes[] = {
        [SMI_RULE_KIND] = is_lost ? SMI_GRADIENT_LOST : kind,
        [SMI_RULE_AXES] = count > 1 && !is_lost ? smi_node_attributes(alias)[SMI_RULE_AXES] : 0};
    uint32_t *operands =
        write_extra(flattener, alias,
                    (smi_graph_node){SMI_OP_ALIAS, smi_node_type(alias), count + is_lost, NULL,
                                     SMI_RULE_ATTRIBUTES, attributes});
    if (!operands)
        return false;
    for (uint32_t i = 0; i < count + is_lost; i++)
        operands[i] =
            number_of(flattener, i % count == SMI_RULE_VALUE ? smi_flatten_value_of(alias)
                                                             : smi_node_operands(alias)[i]);
    smi_user_rule *rule = count > 1 && !is_lost ? smi_user_rule_of(alias) : NULL;
    return !rule || smi_vector_push(&flattener->overlay.links,
                                    (smi_overlay_link){number_of(flattener, alias), rule});
}

static bool write_work(smi_flattener *flattener, const smi_node *node) {
    smi_type type = smi_node_type(node);
    if (is_data(node) || node->op == SMI_OP_SCALAR) {
        int64_t bits = is_data(node) ? 0 : smi_node_attributes(node)[SMI_SCALAR_BITS];
        return write_extra(flattener, node,
                           (smi_graph_node){SMI_OP_CONSTANT, type, 0, NULL, 1, &bits});
    }
    uint32_t number = number_of(flattener, node);
    int64_t attributes[SMI_MAX_ATTRIBUTES];
    smi_flatten_bodies(flattener, &flattener->overlay.extras, number, node, attributes);
    uint32_t *operands = write_extra(flattener, node,
                                     (smi_graph_node){(smi_op)node->op, type, node->operand_count,
                                                      NULL, node->attribute_count, attributes});
    for (uint32_t i = 0; operands && i < node->operand_count; i++)
        operands[i] = number_of(flattener, smi_node_operands(node)[i]);
    for (uint32_t i = 0; operands && i < smi_node_result_count(node); i++) {
        operands = write_extra(flattener, node,
                               (smi_graph_node){SMI_OP_RESULT, smi_node_result_type(node, i), 1,
                                                NULL, 1, &(int64_t){i}});
        if (operands)
            operands[0] = number;
    }
    smi_graph_head head = {node->op, node->dtype, .operand_count = node->operand_count};
    return operands && smi_overlay_write_barrier(&flattener->overlay, number, head,
                                                 node->flags & SMI_NODE_BARRIER);
}

static sm_status finish_overlay(smi_flattener *flattener, smi_overlay **overlay) {
    size_t alias_count = flattener->extras.count;
    bool is_sound = place_inputs_of_rules(flattener);
    for (size_t index = 0; is_sound && index < flattener->extras.count; index++) {
        smi_node *node = flattener->extras.items[index];
        is_sound =
            node->op == SMI_OP_ALIAS ? write_alias(flattener, node) : write_work(flattener, node);
        index += smi_node_result_count(node);
    }
    flattener->extras.count = alias_count;
    SMI_TRY(flattener->overlay.extras.status);
    return is_sound ? smi_overlay_create(&flattener->overlay, overlay) : SM_ERROR_MEMORY;
}

static sm_status finish_origins(const smi_flattener *flattener, smi_origin ***origins) {
    if (!flattener->has_origins)
        return SM_OK;
    *origins = smi_allocate(flattener->nodes.count, sizeof(smi_origin *));
    if (!*origins)
        return SM_ERROR_MEMORY;
    for (size_t i = 0; i < flattener->nodes.count; i++)
        (*origins)[i] = smi_origin_retain(flattener->nodes.items[i]->origin);
    return SM_OK;
}

sm_status smi_flatten_finish(smi_flattener *flattener, smi_traced_graph *traced) {
    *traced = (smi_traced_graph){0};
    SMI_TRY(smi_graph_snapshot(&flattener->writer, &traced->flat));
    sm_status status = finish_origins(flattener, &traced->origins);
    if (status == SM_OK)
        status = finish_overlay(flattener, &traced->overlay);
    if (status != SM_OK)
        smi_traced_graph_free(traced);
    return status;
}

static void drop_if_idle(smi_node_pool *pool, smi_node *alias) {
    if (!(alias->flags & SMI_NODE_TRACKED) && smi_gradient_is_named(smi_gradient_kind_of(alias)))
        smi_node_drop_rule(pool, alias);
}

void smi_flatten_drop_idle_output_rules(const smi_flattener *flattener, smi_node_pool *pool) {
    for (size_t index = 0; index < flattener->overlay.detours.count; index++)
        if (flattener->overlay.detours.items[index].user == SMI_NO_NODE)
            drop_if_idle(pool,
                         flattener->extras.items[flattener->overlay.detours.items[index].via]);
}

void smi_flatten_drop_idle_rules(const smi_flattener *flattener, smi_node_pool *pool) {
    for (size_t index = 0; index < flattener->extras.count; index++)
        if (smi_node_resolve(flattener->extras.items[index])->value)
            drop_if_idle(pool, flattener->extras.items[index]);
}
