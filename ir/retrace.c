/* A graph and its overlay are first merged into the graph as it was traced: aliases and all, with
 * operands before their users. That one is then verified, or built node by node. */
#include "ir/retrace.h"

#include <string.h>

/* Places that are no position. */
#define UNSEEN SMI_NO_NODE
#define IN_PROGRESS (SMI_NO_NODE - 1)

typedef struct {
    uint32_t number, next_operand;
} merge_frame;

typedef struct {
    const smi_annotated_graph *whole;
    uint32_t count;
    uint32_t *edges;  /* the graph's operands and then its outputs, with the detours taken */
    uint32_t *places; /* in the merged graph, by number */
    SMI_VECTOR(merge_frame) stack;
    SMI_VECTOR(uint32_t) operands;
    smi_graph_writer writer;
    uint32_t faulty;
} merger;

static void take_detours(merger *work) {
    const smi_graph *graph = work->whole->graph;
    const smi_overlay *overlay = work->whole->overlay;
    uint32_t *outputs = work->edges + graph->operand_count;
    memcpy(work->edges, graph->operands, graph->operand_count * sizeof *work->edges);
    memcpy(outputs, graph->outputs, graph->output_count * sizeof *outputs);
    for (size_t i = 0; overlay && i < overlay->detour_count; i++) {
        smi_detour detour = overlay->detours[i];
        uint32_t *edges = detour.user == SMI_NO_NODE
                              ? outputs
                              : work->edges + graph->places[detour.user].operands;
        edges[detour.slot] = graph->node_count + detour.via;
    }
}

static smi_graph_node traced_node(const merger *work, uint32_t number) {
    smi_graph_node node = smi_annotated_node(work->whole, number);
    if (number < work->whole->graph->node_count)
        node.operands = work->edges + work->whole->graph->places[number].operands;
    return node;
}

static sm_status write_node(merger *work, uint32_t number) {
    smi_graph_node node = traced_node(work, number);
    work->operands.count = 0;
    for (uint32_t i = 0; i < node.operand_count; i++)
        if (!smi_vector_push(&work->operands, work->places[node.operands[i]]))
            return SM_ERROR_MEMORY;
    node.operands = work->operands.items;
    int64_t attributes[SMI_MAX_ATTRIBUTES];
    if (smi_op_body_count(node.op) > 0) {
        smi_copy_words(attributes, node.attributes, node.attribute_count);
        smi_link_children(&work->writer, smi_annotated_link(work->whole, number), node.op,
                          node.attribute_count, attributes);
        node.attributes = attributes;
    }
    work->places[number] = smi_graph_write(&work->writer, &node, number);
    return work->writer.status;
}

/* A tuple's results stay right behind it. Whether they are that is for the verifier to say. */
static sm_status write_with_results(merger *work, uint32_t number) {
    SMI_TRY(write_node(work, number));
    for (uint32_t next = number + 1; next < work->count; next++) {
        smi_graph_node node = traced_node(work, next);
        if (node.op != SMI_OP_RESULT || node.operand_count != 1 || node.operands[0] != number)
            break;
        SMI_TRY(write_node(work, next));
    }
    return SM_OK;
}

static sm_status enter(merger *work, uint32_t number) {
    if (number >= work->count)
        return smi_fail(SM_ERROR_ARGUMENT, "there is no node %u", number);
    if (work->places[number] == IN_PROGRESS)
        return smi_fail(SM_ERROR_ARGUMENT, "node %u depends on itself", number);
    if (work->places[number] != UNSEEN)
        return SM_OK;
    work->places[number] = IN_PROGRESS;
    return smi_vector_push(&work->stack, (merge_frame){number, 0}) ? SM_OK : SM_ERROR_MEMORY;
}

static sm_status write_all(merger *work) {
    for (uint32_t root = 0; root < work->count; root++) {
        SMI_TRY(enter(work, root));
        while (work->stack.count > 0) {
            merge_frame *frame = &work->stack.items[work->stack.count - 1];
            smi_graph_node node = traced_node(work, frame->number);
            work->faulty = frame->number;
            if (frame->next_operand < node.operand_count) {
                SMI_TRY(enter(work, node.operands[frame->next_operand++]));
                continue;
            }
            work->stack.count--;
            if (work->places[frame->number] == IN_PROGRESS)
                SMI_TRY(write_with_results(work, frame->number));
        }
    }
    const smi_graph *graph = work->whole->graph;
    for (uint32_t i = 0; i < graph->output_count; i++)
        smi_graph_write_output(&work->writer, work->places[work->edges[graph->operand_count + i]]);
    work->writer.input_count = graph->input_count;
    work->writer.scalar_count = graph->scalar_count;
    return SM_OK;
}

/* The sources of `*merged` are the nodes' numbers in `whole`. */
static sm_status merge(const smi_annotated_graph *whole, smi_graph **merged, uint32_t *faulty) {
    merger work = {whole, smi_annotated_count(whole)};
    size_t edge_count = (size_t)whole->graph->operand_count + whole->graph->output_count;
    work.places = smi_allocate(work.count + edge_count, sizeof *work.places);
    *merged = NULL;
    if (!work.places)
        return SM_ERROR_MEMORY;
    memset(work.places, 0xff, work.count * sizeof *work.places);
    work.edges = work.places + work.count;
    take_detours(&work);
    sm_status status = write_all(&work);
    if (status == SM_OK)
        status = smi_graph_finish(&work.writer, merged);
    *faulty = work.faulty;
    smi_free(work.places);
    smi_vector_free(&work.stack);
    smi_vector_free(&work.operands);
    smi_graph_writer_free(&work.writer);
    return status;
}

sm_status smi_overlay_find_fault(const smi_annotated_graph *whole, uint32_t *faulty) {
    smi_graph *merged;
    SMI_TRY(merge(whole, &merged, faulty));
    sm_status status = smi_graph_find_fault(merged, SMI_WITH_ALIASES, faulty);
    if (*faulty != SMI_NO_NODE)
        *faulty = smi_graph_source(merged, *faulty);
    smi_graph_release(merged);
    return status;
}

smi_node *smi_build_rule(smi_builder *builder, smi_gradient_kind kind, smi_axes axes,
                         smi_user_rule *rule, size_t operand_count, smi_node *const *operands) {
    if (!operands[SMI_RULE_VALUE])
        return NULL;
    bool holds = rule && smi_user_rule_hold(rule);
    int64_t attributes[] = {[SMI_RULE_KIND] = kind,
                            [SMI_RULE_AXES] = axes,
                            [SMI_RULE_ATTRIBUTES] = smi_attachment_word((smi_attachment *)rule)};
    smi_node *alias = smi_build(builder, SMI_OP_ALIAS, smi_node_type(operands[SMI_RULE_VALUE]),
                                operand_count, operands, SMI_RULE_ATTRIBUTES + holds, attributes);
    if (holds && alias) {
        smi_user_rule_retain(rule);
        alias->attachment_count = 1;
    } else if (holds) {
        smi_user_rule_let_go(rule);
    }
    return alias;
}

static sm_status check_bodies(const smi_node *tuple, const smi_graph *const *bodies) {
    uint32_t result_count = smi_node_result_count(tuple);
    smi_type *types = smi_allocate((size_t)tuple->operand_count + result_count, sizeof *types);
    if (!types)
        return SM_ERROR_MEMORY;
    for (uint32_t i = 0; i < tuple->operand_count; i++)
        types[i] = smi_node_type(smi_node_operands(tuple)[i]);
    for (uint32_t i = 0; i < result_count; i++)
        types[tuple->operand_count + i] = smi_node_result_type(tuple, i);
    sm_status status = smi_rules_check_bodies(
        &(smi_signature){(smi_op)tuple->op, smi_node_type(tuple), tuple->operand_count, types,
                         tuple->attribute_count, smi_node_attributes(tuple),
                         types + tuple->operand_count},
        bodies);
    smi_free(types);
    return status;
}

/* Gives its bodies to a tuple that has just been built with attributes in their place. */
static smi_node *attach_bodies(smi_builder *builder, smi_node *tuple, smi_body *const *bodies) {
    if (!tuple)
        return NULL;
    const smi_graph *graphs[SMI_MAX_OP_BODIES];
    int count = smi_op_body_count((smi_op)tuple->op);
    for (int i = 0; i < count; i++) {
        smi_overlay_hold_rules(bodies[i]->traced.overlay);
        tuple->words[tuple->rank + tuple->attribute_count - count + i] =
            smi_attachment_word(&smi_body_retain(bodies[i])->attachment);
        graphs[i] = bodies[i]->traced.flat;
    }
    tuple->attachment_count = (uint8_t)count;
    return smi_build_try(builder, check_bodies(tuple, graphs)) ? tuple : NULL;
}

smi_node *smi_build_call(smi_builder *builder, smi_body *body, size_t count,
                         smi_node *const *arguments) {
    const smi_graph *graph = body->traced.flat;
    smi_type *results = smi_build_allocate(builder, graph->output_count, sizeof *results);
    if (!results)
        return NULL;
    for (uint32_t i = 0; i < graph->output_count; i++)
        results[i] = smi_graph_type(graph, graph->outputs[i]);
    smi_node *tuple = smi_build_tuple(builder, SMI_OP_CALL, graph->output_count, results, count,
                                      arguments, 1, &(int64_t){0});
    smi_free(results);
    return attach_bodies(builder, tuple, &body);
}

static smi_node *build_node(smi_builder *builder, const smi_graph *merged, uint32_t position,
                            const smi_overlay_link *link, smi_node **operands) {
    smi_graph_node node = smi_graph_at(merged, position);
    if (node.op != SMI_OP_ALIAS) {
        smi_node *built = smi_build_from_graph(builder, merged, position, operands);
        return link ? attach_bodies(builder, built, link->bodies) : built;
    }
    smi_gradient_kind kind = (smi_gradient_kind)node.attributes[SMI_RULE_KIND];
    if (kind == SMI_GRADIENT_STOP || builder->no_gradient)
        return smi_stop_gradient(builder, operands[SMI_RULE_VALUE]);
    operands[SMI_RULE_VALUE] = smi_node_skip_aliases(operands[SMI_RULE_VALUE]);
    return smi_build_rule(builder, kind, (smi_axes)node.attributes[SMI_RULE_AXES],
                          link ? link->rule : NULL, node.operand_count, operands);
}

/* Fills in `nodes` by number. `operands` has room for those of any one node. */
static void build_all(smi_builder *builder, const smi_annotated_graph *whole,
                      const smi_graph *merged, smi_node *const *arguments, smi_node **nodes,
                      smi_node **operands) {
    const smi_builder callers = *builder;
    for (uint32_t position = 0; position < merged->node_count && builder->status == SM_OK;
         position++) {
        smi_graph_node node = smi_graph_at(merged, position);
        uint32_t number = smi_graph_source(merged, position);
        for (uint32_t i = 0; i < node.operand_count; i++)
            operands[i] = nodes[smi_graph_source(merged, node.operands[i])];
        smi_origin *own = smi_annotated_origin(whole, number);
        builder->origin = own ? own : callers.origin;
        builder->no_gradient = callers.no_gradient || smi_annotated_is_barrier(whole, number);
        nodes[number] = smi_op_is_argument(node.op)
                            ? arguments[smi_graph_argument_number(merged, &node)]
                            : build_node(builder, merged, position,
                                         smi_annotated_link(whole, number), operands);
    }
    builder->origin = callers.origin;
    builder->no_gradient = callers.no_gradient;
}

smi_node **smi_retrace(smi_builder *builder, const smi_annotated_graph *whole,
                       smi_node *const *arguments) {
    smi_graph *merged;
    uint32_t faulty;
    if (builder->status != SM_OK || !smi_build_try(builder, merge(whole, &merged, &faulty)))
        return NULL;
    size_t output_count = merged->output_count;
    smi_node **outputs = smi_build_allocate(
        builder, output_count + merged->node_count + merged->operand_count, sizeof(smi_node *));
    if (outputs) {
        smi_node **nodes = outputs + output_count;
        build_all(builder, whole, merged, arguments, nodes, nodes + merged->node_count);
        for (size_t i = 0; i < output_count; i++)
            outputs[i] = nodes[smi_graph_source(merged, merged->outputs[i])];
    }
    smi_graph_release(merged);
    if (builder->status == SM_OK)
        return outputs;
    smi_free(outputs);
    return NULL;
}
