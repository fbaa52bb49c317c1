/* What the harnesses of the C samples share. A failed check ends the program. */
#ifndef TESTS_DOCS_CHECKS_H
#define TESTS_DOCS_CHECKS_H

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <stepmark/stepmark.h>

#define CHECK(condition) check(condition, #condition, __func__)

static inline void check(bool holds, const char *condition, const char *function) {
    if (holds)
        return;
    fprintf(stderr, "%s: expected %s; the last error: %s\n", function, condition,
            sm_error_message());
    exit(1);
}

static inline bool sums_to(sm_tensor x, double expected) {
    double sum;
    return sm_item(sm_sum(x, SM_ALL_AXES, false), &sum) == SM_OK && fabs(sum - expected) < 1e-3;
}

#endif
