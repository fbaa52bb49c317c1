/* Copies operands of any strides into the layouts that the product kernels read. */
#ifndef SMI_LOWER_CPU_SIMD_PRODUCT_PACK_H
#define SMI_LOWER_CPU_SIMD_PRODUCT_PACK_H

#include "lower/cpu/simd/product/lanes.h"

enum {
    /* Steps of depth that are packed together, so that each panel gets whole cache lines. */
    PACK_STEPS = 8,
    /* The hardware does not prefetch short runs that lie far apart, so they are prefetched this
     * far ahead, which hides the latency of an outer cache. */
    PREFETCH_STEPS = 16,
    /* Steps of too few lines that are padded at a time, on the stack. */
    PADDED_STEPS = 64,
};

/* The slow path, for any strides: fills destination[line * line_stride + k * step] one element
 * at a time. */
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

SMI_INLINE void pack_step(sm_dtype dtype, int width, element *to, const void *from) {
    if (width == PANEL_WIDTH) {
        UNROLLED for (int64_t at = 0; at < PANEL_WIDTH; at += LANES) {
            store(to + at, load_as(dtype, advance(dtype, from, at)));
        }
    } else if (is_half(dtype)) {
        for (int line = 0; line < width; line++)
            to[line] = load_one(dtype, advance(dtype, from, line));
    } else {
        memcpy(to, from, (size_t)width * sizeof *to);
    }
}

/* Fills whole panels from adjacent lines. */
SMI_INLINE void pack_adjacent(sm_dtype dtype, int width, element *panels, int64_t panel_stride,
                              smi_lines source, int64_t panel_count, int64_t depth) {
    int64_t k = 0;
    for (; k + PACK_STEPS <= depth; k += PACK_STEPS) {
        for (int64_t panel = 0; panel < panel_count; panel++) {
            const void *from = advance(dtype, source.data, k * source.step + panel * width);
            element *to = panels + panel * panel_stride + k * width;
            UNROLLED for (int step = 0; step < PACK_STEPS; step++) {
                const void *run = advance(dtype, from, step * source.step);
                prefetch(dtype, run, PREFETCH_STEPS * source.step + width - 1);
                pack_step(dtype, width, to + step * width, run);
            }
        }
    }
    for (; k < depth; k++)
        for (int64_t panel = 0; panel < panel_count; panel++)
            pack_step(dtype, width, panels + panel * panel_stride + k * width,
                      advance(dtype, source.data, k * source.step + panel * width));
}

/* Fills a vector for each step from up to LANES adjacent lines, and returns how many steps it did:
 * those from which a whole vector can be read without passing the operand's end. */
SMI_INLINE int64_t pack_vectors(sm_dtype dtype, element *to, const void *from, int64_t step,
                                int64_t lines, int64_t depth) {
    if (lines < LANES)
        depth = step > 0 ? SMI_MAX(0, depth - smi_divide_up(LANES - lines, step)) : 0;
    vector_bits kept = {0};
    for (int lane = 0; lane < LANES; lane++)
        kept[lane] = lane < lines ? -1 : 0;
    for (int64_t k = 0; k < depth; k++) {
        vector values = load_as(dtype, advance(dtype, from, k * step));
        store(to + k * PANEL_WIDTH, (vector)((vector_bits)values & kept));
    }
    return depth;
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

/* Runs of `piece` to twice as many elements, as two pieces that may overlap. */
SMI_INLINE void copy_short_runs(int piece, element *to, int64_t line_stride, smi_lines source,
                                int64_t count, int64_t length) {
    for (int64_t run = 0; run < count; run++) {
        const element *from = (const element *)source.data + run * source.line_stride;
        memcpy(to + run * line_stride, from, (size_t)piece * sizeof *to);
        memcpy(to + run * line_stride + length - piece, from + length - piece,
               (size_t)piece * sizeof *to);
    }
}

static void copy(void *lines, int64_t line_stride, const smi_lines *source, int64_t count,
                 int64_t depth) {
    sm_dtype dtype = source->dtype;
    if (source->step == 1 && depth >= LANES) {
        WITH_DTYPE(dtype, copy_runs, lines, line_stride, source->data, source->line_stride, count,
                   depth);
    } else if (source->step == 1 && depth >= 2 && !is_half(dtype)) {
        if (depth >= 8)
            copy_short_runs(8, lines, line_stride, *source, count, depth);
        else if (depth >= 4)
            copy_short_runs(4, lines, line_stride, *source, count, depth);
        else
            copy_short_runs(2, lines, line_stride, *source, count, depth);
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

/* As transpose, for fewer than LANES lines and at least PADDED_STEPS steps. */
static void transpose_padded(element *panel, smi_lines source, int64_t count, int64_t depth) {
    element padded[LANES][PADDED_STEPS] = {{0}};
    const void *start = source.data;
    for (int64_t next = 0; next < depth; next += PADDED_STEPS) {
        int64_t k = SMI_MIN(next, depth - PADDED_STEPS);
        source.data = advance(source.dtype, start, k);
        copy(padded, PADDED_STEPS, &source, count, PADDED_STEPS);
        transpose(panel + k * PANEL_WIDTH, PANEL_WIDTH, ELEMENT_DTYPE, padded, PADDED_STEPS,
                  PADDED_STEPS);
    }
}

static void pack_right(void *panels, int64_t panel_stride, const smi_lines *source, int64_t count,
                       int64_t depth) {
    sm_dtype dtype = source->dtype;
    int64_t whole = source->line_stride == 1 ? count / PANEL_WIDTH : 0;
    WITH_DTYPE(dtype, pack_adjacent, PANEL_WIDTH, panels, panel_stride, *source, whole, depth);
    for (int64_t first = whole * PANEL_WIDTH; first < count; first += LANES) {
        element *to = (element *)panels + first / PANEL_WIDTH * panel_stride + first % PANEL_WIDTH;
        smi_lines rest = *source;
        rest.data = advance(dtype, rest.data, first * rest.line_stride);
        int64_t lines = SMI_MIN(LANES, count - first), done = 0;
        if (lines == LANES && rest.step == 1 && depth >= CHUNK_LANES) {
            transpose(to, PANEL_WIDTH, dtype, rest.data, rest.line_stride, depth);
            continue;
        }
        if (rest.step == 1 && depth >= PADDED_STEPS && lines > LANES / 4) {
            transpose_padded(to, rest, lines, depth);
            continue;
        }
        if (rest.line_stride == 1)
            done = WITH_DTYPE(dtype, pack_vectors, to, rest.data, rest.step, lines, depth);
        if (done == depth)
            continue;
        for (int64_t k = done; k < depth; k++)
            store(to + k * PANEL_WIDTH, (vector){0});
        rest.data = advance(dtype, rest.data, done * rest.step);
        copy_elements(to + done * PANEL_WIDTH, 1, PANEL_WIDTH, &rest, 0, lines, depth - done);
    }
}

#endif
