/* The training loop that the Fashion-MNIST examples share. Each brings only its network. */
#ifndef EXAMPLES_CLASSIFIER_H
#define EXAMPLES_CLASSIFIER_H

#include "support/fashion_mnist.h"

enum { MOST_PARAMETERS = 16 };

typedef struct {
    const char *description;
    /* The defaults of the options. */
    int64_t epochs, batch_size;
    double peak_rate;

    size_t parameter_count;
    /* Writes the parameters' first values, as temporaries. */
    void (*initialize)(sm_device *device, sm_tensor *parameters);
    /* From images [B, 1, 28, 28] to logits [B, 10]. */
    sm_tensor (*logits_of)(const sm_tensor *parameters, sm_tensor images);
} classifier;

/* A weight whose first axis is the outputs, scaled to keep the variance through a ReLU. */
sm_tensor random_weight(sm_device *device, sm_dims shape);

/* Parses the options, trains the network and tests it. Returns the exit status. */
int classifier_main(int argc, char **argv, classifier network);

#endif
