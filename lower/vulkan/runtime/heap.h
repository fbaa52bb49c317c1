/* Memory of one kind, cut from large blocks, since a device may allow only 4,096 allocations. */
#ifndef SMI_LOWER_VULKAN_RUNTIME_HEAP_H
#define SMI_LOWER_VULKAN_RUNTIME_HEAP_H

#include "lower/vulkan/runtime/gpu.h"

/* The alignment of every range. It is the most that a device may require of a buffer offset. */
enum { SMI_RANGE_ALIGNMENT = 256 };

/* One allocation, with a buffer over all of it. */
typedef struct {
    VkDeviceMemory memory;
    VkBuffer buffer;
    VkDeviceAddress address;
    char *mapping; /* NULL unless the host can see it */
} smi_heap_block;

typedef struct smi_range {
    smi_heap_block block;
    size_t offset, bytes;
    bool is_free;
    struct smi_range *before, *after; /* its neighbours in the block */
    struct smi_range *prev, *next;    /* among the free ones */
} smi_range;

/* Any thread may use it. */
typedef struct {
    smi_gpu *gpu;
    bool is_local; /* to the device; otherwise the host can see it */
    pthread_mutex_t lock;
    smi_range *free_ranges;
    size_t block_count, reserved_bytes;
} smi_heap;

void smi_heap_begin(smi_heap *heap, smi_gpu *gpu, bool is_local);
void smi_heap_end(smi_heap *heap); /* after every range has been released */

sm_status smi_heap_allocate(smi_heap *heap, size_t bytes, smi_range **range);
void smi_heap_release(smi_heap *heap, smi_range *range); /* ignores NULL */

static inline VkDeviceAddress smi_range_address(const smi_range *range) {
    return range->block.address + range->offset;
}

static inline void *smi_range_mapping(const smi_range *range) {
    return range->block.mapping ? range->block.mapping + range->offset : NULL;
}

void smi_commands_copy(const smi_gpu *gpu, VkCommandBuffer commands, const smi_range *to,
                       size_t to_offset, const smi_range *from, size_t from_offset, size_t bytes);

#endif
