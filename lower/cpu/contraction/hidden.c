/* Plain loops, since finite operands never come here. */
#include "lower/cpu/contraction/hidden.h"

#include <math.h>

void smi_keep_finite(const smi_attention *attention, void *panels, int64_t count, int64_t width) {
    int64_t panel_width = attention->kernels->panel_width;
    float *row = panels;
    for (int64_t first = 0; first < width; first += panel_width)
        for (int64_t position = 0; position < count; position++, row += panel_width)
            for (int64_t index = 0; index < SMI_MIN(panel_width, width - first); index++)
                row[index] = isfinite(row[index]) ? row[index] : 0;
}

static int64_t block_keys(const smi_query_block *block) {
    return smi_attention_keys_seen(block->attention, block->first + block->count);
}

/* The block's bias, with no data if there is none. */
static smi_lines bias_of(const smi_query_block *block) {
    return block->attention->op.bias ? smi_scores_bias(block, 0) : (smi_lines){0};
}

static const float *line_at(smi_lines lines, int64_t line) {
    return (const float *)lines.data + line * lines.line_stride;
}

static bool sees(const smi_query_block *block, smi_lines bias, int64_t row, int64_t key) {
    return key < smi_attention_keys_seen(block->attention, block->first + row + 1) &&
           !(bias.data && line_at(bias, row)[key * bias.step] == -INFINITY);
}

void smi_scores_hide(const smi_query_block *block, float *scores) {
    smi_lines bias = bias_of(block);
    for (int64_t row = 0; row < block->count; row++)
        for (int64_t key = 0, keys = block_keys(block); key < keys; key++)
            if (!sees(block, bias, row, key))
                scores[row * block->attention->stride + key] = 0;
}

static void add_nonfinite(float *sums, float weight, const float *terms, int64_t width,
                          int64_t step) {
    for (int64_t index = 0; index < width; index++)
        if (!isfinite(terms[index * step]))
            sums[index] += weight * terms[index * step];
}

void smi_add_nonfinite_keys(const smi_query_block *block, const float *scores, smi_lines head,
                            int64_t width, float *result, int64_t result_stride) {
    smi_lines bias = bias_of(block);
    for (int64_t key = 0; key < block_keys(block); key++) {
        const float *terms = line_at(head, key);
        if (smi_floats_are_finite(terms, width, head.step))
            continue;
        for (int64_t row = 0; row < block->count; row++)
            if (sees(block, bias, row, key))
                add_nonfinite(result + row * result_stride,
                              scores[row * block->attention->stride + key], terms, width,
                              head.step);
    }
}

void smi_add_nonfinite_queries(const smi_query_block *block, const float *scores, smi_lines head,
                               int64_t width, float *result, int64_t result_stride) {
    smi_lines bias = bias_of(block);
    for (int64_t row = 0; row < block->count; row++) {
        const float *terms = line_at(head, block->first + row);
        if (smi_floats_are_finite(terms, width, head.step))
            continue;
        for (int64_t key = 0; key < block_keys(block); key++)
            if (sees(block, bias, row, key))
                add_nonfinite(result + key * result_stride,
                              scores[row * block->attention->stride + key], terms, width,
                              head.step);
    }
}
