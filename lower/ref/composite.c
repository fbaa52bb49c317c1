/* Convolution and attention, forward and backward, straight from their definitions and in double.
 */
#include "lower/ref/evaluate.h"

#include <math.h>

static int64_t position4(const smi_ref_array *array, int64_t a, int64_t b, int64_t c, int64_t d) {
    const int64_t *dims = array->type.dims;
    return ((a * dims[1] + b) * dims[2] + c) * dims[3] + d;
}

/* A sum for each element of the results, end to end at the start of the scratch memory. */
static double *begin_sums(const smi_ref_run *run) {
    double *sums = run->scratch;
    for (int64_t at = 0, size = smi_ref_elements(run->graph, run->position); at < size; at++)
        sums[at] = 0;
    return sums;
}

static void store_sums(const smi_ref_run *run, const double *sums) {
    smi_graph_range values = smi_graph_values(run->graph, run->position);
    for (uint32_t position = values.first; position < values.end; position++) {
        smi_ref_array value = smi_ref_value(run, position);
        for (int64_t at = 0, size = smi_type_size(value.type); at < size; at++)
            smi_ref_store_real(&value, at, *sums++);
    }
}

/* The three convolution ops range over the same triples of an element of x, one of the filter and
 * one of y. Each op multiplies two of them, and adds the product to the third. */
enum { ROLE_X, ROLE_FILTER, ROLE_Y, ROLE_COUNT };

typedef struct {
    smi_convolution settings;
    smi_ref_array arrays[ROLE_COUNT];
    int result, first, second; /* the roles of the result and of the operands */
    double *sums;
} convolution;

/* Adds up the triples of one element of y, at `point`. */
static void convolve_point(const convolution *work, const int64_t *point) {
    const smi_convolution *settings = &work->settings;
    const smi_ref_array *x = &work->arrays[ROLE_X], *filter = &work->arrays[ROLE_FILTER];
    const int64_t *taps = filter->type.dims;
    int64_t group = point[3] / (taps[0] / settings->groups);
    for (int64_t tap = 0; tap < taps[1] * taps[2]; tap++) {
        int64_t offsets[2] = {tap / taps[2], tap % taps[2]}, source[2];
        bool inside = true;
        for (int axis = 0; axis < 2; axis++) {
            source[axis] = point[1 + axis] * settings->stride[axis] - settings->pad_before[axis] +
                           offsets[axis] * settings->dilation[axis];
            inside = inside && source[axis] >= 0 && source[axis] < x->type.dims[1 + axis];
        }
        if (!inside && work->result == ROLE_X)
            continue;
        for (int64_t channel = 0; channel < taps[3]; channel++) {
            int64_t at[ROLE_COUNT] = {
                position4(x, point[0], source[0], source[1], group * taps[3] + channel),
                position4(filter, point[3], offsets[0], offsets[1], channel),
                position4(&work->arrays[ROLE_Y], point[0], point[1], point[2], point[3])};
            bool padding = !inside && work->first == ROLE_X;
            work->sums[at[work->result]] +=
                (padding ? 0 : smi_ref_load_real(&work->arrays[work->first], at[work->first])) *
                smi_ref_load_real(&work->arrays[work->second], at[work->second]);
        }
    }
}

void smi_ref_convolution(const smi_ref_run *run) {
    convolution work = {.settings = smi_convolution_from(run->node.attributes),
                        .result = ROLE_Y,
                        .first = ROLE_X,
                        .second = ROLE_FILTER,
                        .sums = begin_sums(run)};
    if (run->node.op == SMI_OP_CONVOLUTION_INPUT_GRADIENT) {
        work.result = ROLE_X;
        work.first = ROLE_Y;
    } else if (run->node.op == SMI_OP_CONVOLUTION_FILTER_GRADIENT) {
        work.result = ROLE_FILTER;
        work.second = ROLE_Y;
    }
    work.arrays[work.result] = run->result;
    work.arrays[work.first] = smi_ref_operand(run, 0);
    work.arrays[work.second] = smi_ref_operand(run, 1);

    smi_type y = work.arrays[ROLE_Y].type;
    int64_t point[SM_MAX_RANK] = {0};
    for (int64_t left = smi_type_size(y); left > 0; left--, smi_ref_advance(y, point))
        convolve_point(&work, point);
    store_sums(run, work.sums);
}

/* The operands of an attention op, at one query of one head. */
typedef struct {
    smi_ref_array q, k, v, bias;
    bool has_bias, causal;
    double scale;
    int64_t batch, query, head, group;
    int64_t keys;
} attention;

static attention attention_of(const smi_ref_run *run) {
    uint32_t bias_index = smi_attention_bias_place(run->node.op);
    smi_ref_array scale = smi_ref_operand(run, 3);
    attention work = {.q = smi_ref_operand(run, 0),
                      .k = smi_ref_operand(run, 1),
                      .v = smi_ref_operand(run, 2),
                      .has_bias = bias_index < run->node.operand_count,
                      .causal = run->node.attributes[0],
                      .scale = smi_ref_load_real(&scale, 0)};
    work.keys = work.k.type.dims[1];
    if (work.has_bias)
        work.bias = smi_ref_operand(run, bias_index);
    return work;
}

static int64_t row_count(const attention *work) {
    return smi_type_size((smi_type){.rank = 3, .dims = work->q.type.dims});
}

/* Rows are numbered as in q and in the result. */
static void choose_row(attention *work, int64_t row) {
    int64_t queries = work->q.type.dims[1], heads = work->q.type.dims[2];
    int64_t groups = work->k.type.dims[2];
    work->batch = row / heads / queries;
    work->query = row / heads % queries;
    work->head = row % heads;
    work->group = work->head / (heads / groups);
}

static double bias_at(const attention *work, int64_t key) {
    if (!work->has_bias)
        return 0;
    return smi_ref_load_real(&work->bias,
                             position4(&work->bias, work->batch, work->head, work->query, key));
}

/* The first key from `key` on that the query sees, or the number of keys. */
static int64_t next_seen(const attention *work, int64_t key) {
    while (key < work->keys && bias_at(work, key) == -INFINITY)
        key++;
    return work->causal && key > work->query ? work->keys : key;
}

#define FOR_SEEN_KEYS(work, key)                                                                   \
    for (int64_t key = next_seen(work, 0); (key) < (work)->keys; (key) = next_seen(work, (key) + 1))

/* Where a key's vector starts in k or in v. */
static int64_t key_position(const attention *work, const smi_ref_array *array, int64_t key) {
    return position4(array, work->batch, key, work->group, 0);
}

static double dot(const smi_ref_array *a, int64_t a_first, const smi_ref_array *b,
                  int64_t b_first) {
    double sum = 0;
    for (int64_t index = 0; index < a->type.dims[3]; index++)
        sum += smi_ref_load_real(a, a_first + index) * smi_ref_load_real(b, b_first + index);
    return sum;
}

static void add_scaled(double *sums, double factor, const smi_ref_array *array, int64_t first) {
    for (int64_t index = 0; index < array->type.dims[3]; index++)
        sums[index] += factor * smi_ref_load_real(array, first + index);
}

/* The softmax of the row's scores. Returns their log-sum-exp. */
static double compute_weights(const attention *work, double *weights) {
    int64_t q_first = position4(&work->q, work->batch, work->query, work->head, 0);
    double greatest = -INFINITY, total = 0;
    FOR_SEEN_KEYS(work, key) {
        double product = dot(&work->q, q_first, &work->k, key_position(work, &work->k, key));
        weights[key] = work->scale * product + bias_at(work, key);
        greatest = fmax(greatest, weights[key]);
    }
    double shift = greatest == -INFINITY ? 0 : greatest;
    FOR_SEEN_KEYS(work, key) {
        weights[key] = exp(weights[key] - shift);
        total += weights[key];
    }
    FOR_SEEN_KEYS(work, key) {
        weights[key] /= total != 0 ? total : 1;
    }
    return shift + log(total);
}

void smi_ref_attention(const smi_ref_run *run) {
    attention work = attention_of(run);
    const int64_t *q = work.q.type.dims, width = work.v.type.dims[3];
    double *sums = begin_sums(run), *weights = sums + smi_ref_elements(run->graph, run->position);
    for (int64_t row = 0; row < row_count(&work); row++) {
        choose_row(&work, row);
        double logsumexp = compute_weights(&work, weights);
        if (run->node.op == SMI_OP_ATTENTION_FORWARD)
            sums[row_count(&work) * width + (work.batch * q[2] + work.head) * q[1] + work.query] =
                logsumexp;
        FOR_SEEN_KEYS(&work, key) {
            add_scaled(sums + row * width, weights[key], &work.v,
                       key_position(&work, &work.v, key));
        }
    }
    store_sums(run, sums);
}

/* It reads no log-sum-exp, and so also checks how other back ends use theirs. */
void smi_ref_attention_gradient(const smi_ref_run *run) {
    attention work = attention_of(run);
    smi_ref_array gradient = smi_ref_operand(run, SMI_ATTENTION_INCOMING);
    double *q_sums = begin_sums(run), *k_sums = q_sums + smi_type_size(work.q.type);
    double *v_sums = k_sums + smi_type_size(work.k.type);
    double *weights = v_sums + smi_type_size(work.v.type);
    double *weight_gradients = weights + work.keys;
    for (int64_t row = 0; row < row_count(&work); row++) {
        int64_t q_first = row * work.q.type.dims[3], gradient_first = row * work.v.type.dims[3];
        double mean = 0;
        choose_row(&work, row);
        compute_weights(&work, weights);
        FOR_SEEN_KEYS(&work, key) {
            int64_t v_first = key_position(&work, &work.v, key);
            add_scaled(v_sums + v_first, weights[key], &gradient, gradient_first);
            weight_gradients[key] = dot(&gradient, gradient_first, &work.v, v_first);
            mean += weights[key] * weight_gradients[key];
        }
        FOR_SEEN_KEYS(&work, key) {
            int64_t k_first = key_position(&work, &work.k, key);
            double factor = work.scale * weights[key] * (weight_gradients[key] - mean);
            add_scaled(q_sums + q_first, factor, &work.k, k_first);
            add_scaled(k_sums + k_first, factor, &work.q, q_first);
        }
    }
    store_sums(run, q_sums);
}
