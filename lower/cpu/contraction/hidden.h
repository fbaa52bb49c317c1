/* Keeps hidden pairs out of attention where an operand is not finite.
 *
 * The products give a hidden pair a weight of zero, which is enough until it meets a NaN or an
 * infinity. That then fills a whole row or column of a product, so it is cheap to notice, and the
 * work is done again with care: the same products on the finite elements alone, after which the
 * others are added where they are seen. A result that sees none has the bits of the first try.
 */
#ifndef SMI_LOWER_CPU_CONTRACTION_HIDDEN_H
#define SMI_LOWER_CPU_CONTRACTION_HIDDEN_H

#include "lower/cpu/contraction/scores.h"

#include <string.h>

/* Adding 1 to an exponent of all ones carries into the sign. Unlike isfinite, this vectorizes. */
static inline bool smi_floats_are_finite(const float *first, int64_t count, int64_t step) {
    const uint32_t exponent = 0x7f800000, least = 0x00800000;
    uint32_t carries = 0;
    for (int64_t index = 0; index < count; index++) {
        uint32_t bits;
        memcpy(&bits, first + index * step, sizeof bits);
        carries |= (bits & exponent) + least;
    }
    return carries >> 31 == 0;
}

/* Zeroes what is not finite in `count` positions that smi_attention_pack_widths has packed. */
void smi_keep_finite(const smi_attention *attention, void *panels, int64_t count, int64_t width);

/* Zeroes the entries of the block's hidden pairs. */
void smi_scores_hide(const smi_query_block *block, float *scores);

/* These add to smi_scores_sum_keys and smi_scores_sum_queries the terms of the pairs that are seen
 * and whose element of `head` is not finite. `head` is as smi_attention_head gives it. */
void smi_add_nonfinite_keys(const smi_query_block *block, const float *scores, smi_lines head,
                            int64_t width, float *result, int64_t result_stride);
void smi_add_nonfinite_queries(const smi_query_block *block, const float *scores, smi_lines head,
                               int64_t width, float *result, int64_t result_stride);

#endif
