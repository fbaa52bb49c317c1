/* Windows on the CPU. Each becomes one more argument of its kernel, with an address that is worked
 * out just before the kernel runs. No routine therefore needs to know of them. */
#ifndef SMI_LOWER_CPU_WINDOWS_H
#define SMI_LOWER_CPU_WINDOWS_H

#include "lower/cpu/routine.h"

/* Points the loads, stores and operands that name a window at an argument of its own. Those are
 * numbered after the command's arguments. */
void smi_cpu_number_windows(smi_command *command);

/* Runs a routine whose kernel has windows. `arguments` is the frame's list, with room for them. A
 * window that is out of range needs memory for a copy, and only that can fail. */
sm_status smi_cpu_run_with_windows(const smi_command *command, const smi_cpu_routine *routine,
                                   const smi_cpu_frame *frame, void **arguments);

#endif
