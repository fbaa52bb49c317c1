/* Every op that the headers declare has a row in the table of cases, and a place in the manual. */
#include "tests/conformance/cases.h"

#include <criterion/criterion.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>

enum { TEXT_CAPACITY = 1 << 16 };

static void read_text(const char *path, char text[TEXT_CAPACITY]) {
    FILE *file = fopen(path, "r");
    cr_assert(file, "cannot open %s", path);
    text[fread(text, 1, TEXT_CAPACITY - 1, file)] = '\0';
    cr_assert(feof(file), "%s is too long", path);
    fclose(file);
}

static void for_each_op(void (*check)(const char *name)) {
    static char header[TEXT_CAPACITY];
    glob_t headers;
    cr_assert_eq(glob(TEST_SOURCE_ROOT "/include/stepmark/ops/*.h", 0, NULL, &headers), 0);
    for (size_t i = 0; i < headers.gl_pathc; i++) {
        read_text(headers.gl_pathv[i], header);
        const char *declaration = strstr(header, "SM_API");
        cr_assert(declaration, "%s declares nothing", headers.gl_pathv[i]);
        for (; declaration; declaration = strstr(declaration + 1, "SM_API")) {
            char name[64];
            cr_assert_eq(sscanf(declaration, "SM_API %*s %63[a-z0-9_]", name), 1);
            check(name);
        }
    }
    globfree(&headers);
}

static void expect_case(const char *name) {
    char call[80];
    snprintf(call, sizeof call, "%s(", name);
    bool found = false;
    for (size_t i = 0; i < conformance_case_count; i++)
        found |= conformance_cases[i].status == SM_OK && strstr(conformance_cases[i].text, call);
    cr_expect(found, "cases.def has no row for the values of %s", name);
}

Test(conformance, every_op_has_a_case) {
    for_each_op(expect_case);
}

static char manual[TEXT_CAPACITY];

static void expect_entry(const char *name) {
    char quoted[80];
    snprintf(quoted, sizeof quoted, "`%s`", name + strlen("sm_"));
    cr_expect(strstr(manual, quoted), "docs/ops.md does not list %s", name);
}

Test(conformance, every_op_is_in_the_manual) {
    read_text(TEST_SOURCE_ROOT "/docs/ops.md", manual);
    for_each_op(expect_entry);
}
