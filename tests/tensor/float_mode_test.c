/* No value depends on the host's rounding mode or on its flushing to zero. */
#include "ir/dtype.h"
#include "tests/support/support.h"

#include <fenv.h>
#include <math.h>
#include <string.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

static void flush_to_zero(void) {
#if defined(__x86_64__)
    _mm_setcsr(_mm_getcsr() | 0x8040); /* results, and operands too */
#elif defined(__aarch64__)
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    __asm__ volatile("msr fpcr, %0" : : "r"(control | 1 << 24));
#endif
}

enum { MOST_VALUES = 16 };

static sm_tensor trained(sm_tensor w) {
    sm_optimizer *optimizer;
    sm_adamw_options options = {sizeof options, .SM_SET(beta1, 0.1), .SM_SET(beta2, 0.3)};
    REQUIRE_OK(sm_adamw_create(1, &w, &options, &optimizer));
    for (int step = 0; step < 2; step++)
        sm_optimizer_step(optimizer, 1, &w, sm_scalar(sm_device_of(w), SM_F64, 0.3));
    sm_tensor result = sm_positive(w);
    sm_optimizer_destroy(optimizer);
    return result;
}

/* Traces and runs every op that computes with a number on the host. Returns how many. */
static size_t compute(sm_device *device, sm_tensor *values) {
    sm_random_seed(device, 1);
    sm_tensor ones = sm_ones(device, SM_F32, SM_DIMS(2)), none = SM_NO_TENSOR;
    sm_tensor x = sm_random_uniform(device, SM_F64, SM_DIMS(2, 1, 7, 3), -0.1, 0.7);
    sm_tensor mean = sm_ones(device, SM_F64, SM_DIMS(1)), variance = sm_ones_like(mean);
    sm_batch_norm(x, mean, variance, none, none, true, NULL);
    const sm_tensor traced[] = {
        sm_multiply(ones, sm_scalar(device, SM_F32, 1e-40)),
        sm_full(device, SM_F32, SM_DIMS(1), 0.1),
        sm_full(device, SM_BF16, SM_DIMS(1), 1e-39),
        sm_full(device, SM_BOOL, SM_DIMS(1), 1e-310),
        sm_scalar_int(device, SM_F32, 16777219),
        sm_divide(ones, sm_add(ones, sm_add(ones, ones))),
        sm_arange(device, SM_F32, 1, 1.3, 0.1),
        sm_linspace(device, SM_F64, 0.1, 0.8, 12, true),
        sm_var(x, SM_ALL_AXES, 0.1, false),
        sm_dropout(x, 0.3, true),
        sm_attention(x, x, x, NULL),
        variance,
        trained(sm_positive(x)),
        x,
    };
    memcpy(values, traced, sizeof traced);
    REQUIRE_OK(sm_sync_tensors(sizeof traced / sizeof *traced, traced));
    REQUIRE_OK(sm_wait(device));
    return sizeof traced / sizeof *traced;
}

Test(float_mode, changes_no_value_and_is_left_as_it_was) {
    static const int modes[] = {FE_TOWARDZERO, FE_UPWARD, FE_DOWNWARD, FE_TONEAREST};
    for (size_t mode = 0; mode < sizeof modes / sizeof *modes; mode++) {
        FOR_EACH_DEVICE(device) {
            sm_tensor found[MOST_VALUES], expected[MOST_VALUES];
            fesetround(modes[mode]);
            flush_to_zero();
            size_t count = compute(device, found);
            cr_expect_eq(fegetround(), modes[mode]);
            fesetenv(FE_DFL_ENV);
            compute(device, expected);
            for (size_t index = 0; index < count; index++)
                EXPECT_SAME(found[index], expected[index], 0);
        }
    }
}

Test(float_mode, conversions_by_integer_arithmetic_match_the_processors) {
    test_generator generator = {1};
    for (int round = 0; round < 100000; round++) {
        /* Clearing low bits makes ties. */
        uint64_t bits = test_bits(&generator) >> (round % 3) * 20 << (round % 3) * 14;
        int64_t whole = (int64_t)bits;
        double real = ldexp((double)whole, round % 360 - 220), widened;
        float narrow = (float)real, from_whole = (float)whole;
        cr_assert_eq(smi_bits_from_double(SM_F32, real), smi_bits_load(SM_F32, &narrow), "%a",
                     real);
        cr_assert_eq(smi_bits_from_integer(SM_F32, whole), smi_bits_load(SM_F32, &from_whole));
        widened = smi_bits_to_double(SM_F32, smi_bits_load(SM_F32, &narrow));
        cr_assert(widened == narrow && smi_bits_to_double(SM_I64, bits) == (double)whole &&
                  smi_bits_to_double(SM_U64, bits) == (double)bits);
    }
}
