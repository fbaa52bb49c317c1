/* A kernel made ready to run on the CPU. Each family of kernels has a function that prepares one.
 */
#ifndef SMI_LOWER_CPU_ROUTINE_H
#define SMI_LOWER_CPU_ROUTINE_H

#include "lower/math/isa.h"
#include "lower/plan/plan.h"

typedef struct {
    smi_isa isa;
    int thread_count; /* may steer how work is split, never a result */
} smi_cpu_target;

/* What one run of one kernel works with. */
typedef struct {
    void *const *arguments;  /* the address of each of the command's slots */
    const uint64_t *scalars; /* the value of each of its scalars */
    char *scratch;           /* as many bytes as the routine asked for, aligned to SMI_ALIGNMENT */
    sm_execution *execution;
    const uint32_t *nodes; /* the command's */
} smi_cpu_frame;

/* Reports an index out of range at one of the command's nodes. */
static inline void smi_cpu_report_index(const smi_cpu_frame *frame, size_t node) {
    sm_execution_report_index(frame->execution, frame->nodes[node]);
}

typedef struct smi_native_site smi_native_site;

typedef struct {
    /* Cannot fail and allocates nothing, unless it is a custom op's. It spreads its own work over
     * the thread pool, and may be called on a thread with a small stack. */
    void (*run)(const void *state, const smi_cpu_frame *frame);
    void (*destroy)(void *state);
    void *state;
    size_t scratch_bytes;  /* for all threads together */
    smi_native_site *site; /* the loop in it that can become native, or NULL */
} smi_cpu_routine;

/* The routine may borrow `kernel`. It serves every command that runs that kernel. */
typedef sm_status smi_cpu_prepare(const smi_kernel *kernel, const smi_cpu_target *target,
                                  smi_cpu_routine *routine);

smi_cpu_prepare smi_cpu_prepare_loop;
smi_cpu_prepare smi_cpu_prepare_scatter;
smi_cpu_prepare smi_cpu_prepare_scan;
smi_cpu_prepare smi_cpu_prepare_sort; /* argsort and top_k */
smi_cpu_prepare smi_cpu_prepare_custom;
smi_cpu_prepare smi_cpu_prepare_matmul;      /* any dtype */
smi_cpu_prepare smi_cpu_prepare_convolution; /* all three ops, in f32 */
smi_cpu_prepare smi_cpu_prepare_attention;   /* all four ops, in f32 */

#endif
