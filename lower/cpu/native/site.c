/* Sets a site up, with an estimate of the time that the tile executor takes to run it. */
#include "lower/cpu/native/site.h"

#include "lower/cpu/native/store.h"

/* The time that one unit of an instruction's cost takes: for each element, and for each run. */
#define ELEMENT_SECONDS 0.04e-9
#define STEP_SECONDS 3e-9
/* For an element that is moved between memory and a register, which a native kernel need not do. */
#define MOVE_SECONDS 0.25e-9

static bool moves_elements(const smi_tile_program *program, const smi_step *step) {
    if (step->kind != SMI_STEP_LOAD && step->kind != SMI_STEP_STORE)
        return step->kind == SMI_STEP_OFFSETS || step->kind == SMI_STEP_BROADCAST;
    const smi_layout *layout = &program->layout;
    smi_range positions = {0, SMI_MIN(layout->span, layout->positions.size)};
    smi_range rows = {0, SMI_MIN(SMI_MIN(layout->band, layout->rows.size),
                                 smi_divide_up(SMI_TILE, positions.count))};
    smi_tile first = layout->across ? (smi_tile){positions, rows} : (smi_tile){rows, positions};
    int64_t offset;
    return !smi_walk_is_dense(&program->walks.items[step->walk], &first, &offset);
}

static int count_moves(const smi_tile_program *program) {
    int moves = 0;
    for (uint32_t stage = 0; stage <= program->last_stage; stage++) {
        const uint32_t *section = &program->sections.items[smi_pass_section(stage)];
        for (uint32_t index = section[0]; index < section[1]; index++)
            moves += moves_elements(program, &program->steps.items[index]);
    }
    return moves;
}

void smi_native_site_init(smi_native_site *site, const smi_loop *loop,
                          const smi_tile_program *program, smi_isa isa) {
    const smi_layout *layout = &program->layout;
    double points = (double)layout->rows.size * (double)layout->positions.size;
    double seconds = points > 0 ? points * count_moves(program) * MOVE_SECONDS : 0;
    smi_axes all = (1U << loop->rank) - 1;
    for (uint32_t index = 0; index < loop->instruction_count; index++) {
        const smi_instruction *instruction = &loop->instructions[index];
        bool is_everywhere = instruction->varies == all || instruction->kind == SMI_LOOP_REDUCE;
        seconds += smi_instruction_cost(instruction) *
                   (STEP_SECONDS + (is_everywhere ? points * ELEMENT_SECONDS : 0));
    }
    *site = (smi_native_site){loop, program, isa, seconds};
}

void smi_native_site_free(smi_native_site *site) {
    if (site->kernel)
        site->kernel->sites--;
    smi_free(site->numbers);
}
