/* One run of a queued cut. */
#ifndef SMI_DEVICE_ARENA_RUN_H
#define SMI_DEVICE_ARENA_RUN_H

#include "device_arena/cut.h"

/* Executes the cut's program, with no lock held, and leaves any failure in the cut and in the
 * outputs that it spoils. */
void smi_run(sm_device *device, smi_cut *cut, smi_scratch *scratch);

#endif
