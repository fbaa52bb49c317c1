/* Stable argsort, and top_k. Each element becomes an unsigned key of the same order. Short lists
 * are sorted by insertion, and long ones by radix from the lowest byte, which takes the same time
 * on any input.
 *
 * top_k lists candidates as it goes along a line. Whenever it has about 2k, it sorts them and keeps
 * the first k, and from then on lists only elements that beat the last of those. Few do, so most of
 * a line costs one comparison for each element, and the worst case is still linear. Argsort is the
 * case in which the list holds the whole line.
 */
#include "base/thread_pool.h"
#include "lower/cpu/lines.h"

#include <string.h>

enum {
    INSERTION_LENGTH = 48,   /* below this, counting 256 buckets for each byte costs more */
    TASK_ELEMENTS = 1 << 11, /* some microseconds of work */
    BUCKETS = 256,
    LEAST_SPARE = 8,     /* candidates beyond k, so that a small k does not sort after every one */
    SKIPPED_FLOATS = 16, /* that are compared at once: a cache line */
};

typedef struct {
    uint64_t key;
    int64_t position;
} entry;

typedef struct {
    const smi_strided *source;
    const smi_strided *values; /* NULL for argsort */
    const smi_strided *positions;
    int axis;
    size_t size;
    int64_t length, lines, task_lines;
    int64_t k, capacity; /* how many of a line are wanted, and how many the list holds */
    uint64_t sign;       /* the sign bit, or 0 */
    uint64_t infinity;   /* its bits, or 0 for an integer */
    uint64_t flip;       /* all of a key's bits, to sort in descending order */
    size_t thread_bytes;
} sort_routine;

typedef struct {
    const sort_routine *routine;
    const smi_cpu_frame *frame;
} sort_run;

static uint64_t key_of(const sort_routine *self, uint64_t bits) {
    if (!self->infinity)
        return bits ^ self->sign;
    uint64_t magnitude = bits & ~self->sign;
    if (magnitude > self->infinity)
        return self->sign + self->infinity + 1;
    return bits & self->sign ? self->sign - magnitude : self->sign + magnitude;
}

static void sort_by_insertion(entry *entries, int64_t length) {
    for (int64_t next = 1; next < length; next++) {
        entry held = entries[next];
        int64_t at = next;
        for (; at > 0 && entries[at - 1].key > held.key; at--)
            entries[at] = entries[at - 1];
        entries[at] = held;
    }
}

/* Returns whichever of the two arrays ends up sorted. */
static entry *sort_by_radix(entry *from, entry *to, int64_t length, size_t key_bytes) {
    for (size_t shift = 0; shift < 8 * key_bytes; shift += 8) {
        int64_t starts[BUCKETS] = {0};
        for (int64_t at = 0; at < length; at++)
            starts[from[at].key >> shift & (BUCKETS - 1)]++;
        if (starts[from[0].key >> shift & (BUCKETS - 1)] == length)
            continue;
        for (int64_t bucket = 0, start = 0; bucket < BUCKETS; bucket++) {
            int64_t count = starts[bucket];
            starts[bucket] = start;
            start += count;
        }
        for (int64_t at = 0; at < length; at++)
            to[starts[from[at].key >> shift & (BUCKETS - 1)]++] = from[at];
        entry *sorted = to;
        to = from;
        from = sorted;
    }
    return from;
}

/* Leaves the first `wanted` of `count` entries in order. The radix sort uses as many again. */
static void sort_entries(const sort_routine *self, entry *entries, int64_t count, int64_t wanted) {
    if (count < INSERTION_LENGTH)
        sort_by_insertion(entries, count);
    else if (sort_by_radix(entries, entries + count, count, self->size) != entries)
        memcpy(entries, entries + count, (size_t)wanted * sizeof *entries);
}

/* Each size has a copy of its own, which then is a single load. */
static uint64_t load_bits(const char *element, size_t size) {
    uint64_t bits = 0;
    if (size == 4)
        memcpy(&bits, element, 4);
    else if (size == 8)
        memcpy(&bits, element, 8);
    else if (size == 2)
        memcpy(&bits, element, 2);
    else
        memcpy(&bits, element, 1);
    return bits;
}

/* The start of the first block, from `at` on, that may have an element which beats
 * `line[worst]`. */
static int64_t skip_floats(const sort_routine *self, const float *line, int64_t at, int64_t worst) {
    typedef float floats __attribute__((vector_size(16)));
    typedef int32_t flags __attribute__((vector_size(16)));
    const float sign = self->flip ? -1.0F : 1.0F, bound = sign * line[worst];
    for (; at + SKIPPED_FLOATS <= self->length; at += SKIPPED_FLOATS) {
        flags loses = ~(flags){0};
#pragma GCC unroll 4
        for (int lane = 0; lane < SKIPPED_FLOATS; lane += 4) {
            floats x;
            memcpy(&x, line + at + lane, sizeof x);
            loses &= x * sign >= bound; /* false for NaN, which the keys then judge */
        }
        if (!(loses[0] & loses[1] & loses[2] & loses[3]))
            break;
    }
    return at;
}

/* Leaves the first k of a line in `entries`. An element that ties with the k-th comes after it. */
static void select_first(const sort_routine *self, const char *line, int64_t step, entry *entries) {
    bool skips = self->source->dtype == SM_F32 && step == sizeof(float);
    int64_t count = 0, at = 0;
    for (; at < self->capacity; at++)
        entries[count++] =
            (entry){key_of(self, load_bits(line + at * step, self->size)) ^ self->flip, at};
    while (at < self->length) {
        sort_entries(self, entries, count, self->k);
        count = self->k;
        const entry worst = entries[count - 1];
        while (at < self->length && count < self->capacity) {
            if (skips)
                at = skip_floats(self, (const float *)line, at, worst.position);
            for (int64_t end = SMI_MIN(at + SKIPPED_FLOATS, self->length);
                 at < end && count < self->capacity; at++) {
                uint64_t key = key_of(self, load_bits(line + at * step, self->size)) ^ self->flip;
                if (key < worst.key)
                    entries[count++] = (entry){key, at};
            }
        }
    }
    sort_entries(self, entries, count, self->k);
}

static void sort_line(const sort_routine *self, const smi_cpu_frame *frame, int64_t line,
                      entry *entries) {
    const char *from = smi_line_address(frame, self->source, self->axis, line);
    int64_t size = (int64_t)self->size, step = self->source->strides[self->axis] * size;
    select_first(self, from, step, entries);
    int64_t stride = self->positions->strides[self->axis];
    int64_t *positions = (int64_t *)smi_line_address(frame, self->positions, self->axis, line);
    for (int64_t at = 0; at < self->k; at++)
        positions[at * stride] = entries[at].position;
    if (!self->values)
        return;
    char *values = smi_line_address(frame, self->values, self->axis, line);
    for (int64_t at = 0; at < self->k; at++)
        memcpy(values + at * stride * size, from + entries[at].position * step, self->size);
}

static void sort_lines(void *context, int64_t task, int thread) {
    const sort_run *run = context;
    const sort_routine *self = run->routine;
    entry *entries = (entry *)(run->frame->scratch + (size_t)thread * self->thread_bytes);
    int64_t end = SMI_MIN(self->lines, (task + 1) * self->task_lines);
    for (int64_t line = task * self->task_lines; line < end; line++)
        sort_line(self, run->frame, line, entries);
}

static void run_sort(const void *state, const smi_cpu_frame *frame) {
    const sort_routine *self = state;
    smi_parallel_for(smi_divide_up(self->lines, self->task_lines), sort_lines,
                     &(sort_run){self, frame});
}

sm_status smi_cpu_prepare_sort(const smi_kernel *kernel, const smi_cpu_target *target,
                               smi_cpu_routine *routine) {
    sort_routine *self = smi_allocate(1, sizeof *self);
    if (!self)
        return SM_ERROR_MEMORY;
    const smi_strided *source = &kernel->operands[0];
    int axis = (int)kernel->attributes[0];
    int64_t length = source->dims[axis], k = kernel->results->dims[axis];
    int64_t capacity = SMI_MIN(length, k + SMI_MAX(k, LEAST_SPARE));
    size_t size = sm_dtype_size(source->dtype);
    uint64_t top = UINT64_C(1) << (8 * size - 1);
    *self = (sort_routine){
        .source = source,
        .values = kernel->op == SMI_OP_TOP_K ? kernel->results : NULL,
        .positions = &kernel->results[kernel->result_count - 1],
        .axis = axis,
        .size = size,
        .length = length,
        .k = k,
        .capacity = capacity,
        .lines = smi_strided_size(source) / length,
        .task_lines = smi_divide_up(TASK_ELEMENTS, length),
        .sign = smi_dtype_in(source->dtype, SMI_SIGNED | SMI_FLOAT) ? top : 0,
        .infinity = smi_dtype_in(source->dtype, SMI_FLOAT) ? smi_bits_highest(source->dtype) : 0,
        .flip = kernel->attributes[1] ? top | (top - 1) : 0,
        .thread_bytes = smi_round_up(2 * (size_t)capacity * sizeof(entry), SMI_ALIGNMENT)};
    size_t threads = self->lines > self->task_lines ? (size_t)target->thread_count : 1;
    *routine = (smi_cpu_routine){run_sort, smi_free, self, threads * self->thread_bytes};
    return SM_OK;
}
