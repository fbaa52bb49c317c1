/* Stands between a test program and the C library's allocator, to count what is held and to make
 * requests fail. It sees those of the static library and of the tests themselves. */
#ifndef TESTS_SUPPORT_HEAP_H
#define TESTS_SUPPORT_HEAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Installs a function that is asked before each allocation and may refuse it; NULL removes it. */
void test_set_gate(bool (*allow)(size_t bytes));

/* What is allocated now, with mapped pages. */
int64_t test_heap_blocks(void);
int64_t test_heap_bytes(void);

/* Declares the C library's function, and begins the definition of what the program calls in its
 * place. The program must be linked with --wrap for that name. */
#define WRAP(result, name, ...)                                                                    \
    result __real_##name(__VA_ARGS__);                                                             \
    result __wrap_##name(__VA_ARGS__);                                                             \
    result __wrap_##name(__VA_ARGS__)

#endif
