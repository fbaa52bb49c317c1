/* The stored text form, and the exports that are written from it. */
#include "base/memory.h"
#include "ir/print.h"
#include "lower/graph/handle.h"
#include "tests/ir/graph_text.h"
#include "tests/properties/random_graph.h"

#include <glob.h>
#include <stdio.h>

/* The .graph files here stand for those that users have stored: none is ever to be written anew. */
static const char *stored_text(const char *path) {
    static char text[8192];
    FILE *file = fopen(path, "rb");
    cr_assert(file, "cannot open %s", path);
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    cr_assert(feof(file), "%s is too long", path);
    fclose(file);
    return text;
}

static const char *golden_text(void) {
    return stored_text(TEST_SOURCE_ROOT "/tests/ir/every_op.graph");
}

static void expect_prints_as(const char *text, const char *expected) {
    sm_graph *graph = test_parse(text);
    char *printed;
    REQUIRE_OK(sm_graph_to_text(graph, &printed));
    cr_expect_str_eq(printed, expected);
    sm_text_free(printed);
    sm_graph_release(graph);
}

Test(graph_text, stored_graphs_of_every_op_keep_their_hashes_and_their_text) {
    cr_expect(strstr(golden_text(), "\nhash f1b4725474b9ad77d9f63441247630bd\n"));
    bool is_stored[SMI_OP_END] = {[SMI_OP_ALIAS] = true};
    glob_t files;
    cr_assert_eq(glob(TEST_SOURCE_ROOT "/tests/ir/*.graph", 0, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        const char *text = stored_text(files.gl_pathv[i]);
        expect_prints_as(text, text);
        sm_graph *graph = test_parse(text);
        for (uint32_t node = 0; node < graph->flat->node_count; node++)
            is_stored[smi_graph_at(graph->flat, node).op] = true;
        sm_graph_release(graph);
    }
    globfree(&files);
    for (int op = 0; op < SMI_OP_END; op++)
        cr_expect(is_stored[op] || !smi_ops[op].name, "no stored graph has %s", smi_ops[op].name);
}

Test(graph_text, random_graphs_come_back_the_same_and_can_be_exported) {
    for (uint64_t seed = 0; seed < 100; seed++) {
        test_graph random;
        test_graph_generate(&random, seed);
        char *text = test_trace_text(&random.trace, random.value_count, random.values), *exported;
        expect_prints_as(text, text);
        sm_graph *graph = test_parse(text);
        REQUIRE_OK(sm_graph_to_stablehlo(graph, &exported));
        sm_text_free(exported);
        REQUIRE_OK(sm_graph_to_dot(graph, SM_GROUP_BY_SCOPE, &exported));
        sm_text_free(exported);
        sm_graph_release(graph);
        smi_free(text);
        test_trace_end(&random.trace);
    }
}

Test(graph_text, is_read_however_an_editor_saved_it) {
    static const char *const forms[] = {
        "\xef\xbb\xbfstepmark graph 1\r\n%0 = iota : u8[2,3] scope \"#\xf0\x9f\x98\x80\"\r\n"
        "outputs %0\r\n\r\n",
        "stepmark graph 1\r%0 = iota : u8[2,3] scope \"#\\ud83d\\ude00\"\routputs %0",
        "# saved\n\n\tstepmark\tgraph  1 \n  # it's \"here\n\xc2\xa0%0=iota{}:u8[ 2, 0x3 ]scope"
        "\"\\u0023\xf0\x9f\x98\x80\" metadata \"key\"\t# note\n \noutputs %0 # end",
    };
    sm_graph *graph =
        test_parse(HEADER "%0 = iota : u8[2,3] scope \"#\xf0\x9f\x98\x80\"\noutputs %0\n");
    char *expected;
    REQUIRE_OK(sm_graph_to_text(graph, &expected));
    for (size_t i = 0; i < SMI_COUNT(forms); i++)
        expect_prints_as(forms[i], expected);
    sm_text_free(expected);
    sm_graph_release(graph);
}

#define INPUT HEADER "%0 = input {0} : f32[2]\n"

Test(graph_text, a_fault_is_reported_with_its_line_and_column) {
    static const struct {
        const char *text, *message;
    } cases[] = {
        {"", "line 1, column 1: the text ends; expected 'stepmark graph'"},
        {"\xff\xfes", "line 1, column 1: the text is UTF-16"},
        {"stepmark graph 3\n", "line 1, column 16: got version 3"},
        {HEADER "hash 12\n", "line 2, column 6: got '12'; expected a hash"},
        {HEADER "hash 0123456789abcdef0123456789ABCDEF\noutputs",
         "line 2, column 6: the graph's hash is "},
        {INPUT, "line 3, column 1: the text ends; expected a node or 'outputs'"},
        {INPUT "%2 = exp %0 : f32[2]", "line 3, column 1: got %2; expected %1"},
        {INPUT "%1 = expo %0 : f32[2]", "line 3, column 6: got 'expo'; expected the name of an op"},
        {INPUT "%1 = exp %1 : f32[2]", "line 3, column 10: %1 is not an earlier node"},
        {INPUT "%1 = exp %0\r\n", "line 3, column 12: the line ends; expected ':'"},
        {INPUT "\r\n\r%1 = exp %0 : f31[2]", "line 5, column 15: got 'f31'; expected a dtype"},
        {INPUT "%1 = exp %0 : f32[2.0]", "line 3, column 20: got '.'; expected ',' or ']'"},
        {INPUT "%1 = iota : i8[9223372036854775808]", "line 3, column 16: got '92"},
        {INPUT "%1 = exp %0 : f32[3]\noutputs",
         "line 3, column 6: node 1 (exp): the result is f32[3]; expected f32[2]"},
        {INPUT "%1 = input {0} : f32[2]\noutputs", "line 3, column 6: node 1 (input): number 0 is"},
        {INPUT "%1 = alias %0 : f32[2]\noutputs", "line 3, column 6: node 1 (alias)"},
        {INPUT "%1 = custom \"a\\\"\" %0 : f32[2]\noutputs", "line 3, column 6: node 1 (custom)"},
        {INPUT "%1 = custom \"\xff\\n\x1b\xc3\xa9\" %0 : f32[2]\noutputs", "\"??"
                                                                           "?\xc3\xa9\""},
        {INPUT "%1 = iota : i8[] scope \"\xc3\xa9\n",
         "column 26: the line ends; expected the clos"},
        {INPUT "%1 = iota : i8[] scope \"\\u0000\"", "line 3, column 25: this is no JSON escape"},
        {INPUT "%1 = iota : i8[] scope \"\\ud83d\"", "line 3, column 25: this is no JSON escape"},
        {INPUT "%1 = iota : i8[] source \"a\" 4294967296", "column 29: got '4294967296'"},
        {INPUT "outputs %0 \x01", "line 3, column 12: got the byte 0x01"},
        {INPUT "outputs %0\n" HEADER, "line 4, column 1: got 'stepmark'; expected nothing after"},
    };
    for (size_t i = 0; i < SMI_COUNT(cases); i++) {
        sm_graph *graph;
        EXPECT_STATUS(sm_graph_from_text(cases[i].text, strlen(cases[i].text), &graph),
                      SM_ERROR_FORMAT, cases[i].message);
        cr_expect_null(graph);
    }
}

Test(graph_text, what_is_past_a_limit_is_refused) {
    static const char *const texts[] = {
        INPUT "%1 = iota : i8[1,1,1,1,1,1,1,1,1]",
        INPUT "%1 = iota {0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0} : i8[]",
        INPUT "%1 = iota : i8[4294967296,4294967296]\noutputs",
        INPUT "%1 = custom \"0123456789012345678901234567890123456789012345678901234567890123\"",
    };
    sm_graph *graph;
    for (size_t i = 0; i < SMI_COUNT(texts); i++)
        EXPECT_STATUS(sm_graph_from_text(texts[i], strlen(texts[i]), &graph), SM_ERROR_LIMIT,
                      "line 3");
    EXPECT_STATUS(sm_graph_from_text("", (size_t)SM_MAX_GRAPH_TEXT_BYTES + 1, &graph),
                  SM_ERROR_LIMIT, "over the limit");
}

/* Each copy is exactly as long as its text, so that a sanitizer sees any read past the end. */
static sm_status parse_copy(const char *text, size_t bytes, size_t changed, char byte,
                            sm_graph **graph) {
    char *copy = memcpy(smi_allocate(bytes, 1), text, bytes);
    if (changed < bytes)
        copy[changed] = byte;
    sm_status status = sm_graph_from_text(copy, bytes, graph);
    smi_free(copy);
    return status;
}

Test(graph_text, damage_never_gives_another_graph) {
    const char *text = golden_text();
    size_t bytes = strlen(text);
    sm_graph *whole = test_parse(text), *graph;
    for (size_t at = 0; at + 1 < bytes; at++) {
        static const char damage[] = "09-%,\"\\#\n\xff";
        if (parse_copy(text, at, at, 0, &graph) == SM_OK)
            cr_assert_fail("the first %zu bytes were taken for a graph", at);
        bool hides_hash = text[at] == 'h' && text[at - 1] == '\n';
        if (parse_copy(text, bytes, at, damage[at % sizeof damage], &graph) == SM_OK &&
            !hides_hash && !smi_graph_equal(graph->flat, whole->flat))
            cr_assert_fail("a change of byte %zu went unnoticed", at);
        sm_graph_release(graph);
    }
    sm_graph_release(whole);
}

static int allocations_left;

static bool fail_one_allocation(size_t bytes) {
    (void)bytes;
    return allocations_left-- != 0;
}

static sm_status export_in_every_way(const char *text, const sm_graph *other) {
    sm_graph *graph;
    char *texts[4] = {0};
    sm_status status = sm_graph_from_text(text, strlen(text), &graph);
    status = status ? status : sm_graph_to_text(graph, &texts[0]);
    status = status ? status : sm_graph_to_dot(graph, SM_GROUP_BY_SCOPE, &texts[1]);
    status = status ? status : sm_graph_to_stablehlo(graph, &texts[2]);
    status = status ? status : sm_graph_diff(other, graph, &texts[3]);
    for (size_t i = 0; i < SMI_COUNT(texts); i++)
        sm_text_free(texts[i]);
    sm_graph_release(graph);
    return status;
}

Test(graph_text, any_allocation_may_fail) {
    const char *text = HEADER "%0 = input {0} : f32[1,1,1,1] scope \"a/b\" source \"c\" 1\n"
                              "%1 = scalar {0} : f32[] metadata \"d\"\n"
                              "%2 = attention %0 %0 %0 %1 {1} : f32[1,1,1,1]\noutputs %2";
    sm_graph *other = test_parse(INPUT "%1 = exp %0 : f32[2]\noutputs %1");
    int failures = 0;
    for (;; failures++) {
        allocations_left = failures;
        test_set_gate(fail_one_allocation);
        sm_status status = export_in_every_way(text, other);
        test_set_gate(NULL);
        cr_assert_eq(status, allocations_left < 0 ? SM_ERROR_MEMORY : SM_OK);
        if (status == SM_OK)
            break;
    }
    cr_expect_gt(failures, 20);
    sm_graph_release(other);
}

Test(graph_text, a_long_chain_is_read_exported_and_compared) {
    enum { LENGTH = 100000 };
    smi_text chain = {0};
    smi_text_append(&chain, INPUT);
    for (int i = 1; i < LENGTH; i++)
        smi_text_format(&chain, "%%%d = add %%%d %%%d : f32[2]\n", i, i - 1, i - 1);
    smi_text_format(&chain, "outputs %%%d", LENGTH - 1);
    sm_graph *graph = test_parse(chain.bytes.items);
    memcpy(strstr(chain.bytes.items, "add"), "pow", 3);
    cr_expect_eq(export_in_every_way(chain.bytes.items, graph), SM_OK);
    sm_graph_release(graph);
    smi_vector_free(&chain.bytes);
}

Test(graph_text, an_export_that_cannot_be_made_says_why) {
    sm_graph *graph = test_parse(golden_text());
    char *text;
    EXPECT_STATUS(sm_graph_to_stablehlo(graph, &text), SM_ERROR_UNSUPPORTED,
                  "golden.first, which has no form");
    EXPECT_STATUS(sm_graph_to_dot(graph, SM_GROUP_BY_KERNEL, &text), SM_ERROR_STATE, "no kernels");
    EXPECT_STATUS(sm_graph_to_dot(graph, (sm_grouping)7, &text), SM_ERROR_ARGUMENT, "grouping");
    EXPECT_STATUS(sm_graph_to_text(graph, NULL), SM_ERROR_ARGUMENT, "result pointer");
    EXPECT_STATUS(sm_graph_diff(NULL, graph, &text), SM_ERROR_ARGUMENT, "graph is NULL");
    cr_expect_null(text);
    sm_graph_release(graph);
    EXPECT_STATUS(sm_graph_from_text(NULL, 1, &graph), SM_ERROR_ARGUMENT, "NULL");
}
