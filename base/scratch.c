/* The bump allocator. What does not fit the block gets memory of its own, and the next reset
 * replaces the block by one that would have held it all. */
#include "base/scratch.h"

#include "base/error.h"
#include "base/memory.h"

struct smi_scratch_overflow {
    struct smi_scratch_overflow *next;
};

static size_t padding(const void *address, size_t alignment) {
    return (0 - (uintptr_t)address) & (alignment - 1);
}

void *smi_scratch_allocate(smi_scratch *scratch, size_t bytes, size_t alignment) {
    if (bytes > PTRDIFF_MAX / 2 || alignment > PTRDIFF_MAX / 2) {
        smi_error_set("out of host memory, asking for %zu bytes", bytes);
        return NULL;
    }
    if (scratch->block) {
        size_t start = scratch->used + padding(scratch->block + scratch->used, alignment);
        if (start + bytes <= scratch->capacity) {
            scratch->used = start + bytes;
            return scratch->block + start;
        }
    }
    struct smi_scratch_overflow *overflow = smi_allocate(sizeof *overflow + alignment + bytes, 1);
    if (!overflow)
        return NULL;
    overflow->next = scratch->overflow;
    scratch->overflow = overflow;
    scratch->overflow_bytes += alignment + bytes;
    return (char *)(overflow + 1) + padding(overflow + 1, alignment);
}

static void free_overflow(smi_scratch *scratch) {
    while (scratch->overflow) {
        struct smi_scratch_overflow *next = scratch->overflow->next;
        smi_free(scratch->overflow);
        scratch->overflow = next;
    }
}

void smi_scratch_reset(smi_scratch *scratch) {
    size_t wanted = scratch->overflow ? scratch->capacity + scratch->overflow_bytes : 0;
    free_overflow(scratch);
    scratch->used = scratch->overflow_bytes = 0;
    void *block = wanted ? smi_allocate_aligned(wanted) : NULL;
    if (block)
        smi_scratch_adopt(scratch, block, wanted);
}

void smi_scratch_adopt(smi_scratch *scratch, void *block, size_t bytes) {
    if (bytes <= scratch->capacity) {
        smi_free(block);
        return;
    }
    smi_free(scratch->block);
    scratch->block = block;
    scratch->capacity = bytes;
}

void smi_scratch_free(smi_scratch *scratch) {
    free_overflow(scratch);
    smi_free(scratch->block);
    *scratch = (smi_scratch){0};
}
