/* The product of a few rows and lines that run along memory, with a stripe of the depth in each
 * lane, so that nothing is packed or transposed. */
#ifndef SMI_LOWER_CPU_SIMD_PRODUCT_STRIPES_H
#define SMI_LOWER_CPU_SIMD_PRODUCT_STRIPES_H

#include "lower/cpu/simd/product/pack.h"

/* Lines that are read together. With the most rows, one less leaves the sums in 16 registers. */
enum { STRIPED_LINES = 4 };

/* Fewer than LANES elements, and then `filler`. */
static vector load_rest(sm_dtype dtype, const void *source, int64_t count, element filler) {
    element lanes[LANES];
    for (int lane = 0; lane < LANES; lane++)
        lanes[lane] = lane < count ? load_one(dtype, advance(dtype, source, lane)) : filler;
    return load(lanes);
}

/* Takes in the steps that fill no vector. The idle lanes add -0, which changes no sum, not even the
 * sign of a zero. */
__attribute__((noinline)) static vector add_rest(const smi_product *product, const element *a,
                                                 const void *line, vector sums) {
    sm_dtype dtype = product->b.dtype;
    int64_t rest = product->depth % LANES, k = product->depth - rest;
    return MULTIPLY_ADD(load_rest(ELEMENT_DTYPE, a + k, rest, (element)-0.0),
                        load_rest(dtype, advance(dtype, line, k), rest, 0), sums);
}

SMI_INLINE void add_stripes(element *c, vector sums, bool accumulate) {
    element sum = accumulate ? *c + sums[0] : sums[0];
    UNROLLED for (int lane = 1; lane < LANES; lane++) {
        sum += sums[lane];
    }
    *c = sum;
}

/* Takes `count` lines that lie `spacing` apart; it and `rows` are constants. Lines past the last
 * are read as the first again. */
SMI_INLINE void multiply_lines(sm_dtype dtype, int rows, int count, const smi_product *product,
                               int64_t first, int64_t spacing) {
    const element *a = product->a.data;
    const int64_t a_stride = product->a.line_stride, whole = product->depth / LANES * LANES;
    vector sums[STRIPED_LINES][SMI_FEW_ROWS];
    const void *lines[STRIPED_LINES];
    UNROLLED for (int line = 0; line < count; line++) {
        int64_t column = first + line * spacing < product->columns ? first + line * spacing : first;
        lines[line] = advance(dtype, product->b.data, column * product->b.line_stride);
        UNROLLED for (int row = 0; row < rows; row++) {
            sums[line][row] = (vector){0};
        }
    }
    for (int64_t k = 0; k < whole; k += LANES) {
        vector factors[STRIPED_LINES];
        UNROLLED for (int line = 0; line < count; line++) {
            factors[line] = load_as(dtype, advance(dtype, lines[line], k));
        }
        UNROLLED for (int row = 0; row < rows; row++) {
            vector factor = load(a + row * a_stride + k);
            UNROLLED for (int line = 0; line < count; line++) {
                sums[line][row] = MULTIPLY_ADD(factor, factors[line], sums[line][row]);
            }
        }
    }
    UNROLLED for (int line = 0; line < count; line++) {
        int64_t column = first + line * spacing;
        UNROLLED for (int row = 0; row < rows; row++) {
            vector sum = sums[line][row];
            if (SMI_UNLIKELY(whole < product->depth))
                sum = add_rest(product, a + row * a_stride, lines[line], sum);
            if (column < product->columns)
                add_stripes((element *)product->c + row * product->c_stride + column, sum,
                            product->accumulate);
        }
    }
}

/* Each line follows on from the one before it in memory, so that the hardware sees a few long
 * streams to prefetch. */
SMI_INLINE void multiply_striped_as(sm_dtype dtype, const smi_product *product) {
    UNROLLED for (int rows = 1; rows <= SMI_FEW_ROWS; rows++) {
        int count = STRIPED_LINES - (rows == SMI_FEW_ROWS);
        int64_t spacing = smi_divide_up(product->columns, count);
        for (int64_t first = 0; rows == product->rows && first < spacing; first++)
            multiply_lines(dtype, rows, count, product, first, spacing);
    }
}

static void multiply_striped(const smi_product *product) {
    WITH_DTYPE(product->b.dtype, multiply_striped_as, product);
}

#endif
