/* Each core counts in equal parts toward the ranks that may run on it. That is right whether the
 * launcher has bound ranks to cores of their own, to a socket each, or not at all. A container's
 * quota of CPU time is shared equally by the machine's ranks. */
#include "cores.h"

#include "base/os.h"
#include "message.h"

#include <math.h>
#include <stdlib.h>
#include <stepmark/device.h>

/* Makes up for rounding, as when three thirds fall short of one. */
#define SLACK 1e-6

static sm_status count_claims(MPI_Comm communicator, int claims[SMI_OS_MAX_CPUS], int *ranks) {
    MPI_Comm machine;
    SMI_MPI_TRY(smi_mpi_check(
        MPI_Comm_split_type(communicator, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine)));
    int code = MPI_Allreduce(MPI_IN_PLACE, claims, SMI_OS_MAX_CPUS, MPI_INT, MPI_SUM, machine);
    MPI_Comm_size(machine, ranks);
    MPI_Comm_free(&machine);
    return smi_mpi_check(code);
}

sm_status smi_mpi_share_cores(MPI_Comm communicator) {
    bool usable[SMI_OS_MAX_CPUS];
    smi_os_cpus(usable);
    int claims[SMI_OS_MAX_CPUS], ranks = 1;
    for (int core = 0; core < SMI_OS_MAX_CPUS; core++)
        claims[core] = usable[core];
    SMI_MPI_TRY(count_claims(communicator, claims, &ranks));

    const char *chosen = getenv("STEPMARK_THREADS");
    if (chosen && *chosen)
        return SM_OK;
    double share = 0;
    for (int core = 0; core < SMI_OS_MAX_CPUS; core++)
        if (usable[core])
            share += 1.0 / claims[core];
    share = fmin(share, smi_os_cpu_quota() / ranks) + SLACK;
    size_t most = share < 1 ? 1 : (size_t)share, before = sm_limit_threads(most);
    if (before > 0 && before < most)
        sm_limit_threads(before);
    return SM_OK;
}
