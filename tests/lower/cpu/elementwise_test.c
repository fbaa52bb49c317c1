/* Every elementwise routine of every instruction set, against the reference and against libm. */
#include "base/environment.h"
#include "base/memory.h"
#include "lower/math/elementwise.h"
#include "lower/ref/element.h"
#include "tests/lower/cpu/awkward.h"

#include <criterion/criterion.h>
#include <math.h>
#include <stdalign.h>

#define FOR_EACH_ISA(isa)                                                                          \
    for (smi_isa isa = 0; isa < SMI_ISA_COUNT; isa++)                                              \
        if (smi_isa_supported(isa))

enum { COUNT = 2048 };

typedef struct {
    alignas(SMI_ALIGNMENT) char bytes[COUNT * sizeof(uint64_t)];
    sm_dtype dtype;
} column;

static uint64_t element(const column *values, size_t at) {
    return smi_bits_load(values->dtype, values->bytes + at * sm_dtype_size(values->dtype));
}

static void set_element(column *values, size_t at, uint64_t bits) {
    smi_bits_store(values->dtype, values->bytes + at * sm_dtype_size(values->dtype), bits);
}

/* `still` has a bit for each operand that stays on its first group. */
static void apply(smi_elementwise *routine, column *result, column *operands, int arity,
                  int still) {
    char *places[] = {result->bytes, operands[0].bytes, operands[1].bytes, operands[2].bytes};
    smi_operands where = {.sources = {1, 1, 1}};
    for (int at = 0; at < arity; at++) {
        where.sources[at] = (uint32_t)at + 1;
        where.advances[at] = still >> at & 1 ? 0 : SMI_GROUP * sm_dtype_size(operands[at].dtype);
    }
    routine(&where, places, COUNT);
}

/* Zeros and infinities must be exact even from a function that is not. */
static bool agree(smi_op op, sm_dtype dtype, uint64_t actual, uint64_t expected) {
    if (actual == expected || !smi_dtype_in(dtype, SMI_FLOAT))
        return actual == expected;
    double wanted = smi_bits_to_double(dtype, expected), got = smi_bits_to_double(dtype, actual);
    if (isnan(wanted) || isnan(got))
        return isnan(wanted) && isnan(got);
    return !smi_ops[op].is_exact && wanted != 0 && isfinite(wanted) &&
           SMI_MAX(actual, expected) - SMI_MIN(actual, expected) <= 4;
}

static void check_op(smi_isa isa, smi_op op, sm_dtype from, sm_dtype to, int still) {
    static column operands[3], result, between[3];
    test_generator generator = {(uint64_t)op << 16 | from << 8 | to};
    for (int at = 0; at < 3; at++) {
        operands[at].dtype = op == SMI_OP_SELECT && at == 0 ? SM_BOOL : from;
        for (size_t index = 0; index < COUNT; index++)
            set_element(&operands[at], index,
                        still >> at & 1 && index > 0
                            ? element(&operands[at], 0)
                            : test_awkward_bits(operands[at].dtype, &generator));
    }
    column *source = operands;
    sm_dtype last = from;
    for (sm_dtype next; op == SMI_OP_CONVERT && (next = smi_conversion_next(isa, last, to)) != to;
         last = next) {
        result.dtype = next == SMI_STICKY_F32 ? SM_F32 : next;
        apply(smi_elementwise_find(isa, op, last, next), &result, source, 1, 0);
        *between = result;
        source = between;
    }
    smi_elementwise *routine = smi_elementwise_find(isa, op, last, to);
    cr_assert(routine, "no %s of %s", smi_ops[op].name, sm_dtype_name(from));
    result.dtype = to;
    apply(routine, &result, source, smi_ops[op].arity, still);
    for (size_t at = 0; at < COUNT; at++) {
        unsigned long long a = element(&operands[0], at), b = element(&operands[1], at);
        unsigned long long actual = element(&result, at);
        unsigned long long expected =
            smi_ref_element(op, from, to, a, b, element(&operands[2], at));
        if (!agree(op, to, actual, expected)) {
            cr_expect_fail("%s: %s of %s %#llx, %#llx to %s gave %#llx, not %#llx",
                           smi_isa_name(isa), smi_ops[op].name, sm_dtype_name(from), a, b,
                           sm_dtype_name(to), actual, expected);
            return;
        }
    }
}

static bool is_in_loops(smi_op op, sm_dtype from, sm_dtype to) {
    if (!smi_dtype_in(from, smi_ops[op].dtypes))
        return false;
    if (op == SMI_OP_CONVERT)
        return true;
    if (op == SMI_OP_BITCAST)
        return to != SM_BOOL && sm_dtype_size(from) == sm_dtype_size(to);
    if (op == SMI_OP_PHILOX)
        return to == SM_U32 || to == SM_U64;
    if (smi_dtype_in(from, SMI_HALF) && op != SMI_OP_SELECT)
        return false;
    return to == (op >= SMI_OP_EQUAL && op <= SMI_OP_LESS_EQUAL ? SM_BOOL : from);
}

Test(cpu_elementwise, every_op_and_dtype_agrees_with_the_reference) {
#define X(id, ...) SMI_OP_##id,
    static const smi_op ops[] = {SMI_ELEMENTWISE_OPS(X)};
#undef X
    FOR_EACH_ISA(isa) {
        for (size_t index = 0; index < SMI_COUNT(ops); index++)
            for (sm_dtype from = SM_BOOL; sm_dtype_name(from); from++)
                for (sm_dtype to = SM_BOOL; sm_dtype_name(to); to++)
                    for (int still = 0; is_in_loops(ops[index], from, to) &&
                                        still < (1 << smi_ops[ops[index]].arity) - 1;
                         still++)
                        check_op(isa, ops[index], from, to, still);
    }
}

Test(cpu_elementwise, every_half_survives_the_trip_through_f32) {
    static column halves[3], wide[3], back;
    FOR_EACH_ISA(isa) {
        for (sm_dtype half = SM_F16; half <= SM_BF16; half++) {
            halves->dtype = back.dtype = half;
            wide->dtype = SM_F32;
            for (uint64_t first = 0; first <= UINT16_MAX; first += COUNT) {
                for (size_t at = 0; at < COUNT; at++)
                    set_element(halves, at, first + at);
                apply(smi_elementwise_find(isa, SMI_OP_CONVERT, half, SM_F32), wide, halves, 1, 0);
                apply(smi_elementwise_find(isa, SMI_OP_CONVERT, SM_F32, half), &back, wide, 1, 0);
                size_t wrong = 0;
                for (size_t at = 0; at < COUNT; at++) {
                    uint64_t expected =
                        smi_ref_element(SMI_OP_CONVERT, half, SM_F32, first + at, 0, 0);
                    wrong += !agree(SMI_OP_CONVERT, SM_F32, element(wide, at), expected) ||
                             !agree(SMI_OP_CONVERT, half, element(&back, at), first + at);
                }
                cr_assert_eq(wrong, 0, "%s on %s", sm_dtype_name(half), smi_isa_name(isa));
            }
        }
    }
}

/* In units of the last place of the exact result, which for a subnormal is 2^-149. */
static double error_in_ulps(float actual, double exact) {
    if (!isfinite((float)exact) || !isfinite(actual))
        return actual == (float)exact || (isnan(actual) && isnan(exact)) ? 0 : INFINITY;
    int exponent = SMI_MAX(ilogb(exact), -126);
    return ldexp(fabs(actual - exact), 23 - exponent);
}

/* STEPMARK_TEST_ULP_STEP=1 tries every f32, and --verbose prints the results. */
Test(cpu_math, errs_by_at_most_4_ulp) {
    static const struct {
        smi_op op;
        double (*exact)(double);
    } functions[] = {{SMI_OP_EXP, exp},     {SMI_OP_EXPM1, expm1}, {SMI_OP_LOG, log},
                     {SMI_OP_LOG1P, log1p}, {SMI_OP_SIN, sin},     {SMI_OP_COS, cos},
                     {SMI_OP_TANH, tanh},   {SMI_OP_ERF, erf}};
    static column x[3] = {{.dtype = SM_F32}}, y = {.dtype = SM_F32};
    int64_t step = 16381;
    cr_assert_eq(smi_environment_integer("STEPMARK_TEST_ULP_STEP", 1, 1 << 20, &step), SM_OK);
    for (size_t index = 0; index < SMI_COUNT(functions); index++) {
        smi_op op = functions[index].op;
        double worst[SMI_ISA_COUNT] = {0}, exact[COUNT];
        for (int64_t first = 0; first <= UINT32_MAX; first += COUNT * step) {
            for (size_t at = 0; at < COUNT; at++) {
                set_element(x, at, (uint32_t)(first + (int64_t)at * step));
                exact[at] = functions[index].exact(smi_bits_to_double(SM_F32, element(x, at)));
            }
            FOR_EACH_ISA(isa) {
                apply(smi_elementwise_find(isa, op, SM_F32, SM_F32), &y, x, 1, 0);
                for (size_t at = 0; at < COUNT; at++)
                    worst[isa] = fmax(worst[isa], error_in_ulps(((float *)y.bytes)[at], exact[at]));
            }
        }
        FOR_EACH_ISA(isa) {
            cr_log_info("%s on %s: %.2f ULP", smi_ops[op].name, smi_isa_name(isa), worst[isa]);
            cr_expect_leq(worst[isa], 4, "%s on %s errs by %g ULP", smi_ops[op].name,
                          smi_isa_name(isa), worst[isa]);
        }
    }
}

/* Each exponent is aimed at a result somewhere in the range of f32, or just past it. */
Test(cpu_math, a_power_errs_by_little_more_than_its_rounding) {
    static column operands[3] = {{.dtype = SM_F32}, {.dtype = SM_F32}}, result = {.dtype = SM_F32};
    float *x = (float *)operands[0].bytes, *y = (float *)operands[1].bytes;
    test_generator generator = {1};
    double worst = 0;
    for (int round = 0; round < 256; round++) {
        for (size_t at = 0; at < COUNT; at++) {
            double reach = ldexp(149, -(round % 32)); /* most bases are near 1 */
            x[at] = (float)exp2(test_uniform(&generator, -reach, SMI_MIN(reach, 127)));
            y[at] = (float)(test_uniform(&generator, -155, 135) / log2((double)x[at]));
            y[at] = at % 2 ? rintf(y[at]) : y[at];
            x[at] = at % 4 == 3 ? -x[at] : x[at];
        }
        FOR_EACH_ISA(isa) {
            apply(smi_elementwise_find(isa, SMI_OP_POW, SM_F32, SM_F32), &result, operands, 2, 0);
            for (size_t at = 0; at < COUNT; at++)
                worst = fmax(worst, error_in_ulps(((float *)result.bytes)[at],
                                                  pow((double)x[at], (double)y[at])));
        }
    }
    cr_log_info("pow: %.3f ULP", worst);
    cr_expect_leq(worst, 0.51);
}
