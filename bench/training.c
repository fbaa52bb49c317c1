/* The workloads that train a model: mlp, primes, cnn, gpt and churn.
 *
 * A model's parameters are a flat list, in the order that its forward pass uses them, with each
 * layer's weight followed by its bias. */
#include "workload.h"

#include "support/cli.h"

#include <math.h>
#include <stdio.h>

enum { BATCHES = 8, CLASSES = 10, NAME_SIZE = 48 };
enum { LAYERS = 4, WIDTH = 128, HEADS = 4, VOCABULARY = 256, CONTEXT = 128, GPT_BATCH = 8 };
enum { CHURN_STEPS = 20, CHURN_FIRST_LENGTH = 32, CHURN_GROWTH = 4 };

#define SMALL_DEVIATION 0.02

/* ---- Preparing ---- */

static sm_tensor part_of(data_source *source, const char *layer, const char *part, sm_dims shape,
                         double mean, double deviation) {
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%s.%s", layer, part);
    return data_normal(source, name, shape, mean, deviation);
}

/* Images come as NHWC and filters as OHWI. Like each peer, Stepmark gets them in its own layout. */
static sm_tensor channels_first(sm_tensor x, sm_dims shape) {
    return shape.count == 4 ? sm_permute_dims(x, SM_DIMS(0, 3, 1, 2)) : x;
}

static void add_layer(workload_state *state, data_source *source, const char *name, sm_dims shape,
                      double deviation) {
    workload_keep(state, channels_first(part_of(source, name, "w", shape, 0, deviation), shape));
    workload_keep(state, part_of(source, name, "b", SM_DIMS(shape.values[0]), 0, SMALL_DEVIATION));
}

static void add_norm(workload_state *state, data_source *source, const char *name) {
    workload_keep(state, part_of(source, name, "g", SM_DIMS(WIDTH), 1, SMALL_DEVIATION));
    workload_keep(state, part_of(source, name, "b", SM_DIMS(WIDTH), 0, SMALL_DEVIATION));
}

static void finish_model(workload_state *state) {
    for (size_t i = 0; i < state->count; i++)
        sm_watch(state->tensors[i]);
    workload_create_optimizer(state, state->count);
}

static void add_batch(workload_state *state, data_source *source, sm_dims shape, bool of_tokens) {
    char inputs[NAME_SIZE], labels[NAME_SIZE];
    int index = (int)state->batch_count++;
    snprintf(inputs, sizeof inputs, "batch.%d.inputs", index);
    snprintf(labels, sizeof labels, "batch.%d.labels", index);
    if (of_tokens) {
        state->inputs[index] = sm_keep(data_integers(source, inputs, shape, VOCABULARY));
        state->labels[index] = sm_keep(data_integers(source, labels, shape, VOCABULARY));
    } else {
        sm_dims rows = SM_DIMS(shape.values[0]);
        state->inputs[index] =
            sm_keep(channels_first(data_normal(source, inputs, shape, 0, 1), shape));
        state->labels[index] = sm_keep(data_integers(source, labels, rows, CLASSES));
    }
}

static void add_mlp(workload_state *state, data_source *source, int64_t batch,
                    const int64_t widths[4]) {
    const char *const names[] = {"fc1", "fc2", "fc3"};
    for (size_t i = 0; i < COUNT(names); i++)
        add_layer(state, source, names[i], SM_DIMS(widths[i + 1], widths[i]),
                  1 / sqrt((double)widths[i]));
    finish_model(state);
    for (int i = 0; i < BATCHES; i++)
        add_batch(state, source, SM_DIMS(batch * state->batch_scale, widths[0]), false);
}

static void prepare_mlp(workload_state *state, data_source *source) {
    add_mlp(state, source, 128, (int64_t[]){784, 256, 128, CLASSES});
}

static void prepare_primes(workload_state *state, data_source *source) {
    add_mlp(state, source, 127, (int64_t[]){787, 257, 131, 11});
}

static void prepare_cnn(workload_state *state, data_source *source) {
    add_layer(state, source, "conv1", SM_DIMS(32, 3, 3, 1), 1 / sqrt(3 * 3));
    add_layer(state, source, "conv2", SM_DIMS(64, 3, 3, 32), 1 / sqrt(3 * 3 * 32));
    add_layer(state, source, "fc", SM_DIMS(CLASSES, 3136), 1 / sqrt(3136));
    finish_model(state);
    for (int i = 0; i < BATCHES; i++)
        add_batch(state, source, SM_DIMS(64 * state->batch_scale, 28, 28, 1), false);
}

static const char *in_block(char name[NAME_SIZE], int block, const char *layer) {
    snprintf(name, NAME_SIZE, "%d.%s", block, layer);
    return name;
}

static void add_gpt(workload_state *state, data_source *source) {
    const double deviation = SMALL_DEVIATION;
    workload_keep(state, data_normal(source, "wte", SM_DIMS(VOCABULARY, WIDTH), 0, deviation));
    workload_keep(state, data_normal(source, "wpe", SM_DIMS(CONTEXT, WIDTH), 0, deviation));
    for (int i = 0; i < LAYERS * state->depth_scale; i++) {
        char name[NAME_SIZE];
        add_norm(state, source, in_block(name, i, "ln1"));
        add_layer(state, source, in_block(name, i, "qkv"), SM_DIMS(3 * WIDTH, WIDTH), deviation);
        add_layer(state, source, in_block(name, i, "proj"), SM_DIMS(WIDTH, WIDTH), deviation);
        add_norm(state, source, in_block(name, i, "ln2"));
        add_layer(state, source, in_block(name, i, "up"), SM_DIMS(4 * WIDTH, WIDTH), deviation);
        add_layer(state, source, in_block(name, i, "down"), SM_DIMS(WIDTH, 4 * WIDTH), deviation);
    }
    add_norm(state, source, "lnf");
    finish_model(state);
}

static void prepare_gpt(workload_state *state, data_source *source) {
    add_gpt(state, source);
    for (int i = 0; i < BATCHES; i++)
        add_batch(state, source, SM_DIMS(GPT_BATCH * state->batch_scale, CONTEXT), true);
}

static void prepare_churn(workload_state *state, data_source *source) {
    add_gpt(state, source);
    for (int i = 0; i < CHURN_STEPS; i++)
        add_batch(state, source,
                  SM_DIMS(GPT_BATCH * state->batch_scale, CHURN_FIRST_LENGTH + CHURN_GROWTH * i),
                  true);
}

/* ---- The models ---- */

static sm_tensor linear(sm_tensor x, const sm_tensor *layer) {
    return sm_linear(x, layer[0], layer[1]);
}

static sm_tensor norm(sm_tensor x, const sm_tensor *layer) {
    return sm_layer_norm(x, layer[0], layer[1], NULL);
}

static sm_tensor mlp(const workload_state *state, sm_tensor x) {
    const sm_tensor *parameters = state->tensors;
    x = sm_relu(linear(x, parameters));
    x = sm_relu(linear(x, parameters + 2));
    return linear(x, parameters + 4);
}

static sm_tensor cnn(const workload_state *state, sm_tensor x) {
    const sm_tensor *parameters = state->tensors;
    sm_conv_options padded = {.size = sizeof padded, .padding = {1, 1}};
    for (int layer = 0; layer < 2; layer++, parameters += 2)
        x = sm_max_pool2d(sm_relu(sm_conv2d(x, parameters[0], parameters[1], &padded)), 2, 2, NULL);
    x = sm_permute_dims(x, SM_DIMS(0, 2, 3, 1)); /* the workload flattens in HWC order */
    return linear(sm_reshape(x, SM_DIMS(sm_length(x, 0), -1)), parameters);
}

static sm_tensor causal_attention(sm_tensor qkv, int64_t batch, int64_t length) {
    sm_tensor parts[3];
    sm_split(qkv, SM_DIMS(WIDTH, WIDTH, WIDTH), -1, parts);
    for (size_t i = 0; i < COUNT(parts); i++) {
        parts[i] = sm_reshape(parts[i], SM_DIMS(batch, length, HEADS, -1));
        parts[i] = sm_permute_dims(parts[i], SM_DIMS(0, 2, 1, 3));
    }
    sm_attention_options causal = {.size = sizeof causal, .causal = true};
    sm_tensor heads = sm_attention(parts[0], parts[1], parts[2], &causal);
    return sm_reshape(sm_permute_dims(heads, SM_DIMS(0, 2, 1, 3)), SM_DIMS(batch, length, WIDTH));
}

static sm_tensor gpt(const workload_state *state, sm_tensor tokens) {
    const sm_tensor *parameters = state->tensors;
    enum { NORM1 = 0, QKV = 2, PROJECTION = 4, NORM2 = 6, UP = 8, DOWN = 10, BLOCK_SIZE = 12 };
    int64_t batch = sm_length(tokens, 0), length = sm_length(tokens, 1);
    sm_tensor positions =
        sm_slice(parameters[1], SM_DIMS(0), SM_DIMS(0), SM_DIMS(length), SM_NO_DIMS);
    sm_tensor x = sm_add(sm_embedding(tokens, parameters[0]), positions);

    const sm_tensor *block = parameters + 2;
    for (int layer = 0; layer < LAYERS * state->depth_scale; layer++, block += BLOCK_SIZE) {
        sm_tensor qkv = linear(norm(x, block + NORM1), block + QKV);
        x = sm_add(x, linear(causal_attention(qkv, batch, length), block + PROJECTION));
        sm_tensor hidden = sm_gelu_tanh(linear(norm(x, block + NORM2), block + UP));
        x = sm_add(x, linear(hidden, block + DOWN));
    }
    return sm_linear(norm(x, block), parameters[0], SM_NO_TENSOR);
}

/* ---- A step ---- */

static sm_tensor train(workload_state *state, int64_t step,
                       sm_tensor (*model)(const workload_state *state, sm_tensor inputs)) {
    int64_t batch = step % state->batch_count;
    sm_tensor logits = model(state, state->inputs[batch]), labels = state->labels[batch];
    if (sm_shape(labels, NULL, 0) > 1) {
        logits = sm_reshape(logits, SM_DIMS(sm_size(labels), -1));
        labels = sm_reshape(labels, SM_DIMS(-1));
    }
    sm_tensor loss = sm_cross_entropy(logits, labels, NULL);

    sm_tensor gradients[MOST_TENSORS];
    sm_grad(loss, state->count, state->tensors, gradients);
    if (state->exchange)
        state->exchange(state->count, gradients);
    sm_optimizer_step(state->optimizer, state->count, gradients,
                      sm_scalar(state->device, SM_F32, LEARNING_RATE));
    return loss;
}

static sm_tensor trace_mlp(workload_state *state, int64_t step) {
    return train(state, step, mlp);
}

static sm_tensor trace_cnn(workload_state *state, int64_t step) {
    return train(state, step, cnn);
}

static sm_tensor trace_gpt(workload_state *state, int64_t step) {
    return train(state, step, gpt);
}

const workload workload_mlp = {"mlp", 500, true, prepare_mlp, trace_mlp};
const workload workload_primes = {"primes", 500, true, prepare_primes, trace_mlp};
const workload workload_cnn = {"cnn", 60, true, prepare_cnn, trace_cnn};
const workload workload_gpt = {"gpt", 40, true, prepare_gpt, trace_gpt, .deepens = true};
const workload workload_churn = {"churn",       CHURN_STEPS, true,
                                 prepare_churn, trace_gpt,   .deepens = true};
