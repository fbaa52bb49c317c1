/* Bundles: many small copies in one kernel. A command takes more memory and time than the few
 * numbers that it would copy alone, as in a stack of thousands of small tensors. */
#ifndef SMI_LOWER_COMPILER_FUSION_BUNDLES_H
#define SMI_LOWER_COMPILER_FUSION_BUNDLES_H

#include "lower/compiler/fusion/groups.h"

/* Places the last of a concatenation's first `end` parts, and as many before it as one bundle
 * holds. `map` gives the region of that part. `count` is 0 if the part belongs in no bundle. */
sm_status smi_bundle_parts(smi_grouping *grouping, uint32_t concatenation, uint32_t end,
                           smi_map map, uint32_t *count);

/* Gives the group in which to store a node, if it is one of many small slices of a value; or else
 * SMI_NONE. `reader` is the first group to run that needs the node, or SMI_NONE. */
sm_status smi_bundle_for_slice(smi_grouping *grouping, uint32_t position, uint32_t reader,
                               uint32_t *group);

#endif
