/* Speculative sync: what an early read keeps besides the tensors that were asked for.
 *
 * A read computes inner nodes and would throw them away. Three kinds become extra outputs instead:
 *
 * 1. Those that pending work outside the read's graph uses. That is no guess.
 * 2. Those that an earlier read computed too, where new work has come back to them.
 * 3. Those that the rest of the step went on to use the last time, as a backward pass does.
 *
 * For the third, a read is known by its *fresh* nodes, which no earlier read has computed. They
 * are the same whatever earlier reads kept, so a sequence of reads is learnt in one pass.
 *
 * Everything here needs the device's lock, and cannot fail: without memory, less is kept.
 */
#ifndef SMI_DEVICE_ARENA_TRACE_SPECULATION_H
#define SMI_DEVICE_ARENA_TRACE_SPECULATION_H

#include "base/counters.h"
#include "ir/flatten.h"

/* A read stamps its fresh nodes with consecutive numbers. */
typedef struct {
    uint64_t key; /* a hash of those nodes */
    uint32_t first_stamp, count;
} smi_early_read;

/* A zeroed one is ready for use. */
typedef struct {
    SMI_VECTOR(smi_early_read) reads; /* the latest of this step, oldest first */
    uint32_t last_stamp;
    struct smi_guess *guesses; /* by key */
    size_t guessed_nodes;
    SMI_VECTOR(smi_node *) let_go; /* working state */
} smi_speculation;

void smi_speculation_free(smi_speculation *speculation);

/* These take the graph that the flattener holds, before its nodes get values. The first is for
 * every cut, and notes what it uses of this step's reads. An early read then gets one of the
 * others: it is stamped and given its extra outputs, or only stamped, so that recomputing can be
 * counted. */
void smi_speculation_learn(smi_speculation *speculation, const smi_flattener *flattener,
                           smi_counters *counters);
void smi_speculation_extend(smi_speculation *speculation, smi_flattener *flattener,
                            smi_counters *counters);
smi_early_read smi_speculation_stamp(smi_speculation *speculation, const smi_flattener *flattener);

static inline void smi_speculation_end_step(smi_speculation *speculation) {
    speculation->reads.count = 0;
}

#endif
