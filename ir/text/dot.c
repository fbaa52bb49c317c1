/* Writing DOT: the nodes inside their boxes, and then the edges. */
#include "ir/text/dot.h"

#include "base/error.h"
#include "ir/body_list.h"
#include "ir/print.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_LABEL_CHARACTERS = 100, /* of one name: Graphviz refuses very long strings */
    MOST_NESTED_BOXES = 16,      /* the innermost is named for the rest of its scope */
};

typedef struct {
    smi_text *text;
    smi_annotated_graph whole; /* the graph in hand */
    char prefix[16];           /* of its nodes' names */
    smi_body_list bodies;
    bool shows_scopes; /* in the nodes, since the boxes do not */
    size_t box_count;
} drawing;

/* A user's name inside a quoted label. Graphviz reads backslashes and HTML entities there, and XML
 * has no room for control characters, which therefore appear as their Unicode pictures. */
static void write_name(smi_text *text, const char *name, size_t bytes) {
    const char *end = name + bytes;
    for (int count = 0; name < end && count < MOST_LABEL_CHARACTERS; count++) {
        size_t length = smi_utf8_length(name);
        unsigned char byte = (unsigned char)*name;
        if (length == 0 || strncmp(name, "\xef\xbf\xbe", 3) == 0 ||
            strncmp(name, "\xef\xbf\xbf", 3) == 0)
            smi_text_append(text, "\xef\xbf\xbd");
        else if (byte < ' ' || byte == 0x7F)
            smi_text_format(text, "\xe2\x90%c", byte == 0x7F ? 0xA1 : 0x80 + byte);
        else if (byte == '"' || byte == '\\')
            smi_text_format(text, "\\%c", byte);
        else if (byte == '&')
            smi_text_append(text, "&amp;");
        else
            smi_text_append_bytes(text, name, length);
        name += SMI_MAX(length, 1);
    }
    if (name < end)
        smi_text_append(text, "...");
}

static void begin_drawing(const drawing *work) {
    sm_hash hash = smi_graph_hash(work->whole.graph);
    smi_text_format(work->text,
                    "digraph stepmark {\n"
                    "  graph [label=\"%016" PRIx64 "%016" PRIx64 "\", labelloc=t, "
                    "fontname=Helvetica, fontsize=11, bgcolor=white, ranksep=0.3];\n"
                    "  node [shape=box, style=\"rounded,filled\", fillcolor=white, "
                    "fontname=Helvetica, fontsize=10, height=0.3];\n"
                    "  edge [fontname=Helvetica, fontsize=9, arrowsize=0.6, color=\"#555555\"];\n",
                    hash.high, hash.low);
}

static void begin_box(drawing *work, const char *name, size_t bytes) {
    smi_text_format(work->text,
                    "  subgraph cluster_%zu {\n"
                    "  graph [style=\"rounded,filled\", color=\"#999999\", "
                    "fillcolor=\"#0000000c\", labeljust=l, label=\"",
                    work->box_count++);
    write_name(work->text, name, bytes);
    smi_text_append(work->text, "\"];\n");
}

static void end_box(const drawing *work) {
    smi_text_append(work->text, "  }\n");
}

static void write_node(const drawing *work, uint32_t position) {
    smi_text *text = work->text;
    smi_graph_node node = smi_graph_at(work->whole.graph, position);
    smi_text_format(text, "  %sn%u [label=\"%%%u ", work->prefix, position, position);
    smi_print_title(text, &node);
    smi_body_list_name(&work->bodies, text, &work->whole, position);
    if (node.attribute_count > smi_op_body_count(node.op) && !smi_op_is_argument(node.op)) {
        smi_text_append(text, node.op == SMI_OP_CONSTANT ? " " : "\\n");
        smi_print_settings(text, &node);
    }
    smi_text_format(text, "\\n%s", smi_type_name(node.type).text);
    const smi_origin *origin = smi_annotated_origin(&work->whole, position);
    if (origin && *origin->scope && work->shows_scopes) {
        smi_text_append(text, "\\n");
        write_name(text, origin->scope, strlen(origin->scope));
    }
    if (origin && *origin->file) {
        smi_text_append(text, "\\n");
        write_name(text, origin->file, strlen(origin->file));
        smi_text_format(text, ":%d", origin->line);
    }
    smi_text_format(text, "\"%s];\n", smi_op_is_argument(node.op) ? ", fillcolor=\"#dbeafe\"" : "");
}

static void write_edges(const drawing *work) {
    const smi_graph *graph = work->whole.graph;
    const char *prefix = work->prefix;
    for (uint32_t position = 0; position < graph->node_count; position++) {
        smi_graph_node node = smi_graph_at(graph, position);
        for (uint32_t i = 0; i < node.operand_count; i++) {
            smi_text_format(work->text, "  %sn%u -> %sn%u", prefix, node.operands[i], prefix,
                            position);
            if (node.operand_count > 1)
                smi_text_format(work->text, " [label=\" %u\"]", i);
            smi_text_append(work->text, ";\n");
        }
    }
    for (uint32_t i = 0; i < graph->output_count; i++)
        smi_text_format(
            work->text,
            "  %so%u [label=\"output %u\", fillcolor=\"#dcfce7\"];\n  %sn%u -> %so%u;\n", prefix, i,
            i, prefix, graph->outputs[i], prefix, i);
}

typedef struct {
    const char *scope;
    uint32_t position;
} scoped_node;

/* Puts the separator before every other byte, so that all that is inside a scope lies together. */
static int sort_key(char byte) {
    return byte == '\0' ? 0 : byte == '/' ? 1 : (unsigned char)byte + 1;
}

static int compare_scopes(const void *first, const void *second) {
    const scoped_node *a = first, *b = second;
    size_t at = 0;
    while (a->scope != b->scope && a->scope[at] && a->scope[at] == b->scope[at])
        at++;
    int order = sort_key(a->scope[at]) - sort_key(b->scope[at]);
    return order ? order : (a->position > b->position) - (a->position < b->position);
}

/* The length of the name of the box at `depth`, given the part of a scope that starts there. */
static size_t box_name_length(const char *rest, int depth) {
    return strcspn(rest, depth + 1 < MOST_NESTED_BOXES ? "/" : "");
}

static const char *after_name(const char *rest, size_t length) {
    return rest + length + (rest[length] == '/');
}

/* Leaves the `open` boxes of one scope, as far as need be, and enters those of another. */
static int change_scope(drawing *work, const char *from, int open, const char *to) {
    int depth = 0;
    for (; depth < open && *to; depth++) {
        size_t length = box_name_length(to, depth);
        if (length != box_name_length(from, depth) || memcmp(from, to, length) != 0)
            break;
        from = after_name(from, length);
        to = after_name(to, length);
    }
    for (; open > depth; open--)
        end_box(work);
    for (; *to; depth++) {
        size_t length = box_name_length(to, depth);
        begin_box(work, to, length);
        to = after_name(to, length);
    }
    return depth;
}

static sm_status write_by_scope(drawing *work) {
    uint32_t count = work->whole.graph->node_count;
    scoped_node *nodes = smi_allocate(count, sizeof *nodes);
    if (!nodes)
        return SM_ERROR_MEMORY;
    for (uint32_t position = 0; position < count; position++) {
        const smi_origin *origin = smi_annotated_origin(&work->whole, position);
        nodes[position] = (scoped_node){origin ? origin->scope : "", position};
    }
    qsort(nodes, count, sizeof *nodes, compare_scopes);
    const char *scope = "";
    int open = 0;
    for (uint32_t i = 0; i < count; i++) {
        open = change_scope(work, scope, open, nodes[i].scope);
        scope = nodes[i].scope;
        write_node(work, nodes[i].position);
    }
    change_scope(work, scope, open, "");
    write_edges(work);
    smi_free(nodes);
    return SM_OK;
}

/* Draws each body once, in a box beside the graph, and ends the drawing. */
static sm_status end_drawing(drawing *work, sm_status status) {
    work->shows_scopes = false;
    for (size_t i = 0; status == SM_OK && i < work->bodies.in_order.count; i++) {
        char name[32];
        begin_box(work, name, (size_t)snprintf(name, sizeof name, "body @%zu", i));
        (void)snprintf(work->prefix, sizeof work->prefix, "b%u", (unsigned)i);
        work->whole = smi_annotated(&work->bodies.in_order.items[i]->traced);
        status = write_by_scope(work);
        end_box(work);
    }
    smi_text_append(work->text, "}\n");
    smi_body_list_free(&work->bodies);
    return status;
}

sm_status smi_dot_by_scope(smi_text *text, smi_annotated_graph whole) {
    drawing work = {text, whole};
    SMI_TRY(smi_body_list_collect(&work.bodies, &whole));
    begin_drawing(&work);
    return end_drawing(&work, write_by_scope(&work));
}

sm_status smi_dot_by_kernel(smi_text *text, smi_annotated_graph whole, size_t kernel_count,
                            const sm_kernel_info *kernels) {
    const smi_graph *graph = whole.graph;
    drawing work = {text, whole, .shows_scopes = true};
    SMI_TRY(smi_body_list_collect(&work.bodies, &whole));
    bool *is_drawn = smi_allocate_zeroed(graph->node_count, sizeof *is_drawn);
    if (!is_drawn)
        return end_drawing(&work, SM_ERROR_MEMORY);
    begin_drawing(&work);
    for (size_t kernel = 0; kernel < kernel_count; kernel++) {
        begin_box(&work, kernels[kernel].name, strlen(kernels[kernel].name));
        for (size_t i = 0; i < kernels[kernel].node_count; i++) {
            uint32_t position = kernels[kernel].nodes[i];
            if (!is_drawn[position])
                write_node(&work, position);
            is_drawn[position] = true;
        }
        end_box(&work);
    }
    for (uint32_t position = 0; position < graph->node_count; position++)
        if (!is_drawn[position])
            write_node(&work, position);
    write_edges(&work);
    smi_free(is_drawn);
    return end_drawing(&work, SM_OK);
}
