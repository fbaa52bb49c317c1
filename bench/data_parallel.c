/* Times `gpt` on all the ranks of an MPI job against one rank alone, each with one thread and a
 * batch of its own, and prints a line of JSON.
 *
 * The two take turns, so that both meet the same machine. The rank that works alone exchanges
 * nothing, and the others sleep meanwhile. In a third turn all work and none exchanges. The slowest
 * rank's step there is the least that any exchange could achieve on this machine. */
#include "workload.h"

#include "median.h"
#include "support/cli.h"

#include <stdio.h>
#include <stdlib.h>
#include <stepmark/mpi.h>
#include <time.h>

enum { TURN_STEPS = 4, NAP_NANOSECONDS = 2 * 1000 * 1000 };

static sm_mpi_group *group;

static void average(size_t count, sm_tensor *gradients) {
    /* Rank 0 also marks steps alone, so its count of them says nothing to the others. */
    static int64_t exchanges;
    check(sm_mpi_set_tag(group, sm_scalar_int(sm_device_of(gradients[0]), SM_I64, exchanges++)));
    sm_mpi_average_gradients(group, count, gradients, SM_NO_TENSOR);
}

static void prepare(workload_state *state, sm_device *device) {
    state->device = device;
    state->batch_scale = state->depth_scale = 1;
    workload_gpt.prepare(state, &(data_source){.device = device, .random = {1, 2, 3}});
    check(sm_mark_step(device));
    check(sm_sync(device));
}

/* Writes the milliseconds of each step. */
static void take_turn(workload_state *state, int64_t turn, double *times) {
    for (int64_t step = 0; step < TURN_STEPS; step++) {
        double start = now(), value;
        sm_tensor loss =
            sm_keep(workload_gpt.trace(state, turn * TURN_STEPS + step + sm_mpi_rank(group)));
        check(sm_mark_step(state->device));
        check(sm_item(loss, &value));
        sm_release(loss);
        times[step] = (now() - start) * 1e3;
    }
}

/* MPI's own barrier would spin. */
static void meet(void) {
    MPI_Request request;
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    for (int met = false; MPI_Test(&request, &met, MPI_STATUS_IGNORE), !met;)
        nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
    MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
    const char *device_name = "cpu";
    int64_t turns = 10;
    const cli_option options[] = {
        {"device", "NAME", "the device to run on", .text = &device_name},
        {"turns", "N", "of four steps each way, after one that compiles", .integer = &turns,
         .least = 1, .most = 1e6},
    };
    cli_parse(argc, argv, "Times gpt on all ranks against one, and prints JSON. Run it by mpirun.",
              options, COUNT(options));

    sm_limit_threads(1);
    check(sm_mpi_open(NULL, &group));
    sm_device *device;
    check(sm_device_open(device_name, &device));
    workload_state alone = {0}, together = {.exchange = average};
    prepare(&alone, device);
    prepare(&together, device);

    size_t count = (size_t)turns * TURN_STEPS;
    double *alone_times = allocate(count + TURN_STEPS, sizeof(double));
    double *joint_times = allocate(count + TURN_STEPS, sizeof(double));
    double *apart_times = allocate(count + TURN_STEPS, sizeof(double));
    for (int64_t turn = 0; turn <= turns; turn++) {
        if (sm_mpi_rank(group) == 0)
            take_turn(&alone, turn, alone_times + turn * TURN_STEPS);
        meet();
        take_turn(&together, turn, joint_times + turn * TURN_STEPS);
        take_turn(&alone, turn, apart_times + turn * TURN_STEPS);
        meet();
    }
    MPI_Allreduce(MPI_IN_PLACE, apart_times + TURN_STEPS, (int)count, MPI_DOUBLE, MPI_MAX,
                  MPI_COMM_WORLD);
    double one = median(alone_times + TURN_STEPS, count);
    double all = median(joint_times + TURN_STEPS, count);
    if (sm_mpi_rank(group) == 0)
        printf("{\"workload\": \"gpt\", \"ranks\": %d, \"steps\": %zu, \"alone_step_ms\": %.3f, "
               "\"unexchanged_step_ms\": %.3f, \"median_step_ms\": %.3f, \"throughput_ratio\": "
               "%.3f}\n",
               sm_mpi_size(group), count, one, median(apart_times + TURN_STEPS, count), all,
               sm_mpi_size(group) * one / all);

    free(alone_times);
    free(joint_times);
    free(apart_times);
    sm_optimizer_destroy(alone.optimizer);
    sm_optimizer_destroy(together.optimizer);
    check(sm_mpi_close(group));
    sm_device_close(device);
    return 0;
}
