/* The steps of a recurrent net, or the updates of many parameters, are a few kernels over and over.
 * Kernels are compared by their bytes, so that no field can be overlooked. */
#include "lower/plan/kernel_table.h"

#include <string.h>
#include <xxhash.h>

enum { INSTRUCTIONS, ACCESSES, OPERANDS, RESULTS, WINDOWS, ARRAY_COUNT };

/* All that tells one kernel from another. */
typedef struct {
    smi_kernel fields; /* without the pointers, and without what the table fills in */
    const void *arrays[ARRAY_COUNT];
    size_t bytes[ARRAY_COUNT];
} contents;

static void find_contents(const smi_kernel *kernel, contents *found) {
    const smi_loop *loop = &kernel->loop;
    *found = (contents){
        *kernel,
        {loop->instructions, loop->accesses, kernel->operands, kernel->results, kernel->windows},
        {loop->instruction_count * sizeof *loop->instructions,
         loop->access_count * sizeof *loop->accesses,
         (size_t)kernel->operand_count * sizeof *kernel->operands,
         (size_t)kernel->result_count * sizeof *kernel->results,
         kernel->window_count * sizeof *kernel->windows}};
    smi_kernel *fields = &found->fields;
    fields->loop.instructions = NULL;
    fields->loop.accesses = NULL;
    fields->operands = fields->results = NULL;
    fields->windows = NULL;
    fields->number = fields->command_count = 0;
}

static uint32_t hash_of(const contents *own) {
    uint64_t hash = XXH3_64bits(&own->fields, sizeof own->fields);
    for (int i = 0; i < ARRAY_COUNT; i++)
        if (own->bytes[i] > 0)
            hash = smi_hash_mix((uint32_t)hash, XXH3_64bits(own->arrays[i], own->bytes[i]));
    return (uint32_t)hash;
}

static bool has_contents(const smi_kernel *kernel, const contents *wanted) {
    contents own;
    find_contents(kernel, &own);
    if (memcmp(&own.fields, &wanted->fields, sizeof own.fields) != 0)
        return false;
    for (int i = 0; i < ARRAY_COUNT; i++)
        if (own.bytes[i] > 0 && memcmp(own.arrays[i], wanted->arrays[i], own.bytes[i]) != 0)
            return false;
    return true;
}

smi_kernel *smi_kernel_copy(const smi_kernel *kernel) {
    contents own;
    find_contents(kernel, &own);
    size_t total = sizeof *kernel;
    for (int i = 0; i < ARRAY_COUNT; i++)
        total += own.bytes[i];
    smi_kernel *copy = smi_allocate(total, 1);
    if (!copy)
        return NULL;
    void *arrays[ARRAY_COUNT];
    char *next = (char *)(copy + 1);
    for (int i = 0; i < ARRAY_COUNT; next += own.bytes[i++])
        arrays[i] = own.bytes[i] > 0 ? memcpy(next, own.arrays[i], own.bytes[i]) : next;
    *copy = own.fields;
    copy->loop.instructions = arrays[INSTRUCTIONS];
    copy->loop.accesses = arrays[ACCESSES];
    copy->operands = arrays[OPERANDS];
    copy->results = arrays[RESULTS];
    copy->windows = arrays[WINDOWS];
    return copy;
}

static sm_status find_or_add(smi_plan *plan, const smi_kernel *draft, uint32_t *index) {
    contents wanted;
    find_contents(draft, &wanted);
    uint32_t hash = hash_of(&wanted);
    for (size_t probes = 0; smi_index_table_next(&plan->known_kernels, hash, &probes, index);)
        if (has_contents(plan->kernels.items[*index], &wanted))
            return SM_OK;
    smi_kernel *copy = smi_vector_reserve(&plan->kernels, 1) ? smi_kernel_copy(draft) : NULL;
    if (!copy)
        return SM_ERROR_MEMORY;
    *index = (uint32_t)plan->kernels.count;
    plan->kernels.items[plan->kernels.count++] = copy;
    return smi_index_table_add(&plan->known_kernels, hash, *index);
}

sm_status smi_plan_set_kernel(smi_plan *plan, smi_command *command, const smi_kernel *draft) {
    uint32_t index = 0;
    SMI_TRY(find_or_add(plan, draft, &index));
    command->kernel = plan->kernels.items[index];
    return SM_OK;
}

void smi_plan_close_kernels(smi_plan *plan) {
    smi_index_table_free(&plan->known_kernels);
    for (uint32_t number = 0; number < plan->command_count; number++)
        plan->commands[number].kernel->command_count++;
    uint32_t count = 0;
    for (size_t i = 0; i < plan->kernels.count; i++) {
        smi_kernel *kernel = plan->kernels.items[i];
        kernel->number = count;
        if (kernel->command_count > 0)
            plan->kernels.items[count++] = kernel;
        else
            smi_free(kernel);
    }
    plan->kernels.count = count;
}
