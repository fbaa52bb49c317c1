/* A plan's kernel of a custom op, run on host memory. */
#ifndef SMI_LOWER_PLAN_HOST_KERNEL_H
#define SMI_LOWER_PLAN_HOST_KERNEL_H

#include "lower/plan/plan.h"

size_t smi_host_kernel_scratch_bytes(const smi_kernel *kernel);

/* `arguments` are the command's slots. Leaves a failure in the execution's status. */
void smi_host_kernel_run(const smi_kernel *kernel, void *const *arguments, void *scratch,
                         sm_execution *execution);

#endif
