/* Attention's softmax and its gradient, for one instruction set. */
#include "lower/cpu/simd/softmax_rows.h"

#include "base/compiler.h"
#include "lower/math/vector_math.h"

#include <math.h>

/* The lanes of the vector at `at` whose keys the row sees. */
SMI_INLINE smi_ints seen_lanes(int64_t at, int64_t visible) {
    smi_ints lanes;
    for (int lane = 0; lane < SMI_LANES; lane++)
        lanes[lane] = lane;
    return lanes < (int)SMI_MAX(0, SMI_MIN(visible - at, SMI_LANES));
}

SMI_INLINE int64_t visible_keys(const smi_score_rows *shape, int64_t row) {
    return SMI_MIN(shape->visible + row * shape->growth, shape->keys);
}

/* Lane i of the result is lane i ^ distance of `x`. */
SMI_INLINE smi_floats exchange(smi_floats x, int distance) {
    smi_floats result;
#pragma GCC unroll 16
    for (int lane = 0; lane < SMI_LANES; lane++)
        result[lane] = x[lane ^ distance];
    return result;
}

/* These two leave their result in every lane. */
SMI_INLINE smi_floats sum_of_lanes(smi_floats x) {
#pragma GCC unroll 4
    for (int distance = SMI_LANES / 2; distance > 0; distance /= 2)
        x += exchange(x, distance);
    return x;
}

SMI_INLINE smi_floats greatest_lane(smi_floats x) {
#pragma GCC unroll 4
    for (int distance = SMI_LANES / 2; distance > 0; distance /= 2)
        x = smi_floats_greater(x, exchange(x, distance));
    return x;
}

/* The scores from `at` on in a row, scaled, biased and masked. */
SMI_INLINE smi_floats masked_scores(const float *scores, const float *bias, float scale, int64_t at,
                                    int64_t visible) {
    smi_floats score = smi_floats_load(scores + at) * scale;
    if (bias)
        score += smi_floats_load(bias + at);
    if (at + SMI_LANES > visible)
        score = smi_floats_select(seen_lanes(at, visible), score, smi_floats_splat(-INFINITY));
    return score;
}

/* What to subtract from a row. One of nothing but -inf stays as it is. */
SMI_INLINE smi_floats as_shift(smi_floats x) {
    return smi_floats_select(x == smi_floats_splat(-INFINITY), (smi_floats){0}, x);
}

/* Masks a row, and returns its shift. A NaN is passed over here, and spreads through the sum
 * instead. */
SMI_INLINE smi_floats prepare_row(float *scores, const float *bias, float scale, int64_t keys,
                                  int64_t visible) {
    smi_floats greatest = smi_floats_splat(-INFINITY);
    for (int64_t at = 0; at < keys; at += SMI_LANES) {
        smi_floats score = masked_scores(scores, bias, scale, at, visible);
        greatest = smi_floats_greater(score, greatest);
        smi_floats_store(scores + at, score);
    }
    return as_shift(greatest_lane(greatest));
}

/* Divides each row by its sum. `sums` come lane by lane, and are left whole in every lane. */
SMI_INLINE void divide_rows(const smi_score_rows *shape, float *scores, smi_floats *sums) {
    const int64_t rows = shape->rows, stride = shape->stride, keys = shape->keys;
    smi_floats inverses[SMI_SOFTMAX_MOST_ROWS];
    for (int64_t row = 0; row < rows; row++) {
        sums[row] = sum_of_lanes(sums[row]);
        inverses[row] = smi_floats_select(sums[row] == 0.0F, sums[row], 1.0F / sums[row]);
    }
    for (int64_t row = 0; row < rows; row++)
        for (float *at = scores + row * stride, *end = at + keys; at < end; at += SMI_LANES)
            smi_floats_store(at, smi_floats_load(at) * inverses[row]);
}

/* With a row in each lane, one logarithm serves many. */
SMI_INLINE void store_logsumexp(int64_t rows, const smi_floats *shifts, const smi_floats *sums,
                                float *logsumexp) {
    float logarithms[SMI_SOFTMAX_MOST_ROWS + SMI_LANES] = {0};
    for (int64_t row = 0; row < rows; row++)
        logarithms[row] = sums[row][0];
    for (float *at = logarithms; at < logarithms + rows; at += SMI_LANES)
        smi_floats_store(at, smi_floats_log(smi_floats_load(at)));
    for (int64_t row = 0; row < rows; row++)
        logsumexp[row] = shifts[row][0] + logarithms[row];
}

static void forward(const smi_score_rows *shape, float *scores, const float *bias,
                    float *logsumexp) {
    const int64_t rows = shape->rows, stride = shape->stride, keys = shape->keys;
    smi_floats shifts[SMI_SOFTMAX_MOST_ROWS], sums[SMI_SOFTMAX_MOST_ROWS];
    for (int64_t row = 0; row < rows; row++)
        shifts[row] = prepare_row(scores + row * stride, bias ? bias + row * stride : NULL,
                                  shape->scale, keys, visible_keys(shape, row));
    for (int64_t row = 0; row < rows; row++) {
        smi_floats sum = {0}, shift = shifts[row];
        for (float *at = scores + row * stride, *end = at + keys; at < end; at += SMI_LANES) {
            smi_floats weight = smi_floats_exp(smi_floats_load(at) - shift);
            sum += weight;
            smi_floats_store(at, weight);
        }
        sums[row] = sum;
    }
    divide_rows(shape, scores, sums);
    if (logsumexp)
        store_logsumexp(rows, shifts, sums, logsumexp);
}

/* The rows are still divided by their sums. Beside scores such as -1e9, which some models mask
 * with, the logarithm in the log-sum-exp is rounded away, and each weight would otherwise be 1. */
static void repeat(const smi_score_rows *shape, float *scores, const float *bias,
                   const float *logsumexp, int64_t step) {
    const int64_t rows = shape->rows, stride = shape->stride, keys = shape->keys;
    const float scale = shape->scale;
    smi_floats sums[SMI_SOFTMAX_MOST_ROWS];
    for (int64_t row = 0; row < rows; row++) {
        float *own = scores + row * stride;
        const float *own_bias = bias ? bias + row * stride : NULL;
        int64_t visible = visible_keys(shape, row);
        smi_floats sum = {0}, shift = as_shift(smi_floats_splat(logsumexp[row * step]));
        for (int64_t at = 0; at < keys; at += SMI_LANES) {
            smi_floats weight =
                smi_floats_exp(masked_scores(own, own_bias, scale, at, visible) - shift);
            sum += weight;
            smi_floats_store(own + at, weight);
        }
        sums[row] = sum;
    }
    divide_rows(shape, scores, sums);
}

static void backward(const smi_score_rows *shape, float *gradients, const float *probabilities) {
    const int64_t rows = shape->rows, stride = shape->stride, keys = shape->keys;
    const float scale = shape->scale;
    smi_floats means[SMI_SOFTMAX_MOST_ROWS];
    for (int64_t row = 0; row < rows; row++) {
        int64_t visible = visible_keys(shape, row);
        smi_floats sum = {0};
        for (int64_t key = 0, at = row * stride; key < keys; key += SMI_LANES, at += SMI_LANES) {
            smi_floats gradient = smi_floats_load(gradients + at);
            if (key + SMI_LANES > visible) {
                gradient = (smi_floats)((smi_ints)gradient & seen_lanes(key, visible));
                smi_floats_store(gradients + at, gradient);
            }
            sum = smi_floats_multiply_add(gradient, smi_floats_load(probabilities + at), sum);
        }
        means[row] = sum_of_lanes(sum);
    }
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t at = row * stride, end = at + keys; at < end; at += SMI_LANES) {
            smi_floats excess = smi_floats_load(gradients + at) - means[row];
            smi_floats_store(gradients + at, excess * smi_floats_load(probabilities + at) * scale);
        }
    }
}

const smi_softmax_kernels SMI_ISA_SYMBOL(smi_softmax_rows) = {forward, repeat, backward};
