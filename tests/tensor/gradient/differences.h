/* Checks first and second derivatives against central differences, in f64, on every device. */
#ifndef TESTS_TENSOR_GRADIENT_DIFFERENCES_H
#define TESTS_TENSOR_GRADIENT_DIFFERENCES_H

#include "tests/support/support.h"

enum { DIFFERENCES_MAX_INPUTS = 4 };

void test_derivatives(const char *name, sm_tensor (*function)(sm_device *, const sm_tensor *),
                      double low, size_t count, const sm_dims *shapes);

/* A test of `expression`, which may use `device` and the inputs `x[0]`, `x[1]`, ... Those have the
 * given shapes, and elements drawn from [low, 2). */
#define DERIVATIVES(suite, name, expression, low, ...)                                             \
    static sm_tensor name##_function(sm_device *device, const sm_tensor *x) {                      \
        (void)device;                                                                              \
        return expression;                                                                         \
    }                                                                                              \
    Test(suite, name##_agrees_with_finite_differences) {                                           \
        const sm_dims shapes[] = {__VA_ARGS__};                                                    \
        test_derivatives(#name, name##_function, low, sizeof shapes / sizeof *shapes, shapes);     \
    }

#endif
