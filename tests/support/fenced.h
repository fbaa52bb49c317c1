/* Inputs laid out as borrowed memory may be: read-only, aligned to their elements alone, and
 * between pages that cannot be touched. A kernel that needs more than that crashes its test. */
#ifndef TESTS_SUPPORT_FENCED_H
#define TESTS_SUPPORT_FENCED_H

#include <stddef.h>

/* A copy of `data`, which is not empty. It ends at the page behind it, unless that would align it
 * to a cache line: every other such size then ends one element earlier. */
void *test_fenced_copy(const void *data, size_t bytes, size_t element_bytes);

void test_fenced_free(void *copy, size_t bytes, size_t element_bytes);

#endif
