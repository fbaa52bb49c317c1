/* Lowering from end to end, and a plan's own bookkeeping. */
#include "lower/compiler/plan.h"

#include "lower/compiler/check/check.h"
#include "lower/compiler/commands/passes.h"
#include "lower/compiler/fusion/fuse.h"
#include "lower/compiler/kernel_table.h"
#include "lower/compiler/passes/simplify.h"

static sm_status lower_into(const smi_graph *graph, const smi_lower_options *options,
                            sm_compilation *compilation, smi_plan *plan) {
    smi_graph *simplified = NULL;
    SMI_TRY(smi_simplify(graph, &simplified));
    sm_status status = smi_fuse(simplified, options->max_arguments, plan);
    smi_graph_release(simplified);
    SMI_TRY(status);
    SMI_TRY(smi_plan_schedule(plan));
    SMI_TRY(smi_plan_merge_slots(plan));
    smi_plan_close_kernels(plan);
    SMI_TRY(smi_plan_pack(plan, options->alignment ? options->alignment : SMI_ALIGNMENT));
    SMI_TRY(smi_plan_share(plan, compilation));
    SMI_TRY(smi_plan_order(plan, compilation));
    SMI_TRY(smi_plan_check(plan, compilation));
    sm_compilation_set_workspace(compilation, plan->workspace_bytes);
    return smi_plan_describe(plan, graph, compilation);
}

sm_status smi_lower(const smi_graph *graph, const smi_lower_options *options,
                    sm_compilation *compilation, smi_plan **plan) {
    *plan = smi_allocate_zeroed(1, sizeof **plan);
    sm_status status = *plan ? lower_into(graph, options, compilation, *plan) : SM_ERROR_MEMORY;
    if (status != SM_OK) {
        smi_plan_free(*plan);
        *plan = NULL;
    }
    return status;
}

smi_lifetime *smi_plan_lifetimes(const smi_plan *plan) {
    smi_lifetime *lifetimes = smi_allocate(plan->slot_count, sizeof *lifetimes);
    if (!lifetimes)
        return NULL;
    for (uint32_t slot = 0; slot < plan->slot_count; slot++)
        lifetimes[slot] = (smi_lifetime){SMI_NO_COMMAND, 0};
    for (uint32_t number = 0; number < plan->command_count; number++) {
        const smi_command *command = &plan->commands[number];
        for (uint32_t i = 0; i < command->argument_count; i++) {
            smi_lifetime *lifetime = &lifetimes[command->arguments[i].slot];
            *lifetime = (smi_lifetime){SMI_MIN(lifetime->first, number), number};
        }
    }
    return lifetimes;
}

void smi_plan_free(smi_plan *plan) {
    if (!plan)
        return;
    for (size_t i = 0; i < plan->kernels.count; i++)
        smi_free(plan->kernels.items[i]);
    smi_vector_free(&plan->kernels);
    smi_index_table_free(&plan->known_kernels);
    smi_vector_free(&plan->arguments);
    smi_vector_free(&plan->scalars);
    smi_vector_free(&plan->nodes);
    smi_vector_free(&plan->dependencies);
    smi_free(plan->commands);
    smi_free(plan->slots);
    smi_free(plan);
}
