/* The groups of concatenations and updates, each of which writes one region of the result. */
#ifndef SMI_LOWER_COMPILER_FUSION_REGIONS_H
#define SMI_LOWER_COMPILER_FUSION_REGIONS_H

#include "lower/compiler/fusion/groups.h"

sm_status smi_place_concatenation(smi_grouping *grouping, uint32_t position);

/* Of a slice, constant or dynamic, or a scatter. */
sm_status smi_place_update(smi_grouping *grouping, uint32_t position);

/* Settles a node's only use as a load from an update's result, if the node is the region that this
 * update replaces. Returns whether it did. */
bool smi_load_old_region(smi_grouping *grouping, uint32_t number);

#endif
