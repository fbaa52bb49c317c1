/* The product kernels, written once for every vector width and element type. PRODUCT_KERNELS
 * initializes their table. */
#ifndef SMI_LOWER_CPU_SIMD_PRODUCT_MULTIPLY_H
#define SMI_LOWER_CPU_SIMD_PRODUCT_MULTIPLY_H

#include "lower/cpu/simd/product/stripes.h"

enum {
    /* Steps of depth per pass of multiply_across over its sums; each takes a register. */
    ACROSS_STEPS = 4,
    /* Independent sums that hide the latency of a multiply-add, where each needs two loads. */
    CHAINS = 4,
    /* Lines that lie a multiple of this apart map to the same set of the L1 cache, and evict
     * each other. So multiply_along reads half of them a few cache lines behind the others. */
    ALIASING_BYTES = 2048,
    ALIASING_LAG = 3 * 64 / ELEMENT_BYTES,
};

static void add(void *sums, const void *terms, int64_t count) {
    element *to = sums;
    const element *from = terms;
    int64_t at = 0;
    for (; at + LANES <= count; at += LANES)
        store(to + at, load(to + at) + load(from + at));
    for (; at < count; at++)
        to[at] += from[at];
}

SMI_INLINE void finish(element *c, vector sum, bool accumulate) {
    store(c, accumulate ? load(c) + sum : sum);
}

/* One register tile; `rows` and `vectors` are constants. */
SMI_INLINE void multiply_tile(int rows, int vectors, const smi_product *product, const element *a,
                              const element *b, element *c, int64_t c_stride, bool accumulate) {
    vector sums[SMI_TILE_ROWS][TILE_VECTORS];
    const element *lines[SMI_TILE_ROWS];
    UNROLLED for (int row = 0; row < rows; row++) {
        lines[row] = a + row * product->a.line_stride;
        __builtin_prefetch(c + row * c_stride + (int64_t)vectors * LANES - 1, 1);
        UNROLLED for (int column = 0; column < vectors; column++) {
            sums[row][column] = (vector){0};
        }
    }
    const int64_t a_step = product->a.step, b_step = product->b.step;
    int64_t left = product->depth, a_at = 0, b_at = 0;
    do {
        vector factors[TILE_VECTORS];
        UNROLLED for (int64_t column = 0; column < vectors; column++) {
            factors[column] = load(b + b_at + column * LANES);
        }
        UNROLLED for (int row = 0; row < rows; row++) {
            vector factor = splat(lines[row][a_at]);
            UNROLLED for (int column = 0; column < vectors; column++) {
                sums[row][column] = MULTIPLY_ADD(factor, factors[column], sums[row][column]);
            }
        }
        a_at += a_step;
        b_at += b_step;
    } while (--left > 0);
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int64_t column = 0; column < vectors; column++) {
            finish(c + row * c_stride + column * LANES, sums[row][column], accumulate);
        }
    }
}

/* The columns of a last, narrow panel, from a whole tile. */
static void finish_edge(const smi_product *product, const element *tile, element *c, int64_t rows,
                        int64_t columns) {
    if (!product->accumulate)
        copy(c, product->c_stride, &(smi_lines){tile, ELEMENT_DTYPE, PANEL_WIDTH, 1}, rows,
             columns);
    else
        for (int64_t row = 0; row < rows; row++)
            add(c + row * product->c_stride, tile + row * PANEL_WIDTH, columns);
}

/* A few rows, which stay in the L1 cache, against every panel. */
SMI_INLINE void multiply_strip(int rows, const smi_product *product, const element *a, element *c) {
    element edge[SMI_TILE_ROWS * PANEL_WIDTH];
    for (int64_t panel = 0; panel * PANEL_WIDTH < product->columns; panel++) {
        const element *b = (const element *)product->b.data + panel * product->b.panel_stride;
        int64_t columns = SMI_MIN(PANEL_WIDTH, product->columns - panel * PANEL_WIDTH);
        bool whole = columns % LANES == 0, accumulate = whole && product->accumulate;
        element *to = whole ? c + panel * PANEL_WIDTH : edge;
        int64_t stride = whole ? product->c_stride : PANEL_WIDTH;
        UNROLLED for (int vectors = TILE_VECTORS; vectors > 0; vectors--) {
            if (vectors == (columns + LANES - 1) / LANES)
                multiply_tile(rows, vectors, product, a, b, to, stride, accumulate);
        }
        if (!whole)
            finish_edge(product, edge, c + panel * PANEL_WIDTH, rows, columns);
    }
}

/* A function for each height, so that each has the registers to itself. */
#define STRIP(rows)                                                                                \
    static void multiply_strip_##rows(const smi_product *product, const element *a, element *c) {  \
        multiply_strip(rows, product, a, c);                                                       \
    }
STRIP(1)
STRIP(2)
STRIP(3)
STRIP(4)
STRIP(5)
STRIP(6)
#undef STRIP

static void multiply(const smi_product *product) {
    static void (*const strips[SMI_TILE_ROWS])(const smi_product *, const element *, element *) = {
        multiply_strip_1, multiply_strip_2, multiply_strip_3,
        multiply_strip_4, multiply_strip_5, multiply_strip_6};
    for (int64_t row = 0, panel = 0; row < product->rows; row += SMI_TILE_ROWS, panel++)
        strips[SMI_MIN(SMI_TILE_ROWS, product->rows - row) - 1](
            product, (const element *)product->a.data + panel * product->a.panel_stride,
            (element *)product->c + row * product->c_stride);
}

/* Continues one row's sums by a constant number of steps, or begins them. */
SMI_INLINE void add_steps(sm_dtype dtype, int steps, bool begins, const smi_product *product,
                          const element *a, const void *b, element *c) {
    const int64_t b_step = product->b.step, columns = product->columns;
    vector factors[ACROSS_STEPS];
    UNROLLED for (int k = 0; k < steps; k++) {
        factors[k] = splat(a[k * product->a.step]);
    }
    for (int64_t at = 0; at < columns; at += 2 * LANES) {
        vector low = begins ? (vector){0} : load(c + at);
        vector high = begins ? (vector){0} : load(c + at + LANES);
        UNROLLED for (int k = 0; k < steps; k++) {
            const void *run = advance(dtype, b, k * b_step + at);
            low = MULTIPLY_ADD(factors[k], load_as(dtype, run), low);
            high = MULTIPLY_ADD(factors[k], load_as(dtype, advance(dtype, run, LANES)), high);
        }
        store(c + at, low);
        store(c + at + LANES, high);
    }
}

SMI_INLINE void multiply_across_as(sm_dtype dtype, smi_product product) {
    for (int64_t k = 0, steps = 0; k < product.depth; k += steps) {
        steps = product.depth - k >= ACROSS_STEPS ? ACROSS_STEPS : 1;
        const void *b = advance(dtype, product.b.data, k * product.b.step);
        for (int64_t row = 0; row < product.rows; row++) {
            const element *a =
                (const element *)product.a.data + row * product.a.line_stride + k * product.a.step;
            element *c = (element *)product.c + row * product.c_stride;
            if (steps == ACROSS_STEPS)
                add_steps(dtype, ACROSS_STEPS, k == 0, &product, a, b, c);
            else
                add_steps(dtype, 1, k == 0, &product, a, b, c);
        }
    }
}

static void multiply_across(const smi_product *product) {
    WITH_DTYPE(product->b.dtype, multiply_across_as, *product);
}

/* Continues the sums of LANES lines from step `k` by a chunk, transposing them in registers. */
SMI_INLINE vector add_chunk(sm_dtype dtype, vector sum, const element *a, const void *lines,
                            int64_t stride, int64_t k) {
    lines = advance(dtype, lines, k);
    __asm__("" : "+r"(lines)); /* or each line gets a pointer of its own, on the stack */
    vector steps[CHUNK_LANES];
    load_transposed(dtype, lines, stride, steps);
    UNROLLED for (int index = 0; index < CHUNK_LANES; index++) {
        sum = MULTIPLY_ADD(splat(a[k + index]), steps[index], sum);
    }
    return sum;
}

/* One row against two vectors' worth of lines. */
SMI_INLINE void multiply_along_as(sm_dtype dtype, const smi_product *product, const element *a,
                                  const void *b, element *c) {
    const int64_t stride = product->b.line_stride, depth = product->depth;
    const int64_t whole = depth - depth % CHUNK_LANES;
    const void *later = advance(dtype, b, LANES * stride);
    vector sums[2] = {{0}, {0}};
    const int64_t lag = stride * ELEMENT_BYTES % ALIASING_BYTES == 0 ? ALIASING_LAG : 0;
    for (int64_t k = 0; k < whole + lag; k += CHUNK_LANES) {
        if (k < whole)
            sums[0] = add_chunk(dtype, sums[0], a, b, stride, k);
        if (k >= lag)
            sums[1] = add_chunk(dtype, sums[1], a, later, stride, k - lag);
    }
    for (int64_t k = whole; k < depth; k++) {
        element step[2 * LANES];
        smi_lines lines = {advance(dtype, b, k), dtype, 0, stride};
        copy_elements(step, 0, 1, &lines, 0, 1, SMI_COUNT(step));
        sums[0] = MULTIPLY_ADD(splat(a[k]), load(step), sums[0]);
        sums[1] = MULTIPLY_ADD(splat(a[k]), load(step + LANES), sums[1]);
    }
    finish(c, sums[0], product->accumulate);
    finish(c + LANES, sums[1], product->accumulate);
}

static void multiply_along(const smi_product *product) {
    sm_dtype dtype = product->b.dtype;
    for (int64_t column = 0; column < product->columns; column += 2 * LANES)
        for (int64_t row = 0; row < product->rows; row++)
            WITH_DTYPE(dtype, multiply_along_as, product,
                       (const element *)product->a.data + row * product->a.line_stride,
                       advance(dtype, product->b.data, column * product->b.line_stride),
                       (element *)product->c + row * product->c_stride + column);
}

SMI_INLINE void multiply_lanes_of(int rows, const smi_product *product, int64_t first_row) {
    const smi_lines a = product->a, b = product->b;
    for (int64_t at = 0; at < product->columns; at += LANES) {
        const element *lines = (const element *)a.data + first_row * a.line_stride + at;
        vector sums[CHAINS] = {{0}};
        for (int64_t k = 0; k < product->depth; k++) {
            vector factor = load((const element *)b.data + k * b.step + at);
            UNROLLED for (int row = 0; row < rows; row++) {
                vector other = load(lines + row * a.line_stride + k * a.step);
                sums[row] = MULTIPLY_ADD(other, factor, sums[row]);
            }
        }
        UNROLLED for (int row = 0; row < rows; row++) {
            element *c = (element *)product->c + (first_row + row) * product->c_stride + at;
            finish(c, sums[row], product->accumulate);
        }
    }
}

static void multiply_lanes(const smi_product *product) {
    int64_t row = 0;
    for (; row + CHAINS <= product->rows; row += CHAINS)
        multiply_lanes_of(CHAINS, product, row);
    for (; row < product->rows; row++)
        multiply_lanes_of(1, product, row);
}

static element dot_lines(const element *a, const element *b, int64_t depth) {
    vector sums[CHAINS] = {{0}};
    int64_t k = 0;
    while (k + (int64_t)CHAINS * LANES <= depth) {
        UNROLLED for (int chain = 0; chain < CHAINS; chain++, k += LANES) {
            sums[chain] = MULTIPLY_ADD(load(a + k), load(b + k), sums[chain]);
        }
    }
    vector lanes = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    for (; k + LANES <= depth; k += LANES)
        lanes = MULTIPLY_ADD(load(a + k), load(b + k), lanes);
    element sum = 0;
    for (int lane = 0; lane < LANES; lane++)
        sum += lanes[lane];
    for (; k < depth; k++)
        sum += a[k] * b[k];
    return sum;
}

static void dot(const smi_product *product) {
    const element *a = product->a.data, *b = product->b.data;
    for (int64_t row = 0; row < product->rows; row++) {
        element *c = (element *)product->c + row * product->c_stride;
        for (int64_t column = 0; column < product->columns; column++) {
            element sum = dot_lines(a + row * product->a.line_stride,
                                    b + column * product->b.line_stride, product->depth);
            c[column] = product->accumulate ? c[column] + sum : sum;
        }
    }
}

#define PRODUCT_KERNELS                                                                            \
    {                                                                                              \
        .dtype = ELEMENT_DTYPE, .element_size = ELEMENT_BYTES, .lanes = LANES,                     \
        .panel_width = PANEL_WIDTH, .multiply = multiply, .multiply_across = multiply_across,      \
        .multiply_along = multiply_along, .multiply_striped = multiply_striped,                    \
        .multiply_lanes = multiply_lanes, .dot = dot, .pack_left = pack_left,                      \
        .pack_right = pack_right, .copy = copy, .add = add,                                        \
    }

#endif
