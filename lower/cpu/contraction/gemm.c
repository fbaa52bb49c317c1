/* Blocks a matrix product for the caches of one core.
 *
 * A block of the right operand is packed to stay in the L2 cache. Strips of SMI_TILE_ROWS rows
 * of the left operand then pass over it, each staying in the first. An operand that the kernel can
 * read as fast where it lies is not packed, and with very few rows nothing is.
 */
#include "lower/cpu/contraction/gemm.h"

#include <stdlib.h>

enum {
    /* A strip of this depth takes a third of a 32 KiB cache. */
    MOST_BLOCK_DEPTH = 512,
    /* Dots and stripes end each block with a slow sum across lanes. */
    LANE_BLOCK_DEPTH = 4096,
    /* How many lines the dot and stripe kernels take at a time, when those may have to be
     * copied. */
    LANE_BLOCK_COLUMNS = 12,
    /* Half of the smallest L2 cache in wide use. */
    RIGHT_BLOCK_BYTES = 256 * 1024,
    /* Keeps a chunk of shallow products in cache until the epilogue has read it. */
    MOST_BLOCK_COLUMNS = 512,
    /* Rows that are packed, and delivered, at a time. */
    CHUNK_ROWS = 8 * SMI_TILE_ROWS,
    /* An operand spread over no more than this stays in the L1 cache without packing. */
    COMPACT_BYTES = 16 * 1024,
    /* Rows up to which transposing the right operand in registers beats packing it. */
    MOST_ALONG_ROWS = 2,
    /* The longest row of sums that still leaves the L1 cache room for the operands that stream
     * through it. */
    STREAM_BYTES = 8 * 1024,
};

const smi_product_kernels *smi_gemm_kernels(smi_isa isa, sm_dtype dtype) {
#define X(name) {&smi_product_f32_##name, &smi_product_f64_##name},
    static const smi_product_kernels *const tables[][2] = {SMI_ISAS(X)};
#undef X
    return tables[isa][dtype == SM_F64];
}

int64_t smi_gemm_block_depth(int64_t depth) {
    /* Whole cache lines, so that blocks of an aligned operand are aligned. */
    return depth <= MOST_BLOCK_DEPTH ? depth : smi_even_part(depth, MOST_BLOCK_DEPTH, 16);
}

int64_t smi_gemm_block_columns(const smi_product_kernels *kernels, int64_t block_depth) {
    int64_t columns = RIGHT_BLOCK_BYTES / (block_depth * kernels->element_size);
    return SMI_MIN(columns, MOST_BLOCK_COLUMNS) / kernels->panel_width * kernels->panel_width;
}

/* Packing a transposed left operand is slow, so the packed copy is kept and used again, even
 * though it then lives in an outer cache. */
static bool keeps_left(const smi_gemm *gemm) {
    return gemm->order == SMI_SUM_IN_ORDER && gemm->a.step != 1;
}

int64_t smi_gemm_sweep_columns(const smi_gemm *gemm) {
    return keeps_left(gemm)
               ? MOST_BLOCK_COLUMNS
               : smi_gemm_block_columns(gemm->kernels, smi_gemm_block_depth(gemm->depth));
}

bool smi_gemm_streams(const smi_gemm *gemm) {
    if (gemm->order != SMI_SUM_IN_ORDER)
        return gemm->order == SMI_SUM_IN_STRIPES;
    if (gemm->columns < 2 * gemm->kernels->lanes)
        return false;
    return gemm->b.line_stride == 1 ? gemm->rows <= SMI_FEW_ROWS
                                    : gemm->b.step == 1 && gemm->rows <= MOST_ALONG_ROWS;
}

/* One product's scratch. */
typedef struct {
    char *left, *right, *sums;
} buffers;

/* Returns the size, and fills `parts` if there is a block to divide. */
static size_t lay_out(const smi_gemm *gemm, bool delivers, char *scratch, buffers *parts) {
    const smi_product_kernels *kernels = gemm->kernels;
    int64_t size = kernels->element_size;
    bool in_order = gemm->order == SMI_SUM_IN_ORDER;
    int64_t depth = SMI_MIN(gemm->depth, in_order ? MOST_BLOCK_DEPTH : LANE_BLOCK_DEPTH);
    int64_t padded = smi_next_multiple(gemm->columns, kernels->panel_width);
    int64_t chunk = SMI_MIN(smi_next_multiple(gemm->rows, SMI_TILE_ROWS), CHUNK_ROWS);
    int64_t right = in_order ? SMI_MIN(padded * depth * size, RIGHT_BLOCK_BYTES)
                             : SMI_MIN(gemm->columns, LANE_BLOCK_COLUMNS) * depth * size;
    int64_t streamed = SMI_MIN(gemm->rows, SMI_FEW_ROWS) * SMI_MIN(padded * size, STREAM_BYTES);
    int64_t blocked = (gemm->depth > MOST_BLOCK_DEPTH ? gemm->rows : chunk) *
                      SMI_MIN(padded, MOST_BLOCK_COLUMNS) * size;
    size_t total = 0;
    int64_t packed = keeps_left(gemm) ? smi_next_multiple(gemm->rows, SMI_TILE_ROWS) : chunk;
    size_t left_at = smi_reserve(&total, packed * smi_odd_cache_lines(depth) * size);
    size_t right_at = smi_reserve(&total, SMI_MAX(right, streamed));
    size_t sums_at = smi_reserve(&total, delivers ? SMI_MAX(blocked, streamed) : 0);
    if (scratch)
        *parts = (buffers){scratch + left_at, scratch + right_at, scratch + sums_at};
    return total;
}

size_t smi_gemm_scratch_bytes(const smi_gemm *gemm, bool delivers) {
    return lay_out(gemm, delivers, NULL, NULL);
}

/* The same lines with a step of 1 and the kernels' dtype, copied only if need be. */
static smi_lines contiguous(const smi_product_kernels *kernels, smi_lines lines, int64_t count,
                            int64_t depth, int64_t stride, char *buffer) {
    if (lines.step == 1 && lines.dtype == kernels->dtype)
        return smi_left_lines(lines.data, lines.dtype, lines.line_stride, 1);
    kernels->copy(buffer, stride, &lines, count, depth);
    return smi_left_lines(buffer, kernels->dtype, stride, 1);
}

static bool is_compact(const smi_product_kernels *kernels, smi_lines lines, int64_t depth) {
    return llabs(lines.step) * depth * kernels->element_size <= COMPACT_BYTES;
}

/* `packed` says that `buffer` still holds what an earlier call packed of these lines. */
static smi_lines left_operand(const smi_product_kernels *kernels, smi_lines a,
                              const smi_product *product, char *buffer, bool packed) {
    if (a.step == 1)
        return contiguous(kernels, a, product->rows, product->depth,
                          smi_odd_cache_lines(product->depth), buffer);
    if (a.dtype == kernels->dtype && is_compact(kernels, a, product->depth))
        return smi_left_lines(a.data, a.dtype, a.line_stride, a.step);
    int64_t panel_stride = SMI_TILE_ROWS * smi_odd_cache_lines(product->depth);
    if (!packed)
        kernels->pack_left(buffer, panel_stride, &a, product->rows, product->depth);
    return (smi_lines){buffer, kernels->dtype, 1, SMI_TILE_ROWS, panel_stride};
}

static smi_lines right_operand(const smi_product_kernels *kernels, smi_lines b,
                               const smi_product *product, char *buffer) {
    if (b.dtype == kernels->dtype && b.line_stride == 1 && product->columns % kernels->lanes == 0 &&
        is_compact(kernels, b, product->depth)) {
        b.panel_stride = kernels->panel_width;
        return b;
    }
    int64_t panel_stride = kernels->panel_width * product->depth;
    kernels->pack_right(buffer, panel_stride, &b, product->columns, product->depth);
    return smi_right_panels(kernels, buffer, panel_stride);
}

/* Points `product` at the result from (row, column) on, or else at element `kept` of scratch. */
static void choose_destination(const smi_gemm *gemm, const buffers *parts, int64_t row,
                               int64_t column, int64_t kept, smi_product *product) {
    int64_t size = gemm->kernels->element_size;
    product->c_stride = gemm->c ? gemm->c_stride : product->columns;
    product->c = gemm->c ? (char *)gemm->c + (row * gemm->c_stride + column) * size
                         : parts->sums + kept * size;
}

static void deliver(const smi_gemm *gemm, const smi_product *product, int64_t row, int64_t column) {
    if (!gemm->c)
        gemm->deliver(gemm->context, &(smi_block){row, product->rows, column, product->columns,
                                                  product->c, product->c_stride});
}

/* One block of the right operand, `done` columns into a sweep, against all rows. */
static void multiply_block(const smi_gemm *gemm, const buffers *parts, int64_t column, int64_t done,
                           int64_t k, smi_product product) {
    const smi_product_kernels *kernels = gemm->kernels;
    int64_t row_bytes =
        keeps_left(gemm) ? smi_odd_cache_lines(product.depth) * kernels->element_size : 0;
    bool keeps_sums = product.depth < gemm->depth;
    product.b = right_operand(kernels, smi_lines_from(gemm->b, column, k), &product, parts->right);
    for (int64_t row = 0; row < gemm->rows; row += CHUNK_ROWS) {
        product.rows = SMI_MIN(CHUNK_ROWS, gemm->rows - row);
        product.a = left_operand(kernels, smi_lines_from(gemm->a, row, k), &product,
                                 parts->left + row * row_bytes, done > 0);
        choose_destination(gemm, parts, row, column,
                           keeps_sums ? done * gemm->rows + row * product.columns : 0, &product);
        kernels->multiply(&product);
        if (k + product.depth == gemm->depth)
            deliver(gemm, &product, row, column);
    }
}

static void run_sweep(const smi_gemm *gemm, const buffers *parts, int64_t column, int64_t columns) {
    int64_t block_depth = smi_gemm_block_depth(gemm->depth);
    int64_t most = smi_gemm_block_columns(gemm->kernels, block_depth);
    int64_t width = smi_even_part(columns, most, gemm->kernels->panel_width);
    for (int64_t k = 0; k < gemm->depth; k += block_depth)
        for (int64_t done = 0; done < columns; done += width)
            multiply_block(gemm, parts, column + done, done, k,
                           (smi_product){.columns = SMI_MIN(width, columns - done),
                                         .depth = SMI_MIN(block_depth, gemm->depth - k),
                                         .accumulate = k > 0});
}

/* multiply_across keeps its running sums in memory, so a later block needs a place of its own. */
static void sum_across(const smi_product_kernels *kernels, const smi_product *product,
                       char *buffer) {
    if (!product->accumulate) {
        kernels->multiply_across(product);
        return;
    }
    smi_product block = *product;
    block.c = buffer;
    block.c_stride = product->columns;
    kernels->multiply_across(&block);
    for (int64_t row = 0; row < product->rows; row++)
        kernels->add((char *)product->c + row * product->c_stride * kernels->element_size,
                     buffer + row * block.c_stride * kernels->element_size, block.columns);
}

/* The sums of multiply_striped from adjacent lines: each stripe is a product of its own. */
static void sum_stripes_across(const smi_product_kernels *kernels, const smi_product *product,
                               char *buffer) {
    for (int64_t first = 0; first < SMI_MIN(kernels->lanes, product->depth); first++) {
        smi_product stripe = *product;
        stripe.depth = smi_divide_up(product->depth - first, kernels->lanes);
        stripe.a = smi_lines_from(product->a, 0, first);
        stripe.b = smi_lines_from(product->b, 0, first);
        stripe.a.step *= kernels->lanes;
        stripe.b.step *= kernels->lanes;
        stripe.accumulate |= first > 0;
        sum_across(kernels, &stripe, buffer);
    }
}

/* One block of the depth. `across` says that multiply_across can take the lines of `b`. */
static void sum_block(const smi_gemm *gemm, const buffers *parts, bool across,
                      smi_product product) {
    const smi_product_kernels *kernels = gemm->kernels;
    int64_t depth = product.depth;
    switch (gemm->order) {
    case SMI_SUM_IN_ORDER:
        if (across)
            sum_across(kernels, &product, parts->right);
        else
            kernels->multiply_along(&product);
        break;
    case SMI_SUM_IN_STRIPES:
        if (across) {
            sum_stripes_across(kernels, &product, parts->right);
            break;
        }
        if (product.b.step != 1)
            product.b = contiguous(kernels, product.b, product.columns, depth, depth, parts->right);
        kernels->multiply_striped(&product);
        break;
    case SMI_SUM_BY_DOTS:
        product.b = contiguous(kernels, product.b, product.columns, depth, depth, parts->right);
        kernels->dot(&product);
        break;
    }
}

/* Sums all rows at once, by dots or by streaming. */
static void run_unpacked(const smi_gemm *gemm, const buffers *parts, bool across, int64_t column,
                         int64_t columns) {
    bool in_order = gemm->order == SMI_SUM_IN_ORDER;
    /* Near-equal blocks, so that none is shorter than a vector. */
    int64_t block_depth = in_order ? smi_gemm_block_depth(gemm->depth)
                                   : smi_even_part(gemm->depth, LANE_BLOCK_DEPTH, 16);
    int64_t width = across || (gemm->b.step == 1 && gemm->order != SMI_SUM_BY_DOTS)
                        ? columns
                        : LANE_BLOCK_COLUMNS;
    smi_product whole = {.rows = gemm->rows, .columns = columns};
    choose_destination(gemm, parts, 0, column, 0, &whole);
    for (int64_t k = 0; k < gemm->depth; k += block_depth) {
        smi_product part = whole;
        part.depth = SMI_MIN(block_depth, gemm->depth - k);
        part.accumulate = k > 0;
        part.a = contiguous(gemm->kernels, smi_lines_from(gemm->a, 0, k), gemm->rows, part.depth,
                            part.depth, parts->left);
        for (int64_t first = 0; first < columns; first += width) {
            part.columns = SMI_MIN(width, columns - first);
            part.b = smi_lines_from(gemm->b, column + first, k);
            part.c = (char *)whole.c + first * gemm->kernels->element_size;
            sum_block(gemm, parts, across, part);
        }
    }
    deliver(gemm, &whole, 0, column);
}

static void stream_columns(const smi_gemm *gemm, const buffers *parts, bool across, int64_t first,
                           int64_t end) {
    int64_t width = STREAM_BYTES / gemm->kernels->element_size;
    for (; first < end; first += width)
        run_unpacked(gemm, parts, across, first, SMI_MIN(width, end - first));
}

void smi_gemm_run(const smi_gemm *gemm, char *scratch) {
    const smi_product_kernels *kernels = gemm->kernels;
    buffers parts = {0};
    lay_out(gemm, !gemm->c, scratch, &parts);
    bool across = gemm->b.line_stride == 1;
    int64_t column = 0;
    if (smi_gemm_streams(gemm) && (across || gemm->order == SMI_SUM_IN_ORDER)) {
        column = gemm->columns - gemm->columns % (2 * kernels->lanes);
        stream_columns(gemm, &parts, across, 0, column);
    }
    if (gemm->order != SMI_SUM_IN_ORDER || column == gemm->columns) {
        stream_columns(gemm, &parts, false, column, gemm->columns);
        return;
    }
    int64_t width =
        smi_even_part(gemm->columns - column, smi_gemm_sweep_columns(gemm), kernels->panel_width);
    for (; column < gemm->columns; column += width)
        run_sweep(gemm, &parts, column, SMI_MIN(width, gemm->columns - column));
}
