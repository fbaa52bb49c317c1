/* The host allocator, over the C library's. */
#include "base/memory.h"

#include "base/error.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { HUGE_PAGE_BYTES = 2 << 20 };

static bool (*_Atomic gate)(size_t bytes);

void smi_memory_set_gate(bool (*allow)(size_t bytes)) {
    gate = allow;
}

/* The bytes to ask the system for, or 0 if the request is refused. */
static size_t admit(size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX)
        return 0;
    bool (*allow)(size_t) = atomic_load_explicit(&gate, memory_order_relaxed);
    return allow && !allow(bytes) ? 0 : SMI_MAX(bytes, 1);
}

static void *checked(void *memory, size_t count, size_t size) {
    if (SMI_UNLIKELY(!memory))
        smi_error_set("out of host memory, asking for %.0f bytes", (double)count * (double)size);
    return memory;
}

void *smi_allocate(size_t count, size_t size) {
    size_t bytes = admit(count, size);
    return checked(bytes ? malloc(bytes) : NULL, count, size);
}

void *smi_allocate_zeroed(size_t count, size_t size) {
    size_t bytes = admit(count, size);
    return checked(bytes ? calloc(1, bytes) : NULL, count, size);
}

/* One fault then maps what would take 512, and a strided walk stays within the TLB. Only the pages
 * that lie wholly inside are asked for, so the process holds no more than it did. */
static void ask_for_huge_pages(char *memory, size_t bytes) {
#ifdef MADV_HUGEPAGE
    size_t skipped = (0 - (uintptr_t)memory) % HUGE_PAGE_BYTES;
    if (bytes >= skipped + HUGE_PAGE_BYTES)
        madvise(memory + skipped, (bytes - skipped) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES,
                MADV_HUGEPAGE);
#else
    (void)memory, (void)bytes;
#endif
}

void *smi_allocate_aligned(size_t bytes) {
    size_t admitted = admit(bytes, 1);
    void *memory = NULL;
    if (admitted && posix_memalign(&memory, SMI_ALIGNMENT, admitted) != 0)
        memory = NULL;
    if (memory)
        ask_for_huge_pages(memory, admitted);
    return checked(memory, bytes, 1);
}

void *smi_reallocate(void *memory, size_t count, size_t size) {
    size_t bytes = admit(count, size);
    return checked(bytes ? realloc(memory, bytes) : NULL, count, size);
}

char *smi_duplicate_string(const char *text) {
    size_t bytes = strlen(text) + 1;
    char *copy = smi_allocate(bytes, 1);
    return copy ? memcpy(copy, text, bytes) : NULL;
}

void smi_free(void *memory) {
    free(memory);
}
