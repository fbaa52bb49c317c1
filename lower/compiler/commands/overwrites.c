/* A store can overwrite an operand if each element is read only by the point that writes it. */
#include "lower/compiler/commands/overwrites.h"

#include <string.h>

/* A kernel's pairs grow with the square of its arguments, so they are capped. An optimizer's
 * update has about a dozen. */
enum { MAX_PAIRS = 256 };

/* Marks the instructions whose value is needed all along a row. */
static void find_spreading(const smi_loop *loop, bool *spreads) {
    memset(spreads, 0, loop->instruction_count * sizeof *spreads);
    for (uint32_t i = loop->instruction_count; i-- > 0;) {
        const smi_instruction *instruction = &loop->instructions[i];
        if (spreads[i] || instruction->kind == SMI_LOOP_REDUCE ||
            (instruction->varies & loop->row_axes))
            for (int k = 0; k < instruction->operand_count; k++)
                spreads[instruction->operands[k]] = true;
    }
}

/* Finds, for each argument, the one load through which it is read; or NULL if it is read in any
 * other way too, or if several points need the same element. */
static void find_sole_loads(const smi_command *command, const bool *spreads,
                            const smi_instruction **loads) {
    const smi_kernel *kernel = command->kernel;
    const smi_loop *loop = &kernel->loop;
    for (uint32_t argument = 0; argument < command->argument_count; argument++)
        loads[argument] = NULL;
    for (uint32_t i = 0; i < loop->instruction_count; i++)
        if (loop->instructions[i].kind == SMI_LOOP_LOAD)
            loads[loop->instructions[i].argument] = &loop->instructions[i];
    for (uint32_t i = 0; i < loop->instruction_count; i++) {
        const smi_instruction *read = &loop->instructions[i];
        if (read->kind != SMI_LOOP_LOAD && read->kind != SMI_LOOP_GATHER)
            continue;
        smi_axes invariant = ((1U << loop->rank) - 1) & ~read->varies;
        bool once_a_row =
            kernel->kind == SMI_KERNEL_LOOP && invariant == loop->row_axes && !spreads[i];
        if (loads[read->argument] != read || (invariant && !once_a_row))
            loads[read->argument] = NULL;
    }
    for (int i = 0; i < kernel->operand_count; i++)
        loads[kernel->operands[i].argument] = NULL;
    for (uint32_t i = 0; i < kernel->window_count; i++) {
        const smi_window *window = &kernel->windows[i];
        loads[window->argument] = NULL;
        for (int k = 0; k < window->start_count; k++)
            if (!window->starts[k].is_scalar)
                loads[window->starts[k].number] = NULL;
    }
}

sm_status smi_overwrites_find(const smi_plan *plan, const smi_command *command,
                              smi_overwrites *found) {
    const smi_loop *loop = &command->kernel->loop;
    found->pairs.count = 0;
    if (!smi_vector_reserve(&found->pairs, MAX_PAIRS) ||
        !smi_vector_reserve(&found->loads, command->argument_count) ||
        !smi_vector_reserve(&found->spreads, loop->instruction_count))
        return SM_ERROR_MEMORY;
    if (command->kernel->kind == SMI_KERNEL_COPY)
        found->pairs.items[found->pairs.count++] = (smi_overwrite){0, 1};
    if (loop->instruction_count == 0)
        return SM_OK;
    find_spreading(loop, found->spreads.items);
    find_sole_loads(command, found->spreads.items, found->loads.items);
    for (uint32_t i = 0; i < loop->instruction_count; i++) {
        const smi_instruction *store = &loop->instructions[i];
        if (store->kind != SMI_LOOP_STORE || store->window != SMI_NO_WINDOW)
            continue;
        size_t bytes = plan->slots[command->arguments[store->argument].slot].bytes;
        for (uint32_t read = 0; read < command->argument_count; read++) {
            const smi_instruction *load = found->loads.items[read];
            if (load && load->access == store->access &&
                smi_displaced_by(command, load->displacement, load->dtype) ==
                    smi_displaced_by(command, store->displacement, store->dtype) &&
                found->pairs.count < MAX_PAIRS &&
                sm_dtype_size(load->dtype) == sm_dtype_size(store->dtype) &&
                plan->slots[command->arguments[read].slot].bytes == bytes)
                found->pairs.items[found->pairs.count++] = (smi_overwrite){read, store->argument};
        }
    }
    return SM_OK;
}

void smi_overwrites_free(smi_overwrites *found) {
    smi_vector_free(&found->pairs);
    smi_vector_free(&found->loads);
    smi_vector_free(&found->spreads);
}
