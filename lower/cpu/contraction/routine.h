/* What the routines of all contractions share: an epilogue, scratch memory, and a way to run on
 * the thread pool. */
#ifndef SMI_LOWER_CPU_CONTRACTION_ROUTINE_H
#define SMI_LOWER_CPU_CONTRACTION_ROUTINE_H

#include "lower/cpu/contraction/gemm.h"

/* The first member of a routine's state. Scratch holds the shared bytes, and then for each thread
 * the epilogue's bytes and its own. */
typedef struct {
    const smi_kernel *kernel;
    smi_epilogue *epilogue; /* NULL for an opaque kernel */
    size_t shared_bytes, epilogue_bytes, thread_bytes;
} smi_contraction;

/* One thread's view of a run. */
typedef struct {
    const void *state;
    const smi_cpu_frame *frame;
    void *destination; /* of the whole result, or NULL if blocks must go to the epilogue */
    char *shared, *own;
} smi_worker;

/* Makes `routine` of a copy of `state`, which begins with an smi_contraction whose `shared_bytes`
 * and `thread_bytes` are set. */
sm_status smi_contraction_prepare(const smi_kernel *kernel, const smi_cpu_target *target,
                                  const void *state, size_t state_bytes,
                                  void (*run)(const void *, const smi_cpu_frame *),
                                  smi_cpu_routine *routine);

/* Runs units 0 to count - 1 on the pool, batching those of little work, in multiply-adds. */
void smi_contraction_spread(const void *state, const smi_cpu_frame *frame, int64_t count,
                            int64_t unit_work, void (*unit)(const smi_worker *, int64_t));

/* Adds to `sums` each of `count` consecutive slices of the same length, in order, on the pool. */
void smi_add_slices(const smi_product_kernels *kernels, void *sums, const void *slices,
                    int64_t count, int64_t length);

/* Hands a finished block of the result to the epilogue. */
void smi_contraction_deliver(const smi_worker *worker, const smi_block *block);

#endif
