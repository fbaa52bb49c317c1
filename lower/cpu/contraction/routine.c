/* Creates and destroys a contraction's routine, and runs its units on the thread pool. */
#include "lower/cpu/contraction/routine.h"

#include "base/error.h"
#include "base/thread_pool.h"

#include <string.h>

enum {
    /* About two microseconds of work. A second thread gains nothing on less. */
    LEAST_TASK_WORK = 96 * 1024,
    /* Sums that stay in the L1 cache while every slice is added to them. */
    ADDED_ELEMENTS = 4096,
};

static void destroy(void *state) {
    smi_epilogue_free(((smi_contraction *)state)->epilogue);
    smi_free(state);
}

sm_status smi_contraction_prepare(const smi_kernel *kernel, const smi_cpu_target *target,
                                  const void *state, size_t state_bytes,
                                  void (*run)(const void *, const smi_cpu_frame *),
                                  smi_cpu_routine *routine) {
    smi_contraction *copy = smi_allocate(1, state_bytes);
    if (!copy)
        return SM_ERROR_MEMORY;
    memcpy(copy, state, state_bytes);
    copy->kernel = kernel;
    if (kernel->kind == SMI_KERNEL_CONTRACTION) {
        sm_status status = smi_epilogue_create(kernel, target, &copy->epilogue);
        if (status != SM_OK) {
            smi_free(copy);
            return status;
        }
        copy->epilogue_bytes = smi_epilogue_scratch_bytes(copy->epilogue);
    }
    size_t each = copy->epilogue_bytes + copy->thread_bytes;
    *routine = (smi_cpu_routine){
        .run = run,
        .destroy = destroy,
        .state = copy,
        .scratch_bytes = copy->shared_bytes + each * (size_t)target->thread_count,
        .site = copy->epilogue ? smi_epilogue_site(copy->epilogue) : NULL,
    };
    return SM_OK;
}

typedef struct {
    smi_worker worker;
    void (*unit)(const smi_worker *, int64_t);
    int64_t unit_count, units_per_task;
} spread;

static void run_task(void *context, int64_t task, int thread) {
    const spread *job = context;
    smi_worker worker = job->worker;
    const smi_contraction *contraction = worker.state;
    worker.own = worker.shared + contraction->shared_bytes + contraction->epilogue_bytes +
                 (size_t)thread * (contraction->epilogue_bytes + contraction->thread_bytes);
    int64_t end = SMI_MIN((task + 1) * job->units_per_task, job->unit_count);
    for (int64_t unit = task * job->units_per_task; unit < end; unit++)
        job->unit(&worker, unit);
}

void smi_contraction_spread(const void *state, const smi_cpu_frame *frame, int64_t count,
                            int64_t unit_work, void (*unit)(const smi_worker *, int64_t)) {
    const smi_contraction *contraction = state;
    spread job = {
        .worker = {.state = state, .frame = frame, .shared = frame->scratch},
        .unit = unit,
        .unit_count = count,
        .units_per_task = smi_divide_up(LEAST_TASK_WORK, unit_work),
    };
    job.worker.destination = contraction->epilogue
                                 ? smi_epilogue_destination(contraction->epilogue, frame)
                                 : (void *)smi_operand_data(contraction->kernel->results, frame);
    smi_parallel_for(smi_divide_up(count, job.units_per_task), run_task, &job);
}

typedef struct {
    const smi_product_kernels *kernels;
    char *sums;
    const char *slices;
    int64_t count, length;
} addition;

static void add_part(void *context, int64_t part, int thread) {
    (void)thread;
    const addition *job = context;
    int64_t size = job->kernels->element_size, first = part * ADDED_ELEMENTS;
    for (int64_t slice = 0; slice < job->count; slice++)
        job->kernels->add(job->sums + first * size,
                          job->slices + (slice * job->length + first) * size,
                          SMI_MIN(ADDED_ELEMENTS, job->length - first));
}

void smi_add_slices(const smi_product_kernels *kernels, void *sums, const void *slices,
                    int64_t count, int64_t length) {
    if (count > 0)
        smi_parallel_for(smi_divide_up(length, ADDED_ELEMENTS), add_part,
                         &(addition){kernels, sums, slices, count, length});
}

void smi_contraction_deliver(const smi_worker *worker, const smi_block *block) {
    const smi_contraction *contraction = worker->state;
    smi_epilogue_run(contraction->epilogue, worker->frame,
                     worker->own - contraction->epilogue_bytes, block);
}
