/* The parser of graph text, whose grammar is in docs/graph-format.md. It checks the syntax and
 * leaves the rest to the verifier, whose complaint it then points at the node's line. */
#include "ir/text/parse.h"

#include "ir/flatten.h"
#include "ir/print.h"
#include "ir/text/scanner.h"

#include <inttypes.h>
#include <limits.h>
#include <stepmark/custom.h>
#include <stepmark/export.h>
#include <string.h>

typedef struct {
    smi_scanner scanner;
    smi_graph_writer writer;
    SMI_VECTOR(smi_origin *) origins;
    SMI_VECTOR(const char *) op_places; /* where each node's op is named */
    SMI_VECTOR(uint32_t) operands;      /* of the line in hand */
    smi_text scope, file, name;         /* the same */
    const char *hash_place;             /* NULL if the text states no hash */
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
    if (version != SMI_GRAPH_TEXT_VERSION)
        return smi_scan_fail(scanner, scanner->token, SM_ERROR_FORMAT,
                             "got version %" PRId64 "; this release reads version %d", version,
                             SMI_GRAPH_TEXT_VERSION);
    SMI_TRY(smi_scan_end_of_line(scanner));
    if (!smi_scan_keyword(scanner, "hash"))
        return SM_OK;
    SMI_TRY(smi_scan_hash(scanner, &work->hash));
    work->hash_place = scanner->token;
    return smi_scan_end_of_line(scanner);
}

/* Any number of earlier nodes, into `operands`. */
static sm_status parse_references(parser *work) {
    smi_scanner *scanner = &work->scanner;
    work->operands.count = 0;
    while (smi_scan_mark(scanner, '%')) {
        const char *place = scanner->token;
        int64_t position;
        SMI_TRY(smi_scan_integer(scanner, "a node's number", &position));
        if ((uint64_t)position >= work->origins.count)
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
    int64_t number, dims[SM_MAX_RANK], attributes[SMI_MAX_ATTRIBUTES];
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
    SMI_TRY(parse_references(work));
    node.operand_count = (uint32_t)work->operands.count;
    node.operands = work->operands.items;
    if (smi_scan_mark(scanner, '{'))
        SMI_TRY(parse_list(scanner, '}', SMI_MAX_ATTRIBUTES, attributes, &node.attribute_count));
    SMI_TRY(expect_mark(scanner, ':', "':' and a type"));
    SMI_TRY(parse_type(scanner, dims, &node.type));
    SMI_TRY(parse_origin(work));

    work->writer.input_count += node.op == SMI_OP_INPUT;
    work->writer.scalar_count += node.op == SMI_OP_SCALAR;
    if (smi_graph_write(&work->writer, &node, SMI_NO_NODE) == SMI_NO_NODE) {
        smi_scan_locate(scanner, place);
        return work->writer.status;
    }
    return smi_scan_end_of_line(scanner);
}

static sm_status parse_outputs(parser *work) {
    smi_scanner *scanner = &work->scanner;
    if (!smi_scan_keyword(scanner, "outputs"))
        return smi_scan_expected(scanner, "a node or 'outputs'");
    SMI_TRY(parse_references(work));
    for (size_t i = 0; i < work->operands.count; i++)
        smi_graph_write_output(&work->writer, work->operands.items[i]);
    SMI_TRY(smi_scan_end_of_line(scanner));
    return scanner->at == scanner->end ? SM_OK
                                       : smi_scan_expected(scanner, "nothing after the outputs");
}

static sm_status check(const parser *work, const smi_graph *graph) {
    uint32_t faulty;
    sm_status status = smi_graph_find_fault(graph, &faulty);
    if (status == SM_ERROR_MEMORY)
        return status;
    if (status != SM_OK) {
        smi_scan_locate(&work->scanner, work->op_places.items[faulty]);
        return status == SM_ERROR_LIMIT ? status : SM_ERROR_FORMAT;
    }
    sm_hash hash = smi_graph_hash(graph);
    if (work->hash_place && (hash.low != work->hash.low || hash.high != work->hash.high))
        return smi_scan_fail(&work->scanner, work->hash_place, SM_ERROR_FORMAT,
                             "the graph's hash is %016" PRIx64 "%016" PRIx64
                             ", not this; if it was edited on purpose, remove this line",
                             hash.high, hash.low);
    return SM_OK;
}

static sm_status parse(parser *work, const char *text, size_t bytes, smi_graph **graph) {
    if (bytes > SM_MAX_GRAPH_TEXT_BYTES)
        return smi_fail(SM_ERROR_LIMIT, "the text is over the limit of %d bytes",
                        SM_MAX_GRAPH_TEXT_BYTES);
    SMI_TRY(smi_scan_begin(&work->scanner, text, bytes));
    SMI_TRY(parse_header(work));
    while (smi_scan_mark(&work->scanner, '%'))
        SMI_TRY(parse_node(work));
    SMI_TRY(parse_outputs(work));
    SMI_TRY(smi_graph_finish(&work->writer, graph));
    return check(work, *graph);
}

sm_status smi_graph_parse(const char *text, size_t bytes, smi_graph **graph,
                          smi_origin ***origins) {
    parser work = {0};
    *graph = NULL;
    sm_status status = parse(&work, text, bytes, graph);
    *origins = work.origins.items;
    if (status != SM_OK) {
        smi_graph_release(*graph);
        smi_origins_free(*origins, work.origins.count);
        *graph = NULL;
        *origins = NULL;
    }
    smi_graph_writer_free(&work.writer);
    smi_vector_free(&work.op_places);
    smi_vector_free(&work.operands);
    smi_vector_free(&work.scope.bytes);
    smi_vector_free(&work.file.bytes);
    smi_vector_free(&work.name.bytes);
    return status;
}
