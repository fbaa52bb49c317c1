/* Prints the text of seeded random graphs, one after another, for test_stablehlo.py. */
#include "tests/properties/random_graph.h"

#include <stdio.h>

enum { SEEDS = 60 };

int main(void) {
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        test_graph graph;
        test_graph_generate(&graph, seed);
        char *text = test_trace_text(&graph.trace, graph.value_count, graph.values);
        fputs(text, stdout);
        smi_free(text);
        test_trace_end(&graph.trace);
    }
    return ferror(stdout);
}
