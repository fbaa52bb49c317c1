/* The way out of a step that cannot be synced. Needs the device's lock. */
#ifndef SMI_DEVICE_ARENA_TRACE_DISCARD_H
#define SMI_DEVICE_ARENA_TRACE_DISCARD_H

#include "device_arena/trace/trace.h"

/* Drops all work that is not queued. Each tensor goes back to its last computed value. */
sm_status smi_discard(smi_trace *trace);

/* In a forked child, fails the work with effects that is not queued, since the parent will do it.
 */
sm_status smi_discard_effects(smi_trace *trace);

#endif
