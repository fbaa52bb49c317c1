/* Attention and its gradient, a band of queries at a time. A band's scores are a matrix product
 * into scratch memory, one kernel turns them into weights there, and more products use those. So
 * memory is linear in the length, and a causal band skips the keys that it cannot see.
 *
 * Every matrix has a batch for each (sequence, group of heads), and a row for each key or for each
 * (query, head of the group).
 */
#include "lower/vulkan/kernels/product.h"
#include "lower/vulkan/kernels/team.h"
#include "lower/vulkan/spirv/real.h"

#include <math.h>

enum {
    BAND_QUERIES = 256, /* two of the largest tiles */
    /* Causal bands round their keys up to one of this many counts, each with its own pipelines. */
    KEY_COUNTS = 8,
};

enum { SEQUENCE, POSITION, HEAD, FEATURE };
enum { Q, K, V, SCALE, GRADIENT };

typedef struct {
    const smi_kernel *kernel;
    const smi_strided *bias; /* or NULL */
    bool is_gradient, is_causal;
    int64_t sequences, groups, heads; /* heads in a group */
    int64_t first, queries, keys;     /* of the band */
    smi_array scores, slopes; /* these become the weights, and the gradient of the raw scores */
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
    smi_term start, bias_start;
    smi_term seen, stored; /* how many keys the query sees, and has room for; 0 in an idle team */
    smi_term scale, shift, inverse;
} score_row;

#define FOR_KEYS(row, trip)                                                                        \
    FOR((row)->scale.shader, trip, smi_divide_up((row)->work->keys, (row)->team.lanes))

static smi_term key_at(const score_row *row, smi_term trip) {
    return ADD(MULTIPLY(trip, row->team.lanes), row->team.lane);
}

static smi_term score_at(const score_row *row, smi_term key) {
    const smi_strided *bias = row->work->bias;
    smi_term score = MULTIPLY(smi_array_load(row->work->scores, ADD(row->start, key)), row->scale);
    if (!bias)
        return score;
    return ADD(score, smi_array_load(smi_strided_array(bias),
                                     ADD(row->bias_start, MULTIPLY(key, bias->strides[3]))));
}

static score_row place_row(const band *work, smi_shader *shader, int lanes, int64_t rows) {
    score_row row = {work, smi_team_form(shader, lanes, true)};
    smi_term number = ADD(MULTIPLY(shader->group, row.team.count), row.team.number), at[4];
    smi_unravel(number, 4, (int64_t[]){work->sequences, work->groups, work->queries, work->heads},
                SMI_EVERY_AXIS, at);
    smi_term query = ADD(at[2], smi_shader_setting(shader, work->first));
    row.start = MULTIPLY(number, work->keys);
    row.stored = SELECT(LESS(number, rows), LIKE(number, work->keys), 0);
    row.seen = work->is_causal ? LESSER_OF(ADD(query, 1), row.stored) : row.stored;
    row.scale = smi_array_load(smi_strided_array(&work->kernel->operands[SCALE]), LIKE(number, 0));
    if (work->bias)
        row.bias_start =
            smi_ravel(shader, shader->index, 3, work->bias->strides,
                      (smi_term[]){at[0], ADD(MULTIPLY(at[1], work->heads), at[3]), query});
    return row;
}

static void find_shift(score_row *row) {
    smi_variable greatest = smi_variable_create(LIKE(row->scale, -HUGE_VAL));
    FOR_KEYS(row, trip) {
        smi_term key = key_at(row, trip);
        IF(LESS(key, row->seen)) {
            SET(greatest, smi_real_extreme(true, GET(greatest), score_at(row, key)));
        }
    }
    smi_term shift = smi_team_fold(&row->team, SMI_OP_MAXIMUM, GET(greatest));
    row->shift = SELECT(UNEQUAL(shift, -HUGE_VAL), shift, 0);
}

/* Replaces scores by their exponentials. Returns the weighted mean of the slopes, if any. */
static smi_term exponentiate(score_row *row) {
    const band *work = row->work;
    smi_term zero = LIKE(row->scale, 0);
    smi_variable total = smi_variable_create(zero), mean = smi_variable_create(zero);
    FOR_KEYS(row, trip) {
        smi_term key = key_at(row, trip), index = ADD(row->start, key);
        IF(LESS(key, row->seen)) {
            smi_term weight = smi_real_exp(SUBTRACT(score_at(row, key), row->shift));
            smi_array_store(work->scores, index, weight);
            SET(total, ADD(GET(total), weight));
            if (work->is_gradient)
                SET(mean, MULTIPLY_ADD(weight, smi_array_load(work->slopes, index), GET(mean)));
        }
    }
    smi_term sum = smi_team_fold(&row->team, SMI_OP_ADD, GET(total));
    row->inverse = SELECT(UNEQUAL(sum, 0), DIVIDE(LIKE(sum, 1), sum), 0);
    if (!work->is_gradient)
        return zero;
    return MULTIPLY(smi_team_fold(&row->team, SMI_OP_ADD, GET(mean)), row->inverse);
}

static sm_status weigh(smi_recipe *recipe, const band *work) {
    int64_t rows = work->sequences * work->groups * work->queries * work->heads;
    int lanes = smi_power_covering(smi_divide_up(work->keys, SMI_QUAD), recipe->target->group_size);
    score_row row = place_row(work, smi_recipe_begin(recipe), lanes, rows);
    find_shift(&row);
    smi_term mean = exponentiate(&row);
    FOR_KEYS(&row, trip) {
        smi_term key = key_at(&row, trip), index = ADD(row.start, key);
        IF(LESS(key, row.stored)) {
            smi_term is_seen = LESS(key, row.seen);
            smi_term weight = MULTIPLY(smi_array_load(work->scores, index), row.inverse);
            smi_array_store(work->scores, index, SELECT(is_seen, weight, 0));
            if (work->is_gradient) {
                smi_term slope = SUBTRACT(smi_array_load(work->slopes, index), mean);
                slope = MULTIPLY(MULTIPLY(weight, row.scale), slope);
                smi_array_store(work->slopes, index, SELECT(is_seen, slope, 0));
            }
        }
    }
    return smi_recipe_end(recipe, smi_divide_up(rows, row.team.count));
}

/* The part of the gradient's result that belongs to q, k or v. */
static smi_strided gradient_of(const smi_kernel *kernel, int operand) {
    smi_strided view = kernel->operands[operand];
    view.argument = kernel->results->argument;
    view.window = SMI_NO_WINDOW;
    view.offset = kernel->results->offset;
    for (int i = Q; i < operand; i++)
        view.offset += smi_product_along(4, kernel->operands[i].dims, SMI_EVERY_AXIS);
    smi_type_strides((smi_type){view.dtype, view.rank, view.dims}, view.strides);
    return view;
}

static sm_status multiply(smi_recipe *recipe, smi_matrix left, smi_matrix right, smi_matrix result,
                          bool accumulates) {
    return smi_recipe_product(recipe, &(smi_product){left, right, result, NULL, accumulates});
}

static sm_status write_band(smi_recipe *recipe, const band *work, bool accumulates) {
    const smi_kernel *kernel = work->kernel;
    smi_matrix q = by_query(work, &kernel->operands[Q]), weights = square_of(work, work->scores);
    smi_matrix k = by_key(work, &kernel->operands[K]), v = by_key(work, &kernel->operands[V]);
    SMI_TRY(multiply(recipe, q, smi_matrix_transposed(k), weights, false));
    if (!work->is_gradient) {
        SMI_TRY(weigh(recipe, work));
        return multiply(recipe, weights, v, by_query(work, kernel->results), false);
    }
    smi_matrix gradient = by_query(work, &kernel->operands[GRADIENT]);
    smi_matrix slopes = square_of(work, work->slopes);
    smi_strided to[] = {gradient_of(kernel, Q), gradient_of(kernel, K), gradient_of(kernel, V)};
    SMI_TRY(multiply(recipe, gradient, smi_matrix_transposed(v), slopes, false));
    SMI_TRY(weigh(recipe, work));
    SMI_TRY(multiply(recipe, slopes, k, by_query(work, &to[Q]), false));
    SMI_TRY(multiply(recipe, smi_matrix_transposed(slopes), q, by_key(work, &to[K]), accumulates));
    return multiply(recipe, smi_matrix_transposed(weights), gradient, by_key(work, &to[V]),
                    accumulates);
}

sm_status smi_recipe_attention(smi_recipe *recipe) {
    const smi_kernel *kernel = recipe->kernel;
    const int64_t *q = kernel->operands[Q].dims, *k = kernel->operands[K].dims;
    band work = {.kernel = kernel,
                 .is_gradient = kernel->op == SMI_OP_ATTENTION_GRADIENT,
                 .is_causal = kernel->attributes[0],
                 .sequences = q[SEQUENCE],
                 .groups = k[HEAD],
                 .heads = q[HEAD] / k[HEAD]};
    if (kernel->operand_count > GRADIENT + work.is_gradient)
        work.bias = &kernel->operands[kernel->operand_count - 1];
    int64_t size = q[SEQUENCE] * q[HEAD] * SMI_MIN(q[POSITION], BAND_QUERIES) * k[POSITION];
    work.scores = smi_recipe_scratch(recipe, kernel->results->dtype, size);
    work.slopes = smi_recipe_scratch(recipe, kernel->results->dtype, work.is_gradient ? size : 0);

    /* The last band goes first and takes all keys, so it writes all that the others add to. */
    int64_t step = smi_divide_up(k[POSITION], (int64_t)KEY_COUNTS * BAND_QUERIES) * BAND_QUERIES;
    for (int64_t end = q[POSITION]; end > 0; end = work.first) {
        bool is_last = end == q[POSITION];
        work.first = (end - 1) / BAND_QUERIES * BAND_QUERIES;
        work.queries = end - work.first;
        work.keys = work.is_causal && !is_last ? smi_divide_up(end, step) * step : k[POSITION];
        work.keys = SMI_MIN(work.keys, k[POSITION]);
        SMI_TRY(write_band(recipe, &work, !is_last));
    }
    return SM_OK;
}
