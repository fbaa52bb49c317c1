/* The lifetimes of a plan's slots, and the freeing of a plan. */
#include "lower/plan/plan.h"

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
    smi_vector_free(&plan->displacements);
    smi_vector_free(&plan->scalars);
    smi_vector_free(&plan->nodes);
    smi_vector_free(&plan->dependencies);
    smi_free(plan->commands);
    smi_free(plan->slots);
    smi_free(plan);
}
