/* The routines of attention and its gradient: what is packed, and how the work is shared out.
 *
 * Forward, a unit is some blocks of one head's queries. With very few queries, as in decoding,
 * packing the keys would cost more than using them, so they are read where they lie.
 *
 * The gradient computes the probabilities again. All queries of a group add to the gradients of its
 * keys and values, so a unit is a whole group. When the groups are few, their blocks are dealt to a
 * number of slices that the shapes fix, each with sums of its own, which are then added in order.
 *
 * Under a mask, a unit whose results are not finite is done again with care, as hidden.h describes.
 */
#include "lower/cpu/contraction/hidden.h"
#include "lower/cpu/contraction/routine.h"

#include <string.h>

enum {
    MOST_DECODING_QUERIES = 2,
    /* Units for each thread, at least, that let causal blocks of unequal cost even out. */
    UNITS_PER_THREAD = 4,
    /* The gradient is sliced until it has this many units. */
    GRADIENT_UNITS = 8,
};

typedef struct {
    smi_contraction contraction;
    smi_attention attention;
    int64_t blocks; /* of each head's queries */
    int64_t slices; /* of a head's blocks, or for the gradient of a group's */
    size_t scores_at, gradients_at, keys_at, values_at, key_widths_at, rows_at, gemm_at;
} attention_plan;

static float *own_floats(const smi_worker *worker, size_t offset) {
    return (float *)(worker->own + offset);
}

static smi_query_block query_block(const smi_worker *worker, int64_t batch, int64_t head,
                                   int64_t index) {
    const smi_attention *attention = &((const attention_plan *)worker->state)->attention;
    int64_t first = index * SMI_BLOCK_QUERIES;
    return (smi_query_block){attention, worker->frame,
                             batch,     head,
                             first,     SMI_MIN(SMI_BLOCK_QUERIES, attention->queries - first)};
}

static float *result_floats(const smi_attention *attention, const smi_cpu_frame *frame, int index) {
    return (float *)smi_operand_data(&attention->op.results[index], frame);
}

/* The block's first row in the first result, which is [batch, query, head, width]. */
static float *block_rows(const smi_query_block *block, int64_t width) {
    const smi_attention *attention = block->attention;
    int64_t position = block->batch * attention->queries + block->first;
    return result_floats(attention, block->frame, 0) +
           (position * attention->heads + block->head) * width;
}

static bool is_masked(const smi_attention *attention) {
    return attention->op.is_causal || attention->op.bias;
}

/* Whether something hidden may have reached the block's rows. An element of a key or a value fills
 * a column in the last strip, which sums over all keys. A score fills its query's row, but only
 * gets past a bias, which is added to it: a causal mask replaces it. */
static bool rows_may_leak(const smi_query_block *block, int64_t width) {
    const smi_attention *attention = block->attention;
    if (!is_masked(attention))
        return false;
    const float *rows = block_rows(block, width);
    int64_t stride = attention->heads * width;
    return !smi_floats_are_finite(rows + (block->count - 1) * stride, width, 1) ||
           (attention->op.bias && !smi_floats_are_finite(rows, block->count, stride));
}

/* Packs a head for a sum over its positions: with care, only what is finite. */
static smi_lines pack_terms(const smi_attention *attention, smi_lines head, int64_t count,
                            int64_t width, void *panels, bool careful) {
    smi_lines packed = smi_attention_pack_widths(attention, head, count, width, panels);
    if (careful)
        smi_keep_finite(attention, panels, count, width);
    return packed;
}

/* Turns the block's scores into probabilities, in place. */
static void normalize(const smi_worker *worker, const smi_query_block *block, bool careful) {
    const attention_plan *plan = worker->state;
    float *scores = own_floats(worker, plan->scores_at);
    if (careful)
        smi_scores_hide(block, scores);
    smi_scores_normalize(block, scores, own_floats(worker, plan->gradients_at));
    if (careful)
        smi_scores_hide(block, scores);
}

/* Gives the block's rows of the first result: the sums of `head`, which is `packed`, under
 * `weights`. */
static void sum_keys(const smi_query_block *block, const float *weights, smi_lines head,
                     smi_lines packed, int64_t width, bool careful) {
    float *rows = block_rows(block, width);
    int64_t stride = block->attention->heads * width;
    smi_scores_sum_keys(block, weights, packed, width, rows, stride);
    if (careful)
        smi_add_nonfinite_keys(block, weights, head, width, rows, stride);
}

/* False if it must be done again with care. */
static bool try_attending(const smi_worker *worker, int64_t unit, bool careful) {
    const attention_plan *plan = worker->state;
    const smi_attention *attention = &plan->attention;
    int64_t slice = unit % plan->slices, head = unit / plan->slices % attention->heads;
    int64_t batch = unit / plan->slices / attention->heads;
    int64_t group = head / attention->heads_per_group, width = attention->value_width;
    int64_t seen = smi_attention_keys_seen(attention, attention->queries);
    smi_lines queries = smi_attention_head(attention->op.q, worker->frame, batch, head);
    smi_lines keys = smi_attention_pack_positions(
        attention, smi_attention_head(attention->op.k, worker->frame, batch, group), seen,
        attention->key_width, worker->own + plan->keys_at);
    smi_lines values = smi_attention_head(attention->op.v, worker->frame, batch, group);
    smi_lines packed =
        pack_terms(attention, values, seen, width, worker->own + plan->values_at, careful);
    float *scores = own_floats(worker, plan->scores_at);
    for (int64_t index = slice; index < plan->blocks; index += plan->slices) {
        smi_query_block block = query_block(worker, batch, head, index);
        smi_scores_compute(&block, queries, keys, attention->key_width, scores);
        normalize(worker, &block, careful);
        sum_keys(&block, scores, values, packed, width, careful);
        if (!careful && rows_may_leak(&block, width))
            return false;
    }
    return true;
}

static void attend(const smi_worker *worker, int64_t unit) {
    if (!try_attending(worker, unit, false))
        try_attending(worker, unit, true);
}

/* The two products of decoding, without their addresses. */
static void describe_decoding(const smi_attention *attention, smi_gemm products[2]) {
    int64_t seen = smi_attention_keys_seen(attention, attention->queries);
    products[0] = (smi_gemm){attention->kernels, attention->queries, seen, attention->key_width,
                             .c_stride = attention->stride};
    products[1] = (smi_gemm){attention->kernels, attention->queries, attention->value_width, seen,
                             .c_stride = attention->heads * attention->value_width};
}

/* Decoding's second product with care. It packs the values in the blocks that smi_gemm_run sums. */
static void sum_values_with_care(const smi_worker *worker, const smi_query_block *block,
                                 const smi_gemm *whole) {
    const attention_plan *plan = worker->state;
    smi_lines values = smi_lines_transposed(whole->b);
    smi_product part = {whole->rows, whole->columns, .c = whole->c, .c_stride = whole->c_stride};
    for (int64_t key = 0; key < whole->depth; key += part.depth) {
        part.depth = SMI_MIN(smi_gemm_block_depth(whole->depth), whole->depth - key);
        part.a = smi_lines_from(whole->a, 0, key);
        part.b = pack_terms(&plan->attention, smi_lines_from(values, key, 0), part.depth,
                            part.columns, worker->own + plan->values_at, true);
        part.accumulate = key > 0;
        whole->kernels->multiply(&part);
    }
    smi_add_nonfinite_keys(block, whole->a.data, values, whole->columns, whole->c, whole->c_stride);
}

static void decode(const smi_worker *worker, int64_t unit) {
    const attention_plan *plan = worker->state;
    const smi_attention *attention = &plan->attention;
    smi_query_block block =
        query_block(worker, unit / attention->heads, unit % attention->heads, 0);
    int64_t group = block.head / attention->heads_per_group;
    float *scores = own_floats(worker, plan->scores_at);
    smi_gemm products[2];
    describe_decoding(attention, products);
    products[0].a = smi_attention_head(attention->op.q, worker->frame, block.batch, block.head);
    products[0].b = smi_attention_head(attention->op.k, worker->frame, block.batch, group);
    products[0].c = scores;
    products[1].a = smi_left_lines(scores, SM_F32, attention->stride, 1);
    products[1].b = smi_lines_transposed(
        smi_attention_head(attention->op.v, worker->frame, block.batch, group));
    products[1].c = block_rows(&block, attention->value_width);
    smi_gemm_run(&products[0], worker->own + plan->gemm_at);
    normalize(worker, &block, false);
    smi_gemm_run(&products[1], worker->own + plan->gemm_at);
    if (!rows_may_leak(&block, attention->value_width))
        return;
    smi_gemm_run(&products[0], worker->own + plan->gemm_at);
    normalize(worker, &block, true);
    sum_values_with_care(worker, &block, &products[1]);
}

/* One group's keys and values, and the first rows of their gradients. */
typedef struct {
    smi_lines keys;
    smi_lines key_positions, key_widths, value_positions; /* packed */
    float *key_gradients, *value_gradients;
    bool careful;
} key_group;

/* Adds to `sums` what the block's rows of `head` give under `weights`. */
static void sum_queries(const smi_worker *worker, const smi_query_block *block,
                        const float *weights, smi_lines head, int64_t width, float *sums,
                        bool careful) {
    const attention_plan *plan = worker->state;
    int64_t stride = block->attention->groups * width;
    smi_lines rows = pack_terms(block->attention, smi_lines_from(head, block->first, 0),
                                block->count, width, worker->own + plan->rows_at, careful);
    smi_scores_sum_queries(block, weights, rows, width, sums, stride);
    if (careful)
        smi_add_nonfinite_queries(block, weights, head, width, sums, stride);
}

static void differentiate_block(const smi_worker *worker, const key_group *group,
                                const smi_query_block *block) {
    const attention_plan *plan = worker->state;
    const smi_attention *attention = &plan->attention;
    int64_t key_width = attention->key_width, value_width = attention->value_width;
    smi_lines queries =
        smi_attention_head(attention->op.q, worker->frame, block->batch, block->head);
    smi_lines incoming =
        smi_attention_head(attention->op.incoming, worker->frame, block->batch, block->head);
    float *probabilities = own_floats(worker, plan->scores_at);
    float *gradients = own_floats(worker, plan->gradients_at);
    bool careful = group->careful;
    smi_scores_compute(block, queries, group->key_positions, key_width, probabilities);
    normalize(worker, block, careful);
    sum_queries(worker, block, probabilities, incoming, value_width, group->value_gradients,
                careful);
    smi_scores_compute(block, incoming, group->value_positions, value_width, gradients);
    if (careful)
        smi_scores_hide(block, gradients);
    smi_scores_differentiate(block, gradients, probabilities);
    if (careful)
        smi_scores_hide(block, gradients);
    sum_queries(worker, block, gradients, queries, key_width, group->key_gradients, careful);
    sum_keys(block, gradients, group->keys, group->key_widths, key_width, careful);
}

/* In the gradient of k or of v. */
static int64_t gradient_floats(const smi_attention *attention, int operand) {
    return attention->batches * attention->keys * attention->groups *
           attention->op.results[operand].dims[3];
}

/* Where a slice sums that gradient. The first has the result. The others are in shared scratch, all
 * of those for k before those for v. */
static float *slice_sums(const attention_plan *plan, const smi_cpu_frame *frame, int operand,
                         int64_t slice) {
    const smi_attention *attention = &plan->attention;
    if (slice == 0)
        return result_floats(attention, frame, operand);
    float *first = (float *)frame->scratch;
    if (operand == SMI_ATTENTION_V)
        first += (plan->slices - 1) * gradient_floats(attention, SMI_ATTENTION_K);
    return first + (slice - 1) * gradient_floats(attention, operand);
}

/* Zeroes one group's rows of a [batch, key, group, width] tensor, and returns the first. */
static float *clear_group(const smi_attention *attention, float *tensor, int64_t batch,
                          int64_t group, int64_t width) {
    float *rows = tensor + (batch * attention->keys * attention->groups + group) * width;
    for (int64_t key = 0; key < attention->keys; key++)
        memset(rows + key * attention->groups * width, 0, (size_t)width * sizeof *rows);
    return rows;
}

/* False if it must be done again with care. */
static bool try_differentiating(const smi_worker *worker, int64_t unit, bool careful) {
    const attention_plan *plan = worker->state;
    const smi_attention *attention = &plan->attention;
    int64_t slice = unit % plan->slices, index = unit / plan->slices % attention->groups;
    int64_t batch = unit / plan->slices / attention->groups;
    int64_t key_width = attention->key_width, value_width = attention->value_width;
    int64_t seen = smi_attention_keys_seen(attention, attention->queries);
    smi_lines keys = smi_attention_head(attention->op.k, worker->frame, batch, index);
    smi_lines values = smi_attention_head(attention->op.v, worker->frame, batch, index);
    char *own = worker->own;
    key_group group = {
        keys,
        smi_attention_pack_positions(attention, keys, seen, key_width, own + plan->keys_at),
        pack_terms(attention, keys, seen, key_width, own + plan->key_widths_at, careful),
        smi_attention_pack_positions(attention, values, seen, value_width, own + plan->values_at),
        clear_group(attention, slice_sums(plan, worker->frame, SMI_ATTENTION_K, slice), batch,
                    index, key_width),
        clear_group(attention, slice_sums(plan, worker->frame, SMI_ATTENTION_V, slice), batch,
                    index, value_width),
        careful,
    };
    for (int64_t item = slice; item < attention->heads_per_group * plan->blocks;
         item += plan->slices) {
        int64_t head = index * attention->heads_per_group + item / plan->blocks;
        smi_query_block block = query_block(worker, batch, head, item % plan->blocks);
        differentiate_block(worker, &group, &block);
        if (!careful && rows_may_leak(&block, key_width))
            return false;
    }
    /* The first key's gradients sum over all queries. */
    return !is_masked(attention) || (smi_floats_are_finite(group.key_gradients, key_width, 1) &&
                                     smi_floats_are_finite(group.value_gradients, value_width, 1));
}

static void differentiate(const smi_worker *worker, int64_t unit) {
    if (!try_differentiating(worker, unit, false))
        try_differentiating(worker, unit, true);
}

static void run(const void *state, const smi_cpu_frame *frame) {
    const attention_plan *plan = state;
    const smi_attention *attention = &plan->attention;
    int64_t work = (attention->queries / plan->slices + SMI_COPY_WORK) * attention->keys *
                   (attention->key_width + attention->value_width);
    if (!attention->op.is_gradient) {
        smi_contraction_spread(plan, frame, attention->batches * attention->heads * plan->slices,
                               work, attention->queries <= MOST_DECODING_QUERIES ? decode : attend);
        return;
    }
    smi_contraction_spread(plan, frame, attention->batches * attention->groups * plan->slices,
                           2 * work * attention->heads_per_group, differentiate);
    for (int operand = SMI_ATTENTION_K; operand <= SMI_ATTENTION_V; operand++)
        smi_add_slices(attention->kernels, slice_sums(plan, frame, operand, 0),
                       slice_sums(plan, frame, operand, 1), plan->slices - 1,
                       gradient_floats(attention, operand));
}

static size_t reserve_packed(attention_plan *plan, int64_t count, int64_t width) {
    return smi_reserve_floats(&plan->contraction.thread_bytes,
                              smi_attention_packed_floats(&plan->attention, count, width));
}

static void plan_decoding(attention_plan *plan) {
    smi_gemm products[2];
    describe_decoding(&plan->attention, products);
    size_t first = smi_gemm_scratch_bytes(&products[0], false);
    size_t second = smi_gemm_scratch_bytes(&products[1], false);
    plan->gemm_at = smi_reserve(&plan->contraction.thread_bytes, (int64_t)SMI_MAX(first, second));
    if (is_masked(&plan->attention))
        plan->values_at =
            reserve_packed(plan, smi_gemm_block_depth(products[1].depth), products[1].columns);
    plan->slices = 1;
}

static void plan_blocks(attention_plan *plan, bool gradient, int64_t threads) {
    const smi_attention *attention = &plan->attention;
    int64_t seen = smi_attention_keys_seen(attention, attention->queries);
    plan->keys_at = reserve_packed(plan, seen, attention->key_width);
    plan->values_at = reserve_packed(plan, seen, attention->value_width);
    if (!gradient) {
        int64_t wanted = threads > 1 ? UNITS_PER_THREAD * threads : 1;
        wanted = smi_divide_up(wanted, attention->batches * attention->heads);
        plan->slices = SMI_MIN(wanted, plan->blocks);
        return;
    }
    plan->key_widths_at = reserve_packed(plan, seen, attention->key_width);
    plan->rows_at = reserve_packed(plan, SMI_BLOCK_QUERIES,
                                   SMI_MAX(attention->key_width, attention->value_width));
    int64_t wanted = SMI_MAX(1, GRADIENT_UNITS / (attention->batches * attention->groups));
    plan->slices = SMI_MIN(wanted, smi_divide_up(attention->heads_per_group * plan->blocks, 2));
    smi_reserve_floats(&plan->contraction.shared_bytes,
                       (plan->slices - 1) * (gradient_floats(attention, SMI_ATTENTION_K) +
                                             gradient_floats(attention, SMI_ATTENTION_V)));
}

sm_status smi_cpu_prepare_attention(const smi_kernel *kernel, const smi_cpu_target *target,
                                    smi_cpu_routine *routine) {
    attention_plan plan = {.attention = smi_attention_describe(kernel, target->isa)};
    const smi_attention *attention = &plan.attention;
    bool gradient = attention->op.is_gradient;
    /* Decoding may round its scores differently, and huge ones would overflow beside its
     * log-sum-exp. */
    if (gradient && attention->queries <= MOST_DECODING_QUERIES)
        plan.attention.op.logsumexp = NULL;
    plan.blocks = smi_divide_up(attention->queries, SMI_BLOCK_QUERIES);
    int64_t scores = SMI_MIN(attention->queries, SMI_BLOCK_QUERIES) * attention->stride;
    plan.scores_at = smi_reserve_floats(&plan.contraction.thread_bytes, scores);
    if (gradient || attention->op.bias)
        plan.gradients_at = smi_reserve_floats(&plan.contraction.thread_bytes, scores);
    if (!gradient && attention->queries <= MOST_DECODING_QUERIES)
        plan_decoding(&plan);
    else
        plan_blocks(&plan, gradient, target->thread_count);
    return smi_contraction_prepare(kernel, target, &plan, sizeof plan, run, routine);
}
