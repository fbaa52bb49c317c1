/* The text form of a flat graph: a header, a line for each node, the overlay if there is one, and
 * the outputs. Its bodies come before it, each in the same form.
 *
 *     stepmark graph 1
 *     hash 0123456789abcdef0123456789abcdef
 *     %0 = input {0} : f32[2,3] scope "batch"
 *     %1 = constant {0x3f000000} : f32[2,3]  # 0.5
 *     %2 = multiply %0 %1 : f32[2,3] source "model.c" 12
 *     outputs %2
 */
#include "ir/print.h"

#include "ir/body_list.h"

#include <inttypes.h>
#include <math.h>
#include <stepmark/custom.h>

static void print_value(smi_text *text, sm_dtype dtype, uint64_t bits) {
    double value = smi_bits_to_double(dtype, bits);
    if (smi_dtype_in(dtype, SMI_SIGNED))
        smi_text_format(text, "%" PRId64, smi_bits_to_signed(dtype, bits));
    else if (!smi_dtype_in(dtype, SMI_FLOAT))
        smi_text_format(text, "%" PRIu64, bits);
    else if (isfinite(value))
        smi_text_append_real(text, value, dtype == SM_F64 ? 15 : 7);
    else
        smi_text_append(text, isnan(value) ? "nan" : value < 0 ? "-inf" : "inf");
}

static void print_list(smi_text *text, const char *lead, const int64_t *values, int count) {
    for (int i = 0; i < count; i++)
        smi_text_format(text, "%s%" PRId64, i == 0 ? lead : ",", values[i]);
}

void smi_print_title(smi_text *text, const smi_graph_node *node) {
    smi_text_append(text, smi_op_label(node->op, node->attributes));
    if (smi_op_is_argument(node->op) || node->op == SMI_OP_RESULT)
        print_list(text, " ", node->attributes, 1);
}

static void print_axes(smi_text *text, smi_axes axes) {
    int64_t listed[SM_MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < SM_MAX_RANK; axis++)
        if (smi_axes_has(axes, axis))
            listed[count++] = axis;
    print_list(text, count == 1 ? "axis " : "axes ", listed, count);
}

static void print_convolution(smi_text *text, smi_convolution convolution) {
    print_list(text, "stride ", convolution.stride, 2);
    print_list(text, " padding ", convolution.pad_before, 2);
    print_list(text, " and ", convolution.pad_after, 2);
    print_list(text, " dilation ", convolution.dilation, 2);
    print_list(text, " groups ", &convolution.groups, 1);
}

void smi_print_settings(smi_text *text, const smi_graph_node *node) {
    const int64_t *attributes = node->attributes;
    switch (node->op) {
    case SMI_OP_CONSTANT: print_value(text, node->type.dtype, (uint64_t)attributes[0]); break;
    case SMI_OP_TRANSPOSE: print_list(text, "axes ", attributes, node->attribute_count); break;
    case SMI_OP_SLICE:
    case SMI_OP_UPDATE_SLICE:
        print_list(text, "start ", attributes, node->type.rank);
        print_list(text, " step ", attributes + node->type.rank, node->type.rank);
        break;
    case SMI_OP_CONCATENATE:
    case SMI_OP_SCAN_SUM:
    case SMI_OP_SCAN_PRODUCT: print_list(text, "axis ", attributes, 1); break;
    case SMI_OP_ARGSORT:
        print_list(text, "axis ", attributes, 1);
        smi_text_append(text, attributes[1] ? " descending" : " ascending");
        break;
    case SMI_OP_TOP_K:
        print_list(text, attributes[1] ? "the largest " : "the smallest ", attributes + 2, 1);
        print_list(text, " along axis ", attributes, 1);
        break;
    case SMI_OP_DYNAMIC_SLICE:
    case SMI_OP_DYNAMIC_UPDATE_SLICE:
    case SMI_OP_GATHER:
    case SMI_OP_SCATTER:
    case SMI_OP_SCATTER_ADD:
    case SMI_OP_REDUCE_SUM:
    case SMI_OP_REDUCE_PRODUCT:
    case SMI_OP_REDUCE_MAX:
    case SMI_OP_REDUCE_MIN: print_axes(text, (smi_axes)attributes[0]); break;
    case SMI_OP_ATTENTION:
    case SMI_OP_ATTENTION_GRADIENT:
    case SMI_OP_ATTENTION_FORWARD:
    case SMI_OP_ATTENTION_BACKWARD:
        smi_text_append(text, attributes[0] ? "a causal mask" : "no causal mask");
        break;
    case SMI_OP_CONVOLUTION:
    case SMI_OP_CONVOLUTION_INPUT_GRADIENT:
    case SMI_OP_CONVOLUTION_FILTER_GRADIENT:
        print_convolution(text, smi_convolution_from(attributes));
        break;
    case SMI_OP_CUSTOM:
        if (node->attribute_count == SM_CUSTOM_NAME_WORDS)
            smi_text_append(text, "no parameters");
        print_list(text, "parameters ", attributes + SM_CUSTOM_NAME_WORDS,
                   node->attribute_count - SM_CUSTOM_NAME_WORDS);
        break;
    case SMI_OP_INPUT:
    case SMI_OP_SCALAR:
    case SMI_OP_IOTA:
    case SMI_OP_RESHAPE:
    case SMI_OP_BROADCAST:
    case SMI_OP_MATMUL:
    case SMI_OP_RESULT:
    case SMI_OP_CALL:
    case SMI_OP_ALIAS: SMI_ELEMENTWISE_CASES break;
    }
}

static void print_attributes(smi_text *text, const smi_graph_node *node) {
    if (node->op == SMI_OP_CONSTANT) {
        smi_text_format(text, " {0x%" PRIx64 "}", (uint64_t)node->attributes[0]);
        return;
    }
    if (node->op == SMI_OP_ALIAS && node->attributes[SMI_RULE_AXES] == 0)
        return;
    int first = node->op == SMI_OP_CUSTOM  ? SM_CUSTOM_NAME_WORDS
                : node->op == SMI_OP_ALIAS ? SMI_RULE_AXES
                                           : 0;
    print_list(text, " {", node->attributes + first, node->attribute_count - first);
    if (node->attribute_count > first)
        smi_text_append(text, "}");
}

static void print_origin(smi_text *text, const smi_origin *origin) {
    if (*origin->scope) {
        smi_text_append(text, " scope ");
        smi_text_append_quoted(text, origin->scope);
    }
    if (*origin->file) {
        smi_text_append(text, " source ");
        smi_text_append_quoted(text, origin->file);
        smi_text_format(text, " %d", origin->line);
    }
    for (size_t i = 0; i < origin->slot_count; i++) {
        smi_text_append(text, " metadata ");
        smi_text_append_quoted(text, origin->slots[i]->key);
    }
}

static void print_node(smi_text *text, const smi_body_list *bodies,
                       const smi_annotated_graph *whole, uint32_t number) {
    smi_graph_node node = smi_annotated_node(whole, number);
    smi_text_format(text, "%%%u = %s", number, smi_ops[node.op].name);
    if (node.op == SMI_OP_CUSTOM)
        smi_text_format(text, " \"%s\"", smi_custom_name(node.attributes));
    if (node.op == SMI_OP_ALIAS)
        smi_text_format(text, " \"%s\"",
                        smi_gradient_name((smi_gradient_kind)node.attributes[SMI_RULE_KIND]));
    smi_body_list_name(bodies, text, whole, number);
    node.attribute_count -= smi_op_body_count(node.op);
    for (uint32_t i = 0; i < node.operand_count; i++)
        smi_text_format(text, " %%%u", node.operands[i]);
    print_attributes(text, &node);
    smi_text_format(text, " : %s", smi_type_name(node.type).text);
    if (smi_annotated_is_barrier(whole, number))
        smi_text_append(text, " no_gradient");
    const smi_origin *origin = smi_annotated_origin(whole, number);
    if (origin)
        print_origin(text, origin);
    if (node.op == SMI_OP_CONSTANT) {
        smi_text_append(text, "  # ");
        print_value(text, node.type.dtype, (uint64_t)node.attributes[0]);
    }
    smi_text_append(text, "\n");
}

static void print_graph(smi_text *text, const smi_body_list *bodies,
                        const smi_annotated_graph *whole) {
    const smi_graph *graph = whole->graph;
    for (uint32_t number = 0; number < smi_annotated_count(whole); number++) {
        if (number == graph->node_count)
            smi_text_append(text, "gradients\n");
        print_node(text, bodies, whole, number);
    }
    for (size_t i = 0; whole->overlay && i < whole->overlay->detour_count; i++) {
        smi_detour detour = whole->overlay->detours[i];
        if (detour.user == SMI_NO_NODE)
            smi_text_format(text, "output %u", detour.slot);
        else
            smi_text_format(text, "operand %u of %%%u", detour.slot, detour.user);
        smi_text_format(text, " is %%%u\n", graph->node_count + detour.via);
    }
    smi_text_append(text, "outputs");
    for (uint32_t i = 0; i < graph->output_count; i++)
        smi_text_format(text, " %%%u", graph->outputs[i]);
    smi_text_append(text, "\n");
}

static bool needs_version_2(const smi_annotated_graph *whole) {
    bool needs = whole->overlay;
    for (uint32_t position = 0; !needs && position < whole->graph->node_count; position++)
        needs = smi_op_opset((smi_op)whole->graph->heads[position].op) > 0;
    return needs;
}

void smi_graph_print(smi_text *text, smi_annotated_graph whole) {
    sm_hash hash = smi_graph_hash(whole.graph);
    smi_text_format(text, "stepmark graph %d\nhash %016" PRIx64 "%016" PRIx64 "\n",
                    needs_version_2(&whole) ? 2 : 1, hash.high, hash.low);
    smi_body_list bodies;
    if (smi_body_list_collect(&bodies, &whole) != SM_OK) {
        text->failed = true;
        return;
    }
    for (size_t i = 0; i < bodies.in_order.count; i++) {
        smi_annotated_graph body = smi_annotated(&bodies.in_order.items[i]->traced);
        smi_text_format(text, "body @%zu\n", i);
        print_graph(text, &bodies, &body);
        smi_text_append(text, "\n");
    }
    print_graph(text, &bodies, &whole);
    smi_body_list_free(&bodies);
}
