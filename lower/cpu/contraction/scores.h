/* Attention's scores for a block of queries, and the products into and out of them.
 *
 * A block holds whole rows of scores, so the softmax needs no rescaling and memory is linear in the
 * number of keys. Its rows are worked on in strips, each of which stops at the last key that it
 * sees. Blocks and strips begin at fixed queries, so sharing them out changes no result.
 */
#ifndef SMI_LOWER_CPU_CONTRACTION_SCORES_H
#define SMI_LOWER_CPU_CONTRACTION_SCORES_H

#include "lower/cpu/contraction/gemm.h"
#include "lower/cpu/simd/softmax_rows.h"
#include "lower/plan/attention.h"

enum {
    SMI_STRIP_QUERIES = SMI_SOFTMAX_MOST_ROWS,
    /* Enough to reuse a run of packed keys, and to hide the update of their gradients. */
    SMI_BLOCK_QUERIES = 4 * SMI_STRIP_QUERIES,
};

typedef struct {
    const smi_product_kernels *kernels;
    const smi_softmax_kernels *softmax;
    smi_attention_kernel op;
    int64_t batches, queries, keys, heads, groups, heads_per_group, key_width, value_width;
    int64_t stride; /* of a row of scores */
} smi_attention;

typedef struct {
    const smi_attention *attention;
    const smi_cpu_frame *frame;
    int64_t batch, head, first, count;
} smi_query_block;

smi_attention smi_attention_describe(const smi_kernel *kernel, smi_isa isa);

/* How many keys the queries before `end` see between them. */
static inline int64_t smi_attention_keys_seen(const smi_attention *attention, int64_t end) {
    return attention->op.is_causal ? SMI_MIN(end, attention->keys) : attention->keys;
}

/* One head of a [batch, position, head, width] operand, with a line for each position. */
smi_lines smi_attention_head(const smi_strided *operand, const smi_cpu_frame *frame, int64_t batch,
                             int64_t head);

/* Pack `count` positions of a head, for the right of a product that sums over the width, or over
 * the positions. Either takes smi_attention_packed_floats. */
smi_lines smi_attention_pack_positions(const smi_attention *attention, smi_lines head,
                                       int64_t count, int64_t width, void *panels);
smi_lines smi_attention_pack_widths(const smi_attention *attention, smi_lines head, int64_t count,
                                    int64_t width, void *panels);
int64_t smi_attention_packed_floats(const smi_attention *attention, int64_t count, int64_t width);

/* The bias, with a line for each of the block's queries from `row` on. */
smi_lines smi_scores_bias(const smi_query_block *block, int64_t row);

/* scores[query, key] = rows[query] . positions[key] */
void smi_scores_compute(const smi_query_block *block, smi_lines rows, smi_lines positions,
                        int64_t width, float *scores);

/* Turns scores into probabilities, and stores or uses their log-sum-exp if the op has one. `spare`
 * has room for a strip of them. */
void smi_scores_normalize(const smi_query_block *block, float *scores, float *spare);

/* Turns the probabilities' gradients into the scores'. */
void smi_scores_differentiate(const smi_query_block *block, float *gradients,
                              const float *probabilities);

/* result[query] = the sum over keys of scores[query, key] widths[key] */
void smi_scores_sum_keys(const smi_query_block *block, const float *scores, smi_lines widths,
                         int64_t width, float *result, int64_t result_stride);

/* result[key] += the sum over the block of scores[query, key] widths[query] */
void smi_scores_sum_queries(const smi_query_block *block, const float *scores, smi_lines widths,
                            int64_t width, float *result, int64_t result_stride);

#endif
