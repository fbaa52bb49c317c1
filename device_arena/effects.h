/* Effects: nodes that must run exactly once, in the order in which they were traced.
 *
 * That order is kept in three places. A device lists the effects that no cut has taken. A cut takes
 * a prefix of the list and numbers it before anything else, and within a flat graph effects run in
 * the order of their positions. Cuts that have effects are synced oldest first. Every effect is an
 * output of its cut, so it has a value from then on and no later graph computes it again.
 *
 * Everything here needs the device's lock.
 */
#ifndef SMI_DEVICE_ARENA_EFFECTS_H
#define SMI_DEVICE_ARENA_EFFECTS_H

#include "device_arena/context.h"

/* Makes sure that `count` effects can be added. */
sm_status smi_effects_reserve(sm_device *device, size_t count);

/* Retains a node and lists it last, in a reserved place. */
void smi_effects_add(sm_device *device, smi_node *node);

/* How many effects must be cut with the flattener's graph: all up to the last that it holds. */
size_t smi_effects_reached(const sm_device *device);

/* Lets go of the effects that a cut has taken, or of all. */
void smi_effects_drop_cut(sm_device *device);
void smi_effects_drop_all(sm_device *device);

#endif
