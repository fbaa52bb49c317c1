/* Plans a tile program's prefetching. */
#include "lower/cpu/tile/prefetch.h"

enum {
    LEAST_POINTS = 1 << 20, /* smaller buffers tend to be in some cache, where this only costs */
    LEAST_STEPS = 3,        /* with less arithmetic, the processor's prefetcher keeps up */
    MOST_DISTANCE = 4096, /* in elements; further ahead, lines would be evicted before their use */
};

/* Whether successive tiles move on through memory, and do not come back to the same elements. */
static bool moves_on(const smi_path *path) {
    return path->digits[0].stride != 0 || path->digits[0].extent == 1;
}

static bool is_read_before(const smi_tile_program *program, const smi_step *step) {
    for (const smi_step *earlier = program->steps.items; earlier < step; earlier++)
        if (earlier->streams && earlier->argument == step->argument)
            return true;
    return false;
}

void smi_tile_plan_prefetch(smi_tile_program *program) {
    const smi_layout *layout = &program->layout;
    if (layout->rows.size * layout->positions.size < LEAST_POINTS)
        return;
    int64_t streams = 0, bytes = 0, computing = 0, tile = smi_tile_capacity(program);
    for (uint32_t stage = 0; stage <= program->last_stage; stage++) {
        const uint32_t *section = &program->sections.items[smi_pass_section(stage)];
        for (smi_step *step = &program->steps.items[section[0]];
             step < program->steps.items + section[1]; step++) {
            computing += step->kind == SMI_STEP_COMPUTE;
            if ((step->kind != SMI_STEP_LOAD && step->kind != SMI_STEP_DESTINATION) ||
                streams == SMI_PREFETCH_RANGES)
                continue;
            const smi_walk *walk = &program->walks.items[step->walk];
            step->streams =
                moves_on(&walk->major) && moves_on(&walk->minor) && !is_read_before(program, step);
            streams += step->streams;
            bytes += step->streams ? tile * step->size : 0;
        }
    }
    if (computing < LEAST_STEPS) {
        for (size_t index = 0; index < program->steps.count; index++)
            program->steps.items[index].streams = false;
        return;
    }
    /* A row's later stages are the time to fetch the next row. */
    bool by_row =
        program->last_stage > 0 && !layout->across && layout->positions.size <= MOST_DISTANCE;
    program->prefetch_distance = layout->across ? layout->span * layout->rows.size
                                 : by_row       ? layout->band * layout->positions.size
                                                : tile;
    program->prefetch_bytes =
        (int64_t)smi_round_up((size_t)smi_divide_up(bytes, computing), SMI_ALIGNMENT);
}
