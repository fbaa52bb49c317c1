/* Shorthands for tests that go between graph handles and text. */
#ifndef TESTS_IR_GRAPH_TEXT_H
#define TESTS_IR_GRAPH_TEXT_H

#include "tests/device_arena/stepping.h"

#include <string.h>

#define HEADER "stepmark graph 1\n"

static inline sm_graph *test_parse(const char *text) {
    sm_graph *graph;
    REQUIRE_OK(sm_graph_from_text(text, strlen(text), &graph));
    return graph;
}

/* The text of some tensors' pending work. The caller frees it. */
static inline char *test_text_of(size_t count, const sm_tensor *tensors) {
    sm_graph *graph;
    char *text;
    REQUIRE_OK(sm_graph_of(count, tensors, &graph));
    REQUIRE_OK(sm_graph_to_text(graph, &text));
    sm_graph_release(graph);
    return text;
}

/* The graph of some tensors' pending work, by way of its text. */
static inline sm_graph *test_dumped(size_t count, const sm_tensor *tensors) {
    char *text = test_text_of(count, tensors);
    sm_graph *graph = test_parse(text);
    sm_text_free(text);
    return graph;
}

#define DUMPED(...)                                                                                \
    test_dumped(sizeof((sm_tensor[]){__VA_ARGS__}) / sizeof(sm_tensor), (sm_tensor[]){__VA_ARGS__})

#endif
