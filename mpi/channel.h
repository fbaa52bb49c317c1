/* A channel carries one group's exchanges, in order and without blocking.
 *
 * An exchange first gathers every rank's request. Only if they agree does its data follow, on a
 * second communicator, so MPI never meets collectives that do not match. Requests are gathered one
 * at a time, so a disagreement leaves none in flight, while any number of transfers may be.
 *
 * MPI moves data only inside its own calls. A channel therefore has a thread that polls while
 * exchanges are in flight, and that sleeps otherwise.
 *
 * One lock guards all channels and every MPI call, as MPI_THREAD_SERIALIZED asks. Everything here
 * needs it, and lets go of it while it waits.
 */
#ifndef SMI_MPI_CHANNEL_H
#define SMI_MPI_CHANNEL_H

#include "request.h"

#include <mpi.h>

typedef struct smi_mpi_channel smi_mpi_channel;

void smi_mpi_lock(void);
void smi_mpi_unlock(void);

/* Returns once every rank has called it. A blocking MPI call would keep the lock, and with it hold
 * up the very exchanges that a late rank is waiting for. */
sm_status smi_mpi_meet(MPI_Comm communicator);

sm_status smi_mpi_channel_open(MPI_Comm communicator, double timeout_seconds,
                               smi_mpi_channel **result);

/* Agrees with the other ranks to close, and frees the channel either way. `*is_abandoned` says that
 * MPI was left with exchanges that will never end, so that it must not be finalized. */
sm_status smi_mpi_channel_close(smi_mpi_channel *channel, bool *is_abandoned);

/* For a rank that finalizes MPI with the channel open. The first call tells the other ranks, whose
 * next exchange then fails. The second waits until they know, and stops all use of MPI. */
void smi_mpi_channel_announce_leaving(smi_mpi_channel *channel);
void smi_mpi_channel_leave(smi_mpi_channel *channel);

/* Sets the tag of the exchanges that start from now on. */
void smi_mpi_channel_set_tag(smi_mpi_channel *channel, int64_t tag);

/* Starts an exchange on a copy of `data`, and gives a ticket for its result. The channel fills in
 * the request's place, tag and pace. Tickets count from 1, and are the same on every rank. */
sm_status smi_mpi_channel_start(smi_mpi_channel *channel, smi_mpi_request request, const void *data,
                                int64_t *ticket);

/* Waits for an exchange, and copies out its result of `bytes`. Earlier results that nobody has
 * taken, because their runs failed or were discarded, are dropped. `*faulty_rank` is as
 * smi_mpi_faulty_rank says. */
sm_status smi_mpi_channel_finish(smi_mpi_channel *channel, int64_t ticket, void *result,
                                 size_t bytes, int *faulty_rank);

#endif
