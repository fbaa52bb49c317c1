/* A 784-256-128-10 network for Fashion-MNIST. The training loop is in classifier.c. */
#include "classifier.h"

enum { WEIGHT1, BIAS1, WEIGHT2, BIAS2, WEIGHT3, BIAS3, PARAMETER_COUNT };

static void initialize(sm_device *device, sm_tensor *parameters) {
    parameters[WEIGHT1] = random_weight(device, SM_DIMS(256, IMAGE_PIXELS));
    parameters[BIAS1] = sm_zeros(device, SM_F32, SM_DIMS(256));
    parameters[WEIGHT2] = random_weight(device, SM_DIMS(128, 256));
    parameters[BIAS2] = sm_zeros(device, SM_F32, SM_DIMS(128));
    parameters[WEIGHT3] = random_weight(device, SM_DIMS(CLASSES, 128));
    parameters[BIAS3] = sm_zeros(device, SM_F32, SM_DIMS(CLASSES));
}

static sm_tensor logits_of(const sm_tensor *parameters, sm_tensor images /* [B, 1, 28, 28] */) {
    sm_tensor x = sm_reshape(images, SM_DIMS(-1, IMAGE_PIXELS));       /* [B, 784] */
    x = sm_relu(sm_linear(x, parameters[WEIGHT1], parameters[BIAS1])); /* [B, 256] */
    x = sm_relu(sm_linear(x, parameters[WEIGHT2], parameters[BIAS2])); /* [B, 128] */
    return sm_linear(x, parameters[WEIGHT3], parameters[BIAS3]);       /* [B, 10] */
}

int main(int argc, char **argv) {
    classifier network = {
        .description = "Trains a 784-256-128-10 network on Fashion-MNIST, and tests it.",
        .epochs = 5,
        .batch_size = 128,
        .peak_rate = 2e-3,
        .parameter_count = PARAMETER_COUNT,
        .initialize = initialize,
        .logits_of = logits_of,
    };
    return classifier_main(argc, argv, network);
}
