/* A matrix product of any strides on one thread: cache blocking, packing and the choice of kernel.
 * Nothing but the depth and `order` has a say in the order of summation.
 */
#ifndef SMI_LOWER_CPU_CONTRACTION_GEMM_H
#define SMI_LOWER_CPU_CONTRACTION_GEMM_H

#include "base/compiler.h"
#include "base/memory.h"
#include "lower/cpu/simd/product/kernels.h"
#include "lower/cpu/tile/epilogue.h"

enum {
    /* Work is counted in multiply-adds. Fetching and packing an element costs about this many. */
    SMI_COPY_WORK = 8,
    /* A shorter dot would spend its time on the sum across lanes. */
    SMI_LEAST_DOT_DEPTH = 32,
};

typedef enum {
    /* Blocks of smi_gemm_block_depth, each summed from zero in order, are added in order. */
    SMI_SUM_IN_ORDER,
    /* As multiply_striped, for up to SMI_FEW_ROWS rows. Either layout of `b` streams at speed. */
    SMI_SUM_IN_STRIPES,
    /* As dot, for a result too small to fill a vector. */
    SMI_SUM_BY_DOTS,
} smi_summation;

typedef struct {
    const smi_product_kernels *kernels;
    int64_t rows, columns, depth;
    smi_lines a, b;
    smi_summation order;
    /* Where the result goes. If NULL, `deliver` is given each block of it once instead. */
    void *c;
    int64_t c_stride;
    void (*deliver)(void *context, const smi_block *block);
    void *context;
} smi_gemm;

/* The kernels that sum `dtype`, which is a float. */
const smi_product_kernels *smi_gemm_kernels(smi_isa isa, sm_dtype dtype);

int64_t smi_gemm_block_depth(int64_t depth);

/* The most columns whose packed block of this depth stays in the L2 cache. */
int64_t smi_gemm_block_columns(const smi_product_kernels *kernels, int64_t block_depth);

/* The most columns that are multiplied for each time that the left operand is fetched. */
int64_t smi_gemm_sweep_columns(const smi_gemm *gemm);

/* Whether it reads `b` in one pass without packing, and so is bound by memory. */
bool smi_gemm_streams(const smi_gemm *gemm);

/* A multiple of SMI_ALIGNMENT that serves this product, wherever its operands and result lie, and
 * any with fewer rows or columns. `delivers` says whether `c` may be NULL. */
size_t smi_gemm_scratch_bytes(const smi_gemm *gemm, bool delivers);

void smi_gemm_run(const smi_gemm *gemm, char *scratch);

static inline int64_t smi_next_multiple(int64_t value, int64_t multiple) {
    return smi_divide_up(value, multiple) * multiple;
}

/* The size of the fewest near-equal parts, of about `most` at most, that cover `total`. */
static inline int64_t smi_even_part(int64_t total, int64_t most, int64_t multiple) {
    return smi_next_multiple(smi_divide_up(total, smi_divide_up(total, most)), multiple);
}

/* Sets a part of a scratch block aside, and returns its offset. */
static inline size_t smi_reserve(size_t *total, int64_t bytes) {
    size_t offset = *total;
    *total += smi_round_up((size_t)bytes, SMI_ALIGNMENT);
    return offset;
}

static inline size_t smi_reserve_floats(size_t *total, int64_t count) {
    return smi_reserve(total, count * (int64_t)sizeof(float));
}

/* A stride for rows of this many floats that spreads them over all the sets of a cache. */
static inline int64_t smi_odd_cache_lines(int64_t length) {
    return smi_next_multiple(length, 16) | 16;
}

static inline smi_lines smi_lines_transposed(smi_lines lines) {
    return (smi_lines){lines.data, lines.dtype, lines.step, lines.line_stride};
}

/* The lines from `line` on, beginning at depth `k`. */
static inline smi_lines smi_lines_from(smi_lines lines, int64_t line, int64_t k) {
    int64_t size = lines.dtype == SM_F32 ? 4 : (int64_t)sm_dtype_size(lines.dtype);
    lines.data = (const char *)lines.data + (line * lines.line_stride + k * lines.step) * size;
    return lines;
}

/* Lines for the left of `multiply` to read where they lie. */
static inline smi_lines smi_left_lines(const void *data, sm_dtype dtype, int64_t line_stride,
                                       int64_t step) {
    return (smi_lines){data, dtype, line_stride, step, SMI_TILE_ROWS * line_stride};
}

/* What `pack_right` has written. */
static inline smi_lines smi_right_panels(const smi_product_kernels *kernels, const void *panels,
                                         int64_t panel_stride) {
    return (smi_lines){panels, kernels->dtype, 1, kernels->panel_width, panel_stride};
}

/* The first element of a kernel's operand. */
static inline const void *smi_operand_data(const smi_strided *operand, const smi_cpu_frame *frame) {
    return (const char *)frame->arguments[operand->argument] +
           operand->offset * (int64_t)sm_dtype_size(operand->dtype);
}

#endif
