/* The oracle's own oracle: elementwise results worked out from the op table, at its edges. */
#include "lower/ref/element.h"

#include "base/compiler.h"

#include <criterion/criterion.h>
#include <inttypes.h>

typedef struct {
    smi_op op;
    sm_dtype dtype, result;
    uint64_t expected, a, b, c;
} element_case;

static void expect_all(size_t count, const element_case *cases) {
    for (const element_case *row = cases; row < cases + count; row++) {
        uint64_t got = smi_ref_element(row->op, row->dtype, row->result, row->a, row->b, row->c);
        cr_expect_eq(got, row->expected, "case %td, %s: got 0x%" PRIx64 "; expected 0x%" PRIx64,
                     row - cases, smi_ops[row->op].name, got, row->expected);
    }
}

#define I64_MIN (UINT64_C(1) << 63)

Test(ref_element, integers_wrap_and_every_division_is_defined) {
    static const element_case cases[] = {
        {SMI_OP_ADD, SM_I8, SM_I8, 0x80, 0x7f, 1},
        {SMI_OP_MULTIPLY, SM_U16, SM_U16, 1, 0xffff, 0xffff},
        {SMI_OP_ABS, SM_I64, SM_I64, I64_MIN, I64_MIN},
        {SMI_OP_DIVIDE, SM_I8, SM_I8, 0xfd, 0xf9, 2},
        {SMI_OP_DIVIDE, SM_U8, SM_U8, 124, 0xf9, 2},
        {SMI_OP_DIVIDE, SM_I32, SM_I32, 0, 5, 0},
        {SMI_OP_DIVIDE, SM_I64, SM_I64, I64_MIN, I64_MIN, UINT64_MAX},
        {SMI_OP_REMAINDER, SM_I8, SM_I8, 0xff, 0xf9, 2},
        {SMI_OP_REMAINDER, SM_I8, SM_I8, 1, 7, 0xfe},
        {SMI_OP_REMAINDER, SM_I64, SM_I64, 0, I64_MIN, UINT64_MAX},
        {SMI_OP_POW, SM_I8, SM_I8, 0xf3, 3, 5},
        {SMI_OP_POW, SM_I8, SM_I8, 0, 2, 0xff},
        {SMI_OP_POW, SM_I8, SM_I8, 0xff, 0xff, 0xfd},
        {SMI_OP_POW, SM_I8, SM_I8, 1, 0, 0},
        {SMI_OP_SHIFT_LEFT, SM_I16, SM_I16, 0, 1, 16},
        {SMI_OP_SHIFT_LEFT, SM_I16, SM_I16, 0, 1, 0xffff},
        {SMI_OP_SHIFT_RIGHT, SM_I8, SM_I8, 0xe0, 0x80, 2},
        {SMI_OP_SHIFT_RIGHT, SM_I8, SM_I8, 0xff, 0x80, 0xff},
        {SMI_OP_SHIFT_RIGHT, SM_U64, SM_U64, 0, I64_MIN, 64},
        {SMI_OP_LESS, SM_I8, SM_BOOL, 1, 0xff, 0},
        {SMI_OP_LESS, SM_U8, SM_BOOL, 0, 0xff, 0},
        {SMI_OP_NOT, SM_BOOL, SM_BOOL, 0, 1},
    };
    expect_all(SMI_COUNT(cases), cases);
}

Test(ref_element, conversions_saturate_and_round_once) {
    static const element_case cases[] = {
        {SMI_OP_CONVERT, SM_F32, SM_I32, 0x7fffffff, 0x4f000000}, /* 2^31 */
        {SMI_OP_CONVERT, SM_F32, SM_I64, I64_MIN, 0xff800000},    /* -inf */
        {SMI_OP_CONVERT, SM_F32, SM_U8, 0, 0xbfc00000},           /* -1.5 */
        {SMI_OP_CONVERT, SM_F32, SM_I8, 0xff, 0xbfc00000},
        {SMI_OP_CONVERT, SM_F32, SM_I32, 0, 0x7fc00000}, /* NaN */
        {SMI_OP_CONVERT, SM_F32, SM_BOOL, 1, 0x7fc00000},
        {SMI_OP_CONVERT, SM_F32, SM_BOOL, 0, 0x80000000},
        {SMI_OP_CONVERT, SM_I8, SM_U16, 0xffff, 0xff},
        {SMI_OP_CONVERT, SM_U16, SM_BOOL, 1, 0x100},
        /* Each lies just above a tie, which rounding to a wider float first would make of it. */
        {SMI_OP_CONVERT, SM_U64, SM_F32, 0x5f000001, I64_MIN + (UINT64_C(1) << 39) + 1},
        {SMI_OP_CONVERT, SM_I32, SM_BF16, 0x4e81, (1 << 30) + (1 << 22) + 1},
        {SMI_OP_CONVERT, SM_F64, SM_F16, 0x3c01, 0x3ff0020000000001},
    };
    expect_all(SMI_COUNT(cases), cases);
}

Test(ref_element, floats_keep_their_zeros_and_nans) {
    static const element_case cases[] = {
        {SMI_OP_MAXIMUM, SM_F16, SM_F16, 0, 0x8000, 0},
        {SMI_OP_MINIMUM, SM_F16, SM_F16, 0x8000, 0, 0x8000},
        {SMI_OP_MAXIMUM, SM_F16, SM_F16, 0x7e00, 0x7e00, 0x7c00},
        {SMI_OP_MINIMUM, SM_F16, SM_F16, 0x7e00, 0xfc00, 0x7e00},
        {SMI_OP_ROUND, SM_F16, SM_F16, 0x4000, 0x4100}, /* 2.5 to 2 */
        {SMI_OP_ROUND, SM_F16, SM_F16, 0x8000, 0xb800}, /* -0.5 to -0 */
        {SMI_OP_EQUAL, SM_F16, SM_BOOL, 1, 0x8000, 0},
        {SMI_OP_LESS_EQUAL, SM_F16, SM_BOOL, 0, 0x7e00, 0x7e00},
        /* (1 + e)(1 + e) - (1 + 2e) is e squared only if the product is not rounded. */
        {SMI_OP_FMA, SM_F32, SM_F32, 0x28800000, 0x3f800001, 0x3f800001, 0xbf800002},
    };
    expect_all(SMI_COUNT(cases), cases);
}

/* The known answers that come with the authors' Random123 library. */
Test(ref_element, philox_gives_the_published_answers) {
    static const element_case cases[] = {
        {SMI_OP_PHILOX, SM_U64, SM_U64, 0xe169c58d6627e8d5, 0, 0, 0},
        {SMI_OP_PHILOX, SM_U64, SM_U32, 0x408f276d, UINT64_MAX, UINT64_MAX, UINT64_MAX},
        {SMI_OP_PHILOX, SM_U64, SM_U64, 0x94fdccebd16cfe09, 0x85a308d3243f6a88, 0x0370734413198a2e,
         0x299f31d0a4093822},
    };
    expect_all(SMI_COUNT(cases), cases);
}
