/* Every layer's first and second derivatives, against finite differences. */
#include "tests/tensor/gradient/differences.h"

#define LAYER(name, expression, ...) DERIVATIVES(nn_derivatives, name, expression, -2, __VA_ARGS__)
#define OPTIONS(type, ...) (&(type){sizeof(type), __VA_ARGS__})
#define LABELS(shape, ...) TENSOR(device, SM_I32, shape, __VA_ARGS__)

LAYER(linear, sm_linear(x[0], x[1], x[2]), SM_DIMS(2, 2, 3), SM_DIMS(2, 3), SM_DIMS(2))
LAYER(embedding, sm_embedding(LABELS(SM_DIMS(2, 2), 2, 0, 2, 1), x[0]), SM_DIMS(4, 2))
LAYER(relu, sm_relu(x[0]), SM_DIMS(6))
LAYER(sigmoid, sm_sigmoid(x[0]), SM_DIMS(6))
LAYER(silu, sm_silu(x[0]), SM_DIMS(6))
LAYER(gelu, sm_gelu(x[0]), SM_DIMS(6))
LAYER(gelu_tanh, sm_gelu_tanh(x[0]), SM_DIMS(6))
LAYER(softmax, sm_softmax(x[0], 0), SM_DIMS(3, 2))
LAYER(log_softmax, sm_log_softmax(x[0], -1), SM_DIMS(2, 3))
LAYER(cross_entropy, sm_cross_entropy(x[0], LABELS(SM_DIMS(2), 2, 0), NULL), SM_DIMS(2, 3))
LAYER(smoothed_cross_entropy,
      sm_cross_entropy(x[0], LABELS(SM_DIMS(2, 2), 2, -1, 0, 1),
                       OPTIONS(sm_cross_entropy_options, .SM_SET(ignore_index, -1),
                               .label_smoothing = 0.2)),
      SM_DIMS(2, 3, 2))
LAYER(layer_norm, sm_layer_norm(x[0], x[1], x[2], NULL), SM_DIMS(2, 2, 2), SM_DIMS(2, 2),
      SM_DIMS(2, 2))
LAYER(rms_norm, sm_rms_norm(x[0], x[1], OPTIONS(sm_norm_options, .SM_SET(epsilon, 0.1))),
      SM_DIMS(2, 3), SM_DIMS(3))
LAYER(batch_norm, sm_batch_norm(x[0], SM_NO_TENSOR, SM_NO_TENSOR, x[1], x[2], true, NULL),
      SM_DIMS(2, 2, 3), SM_DIMS(2), SM_DIMS(2))
LAYER(frozen_batch_norm, sm_batch_norm(x[0], x[1], sm_exp(x[2]), x[3], SM_NO_TENSOR, false, NULL),
      SM_DIMS(3, 2), SM_DIMS(2), SM_DIMS(2), SM_DIMS(2))
LAYER(dropout, (sm_random_seed(device, 1), sm_dropout(x[0], 0.4, true)), SM_DIMS(8))
LAYER(conv1d, sm_conv1d(x[0], x[1], x[2], OPTIONS(sm_conv_options, .stride = {2}, .padding = {1})),
      SM_DIMS(2, 2, 5), SM_DIMS(2, 2, 3), SM_DIMS(2))
LAYER(conv2d,
      sm_conv2d(x[0], x[1], x[2],
                OPTIONS(sm_conv_options, .stride = {1, 2}, .padding = {1, 0}, .dilation = {2, 1},
                        .groups = 2)),
      SM_DIMS(1, 2, 3, 5), SM_DIMS(4, 1, 2, 2), SM_DIMS(4))
LAYER(max_pool1d, sm_max_pool1d(x[0], 3, OPTIONS(sm_pool_options, .stride = {2}, .padding = {1})),
      SM_DIMS(1, 2, 6))
LAYER(avg_pool1d, sm_avg_pool1d(x[0], 2, NULL), SM_DIMS(2, 1, 5))
LAYER(max_pool2d, sm_max_pool2d(x[0], 2, 2, NULL), SM_DIMS(1, 2, 3, 4))
LAYER(avg_pool2d,
      sm_avg_pool2d(x[0], 2, 3, OPTIONS(sm_pool_options, .stride = {1, 2}, .padding = {1, 1})),
      SM_DIMS(1, 1, 3, 4))
LAYER(causal_grouped_attention,
      sm_attention(x[0], x[1], x[2], OPTIONS(sm_attention_options, .causal = true)),
      SM_DIMS(1, 4, 3, 2), SM_DIMS(1, 2, 3, 2), SM_DIMS(1, 2, 3, 1))
LAYER(attention_with_a_blind_query,
      sm_attention(x[0], x[1], x[2],
                   OPTIONS(sm_attention_options,
                           .mask = TENSOR(device, SM_BOOL, SM_DIMS(2, 3), 1, 0, 1, 0, 0, 0))),
      SM_DIMS(2, 1, 2, 2), SM_DIMS(2, 1, 3, 2), SM_DIMS(2, 1, 3, 2))
LAYER(attention_with_a_learned_bias,
      sm_attention(x[0], x[1], x[2],
                   OPTIONS(sm_attention_options, .mask = x[3], .SM_SET(scale, 0.3))),
      SM_DIMS(1, 2, 2, 2), SM_DIMS(1, 2, 3, 2), SM_DIMS(1, 2, 3, 2), SM_DIMS(2, 3))
