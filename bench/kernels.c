/* The workloads that train no model: trace, adamw, norm and the matmuls. */
#include "workload.h"

#include "support/cli.h"

enum { TRACE_ROUNDS = 250 };

void workload_keep(workload_state *state, sm_tensor tensor) {
    if (state->count == MOST_TENSORS)
        die("a workload has more than %d tensors", MOST_TENSORS);
    state->tensors[state->count++] = sm_keep(tensor);
}

void workload_create_optimizer(workload_state *state, size_t count) {
    sm_adamw_options options = {.size = sizeof options, .weight_decay = 0.01};
    check(sm_adamw_create(count, state->tensors, &options, &state->optimizer));
}

void workload_add_operand(workload_state *state, data_source *source, const char *name,
                          sm_dims shape) {
    workload_keep(state, data_normal(source, name, shape, 0, 1));
}

static void prepare_trace(workload_state *state, data_source *source) {
    const char *const names[] = {"x", "a", "b", "c"};
    for (size_t i = 0; i < COUNT(names); i++)
        workload_add_operand(state, source, names[i], SM_DIMS(16 * state->batch_scale));
}

static sm_tensor trace_trace(workload_state *state, int64_t step) {
    (void)step;
    sm_tensor x = state->tensors[0];
    sm_tensor a = state->tensors[1], b = state->tensors[2], c = state->tensors[3];
    for (int round = 0; round < TRACE_ROUNDS * state->depth_scale; round++)
        x = sm_subtract(sm_tanh(sm_add(sm_multiply(x, a), b)), c);
    sm_assign(state->tensors[0], x);
    return SM_NO_TENSOR;
}

static void prepare_adamw(workload_state *state, data_source *source) {
    workload_add_operand(state, source, "param", SM_DIMS(state->batch_scale << 24));
    workload_add_operand(state, source, "grad", SM_DIMS(state->batch_scale << 24));
    workload_create_optimizer(state, 1);
}

static sm_tensor trace_adamw(workload_state *state, int64_t step) {
    (void)step;
    sm_optimizer_step(state->optimizer, 1, &state->tensors[1],
                      sm_scalar(state->device, SM_F32, LEARNING_RATE));
    return SM_NO_TENSOR;
}

static void prepare_norm(workload_state *state, data_source *source) {
    workload_add_operand(state, source, "x", SM_DIMS(4096 * state->batch_scale, 1024));
    workload_add_operand(state, source, "w", SM_DIMS(1024));
    workload_add_operand(state, source, "b", SM_DIMS(1024));
}

static sm_tensor trace_norm(workload_state *state, int64_t step) {
    (void)step;
    sm_tensor x = sm_layer_norm(state->tensors[0], state->tensors[1], state->tensors[2], NULL);
    return sm_softmax(sm_gelu_tanh(x), -1);
}

static void prepare_matmul(workload_state *state, data_source *source) {
    workload_add_operand(state, source, "a", SM_DIMS(1024 * state->batch_scale, 1024));
    workload_add_operand(state, source, "b", SM_DIMS(1024, 1024));
}

static void prepare_matmul_large(workload_state *state, data_source *source) {
    workload_add_operand(state, source, "a", SM_DIMS(4096 * state->batch_scale, 4096));
    workload_add_operand(state, source, "b", SM_DIMS(4096, 4096));
}

static sm_tensor trace_matmul(workload_state *state, int64_t step) {
    (void)step;
    return sm_matmul(state->tensors[0], state->tensors[1]);
}

const workload workload_trace = {"trace", 300, false, prepare_trace, trace_trace, .deepens = true};
const workload workload_trace_replay = {
    "trace-replay", 300, false, prepare_trace, trace_trace, .replays = true, .deepens = true};
const workload workload_adamw = {"adamw", 50, false, prepare_adamw, trace_adamw};
const workload workload_norm = {"norm", 100, false, prepare_norm, trace_norm};
const workload workload_matmul = {"matmul", 100, false, prepare_matmul, trace_matmul};
const workload workload_matmul_large = {"matmul_large", 30, false, prepare_matmul_large,
                                        trace_matmul};
