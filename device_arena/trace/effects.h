/* Effects: nodes that must run exactly once, in the order in which they were traced.
 *
 * That order is kept in three places. A device lists the effects that no cut has taken. A cut takes
 * a prefix of the list and numbers it before anything else, and within a flat graph effects run in
 * the order of their positions. Cuts that have effects are synced oldest first. Every effect is an
 * output of its cut, so it has a value from then on and no later graph computes it again.
 */
#ifndef SMI_DEVICE_ARENA_TRACE_EFFECTS_H
#define SMI_DEVICE_ARENA_TRACE_EFFECTS_H

#include "ir/flatten.h"

/* Retained, and oldest first. */
typedef SMI_VECTOR(smi_node *) smi_effects;

/* How many effects must be cut with the flattener's graph: all up to the last that it holds. */
size_t smi_effects_reached(const smi_effects *effects, const smi_flattener *flattener);

/* Lets go of the effects that a cut has taken, or of all. */
void smi_effects_drop_taken(smi_effects *effects, smi_node_pool *nodes);
void smi_effects_drop_all(smi_effects *effects, smi_node_pool *nodes);

#endif
