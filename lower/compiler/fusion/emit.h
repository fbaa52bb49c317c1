/* Writes groups out as commands. */
#ifndef SMI_LOWER_COMPILER_FUSION_EMIT_H
#define SMI_LOWER_COMPILER_FUSION_EMIT_H

#include "lower/compiler/fusion/groups.h"
#include "lower/plan/plan.h"

/* Every use must be settled. Fills `plan` as smi_fuse describes, and uses the groups up. */
sm_status smi_emit(smi_grouping *grouping, uint32_t max_displacements, smi_plan *plan);

#endif
