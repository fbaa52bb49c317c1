/* Counts what a Vulkan device asks of its driver among the requests that a sweep refuses. */
#ifndef TESTS_SAFETY_VULKAN_REFUSALS_H
#define TESTS_SAFETY_VULKAN_REFUSALS_H

#include <stepmark/core.h>

/* From now until the device closes. */
void test_interpose_on_vulkan(sm_device *device);

#endif
