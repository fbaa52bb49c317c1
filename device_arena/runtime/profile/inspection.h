/* Looking inside a run, on any back end, by interpreting its graph on its inputs. */
#ifndef SMI_DEVICE_ARENA_RUNTIME_PROFILE_INSPECTION_H
#define SMI_DEVICE_ARENA_RUNTIME_PROFILE_INSPECTION_H

#include "device_arena/runtime/run.h"

/* Makes the NaN check that the run asks for, and logs the values that the run's tracer wants; does
 * nothing if there is neither. For whoever executes the run, before it runs. */
sm_status smi_inspect(smi_target *target, const smi_run *run, const sm_bindings *bindings,
                      sm_execution *execution);

#endif
