/* The allocation functions that meson.build has the linker wrap. The atomics are relaxed, or they
 * would order the threads and hide races from ThreadSanitizer. */
#include "tests/support/heap.h"

#include <errno.h>
#include <malloc.h>
#include <stdatomic.h>
#include <sys/mman.h>

static bool (*_Atomic gate)(size_t bytes);
static _Atomic int64_t blocks, bytes;

void test_set_gate(bool (*allow)(size_t bytes)) {
    gate = allow;
}

int64_t test_heap_blocks(void) {
    return blocks;
}

int64_t test_heap_bytes(void) {
    return bytes;
}

static bool is_granted(size_t size) {
    bool (*allow)(size_t) = atomic_load_explicit(&gate, memory_order_relaxed);
    if (!allow || allow(size))
        return true;
    errno = ENOMEM;
    return false;
}

static void count_block(size_t size, int64_t sign) {
    atomic_fetch_add_explicit(&blocks, sign, memory_order_relaxed);
    atomic_fetch_add_explicit(&bytes, sign * (int64_t)size, memory_order_relaxed);
}

static void *counted(void *memory, int64_t sign) {
    if (memory)
        count_block(malloc_usable_size(memory), sign);
    return memory;
}

WRAP(void *, malloc, size_t size) {
    return is_granted(size) ? counted(__real_malloc(size), 1) : NULL;
}

WRAP(void *, calloc, size_t count, size_t size) {
    return is_granted(count * size) ? counted(__real_calloc(count, size), 1) : NULL;
}

WRAP(void *, realloc, void *memory, size_t size) {
    if (!is_granted(size))
        return NULL;
    void *moved = __real_realloc(counted(memory, -1), size);
    counted(moved ? moved : memory, 1);
    return moved;
}

WRAP(int, posix_memalign, void **memory, size_t alignment, size_t size) {
    int error = is_granted(size) ? __real_posix_memalign(memory, alignment, size) : ENOMEM;
    if (error == 0)
        counted(*memory, 1);
    return error;
}

WRAP(void, free, void *memory) {
    __real_free(counted(memory, -1));
}

WRAP(void *, mmap64, void *address, size_t size, int protection, int flags, int file,
     off_t offset) {
    void *memory = is_granted(size) ? __real_mmap64(address, size, protection, flags, file, offset)
                                    : MAP_FAILED;
    if (memory != MAP_FAILED)
        count_block(size, 1);
    return memory;
}

WRAP(int, munmap, void *memory, size_t size) {
    count_block(size, -1);
    return __real_munmap(memory, size);
}
