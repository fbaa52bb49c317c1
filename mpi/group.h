/* Groups. A graph holds no pointer, so it knows a group by a number that is never used again. */
#ifndef SMI_MPI_GROUP_H
#define SMI_MPI_GROUP_H

#include "channel.h"

#include <stdatomic.h>
#include <stepmark/mpi.h>

struct sm_mpi_group {
    sm_mpi_group *next;
    int64_t number;
    int rank, size;
    size_t bucket_bytes;
    smi_mpi_channel *channel;
    sm_device *_Atomic device; /* of its first collective, or NULL */
};

/* The open group of this number, or NULL with the message set. Needs the lock. */
sm_mpi_group *smi_mpi_group_find(int64_t number);

/* Has MPI_Finalize call `function` first, ahead of those that were given before. Needs the lock. */
sm_status smi_mpi_at_finalize(MPI_Comm_delete_attr_function *function);

/* Ties a group to a device, or fails if it has another: two devices' runs have no order. */
sm_status smi_mpi_group_use(sm_mpi_group *group, sm_device *device);

#endif
