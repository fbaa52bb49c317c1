/* Runs steps on a tile. */
#include "lower/cpu/tile/worker.h"

static void repeat(const smi_worker *worker, char *to, const void *element, int64_t size,
                   int64_t count) {
    worker->program->copies[size](to, element, &(smi_copy_shape){1, count, 0, 1, 0, 0});
}

void smi_worker_fill(const smi_worker *worker, char *to, uint64_t bits, int64_t size,
                     int64_t count) {
    const char *element = (const char *)&bits;
    if (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)
        element += (int64_t)sizeof bits - size;
    repeat(worker, to, element, size, count);
}

/* The element may be the group's own first. */
static void splat(const smi_worker *worker, char *group, const char *element, int64_t size) {
    if (size == sizeof(uint32_t)) {
        uint32_t word;
        memcpy(&word, element, sizeof word);
        for (int lane = 0; lane < SMI_GROUP; lane++)
            ((uint32_t *)group)[lane] = word;
    } else {
        char held[sizeof(uint64_t)];
        memcpy(held, element, (size_t)size);
        repeat(worker, group, held, size, SMI_GROUP);
    }
}

static void broadcast(const smi_worker *worker, const smi_step *step, int64_t count) {
    char *to = worker->places[step->operands.result];
    const char *from = worker->places[step->operands.sources[0]];
    int64_t lines = worker->tile.major.count, width = worker->tile.minor.count;
    bool across = worker->program->layout.across;
    if (step->operands.advances[0] == 0 || worker->rows.count == 1)
        repeat(worker, to, from, step->size, count);
    else
        worker->program->copies[step->size](
            to, from, &(smi_copy_shape){lines, width, width, 1, !across, across});
}

static smi_walk_buffer buffer_at(const smi_worker *worker, const smi_step *step, void *memory) {
    return (smi_walk_buffer){memory, step->size, worker->program->copies[step->size]};
}

static const smi_walk *walk_of(const smi_worker *worker, const smi_step *step) {
    return &worker->program->walks.items[step->walk];
}

/* Points the result at the tile's own place in memory, if routines can work on it there, and
 * otherwise at its register. They run past the end of a tile that is not whole groups. */
static bool place_in_memory(smi_worker *worker, const smi_step *step, const smi_walk *walk,
                            char *memory, int64_t count) {
    int64_t offset;
    bool direct =
        memory && count % SMI_GROUP == 0 && smi_walk_is_dense(walk, &worker->tile, &offset);
    worker->places[step->operands.result] =
        direct ? memory + offset * step->size : worker->places[step->home];
    if (direct && step->streams)
        smi_prefetcher_add(&worker->prefetcher, memory,
                           (offset + worker->program->prefetch_distance) * step->size,
                           count * step->size);
    return direct;
}

static void load(smi_worker *worker, const smi_step *step, const smi_walk *walk, char *memory,
                 int64_t count) {
    if (!place_in_memory(worker, step, walk, step->kind == SMI_STEP_LOAD_COPY ? NULL : memory,
                         count))
        smi_walk_load(walk, &worker->tile, buffer_at(worker, step, memory),
                      worker->places[step->home]);
}

/* A destination that is also an input must not be written while that is still to be read. */
static void choose_destination(smi_worker *worker, const smi_step *step, int64_t count) {
    void *const *arguments = worker->frame->arguments;
    char *destination = arguments[step->argument];
    const uint32_t *last_reads = worker->program->last_reads.items;
    bool clear = true;
    for (size_t argument = 0; argument < worker->program->last_reads.count; argument++)
        clear &= last_reads[argument] <= step->immediate || arguments[argument] != destination;
    place_in_memory(worker, step, walk_of(worker, step), clear ? destination : NULL, count);
}

static void store(const smi_worker *worker, const smi_step *step) {
    char *memory = worker->frame->arguments[step->argument];
    const char *from = worker->places[step->operands.sources[0]];
    const smi_walk *walk = walk_of(worker, step);
    int64_t offset;
    if (!smi_walk_is_dense(walk, &worker->tile, &offset) || memory + offset * step->size != from)
        smi_walk_store(walk, &worker->tile, buffer_at(worker, step, memory), from);
}

/* A gather's first two operands. Each mask is 0 for one that is the same throughout. */
typedef struct {
    const int64_t *indices;
    const uint8_t *conditions;
    int64_t index_mask, condition_mask;
} lookup;

static lookup lookup_of(const smi_worker *worker, const smi_operands *operands) {
    return (lookup){(const int64_t *)worker->places[operands->sources[0]],
                    (const uint8_t *)worker->places[operands->sources[1]],
                    operands->advances[0] ? -1 : 0, operands->advances[1] ? -1 : 0};
}

SMI_INLINE bool gather_sized(const smi_worker *worker, const smi_step *step, int64_t count,
                             int64_t size) {
    lookup where = lookup_of(worker, &step->operands);
    const int64_t *offsets = (const int64_t *)worker->places[step->operands.sources[2]];
    const char *memory = worker->frame->arguments[step->argument];
    char *to = worker->places[step->operands.result];
    bool all_inside = true;
    for (int64_t at = 0; at < count; at++, to += size) {
        if (where.conditions[at & where.condition_mask]) {
            int64_t offset = offsets[at] + where.indices[at & where.index_mask];
            memcpy(to, memory + offset * size, (size_t)size);
        } else {
            memset(to, 0, (size_t)size);
            all_inside = false;
        }
    }
    return all_inside;
}

static bool gather_elements(const smi_worker *worker, const smi_step *step, int64_t count) {
    if (step->size <= 2)
        return step->size == 1 ? gather_sized(worker, step, count, 1)
                               : gather_sized(worker, step, count, 2);
    return step->size == 4 ? gather_sized(worker, step, count, 4)
                           : gather_sized(worker, step, count, 8);
}

static bool gather_rows(const smi_worker *worker, const smi_step *step) {
    lookup where = lookup_of(worker, &step->operands);
    char *memory = worker->frame->arguments[step->argument];
    char *to = worker->places[step->operands.result];
    smi_tile line = {{worker->tile.major.first, 1}, worker->tile.minor};
    size_t bytes = (size_t)line.minor.count * step->size;
    bool all_inside = true;
    for (int64_t row = 0; row < worker->tile.major.count; row++, line.major.first++, to += bytes) {
        if (where.conditions[row & where.condition_mask]) {
            char *start = memory + where.indices[row & where.index_mask] * step->size;
            smi_walk_load(walk_of(worker, step), &line, buffer_at(worker, step, start), to);
        } else {
            memset(to, 0, bytes);
            all_inside = false;
        }
    }
    return all_inside;
}

static void gather(const smi_worker *worker, const smi_step *step, int64_t count) {
    if (!(step->kind == SMI_STEP_GATHER ? gather_elements(worker, step, count)
                                        : gather_rows(worker, step)))
        smi_cpu_report_index(worker->frame, step->immediate);
}

static void fold(const smi_worker *worker, const smi_step *step, int64_t count) {
    const smi_layout *layout = &worker->program->layout;
    const smi_reduction *reduction = &worker->program->reductions.items[step->argument];
    const char *values = worker->places[step->operands.sources[0]];
    if (smi_layout_has_whole_rows(layout))
        reduction->fold->rows(worker->places[reduction->result], values, worker->rows.count,
                              layout->span);
    else
        reduction->fold->lines(worker->scratch + reduction->totals, values,
                               layout->stripes * worker->rows.count, count);
}

static void run_step(smi_worker *worker, const smi_step *step, int64_t count) {
    char **places = worker->places, **result = &places[step->operands.result];
    switch ((smi_step_kind)step->kind) {
    case SMI_STEP_COMPUTE: step->compute(&step->operands, places, count); break;
    case SMI_STEP_CONSTANT:
        smi_worker_fill(worker, *result, step->immediate, step->size, SMI_GROUP);
        break;
    case SMI_STEP_SCALAR:
        smi_worker_fill(worker, *result, worker->frame->scalars[step->argument], step->size,
                        SMI_GROUP);
        break;
    case SMI_STEP_SPLAT:
        splat(worker, *result, places[step->operands.sources[0]], step->size);
        break;
    case SMI_STEP_BROADCAST: broadcast(worker, step, count); break;
    case SMI_STEP_OFFSETS:
        smi_walk_offsets(walk_of(worker, step), &worker->tile, (int64_t *)*result);
        break;
    case SMI_STEP_LOAD:
    case SMI_STEP_LOAD_COPY:
        load(worker, step, walk_of(worker, step), worker->frame->arguments[step->argument], count);
        break;
    case SMI_STEP_PRODUCT: load(worker, step, worker->product_walk, worker->products, count); break;
    case SMI_STEP_GATHER:
    case SMI_STEP_GATHER_ROWS: gather(worker, step, count); break;
    case SMI_STEP_KEEP:
        *result = worker->scratch + step->immediate +
                  worker->tile_number * smi_tile_capacity(worker->program) * step->size;
        break;
    case SMI_STEP_DESTINATION: choose_destination(worker, step, count); break;
    case SMI_STEP_STORE: store(worker, step); break;
    case SMI_STEP_FOLD: fold(worker, step, count); break;
    }
}

static void run_section(smi_worker *worker, uint32_t section) {
    const smi_tile_program *program = worker->program;
    const smi_step *end = program->steps.items + program->sections.items[section + 1];
    int64_t count = worker->tile.major.count * worker->tile.minor.count;
    char **places = worker->places;
    for (const smi_step *step = program->steps.items + program->sections.items[section]; step < end;
         step++) {
        if (step->kind == SMI_STEP_COMPUTE) { /* the usual case, without the switch */
            smi_prefetcher_issue(&worker->prefetcher, program->prefetch_bytes);
            step->compute(&step->operands, places, count);
        } else {
            run_step(worker, step, count);
        }
    }
}

smi_worker smi_worker_start(const smi_tile_program *program, const smi_cpu_frame *frame,
                            char *scratch) {
    smi_worker worker = {.program = program,
                         .frame = frame,
                         .scratch = scratch,
                         .places = (char **)(scratch + program->table),
                         .rows = {0, 1}};
    for (size_t at = 0; at < program->registers.count; at++)
        worker.places[at] = scratch + program->registers.items[at];
    smi_worker_run_rows(&worker, SMI_UNIFORM_SECTION);
    return worker;
}

void smi_worker_run_rows(smi_worker *worker, uint32_t section) {
    if (!smi_tile_has_steps(worker->program, section))
        return;
    worker->tile = (smi_tile){{0, 1}, worker->rows};
    run_section(worker, section);
}

void smi_worker_run_pass(smi_worker *worker, uint32_t stage, smi_range positions, int64_t span) {
    bool across = worker->program->layout.across;
    for (int64_t done = 0; done < positions.count; done += span, worker->tile_number++) {
        smi_range part = {positions.first + done, SMI_MIN(span, positions.count - done)};
        worker->tile = across ? (smi_tile){part, worker->rows} : (smi_tile){worker->rows, part};
        run_section(worker, smi_pass_section(stage));
    }
}
