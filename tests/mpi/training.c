/* Training a small network on several ranks, beside one process that takes the joined batches. */
#include "job.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { WIDTH = 12, LAYERS = 3, PARAMETERS = 2 * LAYERS, STEPS = 10, MOST_ROWS = 64 };

typedef struct {
    sm_tensor parameters[PARAMETERS];
    sm_optimizer *optimizer;
} model;

static model make_model(const job *own) {
    model made;
    REQUIRE_OK(sm_random_seed(own->device, 1));
    for (int i = 0; i < PARAMETERS; i++)
        made.parameters[i] = sm_watch(sm_keep(sm_random_normal(
            own->device, SM_F32, i % 2 ? SM_DIMS(WIDTH) : SM_DIMS(WIDTH, WIDTH), 0, 0.3)));
    REQUIRE_OK(sm_adamw_create(PARAMETERS, made.parameters, NULL, &made.optimizer));
    REQUIRE_OK(finish_step(own));
    return made;
}

/* Rank r has r + 2 rows of each batch, so no two ranks have the same graph. */
static int rows_before(int rank) {
    return rank * (rank + 3) / 2;
}

static sm_tensor rows_of(const job *own, int step, int first_rank, int end_rank) {
    float values[MOST_ROWS * WIDTH];
    unsigned short state[3] = {1, 2, (unsigned short)step};
    REQUIRE(rows_before(end_rank) <= MOST_ROWS);
    for (int i = 0; i < MOST_ROWS * WIDTH; i++)
        values[i] = (float)(2 * erand48(state) - 1);
    int64_t first = rows_before(first_rank);
    return sm_from_host(own->device, SM_F32, SM_DIMS(rows_before(end_rank) - first, WIDTH),
                        values + first * WIDTH);
}

static void trace_step(const model *own, sm_mpi_group *group, sm_tensor rows, bool reads_loss) {
    sm_device *device = sm_device_of(rows);
    sm_tensor x = rows, gradients[PARAMETERS];
    for (int i = 0; i < PARAMETERS; i += 2)
        x = sm_tanh(sm_linear(x, own->parameters[i], own->parameters[i + 1]));
    sm_tensor loss = sm_mean(sm_square(sm_subtract(x, rows)), SM_ALL_AXES, false);
    if (reads_loss)
        REQUIRE_OK(sm_item(loss, &(double){0}));
    sm_grad(loss, PARAMETERS, own->parameters, gradients);
    if (group)
        sm_mpi_average_gradients(group, PARAMETERS, gradients,
                                 sm_scalar(device, SM_F32, (double)sm_length(rows, 0)));
    if (reads_loss)
        REQUIRE_OK(sm_sync_tensors(1, &gradients[PARAMETERS - 1]));
    sm_optimizer_step(own->optimizer, PARAMETERS, gradients, sm_scalar(device, SM_F32, 0.01));
}

static void compare_with_one_process(const job *own, const model *trained) {
    model single = make_model(own);
    for (int step = 0; step < STEPS; step++) {
        trace_step(&single, NULL, rows_of(own, step, 0, own->size), false);
        REQUIRE_OK(finish_step(own));
    }
    for (int i = 0; i < PARAMETERS; i++) {
        float mine[WIDTH * WIDTH], first[WIDTH * WIDTH], expected[WIDTH * WIDTH];
        size_t count = (size_t)sm_size(single.parameters[i]), bytes = count * sizeof(float);
        REQUIRE_OK(sm_read(trained->parameters[i], mine, bytes));
        REQUIRE_OK(sm_read(single.parameters[i], expected, bytes));
        memcpy(first, mine, bytes);
        MPI_Bcast(first, (int)count, MPI_FLOAT, 0, MPI_COMM_WORLD);
        REQUIRE(memcmp(first, mine, bytes) == 0);
        for (size_t at = 0; at < count; at++)
            REQUIRE(fabsf(mine[at] - expected[at]) <= 1e-5F);
    }
    sm_optimizer_destroy(single.optimizer);
    sm_optimizer_destroy(trained->optimizer);
}

static void a_step_is_one_graph_and_matches_one_process(job *own) {
    model trained = make_model(own);
    int64_t compiles = sm_counter(own->device, "compiles");
    int64_t executions = sm_counter(own->device, "executions");
    for (int step = 0; step < STEPS; step++) {
        trace_step(&trained, own->group, rows_of(own, step, own->rank, own->rank + 1), false);
        REQUIRE_OK(sm_mark_step(own->device));
        REQUIRE_OK(sm_sync(own->device));
    }
    REQUIRE_OK(sm_wait(own->device));
    REQUIRE(sm_counter(own->device, "compiles") == compiles + 1);
    REQUIRE(sm_counter(own->device, "executions") == executions + STEPS);
    compare_with_one_process(own, &trained);
}

/* Rank 0 replays, while the others split their steps with reads, under the NaN check. */
static void replay_and_early_reads_change_nothing(job *own) {
    model trained = make_model(own);
    sm_replay *replay = NULL;
    if (own->rank > 0)
        REQUIRE_OK(sm_set_nan_check(own->device, SM_NAN_CHECK_ALL));
    for (int step = 0; step < STEPS; step++) {
        bool captures = own->rank == 0 && step == 1;
        if (captures)
            REQUIRE_OK(sm_capture_begin(own->device));
        sm_tensor inputs[] = {rows_of(own, step, own->rank, own->rank + 1),
                              sm_scalar_int(own->device, SM_I64, step)};
        if (replay) {
            REQUIRE_OK(sm_replay_run(replay, 2, inputs));
            continue;
        }
        REQUIRE_OK(sm_mpi_set_tag(own->group, inputs[1]));
        trace_step(&trained, own->group, inputs[0], own->rank > 0);
        REQUIRE_OK(captures ? sm_capture_end(own->device, 2, inputs, &replay) : finish_step(own));
    }
    REQUIRE_OK(sm_wait(own->device));
    sm_replay_destroy(replay);
    compare_with_one_process(own, &trained);
}

static void gradients_of_mixed_types_are_averaged(job *own) {
    sm_tensor gradients[] = {pair(own, SM_F16, own->rank, 1), pair(own, SM_F64, 2, own->rank),
                             sm_zeros(own->device, SM_F32, SM_DIMS(0)),
                             sm_scalar(own->device, SM_BF16, own->rank)};
    REQUIRE_OK(sm_mpi_average_gradients(own->group, 4, gradients, SM_NO_TENSOR));
    double mean = (own->size - 1) / 2.0;
    REQUIRE(HOLDS(gradients[0], mean, 1) && sm_dtype_of(gradients[0]) == SM_F16);
    REQUIRE(HOLDS(gradients[1], 2, mean) && HOLDS(gradients[3], mean));
}

static void a_rank_of_no_weight_stays_out_of_the_mean(job *own) {
    sm_tensor gradient = pair(own, SM_F32, own->rank == 1 ? NAN : 3, own->rank == 1 ? INFINITY : 4);
    REQUIRE_OK(sm_mpi_average_gradients(own->group, 1, &gradient,
                                        sm_scalar(own->device, SM_F32, own->rank != 1)));
    REQUIRE(HOLDS(gradient, 3, 4));
}

static bool is_faulty(sm_tensor x, const char *text) {
    float data[3];
    return failed_with(sm_read(x, data, (size_t)sm_size(x) * sizeof *data), SM_ERROR_INDEX, text);
}

static sm_tensor label_gradient(const job *own, sm_tensor logits, int64_t label) {
    sm_tensor labels = sm_from_host(own->device, SM_I64, SM_DIMS(1), &label), gradient;
    REQUIRE_OK(sm_grad(sm_cross_entropy(logits, labels, NULL), 1, &logits, &gradient));
    return gradient;
}

static void descend(const job *own, sm_tensor logits, sm_tensor gradient) {
    REQUIRE_OK(sm_mpi_average_gradients(own->group, 1, &gradient, SM_NO_TENSOR));
    REQUIRE_OK(sm_assign(logits, sm_subtract(logits, gradient)));
}

static void a_bad_label_reaches_what_every_rank_computes_from_it(job *own) {
    enum { SAME_RUN, EARLIER_RUN, INSPECTED_RUN, WAYS };
    bool is_culprit = own->rank == 1;
    sm_tensor logits = sm_watch(sm_keep(sm_zeros(own->device, SM_F32, SM_DIMS(1, 3))));
    for (int way = 0; way < WAYS; way++) {
        REQUIRE_OK(sm_set_nan_check(own->device, way == INSPECTED_RUN ? SM_NAN_CHECK_RESULTS
                                                                      : SM_NAN_CHECK_OFF));
        sm_tensor before = sm_keep(sm_mpi_all_reduce(own->group, pair(own, SM_F32, 1, 0)));
        sm_tensor gradient = label_gradient(own, logits, is_culprit ? 7 : 1);
        if (way == EARLIER_RUN)
            REQUIRE_OK(sm_sync_tensors(1, &gradient));
        descend(own, logits, gradient);
        sm_tensor from_good = sm_keep(sm_mpi_broadcast(own->group, gradient, 0));
        sm_tensor after = sm_keep(sm_mpi_all_reduce(own->group, pair(own, SM_F32, 1, 0)));
        const char *cause = is_culprit ? "cross_entropy" : "rank 1 sent";
        REQUIRE(failed_with(finish_step(own), SM_ERROR_INDEX, cause));
        /* It is reported once, and stays with the values. */
        descend(own, logits, label_gradient(own, logits, 1));
        REQUIRE_OK(finish_step(own));
        REQUIRE(is_faulty(logits, "out of range"));
        REQUIRE(way == INSPECTED_RUN ||
                (HOLDS(before, own->size, 0) && HOLDS(after, own->size, 0)));
        REQUIRE(is_culprit || !is_faulty(from_good, ""));

        REQUIRE_OK(sm_assign(logits, sm_zeros(own->device, SM_F32, SM_DIMS(1, 3))));
        descend(own, logits, label_gradient(own, logits, 1));
        REQUIRE_OK(finish_step(own));
        REQUIRE_OK(sm_read(logits, (float[3]){0}, 3 * sizeof(float)));
    }
}

const scenario training_scenarios[] = {
    {"a_bad_label_reaches_what_every_rank_computes_from_it",
     a_bad_label_reaches_what_every_rank_computes_from_it},
    {"a_step_is_one_graph_and_matches_one_process", a_step_is_one_graph_and_matches_one_process},
    {"replay_and_early_reads_change_nothing", replay_and_early_reads_change_nothing},
    {"gradients_of_mixed_types_are_averaged", gradients_of_mixed_types_are_averaged},
    {"a_rank_of_no_weight_stays_out_of_the_mean", a_rank_of_no_weight_stays_out_of_the_mean},
    {0},
};

/* Writes a trace of one step, in which the order of the kernels shows. */
static void profile(job *own) {
    model trained = make_model(own);
    trace_step(&trained, own->group, rows_of(own, 0, own->rank, own->rank + 1), false);
    REQUIRE_OK(finish_step(own));
    sm_optimizer_destroy(trained.optimizer);
}

/* Rank 0 saves after every step, until the last rank is killed. */
static void dies(job *own) {
    static const char *const names[PARAMETERS] = {"a", "b", "c", "d", "e", "f"};
    model trained = make_model(own);
    for (int step = 0;; step++) {
        if (own->rank == own->size - 1 && step == STEPS)
            raise(SIGKILL);
        trace_step(&trained, own->group, rows_of(own, step, own->rank, own->rank + 1), false);
        REQUIRE_OK(finish_step(own));
        if (own->rank == 0)
            REQUIRE_OK(sm_safetensors_save(own->argument, PARAMETERS, names, trained.parameters, 0,
                                           NULL, NULL));
    }
}

/* Rank 0 gives up on the others, which never come. */
static void stalls(job *own) {
    sm_mpi_group *group;
    REQUIRE_OK(
        sm_mpi_open(&(sm_mpi_options){sizeof(sm_mpi_options), .timeout_seconds = 0.05}, &group));
    while (own->rank > 0)
        pause();
    sm_mpi_all_reduce(group, pair(own, SM_F32, 1, 2));
    REQUIRE(failed_with(finish_step(own), SM_ERROR_BACKEND, "did not answer"));
    REQUIRE(failed_with(sm_mpi_close(group), SM_ERROR_BACKEND, "did not answer"));
    fprintf(stderr, "%s\n", sm_error_message());
    _Exit(3);
}

/* The last rank gives up with its group open, as an exit handler that finalizes MPI would. */
static void finalizes(job *own) {
    bool gives_up = own->rank == own->size - 1;
    if (!gives_up) {
        sm_mpi_all_reduce(own->group, pair(own, SM_F32, 1, 2));
        REQUIRE(failed_with(finish_step(own), SM_ERROR_STATE, "is closing the group"));
    }
    MPI_Finalize();
    REQUIRE(failed_with(sm_mpi_close(own->group), SM_ERROR_BACKEND, "MPI was finalized"));
    _Exit(0);
}

const scenario named_scenarios[] = {
    {"profile", profile}, {"dies", dies}, {"stalls", stalls}, {"finalizes", finalizes}, {0},
};
