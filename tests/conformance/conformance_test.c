/* Runs the table of cases on every test device.
 *
 * A wrong result fails. A device other than "ref" and "cpu" may instead answer
 * SM_ERROR_UNSUPPORTED, which is logged as a warning with the row's line.
 */
#include "base/compiler.h"
#include "tests/conformance/array.h"
#include "tests/conformance/cases.h"
#include "tests/support/subnormals.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* One use of a row: its operands and, if it has one, the result to expect. */
typedef struct {
    const conformance_case *row;
    sm_device *device;
    bool flushes;
    size_t count;
    host_array operands[CASE_OPERANDS];
    host_array expected;
} trial;

#define FAIL(attempt, format, ...)                                                                 \
    cr_expect_fail("%s:%d: %s on %s: " format, (attempt)->row->file, (attempt)->row->line,         \
                   (attempt)->row->text, sm_device_name((attempt)->device), __VA_ARGS__)

static bool is_float(const host_array *array) {
    return smi_dtype_in(array->dtype, SMI_FLOAT);
}

static void upload(const trial *attempt, sm_tensor tensors[CASE_OPERANDS]) {
    memset(tensors, 0, CASE_OPERANDS * sizeof *tensors);
    for (size_t i = 0; i < attempt->count; i++) {
        tensors[i] = array_upload(attempt->device, &attempt->operands[i]);
        if (is_float(&attempt->operands[i]))
            sm_watch(tensors[i]);
    }
}

static sm_tensor evaluate(const trial *attempt) {
    sm_tensor tensors[CASE_OPERANDS];
    upload(attempt, tensors);
    return attempt->row->evaluate(attempt->device, tensors);
}

static void end_step(sm_device *device) {
    sm_clear_error();
    REQUIRE_OK(sm_discard(device));
    REQUIRE_OK(sm_mark_step(device));
}

/* False if there is nothing to compare, because the read failed or the device declined it. */
static bool download(const trial *attempt, sm_tensor tensor, sm_status expected,
                     host_array *array) {
    sm_status status = array_download(tensor, array);
    const char *name = sm_device_name(attempt->device);
    bool complete = !strncmp(name, "ref:", 4) || !strncmp(name, "cpu:", 4);
    if (status == SM_ERROR_UNSUPPORTED && !complete)
        cr_log_warn("%s:%d: unsupported on %s: %s", attempt->row->file, attempt->row->line, name,
                    sm_error_message());
    else if (status != expected)
        FAIL(attempt, "status %d, expected %d: %s", status, expected,
             status ? sm_error_message() : "");
    return status == expected;
}

static void excuse_subnormals(const trial *attempt, host_array *actual) {
    for (size_t i = 0; i < array_size(actual); i++) {
        bool is_excused = test_is_subnormal(actual->dtype, attempt->expected.bits[i]);
        for (const host_array *own = attempt->operands; own < attempt->operands + attempt->count;
             own++)
            is_excused |= i < array_size(own) && test_is_subnormal(own->dtype, own->bits[i]);
        if (is_excused)
            actual->bits[i] = attempt->expected.bits[i];
    }
}

static void check_values(const trial *attempt, uint64_t ulps) {
    const host_array *expected = &attempt->expected;
    host_array actual;
    if (!download(attempt, evaluate(attempt), attempt->row->status, &actual))
        return;
    smi_type_text type = smi_type_name(array_type(&actual));
    if (!smi_same_type(array_type(&actual), array_type(expected))) {
        FAIL(attempt, "got %s, expected %s", type.text, smi_type_name(array_type(expected)).text);
        return;
    }
    if (attempt->flushes)
        excuse_subnormals(attempt, &actual);
    size_t i = array_mismatch(&actual, expected, ulps);
    if (i == array_size(expected))
        return;
    if (attempt->row->arity == 0)
        FAIL(attempt, "element %zu is %.17g, expected %.17g", i, array_get(&actual, i),
             array_get(expected, i));
    else
        FAIL(attempt, "%s of (%.17g, %.17g) is %.17g, expected %.17g",
             sm_dtype_name(attempt->operands[0].dtype), array_get(&attempt->operands[0], i),
             array_get(&attempt->operands[1], i), array_get(&actual, i), array_get(expected, i));
}

static void parse(trial *attempt) {
    const conformance_case *row = attempt->row;
    for (attempt->count = 0; attempt->count < CASE_OPERANDS && row->operands[attempt->count];
         attempt->count++)
        array_parse(row->operands[attempt->count], &attempt->operands[attempt->count]);
    if (row->result)
        array_parse(row->result, &attempt->expected);
}

/* Gives a row with an oracle vectors of this length as its operands and result. */
static void shape_sweep(trial *attempt, sm_dtype dtype, int64_t length) {
    attempt->count = (size_t)attempt->row->arity;
    attempt->operands[0] = attempt->operands[1] = (host_array){dtype, 1, {length}};
    attempt->expected = (host_array){attempt->row->gives_bool ? SM_BOOL : dtype, 1, {length}};
}

static void for_each_case(void (*check)(trial *attempt)) {
    FOR_EACH_DEVICE(device) {
        bool flushes = test_flushes_subnormals(sm_device_name(device));
        for (size_t i = 0; i < conformance_case_count; i++) {
            trial attempt = {&conformance_cases[i], device, flushes};
            parse(&attempt);
            check(&attempt);
            end_step(device);
        }
    }
}

static void check_literals(trial *attempt) {
    if (attempt->row->result)
        check_values(attempt, attempt->row->ulps);
}

Test(conformance, ops_give_the_listed_results) {
    for_each_case(check_literals);
}

/* Every pair of special values; then values from the row's range; then any bits at all. */
static void draw_floats(trial *attempt, test_generator *generator) {
    static const double specials[] = {0,  0.5, 1,     1.5,     2.5,     3,
                                      89, 710, 1e-40, FLT_MAX, DBL_MAX, INFINITY};
    const size_t special_count = 2 * SMI_COUNT(specials) + 1;
    const size_t special_end = attempt->count == 1 ? special_count : special_count * special_count;
    for (size_t i = 0; i < ARRAY_CAPACITY; i++) {
        for (size_t which = 0; which < attempt->count; which++) {
            host_array *operand = &attempt->operands[which];
            size_t pick = (which ? i / special_count : i) % special_count;
            if (i < special_end)
                array_set(operand, i,
                          pick == special_count - 1 ? NAN
                                                    : specials[pick / 2] * (pick % 2 ? -1 : 1));
            else if (i % 2)
                array_set(operand, i,
                          test_uniform(generator, attempt->row->low, attempt->row->high));
            else
                operand->bits[i] = test_bits(generator) >> (64 - 8 * sm_dtype_size(operand->dtype));
            if (isnan(array_get(operand, i))) /* quiet, and with no sign */
                array_set(operand, i, NAN);
        }
    }
}

static void check_floats(trial *attempt) {
    test_generator generator = {1};
    for (sm_dtype dtype = SM_F16; attempt->row->real && dtype <= SM_F64; dtype++) {
        shape_sweep(attempt, dtype, ARRAY_CAPACITY);
        draw_floats(attempt, &generator);
        for (size_t i = 0; i < ARRAY_CAPACITY; i++)
            array_set(&attempt->expected, i,
                      (double)attempt->row->real(array_get(&attempt->operands[0], i),
                                                 array_get(&attempt->operands[1], i)));
        /* A half type is rounded once, from a result in f32. */
        check_values(attempt,
                     SMI_MIN(attempt->row->ulps, smi_dtype_in(dtype, SMI_HALF) ? 1 : UINT64_MAX));
    }
}

Test(conformance, float_functions_agree_with_libm) {
    for_each_case(check_floats);
}

static wide_integer integer_at(const host_array *array, size_t index) {
    wide_integer value = array->bits[index], highest = smi_bits_highest(array->dtype);
    return value > highest ? value - 2 * (highest + 1) : value;
}

static void check_integers(trial *attempt) {
    test_generator generator = {2};
    for (sm_dtype dtype = SM_U8; attempt->row->whole && dtype <= SM_I64; dtype++) {
        int64_t width = 8 * (int64_t)sm_dtype_size(dtype);
        int64_t highest = (int64_t)smi_bits_highest(dtype),
                lowest = (int64_t)smi_bits_lowest(dtype);
        const int64_t specials[] = {0, 1, -1, 2, -2, 7, -7, width - 1, width, highest, lowest};
        const size_t count = SMI_COUNT(specials);
        shape_sweep(attempt, dtype, (int64_t)(2 * count * count));
        for (size_t i = 0; i < 2 * count * count; i++) {
            for (size_t which = 0; which < 2; which++) {
                int64_t drawn = (int64_t)test_bits(&generator);
                drawn >>= test_below(&generator, 64);
                attempt->operands[which].bits[i] = smi_bits_from_integer(
                    dtype, i < count * count ? specials[which ? i / count : i % count] : drawn);
            }
            wide_integer result = attempt->row->whole(integer_at(&attempt->operands[0], i),
                                                      integer_at(&attempt->operands[1], i));
            attempt->expected.bits[i] =
                smi_bits_from_integer(attempt->expected.dtype, (int64_t)result);
        }
        check_values(attempt, 0);
    }
}

Test(conformance, integer_functions_agree_with_wide_arithmetic) {
    for_each_case(check_integers);
}

static void check_empty(trial *attempt) {
    if (attempt->row->arity > 0) {
        shape_sweep(attempt, attempt->row->real ? SM_F32 : SM_I32, 0);
        check_values(attempt, 0);
    }
}

Test(conformance, elementwise_ops_take_empty_tensors) {
    for_each_case(check_empty);
}

/* Unequal, so that a gradient sent to the wrong element shows. */
static double weight(size_t index) {
    return 1 + (double)(index * 7 % 11) / 8;
}

static double weighted_sum(const trial *attempt) {
    host_array result;
    REQUIRE_OK(array_download(evaluate(attempt), &result));
    double sum = 0;
    for (size_t i = 0; i < array_size(&result); i++)
        sum += weight(i) * array_get(&result, i);
    return sum;
}

/* By central differences, in f64 on the reference device. */
static double numeric_slope(const trial *attempt, sm_device *reference, size_t which,
                            size_t index) {
    const double step = 1e-6;
    trial shifted = *attempt;
    shifted.device = reference;
    for (size_t i = 0; i < attempt->count; i++) {
        if (!is_float(&attempt->operands[i]))
            continue;
        shifted.operands[i].dtype = SM_F64;
        for (size_t j = 0; j < array_size(&attempt->operands[i]); j++)
            array_set(&shifted.operands[i], j, array_get(&attempt->operands[i], j));
    }
    double centre = array_get(&attempt->operands[which], index);
    array_set(&shifted.operands[which], index, centre + step);
    double above = weighted_sum(&shifted);
    array_set(&shifted.operands[which], index, centre - step);
    return (above - weighted_sum(&shifted)) / (2 * step);
}

static sm_tensor traced_slope(const trial *attempt, size_t which) {
    sm_tensor tensors[CASE_OPERANDS], gradient;
    upload(attempt, tensors);
    sm_tensor result = attempt->row->evaluate(attempt->device, tensors);
    host_array weights = attempt->expected;
    for (size_t i = 0; i < array_size(&weights); i++)
        array_set(&weights, i, weight(i));
    sm_tensor loss =
        sm_sum(sm_multiply(result, array_upload(attempt->device, &weights)), SM_ALL_AXES, false);
    sm_grad(loss, 1, &tensors[which], &gradient);
    return gradient;
}

static void check_gradients(trial *attempt) {
    enum { POINTS = 8 };
    const conformance_case *row = attempt->row;
    if (!row->smooth)
        return;
    if (row->real) {
        test_generator generator = {3};
        shape_sweep(attempt, SM_F32, POINTS);
        for (size_t i = 0; i < 2 * POINTS; i++)
            array_set(&attempt->operands[i % 2], i / 2,
                      test_uniform(&generator, row->low, row->high));
    }
    sm_device *reference = test_open("ref");
    for (size_t which = 0; which < attempt->count; which++) {
        const host_array *operand = &attempt->operands[which];
        host_array gradient;
        if (!is_float(operand) ||
            !download(attempt, traced_slope(attempt, which), SM_OK, &gradient))
            continue;
        cr_assert(smi_same_type(array_type(&gradient), array_type(operand)), "%s", row->text);
        for (size_t i = 0; i < array_size(operand); i++) {
            double expected = numeric_slope(attempt, reference, which, i);
            if (!test_close_to(array_get(&gradient, i), expected, 1e-5))
                FAIL(attempt, "element %zu of gradient %zu is %.9g, expected %.9g", i, which,
                     array_get(&gradient, i), expected);
        }
    }
    test_close(reference);
}

Test(conformance, gradients_agree_with_finite_differences) {
    for_each_case(check_gradients);
}

static void check_failure(trial *attempt) {
    const conformance_case *row = attempt->row;
    if (row->message)
        test_expect_status((test_place){row->file, row->line}, sm_check(evaluate(attempt)),
                           row->status, row->message);
}

Test(conformance, bad_arguments_get_errors_that_name_the_cause) {
    for_each_case(check_failure);
}

static void check_bad_operands(trial *attempt) {
    const conformance_case *row = attempt->row;
    if (row->arity > 0)
        shape_sweep(attempt, row->real ? SM_F32 : SM_I32, 1);
    test_place place = {row->file, row->line};
    for (size_t which = 0; !row->message && which < attempt->count; which++) {
        sm_tensor tensors[CASE_OPERANDS];
        upload(attempt, tensors);
        sm_release(tensors[which]);
        test_expect_status(place, sm_check(row->evaluate(attempt->device, tensors)),
                           SM_ERROR_HANDLE, "");
        tensors[which] = sm_zeros(attempt->device, SM_F32, SM_DIMS(-7));
        test_expect_status(place, sm_check(row->evaluate(attempt->device, tensors)), SM_ERROR_SHAPE,
                           "zeros: f32[-7]");
    }
}

Test(conformance, ops_refuse_stale_operands_and_pass_errors_on) {
    for_each_case(check_bad_operands);
}
