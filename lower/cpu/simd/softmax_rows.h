/* Attention's softmax and its gradient, in place on rows of scores. */
#ifndef SMI_LOWER_CPU_SIMD_SOFTMAX_ROWS_H
#define SMI_LOWER_CPU_SIMD_SOFTMAX_ROWS_H

#include "lower/math/isa.h"

/* The most rows in one call. They are worked on side by side, which hides each one's latencies. */
enum { SMI_SOFTMAX_MOST_ROWS = 12 };

/* Row i sees its first `visible + i * growth` keys, or all `keys` if those are fewer. The rest of
 * it, up to `keys` rounded up to a whole vector, may hold anything and is set to zero. */
typedef struct {
    int64_t rows, stride, keys, visible, growth;
    float scale;
} smi_score_rows;

typedef struct {
    /* scores = softmax(scale * scores + bias). `bias` is laid out as `scores`, or NULL. Also gives
     * each row's log-sum-exp, unless that is NULL. */
    void (*forward)(const smi_score_rows *shape, float *scores, const float *bias,
                    float *logsumexp);
    /* The same softmax from the log-sum-exp that `forward` gave, `step` apart, in one pass fewer.
     */
    void (*repeat)(const smi_score_rows *shape, float *scores, const float *bias,
                   const float *logsumexp, int64_t step);
    /* From the gradients of the probabilities to those of the scores before scaling. */
    void (*backward)(const smi_score_rows *shape, float *gradients, const float *probabilities);
} smi_softmax_kernels;

#define X(isa) extern const smi_softmax_kernels smi_softmax_rows_##isa;
SMI_ISAS(X)
#undef X

#endif
