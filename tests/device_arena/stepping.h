/* Shorthands for tests of steps. */
#ifndef TESTS_DEVICE_ARENA_STEPPING_H
#define TESTS_DEVICE_ARENA_STEPPING_H

#include "tests/support/support.h"

#define VECTOR(device, ...)                                                                        \
    TENSOR(device, SM_F32, SM_DIMS(sizeof((double[]){__VA_ARGS__}) / sizeof(double)), __VA_ARGS__)

#define EXPECT_COUNTER(device, name, expected)                                                     \
    cr_expect_eq(sm_counter(device, name), expected, "%s is %lld on %s; expected %lld", name,      \
                 (long long)sm_counter(device, name), sm_device_name(device),                      \
                 (long long)(expected))

#define STEP(device)                                                                               \
    do {                                                                                           \
        REQUIRE_OK(sm_mark_step(device));                                                          \
        REQUIRE_OK(sm_sync(device));                                                               \
        REQUIRE_OK(sm_wait(device));                                                               \
    } while (0)

static inline sm_tensor test_number(sm_device *device, double value) {
    return sm_scalar(device, SM_F32, value);
}

static inline bool test_same_hash(sm_hash a, sm_hash b) {
    return a.low == b.low && a.high == b.high;
}

/* The last hash synced for a step. */
static inline sm_hash test_step_hash(sm_device *device, uint64_t step) {
    sm_hash hashes[16];
    size_t count = sm_synced_hashes(device, step, hashes, 16);
    cr_assert(count > 0 && count <= 16, "step %d has %zu hashes", (int)step, count);
    return hashes[count - 1];
}

#endif
