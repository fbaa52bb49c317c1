/* A seeded generator for test data: SplitMix64. Start one as `test_generator generator = {seed}`.
 */
#ifndef TESTS_SUPPORT_GENERATOR_H
#define TESTS_SUPPORT_GENERATOR_H

#include <stdint.h>

typedef struct {
    uint64_t state;
} test_generator;

static inline uint64_t test_bits(test_generator *generator) {
    uint64_t bits = generator->state += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

/* In [0, bound). */
static inline int64_t test_below(test_generator *generator, int64_t bound) {
    return (int64_t)(test_bits(generator) % (uint64_t)bound);
}

/* In [low, high). */
static inline double test_uniform(test_generator *generator, double low, double high) {
    return low + (high - low) * ((double)(test_bits(generator) >> 11) * 0x1p-53);
}

#endif
