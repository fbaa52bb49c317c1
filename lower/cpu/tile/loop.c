/* Runs a map or row kernel: shares its bands among threads, and folds blocks in a fixed order.
 *
 * Where bands are too few, each is cut into chunks and every stage is a round of tasks. A task
 * leaves the fold of its chunk in shared scratch, and those of later rounds each fold the chunks
 * for themselves.
 *
 * A native kernel takes the place of the steps, in the same tasks. A whole one runs a task in one
 * call. A staged one is called for each block, and the blocks are folded here as ever.
 */
#include "base/thread_pool.h"
#include "lower/cpu/native/site.h"
#include "lower/cpu/tile/worker.h"

/* A native fold across rows takes this many elements at a time, but at least this many
 * positions. That keeps the streams of memory few enough for the processor to prefetch. */
enum { ACROSS_ELEMENTS = 4096, ACROSS_POSITIONS = 8 };

typedef struct {
    smi_tile_program program;
    smi_native_site site;
    int64_t bands;
    size_t partials;      /* the offset of the chunks' folds, past the threads' own scratch */
    size_t partial_bytes; /* for one reduction of one chunk */
} loop_routine;

typedef struct {
    const loop_routine *routine;
    const smi_cpu_frame *frame;
    smi_native_entry *entry; /* NULL for the tile executor */
    uint32_t stage; /* of a round of chunks; the stores of row values come after the last */
} loop_run;

#define FOR_EACH_REDUCTION(reduction, program, of_stage)                                           \
    for (size_t index = 0; index < (program)->reductions.count; index++)                           \
        if (((reduction) = &(program)->reductions.items[index])->stage == (of_stage))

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

/* Leaves a block's fold where the reduction's result goes. A native kernel has halved its own
 * stripes. */
static void fold_stripes(const smi_worker *worker, const smi_reduction *reduction, bool native) {
    const smi_layout *layout = &worker->program->layout;
    char *totals = worker->scratch + reduction->totals;
    char *result = worker->places[reduction->result];
    if (!layout->across && !native) {
        reduction->fold->rows(result, totals, 1, layout->stripes);
        return;
    }
    for (int64_t half = native ? 0 : layout->stripes / 2; half > 0; half /= 2) {
        int64_t width = half * worker->rows.count;
        reduction->fold->lines(totals, totals + width * reduction->size, width, width);
    }
    copy_line(worker, reduction, result, totals);
}

static void call_stage(const loop_run *run, const smi_worker *worker, uint32_t stage,
                       smi_range positions) {
    smi_native_call call = smi_native_call_of(&run->routine->site, run->frame, worker->scratch);
    call.stage = (int)stage;
    call.stores_rows = true;
    int64_t most = worker->program->layout.across
                       ? SMI_MAX(ACROSS_ELEMENTS / worker->rows.count, ACROSS_POSITIONS)
                       : positions.count;
    int64_t done = 0;
    do {
        smi_range part = {positions.first + done, SMI_MIN(most, positions.count - done)};
        smi_native_run(run->entry, &call, run->frame, worker->rows, part);
    } while ((done += most) < positions.count);
}

/* A native kernel computes row values where it needs them. */
static void run_rows(const loop_run *run, smi_worker *worker, uint32_t stage) {
    if (!run->entry)
        smi_worker_run_rows(worker, smi_row_section(stage));
    else if (stage > worker->program->last_stage &&
             smi_tile_has_steps(worker->program, smi_row_section(stage)))
        call_stage(run, worker, stage, (smi_range){0, 0});
}

/* Runs a stage's pass, and leaves its reductions' folds of these positions in their results. */
static void run_stage(const loop_run *run, smi_worker *worker, uint32_t stage,
                      smi_range positions) {
    const smi_tile_program *program = worker->program;
    const smi_layout *layout = &program->layout;
    worker->tile_number = 0;
    if (!smi_tile_has_steps(program, smi_pass_section(stage)))
        return;
    if (program->reductions.count == 0 || smi_layout_has_whole_rows(layout)) {
        smi_worker_run_pass(worker, stage, positions, layout->span);
        return;
    }
    const smi_reduction *reduction;
    bool many = positions.count > layout->block || run->entry; /* which reads the stack */
    int64_t blocks = 0;
    for (int64_t done = 0; done < positions.count; done += layout->block, blocks++) {
        FOR_EACH_REDUCTION(reduction, program, stage) {
            smi_worker_fill(worker, worker->scratch + reduction->totals, reduction->identity,
                            reduction->size, layout->stripes * worker->rows.count);
        }
        smi_range block = {positions.first + done, SMI_MIN(layout->block, positions.count - done)};
        if (run->entry)
            call_stage(run, worker, stage, block);
        else
            smi_worker_run_pass(worker, stage, block, layout->span);
        FOR_EACH_REDUCTION(reduction, program, stage) {
            fold_stripes(worker, reduction, run->entry);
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
            run_rows(run, &worker, stage);
            run_stage(run, &worker, stage, (smi_range){0, layout->positions.size});
        }
        run_rows(run, &worker, worker.program->last_stage + 1);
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
        run_rows(run, &worker, stage);
        FOR_EACH_REDUCTION(reduction, program, stage) {
            for (int64_t other = 0; other < layout->chunks; other++)
                push(&worker, reduction, other, partial(run, reduction, band, other));
            finish(&worker, reduction, layout->chunks);
        }
    }
    run_rows(run, &worker, run->stage);
    if (storing_rows)
        return;
    run_stage(run, &worker, run->stage, nth_part(chunk, layout->chunk, layout->positions.size));
    FOR_EACH_REDUCTION(reduction, program, run->stage) {
        copy_line(&worker, reduction, partial(run, reduction, band, chunk),
                  worker.places[reduction->result]);
    }
}

static smi_native_call start_native_task(const loop_run *run, int thread) {
    size_t offset = (size_t)thread * run->routine->program.scratch_bytes;
    return smi_native_call_of(&run->routine->site, run->frame, run->frame->scratch + offset);
}

static void run_whole_bands(void *context, int64_t task, int thread) {
    const loop_run *run = context;
    const smi_layout *layout = &run->routine->program.layout;
    smi_native_call call = start_native_task(run, thread);
    call.stores_rows = true;
    smi_range rows = nth_part(task, layout->task_bands * layout->band, layout->rows.size);
    smi_native_run(run->entry, &call, run->frame, rows, (smi_range){0, layout->positions.size});
}

/* Only a map kernel is both whole and cut into chunks. */
static void run_whole_chunk(void *context, int64_t task, int thread) {
    const loop_run *run = context;
    const smi_layout *layout = &run->routine->program.layout;
    smi_native_call call = start_native_task(run, thread);
    call.stores_rows = run->stage > 0;
    int64_t band = call.stores_rows ? task : task / layout->chunks;
    smi_range positions = nth_part(task % layout->chunks, layout->chunk, layout->positions.size);
    smi_native_run(run->entry, &call, run->frame, nth_part(band, layout->band, layout->rows.size),
                   call.stores_rows ? (smi_range){0, 0} : positions);
}

static void run_loop(const void *state, const smi_cpu_frame *frame) {
    const loop_routine *routine = state;
    const smi_tile_program *program = &routine->program;
    loop_run run = {routine, frame, smi_native_site_entry(&routine->site), 0};
    bool whole = run.entry && !routine->site.staged;
    smi_task chunk_task = whole ? run_whole_chunk : run_chunk;
    if (program->layout.chunks == 1) {
        smi_parallel_for(smi_divide_up(routine->bands, program->layout.task_bands),
                         whole ? run_whole_bands : run_bands, &run);
        return;
    }
    for (; run.stage <= program->last_stage; run.stage++)
        if (smi_tile_has_steps(program, smi_pass_section(run.stage)))
            smi_parallel_for(routine->bands * program->layout.chunks, chunk_task, &run);
    if (smi_tile_has_steps(program, smi_row_store_section(program)))
        smi_parallel_for(routine->bands, chunk_task, &run);
}

static void destroy_loop(void *state) {
    loop_routine *self = state;
    smi_native_site_free(&self->site);
    smi_tile_program_free(&self->program);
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
    smi_native_site_init(&self->site, &kernel->loop, program, target->isa);
    self->bands = smi_divide_up(layout->rows.size, layout->band);
    bool shared = layout->chunks > 1 || layout->task_bands < self->bands;
    self->partials = program->scratch_bytes * (size_t)(shared ? target->thread_count : 1);
    if (layout->chunks > 1)
        self->partial_bytes = smi_round_up((size_t)layout->band * sizeof(uint64_t), SMI_ALIGNMENT);
    size_t partials = program->reductions.count * (size_t)(self->bands * layout->chunks);
    *routine = (smi_cpu_routine){run_loop, destroy_loop, self,
                                 self->partials + partials * self->partial_bytes, &self->site};
    return SM_OK;
}
