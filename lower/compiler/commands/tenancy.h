/* Which slot last held each byte of the workspace. */
#ifndef SMI_LOWER_COMPILER_COMMANDS_TENANCY_H
#define SMI_LOWER_COMPILER_COMMANDS_TENANCY_H

#include "lower/compiler/plan.h"

/* The workspace is cut wherever a slot starts or ends. Neighbouring pieces with one tenant form a
 * run, of which only the first piece is kept up to date. */
typedef struct {
    const smi_plan *plan;
    size_t cut_count;
    size_t *cuts;
    uint64_t *run_starts; /* a bit for each piece */
    uint32_t *tenants;    /* of each piece: a slot plus one, or 0 */
    uint32_t *evicted;    /* by the last move; a slot can be there more than once */
} smi_tenancy;

/* `tenancy` is to be freed either way. */
sm_status smi_tenancy_begin(smi_tenancy *tenancy, const smi_plan *plan);
void smi_tenancy_free(smi_tenancy *tenancy);

/* Gives a workspace slot its bytes, and returns the number of entries in `evicted`. */
size_t smi_tenancy_move_in(smi_tenancy *tenancy, uint32_t slot);

#endif
