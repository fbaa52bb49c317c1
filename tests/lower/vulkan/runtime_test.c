/* The runtime as a user meets it: devices, replay, profiles, memory and forks. */
#include "tests/lower/vulkan/pair.h"

#include <stdlib.h>
#include <stepmark/tracer.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void finish_step(sm_device *device) {
    REQUIRE_OK(sm_mark_step(device));
    REQUIRE_OK(sm_sync(device));
    REQUIRE_OK(sm_wait(device));
}

static size_t count_vulkan_devices(void) {
    sm_device_info listed[32];
    size_t found = 0, count = sm_available_devices(listed, 32);
    for (size_t i = 0; i < count && i < 32; i++)
        found += strncmp(listed[i].name, "vulkan", 6) == 0 && listed[i].description[0];
    return found;
}

Test(vulkan_runtime, devices_are_listed_and_no_others_open) {
    cr_expect_gt(count_vulkan_devices(), 0);
    sm_device *device;
    EXPECT_STATUS(sm_device_open("vulkan:99", &device), SM_ERROR_DEVICE, "no Vulkan device 99");
}

Test(vulkan_runtime, with_no_driver_opening_fails_and_the_cpu_works) {
    setenv("VK_ICD_FILENAMES", "/dev/null/none.json", true);
    unsetenv("VK_DRIVER_FILES");
    sm_device *device;
    EXPECT_STATUS(sm_device_open("vulkan", &device), SM_ERROR_DEVICE, "no Vulkan driver");
    cr_expect_eq(count_vulkan_devices(), 0);
    device = test_open("cpu");
    EXPECT_VALUES(sm_negative(TENSOR(device, SM_F32, SM_DIMS(1), 2)), -2);
    test_close(device);
}

/* Enough dependent products to fill several segments, and then a copy of `base` with a change. */
static sm_tensor trace_chain(sm_tensor x, sm_tensor matrix, sm_tensor base) {
    sm_tensor y = x;
    for (int i = 0; i < 150; i++)
        y = sm_matmul(y, matrix);
    return sm_update_slice(base, y, SM_DIMS(0), SM_DIMS(1), SM_DIMS(2), SM_DIMS(1));
}

Test(vulkan_runtime, only_what_moved_is_written_and_recorded_again) {
    sm_device *device = test_open("vulkan");
    sm_tensor matrix = sm_keep(TENSOR(device, SM_F32, SM_DIMS(2, 2), 0, 1, 1, 0));
    sm_tensor rows[2], bases[2];
    for (int i = 0; i < 2; i++) {
        rows[i] = sm_keep(TENSOR(device, SM_F32, SM_DIMS(1, 2), i, 7));
        bases[i] = sm_keep(TENSOR(device, SM_F32, SM_DIMS(3, 2), i, i, i, i, i, i));
    }
    static const struct {
        int row, base, written, recorded;
    } steps[] = {{0, 0, 3 * 150, 3}, {0, 0, 0, 0}, {1, 0, 1, 0}, {1, 1, 0, 1}};
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
        int64_t written = sm_counter(device, "bindings_written");
        int64_t recorded = sm_counter(device, "segments_recorded");
        sm_tensor changed = sm_keep(trace_chain(rows[steps[i].row], matrix, bases[steps[i].base]));
        finish_step(device);
        int base = steps[i].base;
        EXPECT_VALUES(changed, base, base, steps[i].row, 7, base, base);
        sm_release(changed);
        written = sm_counter(device, "bindings_written") - written;
        recorded = sm_counter(device, "segments_recorded") - recorded;
        cr_expect(written == steps[i].written, "step %zu wrote %d", i, (int)written);
        cr_expect(recorded == steps[i].recorded, "step %zu recorded %d", i, (int)recorded);
    }
    test_close(device);
}

Test(vulkan_runtime, dispatches_reach_the_graph_handle_and_the_profile) {
    sm_device *device = test_open("vulkan");
    sm_tensor x = sm_keep(REALS(1000));
    sm_profile *profile;
    sm_assign(x, sm_tanh(x));
    finish_step(device);
    uint64_t before = sm_tracer_now();
    REQUIRE_OK(sm_profile_begin(NULL));
    for (int step = 0; step < 2; step++) {
        sm_assign(x, sm_tanh(x));
        finish_step(device);
    }
    REQUIRE_OK(sm_profile_end(&profile));

    sm_hash hash;
    sm_graph *graph;
    sm_kernel_record record = {sizeof record};
    cr_assert_eq(sm_synced_hashes(device, 2, &hash, 1), 1);
    REQUIRE_OK(sm_synced_graph(device, hash, &graph));
    REQUIRE_OK(sm_graph_kernel_record(graph, 0, &record));
    cr_expect(strstr(record.name, "tanh") && record.run_count == 2 && record.dispatch_id == 0);
    cr_expect(record.global_size[0] == 1024 && record.local_size[0] >= 128);
    cr_expect(before <= record.start && record.start < record.end && record.end <= sm_tracer_now());
    char *summary;
    REQUIRE_OK(sm_profile_summary(profile, &summary));
    cr_expect(strstr(summary, "tanh"), "%s", summary);
    sm_text_free(summary);
    sm_profile_destroy(profile);
    sm_graph_release(graph);
    test_close(device);
}

static sm_graph *latest_graph(sm_device *device) {
    sm_hash hash;
    sm_graph *graph;
    cr_assert_eq(sm_synced_hashes(device, sm_step_count(device) - 1, &hash, 1), 1);
    REQUIRE_OK(sm_synced_graph(device, hash, &graph));
    return graph;
}

/* Profiles a sum that is split into two dispatches. */
static void profile_long_sum(sm_device *device, sm_dispatch dispatches[2]) {
    sm_profile *profile;
    REQUIRE_OK(sm_profile_begin(NULL));
    sm_tensor sum = sm_keep(sm_sum(REALS(10000), SM_ALL_AXES, false));
    finish_step(device);
    REQUIRE_OK(sm_profile_end(&profile));
    sm_profile_destroy(profile);
    sm_graph *graph = latest_graph(device);
    cr_assert_eq(sm_graph_dispatches(graph, dispatches, 2), 2);
    cr_expect(strstr(dispatches[1].name, "sum") && dispatches[1].kernel == 0);
    sm_graph_release(graph);
    sm_release(sum);
}

/* A clock of 36 bits that wraps during the first dispatch, with 100 ticks between queries. */
static VKAPI_ATTR VkResult VKAPI_CALL wrapping_clock(VkDevice handle, VkQueryPool pool,
                                                     uint32_t first, uint32_t count, size_t bytes,
                                                     void *data, VkDeviceSize stride,
                                                     VkQueryResultFlags flags) {
    (void)handle, (void)pool, (void)bytes, (void)stride, (void)flags;
    for (uint64_t i = 0; i < count; i++)
        ((uint64_t *)data)[i] = (100 * (first + i) - 50) % (UINT64_C(1) << 36);
    return VK_SUCCESS;
}

Test(vulkan_runtime, each_dispatch_of_a_kernel_is_timed_by_the_devices_own_clock) {
    sm_device *device = test_open("vulkan");
    smi_gpu *gpu = &pair_inside(device)->gpu;
    sm_dispatch both[2];
    gpu->adapter.timestamp_bits = 0;
    profile_long_sum(device, both);
    cr_expect(both[0].id == 0 && both[1].id == 1 && both[1].end == both[0].start);
    cr_expect(both[0].global_size[0] > both[1].global_size[0]);
    cr_expect_eq(both[1].global_size[0], both[1].local_size[0]);

    gpu->adapter.timestamp_bits = 36;
    gpu->adapter.properties.limits.timestampPeriod = 83.25F;
    gpu->driver.vk.GetQueryPoolResults = wrapping_clock;
    profile_long_sum(device, both);
    cr_expect(both[0].end - both[0].start == 8325 && both[1].end - both[0].start == 24975);
    test_close(device);
}

/* The driver's functions that make objects, each of which a stand-in can refuse. */
#define MAKERS(X)                                                                                  \
    X(CreateBuffer, VkBufferCreateInfo, VkBuffer)                                                  \
    X(AllocateMemory, VkMemoryAllocateInfo, VkDeviceMemory)                                        \
    X(CreateShaderModule, VkShaderModuleCreateInfo, VkShaderModule)                                \
    X(CreateFence, VkFenceCreateInfo, VkFence)                                                     \
    X(CreateCommandPool, VkCommandPoolCreateInfo, VkCommandPool)

static smi_vulkan_functions real;
static int objects_left;

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types. */
#define X(name, info_type, type)                                                                   \
    static VKAPI_ATTR VkResult VKAPI_CALL refuse_##name(VkDevice handle, const info_type *info,    \
                                                        const VkAllocationCallbacks *allocator,    \
                                                        type *made) {                              \
        if (objects_left-- > 0)                                                                    \
            return real.name(handle, info, allocator, made);                                       \
        memset(made, 0x5a, sizeof(type)); /* a failed call may leave anything there */             \
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;                                                      \
    }
MAKERS(X)
#undef X
/* NOLINTEND(bugprone-macro-parentheses) */

Test(vulkan_runtime, the_driver_may_refuse_any_object_and_the_sync_can_be_tried_again) {
    sm_device *device = test_open("vulkan");
    smi_vulkan_functions *vk = &pair_inside(device)->gpu.driver.vk;
    real = *vk;
#define X(name, info_type, type) vk->name = refuse_##name;
    MAKERS(X)
#undef X
    sm_tensor x = sm_keep(sm_arange(device, SM_I32, 0, 3, 1));
    REQUIRE_OK(sm_mark_step(device));
    int tries = 0;
    for (sm_status status; objects_left = tries++, (status = sm_sync(device)) != SM_OK;) {
        EXPECT_STATUS(status, SM_ERROR_MEMORY, "out of");
        cr_assert_lt(tries, 100);
    }
    cr_expect_gt(tries, 3);
    *vk = real;
    EXPECT_VALUES(x, 0, 1, 2);
    test_close(device);
}

Test(vulkan_runtime, a_forked_child_gets_an_error_and_leaves_the_device_to_its_parent) {
    sm_device *device = test_open("vulkan");
    sm_tensor x = sm_keep(sm_square(TENSOR(device, SM_F32, SM_DIMS(1), 2)));
    finish_step(device);
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        double value;
        bool is_refused =
            sm_item(x, &value) == SM_ERROR_HANDLE && sm_wait(device) == SM_ERROR_DEVICE;
        sm_device_close(device);
        _exit(!is_refused);
    }
    int status = -1;
    waitpid(child, &status, 0);
    cr_expect_eq(status, 0);
    EXPECT_VALUES(sm_square(x), 16);
    test_close(device);
}

Test(vulkan_runtime, running_out_of_device_memory_can_be_recovered_from) {
    setenv("STEPMARK_VULKAN_MEMORY_MIB", "8", true);
    sm_device *device = test_open("vulkan");
    sm_tensor hog = sm_keep(sm_ones(device, SM_F32, SM_DIMS(5 << 18)));
    finish_step(device);
    sm_tensor wanted = sm_keep(sm_full(device, SM_F32, SM_DIMS(6 << 18), 3));
    REQUIRE_OK(sm_mark_step(device));
    EXPECT_STATUS(sm_sync(device), SM_ERROR_MEMORY, "out of device memory");
    sm_release(hog);
    EXPECT_VALUES(sm_min(wanted, SM_ALL_AXES, false), 3);
    test_close(device);
}

Test(vulkan_runtime, data_larger_than_the_staging_buffer_goes_both_ways) {
    enum { COUNT = (9 << 20) + 3 };
    setenv("STEPMARK_VULKAN_MINIMAL", "1", true);
    sm_device *device = test_open("vulkan");
    uint8_t *sent = malloc(COUNT), *received = malloc(COUNT);
    cr_assert(sent && received);
    for (size_t i = 0; i < COUNT; i++)
        sent[i] = (uint8_t)(i % 251);
    REQUIRE_OK(sm_read(sm_from_host(device, SM_U8, SM_DIMS(COUNT), sent), received, COUNT));
    cr_expect_eq(memcmp(sent, received, COUNT), 0);
    free(sent);
    free(received);
    test_close(device);
}
