/* The steps of attention on one block of queries. */
#include "lower/cpu/contraction/scores.h"

/* Keys that all strips of a block go over before the next, while they are in cache. */
enum { RUN_KEYS = 256 };

smi_attention smi_attention_describe(const smi_kernel *kernel, smi_isa isa) {
#define X(name) &smi_softmax_rows_##name,
    static const smi_softmax_kernels *const softmaxes[] = {SMI_ISAS(X)};
#undef X
    smi_attention_kernel op = smi_attention_kernel_of(kernel);
    const smi_strided *q = op.q, *k = op.k, *v = op.v;
    return (smi_attention){
        .kernels = smi_gemm_kernels(isa, SM_F32),
        .softmax = softmaxes[isa],
        .op = op,
        .batches = q->dims[0],
        .queries = q->dims[1],
        .keys = k->dims[1],
        .heads = q->dims[2],
        .groups = k->dims[2],
        .heads_per_group = q->dims[2] / k->dims[2],
        .key_width = k->dims[3],
        .value_width = v->dims[3],
        .stride = smi_odd_cache_lines(k->dims[1]),
    };
}

smi_lines smi_attention_head(const smi_strided *operand, const smi_cpu_frame *frame, int64_t batch,
                             int64_t head) {
    const int64_t *strides = operand->strides;
    const float *data = smi_operand_data(operand, frame);
    return smi_left_lines(data + batch * strides[0] + head * strides[2], SM_F32, strides[1],
                          strides[3]);
}

smi_lines smi_attention_pack_positions(const smi_attention *attention, smi_lines head,
                                       int64_t count, int64_t width, void *panels) {
    int64_t panel_stride = attention->kernels->panel_width * width;
    attention->kernels->pack_right(panels, panel_stride, &head, count, width);
    return smi_right_panels(attention->kernels, panels, panel_stride);
}

smi_lines smi_attention_pack_widths(const smi_attention *attention, smi_lines head, int64_t count,
                                    int64_t width, void *panels) {
    int64_t lines = width, depth = count;
    return smi_attention_pack_positions(attention, smi_lines_transposed(head), lines, depth,
                                        panels);
}

int64_t smi_attention_packed_floats(const smi_attention *attention, int64_t count, int64_t width) {
    int64_t panel = attention->kernels->panel_width;
    return SMI_MAX(smi_next_multiple(count, panel) * width,
                   count * smi_next_multiple(width, panel));
}

static int64_t strip_rows(const smi_query_block *block, int64_t row) {
    return SMI_MIN(SMI_STRIP_QUERIES, block->count - row);
}

static int64_t strip_keys(const smi_query_block *block, int64_t row) {
    return smi_attention_keys_seen(block->attention, block->first + row + strip_rows(block, row));
}

void smi_scores_compute(const smi_query_block *block, smi_lines rows, smi_lines positions,
                        int64_t width, float *scores) {
    const smi_attention *attention = block->attention;
    int64_t keys = smi_attention_keys_seen(attention, block->first + block->count);
    smi_product product = {.depth = width, .b = positions, .c_stride = attention->stride};
    for (int64_t key = 0; key < keys; key += RUN_KEYS) {
        product.b.data = (const float *)positions.data + key * width;
        for (int64_t row = 0; row < block->count; row += SMI_STRIP_QUERIES) {
            int64_t columns = SMI_MIN(RUN_KEYS, strip_keys(block, row) - key);
            if (columns <= 0)
                continue;
            product.rows = strip_rows(block, row);
            product.columns = smi_next_multiple(columns, attention->kernels->lanes);
            product.a = smi_lines_from(rows, block->first + row, 0);
            product.c = scores + row * attention->stride + key;
            attention->kernels->multiply(&product);
        }
    }
}

static smi_score_rows strip_shape(const smi_query_block *block, int64_t row) {
    const smi_attention *attention = block->attention;
    return (smi_score_rows){
        .rows = strip_rows(block, row),
        .stride = attention->stride,
        .keys = strip_keys(block, row),
        .visible = smi_attention_keys_seen(attention, block->first + row + 1),
        .growth = attention->op.is_causal,
        .scale = *(const float *)smi_operand_data(attention->op.scale, block->frame),
    };
}

/* Where a query's entries start in the bias or the log-sum-exp, which are [batch, head, query,
 * ...]. */
static float *query_entries(const smi_query_block *block, const smi_strided *view, int64_t row) {
    return (float *)smi_operand_data(view, block->frame) + block->batch * view->strides[0] +
           block->head * view->strides[1] + (block->first + row) * view->strides[2];
}

smi_lines smi_scores_bias(const smi_query_block *block, int64_t row) {
    const smi_strided *bias = block->attention->op.bias;
    return (smi_lines){query_entries(block, bias, row), SM_F32, bias->strides[2], bias->strides[3]};
}

void smi_scores_normalize(const smi_query_block *block, float *scores, float *spare) {
    const smi_attention *attention = block->attention;
    const smi_strided *kept = attention->op.logsumexp;
    float *logsumexp = kept ? query_entries(block, kept, 0) : NULL;
    const float *bias = attention->op.bias ? spare : NULL;
    for (int64_t row = 0; row < block->count; row += SMI_STRIP_QUERIES) {
        smi_score_rows shape = strip_shape(block, row);
        if (bias) {
            smi_lines lines = smi_scores_bias(block, row);
            attention->kernels->copy(spare, shape.stride, &lines, shape.rows, shape.keys);
        }
        float *strip = scores + row * shape.stride;
        if (kept && attention->op.is_gradient)
            attention->softmax->repeat(&shape, strip, bias, logsumexp + row * kept->strides[2],
                                       kept->strides[2]);
        else
            attention->softmax->forward(&shape, strip, bias, kept ? logsumexp + row : NULL);
    }
}

void smi_scores_differentiate(const smi_query_block *block, float *gradients,
                              const float *probabilities) {
    for (int64_t row = 0; row < block->count; row += SMI_STRIP_QUERIES) {
        smi_score_rows shape = strip_shape(block, row);
        block->attention->softmax->backward(&shape, gradients + row * shape.stride,
                                            probabilities + row * shape.stride);
    }
}

void smi_scores_sum_keys(const smi_query_block *block, const float *scores, smi_lines widths,
                         int64_t width, float *result, int64_t result_stride) {
    const smi_attention *attention = block->attention;
    int64_t keys = smi_attention_keys_seen(attention, block->first + block->count);
    smi_lines rows = smi_left_lines(scores, SM_F32, attention->stride, 1);
    smi_product product = {.columns = width, .c_stride = result_stride};
    for (int64_t key = 0; key < keys; key += RUN_KEYS) {
        product.b = smi_lines_from(widths, 0, key);
        product.accumulate = key > 0;
        for (int64_t row = 0; row < block->count; row += SMI_STRIP_QUERIES) {
            product.rows = strip_rows(block, row);
            product.depth = SMI_MIN(RUN_KEYS, strip_keys(block, row) - key);
            product.a = smi_lines_from(rows, row, key);
            product.c = result + row * result_stride;
            if (product.depth > 0)
                attention->kernels->multiply(&product);
        }
    }
}

/* Each strip is the first to see some keys, which it and the later strips then sum for. */
void smi_scores_sum_queries(const smi_query_block *block, const float *scores, smi_lines widths,
                            int64_t width, float *result, int64_t result_stride) {
    const smi_attention *attention = block->attention;
    smi_lines columns = smi_left_lines(scores, SM_F32, 1, attention->stride);
    smi_product product = {.columns = width, .c_stride = result_stride, .accumulate = true};
    for (int64_t row = 0, key = 0; row < block->count; row += SMI_STRIP_QUERIES) {
        product.rows = strip_keys(block, row) - key;
        if (product.rows == 0)
            return;
        product.depth = block->count - row;
        product.a = smi_lines_from(columns, key, row);
        product.b = smi_lines_from(widths, 0, row);
        product.c = result + key * result_stride;
        attention->kernels->multiply(&product);
        key += product.rows;
    }
}
