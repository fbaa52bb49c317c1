/* The two devices, and the data that they are compared on. */
#include "tests/lower/vulkan/pair.h"

#include "device_arena/device.h"

sm_device *pair_devices[2];

void pair_open(void) {
    pair_devices[0] = test_open("vulkan");
    pair_devices[1] = test_open("cpu");
}

void pair_close(void) {
    test_close(pair_devices[0]);
    test_close(pair_devices[1]);
}

smi_vulkan_device *pair_inside(sm_device *device) {
    return device->runtime.target.device;
}

sm_tensor pair_data(sm_device *device, sm_dtype dtype, sm_dims shape, double low, double high) {
    test_generator generator = {(uint64_t)(int64_t)(1000 * (high - low))};
    for (size_t axis = 0; axis < shape.count; axis++)
        generator = (test_generator){test_bits(&generator) + (uint64_t)shape.values[axis]};
    return test_random_tensor(device, dtype, shape, &generator, low, high);
}

sm_tensor pair_with_gradients(sm_tensor result, size_t count, const sm_tensor *watched) {
    sm_tensor parts[4] = {sm_reshape(result, SM_DIMS(-1))};
    cr_assert_lt(count, sizeof parts / sizeof *parts);
    sm_tensor weights =
        pair_data(sm_device_of(result), sm_dtype_of(result), SM_DIMS(sm_size(result)), -1, 1);
    REQUIRE_OK(sm_grad(sm_sum(sm_multiply(parts[0], weights), SM_ALL_AXES, false), count, watched,
                       parts + 1));
    for (size_t i = 1; i <= count; i++)
        parts[i] = sm_reshape(parts[i], SM_DIMS(-1));
    return sm_concat(count + 1, parts, 0);
}
