/* The native tier, as the rest of the CPU back end sees it.
 *
 * A site is a loop of a program, in which a native kernel can take the tile executor's place. A
 * background thread watches how often programs run, builds what is hot, and swaps it in. The
 * running thread only counts, and reads one pointer for each site.
 */
#ifndef SMI_LOWER_CPU_NATIVE_SITE_H
#define SMI_LOWER_CPU_NATIVE_SITE_H

#include "lower/cpu/native/call.h"
#include "lower/cpu/tile/program.h"

#include <stdatomic.h>

struct smi_native_site {
    const smi_loop *loop;
    const smi_tile_program *program;
    smi_isa isa;
    double run_seconds; /* an estimate, for the tile executor in one run of the program */
    int64_t commands;   /* that run it */
    /* Set once. The two fields after it can be read when it is. */
    smi_native_entry *_Atomic entry;
    int64_t *numbers;
    bool staged;
    /* The background thread's own. */
    bool written;
    struct smi_native_kernel *kernel;
    int64_t counted_runs;
};

/* The site borrows `loop` and `program`, which is compiled. */
void smi_native_site_init(smi_native_site *site, const smi_loop *loop,
                          const smi_tile_program *program, smi_isa isa);
void smi_native_site_free(smi_native_site *site);

static inline smi_native_entry *smi_native_site_entry(const smi_native_site *site) {
    return atomic_load_explicit(&site->entry, memory_order_acquire);
}

/* A call with all but its ranges. */
static inline smi_native_call smi_native_call_of(const smi_native_site *site,
                                                 const smi_cpu_frame *frame, char *scratch) {
    return (smi_native_call){frame->arguments, frame->scalars, site->numbers, scratch};
}

static inline void smi_native_run(smi_native_entry *entry, smi_native_call *call,
                                  const smi_cpu_frame *frame, smi_range rows, smi_range positions) {
    call->first_row = rows.first;
    call->end_row = rows.first + rows.count;
    call->first_position = positions.first;
    call->end_position = positions.first + positions.count;
    int64_t fault = entry(call);
    if (SMI_UNLIKELY(fault != SMI_NATIVE_NO_FAULT))
        smi_cpu_report_index(frame, (size_t)fault);
}

/* A program's sites. Zeroed, it is empty and not registered. */
typedef struct smi_native_program {
    SMI_VECTOR(smi_native_site *) sites;
    _Atomic int64_t runs;
    int64_t next_notice; /* the number of runs at which the background thread looks again */
    atomic_bool noticed, leaving;
    struct smi_native_program *prev, *next;
} smi_native_program;

/* Each open device holds the tier once. The first acquire reads the environment, and the last
 * release ends any build and unloads the kernels. Programs may be registered only in between. */
sm_status smi_native_acquire(void);
void smi_native_release(void);

/* Adds a site that this many of the program's commands run. False if memory runs out. */
bool smi_native_add_site(smi_native_program *program, smi_native_site *site, int64_t commands);

/* Follows the adding of sites. */
void smi_native_register(smi_native_program *program);

/* Comes before the sites are freed, and frees the list of them. */
void smi_native_unregister(smi_native_program *program);

/* Counts a run, and returns how many of its commands are native. Waits for nothing. */
int64_t smi_native_count_run(smi_native_program *program);

#endif
