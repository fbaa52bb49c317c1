/* The inner kernels of matrix products, convolution and attention.
 *
 * Every kernel that multiplies, except `dot` and `multiply_striped`, sums an element's products
 * from zero, in order of depth, with the same multiply-add. They are therefore interchangeable to
 * the last bit. All strides are in elements.
 */
#ifndef SMI_LOWER_CPU_SIMD_PRODUCT_KERNELS_H
#define SMI_LOWER_CPU_SIMD_PRODUCT_KERNELS_H

#include "lower/math/isa.h"

/* Rows in a register tile. With two vectors of columns it fills 16 registers, and with four, 32. */
enum { SMI_TILE_ROWS = 6 };

/* Rows up to which streaming the right operand beats packing it. */
enum { SMI_FEW_ROWS = 4 };

/* An operand, as lines that run along the summed axis: rows on the left, columns on the right. */
typedef struct {
    const void *data;
    sm_dtype dtype;
    int64_t line_stride, step;
    /* Only `multiply` reads this: the distance between groups of SMI_TILE_ROWS lines on the left,
     * and of `panel_width` lines on the right. */
    int64_t panel_stride;
} smi_lines;

/* c[rows, columns] = a b, or c + a b. */
typedef struct {
    int64_t rows, columns, depth;
    smi_lines a, b;
    void *c;
    int64_t c_stride;
    bool accumulate;
} smi_product;

/* Kernels for one dtype of sums. An operand has that dtype, unless a kernel "converts" it: the f32
 * kernels then take the half types too. */
typedef struct {
    sm_dtype dtype;
    int64_t element_size, lanes, panel_width;

    /* The lines of `b` are adjacent, and readable up to a whole number of vectors. */
    void (*multiply)(const smi_product *product);

    /* For few rows, these two read `b` once, in the order of its memory, and convert it. The
     * columns are a multiple of two vectors. The first wants adjacent lines in `b` and does not
     * accumulate; the second wants a step of 1 in both operands. */
    void (*multiply_across)(const smi_product *product);
    void (*multiply_along)(const smi_product *product);

    /* Up to SMI_FEW_ROWS rows, and a step of 1 in both operands; converts `b`. Step k belongs to
     * stripe k % lanes. Each stripe is summed from zero in order, and the stripes are then added to
     * `c`, or to the first of them, in order. */
    void (*multiply_striped)(const smi_product *product);

    /* An independent product in each column: c[i, j] sums a[i, k, j] b[k, j]. Columns are adjacent
     * in all three, and there is room for a whole number of vectors of them. */
    void (*multiply_lanes)(const smi_product *product);

    /* Both operands have a step of 1. Interleaves several sums, so its order is its own. */
    void (*dot)(const smi_product *product);

    /* Converts `count` lines into panels of adjacent lines: SMI_TILE_ROWS of them on the left, and
     * `panel_width` on the right, where the last vector is filled up with zeros. */
    void (*pack_left)(void *panels, int64_t panel_stride, const smi_lines *source, int64_t count,
                      int64_t depth);
    void (*pack_right)(void *panels, int64_t panel_stride, const smi_lines *source, int64_t count,
                       int64_t depth);

    /* Converts `count` lines into lines with a step of 1. */
    void (*copy)(void *lines, int64_t line_stride, const smi_lines *source, int64_t count,
                 int64_t depth);

    void (*add)(void *sums, const void *terms, int64_t count);
} smi_product_kernels;

#define X(isa) extern const smi_product_kernels smi_product_f32_##isa, smi_product_f64_##isa;
SMI_ISAS(X)
#undef X

#endif
