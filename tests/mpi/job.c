/* usage: mpi-scenarios DEVICE [SCENARIO [ARGUMENT]]
 *
 * Runs one scenario, or all the usual ones, each with a group and a device of its own. */
#include "job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ELEMENTS = 16 };

void require(bool holds, const char *what, const char *file, int line) {
    if (holds)
        return;
    fprintf(stderr, "%s:%d: %s is false; the last error was: %s\n", file, line, what,
            sm_error_message());
    _Exit(1);
}

bool failed_with(sm_status actual, sm_status expected, const char *text) {
    sm_clear_error();
    return actual == expected && strstr(sm_error_message(), text);
}

bool holds(sm_tensor tensor, size_t count, const double *expected) {
    float actual[MOST_ELEMENTS];
    REQUIRE(count <= MOST_ELEMENTS);
    REQUIRE_OK(sm_read(sm_astype(tensor, SM_F32), actual, count * sizeof *actual));
    for (size_t i = 0; i < count; i++)
        if (actual[i] != expected[i])
            return false;
    return true;
}

sm_tensor pair(const job *own, sm_dtype dtype, double first, double second) {
    const float values[] = {(float)first, (float)second};
    return sm_astype(sm_from_host(own->device, SM_F32, SM_DIMS(2), values), dtype);
}

sm_status finish_step(const job *own) {
    sm_status status = sm_mark_step(own->device);
    if (status == SM_OK)
        status = sm_sync(own->device);
    return status == SM_OK ? sm_wait(own->device) : status;
}

/* Returns how many it ran. */
static int run_each(const scenario *list, const char *device, const char *only,
                    const char *argument) {
    int count = 0;
    for (; list->name; list++) {
        if (only && strcmp(only, list->name) != 0)
            continue;
        job own = {.argument = argument};
        /* Small buckets, so that a small model takes several. */
        sm_mpi_options options = {sizeof options, .bucket_bytes = 256, .timeout_seconds = 60};
        REQUIRE_OK(sm_mpi_open(&options, &own.group));
        own.rank = sm_mpi_rank(own.group);
        own.size = sm_mpi_size(own.group);
        REQUIRE_OK(sm_device_open(device, &own.device));
        list->run(&own);
        REQUIRE_OK(sm_mpi_close(own.group));
        sm_device_close(own.device);
        if (own.rank == 0)
            printf("passed: %s\n", list->name);
        count++;
    }
    return count;
}

int main(int argc, char **argv) {
    REQUIRE(argc >= 2);
    const char *only = argc > 2 ? argv[2] : NULL, *argument = argc > 3 ? argv[3] : NULL;
    bool starts_badly = only && strcmp(only, "funneled") == 0;
    int level;
    MPI_Init_thread(&argc, &argv, starts_badly ? MPI_THREAD_FUNNELED : MPI_THREAD_SERIALIZED,
                    &level);
    sm_mpi_group *group;
    if (starts_badly) {
        REQUIRE(
            failed_with(sm_mpi_open(NULL, &group), SM_ERROR_UNSUPPORTED, "grants MPI_THREAD_F"));
    } else {
        int count = run_each(collective_scenarios, argv[1], only, argument);
        count += run_each(training_scenarios, argv[1], only, argument);
        if (only)
            count += run_each(named_scenarios, argv[1], only, argument);
        REQUIRE(count > 0);
    }
    MPI_Finalize();
    REQUIRE(failed_with(sm_mpi_open(NULL, &group), SM_ERROR_STATE, "finalized") && !group);
    return 0;
}
