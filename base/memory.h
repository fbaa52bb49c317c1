/* The host allocator. Every allocation of the library goes through it, and any may fail. */
#ifndef SMI_BASE_MEMORY_H
#define SMI_BASE_MEMORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Alignment of tensor data and scratch: a cache line, and the widest vector. */
enum { SMI_ALIGNMENT = 64 };

/* Each returns NULL, with the error message set, if memory runs out or count * size overflows. A
 * request for no bytes succeeds. All are freed by smi_free. */
void *smi_allocate(size_t count, size_t size);
void *smi_allocate_zeroed(size_t count, size_t size);
void *smi_allocate_aligned(size_t bytes);
void *smi_reallocate(void *memory, size_t count, size_t size); /* keeps `memory` on failure */
void *smi_duplicate(const void *items, size_t count, size_t size);
char *smi_duplicate_string(const char *text);
void smi_free(void *memory);

/* Zeroed pages from the system, or NULL as above. They go straight back to it when they are freed,
 * with the same size, so large blocks of ever new sizes leave no holes in the heap. */
void *smi_allocate_pages(size_t bytes);
void smi_free_pages(void *memory, size_t bytes);

/* Measures what one thread allocates and does not free between the two calls, pages apart. That
 * gives the size of whatever was built meanwhile. A meter does not count while an inner one does.
 * Under a meter, large blocks that are freed soon go back to the system, so that the process's peak
 * stays near the meter's. */
typedef struct smi_meter {
    int64_t bytes, peak;
    int64_t untrimmed; /* in the large blocks that were freed since the heap was last trimmed */
    struct smi_meter *outer;
} smi_meter;

void smi_meter_begin(smi_meter *own);
size_t smi_meter_end(smi_meter *own);

#endif
