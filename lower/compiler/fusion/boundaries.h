/* Where fusion must stop, because one more node in a kernel would cost far more memory or time. */
#ifndef SMI_LOWER_COMPILER_FUSION_BOUNDARIES_H
#define SMI_LOWER_COMPILER_FUSION_BOUNDARIES_H

#include "lower/compiler/fusion/traits.h"

/* Sets `is_boundary` and `is_running_sum` in the traits of a graph's nodes. */
sm_status smi_boundaries_find(const smi_graph *graph, smi_traits *traits);

#endif
