/* Which slot last held each byte of the workspace. */
#ifndef SMI_LOWER_COMPILER_COMMANDS_WORKSPACE_MAP_H
#define SMI_LOWER_COMPILER_COMMANDS_WORKSPACE_MAP_H

#include "lower/plan/plan.h"

/* The workspace is divided into pieces wherever a slot starts or ends. Neighbouring pieces with
 * one owner form a run, and only the first piece of a run is kept up to date. */
typedef struct {
    const smi_plan *plan;
    size_t bound_count;
    size_t *bounds;
    uint64_t *run_starts; /* a bit for each piece */
    uint32_t *owners;     /* of each piece: a slot plus one, or 0 */
    uint32_t *displaced;  /* by the last assignment; a slot can be there more than once */
} smi_workspace_map;

/* `map` is to be freed either way. */
sm_status smi_workspace_map_begin(smi_workspace_map *map, const smi_plan *plan);
void smi_workspace_map_free(smi_workspace_map *map);

/* Makes a workspace slot the owner of its bytes. Lists their previous owners in `displaced`, and
 * returns the length of that list. */
size_t smi_workspace_map_assign(smi_workspace_map *map, uint32_t slot);

#endif
