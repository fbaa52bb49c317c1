/* Merges two steps of cheap f32 arithmetic into one, where only the second uses the first's result.
 * Such steps spend their time on loads and stores, and a pair saves one of each. Both ops still
 * round, so no bit changes. */
#include "lower/cpu/tile/program.h"

typedef struct {
    uint32_t mentions; /* by steps, as their result or as a source that they read */
    uint32_t step;     /* the last that has it as its result */
} usage;

/* The pair for a step whose source number `side` comes from `first`, or NULL. */
static smi_elementwise *find_pair(smi_isa isa, const smi_step *first, const smi_step *second,
                                  int side) {
#define X(name) smi_pairs_##name,
    static const smi_pair_entry *const tables[] = {SMI_ISAS(X)};
#undef X
    bool swapped = side == 1 && second->argument == SMI_OP_SUBTRACT;
    for (const smi_pair_entry *entry = tables[isa]; entry->routine; entry++)
        if (entry->first == first->argument && entry->second == second->argument &&
            entry->swapped == swapped)
            return entry->routine;
    return NULL;
}

static void count_mentions(const smi_tile_program *program, usage *usages) {
    for (uint32_t index = 0; index < program->steps.count; index++) {
        const smi_operands *operands = &program->steps.items[index].operands;
        usages[operands->result].mentions++;
        usages[operands->result].step = index;
        for (int source = 0; source < 3; source++)
            usages[operands->sources[source]].mentions += operands->advances[source] != 0;
    }
}

/* The pair runs where the second step was, so the first step must not come before step
 * `earliest`. A step that has been absorbed is left with no routine. */
static void absorb(smi_tile_program *program, smi_isa isa, const usage *usages, smi_step *second,
                   uint32_t earliest) {
    for (int side = 0; side < 2; side++) {
        smi_operands own = second->operands;
        usage use = usages[own.sources[side]];
        smi_step *first = &program->steps.items[use.step];
        if (use.mentions != 2 || use.step < earliest || first->kind != SMI_STEP_COMPUTE)
            continue;
        smi_elementwise *pair = find_pair(isa, first, second, side);
        if (!pair)
            continue;
        second->compute = pair;
        second->argument = 0;
        second->operands = first->operands;
        second->operands.result = own.result;
        second->operands.sources[2] = own.sources[1 - side];
        second->operands.advances[2] = own.advances[1 - side];
        first->compute = NULL;
        return;
    }
}

static void remove_absorbed(smi_tile_program *program) {
    uint32_t count = 0, index = 0;
    for (size_t section = 1; section < program->sections.count; section++) {
        for (; index < program->sections.items[section]; index++) {
            smi_step step = program->steps.items[index];
            if (step.kind != SMI_STEP_COMPUTE || step.compute)
                program->steps.items[count++] = step;
        }
        program->sections.items[section] = count;
    }
    program->steps.count = count;
}

sm_status smi_tile_pair_steps(smi_tile_program *program, smi_isa isa, size_t value_count) {
    usage *usages = smi_allocate_zeroed(value_count, sizeof *usages);
    if (!usages)
        return SM_ERROR_MEMORY;
    count_mentions(program, usages);
    for (uint32_t stage = 0; stage <= program->last_stage; stage++) {
        const uint32_t *section = &program->sections.items[smi_pass_section(stage)];
        for (uint32_t index = section[0], earliest = index; index < section[1]; index++) {
            smi_step *step = &program->steps.items[index];
            if (step->kind == SMI_STEP_COMPUTE)
                absorb(program, isa, usages, step, earliest);
            /* This step may overwrite an input that earlier ones read. */
            if (index > section[0] && step[-1].kind == SMI_STEP_DESTINATION)
                earliest = index;
        }
    }
    smi_free(usages);
    remove_absorbed(program);
    return SM_OK;
}
