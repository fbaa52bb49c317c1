/* Trains a classifier with AdamW under a cosine schedule, and tests it. */
#include "classifier.h"

#include "support/cli.h"
#include "support/report.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

typedef struct {
    classifier network;
    sm_device *device;
    sm_tensor parameters[MOST_PARAMETERS];
    sm_optimizer *optimizer;
    sm_tensor loss_sum; /* [], over all steps: summed on the device, so that no step waits for it */
} trainer;

sm_tensor random_weight(sm_device *device, sm_dims shape) {
    double inputs = 1;
    for (size_t axis = 1; axis < shape.count; axis++)
        inputs *= (double)shape.values[axis];
    return sm_random_normal(device, SM_F32, shape, 0, sqrt(2 / inputs));
}

/* Initialization is a step of its own, so that the first training step is like all the others. */
static void initialize(trainer *state) {
    size_t count = state->network.parameter_count;
    state->network.initialize(state->device, state->parameters);
    for (size_t i = 0; i < count; i++)
        sm_watch(sm_keep(state->parameters[i]));
    sm_adamw_options options = {.size = sizeof options, .weight_decay = 0.01};
    check(sm_adamw_create(count, state->parameters, &options, &state->optimizer));
    state->loss_sum = sm_keep(sm_zeros(state->device, SM_F32, SM_NO_DIMS));
    check(sm_mark_step(state->device));
    check(sm_sync(state->device));
}

/* The calls before the mark only record work, and any error among them comes out of the mark. The
 * rate is an input of the graph, so the schedule compiles nothing. The sync queues the step and
 * returns, and the next one is traced while this one runs. */
static void train_step(trainer *state, batch next, double rate) {
    size_t count = state->network.parameter_count;
    sm_tensor logits = state->network.logits_of(state->parameters, next.images); /* [B, 10] */
    sm_tensor loss = sm_cross_entropy(logits, next.labels, NULL);                /* [] */

    sm_tensor gradients[MOST_PARAMETERS];
    sm_grad(loss, count, state->parameters, gradients);
    sm_optimizer_step(state->optimizer, count, gradients, sm_scalar(state->device, SM_F32, rate));
    sm_assign(state->loss_sum, sm_add(state->loss_sum, loss));

    check(sm_mark_step(state->device));
    check(sm_sync(state->device));
}

static void train(trainer *state, dataset *data, int64_t seed) {
    const classifier *network = &state->network;
    /* A last, smaller batch would be a second graph, so each epoch leaves a few images out. */
    int64_t size = network->batch_size, steps = data->count / size;
    graph_report report = report_begin(state->device);
    double earlier_sum = 0;

    for (int64_t epoch = 0; epoch < network->epochs; epoch++) {
        double start = now();
        dataset_shuffle(data, seed + epoch);
        for (int64_t step = 0; step < steps; step++) {
            double done = (double)(epoch * steps + step) / (double)(network->epochs * steps);
            double rate = network->peak_rate * (1 + cos(M_PI * done)) / 2;
            train_step(state, dataset_batch(data, state->device, step * size, size), rate);
            report_step(&report);
            show_progress(step + 1, steps);
        }
        double sum;
        check(sm_item(state->loss_sum, &sum));
        printf("epoch %" PRId64 "/%" PRId64 ": loss %.4f, %.2f s, %.2f MiB in use\n", epoch + 1,
               network->epochs, (sum - earlier_sum) / (double)steps, now() - start,
               mebibytes_in_use(state->device));
        fflush(stdout);
        earlier_sum = sum;
    }
    report_print(&report, "training");
}

int classifier_main(int argc, char **argv, classifier network) {
    const char *device_name = "cpu", *folder = dataset_default_folder();
    int64_t seed = 0;
    const cli_option options[] = {
        {"device", "NAME", "the device to train on", .text = &device_name},
        {"data", "FOLDER", "Fashion-MNIST's files", .text = &folder},
        {"epochs", "N", "passes over the data", .integer = &network.epochs, .least = 1,
         .most = 1e6},
        {"batch", "N", "images a step", .integer = &network.batch_size, .least = 1, .most = 1e6},
        {"rate", "X", "the first learning rate", .real = &network.peak_rate, .most = 1},
        {"seed", "N", "for the weights and the order", .integer = &seed, .most = UINT32_MAX},
    };
    cli_parse(argc, argv, network.description, options, COUNT(options));

    trainer state = {.network = network};
    check(sm_device_open(device_name, &state.device));
    dataset training = dataset_load(folder, "train", network.batch_size);
    dataset test = dataset_load(folder, "t10k", 1);
    printf("training on %" PRId64 " images, on %s\n", training.count, sm_device_name(state.device));

    check(sm_random_seed(state.device, (uint64_t)seed));
    initialize(&state);
    train(&state, &training, seed);
    printf("test accuracy: %.2f%%\n",
           dataset_accuracy(&test, state.device, state.parameters, network.logits_of));

    dataset_free(&training);
    dataset_free(&test);
    sm_optimizer_destroy(state.optimizer);
    sm_device_close(state.device); /* frees the parameters too */
    return 0;
}
