/* The cpu back end through the public API: its own kernels against `ref`, and what it promises
 * about accuracy, threads and the floating-point environment. */
#include "base/compiler.h"
#include "tests/support/support.h"

#include <fenv.h>
#include <math.h>
#include <stdlib.h>

typedef sm_tensor recipe(sm_device *device, sm_dtype dtype, test_generator *generator, int variant);

static void expect_as_reference(recipe *make, int variants, double tolerance) {
    static const sm_dtype dtypes[] = {SM_U8, SM_I16, SM_I64, SM_F16, SM_BF16, SM_F32, SM_F64};
    sm_device *cpu = test_open("cpu"), *ref = test_open("ref");
    for (size_t index = 0; index < SMI_COUNT(dtypes); index++) {
        for (int variant = 0; variant < variants; variant++) {
            test_generator one = {index}, other = {index};
            EXPECT_SAME(make(cpu, dtypes[index], &one, variant),
                        make(ref, dtypes[index], &other, variant), tolerance);
        }
    }
    test_close(cpu);
    test_close(ref);
}

/* Of shape [3, 70, 130], with strides that are out of order and of both signs. */
static sm_tensor strided_input(sm_device *device, sm_dtype dtype, test_generator *generator) {
    sm_tensor x = test_random_tensor(device, dtype, SM_DIMS(130, 3, 70), generator, -3, 3);
    return sm_flip(sm_permute_dims(x, SM_DIMS(1, 2, 0)), SM_DIMS(1));
}

static sm_tensor make_scan(sm_device *device, sm_dtype dtype, test_generator *generator,
                           int variant) {
    return (variant < 3 ? sm_cumulative_sum : sm_cumulative_prod)(
        strided_input(device, dtype, generator), variant % 3, false);
}

Test(cpu_backend, scans_along_each_axis_as_the_reference_does) {
    expect_as_reference(make_scan, 6, 0);
}

static sm_tensor make_sort(sm_device *device, sm_dtype dtype, test_generator *generator,
                           int variant) {
    return sm_argsort(strided_input(device, dtype, generator), variant % 3, variant >= 3);
}

Test(cpu_backend, sorts_stably_along_each_axis_as_the_reference_does) {
    expect_as_reference(make_sort, 6, 0);
}

Test(cpu_backend, sorts_nan_last_and_zeros_as_equal) {
    sm_device *cpu = test_open("cpu");
    sm_tensor x = TENSOR(cpu, SM_F32, SM_DIMS(7), NAN, 0, INFINITY, -0.0, -NAN, -INFINITY, -1);
    EXPECT_VALUES(sm_argsort(x, 0, false), 5, 6, 1, 3, 2, 0, 4);
    EXPECT_VALUES(sm_argsort(x, 0, true), 0, 4, 2, 1, 3, 6, 5);
    test_close(cpu);
}

/* By rows, by columns and by elements, with many indices that repeat. */
static sm_tensor make_scatter(sm_device *device, sm_dtype dtype, test_generator *generator,
                              int variant) {
    sm_tensor base = test_random_tensor(device, dtype, SM_DIMS(21, 21), generator, -3, 3);
    sm_tensor updates = test_random_tensor(device, dtype, SM_DIMS(21, 21), generator, -3, 3);
    sm_dims index_shape = variant % 3 == 2 ? SM_DIMS(21, 21) : SM_DIMS(21);
    sm_tensor indices[2];
    for (int axis = 0; axis < 2; axis++)
        indices[axis] = test_random_tensor(device, SM_I64, index_shape, generator, 0, 21);
    sm_dims axes = variant % 3 == 2 ? SM_DIMS(0, 1) : SM_DIMS(variant % 3);
    return (variant % 6 < 3 ? sm_scatter : sm_scatter_add)(
        base, variant < 6 ? updates : sm_matrix_transpose(updates), axes, indices);
}

Test(cpu_backend, scatters_in_order_as_the_reference_does) {
    expect_as_reference(make_scatter, 12, 1e-6);
}

Test(cpu_backend, sums_millions_of_elements_accurately) {
    enum { COUNT = 3 << 20 };
    sm_device *cpu = test_open("cpu");
    sm_tensor x = sm_keep(sm_full(cpu, SM_F32, SM_DIMS(COUNT), 0.1));
    REQUIRE_OK(sm_mark_step(cpu));
    double third = (double)0.1F * COUNT / 3;
    EXPECT_NEAR(sm_sum(x, SM_ALL_AXES, false), 2e-6, 3 * third);
    EXPECT_NEAR(sm_sum(sm_reshape(x, SM_DIMS(COUNT / 3, 3)), SM_DIMS(0), false), 2e-6, third, third,
                third);
    sm_release(x);
    test_close(cpu);
}

enum { SIDE = 600, AREA = SIDE * SIDE };

static void read_softmaxes(const char *threads, bool keep_middle, float *results) {
    setenv("STEPMARK_THREADS", threads, 1);
    sm_device *cpu = test_open("cpu");
    sm_tensor x = test_random_tensor(cpu, SM_F32, SM_DIMS(SIDE, SIDE), &(test_generator){1}, -4, 4);
    sm_tensor rows = sm_softmax(sm_tanh(x), 1), columns = sm_softmax(sm_add(rows, x), 0);
    if (keep_middle) {
        sm_keep(rows);
        sm_keep(columns);
    }
    sm_tensor all = sm_softmax(sm_reshape(columns, SM_DIMS(AREA)), 0);
    REQUIRE_OK(sm_read(all, results, AREA * sizeof *results));
    if (keep_middle) {
        sm_release(rows);
        sm_release(columns);
    }
    test_close(cpu);
}

Test(cpu_backend, gives_the_same_bits_whatever_the_threads_and_whatever_is_kept) {
    static float expected[AREA], actual[AREA];
    static const char *const threads[] = {"1", "2", "3"};
    read_softmaxes("1", false, expected);
    for (int variant = 1; variant < 6; variant++) {
        read_softmaxes(threads[variant % 3], variant >= 3, actual);
        int differences = 0;
        for (int at = 0; at < AREA; at++)
            differences += actual[at] != expected[at];
        cr_expect_eq(differences, 0, "variant %d", variant);
    }
}

Test(cpu_backend, ignores_and_preserves_the_callers_rounding_mode) {
    fesetround(FE_UPWARD);
    sm_device *cpu = test_open("cpu");
    sm_tensor one = TENSOR(cpu, SM_F32, SM_DIMS(1), 1),
              tiny = TENSOR(cpu, SM_F32, SM_DIMS(1), 0x1p-30);
    EXPECT_VALUES(sm_add(one, tiny), 1);
    cr_expect_eq(fegetround(), FE_UPWARD);
    test_close(cpu);
    fesetround(FE_TONEAREST);
}

Test(cpu_backend, refuses_an_unknown_instruction_set) {
    setenv("STEPMARK_CPU_ISA", "mmx", 1);
    sm_device *cpu;
    EXPECT_STATUS(sm_device_open("cpu", &cpu), SM_ERROR_ARGUMENT, "STEPMARK_CPU_ISA");
}
