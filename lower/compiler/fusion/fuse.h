/* Fusion: from a simplified graph to kernels. */
#ifndef SMI_LOWER_COMPILER_FUSION_FUSE_H
#define SMI_LOWER_COMPILER_FUSION_FUSE_H

#include "lower/plan/plan.h"

/* Fills an empty plan with commands, in an order in which they can run, and with a slot for each
 * value that is stored. It sets no offsets or dependencies. The plan can be freed either way. */
sm_status smi_fuse(const smi_graph *graph, uint32_t max_arguments, uint32_t max_displacements,
                   smi_plan *plan);

#endif
