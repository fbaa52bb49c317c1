/* The compiler: turns a flat graph into a plan. docs/compiler.md follows a step through it. */
#ifndef SMI_LOWER_COMPILER_LOWER_H
#define SMI_LOWER_COMPILER_LOWER_H

#include "lower/plan/plan.h"

typedef struct {
    size_t alignment;           /* of offsets in the workspace */
    uint32_t max_arguments;     /* of a fused loop; 0 for no limit */
    uint32_t max_displacements; /* of a command; any further offsets stay in its kernel */
} smi_lower_options;

/* Simplifies, fuses, schedules and plans a graph, and checks the result. Tells `compilation` of the
 * workspace, the kernels and the sharings. */
sm_status smi_lower(const smi_graph *graph, const smi_lower_options *options,
                    sm_compilation *compilation, smi_plan **plan);

#endif
