/* The routine of a custom op, whose kernel is host code already. */
#include "lower/cpu/routine.h"
#include "lower/plan/host_kernel.h"

static void run(const void *state, const smi_cpu_frame *frame) {
    smi_host_kernel_run(state, frame->arguments, frame->scratch, frame->execution);
}

sm_status smi_cpu_prepare_custom(const smi_kernel *kernel, const smi_cpu_target *target,
                                 smi_cpu_routine *routine) {
    (void)target;
    *routine = (smi_cpu_routine){.run = run,
                                 .state = (void *)kernel,
                                 .scratch_bytes = smi_host_kernel_scratch_bytes(kernel)};
    return SM_OK;
}
