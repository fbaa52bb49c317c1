/* A convolutional network for Fashion-MNIST. The training loop is in classifier.c. */
#include "classifier.h"

enum { FILTERS1, BIAS1, FILTERS2, BIAS2, WEIGHT3, BIAS3, PARAMETER_COUNT };
enum { FEATURES = 64 * 7 * 7 };

static void initialize(sm_device *device, sm_tensor *parameters) {
    parameters[FILTERS1] = random_weight(device, SM_DIMS(32, 1, 3, 3));
    parameters[BIAS1] = sm_zeros(device, SM_F32, SM_DIMS(32));
    parameters[FILTERS2] = random_weight(device, SM_DIMS(64, 32, 3, 3));
    parameters[BIAS2] = sm_zeros(device, SM_F32, SM_DIMS(64));
    parameters[WEIGHT3] = random_weight(device, SM_DIMS(CLASSES, FEATURES));
    parameters[BIAS3] = sm_zeros(device, SM_F32, SM_DIMS(CLASSES));
}

static sm_tensor logits_of(const sm_tensor *parameters, sm_tensor x /* [B, 1, 28, 28] */) {
    sm_conv_options padded = {.size = sizeof padded, .padding = {1, 1}};
    x = sm_conv2d(x, parameters[FILTERS1], parameters[BIAS1], &padded); /* [B, 32, 28, 28] */
    x = sm_max_pool2d(sm_relu(x), 2, 2, NULL);                          /* [B, 32, 14, 14] */
    x = sm_conv2d(x, parameters[FILTERS2], parameters[BIAS2], &padded); /* [B, 64, 14, 14] */
    x = sm_max_pool2d(sm_relu(x), 2, 2, NULL);                          /* [B, 64, 7, 7] */
    x = sm_reshape(x, SM_DIMS(-1, FEATURES));                           /* [B, 3136] */
    return sm_linear(x, parameters[WEIGHT3], parameters[BIAS3]);        /* [B, 10] */
}

int main(int argc, char **argv) {
    classifier network = {
        .description = "Trains a network with two convolutions on Fashion-MNIST, and tests it.",
        .epochs = 3,
        .batch_size = 64,
        .peak_rate = 2e-3,
        .parameter_count = PARAMETER_COUNT,
        .initialize = initialize,
        .logits_of = logits_of,
    };
    return classifier_main(argc, argv, network);
}
