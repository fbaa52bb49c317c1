/* Keeps memory busy while tiles are computed.
 *
 * A tile program touches memory in bursts, with long stretches of arithmetic in the cache between
 * them, during which the processor's own prefetcher has nothing to follow. So each step that
 * streams queues a later tile's bytes, and each computing step first asks for a share of them.
 */
#ifndef SMI_LOWER_CPU_TILE_PREFETCH_H
#define SMI_LOWER_CPU_TILE_PREFETCH_H

#include "lower/cpu/tile/program.h"

enum { SMI_PREFETCH_RANGES = 16 };

/* A ring of address ranges. They are integers, since they may lie past a buffer's end. */
typedef struct {
    uint32_t head, tail;
    struct {
        uintptr_t next, end;
    } ranges[SMI_PREFETCH_RANGES];
} smi_prefetcher;

/* Decides which steps stream, and how far ahead and how fast. */
void smi_tile_plan_prefetch(smi_tile_program *program);

static inline void smi_prefetcher_add(smi_prefetcher *self, const char *memory, int64_t offset,
                                      int64_t bytes) {
    if (self->tail - self->head == SMI_PREFETCH_RANGES)
        self->head++; /* the oldest is overdue by now */
    uintptr_t start = (uintptr_t)memory + (uintptr_t)offset;
    self->ranges[self->tail % SMI_PREFETCH_RANGES].next = start;
    self->ranges[self->tail++ % SMI_PREFETCH_RANGES].end = start + (uintptr_t)bytes;
}

static inline void smi_prefetcher_issue(smi_prefetcher *self, int64_t bytes) {
    while (self->head != self->tail && bytes > 0) {
        uintptr_t *next = &self->ranges[self->head % SMI_PREFETCH_RANGES].next;
        uintptr_t end = self->ranges[self->head % SMI_PREFETCH_RANGES].end;
        uintptr_t at = *next, stop = SMI_MIN(end, at + (uintptr_t)bytes);
        bytes -= (int64_t)(stop - at);
        for (; at < stop; at += SMI_ALIGNMENT)
            __builtin_prefetch((const void *)at);
        *next = at;
        self->head += at >= end;
    }
}

#endif
