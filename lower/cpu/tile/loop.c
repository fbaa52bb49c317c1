/* Runs a map or row kernel: shares its bands among threads, and folds blocks in a fixed order.
 *
 * Where bands are too few, each is cut into chunks and every stage is a round of tasks. A task
 * leaves the fold of its chunk in shared scratch, and those of later rounds each fold the chunks
 * for themselves.
 */
#include "base/thread_pool.h"
#include "lower/cpu/tile/worker.h"

typedef struct {
    smi_tile_program program;
    int64_t bands;
    size_t partials;      /* the offset of the chunks' folds, past the threads' own scratch */
    size_t partial_bytes; /* for one reduction of one chunk */
} loop_routine;

typedef struct {
    const loop_routine *routine;
    const smi_cpu_frame *frame;
    uint32_t stage; /* of a round of chunks; the stores of row values come after the last */
} loop_run;

#define FOR_EACH_REDUCTION(reduction, program, of_stage)                                           \
    for (size_t index = 0; index < (program)->reductions.count; index++)                           \
        if (((reduction) = &(program)->reductions.items[index])->stage == (of_stage))

static bool has_steps(const smi_tile_program *program, uint32_t section) {
    return program->sections.items[section] != program->sections.items[section + 1];
}

/* The stack has an entry for each bit that is set in the number of folds pushed so far. */
static char *stack_entry(const smi_worker *worker, const smi_reduction *reduction, int64_t depth) {
    return worker->scratch + reduction->stack + depth * worker->rows.count * reduction->size;
}

static int64_t stack_depth(int64_t pushed) {
    int64_t depth = 0;
    for (; pushed; pushed &= pushed - 1)
        depth++;
    return depth;
}

static void merge_down(const smi_worker *worker, const smi_reduction *reduction, int64_t depth) {
    reduction->fold->lines(stack_entry(worker, reduction, depth - 1),
                           stack_entry(worker, reduction, depth), worker->rows.count,
                           worker->rows.count);
}

static void copy_line(const smi_worker *worker, const smi_reduction *reduction, char *to,
                      const char *from) {
    memcpy(to, from, (size_t)(worker->rows.count * reduction->size));
}

static void push(const smi_worker *worker, const smi_reduction *reduction, int64_t pushed,
                 const char *line) {
    int64_t depth = stack_depth(pushed);
    copy_line(worker, reduction, stack_entry(worker, reduction, depth), line);
    for (; pushed & 1; pushed >>= 1)
        merge_down(worker, reduction, depth--);
}

static void finish(const smi_worker *worker, const smi_reduction *reduction, int64_t pushed) {
    for (int64_t depth = stack_depth(pushed) - 1; depth > 0; depth--)
        merge_down(worker, reduction, depth);
    copy_line(worker, reduction, worker->places[reduction->result],
              stack_entry(worker, reduction, 0));
}

/* Leaves a block's fold where the reduction's result goes. */
static void fold_stripes(const smi_worker *worker, const smi_reduction *reduction) {
    const smi_layout *layout = &worker->program->layout;
    char *totals = worker->scratch + reduction->totals;
    char *result = worker->places[reduction->result];
    if (!layout->across) {
        reduction->fold->rows(result, totals, 1, layout->stripes);
        return;
    }
    for (int64_t half = layout->stripes / 2; half > 0; half /= 2) {
        int64_t width = half * worker->rows.count;
        reduction->fold->lines(totals, totals + width * reduction->size, width, width);
    }
    copy_line(worker, reduction, result, totals);
}

/* Runs a stage's pass, and leaves its reductions' folds of these positions in their results. */
static void run_stage(smi_worker *worker, uint32_t stage, smi_range positions) {
    const smi_tile_program *program = worker->program;
    const smi_layout *layout = &program->layout;
    worker->tile_number = 0;
    if (!has_steps(program, smi_pass_section(stage)))
        return;
    if (program->reductions.count == 0 || smi_layout_has_whole_rows(layout)) {
        smi_worker_run_pass(worker, stage, positions, layout->span);
        return;
    }
    const smi_reduction *reduction;
    bool many = positions.count > layout->block;
    int64_t blocks = 0;
    for (int64_t done = 0; done < positions.count; done += layout->block, blocks++) {
        FOR_EACH_REDUCTION(reduction, program, stage) {
            smi_worker_fill(worker, worker->scratch + reduction->totals, reduction->identity,
                            reduction->size, layout->stripes * worker->rows.count);
        }
        smi_range block = {positions.first + done, SMI_MIN(layout->block, positions.count - done)};
        smi_worker_run_pass(worker, stage, block, layout->span);
        FOR_EACH_REDUCTION(reduction, program, stage) {
            fold_stripes(worker, reduction);
            if (many)
                push(worker, reduction, blocks, worker->places[reduction->result]);
        }
    }
    FOR_EACH_REDUCTION(reduction, program, stage) {
        if (many)
            finish(worker, reduction, blocks);
    }
}

static smi_worker start_task(const loop_run *run, int thread) {
    const smi_tile_program *program = &run->routine->program;
    return smi_worker_start(program, run->frame,
                            run->frame->scratch + (size_t)thread * program->scratch_bytes);
}

static smi_range nth_part(int64_t number, int64_t part, int64_t all) {
    return (smi_range){number * part, SMI_MIN(part, all - number * part)};
}

static void run_bands(void *context, int64_t task, int thread) {
    const loop_run *run = context;
    smi_worker worker = start_task(run, thread);
    const smi_layout *layout = &worker.program->layout;
    smi_range bands = nth_part(task, layout->task_bands, run->routine->bands);
    for (int64_t band = bands.first; band < bands.first + bands.count; band++) {
        worker.rows = nth_part(band, layout->band, layout->rows.size);
        for (uint32_t stage = 0; stage <= worker.program->last_stage; stage++) {
            smi_worker_run_rows(&worker, smi_row_section(stage));
            run_stage(&worker, stage, (smi_range){0, layout->positions.size});
        }
        smi_worker_run_rows(&worker, smi_row_store_section(worker.program));
    }
}

static char *partial(const loop_run *run, const smi_reduction *reduction, int64_t band,
                     int64_t chunk) {
    const loop_routine *routine = run->routine;
    int64_t which = reduction - routine->program.reductions.items;
    int64_t number = (which * routine->bands + band) * routine->program.layout.chunks + chunk;
    return run->frame->scratch + routine->partials + (size_t)number * routine->partial_bytes;
}

static void run_chunk(void *context, int64_t task, int thread) {
    const loop_run *run = context;
    smi_worker worker = start_task(run, thread);
    const smi_tile_program *program = worker.program;
    const smi_layout *layout = &program->layout;
    const smi_reduction *reduction;
    bool storing_rows = run->stage > program->last_stage;
    int64_t band = storing_rows ? task : task / layout->chunks, chunk = task % layout->chunks;
    worker.rows = nth_part(band, layout->band, layout->rows.size);
    for (uint32_t stage = 0; stage < run->stage; stage++) {
        smi_worker_run_rows(&worker, smi_row_section(stage));
        FOR_EACH_REDUCTION(reduction, program, stage) {
            for (int64_t other = 0; other < layout->chunks; other++)
                push(&worker, reduction, other, partial(run, reduction, band, other));
            finish(&worker, reduction, layout->chunks);
        }
    }
    smi_worker_run_rows(&worker, smi_row_section(run->stage));
    if (storing_rows)
        return;
    run_stage(&worker, run->stage, nth_part(chunk, layout->chunk, layout->positions.size));
    FOR_EACH_REDUCTION(reduction, program, run->stage) {
        copy_line(&worker, reduction, partial(run, reduction, band, chunk),
                  worker.places[reduction->result]);
    }
}

static void run_loop(const void *state, const smi_cpu_frame *frame) {
    const loop_routine *routine = state;
    const smi_tile_program *program = &routine->program;
    loop_run run = {routine, frame, 0};
    if (program->layout.chunks == 1) {
        smi_parallel_for(smi_divide_up(routine->bands, program->layout.task_bands), run_bands,
                         &run);
        return;
    }
    for (; run.stage <= program->last_stage; run.stage++)
        if (has_steps(program, smi_pass_section(run.stage)))
            smi_parallel_for(routine->bands * program->layout.chunks, run_chunk, &run);
    if (has_steps(program, smi_row_store_section(program)))
        smi_parallel_for(routine->bands, run_chunk, &run);
}

static void destroy_loop(void *state) {
    smi_tile_program_free(&((loop_routine *)state)->program);
    smi_free(state);
}

sm_status smi_cpu_prepare_loop(const smi_kernel *kernel, const smi_cpu_target *target,
                               smi_cpu_routine *routine) {
    loop_routine *self = smi_allocate_zeroed(1, sizeof *self);
    if (!self)
        return SM_ERROR_MEMORY;
    smi_tile_program *program = &self->program;
    const smi_layout *layout = &program->layout;
    program->layout = smi_layout_of_loop(&kernel->loop, target->thread_count);
    sm_status status = smi_tile_compile(program, &kernel->loop, target->isa);
    if (status != SM_OK) {
        destroy_loop(self);
        return status;
    }
    smi_tile_plan_prefetch(program);
    self->bands = smi_divide_up(layout->rows.size, layout->band);
    bool shared = layout->chunks > 1 || layout->task_bands < self->bands;
    self->partials = program->scratch_bytes * (size_t)(shared ? target->thread_count : 1);
    if (layout->chunks > 1)
        self->partial_bytes = smi_round_up((size_t)layout->band * sizeof(uint64_t), SMI_ALIGNMENT);
    size_t partials = program->reductions.count * (size_t)(self->bands * layout->chunks);
    *routine = (smi_cpu_routine){run_loop, destroy_loop, self,
                                 self->partials + partials * self->partial_bytes};
    return SM_OK;
}
