/* Scatter and scatter-add, on one thread, since updates apply in row-major order.
 *
 * Updates go in runs along their last axis. Where no index varies along it, as in an embedding's
 * gradient, a run is checked once and moved as a whole. Sums of a half type are made in an f32 copy
 * of the result, of which only the elements that are updated are ever filled in.
 */
#include "lower/cpu/copy.h"
#include "lower/cpu/fold.h"
#include "lower/cpu/lines.h"

/* What a walk over the updates does at each place. All but sums of a half type need only UPDATE. */
typedef enum { WIDEN, UPDATE, NARROW } sweep;

typedef struct {
    const smi_kernel *kernel;
    smi_strided result;
    smi_strided own;          /* maps an update's coordinates on the axes without an index */
    int indexed[SM_MAX_RANK]; /* the axis of each index */
    int last;                 /* the updates' last axis */
    int64_t length, run;      /* of that axis, and of the runs into which it is cut */
    int64_t size;
    smi_copy *copy;
    const smi_fold *sum; /* NULL for a plain scatter */
    bool widens;
} scatter_routine;

static void apply_widened(const scatter_routine *self, sweep what, uint16_t *halves, float *sums,
                          const uint16_t *from) {
    const smi_strided *updates = &self->kernel->operands[0];
    int64_t to_stride = self->own.strides[self->last], from_stride = updates->strides[self->last];
    for (int64_t at = 0; at < self->run; at++) {
        int64_t to = at * to_stride;
        switch (what) {
        case WIDEN: sums[to] = (float)smi_bits_to_double(updates->dtype, halves[to]); break;
        case UPDATE:
            sums[to] += (float)smi_bits_to_double(updates->dtype, from[at * from_stride]);
            break;
        case NARROW: halves[to] = (uint16_t)smi_bits_from_double(updates->dtype, sums[to]); break;
        }
    }
}

static void apply(const scatter_routine *self, const smi_cpu_frame *frame, sweep what,
                  int64_t target, const char *from) {
    const smi_strided *updates = &self->kernel->operands[0];
    int64_t to_stride = self->own.strides[self->last], from_stride = updates->strides[self->last];
    char *to = (char *)frame->arguments[self->result.argument] +
               (self->result.offset + target) * self->size;
    if (!self->sum) {
        self->copy(to, from, &(smi_copy_shape){1, self->run, 0, to_stride, 0, from_stride});
    } else if (self->widens) {
        apply_widened(self, what, (uint16_t *)to, (float *)frame->scratch + target,
                      (const uint16_t *)from);
    } else if (self->run > 1 && to_stride == 1 && from_stride == 1) {
        self->sum->lines(to, from, self->run, self->run);
    } else if (updates->dtype == SM_F32) {
        for (int64_t at = 0; at < self->run; at++)
            ((float *)to)[at * to_stride] += ((const float *)from)[at * from_stride];
    } else {
        for (int64_t at = 0; at < self->run; at++)
            self->sum->lines(to + at * to_stride * self->size, from + at * from_stride * self->size,
                             1, 1);
    }
}

/* False if any index is out of range. */
static bool scatter_line(const scatter_routine *self, const smi_cpu_frame *frame, sweep what,
                         int64_t line) {
    const smi_strided *updates = &self->kernel->operands[0], *indices = updates + 1;
    int index_count = self->kernel->operand_count - 1;
    const int64_t *index_lines[SM_MAX_RANK];
    for (int which = 0; which < index_count; which++)
        index_lines[which] =
            (const int64_t *)smi_line_address(frame, &indices[which], self->last, line);
    const char *from = smi_line_address(frame, updates, self->last, line);
    int64_t start = smi_line_offset(&self->own, self->last, line);
    bool all_inside = true;
    for (int64_t at = 0; at < self->length; at += self->run) {
        int64_t target = start + at * self->own.strides[self->last];
        bool inside = true;
        for (int which = 0; inside && which < index_count; which++) {
            int64_t index = index_lines[which][at * indices[which].strides[self->last]];
            inside = index >= 0 && index < self->result.dims[self->indexed[which]];
            target += inside ? index * self->result.strides[self->indexed[which]] : 0;
        }
        if (inside)
            apply(self, frame, what, target, from + at * updates->strides[self->last] * self->size);
        all_inside &= inside;
    }
    return all_inside;
}

static void sweep_lines(const scatter_routine *self, const smi_cpu_frame *frame, sweep what) {
    int64_t lines = smi_strided_size(&self->kernel->operands[0]) / self->length;
    for (int64_t line = 0; line < lines; line++)
        if (!scatter_line(self, frame, what, line))
            smi_cpu_report_index(frame, self->kernel->node);
}

static void run_scatter(const void *state, const smi_cpu_frame *frame) {
    const scatter_routine *self = state;
    if (self->widens)
        sweep_lines(self, frame, WIDEN);
    sweep_lines(self, frame, UPDATE);
    if (self->widens)
        sweep_lines(self, frame, NARROW);
}

/* An axis that has an index can still make runs, if every index stays the same along it; but then
 * they all fall on one element, which a copy would not write in order. */
static bool has_runs(const scatter_routine *self) {
    for (int index = 1; index < self->kernel->operand_count; index++)
        if (self->kernel->operands[index].strides[self->last] != 0)
            return false;
    return self->own.strides[self->last] != 0;
}

sm_status smi_cpu_prepare_scatter(const smi_kernel *kernel, const smi_cpu_target *target,
                                  smi_cpu_routine *routine) {
    scatter_routine *self = smi_allocate(1, sizeof *self);
    if (!self)
        return SM_ERROR_MEMORY;
    const smi_strided *updates = &kernel->operands[0];
    bool adds = kernel->op == SMI_OP_SCATTER_ADD;
    bool widens = adds && smi_dtype_in(updates->dtype, SMI_HALF);
    *self = (scatter_routine){
        .kernel = kernel,
        .result = smi_kernel_result(kernel),
        .own = *updates,
        .last = SMI_MAX(updates->rank - 1, 0),
        .length = updates->rank ? updates->dims[updates->rank - 1] : 1,
        .size = (int64_t)sm_dtype_size(updates->dtype),
        .copy = smi_copy_find(target->isa, sm_dtype_size(updates->dtype)),
        .sum =
            adds ? smi_fold_find(target->isa, SMI_OP_ADD, widens ? SM_F32 : updates->dtype) : NULL,
        .widens = widens};
    self->own.offset = 0;
    for (int axis = 0, index = 0; axis < updates->rank; axis++) {
        bool has_index = smi_axes_has((smi_axes)kernel->attributes[0], axis);
        self->own.strides[axis] = has_index ? 0 : self->result.strides[axis];
        if (has_index)
            self->indexed[index++] = axis;
    }
    self->run = has_runs(self) ? self->length : 1;
    size_t sums = widens ? (size_t)smi_strided_size(&self->result) : 0;
    *routine = (smi_cpu_routine){run_scatter, smi_free, self, sums * sizeof(float)};
    return SM_OK;
}
