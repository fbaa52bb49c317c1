/* The host allocator, over the C library's. */
#include "base/memory.h"

#include "base/error.h"
#include "base/os.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* The C library cannot reuse the large blocks that growing lists leave behind, since each next
     * one is larger. They go back to the system once they add up to many milliseconds of work. */
    LARGE_BLOCK_BYTES = 256 << 10,
    TRIMMED_BYTES = 8 << 20,
};

static _Thread_local smi_meter *meter;

void smi_meter_begin(smi_meter *own) {
    *own = (smi_meter){.outer = meter};
    meter = own;
}

size_t smi_meter_end(smi_meter *own) {
    meter = own->outer;
    return (size_t)SMI_MAX(own->bytes, 0);
}

/* `sign` is 1 for a block that is gained, and -1 for one that is lost. */
static void *metered(void *block, int64_t sign) {
    if (SMI_UNLIKELY(meter) && block) {
        int64_t bytes = (int64_t)smi_os_block_bytes(block);
        meter->bytes += sign * bytes;
        meter->peak = SMI_MAX(meter->peak, meter->bytes);
        meter->untrimmed += sign < 0 && bytes >= LARGE_BLOCK_BYTES ? bytes : 0;
    }
    return block;
}

static void trim_if_due(void) {
    if (SMI_UNLIKELY(meter) && meter->untrimmed >= TRIMMED_BYTES) {
        meter->untrimmed = 0;
        smi_os_trim_heap();
    }
}

/* The bytes to ask the system for, or 0 if no object can be that large. */
static size_t admit(size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX)
        return 0;
    return SMI_MAX(bytes, 1);
}

static void *checked(void *memory, size_t count, size_t size) {
    if (SMI_UNLIKELY(!memory))
        smi_error_set("out of host memory, asking for %.0f bytes", (double)count * (double)size);
    return memory;
}

void *smi_allocate(size_t count, size_t size) {
    size_t bytes = admit(count, size);
    return checked(bytes ? metered(malloc(bytes), 1) : NULL, count, size);
}

void *smi_allocate_zeroed(size_t count, size_t size) {
    size_t bytes = admit(count, size);
    return checked(bytes ? metered(calloc(1, bytes), 1) : NULL, count, size);
}

void *smi_allocate_aligned(size_t bytes) {
    size_t admitted = admit(bytes, 1);
    void *memory = NULL;
    if (admitted && posix_memalign(&memory, SMI_ALIGNMENT, admitted) != 0)
        memory = NULL;
    if (memory)
        smi_os_prefer_huge_pages(memory, admitted);
    return checked(metered(memory, 1), bytes, 1);
}

void *smi_reallocate(void *memory, size_t count, size_t size) {
    size_t bytes = admit(count, size);
    if (bytes == 0)
        return checked(NULL, count, size);
    void *moved = realloc(metered(memory, -1), bytes);
    metered(moved ? moved : memory, 1);
    trim_if_due();
    return checked(moved, count, size);
}

void *smi_duplicate(const void *items, size_t count, size_t size) {
    void *copy = smi_allocate(count, size);
    return copy && count ? memcpy(copy, items, count * size) : copy;
}

char *smi_duplicate_string(const char *text) {
    return smi_duplicate(text, strlen(text) + 1, 1);
}

void smi_free(void *memory) {
    free(metered(memory, -1));
    trim_if_due();
}

void *smi_allocate_pages(size_t bytes) {
    size_t admitted = admit(bytes, 1);
    void *memory = admitted ? smi_os_map(admitted) : NULL;
    if (memory)
        smi_os_prefer_huge_pages(memory, admitted);
    return checked(memory, bytes, 1);
}

void smi_free_pages(void *memory, size_t bytes) {
    if (memory)
        smi_os_unmap(memory, SMI_MAX(bytes, 1));
}
