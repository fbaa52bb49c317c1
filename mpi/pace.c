/* The marks that ranks must have in common. */
#include "pace.h"

/* Gradients belong to one step, so ranks average them in lockstep. They count from the broadcast
 * of the first weights, for which the root may well have needed some marks of its own. */
static int64_t note_average(smi_mpi_pace *pace, uint64_t step) {
    int64_t interval = (int64_t)(step - pace->average_step);
    pace->has_averaged = true;
    pace->average_step = step;
    return interval;
}

/* Between plain sums one rank may mark more often than another, so long as it always does. Ranks
 * therefore compare how much the interval has changed. */
static int64_t note_sum(smi_mpi_pace *pace, uint64_t step) {
    int64_t interval = pace->has_summed ? (int64_t)(step - pace->sum_step) : 0;
    int64_t before = pace->sum_interval;
    pace->has_summed = true;
    pace->sum_step = step;
    if (interval == 0)
        return 0;
    pace->sum_interval = interval;
    return before == 0 ? 0 : interval - before;
}

int64_t smi_mpi_pace_note(smi_mpi_pace *pace, smi_mpi_kind kind, uint64_t step) {
    switch (kind) {
    case SMI_MPI_AVERAGE: return note_average(pace, step);
    case SMI_MPI_ALL_REDUCE: return note_sum(pace, step);
    case SMI_MPI_BROADCAST:
        if (!pace->has_averaged)
            pace->average_step = step;
        break;
    case SMI_MPI_ALL_GATHER:
    case SMI_MPI_CLOSE: break;
    }
    return 0;
}
