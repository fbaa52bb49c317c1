/* Looking inside a run, on any back end, by interpreting its graph on its inputs. */
#ifndef SMI_DEVICE_ARENA_PROFILE_INSPECTION_H
#define SMI_DEVICE_ARENA_PROFILE_INSPECTION_H

#include "device_arena/cut.h"

/* Makes the NaN check that the cut asks for, and logs the values that the run's tracer wants; does
 * nothing if there is neither. For whoever executes the cut, before it runs. */
sm_status smi_inspect(sm_device *device, const smi_cut *cut, const sm_bindings *bindings,
                      sm_execution *run);

#endif
