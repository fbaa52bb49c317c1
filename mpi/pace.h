/* Noticing a rank that has left out a step, in a group whose program sets no tag.
 *
 * Such a rank's next sum looks just like the one that the others are waiting for. What gives it
 * away is that it has marked or discarded one step more, so each request carries a number made from
 * the marks.
 */
#ifndef SMI_MPI_PACE_H
#define SMI_MPI_PACE_H

#include "request.h"

/* A zeroed one is ready for a group's first exchange. */
typedef struct {
    bool has_averaged, has_summed;
    uint64_t average_step; /* of the last average or, before the first, of the last broadcast */
    uint64_t sum_step;     /* of the last all-reduce */
    int64_t sum_interval;  /* the marks between the last two steps that had one, or 0 */
} smi_mpi_pace;

/* Notes an exchange, and gives the number that must be the same on every rank. `step` counts the
 * device's marks and discards. */
int64_t smi_mpi_pace_note(smi_mpi_pace *pace, smi_mpi_kind kind, uint64_t step);

#endif
