/* A bump allocator that is reset as a whole, and grows to its high-water mark, so that a steady
 * pattern of use makes no heap allocation. A zeroed one is empty and ready for use. */
#ifndef SMI_BASE_SCRATCH_H
#define SMI_BASE_SCRATCH_H

#include <stddef.h>

typedef struct {
    char *block;
    size_t capacity, used;
    struct smi_scratch_overflow *overflow; /* what did not fit, until the next reset */
    size_t overflow_bytes;
} smi_scratch;

/* NULL, with the error message set, if memory runs out. `alignment` is a power of two. */
void *smi_scratch_allocate(smi_scratch *scratch, size_t bytes, size_t alignment);

void smi_scratch_reset(smi_scratch *scratch);

/* Takes over a block from smi_allocate_aligned, and keeps the larger. Only after a reset. */
void smi_scratch_adopt(smi_scratch *scratch, void *block, size_t bytes);

void smi_scratch_free(smi_scratch *scratch);

#endif
