/* Copies operands of any strides into the layouts that the product kernels read. */
#ifndef SMI_LOWER_CPU_SIMD_PRODUCT_PACK_H
#define SMI_LOWER_CPU_SIMD_PRODUCT_PACK_H

#include "lower/cpu/simd/product/lanes.h"

/* Steps of depth that are read side by side: few enough for the hardware to prefetch each. */
enum { PACK_STEPS = 8 };

/* The way that takes any strides: destination[line * line_stride + k * step], one at a time. */
static void copy_elements(element *destination, int64_t line_stride, int64_t step,
                          const smi_lines *source, int64_t first, int64_t count, int64_t depth) {
    const smi_lines from = *source;
    for (int64_t line = 0; line < count; line++) {
        const void *start = advance(from.dtype, from.data, (first + line) * from.line_stride);
        element *to = destination + line * line_stride;
        if (is_half(from.dtype))
            for (int64_t k = 0; k < depth; k++)
                to[k * step] = load_one(from.dtype, advance(from.dtype, start, k * from.step));
        else
            for (int64_t k = 0; k < depth; k++)
                to[k * step] = ((const element *)start)[k * from.step];
    }
}

/* Fills whole panels from adjacent lines. */
SMI_INLINE void pack_adjacent(sm_dtype dtype, int width, element *panels, int64_t panel_stride,
                              smi_lines source, int64_t panel_count, int64_t depth) {
    for (int64_t first = 0; first < depth; first += PACK_STEPS) {
        int64_t steps = SMI_MIN(PACK_STEPS, depth - first);
        for (int64_t panel = 0; panel < panel_count; panel++) {
            const void *from = advance(dtype, source.data, first * source.step + panel * width);
            element *to = panels + panel * panel_stride + first * width;
            for (int64_t k = 0; k < steps; k++, to += width) {
                const void *step = advance(dtype, from, k * source.step);
                if (width == PANEL_WIDTH) {
                    UNROLLED for (int64_t at = 0; at < PANEL_WIDTH; at += LANES) {
                        store(to + at, load_as(dtype, advance(dtype, step, at)));
                    }
                } else if (is_half(dtype)) {
                    for (int line = 0; line < width; line++)
                        to[line] = load_one(dtype, advance(dtype, step, line));
                } else {
                    memcpy(to, step, (size_t)width * sizeof *to);
                }
            }
        }
    }
}

/* Turns LANES lines with a step of 1 into a vector for each step. */
SMI_INLINE void transpose_lines(sm_dtype dtype, element *destination, int64_t step,
                                const void *source, int64_t line_stride, int64_t depth) {
    for (int64_t next = 0; next < depth; next += CHUNK_LANES) {
        int64_t k = SMI_MIN(next, depth - CHUNK_LANES); /* the last chunk overlaps */
        vector steps[CHUNK_LANES];
        load_transposed(dtype, advance(dtype, source, k), line_stride, steps);
        UNROLLED for (int index = 0; index < CHUNK_LANES; index++) {
            store(destination + (k + index) * step, steps[index]);
        }
    }
}

static void transpose(element *destination, int64_t step, sm_dtype dtype, const void *source,
                      int64_t line_stride, int64_t depth) {
    WITH_DTYPE(dtype, transpose_lines, destination, step, source, line_stride, depth);
}

/* `length` is at least LANES; the last vector overlaps. */
SMI_INLINE void copy_runs(sm_dtype dtype, element *destination, int64_t destination_stride,
                          const void *source, int64_t source_stride, int64_t count,
                          int64_t length) {
    for (int64_t run = 0; run < count; run++) {
        const void *from = advance(dtype, source, run * source_stride);
        element *to = destination + run * destination_stride;
        int64_t at = 0;
        for (; at + PANEL_WIDTH <= length; at += PANEL_WIDTH) {
            UNROLLED for (int64_t lane = 0; lane < PANEL_WIDTH; lane += LANES) {
                store(to + at + lane, load_as(dtype, advance(dtype, from, at + lane)));
            }
        }
        for (; at < length; at += LANES) {
            int64_t start = SMI_MIN(at, length - LANES);
            store(to + start, load_as(dtype, advance(dtype, from, start)));
        }
    }
}

static void copy(void *lines, int64_t line_stride, const smi_lines *source, int64_t count,
                 int64_t depth) {
    sm_dtype dtype = source->dtype;
    if (source->step == 1 && depth >= LANES) {
        WITH_DTYPE(dtype, copy_runs, lines, line_stride, source->data, source->line_stride, count,
                   depth);
    } else if (source->line_stride == 1 && depth >= LANES && count >= CHUNK_LANES) {
        for (int64_t next = 0; next < depth; next += LANES) {
            int64_t k = SMI_MIN(next, depth - LANES);
            transpose((element *)lines + k, line_stride, dtype,
                      advance(dtype, source->data, k * source->step), source->step, count);
        }
    } else if (depth >= count) {
        copy_elements(lines, line_stride, 1, source, 0, count, depth);
    } else {
        smi_lines steps = {source->data, dtype, source->step, source->line_stride};
        copy_elements(lines, 1, line_stride, &steps, 0, depth, count);
    }
}

static void pack_left(void *panels, int64_t panel_stride, const smi_lines *source, int64_t count,
                      int64_t depth) {
    int64_t panel = source->line_stride == 1 ? count / SMI_TILE_ROWS : 0;
    WITH_DTYPE(source->dtype, pack_adjacent, SMI_TILE_ROWS, panels, panel_stride, *source, panel,
               depth);
    for (int64_t first = panel * SMI_TILE_ROWS; first < count; first += SMI_TILE_ROWS, panel++)
        copy_elements((element *)panels + panel * panel_stride, 1, SMI_TILE_ROWS, source, first,
                      SMI_MIN(SMI_TILE_ROWS, count - first), depth);
}

static void pack_right(void *panels, int64_t panel_stride, const smi_lines *source, int64_t count,
                       int64_t depth) {
    sm_dtype dtype = source->dtype;
    int64_t whole = source->line_stride == 1 ? count / PANEL_WIDTH : 0;
    WITH_DTYPE(dtype, pack_adjacent, PANEL_WIDTH, panels, panel_stride, *source, whole, depth);
    for (int64_t first = whole * PANEL_WIDTH; first < count; first += LANES) {
        element *to = (element *)panels + first / PANEL_WIDTH * panel_stride + first % PANEL_WIDTH;
        const void *from = advance(dtype, source->data, first * source->line_stride);
        int64_t lines = SMI_MIN(LANES, count - first);
        if (lines == LANES && source->step == 1 && depth >= CHUNK_LANES) {
            transpose(to, PANEL_WIDTH, dtype, from, source->line_stride, depth);
        } else if (lines == LANES && source->line_stride == 1) {
            copy(to, PANEL_WIDTH, &(smi_lines){from, dtype, source->step, 1}, depth, LANES);
        } else {
            for (int64_t k = 0; lines < LANES && k < depth; k++)
                store(to + k * PANEL_WIDTH, (vector){0});
            copy_elements(to, 1, PANEL_WIDTH, source, first, lines, depth);
        }
    }
}

#endif
