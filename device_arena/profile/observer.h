/* What the rest of the arena tells the profiler. Each call needs the device's lock, but for
 * smi_observe_execute, and costs one load while nothing is being observed. */
#ifndef SMI_DEVICE_ARENA_PROFILE_OBSERVER_H
#define SMI_DEVICE_ARENA_PROFILE_OBSERVER_H

#include "device_arena/cut.h"

sm_status smi_observer_open(sm_device *device);
void smi_observer_close(sm_device *device);

/* The start of a span; 0 while no profile is recording, and the span is then ignored. */
uint64_t smi_observe_start(void);

/* Ends a span of the calling thread's work, such as a cut or a wait. The time since the span before
 * it counts as tracing if nodes were made in it. */
void smi_observe_span(sm_device *device, const char *name, uint64_t step, uint64_t start);

void smi_observe_compile(const sm_device *device, sm_hash hash, uint64_t start);

/* After a change of the bytes in use. */
void smi_observe_memory(sm_device *device);

/* Calls the back end's `execute`, for whoever executes the cut. If the NaN check has something to
 * say of a run that succeeds, that becomes the cut's failure, and the outputs stay as they are. */
sm_status smi_observe_execute(sm_device *device, smi_cut *cut, const sm_bindings *bindings,
                              sm_execution *execution);

#endif
