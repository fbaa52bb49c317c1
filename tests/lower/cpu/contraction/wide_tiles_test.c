/* The product kernels with AVX-512's vectors and tiles, which the compiler emulates here, so that
 * those shapes are tested on any processor. */
#define ELEMENT_BYTES 4
#define VECTOR_BYTES 64
#define TILE_VECTORS 4
#include "lower/cpu/simd/product/multiply.h"

#include "lower/cpu/contraction/gemm.h"
#include "tests/support/generator.h"

#include <criterion/criterion.h>
#include <stdlib.h>

static const smi_product_kernels kernels = PRODUCT_KERNELS;

/* Small whole numbers, whose sums are exact in any order. */
static smi_lines draw_lines(test_generator *generator, int64_t count, int64_t depth,
                            bool adjacent) {
    float *values = calloc((size_t)(count * depth), sizeof *values);
    for (int64_t index = 0; index < count * depth; index++)
        values[index] = (float)(test_below(generator, 15) - 7);
    return (smi_lines){values, SM_F32, adjacent ? 1 : depth, adjacent ? count : 1};
}

static float value_at(smi_lines lines, int64_t line, int64_t k) {
    return ((const float *)lines.data)[line * lines.line_stride + k * lines.step];
}

Test(cpu_wide_tiles, multiply_in_every_height_width_and_layout) {
    test_generator generator = {5};
    for (int number = 0; number < 4 * 13 * 6; number++) {
        smi_gemm gemm = {&kernels, .rows = 1 + number / 4 % 13};
        gemm.c_stride = gemm.columns = 1 + test_below(&generator, 150);
        gemm.depth = 1 + test_below(&generator, number % 11 ? 40 : 700);
        if (number % 7 == 0)
            gemm.order = SMI_SUM_BY_DOTS;
        else if (number % 2 && gemm.rows <= SMI_FEW_ROWS)
            gemm.order = SMI_SUM_IN_STRIPES;
        gemm.a = draw_lines(&generator, gemm.rows, gemm.depth, number & 1);
        gemm.b = draw_lines(&generator, gemm.columns, gemm.depth, number & 2);
        float *c = gemm.c = calloc((size_t)(gemm.rows * gemm.columns), sizeof *c);
        char *scratch = malloc(smi_gemm_scratch_bytes(&gemm, false));
        smi_gemm_run(&gemm, scratch);
        int64_t wrong = 0;
        for (int64_t index = 0; index < gemm.rows * gemm.columns; index++) {
            float sum = 0;
            for (int64_t k = 0; k < gemm.depth; k++)
                sum += value_at(gemm.a, index / gemm.columns, k) *
                       value_at(gemm.b, index % gemm.columns, k);
            wrong += c[index] != sum;
        }
        cr_expect_eq(wrong, 0, "case %d", number);
        free(scratch);
        free(c);
        free((void *)gemm.a.data);
        free((void *)gemm.b.data);
    }
}
