/* Stable argsort. Each element becomes an unsigned key of the same order. Short lines are sorted by
 * insertion, and long ones by radix from the lowest byte, which takes the same time on any input.
 */
#include "base/thread_pool.h"
#include "lower/cpu/lines.h"

#include <string.h>

enum {
    INSERTION_LENGTH = 48,   /* below this, counting 256 buckets for each byte costs more */
    TASK_ELEMENTS = 1 << 11, /* some microseconds of work */
    BUCKETS = 256,
};

typedef struct {
    uint64_t key;
    int64_t position;
} entry;

typedef struct {
    const smi_strided *source;
    smi_strided result;
    int axis;
    size_t size;
    int64_t length, lines, task_lines;
    uint64_t sign;     /* the sign bit, or 0 */
    uint64_t infinity; /* its bits, or 0 for an integer */
    uint64_t flip;     /* all of a key's bits, to sort in descending order */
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

static void sort_line(const sort_routine *self, const smi_cpu_frame *frame, int64_t line,
                      entry *entries) {
    const char *from = smi_line_address(frame, self->source, self->axis, line);
    int64_t step = self->source->strides[self->axis] * (int64_t)self->size;
    for (int64_t at = 0; at < self->length; at++) {
        uint64_t bits = smi_bits_load(self->source->dtype, from + at * step);
        entries[at] = (entry){key_of(self, bits) ^ self->flip, at};
    }
    if (self->length < INSERTION_LENGTH)
        sort_by_insertion(entries, self->length);
    else
        entries = sort_by_radix(entries, entries + self->length, self->length, self->size);
    int64_t *to = (int64_t *)smi_line_address(frame, &self->result, self->axis, line);
    for (int64_t at = 0; at < self->length; at++)
        to[at * self->result.strides[self->axis]] = entries[at].position;
}

static void sort_lines(void *context, int64_t task, int thread) {
    const sort_run *run = context;
    const sort_routine *self = run->routine;
    entry *entries = (entry *)(run->frame->scratch + (size_t)thread * self->thread_bytes);
    int64_t end = SMI_MIN(self->lines, (task + 1) * self->task_lines);
    for (int64_t line = task * self->task_lines; line < end; line++)
        sort_line(self, run->frame, line, entries);
}

static void run_argsort(const void *state, const smi_cpu_frame *frame) {
    const sort_routine *self = state;
    smi_parallel_for(smi_divide_up(self->lines, self->task_lines), sort_lines,
                     &(sort_run){self, frame});
}

sm_status smi_cpu_prepare_argsort(const smi_kernel *kernel, const smi_cpu_target *target,
                                  smi_cpu_routine *routine) {
    sort_routine *self = smi_allocate(1, sizeof *self);
    if (!self)
        return SM_ERROR_MEMORY;
    const smi_strided *source = &kernel->operands[0];
    int axis = (int)kernel->attributes[0];
    int64_t length = source->dims[axis];
    size_t size = sm_dtype_size(source->dtype);
    uint64_t top = UINT64_C(1) << (8 * size - 1);
    *self = (sort_routine){
        .source = source,
        .result = smi_kernel_result(kernel),
        .axis = axis,
        .size = size,
        .length = length,
        .lines = smi_strided_size(source) / length,
        .task_lines = smi_divide_up(TASK_ELEMENTS, length),
        .sign = smi_dtype_in(source->dtype, SMI_SIGNED | SMI_FLOAT) ? top : 0,
        .infinity = smi_dtype_in(source->dtype, SMI_FLOAT) ? smi_bits_highest(source->dtype) : 0,
        .flip = kernel->attributes[1] ? top | (top - 1) : 0,
        .thread_bytes = smi_round_up(2 * (size_t)length * sizeof(entry), SMI_ALIGNMENT)};
    size_t threads = self->lines > self->task_lines ? (size_t)target->thread_count : 1;
    *routine = (smi_cpu_routine){run_argsort, smi_free, self, threads * self->thread_bytes};
    return SM_OK;
}
