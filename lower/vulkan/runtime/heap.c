/* Best fit among the free ranges, which merge with their neighbours. A block goes back to the
 * driver when it is empty, unless it is small and the last. */
#include "lower/vulkan/runtime/heap.h"

#include "base/hash_table.h"

/* A new block is as large as all the others together, within these bounds. */
enum { LEAST_BLOCK_BYTES = 16 << 20, MOST_BLOCK_BYTES = 256 << 20 };

#define MAPPABLE (VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT)
#define READABLE (MAPPABLE | VK_MEMORY_PROPERTY_HOST_CACHED_BIT)

void smi_heap_begin(smi_heap *heap, smi_gpu *gpu, bool is_local) {
    *heap = (smi_heap){gpu, is_local, PTHREAD_MUTEX_INITIALIZER};
}

static bool find_type(const smi_adapter *adapter, uint32_t allowed, VkMemoryPropertyFlags wanted,
                      uint32_t *type) {
    for (*type = 0; *type < adapter->memory.memoryTypeCount; ++*type)
        if ((allowed >> *type & 1U) &&
            (adapter->memory.memoryTypes[*type].propertyFlags & wanted) == wanted)
            return true;
    return false;
}

/* Chooses a memory type, and says whether it is to be mapped. The last choice in each list is
 * one that Vulkan guarantees. */
static bool choose_type(const smi_heap *heap, uint32_t allowed, uint32_t *type) {
    const smi_adapter *adapter = &heap->gpu->adapter;
    if (!heap->is_local)
        return find_type(adapter, allowed, READABLE, type) ||
               find_type(adapter, allowed, MAPPABLE, type);
    if (adapter->properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU &&
        !heap->gpu->is_minimal &&
        find_type(adapter, allowed, READABLE | VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, type))
        return true;
    find_type(adapter, allowed, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, type);
    return false;
}

static bool has_room(const smi_heap *heap, uint32_t type, uint64_t bytes) {
    const VkPhysicalDeviceMemoryProperties *memory = &heap->gpu->adapter.memory;
    uint64_t total = heap->reserved_bytes + bytes;
    return bytes <= memory->memoryHeaps[memory->memoryTypes[type].heapIndex].size &&
           (!heap->is_local || total <= (uint64_t)heap->gpu->memory_mib << 20);
}

static VkResult fill_block(const smi_heap *heap, size_t bytes, smi_heap_block *block) {
    const smi_vulkan_functions *vk = heap->gpu->vk;
    VkDevice device = heap->gpu->device;
    VkBufferCreateInfo buffer = {
        VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = bytes,
        .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                 VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT};
    VkResult result = SMI_VULKAN_MAKE(vk->CreateBuffer, device, &buffer, &block->buffer);
    if (result != VK_SUCCESS)
        return result;
    VkMemoryRequirements needs;
    vk->GetBufferMemoryRequirements(device, block->buffer, &needs);
    VkMemoryAllocateFlagsInfo flags = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                       .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size};
    bool maps = choose_type(heap, needs.memoryTypeBits, &info.memoryTypeIndex);
    if (!has_room(heap, info.memoryTypeIndex, needs.size))
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    result = SMI_VULKAN_MAKE(vk->AllocateMemory, device, &info, &block->memory);
    if (result == VK_SUCCESS)
        result = vk->BindBufferMemory(device, block->buffer, block->memory, 0);
    if (result != VK_SUCCESS)
        return result;
    VkBufferDeviceAddressInfo address = {VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                         .buffer = block->buffer};
    block->address = vk->GetBufferDeviceAddress(device, &address);
    return maps
               ? vk->MapMemory(device, block->memory, 0, VK_WHOLE_SIZE, 0, (void **)&block->mapping)
               : VK_SUCCESS;
}

static void destroy_block(const smi_gpu *gpu, const smi_heap_block *block) {
    if (gpu->is_hung)
        return;
    gpu->vk->DestroyBuffer(gpu->device, block->buffer, NULL);
    gpu->vk->FreeMemory(gpu->device, block->memory, NULL);
}

static sm_status add_block(smi_heap *heap, size_t bytes, smi_range **added) {
    smi_range *range = smi_allocate_zeroed(1, sizeof *range);
    if (!range)
        return SM_ERROR_MEMORY;
    VkResult result = fill_block(heap, bytes, &range->block);
    if (result != VK_SUCCESS) {
        destroy_block(heap->gpu, &range->block);
        smi_free(range);
        return smi_fail(SM_ERROR_MEMORY, "out of %s memory for %zu bytes, with %zu taken",
                        heap->is_local ? "device" : "host", bytes, heap->reserved_bytes);
    }
    range->bytes = bytes;
    range->is_free = true;
    DL_APPEND(heap->free_ranges, range);
    heap->block_count++;
    heap->reserved_bytes += bytes;
    *added = range;
    return SM_OK;
}

static void unlist(smi_heap *heap, smi_range *range) {
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a free range is in the list. */
    DL_DELETE(heap->free_ranges, range);
}

static bool is_whole_block(const smi_range *range) {
    return !range->before && !range->after;
}

static void remove_block(smi_heap *heap, smi_range *range) {
    unlist(heap, range);
    destroy_block(heap->gpu, &range->block);
    heap->block_count--;
    heap->reserved_bytes -= range->bytes;
    smi_free(range);
}

static sm_status find_room(smi_heap *heap, size_t bytes, smi_range **room) {
    *room = NULL;
    for (smi_range *range = heap->free_ranges; range; range = range->next)
        if (range->bytes >= bytes && (!*room || range->bytes < (*room)->bytes))
            *room = range;
    if (*room)
        return SM_OK;
    if (heap->free_ranges && is_whole_block(heap->free_ranges))
        remove_block(heap, heap->free_ranges);
    size_t usual = SMI_MIN(SMI_MAX(heap->reserved_bytes, LEAST_BLOCK_BYTES), MOST_BLOCK_BYTES);
    if (usual > bytes && add_block(heap, usual, room) == SM_OK)
        return SM_OK;
    return add_block(heap, bytes, room);
}

/* Takes the start of a free range. What is left goes to `*rest`, which is then used up. */
static void take(smi_heap *heap, smi_range *range, size_t bytes, smi_range **rest) {
    unlist(heap, range);
    range->is_free = false;
    if (range->bytes == bytes)
        return;
    smi_range *left = *rest;
    *rest = NULL;
    *left = (smi_range){range->block, range->offset + bytes, range->bytes - bytes, true,
                        range,        range->after};
    if (range->after)
        range->after->before = left;
    range->after = left;
    range->bytes = bytes;
    DL_APPEND(heap->free_ranges, left);
}

sm_status smi_heap_allocate(smi_heap *heap, size_t bytes, smi_range **range) {
    SMI_TRY(smi_gpu_check(heap->gpu, VK_SUCCESS, "allocate memory"));
    size_t largest =
        heap->gpu->adapter.largest_allocation / SMI_RANGE_ALIGNMENT * SMI_RANGE_ALIGNMENT;
    if (bytes > largest)
        return smi_fail(SM_ERROR_MEMORY,
                        "out of device memory for %zu bytes: it allocates at most %zu at once",
                        bytes, largest);
    bytes = smi_round_up(bytes, SMI_RANGE_ALIGNMENT);
    smi_range *rest = smi_allocate(1, sizeof *rest);
    if (!rest)
        return SM_ERROR_MEMORY;
    pthread_mutex_lock(&heap->lock);
    sm_status status = find_room(heap, bytes, range);
    if (status == SM_OK)
        take(heap, *range, bytes, &rest);
    pthread_mutex_unlock(&heap->lock);
    smi_free(rest);
    return status;
}

static void absorb_next(smi_heap *heap, smi_range *range) {
    smi_range *next = range->after;
    unlist(heap, next);
    range->bytes += next->bytes;
    range->after = next->after;
    if (next->after)
        next->after->before = range;
    smi_free(next);
}

void smi_heap_release(smi_heap *heap, smi_range *range) {
    if (!range)
        return;
    pthread_mutex_lock(&heap->lock);
    range->is_free = true;
    DL_APPEND(heap->free_ranges, range);
    if (range->after && range->after->is_free)
        absorb_next(heap, range);
    if (range->before && range->before->is_free)
        absorb_next(heap, range = range->before);
    if (is_whole_block(range) && (heap->block_count > 1 || range->bytes > LEAST_BLOCK_BYTES))
        remove_block(heap, range);
    pthread_mutex_unlock(&heap->lock);
}

void smi_heap_end(smi_heap *heap) {
    if (heap->free_ranges)
        remove_block(heap, heap->free_ranges);
}

void smi_commands_copy(const smi_gpu *gpu, VkCommandBuffer commands, const smi_range *to,
                       size_t to_offset, const smi_range *from, size_t from_offset, size_t bytes) {
    VkBufferCopy region = {from->offset + from_offset, to->offset + to_offset, bytes};
    gpu->vk->CmdCopyBuffer(commands, from->block.buffer, to->block.buffer, 1, &region);
}
