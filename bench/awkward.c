/* Kernels on shapes and layouts that nothing was tuned for: decode, thin and transposed. */
#include "workload.h"

#include <math.h>
#include <stdio.h>

enum { DECODE_LAYERS = 4, DECODE_NARROW = 500, DECODE_WIDE = 2000 };

static void prepare_decode(workload_state *state, data_source *source) {
    workload_add_operand(state, source, "x", SM_DIMS(state->batch_scale, DECODE_NARROW));
    for (int layer = 0; layer < DECODE_LAYERS; layer++) {
        int64_t in = layer % 2 ? DECODE_WIDE : DECODE_NARROW;
        int64_t out = layer % 2 ? DECODE_NARROW : DECODE_WIDE;
        char name[16];
        snprintf(name, sizeof name, "w%d", layer);
        workload_keep(state, data_normal(source, name, SM_DIMS(out, in), 0, 1 / sqrt((double)in)));
    }
}

static sm_tensor trace_decode(workload_state *state, int64_t step) {
    (void)step;
    sm_tensor x = state->tensors[0];
    for (int layer = 0; layer < DECODE_LAYERS; layer++)
        x = sm_relu(sm_linear(x, state->tensors[1 + layer], SM_NO_TENSOR));
    return x;
}

static void prepare_thin(workload_state *state, data_source *source) {
    workload_add_operand(state, source, "x", SM_DIMS(1000003 * state->batch_scale, 3));
}

static sm_tensor trace_thin(workload_state *state, int64_t step) {
    (void)step;
    return sm_var(state->tensors[0], SM_DIMS(0), 0, false);
}

static void prepare_transposed(workload_state *state, data_source *source) {
    int64_t rows = 509 * state->batch_scale;
    workload_add_operand(state, source, "a", SM_DIMS(523, rows));
    workload_add_operand(state, source, "b", SM_DIMS(521, 523));
    workload_add_operand(state, source, "c", SM_DIMS(521, rows));
}

static sm_tensor trace_transposed(workload_state *state, int64_t step) {
    (void)step;
    const sm_tensor *stored = state->tensors;
    sm_tensor product = sm_matmul(sm_matrix_transpose(stored[0]), sm_matrix_transpose(stored[1]));
    return sm_tanh(sm_add(product, sm_matrix_transpose(stored[2])));
}

const workload workload_decode = {"decode", 500, false, prepare_decode, trace_decode};
const workload workload_thin = {"thin", 50, false, prepare_thin, trace_thin};
const workload workload_transposed = {"transposed", 100, false, prepare_transposed,
                                      trace_transposed};
