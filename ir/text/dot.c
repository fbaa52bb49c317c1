/* Writing DOT: the nodes inside their boxes, and then the edges. */
#include "ir/text/dot.h"

#include "ir/print.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_LABEL_CHARACTERS = 100, /* of one name: Graphviz refuses very long strings */
    MOST_NESTED_BOXES = 16,      /* the innermost is named for the rest of its scope */
};

typedef struct {
    smi_text *text;
    const smi_graph *graph;
    smi_origin *const *origins;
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
    sm_hash hash = smi_graph_hash(work->graph);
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
    smi_graph_node node = smi_graph_at(work->graph, position);
    smi_text_format(text, "  n%u [label=\"%%%u ", position, position);
    smi_print_title(text, &node);
    if (node.attribute_count > 0 && !smi_op_is_argument(node.op)) {
        smi_text_append(text, node.op == SMI_OP_CONSTANT ? " " : "\\n");
        smi_print_settings(text, &node);
    }
    smi_text_format(text, "\\n%s", smi_type_name(node.type).text);
    const smi_origin *origin = work->origins ? work->origins[position] : NULL;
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

static void end_drawing(const drawing *work) {
    const smi_graph *graph = work->graph;
    for (uint32_t position = 0; position < graph->node_count; position++) {
        smi_graph_node node = smi_graph_at(graph, position);
        for (uint32_t i = 0; i < node.operand_count; i++) {
            smi_text_format(work->text, "  n%u -> n%u", node.operands[i], position);
            if (node.operand_count > 1)
                smi_text_format(work->text, " [label=\" %u\"]", i);
            smi_text_append(work->text, ";\n");
        }
    }
    for (uint32_t i = 0; i < graph->output_count; i++)
        smi_text_format(work->text,
                        "  o%u [label=\"output %u\", fillcolor=\"#dcfce7\"];\n  n%u -> o%u;\n", i,
                        i, graph->outputs[i], i);
    smi_text_append(work->text, "}\n");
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

sm_status smi_dot_by_scope(smi_text *text, const smi_graph *graph, smi_origin *const *origins) {
    scoped_node *nodes = smi_allocate(graph->node_count, sizeof *nodes);
    if (!nodes)
        return SM_ERROR_MEMORY;
    for (uint32_t position = 0; position < graph->node_count; position++)
        nodes[position] =
            (scoped_node){origins && origins[position] ? origins[position]->scope : "", position};
    qsort(nodes, graph->node_count, sizeof *nodes, compare_scopes);

    drawing work = {text, graph, origins};
    begin_drawing(&work);
    const char *scope = "";
    int open = 0;
    for (uint32_t i = 0; i < graph->node_count; i++) {
        open = change_scope(&work, scope, open, nodes[i].scope);
        scope = nodes[i].scope;
        write_node(&work, nodes[i].position);
    }
    change_scope(&work, scope, open, "");
    end_drawing(&work);
    smi_free(nodes);
    return SM_OK;
}

sm_status smi_dot_by_kernel(smi_text *text, const smi_graph *graph, smi_origin *const *origins,
                            size_t kernel_count, const sm_kernel_info *kernels) {
    bool *is_drawn = smi_allocate_zeroed(graph->node_count, sizeof *is_drawn);
    if (!is_drawn)
        return SM_ERROR_MEMORY;
    drawing work = {text, graph, origins, .shows_scopes = true};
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
    end_drawing(&work);
    smi_free(is_drawn);
    return SM_OK;
}
