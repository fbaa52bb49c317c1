/* Runs one expression on the Vulkan device and on `cpu`, and compares the results. */
#ifndef TESTS_LOWER_VULKAN_PAIR_H
#define TESTS_LOWER_VULKAN_PAIR_H

#include "lower/vulkan/runtime/device.h"
#include "tests/support/support.h"

/* For a suite's .init and .fini. */
extern sm_device *pair_devices[2];
void pair_open(void);
void pair_close(void);

/* The back end's side of an open Vulkan device. */
smi_vulkan_device *pair_inside(sm_device *device);

/* `expression` may use `device`, and must draw the same data each time. */
#define EXPECT_AS_ON_CPU(tolerance, expression)                                                    \
    do {                                                                                           \
        sm_tensor results[2];                                                                      \
        for (int side = 0; side < 2; side++) {                                                     \
            sm_device *device = pair_devices[side];                                                \
            results[side] = (expression);                                                          \
        }                                                                                          \
        EXPECT_SAME(results[0], results[1], tolerance);                                            \
    } while (0)

/* Host data in [low, high), drawn from a seed that follows from the other arguments. */
sm_tensor pair_data(sm_device *device, sm_dtype dtype, sm_dims shape, double low, double high);

#define REALS(...) pair_data(device, SM_F32, SM_DIMS(__VA_ARGS__), -1, 1)

/* All elements of `result`, and of the gradients of a weighted sum of it, as one vector. */
sm_tensor pair_with_gradients(sm_tensor result, size_t count, const sm_tensor *watched);

#endif
