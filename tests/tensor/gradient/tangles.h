/* Seeded functions of an f64[2,4] that are full of what changes a gradient: stops, no-gradient
 * scopes, the library's rules and a user's. */
#ifndef TESTS_TENSOR_GRADIENT_TANGLES_H
#define TESTS_TENSOR_GRADIENT_TANGLES_H

#include "tests/support/support.h"

/* Its result depends on `x`, and on no other data. */
sm_tensor test_tangle(uint64_t seed, sm_tensor x, bool with_custom_rules);

/* An argument with zeros and ties, where the library's rules differ from the derived ones. */
sm_tensor test_tangle_argument(sm_device *device);

/* Whether `a` and `b` have close values, and close first and second derivatives in `x`. */
bool test_differentiate_alike(sm_tensor a, sm_tensor b, sm_tensor x);

/* A rule that passes the gradient times the output's square to its first input. */
sm_status test_scaling_rule(void *user, sm_tensor output, sm_tensor output_gradient, size_t count,
                            const sm_tensor *inputs, sm_tensor *gradients);

#endif
