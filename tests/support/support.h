/* What tests of the public API share: the devices to run on, and ways to make and check tensors.
 *
 *     Test(add, sums_elements) {
 *         FOR_EACH_DEVICE(device) {
 *             sm_tensor x = TENSOR(device, SM_F32, SM_DIMS(2), 1, 2);
 *             EXPECT_VALUES(sm_add(x, x), 2, 4);
 *             EXPECT_ERROR(sm_reshape(x, SM_DIMS(3)), SM_ERROR_SHAPE, "reshape");
 *         }
 *     }
 */
#ifndef TESTS_SUPPORT_SUPPORT_H
#define TESTS_SUPPORT_SUPPORT_H

#include "tests/support/generator.h"
#include "tests/support/heap.h"

#include <criterion/criterion.h>
#include <stepmark/stepmark.h>

/* The name of test device number `index`, or NULL past the last, valid until the next call.
 * STEPMARK_TEST_DEVICES, a list with commas, replaces the built-in list. */
const char *test_device_name(size_t index);

/* Opens a device, or fails the test. If STEPMARK_TEST_BACKEND names a shared object, its
 * stepmark_register_backend is called first. */
sm_device *test_open(const char *name);

/* Closes a device and forgets the pending error. */
void test_close(sm_device *device);

/* Runs a block with `device` open on each test device in turn. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `device` is a declarator. */
#define FOR_EACH_DEVICE(device)                                                                    \
    for (size_t device##_index = 0; test_device_name(device##_index); device##_index++)            \
        for (sm_device *device = test_open(test_device_name(device##_index)); device;              \
             test_close(device), device = NULL)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Two arguments: a count, and an array of these numbers as doubles. */
#define DOUBLES(...)                                                                               \
    sizeof((double[]){__VA_ARGS__}) / sizeof(double), (const double[]) {                           \
        __VA_ARGS__                                                                                \
    }

/* A temporary of host data in any dtype, converted on the host. `count` must be its size. */
sm_tensor test_tensor(sm_device *device, sm_dtype dtype, sm_dims shape, size_t count,
                      const double *values);
#define TENSOR(device, dtype, shape, ...) test_tensor(device, dtype, shape, DOUBLES(__VA_ARGS__))

/* The same, drawn uniformly from [low, high). */
sm_tensor test_random_tensor(sm_device *device, sm_dtype dtype, sm_dims shape,
                             test_generator *generator, double low, double high);

/* Reads a tensor of `count` elements of any dtype as doubles, and returns sm_read's status. */
sm_status test_try_read(sm_tensor tensor, size_t count, double *values);

/* These fail the test if the read fails. */
void test_read(sm_tensor tensor, size_t count, double *values);
double test_item(sm_tensor tensor);

/* Whether |actual - expected| <= tolerance * max(1, |expected|). NaN matches NaN, and an infinity
 * itself. */
bool test_close_to(double actual, double expected, double tolerance);

/* Each check fails the test with the caller's file and line, and lets it go on. */
#define TEST_PLACE ((test_place){__FILE__, __LINE__})
typedef struct {
    const char *file;
    int line;
} test_place;

void test_expect_values(test_place place, sm_tensor tensor, double tolerance, size_t count,
                        const double *expected);
#define EXPECT_VALUES(tensor, ...) test_expect_values(TEST_PLACE, tensor, 0, DOUBLES(__VA_ARGS__))
#define EXPECT_NEAR(tensor, tolerance, ...)                                                        \
    test_expect_values(TEST_PLACE, tensor, tolerance, DOUBLES(__VA_ARGS__))
#define EXPECT_ARRAY(tensor, tolerance, count, expected)                                           \
    test_expect_values(TEST_PLACE, tensor, tolerance, count, expected)

/* Two tensors, on any devices, with one dtype, one shape and close values. */
void test_expect_same(test_place place, sm_tensor actual, sm_tensor expected, double tolerance);
#define EXPECT_SAME(actual, expected, tolerance)                                                   \
    test_expect_same(TEST_PLACE, actual, expected, tolerance)

void test_expect_type(test_place place, sm_tensor tensor, sm_dtype dtype, sm_dims shape);
#define EXPECT_TYPE(tensor, dtype, shape) test_expect_type(TEST_PLACE, tensor, dtype, shape)

/* A status, or an error tensor, whose message contains `text`. Clears the pending error. */
void test_expect_status(test_place place, sm_status actual, sm_status expected, const char *text);
#define EXPECT_STATUS(call, status, text) test_expect_status(TEST_PLACE, call, status, text)
#define EXPECT_ERROR(tensor, status, text) EXPECT_STATUS(sm_check(tensor), status, text)

/* Ends the test, with the library's message, unless a call returns SM_OK. */
void test_require_ok(test_place place, sm_status status);
#define REQUIRE_OK(call) test_require_ok(TEST_PLACE, call)

#endif
