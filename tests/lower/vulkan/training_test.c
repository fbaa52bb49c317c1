/* Ten steps of three small models give the losses of `cpu`, and settle into pure replay. */
#include "tests/lower/vulkan/pair.h"

#include <math.h>

enum { STEPS = 10, MOST_PARAMETERS = 8, BATCH = 12, CLASSES = 10 };

TestSuite(vulkan_training, .init = pair_open, .fini = pair_close);

typedef struct {
    size_t count;
    sm_dims shapes[MOST_PARAMETERS];
    sm_dims input; /* of reals; if it has no axes, the labels are the input */
    sm_tensor (*logits)(const sm_tensor *parameters, sm_tensor input);
} model;

static void train(sm_device *device, const model *net, double *losses) {
    sm_tensor parameters[MOST_PARAMETERS], gradients[MOST_PARAMETERS];
    for (size_t i = 0; i < net->count; i++)
        parameters[i] = sm_watch(sm_keep(pair_data(device, SM_F32, net->shapes[i], -0.3, 0.3)));
    sm_tensor labels = sm_keep(pair_data(device, SM_I32, SM_DIMS(BATCH), 0, CLASSES));
    sm_tensor input =
        sm_keep(net->input.count ? pair_data(device, SM_F32, net->input, -1, 1)
                                 : pair_data(device, SM_I32, SM_DIMS(1, BATCH), 0, CLASSES));
    sm_optimizer *optimizer;
    REQUIRE_OK(sm_adamw_create(net->count, parameters, NULL, &optimizer));
    REQUIRE_OK(sm_mark_step(device));
    int64_t recorded = 0;
    for (int step = 0; step < STEPS; step++) {
        sm_tensor loss = sm_keep(sm_cross_entropy(net->logits(parameters, input), labels, NULL));
        sm_grad(loss, net->count, parameters, gradients);
        sm_optimizer_step(optimizer, net->count, gradients, sm_scalar(device, SM_F32, 0.01));
        REQUIRE_OK(sm_mark_step(device));
        losses[step] = test_item(loss);
        sm_release(loss);
        if (step == STEPS / 2)
            recorded = sm_counter(device, "segments_recorded");
    }
    cr_expect_eq(sm_counter(device, "segments_recorded"), recorded);
    sm_optimizer_destroy(optimizer);
}

static void compare(const model *net) {
    double found[STEPS], expected[STEPS];
    train(pair_devices[0], net, found);
    train(pair_devices[1], net, expected);
    cr_expect_lt(expected[STEPS - 1], 0.9 * expected[0]);
    for (int step = 0; step < STEPS; step++)
        cr_expect_leq(fabs(found[step] / expected[step] - 1), 1e-4, "step %d: %.9g, expected %.9g",
                      step, found[step], expected[step]);
}

static sm_tensor mlp(const sm_tensor *p, sm_tensor x) {
    return sm_linear(sm_relu(sm_linear(x, p[0], p[1])), p[2], p[3]);
}

Test(vulkan_training, an_mlp_follows_the_cpu) {
    compare(&(model){4,
                     {SM_DIMS(24, 20), SM_DIMS(24), SM_DIMS(CLASSES, 24), SM_DIMS(CLASSES)},
                     SM_DIMS(BATCH, 20),
                     mlp});
}

static sm_tensor cnn(const sm_tensor *p, sm_tensor x) {
    x = sm_max_pool2d(sm_relu(sm_conv2d(x, p[0], p[1], NULL)), 2, 2, NULL);
    x = sm_relu(sm_conv2d(x, p[2], SM_NO_TENSOR, NULL));
    return sm_linear(sm_reshape(x, SM_DIMS(BATCH, -1)), p[3], SM_NO_TENSOR);
}

Test(vulkan_training, a_cnn_follows_the_cpu) {
    compare(&(model){4,
                     {SM_DIMS(8, 1, 3, 3), SM_DIMS(8), SM_DIMS(4, 8, 3, 3), SM_DIMS(CLASSES, 16)},
                     SM_DIMS(BATCH, 1, 10, 10),
                     cnn});
}

enum { WIDTH = 16, HEADS = 2 };

static sm_tensor gpt(const sm_tensor *p, sm_tensor tokens) {
    sm_tensor x = sm_add(sm_embedding(tokens, p[0]), p[1]), parts[3];
    sm_tensor mixed = sm_linear(sm_layer_norm(x, p[2], SM_NO_TENSOR, NULL), p[3], SM_NO_TENSOR);
    mixed = sm_permute_dims(sm_reshape(mixed, SM_DIMS(BATCH, 3, HEADS, -1)), SM_DIMS(1, 2, 0, 3));
    for (int i = 0; i < 3; i++)
        parts[i] = sm_slice(mixed, SM_DIMS(0), SM_DIMS(i), SM_DIMS(i + 1), SM_DIMS(1));
    sm_attention_options options = {sizeof options, .causal = true};
    mixed =
        sm_permute_dims(sm_attention(parts[0], parts[1], parts[2], &options), SM_DIMS(0, 2, 1, 3));
    x = sm_add(x, sm_reshape(mixed, SM_DIMS(1, BATCH, WIDTH)));
    x = sm_add(x, sm_linear(sm_gelu_tanh(sm_linear(x, p[4], SM_NO_TENSOR)), p[5], SM_NO_TENSOR));
    return sm_linear(sm_reshape(x, SM_DIMS(BATCH, WIDTH)), p[0], SM_NO_TENSOR);
}

Test(vulkan_training, a_gpt_follows_the_cpu) {
    compare(
        &(model){6,
                 {SM_DIMS(CLASSES, WIDTH), SM_DIMS(BATCH, WIDTH), SM_DIMS(WIDTH),
                  SM_DIMS(3 * WIDTH, WIDTH), SM_DIMS(2 * WIDTH, WIDTH), SM_DIMS(WIDTH, 2 * WIDTH)},
                 SM_NO_DIMS,
                 gpt});
}
