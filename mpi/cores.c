/* Each core counts in equal parts toward the ranks that may run on it. That is right whether the
 * launcher has bound ranks to cores of their own, to a socket each, or not at all. */
#include "cores.h"

#include "message.h"

#include <sched.h>
#include <stdlib.h>
#include <stepmark/device.h>

/* Makes up for rounding, as when three thirds fall short of one. */
#define SLACK 1e-6

static sm_status count_claims(MPI_Comm communicator, int claims[CPU_SETSIZE]) {
    MPI_Comm machine;
    SMI_MPI_TRY(smi_mpi_check(
        MPI_Comm_split_type(communicator, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine)));
    int code = MPI_Allreduce(MPI_IN_PLACE, claims, CPU_SETSIZE, MPI_INT, MPI_SUM, machine);
    MPI_Comm_free(&machine);
    return smi_mpi_check(code);
}

sm_status smi_mpi_share_cores(MPI_Comm communicator) {
    cpu_set_t own;
    if (sched_getaffinity(0, sizeof own, &own) != 0)
        CPU_ZERO(&own);
    int claims[CPU_SETSIZE];
    for (int core = 0; core < CPU_SETSIZE; core++)
        claims[core] = CPU_ISSET(core, &own) != 0;
    SMI_MPI_TRY(count_claims(communicator, claims));

    const char *chosen = getenv("STEPMARK_THREADS");
    if (chosen && *chosen)
        return SM_OK;
    double share = SLACK;
    for (int core = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &own))
            share += 1.0 / claims[core];
    size_t most = share < 1 ? 1 : (size_t)share, before = sm_limit_threads(most);
    if (before > 0 && before < most)
        sm_limit_threads(before);
    return SM_OK;
}
