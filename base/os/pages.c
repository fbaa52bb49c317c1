/* The size of memory, and pages of it, on Linux. */
#include "base/os.h"
#include "base/os/cgroup.h"

#include <malloc.h>
#include <math.h>
#include <sys/mman.h>
#include <unistd.h>

enum { HUGE_PAGE_BYTES = 2 << 20 };

int64_t smi_os_memory_bytes(void) {
    static _Atomic int64_t known;
    if (known == 0) {
        double physical = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
        known = (int64_t)fmin(physical, smi_cgroup_memory_bytes(""));
    }
    return known;
}

void *smi_os_map(size_t bytes) {
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

void smi_os_unmap(void *memory, size_t bytes) {
    munmap(memory, bytes);
}

size_t smi_os_block_bytes(void *block) {
    return malloc_usable_size(block) + sizeof(size_t);
}

/* Other C libraries have no such call, and give pages back unasked. */
void smi_os_trim_heap(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

/* One fault then maps what would take 512, and a strided walk stays within the TLB. Only the pages
 * that lie wholly inside are asked for, so the process holds no more than it did. */
void smi_os_prefer_huge_pages(void *memory, size_t bytes) {
    size_t skipped = (0 - (uintptr_t)memory) % HUGE_PAGE_BYTES;
    if (bytes >= skipped + HUGE_PAGE_BYTES)
        madvise((char *)memory + skipped, (bytes - skipped) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES,
                MADV_HUGEPAGE);
}
