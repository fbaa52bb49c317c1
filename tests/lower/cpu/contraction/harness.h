/* Runs a contraction's routine directly, so that a test chooses its strides, threads and ISA. */
#ifndef TESTS_LOWER_CPU_CONTRACTION_HARNESS_H
#define TESTS_LOWER_CPU_CONTRACTION_HARNESS_H

#include "base/compiler.h"
#include "lower/cpu/routine.h"
#include "tests/support/generator.h"

#include <criterion/criterion.h>

/* Row-major values, each of which its dtype holds exactly. */
typedef struct {
    sm_dtype dtype;
    int rank;
    int64_t dims[4], size;
    smi_axes repeats; /* axes along which the values are equal, and a stride may be 0 */
    double *values;
} test_array;

typedef struct {
    smi_op op;
    int64_t attributes[SMI_MAX_ATTRIBUTES];
    int operand_count;
    test_array operands[6], expected;
    double tolerance; /* absolute */
    int number;       /* for messages */
} test_contraction;

test_array test_zeros(sm_dtype dtype, sm_dims shape);

/* Floats from -1 to 1, or integers from 0 to 127. */
test_array test_random_array(test_generator *generator, sm_dtype dtype, sm_dims shape,
                             smi_axes repeats);

/* The element of an array of rank 4. */
static inline double *test_at(const test_array *array, int64_t a, int64_t b, int64_t c, int64_t d) {
    return &array->values[((a * array->dims[1] + b) * array->dims[2] + c) * array->dims[3] + d];
}

/* On each supported ISA, checks the result against `expected`, and that other strides, thread
 * counts and an epilogue change no bit of it. Frees the arrays. */
void test_check_contraction(test_contraction *contraction, test_generator *generator);

#endif
