/* The geometry of a convolution's patches, and the copy that gathers them. */
#include "lower/cpu/contraction/patches.h"

#include <string.h>

/* Groups in a bundle: two cache lines of each source pixel. */
enum { MOST_BUNDLED_GROUPS = 32 };

smi_patches smi_patches_describe(const smi_kernel *kernel, smi_isa isa, const smi_strided *source,
                                 const smi_strided *pixels, const smi_strided *filter) {
    smi_patches patches = {
        .kernels = smi_gemm_kernels(isa, SM_F32),
        .source = source,
        .window = smi_convolution_from(kernel->attributes),
        .reversed = kernel->op == SMI_OP_CONVOLUTION_INPUT_GRADIENT,
        .taps = {filter->dims[1], filter->dims[2]},
        .grid = {pixels->dims[1], pixels->dims[2]},
        .pixels = pixels->dims[0] * pixels->dims[1] * pixels->dims[2],
        .width = 1,
    };
    int64_t groups = patches.window.groups, lanes = patches.kernels->lanes;
    patches.channels = source->dims[3] / groups;
    patches.columns = pixels->dims[3] / groups;
    for (int axis = 0; axis < 2; axis++)
        patches.periods[axis] =
            patches.reversed ? SMI_MIN(patches.window.stride[axis], patches.grid[axis]) : 1;
    if (patches.columns < lanes && groups > patches.columns)
        patches.width = smi_even_part(groups, MOST_BUNDLED_GROUPS, lanes);
    patches.bundle_count = smi_divide_up(groups, patches.width);
    return patches;
}

/* The taps that reach x at `offset` from some pixel of y. */
static smi_taps reversed_taps(const smi_patches *patches, int axis, int64_t offset) {
    const smi_convolution *window = &patches->window;
    int64_t stride = window->stride[axis], dilation = window->dilation[axis];
    int64_t length = patches->taps[axis];
    smi_taps taps = {.step = 1};
    while (taps.step < length && taps.step * dilation % stride != 0)
        taps.step++;
    for (; taps.first < taps.step; taps.first++) {
        int64_t count = smi_divide_up(length - taps.first, taps.step);
        if ((offset + window->pad_before[axis] - taps.first * dilation) % stride == 0) {
            /* From the last to the first, which goes forward through y. */
            return (smi_taps){taps.first + (count - 1) * taps.step, -taps.step, count,
                              taps.position};
        }
        taps.position += count;
    }
    return taps;
}

smi_phase smi_patches_phase(const smi_patches *patches, int64_t y_offset, int64_t x_offset) {
    smi_phase phase = {.offsets = {y_offset, x_offset}};
    for (int axis = 0; axis < 2; axis++)
        phase.taps[axis] = patches->reversed ? reversed_taps(patches, axis, phase.offsets[axis])
                                             : (smi_taps){0, 1, patches->taps[axis], 0};
    return phase;
}

/* Strides are mostly 1, and a division is slow enough to show beside a short copy. */
static int64_t divide(int64_t value, int64_t stride) {
    return stride > 1 ? value / stride : value;
}

bool smi_patches_next_span(const smi_patches *patches, const smi_patch_range *range,
                           int64_t *cursor, smi_span *span) {
    int64_t width = patches->grid[1], period = patches->periods[1];
    while (*cursor < range->end_pixel) {
        int64_t row = *cursor / width, x = *cursor % width, y = row % patches->grid[0];
        int64_t end = SMI_MIN(width, range->end_pixel - row * width);
        *cursor = (row + 1) * width;
        if (patches->periods[0] > 1 && y % patches->periods[0] != range->phase.offsets[0])
            continue;
        if (period > 1)
            x += (range->phase.offsets[1] - x % period + period) % period;
        if (x < end) {
            *span = (smi_span){row / patches->grid[0], y, x, row * width + x,
                               divide(end - x + period - 1, period)};
            return true;
        }
    }
    return false;
}

/* Where a pixel meets the source along one axis, under the phase's tap number `index`. */
static int64_t source_coordinate(const smi_patches *patches, const smi_phase *phase, int axis,
                                 int64_t pixel, int64_t index) {
    const smi_convolution *window = &patches->window;
    const smi_taps *taps = &phase->taps[axis];
    int64_t reach =
        (taps->first + index * taps->step) * window->dilation[axis] - window->pad_before[axis];
    return patches->reversed ? divide(pixel - reach, window->stride[axis])
                             : pixel * window->stride[axis] + reach;
}

/* How far the source moves from one pixel of a span to the next. */
static int64_t pixel_step(const smi_patches *patches) {
    return patches->reversed ? 1 : patches->window.stride[1];
}

/* A run of the depth within one row of taps. It may cover up to `more_taps` after its first,
 * where the taps' channels follow each other in the source. */
typedef struct {
    int64_t tap[2], channel, length, more_taps;
} segment;

static void clear_rows(float *rows, int64_t row_stride, int64_t first, int64_t end,
                       int64_t length) {
    for (int64_t row = first; row < end; row++) {
        if (length == 1)
            rows[row * row_stride] = 0;
        else
            memset(rows + row * row_stride, 0, (size_t)length * sizeof *rows);
    }
}

/* Copies the pixels from `first` to `end`, whose segments reach into the padding. Only the part
 * that lies in the source is copied. */
static void gather_clipped(const smi_patches *patches, const float *source_row, int64_t x,
                           int64_t first, int64_t end, const segment *part, float *rows,
                           int64_t row_stride) {
    const smi_strided *source = patches->source;
    for (int64_t pixel = first; pixel < end; pixel++) {
        int64_t start = (x + pixel * pixel_step(patches)) * patches->channels + part->channel;
        int64_t inside = SMI_MAX(0, -start);
        int64_t count = SMI_MIN(part->length, source->dims[2] * patches->channels - start) - inside;
        if (count > 0)
            memcpy(rows + pixel * row_stride + inside, source_row + start + inside,
                   (size_t)count * sizeof *rows);
    }
}

/* Copies `count` pixels' segments that lie wholly in the source, the first of them at `start`. */
static void gather_inside(const smi_patches *patches, int64_t bundle, const float *start,
                          int64_t count, int64_t length, float *rows, int64_t row_stride) {
    const int64_t *strides = patches->source->strides;
    smi_lines lines = {start, SM_F32, count > 1 ? pixel_step(patches) * strides[2] : 0,
                       patches->source->dims[3] > 1 ? strides[3] : 1};
    if (patches->width == 1) {
        patches->kernels->copy(rows, row_stride, &lines, count, length);
        return;
    }
    lines.step *= patches->channels;
    for (int64_t channel = 0; channel < length; channel++) {
        lines.data = start + channel * strides[3];
        patches->kernels->copy(rows + channel * patches->width, row_stride, &lines, count,
                               smi_patches_groups_in(patches, bundle));
    }
}

static void gather_segment(const smi_patches *patches, const float *image,
                           const smi_patch_range *range, const smi_span *span, const segment *part,
                           float *rows, int64_t row_stride) {
    const smi_strided *source = patches->source;
    int64_t y = source_coordinate(patches, &range->phase, 0, span->y, part->tap[0]);
    int64_t x = source_coordinate(patches, &range->phase, 1, span->x, part->tap[1]);
    int64_t step = pixel_step(patches), length = part->length * patches->width;
    if (y < 0 || y >= source->dims[1]) {
        clear_rows(rows, row_stride, 0, span->count, length);
        return;
    }
    int64_t room = source->dims[2] - part->more_taps - x;
    int64_t first = x < 0 ? SMI_MIN(span->count, divide(step - 1 - x, step)) : 0;
    int64_t end = SMI_MAX(first, SMI_MIN(span->count, divide(room + step - 1, step)));
    const float *source_row = image + y * source->strides[1];
    clear_rows(rows, row_stride, 0, first, length);
    clear_rows(rows, row_stride, end, span->count, length);
    if (part->more_taps > 0) {
        gather_clipped(patches, source_row, x, 0, first, part, rows, row_stride);
        gather_clipped(patches, source_row, x, end, span->count, part, rows, row_stride);
    }
    if (first < end)
        gather_inside(patches, range->bundle,
                      source_row + (x + first * step) * source->strides[2] +
                          part->channel * source->strides[3],
                      end - first, part->length, rows + first * row_stride, row_stride);
}

/* Whether all channels of a row of taps are adjacent in the source. */
static bool taps_adjoin(const smi_patches *patches, const smi_phase *phase) {
    const int64_t *strides = patches->source->strides;
    int64_t x = phase->offsets[1];
    return patches->window.groups == 1 && strides[2] == patches->channels &&
           (strides[3] == 1 || patches->channels == 1) &&
           source_coordinate(patches, phase, 1, x, 1) ==
               source_coordinate(patches, phase, 1, x, 0) + 1;
}

int64_t smi_patches_gather(const smi_patches *patches, const float *source,
                           const smi_patch_range *range, float *rows, int64_t row_stride) {
    const int64_t *strides = patches->source->strides, channels = patches->channels;
    int64_t across = range->phase.taps[1].count, tap = range->first_k / channels, count = 0;
    const segment opening = {{tap / across, tap % across}, range->first_k % channels};
    bool adjoin = across > 1 && taps_adjoin(patches, &range->phase);
    source += range->bundle * patches->width * channels * strides[3];
    smi_span span;
    for (int64_t cursor = range->first_pixel; smi_patches_next_span(patches, range, &cursor, &span);
         count += span.count) {
        segment part = opening;
        for (int64_t k = 0; k < range->depth; k += part.length) {
            part.more_taps = adjoin ? across - 1 - part.tap[1] : 0;
            part.length = SMI_MIN((1 + part.more_taps) * channels - part.channel, range->depth - k);
            gather_segment(patches, source + span.image * strides[0], range, &span, &part,
                           rows + count * row_stride + k * patches->width, row_stride);
            part.channel = 0;
            part.tap[1] += 1 + part.more_taps;
            if (part.tap[1] == across) {
                part.tap[0]++;
                part.tap[1] = 0;
            }
        }
    }
    return count;
}

void smi_patches_multiply(const smi_patches *patches, int64_t bundle, smi_product product) {
    if (patches->width == 1) {
        patches->kernels->multiply(&product);
        return;
    }
    int64_t columns = product.columns;
    product.columns = smi_patches_groups_in(patches, bundle);
    for (int64_t column = 0; column < columns; column++) {
        patches->kernels->multiply_lanes(&product);
        product.b.data = (const float *)product.b.data + product.b.panel_stride;
        product.c = (float *)product.c + patches->width;
    }
}
