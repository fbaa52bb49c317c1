/* Numbers inside a graph keep their dtypes and their bits, whatever is merged, folded or fused. */
#include "tests/device_arena/stepping.h"

#include <math.h>

enum { LENGTH = 37 }; /* whole vectors, and a tail */

static void read_bits(sm_tensor tensor, uint32_t bits[LENGTH]) {
    REQUIRE_OK(sm_read(tensor, bits, LENGTH * sizeof *bits));
}

static void expect_bits(sm_tensor tensor, uint32_t expected) {
    uint32_t bits[LENGTH];
    read_bits(tensor, bits);
    for (int i = 0; i < LENGTH; i++)
        cr_expect_eq(bits[i], expected, "%#x; expected %#x", bits[i], expected);
}

Test(constants, equal_numbers_of_other_dtypes_or_signs_are_not_merged) {
    FOR_EACH_DEVICE(device) {
        const sm_dims shape = SM_DIMS(LENGTH);
        /* The library's own constants are baked, and the user's are inputs. */
        sm_tensor one = sm_ones(device, SM_F32, shape), zero = sm_zeros(device, SM_F32, shape);
        const struct {
            sm_tensor tensor;
            uint32_t bits;
        } cases[] = {
            {sm_ones(device, SM_I32, shape), 1},
            {one, 0x3f800000},
            {sm_full(device, SM_I32, shape, 1), 1},
            {sm_full(device, SM_F32, shape, 1), 0x3f800000},
            {zero, 0},
            {sm_negative(zero), 0x80000000},
            {sm_full(device, SM_F32, shape, 0.0), 0},
            {sm_full(device, SM_F32, shape, -0.0), 0x80000000},
            {sm_divide(one, zero), 0x7f800000},
            {sm_divide(one, sm_negative(zero)), 0xff800000},
            {sm_divide(one, test_number(device, 0.0)), 0x7f800000},
            {sm_divide(one, test_number(device, -0.0)), 0xff800000},
        };
        for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
            sm_keep(cases[i].tensor);
        STEP(device);
        for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
            expect_bits(cases[i].tensor, cases[i].bits);
        EXPECT_COUNTER(device, "executions", 1);
    }
}

/* Unless `fused`, computes the tensor in a graph of its own. */
static sm_tensor stage(sm_tensor tensor, bool fused) {
    if (!fused)
        REQUIRE_OK(sm_sync_tensors(1, &tensor));
    return tensor;
}

/* No op has two NaNs for operands, since IEEE leaves open which one it would give. */
static sm_tensor chain(sm_tensor x, sm_tensor number, bool fused) {
    number = stage(number, fused);
    sm_tensor scaled = stage(sm_multiply(x, number), fused);
    sm_tensor shifted = stage(sm_add(scaled, x), fused);
    return sm_where(stage(sm_signbit(x), fused), shifted, stage(sm_divide(number, x), fused));
}

/* 1/7, NaN, the infinities and -0: from the user, or folded from the library's own constants. */
static sm_tensor awkward_number(sm_device *device, int which, bool baked) {
    const double values[] = {1.0 / 7, NAN, INFINITY, -INFINITY, -0.0};
    if (!baked)
        return test_number(device, values[which]);
    sm_tensor one = sm_ones(device, SM_F32, SM_NO_DIMS), seven = one;
    sm_tensor zero = sm_zeros(device, SM_F32, SM_NO_DIMS);
    for (int i = 1; i < 7; i++)
        seven = sm_add(seven, one);
    return (sm_tensor[]){sm_divide(one, seven), sm_divide(zero, zero), sm_divide(one, zero),
                         sm_divide(one, sm_negative(zero)), sm_negative(zero)}[which];
}

Test(constants, awkward_ones_give_the_same_bits_fused_and_unfused) {
    FOR_EACH_DEVICE(device) {
        sm_tensor x = stage(sm_linspace(device, SM_F32, -3.1, 2.9, LENGTH, true), false);
        for (int i = 0; i < 10; i++) {
            uint32_t fused[LENGTH], unfused[LENGTH];
            read_bits(chain(x, awkward_number(device, i / 2, i % 2), true), fused);
            read_bits(chain(x, awkward_number(device, i / 2, i % 2), false), unfused);
            cr_expect_arr_eq(fused, unfused, sizeof fused, "case %d on %s", i,
                             sm_device_name(device));
        }
    }
}
