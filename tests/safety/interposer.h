/* Stands between the library and the C library, to count what is held and to make calls fail. */
#ifndef TESTS_SAFETY_INTERPOSER_H
#define TESTS_SAFETY_INTERPOSER_H

#include <stdbool.h>
#include <stdint.h>

/* Heap blocks are those of the library, of Jansson and of the tests. The rest is the process's. */
typedef struct {
    int64_t blocks, bytes;
    int64_t threads, descriptors, mappings, resident_bytes;
} test_usage;

/* The first two fields alone, which costs nothing. */
test_usage test_heap_usage(void);
test_usage test_process_usage(void);

/* Grants `granted` more requests for memory or for a thread, from any thread, and then refuses one
 * or, if `lasting`, all. */
void test_refuse_after(int64_t granted, bool lasting);

/* Grants every request again. Returns whether one was refused. */
bool test_stop_refusing(void);

/* Makes a request on behalf of a device. */
bool test_is_granted(void);

/* Whether those are the only requests that count. */
void test_spare_the_host(bool spared);

/* Lets this many steps of writing files pass, and then raises SIGKILL. A step is half of a write,
 * a flush, a link or a rename. */
void test_kill_after(int64_t steps);

#endif
