/* The step that docs/compiler.md follows compiles to the plan that the page shows. */
#include "lower/compiler/lower.h"
#include "tests/ir/graph_text.h"

#include <stdio.h>

/* The block of the page that begins with `start`. It lasts until the next call. */
static const char *block_of_page(const char *start) {
    static char page[1 << 16];
    FILE *file = fopen(TEST_SOURCE_ROOT "/docs/compiler.md", "rb");
    cr_assert(file);
    page[fread(page, 1, sizeof page - 1, file)] = '\0';
    fclose(file);
    char *block = strstr(page, start);
    cr_assert(block, "the page has no block that begins \"%s\"", start);
    block += strlen("```\n");
    char *end = strstr(block, "```");
    cr_assert(end);
    *end = '\0';
    return block;
}

Test(compiler_page, shows_the_plan_that_its_step_compiles_to) {
    sm_graph *graph = test_parse(block_of_page("```\nstepmark graph"));
    sm_compilation compilation = {.graph = graph->flat};
    smi_plan *plan;
    REQUIRE_OK(smi_lower(graph->flat, &(smi_lower_options){0}, &compilation, &plan));
    smi_text text = {0};
    char *printed;
    smi_plan_print(&text, plan);
    REQUIRE_OK(smi_text_finish(&text, &printed));
    cr_expect_str_eq(printed, block_of_page("```\nworkspace"), "the plan is now:\n%s", printed);
    /* The new weight may take the old one's buffer. */
    cr_assert_eq(compilation.sharings.count, 1);
    cr_expect(compilation.sharings.items->output == 0 && compilation.sharings.items->input == 1);
    smi_free(printed);
    smi_plan_free(plan);
    smi_compilation_free(&compilation);
    sm_graph_release(graph);
}
