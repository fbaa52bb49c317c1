/* The routines of attention and its gradient: what is packed, and how the work is shared out.
 *
 * Forward, a unit is some blocks of one head's queries. With very few queries, as in decoding,
 * packing the keys would cost more than using them, so they are read where they lie.
 *
 * The gradient computes the probabilities again. All queries of a group add to the gradients of its
 * keys and values, so a unit is a whole group. When the groups are few, their blocks are dealt to a
 * number of slices that the shapes fix, each with sums of its own, which are then added in order.
 */
#include "lower/cpu/contraction/routine.h"
#include "lower/cpu/contraction/scores.h"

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

/* The block's first row in a contiguous [batch, query, head, width] tensor. */
static float *block_rows(const smi_query_block *block, float *tensor, int64_t width) {
    const smi_attention *attention = block->attention;
    int64_t position = block->batch * attention->queries + block->first;
    return tensor + (position * attention->heads + block->head) * width;
}

static void attend(const smi_worker *worker, int64_t unit) {
    const attention_plan *plan = worker->state;
    const smi_attention *attention = &plan->attention;
    int64_t slice = unit % plan->slices, head = unit / plan->slices % attention->heads;
    int64_t batch = unit / plan->slices / attention->heads;
    int64_t group = head / attention->heads_per_group, width = attention->value_width;
    int64_t seen = smi_attention_keys_seen(attention, attention->queries);
    smi_lines queries = smi_attention_head(attention->q, worker->frame, batch, head);
    smi_lines keys = smi_attention_pack_positions(
        attention, smi_attention_head(attention->k, worker->frame, batch, group), seen,
        attention->key_width, worker->own + plan->keys_at);
    smi_lines values = smi_attention_pack_widths(
        attention, smi_attention_head(attention->v, worker->frame, batch, group), seen, width,
        worker->own + plan->values_at);
    float *scores = own_floats(worker, plan->scores_at);
    for (int64_t index = slice; index < plan->blocks; index += plan->slices) {
        smi_query_block block = query_block(worker, batch, head, index);
        smi_scores_compute(&block, queries, keys, attention->key_width, scores);
        smi_scores_normalize(&block, scores, own_floats(worker, plan->gradients_at));
        smi_scores_sum_keys(&block, scores, values, width,
                            block_rows(&block, worker->destination, width),
                            attention->heads * width);
    }
}

/* The two products of decoding, without their addresses. */
static void describe_decoding(const smi_attention *attention, smi_gemm products[2]) {
    int64_t seen = smi_attention_keys_seen(attention, attention->queries);
    products[0] = (smi_gemm){attention->kernels, attention->queries, seen, attention->key_width,
                             .c_stride = attention->stride};
    products[1] = (smi_gemm){attention->kernels, attention->queries, attention->value_width, seen,
                             .c_stride = attention->heads * attention->value_width};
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
    products[0].a = smi_attention_head(attention->q, worker->frame, block.batch, block.head);
    products[0].b = smi_attention_head(attention->k, worker->frame, block.batch, group);
    products[0].c = scores;
    smi_gemm_run(&products[0], worker->own + plan->gemm_at);
    smi_scores_normalize(&block, scores, own_floats(worker, plan->gradients_at));
    products[1].a = smi_left_lines(scores, SM_F32, attention->stride, 1);
    products[1].b =
        smi_lines_transposed(smi_attention_head(attention->v, worker->frame, block.batch, group));
    products[1].c = block_rows(&block, worker->destination, attention->value_width);
    smi_gemm_run(&products[1], worker->own + plan->gemm_at);
}

/* One group's keys and values, packed, and the first rows of their gradients. */
typedef struct {
    smi_lines keys, key_widths, values;
    float *key_gradients, *value_gradients;
} key_group;

/* Adds to `sums` what the block's rows of `operand` give under `weights`. */
static void sum_queries(const smi_worker *worker, const smi_query_block *block,
                        const float *weights, smi_lines operand, int64_t width, float *sums) {
    const attention_plan *plan = worker->state;
    smi_lines rows =
        smi_attention_pack_widths(block->attention, smi_lines_from(operand, block->first, 0),
                                  block->count, width, worker->own + plan->rows_at);
    smi_scores_sum_queries(block, weights, rows, width, sums, block->attention->groups * width);
}

static void differentiate_block(const smi_worker *worker, const key_group *group,
                                const smi_query_block *block) {
    const attention_plan *plan = worker->state;
    const smi_attention *attention = &plan->attention;
    int64_t key_width = attention->key_width, value_width = attention->value_width;
    smi_lines queries = smi_attention_head(attention->q, worker->frame, block->batch, block->head);
    smi_lines incoming = smi_attention_head(&plan->contraction.kernel->operands[4], worker->frame,
                                            block->batch, block->head);
    float *probabilities = own_floats(worker, plan->scores_at);
    float *gradients = own_floats(worker, plan->gradients_at);
    smi_scores_compute(block, queries, group->keys, key_width, probabilities);
    smi_scores_normalize(block, probabilities, gradients);
    sum_queries(worker, block, probabilities, incoming, value_width, group->value_gradients);
    smi_scores_compute(block, incoming, group->values, value_width, gradients);
    smi_scores_differentiate(block, gradients, probabilities);
    sum_queries(worker, block, gradients, queries, key_width, group->key_gradients);
    smi_scores_sum_keys(block, gradients, group->key_widths, key_width,
                        block_rows(block, worker->destination, key_width),
                        attention->heads * key_width);
}

static int64_t query_floats(const smi_attention *attention) {
    return attention->batches * attention->queries * attention->heads * attention->key_width;
}

static int64_t key_rows(const smi_attention *attention) {
    return attention->batches * attention->keys * attention->groups;
}

/* In the gradients of the keys and the values together. */
static int64_t slice_floats(const smi_attention *attention) {
    return key_rows(attention) * (attention->key_width + attention->value_width);
}

/* Zeroes one group's rows of a [batch, key, group, width] tensor, and returns the first. */
static float *clear_group(const smi_attention *attention, float *tensor, int64_t batch,
                          int64_t group, int64_t width) {
    float *rows = tensor + (batch * attention->keys * attention->groups + group) * width;
    for (int64_t key = 0; key < attention->keys; key++)
        memset(rows + key * attention->groups * width, 0, (size_t)width * sizeof *rows);
    return rows;
}

static void differentiate(const smi_worker *worker, int64_t unit) {
    const attention_plan *plan = worker->state;
    const smi_attention *attention = &plan->attention;
    int64_t slice = unit % plan->slices, index = unit / plan->slices % attention->groups;
    int64_t batch = unit / plan->slices / attention->groups;
    int64_t key_width = attention->key_width, value_width = attention->value_width;
    int64_t seen = smi_attention_keys_seen(attention, attention->queries);
    float *sums = slice == 0 ? (float *)worker->destination + query_floats(attention)
                             : (float *)worker->shared + (slice - 1) * slice_floats(attention);
    smi_lines keys = smi_attention_head(attention->k, worker->frame, batch, index);
    smi_lines values = smi_attention_head(attention->v, worker->frame, batch, index);
    char *own = worker->own;
    key_group group = {
        smi_attention_pack_positions(attention, keys, seen, key_width, own + plan->keys_at),
        smi_attention_pack_widths(attention, keys, seen, key_width, own + plan->key_widths_at),
        smi_attention_pack_positions(attention, values, seen, value_width, own + plan->values_at),
        clear_group(attention, sums, batch, index, key_width),
        clear_group(attention, sums + key_rows(attention) * key_width, batch, index, value_width),
    };
    for (int64_t item = slice; item < attention->heads_per_group * plan->blocks;
         item += plan->slices) {
        int64_t head = index * attention->heads_per_group + item / plan->blocks;
        smi_query_block block = query_block(worker, batch, head, item % plan->blocks);
        differentiate_block(worker, &group, &block);
    }
}

static void run(const void *state, const smi_cpu_frame *frame) {
    const attention_plan *plan = state;
    const smi_attention *attention = &plan->attention;
    const smi_kernel *kernel = plan->contraction.kernel;
    int64_t work = (attention->queries / plan->slices + SMI_COPY_WORK) * attention->keys *
                   (attention->key_width + attention->value_width);
    if (kernel->op == SMI_OP_ATTENTION) {
        smi_contraction_spread(plan, frame, attention->batches * attention->heads * plan->slices,
                               work, attention->queries <= MOST_DECODING_QUERIES ? decode : attend);
        return;
    }
    smi_contraction_spread(plan, frame, attention->batches * attention->groups * plan->slices,
                           2 * work * attention->heads_per_group, differentiate);
    float *result = (float *)smi_operand_data(kernel->results, frame);
    smi_add_slices(attention->kernels, result + query_floats(attention), frame->scratch,
                   plan->slices - 1, slice_floats(attention));
}

static void plan_decoding(attention_plan *plan) {
    smi_gemm products[2];
    describe_decoding(&plan->attention, products);
    size_t first = smi_gemm_scratch_bytes(&products[0], false);
    size_t second = smi_gemm_scratch_bytes(&products[1], false);
    plan->gemm_at = smi_reserve(&plan->contraction.thread_bytes, (int64_t)SMI_MAX(first, second));
    plan->slices = 1;
}

static size_t reserve_packed(attention_plan *plan, int64_t count, int64_t width) {
    return smi_reserve_floats(&plan->contraction.thread_bytes,
                              smi_attention_packed_floats(&plan->attention, count, width));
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
                       (plan->slices - 1) * slice_floats(attention));
}

sm_status smi_cpu_prepare_attention(const smi_kernel *kernel, const smi_cpu_target *target,
                                    smi_cpu_routine *routine) {
    attention_plan plan = {.attention = smi_attention_describe(kernel, target->isa)};
    const smi_attention *attention = &plan.attention;
    bool gradient = kernel->op == SMI_OP_ATTENTION_GRADIENT;
    plan.blocks = smi_divide_up(attention->queries, SMI_BLOCK_QUERIES);
    int64_t scores = SMI_MIN(attention->queries, SMI_BLOCK_QUERIES) * attention->stride;
    plan.scores_at = smi_reserve_floats(&plan.contraction.thread_bytes, scores);
    if (gradient || attention->bias)
        plan.gradients_at = smi_reserve_floats(&plan.contraction.thread_bytes, scores);
    if (!gradient && attention->queries <= MOST_DECODING_QUERIES)
        plan_decoding(&plan);
    else
        plan_blocks(&plan, gradient, target->thread_count);
    return smi_contraction_prepare(kernel, target, &plan, sizeof plan, run, routine);
}
