/* The runtime as a user meets it: devices, replay, profiles, memory and the disk cache. */
#include "tests/lower/vulkan/pair.h"

#include <stdlib.h>
#include <stepmark/tracer.h>
#include <string.h>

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
