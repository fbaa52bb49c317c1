/* Some tests take minutes and gigabytes at their full size, which scripts/test-endurance asks for.
 */
#ifndef TESTS_SAFETY_SIZE_H
#define TESTS_SAFETY_SIZE_H

#include "base/environment.h"
#include "tests/support/support.h"

static inline int64_t test_size(int64_t scaled_down, int64_t full) {
    int64_t is_full = 0;
    cr_assert_eq(smi_environment_integer("STEPMARK_TEST_FULL_SIZE", 0, 1, &is_full), SM_OK,
                 "STEPMARK_TEST_FULL_SIZE must be 0 or 1");
    return is_full ? full : scaled_down;
}

/* AddressSanitizer holds freed memory back, and its allocator is not ready for a fork. */
#if defined(__SANITIZE_ADDRESS__)
#define TEST_IS_SANITIZED true
#elif defined(__has_feature)
#define TEST_IS_SANITIZED __has_feature(address_sanitizer)
#else
#define TEST_IS_SANITIZED false
#endif

#endif
