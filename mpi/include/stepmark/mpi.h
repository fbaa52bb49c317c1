/* Collectives over MPI, for data-parallel training. They are in a library of their own, with the
 * pkg-config name stepmark-mpi.
 *
 * A collective is traced like any op, and runs with its step: exactly once, in the order of the
 * calls, whether or not its result is used. In each step that has any, every rank of a group traces
 * the same collectives on the same types. The rest of its graph is its own. Ranks compare each
 * collective before they send its data, and if they differ the run fails on all of them, with
 * SM_ERROR_STATE and a message that names them and their graphs. Once a collective has failed, so
 * does every later one of that group.
 *
 * A rank that skips a step would be averaged with the others one step late. So until the program
 * sets a tag, ranks also compare their marks: they make equally many, discards included, between
 * two averages of gradients, and each keeps its own pace between all-reduces. A rank that finalizes
 * MPI with a group open fails the others' next collective.
 *
 * The library makes its MPI calls one at a time, from any thread, while runs are queued. Below
 * MPI_THREAD_MULTIPLE a program makes its own only after sm_wait.
 */
#ifndef STEPMARK_MPI_H
#define STEPMARK_MPI_H

#include <mpi.h>
#include <stepmark/core.h>

/* The ranks of a communicator. All of its collectives are on the device of the first one, which it
 * keeps open. */
typedef struct sm_mpi_group sm_mpi_group;

typedef struct {
    size_t size;
    /* MPI_COMM_WORLD. It is duplicated, so its own messages are left alone. */
    const MPI_Comm *communicator;
    size_t bucket_bytes;    /* 1 MiB: a bucket of gradients is sent once it holds this many */
    double timeout_seconds; /* 1,800: how long a run waits for the other ranks */
} sm_mpi_options;

SM_BEGIN_DECLARATIONS

/* Makes a group, which the caller closes; `*group` is NULL after a failure. `options` may be NULL.
 * Blocks until every rank has called it.
 *
 * It starts MPI if the program has not, and fails with SM_ERROR_UNSUPPORTED if MPI grants less than
 * MPI_THREAD_SERIALIZED. Unless STEPMARK_THREADS is set, it caps the CPU's threads at this rank's
 * share of the cores that it may run on. It gives sm_random_set_rank the rank in MPI_COMM_WORLD. */
SM_API sm_status sm_mpi_open(const sm_mpi_options *options, sm_mpi_group **group);

/* Syncs the device's marked steps, waits for them and for every rank to call it, and frees the
 * group whatever it returns. Unmarked collectives will fail. If the library started MPI, closing
 * the last group ends MPI, which cannot be started again. NULL is ignored. */
SM_API sm_status sm_mpi_close(sm_mpi_group *group);

/* This process's number in the group, from 0, and how many there are; -1 for NULL. */
SM_API int sm_mpi_rank(const sm_mpi_group *group);
SM_API int sm_mpi_size(const sm_mpi_group *group);

/* These three return a temporary with the same bits on every rank, and do not block. Their
 * gradients are those of the sum of all ranks' losses, and are collectives too, which
 * the ranks' backward passes must reach in the same order. */

/* The sum of every rank's `x`, which is no SM_BOOL. Half types are added in SM_F32. */
SM_API sm_tensor sm_mpi_all_reduce(sm_mpi_group *group, sm_tensor x);

/* The `x` of rank `root`. The others give only the dtype and shape. */
SM_API sm_tensor sm_mpi_broadcast(sm_mpi_group *group, sm_tensor x, int root);

/* Every rank's `x`, stacked by rank along a new first axis. */
SM_API sm_tensor sm_mpi_all_gather(sm_mpi_group *group, sm_tensor x);

/* Replaces each handle in `gradients`, all floats, by a temporary that holds its mean over the
 * ranks. `weight` is this rank's part in that mean, a number of rank 0 such as its batch size, or
 * SM_NO_TENSOR for 1; at 0 even its NaNs stay out. After a failure the handles are error tensors.
 *
 * They travel in buckets, from the last gradient to the first, and each bucket sets out as soon as
 * it is computed. List them in the order of the forward pass, and the exchange overlaps the
 * backward pass. */
SM_API sm_status sm_mpi_average_gradients(sm_mpi_group *group, size_t count, sm_tensor *gradients,
                                          sm_tensor weight);

/* Tags the collectives traced from now on with an integer of rank 0, such as the number of the
 * training step. Ranks whose tags differ fail as if their collectives did. The tag takes the place
 * of the comparison of marks, so a rank may then mark steps alone, as to evaluate. It is an input
 * of the graph, and costs no message of its own. */
SM_API sm_status sm_mpi_set_tag(sm_mpi_group *group, sm_tensor tag);

SM_END_DECLARATIONS

#endif
