/* Trains the 784-256-128-10 Fashion-MNIST network on any number of processes:
 *
 *     mpirun -n 2 build/examples/data_parallel
 *
 * Each rank takes its part of every batch. Apart from that, the loop is that of one process with
 * two more calls: a broadcast of the first weights, and an average of the gradients in each step.
 * A third, the tag, is a safeguard: ranks that resumed from different checkpoints would stop.
 */
#include "classifier.h"
#include "support/checkpoint.h"
#include "support/cli.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stepmark/mpi.h>

enum { LAYERS = 3, PARAMETERS = 2 * LAYERS };
static const int64_t widths[LAYERS + 1] = {IMAGE_PIXELS, 256, 128, CLASSES};
static const char *const names[PARAMETERS] = {"weight1", "bias1",   "weight2",
                                              "bias2",   "weight3", "bias3"};

typedef struct {
    int64_t epochs, batch_size, seed;
    double peak_rate;
    const char *checkpoint_path;
    bool resumes;

    sm_mpi_group *group;
    int rank, rank_count;
    sm_device *device;
    sm_tensor parameters[PARAMETERS];
    sm_optimizer *optimizer;
    sm_tensor loss_sum; /* [], over this rank's images of the epoch */
} trainer;

static sm_tensor logits_of(const sm_tensor *parameters, sm_tensor images /* [B, 1, 28, 28] */) {
    sm_tensor x = sm_reshape(images, SM_DIMS(-1, IMAGE_PIXELS));
    for (int layer = 0; layer < LAYERS; layer++, parameters += 2)
        x = sm_linear(layer > 0 ? sm_relu(x) : x, parameters[0], parameters[1]);
    return x; /* [B, 10] */
}

/* Ranks draw numbers of their own, as they would for dropout, so all take rank 0's weights. */
static void initialize(trainer *state) {
    check(sm_random_seed(state->device, (uint64_t)(state->seed + state->rank)));
    for (int i = 0; i < PARAMETERS; i++) {
        int64_t inputs = widths[i / 2], outputs = widths[i / 2 + 1];
        sm_tensor first = i % 2 ? sm_zeros(state->device, SM_F32, SM_DIMS(outputs))
                                : random_weight(state->device, SM_DIMS(outputs, inputs));
        state->parameters[i] = sm_watch(sm_keep(sm_mpi_broadcast(state->group, first, 0)));
    }
    sm_adamw_options options = {.size = sizeof options, .weight_decay = 0.01};
    check(sm_adamw_create(PARAMETERS, state->parameters, &options, &state->optimizer));
    state->loss_sum = sm_keep(sm_zeros(state->device, SM_F32, SM_NO_DIMS));
    check(sm_mark_step(state->device));
    check(sm_sync(state->device));
}

/* The batch need not divide evenly, since each rank's gradient is weighted by its images. */
static void train_step(trainer *state, const dataset *data, int64_t step, double rate) {
    int64_t first = state->batch_size * state->rank / state->rank_count;
    int64_t size = state->batch_size * (state->rank + 1) / state->rank_count - first;
    batch own = dataset_batch(data, state->device, step * state->batch_size + first, size);
    sm_tensor images = sm_scalar(state->device, SM_F32, (double)size);
    sm_tensor loss = sm_cross_entropy(logits_of(state->parameters, own.images), own.labels, NULL);

    sm_tensor gradients[PARAMETERS];
    sm_grad(loss, PARAMETERS, state->parameters, gradients);
    sm_mpi_average_gradients(state->group, PARAMETERS, gradients, images);
    sm_optimizer_step(state->optimizer, PARAMETERS, gradients,
                      sm_scalar(state->device, SM_F32, rate));
    sm_assign(state->loss_sum, sm_add(state->loss_sum, sm_multiply(loss, images)));

    check(sm_mark_step(state->device));
    check(sm_sync(state->device));
}

/* Every rank traces the sum, whether or not it prints it. */
static double take_loss_sum(trainer *state) {
    double sum;
    check(sm_item(sm_mpi_all_reduce(state->group, state->loss_sum), &sum));
    sm_assign(state->loss_sum, sm_zeros_like(state->loss_sum));
    check(sm_mark_step(state->device));
    check(sm_sync(state->device));
    return sum;
}

static void train_epoch(trainer *state, const dataset *data, int64_t epoch) {
    int64_t steps = data->count / state->batch_size;
    double start = now();
    for (int64_t step = 0; step < steps; step++) {
        sm_mpi_set_tag(state->group, sm_scalar_int(state->device, SM_I64, epoch * steps + step));
        double done = (double)(epoch * steps + step) / (double)(state->epochs * steps);
        train_step(state, data, step, state->peak_rate * (1 + cos(M_PI * done)) / 2);
    }
    double loss = take_loss_sum(state) / (double)(steps * state->batch_size);
    if (state->rank == 0)
        printf("epoch %" PRId64 "/%" PRId64 ": loss %.4f, %.2f s\n", epoch + 1, state->epochs, loss,
               now() - start);
    fflush(stdout);
}

/* All ranks hold the same state, so one saves it, and any number can resume from it. */
static void train(trainer *state, dataset *data) {
    char settings[128];
    snprintf(settings, sizeof settings, "epochs %" PRId64 ", batch %" PRId64 ", seed %" PRId64,
             state->epochs, state->batch_size, state->seed);
    checkpoint run = {state->checkpoint_path, settings,        state->device, PARAMETERS, names,
                      state->parameters,      state->optimizer};
    int64_t epochs_done = state->resumes ? checkpoint_restore(&run) : 0;
    for (int64_t epoch = 0; epoch < state->epochs; epoch++) {
        dataset_shuffle(data, state->seed + epoch);
        if (epoch < epochs_done)
            continue;
        train_epoch(state, data, epoch);
        if (state->rank == 0 && run.path)
            checkpoint_save(&run, epoch + 1);
    }
}

int main(int argc, char **argv) {
    trainer state = {.epochs = 5, .batch_size = 128, .peak_rate = 2e-3};
    const char *device_name = "cpu", *folder = dataset_default_folder();
    const cli_option options[] = {
        {"device", "NAME", "the device to train on", .text = &device_name},
        {"data", "FOLDER", "Fashion-MNIST's files", .text = &folder},
        {"epochs", "N", "passes over the data", .integer = &state.epochs, .least = 1, .most = 1e6},
        {"batch", "N", "images a step, over all ranks", .integer = &state.batch_size, .least = 1,
         .most = 1e6},
        {"rate", "X", "the first learning rate", .real = &state.peak_rate, .most = 1},
        {"seed", "N", "for the weights and the order", .integer = &state.seed, .most = UINT32_MAX},
        {"checkpoint", "FILE", "where to save after each epoch", .text = &state.checkpoint_path},
        {"resume", NULL, "go on from the checkpoint", .flag = &state.resumes},
    };
    cli_parse(argc, argv, "Trains a Fashion-MNIST network on all the ranks of an MPI job.", options,
              COUNT(options));
    if (state.resumes && !state.checkpoint_path)
        die("--resume needs --checkpoint");

    check(sm_mpi_open(NULL, &state.group));
    state.rank = sm_mpi_rank(state.group);
    state.rank_count = sm_mpi_size(state.group);
    if (state.batch_size < state.rank_count)
        die("a batch of %" PRId64 " is too small for %d ranks", state.batch_size, state.rank_count);
    check(sm_device_open(device_name, &state.device));
    dataset training = dataset_load(folder, "train", state.batch_size);
    dataset test = dataset_load(folder, "t10k", 1);
    if (state.rank == 0)
        printf("training on %" PRId64 " images, on %d x %s\n", training.count, state.rank_count,
               sm_device_name(state.device));

    initialize(&state);
    train(&state, &training);
    if (state.rank == 0)
        printf("test accuracy: %.2f%%\n",
               dataset_accuracy(&test, state.device, state.parameters, logits_of));

    dataset_free(&training);
    dataset_free(&test);
    sm_optimizer_destroy(state.optimizer);
    check(sm_mpi_close(state.group));
    sm_device_close(state.device);
    return 0;
}
