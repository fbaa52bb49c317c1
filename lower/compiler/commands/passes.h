/* The passes that make a command list of fused kernels, in the order in which they run. Each leaves
 * a plan that can be freed, even if it fails. */
#ifndef SMI_LOWER_COMPILER_COMMANDS_PASSES_H
#define SMI_LOWER_COMPILER_COMMANDS_PASSES_H

#include "lower/plan/plan.h"

static inline bool smi_writes_output(const smi_plan *plan, const smi_command *command) {
    for (uint32_t i = 0; i < command->argument_count; i++)
        if (command->arguments[i].writes &&
            plan->slots[command->arguments[i].slot].space == SMI_SPACE_OUTPUT)
            return true;
    return false;
}

/* Reorders the commands so that intermediates die early and inputs can be updated in place. */
sm_status smi_plan_schedule(smi_plan *plan);

/* Puts a result in the slot of an intermediate that dies where it is made, and drops the copies
 * that then have nothing to do. */
sm_status smi_plan_merge_slots(smi_plan *plan);

/* Sets the offsets of the workspace slots, and the size of the workspace. */
sm_status smi_plan_pack(smi_plan *plan, size_t alignment);

/* Tells `compilation` which outputs may share which inputs' buffers, in the order in which those
 * outputs are first written. */
sm_status smi_plan_share(const smi_plan *plan, sm_compilation *compilation);

/* Sets the dependencies, given the sharings of smi_plan_share. */
sm_status smi_plan_order(smi_plan *plan, const sm_compilation *compilation);

/* Numbers the kernels and describes them to `compilation`. `graph` is the one given to smi_lower.
 */
sm_status smi_plan_describe(smi_plan *plan, const smi_graph *graph, sm_compilation *compilation);

#endif
