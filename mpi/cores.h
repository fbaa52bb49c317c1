/* Sharing a machine's cores among its ranks. */
#ifndef SMI_MPI_CORES_H
#define SMI_MPI_CORES_H

#include <mpi.h>
#include <stepmark/core.h>

/* Lowers the cap on the CPU's threads to this rank's share, unless the user has chosen a number.
 * Every rank of the communicator calls it. */
sm_status smi_mpi_share_cores(MPI_Comm communicator);

#endif
