/* The way out of a step that cannot be synced. Needs the device's lock. */
#ifndef SMI_DEVICE_ARENA_TRACE_DISCARD_H
#define SMI_DEVICE_ARENA_TRACE_DISCARD_H

#include "device_arena/trace/trace.h"

/* Drops all work that is not queued. Each tensor goes back to its last computed value. */
sm_status smi_discard(smi_trace *trace);

#endif
