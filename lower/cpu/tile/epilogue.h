/* Runs a contraction's epilogue on a block of its result, while that block is still in cache. */
#ifndef SMI_LOWER_CPU_TILE_EPILOGUE_H
#define SMI_LOWER_CPU_TILE_EPILOGUE_H

#include "lower/cpu/routine.h"

typedef struct smi_epilogue smi_epilogue;

/* A block of the result, seen as a matrix whose columns are its last axis. */
typedef struct {
    int64_t first_row, row_count, first_column, column_count;
    const void *products; /* the block's first element */
    int64_t row_stride;   /* of `products`, in elements */
} smi_block;

/* The epilogue borrows `kernel`. */
sm_status smi_epilogue_create(const smi_kernel *kernel, const smi_cpu_target *target,
                              smi_epilogue **epilogue);
void smi_epilogue_free(smi_epilogue *epilogue); /* ignores NULL */

/* For each thread; a multiple of SMI_ALIGNMENT. */
size_t smi_epilogue_scratch_bytes(const smi_epilogue *epilogue);

/* NULL for an epilogue that is a plain store. */
smi_native_site *smi_epilogue_site(smi_epilogue *epilogue);

/* Where the whole result lies, row-major, if the epilogue does nothing but store it there, and
 * otherwise NULL. The contraction can then write it directly and skip the epilogue. */
void *smi_epilogue_destination(const smi_epilogue *epilogue, const smi_cpu_frame *frame);

/* Runs on the calling thread, once for each element of the result. */
void smi_epilogue_run(const smi_epilogue *epilogue, const smi_cpu_frame *frame, char *scratch,
                      const smi_block *block);

#endif
