/* Checks a finished plan against what plan.h and loop.h promise, by reasoning that it shares with
 * none of the passes. A fault is SM_ERROR_INTERNAL. */
#ifndef SMI_LOWER_COMPILER_CHECK_CHECK_H
#define SMI_LOWER_COMPILER_CHECK_CHECK_H

#include "lower/plan/plan.h"

/* Returns from the calling function unless `condition` holds. */
#define SMI_CHECK(condition, fault)                                                                \
    do {                                                                                           \
        if (SMI_UNLIKELY(!(condition)))                                                            \
            return smi_fail(SM_ERROR_INTERNAL, "%s", fault);                                       \
    } while (0)

/* The whole plan, with the sharings that `compilation` was told of. */
sm_status smi_plan_check(const smi_plan *plan, const sm_compilation *compilation);

/* One command's kernel. Its arguments must be slots of the plan. */
sm_status smi_kernel_check(const smi_plan *plan, const smi_command *command,
                           const smi_graph *graph);

/* That a valid command is right if what it reads as one argument is what it writes as another. */
sm_status smi_kernel_check_in_place(const smi_command *command, uint32_t read, uint32_t written);

#endif
