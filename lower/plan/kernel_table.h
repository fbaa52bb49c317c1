/* A plan's kernels, each held once however many commands run it. */
#ifndef SMI_LOWER_PLAN_KERNEL_TABLE_H
#define SMI_LOWER_PLAN_KERNEL_TABLE_H

#include "lower/plan/plan.h"

/* A copy of a kernel and its arrays in one allocation, for smi_free; NULL if memory runs out. */
smi_kernel *smi_kernel_copy(const smi_kernel *kernel);

/* Points a command at the plan's kernel that equals `draft`, which is copied if there is none. */
sm_status smi_plan_set_kernel(smi_plan *plan, smi_command *command, const smi_kernel *draft);

/* Frees the kernels that no command runs, and numbers the others. None can be set afterwards. */
void smi_plan_close_kernels(smi_plan *plan);

#endif
