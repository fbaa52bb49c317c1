/* A variable with a bad value is an error that names it. tests/system/test_limits.py checks that
 * every variable the library reads is here. */
#include "base/compiler.h"
#include "tests/device_arena/stepping.h"
#include "tests/lower/cpu/native/support.h"

static const struct {
    const char *name, *device;
    const char *too_small, *too_large;
} numbers[] = {
    {"STEPMARK_CACHE_MIB", "cpu", "-1", "2147483648"},
    {"STEPMARK_CC_SECONDS", "cpu", "0", "2147483648"},
    {"STEPMARK_EXPLAIN", "ref", "-1", "2"},
    {"STEPMARK_MAX_UNMARKED_NODES", "ref", "0", "67108865"},
    {"STEPMARK_NAN_CHECK", "ref", "-1", "3"},
    {"STEPMARK_PROGRAM_CACHE", "ref", "0", "2147483648"},
    {"STEPMARK_PROGRAM_CACHE_MIB", "ref", "0", "2147483648"},
    {"STEPMARK_SPECULATE", "ref", "-1", "2"},
    {"STEPMARK_THREADS", "cpu", "0", "257"},
    {"STEPMARK_VULKAN_CHECK", "vulkan", "-1", "2"},
    {"STEPMARK_VULKAN_MEMORY_MIB", "vulkan", "0", "2147483648"},
    {"STEPMARK_VULKAN_MINIMAL", "vulkan", "-1", "2"},
    {"STEPMARK_VULKAN_TIMEOUT", "vulkan", "0", "2147483648"},
};

TestSuite(environment, .init = test_native_switch_on);

static void expect_refused(const char *name, const char *value, const char *device_name,
                           sm_status status) {
    sm_device *device;
    setenv(name, value, true);
    EXPECT_STATUS(sm_device_open(device_name, &device), status, name);
    cr_expect(!device && strstr(sm_error_message(), value), "%s=%s", name, value);
    setenv(name, "", true);
}

Test(environment, a_number_must_be_whole_and_in_range) {
    for (size_t i = 0; i < SMI_COUNT(numbers); i++) {
        const char *const values[] = {
            numbers[i].too_small,  numbers[i].too_large, "yes", " ", "1x", "1.0", "0x1",
            "18446744073709551617"};
        for (size_t j = 0; j < SMI_COUNT(values); j++)
            expect_refused(numbers[i].name, values[j], numbers[i].device, SM_ERROR_ARGUMENT);
    }
    test_close(test_open("cpu")); /* an empty variable counts as unset */
}

Test(environment, a_name_or_path_that_cannot_be_used_fails_the_open) {
    expect_refused("STEPMARK_CPU_ISA", "AVX2", "cpu", SM_ERROR_ARGUMENT);
    expect_refused("STEPMARK_CACHE_DIR", "relative", "cpu", SM_ERROR_ARGUMENT);
    expect_refused("STEPMARK_PROFILE", "/dev/null/trace.json", "ref", SM_ERROR_IO);
    test_close(test_open("cpu"));
}

Test(environment, a_compiler_that_is_not_there_is_the_reason_for_having_no_native_kernels) {
    setenv("STEPMARK_CC", "no-such-compiler", true);
    sm_device *device = test_open("cpu");
    EXPECT_VALUES(sm_square(VECTOR(device, 3)), 9);
    sm_native_wait();
    sm_native_info info = test_native_info();
    cr_expect(strstr(info.reason, "no-such-compiler"), "%s", info.reason);
    test_close(device);
}

Test(environment, a_folder_for_shaders_that_cannot_be_written_fails_the_compile) {
    setenv("STEPMARK_VULKAN_DUMP", "/dev/null", true);
    sm_device *device = test_open("vulkan");
    sm_tensor nine = sm_square(VECTOR(device, 3));
    EXPECT_STATUS(sm_sync_tensors(1, &nine), SM_ERROR_IO, "STEPMARK_VULKAN_DUMP");
    test_close(device);
}
