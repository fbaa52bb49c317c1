/* Makes pipelines, keeps the idle ones for a while, and loads and saves the driver's cache. */
#include "lower/vulkan/runtime/pipelines.h"

#include "base/environment.h"
#include "base/file.h"
#include "base/limits.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>
#include <xxhash.h>

/* No driver says what a pipeline takes. These fit lavapipe's, for shaders of 5 to 30 KiB. */
enum { PIPELINE_BYTES = 128 << 10, BYTES_PER_CODE_BYTE = 32 };

/* A driver's cache forgets nothing, so it starts again once it takes a quarter of the disk cache.
 */
enum { DISK_SHARE = 4 };

static sm_hash hash_of(const void *data, size_t bytes) {
    XXH128_hash_t hash = XXH3_128bits(data, bytes);
    return (sm_hash){hash.low64, hash.high64};
}

/* The key names the driver, so that none is given another's cache. */
static sm_hash disk_key(const smi_pipelines *pipelines) {
    const VkPhysicalDeviceProperties *own = &pipelines->gpu->adapter.properties;
    struct {
        char subject[16];
        uint32_t vendor, device, driver;
        uint8_t uuid[VK_UUID_SIZE];
    } identity = {"vulkan pipeline", own->vendorID, own->deviceID, own->driverVersion};
    memcpy(identity.uuid, own->pipelineCacheUUID, VK_UUID_SIZE);
    return hash_of(&identity, sizeof identity);
}

/* Pipelines can be made with no cache, so a driver that refuses one is not an error. */
static void start_cache(smi_pipelines *pipelines, const void *data, size_t bytes) {
    const smi_gpu *gpu = pipelines->gpu;
    gpu->vk->DestroyPipelineCache(gpu->device, pipelines->cache, NULL);
    VkPipelineCacheCreateInfo info = {VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                      .initialDataSize = bytes, .pInitialData = data};
    SMI_VULKAN_MAKE(gpu->vk->CreatePipelineCache, gpu->device, &info, &pipelines->cache);
    pipelines->made_count = pipelines->saved_count = 0;
    pipelines->saved_bytes = bytes;
}

sm_status smi_pipelines_begin(smi_pipelines *pipelines, smi_gpu *gpu) {
    *pipelines = (smi_pipelines){gpu, PTHREAD_MUTEX_INITIALIZER,
                                 .most_idle_bytes = SMI_MAX_IDLE_PIPELINE_MEBIBYTES << 20};
    SMI_TRY(smi_disk_cache_locate(&pipelines->disk));
    VkPushConstantRange pushed = {VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(smi_push_constants)};
    VkPipelineLayoutCreateInfo layout = {VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                         .pushConstantRangeCount = 1,
                                         .pPushConstantRanges = &pushed};
    SMI_TRY(smi_gpu_check(
        gpu,
        SMI_VULKAN_MAKE(gpu->vk->CreatePipelineLayout, gpu->device, &layout, &pipelines->layout),
        "make a pipeline layout"));
    if (pipelines->disk.folder[0]) {
        size_t bytes = 0;
        void *saved = smi_disk_cache_load(&pipelines->disk, disk_key(pipelines), &bytes);
        start_cache(pipelines, saved, saved ? bytes : 0);
        smi_free(saved);
    }
    return SM_OK;
}

static size_t cache_bytes(const smi_pipelines *pipelines) {
    const smi_gpu *gpu = pipelines->gpu;
    size_t bytes = 0;
    bool is_known = pipelines->cache && gpu->vk->GetPipelineCacheData(gpu->device, pipelines->cache,
                                                                      &bytes, NULL) == VK_SUCCESS;
    return is_known ? bytes : 0;
}

static void save(smi_pipelines *pipelines) {
    const smi_gpu *gpu = pipelines->gpu;
    if (pipelines->made_count == pipelines->saved_count || gpu->is_lost)
        return;
    pipelines->saved_count = pipelines->made_count;
    size_t bytes = cache_bytes(pipelines);
    if (bytes > (uint64_t)pipelines->disk.most_bytes / DISK_SHARE) {
        start_cache(pipelines, NULL, 0);
        bytes = cache_bytes(pipelines);
    }
    /* A cache that has not grown had all the new pipelines already. */
    if (bytes == 0 || bytes == pipelines->saved_bytes)
        return;
    void *data = smi_allocate(bytes, 1);
    if (data &&
        gpu->vk->GetPipelineCacheData(gpu->device, pipelines->cache, &bytes, data) == VK_SUCCESS &&
        smi_disk_cache_store(&pipelines->disk, disk_key(pipelines), data, bytes)) {
        pipelines->saved_bytes = bytes;
        smi_disk_cache_trim(&pipelines->disk);
    }
    smi_free(data);
}

void smi_pipelines_checkpoint(smi_pipelines *pipelines) {
    pthread_mutex_lock(&pipelines->lock);
    /* Each save writes everything, so saves are spaced out to keep their total linear. */
    if (pipelines->made_count > pipelines->saved_count + pipelines->saved_count / 4)
        save(pipelines);
    pthread_mutex_unlock(&pipelines->lock);
}

static void destroy(const smi_gpu *gpu, smi_pipeline *pipeline) {
    if (!gpu->is_hung)
        gpu->vk->DestroyPipeline(gpu->device, pipeline->handle, NULL);
    smi_free(pipeline);
}

static void evict_oldest(smi_pipelines *pipelines) {
    smi_pipeline *oldest = pipelines->idle;
    DL_DELETE(pipelines->idle, oldest);
    HASH_DELETE(hh, pipelines->table, oldest); /* NOLINT(clang-analyzer-core.NullDereference) */
    pipelines->idle_bytes -= oldest->bytes;
    destroy(pipelines->gpu, oldest);
}

void smi_pipelines_end(smi_pipelines *pipelines) {
    const smi_gpu *gpu = pipelines->gpu;
    while (pipelines->idle)
        evict_oldest(pipelines);
    if (!gpu || gpu->is_hung)
        return;
    save(pipelines);
    gpu->vk->DestroyPipelineCache(gpu->device, pipelines->cache, NULL);
    gpu->vk->DestroyPipelineLayout(gpu->device, pipelines->layout, NULL);
}

static sm_status dump(const smi_spirv *code, sm_hash key) {
    const char *folder = smi_environment_string("STEPMARK_VULKAN_DUMP");
    if (!folder)
        return SM_OK;
    char path[SMI_DISK_CACHE_PATH_BYTES];
    int length = snprintf(path, sizeof path, "%s/%016" PRIx64 "%016" PRIx64 ".spv", folder,
                          key.high, key.low);
    /* A file of this name has these contents, so writers need not take turns. */
    int file = length < (int)sizeof path
                   ? open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666)
                   : -1;
    bool written = file >= 0 && smi_file_write_all(file, code->items, 4 * code->count);
    if (file >= 0)
        close(file);
    return written ? SM_OK
                   : smi_fail(SM_ERROR_IO, "could not write %s for STEPMARK_VULKAN_DUMP", path);
}

static sm_status build(smi_pipelines *pipelines, const smi_stage *stage, smi_pipeline *pipeline) {
    smi_gpu *gpu = pipelines->gpu;
    SMI_TRY(dump(&stage->code, pipeline->key));
    VkShaderModuleCreateInfo code = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                     .codeSize = 4 * stage->code.count, .pCode = stage->code.items};
    VkComputePipelineCreateInfo info = {
        VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .flags = stage->uses_subgroups
                               ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT
                               : 0,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT, .pName = "main"},
        .layout = pipelines->layout};
    VkResult result =
        SMI_VULKAN_MAKE(gpu->vk->CreateShaderModule, gpu->device, &code, &info.stage.module);
    if (result == VK_SUCCESS) {
        if (gpu->driver.complaints == 0)
            result = gpu->vk->CreateComputePipelines(gpu->device, pipelines->cache, 1, &info, NULL,
                                                     &pipeline->handle);
        gpu->vk->DestroyShaderModule(gpu->device, info.stage.module, NULL);
    }
    SMI_TRY(smi_gpu_check(gpu, result, "compile a kernel"));
    HASH_ADD_BYHASHVALUE(hh, pipelines->table, key, sizeof pipeline->key,
                         (unsigned)pipeline->key.low, pipeline);
    pipelines->made_count++;
    return pipeline->hh.tbl ? SM_OK : smi_fail_memory();
}

static sm_status find_or_build(smi_pipelines *pipelines, const smi_stage *stage,
                               smi_pipeline **pipeline) {
    sm_hash key = hash_of(stage->code.items, 4 * stage->code.count);
    smi_pipeline *own;
    HASH_FIND_BYHASHVALUE(hh, pipelines->table, &key, sizeof key, (unsigned)key.low, own);
    if (own && own->users == 0) {
        DL_DELETE(pipelines->idle, own);
        pipelines->idle_bytes -= own->bytes;
    } else if (!own) {
        own = smi_allocate_zeroed(1, sizeof *own);
        if (!own)
            return SM_ERROR_MEMORY;
        own->key = key;
        own->bytes = PIPELINE_BYTES + BYTES_PER_CODE_BYTE * (4 * stage->code.count);
        sm_status status = build(pipelines, stage, own);
        if (status != SM_OK) {
            destroy(pipelines->gpu, own);
            return status;
        }
    }
    own->users++;
    *pipeline = own;
    return SM_OK;
}

sm_status smi_pipelines_acquire(smi_pipelines *pipelines, const smi_stage *stage,
                                smi_pipeline **pipeline, size_t *bytes) {
    pthread_mutex_lock(&pipelines->lock);
    sm_status status = find_or_build(pipelines, stage, pipeline);
    if (status == SM_OK && (*pipeline)->users == 1)
        *bytes += (*pipeline)->bytes;
    pthread_mutex_unlock(&pipelines->lock);
    return status;
}

void smi_pipelines_release(smi_pipelines *pipelines, smi_pipeline *pipeline) {
    if (!pipeline)
        return;
    pthread_mutex_lock(&pipelines->lock);
    if (--pipeline->users == 0) {
        DL_APPEND(pipelines->idle, pipeline);
        pipelines->idle_bytes += pipeline->bytes;
        /* The others stay, since a new shape often shares most of its kernels with an old one. */
        while (pipelines->idle && pipelines->idle_bytes > pipelines->most_idle_bytes)
            evict_oldest(pipelines);
    }
    pthread_mutex_unlock(&pipelines->lock);
}

void smi_commands_dispatch(const smi_pipelines *pipelines, VkCommandBuffer commands,
                           const smi_pipeline *pipeline, smi_push_constants pushed,
                           uint32_t groups) {
    const smi_vulkan_functions *vk = pipelines->gpu->vk;
    vk->CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline->handle);
    vk->CmdPushConstants(commands, pipelines->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof pushed,
                         &pushed);
    vk->CmdDispatch(commands, groups, 1, 1);
}
