/* Integer matrix products by plain loops. Signed and unsigned ones have the same bits. */
#include "lower/cpu/contraction/integer_product.h"

#include <string.h>

/* Adds the product of one line of `a` and `count` lines of `b` to `row`. `wide` keeps C from
 * promoting the factors to a signed type. */
#define DEFINE_ROW(type, wide)                                                                     \
    static void add_row_##type(void *row, smi_lines a, smi_lines b, int64_t count,                 \
                               int64_t depth) {                                                    \
        typedef type integer;                                                                      \
        integer *restrict sums = row;                                                              \
        for (int64_t k = 0; k < depth; k++) {                                                      \
            wide factor = ((const integer *)a.data)[k * a.step];                                   \
            const integer *others = (const integer *)b.data + k * b.step;                          \
            for (int64_t line = 0; line < count; line++)                                           \
                sums[line] = (integer)(sums[line] + factor * others[line * b.line_stride]);        \
        }                                                                                          \
    }
DEFINE_ROW(uint8_t, uint32_t)
DEFINE_ROW(uint16_t, uint32_t)
DEFINE_ROW(uint32_t, uint32_t)
DEFINE_ROW(uint64_t, uint64_t)

void smi_integer_product_run(const smi_gemm *gemm, char *scratch) {
    static void (*const add_row[])(void *, smi_lines, smi_lines, int64_t,
                                   int64_t) = {[1] = add_row_uint8_t,
                                               [2] = add_row_uint16_t,
                                               [4] = add_row_uint32_t,
                                               [8] = add_row_uint64_t};
    int64_t size = (int64_t)sm_dtype_size(gemm->a.dtype);
    int64_t width = SMI_INTEGER_PRODUCT_SCRATCH_BYTES / size;
    for (int64_t column = 0; column < gemm->columns; column += width) {
        int64_t count = SMI_MIN(width, gemm->columns - column);
        for (int64_t row = 0; row < gemm->rows; row++) {
            char *sums =
                gemm->c ? (char *)gemm->c + (row * gemm->c_stride + column) * size : scratch;
            memset(sums, 0, (size_t)(count * size));
            add_row[size](sums, smi_lines_from(gemm->a, row, 0), smi_lines_from(gemm->b, column, 0),
                          count, gemm->depth);
            if (!gemm->c)
                gemm->deliver(gemm->context, &(smi_block){row, 1, column, count, sums, count});
        }
    }
}
