/* The parser of graph text, whose grammar is in docs/graph-format.md. It checks the syntax and
 * leaves the rest to the verifier, whose complaint it then points at the node's line. */
#include "ir/text/parse.h"

#include "base/limits.h"
#include "ir/print.h"
#include "ir/retrace.h"
#include "ir/text/scanner.h"

#include <inttypes.h>
#include <limits.h>
#include <stepmark/custom.h>
#include <stepmark/export.h>
#include <string.h>

typedef struct {
    smi_scanner scanner;
    SMI_VECTOR(smi_body *) bodies; /* so far */

    /* Of the graph in hand, which is a body or the main one. */
    smi_graph_writer writer;
    smi_overlay_writer overlay;
    bool in_overlay;                    /* past the line "gradients" */
    SMI_VECTOR(smi_origin *) origins;   /* by number, the extra nodes' too */
    SMI_VECTOR(const char *) op_places; /* where each node's op is named */
    SMI_VECTOR(const char *) detour_places;
    SMI_VECTOR(uint32_t) operands; /* of the line in hand */
    smi_text scope, file, name;    /* the same */
    const char *hash_place;        /* NULL if the text states no hash */
    sm_hash hash;
} parser;

static sm_status expect_mark(smi_scanner *scanner, char mark, const char *what) {
    return smi_scan_mark(scanner, mark) ? SM_OK : smi_scan_expected(scanner, what);
}

static sm_status parse_header(parser *work) {
    smi_scanner *scanner = &work->scanner;
    if (!smi_scan_keyword(scanner, "stepmark") || !smi_scan_keyword(scanner, "graph"))
        return smi_scan_expected(scanner, "'stepmark graph', with which graph text starts");
    int64_t version;
    SMI_TRY(smi_scan_integer(scanner, "the format's version", &version));
    if (version < 1 || version > SMI_LATEST_TEXT_VERSION)
        return smi_scan_fail(scanner, scanner->token, SM_ERROR_FORMAT,
                             "got version %" PRId64 "; this release reads versions 1 to %d",
                             version, SMI_LATEST_TEXT_VERSION);
    SMI_TRY(smi_scan_end_of_line(scanner));
    if (!smi_scan_keyword(scanner, "hash"))
        return SM_OK;
    SMI_TRY(smi_scan_hash(scanner, &work->hash));
    work->hash_place = scanner->token;
    return smi_scan_end_of_line(scanner);
}

/* Any number of nodes below `end`, into `operands`. */
static sm_status parse_references(parser *work, size_t end) {
    smi_scanner *scanner = &work->scanner;
    work->operands.count = 0;
    while (smi_scan_mark(scanner, '%')) {
        const char *place = scanner->token;
        int64_t position;
        SMI_TRY(smi_scan_integer(scanner, "a node's number", &position));
        if ((uint64_t)position >= end)
            return smi_scan_fail(scanner, place, SM_ERROR_FORMAT,
                                 "%%%" PRId64 " is not an earlier node", position);
        if (!smi_vector_push(&work->operands, (uint32_t)position))
            return SM_ERROR_MEMORY;
    }
    return SM_OK;
}

/* Adds numbers with commas between them to `values`, and takes the mark that closes the list. */
static sm_status parse_list(smi_scanner *scanner, char closing, int capacity, int64_t *values,
                            int *count) {
    bool is_shape = closing == ']';
    if (smi_scan_mark(scanner, closing))
        return SM_OK;
    do {
        int64_t value;
        SMI_TRY(smi_scan_integer(scanner, "a whole number of at most 64 bits", &value));
        if (*count == capacity)
            return smi_scan_fail(scanner, scanner->token, SM_ERROR_LIMIT,
                                 "this is over the limit of %d %s", capacity,
                                 is_shape ? "axes" : "attributes");
        values[(*count)++] = value;
    } while (smi_scan_mark(scanner, ','));
    return expect_mark(scanner, closing, is_shape ? "',' or ']'" : "',' or '}'");
}

static sm_status parse_op(smi_scanner *scanner, smi_op *op) {
    smi_word word = smi_scan_word(scanner);
    for (*op = 0; (int)*op < SMI_OP_END; (*op)++)
        if (smi_ops[*op].name && smi_word_is(word, smi_ops[*op].name))
            return SM_OK;
    return smi_scan_expected(scanner, "the name of an op");
}

/* A custom op's name, which is its first attributes. */
static sm_status parse_custom_name(parser *work, int64_t *attributes) {
    smi_scanner *scanner = &work->scanner;
    const size_t room = SM_CUSTOM_NAME_WORDS * sizeof *attributes;
    SMI_TRY(smi_scan_string(scanner, &work->name));
    if (work->name.bytes.count >= room)
        return smi_scan_fail(scanner, scanner->token, SM_ERROR_LIMIT,
                             "the name is over the limit of %zu bytes", room - 1);
    memset(attributes, 0, room);
    memcpy(attributes, work->name.bytes.items, work->name.bytes.count);
    return SM_OK;
}

/* The kind of an alias, which is its first attribute. */
static sm_status parse_gradient_kind(parser *work, int64_t *attributes) {
    SMI_TRY(smi_scan_string(&work->scanner, &work->name));
    for (smi_gradient_kind kind = 0; kind < SMI_GRADIENT_END; kind++) {
        attributes[SMI_RULE_KIND] = kind;
        if (strcmp(work->name.bytes.items, smi_gradient_name(kind)) == 0)
            return SM_OK;
    }
    return smi_scan_fail(&work->scanner, work->scanner.token, SM_ERROR_FORMAT,
                         "this release has no gradient rule of that name");
}

static sm_status parse_body_references(parser *work, smi_op op, smi_overlay_link *link) {
    smi_scanner *scanner = &work->scanner;
    for (int i = 0; i < smi_op_body_count(op); i++) {
        int64_t number;
        SMI_TRY(expect_mark(scanner, '@', "'@' and a body's number"));
        const char *place = scanner->token;
        SMI_TRY(smi_scan_integer(scanner, "a body's number", &number));
        if ((uint64_t)number >= work->bodies.count)
            return smi_scan_fail(scanner, place, SM_ERROR_FORMAT,
                                 "@%" PRId64 " is not an earlier body", number);
        link->bodies[i] = work->bodies.items[number];
    }
    return !link->bodies[0] || smi_vector_push(&work->overlay.links, *link) ? SM_OK
                                                                            : SM_ERROR_MEMORY;
}

static sm_status parse_type(smi_scanner *scanner, int64_t dims[SM_MAX_RANK], smi_type *type) {
    smi_word word = smi_scan_word(scanner);
    *type = (smi_type){SM_BOOL, 0, dims};
    while (sm_dtype_name(type->dtype) && !smi_word_is(word, sm_dtype_name(type->dtype)))
        type->dtype++;
    if (smi_word_is(word, "tuple"))
        type->dtype = SMI_TUPLE;
    else if (!sm_dtype_name(type->dtype))
        return smi_scan_expected(scanner, "a dtype, such as f32");
    SMI_TRY(expect_mark(scanner, '[', "'[' and a shape"));
    return parse_list(scanner, ']', SM_MAX_RANK, dims, &type->rank);
}

/* Neighbours mostly come from one place, and then share their origin. */
static sm_status add_origin(parser *work, const char *scope, const char *file, int line) {
    if (!smi_vector_reserve(&work->origins, 1))
        return SM_ERROR_MEMORY;
    smi_origin *origin = work->origins.count ? work->origins.items[work->origins.count - 1] : NULL;
    if (!*scope && !*file)
        origin = NULL;
    else if (origin && origin->line == line && strcmp(origin->scope, scope) == 0 &&
             strcmp(origin->file, file) == 0)
        smi_origin_retain(origin);
    else
        SMI_TRY(smi_origin_create(scope, file, line, &origin));
    work->origins.items[work->origins.count++] = origin;
    return SM_OK;
}

static sm_status parse_origin(parser *work) {
    smi_scanner *scanner = &work->scanner;
    const char *scope = "", *file = "";
    int64_t line = 0;
    if (smi_scan_keyword(scanner, "scope")) {
        SMI_TRY(smi_scan_string(scanner, &work->scope));
        scope = work->scope.bytes.items;
    }
    if (smi_scan_keyword(scanner, "source")) {
        SMI_TRY(smi_scan_string(scanner, &work->file));
        file = work->file.bytes.items;
        SMI_TRY(smi_scan_integer(scanner, "a line number", &line));
        if (line < INT_MIN || line > INT_MAX)
            return smi_scan_expected(scanner, "a line number");
    }
    /* Only the key was written: what it held was a pointer into another process. */
    while (smi_scan_keyword(scanner, "metadata"))
        SMI_TRY(smi_scan_string(scanner, &work->name));
    return add_origin(work, scope, file, (int)line);
}

/* A node's line, after the '%' that starts it. */
static sm_status parse_node(parser *work) {
    smi_scanner *scanner = &work->scanner;
    const char *place = scanner->token;
    int64_t number, dims[SM_MAX_RANK], attributes[SMI_MAX_ATTRIBUTES] = {0};
    SMI_TRY(smi_scan_integer(scanner, "a node's number", &number));
    if ((uint64_t)number != work->origins.count)
        return smi_scan_fail(scanner, place, SM_ERROR_FORMAT,
                             "got %%%" PRId64 "; expected %%%zu, as nodes are numbered in order",
                             number, work->origins.count);
    SMI_TRY(expect_mark(scanner, '=', "'='"));
    smi_graph_node node = {.attributes = attributes};
    SMI_TRY(parse_op(scanner, &node.op));
    if (!smi_vector_push(&work->op_places, scanner->token))
        return SM_ERROR_MEMORY;
    if (node.op == SMI_OP_CUSTOM) {
        SMI_TRY(parse_custom_name(work, attributes));
        node.attribute_count = SM_CUSTOM_NAME_WORDS;
    }
    bool is_alias = node.op == SMI_OP_ALIAS && work->in_overlay;
    if (is_alias) {
        SMI_TRY(parse_gradient_kind(work, attributes));
        node.attribute_count = SMI_RULE_AXES;
    }
    smi_overlay_link link = {(uint32_t)number};
    SMI_TRY(parse_body_references(work, node.op, &link));
    SMI_TRY(parse_references(work, work->in_overlay ? SMI_MAX_GRAPH_NODES : work->origins.count));
    node.operand_count = (uint32_t)work->operands.count;
    node.operands = work->operands.items;
    if (smi_scan_mark(scanner, '{'))
        SMI_TRY(parse_list(scanner, '}',
                           is_alias ? SMI_RULE_ATTRIBUTES
                                    : SMI_MAX_ATTRIBUTES - smi_op_body_count(node.op),
                           attributes, &node.attribute_count));
    if (is_alias)
        node.attribute_count = SMI_RULE_ATTRIBUTES;
    SMI_TRY(expect_mark(scanner, ':', "':' and a type"));
    SMI_TRY(parse_type(scanner, dims, &node.type));
    smi_graph_head head = {(uint8_t)node.op, (uint8_t)node.type.dtype,
                           .operand_count = node.operand_count};
    if (!smi_overlay_write_barrier(&work->overlay, (uint32_t)number, head,
                                   smi_scan_keyword(scanner, "no_gradient")))
        return SM_ERROR_MEMORY;
    SMI_TRY(parse_origin(work));
    if (work->in_overlay && !smi_vector_push(&work->overlay.origins, work->origins.items[number]))
        return SM_ERROR_MEMORY;

    smi_graph_writer *writer = work->in_overlay ? &work->overlay.extras : &work->writer;
    node.attribute_count += smi_op_body_count(node.op);
    smi_link_children(writer, &link, node.op, node.attribute_count, attributes);
    writer->input_count += node.op == SMI_OP_INPUT;
    writer->scalar_count += node.op == SMI_OP_SCALAR;
    if (smi_graph_write(writer, &node, SMI_NO_NODE) == SMI_NO_NODE) {
        smi_scan_locate(scanner, place);
        return writer->status;
    }
    return smi_scan_end_of_line(scanner);
}

/* A word, and then a node whose number is from `first` up to, but without, `end`. */
static sm_status parse_one_reference(smi_scanner *scanner, const char *word, size_t first,
                                     size_t end, uint32_t *position) {
    int64_t number;
    if (!smi_scan_keyword(scanner, word) || !smi_scan_mark(scanner, '%'))
        return smi_scan_expected(scanner, "'operand N of %USER is %ALIAS' or 'output N is %ALIAS'");
    SMI_TRY(smi_scan_integer(scanner, "a node's number", &number));
    if ((uint64_t)number < first || (uint64_t)number >= end)
        return smi_scan_expected(scanner, *word == 'o' ? "a node before 'gradients'"
                                                       : "a node after 'gradients'");
    *position = (uint32_t)((size_t)number - first);
    return SM_OK;
}

/* A detour's line, after the word that starts it. */
static sm_status parse_detour(parser *work, bool of_output) {
    smi_scanner *scanner = &work->scanner;
    size_t count = work->writer.heads.count;
    smi_detour detour = {.user = SMI_NO_NODE};
    int64_t slot;
    if (!smi_vector_push(&work->detour_places, scanner->token))
        return SM_ERROR_MEMORY;
    SMI_TRY(smi_scan_integer(scanner, "its number", &slot));
    detour.slot = (uint32_t)SMI_MIN((uint64_t)slot, UINT32_MAX);
    if (!of_output)
        SMI_TRY(parse_one_reference(scanner, "of", 0, count, &detour.user));
    SMI_TRY(parse_one_reference(scanner, "is", count, work->origins.count, &detour.via));
    return smi_vector_push(&work->overlay.detours, detour) ? smi_scan_end_of_line(scanner)
                                                           : SM_ERROR_MEMORY;
}

static sm_status parse_overlay(parser *work) {
    smi_scanner *scanner = &work->scanner;
    SMI_TRY(smi_scan_end_of_line(scanner));
    work->in_overlay = true;
    while (smi_scan_mark(scanner, '%'))
        SMI_TRY(parse_node(work));
    work->in_overlay = false;
    for (;;) {
        bool of_output = smi_scan_keyword(scanner, "output");
        if (!of_output && !smi_scan_keyword(scanner, "operand"))
            return SM_OK;
        SMI_TRY(parse_detour(work, of_output));
    }
}

static sm_status parse_outputs(parser *work) {
    smi_scanner *scanner = &work->scanner;
    if (!smi_scan_keyword(scanner, "outputs"))
        return smi_scan_expected(scanner, "a node or 'outputs'");
    SMI_TRY(parse_references(work, work->writer.heads.count));
    for (size_t i = 0; i < work->operands.count; i++)
        smi_graph_write_output(&work->writer, work->operands.items[i]);
    return smi_scan_end_of_line(scanner);
}

/* Points a verifier's complaint at the line of the node at fault. */
static sm_status locate_fault(const parser *work, sm_status status, const uint32_t *faulty) {
    if (status == SM_OK || status == SM_ERROR_MEMORY)
        return status;
    smi_scan_locate(&work->scanner, work->op_places.items[*faulty]);
    return status == SM_ERROR_LIMIT ? status : SM_ERROR_FORMAT;
}

/* A detour that led to another value would make the text compute what its hash does not say. */
static bool leads_to_same_value(const smi_annotated_graph *whole, smi_detour detour) {
    const smi_graph *graph = whole->graph;
    smi_graph_node user = {.operand_count = graph->output_count, .operands = graph->outputs};
    if (detour.user != SMI_NO_NODE)
        user = smi_graph_at(graph, detour.user);
    smi_graph_node via = smi_annotated_node(whole, graph->node_count + detour.via);
    return detour.slot < user.operand_count && via.op == SMI_OP_ALIAS && via.operand_count > 0 &&
           via.operands[SMI_RULE_VALUE] == user.operands[detour.slot];
}

static sm_status check(const parser *work, const smi_annotated_graph *whole) {
    uint32_t faulty;
    SMI_TRY(locate_fault(work, smi_graph_find_fault(whole->graph, SMI_WITHOUT_ALIASES, &faulty),
                         &faulty));
    for (size_t i = 0; i < work->overlay.detours.count; i++)
        if (!leads_to_same_value(whole, work->overlay.detours.items[i]))
            return smi_scan_fail(&work->scanner, work->detour_places.items[i], SM_ERROR_FORMAT,
                                 "expected an edge that the graph has, and an alias of the node "
                                 "that it leads to");
    return whole->overlay ? locate_fault(work, smi_overlay_find_fault(whole, &faulty), &faulty)
                          : SM_OK;
}

static sm_status check_hash(const parser *work, const smi_graph *graph) {
    sm_hash hash = smi_graph_hash(graph);
    if (work->hash_place && (hash.low != work->hash.low || hash.high != work->hash.high))
        return smi_scan_fail(&work->scanner, work->hash_place, SM_ERROR_FORMAT,
                             "the graph's hash is %016" PRIx64 "%016" PRIx64
                             ", not this; if it was edited on purpose, remove this line",
                             hash.high, hash.low);
    return SM_OK;
}

/* From a graph's first node to its outputs. The caller frees `*traced`, even after a failure. */
static sm_status parse_graph(parser *work, smi_traced_graph *traced) {
    smi_overlay_writer_clear(&work->overlay);
    work->op_places.count = work->detour_places.count = 0;
    while (smi_scan_mark(&work->scanner, '%'))
        SMI_TRY(parse_node(work));
    if (smi_scan_keyword(&work->scanner, "gradients"))
        SMI_TRY(parse_overlay(work));
    SMI_TRY(parse_outputs(work));
    SMI_TRY(smi_graph_finish(&work->writer, &traced->flat));
    SMI_TRY(smi_overlay_create(&work->overlay, &traced->overlay));
    SMI_TRY(smi_origins_copy(work->origins.items, traced->flat->node_count, &traced->origins));
    while (work->origins.count > 0)
        smi_origin_release(work->origins.items[--work->origins.count]);
    smi_annotated_graph whole = smi_annotated(traced);
    return check(work, &whole);
}

/* A body, after the word that starts it. */
static sm_status parse_body(parser *work) {
    smi_scanner *scanner = &work->scanner;
    const char *place = scanner->token;
    int64_t number;
    SMI_TRY(expect_mark(scanner, '@', "'@' and the body's number"));
    SMI_TRY(smi_scan_integer(scanner, "the body's number", &number));
    if ((uint64_t)number != work->bodies.count)
        return smi_scan_fail(scanner, place, SM_ERROR_FORMAT,
                             "got @%" PRId64 "; expected @%zu, as bodies are numbered in order",
                             number, work->bodies.count);
    SMI_TRY(smi_scan_end_of_line(scanner));
    smi_traced_graph traced = {0};
    sm_status status =
        smi_vector_reserve(&work->bodies, 1) ? parse_graph(work, &traced) : SM_ERROR_MEMORY;
    if (status != SM_OK) {
        smi_traced_graph_free(&traced);
        return status;
    }
    status = smi_body_create(traced, &work->bodies.items[work->bodies.count++]);
    if (status == SM_ERROR_LIMIT)
        smi_scan_locate(scanner, place);
    return status;
}

static sm_status parse(parser *work, const char *text, size_t bytes, smi_traced_graph *traced) {
    smi_scanner *scanner = &work->scanner;
    if (bytes > SM_MAX_GRAPH_TEXT_BYTES)
        return smi_fail(SM_ERROR_LIMIT, "the text is over the limit of %d bytes",
                        SM_MAX_GRAPH_TEXT_BYTES);
    SMI_TRY(smi_scan_begin(scanner, text, bytes));
    SMI_TRY(parse_header(work));
    while (smi_scan_keyword(scanner, "body"))
        SMI_TRY(parse_body(work));
    SMI_TRY(parse_graph(work, traced));
    if (scanner->at != scanner->end)
        return smi_scan_expected(scanner, "nothing after the outputs");
    return check_hash(work, traced->flat);
}

sm_status smi_graph_parse(const char *text, size_t bytes, smi_traced_graph *traced) {
    parser work = {0};
    *traced = (smi_traced_graph){0};
    sm_status status = parse(&work, text, bytes, traced);
    if (status != SM_OK)
        smi_traced_graph_free(traced);
    for (size_t i = 0; i < work.bodies.count; i++)
        smi_body_release(work.bodies.items[i]);
    smi_vector_free(&work.bodies);
    smi_origins_free(work.origins.items, work.origins.count);
    smi_graph_writer_free(&work.writer);
    smi_overlay_writer_free(&work.overlay);
    smi_vector_free(&work.op_places);
    smi_vector_free(&work.detour_places);
    smi_vector_free(&work.operands);
    smi_vector_free(&work.scope.bytes);
    smi_vector_free(&work.file.bytes);
    smi_vector_free(&work.name.bytes);
    return status;
}
