/* Attention and its gradient, a band of queries at a time. A band's scores are a matrix product
 * into scratch memory, one kernel turns them into weights there, and more products use those. So
 * memory is linear in the length, and a causal band skips the keys that it cannot see.
 *
 * Every matrix has a batch for each (sequence, group of heads), and a row for each key or for each
 * (query, head of the group).
 *
 * A hidden pair has the weight -0, which no pair that is seen has. A product still multiplies by
 * it, and gives NaN if the other factor is not finite. So under a mask one more kernel looks over
 * the results, and sums any that is not finite again, without the hidden pairs.
 */
#include "lower/plan/attention.h"
#include "lower/vulkan/kernels/product.h"
#include "lower/vulkan/kernels/team.h"
#include "lower/vulkan/spirv/real.h"

#include <math.h>

enum {
    BAND_QUERIES = 256, /* two of the largest tiles */
    /* Causal bands round their keys up to one of this many counts, each with its own pipelines. */
    KEY_COUNTS = 8,
    /* Terms that one thread sums again. Three such loops stay within a software driver's limit. */
    MOST_MENDED_TERMS = 8192,
};

enum { SEQUENCE, POSITION, HEAD, FEATURE };

typedef struct {
    smi_attention_kernel op;
    int64_t sequences, groups, heads; /* heads in a group */
    int64_t first, queries, keys;     /* of the band */
    smi_array scores, slopes; /* these become the weights, and the gradient of the raw scores */
    smi_array addends[2];     /* a masked band's part of the gradients of k and v */
} band;

static smi_matrix matrix_of(const band *work, const smi_strided *view, int64_t first,
                            int64_t positions) {
    int64_t heads = view->dims[HEAD] / work->groups;
    smi_matrix matrix = {
        smi_array_advance(smi_strided_array(view), first * view->strides[POSITION])};
    smi_matrix_extend(&matrix, SMI_MATRIX_BATCH, work->sequences, view->strides[SEQUENCE]);
    smi_matrix_extend(&matrix, SMI_MATRIX_BATCH, work->groups, heads * view->strides[HEAD]);
    smi_matrix_extend(&matrix, SMI_MATRIX_ROW, positions, view->strides[POSITION]);
    smi_matrix_extend(&matrix, SMI_MATRIX_ROW, heads, view->strides[HEAD]);
    smi_matrix_extend(&matrix, SMI_MATRIX_COLUMN, view->dims[FEATURE], view->strides[FEATURE]);
    return matrix;
}

static smi_matrix by_query(const band *work, const smi_strided *view) {
    return matrix_of(work, view, work->first, work->queries);
}

static smi_matrix by_key(const band *work, const smi_strided *view) {
    return matrix_of(work, view, 0, work->keys);
}

static smi_matrix square_of(const band *work, smi_array array) {
    int64_t rows = work->queries * work->heads;
    smi_matrix matrix = {array};
    smi_matrix_extend(&matrix, SMI_MATRIX_BATCH, work->sequences * work->groups, rows * work->keys);
    smi_matrix_extend(&matrix, SMI_MATRIX_ROW, rows, work->keys);
    smi_matrix_extend(&matrix, SMI_MATRIX_COLUMN, work->keys, 1);
    return matrix;
}

/* One thread's view of one query's scores. */
typedef struct {
    const band *work;
    smi_team team;
    smi_term start, bias_start, logsumexp_at;
    smi_term seen, stored; /* how many keys the query sees, and has room for; 0 in an idle team */
    smi_term scale, shift, sum;
} score_row;

#define FOR_KEYS(row, trip)                                                                        \
    FOR((row)->scale.shader, trip, smi_divide_up((row)->work->keys, (row)->team.lanes))

static smi_term key_at(const score_row *row, smi_term trip) {
    return ADD(MULTIPLY(trip, row->team.lanes), row->team.lane);
}

/* `weight`, or else the mark of a hidden pair. As bits, since a driver may drop the sign of a zero.
 */
static smi_term weight_if(smi_term is_seen, smi_term weight) {
    smi_term bits = smi_real_bits(weight);
    return AS(SELECT(is_seen, bits, LIKE(bits, smi_real_format(weight.dtype).sign)), weight.dtype);
}

static smi_term is_seen_weight(smi_term weight) {
    smi_term bits = smi_real_bits(weight);
    return UNEQUAL(bits, LIKE(bits, smi_real_format(weight.dtype).sign));
}

/* The score of a key that no causal mask hides. `is_seen` is set only if there is a bias. */
static smi_term score_at(const score_row *row, smi_term key, smi_term *is_seen) {
    const smi_strided *view = row->work->op.bias;
    smi_term score = MULTIPLY(smi_array_load(row->work->scores, ADD(row->start, key)), row->scale);
    if (!view)
        return score;
    smi_term bias = smi_array_load(smi_strided_array(view),
                                   ADD(row->bias_start, MULTIPLY(key, view->strides[3])));
    *is_seen = UNEQUAL(smi_real_bits(bias), smi_real_bits(LIKE(bias, -HUGE_VAL)));
    return SELECT(*is_seen, ADD(score, bias), bias);
}

static score_row place_row(const band *work, smi_shader *shader, int lanes, int64_t rows) {
    score_row row = {work, smi_team_form(shader, lanes, true)};
    smi_term number = ADD(MULTIPLY(shader->group, row.team.count), row.team.number), at[4];
    smi_unravel(number, 4, (int64_t[]){work->sequences, work->groups, work->queries, work->heads},
                SMI_EVERY_AXIS, at);
    smi_term query = ADD(at[2], smi_shader_setting(shader, work->first));
    row.start = MULTIPLY(number, work->keys);
    row.stored = SELECT(LESS(number, rows), LIKE(number, work->keys), 0);
    row.seen = work->op.is_causal ? LESSER_OF(ADD(query, 1), row.stored) : row.stored;
    row.scale = smi_array_load(smi_strided_array(work->op.scale), LIKE(number, 0));
    smi_term by_head[] = {at[0], ADD(MULTIPLY(at[1], work->heads), at[3]), query};
    if (work->op.bias)
        row.bias_start = smi_ravel(shader, shader->index, 3, work->op.bias->strides, by_head);
    if (work->op.logsumexp)
        row.logsumexp_at =
            SELECT(LESS(number, rows),
                   smi_ravel(shader, shader->index, 3, work->op.logsumexp->strides, by_head), 0);
    return row;
}

static smi_term greatest_score(score_row *row) {
    smi_variable greatest = smi_variable_create(LIKE(row->scale, -HUGE_VAL));
    FOR_KEYS(row, trip) {
        smi_term key = key_at(row, trip), is_seen;
        IF(LESS(key, row->seen)) {
            SET(greatest, smi_real_extreme(true, GET(greatest), score_at(row, key, &is_seen)));
        }
    }
    return smi_team_fold(&row->team, SMI_OP_MAXIMUM, GET(greatest));
}

/* The gradient shifts by the log-sum-exp, which saves it a pass. It still divides by the sum, since
 * beside a score such as -1e9 the logarithm is rounded away. */
static void find_shift(score_row *row) {
    const smi_attention_kernel *op = &row->work->op;
    smi_term shift = op->is_gradient && op->logsumexp
                         ? smi_array_load(smi_strided_array(op->logsumexp), row->logsumexp_at)
                         : greatest_score(row);
    row->shift = SELECT(UNEQUAL(shift, -HUGE_VAL), shift, 0);
}

/* Replaces scores by their exponentials. Returns the sum of the slopes under those, if any. */
static smi_term exponentiate(score_row *row) {
    const band *work = row->work;
    smi_term zero = LIKE(row->scale, 0);
    smi_variable total = smi_variable_create(zero), weighted = smi_variable_create(zero);
    FOR_KEYS(row, trip) {
        smi_term key = key_at(row, trip), index = ADD(row->start, key),
                 is_seen = LESS(key, row->seen);
        IF(is_seen) {
            smi_term weight = smi_real_exp(SUBTRACT(score_at(row, key, &is_seen), row->shift));
            smi_array_store(work->scores, index, weight_if(is_seen, weight));
            SET(total, ADD(GET(total), weight));
            if (work->op.is_gradient) {
                smi_term slope = SELECT(is_seen, smi_array_load(work->slopes, index), 0);
                SET(weighted, MULTIPLY_ADD(weight, slope, GET(weighted)));
            }
        }
    }
    row->sum = smi_team_fold(&row->team, SMI_OP_ADD, GET(total));
    return work->op.is_gradient ? smi_team_fold(&row->team, SMI_OP_ADD, GET(weighted)) : zero;
}

static sm_status weigh(smi_recipe *recipe, const band *work) {
    const smi_attention_kernel *op = &work->op;
    int64_t rows = work->sequences * work->groups * work->queries * work->heads;
    int lanes = smi_power_covering(smi_divide_up(work->keys, SMI_QUAD), recipe->target->group_size);
    score_row row = place_row(work, smi_recipe_begin(recipe), lanes, rows);
    find_shift(&row);
    smi_term weighted = exponentiate(&row);
    smi_term inverse = SELECT(UNEQUAL(row.sum, 0), DIVIDE(LIKE(row.sum, 1), row.sum), 0);
    smi_term mean = MULTIPLY(weighted, inverse);
    FOR_KEYS(&row, trip) {
        smi_term key = key_at(&row, trip), index = ADD(row.start, key);
        IF(LESS(key, row.stored)) {
            smi_term power = smi_array_load(work->scores, index), weight = MULTIPLY(power, inverse);
            smi_term is_seen = AND(LESS(key, row.seen), is_seen_weight(power));
            smi_array_store(work->scores, index, weight_if(is_seen, weight));
            if (op->is_gradient) {
                smi_term slope = SUBTRACT(smi_array_load(work->slopes, index), mean);
                slope = MULTIPLY(MULTIPLY(weight, row.scale), slope);
                smi_array_store(work->slopes, index, SELECT(is_seen, slope, 0));
            }
        }
    }
    if (op->logsumexp && !op->is_gradient) {
        IF(AND(UNEQUAL(row.stored, 0), EQUAL(row.team.lane, 0))) {
            smi_array_store(smi_strided_array(op->logsumexp), row.logsumexp_at,
                            ADD(row.shift, smi_real_log(row.sum)));
        }
    }
    return smi_recipe_end(recipe, smi_divide_up(rows, row.team.count));
}

static bool is_masked(const band *work) {
    return work->op.is_causal || work->op.bias;
}

static sm_status multiply(smi_recipe *recipe, smi_matrix left, smi_matrix right, smi_matrix result,
                          bool accumulates) {
    return smi_recipe_product(recipe, &(smi_product){left, right, result, NULL, accumulates});
}

/* A product that sums over pairs. `weights` are laid out as `left`, and tell which are hidden. If
 * it `accumulates` under a mask, it goes to `addend` first, so that a leak spoils no earlier band's
 * sums. */
typedef struct {
    smi_matrix left, right, result, weights;
    bool accumulates;
    smi_array addend;
} pair_sum;

/* Where a masked sum's product is written. */
static smi_matrix first_try(const pair_sum *sum) {
    if (!sum->accumulates)
        return sum->result;
    smi_matrix matrix = {sum->addend};
    int64_t stride = 1;
    for (int index = SMI_MATRIX_COLUMN; index >= SMI_MATRIX_BATCH; index--) {
        int64_t length = smi_matrix_length(&sum->result, (smi_matrix_index)index);
        smi_matrix_extend(&matrix, (smi_matrix_index)index, length, stride);
        stride *= length;
    }
    return matrix;
}

static smi_term element_at(const smi_matrix *matrix, const smi_term *at) {
    return smi_array_load(matrix->array, smi_matrix_locate(matrix, at));
}

/* Mends one element of a sum for each team. Returns how many elements there are. */
static int64_t mend(smi_team *team, const pair_sum *sum) {
    smi_shader *shader = team->lane.shader;
    int64_t dims[3], depth = smi_matrix_length(&sum->left, SMI_MATRIX_COLUMN);
    for (int index = 0; index < 3; index++)
        dims[index] = smi_matrix_length(&sum->result, (smi_matrix_index)index);
    int64_t count = dims[0] * dims[1] * dims[2];
    smi_term element = ADD(MULTIPLY(shader->group, team->count), team->number), at[3];
    smi_term exists = LESS(element, count);
    smi_unravel(SELECT(exists, element, 0), 3, dims, SMI_EVERY_AXIS, at);
    smi_matrix tried = first_try(sum);
    smi_term value = element_at(&tried, at),
             is_suspect = AND(exists, NOT(smi_real_is_finite(value)));
    smi_variable again = smi_variable_create(LIKE(value, 0));
    IF(is_suspect) {
        FOR(shader, trip, smi_divide_up(depth, team->lanes)) {
            smi_term k = ADD(MULTIPLY(trip, team->lanes), team->lane),
                     inside = LESSER_OF(k, depth - 1);
            smi_term pair[] = {at[0], at[1], inside};
            IF(AND(LESS(k, depth), is_seen_weight(element_at(&sum->weights, pair)))) {
                smi_term factor = element_at(&sum->right, (smi_term[]){at[0], k, at[2]});
                SET(again, MULTIPLY_ADD(element_at(&sum->left, pair), factor, GET(again)));
            }
        }
    }
    value = SELECT(is_suspect, smi_team_fold(team, SMI_OP_ADD, GET(again)), value);
    IF(AND(sum->accumulates ? exists : is_suspect, EQUAL(team->lane, 0))) {
        smi_array_store(sum->result.array, smi_matrix_locate(&sum->result, at),
                        sum->accumulates ? ADD(element_at(&sum->result, at), value) : value);
    }
    return count;
}

static sm_status sum_pairs(smi_recipe *recipe, const band *work, int count, const pair_sum *sums) {
    bool masked = is_masked(work);
    for (const pair_sum *sum = sums; sum < sums + count; sum++)
        SMI_TRY(multiply(recipe, sum->left, sum->right, masked ? first_try(sum) : sum->result,
                         sum->accumulates && !masked));
    if (!masked)
        return SM_OK;
    int64_t depth = SMI_MAX(work->keys, work->queries * work->heads), elements = 0;
    int lanes =
        smi_power_covering(smi_divide_up(depth, MOST_MENDED_TERMS), recipe->target->group_size);
    smi_team team = smi_team_form(smi_recipe_begin(recipe), lanes, true);
    for (const pair_sum *sum = sums; sum < sums + count; sum++) {
        int64_t own = mend(&team, sum);
        elements = SMI_MAX(elements, own);
    }
    return smi_recipe_end(recipe, smi_divide_up(elements, team.count));
}

static sm_status write_band(smi_recipe *recipe, const band *work, bool accumulates) {
    const smi_attention_kernel *op = &work->op;
    smi_matrix q = by_query(work, op->q), k = by_key(work, op->k), v = by_key(work, op->v);
    smi_matrix weights = square_of(work, work->scores), first = by_query(work, op->results);
    SMI_TRY(multiply(recipe, q, smi_matrix_transposed(k), weights, false));
    if (!op->is_gradient) {
        SMI_TRY(weigh(recipe, work));
        return sum_pairs(recipe, work, 1, &(pair_sum){weights, v, first, weights});
    }
    smi_matrix incoming = by_query(work, op->incoming), slopes = square_of(work, work->slopes);
    SMI_TRY(multiply(recipe, incoming, smi_matrix_transposed(v), slopes, false));
    SMI_TRY(weigh(recipe, work));
    smi_matrix turned = smi_matrix_transposed(weights);
    pair_sum sums[] = {{slopes, k, first, weights},
                       {smi_matrix_transposed(slopes), q,
                        by_key(work, &op->results[SMI_ATTENTION_K]), turned, accumulates,
                        work->addends[0]},
                       {turned, incoming, by_key(work, &op->results[SMI_ATTENTION_V]), turned,
                        accumulates, work->addends[1]}};
    return sum_pairs(recipe, work, SMI_COUNT(sums), sums);
}

sm_status smi_recipe_attention(smi_recipe *recipe) {
    band work = {.op = smi_attention_kernel_of(recipe->kernel)};
    const int64_t *q = work.op.q->dims, *k = work.op.k->dims;
    work.sequences = q[SEQUENCE];
    work.groups = k[HEAD];
    work.heads = q[HEAD] / k[HEAD];
    sm_dtype dtype = work.op.q->dtype;
    int64_t size = q[SEQUENCE] * q[HEAD] * SMI_MIN(q[POSITION], BAND_QUERIES) * k[POSITION];
    work.scores = smi_recipe_scratch(recipe, dtype, size);
    work.slopes = smi_recipe_scratch(recipe, dtype, work.op.is_gradient ? size : 0);
    bool adds_later = work.op.is_gradient && is_masked(&work) && q[POSITION] > BAND_QUERIES;
    for (int i = 0; adds_later && i < 2; i++)
        work.addends[i] = smi_recipe_scratch(
            recipe, dtype,
            smi_product_along(4, work.op.results[SMI_ATTENTION_K + i].dims, SMI_EVERY_AXIS));

    /* The last band goes first and takes all keys, so it writes all that the others add to. */
    int64_t step = smi_divide_up(k[POSITION], (int64_t)KEY_COUNTS * BAND_QUERIES) * BAND_QUERIES;
    for (int64_t end = q[POSITION]; end > 0; end = work.first) {
        bool is_last = end == q[POSITION];
        work.first = (end - 1) / BAND_QUERIES * BAND_QUERIES;
        work.queries = end - work.first;
        work.keys = work.op.is_causal && !is_last ? smi_divide_up(end, step) * step : k[POSITION];
        work.keys = SMI_MIN(work.keys, k[POSITION]);
        SMI_TRY(write_band(recipe, &work, !is_last));
    }
    return SM_OK;
}
