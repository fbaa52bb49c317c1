/* A device's pipelines: one for each distinct shader, shared among programs, and cached on disk. */
#ifndef SMI_LOWER_VULKAN_RUNTIME_PIPELINES_H
#define SMI_LOWER_VULKAN_RUNTIME_PIPELINES_H

#include "base/disk_cache.h"
#include "base/hash_table.h"
#include "lower/vulkan/runtime/gpu.h"
#include "lower/vulkan/spirv/shader.h"

typedef struct smi_pipeline {
    sm_hash key; /* of its SPIR-V */
    VkPipeline handle;
    size_t bytes; /* of host memory, by estimate */
    size_t users;
    struct smi_pipeline *prev, *next; /* among the idle ones */
    UT_hash_handle hh;
} smi_pipeline;

/* Any thread may use it. */
typedef struct {
    smi_gpu *gpu;
    pthread_mutex_t lock;
    VkPipelineLayout layout;
    VkPipelineCache cache; /* none if the disk cache is off */
    smi_disk_cache disk;
    smi_pipeline *table, *idle;
    size_t idle_bytes, most_idle_bytes;
    size_t made_count, saved_count; /* since the cache started, and that number at its last save */
    size_t saved_bytes;
} smi_pipelines;

/* It must be ended even if this fails. A zeroed one may be. */
sm_status smi_pipelines_begin(smi_pipelines *pipelines, smi_gpu *gpu);
void smi_pipelines_end(smi_pipelines *pipelines);

/* Adds the pipeline's size to `bytes`, if it had no user. */
sm_status smi_pipelines_acquire(smi_pipelines *pipelines, const smi_stage *stage,
                                smi_pipeline **pipeline, size_t *bytes);
void smi_pipelines_release(smi_pipelines *pipelines, smi_pipeline *pipeline); /* ignores NULL */

void smi_commands_dispatch(const smi_pipelines *pipelines, VkCommandBuffer commands,
                           const smi_pipeline *pipeline, smi_push_constants pushed,
                           uint32_t groups);

/* Saves the cache if it has grown enough, for a process that never closes its device. */
void smi_pipelines_checkpoint(smi_pipelines *pipelines);

#endif
