/* Elements that tend to show a fault in an op: edges, extremes, ties and random bits. */
#ifndef TESTS_LOWER_CPU_AWKWARD_H
#define TESTS_LOWER_CPU_AWKWARD_H

#include "base/compiler.h"
#include "ir/dtype.h"
#include "tests/support/generator.h"

#include <math.h>

static inline uint64_t test_awkward_bits(sm_dtype dtype, test_generator *generator) {
    static const double edges[] = {0,      -0.0,   1,       -1,       0.5,       -0.5,   1.5,
                                   2.5,    7,      8,       31,       32,        63,     64,
                                   65504,  65520,  0x1p-25, 0x1p-149, 0x1p23,    0x1p31, -0x1p31,
                                   0x1p32, 0x1p63, 0x1p64,  INFINITY, -INFINITY, NAN};
    /* Just past a half type's tie, by less than an f32 or an f64 can hold. */
    static const double near_ties[] = {1 + 0x1p-11 + 0x1p-40, 1 + 0x1p-8 + 0x1p-40};
    const int64_t near_tie = (INT64_C(257) << 52) + 1;
    uint64_t mask = UINT64_MAX >> (64 - 8 * sm_dtype_size(dtype));
    if (dtype == SM_BOOL)
        return test_bits(generator) & 1;
    switch (test_below(generator, 8)) {
    case 0: return test_bits(generator) & mask;
    case 1: return test_bits(generator) >> test_below(generator, 64) & mask;
    case 2: return test_bits(generator) & 1 ? smi_bits_lowest(dtype) : smi_bits_highest(dtype);
    case 3: return smi_bits_from_double(dtype, test_uniform(generator, -20, 20));
    case 4:
        return test_bits(generator) & 1
                   ? smi_bits_from_integer(dtype, test_bits(generator) & 1 ? near_tie : -near_tie)
                   : smi_bits_from_double(dtype, near_ties[test_bits(generator) & 1]);
    default: return smi_bits_from_double(dtype, edges[test_below(generator, SMI_COUNT(edges))]);
    }
}

#endif
