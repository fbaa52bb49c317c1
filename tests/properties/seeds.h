/* Which seeds a property is tried on. STEPMARK_TEST_SEEDS sets how many, STEPMARK_TEST_FIRST_SEED
 * the first, and Criterion's --verbose names each as it begins, which finds the seed of a crash. */
#ifndef TESTS_PROPERTIES_SEEDS_H
#define TESTS_PROPERTIES_SEEDS_H

#include "base/environment.h"
#include "tests/support/support.h"

#include <inttypes.h>

/* Tries the seeds until `property` has failed a few times, which is as much as anyone reads. */
static inline void test_for_seeds(int64_t count, bool (*property)(uint64_t seed, void *context),
                                  void *context) {
    enum { MOST_FAILURES = 5 };
    int64_t first = 1;
    cr_assert_eq(smi_environment_integer("STEPMARK_TEST_SEEDS", 1, INT32_MAX, &count), SM_OK,
                 "STEPMARK_TEST_SEEDS must be a positive number");
    cr_assert_eq(smi_environment_integer("STEPMARK_TEST_FIRST_SEED", 0, INT64_MAX / 2, &first),
                 SM_OK, "STEPMARK_TEST_FIRST_SEED must be a number");
    int failures = 0;
    for (int64_t seed = first; seed < first + count && failures < MOST_FAILURES; seed++) {
        cr_log_info("seed %" PRId64, seed);
        failures += !property((uint64_t)seed, context);
    }
    cr_expect_eq(failures, 0);
}

#endif
