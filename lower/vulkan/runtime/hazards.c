/* The hazard checker. The validation layer cannot see what kernels do through device addresses, and
 * a software driver gives right answers with no barriers at all. */
#include "lower/vulkan/runtime/program.h"

static bool overlap(const smi_binding *a, const smi_binding *b) {
    uint64_t a_start = smi_range_address(a->memory) + a->offset;
    uint64_t b_start = smi_range_address(b->memory) + b->offset;
    return a_start < b_start + b->bytes && b_start < a_start + a->bytes;
}

/* Whether two steps of different stages conflict. Each may touch every buffer of its command. */
static bool conflict(const smi_vulkan_program *program, const smi_step *first,
                     const smi_step *second, const smi_binding *slots) {
    if (smi_step_is_idle(program, first, slots) || smi_step_is_idle(program, second, slots))
        return false;
    const smi_command *a = &program->plan->commands[first->command];
    const smi_command *b = &program->plan->commands[second->command];
    for (const smi_argument *x = a->arguments; x < a->arguments + a->argument_count; x++)
        for (const smi_argument *y = b->arguments; y < b->arguments + b->argument_count; y++)
            if ((x->writes || y->writes) && overlap(&slots[x->slot], &slots[y->slot]))
                return true;
    return program->starts[first->command].uses_scratch &&
           program->starts[second->command].uses_scratch;
}

sm_status smi_vulkan_check_hazards(const smi_vulkan_program *program, const smi_binding *slots) {
    const smi_step *steps = program->steps.items;
    size_t first = 0;
    for (size_t later = 0; later < program->steps.count; later++) {
        first = steps[later].waits ? later : first;
        for (size_t earlier = first; earlier < later; earlier++) {
            bool is_one_stage = steps[earlier].command == steps[later].command &&
                                steps[earlier].first_entry == steps[later].first_entry;
            if (!is_one_stage && conflict(program, &steps[earlier], &steps[later], slots))
                return smi_fail(SM_ERROR_INTERNAL,
                                "steps %zu and %zu touch the same memory with no barrier between",
                                earlier, later);
        }
    }
    return SM_OK;
}
