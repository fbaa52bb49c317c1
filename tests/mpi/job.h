/* Checks that run on every rank of a job. One that fails ends the process, and so the job. */
#ifndef TESTS_MPI_JOB_H
#define TESTS_MPI_JOB_H

#include <stepmark/mpi.h>
#include <stepmark/stepmark.h>

typedef struct {
    sm_mpi_group *group;
    int rank, size;
    sm_device *device;
    const char *argument; /* from the command line, or NULL */
} job;

typedef struct {
    const char *name;
    void (*run)(job *own);
} scenario;

/* Each list ends with a NULL name. Those of the last run only when they are asked for. */
extern const scenario collective_scenarios[], training_scenarios[], named_scenarios[];

void require(bool holds, const char *what, const char *file, int line);
#define REQUIRE(condition) require(condition, #condition, __FILE__, __LINE__)
#define REQUIRE_OK(call) REQUIRE((call) == SM_OK)

/* Whether a call failed with this status and a message that has this text. Clears the error. */
bool failed_with(sm_status actual, sm_status expected, const char *text);

/* Whether a tensor's elements are exactly these. */
bool holds(sm_tensor tensor, size_t count, const double *expected);
#define HOLDS(tensor, ...)                                                                         \
    holds(tensor, sizeof((double[]){__VA_ARGS__}) / sizeof(double), (double[]){__VA_ARGS__})

sm_tensor pair(const job *own, sm_dtype dtype, double first, double second);

/* Marks, syncs and waits. */
sm_status finish_step(const job *own);

#endif
