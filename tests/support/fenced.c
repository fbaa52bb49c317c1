/* Read-only copies between guard pages. */
#include "tests/support/fenced.h"

#include "base/compiler.h"
#include "base/memory.h"

#include <criterion/criterion.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct {
    size_t page_bytes, inner_bytes; /* of each guard, and of what lies between them */
    size_t offset;                  /* of the copy, from the first guard's start */
} fence;

static fence fence_for(size_t bytes, size_t element_bytes) {
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    bool shifts = bytes % SMI_ALIGNMENT == 0 && __builtin_parityll(bytes);
    size_t to_guard = bytes + (shifts ? element_bytes : 0);
    size_t inner_bytes = smi_round_up(to_guard, page_bytes);
    return (fence){page_bytes, inner_bytes, page_bytes + inner_bytes - to_guard};
}

void *test_fenced_copy(const void *data, size_t bytes, size_t element_bytes) {
    fence at = fence_for(bytes, element_bytes);
    char *start = mmap(NULL, at.inner_bytes + 2 * at.page_bytes, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED ||
        mprotect(start + at.page_bytes, at.inner_bytes, PROT_READ | PROT_WRITE) != 0)
        cr_assert_fail("cannot map %zu bytes", bytes);
    memcpy(start + at.offset, data, bytes);
    if (mprotect(start + at.page_bytes, at.inner_bytes, PROT_READ) != 0)
        cr_assert_fail("cannot protect %zu bytes", bytes);
    return start + at.offset;
}

void test_fenced_free(void *copy, size_t bytes, size_t element_bytes) {
    fence at = fence_for(bytes, element_bytes);
    munmap((char *)copy - at.offset, at.inner_bytes + 2 * at.page_bytes);
}
