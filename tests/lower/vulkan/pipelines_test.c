/* The driver's pipeline cache on its way to the disk and back. */
#include "base/limits.h"
#include "tests/lower/vulkan/pair.h"
#include "tests/tensor/files/folder.h"

#include <glob.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static char *folder;

static void enter_cache(void) {
    test_folder_enter();
    folder = realpath(".", NULL);
    setenv("STEPMARK_CACHE_DIR", folder, true);
    unsetenv("STEPMARK_CACHE_MIB");
}

static void leave_cache(void) {
    test_folder_leave();
    free(folder);
}

TestSuite(vulkan_pipelines, .init = enter_cache, .fini = leave_cache);

static void square(sm_device *device) {
    EXPECT_VALUES(sm_square(TENSOR(device, SM_F32, SM_DIMS(1), 3)), 9);
}

/* Opens a device and runs a kernel. Returns the bytes that its cache started with. */
static size_t run_session(void) {
    sm_device *device = test_open("vulkan");
    size_t loaded = pair_inside(device)->pipelines.saved_bytes;
    square(device);
    test_close(device);
    return loaded;
}

/* Describes the cache's one entry, and cuts it short if `damages`. */
static struct stat visit_entry(bool damages) {
    glob_t found;
    struct stat status;
    cr_assert(glob("*", 0, NULL, &found) == 0 && found.gl_pathc == 1);
    cr_assert_eq(stat(found.gl_pathv[0], &status), 0);
    cr_assert(!damages || truncate(found.gl_pathv[0], status.st_size - 1) == 0);
    globfree(&found);
    return status;
}

Test(vulkan_pipelines, the_cache_comes_back_unwritten_and_a_damaged_one_is_replaced) {
    cr_expect_eq(run_session(), 0);
    struct stat first = visit_entry(false);
    cr_expect_gt(run_session(), 0);
    cr_expect_eq(visit_entry(true).st_ino, first.st_ino);
    cr_expect_eq(run_session(), 0);
    cr_expect_eq(visit_entry(false).st_size, first.st_size);
}

Test(vulkan_pipelines, an_unusable_folder_only_costs_compiles) {
    setenv("STEPMARK_CACHE_DIR", "/dev/null/unusable", true);
    cr_expect_eq(run_session(), 0);
}

static PFN_vkCreatePipelineCache real_create;
static int fresh_starts;

static VKAPI_ATTR VkResult VKAPI_CALL count_starts(VkDevice handle,
                                                   const VkPipelineCacheCreateInfo *info,
                                                   const VkAllocationCallbacks *allocator,
                                                   VkPipelineCache *cache) {
    fresh_starts += info->initialDataSize == 0;
    return real_create(handle, info, allocator, cache);
}

Test(vulkan_pipelines, a_cache_that_outgrows_its_share_starts_again) {
    sm_device *device = test_open("vulkan");
    smi_vulkan_device *inside = pair_inside(device);
    real_create = inside->gpu.vk->CreatePipelineCache;
    inside->gpu.driver.vk.CreatePipelineCache = count_starts;
    square(device);
    cr_expect_eq(fresh_starts, 0);
    inside->pipelines.disk.most_bytes = 4 * (int64_t)inside->pipelines.saved_bytes - 1;
    EXPECT_VALUES(sm_negative(TENSOR(device, SM_F32, SM_DIMS(1), 3)), -3);
    cr_expect_eq(fresh_starts, 1);
    test_close(device);
}

Test(vulkan_pipelines, those_that_no_program_uses_are_kept_up_to_a_number_of_bytes) {
    enum { MOST_BYTES = 1 << 20, SHADERS = 12 };
    setenv("STEPMARK_PROGRAM_CACHE", "1", true);
    sm_device *device = test_open("vulkan");
    smi_pipelines *pipelines = &pair_inside(device)->pipelines;
    cr_expect_eq(pipelines->most_idle_bytes, SMI_MAX_IDLE_PIPELINE_MEBIBYTES << 20);
    pipelines->most_idle_bytes = MOST_BYTES;
    for (int length = 1; length <= SHADERS; length++) {
        sm_tensor x = TENSOR(device, SM_F32, SM_DIMS(1), 3);
        for (int i = 0; i < 2 * length; i++)
            x = sm_negative(x);
        EXPECT_VALUES(x, 3);
        cr_assert_leq(pipelines->idle_bytes, MOST_BYTES);
    }
    cr_expect_gt(pipelines->idle_bytes, MOST_BYTES / 2);
    cr_expect_lt(HASH_COUNT(pipelines->table), SHADERS);
    test_close(device);
}

Test(vulkan_pipelines, each_counts_for_the_first_program_that_needs_it) {
    sm_device *device = test_open("vulkan");
    const smi_pipelines *pipelines = &pair_inside(device)->pipelines;
    square(device);
    int64_t first = sm_counter(device, "bytes_in_programs"), shaders = 0;
    for (const smi_pipeline *each = pipelines->table; each; each = each->hh.next)
        shaders += each->users > 0 ? (int64_t)each->bytes : 0;
    cr_expect(shaders > 0 && first > shaders);
    sm_tensor x = TENSOR(device, SM_F32, SM_DIMS(1, 1), 3);
    EXPECT_VALUES(sm_square(x), 9);
    cr_expect_eq(sm_counter(device, "compiles"), 2);
    cr_expect_lt(sm_counter(device, "bytes_in_programs") - first, shaders);
    test_close(device);
}
